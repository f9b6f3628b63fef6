"""`tg.compile`: one traced program for each kind of call, reused while its guards hold."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from tinygraph.compiler.arguments import (
    STATIC,
    as_array,
    assumptions,
    current_value,
    describe,
    owners,
    positional_names,
)
from tinygraph.compiler.explain import Explanation, explain
from tinygraph.compiler.guards import Guards, random_states
from tinygraph.compiler.layout import lay_out
from tinygraph.compiler.lower import lower
from tinygraph.compiler.native import LOCK
from tinygraph.compiler.run import Program
from tinygraph.compiler.simplify import Term, simplify
from tinygraph.compiler.statements import Flat
from tinygraph.compiler.trace import Tracer
from tinygraph.errors import TraceError
from tinygraph.escapes import escaped, refuse_if_outdated
from tinygraph.graph import history
from tinygraph.mode import MODE, REPLACED, TRACED
from tinygraph.tensor import Tensor, next_order, wrap
from tinygraph.transforms import deliver
from tinygraph.tree import Structure, flatten, unflatten

MOST_TRACES = 256  # kept for one function; the oldest goes first
Rebuild = Callable[[list[Any]], Any]


class Plan(NamedTuple):
    guards: Guards
    outputs: list[Term]
    flat: Flat
    rebuild: Rebuild
    fixed: list[Any]  # the arguments that are not run-time values


class Trace(NamedTuple):
    guards: Guards
    program: Program
    rebuild: Rebuild
    owners: list[Any]


def compile(f: Callable[..., Any]) -> "Compiled":
    """A function with the results of `f`, from fused kernels. Arrays in, fresh arrays out.

    Arrays and floats are run-time values. Ints, bools, strings and None are fixed in the trace.
    Shapes and control flow must not depend on run-time values, or it raises `TraceError`.

    >>> step = tg.compile(tg.value_and_grad(lambda w, X: np.sum((X @ w) ** 2)))
    >>> step(np.ones(2), np.eye(2))
    (array(2.), array([2., 2.]))
    """
    if not callable(f):
        raise TypeError(f"tg.compile takes a function, not {type(f).__name__}")
    return Compiled(f)


class Compiled:
    """What `tg.compile` returns.

    >>> tg.compile(np.sum).explain(np.ones(5)).groups[0].title
    'one pass over 5 rows'
    """

    def __init__(self, f: Callable[..., Any]) -> None:
        update_wrapper(self, f, updated=())
        self.__wrapped__ = f
        self._traces: dict[Any, Trace] = {}

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        mode = MODE.get()
        if mode.active or mode.debug:  # an enclosing transform must see the ops
            return deliver(self.__wrapped__(*args, **options))
        key: list[Any] = [*options]
        arrays: list[Any] = []
        describe((*args, *options.values()) if options else args, key, arrays)
        trace = self._traces.get(signature := tuple(key))
        if trace is None or not trace.guards.hold():
            trace = self._trace(signature, args, options)
        guards, program, rebuild, _ = trace
        if guards.tensors:
            arrays += map(current_value, guards.tensors)
        return rebuild(program(arrays))

    def explain(self, /, *args: Any, **options: Any) -> Explanation:
        """What a call with these arguments runs: its fused groups, and the generated source."""
        with LOCK:
            plan = _plan(self.__wrapped__, args, options)
        return explain([y if isinstance(y, Tensor) else Tensor(y) for y in plan.outputs], plan.flat)

    def _trace(self, signature: Any, args: Any, options: Any) -> Trace:
        with LOCK:
            traces, draws = self._traces, random_states()
            guards, _, flat, rebuild, fixed = _plan(self.__wrapped__, args, options)
            is_repeatable = guards.hold() and random_states() == draws
            references = owners(fixed, lambda _: traces.pop(signature, None))
            trace = Trace(guards, Program(flat), rebuild, references)
            traces.pop(signature, None)
            if is_repeatable:  # else f has effects of its own, and each call has to run it
                traces[signature] = trace
            for old in list(traces)[:-MOST_TRACES]:
                traces.pop(old, None)
        return trace

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        """A decorated function goes by its name, as it did before it was decorated."""
        name = getattr(self, "__qualname__", "")
        found: Any = inspect.getmodule(self.__wrapped__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (compile, (self.__wrapped__,))


def _plan(f: Callable[..., Any], args: Any, options: Any) -> Plan:
    inputs, traced, fixed, roots = [], [], {}, {"the function": f}
    names = [*positional_names(f, len(args)), *options]
    for name, argument in zip(names, [*args, *options.values()], strict=True):
        leaves, structure = flatten(argument)
        roots[f"type({name})"] = structure  # a subclass of tuple or dict may have methods
        for i, leaf in enumerate(leaves):
            label = name if structure is None else f"{name}[{i}]"
            value = leaf if type(leaf) is float else as_array(leaf)
            if value is None:
                fixed[label] = leaf
            else:
                leaves[i] = wrap(value, TRACED).named(label)
                inputs.append(leaves[i])
        traced.append(unflatten(structure, leaves))
    keywords = dict(zip(options, traced[len(args) :], strict=True))

    guards, first = Guards(roots | fixed), next_order()
    with _as_inputs(guards):
        inputs += guards.tensors
        results, structure = flatten(Tracer().run(partial(f, *traced[: len(args)], **keywords)))
        tensors = [_as_tensor(y) for y in results if not isinstance(y, STATIC)]
        stored = {t for t in history(tensors) if t._tags & TRACED and t._order < first}
        if stored.difference(inputs):
            raise escaped()
        outputs = simplify(tensors, inputs)
        flat = lower(outputs, inputs)
    lay_out(flat)
    static = [(i, y) for i, y in enumerate(results) if isinstance(y, STATIC)]
    return Plan(guards, outputs, flat, _rebuilder(structure, static), list(fixed.values()))


@contextmanager
def _as_inputs(guards: Guards) -> Iterator[None]:
    """Trace the captured Tensors too, so that each call reads their current values."""
    saved = [(tensor, tensor._value) for tensor in guards.tensors]
    for tensor in guards.tensors:
        guards.compare(partial(assumptions, tensor))
        tensor._value, tensor._tags = current_value(tensor), tensor._tags | TRACED
    try:
        yield
    finally:
        for tensor, value in saved:
            tensor._value, tensor._tags = value, tensor._tags & ~TRACED


def _as_tensor(result: Any) -> Tensor:
    if not isinstance(result, Tensor | np.ndarray | np.generic | float):
        kind = type(result).__name__
        raise TraceError(
            f"a compiled function returns arrays in lists, tuples or dicts, not a {kind}"
        )
    if not isinstance(result, Tensor):
        return Tensor(result)
    if result._tags & REPLACED:  # the trace has ended, so any other result would count as stored
        refuse_if_outdated(result)
    return result


def _rebuilder(structure: Structure, static: list[tuple[int, Any]]) -> Rebuild:
    """From a program's arrays to the function's result; the two usual cases cost nothing."""
    if not static and structure is None:
        return list.pop
    if not static and structure[0] is tuple and not any(structure[2]):
        return tuple

    def rebuild(arrays: list[Any]) -> Any:
        for position, value in static:
            arrays.insert(position, value)
        return unflatten(structure, arrays)

    return rebuild
