"""Share a pass's chunks between the caller and helper threads.

Waking a thread takes as long as a small chunk, so a helper that runs out of work watches the
board for a moment before it sleeps. `kernels.driver` describes the board.
"""

import ctypes
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

from tinygraph.compiler.memory import MOST_CHUNKS
from tinygraph.compiler.native import kernel_address

MOST_WORKERS = min(MOST_CHUNKS, os.cpu_count() or 1)
WORK = "def kernel(board, worker, post):\n    work(board, worker, post)\n"
UNFINISHED, JOB = 1, slice(2, 8)


class Team:
    """Serves one caller at a time."""

    def __init__(self) -> None:
        self.board: Any = (ctypes.c_int64 * 8)()
        self.helpers: dict[int, Future[None]] = {}
        self.job: Any = None

    def run(self, tape: Any, slots: list[Any], chunks: range) -> None:
        workers = min(MOST_WORKERS, len(chunks), *[blas.num_threads for blas in _blas_libraries()])
        self.job = tape, slots  # if the caller is interrupted, the helpers still need these
        self.board[JOB] = tape.value, id(slots), workers, chunks.start, chunks.step, len(chunks)
        for worker in range(1, workers):
            if worker not in self.helpers or self.helpers[worker].done():
                self.helpers[worker] = _pool(os.getpid()).submit(self.help, worker)
        _work()(self.board, 0, True)
        while self.board[UNFINISHED]:  # a helper has lost its core
            time.sleep(1e-5)
            _work()(self.board, 0, False)
        self.job = None

    def help(self, worker: int) -> None:
        _work()(self.board, worker, False)


def in_threads(tape: Any, chunks: range) -> Callable[[list[Any]], None]:
    _work()

    def run(slots: list[Any]) -> None:
        idle = _idle_teams(os.getpid())
        try:
            team = idle.pop()
        except IndexError:
            team = Team()
        team.run(tape, slots, chunks)
        idle.append(team)

    return run


@cache
def _work() -> Callable[..., None]:
    kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    return kind(kernel_address(WORK))


@cache
def _idle_teams(process: int) -> list[Team]:
    return []


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(max(1, MOST_WORKERS - 1), thread_name_prefix="tinygraph")


@cache
def _blas_libraries() -> list[Any]:
    """threadpoolctl, joblib and OMP_NUM_THREADS all limit BLAS, so we take its limit as ours."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers
