"""Op: the one declaration of an operation."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import Any

import numpy as np

from tinygraph.arrays import USUAL, is_sparse, to_array
from tinygraph.escapes import refuse_if_outdated, user_line
from tinygraph.graph import NUMBERS, Node
from tinygraph.mode import MODE, NAMED, REPLACED, TRACED
from tinygraph.tensor import Tensor, holds_tensor, new, operand, wrap

Rule = Callable[..., Any]
SUSPECT = TRACED | REPLACED
PLAIN = USUAL | NUMBERS


class Op:
    """An operation: a NumPy function, and a gradient rule for each of its inputs.

    A rule is `rule(g, out, *inputs, **params)`. It gets the gradient `g` of the result `out`,
    and returns the gradient of its input. Written in NumPy's functions, the same rule serves
    higher derivatives and the compiler. None in place of a rule sends no gradient. An op with
    any number of inputs has one `joint_rule`, which returns a list. Keyword arguments of a call
    are static `params`.

    >>> flip = tg.Op("flip", lambda x: x[::-1], lambda g, out, x: g[::-1])
    >>> tg.grad(lambda x: flip(x)[0])(np.zeros(3))
    array([0., 0., 1.])
    """

    is_elementwise = False
    takes_sparse = False
    ufunc: np.ufunc | None = None  # the NumPy function that this op answers for
    scalar: str | None = None
    written_as: Op | None = None  # what diagrams show, when this op stands in for a less exact one

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        *rules: Rule | None,
        joint_rule: Rule | None = None,
        symbol: str | None = None,
    ) -> None:
        if not callable(function) or not all(rule is None or callable(rule) for rule in rules):
            raise TypeError("an Op takes a name, a function, then a rule or None for each input")
        self.name = self.__name__ = name
        self.symbol = symbol or name
        self.function, self.rules, self.joint_rule = function, rules, joint_rule
        self._passes = -1 if rules or joint_rule else TRACED | NAMED

    @classmethod
    def elementwise(
        cls,
        name: str,
        function: Callable[..., Any],
        *rules: Rule | None,
        symbol: str | None = None,
        scalar: str | None = None,
    ) -> Op:
        """An op that works entry by entry, and broadcasts.

        `tg.compile` fuses it by tracing `function`. Where it cannot, `scalar` gives a Numba
        expression for one entry, such as `"math.erf({0})"`.

        >>> cube = tg.Op.elementwise("cube", lambda x: x**3, lambda g, out, x: 3 * g * x**2)
        >>> tg.grad(cube)(2.0)
        array(12.)
        """
        op = cls(name, function, *rules, symbol=symbol)
        op.is_elementwise, op.scalar = True, scalar
        return op

    def __call__(self, *inputs: Any, **params: Any) -> Any:
        values = []
        tags = -1  # until a Tensor is met
        for x in inputs:
            if isinstance(x, Tensor):
                tags = x._tags if tags < 0 else tags | x._tags
                x = x._value
                if type(x) not in USUAL:
                    self._refuse_sparse(x)
            elif type(x) not in NUMBERS:
                return self._call_on_data(inputs, params)
            values.append(x)
        if tags < 0:
            return self._call_on_data(inputs, params)
        if params and self.ufunc:
            return self.ufunc(*inputs, **params)  # NumPy's options, such as dtype
        mode = MODE.get()
        if tags & SUSPECT:
            for x in inputs:
                if isinstance(x, Tensor):
                    refuse_if_outdated(x)
            tags &= mode.active | ~TRACED  # another thread may be tracing a parameter
        try:
            if tags & TRACED and mode.outline:
                value = mode.outline(self, values, params)
            elif params or len(values) != 2:
                value = self.function(*values, **params)
            else:  # the same call, which Python makes sooner without the stars
                value = self.function(values[0], values[1])
            if type(value) not in USUAL and not tags & TRACED:
                value = to_array(value, copy=False)
        except (ValueError, IndexError) as error:
            self._name_operands(error, inputs)
            raise
        node = None
        if tags := tags & mode.allowed:
            node = new(Node)
            node.op, node.inputs, node.values = self, inputs, values
            node.params, node.scope, node.line = params, mode.scope, None
        if mode.debug:
            self._check_finite(value, inputs, values, node)
        return wrap(value, tags & self._passes, node)

    def _call_on_data(self, inputs: Sequence[Any], params: dict[str, Any]) -> Any:
        """Some operand is an array, a list or a DataFrame, or none is a Tensor."""
        kinds = set(map(type, inputs))
        if Tensor in kinds or (not kinds <= PLAIN and holds_tensor(inputs)):
            return self.__call__(*map(_as_input, inputs), **params)
        if kinds <= PLAIN and not kinds <= NUMBERS and not (params and self.ufunc):
            return self.function(*inputs, **params)
        values = [x if type(x) in NUMBERS and kinds - NUMBERS else operand(x) for x in inputs]
        for value in values:
            self._refuse_sparse(value)
        return (self.ufunc or self.function)(*values, **params)

    def _refuse_sparse(self, value: Any) -> None:
        if is_sparse(value) and not self.takes_sparse:
            raise TypeError(
                f"{self.name} cannot take a sparse matrix, which only tg.matmul and .T can. "
                "Do this in SciPy first, or make it dense with .toarray()."
            )

    def _name_operands(self, error: Exception, inputs: Sequence[Any]) -> None:
        message = f"{self.name} of {describe(inputs)}: {str(error).strip()}"
        if isinstance(error, np.exceptions.AxisError):
            raise np.exceptions.AxisError(message) from None
        error.args = (message,)

    def _check_finite(
        self, value: Any, inputs: Sequence[Any], values: Sequence[Any], node: Node | None
    ) -> None:
        line = user_line()
        if node:
            node.line = line
        if fault := new_fault(value, values):
            raise FloatingPointError(f"{self.name} of {describe(inputs)} gave {fault}\n  at {line}")

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle by name where a module has one for this op, as lambdas cannot be pickled."""
        homes = [
            getattr(f, "__module__", "") for f in (self.function, self.joint_rule, *self.rules)
        ]
        for home in ("tinygraph", *homes):
            if home != "__main__" and home in sys.modules:
                for name, value in vars(sys.modules[home]).items():
                    if value is self:
                        return resolve_name, (f"{home}:{name}",)
        return super().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Op:
        return self

    def __repr__(self) -> str:
        return f"<Op {self.name}>"


def _as_input(x: Any) -> Any:
    if isinstance(x, Tensor) or type(x) in NUMBERS:
        return x
    if isinstance(x, (list, tuple)) and holds_tensor(x):
        return operand(x)
    mode = MODE.get()  # if anything records, a later write to the array must not reach the graph
    return wrap(to_array(x, None, copy=mode.allowed != TRACED or mode.active != 0))


def describe(inputs: Sequence[Any]) -> str:
    """Operands by name and shape, for an error message."""
    words = [
        f"{x.name or 'an array'} with shape {x.shape}" if isinstance(x, Tensor) else repr(x)
        for x in inputs[:6]
    ]
    return " and ".join(words + ["more"] * (len(inputs) > 6))


def new_fault(result: Any, sources: Sequence[Any]) -> str | None:
    """What is wrong with a result: any NaN, or an infinity that none of its sources had."""
    result, *sources = (x.tocoo().data if hasattr(x, "tocoo") else x for x in (result, *sources))
    if np.isnan(result).any():
        return "NaN" + " (an operand held one already)" * any(np.isnan(x).any() for x in sources)
    if np.isinf(result).any() and not any(np.isinf(x).any() for x in sources):
        return "an infinity"
    return None


identity = Op.elementwise(
    "identity", lambda x: np.float64(x) if type(x) is float else x, lambda g, out, x: g, symbol="="
)
identity.takes_sparse = True


def as_recorded(x: Any, value: Any) -> Any:
    """An input with the value that it had when it was recorded, though updated since."""
    if type(x) in NUMBERS or (x._value is value and not x._tags & REPLACED):
        return x
    return wrap(value, x._tags & ~REPLACED, Node(identity, (x,), (value,), {}))
