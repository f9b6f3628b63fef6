"""Which arguments of a call are run-time values, and what a trace may assume of them."""

import inspect
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import MethodType
from typing import Any

import numpy as np

from tinygraph.arrays import is_sparse, to_array
from tinygraph.tensor import Tensor
from tinygraph.transforms import as_output

STATIC = (int, str, bytes, type(None), np.integer, np.bool_, np.dtype, range)
NATIVE = frozenset(map(np.dtype, "?bBhHiIlLqQfd"))


def describe(items: Any, key: list[Any], arrays: list[Any]) -> None:
    """Add to `key` all that a trace depends on, and to `arrays` the run-time values."""
    for x in items:
        kind = type(x)
        if kind is np.ndarray and (dtype := x.dtype) in NATIVE and x.flags.aligned:
            key += x.shape, x.strides, dtype
            arrays.append(x)
        elif kind is float:
            key.append(float)
            arrays.append(np.array(x))
        elif isinstance(x, (list, tuple)):
            key.append((kind, len(x)))
            describe(x, key, arrays)
        elif isinstance(x, dict):
            key.append((kind, *x))
            describe(x.values(), key, arrays)
        elif isinstance(x, STATIC):
            key.append((kind, x))
        elif (array := as_array(x)) is None:
            # The trace's guards watch what it holds. A method is a new object each time.
            key.append((id(x.__self__), x.__func__) if kind is MethodType else id(x))
        else:
            key += array.shape, array.format if is_sparse(array) else array.strides, array.dtype
            arrays.append(array)


def as_array(x: Any) -> Any:
    """A run-time value as kernels read it, or None for an argument that is fixed in the trace."""
    if isinstance(x, (*STATIC, type)) or not (hasattr(x, "__array__") or is_sparse(x)):
        return None
    array = as_output(x)._value if isinstance(x, Tensor) else to_array(x, copy=False)
    if is_sparse(array):
        return array
    array = np.asarray(array)
    return array if array.flags.aligned else array.copy()


def current_value(tensor: Tensor) -> Any:
    """A captured Tensor's data, in C or Fortran order, since it may be replaced after tracing."""
    value = tensor._value
    if is_sparse(value) or (value.flags.fnc and value.flags.aligned):
        return value
    return np.asarray(value, order="C") if value.flags.aligned else np.array(value, order="C")


def assumptions(tensor: Tensor) -> Any:
    """What a trace takes for granted of a captured Tensor."""
    value = tensor._value
    order = value.format if is_sparse(value) else value.flags.fnc and value.flags.aligned
    return value.dtype, order, tensor.requires_grad


def owners(fixed: Iterable[Any], forget: Callable[[Any], Any]) -> list[Any]:
    """Weak references, where possible, to the objects that a trace is filed under by id."""
    references: list[Any] = []
    for x in fixed:
        x = x.__self__ if type(x) is MethodType else x
        references.append(weakref.ref(x, forget) if type(x).__weakrefoffset__ else x)
    return references


def positional_names(f: Callable[..., Any], count: int) -> list[str]:
    names = []
    with suppress(TypeError, ValueError):  # not every callable has a signature
        parameters = inspect.signature(f).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][:count]
    return names + [f"argument {i + 1}" for i in range(len(names), count)]
