"""Belief propagation over a factor graph's automata, to guess how much weight lies ahead of each state.

The guesses only steer the lattice (as in Lindsten, Helske and Vihola, 2018), so a poor one costs time and not
accuracy. A zero is no guess, however: it is arc consistency, and the floors below keep what is possible above it.
"""

import math

import numpy as np

from logicnet._numba import inner, kernel
from logicnet.teachers.approximate.factor_graph import BUNDLE, SOURCE, TARGET, VALUE, FactorGraph
from logicnet.teachers.approximate.sweep_layout import SweepLayout

FLOOR = 1e-60  # a product of four such numbers is still a float
SETTLED = 0.02  # the change in a log message below which it counts as still
DAMPING = 0.25
# Sweeps stop after this many visits to an edge, but within these bounds.
EDGE_VISITS, FEWEST_SWEEPS, MOST_SWEEPS = 500_000, 6, 100


def outlooks(layout: SweepLayout, values: np.ndarray) -> np.ndarray:
    """Three guesses at the log weight of what can follow each state, [states, 3].

    Around loops, plain propagation settles on one mode and is sure of it. So the first guess comes from
    tree-reweighted propagation (Wainwright, Jaakkola and Willsky, 2005), which weighs the modes fairly but blurs
    them. The second is plain propagation started from there, and the third is started from the opposite beliefs.
    """
    graph = layout.graph
    ties = len(graph.layer_site) - (len(graph.factor_start) - 1)
    # About the share of the factors that a spanning tree holds.
    tree_share = min(len(graph.site_size) / max(ties, 1), 1.0)
    sweeps = int(np.clip(EDGE_VISITS // layout.edge_start[-1], FEWEST_SWEEPS, MOST_SWEEPS))
    messages = np.zeros(layout.message_start[-1])
    blurred = propagate(layout, values, messages, tree_share, sweeps)
    plain = propagate(layout, values, messages, 1.0, sweeps)
    opposite = propagate(layout, values, -messages, 1.0, sweeps)
    return np.stack([plain, blurred, opposite], 1)


@inner
def _rescale(numbers: np.ndarray, start: int, stop: int) -> None:
    """Divide by the largest, and raise what is above zero to the floor."""
    top = 1e-300
    for i in range(start, stop):
        top = max(top, numbers[i])
    for i in range(start, stop):
        if numbers[i] > 0:
            numbers[i] = max(numbers[i] / top, FLOOR)


@inner
def _exponentiate(logs: np.ndarray, start: int, stop: int) -> None:
    """Replace logarithms by their numbers, as `_rescale` leaves them."""
    top = -np.inf
    for i in range(start, stop):
        top = max(top, logs[i])
    for i in range(start, stop):
        logs[i] = max(math.exp(logs[i] - top), FLOOR) if logs[i] > -np.inf else 0.0


@inner
def _look_ahead(
    layout: SweepLayout, layer: int, last: bool, gains: np.ndarray, cavity: np.ndarray, futures: np.ndarray
) -> None:
    """The weight of what can follow each state before a layer, from that of the states after it."""
    graph: FactorGraph = layout.graph
    here, there = layout.state_start[layer], layout.state_start[layer + 1]
    first_edge = graph.table_start[graph.layer_table[layer]] - layout.edge_start[layer]
    for state in range(here, there):
        futures[state] = 0.0
    for i in range(layout.edge_start[layer], layout.edge_start[layer + 1]):
        edge = first_edge + i
        term = gains[i] * cavity[layout.message_start[layer] + graph.edges[edge, VALUE]]
        if not last:
            term *= futures[there + graph.edges[edge, TARGET]]
        futures[here + graph.edges[edge, SOURCE]] += term
    _rescale(futures, here, there)


@inner
def _look_back(
    layout: SweepLayout,
    layer: int,
    last: bool,
    gains: np.ndarray,
    cavity: np.ndarray,
    futures: np.ndarray,
    pasts: np.ndarray,
    fresh: np.ndarray,
) -> None:
    """The weight of what leads to each state after a layer, and in `fresh` the layer's message to its site."""
    graph: FactorGraph = layout.graph
    here, there = layout.state_start[layer], layout.state_start[layer + 1]
    after = there if last else layout.state_start[layer + 2]
    first_edge = graph.table_start[graph.layer_table[layer]] - layout.edge_start[layer]
    for state in range(there, after):
        pasts[state] = 0.0
    for value in range(layout.message_start[layer], layout.message_start[layer + 1]):
        fresh[value] = 0.0
    for i in range(layout.edge_start[layer], layout.edge_start[layer + 1]):
        edge = first_edge + i
        value = layout.message_start[layer] + graph.edges[edge, VALUE]
        term = gains[i] * pasts[here + graph.edges[edge, SOURCE]]
        if not last:
            pasts[there + graph.edges[edge, TARGET]] += term * cavity[value]
            term *= futures[there + graph.edges[edge, TARGET]]
        fresh[value] += term
    _rescale(pasts, there, after)
    _rescale(fresh, layout.message_start[layer], layout.message_start[layer + 1])


@kernel(error_model="numpy")
def propagate(layout: SweepLayout, values: np.ndarray, messages: np.ndarray, share: float, sweeps: int) -> np.ndarray:
    """Pass messages, starting from `messages`, which are logarithms and are updated in place.

    Each factor on several sites counts for `share` of itself at 1 / `share` times its weight. One is plain belief
    propagation.

    Returns:
        The log weight of what can follow each state, where the best state of each layer has 0.
    """
    graph = layout.graph
    factors = len(graph.factor_start) - 1
    shares = np.ones(len(graph.layer_site))
    for factor in range(factors):
        if graph.factor_start[factor + 1] - graph.factor_start[factor] > 1:
            shares[graph.factor_start[factor] : graph.factor_start[factor + 1]] = share
    gains = np.empty(layout.edge_start[-1])
    beliefs = np.zeros(layout.value_start[-1])
    for layer, table in enumerate(graph.layer_table):
        for i in range(layout.edge_start[layer], layout.edge_start[layer + 1]):
            bundle = graph.edges[graph.table_start[table] + i - layout.edge_start[layer], BUNDLE]
            gains[i] = values[graph.layer_offset[layer] + bundle] / shares[layer]
        _exponentiate(gains, layout.edge_start[layer], layout.edge_start[layer + 1])
        site = graph.layer_site[layer]
        for value in range(graph.site_size[site]):
            beliefs[layout.value_start[site] + value] += shares[layer] * messages[layout.message_start[layer] + value]
    cavity = np.empty(len(messages))
    fresh = np.empty(len(messages))
    futures = np.empty(layout.state_start[-1])
    pasts = np.ones(layout.state_start[-1])
    for sweep in range(sweeps):
        largest_change = 0.0
        for turn in range(factors):
            factor = factors - 1 - turn if sweep % 2 else turn
            first, last = graph.factor_start[factor], graph.factor_start[factor + 1] - 1
            for layer in range(last, first - 1, -1):
                to_belief = layout.value_start[graph.layer_site[layer]] - layout.message_start[layer]
                for i in range(layout.message_start[layer], layout.message_start[layer + 1]):
                    cavity[i] = beliefs[to_belief + i] - messages[i]
                _exponentiate(cavity, layout.message_start[layer], layout.message_start[layer + 1])
                _look_ahead(layout, layer, layer == last, gains, cavity, futures)
            for layer in range(first, last + 1):
                _look_back(layout, layer, layer == last, gains, cavity, futures, pasts, fresh)
                to_belief = layout.value_start[graph.layer_site[layer]] - layout.message_start[layer]
                for i in range(layout.message_start[layer], layout.message_start[layer + 1]):
                    if fresh[i] == 0:
                        beliefs[to_belief + i] = -np.inf
                        continue
                    change = math.log(fresh[i]) - messages[i]
                    largest_change = max(largest_change, abs(change))
                    if sweep and first < last:
                        change *= 1 - DAMPING
                    messages[i] += change
                    beliefs[to_belief + i] += shares[layer] * change
        if largest_change < SETTLED and sweep:
            break
    for layer in range(len(shares)):
        for state in range(layout.state_start[layer], layout.state_start[layer + 1]):
            futures[state] = shares[layer] * math.log(futures[state])
    return futures
