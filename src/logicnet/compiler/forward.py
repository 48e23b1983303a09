"""An automaton as circuit nodes: the forward algorithm, with a node for the weight of each state."""

import numpy as np

from logicnet.compiler.arrays import distinct_rows, distinct_segments, joined_ranges, run_starts
from logicnet.compiler.automaton import DEAD, Automaton, Layer
from logicnet.compiler.builder import ONE, ZERO, CircuitBuilder
from logicnet.compiler.leaves import LeafNodes


def forward(leaves: LeafNodes, automaton: Automaton, weights: np.ndarray) -> np.ndarray:
    """The node of each state after the last layer, from the node of each state before the first."""
    counts = [len(layer.targets) for layer in automaton.layers[1:]] + [len(automaton.endings)]
    for layer, count in zip(automaton.layers, counts, strict=True):
        weights = _step(leaves, layer, weights, count)
    return weights


def _step(leaves: LeafNodes, layer: Layer, weights: np.ndarray, count: int) -> np.ndarray:
    """A state's weight is the sum over the transitions into it of source x literal x costs.

    Sources are summed before they meet a literal, equal sums are shared, and values with the same sum of sources share
    one term. In BIO every tag but an I- tag follows all states, so a position costs O(tags) terms, not O(tags²).
    """
    builder = leaves.builder
    following = np.full(count, ZERO, np.int64)
    # Column by column, so that a stable sort by target and bundle leaves the columns and then the sources in order.
    columns, sources = np.nonzero(layer.targets.T != DEAD)
    if not len(sources):
        return following
    arrivals = layer.targets[sources, columns].astype(np.int64) << 32 | layer.costs[sources, columns]
    order = arrivals.argsort(kind="stable")
    arrivals = arrivals[order]
    columns = columns[order]
    starts = run_starts(arrivals, columns)
    incoming = _shared_sums(builder, weights[sources[order]], starts)
    arrivals = arrivals[starts]
    columns = columns[starts]

    # Each term is an arrival and a sum of sources, with the set of columns that it stands for.
    if len(run_starts(arrivals)) < len(arrivals):
        numbers, _ = distinct_rows(np.column_stack([arrivals, incoming]))
        order = numbers.argsort(kind="stable")
        starts = run_starts(numbers[order])
        columns = columns[order]
        arrivals = arrivals[order[starts]]
        incoming = incoming[order[starts]]
    else:
        starts = np.arange(len(arrivals))
    literals = _literal_sums(leaves, layer, columns, starts)
    factors = _with_costs(leaves, literals, arrivals & 0xFFFFFFFF)

    targets = arrivals >> 32
    starts = run_starts(targets)
    following[targets[starts]] = builder.sums(np.column_stack([factors, incoming]), starts)
    return following


def _shared_sums(builder: CircuitBuilder, nodes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The sum of each run of `nodes`. Equal runs get the same node."""
    lengths = np.diff(starts, append=len(nodes))
    sums = nodes[starts]
    several = np.flatnonzero(lengths > 1)
    if len(several):
        numbers, firsts = distinct_segments(nodes, starts[several], starts[several] + lengths[several])
        kept = several[firsts]
        addends = nodes[joined_ranges(starts[kept], lengths[kept])]
        terms = np.column_stack([np.full(len(addends), ONE), addends])
        sums[several] = builder.sums(terms, lengths[kept].cumsum() - lengths[kept])[numbers]
    return sums


def _literal_sums(leaves: LeafNodes, layer: Layer, columns: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each run of `columns`, the total weight of the values in those columns."""
    numbers, firsts = distinct_segments(columns, starts, np.append(starts[1:], len(columns)))
    by_column = layer.column.argsort(kind="stable")
    values_of = [values.tolist() for values in np.split(by_column, run_starts(layer.column[by_column])[1:])]
    bounds = np.append(starts, len(columns))
    nodes = []
    for first in firsts.tolist():
        chosen = columns[bounds[first] : bounds[first + 1]].tolist()
        nodes.append(leaves.values(layer.variable, sorted(value for column in chosen for value in values_of[column])))
    return np.array(nodes, np.int64)[numbers]


def _with_costs(leaves: LeafNodes, literals: np.ndarray, bundles: np.ndarray) -> np.ndarray:
    if not bundles.any():
        return literals
    pairs = np.column_stack([literals, bundles])
    numbers, firsts = distinct_rows(pairs)
    nodes = [leaves.builder.times(literal, leaves.bundle(bundle)) for literal, bundle in pairs[firsts].tolist()]
    return np.array(nodes, np.int64)[numbers]
