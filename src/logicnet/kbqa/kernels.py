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
def _holds(ordered: Array, low: int, high: int, value: int) -> bool:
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
    start, size, found = graph.edges[group], graph.edges[group + 1] - graph.edges[group], 0
    if len(inside) == 0:
        found = min(size, cap)
        for i in range(found):
            chosen[i] = graph.targets[start + (i if size <= cap else (shift + i * size // cap) % size)]
    elif size <= 32 * len(inside):
        for target in graph.targets[start : start + size]:
            if seen[target]:
                chosen[found] = target
                found += 1
    else:
        for target in inside:
            if _holds(graph.targets, start, start + size, target):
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
    it has. `most` is from `count_edges`. Returns the fields of `frontier.Step`.
    """
    new_offsets, room = np.zeros(len(offsets), np.int64), len(entities) + (0 if closed else most)
    new_entities, earlier, heads = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64)
    sources, slots, chosen = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most + 1, np.int64)
    links, messages, pairs = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, np.int64)
    owners, message_of = np.empty(most, np.int64), np.full(moves, -1, np.int64)
    rows = edges = slot_count = pair_count = 0
    for question in range(len(offsets) - 1):
        first, last, first_pair = offsets[question], offsets[question + 1], pair_count
        for row in range(first, last):
            new_entities[rows], earlier[rows], heads[rows] = entities[row], row, -1
            rows += 1
            seen[entities[row]] = rows
        inside = entities[first : last if closed else first]
        for row in range(first, last):
            if not caps[row]:
                continue
            entity = entities[row]
            for group in range(graph.groups[entity] - 1, graph.groups[entity + 1]):
                if group < graph.groups[entity]:
                    move, found, chosen[0] = STAY, 1, entity
                else:
                    move = graph.moves[group]
                    found = _choose_targets(graph, group, caps[row], shift, inside, seen, chosen)
                if found and message_of[move] < first_pair:
                    message_of[move], pairs[pair_count] = pair_count, question * moves + move
                    pair_count += 1
                for i in range(found):
                    if not seen[chosen[i]]:
                        new_entities[rows], earlier[rows], heads[rows] = chosen[i], -1, -1
                        rows += 1
                        seen[chosen[i]] = rows
                    target = seen[chosen[i]] - 1
                    slot = heads[target]
                    while slot >= 0 and messages[slot] != message_of[move]:
                        slot = links[slot]
                    if slot < 0:
                        slot, owners[slot_count] = slot_count, target
                        links[slot], messages[slot], heads[target] = heads[target], message_of[move], slot
                        slot_count += 1
                    sources[edges], slots[edges] = row, slot
                    edges += 1
        for row in range(new_offsets[question], rows):
            seen[new_entities[row]] = 0
        new_offsets[question + 1] = rows
    return (
        new_offsets,
        new_entities[:rows],
        earlier[:rows],
        heads[:rows],
        owners[:slot_count],
        links[:slot_count],
        messages[:slot_count],
        pairs[:pair_count],
        sources[:edges],
        slots[:edges],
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
        base, slot = base_of[row], heads[row]
        for i in range(width):
            out[row, i] = bases[base, i]
        while slot >= 0:
            weight, message = mass[slot], messages[slot]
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
    state_slopes: Array,
    score_slopes: Array,
    base_of: Array,
    heads: Array,
    links: Array,
    messages: Array,
    base_slopes: Array,
    vector_slopes: Array,
    mass_slopes: Array,
    readout_slopes: Array,
) -> None:
    """Add the gradients of `update` and of the scores to the last four. `state_slopes` is empty where all are zero."""
    width, zero = states.shape[1], np.float32(0)
    slope = np.empty(width, states.dtype)
    for row in range(len(heads)):
        outer = score_slopes[row] if abs(score_slopes[row]) > NEGLIGIBLE else zero
        if len(state_slopes):
            for i in range(width):
                slope[i] = outer * readout[i] + state_slopes[row, i]
        elif outer:
            for i in range(width):
                slope[i] = outer * readout[i]
        else:
            continue
        base, slot = base_of[row], heads[row]
        for i in range(width):
            slope[i] = slope[i] if states[row, i] > 0 else zero
        for i in range(width):
            readout_slopes[i] += outer * states[row, i]
            base_slopes[base, i] += slope[i]
        while slot >= 0:
            weight, message, total = mass[slot], messages[slot], zero
            for i in range(width):
                total += slope[i] * vectors[message, i]
            for i in range(width):
                vector_slopes[message, i] += weight * slope[i]
            mass_slopes[slot], slot = total, links[slot]


@kernel()
def distance(graph: Adjacency, starts: Array, goals: Array, most: int, seen: Array, queues: Array) -> int:
    """The fewest edges from any start to any goal, or -1 past `most`. `queues` is scratch space, [2, entities].

    It searches from both ends, each time from the one with fewer edges, so a hub is opened only when it must be.
    """
    lows, highs, found, depth = np.zeros(2, np.int64), np.zeros(2, np.int64), -1, 0
    for side in range(2):
        for entity in goals if side else starts:
            if not seen[entity]:
                seen[entity], queues[side, highs[side]] = side + 1, entity
                highs[side] += 1
            elif seen[entity] != side + 1:
                found = 0
    while found < 0 and depth < most:
        balance = 0
        for side in range(2):
            for entity in queues[side, lows[side] : highs[side]]:
                balance += (1 - 2 * side) * (graph.edges[graph.groups[entity + 1]] - graph.edges[graph.groups[entity]])
        side, depth = int(balance > 0), depth + 1
        low, lows[side] = lows[side], highs[side]
        for entity in queues[side, low : highs[side]]:
            for target in graph.targets[graph.edges[graph.groups[entity]] : graph.edges[graph.groups[entity + 1]]]:
                if seen[target] == 2 - side:
                    found = depth
                    break
                if not seen[target] and depth < most:
                    seen[target], queues[side, highs[side]] = side + 1, target
                    highs[side] += 1
            if found >= 0:
                break
    for side in range(2):
        for entity in queues[side, : highs[side]]:
            seen[entity] = 0
    return found
