"""Backpropagation: the chain rule, from the youngest Tensor to the oldest."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from heapq import heappop, heappush
from typing import Any

import numpy as np
from numpy import ndarray

from tinygraph.arrays import to_array
from tinygraph.dispatch import implements
from tinygraph.errors import TraceError
from tinygraph.graph import NUMBERS, Node
from tinygraph.mode import MODE, PARAMETER, TRACED, using
from tinygraph.op import Op, as_recorded, describe, new_fault
from tinygraph.tensor import Tensor, operand, wrap

# Told of each step: the result, which input, the result's gradient, the input's share.
Watcher = Callable[[Tensor, int, Any, Any], None]

ONE = np.float64(1)


@dataclass(slots=True)
class Piece:
    """A gradient for some entries only, so that a loop over `x[i]` takes linear time."""

    assemble: Callable[[tuple[int, ...], Sequence[Piece]], Any]
    key: Any
    gradient: Any


zero_wins = Op.elementwise(
    "zero_wins",
    lambda share, g: np.where((g == 0) & (share != share), 0, share),
    lambda gg, out, share, g: np.where((g == 0) & (share != share), 0, gg),
    None,
    symbol="0·∞",
    scalar="where(({1} == 0) & ({0} != {0}), {1}, {0})",
)
"""A gradient of exactly 0 times an infinite or undefined derivative is 0, not NaN."""


def backpropagate(
    seeds: Sequence[tuple[Tensor, Any]],
    tag: int = PARAMETER,
    targets: Collection[Tensor] | None = None,
    record: bool = False,
    watch: Watcher | None = None,
) -> dict[Tensor, Any]:
    """Send each seed gradient back through the Tensors that carry `tag`.

    Returns the gradients of those `targets` that were reached, by default the leaves. With
    `record` the rules run on Tensors, so the gradients have a graph of their own.
    """
    mode = MODE.get()
    if mode.debug:
        with using(mode._replace(debug=False)):
            return backpropagate(seeds, tag, targets, record, watch or _check_finite)
    if not (record or watch):
        # A 0 * inf that matters ends as a NaN, so most passes need not look for it.
        found = _sweep(seeds, tag, targets, False, None, False)
        for g in found.values():
            if _has_nan(g):
                break
        else:
            return found
    return _sweep(seeds, tag, targets, record, watch, True)


@np.errstate(all="ignore")
def _sweep(
    seeds: Sequence[tuple[Tensor, Any]],
    tag: int,
    targets: Collection[Tensor] | None,
    record: bool,
    watch: Watcher | None,
    careful: bool,
) -> dict[Tensor, Any]:
    found = {}
    wanted = {tensor._order for tensor in targets} if targets else ()
    oldest = min(wanted) if wanted else 0
    waiting: dict[int, list[Any]] = {}  # by order: [tensor, the sum of its shares, its pieces...]
    heap: list[int] = []
    for tensor, seed in seeds:
        if tensor._order in waiting:
            seed = waiting[tensor._order][1] + seed
        else:
            heappush(heap, -tensor._order)
        waiting[tensor._order] = [tensor, seed]

    while heap and (order := -heappop(heap)) >= oldest:
        entry = waiting.pop(order)
        tensor, g = entry if len(entry) == 2 else _with_pieces(*entry)
        node = tensor.node
        if node is None or order in wanted:
            if targets is None or order in wanted:
                found[tensor] = g
            continue
        op, values, params = node.op, node.values, node.params
        out, args = tensor._value, values
        if record:
            out, args = as_recorded(tensor, out), list(map(as_recorded, node.inputs, values))
        shares = op.joint_rule(g, out, *args, **params) if op.joint_rule else None

        i = -1
        for x in node.inputs:
            i += 1
            if type(x) in NUMBERS or not x._tags & tag:
                continue
            if shares is not None:
                share = shares[i]
            elif i >= len(op.rules):
                raise TypeError(f"{op.name} has no gradient rule for input {i}")
            elif (rule := op.rules[i]) is None:
                continue
            elif params or len(args) > 2:
                share = rule(g, out, *args, **params)
            else:  # the same call, which Python makes sooner without the stars
                share = rule(g, out, args[0], args[1]) if len(args) == 2 else rule(g, out, args[0])
            if careful:
                if op.is_elementwise and share is not g:
                    share = without_zero_times_infinity(share, g)
                if watch:
                    watch(tensor, i, g, share)

            kind, value = type(share), values[i]
            if kind is not type(value):
                share = share if kind is Piece else conform(share, node, i)
            elif kind is ndarray and (share.shape != value.shape or share.dtype != value.dtype):
                share = conform(share, node, i)
            if x._order not in waiting:
                waiting[x._order] = [x, None, share] if kind is Piece else [x, share]
                heappush(heap, -x._order)
            elif kind is Piece:
                waiting[x._order].append(share)
            else:
                entry = waiting[x._order]
                entry[1] = share if entry[1] is None else entry[1] + share
    return found


def _with_pieces(tensor: Tensor, g: Any, *pieces: Piece) -> tuple[Tensor, Any]:
    assembled = pieces[0].assemble(tensor.shape, pieces)
    return tensor, assembled if g is None else g + assembled


def conform(share: Any, node: Node, i: int) -> Any:
    """Give a rule's result the shape and dtype of input `i`: undo broadcasting and promotion."""
    value = node.values[i]
    if type(share) is not ndarray:
        if share is None:
            raise TypeError(f"the gradient rule of {node.op.name} for input {i} returned None")
        share = (
            np.full(value.shape, share, value.dtype) if type(share) in NUMBERS else operand(share)
        )
    if share.shape != (shape := value.shape):
        if (axes := _broadcast_axes(shape, share.shape)) is None:
            raise ValueError(
                f"the gradient rule of {node.op.name} returned shape {share.shape} "
                f"for input {i}, which has shape {shape}"
            )
        share = np.add.reduce(share, axes)
        if 1 in shape:
            share = share.reshape(shape)
    return share if share.dtype == value.dtype else share.astype(value.dtype)


@lru_cache(maxsize=1024)
def _broadcast_axes(shape: tuple[int, ...], stretched: tuple[int, ...]) -> tuple[int, ...] | None:
    """The axes along which `shape` is repeated to fill `stretched`, or None if it cannot."""
    added = len(stretched) - len(shape)
    if added < 0 or any(n not in (1, got) for n, got in zip(shape, stretched[added:], strict=True)):
        return None
    return (*range(added), *[added + axis for axis, n in enumerate(shape) if n == 1])


def raw(x: Any) -> Any:
    return x._value if isinstance(x, Tensor) else x


def _has_nan(x: Any) -> Any:
    if type(x) is ndarray:
        x = np.vdot(x, x)  # one quick pass; squares cannot cancel, so only a NaN gives a NaN
    return x != x


def without_zero_times_infinity(share: Any, g: Any) -> Any:
    may_change = isinstance(share, Tensor) and share._tags & TRACED
    return zero_wins(share, g) if may_change or _has_nan(raw(share)) else share


def _check_finite(tensor: Tensor, i: int, g: Any, share: Any) -> None:
    node = tensor.node
    share = share.gradient if type(share) is Piece else share
    if node and (fault := new_fault(raw(share), [raw(g)])):
        raise FloatingPointError(
            f"the gradient of {node.op.name} for {describe([node.inputs[i]])} is {fault}\n"
            f"  at {node.line or 'a line that ran before debug_nans()'}"
        )


def fresh(g: Any, taken: set[int]) -> np.ndarray:
    """An array that the user may write to: a view, or one whose id is `taken`, is copied."""
    if type(g) is ndarray and g.base is None and g.flags.writeable and id(g) not in taken:
        taken.add(id(g))
        return g
    return np.array(g)


def seed_for(output: Tensor, gradient: Any = None) -> Any:
    """The gradient that a backward pass starts from."""
    if gradient is None:
        if type(output._value) is np.float64:
            return ONE
        if output.size != 1:
            raise ValueError(
                f"a gradient needs a scalar output, and this one has shape {output.shape}. Take "
                "its sum or mean, pass a weight for each entry to backward, or use tg.jacobian."
            )
        return np.ones(output.shape, output.dtype) if output.shape else output.dtype.type(1)
    if not isinstance(gradient, Tensor):
        gradient = wrap(to_array(gradient, output.dtype))
    if gradient.shape != output.shape:
        raise ValueError(f"the gradient has shape {gradient.shape}, the output {output.shape}")
    if not MODE.get().active:
        return gradient._value.astype(output.dtype, copy=False)
    return gradient if gradient.dtype == output.dtype else gradient.astype(output.dtype)


@implements("backward")
def accumulate_into_leaves(output: Tensor, gradient: Any) -> None:
    if MODE.get().active & TRACED:
        raise TraceError("tg.compile cannot trace .backward(): use tg.grad or tg.value_and_grad")
    if not output._tags & PARAMETER:
        raise RuntimeError(
            "this Tensor depends on no Tensor with requires_grad=True, or was made under no_grad"
        )
    seed = raw(seed_for(output, gradient))
    taken = {id(seed)}
    for leaf, g in backpropagate([(output, seed)]).items():
        leaf._grad = fresh(g, taken) if leaf._grad is None else np.asarray(leaf._grad + g)
