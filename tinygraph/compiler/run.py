"""Run a linked program: tapes of kernel calls, NumPy steps between them, and threads."""

import ctypes
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np

from tinygraph.compiler.link import Linker, Pass
from tinygraph.compiler.memory import LINE, MOST_CHUNKS
from tinygraph.compiler.native import kernel_address
from tinygraph.compiler.statements import FIRST_ARGUMENT, SCALARS, WORKSPACE, Flat, NumpyStep

Step = Callable[[list[Any]], None]
DRIVER = "def kernel(tape, arrays, worker, chunk):\n    drive(tape, arrays, worker, chunk)\n"
MOST_WORKERS = min(MOST_CHUNKS, os.cpu_count() or 1)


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
                self.steps += [
                    _in_threads(p) if isinstance(p, Pass) else _in_numpy(p) for p in group
                ]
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
    kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object, ctypes.c_int64, ctypes.c_int64)
    return kind(kernel_address(DRIVER))


def _in_this_thread(passes: Sequence[Pass]) -> Step:
    drive, tape = _driver(), _tape(passes)
    return lambda slots: drive(tape, slots, 0, 0)


def _in_numpy(step: NumpyStep) -> Step:
    function = step.function
    result, *arguments = [buffer.slot or 0 for buffer in (step.result, *step.arguments)]

    @np.errstate(all="ignore")  # as in the kernels
    def run(slots: list[Any]) -> None:
        slots[result] = function(*[slots[slot] for slot in arguments])

    return run


def _in_threads(part: Pass) -> Step:
    drive, tape, chunks = _driver(), _tape([part]), list(range(-(-part.rows // part.chunk)))

    def work(slots: list[Any], worker: int, pending: Any) -> None:
        for chunk in pending:
            drive(tape, slots, worker, chunk)

    def run(slots: list[Any]) -> None:
        pending = iter(chunks)
        workers = min(MOST_WORKERS, len(chunks), *[blas.num_threads for blas in _blas_libraries()])
        helpers = [_pool(os.getpid()).submit(work, slots, i, pending) for i in range(1, workers)]
        work(slots, 0, pending)
        for helper in helpers:
            if not helper.cancel():
                helper.result()

    return run


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(MOST_WORKERS, thread_name_prefix="tinygraph")


@cache
def _blas_libraries() -> list[Any]:
    """threadpoolctl, joblib and OMP_NUM_THREADS all limit BLAS, so we take its limit as ours."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers
