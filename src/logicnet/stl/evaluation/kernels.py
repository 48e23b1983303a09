"""Numba kernels over `[rows, time]` arrays. Each costs O(time) for any window, and only reads its input.

The sliding ones cut time into blocks as long as the window (van Herk; Gil and Werman). A window is then the end of
one block and the start of the next, so two scans serve all windows and no step depends on a guessed branch.
Indices are unsigned where that spares Numba's test for negative ones.
"""

from typing import Any

import numpy as np
from numba import uint64

from logicnet._numba import helper, kernel


@helper(inline="always")
def _select(condition: bool, chosen: int, otherwise: int) -> Any:
    """A choice by a bit mask. On noisy signals the processor would guess a branch wrongly half of the time."""
    return otherwise + ((chosen - otherwise) & -np.int64(condition))


@kernel()
def window_argmin(values: np.ndarray, start: int, width: int, steps: int) -> np.ndarray:
    """For each t < steps, where `values[t + start : t + start + width]` is least. No window may be empty."""
    rows, time = values.shape
    sources = np.empty((rows, steps), np.int64)
    tails = np.empty(width, values.dtype)
    tail_sources = np.empty(width, np.int64)
    for row in range(rows):
        signal = values[row]
        out = sources[row]
        for first in range(0, steps, width):
            low = first + start
            high = min(low + width, time)
            least = signal[high - 1]
            at = high - 1
            for u in range(high - 1, low - 1, -1):
                value = signal[uint64(u)]
                at = _select(value <= least, u, at)
                least = min(least, value)
                tails[uint64(u - low)] = least
                tail_sources[uint64(u - low)] = at
            least = signal[high - 1]
            at = high - 1
            for i in range(min(width, steps - first)):
                u = min(high - 1 + i, time - 1)
                value = signal[uint64(u)]
                at = _select(value < least, u, at)
                least = min(least, value)
                out[uint64(first + i)] = _select(least < tails[uint64(i)], at, tail_sources[uint64(i)])
    return sources


@kernel()
def until_sources(both: np.ndarray) -> np.ndarray:
    """For rows that hold p and then q, the position that decides the unbounded `p until q` at each time."""
    rows = both.shape[0]
    time = both.shape[1] // 2
    sources = np.empty((rows, time), np.int64)
    for row in range(rows):
        signals = both[row]
        out = sources[row]
        at = 2 * time - 1
        best = signals[at]
        for t in range(time - 1, -1, -1):
            p = signals[uint64(t)]
            q = signals[uint64(time + t)]
            at = _select(p < best, t, at)
            best = min(best, p)
            at = _select(q >= best, time + t, at)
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
        signal = values[row]
        out = sums[row]
        for first in range(0, steps, width):
            total = 0.0
            for t in range(min(first + width, time - start) - 1, first - 1, -1):
                if t + start >= 0:
                    total += signal[uint64(t + start)]
                if t < steps:
                    out[uint64(t)] = total
            total = 0.0
            for t in range(first + 1, min(first + width, steps)):
                u = t + start + width - 1
                if 0 <= u < time:
                    total += signal[uint64(u)]
                out[uint64(t)] += total
    return sums
