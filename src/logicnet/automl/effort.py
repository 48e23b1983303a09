"""How much work a fit spends on a table.

Work is counted in the seconds that it would take on one core, as estimated from the sizes and never read off a clock.
So a seed gives the same model on a busy machine as on an idle one.

Each learner's module has the seconds that its parts take. They were fitted to timings over tables of several shapes, on
one core of a server, and only their proportions decide how the work is shared. docs/benchmarks/tables.md has times.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

SMALL_ROWS = 10_000
SMALL_SECONDS = 2.2  # for one target and up to `SMALL_ROWS` rows
LARGE_ROWS = 1_000_000
MOST_SECONDS = 170  # for up to `LARGE_ROWS` rows
WORDS_PER_SHARE = 50_000  # of text in up to `SMALL_ROWS` rows, which add as much work again
PER_CELL = 4e-7  # seconds to read it, and to find what its column is
THREADED_CELLS = 2_000_000


def allowance(rows: int, features: int, outputs: int, words: int, methods: int) -> float:
    """The seconds for each of so many `methods`. Up to half of them go to reading a wide table.

    >>> allowance(5_000, 20, 1, 0, 1), round(allowance(1_000_000, 50, 1, 0, 1))
    (2.16, 170)
    """
    text_shares = words * SMALL_ROWS // max(rows, SMALL_ROWS) // WORDS_PER_SHARE
    seconds = SMALL_SECONDS * outputs**0.75 * (1 + text_shares)
    if rows >= SMALL_ROWS:
        seconds *= 2 * rows / SMALL_ROWS
    seconds = max(seconds - rows * features * PER_CELL, seconds / 2)
    return min(seconds, MOST_SECONDS * max(rows / LARGE_ROWS, 1) / methods)


@contextmanager
def threads_suited_to(cells: float) -> Iterator[None]:
    """Keep torch to one thread for a table with few `cells`. More would only spin between its tiny steps."""
    threads = torch.get_num_threads()
    if cells < THREADED_CELLS:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
