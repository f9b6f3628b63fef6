"""Random programs, against the complex step: NumPy alone, and exact to rounding."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes
from numpy.testing import assert_allclose

import tinygraph as tg

# Each takes two earlier results, which broadcast against each other.
STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: a - 2 * b,
    lambda a, b: a / (2 + b * b),
    lambda a, b: (2 + np.sin(a)) ** np.cos(b),
    lambda a, b: np.tanh(a),
    lambda a, b: np.log(1 + a**2),
    lambda a, b: np.where(np.real(a) > 0.1, a, b),
    lambda a, b: np.sum(a * b),
    lambda a, b: np.mean(np.atleast_1d(a), -1, keepdims=True),
    lambda a, b: np.prod(np.cos(np.atleast_1d(a)), 0),
    lambda a, b: np.cumsum(a).reshape(np.shape(a)),
    lambda a, b: np.roll(np.flip(a), 1),
    lambda a, b: np.ravel(a)[[0, -1, 0]] @ np.array([1.0, 2.0, 3.0]),
    lambda a, b: np.outer(a, b).sum(1).reshape(np.shape(a)) / np.size(b),
    lambda a, b: np.einsum("...,...->...", a, b),
    lambda a, b: np.stack(np.broadcast_arrays(a, b)).mean(0),
]
programs = st.lists(
    st.tuples(st.sampled_from(STEPS), st.integers(1, 4), st.integers(1, 4)), min_size=1, max_size=10
)


def run(program, xs):
    results = list(xs)
    for step, i, j in program:
        results.append(step(results[-i % len(results)], results[-j % len(results)]))
    return np.sum(np.sin(results[-1] + results[-2]))


def inner(xs, ys):
    return sum(np.sum(x * y) for x, y in zip(xs, ys, strict=True))


@settings(max_examples=300)
@given(programs, shapes.mutually_broadcastable_shapes(num_shapes=3, max_side=3), st.integers(0, 99))
def test_random_programs(program, forms, seed):
    def f(xs):
        return run(program, xs)

    rng = np.random.default_rng(seed)
    xs, u, v = ([rng.uniform(-1, 1, shape) for shape in forms.input_shapes] for _ in range(3))

    def slope(t):
        return f([x + t * a + 1e-30j * b for x, a, b in zip(xs, u, v, strict=True)]).imag * 1e30

    value, gradient = tg.value_and_grad(f)(xs)
    assert_allclose(value, f(xs), atol=1e-12)
    assert_allclose(inner(gradient, v), slope(0), atol=1e-11)
    assert_allclose(tg.jvp(f, (xs,), (v,))[1], slope(0), atol=1e-11)
    assert_allclose(inner(tg.hvp(f, xs, u), v), (slope(1e-6) - slope(-1e-6)) / 2e-6, 1e-5, 1e-6)


@settings(max_examples=200)
@given(st.data(), shapes.array_shapes(min_dims=0, max_side=4, min_side=0))
def test_random_indices(data, shape):
    kinds = [shapes.basic_indices(shape, allow_newaxis=True), shapes.arrays(bool, shape)]
    if shape and all(shape):
        kinds.append(shapes.integer_array_indices(shape))
    index = data.draw(st.one_of(kinds))
    x = np.arange(float(np.prod(shape))).reshape(shape)
    picked, pull_back = tg.vjp(lambda x: x[index], x)
    assert_allclose(picked, x[index], strict=True)
    times_picked = np.bincount(np.ravel(picked).astype(int), minlength=x.size).reshape(shape)
    assert_allclose(pull_back(np.ones(picked.shape))[0], times_picked)
    assert tg.gradcheck(lambda x, value: tg.set_at(x, index, value), x, picked)
