"""Solving a batch of rows: by the kernel, and again with more digits wherever the kernel is in doubt."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from logicnet.backends.cpu.threads import in_threads
from logicnet.projection import solver
from logicnet.projection.active_set import SolverWorkspace
from logicnet.projection.constraints import (
    DOUBTFUL,
    MAX_PRECISE_VARIABLES,
    SOLVED,
    VARIABLES,
    PackedConstraints,
    SolverTolerances,
)

if TYPE_CHECKING:
    from logicnet.projection.precise import PreciseSolver

WORK_PER_SLOPE = 20  # multiplications, roughly


@dataclass
class UnsolvedRow(Exception):
    """A part of a row is EMPTY, or DOUBTFUL for both solvers. `slopes` and `limits` are that row's."""

    status: int
    row: int
    part: int
    slopes: np.ndarray
    limits: np.ndarray


def _row_of(array: np.ndarray, row: int) -> np.ndarray:
    """A row of an array that may have one row for all."""
    return array[row if len(array) > 1 else 0]


def _run(kernel: Callable[..., None], constraints: PackedConstraints, arguments: tuple[Any, ...], rows: int) -> None:
    def run_span(start: int, stop: int) -> None:
        kernel(constraints, SolverWorkspace.of(constraints), *arguments, start, stop)

    in_threads(run_span, (), rows, WORK_PER_SLOPE * rows * len(constraints.columns), 1)


def _precise_solvers(constraints: PackedConstraints, slopes: np.ndarray) -> Callable[[int, int], "PreciseSolver"]:
    """A function that gives the solver of a row and a part. Rows with the same slopes share one."""
    from logicnet.projection.precise import PreciseSolver  # loads SciPy's sparse solvers

    if len(slopes) > 1:
        return lambda row, part: PreciseSolver(constraints, part, slopes[row])
    shared = lru_cache(maxsize=None)(lambda part: PreciseSolver(constraints, part, slopes[0]))
    return lambda row, part: shared(part)


def project(
    constraints: PackedConstraints,
    x: np.ndarray,
    slopes: np.ndarray,
    limits: np.ndarray,
    tolerances: SolverTolerances,
    with_forces: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """The nearest feasible points. All arrays are float64.

    Args:
        x: The points, [rows, width].
        slopes: [rows or 1, entries].
        limits: [rows or 1, constraints].

    Returns:
        The points [rows, width], and their Lagrange multipliers [rows, constraints], or [rows, 0] unless asked for.

    Raises:
        UnsolvedRow: For the first row that has no such point.
    """
    y = x.copy()
    forces = np.zeros((len(x), len(constraints.strict) if with_forces else 0))
    statuses = np.full((len(x), len(constraints.parts) - 1), SOLVED, np.int8)
    _run(solver.project_rows, constraints, (slopes, limits, y, forces, statuses, tolerances), len(x))
    if not statuses.any():
        return y, forces
    solver_of = _precise_solvers(constraints, slopes)
    for row, part in np.argwhere(statuses != SOLVED).tolist():
        status = int(statuses[row, part])
        if status == DOUBTFUL and len(constraints.span(part, VARIABLES)) <= MAX_PRECISE_VARIABLES:
            status = solver_of(row, part).project(_row_of(limits, row), y[row], forces[row], tolerances)
        if status != SOLVED:
            raise UnsolvedRow(status, row, part, _row_of(slopes, row), _row_of(limits, row))
    return y, forces


def slide(
    constraints: PackedConstraints,
    vectors: np.ndarray,
    targets: np.ndarray,
    slopes: np.ndarray,
    forces: np.ndarray,
    with_shares: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The nearest vectors at which a·vector is its target, for each constraint that is active at a solution.

    Args:
        vectors: [rows, width].
        targets: [rows, constraints], or [rows, 0] for zeros.
        slopes: [rows or 1, entries].
        forces: The solution's multipliers, [rows, constraints].

    Returns:
        The vectors, and how much of each constraint's slopes was subtracted: [rows, constraints], or else [rows, 0].
    """
    moved = vectors.copy()
    shares = np.zeros((len(moved), len(constraints.strict) if with_shares else 0))
    statuses = np.full((len(moved), len(constraints.parts) - 1), SOLVED, np.int8)
    _run(solver.slide_rows, constraints, (slopes, forces, targets, moved, shares, statuses), len(moved))
    if statuses.any():
        solver_of = _precise_solvers(constraints, slopes)
        for row, part in np.argwhere(statuses != SOLVED).tolist():
            solver_of(row, part).slide(forces[row], targets[row], moved[row], shares[row])
    return moved, shares
