"""Array routines that the compiler shares. Small inputs never load Numba, which takes half a second."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np

# Below this many steps the interpreter finishes a loop sooner than Numba loads it.
INTERPRETED_STEPS = 20_000
Loop = TypeVar("Loop", bound=Callable[..., Any])


@cache
def _jitted(loop: Callable[..., Any]) -> Any:
    from logicnet._numba import kernel

    return kernel(error_model="numpy")(loop)


def sized_for(loop: Loop, steps: int) -> Loop:
    """`loop` as it is if it will take few `steps`, and otherwise compiled by Numba."""
    if steps < INTERPRETED_STEPS:
        return loop
    return _jitted(loop)


def _number_by_hashing(values: np.ndarray, starts: np.ndarray, stops: np.ndarray, numbers: np.ndarray) -> None:
    """Number the segments through an open-addressed table, whose slots hold the first segment of each kind."""
    bits = 4
    while 1 << bits < 2 * len(starts):
        bits += 1
    table = np.full(1 << bits, -1, np.int32)
    count = 0
    for segment in range(len(starts)):
        start = starts[segment]
        length = stops[segment] - start
        mixed = np.uint64(length)
        for i in range(start, start + length):
            mixed = (mixed ^ (mixed >> np.uint64(29)) ^ np.uint64(values[i])) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(mixed >> np.uint64(64 - bits))
        while True:
            other = table[slot]
            if other < 0:
                table[slot] = segment
                numbers[segment] = count
                count += 1
                break
            if stops[other] - starts[other] == length:
                same = 0
                while same < length and values[starts[other] + same] == values[start + same]:
                    same += 1
                if same == length:
                    numbers[segment] = numbers[other]
                    break
            slot = (slot + 1) & ((1 << bits) - 1)


def distinct_segments(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the segments `values[start:stop]` so that equal ones share a number, in order of first appearance.

    Returns:
        Each segment's number, and for each number the first segment that has it.
    """
    values = np.ascontiguousarray(values, np.int64)
    if len(starts) < INTERPRETED_STEPS // 10:
        seen: dict[bytes, int] = {}
        spans = zip(starts.tolist(), stops.tolist(), strict=True)
        numbers = np.array([seen.setdefault(values[a:b].tobytes(), len(seen)) for a, b in spans], np.int64)
    else:
        numbers = np.empty(len(starts), np.int64)
        _jitted(_number_by_hashing)(values, starts.astype(np.int64), stops.astype(np.int64), numbers)
    return numbers, run_starts(np.maximum.accumulate(numbers))


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`distinct_segments` for the rows of a matrix."""
    starts = np.arange(len(rows)) * rows.shape[1]
    return distinct_segments(rows.ravel(), starts, starts + rows.shape[1])


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """The positions at which a run begins, where a run is a stretch over which none of the `keys` changes."""
    changed = np.zeros(len(keys[0]), bool)
    changed[:1] = True
    for key in keys:
        changed[1:] |= key[1:] != key[:-1]
    return changed.nonzero()[0]


def joined_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges from each start, of each length, joined into one array.

    >>> joined_ranges(np.array([5, 0]), np.array([2, 3])).tolist()
    [5, 6, 0, 1, 2]
    """
    ends = lengths.cumsum()
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + lengths, lengths)
