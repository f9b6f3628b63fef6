"""Watch what a function captures, since a trace cannot see plain Python or NumPy work on it.

The search follows the names in the function's code: globals, closure variables, attributes, and
the code of whatever those are. It may find more than the function uses.
"""

import datetime
import dis
import operator
import pickle
import random
import sys
import types
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from tinygraph.arrays import is_frozen
from tinygraph.errors import TraceError
from tinygraph.op import Op
from tinygraph.tensor import Tensor

MOST_BYTES = 1 << 20  # of one captured value, which every call compares with its copy
LIBRARIES = {*sys.stdlib_module_names, "numpy", "scipy", "pandas", "sklearn", "numba"}
CHANGING = (
    "random.",
    "_random.",
    "numpy.random.",
    "secrets.",
    "uuid.",
    "time.",
    "datetime.",
    "os.",
    "posix.",
)
READERS = {"load", "loadtxt", "genfromtxt", "fromfile", "read_csv"}
# Methods that draw or read something new, whatever object they are called on.
FRESH_EACH_TIME = {"rvs", "read_text", "read_bytes"}
UNSEEN = {"eval", "exec", "globals", "input", "open", "__import__"}
ANY_ATTRIBUTE = {"getattr", "hasattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
CONSTRUCTORS = {"__init__", "__new__", "__post_init__", "__init_subclass__"}
IMMUTABLE = (
    *(type(None), int, float, complex, str, bytes, range, slice, np.number, np.bool_, np.dtype),
    *(datetime.date, datetime.time, datetime.timedelta, np.datetime64),
    *(np.ufunc, types.MemberDescriptorType, types.GetSetDescriptorType),
)


def _module(thing: Any) -> str:
    is_module = isinstance(thing, types.ModuleType)
    return f"{thing.__name__ if is_module else getattr(thing, '__module__', '')}."


def _is_library(thing: Any) -> bool:
    return _module(thing).partition(".")[0] in LIBRARIES


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _refusal(name: str, what: str, advice: str = "pass it as an argument") -> TraceError:
    return TraceError(f"tg.compile cannot tell when `{name}` changes, as it is {what}: {advice}.")


def _random(name: str) -> TraceError:
    advice = "take the values outside the function, and pass them as an argument"
    return _refusal(name, "a source of random or changing values", advice)


def random_states() -> Any:
    """The global generators, which libraries draw from out of sight, as `df.sample` does."""
    numpy = sys.modules.get("numpy.random")
    return random.getstate(), numpy and pickle.dumps(numpy.get_state(legacy=False))


class Guards:
    """`hold()` is true while all that the roots can reach is as it was."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self.getters: list[Callable[[], Any]] = []
        self.objects: list[Any] = []  # what each getter must still return
        self.readers: list[Callable[[], Any]] = []
        self.contents: list[Any] = []  # what each reader's result must still equal
        self.tensors: list[Tensor] = []  # leaves, whose current values each call reads
        self.seen: dict[Any, Any] = {}
        self.names: set[str] = set()  # every name in the code that was found
        self.texts: set[str] = set()  # every string found, which `getattr` may be given
        self.chains: set[tuple[str, str]] = set()  # every `a.b` in it
        self.kept: list[Any] = []  # while these live, no other object has their ids
        self.holders: list[tuple[str, Any, set[str]]] = []  # with the attributes watched so far
        self.pending = list(roots.items())
        while self.pending:
            while self.pending:
                self.visit(*self.pending.pop())
            for holder in self.holders:
                self.visit_attributes(*holder)
        self.seen, self.holders = {}, []  # so that a trace keeps no argument alive

    def hold(self) -> bool:
        return all(map(operator.is_, map(operator.call, self.getters), self.objects)) and (
            not self.readers or list(map(operator.call, self.readers)) == self.contents
        )

    def bind(self, name: str, getter: Callable[[], Any]) -> None:
        self.getters.append(getter)
        self.objects.append(getter())
        self.follow(name, self.objects[-1])

    def compare(self, reader: Callable[[], Any]) -> None:
        self.readers.append(reader)
        self.contents.append(reader())

    def follow(self, name: str, *things: Any) -> None:
        self.pending += [(name, thing) for thing in things]

    def visit(self, name: str, thing: Any) -> None:
        key = (id(thing), name.rpartition(".")[2] if isinstance(thing, types.ModuleType) else "")
        if isinstance(thing, str):
            self.texts.add(thing)
        if isinstance(thing, IMMUTABLE) or key in self.seen:
            return
        self.seen[key] = thing
        if callable(thing) and _is_library(thing) and getattr(thing, "__name__", "") in READERS:
            raise _refusal(f"{name}()", "data from outside", "pass its result as an argument")
        if _module(thing).startswith(CHANGING) or _module(type(thing)).startswith(CHANGING):
            raise _random(name)
        match thing:
            case Tensor():
                self.tensors += [thing] if thing.node is None else []
            case Op():
                self.follow(name, thing.function, thing.joint_rule, *thing.rules)
            case np.ndarray() if type(thing) in (np.ndarray, np.memmap) and thing.dtype != object:
                self.visit_array(name, thing)
            case types.FunctionType():
                self.visit_function(thing)
            case types.MethodType() | types.BuiltinMethodType():
                self.follow(name, thing.__self__, getattr(thing, "__func__", None))
            case np.vectorize():
                self.follow(name, thing.pyfunc)
            case partial():
                self.follow(name, thing.func, thing.args, thing.keywords)
            case property():
                self.follow(name, thing.fget)
            case cached_property():
                self.follow(name, thing.func)
            case classmethod() | staticmethod():
                self.follow(name, thing.__func__)
            case list() | tuple() | set() | frozenset() | dict():
                self.visit_container(name, thing)
            case type() | types.ModuleType() | types.SimpleNamespace():
                self.holders.append((name, thing, set()))
            case _ if _module(type(thing)) == "tinygraph.compiler.compiled.":
                self.follow(name, thing.__wrapped__)
            case _ if not _is_library(type(thing)):
                self.holders.append((name, thing, set()))
            case _ if hasattr(thing, "__wrapped__"):
                self.follow(name, thing.__wrapped__)
            case _:
                self.visit_opaque(name, thing)

    def visit_array(self, name: str, array: np.ndarray) -> None:
        if is_frozen(array):
            self.compare(lambda: (array.shape, array.flags.writeable))
        elif array.nbytes <= MOST_BYTES:
            self.compare(lambda: (array.shape, array.dtype, array.tobytes("A")))
        else:
            advice = "pass it as an argument of its own, or wrap it in tg.Tensor"
            raise _refusal(name, "a large array that can be written to", advice)

    def visit_container(self, name: str, items: Any) -> None:
        def members() -> list[Any]:
            return [*items, *items.values()] if isinstance(items, dict) else list(items)

        if 8 * len(items) > MOST_BYTES:
            raise _refusal(name, "a long collection")
        self.kept += members()
        if not isinstance(items, tuple | frozenset):
            self.compare(lambda: list(map(id, members())))
        pairs = items.items() if isinstance(items, dict) else enumerate(items)
        self.pending += [
            (f"{name}[{key!r}]", x) for key, x in pairs if not isinstance(x, IMMUTABLE)
        ]
        if not _is_library(type(items)):
            self.holders.append((name, items, set()))

    def visit_opaque(self, name: str, thing: Any) -> None:
        """Another library's object, such as a DataFrame: its pickle is its content."""
        try:
            pickle.dumps(thing)  # the first may fill caches inside it
            is_small = len(pickle.dumps(thing)) <= MOST_BYTES
        except Exception:
            is_small = False
        if not is_small:
            raise _refusal(name, f"a large or opaque {type(thing).__name__}")
        self.compare(partial(pickle.dumps, thing))

    def visit_function(self, function: types.FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        home = scope.get("__name__", "").partition(".")[0]  # `wraps` changes __module__
        if home not in LIBRARIES:
            self.names.update(name for inner in _codes(code) for name in inner.co_names)
        if home in LIBRARIES or home == "tinygraph":  # their own state does not change results
            self.pending += [(name, _cell(cell)) for name, cell in cells.items()]
            return
        for name in self.names & FRESH_EACH_TIME:
            raise _random(f"{name}()")
        cells.pop("__class__", None)  # `super()` reaches the same methods as the instance does
        for name, cell in cells.items():
            self.bind(name, partial(_cell, cell))
        self.follow("a default argument", function.__kwdefaults__)
        if function.__defaults__:
            self.bind("a default argument", partial(getattr, function, "__defaults__"))
        self.getters.append(partial(getattr, function, "__code__"))  # notebooks reload in place
        self.objects.append(code)
        self.holders.append((function.__name__, function, set()))
        steps = [step for inner in _codes(code) for step in dis.get_instructions(inner)]
        named = [step.argval for step in steps if isinstance(step.argval, str)]
        self.chains.update(pairwise(named))
        self.texts.update(named)
        for name in dict.fromkeys(
            s.argval for s in steps if s.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        ):
            if name in UNSEEN and name not in scope:
                raise _refusal(
                    f"{name}()", "beyond the function's code", "pass its result as an argument"
                )
            self.bind(name, partial(scope.get, name))
        for name in {step.argval for step in steps if step.opname == "IMPORT_NAME"}:
            if f"{name}.".startswith(CHANGING):
                raise _random(name)
            self.bind(name, partial(sys.modules.get, name))

    def visit_library(self, name: str, module: types.ModuleType, done: set[str]) -> None:
        for key in {b for a, b in self.chains if a == name.rpartition(".")[2]} - done:
            done.add(key)
            if module is np and key == "random":  # which NumPy imports on first use
                raise _random(f"{name}.random")
            if key in READERS or isinstance(vars(module).get(key), types.ModuleType):
                self.follow(f"{name}.{key}", vars(module).get(key))

    def visit_attributes(self, name: str, thing: Any, done: set[str]) -> None:
        if isinstance(thing, types.ModuleType) and (
            _is_library(thing) or _module(thing).startswith("tinygraph.")
        ):
            self.visit_library(name, thing, done)
            return
        is_class = isinstance(thing, type)
        lineage = thing.__mro__ if is_class else type(thing).__mro__
        classes = [vars(c) for c in lineage if not _is_library(c) and c not in (Tensor, Op)]
        own = {} if is_class else getattr(thing, "__dict__", {})
        # A library's base class has methods that we do not read, which may use any attribute.
        plain = ("builtins.", "abc.", "typing.", "types.", "enum.")
        inherits = any(_is_library(c) and _module(c) not in plain for c in lineage)
        any_data = inherits or not self.names.isdisjoint(ANY_ATTRIBUTE)
        if "" not in done and not isinstance(thing, types.FunctionType):
            self.compare(partial(len, own))  # a new attribute may be one that it looks for
            done.add("")
        for key in {key for space in (own, *classes) for key in space} - done:
            inherited = next((space[key] for space in classes if key in space), None)
            if key.startswith("__"):  # operators and calls use these without naming them
                is_used = callable(inherited) and (is_class or key not in CONSTRUCTORS)
            else:
                is_spelled = key in self.texts and "getattr" in self.names
                is_data = not callable(inherited) and key != "_abc_impl"
                is_used = key in self.names or (any_data and is_data) or is_spelled
            if is_used:
                done.add(key)
                if isinstance(inherited, types.MemberDescriptorType):
                    self.bind(f"{name}.{key}", partial(getattr, thing, key, None))
                for space in (own, *[space for space in classes if key in space]):
                    self.bind(f"{name}.{key}", partial(space.get, key))
