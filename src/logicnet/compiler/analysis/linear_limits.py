"""Linear comparisons of numbers as the literals of a SAT solver, and the check that its model of them is possible."""

from bisect import bisect
from collections import defaultdict
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from logicnet.compiler.analysis.sat import SatSolver
from logicnet.language import ir
from logicnet.language.ir import Node
from logicnet.language.linear_form import LinearForm

# In units of the SAT solver's work.
TERM_COST = 5
PROGRAM_COST = 4_000
ENTRIES_PER_UNIT = 30

Direction = tuple[tuple[int, Fraction], ...]  # a weighted sum of numbered terms, whose first weight is 1


class _Limit(NamedTuple):
    """The variable that says that a sum is below `bound`, or with `inclusive` at most that. Tighter ones sort first."""

    bound: Fraction
    inclusive: bool
    variable: int


class LinearLimits:
    """Gives each linear comparison a literal. Limits on one sum imply one another by clauses, and others by `clash`."""

    def __init__(self, solver: SatSolver) -> None:
        self._solver = solver
        self._terms: dict[Node, int] = {}
        self._limits: dict[Direction, list[_Limit]] = defaultdict(list)

    def literal(self, comparison: ir.Compare) -> int | None:
        """The literal of a comparison, or None unless it is linear in givens, numbers and probabilities."""
        form = LinearForm.of_difference(comparison.left, comparison.right)
        self._solver.spend(TERM_COST * (len(form.weights) + 1))
        if not all(isinstance(term, ir.GivenValue | ir.NumberOutput | ir.Probability) for term in form.weights):
            return None
        weights = sorted(
            (self._terms.setdefault(term, len(self._terms)), weight) for term, weight in form.weights.items() if weight
        )
        if not weights:
            return None
        unit = weights[0][1]
        direction = tuple((term, Fraction(weight, unit)) for term, weight in weights)
        bound = Fraction(-form.constant, unit)

        def below(or_equal: bool) -> int:
            if unit > 0:
                return self._within(direction, bound, or_equal)
            return -self._within(direction, bound, not or_equal)

        if comparison.order == "=":
            return self._solver.all_of([below(True), -below(False)])
        return below(comparison.order == "<=")

    def _within(self, direction: Direction, bound: Fraction, inclusive: bool) -> int:
        limits = self._limits[direction]
        place = bisect(limits, (bound, inclusive))
        if place < len(limits) and limits[place][:2] == (bound, inclusive):
            return limits[place].variable
        variable = self._solver.variable()
        if place > 0:
            self._solver.add_clause(-limits[place - 1].variable, variable)
        if place < len(limits):
            self._solver.add_clause(-variable, limits[place].variable)
        limits.insert(place, _Limit(bound, inclusive, variable))
        return variable

    def clash(self) -> list[int]:
        """Literals of the solver's last model that no numbers satisfy together, by linear programming, or none."""
        if len(self._limits) < 2 or all(len(direction) == 1 for direction in self._limits):
            return []
        from scipy.optimize import linprog

        true = self._solver.true_variables()
        rows = []
        for direction, limits in self._limits.items():
            slopes = np.zeros(len(self._terms))
            for term, weight in direction:
                slopes[term] = weight
            # The tightest limit that holds and the loosest that fails say all that the others do.
            first_held = sum(limit.variable not in true for limit in limits)
            if first_held < len(limits):
                held = limits[first_held]
                rows.append((slopes, float(held.bound), not held.inclusive, held.variable))
            if first_held > 0:
                failed = limits[first_held - 1]
                rows.append((-slopes, -float(failed.bound), failed.inclusive, -failed.variable))
        matrix, bounds, strict, literals = map(np.array, zip(*rows, strict=True))
        self._solver.spend(PROGRAM_COST + matrix.size // ENTRIES_PER_UNIT)
        # The most room that can be left in every row, and then in the strict ones. The duals name the rows at fault.
        most_room = [0] * len(self._terms) + [-1]
        ranges = [*[(None, None)] * len(self._terms), (None, 1)]
        for needs_room, least in (np.ones(len(rows)), -1e-9), (strict, 1e-12):
            found = linprog(most_room, np.c_[matrix, needs_room], bounds, bounds=ranges)
            if found.success and -found.fun < least:
                return literals[found.ineqlin.marginals != 0].tolist()
        return []
