"""NumPy's questions about an array, whose answers are plain values and have no gradient."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tinygraph.backward import raw
from tinygraph.dispatch import implements
from tinygraph.escapes import refuse_if_traced
from tinygraph.tensor import Tensor


def _from_form(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The answer depends on shapes and dtypes alone."""
    return function(*map(raw, args), **options)


def _from_values(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    for x in args:
        if isinstance(x, Tensor):
            refuse_if_traced(x._tags, f"np.{function.__name__}")
    return function(*map(raw, args), **options)


@implements(np.full_like)
def full_like(x: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    if not isinstance(fill_value, Tensor):
        return np.full_like(raw(x), fill_value, dtype, shape=shape)
    return np.broadcast_to(fill_value.astype(dtype or x.dtype), x.shape if shape is None else shape)


_OF_FORM: tuple[Any, ...] = (
    *(np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj),
    *(np.zeros_like, np.ones_like, np.empty_like, np.imag),
    *(np.tril_indices_from, np.triu_indices_from, np.diag_indices_from),
)
_OF_VALUES: tuple[Any, ...] = (
    *(np.nonzero, np.flatnonzero, np.argwhere, np.allclose, np.array_equal, np.array_equiv),
    *(np.shares_memory, np.may_share_memory, np.array2string, np.array_repr, np.array_str),
)
for _function in _OF_FORM:
    implements(_function)(partial(_from_form, _function))
for _function in _OF_VALUES:
    implements(_function)(partial(_from_values, _function))
