"""Branch-free building blocks for generated loops."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic

from tinygraph.compiler.kernels.values import Value, Variable


def pointer_to(element: Any) -> Any:
    """A bare pointer: unlike an array it has no reference count, and no negative indices."""
    kind = types.CPointer(element)

    @intrinsic
    def at(typing: Any, address: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(kind))

        return kind(types.int64), build

    return at


def inlined(function: Callable[[Value], Value]) -> Any:
    @intrinsic
    def apply(typing: Any, x: Any) -> Any:
        kind = x if isinstance(x, types.Float) else types.float64
        return kind(kind), lambda context, builder, _, args: function(Value(builder, args[0])).raw

    return apply


@intrinsic
def where(typing: Any, condition: Any, yes: Any, no: Any) -> Any:
    floats = [x for x in (yes, no) if isinstance(x, types.Float)]
    kind = typing.unify_types(*map(types.unliteral, floats or (yes, no)))
    return kind(types.boolean, kind, kind), lambda context, builder, _, args: builder.select(*args)


def combiner(name: str) -> Any:
    """The steps of a reduction. They alone may be reordered, so that all else stays exact."""

    @intrinsic
    def combine(typing: Any, total: Any, term: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            is_float = isinstance(total, types.Float)
            if name == "add":
                return builder.fadd(*args, flags=("reassoc",)) if is_float else builder.add(*args)
            a, b = (Value(builder, x) for x in args)
            prefix = "s" if getattr(total, "signed", False) else "u"
            return a.call(name if is_float else prefix + name[:3], b).raw  # a NaN wins

        return total(total, total), build

    return combine


def beyond_polynomial(name: str) -> Any:
    """`near`, unless `x` is too large for `special._sine`; then the C library's function."""

    @intrinsic
    def far(typing: Any, x: Any, near: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            angle, result = Value(builder, args[0]), Variable(Value(builder, args[1]))
            with builder.if_then((angle.call("fabs") > 1e6).raw, likely=False):
                result.set(angle.declared(name + "f" * (x.bitwidth == 32), angle.type, angle.raw))
            return result.get().raw

        return x(x, x), build

    return far
