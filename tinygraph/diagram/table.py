"""The forward and the backward pass as a table for a terminal."""

from tinygraph.diagram.cards import Card
from tinygraph.diagram.view import Pile, View
from tinygraph.diagram.wording import columns_of, one_line, printable

PLAIN = str.maketrans(
    {"−": "-", "×": "*", "÷": "/", "²": "^2", "ᵀ": ".T", "…": "...", "≤": "<=", "≥": ">="}
    | {"≠": "!=", "≈": "~", "σ": "sigmoid", "Σ": "sum", "√": "sqrt", "θ": "theta"}
)
HEADINGS = ("name", "box", "made by", "shape", "value", "gradient", "")


def to_table(view: View, values: bool, encoding: str = "utf-8") -> str:
    rows = []
    last = {view.node(card): i for i, card in enumerate(view.cards)}
    for node in sorted(last, key=last.__getitem__):  # a pile is complete only at its last card
        if isinstance(node, Pile):
            rows.append([node.title, _path(node), "; ".join(node.contents), "", "", "", ""])
        for card in node.results if isinstance(node, Pile) else [node]:
            rows.append(_cells(card, values))
    columns = [
        [heading, "-" * len(heading), *[_encodable(cell, encoding) for cell in cells]]
        for heading, *cells in zip(HEADINGS, *rows, strict=True)
        if any(cells)
    ]
    return "\n".join("  ".join(row).rstrip() for row in zip(*map(_padded, columns), strict=True))


def _cells(card: Card, values: bool) -> list[str]:
    return [
        card.title,
        _path(card),
        f"{card.formula.text} {card.settings}".strip() if card.op else card.role,
        str(card.tensor.shape),
        one_line(card.value) if values else "",
        "" if card.gradient is None else one_line(card.gradient),
        card.fault and f"<- {card.fault}",
    ]


def _path(node: Card | Pile) -> str:
    return "/".join(printable(box.title) for box in node.boxes)


def _encodable(text: str, encoding: str) -> str:
    """Spell out what the terminal's encoding lacks, so that `print` never fails."""
    if text.encode(encoding, "ignore").decode(encoding) == text:
        return text
    return text.translate(PLAIN).encode(encoding, "backslashreplace").decode(encoding)


def _padded(cells: list[str]) -> list[str]:
    widest = max(map(columns_of, cells))
    return [cell + " " * (widest - columns_of(cell)) for cell in cells]
