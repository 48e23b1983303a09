"""The kernels that project many rows in one call, and that differentiate the projection.

Disjunctions are split only when they are broken, depth first, and a branch is dropped once it is no nearer than the
best point so far. `active_set` solves each branch, and has the names `c`, `w` and `a`.
"""

import math
from typing import Any

import numpy as np

from logicnet._compat import without_reference_counts
from logicnet._numba import kernel
from logicnet.projection.active_set import (
    Array,
    SolverWorkspace,
    dot,
    excess,
    inlined,
    is_combination,
    measure_norms,
    move_onto_active,
    nearest,
    split,
)
from logicnet.projection.constraints import (
    CHOICES,
    CONSTRAINTS,
    DOUBTFUL,
    EMPTY,
    GROUPS,
    LEAST_MARGIN,
    MAX_PRECISE_VARIABLES,
    MAX_TIGHTENINGS,
    PRECISION,
    SOLVED,
    VARIABLES,
    PackedConstraints,
    SolverTolerances,
)

LEAST_FORCE = 1e-300  # of an active constraint, by which the derivative tells it from an idle one
LEAST_SQUARED_SINE = 1e-8  # between a constraint and the active ones, for a derivative that is good to 8 digits

_entry = kernel(error_model="numpy", **without_reference_counts())


@_entry
def set_limits(c: PackedConstraints, b: Array, limits: Array, part: int, margin: float, eps: float) -> bool:
    """Copy a part's `b` to `limits`, with each strict bound moved in. Gives whether there is one."""
    any_strict = False
    for i in range(c.parts[part, CONSTRAINTS], c.parts[part + 1, CONSTRAINTS]):
        limits[i] = b[i]
        if c.strict[i] and abs(b[i]) < math.inf:
            limits[i] = b[i] - max(margin, LEAST_MARGIN) - 4 * max(eps, PRECISION) * abs(b[i])
            any_strict = True
    return any_strict


@_entry
def tighten_limits(
    c: PackedConstraints, a: Array, b: Array, limits: Array, point: Array, part: int, eps: float
) -> bool:
    """Move in each strict bound that rounding `point` could break. Gives whether any moved.

    How far rounding reaches depends on the size of the answer, which `set_limits` cannot know.
    """
    moved = False
    for i in range(c.parts[part, CONSTRAINTS], c.parts[part + 1, CONSTRAINTS]):
        if c.strict[i]:
            value, size = dot(c, a, i, point)
            rounding = max(eps, PRECISION) * size
            if value - limits[i] <= rounding and b[i] - value <= rounding:
                limits[i] = min(limits[i], b[i] - 2 * rounding - LEAST_MARGIN)
                moved = True
    return moved


@inlined
def _open_choice(c: PackedConstraints, w: SolverWorkspace, part: int) -> int:
    """The first choice that is enabled, undecided and broken, or -1.

    On entry, `holds` says whether each group's own constraints hold. On exit it covers the group's choices too.
    """
    begin = c.parts[part]
    end = c.parts[part + 1]
    for choice in range(begin[CHOICES], end[CHOICES]):
        w.met[choice] = 0
    # Backwards, each group comes after all the groups of its choices.
    choice = end[CHOICES] - 1
    for group in range(end[GROUPS] - 1, begin[GROUPS] - 1, -1):
        while choice >= begin[CHOICES] and c.owner[choice] == group:
            w.holds[group] &= w.met[choice]
            choice -= 1
        if group > begin[GROUPS] and (w.holds[group] or w.enabled[group]):
            w.met[c.choice[group]] = 1
    for choice in range(begin[CHOICES], end[CHOICES]):
        if w.enabled[c.owner[choice]] and not w.met[choice]:
            return choice
    return -1


@inlined
def _choice_broken_at_point(c: PackedConstraints, w: SolverWorkspace, a: Array, part: int) -> int:
    begin = c.parts[part]
    end = c.parts[part + 1]
    if begin[CHOICES] == end[CHOICES]:
        return -1
    for group in range(begin[GROUPS], end[GROUPS]):
        w.holds[group] = 1
    for i in range(begin[CONSTRAINTS], end[CONSTRAINTS]):
        w.holds[c.group[i]] &= not excess(c, w, a, i)
    return _open_choice(c, w, part)


@inlined
def _keep_as_best(c: PackedConstraints, w: SolverWorkspace, a: Array, forces: Array, part: int, count: int) -> None:
    for v in range(c.parts[part, VARIABLES], c.parts[part + 1, VARIABLES]):
        w.best[v] = w.point[v]
    for j in range(count):
        i = w.active[j]
        entry = c.starts[i]
        if c.starts[i + np.uint64(1)] - entry == 1:
            # A bound on one value is met exactly: -1e-17 will not do for "y >= 0". Adding 0.0 turns -0.0 into 0.0.
            w.best[c.columns[entry]] = w.limits[i] / a[entry] + 0.0
    if len(forces):
        for i in range(c.parts[part, CONSTRAINTS], c.parts[part + 1, CONSTRAINTS]):
            forces[i] = 0.0
        for j in range(count):
            forces[w.active[j]] = max(w.force[j], LEAST_FORCE)


@inlined
def _next_branch(c: PackedConstraints, w: SolverWorkspace, part: int, depth: int) -> int:
    """Go on to the next group of the deepest choice that has one left. Gives the new depth, which is 0 at the end."""
    while depth:
        group = w.path[depth - 1]
        w.enabled[group] = 0
        if group + 1 < c.parts[part + 1, GROUPS] and c.choice[group + 1] == c.choice[group]:
            w.path[depth - 1] = group + 1
            w.enabled[group + 1] = 1
            break
        depth -= 1
    return depth


@inlined
def _search(
    c: PackedConstraints, w: SolverWorkspace, a: Array, forces: Array, part: int, tolerances: SolverTolerances
) -> int:
    """Write the nearest point over all the part's choices to `best`, and its multipliers to `forces`."""
    status = EMPTY
    least_distance = math.inf
    depth = np.int64(0)
    while True:
        count = nearest(c, w, a, part, tolerances)
        if count == -DOUBTFUL:
            return DOUBTFUL
        distance = 0.0
        for v in range(c.parts[part, VARIABLES], c.parts[part + 1, VARIABLES]):
            distance += (w.point[v] - w.origin[v]) ** 2
        if count >= 0 and (status == EMPTY or distance < least_distance):
            choice = _choice_broken_at_point(c, w, a, part)
            if choice >= 0:
                group = c.owner[choice] + 1
                while c.choice[group] != choice:
                    group += 1
                w.path[depth] = group
                w.enabled[group] = 1
                depth += 1
                continue
            status = SOLVED
            least_distance = distance
            _keep_as_best(c, w, a, forces, part, count)
        depth = _next_branch(c, w, part, depth)
        if not depth:
            return status


@inlined
def _origin_is_feasible(c: PackedConstraints, w: SolverWorkspace, a: Array, b: Array, part: int, eps: float) -> bool:
    """Whether the origin holds to within its own rounding, in which case it comes back unchanged."""
    begin = c.parts[part]
    end = c.parts[part + 1]
    for group in range(begin[GROUPS], end[GROUPS]):
        w.holds[group] = 1
    for i in range(begin[CONSTRAINTS], end[CONSTRAINTS]):
        value, size = dot(c, a, i, w.origin)
        room = b[i] - value
        if c.strict[i]:
            w.holds[c.group[i]] &= room > max(eps / 2, 1e-15) * size
        else:
            w.holds[c.group[i]] &= room >= -eps / 2 * size
    return _open_choice(c, w, part) < 0 and w.holds[begin[GROUPS]] != 0


@inlined
def _project_part(
    c: PackedConstraints,
    w: SolverWorkspace,
    a: Array,
    b: Array,
    y: Array,
    forces: Array,
    part: int,
    tolerances: SolverTolerances,
) -> int:
    """Project a part of `y` in place, unless the status that it gives is other than SOLVED."""
    begin = c.parts[part]
    end = c.parts[part + 1]
    for group in range(begin[GROUPS], end[GROUPS]):
        w.enabled[group] = group == begin[GROUPS]
    for v in range(begin[VARIABLES], end[VARIABLES]):
        w.origin[v] = y[c.variables[v]]
    if _origin_is_feasible(c, w, a, b, part, tolerances.eps):
        return SOLVED
    status = EMPTY
    for margin in (tolerances.margin, 0.0):  # the set may be thinner than the margin
        any_strict = set_limits(c, b, w.limits, part, margin, tolerances.eps)
        for _ in range(MAX_TIGHTENINGS):
            status = _search(c, w, a, forces, part, tolerances)
            if (
                status != SOLVED
                or not any_strict
                or not tighten_limits(c, a, b, w.limits, w.best, part, tolerances.eps)
            ):
                break
            status = DOUBTFUL
        if status != EMPTY or not any_strict:
            break
    if status == SOLVED:
        for v in range(begin[VARIABLES], end[VARIABLES]):
            y[c.variables[v]] = w.best[v]
    return status


@_entry
def project_rows(
    c: PackedConstraints,
    w: SolverWorkspace,
    slopes: Array,
    limits: Array,
    y: Array,
    forces: Array,
    statuses: Array,
    tolerances: SolverTolerances,
    start: int,
    stop: int,
) -> None:
    """Project rows `start` to `stop` of `y` [rows, width] in place. It stops at the first part that is EMPTY.

    `slopes` and `limits` have a row for each row, or one for all. `forces` takes the multipliers, if it has columns,
    and `statuses` [rows, parts] the outcomes. A part that is not SOLVED is left as it was.
    """
    for row in range(start, stop):
        a = slopes[row if len(slopes) > 1 else 0]
        b = limits[row if len(limits) > 1 else 0]
        if row == start or len(slopes) > 1:
            measure_norms(c, w, a)
        for part in range(len(c.parts) - 1):
            statuses[row, part] = _project_part(c, w, a, b, y[row], forces[row], part, tolerances)
            if statuses[row, part] == EMPTY:
                return


@inlined
def _activate(c: PackedConstraints, w: SolverWorkspace, a: Array, forces: Array, part: int) -> int:
    """Rebuild the active set of a solution. Gives its size, or -DOUBTFUL."""
    may_doubt = c.parts[part + 1, VARIABLES] - c.parts[part, VARIABLES] <= MAX_PRECISE_VARIABLES
    count: Any = np.int64(0)  # a literal would compile each callee twice
    for idle in (False, True):  # an equality holds its side fixed even where nothing pushes against it
        for i in range(c.parts[part, CONSTRAINTS], c.parts[part + 1, CONSTRAINTS]):
            wanted = c.equal[i] and not forces[i] if idle else forces[i] > 0
            if not wanted:
                continue
            square = split(c, w, a, part, count, i)
            nearly_parallel = square < LEAST_SQUARED_SINE * w.norms[i] ** 2
            if may_doubt and nearly_parallel and (square or not is_combination(c, w, a, part, count, i)):
                return -DOUBTFUL
            if square:
                w.active[count] = i
                count += 1
    return count


@_entry
def slide_rows(
    c: PackedConstraints,
    w: SolverWorkspace,
    slopes: Array,
    forces: Array,
    targets: Array,
    vectors: Array,
    shares: Array,
    statuses: Array,
    start: int,
    stop: int,
) -> None:
    """Move each row of `vectors` [rows, width] the least that makes a·vector its target for each active constraint.

    `forces` says which are active. `targets` [rows, constraints] are zero if it has no columns. If `shares` has
    columns, it takes how much of each constraint's slopes was subtracted. A DOUBTFUL part is left as it was.
    """
    for row in range(start, stop):
        a = slopes[row if len(slopes) > 1 else 0]
        if row == start or len(slopes) > 1:
            measure_norms(c, w, a)
        for part in range(len(c.parts) - 1):
            count = _activate(c, w, a, forces[row], part)
            if count < 0:
                statuses[row, part] = DOUBTFUL
                continue
            for j in range(count):
                w.shares[j] = 0.0
                w.limits[w.active[j]] = targets[row, w.active[j]] if targets.shape[1] else 0.0
            for v in range(c.parts[part, VARIABLES], c.parts[part + 1, VARIABLES]):
                w.point[v] = vectors[row, c.variables[v]]
            move_onto_active(c, w, a, count, w.point, np.True_)
            for v in range(c.parts[part, VARIABLES], c.parts[part + 1, VARIABLES]):
                vectors[row, c.variables[v]] = w.point[v]
            if shares.shape[1]:
                for j in range(count):
                    shares[row, w.active[j]] = w.shares[j]
