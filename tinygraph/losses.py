"""Losses of `(scores, targets)`, one value a row. Take the mean or the sum yourself.

A label that a loss cannot read raises `ValueError`. Under `tg.compile`, where labels are not
known in advance, it makes the loss and its gradient NaN, or raises `IndexError`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygraph.backward import raw
from tinygraph.mode import TRACED
from tinygraph.op import Op
from tinygraph.ops import activations
from tinygraph.ops.elementwise import as_float
from tinygraph.ops.softmax import log_softmax_op, softmax_op
from tinygraph.ops.special import xlogy
from tinygraph.tensor import Tensor, operand

__all__ = ["cross_entropy", "hinge", "log_loss", "logistic", "squared_error", "squared_hinge"]


def squared_error(scores: Any, targets: Any) -> Any:
    """`(scores - targets)² / 2`.

    >>> tg.losses.squared_error([1.0, 4.0], [1.0, 2.0])
    array([0., 2.])
    """
    z, y = _paired(scores, targets)
    return 0.5 * np.square(z - y)


def logistic(scores: Any, targets: Any) -> Any:
    """The log loss of `sigmoid(scores)`, exact for every finite score. Labels lie in [0, 1].

    >>> tg.losses.logistic([0.0, -80.0], [1, 1])
    array([ 0.69314718, 80.        ])
    """
    z, y = _paired(scores, targets)
    return _logistic(z, _checked(y, _is_fraction, "logistic needs labels from 0 to 1"))


def log_loss(probabilities: Any, targets: Any) -> Any:
    """`-(y log p + (1 - y) log(1 - p))`, where `0 log 0` is 0. Labels lie in [0, 1].

    >>> tg.losses.log_loss([1.0, 0.5, 0.0], [1, 1, 1])
    array([0.        , 0.69314718,        inf])
    """
    p, y = _paired(probabilities, targets)
    y = _checked(y, _is_fraction, "log_loss needs labels from 0 to 1")
    if not (isinstance(p, Tensor) and p._logit):  # a sigmoid needs no check, and must stay known
        seen = _checked(p, lambda p: ~((p < 0) | (p > 1)), "log_loss needs probabilities 0 to 1")
        y = y if seen is p else np.where(np.isnan(seen), np.nan, y)  # so the gradient is NaN too
    with np.errstate(divide="ignore", invalid="ignore"):
        return 0 - (xlogy(y, p) + xlogy(1 - y, 1 - p))


def hinge(scores: Any, targets: Any) -> Any:
    """`max(0, 1 - t * scores)`, where `t` is 1 for label 1, and -1 for label 0 or -1.

    >>> tg.losses.hinge([0.5, 0.5], [1, 0])
    array([0.5, 1.5])
    """
    z, y = _paired(scores, targets)
    y = _checked(y, lambda y: y == np.sign(y), "the hinge losses need labels 0 (or -1) and 1")
    return activations.hinge(np.sign(y - 0.5) * z)


def squared_hinge(scores: Any, targets: Any) -> Any:
    """The square of `hinge`.

    >>> tg.losses.squared_hinge([0.5, 0.5], [1, 0])
    array([0.25, 2.25])
    """
    return np.square(hinge(scores, targets))


def cross_entropy(scores: Any, targets: Any) -> Any:
    """Minus the log of the softmax of each row of scores, at the class index in `targets`.

    >>> tg.losses.cross_entropy([[0.0, 0.0], [0.0, -80.0]], [0, 1])
    array([ 0.69314718, 80.        ])
    """
    z, y = operand(scores), operand(targets)
    if not z.ndim or y.shape not in (z.shape[:-1], (*z.shape[:-1], 1)):
        raise ValueError(
            "cross_entropy needs a row of class scores for each class index, and was given "
            f"scores of shape {z.shape} and targets of shape {y.shape}"
        )
    if y.ndim == z.ndim:
        y = y.reshape(z.shape[:-1])
    classes = z.shape[-1]

    def is_class(y: Any) -> Any:
        within = (y >= 0) & (y < classes)
        return within & (y == np.floor(y)) if y.dtype.kind == "f" else within

    y = y if y.dtype.kind == "f" or y.dtype == int else y.astype(int)
    y = _checked(y, is_class, f"cross_entropy needs class indices 0 to {classes - 1}", classes)
    return _cross_entropy(as_float(z), y if y.dtype == int else y.astype(int))


def _paired(scores: Any, targets: Any) -> tuple[Any, Any]:
    """Floats of one shape. A column against a vector is row by row, never n × n."""
    z, y = as_float(operand(scores)), operand(targets)
    if z.shape != y.shape:
        if z.shape == (*y.shape, 1):
            z = z.reshape(y.shape)
        elif y.shape == (*z.shape, 1):
            y = y.reshape(z.shape)
        elif z.ndim and y.ndim:
            raise ValueError(f"scores of shape {z.shape} do not match targets of shape {y.shape}")
    return z, y if y.dtype.kind == "f" else y.astype(z.dtype)


def _checked(y: Any, is_valid: Callable[[Any], Any], need: str, poison: float = np.nan) -> Any:
    if isinstance(y, Tensor) and y._tags & TRACED:
        return np.where(is_valid(y), y, poison)
    valid = is_valid(raw(y))
    if np.count_nonzero(valid) < valid.size:
        raise ValueError(f"{need}, and was given {np.asarray(raw(y))[~valid][0]}")
    return y


def _is_fraction(y: Any) -> Any:
    return (y >= 0.0) & (y <= 1.0)


def _sigmoid_minus(z: Any, y: Any) -> Any:
    """`sigmoid(z) - y`, which keeps its digits where both are near 1."""
    small = np.exp(-abs(z))
    tail = small / (1.0 + small)
    return np.where(z > 0.0, 1.0 - y - tail, tail - y)


def _sigmoid_slope(z: Any) -> Any:
    small = np.exp(-abs(z))  # p * (1 - p) would round to 0 from z = 37 on
    return small / np.square(1 + small)


_curvature = Op.elementwise(
    "curvature", _sigmoid_slope, lambda g, out, z: g * out * np.tanh(-0.5 * z)
)
_residual = Op.elementwise(
    "residual",
    _sigmoid_minus,
    lambda g, out, z, y: g * _curvature(z),
    lambda g, out, z, y: -g,
)
_logistic = Op.elementwise(
    "logistic_loss",
    lambda z, y: np.maximum(z, 0.0) - y * z + np.log1p(np.exp(-abs(z))),
    lambda g, out, z, y: g * _residual(z, y),
    lambda g, out, z, y: -g * z,
    symbol="loss",
)


def _minus_log_probability(z: Any, y: Any) -> Any:
    rows = (np.arange(len(y)),) if y.ndim == 1 else np.indices(y.shape, sparse=True)
    return 0.0 - log_softmax_op.function(z, (y.ndim,))[(*rows, y)]


def _cross_entropy_rule(g: Any, out: Any, z: Any, y: Any) -> Any:
    if isinstance(y, Tensor) and y._tags & TRACED:  # the loss, which would raise, may go unused
        g = np.where(y < z.shape[-1], g, np.nan)
    is_target = y[..., None] == np.arange(z.shape[-1])
    return g[..., None] * (softmax_op(z, axis=(y.ndim,)) - is_target)


_cross_entropy = Op("cross_entropy", _minus_log_probability, _cross_entropy_rule, symbol="loss")
