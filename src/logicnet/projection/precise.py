"""The projection of one part in decimal arithmetic, for the rows that float64 cannot settle.

`bytes = 1e12 * tb` and `tb >= 5` meet at an angle of 1e-12, and their multipliers differ by the square of that. This
is the method of `active_set` again, with as many digits as the spread of the columns' scales needs. With digits to
spare, Gram-Schmidt can stand in for the updated factor, and rows that share their slopes share that work.
"""

import math
from collections.abc import Iterable, Sequence
from decimal import Context, Decimal, localcontext
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from logicnet.projection import solver
from logicnet.projection.constraints import (
    CHOICES,
    CONSTRAINTS,
    DEPENDENCE,
    DOUBTFUL,
    EMPTY,
    GROUPS,
    MAX_TIGHTENINGS,
    PRECISION,
    SOLVED,
    VARIABLES,
    PackedConstraints,
    SolverTolerances,
)

BASE_DIGITS = 57
DIGITS_PER_DECADE = 3  # of the spread of scales; the multipliers alone need two
MAX_CACHED_NUMBERS = 2_000_000
ZERO = Decimal(0)
NOISE = Decimal("1e-30")  # what a constraint of size zero may miss by
_PRECISION = Decimal(str(PRECISION))
_DEPENDENCE = Decimal(str(DEPENDENCE))

SparseVector = dict[int, Decimal]  # by position in `PackedConstraints.variables`


class _Residual(NamedTuple):
    """A constraint's slopes as `shares` of the active ones, plus a `rest` of squared length `square`."""

    shares: list[Decimal]
    rest: SparseVector
    square: Decimal
    dependent: bool  # whether the rest is no more than the rounding of the slopes


class _DualState(NamedTuple):
    """The nearest point under the `active` constraints, and their multipliers. It is changed in place."""

    point: SparseVector
    active: list[int]
    forces: list[Decimal]


class _OutOfSteps(Exception):
    """The method cycles, which in exact arithmetic it cannot."""


def _dot(vector: SparseVector, other: SparseVector) -> Decimal:
    total = ZERO
    for variable, value in vector.items():
        if variable in other:
            total += value * other[variable]
    return total


def _subtract(vector: SparseVector, amount: Decimal, other: SparseVector) -> None:
    for variable, value in other.items():
        vector[variable] = vector.get(variable, ZERO) - amount * value


def _column_exponents(rows: np.ndarray, columns: np.ndarray, slopes: np.ndarray) -> tuple[dict[int, int], float]:
    """The power of ten of each column's slopes, by Curtis and Reid's scaling, and the decades that the scales span.

    The scaling fits log|slope| by a term for its row plus a term for its column.
    """
    if not len(slopes):
        return {}, 0.0
    _, rows = np.unique(rows, return_inverse=True)
    variables, columns = np.unique(columns, return_inverse=True)
    entries = np.arange(len(slopes))
    incidence = sparse.csr_array(
        (np.ones(2 * len(slopes)), (np.tile(entries, 2), np.concatenate([columns, len(variables) + rows])))
    )
    logs = np.log10(np.abs(slopes))
    terms = lsqr(incidence, logs, iter_lim=10 * incidence.shape[1])[0]
    exponents = terms[: len(variables)].round().astype(int)
    decades = np.ptp(exponents) + np.ptp(logs - incidence @ terms)
    return dict(zip(variables.tolist(), exponents.tolist(), strict=True)), float(decades)


class PreciseSolver:
    """One part of `constraints`, with one row's `slopes`. Constraints and variables keep their indices in the whole."""

    def __init__(self, constraints: PackedConstraints, part: int, slopes: np.ndarray) -> None:
        self.constraints = constraints
        self.part = part
        self.slopes = slopes
        self.indices = constraints.span(part, CONSTRAINTS)
        self.variables = constraints.span(part, VARIABLES)
        self.positions = constraints.variables[self.variables.start : self.variables.stop]

        starts = constraints.starts[self.indices.start : self.indices.stop + 1].astype(np.int64)
        entries = np.arange(starts[0], starts[-1])
        nonzero = slopes[entries] != 0
        rows = np.repeat(self.indices, np.diff(starts))[nonzero]
        columns = constraints.columns[entries][nonzero]
        values = slopes[entries][nonzero]
        self.exponents, decades = _column_exponents(rows, columns, values)
        self.context = Context(prec=BASE_DIGITS + math.ceil(DIGITS_PER_DECADE * decades))
        self.normals: dict[int, SparseVector] = {index: {} for index in self.indices}
        for index, variable, value in zip(rows.tolist(), columns.tolist(), values.tolist(), strict=True):
            self.normals[index][variable] = self.context.create_decimal_from_float(value)
        self.lengths = {index: self._scaled_length(normal) for index, normal in self.normals.items()}
        self._residuals: dict[tuple[tuple[int, ...], int], _Residual] = {}

        groups = constraints.span(part, GROUPS)
        self.root = groups[0]
        self.members: dict[int, list[int]] = {group: [] for group in groups}
        for index in self.indices:
            self.members[int(constraints.group[index])].append(index)
        self.choices: dict[int, list[list[int]]] = {group: [] for group in groups}
        for choice in constraints.span(part, CHOICES):
            options = np.flatnonzero(constraints.choice == choice).tolist()
            self.choices[int(constraints.owner[choice])].append(options)

    def project(self, b: np.ndarray, y: np.ndarray, forces: np.ndarray, tolerances: SolverTolerances) -> int:
        """Project the part of one row `y` in place, as `solver.project_rows` would. Gives the status."""
        with localcontext(self.context):
            origin = self._decimals(self.variables, y[self.positions])
            limits = np.empty(len(b))
            try:
                for margin in (tolerances.margin, 0.0):  # the set may be thinner than the margin
                    any_strict = solver.set_limits(self.constraints, b, limits, self.part, margin, tolerances.eps)
                    found = self._search_within_rounding(origin, b, limits, tolerances)
                    if found is not None or not any_strict:
                        break
            except _OutOfSteps:
                return DOUBTFUL
        if found is None:
            return EMPTY
        point, state = found
        y[self.positions] = point[self.variables.start : self.variables.stop]
        if len(forces):
            forces[self.indices.start : self.indices.stop] = 0
            forces[state.active] = [max(float(force), solver.LEAST_FORCE) for force in state.forces]
        return SOLVED

    def slide(self, forces: np.ndarray, targets: np.ndarray, vector: np.ndarray, shares: np.ndarray) -> None:
        """Move the part of one row `vector` in place, as `solver.slide_rows` would."""
        pushing = [index for index in self.indices if forces[index] > 0]
        idle = [index for index in self.indices if self.constraints.equal[index] and not forces[index]]
        with localcontext(self.context):
            active: tuple[int, ...] = ()
            for index in pushing + idle:
                if not self._residual(active, index).dependent:
                    active += (index,)
            moved = self._decimals(self.variables, vector[self.positions])
            goals = None
            if len(targets):
                goals = list(self._decimals(active, targets[list(active)]).values())
            subtracted = self._move_onto(active, moved, goals)
        vector[self.positions] = [float(moved[variable]) for variable in self.variables]
        if len(shares):
            shares[list(active)] = [float(share) for share in subtracted]

    def _decimals(self, keys: Iterable[int], values: np.ndarray) -> dict[int, Decimal]:
        return dict(zip(keys, map(self.context.create_decimal_from_float, values.tolist()), strict=True))

    # Linear algebra.

    def _scaled_length(self, slopes: SparseVector) -> Decimal:
        """The largest entry of some slopes, once every column is on the same scale."""
        return max((abs(value).scaleb(-self.exponents[variable]) for variable, value in slopes.items()), default=ZERO)

    def _move_onto(self, active: tuple[int, ...], vector: SparseVector, goals: list[Decimal] | None) -> list[Decimal]:
        """Subtract slopes from `vector` until a·vector is zero, or its goal, for each of `active`. Gives how much."""
        shares: list[Decimal] = []
        for position, index in enumerate(active):
            axis = self._residual(active[:position], index)
            overlap = _dot(axis.rest, vector)
            if goals is not None:
                overlap -= goals[position] - sum(share * goal for share, goal in zip(axis.shares, goals, strict=False))
            amount = overlap / axis.square
            if amount:
                _subtract(vector, amount, axis.rest)
                shares = [share - amount * inner for share, inner in zip(shares, axis.shares, strict=True)]
            shares.append(amount)
        return shares

    def _residual(self, active: tuple[int, ...], index: int) -> _Residual:
        if (active, index) not in self._residuals:
            rest = dict(self.normals[index])
            shares = self._move_onto(active, rest, None)
            rounding = _DEPENDENCE * self.lengths[index]
            dependent = self._scaled_length(rest) <= rounding
            if dependent:
                for position, other in enumerate(active):
                    if abs(shares[position]) * self.lengths[other] <= rounding:
                        shares[position] = ZERO
            self._residuals[active, index] = _Residual(shares, rest, _dot(rest, rest), dependent)
        return self._residuals[active, index]

    def _size(self, index: int, point: SparseVector) -> Decimal:
        return sum((abs(slope * point[variable]) for variable, slope in self.normals[index].items()), ZERO)

    def _is_broken(self, index: int, point: SparseVector, limits: dict[int, Decimal]) -> bool:
        beyond = _dot(self.normals[index], point) - limits[index]
        return beyond > NOISE and beyond > _PRECISION * self._size(index, point)

    # One convex set.

    def _take_in(self, state: _DualState, index: int, limit: Decimal) -> bool:
        """Make a constraint hold. False if the active ones rule that out."""
        if len(self._residuals) * len(self.variables) > MAX_CACHED_NUMBERS:
            self._residuals.clear()
        force = ZERO
        while True:
            residual = self._residual(tuple(state.active), index)
            step = Decimal("Infinity")
            if not residual.dependent:
                step = (_dot(self.normals[index], state.point) - limit) / residual.square
            blocking = None
            for position, share in enumerate(residual.shares):
                if share > 0 and state.forces[position] < step * share:
                    step = state.forces[position] / share
                    blocking = position
            if step.is_infinite():
                return False
            if not residual.dependent:
                _subtract(state.point, step, residual.rest)
            for position, share in enumerate(residual.shares):
                state.forces[position] = max(state.forces[position] - step * share, ZERO)
            force += step
            if blocking is None:
                state.active.append(index)
                state.forces.append(force)
                return True
            del state.active[blocking], state.forces[blocking]

    def _let_off(
        self,
        state: _DualState,
        index: int,
        limits: dict[int, Decimal],
        relaxed: dict[int, Decimal],
        tolerances: SolverTolerances,
    ) -> bool:
        """Raise the `relaxed` limits of a conflict until it is none, if they then stay within rounding of `limits`."""
        shares = self._residual(tuple(state.active), index).shares
        weights = {other: -share for other, share in zip(state.active, shares, strict=True) if share}
        weights[index] = Decimal(1)
        if any(self.constraints.strict[member] for member in weights):
            return False
        gap = _dot(self.normals[index], state.point) - relaxed[index]
        rounding = Decimal(max(tolerances.eps / 2, 2 * PRECISION))
        room = {
            member: limits[member] + rounding * self._size(member, state.point) - relaxed[member] for member in weights
        }
        if gap <= room[index] + Decimal(tolerances.slack):
            relaxed[index] += gap
            return True
        room = {member: max(amount, ZERO) for member, amount in room.items()}
        total = _dot(weights, room)
        if gap > total:
            return False
        _subtract(relaxed, -gap / total, room)
        return True

    def _nearest(
        self, origin: SparseVector, indices: Sequence[int], limits: dict[int, Decimal], tolerances: SolverTolerances
    ) -> _DualState | None:
        """The nearest point under some constraints, or None if they conflict."""
        if any(limits[index] == -math.inf for index in indices):
            return None
        relaxed = dict(limits)
        state = _DualState(dict(origin), [], [])
        for _ in range(100 + 20 * len(indices)):
            settled = True
            for index in indices:
                if index in state.active or not self._is_broken(index, state.point, relaxed):
                    continue
                settled = False
                if not self._take_in(state, index, relaxed[index]):
                    if not self._let_off(state, index, limits, relaxed, tolerances):
                        return None
                    state = _DualState(dict(origin), [], [])  # the limits have moved
                    break
            if settled:
                return state
        raise _OutOfSteps

    # Disjunctions and strict bounds.

    def _choice_holds(self, options: list[int], point: SparseVector, limits: dict[int, Decimal]) -> bool:
        for group in options:
            if any(self._is_broken(index, point, limits) for index in self.members[group]):
                continue
            if all(self._choice_holds(inner, point, limits) for inner in self.choices[group]):
                return True
        return False

    def _search(
        self, origin: SparseVector, limits: dict[int, Decimal], tolerances: SolverTolerances
    ) -> _DualState | None:
        """The nearest point over all the part's choices, or None if there is none."""
        best = None
        least_distance = Decimal("Infinity")
        branches = [(self.members[self.root], self.choices[self.root])]
        while branches:
            indices, choices = branches.pop()
            state = self._nearest(origin, indices, limits, tolerances)
            if state is None:
                continue
            distance = sum(((state.point[variable] - value) ** 2 for variable, value in origin.items()), ZERO)
            if distance >= least_distance:
                continue
            broken = next(
                (options for options in choices if not self._choice_holds(options, state.point, limits)), None
            )
            if broken is None:
                best = state
                least_distance = distance
                continue
            undecided = [options for options in choices if options is not broken]
            for group in reversed(broken):
                branches.append((indices + self.members[group], undecided + self.choices[group]))
        return best

    def _search_within_rounding(
        self, origin: SparseVector, b: np.ndarray, limits: np.ndarray, tolerances: SolverTolerances
    ) -> tuple[np.ndarray, _DualState] | None:
        """The nearest point that keeps its strict bounds when it is rounded: in float64, and as it was found."""
        for _ in range(MAX_TIGHTENINGS):
            own_limits = self._decimals(self.indices, limits[self.indices.start : self.indices.stop])
            state = self._search(origin, own_limits, tolerances)
            if state is None:
                return None
            point = np.zeros(len(self.constraints.variables))
            for variable, value in state.point.items():
                if abs(value) > NOISE * abs(origin[variable]):  # or it is a zero, reached by cancellation
                    point[variable] = float(value)
            if not solver.tighten_limits(self.constraints, self.slopes, b, limits, point, self.part, tolerances.eps):
                return point, state
        raise _OutOfSteps
