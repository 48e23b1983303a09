"""Top-down compilation of clauses, as one Numba kernel: decide, propagate, split into components, and cache.

This is the method of the d-DNNF compilers (Darwiche, 2004; Lagniez and Marquis, 2017). Literal `2 v + x` says that
variable v has value x. Nothing here allocates: the caller supplies the room, and is told if it was too little.
"""

from typing import Any, NamedTuple

import numpy as np

from logicnet._numba import inner, kernel

ONE = 0  # the builder's nodes, which a kernel needs as constants of its own file
ZERO = 1
UNSET = -1
OUT_OF_ROOM = -1
OUT_OF_WORK = -2

# The entries of `Workspace.tops`: how far each stack is filled, and other running counts.
TRAIL, MEMBERS, COMPONENTS, FACTORS, NODES, CACHED, VISIT, WORK = range(8)
# A component: its variables' span in `members`, the two halves of its key, what to decide, and its entry in `factors`.
START, STOP, KEY, CHECK, DECISION, FACTOR = range(6)
# A frame starts with the four stack tops to return to. Then come its component, the value being tried, the node of
# the value before, the next child component to solve, and whether this value has failed.
COMPONENT, VALUE, EARLIER, CHILD, FAILED, FRAME_SIZE = range(4, 10)


class ClauseSet(NamedTuple):
    """Clauses, and the circuit's nodes for their leaves.

    Variables are numbered down the elimination tree. Each component decides its lowest, and close ones share products.

    Attributes:
        starts, literals: Clause c is `literals[starts[c]:starts[c + 1]]`.
        occurrence_starts, occurrences: The clauses of each literal, in the same form.
        penalties: The node that a broken clause pays, which is ZERO for a hard one.
        leaves: For each variable, the nodes of its two values and of their sum.
        keys: Two random words for each variable, and then for each clause.
        first_node: The number of the first new node.
    """

    starts: np.ndarray
    literals: np.ndarray
    occurrence_starts: np.ndarray
    occurrences: np.ndarray
    penalties: np.ndarray
    leaves: np.ndarray
    keys: np.ndarray
    first_node: int


class Workspace(NamedTuple):
    """The search's state. A row of `nodes` is two products, the second of which is UNSET if there is only one."""

    tops: np.ndarray
    values: np.ndarray
    trail: np.ndarray
    true_literals: np.ndarray
    false_literals: np.ndarray
    variable_visits: np.ndarray
    clause_visits: np.ndarray
    component_of: np.ndarray
    queue: np.ndarray
    members: np.ndarray
    components: np.ndarray
    factors: np.ndarray
    frames: np.ndarray
    nodes: np.ndarray
    products: np.ndarray
    cache: np.ndarray


def workspace(clauses: ClauseSet, room: int) -> Workspace:
    """An empty workspace for up to `room` nodes, which is a power of two."""
    variables = len(clauses.leaves)
    count = len(clauses.penalties)
    return Workspace(
        tops=np.zeros(8, np.int64),
        values=np.full(variables, UNSET, np.int8),
        trail=np.empty(variables, np.int32),
        true_literals=np.zeros(count, np.int32),
        false_literals=np.zeros(count, np.int32),
        variable_visits=np.zeros(variables, np.int64),
        clause_visits=np.zeros(count, np.int64),
        component_of=np.empty(variables, np.int32),
        queue=np.empty(variables, np.int32),
        members=np.empty(4 * room + 2 * variables, np.int32),
        components=np.empty((2 * variables + 2, 6), np.int64),
        factors=np.empty((3 * variables + count + 1, 2), np.int32),
        frames=np.empty((variables + 2, FRAME_SIZE), np.int64),
        nodes=np.empty((room, 4), np.int32),
        products=np.zeros(2 * room, np.int32),
        cache=np.zeros((room, 3), np.int64),
    )


@inner
def _new_node(clauses: ClauseSet, space: Workspace, a: int, b: int, c: int, d: int) -> int:
    row = space.tops[NODES]
    space.nodes[row, 0] = a
    space.nodes[row, 1] = b
    space.nodes[row, 2] = c
    space.nodes[row, 3] = d
    space.tops[NODES] += 1
    return clauses.first_node + row


@inner
def _times(clauses: ClauseSet, space: Workspace, left: int, right: int) -> int:
    """The product of two nodes, made only once. `products` is a hash table of 1 + their rows."""
    if left == ONE:
        return right
    if right == ONE:
        return left
    last = len(space.products) - 1
    slot = (left * 0x2545F4914F6CDD1D + right * 0x1B873593CC9E2D51) >> 32 & last
    while space.products[slot]:
        row = space.products[slot] - 1
        if space.nodes[row, 0] == left and space.nodes[row, 1] == right:
            return clauses.first_node + row
        slot = (slot + 1) & last
    space.products[slot] = space.tops[NODES] + 1
    return _new_node(clauses, space, left, right, np.int64(UNSET), np.int64(UNSET))


@inner
def _product(clauses: ClauseSet, space: Workspace, first: int) -> int:
    """The product of `factors` from `first` on, bracketed as `CircuitBuilder.product` does. It overwrites them."""
    factors = space.factors
    top = first
    previous = 0
    for i in range(first, space.tops[FACTORS]):
        node = factors[i, 0]
        differing = factors[i, 1] ^ previous
        previous = factors[i, 1]
        gap = 0
        while differing >> gap:
            gap += 1
        while top > first + 1 and factors[top - 1, 1] <= gap:
            top -= 1
            factors[top - 1, 0] = _times(clauses, space, np.int64(factors[top - 1, 0]), np.int64(factors[top, 0]))
        factors[top, 0] = node
        factors[top, 1] = gap
        top += 1
    result: Any = np.int64(ONE)
    for i in range(top - 1, first - 1, -1):
        result = _times(clauses, space, np.int64(factors[i, 0]), result)
    return result


@inner
def _push_factor(space: Workspace, node: int, place: int) -> None:
    space.factors[space.tops[FACTORS], 0] = node
    space.factors[space.tops[FACTORS], 1] = place
    space.tops[FACTORS] += 1


@inner
def _assign(space: Workspace, literal: int) -> None:
    space.values[literal >> 1] = literal & 1
    space.trail[space.tops[TRAIL]] = literal
    space.tops[TRAIL] += 1


@inner
def _propagate(clauses: ClauseSet, space: Workspace, head: int) -> bool:
    """Count the trail's literals from `head` on into their clauses, and add what hard clauses then force.

    Broken soft clauses push their penalties. After a conflict the counting goes on, so that `_undo` is its inverse.
    """
    consistent = True
    while head < space.tops[TRAIL]:
        literal = space.trail[head]
        head += 1
        for i in range(clauses.occurrence_starts[literal], clauses.occurrence_starts[literal + 1]):
            space.true_literals[clauses.occurrences[i]] += 1
        for i in range(clauses.occurrence_starts[literal ^ 1], clauses.occurrence_starts[(literal ^ 1) + 1]):
            clause = clauses.occurrences[i]
            space.false_literals[clause] += 1
            space.tops[WORK] += 1
            left = clauses.starts[clause + 1] - clauses.starts[clause] - space.false_literals[clause]
            hard = clauses.penalties[clause] == ZERO
            if left == 0 and hard:
                consistent = False
            elif left == 0:
                _push_factor(space, np.int64(clauses.penalties[clause]), np.int64(0))
            elif left == 1 and hard and consistent and not space.true_literals[clause]:
                for j in range(clauses.starts[clause], clauses.starts[clause + 1]):
                    if space.values[clauses.literals[j] >> 1] == UNSET:
                        _assign(space, np.int64(clauses.literals[j]))
    return consistent


@inner
def _undo(clauses: ClauseSet, space: Workspace, frame: np.ndarray) -> None:
    for position in range(frame[TRAIL], space.tops[TRAIL]):
        literal = space.trail[position]
        space.values[literal >> 1] = UNSET
        for i in range(clauses.occurrence_starts[literal], clauses.occurrence_starts[literal + 1]):
            space.true_literals[clauses.occurrences[i]] -= 1
        for i in range(clauses.occurrence_starts[literal ^ 1], clauses.occurrence_starts[(literal ^ 1) + 1]):
            space.false_literals[clauses.occurrences[i]] -= 1
    for stack in range(FACTORS + 1):
        space.tops[stack] = frame[stack]


@inner
def _explore(clauses: ClauseSet, space: Workspace, seed: int) -> bool:
    """Push the component whose lowest variable is `seed`. False if no open clause holds that variable.

    Its variables and its shortened clauses identify it. Its key is the sum of their random words: at 128 bits, the
    chance that two of even ten million components share a key is under 1e-24.
    """
    number = space.tops[COMPONENTS]
    visit = space.tops[VISIT]
    key = 0
    check = 0
    work = 0
    space.queue[0] = seed
    space.variable_visits[seed] = visit
    size = 1
    head = 0
    constrained = False
    while head < size:
        variable = space.queue[head]
        head += 1
        space.component_of[variable] = number
        key += clauses.keys[variable, 0]
        check += clauses.keys[variable, 1]
        for i in range(clauses.occurrence_starts[2 * variable], clauses.occurrence_starts[2 * variable + 2]):
            clause = clauses.occurrences[i]
            work += 1
            if space.true_literals[clause]:
                continue
            constrained = True
            if space.clause_visits[clause] == visit:
                continue
            space.clause_visits[clause] = visit
            if space.false_literals[clause]:
                key += clauses.keys[len(clauses.leaves) + clause, 0]
                check += clauses.keys[len(clauses.leaves) + clause, 1]
            for j in range(clauses.starts[clause], clauses.starts[clause + 1]):
                other = clauses.literals[j] >> 1
                work += 1
                if space.values[other] == UNSET and space.variable_visits[other] != visit:
                    space.variable_visits[other] = visit
                    space.queue[size] = other
                    size += 1
    space.tops[WORK] += work + 4
    if not constrained:
        return False
    component = space.components[number]
    component[START] = space.tops[MEMBERS]
    component[STOP] = space.tops[MEMBERS]
    component[KEY] = key
    component[CHECK] = check
    component[DECISION] = seed
    component[FACTOR] = space.tops[FACTORS]
    space.tops[MEMBERS] += size
    space.tops[COMPONENTS] += 1
    return True


@inner
def _branch(clauses: ClauseSet, space: Workspace, frame: np.ndarray) -> None:
    """Try the frame's value: push a factor for each variable that it settles or frees, and for each component left."""
    parent = space.components[frame[COMPONENT]]
    if parent[DECISION] != UNSET:
        _assign(space, 2 * parent[DECISION] + frame[VALUE])
    frame[CHILD] = space.tops[COMPONENTS]
    frame[FAILED] = not _propagate(clauses, space, frame[TRAIL])
    if frame[FAILED]:
        return
    space.tops[VISIT] += 1
    for i in range(parent[START], parent[STOP]):
        variable = np.int64(space.members[i])
        if space.values[variable] != UNSET:
            if variable != parent[DECISION]:
                _push_factor(space, np.int64(clauses.leaves[variable, space.values[variable]]), variable)
            continue
        if space.variable_visits[variable] != space.tops[VISIT]:
            if not _explore(clauses, space, variable):
                _push_factor(space, np.int64(clauses.leaves[variable, 2]), variable)
                continue
            _push_factor(space, np.int64(UNSET), variable)
        # Members are handed down in the parent's order, so factors always come sorted by place.
        child = space.components[space.component_of[variable]]
        space.members[child[STOP]] = variable
        child[STOP] += 1


@inner
def _cache_slot(space: Workspace, component: np.ndarray) -> int:
    """The row of the cache that has the component, or the empty one that would. A row is its key, and 1 + its node."""
    last = len(space.cache) - 1
    slot = component[KEY] & last
    while space.cache[slot, 2]:
        if space.cache[slot, 0] == component[KEY] and space.cache[slot, 1] == component[CHECK]:
            break
        slot = (slot + 1) & last
    return slot


@inner
def _decided(clauses: ClauseSet, space: Workspace, variable: int, if_false: int, if_true: int) -> int:
    """The node of a component, from those of its decision's two values."""
    no = np.int64(clauses.leaves[variable, 0])
    yes = np.int64(clauses.leaves[variable, 1])
    if if_false == ZERO and if_true == ZERO:
        return ZERO
    if if_false == ZERO:
        return _times(clauses, space, yes, if_true)
    if if_true == ZERO:
        return _times(clauses, space, no, if_false)
    return _new_node(clauses, space, no, if_false, yes, if_true)


@inner
def _enter(space: Workspace, frame: np.ndarray, component: int) -> None:
    for stack in range(FACTORS + 1):
        frame[stack] = space.tops[stack]
    frame[COMPONENT] = component
    frame[VALUE] = 0


@kernel(error_model="numpy")
def search(clauses: ClauseSet, space: Workspace, most_work: int) -> int:
    """The node of all the clauses, or OUT_OF_ROOM, or OUT_OF_WORK. New nodes are left in `space.nodes`."""
    variables = len(clauses.leaves)
    for variable in range(variables):
        space.members[variable] = variable
    whole = space.components[0]
    whole[START] = 0
    whole[STOP] = variables
    whole[DECISION] = UNSET
    space.tops[MEMBERS] = variables
    space.tops[COMPONENTS] = 1
    depth = 0
    _enter(space, space.frames[0], np.int64(0))
    for clause in range(len(clauses.penalties)):
        literal = np.int64(clauses.literals[clauses.starts[clause]])
        unit = clauses.starts[clause + 1] - clauses.starts[clause] == 1 and clauses.penalties[clause] == ZERO
        if unit and space.values[literal >> 1] == UNSET:
            _assign(space, literal)
    _branch(clauses, space, space.frames[0])

    while True:
        if space.tops[WORK] > most_work:
            return OUT_OF_WORK
        # One turn of this loop makes at most a node for each factor, and hands down each variable once.
        if (
            space.tops[NODES] + space.tops[FACTORS] + 2 > len(space.nodes)
            or space.tops[MEMBERS] + variables > len(space.members)
            or 2 * space.tops[CACHED] > len(space.cache)
        ):
            return OUT_OF_ROOM
        frame = space.frames[depth]
        if not frame[FAILED] and frame[CHILD] < space.tops[COMPONENTS]:
            child = space.components[frame[CHILD]]
            node = space.cache[_cache_slot(space, child), 2] - 1
            if node == UNSET:
                depth += 1
                _enter(space, space.frames[depth], frame[CHILD])
                _branch(clauses, space, space.frames[depth])
            else:
                space.factors[child[FACTOR], 0] = node
                frame[FAILED] = node == ZERO
                frame[CHILD] += 1
            continue
        node = ZERO if frame[FAILED] else _product(clauses, space, frame[FACTORS])
        if depth == 0:
            return node
        _undo(clauses, space, frame)
        if frame[VALUE] == 0:
            frame[EARLIER] = node
            frame[VALUE] = 1
            _branch(clauses, space, frame)
            continue
        # The parent finds the result in the cache on its next turn.
        solved = space.components[frame[COMPONENT]]
        slot = _cache_slot(space, solved)
        space.cache[slot, 0] = solved[KEY]
        space.cache[slot, 1] = solved[CHECK]
        space.cache[slot, 2] = 1 + _decided(clauses, space, solved[DECISION], frame[EARLIER], node)
        space.tops[CACHED] += 1
        depth -= 1
