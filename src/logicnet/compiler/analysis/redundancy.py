"""Which rules say nothing that the others do not."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate

from logicnet.compiler.analysis.sat import ALWAYS, BUDGET, GaveUp, SatSolver, minimal_conflict
from logicnet.compiler.analysis.sat_encoding import FormulaEncoder
from logicnet.language.ir import Atom, Grounding, walk
from logicnet.language.layout import Layout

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
        budget: The SAT solver's work, in steps of about a microsecond.

    >>> import logicnet as ln
    >>> rules = ln.Rules("label a, b, c; a -> b; b -> c; a -> c")
    >>> implied_rules(rules.layout, rules.hard, rules.groundings).reasons
    {2: [0, 1]}
    """
    found = Implications()
    with suppress(GaveUp, RecursionError):
        _Search(FormulaEncoder(layout, SatSolver(budget)), len(hard), groundings).run(hard, found)
    return found


class _Search:
    """The rules in a solver, each under a switch."""

    def __init__(self, encoder: FormulaEncoder, rules: int, groundings: Sequence[Grounding]) -> None:
        self._encoder = encoder
        self._solver = encoder.solver
        self._switches = [self._solver.variable() for _ in range(rules)]
        self._rule_of = {switch: rule for rule, switch in enumerate(self._switches)}
        # For each grounding of a rule, the assumptions under which it fails.
        self._failures: list[list[list[int]]] = [[] for _ in range(rules)]
        reach = _reach(groundings)
        for grounding in groundings:
            self._failures[grounding.rule].append([-literal for literal in encoder.clause(grounding)])
            shifts = range(-reach, reach + 1) if grounding.every_step else [0]
            for shift in shifts:
                self._solver.add_clause(-self._switches[grounding.rule], *encoder.clause(grounding, shift))

    def run(self, hard: Sequence[bool], found: Implications) -> None:
        """Test the hard rules and then the soft ones, each from last to first, against those that are left."""
        kept: list[int] = []
        all_kept = ALWAYS
        for hardness in True, False:
            rules = [rule for rule in range(len(hard)) if hard[rule] == hardness]
            all_before = list(accumulate(rules, self._with_rule, initial=ALWAYS))
            kept_hard = list(kept)
            for place, rule in reversed(list(enumerate(rules))):
                others = [all_before[place], all_kept]
                reason = None
                if all(self._encoder.core([*others, *failure]) is not None for failure in self._failures[rule]):
                    reason = self._reason(rule, kept_hard)  # hard rules make the better reason
                    if reason is None:
                        reason = self._reason(rule, [*kept, *rules[:place]])
                # Soft rules may contradict one another, and then imply anything.
                if reason is not None and self._encoder.core([self._switches[other] for other in reason]) is None:
                    found.reasons[rule] = reason
                else:
                    kept.append(rule)
                    all_kept = self._with_rule(all_kept, rule)
                found.tested += 1

    def _with_rule(self, switch: int, rule: int) -> int:
        """A switch for one more rule, so that a question needs two assumptions and not one for each rule."""
        both = self._solver.variable()
        self._solver.add_clause(-both, switch)
        self._solver.add_clause(-both, self._switches[rule])
        return both

    def _reason(self, rule: int, others: list[int]) -> list[int] | None:
        """Few of the `others` under which the rule cannot fail, or None if it can under them all."""

        def needed(some: Collection[int]) -> list[int] | None:
            used: set[int] = set()
            for failure in self._failures[rule]:
                core = self._encoder.core([*failure, *(self._switches[other] for other in some)])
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
