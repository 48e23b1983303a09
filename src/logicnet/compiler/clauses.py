"""Compiling constraints that are clauses, or a few clauses each: hierarchies, ontologies, DIMACS files."""

from collections.abc import Sequence
from itertools import chain, combinations

import numpy as np

from logicnet.compiler.builder import ZERO
from logicnet.compiler.formulas import ATOM, COUNT, FALSE, SOFT, Formulas, TooLarge
from logicnet.compiler.leaves import LeafNodes
from logicnet.compiler.variable_order import EliminationOrder

# A constraint that takes more literals than this as clauses, such as a count, is left to the other compilers.
MOST_LITERALS = 4_000
MOST_ADDED_CLAUSES = 1_000_000
FIRST_ROOM = 1_500_000  # nodes
VISITS_PER_STEP = 200  # of a clause by the kernel, for each step of the budget
# A clause's literals, each `2 * variable + value`, and its cost if broken. A hard clause costs FALSE.
Clause = tuple[list[int], int]


def as_clauses(store: Formulas, constraints: Sequence[int], variables: Sequence[int]) -> list[Clause] | None:
    """Clauses that mean what the constraints do. None if a variable is not Boolean, or they would be too long."""
    if any(store.sizes[variable] != 2 for variable in variables):
        return None
    clauses: list[Clause] = []
    for constraint in constraints:
        if (clause := _as_clause(store, constraint)) is not None:
            clauses.append(clause)
        elif several := _by_pairs(store, constraint) or _by_cases(store, constraint):
            clauses += several
        else:
            return None
        if len(clauses) > len(constraints) + MOST_ADDED_CLAUSES:
            return None
    return clauses


def _as_clause(store: Formulas, constraint: int) -> Clause | None:
    """The constraint as one clause, if that is what it is."""
    cost = FALSE
    if store.kind[constraint] == SOFT:
        constraint, rule, share = store.parts[constraint]
        cost = store.soft(FALSE, rule, share)
    if store.kind[constraint] == ATOM:
        operands = (constraint,)
        negated = False
    elif store.kind[constraint] == COUNT:
        operands, weights, allowed = store.parts[constraint]
        all_true = 1 << sum(weights)
        negated = allowed == all_true - 1
        if not negated and allowed != 2 * all_true - 2:
            return None
    else:
        return None
    if len(operands) != len(store.scope[constraint]):
        return None
    literals = []
    for operand in operands:
        if store.kind[operand] != ATOM:
            return None
        variable, mask = store.parts[operand]
        literals.append(2 * variable + (mask >> 1 ^ negated))
    return literals, cost


def _by_pairs(store: Formulas, constraint: int) -> list[Clause] | None:
    """At most one, or exactly one, of some literals: no two are true."""
    if store.kind[constraint] != COUNT:
        return None
    operands, weights, allowed = store.parts[constraint]
    if allowed not in (0b11, 0b10) or max(weights) > 1 or len(operands) ** 2 > 10 * MOST_LITERALS:
        return None
    some = _as_clause(store, store.any_of(operands))
    if some is None:
        return None
    clauses = [([first ^ 1, second ^ 1], FALSE) for first, second in combinations(some[0], 2)]
    return clauses if allowed & 1 else [*clauses, some]


def _by_cases(store: Formulas, constraint: int) -> list[Clause] | None:
    """Decide variables until what is left is a clause or a cost. Each way to get there gives a clause."""
    clauses: list[Clause] = []
    length = 0
    pending: list[tuple[int, list[int]]] = [(constraint, [])]
    while pending:
        formula, escapes = pending.pop()
        for piece in store.pieces(formula):
            length += 1 + len(escapes)
            if length > MOST_LITERALS:
                return None
            if not store.scope[piece]:
                clauses.append((escapes, piece))
            elif (clause := _as_clause(store, piece)) is not None:
                clauses.append((escapes + clause[0], clause[1]))
            else:
                variable = min(store.scope[piece])
                for value in (0, 1):
                    pending.append((store.restrict(piece, variable, 1 << value), [*escapes, 2 * variable + 1 - value]))
    return clauses


def compile_clauses(leaves: LeafNodes, clauses: list[Clause], order: EliminationOrder, most_terms: int) -> int:
    """The node of some clauses, which is smooth over the variables of `order`.

    Raises:
        TooLarge: Past the store's limit of work, or past `most_terms`.
    """
    from logicnet.compiler import clause_search

    store = leaves.lowering.store
    variables = sorted(order.place, key=order.place.__getitem__)
    number_of = np.zeros(max(variables) + 1, np.int32)
    number_of[variables] = np.arange(len(variables))
    lengths = np.array([len(literals) for literals, _ in clauses])
    literals = np.fromiter(chain.from_iterable(literals for literals, _ in clauses), np.int32)
    literals = 2 * number_of[literals >> 1] + (literals & 1)
    penalties = [ZERO if cost == FALSE else leaves.costs([cost]) for _, cost in clauses]
    nodes = [[leaves.values(variable, values) for values in ((0,), (1,), (0, 1))] for variable in variables]
    clause_set = clause_search.ClauseSet(
        starts=np.append(0, lengths.cumsum()),
        literals=literals,
        occurrence_starts=np.append(0, np.bincount(literals, minlength=2 * len(variables)).cumsum()),
        occurrences=np.arange(len(clauses), dtype=np.int32).repeat(lengths)[literals.argsort(kind="stable")],
        penalties=np.array(penalties, np.int32),
        leaves=np.array(nodes, np.int32),
        keys=np.random.default_rng(0).integers(-(2**63), 2**63, (len(variables) + len(clauses), 2)),
        first_node=leaves.builder.size,
    )
    # The kernel cannot grow its tables. It starts with what the width suggests, and again with more if that fails.
    likely_nodes = min(order.size, FIRST_ROOM) + 16 * (len(variables) + len(clauses))
    most_room = 1 << (most_terms // 2).bit_length()
    room = min(1 << int(likely_nodes).bit_length(), most_room)
    while True:
        space = clause_search.workspace(clause_set, room)
        root = clause_search.search(clause_set, space, int((store.limit - store.work) * VISITS_PER_STEP))
        store.spend(int(space.tops[clause_search.WORK]) // VISITS_PER_STEP)
        if root >= 0:
            break
        if root == clause_search.OUT_OF_WORK or room == most_room:
            raise TooLarge
        room = min(8 * room, most_room)
    terms = space.nodes[: space.tops[clause_search.NODES]].reshape(-1, 2)
    present = terms[:, 0] != clause_search.UNSET
    leaves.builder.sums(terms[present], (present.cumsum() - 1)[::2])
    return root
