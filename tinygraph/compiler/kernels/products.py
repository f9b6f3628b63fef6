"""C += A @ B on a block of rows, with a tile of C held in vector registers.

The frame holds the lengths of i, j and k, then an address and two strides in bytes for each of
A[i, k], B[k, j], C[i, j], and what to prefetch while the `streamed` operand is read.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import product
from operator import add
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tinygraph.compiler.kernels.values import INT, Value, Variable
from tinygraph.compiler.machine import VECTOR_BYTES

Tile = dict[tuple[int, int], Variable]
Sides = list[int]  # along one axis: the side of a tile, and of those for what is left over


class Operands:
    def __init__(self, frame: Value, element: Any, streamed: str) -> None:
        words = [(frame + 8 * n).load() for n in range(15 if streamed else 12)]
        self.element, self.streamed = element, streamed
        self.size = 8 if isinstance(element, ir.DoubleType) else 4
        self.lanes = VECTOR_BYTES // self.size
        self.vector = ir.VectorType(element, self.lanes)
        self.m, self.n, self.depth = words[:3]
        self.matrices = {
            name: words[3 * n : 3 * n + 3] for n, name in enumerate(("a", "b", "c", "next"), 1)
        }

    def at(self, name: str, row: Any, column: Any) -> Value:
        start, down, across = self.matrices[name]
        return start + down * row + across * column

    def vectors(
        self, name: str, row: Value, column: Value, offsets: list[Any], masks: list[Any]
    ) -> list[Value]:
        """Load vectors that lie `offsets` bytes from an entry."""
        if name == self.streamed:
            for offset in offsets:
                (self.at("next", row, column) + offset).prefetch()
        start = self.at(name, row, column)
        return [
            (start + at).load(self.vector, mask) for at, mask in zip(offsets, masks, strict=False)
        ]

    def add_to_c(self, row: Any, column: Any, vector: Value, mask: Value) -> None:
        entry = self.at("c", row, column)
        entry.store(entry.load(vector.type, mask) + vector, mask)

    def mask(self, remaining: Value, lanes: int = 0) -> Value:
        lanes = lanes or self.lanes
        return remaining.new(ir.VectorType(INT, lanes)(list(range(lanes)))) < remaining.repeat(
            lanes
        )

    def tile(self, down: int, across: int) -> Tile:
        zero = self.m.new(self.vector(None))
        return {(r, s): Variable(zero) for r in range(down) for s in range(across)}


def _accumulate(tile: Tile, a: list[Value], b: list[Value]) -> None:
    for (r, s), total in tile.items():
        total.set(a[r].times_plus(b[s], total.get()))


def _totals(vectors: list[Value]) -> Value:
    """The sum of each vector's lanes, side by side. Halving two at a time shares the shuffles."""
    count = 1 << (len(vectors) - 1).bit_length()
    vectors = vectors + vectors[-1:] * (count - len(vectors))
    while len(vectors) > 1 or vectors[0].type.count > count:
        lanes = vectors[0].type.count * min(2, len(vectors))
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        vectors = [x.pick(y, range(0, lanes, 2)) + x.pick(y, range(1, lanes, 2)) for x, y in pairs]
    return vectors[0]


def _tiles(length: Value, size: int, last: int) -> Iterator[tuple[Value, int]]:
    """Write the caller's loop body for tiles of `size`, and again for the leftover ones."""
    if size == 1:  # which stands for an axis of length 1
        yield length.like(0), 1
        return
    full = length / size * size if last else length
    with full.count(size) as start:
        yield start, size
    if last:
        with length.count(last, full) as start:
            yield start, last


def _dot_products(p: Operands, rows: Sides, columns: Sides) -> None:
    """A and B are contiguous along k, and C along i."""
    p.matrices["a"][2] = p.matrices["b"][1] = p.matrices["c"][1] = p.m.like(p.size)
    full = p.depth & -p.lanes
    for i, down in _tiles(p.m, *rows):
        for j, across in _tiles(p.n, *columns):
            tile = p.tile(down, across)
            for k, mask in _steps(p, full):
                a = p.vectors(
                    "a", i, k, [p.matrices["a"][1] * r for r in range(down)], [mask] * down
                )
                b = p.vectors(
                    "b", k, j, [p.matrices["b"][2] * s for s in range(across)], [mask] * across
                )
                _accumulate(tile, a, b)
            for s, r in product(range(across), range(0, down, p.lanes)):
                totals = _totals([tile[q, s].get() for q in range(r, min(down, r + p.lanes))])
                p.add_to_c(i + r, j + s, totals, p.mask(i.like(down - r), totals.type.count))


def _steps(p: Operands, full: Value) -> Iterator[tuple[Value, Value | None]]:
    with full.count(p.lanes) as k:
        yield k, None
    with full.builder.if_then((full < p.depth).raw):
        yield full, p.mask(p.depth - full)


def _scaled_rows(p: Operands, rows: Sides, columns: Sides) -> None:
    """B and C are contiguous along j."""
    p.matrices["b"][2] = p.matrices["c"][2] = p.m.like(p.size)
    across = columns[0]
    offsets = [s * VECTOR_BYTES for s in range(across)]
    with p.n.count(across * p.lanes) as j:
        masks = [p.mask(p.n - j - s * p.lanes) for s in range(across)]
        for i, down in _tiles(p.m, *rows):
            # A small tile would wait on its own additions, so several take turns.
            tiles = [p.tile(down, across) for _ in range(max(1, min(4, 8 // (down * across))))]
            for k, turns in _tiles(p.depth, len(tiles), 1) if tiles[1:] else _each(p.depth):
                for t in range(turns):
                    a = [
                        p.at("a", i + r, k + t).load(p.element).repeat(p.lanes) for r in range(down)
                    ]
                    _accumulate(tiles[t], a, p.vectors("b", k + t, j, offsets, masks))
            for r, s in tiles[0]:
                total = reduce(add, [tile[r, s].get() for tile in tiles])
                p.add_to_c(i + r, j + s * p.lanes, total, masks[s])


def _each(length: Value) -> Iterator[tuple[Value, int]]:
    with length.count() as index:
        yield index, 1


def _kernel(write: Callable[[Operands, Sides, Sides], None]) -> Any:
    @intrinsic(prefer_literal=True)
    def kernel(typing: Any, frame: Any, dtype: Any, rows: Any, columns: Any, streamed: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            start = Value(builder, builder.ptrtoint(args[0], INT))
            element = context.get_value_type(dtype.instance_type)
            sides = [[side.literal_value for side in pair] for pair in (rows, columns)]
            write(Operands(start, element, streamed.literal_value), *sides)

        return types.void(frame, dtype, rows, columns, streamed), build

    return kernel


dot_products, scaled_rows = _kernel(_dot_products), _kernel(_scaled_rows)
