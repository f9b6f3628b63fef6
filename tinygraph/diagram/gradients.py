"""Put the backward pass on the cards, and mark where the numbers first go wrong."""

from collections import defaultdict
from typing import Any

import numpy as np

from tinygraph.backward import Piece, backpropagate, conform, without_zero_times_infinity
from tinygraph.diagram.cards import Card
from tinygraph.diagram.wording import entries
from tinygraph.ops.activations import plain_sigmoid
from tinygraph.tensor import Tensor


def add_gradients(cards: list[Card], output: Card, seed: Any) -> None:
    """Fill in each card's gradient and shares. No `.grad` changes."""
    by_tensor = {card.tensor: card for card in cards}
    faults = _Faults(" in the backward pass")
    exact: dict[Card, list[Any]] = defaultdict(list)

    def watch(tensor: Tensor, i: int, g: Any, share: Any) -> None:
        if not (card := by_tensor.get(tensor)) or not tensor.node:
            return
        if type(share) is not Piece:
            share = conform(share, tensor.node, i)
        if tensor.node.op.written_as:
            exact[card].append(share)
        else:
            card.shares[i] = share
            faults.look(card.operands[i], share.gradient if type(share) is Piece else share)

    backpropagate([(output.tensor, seed)], watch=watch)
    received = defaultdict(list, {output: [seed]})
    for card in reversed(cards):
        if card in received:
            card.gradient = total(received.pop(card), card)
        if card in exact:
            _retrace_as_written(card, exact)
        for i, share in card.shares.items():
            received[card.operands[i]].append(share)
    if not _kind_of_fault(output.value):  # otherwise the fault to mend is in the forward pass
        faults.mark()


def _retrace_as_written(card: Card, exact: dict[Card, list[Any]]) -> None:
    """The exact log of a sigmoid sends its share straight to `z`, past `p`, `1 - p` or `p[i]`.

    Give those their gradients by the plain rules, and carry the exact share on to the sigmoid.
    """
    assert card.op
    carried = total(exact.pop(card), card)
    if card.op is plain_sigmoid:
        card.shares[0], card.is_exact = card.shares.get(0, 0) + carried, True
    elif card.op.is_elementwise:
        i = len(card.operands) - 1
        card.shares[i] = without_zero_times_infinity(card.rule(i, card.gradient), card.gradient)
        exact[card.operands[i]].append(carried)
    else:  # it only moves entries
        card.shares[0] = card.rule(0, card.gradient)
        exact[card.operands[0]].append(card.rule(0, carried))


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
