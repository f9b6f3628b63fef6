"""Put the backward pass on the cards, and mark where the numbers first go wrong."""

from collections import defaultdict
from typing import Any

import numpy as np

from tinygraph.backward import Piece, backpropagate, conform, without_zero_times_infinity
from tinygraph.diagram.cards import Card
from tinygraph.diagram.wording import entries
from tinygraph.tensor import Tensor


def add_gradients(cards: list[Card], output: Card, seed: Any) -> None:
    """Fill in each card's gradient and shares. No `.grad` changes."""
    by_tensor = {card.tensor: card for card in cards}
    faults = _Faults(" in the backward pass")

    def watch(tensor: Tensor, i: int, g: Any, share: Any) -> None:
        if not (card := by_tensor.get(tensor)) or not tensor.node:
            return
        if type(share) is not Piece:
            share = conform(share, tensor.node, i)
        if tensor.node.op.written_as:
            card, i = _retrace_as_written(card, g), 0
        _send(card, i, share)
        faults.look(card.operands[i], share.gradient if type(share) is Piece else share)

    backpropagate([(output.tensor, seed)], watch=watch)
    received = defaultdict(list, {output: [seed]})
    for card in reversed(cards):
        if card in received:
            card.gradient = total(received.pop(card), card)
        for i, share in card.shares.items():
            received[card.operands[i]].append(share)
    if not _kind_of_fault(output.value):  # otherwise the fault to mend is in the forward pass
        faults.mark()


def _send(card: Card, i: int, share: Any) -> None:
    card.shares[i] = card.shares[i] + share if i in card.shares else share


def _retrace_as_written(card: Card, g: Any) -> Card:
    """The exact log of a sigmoid sends its gradient straight to `z`, past `p` and `1 - p`.

    Give those two theirs by the plain rules. Returns the sigmoid, which passes on the exact one.
    """
    while card.op and card.op.name != "sigmoid":
        share = card.op.rules[-1](g, card.value, *card.operand_values)  # type: ignore[misc]
        g = without_zero_times_infinity(share, g)
        _send(card, len(card.operands) - 1, g)
        card = card.operands[-1]
    card.is_exact = True
    return card


def total(shares: list[Any], receiver: Card) -> Any:
    """The sum of some shares, as an array of the receiver's shape."""
    pieces = [share for share in shares if type(share) is Piece]
    whole = [share for share in shares if type(share) is not Piece]
    if pieces:
        whole.append(pieces[0].assemble(receiver.tensor.shape, pieces))
    return sum(whole[1:], whole[0])


def mark_forward_faults(cards: list[Card]) -> None:
    faults = _Faults("")
    for card in cards:
        faults.look(card, card.value)
    faults.mark()


class _Faults:
    """The first NaN of a pass, and the first infinity if that came earlier."""

    def __init__(self, where: str) -> None:
        self.where = where
        self.first: dict[str, Card] = {}

    def look(self, card: Card, value: Any) -> None:
        if "NaN" not in self.first and (kind := _kind_of_fault(value)):
            self.first.setdefault(kind, card)

    def mark(self) -> None:
        for kind, card in self.first.items():
            card.fault = card.fault or f"first {kind}{self.where}"


def _kind_of_fault(value: Any) -> str:
    numbers = entries(value)
    if np.isfinite(numbers).all():
        return ""
    return "NaN" if np.isnan(numbers).any() else "infinity"
