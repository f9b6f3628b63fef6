"""Declare an elementwise op that answers for the NumPy ufunc of the same name."""

from collections.abc import Callable
from typing import Any

from tinygraph.dispatch import implements
from tinygraph.op import Op, Rule


def ufunc(
    original: Any,
    *rules: Rule | None,
    function: Callable[..., Any] | None = None,
    symbol: str | None = None,
    scalar: str | None = None,
) -> Op:
    """`function` replaces the ufunc where a Python operator is faster on scalars."""
    name = original.__name__
    scalar = scalar or f"np.{name}({', '.join(f'{{{i}}}' for i in range(original.nin))})"
    op = Op.elementwise(name, function or original, *rules, symbol=symbol, scalar=scalar)
    op.__doc__ = f"`np.{name}`, recorded on Tensors: `tg.{name}(x{', y' * (original.nin - 1)})`."
    return implements(original)(op)
