"""Record a function's graph. Only shapes and dtypes matter, so large arrays are not computed."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygraph.arrays import is_sparse
from tinygraph.errors import TraceError
from tinygraph.graph import NUMBERS
from tinygraph.mode import TRACED, Mode, using
from tinygraph.op import Op
from tinygraph.ops.indexing import index_op, scatter_op
from tinygraph.ops.linalg import matmul
from tinygraph.ops.reductions import max_op, min_op, sum_op
from tinygraph.ops.shape import broadcast_op, concatenate_op, reshape_op, transpose_op
from tinygraph.tensor import Tensor, wrap
from tinygraph.transforms import run_recorded

VIEWS = {reshape_op, transpose_op, broadcast_op, index_op}
REDUCTIONS = {sum_op: "add", max_op: "maximum", min_op: "minimum"}
PRIMITIVES = {*VIEWS, *REDUCTIONS, matmul, concatenate_op, scatter_op}
LARGE = 4096  # entries; below this, computing a value is as quick as working out its shape


def placeholder(shape: Sequence[int], dtype: Any) -> Any:
    """Zeros that take no memory."""
    return broadcast_op.function(np.dtype(dtype).type(0), tuple(shape))[()]


def is_primitive(op: Op) -> bool:
    return op in PRIMITIVES or op.scalar is not None


class Tracer:
    def __init__(self) -> None:
        self.expanding: set[Op] = set()
        self.skipped_work = False

    def run(self, f: Callable[[], Any]) -> Any:
        with np.errstate(all="ignore"):
            try:
                with using(Mode(outline=self.outline)):
                    return run_recorded(TRACED, f)
            except Exception as error:
                if isinstance(error, TraceError) or not self.skipped_work:
                    raise
            # The placeholders may be to blame: a matrix of zeros has no inverse.
            with using(Mode()):
                return run_recorded(TRACED, f)

    def expand(self, op: Op, inputs: Sequence[Any], params: dict[str, Any]) -> Tensor | None:
        """An op's function as a graph of other ops, if it is written in functions that record."""
        self.expanding.add(op)
        try:
            with using(Mode(active=TRACED, outline=self.outline)), np.errstate(all="ignore"):
                result = op.function(*inputs, **params)
        except Exception:
            return None  # it works on arrays, so it runs as a NumPy step
        finally:
            self.expanding.remove(op)
        return result if isinstance(result, Tensor) else None

    def outline(self, op: Op, values: list[Any], params: dict[str, Any]) -> Any:
        """An op's result, or a placeholder of its shape and dtype."""
        if op in self.expanding:
            raise TraceError(f"{op.name} is made of itself")
        if op in VIEWS:
            return op.function(
                np.float64(values[0]) if type(values[0]) is float else values[0],
                *values[1:],
                **params,
            )
        shapes = [getattr(x, "shape", ()) for x in values]
        if not any(shapes) or any(map(is_sparse, values)):
            return op.function(*values, **params)
        shape = _result_shape(op, shapes, params)
        sizes = [math.prod(s) for s in (shape or (), *shapes)]
        if min(sizes) == 0 or max(sizes) < LARGE:
            return op.function(*values, **params)
        self.skipped_work = True
        if shape is None:
            stand_ins = [x if type(x) in NUMBERS else wrap(x, TRACED) for x in values]
            result = None if is_primitive(op) else self.expand(op, stand_ins, params)
            return op.function(*values, **params) if result is None else result._value
        if op is scatter_op:
            return placeholder(shape, values[0].dtype)
        samples = [x[(slice(1),) * x.ndim] if np.ndim(x) else x for x in values]
        return placeholder(shape, op.function(*samples, **params).dtype)


def _result_shape(op: Op, shapes: list[tuple[int, ...]], params: dict[str, Any]) -> Any:
    """None where only running the op can tell, or can raise the right error."""
    if op.is_elementwise:
        return np.broadcast_shapes(*shapes)
    if op is scatter_op:
        return params["shape"]
    if op in REDUCTIONS:
        kept = [1 if i in params["axis"] else size for i, size in enumerate(shapes[0])]
        return kept if params["keepdims"] else np.delete(kept, params["axis"]).tolist()
    if op is concatenate_op:
        axis, first = params["axis"], shapes[0]
        if len({(s[:axis], s[axis + 1 :], len(s)) for s in shapes}) == 1:
            return (*first[:axis], sum(s[axis] for s in shapes), *first[axis + 1 :])
    if op is matmul and all(shapes):
        a, b = shapes
        if a[-1] == b[-2:][0]:
            return (*np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])
    return None
