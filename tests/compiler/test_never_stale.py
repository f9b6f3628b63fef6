"""A compiled function gives the current answer, or refuses."""

import collections
import dataclasses
import datetime
import functools
import gc
import math
import pickle
import random
import time
import types
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import tinygraph as tg

RATE = 2.0
x = np.ones(2)


def rate():
    return math.sqrt(RATE)


@tg.compile
def doubled(x):
    return 2 * x


def test_a_branch_on_a_value_is_refused_with_its_line():
    with pytest.raises(tg.TraceError, match=r"(?s)where.*x \* x if x > 0 else -x"):
        tg.compile(lambda x: x * x if x > 0 else -x)(2.0)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.item(),
        lambda x: x.data,
        lambda x: x.numpy(),
        float,
        int,
        np.asarray,
        lambda x: x[None][x[None] > 0],
    ],
)
def test_reading_a_traced_value_is_refused(read):
    with pytest.raises(tg.TraceError):
        tg.compile(lambda x: read(x) * x)(2.0)


def test_detach_and_no_grad_stop_gradients_only():
    def f(x):
        with tg.no_grad():
            scale = x + 1
        return x * x.detach() * scale

    slope = tg.compile(tg.grad(f))
    assert (slope(2.0), slope(3.0)) == (6, 12)


def test_a_global_that_a_helper_reads(monkeypatch):
    f = tg.compile(lambda x: x * rate())
    f(x)
    monkeypatch.setitem(globals(), "RATE", 9.0)
    assert f(x)[0] == 3


def test_a_closure_variable():
    scale = 1
    f = tg.compile(tg.grad(lambda x: np.sum(x * scale)))
    f(x)
    scale = 5
    assert f(x)[0] == 5


class Plain:
    value = 1.0

    @property
    def twice(self):
        return 2 * self.value


@dataclasses.dataclass(slots=True)
class Slotted:
    value: float = 1.0


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (Plain, lambda o: o.twice / 2),
        (Plain, lambda o: getattr(o, "val" + "ue")),
        (Slotted, lambda o: o.value),
        (lambda: type("Settings", (), {"value": 1.0}), lambda o: o.value),
        (lambda: types.SimpleNamespace(value=1.0), lambda o: o.value),
        (lambda: types.ModuleType("settings"), lambda o: getattr(o, "value", 1.0)),
    ],
)
def test_an_attribute_captured_or_passed(make, read):
    holder = make()
    captured = tg.compile(lambda x: x * read(holder))
    passed = functools.partial(tg.compile(lambda o, x: x * read(o)), holder)
    assert captured(x)[0] == passed(x)[0] == 1
    holder.value = 7.0
    assert captured(x)[0] == passed(x)[0] == 7


@pytest.mark.parametrize("make", [np.array, list, pd.Series, lambda v: dict(enumerate(v))])
def test_a_captured_collection_that_is_written_to(make):
    values = make([1.0, 2.0])
    f = tg.compile(lambda x: x * (values[0] + values[1]))
    f(x)
    values[0] = 10.0
    assert f(x)[0] == 12


def test_a_large_captured_array_must_be_read_only():
    data = np.ones(1_000_000)
    f = tg.compile(lambda x: x * data.sum())
    with pytest.raises(tg.TraceError, match=r"`data`.*pass it as an argument"):
        f(x)
    data.flags.writeable = False
    assert f(x)[0] == 1_000_000


def test_captured_parameters_are_live():
    model = tg.nn.MLP([2, 3, 1])
    f, X = tg.compile(lambda X: model(X)), np.eye(2)
    for _ in range(2):
        np.testing.assert_allclose(f(X), model(X).data)
        with tg.no_grad():
            for parameter in model.parameters():
                parameter += 0.5


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.rand(),
        lambda: np.random.default_rng().normal(),
        lambda: random.random(),
        lambda: time.time(),
        lambda: scipy.stats.norm.rvs(),
        np.random.default_rng(0).normal,
        lambda rng=np.random.RandomState(0): rng.rand(),  # noqa: B008
    ],
)
def test_a_random_draw_is_refused(draw):
    with pytest.raises(tg.TraceError, match="argument"):
        tg.compile(lambda x: x + draw())(x)


def test_a_function_that_changes_its_own_state_runs_each_time():
    calls = 0

    def count(x):
        nonlocal calls
        calls += 1
        return x * calls

    f = tg.compile(count)
    assert [f(x)[0] for _ in range(3)] == [1, 2, 3]


def test_results_are_fresh_arrays():
    f = tg.compile(lambda x: (x, x, y := x + 1, y, np.zeros(2), x[::-1], np.cumsum(x)))
    results = [x, *f(x), *f(x)]
    assert all(r.flags.writeable for r in results)
    assert not any(np.shares_memory(a, b) for i, a in enumerate(results) for b in results[:i])


def test_static_arguments_keywords_and_containers():
    f = tg.compile(lambda p, n, how="sum": {"y": getattr(np, how)(p["a"][0][:n]) * p["b"], "n": n})
    p = {"a": (np.arange(4.0),), "b": 2.0}
    assert f(p, 2) == {"y": 2, "n": 2}
    assert f(p, 4) == {"y": 12, "n": 4}
    assert f(p, n=4, how="max") == {"y": 6, "n": 4}


def test_a_compiled_function_can_be_differentiated_and_pickled():
    assert tg.grad(doubled)(1.0) == 2
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(tg.compile(np.sum)))(x) == 2


def test_a_draw_inside_a_library_is_fresh():
    frame = pd.DataFrame({"a": np.arange(1000.0)})
    f = tg.compile(lambda x: x * frame.sample(20)["a"].to_numpy().sum())
    assert len({f(x)[0] for _ in range(5)}) > 1


def test_reading_a_file_is_refused(tmp_path):
    path, read = tmp_path / "rate", np.loadtxt
    path.write_text("2")
    for f in (lambda x: x * read(path), lambda x: x * float(path.read_text())):
        with pytest.raises(tg.TraceError, match="argument"):
            tg.compile(f)(x)


class Scaled(collections.namedtuple("Scaled", "x")):
    def value(self):
        return self.x * RATE


def test_methods_reached_by_string_or_through_a_tuple(monkeypatch):
    holder = type("Holder", (), {"scale": lambda self: RATE})()
    by_string = tg.compile(lambda x: x * getattr(holder, "scale")())  # noqa: B009
    by_tuple = tg.compile(lambda pair: pair.value())
    assert by_string(x)[0] == by_tuple(Scaled(x))[0] == 2
    monkeypatch.setitem(globals(), "RATE", 5.0)
    assert by_string(x)[0] == by_tuple(Scaled(x))[0] == 5


def test_a_parameter_that_is_frozen_later():
    model = tg.nn.Linear(2, 1, bias=False)
    f = tg.compile(lambda x: x * len(model.parameters()))
    assert f(x)[0] == 1
    model.weight.requires_grad = False
    assert f(x)[0] == 0


def test_a_stored_traced_value_is_refused_wherever_it_is_used():
    state = types.SimpleNamespace(last=0.0)

    def change(x):
        difference, state.last = x - state.last, x * 1
        return difference

    f = tg.compile(change)
    f(x)
    for use in (lambda: f(x), lambda: state.last + 1, lambda: state.last.data):
        with pytest.raises(tg.TraceError, match="cannot store"):
            use()


class Beam(tg.nn.Module):
    def __init__(self):
        self.load, self.random = np.random.default_rng(0).normal(size=2), 2.0
        self.built = datetime.date(2020, 1, 1)

    def forward(self, x):
        return np.sum(self.load * x) * self.random + self.built.month


class LongBeam(Beam):
    @tg.compile
    def forward(self, x):
        return 2 * super().forward(x)


def test_harmless_names_are_not_refused_and_instances_are_not_kept_alive():
    beam = LongBeam()
    assert beam.forward(x) == pytest.approx(4 * beam.load.sum() + 2)
    watched = [weakref.ref(beam), weakref.ref(beam.load)]
    del beam
    gc.collect()
    assert [reference() for reference in watched] == [None, None]
