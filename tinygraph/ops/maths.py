"""The rest of NumPy's real functions of one or two entries."""

import math
from typing import Any

import numpy as np

from tinygraph.dispatch import implements
from tinygraph.op import Op
from tinygraph.ops.activations import plain_sigmoid
from tinygraph.ops.declare import ufunc
from tinygraph.ops.elementwise import absolute, as_float, flat, maximum, minimum, positive
from tinygraph.ops.logic import kept
from tinygraph.tensor import operand

LN2, LN10, DEGREE = math.log(2), math.log(10), math.pi / 180


def _over_length(x: Any, length: Any) -> Any:
    return x / np.where(length == 0, 1, length)  # 0 at the origin, like abs


def _over_squared_length(part: Any, x: Any, y: Any) -> Any:
    length = np.hypot(x, y)  # the squares themselves may overflow
    return _over_length(_over_length(part, length), length)


ufunc(np.reciprocal, lambda g, out, x: -g * out * out)
ufunc(np.cbrt, lambda g, out, x: g / (3 * out * out))
ufunc(np.exp2, lambda g, out, x: g * out * LN2)
ufunc(np.log2, lambda g, out, x: g / x / LN2, scalar=f"log({{0}}) / {LN2}")
ufunc(np.log10, lambda g, out, x: g / x / LN10)
ufunc(np.tan, lambda g, out, x: g * (1 + out * out))
ufunc(np.arcsin, lambda g, out, x: g / np.sqrt((1 - x) * (1 + x)))
ufunc(np.arccos, lambda g, out, x: -g / np.sqrt((1 - x) * (1 + x)))
ufunc(np.arctan, lambda g, out, x: g / (1 + x * x))
ufunc(np.sinh, lambda g, out, x: g * np.cosh(x), scalar="sinh({0})")
ufunc(np.cosh, lambda g, out, x: g * np.sinh(x), scalar="cosh({0})")
ufunc(np.arcsinh, lambda g, out, x: g / np.hypot(x, 1))
ufunc(np.arccosh, lambda g, out, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)))
ufunc(np.arctanh, lambda g, out, x: g / ((1 - x) * (1 + x)))
implements(np.radians)(ufunc(np.deg2rad, lambda g, out, x: g * DEGREE))
implements(np.degrees)(ufunc(np.rad2deg, lambda g, out, x: g / DEGREE))
ufunc(
    np.hypot,
    lambda g, out, x, y: g * _over_length(x, out),
    lambda g, out, x, y: g * _over_length(y, out),
)
ufunc(
    np.arctan2,
    lambda g, out, y, x: g * _over_squared_length(x, x, y),
    lambda g, out, y, x: -g * _over_squared_length(y, x, y),
)
logaddexp = ufunc(
    np.logaddexp,
    lambda g, out, x, y: g * plain_sigmoid(x - y),
    lambda g, out, x, y: g * plain_sigmoid(y - x),
    scalar="where({0} > {1}, {0}, {1}) + log1p(exp(-abs(where({0} == {1}, {0} > {1}, {0} - {1}))))",
)
ufunc(
    np.logaddexp2,
    lambda g, out, x, y: g * plain_sigmoid((x - y) * LN2),
    lambda g, out, x, y: g * plain_sigmoid((y - x) * LN2),
)
ufunc(np.copysign, lambda g, out, x, y: g * np.sign(x) * np.sign(out), flat)
ufunc(np.remainder, lambda g, out, x, y: g, lambda g, out, x, y: -g * (x // y), symbol="mod")
ufunc(np.fmod, lambda g, out, x, y: g, lambda g, out, x, y: -g * np.rint((x - out) / y))
ufunc(np.floor_divide, flat, flat, symbol="//").scalar = None  # Numba has 1 // 0.1 as 10, not 9
for _step in (np.floor, np.ceil, np.trunc, np.rint):
    ufunc(_step, flat)

round_op = Op.elementwise("round", lambda x, decimals: np.asarray(x).round(decimals)[()], flat)
clip_op = Op.elementwise(
    "clip",
    lambda x, low, high: np.minimum(np.maximum(x, low), high),
    lambda g, out, x, low, high: kept(~((x < low) | (x > high)), g),
    lambda g, out, x, low, high: kept((x < low) & (low <= high), g),
    lambda g, out, x, low, high: kept((x > high) | (low > high), g),
)


@implements(np.clip)
def clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    """Limit entries to an interval. The derivative is 1 on its ends.

    >>> tg.grad(lambda x: tg.clip(x, 0, 1).sum())(np.array([-1.0, 0.0, 0.5]))
    array([0., 1., 1.])
    """
    x, low, high = operand(x), min if a_min is None else a_min, max if a_max is None else a_max
    if x.dtype.kind == "f":
        return clip_op(x, -np.inf if low is None else low, np.inf if high is None else high)
    x = x if low is None else maximum(x, low)  # infinite ends would make integers floats
    return x if high is None else minimum(x, high)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if x.dtype.kind != "f":
        return x
    largest = float(np.finfo(x.dtype).max)
    x = np.where(x == np.inf, largest if posinf is None else posinf, x)
    x = np.where(x == -np.inf, -largest if neginf is None else neginf, x)
    return np.where(np.isnan(x), nan, x)


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angle = np.pi * x
    small = abs(angle) < 0.1  # where the quotient's derivatives lose their digits
    series = np.array([(-1) ** k / math.factorial(2 * k + 1) for k in range(7)], angle.dtype)
    near, far = np.where(small, angle, 0), np.where(small, 1, angle)
    return np.where(small, polyval(series[::-1], near * near), np.sin(far) / far)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = operand(x)
    total = np.zeros_like(x)
    for coefficient in operand(p):
        total = total * x + coefficient
    return total


implements(np.round, np.around)(lambda x, decimals=0: round_op(x, decimals=decimals))
implements(np.fabs)(lambda x: absolute(as_float(x)))
implements(np.float_power)(lambda x, y: operand(x).astype(float) ** y)
implements(np.divmod)(lambda x, y: (np.floor_divide(x, y), np.remainder(x, y)))
implements(np.fmax)(lambda x, y: np.where(x != x, y, np.where(y != y, x, maximum(x, y))))
implements(np.fmin)(lambda x, y: np.where(x != x, y, np.where(y != y, x, minimum(x, y))))
implements(np.heaviside)(lambda x, at_zero: np.where(x == 0, at_zero, (np.sign(x) + 1) / 2))
implements(np.conjugate)(positive)
implements(np.real)(lambda x: x)
