"""Ops that combine the entries along axes."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygraph.dispatch import implements
from tinygraph.op import Op
from tinygraph.ops.shape import broadcast_op
from tinygraph.tensor import operand

Axes = tuple[int, ...]


def reduce(op: Op, x: Any, axis: Any, keepdims: bool) -> Any:
    """Apply a reduction, whose `axis` is always a tuple of non-negative ints."""
    x = operand(x)
    return op(x, axis=as_axes(axis, x.ndim), keepdims=bool(keepdims))


def as_axes(axis: Any, ndim: int) -> Axes:
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def with_axes(reduced: Any, x: Any, axis: Axes) -> Any:
    """A reduced value, shaped to broadcast against `x`."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    return reduced.reshape([1 if i in axis else size for i, size in enumerate(x.shape)])


def count(x: Any, axis: Axes) -> int:
    return math.prod([x.shape[i] for i in axis])


def _spread(g: Any, out: Any, x: Any, axis: Axes, keepdims: bool) -> Any:
    return broadcast_op(with_axes(g, x, axis), shape=x.shape)


def _mean(x: Any, axis: Axes, keepdims: bool) -> Any:
    if np.result_type(x).kind != "f":
        x = x.astype(float)
    return np.add.reduce(x, axis, keepdims=keepdims) / count(x, axis)


def _share_among_ties(g: Any, out: Any, x: Any, axis: Axes, keepdims: bool) -> Any:
    wins = (x == with_axes(out, x, axis)) | (x != x)
    ties = np.add.reduce(wins.astype(x.dtype), axis, keepdims=True)
    return np.where(wins, with_axes(g, x, axis) / ties, 0)


sum_op = Op("sum", np.add.reduce, _spread, symbol="Σ")
mean_op = Op(
    "mean",
    _mean,
    lambda g, out, x, axis, keepdims: _spread(g / count(x, axis), out, x, axis, keepdims),
)
max_op = Op("max", np.maximum.reduce, _share_among_ties)
min_op = Op("min", np.minimum.reduce, _share_among_ties)


@implements(np.sum)
def sum(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """Add up the entries along `axis`, by default all of them.

    >>> tg.sum(tg.Tensor([1.0, 2.0]))
    Tensor(3.)
    """
    return reduce(sum_op, x, axis, keepdims)


@implements(np.mean)
def mean(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The average along `axis`.

    >>> tg.mean(tg.Tensor([1.0, 2.0]))
    Tensor(1.5)
    """
    return reduce(mean_op, x, axis, keepdims)


@implements(np.max, np.amax)
def max(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The largest entry along `axis`. Ties share the gradient evenly.

    >>> tg.grad(tg.max)(np.array([5.0, 5.0, 1.0]))
    array([0.5, 0.5, 0. ])
    """
    return reduce(max_op, x, axis, keepdims)


@implements(np.min, np.amin)
def min(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The smallest entry along `axis`. Ties share the gradient evenly.

    >>> tg.min(tg.Tensor([2.0, 1.0]))
    Tensor(1.)
    """
    return reduce(min_op, x, axis, keepdims)


implements("add.reduce")(lambda x, axis=0, **options: sum(x, axis, **options))
implements("maximum.reduce")(lambda x, axis=0, **options: max(x, axis, **options))
implements("minimum.reduce")(lambda x, axis=0, **options: min(x, axis, **options))
