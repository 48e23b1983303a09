"""Linear constraints as the arrays that the solvers take, and the tolerances that both solvers keep to."""

from typing import NamedTuple

import numpy as np

# The outcomes of one part of one row. Where the kernel is DOUBTFUL, float64 could not settle it.
SOLVED, EMPTY, DOUBTFUL = range(3)
# The columns of `PackedConstraints.parts`.
CONSTRAINTS, GROUPS, CHOICES, VARIABLES = range(4)

PRECISION = 1e-14  # a constraint holds if it misses by less than this share of its size: the sum of its terms' sizes
DEPENDENCE = 1e-12  # slopes that differ by less than this share are the same but for rounding
LEAST_MARGIN = 1e-11  # of a strict bound
MAX_TIGHTENINGS = 8
MAX_PRECISE_VARIABLES = 300  # tied together, for the solver with more digits


class PackedConstraints(NamedTuple):
    """Constraints a·y <= b, in parts that share no variable. The slopes a and the limits b are passed beside this.

    Each constraint is in a group, all of whose constraints and choices must hold. A choice holds if one of its groups
    does. A part's first group must hold. A group comes after the group whose choice it serves, and the groups of a
    choice stand together. Indices that inner loops use are unsigned, which spares Numba a test for negative ones.

    Attributes:
        starts: Constraint i has the entries `starts[i]:starts[i + 1]` of the slopes and of `columns`.
        columns: For each entry, its position in `variables`.
        strict: For each constraint, whether it is a·y < b.
        equal: For each constraint, whether it is one half of an equality that always applies.
        group: For each constraint, its group.
        choice: For each group, the choice that it serves, or -1.
        owner: For each choice, the group that it is in.
        variables: The positions in y, part by part.
        parts: [parts + 1, 4]: the first constraint, group, choice and variable of each part, and then the ends.
    """

    starts: np.ndarray
    columns: np.ndarray
    strict: np.ndarray
    equal: np.ndarray
    group: np.ndarray
    choice: np.ndarray
    owner: np.ndarray
    variables: np.ndarray
    parts: np.ndarray

    def span(self, part: int, kind: int) -> range:
        """A part's CONSTRAINTS, GROUPS, CHOICES or VARIABLES."""
        return range(self.parts[part, kind], self.parts[part + 1, kind])


class SolverTolerances(NamedTuple):
    """How exactly to meet the constraints.

    Attributes:
        margin: How far inside a strict bound to aim.
        slack: How far two bounds may cross, beyond rounding, without being a conflict.
        eps: The relative precision that the answer will be rounded to.
    """

    margin: float
    slack: float
    eps: float
