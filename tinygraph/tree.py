"""Nested lists, tuples and dicts, as a flat list of leaves and a structure."""

from collections.abc import Iterable, Iterator
from typing import Any

Structure = Any  # None for a leaf, else (type, dict keys, children); hashable


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _put_together(structure, iter(leaves))


def _take_apart(tree: Any, leaves: list[Any]) -> Structure:
    if isinstance(tree, (list, tuple)):
        return type(tree), None, tuple([_take_apart(item, leaves) for item in tree])
    if isinstance(tree, dict):
        return dict, tuple(tree), tuple([_take_apart(item, leaves) for item in tree.values()])
    leaves.append(tree)
    return None


def _put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_put_together(child, leaves) for child in children]
    if keys is not None:
        return dict(zip(keys, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)
