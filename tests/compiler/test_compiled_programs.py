"""Random programs give the same result compiled and eager, on data they were not traced with."""

import os

import numpy as np
from agree import assert_same
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygraph as tg

# Each step makes a matrix from two earlier ones, all of one shape.
STEPS = [
    lambda a, b: a * b,
    lambda a, b: a - 0.5 * b,
    lambda a, b: np.tanh(a) / (1 + b**2),
    lambda a, b: np.where(a > 0.1, np.sqrt(a), b),
    lambda a, b: np.log(tg.sigmoid(a)) + tg.relu(b - 0.3),
    lambda a, b: a - np.mean(b, axis=0),
    lambda a, b: a * np.max(b, axis=1, keepdims=True),
    lambda a, b: a + np.min(b) * b[-1],
    lambda a, b: a[::-1] + b[:, ::-1],
    lambda a, b: a @ (b.T @ a) / len(a),
    lambda a, b: (a @ b[0])[:, None] * b,
    lambda a, b: np.concatenate([a[1:], b[:1]]),
    lambda a, b: np.stack([a[:, 0], b[:, -1]], axis=1).sum(axis=1)[:, None] + a,
    lambda a, b: a.T.reshape(b.shape) + b,
    lambda a, b: a[np.arange(len(a)) // 2] * b[0, 0],
    lambda a, b: tg.softmax(a, axis=1) * b,
    lambda a, b: np.cumsum(a, axis=1) + b,
]
EARLIER = st.integers(0, 9)


@settings(max_examples=int(os.environ.get("RANDOM_PROGRAMS", "20")))
@given(
    steps=st.lists(st.tuples(st.sampled_from(STEPS), EARLIER, EARLIER), min_size=1, max_size=5),
    shape=st.sampled_from([(2, 1), (5, 5), (37, 3), (70, 40), (30_011, 9)]),
    order=st.sampled_from("CF"),
)
def test_random_programs(steps, shape, order):
    def program(x, y):
        values = [x, y]
        for step, i, j in steps:
            values.append(step(values[-1 - i % len(values)], values[j % len(values)]))
        return np.sum(values[-1] * y) + np.mean(values[-2]), values[-1]

    f = tg.value_and_grad(program, (0, 1), has_aux=True)
    compiled = tg.compile(f)
    for seed in (0, 1):
        x, y = np.random.default_rng(seed).normal(size=(2, *shape))
        x = np.asarray(x, order=order)
        with np.errstate(all="ignore"):
            assert_same(compiled(x, y), f(x, y))
