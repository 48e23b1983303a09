"""The nearest point under linear constraints, in Numba: Goldfarb and Idnani's dual method for an identity Hessian.

It starts at the given point and takes in one broken constraint at a time, so a point that is nearly feasible costs
nearly nothing. The constraints stay sparse: only the upper Cholesky factor of the active constraints' Gram matrix is
dense, and its zeros are skipped.

Columns of very different scales make constraints parallel to within rounding. So every verdict is checked variable by
variable, in a way that no scale affects, and one that fails the check is DOUBTFUL.

Throughout, `c` is the constraints, `w` the workspace, `a` one row's slopes and `count` the size of the active set.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from logicnet._compat import without_reference_counts
from logicnet._numba import helper
from logicnet.projection.constraints import (
    CONSTRAINTS,
    DEPENDENCE,
    DOUBTFUL,
    EMPTY,
    PRECISION,
    VARIABLES,
    PackedConstraints,
    SolverTolerances,
)

# The states of a constraint. An IMPLIED one holds, to within rounding, wherever the active ones do.
FREE, ACTIVE, OFF, IMPLIED = range(4)
ROUNDING = 1e-16  # of one operation in float64
LEAST_EXCESS = 1e-13  # what a constraint of size zero may miss by
# The balance of forces on a variable may miss by this share of its values, plus this much.
RELATIVE_IMBALANCE = 1e-9
ABSOLUTE_IMBALANCE = 1e-12
# In a larger part rounding errors add up to more than that, and more digits would take minutes.
MAX_BALANCED_VARIABLES = 100

Array = np.ndarray
# These allocate nothing, so they can do without reference counts, which cost more than a small problem does.
inlined = helper(fastmath={"reassoc", "contract"}, forceinline=True, **without_reference_counts())


class SolverWorkspace(NamedTuple):
    """One thread's working memory."""

    factor: Array
    # For each active constraint.
    active: Array  # its index
    force: Array  # its Lagrange multiplier
    shares: Array  # its coefficient in the vector that was last split
    column: Array  # the right-hand side of a triangular solve
    inverse: Array  # of the factor's diagonal
    # For each variable.
    rest: Array  # what the active constraints leave of the vector that was last split
    sizes: Array  # the sum of the sizes of the terms in `rest`
    point: Array
    origin: Array
    best: Array
    # For each constraint.
    norms: Array
    limits: Array
    states: Array
    # For each group.
    enabled: Array
    holds: Array
    # For each choice.
    met: Array
    path: Array  # the groups that the search has chosen

    @classmethod
    def of(cls, constraints: PackedConstraints) -> "SolverWorkspace":
        """Room for any one part of `constraints`."""
        part_sizes = constraints.parts[1:] - constraints.parts[:-1]
        # Active constraints are independent, so they are no more than the variables. One more is being taken in.
        most_active = int(np.minimum(part_sizes[:, CONSTRAINTS], part_sizes[:, VARIABLES]).max(initial=0)) + 1
        variables = len(constraints.variables)
        count = len(constraints.strict)
        groups = len(constraints.choice)
        choices = len(constraints.owner)
        return cls(
            factor=np.empty((most_active, most_active)),
            active=np.zeros(most_active, np.uint64),
            force=np.zeros(most_active),
            shares=np.zeros(most_active),
            column=np.zeros(most_active),
            inverse=np.zeros(most_active),
            rest=np.zeros(variables),
            sizes=np.zeros(variables),
            point=np.zeros(variables),
            origin=np.zeros(variables),
            best=np.zeros(variables),
            norms=np.zeros(count),
            limits=np.zeros(count),
            states=np.zeros(count, np.int64),
            enabled=np.zeros(groups, np.int64),
            holds=np.zeros(groups, np.int64),
            met=np.zeros(choices, np.int64),
            path=np.zeros(choices, np.int64),
        )


@inlined
def dot(c: PackedConstraints, a: Array, i: int, y: Array) -> tuple[float, float]:
    """a·y for constraint i, and the sum of its terms' sizes."""
    value = 0.0
    size = 0.0
    for entry in range(c.starts[i], c.starts[i + 1]):
        term = a[entry] * y[c.columns[entry]]
        value += term
        size += abs(term)
    return value, size


@inlined
def _add(c: PackedConstraints, a: Array, i: int, amount: float, y: Array) -> None:
    """y += amount * the slopes of constraint i."""
    for entry in range(c.starts[i], c.starts[i + 1]):
        y[c.columns[entry]] += amount * a[entry]


@inlined
def _add_to_rest(c: PackedConstraints, w: SolverWorkspace, a: Array, i: int, amount: float) -> None:
    """Like `_add`, and keeps the `sizes` of the terms too."""
    for entry in range(c.starts[i], c.starts[i + 1]):
        term = amount * a[entry]
        w.rest[c.columns[entry]] += term
        w.sizes[c.columns[entry]] += abs(term)


@inlined
def _clear_rest(c: PackedConstraints, w: SolverWorkspace, part: int) -> None:
    for v in range(np.uint64(c.parts[part, VARIABLES]), np.uint64(c.parts[part + 1, VARIABLES])):
        w.rest[v] = 0.0
        w.sizes[v] = 0.0


@inlined
def measure_norms(c: PackedConstraints, w: SolverWorkspace, a: Array) -> None:
    """Fill in `norms`. A constraint without variables gets one."""
    for i in range(len(c.strict)):
        square = 0.0
        for entry in range(c.starts[i], c.starts[i + 1]):
            square += a[entry] ** 2
        w.norms[i] = math.sqrt(square) if square else 1.0


@inlined
def move_onto_active(c: PackedConstraints, w: SolverWorkspace, a: Array, count: int, y: Array, to_limits: bool) -> None:
    """Move `y` along the active constraints until a·y is zero, or at its limit, for each. Adds the move to `shares`."""
    factor = w.factor
    column = w.column
    for j in range(count):
        column[j] = dot(c, a, w.active[j], y)[0]
        if to_limits:
            column[j] -= w.limits[w.active[j]]
    # Forward substitution. Its result is also the factor's next column, if `y` is a constraint's slopes.
    for j in range(count):
        if column[j] != 0:
            value = column[j] * w.inverse[j]
            column[j] = value
            for k in range(np.uint64(j + 1), np.uint64(count)):
                column[k] -= value * factor[j, k]
    for j in range(count):
        factor[j, count] += column[j]
    # Back substitution.
    for j in range(count - 1, -1, -1):
        if column[j] != 0:
            value = column[j] * w.inverse[j]
            w.shares[j] += value
            _add(c, a, w.active[j], -value, y)
            for k in range(np.uint64(j)):
                column[k] -= value * factor[k, j]


@inlined
def split(c: PackedConstraints, w: SolverWorkspace, a: Array, part: int, count: int, i: int) -> float:
    """Write constraint i as `shares` of the active ones plus a `rest` at right angles to them.

    Fills in the next column of the factor, and gives the squared length of the rest: zero if it is lost in rounding.
    """
    first = c.parts[part, VARIABLES]
    last = c.parts[part + 1, VARIABLES]
    for v in range(np.uint64(first), np.uint64(last)):
        w.rest[v] = 0.0
    _add(c, a, i, 1.0, w.rest)
    for j in range(count):
        w.shares[j] = 0.0
        w.factor[j, count] = 0.0
    square = 0.0
    whole = w.norms[i] ** 2
    for _ in range(2):  # once more after heavy cancellation
        move_onto_active(c, w, a, count, w.rest, np.False_)  # a literal False would compile the callee twice
        square = 0.0
        for v in range(np.uint64(first), np.uint64(last)):
            square += w.rest[v] ** 2
        if square > 1e-4 * whole:
            break
    w.factor[count, count] = math.sqrt(square)
    w.inverse[count] = 1 / w.factor[count, count]
    if square > 1e-20 * whole and count < last - first:
        return square
    return 0.0


@inlined
def is_combination(c: PackedConstraints, w: SolverWorkspace, a: Array, part: int, count: int, i: int) -> bool:
    """After `split`: whether constraint i is its `shares` of the active ones, in each variable however small."""
    _clear_rest(c, w, part)
    _add_to_rest(c, w, a, i, 1.0)
    for j in range(count):
        if abs(w.shares[j]) * w.norms[w.active[j]] <= DEPENDENCE * w.norms[i]:
            w.shares[j] = 0.0  # if it was more than rounding, the test below fails
        else:
            _add_to_rest(c, w, a, w.active[j], -w.shares[j])
    matches = True
    for v in range(np.uint64(c.parts[part, VARIABLES]), np.uint64(c.parts[part + 1, VARIABLES])):
        matches &= abs(w.rest[v]) <= DEPENDENCE * w.sizes[v]
    return matches


@inlined
def _drop(w: SolverWorkspace, count: int, gone: int) -> None:
    """Take one constraint out of the active set, and make the factor triangular again by Givens rotations."""
    factor = w.factor
    w.states[w.active[gone]] = FREE
    for j in range(count):
        for k in range(np.uint64(max(gone, j - 1)), np.uint64(count - 1)):
            factor[j, k] = factor[j, k + np.uint64(1)]
    for j in range(gone, count - 1):
        w.active[j] = w.active[j + 1]
        w.force[j] = w.force[j + 1]
        length = math.sqrt(factor[j, j] ** 2 + factor[j + 1, j] ** 2)
        w.inverse[j] = 1 / length
        cos = factor[j, j] / length
        sin = factor[j + 1, j] / length
        for k in range(np.uint64(j), np.uint64(count - 1)):
            upper = factor[j, k]
            lower = factor[j + 1, k]
            factor[j, k] = cos * upper + sin * lower
            factor[j + 1, k] = cos * lower - sin * upper


@inlined
def excess(c: PackedConstraints, w: SolverWorkspace, a: Array, i: int) -> float:
    """How far the point is beyond constraint i; zero if that is within rounding."""
    value, size = dot(c, a, i, w.point)
    beyond = value - w.limits[i]
    if beyond > PRECISION * size + LEAST_EXCESS * min(w.norms[i], 1.0):
        return beyond
    return 0.0


@inlined
def _gap(w: SolverWorkspace, count: int, i: int) -> tuple[float, float]:
    """For a combination of the active constraints: how far they put it past its limit, and the size of that sum.

    It is worked out from the limits alone, and so is free of the point's error.
    """
    gap = -w.limits[i]
    size = abs(w.limits[i])
    for j in range(count):
        term = w.shares[j] * w.limits[w.active[j]]
        gap += term
        size += abs(term)
    return gap, size


@inlined
def _judge_conflict(
    c: PackedConstraints, w: SolverWorkspace, a: Array, count: int, i: int, tolerances: SolverTolerances
) -> int:
    """For a broken combination of active constraints, none of which can give way: `count` to let it off, or -status."""
    gap, _ = _gap(w, count, i)
    own_size = dot(c, a, i, w.point)[1]
    size = own_size
    strict = c.strict[i]
    for j in range(count):
        if w.shares[j] != 0:
            size += abs(w.shares[j]) * dot(c, a, w.active[j], w.point)[1]
            strict |= c.strict[w.active[j]]
    # Bounds that meet exactly, as in 0.1 + 0.2 <= y <= 0.3, may cross by a rounding error.
    if not strict and gap <= tolerances.slack + tolerances.eps / 2 * own_size:
        return count
    if gap <= max(tolerances.eps / 2, 2 * DEPENDENCE) * size:
        return -DOUBTFUL  # the gap may be an error in the shares, or in the limits of the others
    return -EMPTY


@inlined
def _take_in(
    c: PackedConstraints, w: SolverWorkspace, a: Array, part: int, count: int, i: int, tolerances: SolverTolerances
) -> int:
    """Make constraint i hold. Gives the new number of active constraints, or -status."""
    if w.limits[i] == -math.inf:
        return -EMPTY
    force = 0.0
    while True:
        square = split(c, w, a, part, count, i)
        step = math.inf
        if square:
            step = (dot(c, a, i, w.point)[0] - w.limits[i]) / square
        elif not is_combination(c, w, a, part, count, i):
            return -DOUBTFUL
        elif not force:
            gap, size = _gap(w, count, i)
            if gap <= PRECISION * size:
                w.states[i] = IMPLIED
                return count

        # The step ends early where an active constraint's force would turn negative.
        blocking = -1
        for j in range(count):
            resists = w.shares[j] * w.norms[w.active[j]] > DEPENDENCE * w.norms[i]
            if resists and w.force[j] < step * w.shares[j]:
                step = w.force[j] / w.shares[j]
                blocking = j
        if step == math.inf:
            w.states[i] = IMPLIED
            return -DOUBTFUL if square else _judge_conflict(c, w, a, count, i, tolerances)

        if square:
            for v in range(np.uint64(c.parts[part, VARIABLES]), np.uint64(c.parts[part + 1, VARIABLES])):
                w.point[v] -= step * w.rest[v]
        for j in range(count):
            w.force[j] = max(w.force[j] - step * w.shares[j], 0.0)
        force += step
        if blocking < 0:
            w.active[count] = i
            w.force[count] = force
            w.states[i] = ACTIVE
            return count + 1
        for other in range(c.parts[part, CONSTRAINTS], c.parts[part + 1, CONSTRAINTS]):
            if w.states[other] == IMPLIED:
                w.states[other] = FREE
        _drop(w, count, blocking)
        count -= 1


@inlined
def _active_are_tight(c: PackedConstraints, w: SolverWorkspace, a: Array, count: int) -> bool:
    tight = True
    for j in range(count):
        value, size = dot(c, a, w.active[j], w.point)
        tight &= abs(value - w.limits[w.active[j]]) <= PRECISION * size + LEAST_EXCESS
    return tight


@inlined
def _refine(c: PackedConstraints, w: SolverWorkspace, a: Array, count: int) -> None:
    """Meet the active constraints again. Steps lose digits in proportion to the origin, which may be far away."""
    for j in range(count):
        w.shares[j] = 0.0
    move_onto_active(c, w, a, count, w.point, np.True_)
    for j in range(count):
        w.force[j] = max(w.force[j] + w.shares[j], 0.0)


@inlined
def _implied_hold(c: PackedConstraints, w: SolverWorkspace, a: Array, part: int, tolerances: SolverTolerances) -> bool:
    """Whether the constraints that were let off miss by no more than `check` allows."""
    for i in range(c.parts[part, CONSTRAINTS], c.parts[part + 1, CONSTRAINTS]):
        if w.states[i] == IMPLIED:
            value, size = dot(c, a, i, w.point)
            if not value - w.limits[i] <= tolerances.slack + max(tolerances.eps / 2, PRECISION) * size:
                return False
    return True


@inlined
def _forces_balance(c: PackedConstraints, w: SolverWorkspace, a: Array, part: int, count: int) -> bool:
    """Whether the forces of the active constraints account for each variable's move, which proves the point nearest."""
    first = c.parts[part, VARIABLES]
    last = c.parts[part + 1, VARIABLES]
    if not count or last - first > MAX_BALANCED_VARIABLES:
        return True
    _clear_rest(c, w, part)
    for j in range(count):
        i = w.active[j]
        _add_to_rest(c, w, a, i, w.force[j])
        entry = c.starts[i]
        if c.starts[i + np.uint64(1)] - entry == 1:
            # A bound on one variable takes up any imbalance that leaves its own force positive.
            w.sizes[c.columns[entry]] -= abs(w.force[j] * a[entry]) / (2 * ROUNDING)
    balanced = True
    for v in range(np.uint64(first), np.uint64(last)):
        # Where large forces cancel, their rounding error may hide an imbalance.
        imbalance = abs(w.origin[v] - w.point[v] - w.rest[v]) + ROUNDING * w.sizes[v]
        balanced &= imbalance <= RELATIVE_IMBALANCE * (abs(w.origin[v]) + abs(w.point[v])) + ABSOLUTE_IMBALANCE
    return balanced


@inlined
def nearest(c: PackedConstraints, w: SolverWorkspace, a: Array, part: int, tolerances: SolverTolerances) -> int:
    """Move `point` from `origin` onto the enabled groups. Gives the number of active constraints, or -status."""
    first = c.parts[part, CONSTRAINTS]
    last = c.parts[part + 1, CONSTRAINTS]
    for v in range(c.parts[part, VARIABLES], c.parts[part + 1, VARIABLES]):
        w.point[v] = w.origin[v]
    for i in range(first, last):
        w.states[i] = FREE if w.enabled[c.group[i]] else OFF
    count: Any = np.int64(0)  # a literal would compile each callee twice
    for _ in range(100 + 20 * (last - first)):
        worst = 0.0
        for i in range(first, last):
            if w.states[i] == FREE:
                beyond = excess(c, w, a, i)
                if beyond > worst * w.norms[i]:
                    worst = beyond / w.norms[i]
        if worst:
            # Taking in all that are nearly the worst saves passes over the constraints.
            for i in range(first, last):
                if w.states[i] == FREE and excess(c, w, a, i) / w.norms[i] >= worst / 2:
                    count = _take_in(c, w, a, part, count, i, tolerances)
                    if count < 0:
                        return count
        elif not _active_are_tight(c, w, a, count):
            _refine(c, w, a, count)
        elif _implied_hold(c, w, a, part, tolerances) and _forces_balance(c, w, a, part, count):
            return count
        else:
            break
    return -DOUBTFUL
