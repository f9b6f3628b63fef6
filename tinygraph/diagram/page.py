"""A self-contained HTML page that steps through the forward and the backward pass."""

import html
import json
from collections.abc import Callable
from dataclasses import asdict
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from tinygraph.diagram.cards import Card
from tinygraph.diagram.steps import Step, Story
from tinygraph.diagram.view import Pile, View
from tinygraph.mode import Mode, using


def to_page(title: str, views: list[View], svg_of: Callable[[View], str], values: bool) -> str:
    """The reader sees the first view, and can switch to the second, if there is one."""
    cards = views[0].cards
    told = {node for view in views for node in view.nodes if isinstance(node, Card)}
    with using(Mode()), np.errstate(all="ignore"):
        story = Story(cards, told, values)
    data = {
        "steps": [_describe_step(step, views) for step in story.steps],
        "views": [_describe_view(view, story, svg_of(view)) for view in views],
    }
    return Template(_read("page.html")).substitute(
        title=html.escape(title),
        style=_read("page.css"),
        script=_read("viewport.js") + _read("page.js"),
        data=json.dumps(data, ensure_ascii=False).replace("<", "\\u003c"),  # no </script> in it
    )


def _read(name: str) -> str:
    return files("tinygraph.diagram").joinpath(name).read_text(encoding="utf-8")


def _describe_step(step: Step, views: list[View]) -> dict[str, Any]:
    card = step.card
    operands = [x for i, x in card.sources if step.phase == "forward" or i in card.shares]
    return {
        "phase": step.phase,
        "heading": step.heading,
        "warning": step.warning,
        "equations": list(map(asdict, step.equations)),
        "lights": [
            {
                "node": view.node(card).id,
                "op": step.op,
                "operands": list({view.node(x).id: None for x in operands if step.op}),
            }
            for view in views
        ],
    }


def _describe_view(view: View, story: Story, svg: str) -> dict[str, Any]:
    nodes = {}
    for node in view.nodes:
        cards = (node.results or node.cards) if isinstance(node, Pile) else [node]
        nodes[node.id] = {
            "valueAt": max(story.value_at.get(card, 0) for card in cards),
            "gradientAt": max(story.gradient_at.get(card, 0) for card in cards),
        }
    return {"svg": svg, "nodes": nodes, "collapsed": view.has_collapsed_boxes}
