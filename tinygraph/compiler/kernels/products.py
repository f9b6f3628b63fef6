"""C += A @ B on a block of rows, with a tile of C held in vector registers.

The frame holds the lengths of i, j and k, then an address and two strides for each of A[i, k],
B[k, j] and C[i, j]. A tile that overhangs the matrix repeats its last row, and drops the repeats.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tinygraph.compiler.kernels.values import INT, Value, Variable
from tinygraph.compiler.machine import VECTOR_BYTES


class Operands:
    def __init__(self, frame: Value, element: Any) -> None:
        words = [(frame + 8 * n).load() for n in range(12)]
        self.element, self.size = element, 8 if isinstance(element, ir.DoubleType) else 4
        self.lanes = VECTOR_BYTES // self.size
        self.vector = ir.VectorType(element, self.lanes)
        self.m, self.n, self.depth = words[:3]
        self.a, self.b, self.c = (self._locator(*words[n : n + 3]) for n in (3, 6, 9))

    def _locator(self, start: Value, down: Value, across: Value) -> Callable[[Any, Any], Value]:
        return lambda row, column: start + (down * row + across * column) * self.size

    def mask(self, remaining: Value) -> Value:
        lanes = remaining.new(ir.VectorType(INT, self.lanes)(list(range(self.lanes))))
        return lanes < remaining.repeat(self.lanes)

    def tile(self, down: int, across: int) -> dict[tuple[int, int], Variable]:
        zero = self.m.new(self.vector(None))
        return {(r, s): Variable(zero) for r in range(down) for s in range(across)}


def _accumulate(tile: dict[tuple[int, int], Variable], a: list[Value], b: list[Value]) -> None:
    for (r, s), total in tile.items():
        total.set(a[r].times_plus(b[s], total.get()))


def _dot_products(p: Operands, down: int, across: int) -> None:
    """A and B are contiguous along k."""
    full = p.depth & -p.lanes
    tail = p.mask(p.depth - full)
    with p.m.count(down) as i, p.n.count(across) as j:
        rows = [p.a((i + r).at_most(p.m - 1), 0) for r in range(down)]
        columns = [p.b(0, (j + s).at_most(p.n - 1)) for s in range(across)]
        tile = p.tile(down, across)

        def step(k: Value, mask: Value | None) -> None:
            a, b = ([(x + k * p.size).load(p.vector, mask) for x in xs] for xs in (rows, columns))
            _accumulate(tile, a, b)

        with full.count(p.lanes) as k:
            step(k, None)
        with i.builder.if_then((full < p.depth).raw):
            step(full, tail)
        for (r, s), total in tile.items():
            with i.builder.if_then(((i + r < p.m) & (j + s < p.n)).raw, likely=True):
                entry = p.c(i + r, j + s)
                entry.store(entry.load(p.element) + total.get().total())


def _scaled_rows(p: Operands, down: int, across: int) -> None:
    """B and C are contiguous along j."""
    with p.n.count(across * p.lanes) as j, p.m.count(down) as i:
        masks = [p.mask(p.n - j - s * p.lanes) for s in range(across)]
        rows = [(i + r).at_most(p.m - 1) for r in range(down)]
        tile = p.tile(down, across)
        with p.depth.count() as k:
            b = [(p.b(k, j) + s * VECTOR_BYTES).load(p.vector, masks[s]) for s in range(across)]
            _accumulate(tile, [p.a(row, k).load(p.element).repeat(p.lanes) for row in rows], b)
        for r in range(down):
            with i.builder.if_then((i + r < p.m).raw, likely=True):
                for s, mask in enumerate(masks):
                    entry = p.c(i + r, j) + s * VECTOR_BYTES
                    entry.store(entry.load(p.vector, mask) + tile[r, s].get(), mask)


def _kernel(write: Callable[[Operands, int, int], None]) -> Any:
    @intrinsic(prefer_literal=True)
    def product(typing: Any, frame: Any, dtype: Any, down: Any, across: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            start = Value(builder, builder.ptrtoint(args[0], INT))
            operands = Operands(start, context.get_value_type(dtype.instance_type))
            write(operands, down.literal_value, across.literal_value)

        return types.void(frame, dtype, down, across), build

    return product


dot_products, scaled_rows = _kernel(_dot_products), _kernel(_scaled_rows)
