"""Which rules say nothing that the others do not."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate

from logicnet.compiler.analysis.sat_encoding import YES, Propositions
from logicnet.language.ir import Atom, Grounding, walk
from logicnet.language.layout import Layout
from logicnet.teachers.approximate.sat import GaveUp

BUDGET = 150_000_000  # propagations: about four seconds
REACH = 3  # positions either side at which a rule about every position is taken to hold
PARED = 40  # the most rules in a reason that is then made minimal


@dataclass
class Implications:
    """`reasons` has, for each implied rule, rules that imply it: none if it is always true.

    `tested` counts the rules that were put to the solver before the budget ran out.
    """

    reasons: dict[int, list[int]] = field(default_factory=dict)
    tested: int = 0


def implied_rules(
    layout: Layout, hard: Sequence[bool], groundings: Sequence[Grounding], budget: int = BUDGET
) -> Implications:
    """The rules that hold wherever the others do. A hard rule must follow from hard ones.

    Each is implied by those that are not listed, so all can be removed together; of two equal rules the later is
    listed. Every one is proved, but some may be missed: see `Propositions`. The cost is a SAT call for each rule.
    """
    found, logic = Implications(), Propositions(layout, budget)
    with suppress(GaveUp, RecursionError):
        _search(logic, hard, groundings, found)
    logic.solver.delete()
    return found


def _search(logic: Propositions, hard: Sequence[bool], groundings: Sequence[Grounding], found: Implications) -> None:
    switches, clauses = [logic.variable() for _ in hard], defaultdict(list)
    steps = walk(grounding.node for grounding in groundings if grounding.every_step)
    places = [node.place for node in steps if isinstance(node, Atom)]
    offsets = [abs(place.offset) for place in places if place and place.kind == "step"]
    reach = min(2 * max(offsets, default=0), REACH)
    for grounding in groundings:
        clauses[grounding.rule].append(logic.clause(grounding))
        for shift in range(-reach, reach + 1) if grounding.every_step else [0]:
            logic.add(-switches[grounding.rule], *logic.clause(grounding, shift))

    def joined(switch: int, rule: int) -> int:
        """A switch for one more rule, so that a question needs two assumptions and not one for each rule."""
        logic.add(-(both := logic.variable()), switch)
        logic.add(-both, switches[rule])
        return both

    rule_of, kept, later = {switch: rule for rule, switch in enumerate(switches)}, list[int](), YES
    for kind in True, False:
        rules = [rule for rule in range(len(hard)) if hard[rule] == kind]
        earlier, firm = list(accumulate(rules, joined, initial=YES)), list(kept)
        for at, rule in reversed(list(enumerate(rules))):
            denials = [[-literal for literal in clause] for clause in clauses[rule]]
            core = None
            if all(logic.core([earlier[at], later, *denial]) is not None for denial in denials):
                for others in firm, [*kept, *rules[:at]]:  # hard rules make the better reason
                    if (core := _reason(logic, [switches[other] for other in others], denials)) is not None:
                        break
            # Soft rules may contradict one another, and then imply anything.
            if core is not None and logic.core(core) is None:
                found.reasons[rule] = sorted(rule_of[switch] for switch in core)
            else:
                kept.append(rule)
                later = joined(later, rule)
            found.tested += 1


def _reason(logic: Propositions, switches: list[int], denials: list[list[int]]) -> list[int] | None:
    """Few of the switches under which no denial can hold, or None if one can under them all."""

    def needed(some: list[int]) -> list[int] | None:
        used: set[int] = set()
        for denial in denials:
            if (core := logic.core([*denial, *some])) is None:
                return None
            used.update(core)
        return [switch for switch in some if switch in used]

    best = needed(switches)
    for switch in best[::-1] if best and len(best) <= PARED else ():
        if best and switch in best and (fewer := needed([other for other in best if other != switch])) is not None:
            best = fewer
    return best
