"""Tensor: a value that remembers how it was made."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tinygraph.arrays import USUAL, is_sparse, to_array
from tinygraph.dispatch import IMPLEMENTATIONS, call_function, call_ufunc
from tinygraph.errors import TraceError
from tinygraph.escapes import refuse_if_gradient_is_lost, refuse_if_outdated, refuse_if_traced
from tinygraph.graph import Node
from tinygraph.mode import GRADIENTS, MODE, NAMED, PARAMETER, REPLACED, TRACED

new = object.__new__  # quicker than calling the class
next_order = itertools.count().__next__  # a result is always younger than its inputs


def _operator(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: IMPLEMENTATIONS[name](self, other)


def _reflected(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: IMPLEMENTATIONS[name](other, self)


def _in_place(name: str) -> Callable[[Tensor, Any], Tensor]:
    def update(self: Tensor, other: Any) -> Tensor:
        result = IMPLEMENTATIONS[name](self, other)
        if self.node is None and MODE.get().allowed == TRACED:
            self.data = result
            return self
        if self.node is None and self._tags & PARAMETER:
            raise RuntimeError("update a parameter inside `with tg.no_grad():`")
        if self.shape and (self.node or self._tags & MODE.get().active):
            self._tags |= REPLACED
        keeps_dtype = self.shape and self.dtype.kind == "f" and result.dtype != self.dtype
        return result.astype(self.dtype) if keeps_dtype else result

    return update


def _method(key: Any) -> Callable[..., Tensor]:
    def method(self: Tensor, /, *args: Any, **options: Any) -> Tensor:
        if args or options:
            return call_function(key, (self, *args), options)
        return IMPLEMENTATIONS[key](self)

    return method


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda self: IMPLEMENTATIONS[name](self)


def _equality(name: str) -> Callable[[Tensor, Any], Any]:
    return lambda self, other: (
        NotImplemented
        if other is None or isinstance(other, str)
        else IMPLEMENTATIONS[name](self, other)
    )


class Tensor:
    """An array that records the operations on it, so that gradients can flow back.

    The data is copied, unless `copy=False` promises that nobody will write to it.

    >>> w = tg.Tensor([1.0, 2.0], requires_grad=True, name="w")
    >>> (w * w).sum().backward()
    >>> w.grad
    array([2., 4.])
    """

    __slots__ = (
        *("_value", "_grad", "_order", "_tags", "name", "node"),
        *("_logit", "_negated", "__weakref__"),
    )
    __pandas_priority__ = 5000  # above a DataFrame's, so `series * tensor` comes to us

    _value: Any
    _grad: np.ndarray | None
    _logit: Any  # set on a sigmoid, for an accurate log of it
    _negated: Any  # the `_logit` of its negative, for log1p; unset on most Tensors
    _order: int
    _tags: int
    name: str | None
    node: Node | None

    def __init__(
        self,
        data: Any,
        requires_grad: bool = False,
        name: str | None = None,
        dtype: Any = None,
        copy: bool = True,
    ) -> None:
        if isinstance(data, list | tuple) and holds_tensor(data):
            raise TraceError("a new Tensor would lose the graphs of these: use np.stack([a, b])")
        self._value = to_array(data, dtype, copy)
        self._grad = self._logit = self.node = self.name = None
        self._order, self._tags = next_order(), 0
        if requires_grad:
            self.requires_grad = True
        if name is not None:
            self.named(name)

    def named(self, name: str) -> Tensor:
        """Set the name that diagrams and errors show, and return this Tensor."""
        self.name = str(name)
        self._tags |= NAMED
        return self

    @property
    def requires_grad(self) -> bool:
        """Whether a gradient flows back through this Tensor."""
        return bool(self._tags & GRADIENTS)

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if self.node is not None and self.requires_grad:
            raise RuntimeError("only a leaf's requires_grad can be set: use t.detach()")
        if wanted and is_sparse(self._value):
            raise TypeError("a sparse matrix can only be a constant")
        if wanted and self.dtype.kind != "f":
            self._value = self._value.astype(float)
        self.node = self._logit = self._negated = None
        self._tags = self._tags | PARAMETER if wanted else self._tags & ~PARAMETER

    @property
    def grad(self) -> np.ndarray | None:
        """The sum of what each `backward` has sent to this leaf, or None."""
        refuse_if_traced(self._tags, ".grad")
        return self._grad

    @grad.setter
    def grad(self, gradient: Any) -> None:
        refuse_if_traced(self._tags, "a change to .grad")
        self._grad = None if gradient is None else np.full(self.shape, gradient, self.dtype)

    @property
    def data(self) -> np.ndarray:
        """The value, read-only. Assigning replaces it; recorded graphs keep the old one."""
        refuse_if_traced(self._tags, "reading a value with .data, .numpy() or .item()")
        refuse_if_outdated(self)
        if is_sparse(self._value):
            return self._value.copy()
        array = np.asarray(self._value)
        array.setflags(write=False)
        return array

    @data.setter
    def data(self, new: Any) -> None:
        refuse_if_traced(self._tags, "an update in place")
        if self.node is not None:
            raise RuntimeError("only a leaf's data can be replaced")
        value = to_array(new.data if isinstance(new, Tensor) else new)
        if value.shape != self.shape:
            raise ValueError(f"cannot replace data of shape {self.shape} by shape {value.shape}")
        self._value = value.astype(self.dtype, casting="same_kind", copy=False)
        self._logit = self._negated = None

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self._value, "shape", ())  # `compile` traces Python floats too

    @property
    def dtype(self) -> np.dtype:
        return getattr(self._value, "dtype", None) or np.dtype(type(self._value))

    @property
    def ndim(self) -> int:
        return getattr(self._value, "ndim", 0)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Tensor:
        return IMPLEMENTATIONS[np.transpose](self)

    @property
    def mT(self) -> Tensor:
        return IMPLEMENTATIONS[np.matrix_transpose](self)

    @property
    def real(self) -> Tensor:
        return self

    def item(self, *index: Any) -> Any:
        """The only entry, or that at `index`, as a Python number."""
        if type(self._value) is np.float64 and not (index or self._tags & TRACED):
            return float(self._value)
        return self.data.item(*index)

    def tolist(self) -> Any:
        """The entries, as nested lists of Python numbers."""
        return self.data.tolist()

    def numpy(self) -> np.ndarray:
        """A writable copy of the value."""
        return self.data.copy()

    def detach(self) -> Tensor:
        """The same value, which no gradient flows back through."""
        refuse_if_outdated(self)
        return IMPLEMENTATIONS["detach"](self) if self._tags & TRACED else wrap(self._value)

    def backward(self, gradient: Any = None) -> None:
        """Add this Tensor's gradient to `.grad` of each leaf that requires one.

        An output of several entries needs `gradient`, the weight of each.
        """
        IMPLEMENTATIONS["backward"](self, gradient)

    def reshape(self, *shape: Any, **options: Any) -> Tensor:
        return call_function(np.reshape, (self, shape[0] if len(shape) == 1 else shape), options)

    def transpose(self, *axes: Any) -> Tensor:
        return IMPLEMENTATIONS[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    __add__, __radd__, __iadd__ = _operator("add"), _reflected("add"), _in_place("add")
    __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _reflected("divide")
    __isub__, __imul__ = _in_place("subtract"), _in_place("multiply")
    __itruediv__, __ipow__ = _in_place("divide"), _in_place("power")
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _operator("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _operator("power"), _reflected("power")
    __matmul__, __rmatmul__ = _operator("matmul"), _reflected("matmul")
    __and__, __rand__ = _operator("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor"), _reflected("bitwise_xor")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _equality("equal"), _equality("not_equal")  # type: ignore[assignment]
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("absolute"), _unary("invert")
    __divmod__, __rdivmod__ = _operator("divmod"), _reflected("divmod")
    __round__ = _method(np.round)
    __getitem__ = _operator("getitem")
    __hash__ = object.__hash__

    sum, mean, max, min = _method(np.sum), _method(np.mean), _method(np.max), _method(np.min)
    prod, var, std = _method(np.prod), _method(np.var), _method(np.std)
    cumsum, cumprod, dot = _method(np.cumsum), _method(np.cumprod), _method(np.dot)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    any, all, nonzero = _method(np.any), _method(np.all), _method(np.nonzero)
    clip, round, astype = _method(np.clip), _method(np.round), _method(np.astype)
    ravel, flatten, squeeze = _method(np.ravel), _method(np.ravel), _method(np.squeeze)
    swapaxes, repeat, take = _method(np.swapaxes), _method(np.repeat), _method(np.take)
    trace, diagonal, copy = _method(np.trace), _method(np.diagonal), _method(np.copy)
    conj = _unary("conjugate")

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TraceError("a Tensor cannot be written to: use t = tg.set_at(t, index, value)")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d Tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __bool__(self) -> bool:
        refuse_if_traced(self._tags, "a branch on a value")
        refuse_if_outdated(self)
        return bool(self._value)

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return self.data.__index__()

    def __float__(self) -> float:
        refuse_if_gradient_is_lost(self._tags, "a float", sys._getframe(1))
        return float(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        refuse_if_gradient_is_lost(self._tags, "an array", sys._getframe(1))
        return np.array(self.data, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and ufunc.__name__ in IMPLEMENTATIONS:
            return IMPLEMENTATIONS[ufunc.__name__](*inputs)
        return call_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return call_function(function, args, options)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles are leaves: they keep the value and `.grad`, and drop the graph."""
        refuse_if_gradient_is_lost(self._tags, "a pickle", sys._getframe(1))
        return Tensor, (self.data, self.requires_grad, self.name), (None, {"grad": self._grad})

    def __deepcopy__(self, memo: Any = None) -> Tensor:
        """A copy of a leaf is a new leaf, unless a transform follows it. Others keep the graph."""
        if self.node or self._tags & MODE.get().active:
            return +self if self.dtype.kind == "f" else self.astype(self.dtype)
        twin = Tensor(self._value, self.requires_grad, self.name)
        twin.grad = self._grad
        return twin

    __copy__ = __deepcopy__

    def __format__(self, spec: str) -> str:
        return format(self.data, spec) if spec else repr(self)

    def __repr__(self) -> str:
        value = self._value
        if self._tags & TRACED:
            return f"Tensor(traced, shape={self.shape}, dtype={self.dtype})"
        if is_sparse(value):
            return f"Tensor({value!r})"
        parts = [np.array2string(np.asarray(value), separator=", ", prefix="Tensor(")]
        parts += [f"dtype={self.dtype}"] * (self.dtype == np.float32)
        parts += ["requires_grad=True"] * self.requires_grad
        parts += [f"name={self.name!r}"] * (self.name is not None)
        return f"Tensor({', '.join(parts)})"


def wrap(value: Any, tags: int = 0, node: Node | None = None) -> Tensor:
    """A Tensor around a value that is already ours: no checks, no copy."""
    tensor = new(Tensor)
    tensor._value = value
    tensor._tags = tags
    tensor.node = node
    tensor._order = next_order()
    tensor._grad = tensor._logit = tensor.name = None
    return tensor


def holds_tensor(items: Any) -> bool:
    """Whether there is a Tensor in these nested lists or tuples."""
    kinds = set(map(type, items))
    for kind in kinds:
        if issubclass(kind, Tensor):
            return True
    return not kinds.isdisjoint((list, tuple)) and any(
        holds_tensor(item) for item in items if isinstance(item, list | tuple)
    )


def operand(x: Any) -> Any:
    """A Tensor or an array, for code that needs `.shape` before it applies an op."""
    if isinstance(x, Tensor) or type(x) in USUAL:
        return x
    if isinstance(x, list | tuple) and holds_tensor(x):
        return IMPLEMENTATIONS[np.stack](x)
    return to_array(x, copy=False)
