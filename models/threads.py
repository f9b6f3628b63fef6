"""Work on blocks of rows in several threads, with a result that does not depend on how many."""

import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from threadpoolctl import ThreadpoolController

LANES = 16

# BLAS's thread limit belongs to the process, so only one caller at a time may change it.
_spreading = threading.Lock()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def in_lanes(run: Callable[[range], Any], blocks: int) -> Iterator[Any]:
    """`run` of consecutive ranges of blocks, in order, on as many threads as BLAS may use."""
    count = min(blocks, LANES)
    lanes = [range(blocks * i // count, blocks * (i + 1) // count) for i in range(count)]
    if count == 1 or not _spreading.acquire(blocking=False):
        yield from map(run, lanes)
        return
    try:
        threads = min((library.num_threads for library in _blas().lib_controllers), default=1)
        context = contextvars.copy_context()  # holds the caller's np.errstate
        with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
            yield from pool.map(lambda lane: context.copy().run(run, lane), lanes)
    finally:
        _spreading.release()
