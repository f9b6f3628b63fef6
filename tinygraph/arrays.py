"""Users' data as arrays of real numbers that nobody else can change."""

from typing import Any

import numpy as np

# The types of most values, for quick tests before the thorough ones.
USUAL = frozenset({np.ndarray, np.float64, np.float32, np.int64, np.bool_})


def is_sparse(data: Any) -> bool:
    return hasattr(data, "tocsr")


def is_frozen(array: Any) -> bool:
    """Whether an array is read-only, and so is whatever it is a view of."""
    while isinstance(array, np.ndarray):
        if array.flags.writeable:
            return False
        array = array.base
    try:
        return array is None or memoryview(array).readonly
    except TypeError:
        return False


def to_array(data: Any, dtype: Any = None, copy: bool = True) -> Any:
    """A native array, or a NumPy scalar in place of a 0-d one, whose arithmetic is faster."""
    if type(data) is np.ndarray:
        if copy and dtype is None and data.dtype == float and data.ndim and data.flags.writeable:
            return data.copy("K")
    elif type(data) in (float, np.float64) and dtype is None:
        return np.float64(data)
    else:
        if is_sparse(data):
            from scipy.sparse import csc_array, csr_array

            return (csc_array if data.format == "csc" else csr_array)(data, dtype=dtype, copy=copy)
        if getattr(data, "_mask", np.False_).any():
            raise TypeError("a masked array has entries with no value: fill them with .filled()")
    array = np.asarray(data)
    if array.dtype.kind not in "fiub":
        array = _objects_as_floats(array)
    if dtype is None and not array.dtype.isnative:
        dtype = array.dtype.newbyteorder("=")
    if dtype is not None and array.dtype != dtype:
        array = array.astype(dtype)
    elif copy and not is_frozen(array):
        array = array.copy(order="K")
    else:
        array = array.view()  # so that making ours read-only leaves the user's flags alone
    return array if array.ndim else array[()]


def _objects_as_floats(array: np.ndarray) -> np.ndarray:
    """A DataFrame of mixed or nullable columns arrives as objects."""
    for item in array.flat:
        if isinstance(item, str | bytes | complex | np.complexfloating) or not (
            array.dtype == object and hasattr(item, "__float__")
        ):
            raise TypeError(f"tinygraph works on real numbers, and was given {item!r}")
    return array.astype(float)
