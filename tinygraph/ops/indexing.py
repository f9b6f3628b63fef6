"""Reading entries, and adding entries into place: each is the other's gradient."""

import operator
from collections.abc import Iterator, Sequence
from types import NoneType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tinygraph.backward import Piece
from tinygraph.dispatch import implements
from tinygraph.escapes import refuse_if_traced
from tinygraph.graph import NUMBERS
from tinygraph.mode import TRACED
from tinygraph.op import Op
from tinygraph.ops.shape import moved, reshape
from tinygraph.tensor import Tensor, operand

# A key is a tuple of ints, slices, None, `...` and ARRAY, which stands for the next input.
# Index arrays are inputs, so that a compiled function follows their values.
ARRAY = "array"
Key = tuple[Any, ...]


def _filled(key: Key, arrays: Iterator[Any]) -> Key:
    return tuple([next(arrays) if part is ARRAY else part for part in key])


def _picks_rows(key: Key, arrays: Sequence[Any]) -> bool:
    """`x[rows]`, for which NumPy's general indexing is several times slower than it need be."""
    return len(key) == 1 and type(arrays[0]) is np.ndarray and arrays[0].dtype == np.intp


def _index(x: Any, *arrays: Any, key: Key) -> Any:
    if not arrays:
        return x[key]
    if _picks_rows(key, arrays) and x.ndim and x.flags.c_contiguous:
        return x.take(arrays[0], 0)
    return x[_filled(key, iter(arrays))]


def _scatter(*inputs: Any, keys: Sequence[Key], shape: tuple[int, ...]) -> Any:
    total = np.zeros(shape, inputs[0].dtype)
    remaining, positions = iter(inputs), None
    for key in keys:
        part = next(remaining)
        if ARRAY not in key:
            total[key] += part
        elif _picks_rows(key, index := _filled(key, remaining)) and total.ndim > 1:
            if positions is None:
                positions = np.arange(total.size).reshape(shape)
            np.add.at(total.ravel(), positions.take(index[0], 0).ravel(), part.ravel())
        else:
            np.add.at(total, index, part)  # an index may repeat
    return total


def _gather(g: Any, out: Any, *inputs: Any, keys: Sequence[Key], shape: Any) -> list[Any]:
    shares = []
    remaining = iter(inputs)
    for key in keys:
        next(remaining)
        arrays = [next(remaining) for _ in range(key.count(ARRAY))]
        shares += [index_op(g, *arrays, key=key), *[None] * len(arrays)]
    return shares


def _assemble(shape: tuple[int, ...], pieces: Sequence[Piece]) -> Any:
    inputs: list[Any] = []
    keys = []
    for piece in pieces:
        keys.append(piece.key[0])
        inputs += (piece.gradient, *piece.key[1])
    return scatter_op(*inputs, keys=tuple(keys), shape=shape)


index_op = Op(
    "index",
    _index,
    lambda g, out, x, *arrays, key: Piece(_assemble, (key, arrays), g),
    symbol="[ ]",
)
scatter_op = Op("scatter", _scatter, joint_rule=_gather)
"""Zeros of `shape`, with each part added at its key. Inputs: a part, its index arrays, ..."""


def split_key(index: Any) -> tuple[Key, list[Any]]:
    """An index as the user wrote it, as a static key and integer arrays."""
    key: list[Any] = []
    arrays = []
    for part in index if isinstance(index, tuple) else (index,):
        if type(part) is int or part is None or part is ...:
            key.append(part)
        elif isinstance(part, slice):
            bounds = (part.start, part.stop, part.step)
            if not {int, NoneType}.issuperset(map(type, bounds)):
                part = slice(*[None if b is None else operator.index(b) for b in bounds])
            key.append(part)
        elif isinstance(part, np.integer):
            key.append(int(part))
        else:
            array = operand(list(part) if isinstance(part, range) else part)
            if isinstance(array, Tensor) and array.dtype == bool:
                refuse_if_traced(array._tags, "a boolean index, whose result has no fixed shape")
            key.append(ARRAY)
            arrays.append(
                array.astype(int) if type(part) in (list, tuple, range) and not part else array
            )
    return tuple(key), arrays


@implements("getitem")
def getitem(x: Any, index: Any) -> Any:
    if type(index) is int:
        return moved(index_op, x, key=(index,))
    key, arrays = split_key(index)
    return moved(index_op, x, *arrays, key=key)


def along(x: Any, axis: int, start: int | None, stop: int | None) -> Any:
    """A slice of one axis."""
    return index_op(x, key=(*[slice(None)] * axis, slice(start, stop)))


@implements(np.take)
def take(x: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    x = reshape(x, -1) if axis is None else x
    axis = normalize_axis_index(axis or 0, x.ndim)
    indices = operand(indices)
    if indices.dtype == bool or not indices.size:
        indices = indices.astype(int)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode != "raise":
        size = x.shape[axis]
        indices = indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)
    return getitem(x, (*[slice(None)] * axis, indices))


@implements(np.take_along_axis)
def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Any:
    x = reshape(x, -1) if axis is None else x
    if np.ndim(indices) != x.ndim:
        raise ValueError(f"indices of shape {np.shape(indices)} need the axes of shape {x.shape}")
    axis = normalize_axis_index(axis or 0, x.ndim)
    key = list(np.indices((*x.shape[:axis], 1, *x.shape[axis + 1 :]), sparse=True))
    key[axis] = indices
    return getitem(x, tuple(key))


def _set(x: Any, value: Any, *arrays: Any, key: Key) -> Any:
    result = np.array(x)
    result[_filled(key, iter(arrays))] = value
    return result


def _set_by_value(g: Any, out: Any, x: Any, value: Any, *arrays: Any, key: Key) -> Any:
    share = index_op(g, *arrays, key=key)
    if arrays:  # where an index repeats, only the last write counts
        writes = np.arange(share.size).reshape(share.shape)
        last = set_op(np.zeros(x.shape, int), writes, *arrays, key=key)
        share = np.where(index_op(last, *arrays, key=key) == writes, share, 0)
    return reshape(share, (1,) * (value.ndim - share.ndim) + share.shape)


set_op: Op = Op(
    "set_at",
    _set,
    lambda g, out, x, value, *arrays, key: set_op(g, 0, *arrays, key=key),
    _set_by_value,
    symbol="[ ]=",
)


def set_at(x: Any, index: Any, value: Any) -> Any:
    """A copy of `x` after `x[index] = value`. Integers given a float value become floats.

    >>> tg.set_at(np.zeros(3), 1, tg.Tensor(5.0))
    Tensor([0., 5., 0.])
    """
    x, value = operand(x), value if type(value) in NUMBERS else operand(value)
    if x.dtype.kind != "f" and operand(value).dtype.kind == "f":
        x = x.astype(operand(value).dtype)
    is_traced_mask = isinstance(index, Tensor) and index._tags & TRACED and index.dtype == bool
    if is_traced_mask and np.ndim(value) <= x.ndim - index.ndim:  # one value for all it picks
        if index.shape != x.shape[: index.ndim]:
            raise IndexError(f"a mask of shape {index.shape} does not fit shape {x.shape}")
        value = np.broadcast_to(operand(value).astype(x.dtype), x.shape[index.ndim :])
        return np.where(reshape(index, index.shape + (1,) * value.ndim), value, x)
    key, arrays = split_key(index)
    return set_op(x, value, *arrays, key=key)
