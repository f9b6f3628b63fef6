"""Reading entries, and adding entries into place: each is the other's gradient."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tinygraph.backward import Piece
from tinygraph.dispatch import implements
from tinygraph.escapes import refuse_if_traced
from tinygraph.op import Op
from tinygraph.tensor import Tensor, operand

# A key is a tuple of ints, slices, None, `...` and ARRAY, which stands for the next input.
# Index arrays are inputs, so that a compiled function follows their values.
ARRAY = "array"
Key = tuple[Any, ...]


def _filled(key: Key, arrays: Iterator[Any]) -> Key:
    return tuple([next(arrays) if part is ARRAY else part for part in key])


def _scatter(*inputs: Any, keys: Sequence[Key], shape: tuple[int, ...]) -> Any:
    total = np.zeros(shape, inputs[0].dtype)
    remaining = iter(inputs)
    for key in keys:
        part = next(remaining)
        if ARRAY in key:
            np.add.at(total, _filled(key, remaining), part)  # an index may repeat
        else:
            total[key] += part
    return total


def _gather(g: Any, out: Any, *inputs: Any, keys: Sequence[Key], shape: Any) -> list[Any]:
    shares = []
    remaining = iter(inputs)
    for key in keys:
        next(remaining)
        arrays = [next(remaining) for _ in range(key.count(ARRAY))]
        shares += [index_op(g, *arrays, key=key), *[None] * len(arrays)]
    return shares


def _assemble(shape: tuple[int, ...], pieces: list[Piece]) -> Any:
    inputs = [x for piece in pieces for x in (piece.gradient, *piece.key[1])]
    return scatter_op(*inputs, keys=tuple([piece.key[0] for piece in pieces]), shape=shape)


index_op = Op(
    "index",
    lambda x, *arrays, key: x[_filled(key, iter(arrays)) if arrays else key],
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
            key.append(slice(*[None if b is None else operator.index(b) for b in bounds]))
        elif isinstance(part, np.integer):
            key.append(int(part))
        else:
            array = operand(part)
            if isinstance(array, Tensor) and array.dtype == bool:
                refuse_if_traced(array._tags, "a boolean index, whose result has no fixed shape")
            key.append(ARRAY)
            arrays.append(array.astype(int) if isinstance(part, list) and not part else array)
    return tuple(key), arrays


@implements("getitem")
def getitem(x: Any, index: Any) -> Any:
    if type(index) is int:
        return index_op(x, key=(index,))
    key, arrays = split_key(index)
    return index_op(x, *arrays, key=key)
