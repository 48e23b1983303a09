"""The nearest point under linear constraints and disjunctions of them, for many rows in one call.

The dual active-set method of Goldfarb and Idnani (1983), for an identity Hessian. It starts at the given point and
takes in one broken constraint at a time, so a point that is nearly feasible costs nearly nothing. The constraints stay
sparse: only `factor`, the upper Cholesky factor of the active constraints' Gram matrix, is dense, and its zeros are
skipped. Disjunctions are split only when they are broken, depth first, and a branch is dropped once it is no nearer
than the best point so far.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from logicnet._numba import helper, kernel

SOLVED, EMPTY, STUCK = range(3)
FREE, ACTIVE, OFF, IMPLIED = range(4)
PRECISION = 1e-14  # of a constraint's size
LEAST_MARGIN = 1e-11
Array = Any
# The kernels allocate nothing, so they can do without reference counts, which cost more than a small problem does.
_inner = helper(fastmath={"reassoc", "contract"}, forceinline=True, _nrt=False)
_entry = kernel(error_model="numpy", _nrt=False)


class Shape(NamedTuple):
    """Constraints a·y <= b, in independent parts. Constraint i has the entries `starts[i]` to `starts[i + 1]`.

    Each constraint is in a `group`, all of whose constraints and choices must hold. A choice holds if one of its
    groups does. A part's first group must hold, and a group comes after the group whose choice it serves.
    `columns` index `variables`, which lists the entries of y part by part. `parts` has the first constraint, group,
    choice and variable of each part, and then the ends.
    """

    starts: Array
    columns: Array
    strict: Array
    equal: Array  # one half of an equality that always applies
    group: Array
    choice: Array  # that each group serves
    owner: Array  # the group that each choice is in
    variables: Array
    parts: Array


class Space(NamedTuple):
    """Working memory. `active`, `force` and `shares` have an entry for each active constraint."""

    factor: Array
    active: Array
    force: Array
    shares: Array
    column: Array
    inverse: Array  # of the factor's diagonal
    rest: Array
    point: Array
    origin: Array
    best: Array
    norms: Array
    limits: Array
    flags: Array  # of each constraint: FREE, ACTIVE, OFF, or IMPLIED by the active ones
    enabled: Array
    holds: Array
    met: Array
    path: Array

    @classmethod
    def of(cls, shape: Shape) -> "Space":
        spans = shape.parts[1:] - shape.parts[:-1]
        most, rows = int(np.minimum(spans[:, 0], spans[:, 3]).max(initial=0)) + 1, len(shape.strict)
        floats = (np.zeros(size) for size in (*[most] * 4, *[len(shape.variables)] * 4, rows, rows))
        wholes = (np.zeros(len(like) + 1, np.int64) for like in (shape.strict, *[shape.choice] * 2, *[shape.owner] * 2))
        return cls(np.empty((most, most)), np.zeros(most, np.uint64), *floats, *wholes)


@_inner
def _dot(shape: Shape, a: Array, i: int, y: Array) -> tuple[float, float]:
    """a·y for constraint i, and the sum of its terms' sizes."""
    value = size = 0.0
    for entry in range(shape.starts[i], shape.starts[i + 1]):
        term = a[entry] * y[shape.columns[entry]]
        value, size = value + term, size + abs(term)
    return value, size


@_inner
def _add(shape: Shape, a: Array, i: int, amount: float, y: Array) -> None:
    for entry in range(shape.starts[i], shape.starts[i + 1]):
        y[shape.columns[entry]] += amount * a[entry]


@_inner
def _remove(shape: Shape, w: Space, a: Array, count: int, y: Array, to_limits: bool) -> None:
    """Move `y` along the active constraints until a·y is zero, or at its limit, for each. Adds the move to `shares`."""
    factor, column = w.factor, w.column
    for j in range(count):
        column[j] = _dot(shape, a, w.active[j], y)[0] - (w.limits[w.active[j]] if to_limits else 0.0)
    for j in range(count):
        if column[j] != 0:
            value = column[j] = column[j] * w.inverse[j]
            for k in range(np.uint64(j + 1), np.uint64(count)):
                column[k] -= value * factor[j, k]
    for j in range(count):
        factor[j, count] += column[j]
    for j in range(count - 1, -1, -1):
        if column[j] != 0:
            value = column[j] * w.inverse[j]
            w.shares[j] += value
            _add(shape, a, w.active[j], -value, y)
            for k in range(np.uint64(j)):
                column[k] -= value * factor[k, j]


@_inner
def _split(shape: Shape, w: Space, a: Array, part: int, count: int, i: int) -> float:
    """Write constraint i as `shares` of the active ones plus a `rest` at right angles to them, and fill in the next
    column of the factor. Gives the squared length of the rest, which is zero if nothing but rounding is left.
    """
    first, last = shape.parts[part, 3], shape.parts[part + 1, 3]
    for v in range(np.uint64(first), np.uint64(last)):
        w.rest[v] = 0.0
    _add(shape, a, i, 1.0, w.rest)
    for j in range(count):
        w.shares[j] = w.factor[j, count] = 0.0
    length, whole = 0.0, w.norms[i] ** 2
    for _ in range(2):  # once more after heavy cancellation
        _remove(shape, w, a, count, w.rest, np.False_)
        length = 0.0
        for v in range(np.uint64(first), np.uint64(last)):
            length += w.rest[v] ** 2
        if length > 1e-4 * whole:
            break
    w.factor[count, count] = math.sqrt(length)
    w.inverse[count] = 1 / w.factor[count, count]
    return length if length > 1e-20 * whole and count < last - first else 0.0


@_inner
def _drop(w: Space, count: int, gone: int) -> None:
    """Take one constraint out of the active set, and make the factor triangular again by Givens rotations."""
    factor = w.factor
    w.flags[w.active[gone]] = FREE
    for j in range(count):
        for k in range(np.uint64(max(gone, j - 1)), np.uint64(count - 1)):
            factor[j, k] = factor[j, k + np.uint64(1)]
    for j in range(gone, count - 1):
        w.active[j], w.force[j] = w.active[j + 1], w.force[j + 1]
        length = math.sqrt(factor[j, j] ** 2 + factor[j + 1, j] ** 2)
        w.inverse[j] = 1 / length
        cos, sin = factor[j, j] / length, factor[j + 1, j] / length
        for k in range(np.uint64(j), np.uint64(count - 1)):
            upper, lower = factor[j, k], factor[j + 1, k]
            factor[j, k], factor[j + 1, k] = cos * upper + sin * lower, cos * lower - sin * upper


@_inner
def _excess(shape: Shape, w: Space, a: Array, i: int) -> float:
    """How far the point is beyond constraint i; zero if that is within rounding."""
    value, size = _dot(shape, a, i, w.point)
    return value - w.limits[i] if value - w.limits[i] > PRECISION * size + 1e-13 * min(w.norms[i], 1.0) else 0.0


@_inner
def _take_in(shape: Shape, w: Space, a: Array, part: int, count: int, i: int, slack: float, eps: float) -> int:
    """Make constraint i hold, and give the new number of active constraints; -1 if it cannot."""
    force = 0.0
    while True:
        length = _split(shape, w, a, part, count, i)
        value, size = _dot(shape, a, i, w.point)
        step, blocking, strict = (value - w.limits[i]) / length if length else math.inf, -1, shape.strict[i]
        gap, reach = -w.limits[i], abs(w.limits[i])  # from the limits alone, so that it is free of the point's error
        for j in range(count):
            share, limit = w.shares[j] * w.norms[w.active[j]], w.shares[j] * w.limits[w.active[j]]
            gap, reach = gap + limit, reach + abs(limit)
            strict |= shape.strict[w.active[j]] and share < -1e-10 * w.norms[i]
            if share > 1e-12 * w.norms[i] and w.force[j] < step * w.shares[j]:
                step, blocking = w.force[j] / w.shares[j], j
        implied = not length and not force and gap <= PRECISION * reach < math.inf
        if implied or step == math.inf:
            # Bounds that meet exactly, as in 0.1 + 0.2 <= y <= 0.3, may cross by a rounding error.
            w.flags[i] = IMPLIED
            return count if implied or (not strict and not length and gap <= slack + eps / 2 * size) else -1
        for v in range(np.uint64(shape.parts[part, 3]), np.uint64(shape.parts[part + 1, 3] if length else 0)):
            w.point[v] -= step * w.rest[v]
        for j in range(count):
            w.force[j] = max(w.force[j] - step * w.shares[j], 0.0)
        force += step
        if blocking < 0:
            w.active[count], w.force[count], w.flags[i] = i, force, ACTIVE
            return count + 1
        for other in range(shape.parts[part, 0], shape.parts[part + 1, 0]):
            w.flags[other] = FREE if w.flags[other] == IMPLIED else w.flags[other]
        _drop(w, count, blocking)
        count -= 1


@_inner
def _nearest(shape: Shape, w: Space, a: Array, part: int, slack: float, eps: float) -> int:
    """Move `point` from `origin` onto the enabled groups. Gives the number of active constraints, or -status."""
    first, last = shape.parts[part, 0], shape.parts[part + 1, 0]
    for v in range(shape.parts[part, 3], shape.parts[part + 1, 3]):
        w.point[v] = w.origin[v]
    for i in range(first, last):
        w.flags[i] = FREE if w.enabled[shape.group[i]] else OFF
    count: Any = np.int64(0)  # a literal would compile each callee twice
    for _ in range(100 + 20 * (last - first)):
        worst = 0.0
        for i in range(first, last):
            excess = _excess(shape, w, a, i) if w.flags[i] == FREE else 0.0
            if excess > worst * w.norms[i]:
                worst = excess / w.norms[i]
        if not worst:
            polished = True
            for j in range(count):
                value, size = _dot(shape, a, w.active[j], w.point)
                polished &= abs(value - w.limits[w.active[j]]) <= PRECISION * size + 1e-13
            if polished:
                return count
            # The steps lose digits in proportion to the origin, which may be far larger than the answer.
            _remove(shape, w, a, count, w.point, np.True_)
        for i in range(first, last if worst else 0):
            if w.flags[i] == FREE and _excess(shape, w, a, i) / w.norms[i] >= worst / 2:
                count = _take_in(shape, w, a, part, count, i, slack, eps)
                if count < 0:
                    return -EMPTY
    return -STUCK


@_inner
def _open_choice(shape: Shape, w: Space, part: int) -> int:
    """Given which groups' own constraints `hold`, the first choice that is enabled, undecided and broken, or -1."""
    begin, end = shape.parts[part], shape.parts[part + 1]
    for c in range(begin[2], end[2]):
        w.met[c] = 0
    c = end[2] - 1
    for g in range(end[1] - 1, begin[1] - 1, -1):
        while c >= begin[2] and shape.owner[c] == g:
            w.holds[g] &= w.met[c]
            c -= 1
        if g > begin[1] and (w.holds[g] or w.enabled[g]):
            w.met[shape.choice[g]] = 1
    for c in range(begin[2], end[2]):
        if w.enabled[shape.owner[c]] and not w.met[c]:
            return c
    return -1


@_inner
def _search(shape: Shape, w: Space, a: Array, forces: Array, part: int, slack: float, eps: float) -> int:
    """Write the nearest point over all the part's choices to `best`, and its multipliers to `forces`."""
    begin, end = shape.parts[part], shape.parts[part + 1]
    best, depth = math.inf, 0
    while True:
        count, choice = _nearest(shape, w, a, part, slack, eps), -1
        if count == -STUCK:
            return STUCK
        distance = 0.0
        for v in range(begin[3], end[3]):
            distance += (w.point[v] - w.origin[v]) ** 2
        if count >= 0 and (distance < best or best == math.inf):
            if end[2] > begin[2]:
                for g in range(begin[1], end[1]):
                    w.holds[g] = 1
                for i in range(begin[0], end[0]):
                    w.holds[shape.group[i]] &= not _excess(shape, w, a, i)
                choice = _open_choice(shape, w, part)
            if choice < 0:
                best = min(distance, 1e308)
                for v in range(begin[3], end[3]):
                    w.best[v] = w.point[v]
                for j in range(count):  # a bound on one value is met exactly: -1e-17 will not do for "y >= 0"
                    bound = w.active[j]
                    entry = shape.starts[bound]
                    if shape.starts[bound + np.uint64(1)] - entry == 1:
                        w.best[shape.columns[entry]] = w.limits[bound] / a[entry] + 0.0
                for i in range(begin[0], end[0] if len(forces) else 0):
                    forces[i] = 0.0
                for j in range(count if len(forces) else 0):
                    forces[w.active[j]] = max(w.force[j], 1e-300)
        if choice >= 0:  # the groups of a choice stand together
            g = shape.owner[choice] + 1
            while shape.choice[g] != choice:
                g += 1
            w.path[depth], w.enabled[g] = g, 1
            depth += 1
            continue
        while depth:
            g = w.path[depth - 1]
            w.enabled[g] = 0
            if g + 1 < end[1] and shape.choice[g + 1] == shape.choice[g]:
                w.path[depth - 1], w.enabled[g + 1] = g + 1, 1
                break
            depth -= 1
        if not depth:
            return SOLVED if best < math.inf else EMPTY


@_inner
def _measure(shape: Shape, w: Space, a: Array) -> None:
    for i in range(len(shape.strict)):
        square = 0.0
        for entry in range(shape.starts[i], shape.starts[i + 1]):
            square += a[entry] ** 2
        w.norms[i] = math.sqrt(square) if square else 1.0


@_inner
def _project_part(
    shape: Shape, w: Space, a: Array, b: Array, x: Array, y: Array, forces: Array, part: int, options: Any
) -> int:
    margin, slack, eps = options
    begin, end = shape.parts[part], shape.parts[part + 1]
    for g in range(begin[1], end[1]):
        w.holds[g], w.enabled[g] = 1, g == begin[1]
    for v in range(begin[3], end[3]):
        w.origin[v] = x[shape.variables[v]]
    for i in range(begin[0], end[0]):
        value, size = _dot(shape, a, i, w.origin)
        room = b[i] - value
        w.holds[shape.group[i]] &= room > max(eps / 2, 1e-15) * size if shape.strict[i] else room >= -eps / 2 * size
    if _open_choice(shape, w, part) < 0 and w.holds[begin[1]]:
        return SOLVED
    # A strict bound is moved in by more than rounding the answer can undo, and the answer's size is not known yet.
    while True:
        strict = False
        for i in range(begin[0], end[0]):
            w.limits[i] = b[i]
            if shape.strict[i] and abs(b[i]) < math.inf:
                w.limits[i], strict = b[i] - max(margin, LEAST_MARGIN) - 4 * max(eps, PRECISION) * abs(b[i]), True
        for _ in range(8):
            status, settled = _search(shape, w, a, forces, part, slack, eps), True
            for i in range(begin[0], end[0] if strict and status == SOLVED else 0):
                value, size = _dot(shape, a, i, w.best)
                needed = max(eps, PRECISION) * size
                if shape.strict[i] and value - w.limits[i] <= needed and b[i] - value <= needed:
                    w.limits[i], settled = min(w.limits[i], b[i] - 2 * needed - LEAST_MARGIN), False
            if settled:
                break
        if status != EMPTY or not strict or margin <= LEAST_MARGIN:
            for v in range(begin[3], end[3]):
                y[shape.variables[v]] = w.best[v]
            return status if settled else STUCK
        margin = 0.0  # the set may be thinner than the margin


@_entry
def project(
    shape: Shape, w: Space, a: Array, b: Array, x: Array, y: Array, forces: Array, options: Any, start: int, stop: int
) -> tuple[int, int, int]:
    """Project rows of `x` into `y`, which starts as a copy. `a` and `b` have a row for each, or one for all.

    `forces` takes the multipliers, if it has columns. `options` is the margin of a strict bound, how far crossed
    bounds may be let off, and the precision that `y` will be rounded to. Stops at the first part of a row that is
    not SOLVED, and gives its status, row and part.
    """
    for row in range(start, stop):
        entries, limits = a[row if len(a) > 1 else 0], b[row if len(b) > 1 else 0]
        if row == start or len(a) > 1:
            _measure(shape, w, entries)
        for part in range(len(shape.parts) - 1):
            status = _project_part(shape, w, entries, limits, x[row], y[row], forces[row], part, options)
            if status != SOLVED:
                return status, row, part
    return SOLVED, 0, 0


@_entry
def pull_back(
    shape: Shape, w: Space, a: Array, forces: Array, grad: Array, by_bounds: Array, start: int, stop: int
) -> None:
    """Take out of each row of `grad` what the active constraints hold fixed, and credit it to their bounds."""
    for row in range(start, stop):
        entries = a[row if len(a) > 1 else 0]
        if row == start or len(a) > 1:
            _measure(shape, w, entries)
        for part in range(len(shape.parts) - 1):
            count = np.int64(0)
            for idle in range(2):  # an equality holds its side fixed even where nothing pushes against it
                for i in range(shape.parts[part, 0], shape.parts[part + 1, 0]):
                    wanted = shape.equal[i] and not forces[row, i] if idle else forces[row, i] > 0
                    if wanted and _split(shape, w, entries, part, count, i):
                        w.active[count] = i
                        count += 1
            for j in range(count):
                w.shares[j] = 0.0
            for v in range(shape.parts[part, 3], shape.parts[part + 1, 3]):
                w.point[v] = grad[row, shape.variables[v]]
            _remove(shape, w, entries, count, w.point, np.False_)
            for v in range(shape.parts[part, 3], shape.parts[part + 1, 3]):
                grad[row, shape.variables[v]] = w.point[v]
            for j in range(count if by_bounds.shape[1] else 0):
                by_bounds[row, w.active[j]] = w.shares[j]
