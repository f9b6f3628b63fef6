"""Rebuild a traced graph from primitives alone, with no dead, repeated or constant work."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygraph.arrays import is_sparse
from tinygraph.backward import raw, zero_wins
from tinygraph.compiler.trace import Tracer, is_primitive, placeholder
from tinygraph.graph import NUMBERS, Node, history
from tinygraph.mode import TRACED
from tinygraph.op import Op, identity
from tinygraph.ops.elementwise import (
    absolute,
    detach,
    divide,
    multiply,
    negative,
    power,
    sqrt,
    to_float,
)
from tinygraph.ops.indexing import index_op
from tinygraph.ops.logic import where
from tinygraph.ops.reductions import sum_op
from tinygraph.ops.shape import broadcast_op, reshape_op, transpose_op
from tinygraph.tensor import Tensor, wrap

Term = Any  # a traced Tensor, a constant Tensor, or a Python number


def simplify(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Term]:
    return Simplifier().replay(outputs, {x: x for x in inputs})


def is_constant(x: Term) -> bool:
    return type(x) in NUMBERS or not x._tags & TRACED


def _number(x: Term) -> Any:
    """The value of a constant scalar, else None."""
    return raw(x) if is_constant(x) and not getattr(x, "shape", ()) else None


def _made_by(x: Term, op: Op) -> bool:
    return not is_constant(x) and x.node is not None and x.node.op is op


class Simplifier:
    def __init__(self) -> None:
        self.tracer = Tracer()
        self.known: dict[Any, Term] = {}

    def replay(self, outputs: Sequence[Tensor], terms: dict[Tensor, Term]) -> list[Term]:
        for old in history(outputs):
            if old in terms:
                continue
            node = old.node
            if node is None or not old._tags & TRACED:
                terms[old] = self.constant(old._value)
                continue
            inputs = [x if type(x) in NUMBERS else terms[x] for x in node.inputs]
            new = terms[old] = self.apply(node.op, inputs, node.params, old._value)
            if old.name and not is_constant(new) and new.node:
                new.name = new.name or old.name
        return [terms[y] for y in outputs]

    def constant(self, value: Any) -> Term:
        if type(value) in NUMBERS:
            return value
        if is_sparse(value):
            return wrap(value)
        if not value.shape:
            return self.known.setdefault((value.dtype, value.tobytes()), wrap(value[()]))
        if value.size > 1 and _is_uniform(value):
            first, like = self.constant(value.flat[0]), placeholder(value.shape, value.dtype)
            return self.record(broadcast_op, [first], {"shape": value.shape}, like)
        return self.known.setdefault(id(value), wrap(value))

    def record(self, op: Op, inputs: Sequence[Term], params: dict[str, Any], like: Any) -> Tensor:
        """A node whose result has the shape and dtype of `like`; an equal one is reused."""
        static = repr(params) if is_primitive(op) or not params else id(params)
        key = (op, static, *[repr(x) if type(x) in NUMBERS else x._order for x in inputs])
        if key not in self.known:
            node = Node(op, inputs, [raw(x) for x in inputs], params)
            self.known[key] = wrap(like, TRACED, node)
        return self.known[key]

    def apply(self, op: Op, inputs: list[Term], params: dict[str, Any], like: Any) -> Term:
        if all(map(is_constant, inputs)) and op is not broadcast_op:
            with np.errstate(all="ignore"):
                return self.constant(op.function(*map(raw, inputs), **params))
        if op.is_elementwise and any(_made_by(x, broadcast_op) for x in inputs):
            # Compute first and repeat afterwards, so that a repeated constant folds.
            inputs = [x.node.inputs[0] if _made_by(x, broadcast_op) else x for x in inputs]
            shape = np.broadcast_shapes(*[getattr(x, "shape", ()) for x in inputs])
            small = self.apply(op, inputs, params, placeholder(shape, like.dtype))
            return self.apply(broadcast_op, [small], {"shape": like.shape}, like)
        if op is broadcast_op and type(raw(inputs[0])) in NUMBERS:
            strong = placeholder((), like.dtype)
            inputs = [self.apply(to_float, inputs, {"dtype": like.dtype}, strong)]
        if (shorter := self.shortcut(op, inputs, params, like)) is not None:
            return shorter
        if not is_primitive(op) and (inlined := self.inline(op, inputs, params, like)) is not None:
            return inlined
        return self.record(op, inputs, params, like)

    def inline(self, op: Op, inputs: list[Term], params: dict[str, Any], like: Any) -> Term:
        stand_ins = [raw(x) if is_constant(x) else wrap(x._value, TRACED) for x in inputs]
        result = self.tracer.expand(op, stand_ins, params)
        if result is None or not _alike(result, like):
            return None
        terms = {new: x for new, x in zip(stand_ins, inputs, strict=True) if not is_constant(x)}
        return self.replay([result], terms)[0]

    def shortcut(self, op: Op, inputs: list[Term], params: dict[str, Any], like: Any) -> Term:
        """A cheaper way to the same numbers, NaN and infinity included, or None."""
        x, y = inputs[0], inputs[-1]
        if op is identity:
            return self.apply(to_float, inputs, {"dtype": like.dtype}, like)
        if op is absolute and _made_by(x, negative):
            return self.apply(op, list(x.node.inputs), params, like)
        if op is power and _number(y) not in (None, 1) and _alike(x, like):
            return self.small_power(x, _number(y), like)
        if op is divide and _number(y) in (2, 4, 8) and _alike(x, like) and x.shape:  # exact
            return self.apply(multiply, [x, 1 / float(_number(y))], params, like)
        if op is multiply and _number(x) == 1:
            x = y
        elif _undoes(op, x, params):
            x = x.node.inputs[0]
        elif not _does_nothing(op, x, y, params):
            return None
        return x if _alike(x, like) else None

    def small_power(self, x: Tensor, exponent: float, like: Any) -> Term:
        """Products and square roots vectorise, and `pow` does not."""
        if exponent == 0.5:
            return self.apply(sqrt, [x], {}, like)
        if exponent in (-0.5, -1, -2):
            size = self.apply(power, [x, -exponent], {}, like)
            size = self.apply(absolute, [size], {}, like) if exponent == -0.5 else size  # of -0.0
            return self.apply(divide, [1, size], {}, like)
        if exponent in range(2, 9):
            halves = [exponent // 2, exponent - exponent // 2]
            factors = [self.apply(power, [x, k], {}, like) for k in halves]
            return self.apply(multiply, factors, {}, like)
        return None


def _is_uniform(array: np.ndarray) -> bool:
    first = array.flat[0]
    return not any(array.strides) or (
        (array == first).all() and (first or not np.signbit(array).any())
    )


def _alike(x: Term, like: Any) -> bool:
    """The same shape and dtype, and both weakly typed or neither."""
    value = raw(x)
    if type(value) in NUMBERS or type(like) in NUMBERS:
        return type(value) is type(like)
    return value.shape == like.shape and value.dtype == like.dtype


def _undoes(op: Op, x: Term, params: dict[str, Any]) -> bool:
    is_own_inverse = op is negative or (op is transpose_op and x.ndim == 2)
    return is_own_inverse and _made_by(x, op) and x.node.params == params


def _does_nothing(op: Op, x: Term, y: Term, params: dict[str, Any]) -> bool:
    """Whether the result is `x`, provided that it has the shape and dtype of `x`."""
    if op in (multiply, divide, power):
        return _number(y) == 1
    if op is index_op:
        return all(part in (slice(None), ...) for part in params["key"])
    if op is zero_wins:
        return _needs_no_guard(x, y)
    return op in (detach, to_float, reshape_op, broadcast_op, sum_op)


def _needs_no_guard(share: Term, g: Term) -> bool:
    """Whether a gradient `g` of 0 always gives a share of 0."""
    if share is g or _number(g):
        return True
    if is_constant(share) or share.node is None:
        return False
    op, inputs = share.node.op, share.node.inputs
    if op is where:
        return all(_number(x) == 0 or _needs_no_guard(x, g) for x in inputs[1:])
    factors = [_number(x) for x in inputs if x is not g]
    is_scaled = op in (negative, multiply) and len(factors) < len(inputs)
    return is_scaled and all(c is not None and np.isfinite(c) for c in factors)
