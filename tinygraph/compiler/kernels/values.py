"""Numbers and vectors inside a Numba intrinsic, where arithmetic writes the instruction.

Code written on these skips Numba's type inference, and Python's own loops unroll it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

INT, INT32 = ir.IntType(64), ir.IntType(32)


def _binary(on_floats: str, on_integers: str, swap: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        pair = (self.raw, self.like(other).raw)
        build = getattr(self.builder, on_floats if self.is_float else on_integers)
        return self.new(build(*(pair[::-1] if swap else pair)))

    return method


def _comparison(symbol: str) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        build = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self.new(build(symbol, self.raw, self.like(other).raw))

    return method


def _suffix(kind: Any) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return kind.intrinsic_name


class Value:
    def __init__(self, builder: ir.IRBuilder, raw: Any) -> None:
        self.builder, self.raw, self.type = builder, raw, raw.type
        self.is_float = not isinstance(getattr(raw.type, "element", raw.type), ir.IntType)

    __add__ = __radd__ = _binary("fadd", "add")
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", swap=True)
    __truediv__, __and__ = _binary("fdiv", "sdiv"), _binary("", "and_")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "ashr")
    __lt__, __gt__, equals = _comparison("<"), _comparison(">"), _comparison("==")

    def new(self, raw: Any) -> Value:
        return Value(self.builder, raw)

    def like(self, other: Any) -> Value:
        return other if isinstance(other, Value) else self.new(self.type(other))

    def call(self, name: str, *others: Any) -> Value:
        """An LLVM intrinsic whose operands and result all have this type."""
        operands = [self.raw, *[self.like(x).raw for x in others]]
        return self.declared(f"llvm.{name}.{_suffix(self.type)}", self.type, *operands)

    def declared(self, name: str, result: Any, *operands: Any) -> Value:
        kind = ir.FunctionType(result, [x.type for x in operands])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.new(self.builder.call(function, operands))

    def times_plus(self, factor: Any, term: Any) -> Value:
        return self.call("fmuladd", factor, term)

    def choose(self, yes: Any, no: Any) -> Value:
        model = yes if isinstance(yes, Value) else no
        return self.new(self.builder.select(self.raw, model.like(yes).raw, model.like(no).raw))

    def at_most(self, limit: Any) -> Value:
        return (self > limit).choose(limit, self)

    def at_least(self, limit: Any) -> Value:
        return (self < limit).choose(limit, self)

    def reinterpret(self, kind: Any) -> Value:
        return self.new(self.builder.bitcast(self.raw, kind))

    def pick(self, other: Value, lanes: Sequence[int]) -> Value:
        """A vector of some lanes of this vector followed by `other`."""
        numbers = ir.VectorType(INT32, len(lanes))(list(lanes))
        return self.new(self.builder.shuffle_vector(self.raw, other.raw, numbers))

    def repeat(self, lanes: int) -> Value:
        empty = ir.VectorType(self.type, lanes)(ir.Undefined)
        first = self.new(self.builder.insert_element(empty, self.raw, INT32(0)))
        return first.pick(first, [0] * lanes)

    # An integer may be an address.

    def pointer(self, kind: Any) -> Any:
        return self.builder.inttoptr(self.raw, kind.as_pointer())

    def load(self, kind: Any = INT, mask: Value | None = None) -> Value:
        if mask is None:
            return self.new(self.builder.load(self.pointer(kind), align=1))
        name = f"llvm.masked.load.{_suffix(kind)}.p0"
        return self.declared(name, kind, self.pointer(kind), INT32(1), mask.raw, kind(None))

    def store(self, value: Value, mask: Value | None = None) -> None:
        pointer = self.pointer(value.type)
        if mask is None:
            self.builder.store(value.raw, pointer, align=1)
        else:
            name = f"llvm.masked.store.{_suffix(value.type)}.p0"
            self.declared(name, ir.VoidType(), value.raw, pointer, INT32(1), mask.raw)

    def prefetch(self) -> None:
        read, to_second_level, data = map(INT32, (0, 2, 1))
        pointer = self.pointer(ir.IntType(8))
        self.declared("llvm.prefetch.p0", ir.VoidType(), pointer, read, to_second_level, data)

    @contextmanager
    def count(self, step: Any = 1, start: Any = 0) -> Iterator[Value]:
        """A loop over `range(start, self, step)`."""
        bounds = (self.like(start).raw, self.raw, self.like(step).raw)
        with cgutils.for_range_slice(self.builder, *bounds, INT) as (index, _):
            yield self.new(index)


class Variable:
    def __init__(self, first: Value) -> None:
        self.builder, self.cell = first.builder, cgutils.alloca_once(first.builder, first.type)
        self.set(first)

    def get(self) -> Value:
        return Value(self.builder, self.builder.load(self.cell))

    def set(self, value: Value) -> None:
        self.builder.store(value.raw, self.cell)
