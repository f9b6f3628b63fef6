"""A fit's threads. They take the place of BLAS's, which would spin and get in their way."""

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_blas_threads(counts: list[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=True):
        library.set_num_threads(count)


class Threads:
    """BLAS's limit belongs to the process, so the first to enter sets it and the last resets it."""

    def __init__(self) -> None:
        self._start_afresh()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._allowed = [library.num_threads for library in _libraries()]
                _set_blas_threads([1] * len(self._allowed))
            self._users += 1

    def __exit__(self, *error: Any) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                _set_blas_threads(self._allowed)
                if self._pool:
                    self._pool.shutdown(wait=False, cancel_futures=True)
                    self._pool = None

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        """`function` of each item, in order, on as many threads as BLAS was allowed."""
        with self:
            count = min(self._allowed, default=os.cpu_count() or 1)
            is_nested = threading.current_thread().name.startswith(__name__)
            if count == 1 or len(items) == 1 or is_nested:
                yield from map(function, items)
                return
            with self._lock:
                pool = self._pool = self._pool or ThreadPoolExecutor(count, __name__)
            context = contextvars.copy_context()  # holds the caller's np.errstate
            yield from pool.map(lambda item: context.copy().run(function, item), items)

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Lift the limit for a compiled kernel, which takes its own thread count from it."""
        with self:
            _set_blas_threads(self._allowed)
            try:
                yield
            finally:
                _set_blas_threads([1] * len(self._allowed))


THREADS = Threads()
