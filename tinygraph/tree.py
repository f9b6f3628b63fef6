"""Nested lists, tuples and dicts, as a flat list of leaves and a structure."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

Structure = Any  # None for a leaf, else (type, dict keys, children); hashable


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _put_together(structure, iter(leaves))


def paths(tree: Any) -> list[tuple[Any, ...]]:
    """The keys and positions that lead to each leaf."""
    if not isinstance(tree, (list, tuple, dict)):
        return [()]
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return [(key, *path) for key, item in items for path in paths(item)]


def as_vector(tree: Any) -> tuple[np.ndarray, Callable[[np.ndarray], Any]]:
    """All the entries in one float64 vector, and the function that puts such a vector back."""
    leaves, structure = flatten(tree)
    arrays = [np.asarray(leaf, float) for leaf in leaves]
    ends = np.cumsum([array.size for array in arrays])

    def restore(vector: np.ndarray) -> Any:
        parts = zip(np.split(vector, ends[:-1]), arrays, strict=True)
        return unflatten(structure, [part.reshape(array.shape) for part, array in parts])

    return np.concatenate(arrays, axis=None), restore


def _take_apart(tree: Any, leaves: list[Any]) -> Structure:
    if isinstance(tree, (list, tuple)):
        return type(tree), None, tuple([_take_apart(item, leaves) for item in tree])
    if isinstance(tree, dict):
        return type(tree), tuple(tree), tuple([_take_apart(item, leaves) for item in tree.values()])
    leaves.append(tree)
    return None


def _put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_put_together(child, leaves) for child in children]
    if keys is not None:
        mapping = kind.__new__(kind)  # subclasses differ in what their constructors take
        for key, item in zip(keys, items, strict=True):
            mapping[key] = item
        return mapping
    return kind(*items) if hasattr(kind, "_fields") else kind(items)
