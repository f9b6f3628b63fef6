"""Run a linked program: tapes of kernel calls, NumPy steps between them."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np

from tinygraph.compiler.link import Linker, Pass
from tinygraph.compiler.memory import LINE
from tinygraph.compiler.native import kernel_address
from tinygraph.compiler.statements import FIRST_ARGUMENT, SCALARS, WORKSPACE, Flat, NumpyStep
from tinygraph.compiler.threads import MOST_WORKERS, in_threads

Step = Callable[[list[Any]], None]
DRIVER = "def kernel(tape, arrays):\n    drive(tape, arrays)\n"


class Program:
    """Holds no state between calls, so any number of threads may call it."""

    def __init__(self, flat: Flat) -> None:
        linker = Linker(flat)
        parts: list[Any] = []
        for stage in linker.schedule:
            parts += [stage] if isinstance(stage, NumpyStep) else linker.passes(stage)
        self.steps: list[Step] = []
        for is_serial, group in groupby(parts, _is_serial):
            if is_serial:
                self.steps.append(_in_this_thread(list(group)))
            else:
                self.steps += [step for part in group for step in _steps(part)]
        workers = (
            MOST_WORKERS if any(isinstance(p, Pass) and not _is_serial(p) for p in parts) else 1
        )
        size = LINE + linker.workspace.size + workers * linker.workspace.block_size
        self.fresh: list[Any] = [(buffer.slot, buffer.shape, buffer.dtype) for buffer in flat.fresh]
        self.fresh.append((WORKSPACE, size, np.dtype(np.uint8)))
        self.slots = list(flat.slots)
        self.slots[SCALARS] = np.frombuffer(bytes(flat.scalars), np.int64)
        self.outputs: list[Any] = [buffer.slot for buffer in flat.outputs]

    def __call__(self, arrays: list[Any]) -> list[Any]:
        slots = self.slots.copy()
        slots[FIRST_ARGUMENT : FIRST_ARGUMENT + len(arrays)] = arrays
        for slot, shape, dtype in self.fresh:
            slots[slot] = np.empty(shape, dtype)
        for step in self.steps:
            step(slots)
        return [slots[slot] for slot in self.outputs]


def _is_serial(part: Pass | NumpyStep) -> bool:
    return isinstance(part, Pass) and part.chunk >= part.rows


def _steps(part: Pass | NumpyStep) -> list[Step]:
    if isinstance(part, NumpyStep):
        return [_in_numpy(part)]
    tape, chunks = _tape([part]), range(-(-part.rows // part.chunk))
    return [in_threads(tape, chunks[turn :: part.turns]) for turn in range(part.turns)]


def _tape(passes: Sequence[Pass]) -> Any:
    """The format that `kernels.driver` reads."""
    words = [max(len(call.frame) for part in passes for call in part.calls), len(passes)]
    for part in passes:
        words += [part.rows, part.block, part.chunk, len(part.calls)]
        for call in part.calls:
            words += [kernel_address(call.source), len(call.frame)]
            words += [number for word in call.frame for number in word]
    return np.array(words, np.int64).ctypes.data_as(ctypes.c_void_p)  # which keeps the array alive


@cache
def _driver() -> Callable[..., None]:
    """A foreign function, so it runs without the GIL."""
    kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)
    return kind(kernel_address(DRIVER))


def _in_this_thread(passes: Sequence[Pass]) -> Step:
    drive, tape = _driver(), _tape(passes)
    return lambda slots: drive(tape, slots)


def _in_numpy(step: NumpyStep) -> Step:
    function = step.function
    result, *arguments = [buffer.slot or 0 for buffer in (step.result, *step.arguments)]

    @np.errstate(all="ignore")  # as in the kernels
    def run(slots: list[Any]) -> None:
        slots[result] = function(*[slots[slot] for slot in arguments])

    return run
