"""Sets of a class's values, held as ranges so that their cost does not grow with the size of the class."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ValueSet:
    """Positions in a class's list of values. `ranges` are half-open, sorted, not empty, and do not touch.

    >>> values = ValueSet.of([4, 0, 1, 2])
    >>> values.ranges, len(values), 3 in values
    (((0, 3), (4, 5)), 4, False)
    >>> list(values.complement(6))
    [3, 5]
    """

    ranges: tuple[tuple[int, int], ...] = ()

    @classmethod
    def between(cls, start: int, stop: int) -> "ValueSet":
        """The positions from `start` up to `stop`, which is left out."""
        if start >= stop:
            return cls()
        return cls(((start, stop),))

    @classmethod
    def of(cls, positions: Iterable[int]) -> "ValueSet":
        """Single positions, in any order."""
        return cls.of_ranges((position, position + 1) for position in positions)

    @classmethod
    def of_ranges(cls, ranges: Iterable[tuple[int, int]]) -> "ValueSet":
        """The union of half-open ranges that are not empty, in any order."""
        merged: list[tuple[int, int]] = []
        for start, stop in sorted(ranges):
            if merged and start <= merged[-1][1]:
                merged[-1] = (merged[-1][0], max(merged[-1][1], stop))
            else:
                merged.append((start, stop))
        return cls(tuple(merged))

    def complement(self, size: int) -> "ValueSet":
        """The other positions of a class with `size` values."""
        starts = [0, *(stop for _, stop in self.ranges)]
        stops = [*(start for start, _ in self.ranges), size]
        return ValueSet(tuple((start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop))

    def mask(self) -> int:
        """A whole number with one bit set for each position."""
        return sum((1 << stop) - (1 << start) for start, stop in self.ranges)

    def __contains__(self, position: int) -> bool:
        before = bisect_right(self.ranges, position, key=lambda bounds: bounds[0])
        return before > 0 and position < self.ranges[before - 1][1]

    def __iter__(self) -> Iterator[int]:
        for start, stop in self.ranges:
            yield from range(start, stop)

    def __len__(self) -> int:
        return sum(stop - start for start, stop in self.ranges)

    def __bool__(self) -> bool:
        return bool(self.ranges)


LABEL_TRUE = ValueSet.between(1, 2)  # a label's values are false and true, in that order
