"""Rules that are only a little too large to compile: train on nearly all of them exactly, and repair the answers.

Belief propagation counts evidence twice around loops. On a deep DAG such as the Gene Ontology its marginals are far
off, while a few edges fewer compile exactly.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from logicnet.compiler.relaxation import rules_to_drop
from logicnet.errors import Row, Unsatisfiable
from logicnet.rules import Rules
from logicnet.teachers.exact import Teacher
from logicnet.tensors.layout_index import layout_index_of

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


def repaired(rules: Rules, mode: Tensor, marginals: Callable[[], Tensor], given: dict[str, Tensor]) -> Tensor:
    """Answers [rows, ...], with those that break a hard rule replaced. Each given has one leading axis of rows."""
    broken = (~rules.check(mode, given) & torch.tensor(rules.hard, dtype=torch.bool, device=mode.device)).any(-1)
    if broken.any():
        shares = marginals().detach()[broken].double().clamp(1e-12, 1 - 1e-12)
        is_label = torch.from_numpy(layout_index_of(rules.layout).is_label).to(mode.device)
        logits = torch.where(is_label, shares.logit(), shares.log())
        try:
            mode[broken] = rules.predict(logits, {name: value[broken] for name, value in given.items()}, strength=0.0)
        except Unsatisfiable as error:
            raise error.at(Row(int(broken.nonzero()[error.row or 0]))) from None
    return mode
