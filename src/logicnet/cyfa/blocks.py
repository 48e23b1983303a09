"""Keeping the memory and the threads of dense linear algebra in bounds."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController

BLOCK_CELLS = 2**22  # numbers that a temporary array holds at a time
THREADED_CELLS = 2**22  # numbers in the smallest matrix that gains from threads

_thread_pools = cache(ThreadpoolController)


def row_blocks(rows: int, width: int) -> Iterator[slice]:
    """Runs of rows small enough that a copy of one costs little memory."""
    step = max(BLOCK_CELLS // max(width, 1), 1)
    for start in range(0, rows, step):
        yield slice(start, min(start + step, rows))


def blas_threads_for(cells: int) -> AbstractContextManager:
    """Keep BLAS to one thread for a small matrix. It gains nothing from more, and on a busy machine slows 40-fold."""
    if cells < THREADED_CELLS:
        return _thread_pools().limit(limits=1, user_api="blas")
    return nullcontext()
