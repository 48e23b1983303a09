"""How a factor graph is laid out to be read one site at a time, and in which order its sites are best read."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from logicnet.teachers.approximate.factor_graph import (
    BUNDLE,
    SOURCE,
    SOURCES,
    TARGET,
    VALUE,
    VALUES,
    FactorGraph,
    bit_widths,
    segments,
    starts,
)

WORD_BITS = 63


class SweepLayout(NamedTuple):
    """A factor graph whose sites have no weights of their own, with the indices that its kernels need.

    A key holds the states of all the factors that are part-way read, as bit fields in a few 64-bit words. A move is
    a state and a value of one layer, at `move_start[layer] + state * values + value`.
    """

    graph: FactorGraph
    visit_start: np.ndarray  # into `visits`, for each site
    visits: np.ndarray  # the layers that read each site
    value_start: np.ndarray  # numbers the values of all the sites
    message_start: np.ndarray  # numbers the values of all the layers
    state_start: np.ndarray  # numbers the states before all the layers
    edge_start: np.ndarray  # numbers the edges of all the layers
    move_start: np.ndarray
    move_target: np.ndarray  # the state that a move leads to, within its layer
    move_state: np.ndarray  # the same by `state_start`; -1 after a factor's last layer
    move_slot: np.ndarray  # where its log weight is; -1 if the move is not allowed
    layer_word: np.ndarray
    layer_shift: np.ndarray
    layer_mask: np.ndarray
    words: int


def count_moves(graph: FactorGraph) -> np.ndarray:
    """The number of moves of each layer."""
    shapes = graph.table_shape[graph.layer_table]
    return shapes[:, SOURCES] * shapes[:, VALUES]


def lay_out(graph: FactorGraph) -> SweepLayout:
    """The layout of a graph in which every site is read by some factor."""
    shapes = graph.table_shape[graph.layer_table]
    edge_counts = np.diff(graph.table_start)[graph.layer_table]
    state_start = starts(shapes[:, SOURCES])
    move_start = starts(count_moves(graph))

    layer, place = segments(edge_counts)
    edges = graph.edges[graph.table_start[graph.layer_table[layer]] + place]
    moves = move_start[layer] + edges[:, SOURCE] * shapes[layer, VALUES] + edges[:, VALUE]
    is_last = np.zeros(len(shapes), bool)
    is_last[graph.factor_start[1:] - 1] = True
    move_target, move_state, move_slot = np.full((3, move_start[-1]), -1, np.int32)
    move_target[moves] = edges[:, TARGET]
    move_state[moves] = np.where(is_last[layer], -1, state_start[layer + 1] + edges[:, TARGET])
    move_slot[moves] = graph.layer_offset[layer] + edges[:, BUNDLE]

    bits = bit_widths(np.maximum.reduceat(shapes[:, SOURCES], graph.factor_start[:-1]))
    word, shift = _bit_fields(graph, bits)
    factor = graph.layer_factor
    return SweepLayout(
        graph,
        starts(np.bincount(graph.layer_site, minlength=len(graph.site_size))),
        np.argsort(graph.layer_site, kind="stable"),
        starts(graph.site_size),
        starts(shapes[:, VALUES]),
        state_start,
        starts(edge_counts),
        move_start,
        move_target,
        move_state,
        move_slot,
        word[factor],
        shift[factor],
        (1 << bits[factor]) - 1,
        int(word.max()) + 1,
    )


def _bit_fields(graph: FactorGraph, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The word and the shift of each factor's state. A field is used again once its factor has been read."""
    first_site = graph.layer_site[graph.factor_start[:-1]].tolist()
    last_site = graph.layer_site[graph.factor_start[1:] - 1].tolist()
    events = []
    for factor in np.flatnonzero(bits).tolist():
        events += [(first_site[factor], False, factor), (last_site[factor], True, factor)]
    places = [0] * len(bits)
    free: dict[int, list[int]] = defaultdict(list)
    used = 0
    for _, finished, factor in sorted(events):
        width = int(bits[factor])
        if finished:
            free[width].append(places[factor])
        elif free[width]:
            places[factor] = free[width].pop()
        else:
            if used % WORD_BITS + width > WORD_BITS:
                used += -used % WORD_BITS
            places[factor] = used
            used += width
    return np.divmod(np.array(places, np.int64), WORD_BITS)


def narrow_order(count: int, scope_start: np.ndarray, scope: np.ndarray) -> np.ndarray:
    """An order of variables 0 to `count` - 1 that keeps few of them waiting for a constraint to be finished.

    It is the order as given, unless reverse Cuthill-McKee does clearly better. No scope may be empty.

    >>> narrow_order(6, np.array([0, 2, 4, 6]), np.array([0, 3, 1, 4, 2, 5])).reshape(3, 2).sum(1).tolist()
    [7, 5, 3]
    """
    constraint = segments(np.diff(scope_start))[0]
    nodes = count + len(scope_start) - 1
    incidence = coo_array((np.ones(len(scope)), (scope, count + constraint)), (nodes, nodes)).tocsr()
    banded = reverse_cuthill_mckee(incidence)
    banded = banded[banded < count].astype(np.int64)

    def waiting(order: np.ndarray) -> int:
        place = np.argsort(order)
        finished = np.maximum.reduceat(place[scope], scope_start[:-1])
        released = place.copy()
        np.maximum.at(released, scope, finished[constraint])
        return int((released - place).sum())

    given = np.arange(count)
    if waiting(banded) < 0.75 * waiting(given):
        return banded
    return given
