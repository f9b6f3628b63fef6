"""exp, log and their kin as polynomials with no branch or call, so that loops vectorise."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from tinygraph.compiler.kernels.values import INT, INT32, Value

__all__ = ["cosh", "exp", "expm1", "log", "log1p", "near_cos", "near_sin", "sinh", "tanh"]

# ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
LN2_HIGH = 2839 / 4096
LN2_LOW = 3.1946184945309417232121458e-05
# π/2 in three parts. The first two have 33 bits, so their products with k < 2**20 are exact.
HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)


def _format(x: Value) -> Any:
    return np.finfo(np.float64 if isinstance(x.type, ir.DoubleType) else np.float32)


def _bits(x: Value) -> Value:
    return x.reinterpret(ir.IntType(_format(x).bits))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Estrin's scheme, lowest power first: its chain of dependent steps is short."""
    terms = [x.like(c) for c in coefficients]
    while len(terms) > 1:
        pairs = [x.times_plus(b, a) for a, b in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _power_of_two(k: Value, like: Value) -> Value:
    info = _format(like)
    return ((k + (info.maxexp - 1)) << info.nmant).reinterpret(like.type)


def _reduce(x: Value) -> tuple[Value, Value]:
    """The integer k and the p for which exp(x) = 2**k * (1 + p)."""
    info = _format(x)
    shift = x.like(1.5 * 2.0**info.nmant)  # adding it rounds to an integer, in the low bits
    shifted = x.times_plus(1 / math.log(2), shift)
    k = shifted - shift
    r = k.times_plus(-LN2_LOW, k.times_plus(-LN2_HIGH, x))
    taylor = [1 / math.factorial(n) for n in range(2, 14 if info.bits == 64 else 8)]
    return _bits(shifted) - _bits(shift), (r * r).times_plus(_polynomial(r, taylor), r)


def exp(x: Value, halvings: int = 0) -> Value:
    limit = 0.8 * _format(x).maxexp + 8  # beyond both overflow and underflow
    k, p = _reduce(x.at_most(limit).at_least(-limit))
    half = _power_of_two(k >> 1, x)  # in two steps, since 2**k may not be a normal number
    return half.times_plus(p, half) * _power_of_two(k - (k >> 1) - halvings, x)


def expm1(x: Value) -> Value:
    k, p = _reduce(x.at_most(0.8 * _format(x).maxexp).at_least(-50.0))
    half, rest = _power_of_two(k >> 1, x), k - (k >> 1)
    result = half.times_plus(p, half - _power_of_two(0 - rest, x)) * _power_of_two(rest, x)
    return x.equals(0.0).choose(x, result)


def cosh(x: Value) -> Value:
    rising = exp(x.call("fabs"), halvings=1)
    return rising + x.like(0.25) / rising


def sinh(x: Value) -> Value:
    size = x.call("fabs")
    t = expm1(size)
    return (
        (size < 20.0).choose(0.5 * (t + t / (t + 1.0)), exp(size, halvings=1)).call("copysign", x)
    )


def tanh(x: Value) -> Value:
    size = x.call("fabs").at_most(20.0)
    k, p = _reduce(size + size)
    scale = _power_of_two(k, x)
    ratio = scale.times_plus(p, scale - 1.0) / scale.times_plus(p, scale + 1.0)
    return ratio.call("copysign", x)


def _log_of_positive(x: Value, exponent_bias: Any = 0.0) -> Value:
    info = _format(x)
    k = (_bits(x) - _bits(x.like(math.sqrt(0.5)))) >> info.nmant
    f = (_bits(x) - (k << info.nmant)).reinterpret(x.type) - 1.0  # x = 2**k * (1 + f)
    exponent = x.new(x.builder.sitofp(x.builder.trunc(k.raw, INT32), x.type)) - exponent_bias
    s = f / (f + 2.0)  # log(1 + f) = 2 atanh(s)
    series = [2 / (2 * n + 3) for n in range(10 if info.bits == 64 else 4)]
    small = s * (f - s * s * _polynomial(s * s, series))
    return exponent.times_plus(LN2_HIGH, f - exponent.times_plus(-LN2_LOW, small))


def _with_log_limits(x: Value, usual: Value) -> Value:
    outside = x.equals(0.0).choose(-math.inf, x.like(math.nan))
    return (x > 0.0).choose((x < math.inf).choose(usual, x), outside)


def log(x: Value) -> Value:
    is_subnormal = x < float(_format(x).smallest_normal)
    normal = is_subnormal.choose(x * 2.0**60, x)
    return _with_log_limits(x, _log_of_positive(normal, is_subnormal.choose(60.0, x.like(0.0))))


def log1p(x: Value) -> Value:
    rounded = x + 1.0
    lost = (x - (rounded - 1.0)) / rounded
    return x.equals(0.0).choose(x, _with_log_limits(rounded, _log_of_positive(rounded) + lost))


def _sine(x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns * π/2), for |x| < 1e6. The angle is always reduced in float64."""
    double, is_double = ir.DoubleType(), _format(x).bits == 64
    angle = x.new(x.builder.fpext(x.raw, double))
    shift = angle.like(1.5 * 2.0**52)
    shifted = angle.times_plus(2 / math.pi, shift)
    for part in HALF_PI:
        angle = (shifted - shift).times_plus(-part, angle)
    r = x.new(x.builder.fptrunc(angle.raw, x.type))
    taylor = [(-1) ** (n // 2) / math.factorial(n) for n in range(18 if is_double else 11)]
    sine = (r * (r * r)).times_plus(_polynomial(r * r, taylor[3::2]), r)
    cosine = (r * r).times_plus(_polynomial(r * r, taylor[2::2]), 1.0)
    quadrant = shifted.reinterpret(INT) + quarter_turns
    size = (quadrant & 1).equals(0).choose(sine, cosine)
    return (quadrant & 2).equals(0).choose(size, size * -1.0)


def near_sin(x: Value) -> Value:
    return x.equals(0.0).choose(x, _sine(x, 0))


def near_cos(x: Value) -> Value:
    return _sine(x, 1)
