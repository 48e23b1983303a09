"""Running a kernel that frees the GIL on several spans of rows at once."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import torch

# The multiplications, about 0.2 ms of them, that a thread should have to do before it is worth waking.
THREAD_WORK = 200_000

Result = TypeVar("Result")


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by process, since a forked child has none of its parent's threads. Numba's pools do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "logicnet")


def in_threads(
    kernel: Callable[..., Result], arguments: tuple[Any, ...], rows: int, work: int, block: int
) -> list[Result]:
    """Call `kernel(*arguments, start, stop)` on spans of rows, in at most as many threads as torch may use.

    Args:
        kernel: A function that frees the GIL, and works on the rows from `start` to `stop`.
        arguments: What it takes before those two.
        rows: The number of rows.
        work: Roughly how many multiplications all the rows take.
        block: Each span but the last is a multiple of this.

    Returns:
        The kernel's result for each span, in order.

    >>> in_threads(lambda start, stop: stop - start, (), rows=5, work=100, block=1)
    [5]
    """
    if work < 2 * THREAD_WORK:
        return [kernel(*arguments, 0, rows)]
    blocks = -(-rows // block)
    threads = min(torch.get_num_threads(), work // THREAD_WORK, blocks)
    if threads <= 1:
        return [kernel(*arguments, 0, rows)]
    span = -(-blocks // threads) * block
    pool = _pool(os.getpid())
    others = [pool.submit(kernel, *arguments, start, min(start + span, rows)) for start in range(span, rows, span)]
    try:
        first = kernel(*arguments, 0, span)
    finally:
        # A kernel may hold bare addresses, so the caller's arrays have to outlive every thread.
        rest = [other.result() for other in others]
    return [first, *rest]
