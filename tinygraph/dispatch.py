"""Which of our functions answers when NumPy's is called on a Tensor."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tinygraph.errors import TraceError

Function = TypeVar("Function", bound=Callable[..., Any])

# Ufuncs go by name ("add", "add.reduce"), so that SciPy's need no import.
IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}


def implements(*originals: Any) -> Callable[[Function], Function]:
    """Make NumPy functions, ufuncs or ufunc names record through the decorated function."""

    def register(function: Function) -> Function:
        for original in originals:
            key = original.__name__ if isinstance(original, np.ufunc) else original
            IMPLEMENTATIONS[key] = function
        return function

    return register


def unsupported(name: str) -> TraceError:
    short = name.rpartition(".")[2]
    return TraceError(
        f"tinygraph cannot record {name}. Write it with functions that it knows, or declare it "
        f"as an op, with one gradient rule for each input:\n"
        f"    {short} = tg.Op({short!r}, {name}, lambda g, out, x: ...)\n"
        f"Use tg.Op.elementwise if it works entry by entry, or t.data if you need no gradient."
    )


def call_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: Any) -> Any:
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    if name not in IMPLEMENTATIONS:
        raise unsupported(name)
    if "out" in options:
        raise TraceError(
            f"{name} cannot write a Tensor into a NumPy array, which would lose its graph. "
            "Write `a = a + t` in place of `a += t`, and drop `out=`."
        )
    return IMPLEMENTATIONS[name](*inputs, **options)


def call_function(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if function not in IMPLEMENTATIONS:
        raise unsupported(f"{function.__module__}.{function.__name__}")
    return IMPLEMENTATIONS[function](*args, **options)
