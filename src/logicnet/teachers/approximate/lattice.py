"""Dynamic programming over a factor graph's sites, which keeps a random few of the states when there are too many.

A node stands for all the ways to assign the sites so far that leave the factors in the same states. Past a width,
nodes are kept without replacement, and each is reweighted by its chance of being kept (Fearnhead and Clifford,
2003). So the estimate of Z is unbiased, and exact if no node was dropped.
"""

import math
from typing import NamedTuple

import numpy as np

from logicnet._numba import helper, inner, kernel
from logicnet.teachers.approximate.kernel_utils import scrambled, uniform, with_room
from logicnet.teachers.approximate.sweep_layout import SweepLayout

# If a node's children would leave this many survivors on average, they leave exactly one. Resampling over every
# small difference of weight would soon make all the nodes descend from one.
WINDOW_LOW, WINDOW_HIGH = 0.4, 1.7
MOST_MOVES = 1 << 24  # the nodes times the values of one site
GUIDES = 4  # a constant, so that loops over them compile to vector instructions
EDGE_STEPS = 40  # what hashing, weighing and storing an edge cost, in steps of one table look-up


class Lattice(NamedTuple):
    """The nodes that were kept, and the edges between them, site by site. Node 0 is the start, and the last the end."""

    keys: np.ndarray  # [nodes x words]
    edge_start: np.ndarray  # for each site. Within a site, edges are sorted by source
    source: np.ndarray
    value: np.ndarray
    target: np.ndarray
    share: np.ndarray  # an edge's part of its target's weight


class Frontier(NamedTuple):
    """The nodes between two sites."""

    keys: np.ndarray  # [nodes, words]
    log_weights: np.ndarray  # of all the ways to reach a node
    outlooks: np.ndarray  # [nodes, guides]: guesses at the log weight of all the ways to go on


@helper()
def _weigh_moves(layout: SweepLayout, site: int, gains: np.ndarray, frontier: Frontier) -> tuple[np.ndarray, int]:
    """The log weight of each node with each value of the site, [nodes, values], and how many are possible."""
    size = layout.graph.site_size[site]
    keys, log_weights = frontier.keys, frontier.log_weights
    weights = np.empty((len(keys), size))
    for node in range(len(keys)):
        for value in range(size):
            weights[node, value] = log_weights[node]
    for visit in range(layout.visit_start[site], layout.visit_start[site + 1]):
        layer = layout.visits[visit]
        word, shift, mask = layout.layer_word[layer], layout.layer_shift[layer], layout.layer_mask[layer]
        first_move = layout.move_start[layer]
        for node in range(len(keys)):
            move = first_move + (keys[node, word] >> shift & mask) * size
            for value in range(size):
                weights[node, value] += gains[move + value]
    possible = 0
    for node in range(len(keys)):
        for value in range(size):
            possible += weights[node, value] > -np.inf
    return weights, possible


@helper()
def _follow_moves(
    layout: SweepLayout, site: int, outlook: np.ndarray, frontier: Frontier, weights: np.ndarray, possible: int
) -> tuple[Frontier, np.ndarray, np.ndarray]:
    """A node for each possible move, with its source and its value."""
    size = weights.shape[1]
    source = np.empty(possible + 1, np.int32)
    value_of = np.empty(possible + 1, np.int32)
    edge = 0
    for node in range(len(weights)):
        for value in range(size):
            source[edge] = node
            value_of[edge] = value
            edge += weights[node, value] > -np.inf
    old_keys, old_outlooks = frontier.keys, frontier.outlooks
    keys = np.empty((possible, layout.words), np.int64)
    log_weights = np.empty(possible)
    outlooks = np.empty((possible, GUIDES))
    for edge in range(possible):
        log_weights[edge] = weights[source[edge], value_of[edge]]
        for word in range(layout.words):
            keys[edge, word] = old_keys[source[edge], word]
        for guide in range(GUIDES):
            outlooks[edge, guide] = old_outlooks[source[edge], guide]
    move_target, move_state = layout.move_target, layout.move_state
    for visit in range(layout.visit_start[site], layout.visit_start[site + 1]):
        layer = layout.visits[visit]
        word, shift, mask = layout.layer_word[layer], layout.layer_shift[layer], layout.layer_mask[layer]
        if mask == 0:
            continue
        first_move, first_state = layout.move_start[layer], layout.state_start[layer]
        for edge in range(possible):
            state = keys[edge, word] >> shift & mask
            move = first_move + state * size + value_of[edge]
            keys[edge, word] ^= (state ^ move_target[move]) << shift
            for guide in range(GUIDES):
                outlooks[edge, guide] += outlook[move_state[move], guide] - outlook[first_state + state, guide]
    return Frontier(keys, log_weights, outlooks), source[:possible], value_of[:possible]


@helper()
def _merge(moved: Frontier, source: np.ndarray) -> tuple[Frontier, np.ndarray, np.ndarray, np.ndarray]:
    """Add up the nodes that have equal keys, moving them to the front of the same arrays.

    Returns:
        The merged nodes; the source of the first edge into each; and each edge's target and share.
    """
    keys, outlooks = moved.keys, moved.outlooks
    edges, words = keys.shape
    cells = 4
    while cells < 2 * edges:
        cells *= 2
    node_in = np.full(cells, -1, np.int32)
    target = np.empty(edges, np.int32)
    parent = np.empty(edges, np.int32)
    log_weights = np.empty(edges)
    nodes = 0
    for edge in range(edges):
        hashed = np.int64(0)
        for word in range(words):
            hashed = np.int64(scrambled(hashed ^ keys[edge, word]))
        cell = hashed & (cells - 1)
        while node_in[cell] >= 0:
            equal = True
            for word in range(words):
                equal &= keys[node_in[cell], word] == keys[edge, word]
            if equal:
                break
            cell = (cell + 1) & (cells - 1)
        if node_in[cell] < 0:
            for word in range(words):
                keys[nodes, word] = keys[edge, word]
            for guide in range(GUIDES):
                outlooks[nodes, guide] = outlooks[edge, guide]
            parent[nodes] = source[edge]
            log_weights[nodes] = -np.inf
            node_in[cell] = nodes
            nodes += 1
        target[edge] = node_in[cell]
        log_weights[target[edge]] = max(log_weights[target[edge]], moved.log_weights[edge])
    share = np.ones(edges)
    totals = np.zeros(nodes)
    for edge in range(edges):
        if moved.log_weights[edge] < log_weights[target[edge]]:
            share[edge] = math.exp(moved.log_weights[edge] - log_weights[target[edge]])
        totals[target[edge]] += share[edge]
    for edge in range(edges):
        share[edge] /= totals[target[edge]]
    for node in range(nodes):
        if totals[node] > 1:
            log_weights[node] += math.log(totals[node])
    return Frontier(keys[:nodes], log_weights[:nodes], outlooks[:nodes]), parent[:nodes], target, share


@inner
def _rough_exp(x: float) -> float:
    """About exp(x) for x <= 0, and never zero. Chances need not be exact, and unlike `math.exp` this vectorises."""
    power = 1 + max(x, -400.0) / 1024
    for _ in range(10):
        power *= power
    return power


@helper()
def _chances(frontier: Frontier, trust: np.ndarray, width: int) -> np.ndarray:
    """Each node's chance of being kept: its probability under a mixture of the guides, scaled up and cut off at one.

    A mixture keeps what any one guide believes in, so one that is sure of the wrong mode loses no other.
    """
    nodes = len(frontier.log_weights)
    log_weights, outlooks = frontier.log_weights, frontier.outlooks
    masses = np.zeros(nodes)
    scores = np.empty(nodes)
    for guide in range(GUIDES):
        top = -np.inf
        for node in range(nodes):
            scores[node] = log_weights[node] + outlooks[node, guide]
            top = max(top, scores[node])
        for node in range(nodes):
            scores[node] = _rough_exp(scores[node] - top)
        total = 0.0
        for node in range(nodes):
            total += scores[node]
        for node in range(nodes):
            masses[node] += scores[node] * (trust[guide] / total)
    # Find the cut at which the chances add up to the width. It only falls, and stops when no more nodes pass it.
    cut = np.inf
    certain_before = -1
    while True:
        certain = 0
        light = 0.0
        for mass in masses:
            certain += int(mass >= cut)
            light += mass if mass < cut else 0.0
        if certain == certain_before or certain >= width:
            break
        certain_before = certain
        cut = light / (width - certain)
    for node in range(nodes):
        masses[node] = min(masses[node] / cut, 1.0)
    return masses


@inner
def _duel(
    first: int, first_chance: float, second: int, second_chance: float, kept: np.ndarray, stream: np.ndarray
) -> tuple[int, float]:
    """Keep or drop one of two nodes, and give the other with its new chance. Both keep their chances on average."""
    total = first_chance + second_chance
    if total < 1:
        if uniform(stream) * total < first_chance:
            return first, total
        return second, total
    if uniform(stream) * (2 - total) < 1 - second_chance:
        kept[first] = True
        return second, total - 1
    kept[second] = True
    return first, total - 1


@helper()
def _choose(chances: np.ndarray, parent: np.ndarray, stream: np.ndarray) -> np.ndarray:
    """Which nodes are kept, by pivotal sampling (Deville and Tillé, 1998): siblings first, and then their families.

    `chances` is updated to the chances that were used.
    """
    kept = np.zeros(len(chances), np.bool_)
    waiting = 0
    waiting_chance = 0.0
    first = 0
    while first < len(chances):
        end = first
        expected = 0.0
        while end < len(chances) and parent[end] == parent[first]:
            if chances[end] < 1:
                expected += chances[end]
            end += 1
        scale = 1 / expected if WINDOW_LOW < expected < WINDOW_HIGH else 1.0
        sibling = first
        sibling_chance = 0.0
        for node in range(first, end):
            if chances[node] >= 1:
                kept[node] = True
                continue
            chances[node] = min(chances[node] * scale, 1.0)
            sibling, sibling_chance = _duel(sibling, sibling_chance, node, chances[node], kept, stream)
        if sibling_chance > 0:
            waiting, waiting_chance = _duel(waiting, waiting_chance, sibling, sibling_chance, kept, stream)
        first = end
    if uniform(stream) < waiting_chance:
        kept[waiting] = True
    return kept


@helper()
def _thin(
    frontier: Frontier, parent: np.ndarray, trust: np.ndarray, width: int, stream: np.ndarray
) -> tuple[Frontier, np.ndarray]:
    """About `width` of the nodes, reweighted, and each node's new number or -1."""
    keys, log_weights, outlooks = frontier
    chances = _chances(frontier, trust, width)
    kept = _choose(chances, parent, stream)
    numbers = np.full(len(kept), -1)
    count = 0
    for node in range(len(kept)):
        if not kept[node]:
            continue
        for word in range(keys.shape[1]):
            keys[count, word] = keys[node, word]
        for guide in range(GUIDES):
            outlooks[count, guide] = outlooks[node, guide]
        log_weights[count] = log_weights[node] - math.log(chances[node])
        numbers[node] = count
        count += 1
    return Frontier(keys[:count], log_weights[:count], outlooks[:count]), numbers


@kernel(error_model="numpy")
def sweep(
    layout: SweepLayout, gains: np.ndarray, outlook: np.ndarray, trust: np.ndarray, width: int, seed: int
) -> tuple[float, int, Lattice]:
    """Read every site in order.

    Args:
        layout: The factor graph.
        gains: The log weight of each move.
        outlook: [states + 1, guides]: guesses at the log weight ahead of each state, and then a row of zeros.
        trust: Each guide's share of the mixture. If it is empty, no node may be dropped.
        width: About how many nodes are kept after each site.
        seed: Of the random choices.

    Returns:
        log Z, which is NaN if nodes would have had to be dropped and might not be; the steps of work; and the
        lattice, which is whole only if log Z is finite.
    """
    sites, words = len(layout.graph.site_size), layout.words
    stream = np.full(1, seed)
    frontier = Frontier(np.zeros((1, words), np.int64), np.zeros(1), np.zeros((1, GUIDES)))
    room = sites * min(width, 4096) + 1
    keys = np.empty(room * words, np.int64)
    keys[:words] = 0
    edge_start = np.zeros(sites + 1, np.int64)
    sources, values, targets = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room, np.int32)
    shares = np.empty(room)
    nodes = 1
    edges = 0
    steps = 0
    log_z = np.nan
    for site in range(sites):
        moves = len(frontier.keys) * layout.graph.site_size[site]
        if len(trust) == 0 and max(moves, edges) > MOST_MOVES:
            break
        weights, possible = _weigh_moves(layout, site, gains, frontier)
        visits = layout.visit_start[site + 1] - layout.visit_start[site]
        steps += moves * (visits + 1) // 2 + possible * (EDGE_STEPS + 3 * visits + 3 * words)
        first_source = nodes - len(frontier.keys)
        moved, source, value = _follow_moves(layout, site, outlook, frontier, weights, possible)
        frontier, parent, target, share = _merge(moved, source)
        if len(frontier.keys) <= width:
            numbers = np.arange(len(frontier.keys))
        elif len(trust):
            frontier, numbers = _thin(frontier, parent, trust, width, stream)
        else:
            break
        if len(frontier.keys) == 0:
            log_z = -np.inf
            break
        keys = with_room(keys, (nodes + len(frontier.keys)) * words)
        for node in range(len(frontier.keys)):
            for word in range(words):
                keys[(nodes + node) * words + word] = frontier.keys[node, word]
        sources = with_room(sources, edges + possible)
        values = with_room(values, edges + possible)
        targets = with_room(targets, edges + possible)
        shares = with_room(shares, edges + possible)
        for edge in range(possible):
            sources[edges] = first_source + source[edge]
            values[edges] = value[edge]
            targets[edges] = nodes + numbers[target[edge]]
            shares[edges] = share[edge]
            edges += numbers[target[edge]] >= 0
        nodes += len(frontier.keys)
        edge_start[site + 1] = edges
        if site == sites - 1:
            log_z = frontier.log_weights[0]
    lattice = Lattice(keys[: nodes * words], edge_start, sources, values, targets, shares)
    return log_z, steps, lattice
