"""The SAT solver, the search for a smallest conflict, and the error that names one.

The solver is Z3's SAT core, which takes weighted counts as they are. A literal is a variable's number, or minus that
number for its negation.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from logicnet.errors import MessagePart, Unsatisfiable, listing

if TYPE_CHECKING:
    import z3

ALWAYS = 1  # the variable that is always true

# Work is counted and not timed, so the load on a machine never changes an answer. A unit is about a microsecond.
BUDGET = 5_000_000
CONFLICT_COST = 25  # and one more for every so many variables, since it takes propagations to reach one
VARIABLES_PER_CONFLICT_UNIT = 50
LITERAL_COST = 2
ASSUMPTION_COST = 2
QUESTION_COST = 150
READING_COST = 3  # of one variable of a model
VARIABLES_PER_UNIT = 30  # that the solver assigns to complete a model

MAX_TOTAL_WEIGHT = 2**30  # Z3 adds up the weights of a count in 32 bits
MAX_PARED = 1_000  # rules of a conflict that are each tried for removal
HITTING_ROUNDS = 300

_TRUE_VARIABLE = re.compile(r"\(define-fun v(\d+) \(\) Bool\s+true\)")

#: Gives a part of some rules that conflicts, or None if they can hold together. It may raise `GaveUp`.
ConflictTest = Callable[[Collection[int]], list[int] | None]


class GaveUp(Exception):
    """The solver could neither find an assignment nor rule one out within its budget."""


class SatSolver:
    """An incremental solver with one budget for all its clauses and questions. It raises `GaveUp` past that.

    >>> solver = SatSolver()
    >>> a, b, c = solver.variable(), solver.variable(), solver.variable()
    >>> solver.add_clause(-a, b)
    >>> solver.core([a, c]), solver.core([a, -b, c]) == [a, -b]
    (None, True)
    """

    def __init__(self, budget: int = BUDGET) -> None:
        import z3  # only now, since most programs need no more of this module than its error

        self.budget = budget
        # A context may serve only one thread at a time, so each solver has its own.
        self._solver = z3.SolverFor("QF_FD", ctx=z3.Context())
        # Z3 reads text several times as fast as its Python interface builds terms.
        self._unread: list[str] = []
        self._terms: dict[int, z3.BoolRef] = {}
        self._pointers: dict[int, z3.Ast] = {}  # into `_terms`, which keeps them alive
        self._conjunctions: dict[frozenset[int], int] = {}
        self._variables = 0
        self._conflicts = 0
        self.add_clause(self.variable())

    def spend(self, work: int) -> None:
        """Take `work` from the budget."""
        self.budget -= work
        if self.budget < 0:
            raise GaveUp

    def variable(self) -> int:
        """A new variable."""
        self._variables += 1
        self._unread.append(f"(declare-const v{self._variables} Bool)")
        return self._variables

    def add_clause(self, *literals: int) -> None:
        """Require one of the literals."""
        self._unread.append(f"(assert (or false {self._spelled(literals)}))")

    def add_exactly_one(self, literals: Sequence[int]) -> None:
        """Require one of the literals and no more."""
        self.add_clause(*literals)
        self._unread.append(f"(assert ((_ at-most 1) {self._spelled(literals)}))")

    def all_of(self, literals: Iterable[int]) -> int:
        """The literal that is true just if all of these are."""
        distinct = frozenset(literals) - {ALWAYS}
        if -ALWAYS in distinct:
            return -ALWAYS
        if len(distinct) < 2:
            return next(iter(distinct), ALWAYS)
        if distinct not in self._conjunctions:
            conjunction = self.variable()
            self._conjunctions[distinct] = conjunction
            self.add_clause(conjunction, *(-literal for literal in distinct))
            for literal in distinct:
                self.add_clause(-conjunction, literal)
        return self._conjunctions[distinct]

    def any_of(self, literals: Iterable[int]) -> int:
        """The literal that is true just if one of these is."""
        return -self.all_of(-literal for literal in literals)

    def at_least(self, bound: int, weights: Sequence[int], literals: Sequence[int]) -> int:
        """The literal that is true just if the positive whole weights of the true literals reach `bound`."""
        total = sum(weights)
        if bound <= 0:
            return ALWAYS
        if bound > total:
            return -ALWAYS
        if min(weights) >= bound:
            return self.any_of(literals)
        if total - min(weights) < bound:
            return self.all_of(literals)
        if total > MAX_TOTAL_WEIGHT:
            raise GaveUp
        enough = self.variable()
        count = f"((_ pbge {bound} {' '.join(map(str, weights))}) {self._spelled(literals)})"
        self._unread.append(f"(assert (= v{enough} {count}))")
        return enough

    def prefer(self, literals: Iterable[int]) -> None:
        """Have the search try these literals first."""
        self._read()
        for literal in literals:
            self._solver.set_initial_value(self._term(abs(literal)), literal > 0)

    def core(self, assumptions: Sequence[int]) -> list[int] | None:
        """Some of the assumptions that cannot hold together, in their order, or None if all can."""
        import z3

        self.spend(QUESTION_COST + ASSUMPTION_COST * len(assumptions) + self._variables // VARIABLES_PER_UNIT)
        self._read()
        known = self._pointers
        pointers = [known.get(literal) or self._pointer(literal) for literal in assumptions]
        self._solver.set("max_conflicts", self.budget // self._conflict_cost + 1)
        # `Solver.check` would test the type of each assumption, which costs more than most questions do.
        array = (z3.Ast * len(pointers))(*pointers)
        verdict = z3.Z3_solver_check_assumptions(self._solver.ctx.ref(), self._solver.solver, len(array), array)
        self._count_conflicts()
        if verdict == z3.Z3_L_TRUE:
            return None
        if verdict == z3.Z3_L_FALSE:
            blamed = {term.as_ast().value for term in self._solver.unsat_core()}
            return [literal for literal, pointer in zip(assumptions, pointers, strict=True) if pointer.value in blamed]
        if "interrupted" in self._solver.reason_unknown():
            raise KeyboardInterrupt  # Z3 takes Ctrl-C for itself while it searches
        raise GaveUp

    def true_variables(self) -> set[int]:
        """The variables that are true in the assignment that the last `core` found. The others are false."""
        self.spend(READING_COST * self._variables)
        return set(map(int, _TRUE_VARIABLE.findall(self._solver.model().sexpr())))

    def _spelled(self, literals: Sequence[int]) -> str:
        self.spend(LITERAL_COST * (len(literals) + 1))
        return " ".join([f"v{literal}" if literal > 0 else f"(not v{-literal})" for literal in literals])

    def _read(self) -> None:
        if self._unread:
            self._solver.from_string("".join(self._unread))
            self._unread.clear()

    def _term(self, literal: int) -> "z3.BoolRef":
        if literal not in self._terms:
            import z3

            variable = z3.Bool(f"v{abs(literal)}", self._solver.ctx)
            self._terms[literal] = variable if literal > 0 else z3.Not(variable)
        return self._terms[literal]

    def _pointer(self, literal: int) -> "z3.Ast":
        self._pointers[literal] = self._term(literal).as_ast()
        return self._pointers[literal]

    @property
    def _conflict_cost(self) -> int:
        return CONFLICT_COST + self._variables // VARIABLES_PER_CONFLICT_UNIT

    def _count_conflicts(self) -> None:
        conflicts = getattr(self._solver.statistics(), "sat_conflicts", 0)  # absent until there is one
        self.budget -= self._conflict_cost * max(conflicts - self._conflicts, 0)
        self._conflicts = conflicts


def minimal_conflict(conflicting: Sequence[int], conflict: ConflictTest) -> list[int]:
    """A part of some `conflicting` rules from which no rule can go. Rules are tried for removal in the order given.

    If `conflict` gives up, this is the smallest part that is known to conflict.

    >>> minimal_conflict([1, 2, 3], lambda rules: list(rules) if {1, 3} <= set(rules) else None)
    [1, 3]
    """
    kept = set(conflicting)
    with suppress(GaveUp):
        for rule in conflicting[:MAX_PARED]:
            if rule not in kept:
                continue
            smaller = conflict(sorted(kept - {rule}))
            if smaller is not None:
                kept = set(smaller)
    return sorted(kept)


def smallest_conflict(rules: Collection[int], conflict: ConflictTest) -> list[int]:
    """The fewest of some conflicting `rules` that conflict, as far as the budget of `conflict` reaches.

    Every conflict meets every *correction*: a set of rules whose removal mends things. So once no set smaller than the
    best conflict meets all the corrections found, that conflict is a smallest one. A set that does meet them all is
    either a smaller conflict, or leads to a new correction.

    >>> clashes = [{1, 2, 3}, {0, 4}]
    >>> smallest_conflict(range(5), lambda rules: next((list(c) for c in clashes if c <= set(rules)), None))
    [0, 4]
    """
    best = sorted(rules)
    if len(best) < 2:
        return best
    with suppress(GaveUp):
        core = conflict(best)
        if core is None:
            return best
        best = minimal_conflict(sorted(core), conflict)
        hitting_sets = _HittingSets()
        for _ in range(HITTING_ROUNDS):
            candidate = hitting_sets.smaller_than(len(best))
            if candidate is None:
                break
            correction: set[int] = set()
            while core := conflict([rule for rule in rules if rule not in correction]):
                if candidate.issuperset(core):
                    best = minimal_conflict(sorted(core), conflict)
                    break
                correction.add(min(set(core) - candidate))
            else:
                hitting_sets.add(correction)
    return best


class _HittingSets:
    """Finds small sets of rules that meet each of some corrections."""

    def __init__(self) -> None:
        self._solver = SatSolver(BUDGET // 10)
        self._chosen: dict[int, int] = {}

    def add(self, correction: set[int]) -> None:
        for rule in sorted(correction - self._chosen.keys()):
            self._chosen[rule] = self._solver.variable()
        self._solver.add_clause(*(self._chosen[rule] for rule in sorted(correction)))

    def smaller_than(self, size: int) -> set[int] | None:
        if size < 2:
            return None
        chosen = list(self._chosen.values())
        too_many = self._solver.at_least(size, [1] * len(chosen), chosen)
        if self._solver.core([-too_many]) is not None:
            return None
        true = self._solver.true_variables()
        return {rule for rule, variable in self._chosen.items() if variable in true}


def unsatisfiable(titles: Sequence[str], circumstance: MessagePart = "", *, hint: str) -> Unsatisfiable:
    """The error for rules that conflict. `circumstance` follows their titles, as in " for batch item 3".

    >>> print(unsatisfiable(["a", "not a"], hint="Remove one."))
    No output satisfies both "a" and "not a". Remove one.
    """
    subject = listing([title[:120] for title in titles], 12) or "the rules"
    if len(titles) == 2:
        subject = f"both {subject}"
    elif len(titles) > 2:
        subject = f"all of {subject}"
    return Unsatisfiable(f"No output satisfies {subject}", circumstance, ".", hint=hint, rules=titles)
