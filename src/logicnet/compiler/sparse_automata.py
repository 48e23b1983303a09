"""Automata whose transitions are listed, each on a range of values, for tables and paths.

A table of 100,000 rows has about as many states, and each allows few of a class's values. The cost here follows the
transitions, where that of `automaton.Layer` follows states x values.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from logicnet.compiler.arrays import distinct_rows, distinct_segments, joined_ranges, run_starts
from logicnet.compiler.automaton import CELLS_PER_STEP, DEAD, Automaton, Layer, Rank
from logicnet.compiler.builder import ONE, ZERO, CircuitBuilder
from logicnet.compiler.formulas import Formulas
from logicnet.compiler.leaves import LeafNodes

MOVES_PER_STEP = 8  # transitions that count as one step of the budget, in one pass
STEPS_PER_PASS = 100  # what the NumPy calls of one pass over a layer cost


@dataclass(frozen=True)
class SparseLayer:
    """The transitions on one variable, sorted by source and then by value. Those of one source do not overlap.

    Attributes:
        size: How many values the variable has.
        starts, stops: The half-open range of values of each transition.
        costs: The bundle that each pays, as in `Layer`.
    """

    variable: int
    rank: Rank
    size: int
    sources: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    targets: np.ndarray
    costs: np.ndarray

    @classmethod
    def on_values(
        cls, variable: int, rank: Rank, size: int, sources: np.ndarray, values: np.ndarray, targets: np.ndarray
    ) -> "SparseLayer":
        """Transitions on single values, which cost nothing."""
        return cls(variable, rank, size, sources, values, values + 1, targets, np.zeros(len(values), np.int32))

    def some(self, which: np.ndarray) -> "SparseLayer":
        """The layer with only some of its transitions."""
        columns = (self.sources, self.starts, self.stops, self.targets, self.costs)
        return SparseLayer(self.variable, self.rank, self.size, *(column[which] for column in columns))

    def keys(self, values: np.ndarray) -> np.ndarray:
        """A value for each transition, on one line on which each source has a stretch of `size`."""
        return self.sources.astype(np.int64) * self.size + values


# It starts in state 0 and ends in state 0. If it accepts nothing, `reduced` leaves it without transitions.
SparseAutomaton = list[SparseLayer]


def spend_on(store: Formulas, transitions: int) -> None:
    """Count one pass over a layer."""
    store.spend(STEPS_PER_PASS + transitions // MOVES_PER_STEP)


def from_dense(automaton: Automaton) -> SparseAutomaton:
    """The same as a minimal automaton that is not cyclic."""
    layers = []
    for layer in automaton.layers:
        size = len(layer.column)
        bounds = np.append(run_starts(layer.column), size)
        columns = layer.column[bounds[:-1]]
        sources, runs = np.nonzero((layer.targets != DEAD)[:, columns])
        cells = (sources, columns[runs])
        moves = (sources, bounds[runs], bounds[runs + 1], layer.targets[cells], layer.costs[cells])
        layers.append(_with_whole_ranges(SparseLayer(layer.variable, layer.rank, size, *moves)))
    return layers


def to_dense(automaton: SparseAutomaton, store: Formulas) -> Automaton:
    """The same as a reduced automaton."""
    layers = []
    for layer in automaton:
        states = int(layer.sources.max(initial=-1)) + 1
        store.spend(states * layer.size // CELLS_PER_STEP)
        lengths = layer.stops - layer.starts
        cells = joined_ranges(layer.keys(layer.starts), lengths)
        targets = np.full((states, layer.size), DEAD, np.int32)
        costs = np.zeros(targets.shape, np.int32)
        targets.ravel()[cells] = layer.targets.repeat(lengths)
        costs.ravel()[cells] = layer.costs.repeat(lengths)
        layers.append(Layer(layer.variable, layer.rank, np.arange(layer.size), targets, costs))
    ends = np.zeros(len(layers[0].targets), np.int64)
    return Automaton(layers, ends, ends, cyclic=False)


def reduced(automaton: SparseAutomaton, store: Formulas) -> SparseAutomaton:
    """Drop the states that lead to no ending, and merge those with the same future. All last states are endings."""
    layers = []
    blocks = np.zeros(automaton[-1].targets.max(initial=0) + 1, np.int32)
    for depth in reversed(range(len(automaton))):
        layer = automaton[depth]
        spend_on(store, len(layer.targets))
        layer = replace(layer, targets=blocks[layer.targets])
        layer = _with_whole_ranges(layer.some(layer.targets != DEAD))
        firsts = run_starts(layer.sources)
        lengths = np.diff(firsts, append=len(layer.sources))
        futures = np.empty((len(layer.sources), 2), np.int64)
        futures[:, 0] = layer.starts.astype(np.int64) << 32 | layer.stops
        futures[:, 1] = layer.targets.astype(np.int64) << 32 | layer.costs
        numbers, kept = distinct_segments(futures.ravel(), 2 * firsts, 2 * (firsts + lengths))
        states = automaton[depth - 1].targets.max(initial=0) + 1 if depth else 1
        blocks = np.full(states, DEAD, np.int32)
        blocks[layer.sources[firsts]] = numbers
        layer = layer.some(joined_ranges(firsts[kept], lengths[kept]))
        layers.append(replace(layer, sources=blocks[layer.sources]))
    return layers[::-1]


def _with_whole_ranges(layer: SparseLayer) -> SparseLayer:
    """Join the transitions that touch and do the same."""
    continues = layer.starts[1:] == layer.stops[:-1]
    for column in (layer.sources, layer.targets, layer.costs):
        continues &= column[1:] == column[:-1]
    if not continues.any():
        return layer
    return replace(layer.some(np.append(True, ~continues)), stops=layer.stops[np.append(~continues, True)])


def with_verdict(automaton: SparseAutomaton, variable: int, rank: Rank, store: Formulas) -> SparseAutomaton:
    """An automaton that reads a Boolean `variable` last, and accepts if that says whether the reduced one does.

    What the reduced one rules out leads to one more state in each cut.
    """
    layers = []
    states = 1
    for layer in automaton:
        spend_on(store, 2 * len(layer.targets))
        failed = int(layer.targets.max(initial=-1)) + 1
        starts = layer.keys(layer.starts)
        stops = layer.keys(layer.stops)
        bounds = np.sort(np.concatenate([starts, stops, np.arange(states + 1) * layer.size]), kind="stable")
        bounds = bounds[run_starts(bounds)]
        targets = np.full(len(bounds) - 1, failed, np.int32)
        targets[bounds.searchsorted(starts)] = layer.targets
        sources, values = np.divmod(bounds[:-1], layer.size)
        complete = SparseLayer.on_values(layer.variable, layer.rank, layer.size, sources, values, targets)
        layers.append(replace(complete, stops=values + np.diff(bounds)))
        states = failed + 1
    sources = np.arange(states)
    verdicts = (sources < states - 1).astype(np.int64)
    return [*layers, SparseLayer.on_values(variable, rank, 2, sources, verdicts, np.zeros(states, np.int32))]


def sparse_product(automata: Sequence[SparseAutomaton], store: Formulas) -> SparseAutomaton:
    """The reduced automaton that accepts what all of them accept, and pays all their costs."""
    if len(automata) == 1:
        return automata[0]
    readers: dict[Rank, list[tuple[int, SparseLayer]]] = defaultdict(list)
    for number, automaton in enumerate(automata):
        for layer in automaton:
            readers[layer.rank].append((number, layer))
    layers = []
    count = 1
    states: dict[int, np.ndarray] = {}  # of each automaton that is under way, for each state of the product
    for rank in sorted(readers):
        like = readers[rank][0][1]
        sources = np.arange(count)
        zeros = np.zeros(count, np.int64)
        found = SparseLayer(like.variable, rank, like.size, sources, zeros, zeros + like.size, zeros, zeros)
        moved: dict[int, np.ndarray] = {}
        for number, layer in readers[rank]:
            own = states.pop(number, zeros)[found.sources]
            found, before, taken = _overlaps(found, own, layer, store)
            moved = {other: targets[before] for other, targets in moved.items()}
            if layer is not automata[number][-1]:
                moved[number] = layer.targets[taken]
        moved |= {other: some[found.sources] for other, some in states.items()}
        store.spend(len(found.sources) * len(moved) // (4 * MOVES_PER_STEP))
        numbers, firsts = distinct_rows(np.column_stack(list(moved.values()) or [found.targets]))
        layers.append(replace(found, targets=numbers.astype(np.int32)))
        states = {other: some[firsts] for other, some in moved.items()}
        count = len(firsts)
    return reduced(layers, store)


def _overlaps(
    found: SparseLayer, own: np.ndarray, layer: SparseLayer, store: Formulas
) -> tuple[SparseLayer, np.ndarray, np.ndarray]:
    """Cut each transition of `found` into its overlaps with those of `layer` from the state in `own`.

    Also gives, for each overlap, the transition of `found` and that of `layer`.
    """
    offsets = own.astype(np.int64) * layer.size
    firsts = layer.keys(layer.stops).searchsorted(offsets + found.starts, "right")
    counts = layer.keys(layer.starts).searchsorted(offsets + found.stops) - firsts
    spend_on(store, max(int(counts.sum()), len(counts)))
    before = np.arange(len(counts)).repeat(counts)
    taken = joined_ranges(firsts, counts)
    found = found.some(before)
    costs = found.costs
    if layer.costs.any():
        pairs = np.column_stack([costs, layer.costs[taken]])
        numbers, distinct = distinct_rows(pairs)
        store.spend(4 * len(distinct))
        costs = np.array([store.joined_bundle(pair) for pair in pairs[distinct].tolist()], np.int32)[numbers]
    starts = np.maximum(found.starts, layer.starts[taken])
    return replace(found, starts=starts, stops=np.minimum(found.stops, layer.stops[taken]), costs=costs), before, taken


def backward(leaves: LeafNodes, automaton: SparseAutomaton) -> int:
    """The circuit node of a reduced automaton. A state's node is the weight of all the ways on from it."""
    if not len(automaton[0].sources):
        return ZERO
    nodes = np.array([ONE])
    for layer in reversed(automaton):
        factors = _factors(leaves, layer)
        following = nodes[layer.targets]
        firsts = run_starts(layer.sources)
        lengths = np.diff(firsts, append=len(factors))
        # A product with ONE needs no node. The other operand is the larger number.
        nodes = np.maximum(factors[firsts], following[firsts])
        is_new = (lengths > 1) | (np.minimum(factors[firsts], following[firsts]) != ONE)
        terms = np.column_stack([factors, following])[is_new.repeat(lengths)]
        nodes[is_new] = leaves.builder.sums(terms, lengths[is_new].cumsum() - lengths[is_new])
    return int(nodes[0])


def _factors(leaves: LeafNodes, layer: SparseLayer) -> np.ndarray:
    """The node of each transition's values, times its costs."""
    builder = leaves.builder
    numbers, firsts = distinct_rows(np.column_stack([layer.starts.astype(np.int64) << 32 | layer.stops, layer.costs]))
    distinct = layer.some(firsts)
    factors = np.full(len(firsts), ONE)
    # All the values of a condition weigh one together.
    weighed = (distinct.stops - distinct.starts < layer.size) | (layer.variable not in leaves.lowering.conditions)
    if weighed.any():
        singles = np.array([leaves.values(layer.variable, [value]) for value in range(layer.size)])
        factors[weighed] = _range_sums(builder, singles, distinct.starts[weighed], distinct.stops[weighed])
    for at in np.flatnonzero(distinct.costs).tolist():
        factors[at] = builder.times(int(factors[at]), leaves.bundle(int(distinct.costs[at])))
    return factors[numbers]


def _range_sums(builder: CircuitBuilder, nodes: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The sum of `nodes[start:stop]` for each range, from the O(log n) nodes of a segment tree that cover it."""
    count = len(starts)
    owners = np.arange(count)
    pieces = []
    while len(owners):
        for is_odd, at in ((starts % 2 == 1, starts), (stops % 2 == 1, stops - 1)):
            pieces.append(np.column_stack([owners[is_odd], nodes[at[is_odd]]]))
        starts = (starts + 1) // 2
        stops = stops // 2
        is_left = starts < stops
        owners = owners[is_left]
        starts = starts[is_left]
        stops = stops[is_left]
        if len(owners):
            paired = len(nodes) // 2 * 2
            nodes = _sums(builder, nodes[:paired], np.arange(0, paired, 2))
    owned = np.concatenate(pieces)
    owned = owned[owned[:, 0].argsort(kind="stable")]
    return _sums(builder, owned[:, 1], run_starts(owned[:, 0]))


def _sums(builder: CircuitBuilder, nodes: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """The sum of each run of `nodes`. A run of one is its own sum."""
    lengths = np.diff(firsts, append=len(nodes))
    several = lengths > 1
    addends = nodes[several.repeat(lengths)]
    terms = np.column_stack([np.full(len(addends), ONE), addends])
    sums = nodes[firsts]
    sums[several] = builder.sums(terms, lengths[several].cumsum() - lengths[several])
    return sums
