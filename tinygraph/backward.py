"""Backpropagation: the chain rule, from the youngest Tensor to the oldest."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from heapq import heapify, heappop, heappush
from typing import Any, NamedTuple

import numpy as np

from tinygraph.arrays import to_array
from tinygraph.dispatch import implements
from tinygraph.errors import TraceError
from tinygraph.graph import NUMBERS, Node
from tinygraph.mode import MODE, PARAMETER, TRACED, using
from tinygraph.op import Op, as_recorded, describe, new_fault
from tinygraph.tensor import Tensor, operand, wrap

# Told of each step: the result, which input, the result's gradient, the input's share.
Watcher = Callable[[Tensor, int, Any, Any], None]


class Piece(NamedTuple):
    """A gradient for some entries only, so that a loop over `x[i]` takes linear time."""

    assemble: Callable[[tuple[int, ...], list[Piece]], Any]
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
    with np.errstate(all="ignore"):
        if not (record or watch):
            # A 0 * inf that matters ends as a NaN, so most passes need not look for it.
            found = _sweep(seeds, tag, targets, record, watch, careful=False)
            if not any(map(_has_nan, found.values())):
                return found
        return _sweep(seeds, tag, targets, record, watch, careful=True)


def _sweep(
    seeds: Sequence[tuple[Tensor, Any]],
    tag: int,
    targets: Collection[Tensor] | None,
    record: bool,
    watch: Watcher | None,
    careful: bool,
) -> dict[Tensor, Any]:
    found = {}
    wanted = {tensor._order for tensor in targets or ()}
    oldest = min(wanted, default=0)
    waiting: dict[int, list[Any]] = {}  # by order: [tensor, the sum of its shares, its pieces...]
    for tensor, seed in seeds:
        entry = waiting.setdefault(tensor._order, [tensor, None])
        entry[1] = seed if entry[1] is None else entry[1] + seed
    heap = [-order for order in waiting]
    heapify(heap)

    while heap and (order := -heappop(heap)) >= oldest:
        entry = waiting.pop(order)
        tensor, g = entry[0], entry[1]
        if len(entry) > 2:
            assembled = entry[2].assemble(tensor.shape, entry[2:])
            g = assembled if g is None else g + assembled
        node = tensor.node
        if order in wanted or (node is None and targets is None):
            found[tensor] = g
            continue
        if node is None:
            continue
        op, values, params = node.op, node.values, node.params
        out, args = tensor._value, values
        if record:
            out, args = tensor, list(map(as_recorded, node.inputs, values))
        shares = op.joint_rule(g, out, *args, **params) if op.joint_rule else None

        for i, x in enumerate(node.inputs):
            if type(x) in NUMBERS or not x._tags & tag:
                continue
            if shares is not None:
                share = shares[i]
            elif i >= len(op.rules):
                raise TypeError(f"{op.name} has no gradient rule for input {i}")
            elif (rule := op.rules[i]) is None:
                continue
            else:
                share = rule(g, out, *args, **params) if params else rule(g, out, *args)
            if careful and op.is_elementwise and share is not g:
                share = without_zero_times_infinity(share, g)
            if watch:
                watch(tensor, i, g, share)

            if (into := waiting.get(x._order)) is None:
                into = waiting[x._order] = [x, None]
                heappush(heap, -x._order)
            kind, value = type(share), values[i]
            if kind is Piece:
                into.append(share)
                continue
            if kind is not type(value) or (
                kind is np.ndarray and (share.shape != value.shape or share.dtype != value.dtype)
            ):
                share = conform(share, node, i)
            into[1] = share if into[1] is None else into[1] + share
    return found


def conform(share: Any, node: Node, i: int) -> Any:
    """Give a rule's result the shape and dtype of input `i`: undo broadcasting and promotion."""
    value = node.values[i]
    if type(share) in NUMBERS:
        share = np.full(value.shape, share, value.dtype)
    elif share is None:
        raise TypeError(f"the gradient rule of {node.op.name} for input {i} returned None")
    else:
        share = operand(share)
    if share.shape != value.shape:
        added = share.ndim - value.ndim
        stretched = [added + axis for axis, size in enumerate(value.shape) if size == 1]
        if added < 0 or any(
            size not in (1, got) for size, got in zip(value.shape, share.shape[added:], strict=True)
        ):
            raise ValueError(
                f"the gradient rule of {node.op.name} returned shape {share.shape} "
                f"for input {i}, which has shape {value.shape}"
            )
        share = np.add.reduce(share, (*range(added), *stretched))
        if stretched:
            share = share.reshape(value.shape)
    return share if share.dtype == value.dtype else share.astype(value.dtype)


def raw(x: Any) -> Any:
    return x._value if isinstance(x, Tensor) else x


def _has_nan(x: Any) -> Any:
    return np.count_nonzero(x != x) > 0 if type(x) is np.ndarray else x != x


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


def fresh(gradients: Sequence[Any], taken: Sequence[Any] = ()) -> list[np.ndarray]:
    """Arrays that the user may write to: views and repeats are copied."""
    seen = set(map(id, taken))
    arrays = []
    for g in gradients:
        owned = type(g) is np.ndarray and g.base is None and g.flags.writeable
        arrays.append(g if owned and id(g) not in seen else np.array(g))
        seen.add(id(g))
    return arrays


def seed_for(output: Tensor, gradient: Any = None) -> Any:
    """The gradient that a backward pass starts from."""
    if gradient is None:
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
    found = backpropagate([(output, seed)])
    for leaf, g in zip(found, fresh(list(found.values()), [seed]), strict=True):
        leaf._grad = g if leaf._grad is None else np.asarray(leaf._grad + g)
