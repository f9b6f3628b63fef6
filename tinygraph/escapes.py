"""Refuse to turn a Tensor into plain numbers where that would give a wrong answer."""

import dis
import os
import sys
from functools import lru_cache
from types import CodeType, FrameType

from tinygraph.errors import TraceError
from tinygraph.mode import GRADIENTS, MODE, TRACED

PACKAGE = os.path.dirname(__file__) + os.sep
NUMPY_AND_US = (PACKAGE, os.path.dirname(sys.modules["numpy"].__file__ or "") + os.sep)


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


def refuse_if_gradient_is_lost(tags: int, action: str, caller: FrameType) -> None:
    """A transform allows no conversion. Elsewhere a look is fine, and arithmetic is not."""
    mode = MODE.get()
    tags &= mode.allowed
    if tags & mode.active or (tags & GRADIENTS and _is_arithmetic(caller)):
        loss = "freeze its value in tg.compile" if tags & TRACED else "lose its gradient"
        raise TraceError(
            f"{action} would {loss}. Write tg.matmul(X, w) for X.dot(w) and for a sparse or "
            "pandas X @ w, np.stack([a, b]) for np.array([a, b]), a = tg.set_at(a, i, t) for "
            "a[i] = t, and np.sin for math.sin. To only read the value, use t.data or t.item()."
            f"\n  at {user_line()}"
        )


def _is_arithmetic(caller: FrameType) -> bool:
    """NumPy gives `X.dot(w)` and `np.asarray(w)` one hook, so only the caller tells them apart."""
    if caller.f_globals.get("__name__", "").startswith("scipy.") or caller.f_code.co_name == "dot":
        return True
    names, has_list = _call_site(caller.f_code, caller.f_lasti)
    if not names:
        return False
    imported_from = getattr(caller.f_globals.get(names[0]), "__module__", names[0])
    builds_array = has_list and names[-1] in ("array", "asarray")
    return names[-1] == "dot" or imported_from == "math" or builds_array


@lru_cache(maxsize=256)
def _call_site(code: CodeType, offset: int) -> tuple[list[str], bool]:
    """The dotted name that is called at `offset`, and whether a list is written in the call."""
    spans = [
        (step, (at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset))
        for step in dis.get_instructions(code)
        if (at := step.positions) and None not in at and step.offset <= offset
    ]
    if not spans or "CALL" not in spans[-1][0].opname:
        return [], False
    _, start, end = spans[-1]
    inside = [(step, first) for step, first, last in spans if start <= first and last <= end]
    names = [s.argval for s, first in inside if first == start and s.opname.startswith("LOAD_")]
    has_list = any(step.opname in ("BUILD_LIST", "BUILD_TUPLE") for step, _ in inside)
    return [name for name in names if isinstance(name, str)], has_list
