"""Rules that are only a little too large to compile: train on nearly all of them exactly, and repair the answers.

Belief propagation counts evidence twice around loops. On a deep DAG such as the Gene Ontology its marginals are far
off, while a few edges fewer compile exactly.
"""

from dataclasses import replace
from typing import Any

from torch import Tensor

from logicnet.compiler.relaxation import rules_to_drop
from logicnet.rules import Rules
from logicnet.teachers.exact import Teacher
from logicnet.teachers.repair import repaired

MOST_DROPPED = 0.1  # of the groundings
WIDTHS = (8, 5)


def teaching_rules(rules: Rules) -> Rules:
    """`rules`, less a few if that makes them exact."""
    if rules.continuous or rules.layout.sequence or rules.engine.links or not rules.engine.compiled.oversized:
        return rules
    for width in WIDTHS:
        dropped = rules_to_drop(rules.engine.compiled, width)
        if sum(grounding.rule in dropped for grounding in rules.groundings) > MOST_DROPPED * len(rules.groundings):
            break
        kept = tuple(rule for number, rule in enumerate(rules.document.rules) if number not in dropped)
        relaxed = Rules(replace(rules.document, rules=kept))
        if not relaxed.engine.compiled.oversized:
            return relaxed
    return rules


def obeying_mode(rules: Rules, teacher: Teacher, given: dict[str, Any]) -> Tensor:
    """The mode of a teacher on fewer rules. Where it breaks a hard rule, the valid answer nearest to its marginals."""
    return repaired(rules, teacher.mode, lambda: teacher.marginals, given)
