"""tg.losses, tg.optim and tg.nn."""

import copy
import pickle

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import tinygraph as tg

Z, Y = np.array([-1.5, 0.2, 3.0]), np.array([0, 1, 1])
P, T = scipy.special.expit(Z), 2 * Y - 1
LOG_LOSS = -Y * np.log(P) - (1 - Y) * np.log(1 - P)
ROW_LOSSES = [
    (tg.losses.squared_error, Z, (Z - Y) ** 2 / 2),
    (tg.losses.logistic, Z, LOG_LOSS),
    (tg.losses.log_loss, P, LOG_LOSS),
    (tg.losses.hinge, Z, [0, 0.8, 0]),
    (tg.losses.squared_hinge, Z, [0, 0.64, 0]),
]


@pytest.mark.parametrize(("loss", "scores", "expected"), ROW_LOSSES)
def test_losses_go_row_by_row(loss, scores, expected):
    for z, y in [(scores, Y), (scores[:, None], Y > 0), (tg.Tensor(scores), Y[:, None] * 1.0)]:
        assert_allclose(loss(z, y), np.array(expected), strict=True)
    assert loss(scores.astype(np.float32), Y).dtype == np.float32
    assert tg.gradcheck(loss, scores, Y, order=3)
    with pytest.raises(ValueError, match=r"\(3,\).*\(2,\)"):
        loss(scores, Y[:2])


def test_soft_labels_and_minus_one():
    assert tg.gradcheck(tg.losses.logistic, Z, np.array([0.2, 0.5, 0.9]), order=2)
    assert_array_equal(tg.losses.hinge(-Z, T), [2.5, 1.2, 4])


def test_log_loss_of_certainty():
    assert_array_equal(tg.losses.log_loss([1.0, 0.0, 0.0], [1, 0, 1]), [0, 0, np.inf])
    with tg.debug_nans():
        assert tg.grad(tg.losses.log_loss)(1.0, 1) == -1


@pytest.mark.parametrize("shape", [(4,), (5, 4), (2, 3, 4), (0, 4)])
def test_cross_entropy(shape):
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=shape), rng.integers(4, size=shape[:-1])
    expected = -np.sum(scipy.special.log_softmax(z, -1) * np.eye(4)[y], -1) if z.size else []
    for labels in (y, y.astype(float), y[..., None].astype(np.uint8)):
        assert_allclose(tg.losses.cross_entropy(z, labels), expected)
    assert tg.gradcheck(tg.losses.cross_entropy, z, y, order=2)


BAD_LABELS = [
    (tg.losses.logistic, Z, T),
    (tg.losses.logistic, Z, Y + 1),
    (tg.losses.log_loss, P, T),
    (tg.losses.log_loss, Z, Y),
    (tg.losses.hinge, Z, Y + 1),
    (tg.losses.squared_hinge, Z, Y / 2),
    (tg.losses.hinge, Z, Y * np.nan),
    (tg.losses.cross_entropy, np.eye(3), T),
    (tg.losses.cross_entropy, np.eye(3), Y + 2),
    (tg.losses.cross_entropy, np.eye(3), Y / 2),
]


@pytest.mark.parametrize(
    ("loss", "z", "y"), [*BAD_LABELS, (tg.losses.cross_entropy, np.eye(3), np.eye(3))]
)
def test_bad_labels_are_refused(loss, z, y):
    with pytest.raises(ValueError, match="need"):
        loss(z, y)


# Where PyTorch 2.13's optimisers of the same names stood after ten steps, in float64.
PYTORCH_STEPS = [
    (tg.optim.SGD, {"lr": 0.05}, [0.11543831431616303, -1.7070585575493566]),
    (
        tg.optim.SGD,
        {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.1},
        [-1.734342188286929, -0.693743972794502],
    ),
    (
        tg.optim.SGD,
        {"lr": 0.05, "momentum": 0.5, "nesterov": True},
        [-0.3425700447286676, -1.6109778915956146],
    ),
    (tg.optim.RMSprop, {}, [0.5426387370573456, -1.6309725415057545]),
    (
        tg.optim.RMSprop,
        {"lr": 0.1, "alpha": 0.9, "eps": 0.001, "weight_decay": 0.1},
        [-0.30934937101661714, -1.4145057692315601],
    ),
    (tg.optim.Adam, {}, [0.9900040246265622, -1.9900078789668187]),
    (
        tg.optim.Adam,
        {"lr": 0.1, "betas": (0.8, 0.9), "eps": 0.001, "weight_decay": 0.1},
        [0.05131071951277813, -1.2374520356532046],
    ),
]


@pytest.mark.parametrize(("kind", "settings", "expected"), PYTORCH_STEPS)
def test_steps_equal_pytorchs(kind, settings, expected):
    def f(w):
        return w[0] ** 2 * w[1] ** 2 / 4 + np.sin(w).sum()

    w, x = tg.Tensor([1.0, -2.0], requires_grad=True), np.array([1.0, -2.0])
    unused = tg.Tensor(1.0, requires_grad=True)
    optimiser, rule = kind([w, unused, w], **settings), kind(**settings)
    for _ in range(10):
        optimiser.zero_grad()
        f(w).backward()
        optimiser.step()
        x = rule.update(x, tg.grad(f)(x))
    assert_allclose([w.data, x], [expected] * 2, rtol=1e-13)
    assert unused.item() == 1


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tg.optim.SGD(lr=-1), "lr"),
        (lambda: tg.optim.Adam(betas=(0.9, 1)), "beta2"),
        (lambda: tg.optim.SGD([np.ones(2)]), "leaf"),
        (lambda: tg.optim.SGD([tg.Tensor(1.0)]), "requires_grad"),
        (lambda: tg.optim.SGD().step(), "no parameters"),
        (lambda: tg.optim.SGD().update(Z, Z[:, None]), "shape"),
        (lambda: tg.optim.minimize(np.sum, Z, method="simplex"), "L-BFGS"),
        (lambda: tg.nn.MLP([3]), "sizes"),
    ],
)
def test_bad_settings(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


@pytest.mark.parametrize("method", ["CG", "bfgs", "L-BFGS", "L-BFGS-B", "Newton-CG"])
def test_minimize_keeps_the_form_of_its_argument(method):
    def f(p, target):
        return np.sum(np.cosh(p["W"] - target)) + (p["b"] + 1) ** 2

    result = tg.optim.minimize(f, {"W": np.zeros((2, 2)), "b": 0}, (np.eye(2),), method)
    assert_allclose(result.x["W"], np.eye(2), atol=1e-4)
    assert result.x["b"] == pytest.approx(-1, abs=1e-4)


def test_an_mlp_learns_xor_and_survives_copying():
    X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    model = tg.nn.MLP([2, 8, 2], tg.tanh, rng=0)
    optimiser = tg.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(60):
        model.zero_grad()
        tg.losses.cross_entropy(model(X), y).mean().backward()
        optimiser.step()
    assert model(X).node.scope == ("MLP", "layer 2")
    for each in (model, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_array_equal(each(X).argmax(1), y)


def test_parameters_are_found_once_wherever_they_are():
    outer, layer = tg.nn.Module(), tg.nn.Linear(2, 3, dtype=np.float32)
    outer.parts = {"first": [layer], "again": layer, "tied": layer.weight, "fixed": tg.Tensor(1.0)}
    layer.parent = outer
    assert [(p.name, p.dtype) for p in outer.parameters()] == [("W", "f4"), ("b", "f4")]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("loss", "z", "y"), [BAD_LABELS[i] for i in (0, 3, 4, 7, 9)])
@pytest.mark.parametrize("transform", [lambda f: f, tg.grad], ids=["value", "gradient"])
def test_bad_labels_are_not_silent_when_compiled(loss, z, y, transform):
    try:
        result = tg.compile(transform(lambda z, y: loss(z, y).sum()))(z, y)
    except IndexError:
        assert loss is tg.losses.cross_entropy
    else:
        assert np.isnan(result).any()
