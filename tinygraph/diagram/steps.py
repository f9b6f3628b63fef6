"""The order in which the page tells the two passes."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from tinygraph.diagram import chain_rule
from tinygraph.diagram.cards import Card
from tinygraph.diagram.chain_rule import MOST_TERMS, Equation
from tinygraph.diagram.wording import printable


@dataclass
class Step:
    phase: str  # "forward" or "backward"
    heading: str
    card: Card
    equations: list[Equation] = field(default_factory=list)
    op: bool = True  # whether it lights the card's op and operands too
    warning: str = ""


class Story:
    """The steps, and how many of them it takes to know each card's value and gradient."""

    def __init__(self, cards: list[Card], told: Collection[Card], values: bool) -> None:
        self.steps: list[Step] = []
        self.value_at: dict[Card, int] = {}
        self.gradient_at: dict[Card, int] = {}
        self._told = told
        self._go_forward(cards, values)
        self._go_backward(cards)

    def _go_forward(self, cards: list[Card], values: bool) -> None:
        for card in cards:
            if not card.op:
                continue
            if card in self._told:
                equations = [chain_rule.forward(card, values)]
                step = Step("forward", printable(card.op.name), card, equations)
                step.warning = card.fault * ("backward" not in card.fault)
                self.steps.append(step)
            else:
                self._skip("forward", card)
            self.value_at[card] = len(self.steps)

    def _go_backward(self, cards: list[Card]) -> None:
        awaited = Counter(card.operands[i] for card in cards for i in card.shares)
        senders: dict[Card, list[tuple[Card, int]]] = defaultdict(list)
        for card in reversed(cards):
            if card.gradient is not None and card not in senders:
                self.steps.append(Step("backward", "start", card, [chain_rule.seed(card)], False))
                self.gradient_at[card] = len(self.steps)
            if card.shares:
                self._go_through(card)
            for i in card.shares:
                source = card.operands[i]
                senders[source].append((card, i))
                if len(senders[source]) < awaited[source]:
                    continue
                if awaited[source] > 1 and source in self._told:
                    equations = [chain_rule.meeting(source, senders[source])]
                    self.steps.append(Step("backward", "paths meet", source, equations, False))
                self.gradient_at[source] = len(self.steps)
                if "backward" in source.fault:
                    self.steps[-1].warning = source.fault

    def _go_through(self, card: Card) -> None:
        if card in self._told and card.op:
            equations = [chain_rule.backward(card, i) for i in list(card.shares)[:MOST_TERMS]]
            if len(card.shares) > MOST_TERMS:
                equations.append(Equation(f"and {len(card.shares) - MOST_TERMS:,} more shares"))
            self.steps.append(Step("backward", printable(card.op.name), card, equations))
        else:
            self._skip("backward", card)

    def _skip(self, phase: str, card: Card) -> None:
        """One step for a whole stretch of cards that are left out."""
        if not self.steps or self.steps[-1].equations or self.steps[-1].phase != phase:
            self.steps.append(Step(phase, "the nodes that are left out", card, op=False))
