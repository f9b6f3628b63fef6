"""Which of our functions answers when NumPy's is called on a Tensor."""

import inspect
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
        # Python calls a bound method sooner than it calls an instance, such as an Op.
        quickest = function.__call__ if hasattr(function, "rules") else function  # type: ignore[operator]
        for original in originals:
            key = original.__name__ if isinstance(original, np.ufunc) else original
            IMPLEMENTATIONS[key] = quickest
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
    if method == "outer":
        a, b = inputs
        return ufunc(np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b, **options)
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    if name not in IMPLEMENTATIONS:
        raise unsupported(name)
    options = without_hints(name, options)
    if method == "__call__" and name != "vecdot":
        if (dtype := options.pop("dtype", None)) is not None:
            inputs = tuple(IMPLEMENTATIONS[np.astype](x, dtype) for x in inputs)
        if options.pop("where", True) is not True or options:
            raise TypeError(f"of its options, {name} takes only dtype on Tensors; see np.where")
    return IMPLEMENTATIONS[name](*inputs, **options)


def call_function(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if function not in IMPLEMENTATIONS:
        raise unsupported(f"{function.__module__}.{function.__name__}")
    if not options:
        return IMPLEMENTATIONS[function](*args)
    options = without_hints(function.__name__, options)
    if not args:  # NumPy has many names for the first argument
        args = (options.pop(next(iter(inspect.signature(function).parameters))),)
    return IMPLEMENTATIONS[function](*args, **options)


def without_hints(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Drop the options that concern memory and not values."""
    if options.get("out") is not None:
        raise TraceError(
            f"{name} cannot write into an existing array, which would lose the graph. "
            "Write `a = a + t` in place of `a += t`, and drop `out=`."
        )
    hints = ("out", "subok", "casting", "copy", "order" * (name not in ("reshape", "ravel")))
    return {key: value for key, value in options.items() if key not in hints}
