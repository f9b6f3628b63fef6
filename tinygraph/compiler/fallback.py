"""Which ops NumPy runs in place of a kernel, and why."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygraph.arrays import is_sparse
from tinygraph.compiler.trace import is_primitive
from tinygraph.graph import NUMBERS, Node
from tinygraph.ops.elementwise import power
from tinygraph.ops.indexing import index_op, scatter_op
from tinygraph.ops.linalg import matmul
from tinygraph.tensor import Tensor

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def why_not_fused(y: Tensor, node: Node) -> str:
    """Empty if a kernel can compute `y`."""
    op = node.op
    arrays = [np.asarray(x) if type(x) in NUMBERS else x for x in (y._value, *node.values)]
    if any(map(is_sparse, arrays)):
        return "SciPy works on sparse matrices"
    if not is_primitive(op):
        return f"{op.name} has no scalar form"
    if any(x.size == 0 for x in arrays):
        return "an array is empty"
    if any(x.dtype not in FLOATS and x.dtype.kind not in "iub" for x in arrays):
        return "kernels compute in float32, float64, integers and booleans"
    if op.scalar and any(x.dtype == np.uint64 for x in arrays):
        return "no one type holds both uint64 and the other integers"
    if op in (index_op, scatter_op) and any(x.dtype == bool for x in arrays[2:]):
        return "a boolean index"
    if op is matmul:
        return _why_blas(y, *node.values)
    if op.scalar and y.dtype.kind in "iu" and ("." in op.scalar or op is power):
        return f"NumPy has its own rules for {op.name} of integers"
    return ""


def _why_blas(y: Tensor, a: Any, b: Any) -> str:
    sides = [math.prod(a.shape[-2:-1]), a.shape[-1], math.prod(b.shape[1:][-1:])]
    small, middle, large = sorted(sides)
    if y.dtype not in FLOATS:
        return "a product of integers"
    if max(a.ndim, b.ndim) > 2:
        return "BLAS is faster at a stack of matrices" if math.prod(sides) > 512 else ""
    is_tall = large >= 16 * middle and small * middle <= 2**16
    is_wide = small > 16 and math.prod(sides) > 2**21 and not is_tall
    return "BLAS is faster at a wide matrix product" if is_wide else ""


def numpy_function(y: Tensor, node: Node, packed: bool) -> Callable[..., Any]:
    """The op on arrays. Kernels trust a `packed` result's shape, dtype and order."""
    function, params, name = node.op.function, node.params, node.op.name
    shape, dtype = y.shape, y.dtype
    is_weak = [type(x) is float for x in node.values]

    def run(*arrays: Any) -> Any:
        values = [float(x) if weak else x for x, weak in zip(arrays, is_weak, strict=True)]
        result = function(*values, **params)
        if not packed:
            return result
        result = np.asarray(result, dtype, order="C")
        if result.shape != shape:
            raise ValueError(f"{name} was traced with shape {shape}, and gave {result.shape}")
        return result

    return run
