"""What is written on each node, as Graphviz's HTML-like labels."""

import html
import re
from textwrap import wrap

import numpy as np

from tinygraph.arrays import is_sparse
from tinygraph.diagram.cards import Box, Card
from tinygraph.diagram.formulas import INFIX, subscript
from tinygraph.diagram.view import Pile
from tinygraph.diagram.wording import clipped, lines, one_line, printable

# page.css finds text by these colours.
BLACK, GREY, RED, ALARM = "#111827", "#6b7280", "#b4372f", "#dc2626"
DIVIDER = '<tr><td colspan="3" height="5" border="1" sides="B" color="#d1d5db"></td></tr>'
MOST_LABELS, MOST_RESULTS = 8, 3


def face(node: Card | Pile, values: bool) -> str:
    if isinstance(node, Card):
        return _table(_card_rows(node, values))
    rows = [_row(_text(node.title, bold=True)), *[_row(_text(x, GREY, 9)) for x in node.contents]]
    for card in sorted(node.results, key=lambda card: not card.fault)[:MOST_RESULTS]:
        rows += [DIVIDER, *_card_rows(card, values)]
    return _table(rows)


def width(label: str) -> float:
    """Roughly how many points wide a node with this label is."""
    rows = re.sub(r"<[^<>]*>", "", label[1:-1].replace("</tr>", "\n")).splitlines()
    return max(54, 16 + 6 * max(map(len, rows)))


def box_face(box: Box) -> str:
    rows = [_row(_text(printable(box.title), GREY, bold=box.kind != "scope"))]
    return _table(rows + [_row(_text(line, GREY, 9)) for line in wrap(printable(box.note), 36)])


def op_face(card: Card) -> tuple[str, bool]:
    """The label of an op, and whether it fits in a circle."""
    symbol, below = _caption(card)
    words = re.split("(?<=_)", symbol, maxsplit=1) if len(symbol) > 8 else [symbol]
    size = 13 if len(symbol) == 1 else 11 if len(symbol) < 5 else 9
    rows = [_text(word, "#ffffff", size) for word in words] + [_text(below, "#ffffff", 8)]
    return f"<{'<br/>'.join(filter(None, rows))}>", max(map(len, [*words, below])) <= 10


def aside(words: str, colour: str = GREY) -> str | None:
    """A small label, for an arrow."""
    return f"<{_text(f' {words} ', colour, 9)}>" if words else None


def _caption(card: Card) -> tuple[str, str]:
    """An op's symbol with its constants, such as `1 −`, and a smaller line to go below it."""
    assert card.op
    symbol = printable(card.op.symbol)
    if card.op.name == "index":
        return subscript(card.params["key"]), ""
    slots = [
        "·" if isinstance(x, Card) else term.text
        for x, term in zip(card.operands, card.operand_terms, strict=True)
    ]
    if set(slots) == {"·"}:
        return symbol, card.settings
    if symbol in INFIX and len(slots) == 2:
        return f"{slots[0]} {symbol} {slots[1]}".strip("· "), ""
    return symbol, clipped(f"({', '.join(slots)}) {card.settings}".strip(), 24)


def _card_rows(card: Card, values: bool) -> list[str]:
    dtype, shape = card.tensor.dtype, card.tensor.shape
    about = [str(shape)] * bool(shape) + [dtype.name] * (dtype.kind == "f" and dtype.itemsize != 8)
    rows = [_row(_text(card.title, bold=True), _text(" ".join(about), GREY, 9))]
    if card.labels:
        rows += _labelled_rows(card, values and not is_sparse(card.value))
    elif values:
        rows += [_row(_text(line)) for line in lines(card.value)]
        for i, line in enumerate([] if card.gradient is None else lines(card.gradient)):
            rows.append(_row(_text(f"{'   ' if i else '∇'} {line}", RED)))
    return rows + [_row(_text(card.fault, ALARM, 9, bold=True))] * bool(card.fault)


def _labelled_rows(card: Card, values: bool) -> list[str]:
    """A row for each label. Of too many, those whose values are largest."""
    count = len(card.labels)
    shown = np.arange(count)
    by_size = values and card.tensor.size == count > MOST_LABELS
    if by_size:
        shown = np.argsort(-np.nan_to_num(abs(np.ravel(card.value) * 1.0), nan=np.inf), stable=True)
    rows = []
    for i in shown[:MOST_LABELS]:
        cells = [_text(card.labels[i], GREY, 10)]
        if values:
            cells.append(_text(one_line(card.value[..., i]), size=10))
        if card.gradient is not None:
            cells.append(_text(f"∇ {one_line(card.gradient[..., i])}", RED, 10))
        rows.append("<tr>" + "".join(f'<td align="left">{c} </td>' for c in cells) + "</tr>")
    if count > MOST_LABELS:
        more = f"and {count - MOST_LABELS:,} {'smaller' if by_size else 'more'}"
        rows.append(_row(_text(more, GREY, 9)))
    return rows


def _text(text: str, colour: str = "", size: int = 11, bold: bool = False) -> str:
    if not text:
        return ""
    text = html.escape(text).replace("\\", "\\\\")  # Graphviz reads \N and its kin even here
    text = f"<b>{text}</b>" if bold else text
    attributes = f' color="{colour}"' * bool(colour) + f' point-size="{size}"' * (size != 11)
    return f"<font{attributes}>{text}</font>" if attributes else text


def _row(left: str, right: str = "") -> str:
    if right:
        return f'<tr><td align="left" colspan="2">{left} </td><td align="right">{right}</td></tr>'
    return f'<tr><td align="left" colspan="3">{left}</td></tr>'


def _table(rows: list[str]) -> str:
    return f'<<table border="0" cellspacing="0" cellpadding="1">{"".join(rows)}</table>>'
