"""tinygraph: record NumPy code as a graph, then differentiate, compile, fit or draw it.

>>> tg.grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
array([2., 4.])
"""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

from tinygraph.errors import TraceError
from tinygraph.graph import Node
from tinygraph.mode import debug_nans, no_grad, scope
from tinygraph.op import Op
from tinygraph.ops.activations import hinge, log, relu, sigmoid, softplus, subtract
from tinygraph.ops.elementwise import (
    add,
    astype,
    cos,
    divide,
    exp,
    expm1,
    log1p,
    maximum,
    minimum,
    multiply,
    negative,
    power,
    sin,
    sqrt,
    square,
    tanh,
)
from tinygraph.ops.elementwise import absolute as abs
from tinygraph.ops.linalg import matmul
from tinygraph.ops.logic import where
from tinygraph.ops.reductions import max, mean, min, sum
from tinygraph.ops.shape import broadcast_to, concatenate, reshape, stack, transpose
from tinygraph.tensor import Tensor
from tinygraph.transforms import grad, value_and_grad, vjp

if TYPE_CHECKING:
    from tinygraph.compiler import compile
    from tinygraph.diagram import Diagram, draw

# Started in a checkout, Python finds this folder first; the installed one holds `models`.
__path__ = extend_path(__path__, __name__)

_LOADED_ON_USE = {"compile": "compiler", "draw": "diagram", "Diagram": "diagram"}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module 'tinygraph' has no attribute {name!r}")
    return getattr(import_module(f"tinygraph.{_LOADED_ON_USE[name]}"), name)
