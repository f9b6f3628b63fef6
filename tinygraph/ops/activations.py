"""The functions of machine learning that NumPy lacks, and an exact log of a sigmoid."""

from typing import Any

import numpy as np

from tinygraph.arrays import USUAL
from tinygraph.dispatch import implements
from tinygraph.graph import NUMBERS
from tinygraph.op import Op, as_recorded
from tinygraph.ops.elementwise import as_float, log1p, negative, plain_log, plain_subtract
from tinygraph.ops.logic import kept
from tinygraph.tensor import Tensor, wrap


def _logistic(x: Any) -> Any:
    if type(x) in USUAL and x.dtype == float:  # fewer passes; from 37 on the result is 1 anyway
        odds = np.exp(np.minimum(x, 40.0))
        return odds / (1.0 + odds)
    small = np.exp(-abs(as_float(x)))  # never overflows, and kernels share it with softplus
    return np.maximum(small, x >= 0) / (1 + small)


def _softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(as_float(x))))


plain_sigmoid = Op.elementwise(
    "sigmoid", _logistic, lambda g, out, x: g * (out * (1.0 - out)), symbol="σ"
)
softplus = Op.elementwise("softplus", _softplus, lambda g, out, x: g * plain_sigmoid(x))
relu = Op.elementwise("relu", lambda x: np.maximum(x, 0), lambda g, out, x: kept(out != 0, g))
hinge = Op.elementwise(
    "hinge", lambda m: np.maximum(0, 1 - m), lambda g, out, m: kept(out != 0, -g)
)
softplus.__doc__ = """`log(1 + exp(x))`, which never overflows.

    >>> tg.softplus(np.array([-1000.0, 1000.0]))
    array([   0., 1000.])
    """
relu.__doc__ = """`max(x, 0)`. The derivative at 0 is 0.

    >>> tg.relu(np.array([-1.0, 2.0]))
    array([0., 2.])
    """
hinge.__doc__ = """`max(0, 1 - m)` of a margin `m`. The derivative at 1 is 0.

    >>> tg.hinge(np.array([-1.0, 2.0]))
    array([2., 0.])
    """


def _log_logistic(p: Any, z: Any, sign: int) -> Any:
    z = as_float(z)
    is_large = type(z) is np.ndarray and z.size > 10_000 and z.itemsize > 2
    if is_large and z.min() > -80 and z.max() < 80:
        # Nothing can overflow, so one buffer and half the passes will do.
        buffer = z * -sign
        return np.negative(np.log1p(np.exp(buffer, buffer), buffer), buffer)
    return np.minimum(z if sign > 0 else -z, 0.0) - np.log1p(np.exp(-abs(z)))


def _log_logistic_by_score(g: Any, out: Any, p: Any, z: Any, sign: int) -> Any:
    if type(out) in USUAL:  # 1 - p from log(p), in one pass; a kernel has the sigmoid at hand
        return -(g * np.expm1(out)) if sign > 0 else g * np.expm1(out)
    return g * plain_sigmoid(-z) if sign > 0 else -g * plain_sigmoid(z)


# The log of p, which is sigmoid(z) for sign 1 and 1 - sigmoid(z) for sign -1, taken from z.
log_of_sigmoid = Op.elementwise("log", _log_logistic, None, _log_logistic_by_score)
log_of_sigmoid.written_as = plain_log
log1p_of_sigmoid = Op.elementwise("log1p", log_of_sigmoid.function, *log_of_sigmoid.rules)
log1p_of_sigmoid.written_as = log1p


@implements("expit")
def sigmoid(z: Any) -> Any:
    """`1 / (1 + exp(-z))`. Both `log(p)` and `log(1 - p)` of it are exact for every finite `z`.

    >>> tg.log(tg.sigmoid(tg.Tensor(-800.0)))
    Tensor(-800.)
    """
    p = plain_sigmoid(z)
    if isinstance(z, Tensor):
        p._logit = (z if p.node else wrap(z._value), z._value, 1)
    return p


@implements(np.subtract)
def subtract(x: Any, y: Any) -> Any:
    """`x - y`.

    >>> tg.subtract(tg.Tensor(3.0), 1)
    Tensor(2.)
    """
    difference = plain_subtract(x, y)
    if isinstance(y, Tensor) and y._logit and _is_one(x) and difference.shape == y.shape:
        z, value, sign = y._logit
        difference._logit = (z, value, -sign)
    return difference


def _is_one(x: Any) -> bool:
    if isinstance(x, Tensor):
        return x._tags <= 1 and bool(np.all(x._value == 1))
    return (
        x == 1 if type(x) in NUMBERS else isinstance(x, np.ndarray | np.number) and (x == 1).all()
    )


@implements(np.log)
def log(x: Any) -> Any:
    """The natural logarithm.

    >>> tg.log(tg.Tensor(1.0))
    Tensor(0.)
    """
    if not isinstance(x, Tensor) or x._logit is None:
        return plain_log(x)
    return _from_logit(log_of_sigmoid, x, *x._logit)


@implements(np.negative)
def _negative(x: Tensor) -> Tensor:
    result = negative(x)
    if x._logit:
        result._negated = x._logit
    return result


@implements(np.log1p)
def exact_log1p(x: Any) -> Any:
    """`log(1 + x)`, accurate for small `x`, and for minus a sigmoid.

    >>> tg.log1p(-tg.sigmoid(tg.Tensor(800.0)))
    Tensor(-800.)
    """
    if not (logit := getattr(x, "_negated", None)):
        return log1p(x)
    z, value, sign = logit
    return _from_logit(log1p_of_sigmoid, x, z, value, -sign)


def _from_logit(op: Op, x: Tensor, z: Tensor, value: Any, sign: int) -> Tensor:
    result = op(x, as_recorded(z, value), sign=sign)
    result._tags &= x._tags  # a gradient that stopped before x stays stopped
    return result
