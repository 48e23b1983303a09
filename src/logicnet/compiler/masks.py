"""Sets of a variable's values. A mask is an int with a bit for each value, or for a huge class a `RangeMask`."""

import sys
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import Any

# An int for one value of k takes k / 8 bytes, so a rule for each value would take k² / 8.
MOST_BITS = 1024
Mask = Any  # int or RangeMask. The masks of one variable are all of one type.
Range = tuple[int, int]


class RangeMask(tuple[int, ...]):
    """The rising values at which membership changes, starting outside. It has the operators that int masks use.

    Like a negative int, one of odd length goes on for ever.
    """

    __slots__ = ()

    def __invert__(self) -> "RangeMask":
        if self and self[0] == 0:
            return RangeMask(self[1:])
        return RangeMask((0, *self))

    def __and__(self, other: "RangeMask") -> "RangeMask":
        short, long = (self, other) if len(self) <= len(other) else (other, self)
        changes: list[int] = []
        for i in range(0, len(short), 2):
            start = short[i]
            stop = short[i + 1] if i + 1 < len(short) else sys.maxsize
            first = bisect_right(long, start)
            last = bisect_left(long, stop)
            if first & 1:
                changes.append(start)
            changes += long[first:last]
            if last & 1 and stop != sys.maxsize:
                changes.append(stop)
        return RangeMask(changes)


def mask_of(ranges: Iterable[Range], as_ranges: bool) -> Mask:
    """The mask of some half-open ranges, which rise and do not touch."""
    if as_ranges:
        return RangeMask(chain.from_iterable(ranges))
    mask = 0
    for start, stop in ranges:
        mask |= (1 << stop) - (1 << start)
    return mask


def ranges_of(mask: Mask) -> list[Range]:
    """The half-open ranges of a mask that ends."""
    changes = mask
    if isinstance(mask, int):
        changes = []
        edges = mask ^ mask << 1
        while edges:
            changes.append((edges & -edges).bit_length() - 1)
            edges &= edges - 1
    return list(zip(changes[::2], changes[1::2], strict=True))


def values_of(ranges: Iterable[Range]) -> list[int]:
    return [value for start, stop in ranges for value in range(start, stop)]


def alike_values(size: int, masks: Sequence[Mask]) -> list[list[Range]]:
    """Group the values below `size` that none of the masks tells apart. Groups come in order of their first value."""
    changing: dict[int, int] = defaultdict(int, {0: 0, size: 0})
    for number, mask in enumerate(masks):
        for bounds in ranges_of(mask):
            for value in bounds:
                changing[min(value, size)] ^= 1 << number
    groups: dict[int, list[Range]] = defaultdict(list)
    inside = 0
    for start, stop in pairwise(sorted(changing)):
        inside ^= changing[start]
        groups[inside].append((start, stop))
    return list(groups.values())
