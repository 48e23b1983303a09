"""Building a circuit, one node or a block of nodes at a time, and freezing it into a `Program`."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, chain

import numpy as np

from logicnet.compiler.arrays import joined_ranges, run_starts, sized_for
from logicnet.compiler.circuit import Program

ONE = 0
ZERO = 1
Terms = tuple[tuple[int, int], ...]


class CircuitBuilder:
    """Numbers nodes in the order in which they are made. Each is a sum of products of two earlier ones, or a leaf.

    The first nodes are ONE, ZERO and the literals: one for each value of each output.

    Attributes:
        size: How many nodes there are.
        terms: How many products they have in all.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        self.first_literal = list(accumulate(sizes, initial=2))
        self.size = self.first_literal[-1]
        self.terms = 0
        self._ids: dict[Terms, int] = {}
        # Nodes made one at a time wait in `_loose` until a block follows them.
        self._loose: list[Terms] = []
        self._arities = [np.zeros(self.size, np.int32)]
        self._terms = [np.zeros((0, 2), np.int32)]

    def leaf(self) -> int:
        """A new extra leaf or state; `freeze` is told which."""
        self._loose.append(())
        self.size += 1
        return self.size - 1

    def sum(self, terms: Iterable[tuple[int, int]]) -> int:
        """The sum of products. The same sum gives the same node. Where the best term is tied, the first one wins."""
        kept = tuple([term if term[0] <= term[1] else term[::-1] for term in terms if ZERO not in term])
        if not kept:
            return ZERO
        if len(kept) == 1 and kept[0][0] == ONE:
            return kept[0][1]
        node = self._ids.setdefault(kept, self.size)
        if node == self.size:
            self._loose.append(kept)
            self.terms += len(kept)
            self.size += 1
        return node

    def times(self, left: int, right: int) -> int:
        return self.sum([(left, right)])

    def product(self, factors: Iterable[tuple[int, int]]) -> int:
        """The product of (place, node) pairs, bracketed by the bits of the places so that products share parts."""
        stack: list[tuple[int, int]] = []  # (node, how far it is from the one before)
        previous = 0
        for place, node in sorted(factors):
            gap = (place ^ previous).bit_length()
            previous = place
            while len(stack) > 1 and stack[-1][1] <= gap:
                top = stack.pop()[0]
                stack[-1] = self.times(stack[-1][0], top), stack[-1][1]
            stack.append((node, gap))
        result = ONE
        for node, _ in reversed(stack):
            result = self.times(node, result)
        return result

    def literals(self, output: int, values: Iterable[int]) -> int:
        """The sum of some of an output's literals."""
        first = self.first_literal[output]
        return self.sum([(ONE, first + value) for value in values])

    def sums(self, terms: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """A new node for each run of `terms` [terms, 2]. They take the next numbers, and may use earlier ones."""
        self._gather_loose()
        self._arities.append(np.diff(starts, append=len(terms)).astype(np.int32))
        self._terms.append(np.sort(terms, axis=1).astype(np.int32))
        self.size += len(starts)
        self.terms += len(terms)
        return np.arange(self.size - len(starts), self.size)

    def _gather_loose(self) -> None:
        if self._loose:
            self._arities.append(np.fromiter(map(len, self._loose), np.int32, len(self._loose)))
            operands = chain.from_iterable(chain.from_iterable(self._loose))
            self._terms.append(np.fromiter(operands, np.int32).reshape(-1, 2))
            self._loose = []

    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each node's terms start, with the end of the last, and the terms."""
        self._gather_loose()
        self._arities = [np.concatenate(self._arities)]
        self._terms = [np.concatenate(self._terms)]
        return np.append(0, self._arities[0].cumsum()), self._terms[0]

    def depths(self, outputs: Sequence[int] | np.ndarray) -> np.ndarray:
        """Each node's longest path down to a leaf, or -1 if the `outputs` do not depend on it."""
        starts, terms = self._arrays()
        depths = np.full(self.size, -1, np.int32)
        depths[outputs] = 0
        sized_for(_fill_depths, len(terms) + self.size)(starts, terms, depths)
        return depths

    def terms_under(self, node: int) -> int:
        """What it costs to evaluate a node."""
        used = self.depths([node]) >= 0
        return int(self._arities[0][used].sum())

    def freeze(self, outputs: np.ndarray, depths: np.ndarray, leaves: np.ndarray) -> Program:
        """The program for `outputs`, whose `depths` these are. `leaves` has the extra leaves, and then the states."""
        starts, terms = self._arrays()
        nodes = np.flatnonzero(depths > 0)
        shapes = depths[nodes].astype(np.int64) << 32 | self._arities[0][nodes]
        order = shapes.argsort(kind="stable")
        nodes = nodes[order]
        arities = self._arities[0][nodes]
        run_firsts = run_starts(shapes[order])
        runs = np.column_stack([arities[run_firsts], np.diff(run_firsts, append=len(nodes))]).astype(np.int64)
        in_slots = np.concatenate([np.arange(self.first_literal[-1]), leaves, nodes])
        slot_of = np.zeros(self.size, np.int64)
        slot_of[in_slots] = np.arange(len(in_slots))
        operands = slot_of[terms[joined_ranges(starts[nodes], arities)]]
        return Program(runs, operands, slot_of[outputs], len(in_slots) - len(nodes))


def _fill_depths(starts: np.ndarray, terms: np.ndarray, depths: np.ndarray) -> None:
    """Spread the marks (0) in `depths` down to the leaves, and then count depths back up."""
    for node in range(len(depths) - 1, -1, -1):
        if depths[node] == 0:
            for term in range(starts[node], starts[node + 1]):
                depths[terms[term, 0]] = 0
                depths[terms[term, 1]] = 0
    for node in range(len(depths)):
        if depths[node] == 0:
            for term in range(starts[node], starts[node + 1]):
                depths[node] = max(depths[node], 1 + depths[terms[term, 0]], 1 + depths[terms[term, 1]])
