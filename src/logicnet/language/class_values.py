"""Finding values in a class's list, in time that does not grow with the list."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import cached_property
from typing import Literal

from logicnet.language.ast import Value
from logicnet.language.ir import Exact
from logicnet.language.value_set import ValueSet

Mark = Literal["<", "<=", "=", ">", ">="]
MIRRORED: dict[Mark, Mark] = {"<": ">", "<=": ">=", "=": "=", ">": "<", ">=": "<="}  # with the sides swapped


class ClassValues:
    """The values of one class declaration.

    >>> ClassValues((10, 20, 30, 40)).compared(">", 25).ranges
    ((2, 4),)
    """

    def __init__(self, values: tuple[Value, ...]) -> None:
        self.values = values
        self.everything = ValueSet.between(0, len(values))
        self._cases: dict[tuple[Mark, ClassValues], list[tuple[ValueSet, ValueSet]]] = {}

    @cached_property
    def numbers(self) -> list[int]:
        """The values if all are whole numbers, and otherwise nothing."""
        numbers = [value for value in self.values if isinstance(value, int)]
        if len(numbers) < len(self.values):
            return []
        return numbers

    @cached_property
    def positions(self) -> dict[str, int]:
        """The position of each value, by its spelling."""
        return {str(value): position for position, value in enumerate(self.values)}

    @cached_property
    def _sorted(self) -> list[int]:
        return sorted(self.numbers)

    @cached_property
    def _direction(self) -> int:
        """1 if the numbers are declared rising, -1 if falling, and 0 if in no order."""
        if self.numbers == self._sorted:
            return 1
        if self.numbers == self._sorted[::-1]:
            return -1
        return 0

    def compared(self, mark: Mark, number: Exact) -> ValueSet:
        """The positions of the numbers v with `v mark number`."""
        below = bisect_left(self._sorted, number)
        through = bisect_right(self._sorted, number)
        return self._by_rank(*self._selected(mark, below, through))

    def within(self, first: int, last: int) -> ValueSet:
        """The positions of the numbers from `first` to `last`."""
        return self._by_rank(bisect_left(self._sorted, first), bisect_right(self._sorted, last))

    def compared_to_position(self, mark: Mark, position: int) -> ValueSet:
        """The same against one of the values. Names are ordered as declared."""
        if self.numbers:
            return self.compared(mark, self.numbers[position])
        return ValueSet.between(*self._selected(mark, position, position + 1))

    def cases_against(self, mark: Mark, other: "ClassValues") -> list[tuple[ValueSet, ValueSet]]:
        """`one of these numbers (mark) one of the other's`, as the pairs of sets in which it holds throughout."""
        if (mark, other) not in self._cases:
            mine = defaultdict(list)
            for position, number in enumerate(self.numbers):
                mine[other.compared(MIRRORED[mark], number)].append(position)
            self._cases[mark, other] = [(ValueSet.of(some), theirs) for theirs, some in mine.items() if theirs]
        return self._cases[mark, other]

    def _selected(self, mark: Mark, below: int, through: int) -> tuple[int, int]:
        """A range of ranks, where `below` values are less than the other side and `through` are at most it."""
        size = len(self.values)
        ranks = {"<": (0, below), "<=": (0, through), "=": (below, through), ">": (through, size), ">=": (below, size)}
        return ranks[mark]

    def _by_rank(self, start: int, stop: int) -> ValueSet:
        if self._direction > 0:
            return ValueSet.between(start, stop)
        if self._direction < 0:
            return ValueSet.between(len(self.values) - stop, len(self.values) - start)
        return ValueSet.of(self.positions[str(number)] for number in self._sorted[start:stop])
