"""Record a call of a function, with its arguments named after its signature."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygraph.arrays import is_sparse
from tinygraph.mode import MODE, using
from tinygraph.tensor import Tensor
from tinygraph.transforms import unused_tag
from tinygraph.tree import flatten, paths, unflatten


def record_call(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """What the function returns. A tag is active, so that transforms return Tensors too."""
    with using(MODE.get()._replace(allowed=-1, active=MODE.get().active | unused_tag())):
        names = _argument_names(function, len(args))
        # A lone int is the point to evaluate at; among others it may be a count or an axis.
        args = [float(args[0])] if len(args) == 1 and type(args[0]) is int else args
        return function(*map(_with_names, args, names))


def _argument_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    spare = ["x"] if count == 1 else [f"x{i + 1}" for i in range(count)]
    return names[:count] + spare[len(names) :]


def _with_names(argument: Any, name: str) -> Any:
    leaves, structure = flatten(argument)
    names = [name + "".join(f"[{key!r}]" for key in path) for path in paths(argument)]
    return unflatten(structure, map(_as_named, leaves, names))


def _as_named(x: Any, name: str) -> Any:
    if isinstance(x, Tensor):  # the caller's own Tensor keeps its name, or its lack of one
        return x if x.name or x.node else Tensor(x.data, x.requires_grad, name)
    is_data = isinstance(x, float) or hasattr(x, "__array__") or is_sparse(x)
    return Tensor(x, name=name) if is_data and not isinstance(x, np.integer) else x
