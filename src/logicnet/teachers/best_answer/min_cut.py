"""The best answer by minimum cut, where each rule reads at most two variables of two values each.

That is exact for submodular costs (Kolmogorov and Zabih, 2004): those that never reward disagreement, once the values
of some variables are swapped. Implications and agreement rules are of this kind.
"""

from math import inf

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from logicnet.compiler.analysis.gates import GateNetwork, entry_rows
from logicnet.teachers.best_answer.solution import Solution, two_colouring
from logicnet.teachers.row_groups import Costs

SOURCE, SINK, FIRST_NODE = range(3)

# SciPy's flows are 32-bit integers. A flow of this many units, beside capacities of twice as many, still fits.
FLOW_UNITS = 2**29
PRECISION = 1e-10  # how far the cut may be from the least, in nats
ROUNDING = 1e-14  # of a table's entries, below which it favours neither agreement nor disagreement


class NotSubmodular(Exception):
    """No swap of values makes every cost submodular."""


def pairwise_roots(network: GateNetwork) -> np.ndarray:
    """Whether each root reads one or two variables, with two values each."""
    first, last, wide = network.scopes
    suitable = (last >= 0) & ~wide
    suitable[suitable] = (network.sizes[first[suitable]] == 2) & (network.sizes[last[suitable]] == 2)
    return suitable


class MinCut:
    """Solves a network whose roots are all `pairwise_roots`."""

    def __init__(self, network: GateNetwork) -> None:
        self._network = network
        first, last, _ = network.scopes
        count = len(network.sizes)
        self._unary = np.flatnonzero(first == last)
        self._binary = np.flatnonzero(first != last)
        first = first[self._binary]
        last = last[self._binary]
        pairs, self._pair_of = np.unique(first * count + last, return_inverse=True)
        self._first, self._last = np.divmod(pairs, count)
        differing = first ^ last
        self._bit = differing & -differing  # the lowest in which the numbers of a root's two variables differ
        self._first_has_bit = first & self._bit != 0
        self._fixed_truths = None if len(network.input_lower) else self._truths(np.empty(0))

    def _truths(self, inputs: np.ndarray) -> np.ndarray:
        """[2, 2, roots]: each root's truth at each value of its first and of its last variable.

        This reads the meaning of a rule and not its wording. Setting each variable to one bit of its number, and then
        to the opposite, shows both mixed cases to all roots whose variables differ in that bit.
        """
        network = self._network
        numbers = np.arange(len(network.sizes))
        truths = np.zeros((2, 2, len(network.hard)))
        for value in 0, 1:
            truths[value, value] = network.truths(np.full(len(numbers), value), inputs)
        for bit in np.unique(self._bit):
            chosen = self._bit == bit
            roots = self._binary[chosen]
            for flip in 0, 1:
                first_value = self._first_has_bit[chosen] ^ flip
                found = network.truths((numbers & bit != 0) ^ flip, inputs)
                truths[first_value, 1 - first_value, roots] = found[roots]
        return truths

    def solve(self, costs: Costs) -> Solution | None:
        """The cheapest assignment, or None if none is valid. Raises `NotSubmodular`."""
        network = self._network
        truths = self._truths(costs.inputs) if self._fixed_truths is None else self._fixed_truths
        shortfalls = costs.weights * (1 - truths)
        breaks = network.breaks(truths)
        unary = costs.values.reshape(-1, 2).T.copy()
        for value in 0, 1:
            own = np.where(breaks[value, value], inf, shortfalls[value, value])[self._unary]
            unary[value] += np.bincount(network.scopes.first[self._unary], own, len(network.sizes))
        if (unary == inf).all(0).any():
            return None
        # What is forbidden stays apart from what costs, since infinities cannot be subtracted.
        tables = self._by_pair(shortfalls)
        forbidden = self._by_pair(breaks) > 0
        swapped = self._swaps(tables, forbidden)
        if swapped.any():
            unary = np.where(swapped, unary[::-1], unary)
            tables = self._swapped(tables, swapped)
            forbidden = self._swapped(forbidden, swapped)
        ones = sink_side(self._graph(unary, tables, forbidden))
        if ones is None:
            return None
        return Solution((ones[FIRST_NODE:] ^ swapped).astype(np.int64), True)

    def _by_pair(self, by_root: np.ndarray) -> np.ndarray:
        cases = by_root.reshape(4, -1)[:, self._binary]
        return np.array([np.bincount(self._pair_of, case, len(self._first)) for case in cases], float).reshape(2, 2, -1)

    def _swaps(self, tables: np.ndarray, forbidden: np.ndarray) -> np.ndarray:
        """Which variables need their values swapped."""
        pull = tables[0, 1] + tables[1, 0] - tables[0, 0] - tables[1, 1]
        noise = ROUNDING * tables.sum((0, 1))
        agree = np.flatnonzero((pull > noise) | forbidden[0, 1] | forbidden[1, 0])
        disagree = np.flatnonzero((pull < -noise) | forbidden[0, 0] | forbidden[1, 1])
        count = len(self._network.sizes)
        if not len(disagree):
            return np.zeros(count, bool)
        pairs = np.concatenate([agree, disagree])
        swapped = two_colouring(self._first[pairs], self._last[pairs], np.arange(len(pairs)) >= len(agree), count)
        if swapped is None:
            raise NotSubmodular
        return swapped

    def _swapped(self, tables: np.ndarray, swapped: np.ndarray) -> np.ndarray:
        tables = np.where(swapped[self._first], tables[::-1], tables)
        return np.where(swapped[self._last], tables[:, ::-1], tables)

    def _graph(self, unary: np.ndarray, tables: np.ndarray, forbidden: np.ndarray) -> csr_array:
        """Capacities under which a cut costs what the assignment does that has ones on the sink's side."""
        (neither, last_only), (first_only, both) = tables
        # A table is split into a cost for each variable's being one and an edge each way. The first variable's is kept
        # near zero, so that an agreement rule puts no flow through the graph of its own.
        first_cost = np.minimum(np.maximum(0, both - last_only), first_only - neither)
        last_cost = both - neither - first_cost
        forward = np.where(forbidden[0, 1], inf, last_only - neither - last_cost)
        backward = np.where(forbidden[1, 0], inf, first_only - neither - first_cost)
        count = unary.shape[1]
        extra = unary[1] - unary[0] + np.bincount(self._first, first_cost, count)
        extra += np.bincount(self._last, last_cost, count)
        nodes = FIRST_NODE + np.arange(count)
        tails = np.concatenate([nodes[self._first], nodes[self._last], np.full(count, SOURCE), nodes])
        heads = np.concatenate([nodes[self._last], nodes[self._first], nodes, np.full(count, SINK)])
        return _graph_of(tails, heads, np.concatenate([forward, backward, extra, -extra]), FIRST_NODE + count)


def sink_side(capacities: csr_array) -> np.ndarray | None:
    """Whether each node lies with the `SINK` in a minimum cut from the `SOURCE`, or None if every cut is infinite.

    Capacities are real numbers of any size, and SciPy's are 32-bit integers. So the flow is found in rounds, each on
    what the last one left, rounded down to a unit that suits the most that can still flow. Between rounds, nodes whose
    side is settled are merged with the source or the sink, and so later rounds are small.

    >>> sink_side(csr_array([[0, 0, 1e30], [0, 0, 0], [0, 1e-5, 0]])).tolist()
    [False, True, False]
    """
    merged_into = np.arange(capacities.shape[0])
    bound = capacities.data[capacities.data < inf].sum()  # on the flow that is still to be found
    enough = PRECISION * min(bound, 1)
    while True:
        uncuttable = capacities > 2 * bound
        with_source = _reached(uncuttable, SOURCE)
        if with_source[SINK]:
            return None
        with_sink = _reached(uncuttable.T, SINK)
        unsettled = ~(with_source | with_sink)
        renamed = np.where(unsettled, FIRST_NODE - 1 + unsettled.cumsum(), np.where(with_sink, SINK, SOURCE))
        merged_into = renamed[merged_into]
        tails = renamed[entry_rows(capacities)]
        heads = renamed[capacities.indices]
        matters = (tails != heads) & (tails != SINK) & (heads != SOURCE) & ((tails != SOURCE) | (heads != SINK))
        sizes = np.where(matters, capacities.data, 0)
        bound = min(bound, sizes[tails == SOURCE].sum(), sizes[heads == SINK].sum())
        capacities = _graph_of(tails, heads, sizes, FIRST_NODE + unsettled.sum())
        if bound == 0:
            return ~_reached(capacities, SOURCE)[merged_into]
        unit = bound / FLOW_UNITS
        capacities.data = np.minimum(capacities.data, 2 * bound)
        whole = (capacities / unit).astype(np.int32)
        flow = maximum_flow(whole, SOURCE, SINK).flow
        with_source = _reached(whole - flow > 0, SOURCE)
        capacities = (capacities - flow * unit).maximum(0)
        bound = capacities.data[with_source[entry_rows(capacities)] & ~with_source[capacities.indices]].sum()
        if bound <= enough:
            return ~with_source[merged_into]


def _graph_of(tails: np.ndarray, heads: np.ndarray, capacities: np.ndarray, count: int) -> csr_array:
    """The edges of positive capacity. Parallel ones add up."""
    real = capacities > 0
    places = (tails[real].astype(np.int32), heads[real].astype(np.int32))
    return coo_array((capacities[real], places), (count, count)).tocsr()


def _reached(edges: csr_array, start: int) -> np.ndarray:
    reached = np.zeros(edges.shape[0], bool)
    reached[breadth_first_order(edges, start, return_predecessors=False)] = True
    return reached
