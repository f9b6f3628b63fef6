"""Refuse to turn a Tensor into plain numbers where that would give a wrong answer."""

import dis
import os
import sys
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

import numpy as np

from tinygraph.errors import TraceError
from tinygraph.mode import GRADIENTS, MODE, REPLACED, TRACED

PACKAGE = os.path.dirname(__file__) + os.sep
NUMPY_AND_US = (PACKAGE, os.path.dirname(np.__file__) + os.sep)
COMPUTING_MODULES = (
    *("scipy.", "numpy.linalg", "numpy.lib._index_tricks_impl"),
    *("numpy._core.fromnumeric", "numpy._core._methods", "numpy._core.numeric"),
)
# Before Python 3.12, a comprehension is a function.
LIST_INSTRUCTIONS = ("BUILD_LIST", "BUILD_TUPLE", "MAKE_FUNCTION")


def user_line() -> str:
    """The innermost line of the call stack that is neither ours nor NumPy's."""
    import linecache

    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(NUMPY_AND_US):
        frame = frame.f_back
    file, number = frame.f_code.co_filename, frame.f_lineno
    return f"{file}, line {number}: {linecache.getline(file, number).strip()}".rstrip(": ")


def refuse_if_traced(tags: int, action: str) -> None:
    if tags & TRACED and MODE.get().active & TRACED:
        raise TraceError(
            f"tg.compile cannot trace {action}: the next call would reuse this call's value. "
            f"Keep to array functions, and choose between values with np.where.\n  at {user_line()}"
        )


def refuse_if_outdated(tensor: Any) -> None:
    if tensor._tags & REPLACED:
        raise TraceError(
            "an operator such as `+=` was applied to this Tensor under another name. NumPy would "
            "have changed it in place, and a graph cannot: write `a = a + b`, and use the new `a`."
            f"\n  at {user_line()}"
        )
    if tensor._tags & TRACED and tensor.node and not MODE.get().active & TRACED:
        raise escaped()


def escaped() -> TraceError:
    return TraceError(
        "this Tensor was made while tg.compile was tracing, and has no value. A compiled function "
        f"must return its results, and cannot store them.\n  at {user_line()}"
    )


def refuse_if_gradient_is_lost(tags: int, kind: str, caller: FrameType) -> None:
    """A transform allows no conversion. Elsewhere a look is fine, and arithmetic is not."""
    mode = MODE.get()
    tags &= mode.allowed
    if tags & mode.active or (tags & GRADIENTS and _is_arithmetic(caller, kind)):
        loss = "freeze its value in tg.compile" if tags & TRACED else "lose its gradient"
        raise TraceError(
            f"Making {kind} of this Tensor would {loss}. Write\n"
            "  tg.matmul(X, w)         for X.dot(w), and for a sparse or pandas X @ w\n"
            "  np.stack([a, b])        for np.array([a, b]), and for a list given to NumPy\n"
            "  np.hstack([a, b])       for np.r_[a, b]\n"
            "  a = tg.set_at(a, i, t)  for a[i] = t\n"
            "  tg.Tensor(a)[t]         for a[t], where a is an array\n"
            "  np.broadcast_to(t, n)   for np.full(n, t)\n"
            "  np.sin, tg.logsumexp    for math.sin, scipy.special.logsumexp\n"
            "  t                       for np.asarray(t) and float(t)\n"
            f"To only read the value, use t.data or t.item().\n  at {user_line()}"
        )


def _is_arithmetic(caller: FrameType, kind: str) -> bool:
    """NumPy gives `X.dot(w)` and `np.asarray(w)` one hook, so only the caller tells them apart."""
    module = caller.f_globals.get("__name__", "")
    if module.startswith(COMPUTING_MODULES) or caller.f_code.co_name == "dot":
        return True
    while caller.f_back and caller.f_globals.get("__name__", "").startswith("numpy."):
        if caller.f_code.co_name.startswith("_vectorize"):
            return True
        caller = caller.f_back
    instruction, names, has_list = _call_site(caller.f_code, caller.f_lasti)
    if not names:  # `"%f" % t` is a look, and `array * [t, u]` is not
        return instruction.startswith("STORE_") or (instruction, kind) == ("BINARY_OP", "an array")
    imported_from = getattr(caller.f_globals.get(names[0]), "__module__", names[0])
    is_numpy = caller.f_globals.get(names[0]) is np and "testing" not in names
    builds_array = has_list and (is_numpy or names[-1] in ("array", "asarray"))
    is_ufunc = isinstance(vars(np).get(names[-1]), np.ufunc)  # given a list, or it would be ours
    return names[-1] in ("dot", "fill") or imported_from == "math" or builds_array or is_ufunc


@lru_cache(maxsize=256)
def _call_site(code: CodeType, offset: int) -> tuple[str, list[str], bool]:
    """The instruction at `offset`, the dotted name that it calls, and whether it has a list."""
    spans = [
        (step, (at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset))
        for step in dis.get_instructions(code)
        if (at := step.positions) and None not in at and step.offset <= offset
    ]
    instruction = spans[-1][0].opname if spans else ""
    if "CALL" not in instruction:
        return instruction, [], False
    _, start, end = spans[-1]
    inside = [(step, first) for step, first, last in spans if start <= first and last <= end]
    names = [s.argval for s, first in inside if first == start and s.opname.startswith("LOAD_")]
    starred = instruction == "CALL_FUNCTION_EX"  # its tuple holds the arguments
    has_list = not starred and any(step.opname in LIST_INSTRUCTIONS for step, _ in inside)
    return instruction, [name for name in names if isinstance(name, str)], has_list
