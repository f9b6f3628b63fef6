"""The recorded graph: a Node for each application of an op."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tinygraph.op import Op
    from tinygraph.tensor import Tensor

NUMBERS = frozenset({float, int, bool})  # operands that stay as they are, weakly typed


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """How a Tensor was made.

    >>> node = (tg.Tensor(3.0, requires_grad=True) * 2).node
    >>> node.op.name, node.inputs[1]
    ('multiply', 2)
    """

    op: Op
    inputs: Sequence[Any]  # Tensors and Python numbers
    values: Sequence[Any]  # what the inputs held then; a parameter may have moved on
    params: dict[str, Any]  # static arguments, such as `axis`
    scope: tuple[str, ...] = ()
    line: str | None = None  # the user's source line, kept under `debug_nans`

    def __repr__(self) -> str:
        return f"<Node {self.op.name} of {len(self.inputs)} inputs>"


def history(outputs: Iterable[Tensor]) -> list[Tensor]:
    """Every Tensor that the outputs were made from, and the outputs, oldest first."""
    pending = list(outputs)
    found = {}
    while pending:
        tensor = pending.pop()
        if type(tensor) not in NUMBERS and tensor._order not in found:
            found[tensor._order] = tensor
            if tensor.node:
                pending += tensor.node.inputs
    return [found[order] for order in sorted(found)]
