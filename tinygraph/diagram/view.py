"""Which cards to show: collapse boxes, and leave out the middle of a graph that is too large."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from textwrap import wrap

from tinygraph.diagram.cards import Box, Card
from tinygraph.diagram.wording import counted, printable


@dataclass(eq=False)
class Pile:
    """Cards shown as one node: a collapsed box, or a stretch that is left out."""

    id: str
    box: Box | None = None
    boxes: tuple[Box, ...] = ()
    cards: list[Card] = field(default_factory=list)
    results: list[Card] = field(default_factory=list)  # those of its cards that it displays

    @property
    def title(self) -> str:
        if self.box:
            return printable(self.box.title)
        return f"{counted(len(self.cards), 'node')} left out"

    @property
    def contents(self) -> list[str]:
        ops = Counter(card.op.name for card in self.cards if card.op)
        words = [printable(name) + f" ×{n:,}" * (n > 1) for name, n in ops.most_common(4)]
        size = sum(card.tensor.size for card in self.cards if card.role == "parameter")
        rows = [", ".join(words + ["…"] * (len(ops) > 4)), counted(size, "parameter") * (size > 0)]
        rows += wrap(printable(self.box.note), 36) if self.box else ["raise max_nodes to see them"]
        return [row for row in rows if row]


@dataclass
class View:
    """The cards, and for each one that is hidden, the pile that stands in for it."""

    cards: list[Card]
    piles: dict[Card, Pile]
    moved_out: dict[Card | Pile, tuple[Box, ...]] = field(default_factory=dict)

    def boxes(self, node: Card | Pile) -> tuple[Box, ...]:
        return self.moved_out.get(node, node.boxes)

    def node(self, card: Card) -> Card | Pile:
        return self.piles.get(card, card)

    @property
    def nodes(self) -> list[Card | Pile]:
        return list(dict.fromkeys(map(self.node, self.cards)))

    @property
    def has_collapsed_boxes(self) -> bool:
        return any(pile.box for pile in self.piles.values())

    def hide(self, card: Card, pile: Pile) -> None:
        self.piles[card] = pile
        pile.cards.append(card)


def choose_view(cards: list[Card], collapse: bool | Collection[str], max_nodes: int) -> View:
    view = _collapsed(cards, collapse)
    return view if len(view.nodes) <= max_nodes else _shortened(cards, max_nodes)


def _collapsed(cards: list[Card], collapse: bool | Collection[str]) -> View:
    """A collapsed box still displays what leaves it and any fault, and hides no named data."""
    view = View(cards, {})
    piles: dict[tuple[Box, ...], Pile] = {}
    closed = {card: _closed_box(card, collapse) for card in cards}
    used_outside = {x for card in cards for _, x in card.sources if closed[x] != closed[card]}
    for card, path in closed.items():
        if path and card.is_named_data:
            view.moved_out[card] = path[:-1]
        elif path:
            pile = piles.setdefault(path, Pile(f"p{len(piles)}", path[-1], path[:-1]))
            view.hide(card, pile)
            if card in used_outside or card.role == "output" or card.fault:
                pile.results.append(card)
    return view


def _closed_box(card: Card, collapse: bool | Collection[str]) -> tuple[Box, ...]:
    for depth, box in enumerate(card.boxes, 1):
        if collapse is True or (collapse and box.title in collapse):
            return card.boxes[:depth]
    return ()


def _shortened(cards: list[Card], max_nodes: int) -> View:
    """Keep both ends, and the surroundings of each fault. What lies between forms a pile."""
    reach = max(max_nodes // 10, 1)
    kept = {*cards[:reach], *cards[-reach:]}
    for i, card in enumerate(cards):
        if card.fault:
            kept.update(cards[max(i - reach // 4, 0) : i + 1 + reach // 4])
            kept.update(x for _, x in card.sources[:3])
    kept.update([card for card in cards if card.role == "parameter"][: reach // 2])
    view, pile = View(cards, {}), None
    for card in cards:
        if card not in kept:
            pile = pile or Pile(f"p{card.id}")
            view.hide(card, pile)
        elif card.op:
            pile = None  # a pile that spanned this card would make a loop of arrows
    return view
