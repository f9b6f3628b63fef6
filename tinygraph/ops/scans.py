"""Running sums and products, differences, and the product that is built on them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tinygraph.backward import without_zero_times_infinity
from tinygraph.dispatch import implements
from tinygraph.op import Op
from tinygraph.ops.indexing import along
from tinygraph.ops.reductions import Axes, axes_last, reduce, with_axes
from tinygraph.tensor import operand


def _flat_unless(axis: int | None, x: Any, dtype: Any) -> tuple[Any, int]:
    x = x if dtype is None else x.astype(dtype)
    x = x.reshape(-1) if axis is None or not x.ndim else x
    return x, normalize_axis_index(axis or 0, x.ndim)


cumsum_op: Op = Op(
    "cumsum",
    lambda x, axis: np.asarray(x).cumsum(axis),
    lambda g, out, x, axis: np.flip(cumsum_op(np.flip(g, axis), axis=axis), axis),
)


@implements(np.cumsum)
def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Any:
    x, axis = _flat_unless(axis, x, dtype)
    return cumsum_op(x, axis=axis)


def scan(combine: Callable[..., Any], x: Any, axis: int | None = 0, dtype: Any = None) -> Any:
    """Accumulate in doubling strides. Nothing is divided, so zeros need no special case."""
    x, axis = _flat_unless(axis, x, dtype)
    stride = 1
    while stride < x.shape[axis]:
        joined = combine(along(x, axis, None, -stride), along(x, axis, stride, None))
        x = np.concatenate([along(x, axis, None, stride), joined], axis)
        stride *= 2
    return x


@implements(np.cumprod)
def cumprod(x: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return scan(np.multiply, x, axis, dtype or np.ones(1, x.dtype).cumprod().dtype)


def _product_before(rows: Any) -> Any:
    ones = np.ones((*rows.shape[:-1], 1), rows.dtype)
    return np.concatenate([ones, rows], -1)[..., :-1].cumprod(-1)


def _product_of_the_others(g: Any, out: Any, x: Any, axis: Axes, keepdims: bool) -> Any:
    rows, order = axes_last(x, axis)
    others = _product_before(rows) * _product_before(rows[..., ::-1])[..., ::-1]
    others = others.reshape([x.shape[i] for i in order]).transpose(np.argsort(order))
    g = with_axes(g, x, axis)
    return without_zero_times_infinity(g * others, g)


prod_op = Op("prod", np.multiply.reduce, _product_of_the_others, symbol="Π")


@implements(np.prod)
def prod(
    x: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    product = reduce(prod_op, x, axis, keepdims, dtype, where, 1)
    return product if initial is None else product * initial


@implements(np.diff)
def diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise ValueError(f"the order of a difference cannot be negative, as {n} is")
    x = operand(x)
    axis = normalize_axis_index(axis, x.ndim)
    if n and (prepend is not None or append is not None):
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = [operand(part) for part in (prepend, x, append) if part is not None]
        x = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in parts], axis)
    for _ in range(n):
        later, earlier = along(x, axis, 1, None), along(x, axis, None, -1)
        x = later != earlier if x.dtype == bool else later - earlier
    return x


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = np.moveaxis(operand(y), axis, -1)
    if x is not None:
        x = operand(x)
        dx = diff(x if x.ndim == 1 else np.moveaxis(x, axis, -1))
    return np.sum(dx * (y[..., 1:] + y[..., :-1]) / 2, -1)


implements("multiply.reduce")(lambda x, axis=0, **options: prod(x, axis, **options))
implements("add.accumulate")(lambda x, axis=0, dtype=None: cumsum(x, axis, dtype))
implements("multiply.accumulate")(lambda x, axis=0, dtype=None: cumprod(x, axis, dtype))
for _combine in (np.maximum, np.minimum, np.logaddexp):
    implements(f"{_combine.__name__}.accumulate")(partial(scan, _combine))
