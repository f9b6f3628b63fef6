"""Turn a graph of primitives into statements over views."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tinygraph.arrays import is_sparse
from tinygraph.backward import raw
from tinygraph.compiler.fallback import FLOATS, numpy_function, why_not_fused
from tinygraph.compiler.simplify import Term, is_constant
from tinygraph.compiler.statements import Flat, NumpyStep, Statement, copy
from tinygraph.compiler.trace import REDUCTIONS, VIEWS
from tinygraph.compiler.views import (
    Buffer,
    Coordinate,
    Counting,
    Shape,
    View,
    index,
    packed_strides,
    whole,
)
from tinygraph.graph import NUMBERS, Node, history
from tinygraph.ops.elementwise import cos, sin, to_discrete, to_float
from tinygraph.ops.indexing import ARRAY, index_op, scatter_op
from tinygraph.ops.linalg import matmul
from tinygraph.ops.logic import where
from tinygraph.ops.shape import broadcast_op, concatenate_op, transpose_op
from tinygraph.tensor import Tensor

INDEX = np.dtype(np.int64)
WIDE_SUM = np.dtype(np.float64)  # a running sum of float32 ones stops growing at 2**24


def lower(outputs: Sequence[Term], inputs: Sequence[Tensor]) -> Flat:
    lowering = Lowering(inputs)
    for tensor in history(outputs):
        if tensor.node:
            lowering.add(tensor, tensor.node)
    for y in outputs:
        lowering.flat.outputs.append(lowering.output(y))
    lowering.check_indices()
    return lowering.flat


class Lowering:
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self.flat = Flat()
        self.emit = self.flat.items.append
        self.arrays = {x: self.external(x._value) for x in inputs}  # what NumPy steps can read
        self.views = {x: whole(buffer) for x, buffer in self.arrays.items()}
        self.checked: dict[tuple[Tensor, int], View] = {}
        self.bad_indices: list[tuple[View, int]] = []

    def external(self, value: Any, keep: bool = False) -> Buffer:
        array = np.asarray(value) if type(value) in NUMBERS else value
        strides = () if is_sparse(array) else tuple(s // array.itemsize for s in array.strides)
        return self.flat.array(array.shape, array.dtype, strides, value if keep else None)

    def view(self, x: Term, dtype: np.dtype | None = None) -> View:
        """Constants are data, not source, so that one kernel serves any of them."""
        if not is_constant(x):
            return self.views[x]
        value = raw(x)
        if not getattr(value, "shape", ()):
            with np.errstate(all="ignore"):
                return self.flat.scalar(np.asarray(value).astype(dtype or np.result_type(value)))
        if x not in self.views:
            self.views[x] = whole(self.external(np.require(value, requirements="A"), keep=True))
        return self.views[x]

    def add(self, y: Tensor, node: Node) -> None:
        op, x = node.op, node.inputs[0]
        if reason := why_not_fused(y, node):
            self.views[y] = whole(self.numpy_step(y, node, reason))
        elif op is to_float and x.dtype == y.dtype:
            self.views[y] = self.view(x)
        elif op.is_elementwise:
            self.elementwise(y, node)
        elif op in REDUCTIONS:
            self.reduction(y, self.view(x), node)
        elif op is matmul:
            self.product(y, self.view(x), self.view(node.inputs[1]))
        elif op is concatenate_op:
            self.concatenate(y, node)
        elif op is scatter_op:
            self.scatter(y, node)
        elif op is index_op:
            picked = self.index(self.view(x), node.params["key"], iter(node.inputs[1:]), y.shape)
            self.views[y] = self.copied(picked, y) if picked.lookups else picked
        elif op is transpose_op:
            self.views[y] = self.view(x).spread(y.shape, np.argsort(node.params["axes"]).tolist())
        elif op is broadcast_op:
            self.views[y] = self.view(x).broadcast(y.shape)
        else:
            self.views[y] = self.view(x).reshape(y.shape) or self.reshaped(self.view(x), y)

    def temporary(self, y: Tensor, dtype: np.dtype | None = None) -> View:
        self.views[y] = whole(Buffer(y.shape, dtype or y.dtype))
        return self.views[y]

    def copied(self, source: View, y: Tensor) -> View:
        self.emit(copy(source, self.temporary(y), y))
        return self.views[y]

    def elementwise(self, y: Tensor, node: Node) -> None:
        common = y.dtype
        if (
            y.dtype == bool and node.op is not to_discrete
        ):  # a comparison, made in the type of its operands
            common = np.result_type(*node.values)
            if common.kind in "iu" and not NUMBERS.isdisjoint(map(type, node.values)):
                common = INDEX  # a Python int may be beyond the array's own type
        dtypes = (
            [np.dtype(bool), y.dtype, y.dtype] if node.op is where else [common] * len(node.inputs)
        )
        inputs = [
            self.view(x, t).broadcast(y.shape) for x, t in zip(node.inputs, dtypes, strict=True)
        ]
        formula = node.op.scalar or ""
        if node.op in (sin, cos):  # vectors where the polynomial holds, then the rest one by one
            near = whole(Buffer(y.shape, y.dtype))
            self.emit(Statement(near, f"near_{node.op.name}({{0}})", inputs, dtypes, tensor=y))
            formula = f"far_{node.op.name}({{0}}, {{1}})"
            inputs, dtypes = [*inputs, near], dtypes * 2
        self.emit(Statement(self.temporary(y), formula, inputs, dtypes, tensor=y))

    def reduction(self, y: Tensor, x: View, node: Node) -> None:
        combine, axes, keepdims = REDUCTIONS[node.op], node.params["axis"], node.params["keepdims"]
        dtype = WIDE_SUM if combine == "add" and y.dtype in FLOATS else y.dtype
        total = self.temporary(y, dtype)
        out = total.spread(x.shape, [i for i in range(len(x.shape)) if keepdims or i not in axes])
        self.emit(Statement(out, "{0}", [x], [dtype], combine, tensor=y))
        if dtype != y.dtype:
            self.copied(total, y)

    def product(self, y: Tensor, a: View, b: View) -> None:
        has_i, has_j = len(a.shape) > 1, len(b.shape) > 1
        batch = y.shape[: y.ndim - has_i - has_j]
        i, j, k = range(len(batch), len(batch) + 3)
        shape = (*batch, a.shape[-2] if has_i else 1, b.shape[-1] if has_j else 1, a.shape[-1])
        a = a.spread(shape, [*range(k - len(a.shape), i), i, k] if has_i else [k])
        b = b.spread(shape, [*range(k - len(b.shape), i), k, j] if has_j else [k])
        is_product = not batch and shape[k] > 1 and shape[i] * shape[j] > 1  # else a plain loop
        dtype = y.dtype if is_product else WIDE_SUM
        total = self.temporary(y, dtype)
        out = total.spread(shape, [*range(i), *[i] * has_i, *[j] * has_j])
        self.emit(Statement(out, "{0} * {1}", [a, b], [dtype] * 2, "add", is_product, y))
        if dtype != y.dtype:
            self.copied(total, y)

    def concatenate(self, y: Tensor, node: Node) -> None:
        joined, axis, start = self.temporary(y), node.params["axis"], 0
        for part in node.inputs:
            places = [Coordinate(start * (i == axis), 1, i) for i in range(y.ndim)]
            self.emit(copy(self.view(part), joined.remap(part.shape, places), y))
            start += part.shape[axis]

    def scatter(self, y: Tensor, node: Node) -> None:
        total, remaining = self.temporary(y), iter(node.inputs)
        for key in node.params["keys"]:
            part = self.view(next(remaining))
            self.emit(copy(part, self.index(total, key, remaining, part.shape), y, add=True))

    def reshaped(self, source: View, y: Tensor) -> View:
        strides = packed_strides(source.shape)
        if not source.is_whole or source.buffer.strides != strides:
            packed = whole(Buffer(source.shape, y.dtype, strides))
            self.emit(copy(source, packed, y))
            source = packed
        return whole(Buffer(y.shape, y.dtype, packed_strides(y.shape), alias_of=source.buffer.root))

    def index(self, source: View, key: Any, arrays: Iterator[Tensor], shape: Shape) -> View:
        skipped = len(source.shape) - sum(part is not None and part is not ... for part in key)
        parts, axis = [], 0
        for part in key:
            parts.append(
                self.positions(next(arrays), source.shape[axis]) if part is ARRAY else part
            )
            axis += skipped if part is ... else part is not None
        return index(source, parts, shape)

    def positions(self, array: Tensor, length: int) -> View | Counting:
        """An index array, moved into range so that no kernel leaves its buffer."""
        is_line = is_constant(array) and array.size == length > 1 and length in array.shape
        if is_line and np.array_equal(array._value.ravel(), np.arange(length)):
            return Counting(array.shape)  # as in z[np.arange(n), y], which stays row by row
        if (array, length) not in self.checked:
            inputs = [self.view(array), self.view(length).broadcast(array.shape)]
            inside = "(-{1} <= {0}) & ({0} < {1})"
            safe = self.checked[array, length] = whole(Buffer(array.shape, INDEX))
            formula = "where(" + inside + ", where({0} < 0, {0} + {1}, {0}), 0)"
            self.emit(Statement(safe, formula, inputs, [INDEX] * 2))
            count = whole(Buffer((), INDEX))
            out = count.broadcast(array.shape)
            self.emit(Statement(out, f"where({inside}, 0, 1)", inputs, [INDEX] * 2, "add"))
            self.bad_indices.append((count, length))
        return self.checked[array, length]

    def check_indices(self) -> None:
        lengths = [length for _, length in self.bad_indices]

        def check(*counts: Any) -> None:
            for count, length in zip(counts, lengths, strict=True):
                if count:
                    raise IndexError(f"an index is out of bounds for an axis with size {length}")

        if lengths:
            counts = [self.exported(count) for count, _ in self.bad_indices]
            self.emit(NumpyStep(check, counts, self.flat.array((), bool)))

    def exported(self, source: View) -> Buffer:
        buffer = self.flat.array(source.shape, source.buffer.dtype)
        self.flat.fresh.append(buffer)
        self.emit(copy(source, whole(buffer)))
        return buffer

    def array(self, x: Term) -> Buffer:
        """A value as a NumPy array."""
        if is_constant(x):
            return self.external(raw(x), keep=True)
        if x not in self.arrays:
            if x.node.op in VIEWS and len(x.node.inputs) == 1:
                self.numpy_step(x, x.node)  # so that X.T is never copied
            else:
                self.arrays[x] = self.exported(self.views[x])
        return self.arrays[x]

    def numpy_step(self, y: Tensor, node: Node, reason: str = "") -> Buffer:
        function = numpy_function(y, node, packed=bool(reason) and not is_sparse(y._value))
        arguments = [self.array(x) for x in node.inputs]
        self.arrays[y] = self.flat.array(y.shape, y.dtype)
        self.emit(NumpyStep(function, arguments, self.arrays[y], y, reason))
        return self.arrays[y]

    def output(self, y: Term) -> Buffer:
        """An array that is neither an argument, nor a constant, nor another output."""
        node = None if is_constant(y) else y.node
        if node and not why_not_fused(y, node):
            return self.exported(self.views[y])
        source, value = self.array(y), raw(y)
        if node and node.op is matmul and source not in self.flat.outputs:
            return source
        result = self.flat.array(source.shape, source.dtype)
        self.emit(NumpyStep(type(value).copy if is_sparse(value) else np.array, [source], result))
        return result
