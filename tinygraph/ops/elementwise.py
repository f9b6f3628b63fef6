"""Arithmetic, and NumPy's real functions of one entry."""

import operator
from typing import Any

import numpy as np

from tinygraph.arrays import USUAL
from tinygraph.dispatch import implements
from tinygraph.graph import NUMBERS
from tinygraph.op import Op
from tinygraph.ops.declare import ufunc
from tinygraph.ops.logic import kept
from tinygraph.tensor import operand


def _divide(x: Any, y: Any) -> Any:
    try:
        return x / y
    except ZeroDivisionError:  # two Python numbers, one of them a traced argument
        return float(np.divide(x, y))


def _power(x: Any, y: Any) -> Any:
    return float(np.float_power(x, y)) if type(x) in NUMBERS and type(y) in NUMBERS else x**y


def _power_by_base(g: Any, out: Any, x: Any, y: Any) -> Any:
    # x**0 is flat at 0 too, where y * x**-1 would be 0 * inf.
    if type(y) in NUMBERS:
        return g * (x + x) if y == 2 else g * (y * x ** (y - (y != 0)))
    return g * (y * x ** np.where((y == 0) & (x == 0), 0, y - 1.0))


def _power_by_exponent(g: Any, out: Any, x: Any, y: Any) -> Any:
    return g * out * np.log(x + (x == 0))


def _unless_it_loses(g: Any, loses: Any, ties: Any) -> Any:
    share = kept(~loses, g)
    if type(ties) in USUAL and not ties.any():
        return share
    return np.where(ties, g / 2, share)


def flat(g: Any, out: Any, *inputs: Any, **params: Any) -> Any:
    """The rule of a function that moves only in steps."""
    return np.where(False, g, 0)


add = ufunc(
    np.add,
    lambda g, out, x, y: g,
    lambda g, out, x, y: g,
    function=operator.add,
    symbol="+",
    scalar="{0} + {1}",
)
plain_subtract = ufunc(
    np.subtract,
    lambda g, out, x, y: g,
    lambda g, out, x, y: -g,
    function=operator.sub,
    symbol="−",
    scalar="{0} - {1}",
)
multiply = ufunc(
    np.multiply,
    lambda g, out, x, y: g * y,
    lambda g, out, x, y: g * x,
    function=operator.mul,
    symbol="×",
    scalar="{0} * {1}",
)
divide = ufunc(
    np.divide,
    lambda g, out, x, y: g / y,
    lambda g, out, x, y: -(g / y) * out,
    function=_divide,
    symbol="÷",
    scalar="{0} / {1}",
)
power = ufunc(
    np.power, _power_by_base, _power_by_exponent, function=_power, symbol="^", scalar="{0} ** {1}"
)
negative = ufunc(
    np.negative, lambda g, out, x: -g, function=operator.neg, symbol="−", scalar="-{0}"
)
positive = ufunc(np.positive, lambda g, out, x: g, function=operator.pos, symbol="+", scalar="{0}")
sign = ufunc(np.sign, flat, scalar="where({0} > 0, 1, where({0} < 0, -1, {0}))")
absolute = ufunc(
    np.absolute, lambda g, out, x: g * np.sign(x), function=abs, symbol="abs", scalar="abs({0})"
)
maximum = ufunc(
    np.maximum,
    lambda g, out, x, y: _unless_it_loses(g, x < y, x == y),
    lambda g, out, x, y: _unless_it_loses(g, x > y, x == y),
    symbol="max",
    scalar="where(({0} > {1}) | ({0} != {0}), {0}, {1})",
)
minimum = ufunc(
    np.minimum,
    lambda g, out, x, y: _unless_it_loses(g, x > y, x == y),
    lambda g, out, x, y: _unless_it_loses(g, x < y, x == y),
    symbol="min",
    scalar="where(({0} < {1}) | ({0} != {0}), {0}, {1})",
)
square = ufunc(np.square, lambda g, out, x: g * (x + x), symbol="x²", scalar="{0} * {0}")
sqrt = ufunc(np.sqrt, lambda g, out, x: g / (out + out), symbol="√")
exp = ufunc(np.exp, lambda g, out, x: g * out, scalar="exp({0})")
expm1 = ufunc(np.expm1, lambda g, out, x: g * np.exp(x), scalar="expm1({0})")
plain_log = ufunc(np.log, lambda g, out, x: g / x, scalar="log({0})")
log1p = ufunc(np.log1p, lambda g, out, x: g / (1 + x), scalar="log1p({0})")
tanh = ufunc(np.tanh, lambda g, out, x: g * (1.0 - out * out), scalar="tanh({0})")
sin = ufunc(np.sin, lambda g, out, x: g * np.cos(x))
cos = ufunc(np.cos, lambda g, out, x: -g * np.sin(x))

detach = implements("detach")(Op.elementwise("detach", lambda x: x, scalar="{0}"))
to_float = Op.elementwise(
    "astype", lambda x, dtype: np.asarray(x, dtype)[()], lambda g, out, x, dtype: g, scalar="{0}"
)
to_discrete = Op.elementwise("astype", to_float.function, scalar="{0}")


@implements(np.astype)
def astype(x: Any, dtype: Any, copy: bool = True) -> Any:
    """Convert to another dtype. Gradients pass between floating-point types only.

    >>> tg.astype(tg.Tensor([1.5]), np.float32)
    Tensor([1.5], dtype=float32)
    """
    dtype = np.dtype(dtype)
    if dtype.kind not in "fiub":
        raise TypeError(f"tinygraph works on real numbers, not {dtype}")
    x = operand(x)
    if x.dtype == dtype and not copy:
        return x
    return (to_float if dtype.kind == "f" else to_discrete)(x, dtype=dtype)


def as_float(x: Any) -> Any:
    is_float = type(x) is float or (x if type(x) in USUAL else operand(x)).dtype.kind == "f"
    return x if is_float else astype(x, float)


detach.takes_sparse = True
implements(np.copy)(lambda x, order=None: astype(x, x.dtype))
