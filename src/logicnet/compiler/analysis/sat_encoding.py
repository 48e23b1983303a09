"""Ground formulas as the literals of a SAT solver, for questions about the rules themselves.

What is not spelled out here, such as a count over a whole sequence, is a free variable. So what the solver rules out
is impossible for every row and every length, though it may allow something that is impossible too.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from fractions import Fraction
from itertools import accumulate
from math import ceil, floor
from typing import Any, assert_never

import numpy as np
from pysat.solvers import Solver

from logicnet.language import ir
from logicnet.language.ir import FRACTION, STEP, Grounding, Node
from logicnet.language.layout import Layout
from logicnet.language.linear_form import LinearForm
from logicnet.teachers.approximate.sat import GaveUp

YES = 1  # the variable that is always true
CLAUSE_COST, PROGRAM_COST = 100, 150_000  # in propagations
LARGEST_COUNT = 20_000  # operands times bound; a larger count is a free variable
Direction = tuple[tuple[Node, Fraction], ...]  # a weighted sum of terms, whose first weight is 1


class Propositions:
    """Raises `GaveUp` once `budget` is spent, in the solver's propagations. Givens used as truths are yes or no."""

    def __init__(self, layout: Layout, budget: int) -> None:
        self.layout, self.budget, self.solver = layout, budget, Solver("minisat22")
        self.solver.add_clause([YES])
        self._last = YES
        self._named: dict[Hashable, int] = {}
        self._values: dict[Hashable, list[int]] = {}
        self._terms: dict[Node, int] = {}
        # For each sum, in order: (limit, whether the sum may equal it, the variable that says it is within the limit).
        self._limits: dict[Direction, list[tuple[Fraction, bool, int]]] = defaultdict(list)

    def variable(self) -> int:
        self._last += 1
        return self._last

    def add(self, *clause: int) -> None:
        self.budget -= CLAUSE_COST
        if self.budget < 0:
            raise GaveUp
        self.solver.add_clause(clause)

    def clause(self, grounding: Grounding, shift: int = 0) -> list[int]:
        """Literals, one of which is true just if the grounding holds `shift` positions after some position."""
        absent = [-self._exists(("step", shift))] if grounding.every_step else []
        absent += [-self._exists(("end", grounding.link))] if grounding.link else []
        node, scope = grounding.node, (shift, grounding.link)
        if isinstance(node, ir.Mean):
            return [*absent, self._all(self._truth(arg, scope) for arg in node.args)]
        if not isinstance(node, ir.Or | ir.Implies) or node.uses & FRACTION:
            return [*absent, self._truth(node, scope)]
        first, *rest = (self._truth(arg, scope) for arg in node.args)
        return [*absent, first if isinstance(node, ir.Or) else -first, *rest]

    def core(self, assumptions: Sequence[int]) -> list[int] | None:
        """Some of the assumptions that cannot hold together, or None if all can."""
        while True:
            before = self.solver.accum_stats()["propagations"]
            self.solver.prop_budget(max(self.budget, 1))
            verdict = self.solver.solve_limited(assumptions)
            self.budget -= self.solver.accum_stats()["propagations"] - before + len(assumptions) + CLAUSE_COST
            if verdict is None or self.budget < 0:
                raise GaveUp
            if not verdict:
                return self.solver.get_core() or []
            if not (clash := self._clashing_limits()):
                return None
            self.add(*(-literal for literal in clash))

    def _free(self, key: Hashable) -> int:
        return self._named.get(key) or self._named.setdefault(key, self.variable())

    def _all(self, literals: Iterable[int]) -> int:
        key = frozenset(literals) - {YES}
        if -YES in key or len(key) < 2:
            return -YES if -YES in key else next(iter(key), YES)
        if key not in self._named:
            both = self._free(key)
            self.add(both, *(-literal for literal in key))
            for literal in key:
                self.add(-both, literal)
        return self._named[key]

    def _any(self, literals: Iterable[int]) -> int:
        return -self._all(-literal for literal in literals)

    def _exists(self, place: tuple[str, object] | None) -> int:
        """Whether a position lies inside the sequence, or a link has a pair. Position 0 is the one asked about."""
        return YES if place is None or place == ("step", 0) else self._free(("exists", *place[:2]))

    def _truth(self, node: Node, scope: tuple[int, str | None]) -> int:
        key = node, scope[0] if node.uses & STEP else 0, scope[1]
        if key not in self._named:
            self._named[key] = self._build(node, scope)
        return self._named[key]

    def _build(self, node: Node, scope: tuple[int, str | None]) -> int:
        if isinstance(node, ir.Number) or node.uses & FRACTION:
            return self.variable()
        match node:
            case ir.Const():
                return YES if node.value == 1 else -YES
            case ir.Atom():
                return self._member(node, scope)
            case ir.Compare():
                return self._compare(node)
            case ir.Not():
                return -self._truth(node.operand, scope)
            case ir.And():
                return self._all([self._truth(arg, scope) for arg in node.args])
            case ir.Or():
                return self._any([self._truth(arg, scope) for arg in node.args])
            case ir.Implies():
                return self._any([-self._truth(node.left, scope), self._truth(node.right, scope)])
            case ir.Iff():
                args = [self._truth(arg, scope) for arg in node.args]
                return self._any([self._all(args), self._all(-arg for arg in args)])
            case ir.Count():
                return self._count(node, scope)
            case ir.GivenTruth() | ir.GivenCount() | ir.Near() | ir.Shifted():
                return self.variable()
            case ir.Always() | ir.Sometime() | ir.Average() | ir.Mean():
                return self.variable()
            case _:
                assert_never(node)

    def _compare(self, node: ir.Compare) -> int:
        if self.layout.sequence or not (gap := self._gap(node.left, node.right)):
            return self.variable()
        if node.order == "=":
            return self._all([self._below(gap, True), -self._below(gap, False)])
        return self._below(gap, node.order == "<=")

    def _count(self, node: ir.Count, scope: tuple[int, str | None]) -> int:
        if any(isinstance(arg, ir.Total) for arg in node.args):
            return self.variable()
        args = [self._truth(arg, scope) for arg in node.args]
        least, most, weights = node.least, node.most, [int(weight) for weight in node.weights]
        total = sum(weights)
        enough = self._at_least(ceil(max(least, 0)), weights, args)
        return self._all([enough, -self._at_least(floor(min(most, total)) + 1, weights, args)])

    def _member(self, atom: ir.Atom, scope: tuple[int, str | None]) -> int:
        output, values = atom.output, atom.values
        place: tuple[Any, ...] | None = atom.place
        if place is not None and place[0] != "at":
            place = ("step", place[1] + scope[0]) if place[0] == "step" else ("end", scope[1], place[1])
        if (output, place) not in self._values:
            # Value v is the first step of a ladder that is true, so exactly one value holds.
            steps = [-YES, *(self.variable() for _ in range(self.layout.outputs[output].size - 1)), YES]
            pairs, exists = list(zip(steps, steps[1:], strict=False)), self._exists(place)
            for lower, upper in pairs[1:-1]:
                self.add(-lower, upper)
            self._values[output, place] = [self._all([exists, -lower, upper]) for lower, upper in pairs]
        return self._any(self._values[output, place][value] for value in values)

    def _at_least(self, bound: int, weights: Sequence[int], args: Sequence[int]) -> int:
        """A decision diagram: `reach[k]` says that the operands so far add up to k or more."""
        total = sum(weights)
        if not 0 < bound <= total:
            return YES if bound <= 0 else -YES
        if len(args) * min(bound, total + 1 - bound) > LARGEST_COUNT:
            return self._free((bound, tuple(weights), tuple(args)))
        reach: dict[int, int] = {}
        for weight, arg, so_far in zip(map(int, weights), args, accumulate(weights), strict=True):
            with_it = {
                k: self._all([arg, YES if k <= weight else reach.get(k - weight, -YES)])
                for k in range(int(max(bound - total + so_far, 1)), int(min(bound, so_far)) + 1)
            }
            reach = {k: self._any([reach.get(k, -YES), literal]) for k, literal in with_it.items()}
        return reach[bound]

    def _gap(self, left: Node, right: Node) -> dict[Node | None, Fraction] | None:
        """left - right as weights of terms, with the constant under None. None if it is constant, or not linear."""
        gap: dict[Node | None, Fraction] = defaultdict(Fraction)
        form = LinearForm.of_difference(left, right)
        self.budget -= CLAUSE_COST * (len(form.weights) + 1)
        gap[None] += form.constant
        for term, weight in form.weights.items():
            if not isinstance(term, ir.GivenValue | ir.NumberOutput | ir.Probability) or self.budget <= 0:
                return None
            gap[term] += weight
            self._terms.setdefault(term, len(self._terms))
        return gap if any(weight for term, weight in gap.items() if term) else None

    def _below(self, gap: dict[Node | None, Fraction], or_equal: bool) -> int:
        """The literal of gap < 0, or of gap <= 0. Limits on one sum imply one another in order."""
        terms = sorted(((t, w) for t, w in gap.items() if t and w), key=lambda item: self._terms[item[0]])
        unit = terms[0][1]
        direction, limit = tuple((term, weight / unit) for term, weight in terms), (-gap[None] / unit,)
        key = (*limit, or_equal == (unit > 0))
        if (direction, key) not in self._named:
            limits, within = self._limits[direction], self._free((direction, key))
            at = bisect(limits, key)
            for lower in limits[:at][-1:]:
                self.add(-lower[2], within)
            for upper in limits[at:][:1]:
                self.add(-within, upper[2])
            limits.insert(at, (*key, within))
        return self._named[direction, key] * (1 if unit > 0 else -1)

    def _clashing_limits(self) -> list[int]:
        """True literals of the solver's model that no numbers satisfy together, by linear programming."""
        if len(self._limits) < 2 or all(len(direction) == 1 for direction in self._limits):
            return []
        from scipy.optimize import linprog

        model, rows = set(self.solver.get_model()), []
        for direction, limits in self._limits.items():
            slopes = np.zeros(len(self._terms))
            slopes[[self._terms[term] for term, _ in direction]] = [weight for _, weight in direction]
            rows += [(slopes, float(c), not equal, v) for c, equal, v in limits if v in model][:1]
            rows += [(-slopes, -float(c), equal, -v) for c, equal, v in limits if -v in model][-1:]
        if not rows:
            return []
        matrix, bounds, strict, literals = map(np.array, zip(*rows, strict=True))
        self.budget -= PROGRAM_COST + matrix.size
        # The most room that can be left in every row, and then in the strict ones. The duals name the rows at fault.
        for roomy, least in (np.ones(len(rows)), -1e-9), (strict, 1e-12):
            free = [(None, None)] * len(self._terms)
            found = linprog([0] * len(free) + [-1], np.c_[matrix, roomy], bounds, bounds=[*free, (None, 1)])
            if found.success and -found.fun < least:
                return literals[found.ineqlin.marginals != 0].tolist()
        return []
