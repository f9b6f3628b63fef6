import numpy as np
import pytest

import tinygraph as tg

RANDOM = np.random.default_rng(0).normal(size=(300, 40))


def cube(rule):
    return tg.Op.elementwise("cube", lambda x: x**3, rule)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: x * x, np.float32(1000)),
        (lambda x: x * x, 0),
        (lambda x: x**3, 0.0),
        (np.log, 1e-9),
        (np.sqrt, np.array([1e-12, 1e12])),
        (np.sin, 1e6),
        (np.exp, 300.0),
        (lambda x: np.sin(1e4 * x), 0.3),
        (lambda x: x + 1e9, 0.5),
        (lambda x: tg.softmax(x).sum() - 1, RANDOM[0]),
        (lambda x: {"a": np.tanh(x @ x.T), "b": [x.sum()]}, RANDOM[:70, :3]),
        (lambda x: np.sum(np.log(x * x)), RANDOM),
        (np.exp, np.zeros(0)),
    ],
)
def test_right_gradients_pass(f, x):
    report = tg.gradcheck(f, x, order=2)
    assert report
    assert not report.kinks


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (tg.hinge, 1.0),
        (np.abs, 0.0),
        (np.max, np.ones(3)),
        (np.floor, 2.0),
        (tg.relu, np.zeros(500)),
    ],
)
@pytest.mark.parametrize("order", [1, 2])
def test_a_kink_passes_and_is_reported(f, x, order):
    assert "at a kink" in repr(tg.gradcheck(f, x, order=order))


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
@pytest.mark.parametrize("x", [2.0, RANDOM[0], RANDOM], ids=np.size)
@pytest.mark.parametrize(
    "rule",
    [
        lambda g, out, x: 3.001 * g * x**2,
        lambda g, out, x: 3 * x**2,
        lambda g, out, x: g * np.nan,
    ],
)
def test_a_wrong_rule_is_caught_and_named(rule, x, scale):
    with pytest.raises(tg.GradcheckError, match="'cube' for input 0 is wrong"):
        tg.gradcheck(lambda x: scale * np.sum(cube(rule)(x)), x)


def test_a_failure_gives_the_argument_the_index_and_both_values():
    wrong = cube(lambda g, out, x: g * np.where(x == 7, 100, 3 * x**2))
    x = RANDOM.copy()
    x[123, 4] = 7
    with pytest.raises(AssertionError) as caught:
        tg.gradcheck(lambda a, p: a * np.sum(wrong(p["w"])), 1.0, {"w": x})
    assert caught.match(r"argument 1\['w'\] at index \[123, 4\]")
    assert caught.match(r"backpropagation +100\n +finite differences +14(7|6\.9999)")


def test_a_rule_that_is_wrong_at_second_order_only():
    stops = tg.Op.elementwise("stops", lambda x: x)
    op = cube(lambda g, out, x: 3 * g * x * stops(x))
    assert tg.gradcheck(op, 2.0)
    with pytest.raises(tg.GradcheckError, match=r"(?s)order 2.*'cube'"):
        tg.gradcheck(op, 2.0, order=2)


@pytest.mark.parametrize("x", [1e-20, 1.0, 1e9])
def test_a_lost_gradient_is_caught_at_any_size(x):
    with pytest.raises(tg.GradcheckError, match="leaves the graph"):
        tg.gradcheck(lambda x: 1 + x.detach(), x)


def test_a_kink_excuses_only_slopes_between_its_sides():
    steep = tg.Op.elementwise("steep", np.abs, lambda g, out, x: 2 * g)
    with pytest.raises(tg.GradcheckError, match="steep"):
        tg.gradcheck(steep, 0.0)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: x * x.data, "leaves the graph"),
        (lambda x: np.exp(x.astype(np.float16)), "float64"),
        (lambda x: x + np.nan, "not finite"),
    ],
)
def test_other_causes_are_named(f, words):
    with pytest.raises(tg.GradcheckError, match=words):
        tg.gradcheck(f, 0.3)


def test_which_arguments_are_checked():
    z, labels = RANDOM[0, :2], np.array([0.0, 1.0])
    assert tg.gradcheck(tg.losses.hinge, z, labels.astype(int)).comparisons == 2
    assert tg.gradcheck(tg.losses.hinge, z, labels, argnums=0).comparisons == 2
    assert tg.gradcheck(tg.losses.hinge, tg.Tensor(z, requires_grad=True), labels).comparisons == 2
    assert tg.gradcheck(np.multiply, z, labels).comparisons == 4
    with pytest.raises(TypeError, match="needs a number"):
        tg.gradcheck(np.exp)
