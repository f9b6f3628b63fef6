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
    op.ufunc = original
    rest = ", 2.0" * (original.nin - 1)
    op.__doc__ = f"""`np.{name}`, recorded on Tensors.

    >>> print(tg.{name}(tg.Tensor(0.5){rest}).item() == np.{name}(0.5{rest}))
    True
    """
    return implements(original)(op)
