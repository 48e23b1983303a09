"""Numba kernels over `[rows, time]` arrays. Each costs O(time) for any window, and only reads its input.

The sliding ones cut time into blocks as long as the window (van Herk; Gil and Werman). A window is then the end of
one block and the start of the next, so two scans serve all windows and no step depends on a guessed branch.
Indices are unsigned where that spares Numba's test for negative ones.
"""

import numpy as np
from numba import uint64

from logicnet._numba import kernel


@kernel()
def window_argmin(values: np.ndarray, start: int, width: int, steps: int) -> np.ndarray:
    """For each t < steps, where `values[t + start : t + start + width]` is least. No window may be empty."""
    rows, time = values.shape
    sources = np.empty((rows, steps), np.int64)
    tails = np.empty(width, values.dtype)
    tail_sources = np.empty(width, np.int64)
    for row in range(rows):
        x, out = values[row], sources[row]
        for first in range(0, steps, width):
            low = first + start
            high = min(low + width, time)
            least, at = x[high - 1], high - 1
            for u in range(high - 1, low - 1, -1):
                value = x[uint64(u)]
                at += (u - at) & -np.int64(value <= least)
                least = min(least, value)
                tails[uint64(u - low)], tail_sources[uint64(u - low)] = least, at
            least, at = x[high - 1], high - 1
            for i in range(min(width, steps - first)):
                u = min(high - 1 + i, time - 1)
                value = x[uint64(u)]
                at += (u - at) & -np.int64(value < least)
                least = min(least, value)
                tail = tail_sources[uint64(i)]
                out[uint64(first + i)] = tail + ((at - tail) & -np.int64(least < tails[uint64(i)]))
    return sources


@kernel()
def until_sources(both: np.ndarray) -> np.ndarray:
    """For rows that hold p and then q, the position that decides the unbounded `p until q` at each time."""
    rows, time = both.shape[0], both.shape[1] // 2
    sources = np.empty((rows, time), np.int64)
    for row in range(rows):
        x, out = both[row], sources[row]
        best, at = x[2 * time - 1], 2 * time - 1
        for t in range(time - 1, -1, -1):
            p, q = x[uint64(t)], x[uint64(time + t)]
            at += (t - at) & -np.int64(p < best)
            best = min(best, p)
            at += (time + t - at) & -np.int64(q >= best)
            best = max(best, q)
            out[uint64(t)] = at
    return sources


@kernel()
def window_sum(values: np.ndarray, start: int, width: int, steps: int) -> np.ndarray:
    """For each t < steps, the sum over `[t + start, t + start + width)`, where `start` may be negative.

    Nothing is subtracted, so a small sum that follows a huge value keeps its digits.
    """
    rows, time = values.shape
    sums = np.zeros((rows, steps), values.dtype)
    for row in range(rows):
        x, out = values[row], sums[row]
        for first in range(0, steps, width):
            total = 0.0
            for t in range(min(first + width, time - start) - 1, first - 1, -1):
                if t + start >= 0:
                    total += x[uint64(t + start)]
                if t < steps:
                    out[uint64(t)] = total
            total = 0.0
            for t in range(first + 1, min(first + width, steps)):
                u = t + start + width - 1
                if 0 <= u < time:
                    total += x[uint64(u)]
                out[uint64(t)] += total
    return sums
