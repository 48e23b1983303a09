"""Which rules say nothing that the others do not."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

from logicnet.compiler.analysis.sat import ALWAYS, GaveUp, SatSolver, minimal_conflict
from logicnet.compiler.analysis.sat_encoding import FormulaEncoder
from logicnet.language.ir import Atom, Grounding, walk
from logicnet.language.layout import Layout

BUDGET = 4_000_000  # of each of two solvers: enough for a taxonomy of about 6,000 labels
REACH = 3  # positions either side at which a rule about every position is taken to hold
LONGEST_PARED = 40  # the most rules in a reason that is then made minimal


@dataclass
class Implications:
    """What `implied_rules` found.

    Attributes:
        reasons: For each implied rule, rules that imply it: none if it is always true.
        tested: How many rules were put to the solver before the budget ran out.
    """

    reasons: dict[int, list[int]] = field(default_factory=dict)
    tested: int = 0


def implied_rules(
    layout: Layout, hard: Sequence[bool], groundings: Sequence[Grounding], budget: int = BUDGET
) -> Implications:
    """The rules that hold wherever the others do. A hard rule must follow from hard ones.

    Each is implied by those that are not listed, so all can be removed together. Of two equal rules the later is
    listed. Every one is proved, but some may be missed: see `sat_encoding`. The cost is a SAT call for each rule.

    Args:
        hard: Whether each rule is hard.
        budget: A SAT solver's work, in steps of about a microsecond.

    >>> import logicnet as ln
    >>> rules = ln.Rules("label a, b, c; a -> b; b -> c; a -> c")
    >>> implied_rules(rules.layout, rules.hard, rules.groundings).reasons
    {2: [0, 1]}
    """
    found = Implications()
    with suppress(GaveUp, RecursionError):
        _search(layout, hard, groundings, budget, found)
    return found


def _search(
    layout: Layout, hard: Sequence[bool], groundings: Sequence[Grounding], budget: int, found: Implications
) -> None:
    """Test the hard rules and then the soft ones, each from last to first, against those that are left.

    Most rules are not implied, and each such answer costs a pass over all variables. So that solver is kept small: a
    rule that stays is added for good, and one assumption switches on all that are still to be tested. Reasons need a
    switch for each rule, and come from a second solver.
    """
    tests = _SwitchedRules(layout, len(hard), groundings, budget)
    reasons = cache(lambda: _SwitchedRules(layout, len(hard), groundings, budget))
    kept: list[int] = []
    for hardness in True, False:
        rules = [rule for rule in range(len(hard)) if hard[rule] == hardness]
        switches = [ALWAYS, *(tests.switches[rule] for rule in rules)]
        for earlier, later in pairwise(switches):
            tests.solver.add_clause(-later, earlier)
        kept_hard = list(kept)
        for place, rule in reversed(list(enumerate(rules))):
            tests.solver.add_clause(-tests.switches[rule])
            reason = None
            if all(tests.encoder.core([switches[place], *failure]) is not None for failure in tests.failures[rule]):
                reason = reasons().reason(rule, kept_hard)  # hard rules make the better reason
                if reason is None:
                    reason = reasons().reason(rule, [*kept, *rules[:place]])
            # Soft rules may contradict one another, and then imply anything.
            if reason is not None and reasons().can_hold(reason):
                found.reasons[rule] = reason
            else:
                kept.append(rule)
                for clause in tests.clauses[rule]:
                    tests.solver.add_clause(*clause)
            found.tested += 1


class _SwitchedRules:
    """The rules in a solver, each under a switch.

    Attributes:
        clauses: What each rule's switch turns on.
        failures: For each grounding of each rule, the assumptions under which it fails.
    """

    def __init__(self, layout: Layout, rules: int, groundings: Sequence[Grounding], budget: int) -> None:
        self.solver = SatSolver(budget)
        self.encoder = FormulaEncoder(layout, self.solver)
        self.switches = [self.solver.variable() for _ in range(rules)]
        self.clauses: list[list[list[int]]] = [[] for _ in range(rules)]
        self.failures: list[list[list[int]]] = [[] for _ in range(rules)]
        self._rule_of = {switch: rule for rule, switch in enumerate(self.switches)}
        reach = _reach(groundings)
        for grounding in groundings:
            self.failures[grounding.rule].append([-literal for literal in self.encoder.clause(grounding)])
            shifts = range(-reach, reach + 1) if grounding.every_step else [0]
            for shift in shifts:
                clause = self.encoder.clause(grounding, shift)
                self.clauses[grounding.rule].append(clause)
                self.solver.add_clause(-self.switches[grounding.rule], *clause)

    def can_hold(self, rules: Sequence[int]) -> bool:
        return self.encoder.core([self.switches[rule] for rule in rules]) is None

    def reason(self, rule: int, others: list[int]) -> list[int] | None:
        """Few of the `others` under which the rule cannot fail, or None if it can under them all."""

        def needed(some: Collection[int]) -> list[int] | None:
            used: set[int] = set()
            for failure in self.failures[rule]:
                core = self.encoder.core([*failure, *(self.switches[other] for other in some)])
                if core is None:
                    return None
                used.update(self._rule_of[literal] for literal in core if literal in self._rule_of)
            return [other for other in some if other in used]

        reason = needed(others)
        if reason is None:
            return None
        if len(reason) > LONGEST_PARED:
            return sorted(reason)
        return minimal_conflict(reason[::-1], needed)


def _reach(groundings: Sequence[Grounding]) -> int:
    """How far from a position another use of a rule may still share an output with a use there, up to `REACH`."""
    nodes = walk(grounding.node for grounding in groundings if grounding.every_step)
    places = [node.place for node in nodes if isinstance(node, Atom)]
    offsets = [abs(place.offset) for place in places if place is not None and place.kind == "step"]
    return min(2 * max(offsets, default=0), REACH)
