"""The sliding minimum of a step function, in one sweep over its pieces."""

from collections.abc import Callable
from functools import cache

import numpy as np

INTERPRETED = 5000  # Python is done with this many pieces before Numba has loaded


def sliding_minimum(
    ticks: np.ndarray, values: np.ndarray, last: int, start: int, end: int
) -> tuple[np.ndarray, np.ndarray]:
    """For every tick t from `ticks[0]` to `last`, the piece that is least over `[t + start, t + end]`.

    Args:
        ticks: `[pieces]`, rising. A piece lasts until the next one begins, and the final one through `last`.
        values: `[pieces]`.
        last: The signal's last tick.
        start: May be negative, to look back.
        end: No less than `start`.

    Returns:
        The ticks at which the answer changes, and the piece from each on; `len(values)` for an empty window.
    """
    sweep = _sweep if len(values) <= INTERPRETED else _compiled()
    return sweep(np.ascontiguousarray(ticks), np.ascontiguousarray(values, np.float64), last, start, end)


@cache
def _compiled() -> Callable[..., tuple[np.ndarray, np.ndarray]]:
    from logicnet._numba import kernel

    return kernel()(_sweep)


def _sweep(ticks: np.ndarray, values: np.ndarray, last: int, start: int, end: int) -> tuple[np.ndarray, np.ndarray]:
    """Lemire's queue: it holds the pieces in the window that no later one undercuts, so its head is the least."""
    count = len(values)
    queue = np.empty(count, np.int64)
    changes = np.empty(2 * count + 1, np.int64)
    sources = np.empty(2 * count + 1, np.int64)
    head = 0
    tail = 0
    entered = 0
    written = 0
    now = ticks[0]
    while now <= last:
        while entered < count and ticks[entered] - end <= now:
            while tail > head and values[queue[tail - 1]] >= values[entered]:
                tail -= 1
            queue[tail] = entered
            tail += 1
            entered += 1
        source = count
        following = last + 1
        while head < tail:
            piece = queue[head]
            piece_end = ticks[piece + 1] if piece + 1 < count else last + 1
            if piece_end - start > now:
                source = piece
                following = piece_end - start
                break
            head += 1
        if written == 0 or sources[written - 1] != source:
            changes[written] = now
            sources[written] = source
            written += 1
        if entered < count:
            following = min(following, ticks[entered] - end)
        now = following
    return changes[:written], sources[:written]
