"""The graph as a picture, a table or an interactive page."""

from tinygraph.diagram.diagram import Diagram, draw

__all__ = ["Diagram", "draw"]
