"""The loops of one reasoning step. Their cost follows the frontier, whatever the size of the graph.

A batch is a flat list of rows, each an entity that one question has met; question q owns rows
`offsets[q]:offsets[q + 1]`. A slot is one (row, move), and the slots of a row form a linked list: `heads[row]`, then
`links[slot]`, until -1. `seen` is scratch space with an item for each entity, all zero between calls.
"""

import numpy as np

from logicnet._numba import kernel
from logicnet.kbqa.graph import STAY, Adjacency

Array = np.ndarray
NEGLIGIBLE = 1e-18  # smaller gradients would only breed denormal numbers, which are very slow
SEARCH_COST = 32  # of one binary search, in steps of a plain scan
_SIMD = {"reassoc", "contract", "nsz"}


@kernel()
def count_edges(graph: Adjacency, entities: Array, caps: Array) -> int:
    """How many edges `expand` may follow."""
    total = 0
    for row in range(len(entities)):
        if caps[row]:
            total += 1
            for group in range(graph.groups[entities[row]], graph.groups[entities[row] + 1]):
                total += min(graph.edges[group + 1] - graph.edges[group], caps[row])
    return total


@kernel()
def _contains(ordered: Array, low: int, high: int, value: int) -> bool:
    """Whether `ordered[low:high]` holds `value`, by binary search."""
    end = high
    while low < high:
        middle = (low + high) // 2
        if ordered[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low < end and ordered[low] == value


@kernel()
def _choose_targets(
    graph: Adjacency, group: int, cap: int, shift: int, inside: Array, seen: Array, chosen: Array
) -> int:
    """Put up to `cap` of a group's targets in `chosen`: evenly spaced ones, or those `inside` if that is not empty."""
    start = graph.edges[group]
    size = graph.edges[group + 1] - start
    if len(inside) == 0:
        if size <= cap:
            for i in range(size):
                chosen[i] = graph.targets[start + i]
            return size
        for i in range(cap):
            chosen[i] = graph.targets[start + (shift + i * size // cap) % size]
        return cap
    found = 0
    if size <= SEARCH_COST * len(inside):
        for target in graph.targets[start : start + size]:
            if seen[target]:
                chosen[found] = target
                found += 1
    else:
        for target in inside:
            if _contains(graph.targets, start, start + size, target):
                chosen[found] = target
                found += 1
    return found


@kernel()
def expand(
    graph: Adjacency,
    moves: int,
    offsets: Array,
    entities: Array,
    caps: Array,
    closed: bool,
    shift: int,
    seen: Array,
    most: int,
) -> tuple[Array, ...]:
    """Follow up to `caps[row]` edges of each move from each row, and a self-loop if the cap is not zero.

    Each question keeps its rows, in order, and gains one for each new entity, unless `closed` confines it to those
    it has. `most` is from `count_edges`. Returns the fields of `frontier.HopEdges`. While a question is expanded,
    `seen[entity]` is one more than the entity's new row.
    """
    most_rows = len(entities) if closed else len(entities) + most
    new_offsets = np.zeros(len(offsets), np.int64)
    # For each new row.
    new_entities = np.empty(most_rows, np.int64)
    earlier = np.empty(most_rows, np.int64)
    heads = np.empty(most_rows, np.int64)
    # For each slot.
    owners = np.empty(most, np.int64)
    links = np.empty(most, np.int64)
    messages = np.empty(most, np.int64)
    # For each message.
    pairs = np.empty(most, np.int64)
    # For each edge.
    sources = np.empty(most, np.int64)
    slots = np.empty(most, np.int64)

    chosen = np.empty(most + 1, np.int64)
    message_of = np.full(moves, -1, np.int64)  # entries below `first_pair` are left over from earlier questions
    row_count = 0
    slot_count = 0
    pair_count = 0
    edge_count = 0
    for question in range(len(offsets) - 1):
        first = offsets[question]
        last = offsets[question + 1]
        first_pair = pair_count
        for row in range(first, last):
            new_entities[row_count] = entities[row]
            earlier[row_count] = row
            heads[row_count] = -1
            row_count += 1
            seen[entities[row]] = row_count
        inside = entities[first:last] if closed else entities[:0]
        for row in range(first, last):
            if not caps[row]:
                continue
            entity = entities[row]
            # The group before the entity's first stands for its self-loop.
            for group in range(graph.groups[entity] - 1, graph.groups[entity + 1]):
                if group < graph.groups[entity]:
                    move = STAY
                    chosen[0] = entity
                    found = 1
                else:
                    move = graph.moves[group]
                    found = _choose_targets(graph, group, caps[row], shift, inside, seen, chosen)
                if found and message_of[move] < first_pair:
                    message_of[move] = pair_count
                    pairs[pair_count] = question * moves + move
                    pair_count += 1
                for i in range(found):
                    if not seen[chosen[i]]:
                        new_entities[row_count] = chosen[i]
                        earlier[row_count] = -1
                        heads[row_count] = -1
                        row_count += 1
                        seen[chosen[i]] = row_count
                    target = seen[chosen[i]] - 1
                    slot = heads[target]
                    while slot >= 0 and messages[slot] != message_of[move]:
                        slot = links[slot]
                    if slot < 0:
                        slot = slot_count
                        slot_count += 1
                        owners[slot] = target
                        links[slot] = heads[target]
                        messages[slot] = message_of[move]
                        heads[target] = slot
                    sources[edge_count] = row
                    slots[edge_count] = slot
                    edge_count += 1
        for row in range(new_offsets[question], row_count):
            seen[new_entities[row]] = 0
        new_offsets[question + 1] = row_count
    return (
        new_offsets,
        new_entities[:row_count],
        earlier[:row_count],
        heads[:row_count],
        owners[:slot_count],
        links[:slot_count],
        messages[:slot_count],
        pairs[:pair_count],
        sources[:edge_count],
        slots[:edge_count],
    )


@kernel()
def find_rows(offsets: Array, entities: Array, other_offsets: Array, others: Array, seen: Array) -> Array:
    """For each of the other rows, the row with the same question and entity, or -1."""
    found = np.empty(len(others), np.int64)
    for question in range(len(offsets) - 1):
        for row in range(offsets[question], offsets[question + 1]):
            seen[entities[row]] = row + 1
        for row in range(other_offsets[question], other_offsets[question + 1]):
            found[row] = seen[others[row]] - 1
        for row in range(offsets[question], offsets[question + 1]):
            seen[entities[row]] = 0
    return found


@kernel(fastmath=_SIMD)
def update(
    bases: Array, vectors: Array, mass: Array, base_of: Array, heads: Array, links: Array, messages: Array, out: Array
) -> None:
    """`out[row] = relu(bases[base_of[row]] + sum of mass[slot] * vectors[messages[slot]] over the row's slots)`."""
    width = out.shape[1]
    for row in range(len(heads)):
        base = base_of[row]
        slot = heads[row]
        for i in range(width):
            out[row, i] = bases[base, i]
        while slot >= 0:
            weight = mass[slot]
            message = messages[slot]
            for i in range(width):
                out[row, i] += weight * vectors[message, i]
            slot = links[slot]
        for i in range(width):
            out[row, i] = max(out[row, i], np.float32(0))


@kernel(fastmath=_SIMD)
def update_gradients(
    vectors: Array,
    mass: Array,
    readout: Array,
    states: Array,
    grad_states: Array,
    grad_scores: Array,
    base_of: Array,
    heads: Array,
    links: Array,
    messages: Array,
    grad_bases: Array,
    grad_vectors: Array,
    grad_mass: Array,
    grad_readout: Array,
) -> None:
    """Add the gradients of `update` and of the scores to the last four. `grad_states` is empty where all are zero."""
    width = states.shape[1]
    zero = np.float32(0)  # a plain 0.0 would widen the loops to float64
    grad_row = np.empty(width, states.dtype)
    for row in range(len(heads)):
        grad_score = grad_scores[row] if abs(grad_scores[row]) > NEGLIGIBLE else zero
        if len(grad_states):
            for i in range(width):
                grad_row[i] = grad_score * readout[i] + grad_states[row, i]
        elif grad_score:
            for i in range(width):
                grad_row[i] = grad_score * readout[i]
        else:
            continue
        base = base_of[row]
        slot = heads[row]
        for i in range(width):
            grad_row[i] = grad_row[i] if states[row, i] > 0 else zero
        for i in range(width):
            grad_readout[i] += grad_score * states[row, i]
            grad_bases[base, i] += grad_row[i]
        while slot >= 0:
            weight = mass[slot]
            message = messages[slot]
            total = zero
            for i in range(width):
                total += grad_row[i] * vectors[message, i]
            for i in range(width):
                grad_vectors[message, i] += weight * grad_row[i]
            grad_mass[slot] = total
            slot = links[slot]


@kernel()
def _count_all_edges(graph: Adjacency, entities: Array) -> int:
    total = 0
    for entity in entities:
        total += graph.edges[graph.groups[entity + 1]] - graph.edges[graph.groups[entity]]
    return total


@kernel()
def distance(graph: Adjacency, starts: Array, goals: Array, most: int, seen: Array, queues: Array) -> int:
    """The fewest edges from any start to any goal, or -1 past `most`. `queues` is scratch space, [2, entities].

    It searches from both ends, each time from the one with fewer edges, so a hub is opened only when it must be.
    """
    # Side 0 grows from the starts and side 1 from the goals. `seen[entity]` is one more than the side that met it, and
    # a side's frontier is `queues[side, lows[side]:highs[side]]`.
    lows = np.zeros(2, np.int64)
    highs = np.zeros(2, np.int64)
    found = -1
    for side in range(2):
        ends = starts if side == 0 else goals
        for entity in ends:
            if not seen[entity]:
                seen[entity] = side + 1
                queues[side, highs[side]] = entity
                highs[side] += 1
            elif seen[entity] != side + 1:
                found = 0
    depth = 0
    while found < 0 and depth < most:
        depth += 1
        from_starts = _count_all_edges(graph, queues[0, lows[0] : highs[0]])
        from_goals = _count_all_edges(graph, queues[1, lows[1] : highs[1]])
        side = 1 if from_starts > from_goals else 0
        other_side = 1 - side
        frontier = queues[side, lows[side] : highs[side]]
        lows[side] = highs[side]
        for entity in frontier:
            for target in graph.targets[graph.edges[graph.groups[entity]] : graph.edges[graph.groups[entity + 1]]]:
                if seen[target] == other_side + 1:
                    found = depth
                    break
                if not seen[target] and depth < most:
                    seen[target] = side + 1
                    queues[side, highs[side]] = target
                    highs[side] += 1
            if found >= 0:
                break
    for side in range(2):
        for entity in queues[side, : highs[side]]:
            seen[entity] = 0
    return found
