"""Variable elimination on sparse tables (Dechter, 1999), which turns a product of relations into sums of products.

The result does not depend on the weights, so it is built once and evaluated for each row.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from logicnet._numba import helper, kernel
from logicnet.teachers.approximate.factor_graph import ONE
from logicnet.teachers.approximate.kernel_utils import scrambled, with_room
from logicnet.teachers.approximate.sum_product import SumProduct

CODE_BITS = 62
# A variable in more relations than this is scored again only at the end of a round. Otherwise a star is quadratic.
BUSY = 64
# Peeling may leave a relation on this many variables even if those that it replaces had fewer.
PEELED_SCOPE = 3


class Relations(NamedTuple):
    """Tables that list only the possible combinations of their variables' values.

    A row's code has the values side by side in bits, the first variable of the scope lowest. Its slot holds its
    log weight.
    """

    scope_start: np.ndarray
    scope: np.ndarray
    row_start: np.ndarray
    codes: np.ndarray
    slots: np.ndarray


@helper()
def _bucket(
    variable: int, members: list[int], scopes: list[np.ndarray], log_rows: list[float], sizes: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """The other variables of some relations, and the log of the rows in their join and in its sum over `variable`.

    The rows are estimated as if the relations ruled out combinations independently.
    """
    others = [variable]
    log_join = math.log(sizes[variable])
    log_dense = 0.0
    for relation in members:
        log_join += log_rows[relation]
        for other in scopes[relation]:
            log_join -= math.log(sizes[other])
            if len(others) <= CODE_BITS and other not in others:
                others.append(other)
                log_dense += math.log(sizes[other])
    log_join = max(log_join + log_dense, 0.0)
    return np.array(others)[1:], log_join, min(log_join, log_dense)


@kernel(error_model="numpy")
def choose_order(
    relations: Relations, sizes: np.ndarray, bits: np.ndarray, priority: np.ndarray, peel: np.ndarray, limit: float
) -> tuple[np.ndarray, np.ndarray]:
    """An elimination order, from scopes and row counts alone: by `priority`, and then the smallest join first.

    Args:
        relations: The product to sum.
        sizes: The number of values of each variable.
        bits: The bits that each takes in a code.
        priority: Lower goes first. A variable with a negative one stays.
        peel: Marks the variables that go only if that leaves no wider a relation than it takes away.
        limit: A variable whose join would have more rows than this stays.

    Returns:
        The variables that go, in order, and each variable's estimated rows, which are infinite if it stays.
    """
    scope_start, scope, row_start = relations.scope_start, relations.scope, relations.row_start
    count = len(scope_start) - 1
    scopes = [scope[scope_start[i] : scope_start[i + 1]] for i in range(count)]
    log_rows = [math.log(max(row_start[i + 1] - row_start[i], 1)) for i in range(count)]
    alive = [True] * count
    mentions = [[0][:0] for _ in sizes]
    degrees = np.zeros(len(sizes), np.int64)  # the live relations that tie a variable to others
    for relation in range(count):
        for variable in scopes[relation]:
            mentions[variable].append(relation)
            degrees[variable] += len(scopes[relation]) > 1
    costs = np.full(len(sizes), np.inf)
    order = np.empty(len(sizes), np.int64)
    done = 0
    done_before = -1
    while done > done_before:
        done_before = done
        # An entry's score may be out of date, so it is checked when it comes up. -1 comes up at once.
        heap = [(priority[variable], -1.0, variable) for variable in range(len(sizes))]
        heapq.heapify(heap)
        while heap:
            rank, score, variable = heapq.heappop(heap)
            if rank < 0 or costs[variable] < np.inf:
                continue
            members = [relation for relation in mentions[variable] if alive[relation]]
            mentions[variable] = members
            others, log_join, log_sum = _bucket(variable, members, scopes, log_rows, sizes)
            widest = 0
            for relation in members:
                widest = max(widest, len(scopes[relation]))
            width = bits[variable]
            for other in others:
                width += bits[other]
            if width > CODE_BITS or log_join > math.log(limit):
                continue
            if peel[variable] and len(others) > max(widest, PEELED_SCOPE):
                continue
            if log_join != score:
                heapq.heappush(heap, (rank, log_join, variable))
                continue
            order[done] = variable
            done += 1
            costs[variable] = math.exp(log_join)
            for relation in members:
                alive[relation] = False
                for other in scopes[relation]:
                    degrees[other] -= len(scopes[relation]) > 1
            for other in others:
                mentions[other].append(len(scopes))
                degrees[other] += len(others) > 1
                if degrees[other] <= BUSY:
                    heapq.heappush(heap, (priority[other], -1.0, other))
            scopes.append(others)
            log_rows.append(log_sum)
            alive.append(True)
    return order[:done], costs


@helper()
def _recoded(codes: np.ndarray, scope: np.ndarray, new_scope: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Codes over `scope`, rewritten over `new_scope`. A variable that only `new_scope` has takes the value 0."""
    result = np.zeros(len(codes), np.int64)
    shift = 0
    for variable in scope:
        new_shift = 0
        for other in new_scope:
            if other == variable:
                mask = (1 << bits[variable]) - 1
                for row in range(len(codes)):
                    result[row] |= (codes[row] >> shift & mask) << new_shift
            new_shift += bits[other]
        shift += bits[variable]
    return result


@helper()
def _grouped(keys: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Group equal keys by hashing.

    Returns:
        The places of the keys, group by group; where each group starts among them; and the group of each of
        `others`, or -1.
    """
    size = 4
    while size < 2 * len(keys):
        size *= 2
    first_of = np.full(size, -1, np.int32)
    groups = np.empty(len(keys) + len(others), np.int32)
    group_start = np.zeros(len(keys) + 2, np.int32)
    count = 0
    for i in range(len(groups)):
        key = keys[i] if i < len(keys) else others[i - len(keys)]
        cell = np.int64(scrambled(key)) & (size - 1)
        while first_of[cell] >= 0 and keys[first_of[cell]] != key:
            cell = (cell + 1) & (size - 1)
        if first_of[cell] >= 0:
            groups[i] = groups[first_of[cell]]
        elif i < len(keys):
            first_of[cell] = i
            groups[i] = count
            count += 1
        else:
            groups[i] = -1
    # A counting sort. The counts sit two places late, so that filling the groups leaves their starts behind.
    for i in range(len(keys)):
        group_start[groups[i] + 2] += 1
    for group in range(count):
        group_start[group + 2] += group_start[group + 1]
    places = np.empty(len(keys), np.int32)
    for i in range(len(keys)):
        places[group_start[groups[i] + 1]] = i
        group_start[groups[i] + 1] += 1
    return places, group_start[: count + 1], groups[len(keys) :]


Relation = tuple[np.ndarray, np.ndarray, np.ndarray]  # scope, codes, slots


@helper()
def _join(
    first: Relation, second: Relation, dropped: int, bits: np.ndarray, most: int
) -> tuple[bool, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Pair the rows that agree on the shared variables.

    Returns:
        Whether there are at most `most` pairs; the scope without `dropped`; and each pair's code and two slots.
    """
    shared = np.empty(len(first[0]), np.int64)
    scope = np.empty(len(first[0]) + len(second[0]), np.int64)
    shared_count = 0
    scope_count = 0
    for variable in np.concatenate((first[0], second[0])):
        repeated = False
        for other in scope[:scope_count]:
            repeated |= other == variable
        if repeated:
            shared[shared_count] = variable
            shared_count += 1
        else:
            scope[scope_count] = variable
            scope_count += 1
    shared = shared[:shared_count]
    scope = np.array([variable for variable in scope[:scope_count] if variable != dropped])
    places, group_start, partners = _grouped(
        _recoded(second[1], second[0], shared, bits), _recoded(first[1], first[0], shared, bits)
    )
    pairs = 0
    for group in partners:
        if group >= 0:
            pairs += group_start[group + 1] - group_start[group]
    fits = pairs <= most
    codes = np.empty(pairs if fits else 0, np.int64)
    left = np.empty(len(codes), np.int32)
    right = np.empty(len(codes), np.int32)
    if fits:
        first_codes = _recoded(first[1], first[0], scope, bits)
        second_codes = _recoded(second[1], second[0], scope, bits)
        pair = 0
        for row, group in enumerate(partners):
            if group < 0:
                continue
            for i in range(group_start[group], group_start[group + 1]):
                codes[pair] = first_codes[row] | second_codes[places[i]]
                left[pair] = first[2][row]
                right[pair] = second[2][places[i]]
                pair += 1
    return fits, scope, codes, left, right


@helper()
def _flattened(relations: list[Relation], chosen: list[int]) -> Relations:
    scope_start = np.zeros(len(chosen) + 1, np.int64)
    row_start = np.zeros(len(chosen) + 1, np.int64)
    for i, relation in enumerate(chosen):
        scope_start[i + 1] = scope_start[i] + len(relations[relation][0])
        row_start[i + 1] = row_start[i] + len(relations[relation][1])
    scope = np.empty(scope_start[-1], np.int64)
    codes = np.empty(row_start[-1], np.int64)
    slots = np.empty(row_start[-1], np.int32)
    for i, relation in enumerate(chosen):
        own_scope, own_codes, own_slots = relations[relation]
        for j in range(len(own_scope)):
            scope[scope_start[i] + j] = own_scope[j]
        for j in range(len(own_codes)):
            codes[row_start[i] + j] = own_codes[j]
            slots[row_start[i] + j] = own_slots[j]
    return Relations(scope_start, scope, row_start, codes, slots)


@kernel(error_model="numpy")
def eliminate(
    given: Relations, bits: np.ndarray, order: np.ndarray, leaves: int, limit: int
) -> tuple[bool, SumProduct, Relations]:
    """Sum the variables of `order` out of a product of relations whose slots lie below `leaves`.

    Returns:
        Whether the joins took at most `limit` rows in all; the nodes that were made; and the relations that are
        left, whose product is the sum.
    """
    relations = [
        (
            given.scope[given.scope_start[i] : given.scope_start[i + 1]],
            given.codes[given.row_start[i] : given.row_start[i + 1]],
            given.slots[given.row_start[i] : given.row_start[i + 1]],
        )
        for i in range(len(given.scope_start) - 1)
    ]
    unit = (np.empty(0, np.int64), np.zeros(1, np.int64), np.full(1, ONE, np.int32))
    turn_of = np.full(len(bits), len(order))
    for turn, variable in enumerate(order):
        turn_of[variable] = turn
    # A relation waits in the bucket of the first of its variables to go. The last bucket is for those that stay.
    buckets = [[0][:0] for _ in range(len(order) + 1)]
    placed = 0
    term_start = np.zeros(16, np.int32)
    left = np.empty(16, np.int32)
    right = np.empty(16, np.int32)
    nodes = 0
    fits = True
    for turn in range(len(order) + 1):
        while placed < len(relations):
            earliest = len(order)
            for variable in relations[placed][0]:
                earliest = min(earliest, turn_of[variable])
            buckets[earliest].append(placed)
            placed += 1
        if turn == len(order) or not fits:
            break
        waiting = [(len(relations[relation][1]), relation) for relation in buckets[turn]]
        heapq.heapify(waiting)
        product = unit
        if len(waiting) > 1:
            product = relations[heapq.heappop(waiting)[1]]
        while waiting and fits:
            relation = heapq.heappop(waiting)[1]
            dropped = -1 if waiting else order[turn]
            fits, scope, codes, lefts, rights = _join(product, relations[relation], dropped, bits, limit)
            relations[relation] = unit  # frees its rows
            limit -= len(codes)
            if waiting:  # no variable has gone yet, so the codes all differ
                places = np.arange(len(codes)).astype(np.int32)
                group_start = np.arange(len(codes) + 1).astype(np.int32)
            else:
                places, group_start, _ = _grouped(codes, codes[:0])
            product = (scope, np.empty(len(group_start) - 1, np.int64), np.empty(len(group_start) - 1, np.int32))
            term = np.int64(term_start[nodes])
            term_start = with_room(term_start, nodes + len(group_start))
            left = with_room(left, term + len(codes))
            right = with_room(right, term + len(codes))
            for group in range(len(group_start) - 1):
                first = places[group_start[group]]
                product[1][group] = codes[first]
                if group_start[group + 1] - group_start[group] == 1 and min(lefts[first], rights[first]) == ONE:
                    product[2][group] = max(lefts[first], rights[first])  # times one needs no node
                    continue
                for i in range(group_start[group], group_start[group + 1]):
                    left[term] = lefts[places[i]]
                    right[term] = rights[places[i]]
                    term += 1
                product[2][group] = leaves + nodes
                nodes += 1
                term_start[nodes] = term
        relations.append(product)
    terms = term_start[nodes]
    circuit = SumProduct(leaves, term_start[: nodes + 1].copy(), left[:terms].copy(), right[:terms].copy())
    return fits, circuit, _flattened(relations, buckets[-1])
