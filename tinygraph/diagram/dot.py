"""A view of the cards in Graphviz's DOT language."""

import html
from collections import Counter, defaultdict
from textwrap import wrap
from typing import Any

import graphviz
import numpy as np

from tinygraph.arrays import is_sparse
from tinygraph.diagram.cards import Box, Card
from tinygraph.diagram.formulas import INFIX, subscript
from tinygraph.diagram.gradients import total
from tinygraph.diagram.view import Pile, View
from tinygraph.diagram.wording import clipped, lines, one_line, printable

INK, GREY, RED, ALARM = "#1f2937", "#6b7280", "#b4372f", "#dc2626"
COLOURS = {  # fill, border
    "data": ("#f3f4f6", "#9ca3af"),
    "parameter": ("#e0ecff", "#5b8def"),
    "result": ("#ffffff", "#9ca3af"),
    "output": ("#fff3d6", "#e0a526"),
    "fault": ("#fee2e2", ALARM),
    "scope": ("#fbfcfd", "#d1d5db"),
    "fused": ("#ecfdf3", "#34a065"),
    "unfused": ("#fbfcfd", "#9ca3af"),
}
COMMUTATIVE = {"+", "×", "=", "≠", "&", "|", "xor", "max", "min", "logaddexp"}
MOST_LABELS, MOST_RESULTS = 8, 3
LONGEST_ROW = 6  # ops that fit side by side on a page and can still be read


def to_dot(view: View, direction: str | None, values: bool, backward: bool) -> str:
    nodes = view.nodes
    graph = graphviz.Digraph(
        graph_attr={
            "rankdir": direction or _best_direction(view),
            "fontname": "Helvetica",
            "fontsize": "11",
            "nodesep": "0.25",
            "ranksep": "0.26",
            "pad": "0.2",
            # Bounds on the layout's effort, which otherwise explodes on tangled graphs.
            "nslimit": "4",
            "mclimit": "0.5",
        },
        node_attr={"fontname": "Helvetica", "fontsize": "11", "fontcolor": "#111827"},
        edge_attr={"fontname": "Helvetica", "fontsize": "9", "color": "#4b5563"},
    )
    graph.edge_attr.update(arrowsize="0.6", fontcolor=GREY)
    _add_nodes(graph, nodes, values, depth=0)
    _add_edges(graph, view, backward)
    return graph.source


def _best_direction(view: View) -> str:
    """Left to right, unless top to bottom is needed to make the picture narrow enough."""
    depth: dict[Any, int] = {}
    for card in view.cards:
        node = view.node(card)
        before = [depth[x] + 1 for _, c in card.sources if (x := view.node(c)) is not node]
        depth[node] = max([depth.get(node, 0), *before])
    breadth = max(Counter(level for level in depth.values() if level).values(), default=1)
    return "LR" if max(depth.values()) <= max(LONGEST_ROW, breadth) else "TB"


def _add_nodes(graph: Any, nodes: list[Any], values: bool, depth: int) -> None:
    inside: dict[Box, list[Any]] = defaultdict(list)
    for node in nodes:
        if len(node.boxes) > depth:
            inside[node.boxes[depth]].append(node)
        elif isinstance(node, Pile):
            _add_pile(graph, node, values)
        else:
            _add_card(graph, node, values)
    for box, members in inside.items():
        name = f"cluster_{members[0].id}_{depth}"
        with graph.subgraph(name=name) as cluster:
            rows = [_row(_text(printable(box.title), GREY, bold=box.kind != "scope"))]
            rows += [_row(_text(line, GREY, 9)) for line in wrap(printable(box.note), 36)]
            style = _style(box.kind, f"box {box.kind}", dashed=box.kind == "unfused")
            cluster.attr(label=_table(rows), labeljust="l", id=name, **style)
            _add_nodes(cluster, members, values, depth + 1)


def _add_card(graph: Any, card: Card, values: bool) -> None:
    kind = "fault" if card.fault else card.role
    label = _table(_card_rows(card, values))
    graph.node(card.id, label, id=card.id, shape="box", margin="0.07", **_style(kind, kind))
    if card.op:
        symbol, below = _caption(card)
        rows = [_text(symbol, "#ffffff", 13 if len(symbol) == 1 else 11 if len(symbol) < 5 else 9)]
        rows += [_text(below, "#d1d5db", 8)] * bool(below)
        length = max(len(symbol), len(below) + 1)
        graph.node(
            _circle(card),
            f"<{'<br/>'.join(rows)}>",
            id=_circle(card),
            shape="circle" if length <= 8 else "ellipse",
            width="0.46",
            height="0.46",
            margin="0.01",
            style="filled",
            color=INK,
            **{"class": "op"},
        )


def _add_pile(graph: Any, pile: Pile, values: bool) -> None:
    rows = [_row(_text(pile.title, bold=True))]
    rows += [_row(_text(line, GREY, 9)) for line in pile.contents]
    for card in sorted(pile.results, key=lambda card: not card.fault)[:MOST_RESULTS]:
        rows += _card_rows(card, values)
    kind = pile.box.kind if pile.box else "scope"
    kind = "fault" if any(card.fault for card in pile.results) else kind
    style = _style(kind, f"pile {kind}", dashed=not pile.box)
    style |= {"color": GREY} if kind == "scope" else {}
    style |= {"peripheries": "2"} if pile.box else {}
    graph.node(pile.id, _table(rows), id=pile.id, shape="box", margin="0.1", **style)


def _style(kind: str, classes: str, dashed: bool = False) -> dict[str, str]:
    fill, border = COLOURS[kind]
    return {
        "style": "rounded,filled" + ",dashed" * dashed,
        "fillcolor": fill,
        "color": border,
        "penwidth": "2" if kind == "fault" else "1",
        "class": classes,
    }


def _circle(card: Card) -> str:
    return f"{card.id}op"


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
    about = [str(shape)] * bool(shape) + [dtype.name] * (dtype.kind == "f" and dtype != float)
    rows = [_row(_text(card.title, bold=True), _text(" ".join(about), GREY, 9))]
    if card.labels:
        rows += _labelled_rows(card, values)
    elif values:
        rows += [_row(_text(line)) for line in lines(card.value)]
        if card.gradient is not None:
            first, *rest = lines(card.gradient)
            rows += [_row(_text(line, RED)) for line in [f"∇ {first}", *[f"    {r}" for r in rest]]]
    return rows + [_row(_text(card.fault, ALARM, 9, bold=True))] * bool(card.fault)


def _labelled_rows(card: Card, values: bool) -> list[str]:
    """A row for each label. Of many in a vector, those with the largest values."""
    count = len(card.labels)
    shown = np.arange(count)
    values = values and not is_sparse(card.value)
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


def _add_edges(graph: Any, view: View, backward: bool) -> None:
    def join(tail: str, head: str, note: str, returns: bool, share: str = "", **more: str) -> None:
        label = f"<{_text(f' {note} ', GREY, 9)}>" if note else None
        graph.edge(tail, head, label, **more, **{"class": f"forward from-{tail} to-{head}"})
        if backward and returns:
            label = f"<{_text(f' {share} ', RED, 9)}>" if share else None
            back = {"class": f"backward from-{tail} to-{head}", "style": "dashed", "color": RED}
            graph.edge(tail, head, label, dir="back", **back)

    joined = set()
    for card in view.cards:
        node = view.node(card)
        head = _circle(card) if node is card else node.id
        for i, source in card.sources:
            tail = view.node(source)
            one_by_one = node is card and tail is source and len(card.operands) <= 8
            if tail is node or (not one_by_one and (tail, node) in joined):
                continue
            joined.add((tail, node))
            returns = backward and i in card.shares
            share = one_line(total([card.shares[i]], source)) if returns and one_by_one else ""
            join(tail.id, head, _position(card, i) * one_by_one, returns, share)
        if node is card and card.op:
            join(head, card.id, "", bool(card.shares), weight="4")


def _position(card: Card, i: int) -> str:
    """Which operand an arrow is, if that matters and the result's title does not say."""
    assert card.op
    if len(card.sources) < 2 or card.op.symbol in COMMUTATIVE or card.term == card.formula:
        return ""
    if card.op.name == "where":
        return ("if", "then", "else")[i]
    return ("left", "right")[i] if card.op.symbol in INFIX and i < 2 else str(i + 1)


def _text(text: str, colour: str = "", size: int = 11, bold: bool = False) -> str:
    if not text:
        return ""
    # Graphviz reads \N and its kin even in HTML labels.
    text = html.escape(text).replace("\\", "\\\\")
    text = f"<b>{text}</b>" if bold else text
    attributes = f' color="{colour}"' * bool(colour) + f' point-size="{size}"' * (size != 11)
    return f"<font{attributes}>{text}</font>" if attributes else text


def _row(left: str, right: str = "") -> str:
    if right:
        return f'<tr><td align="left" colspan="2">{left} </td><td align="right">{right}</td></tr>'
    return f'<tr><td align="left" colspan="3">{left}</td></tr>'


def _table(rows: list[str]) -> str:
    return f'<<table border="0" cellspacing="0" cellpadding="1">{"".join(rows)}</table>>'
