"""What the current thread is recording, and the context managers that change it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

# A Tensor's tags say who wants its history. An op passes its inputs' tags on to its
# result, and records a Node only if there are any.
NAMED = 1  # somebody may draw it
TRACED = 2  # `compile` will replay it on other values
REPLACED = 4  # `+=` made its successor, so NumPy would have changed it; no op may read it
PARAMETER = 8  # `backward` will reach a leaf through it; each transform takes a higher bit
GRADIENTS = -PARAMETER  # PARAMETER and every bit above


class Mode(NamedTuple):
    allowed: int = -1  # the tags that ops pass on
    active: int = 0  # the tags of the transforms that are running, and TRACED under `compile`
    scope: tuple[str, ...] = ()
    debug: bool = False
    outline: Callable[..., Any] | None = None  # runs traced ops, whose shapes alone matter


MODE = ContextVar("tinygraph mode", default=Mode())  # noqa: B039 (a Mode is immutable)


@contextmanager
def using(mode: Mode) -> Iterator[None]:
    token = MODE.set(mode)
    try:
        yield
    finally:
        MODE.reset(token)


@contextmanager
def no_grad() -> Iterator[None]:
    """Record no gradients in this block, and let parameters be updated.

    >>> w = tg.Tensor(3.0, requires_grad=True)
    >>> with tg.no_grad():
    ...     w -= 1
    >>> w.item()
    2.0
    """
    with using(MODE.get()._replace(allowed=TRACED)):
        yield


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Group the ops of this block in one box of a diagram.

    >>> with tg.scope("neuron"):
    ...     y = tg.Tensor(3.0, name="x") * 2
    >>> y.node.scope
    ('neuron',)
    """
    mode = MODE.get()
    with using(mode._replace(scope=(*mode.scope, str(name)))):
        yield


@contextmanager
def debug_nans() -> Iterator[None]:
    """Raise `FloatingPointError` at the first op that makes a NaN or an infinity.

    >>> with tg.debug_nans():
    ...     tg.grad(np.sqrt)(0.0)
    Traceback (most recent call last):
    FloatingPointError: the gradient of sqrt ...
    """
    with using(MODE.get()._replace(debug=True)):
        yield
