"""The fixed data of a global constraint: a table's rows, a graph's edges, or a pattern's automaton.

They are compared by identity, and never changed. Each prints as a digest of its contents, which is the same in every
run.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TypeVar
from zlib import crc32

import numpy as np

from logicnet.language.value_set import ValueSet

Item = TypeVar("Item")


@dataclass(frozen=True, eq=False, repr=False)
class Relation:
    """The rows of a table.

    Attributes:
        sizes: How many options each column has.
        rows: The option that each row takes in each column, [rows, columns]. They are distinct and sorted.
    """

    sizes: tuple[int, ...]
    rows: np.ndarray

    def by_column(self, options: Sequence[Item]) -> list[Sequence[Item]]:
        """Something for every option, split into the columns."""
        return [options[start:stop] for start, stop in pairwise(accumulate(self.sizes, initial=0))]

    @cached_property
    def _digest(self) -> int:
        return crc32(self.rows.tobytes())

    def __repr__(self) -> str:
        return f"Relation({self.sizes}, {self._digest})"


def sorted_distinct(rows: np.ndarray) -> np.ndarray:
    """What `np.unique(rows, axis=0)` gives, several times as fast.

    >>> sorted_distinct(np.array([[1, 0], [0, 2], [1, 0]])).tolist()
    [[0, 2], [1, 0]]
    """
    # NumPy sorts 16-bit keys by radix.
    keys = rows.astype(np.uint16) if rows.max(initial=0) < 2**16 else rows
    rows = rows[np.lexsort(keys.T[::-1])]
    is_new = np.ones(len(rows), bool)
    is_new[1:] = (rows[1:] != rows[:-1]).any(1)
    return rows[is_new]


@dataclass(frozen=True, eq=False, repr=False)
class EdgeList:
    """An undirected graph on the vertices 0 to `vertices` - 1. No edge is a loop, and two may join the same pair."""

    vertices: int
    pairs: tuple[tuple[int, int], ...]

    @cached_property
    def around(self) -> list[list[int]]:
        """The edges at each vertex."""
        edges: list[list[int]] = [[] for _ in range(self.vertices)]
        for edge, pair in enumerate(self.pairs):
            for vertex in pair:
                edges[vertex].append(edge)
        return edges

    def __repr__(self) -> str:
        return f"EdgeList({self.vertices}, {hash(self.pairs)})"


@dataclass(frozen=True, eq=False, repr=False)
class ValueAutomaton:
    """A minimal deterministic automaton over the values of a class. It starts in state 0.

    Attributes:
        symbols: The sets of values that it tells apart. Each value is in one.
        targets: The next state, [states, symbols].
        accepting: Whether a sequence may end in each state.
    """

    symbols: tuple[ValueSet, ...]
    targets: np.ndarray
    accepting: np.ndarray

    @cached_property
    def absorbing(self) -> np.ndarray:
        """Whether each state is never left, so that the outcome is known."""
        return (self.targets == np.arange(len(self.targets))[:, None]).all(1)

    def __repr__(self) -> str:
        return f"ValueAutomaton({crc32(self.accepting.tobytes(), crc32(self.targets.tobytes()))})"
