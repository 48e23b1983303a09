"""Which rules an assignment breaks, from the rules as written and with no circuit."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from logicnet.inference.givens import Given, Givens
from logicnet.inference.inputs import Frame
from logicnet.inference.links import link_pairs
from logicnet.inference.plan import Plan
from logicnet.inference.truth import Facts
from logicnet.language.ground import Grounding

CHUNK_CELLS = 4_000_000  # truths held at a time


class _Scope:
    """The groundings of one link, or those of no link."""

    def __init__(self, groundings: Sequence[Grounding]) -> None:
        self.plan = Plan([grounding.node for grounding in groundings])
        self.rules = [grounding.rule for grounding in groundings]
        self.every_step = [grounding.every_step for grounding in groundings]

    def shortfall(self, facts: Facts, rules: int) -> Tensor:
        """1 - truth, summed over each rule's groundings: [rows or pairs, rules]. Unknown outputs do their best."""
        missing = 1 - self.plan.run(facts.read)[:, -1]
        device = missing.device
        if missing.shape[-1] > 1 or any(self.every_step):
            steps = torch.tensor(self.every_step, device=device)[:, None]
            missing = torch.where(steps, (missing * facts.alive).sum(-1), missing[..., 0])[..., None]
        total = missing.new_zeros(rules, missing.shape[1])
        return total.index_add(0, torch.tensor(self.rules, device=device), missing[..., 0]).T


class Checker:
    def __init__(self, rules: int, groundings: Sequence[Grounding], givens: Givens) -> None:
        self.rules, self.givens = rules, givens
        links = dict.fromkeys(grounding.link for grounding in groundings)
        self.scopes = {link: _Scope([g for g in groundings if g.link == link]) for link in links}

    def violations(self, frame: Frame, outputs: Tensor, given: Given, rounded: bool) -> Tensor:
        """How far each row falls short of each rule, [rows, rules]. A linked pair gives half to each end."""
        given = self.givens.check_names(given)
        total = torch.zeros(frame.rows, self.rules, dtype=frame.wide, device=frame.device)
        for link, scope in self.scopes.items():
            facts = replace(self.givens.facts(frame, given, outputs, packed=link is None), rounded=rounded)
            assert facts.outputs is not None
            size = max(CHUNK_CELLS // (scope.plan.size * (1 if link else frame.length + 1)), 1)
            for pairs in link_pairs(frame, link, given).split(size) if link else ():
                half = scope.shortfall(replace(facts, pairs=pairs), self.rules) / 2
                total.index_add_(0, pairs.T.flatten() // max(frame.length, 1), half.repeat(2, 1))
            for start in () if link else range(0, frame.rows, size):
                rows = slice(start, start + size)
                some = replace(
                    facts, givens=facts.givens[:, rows], alive=facts.alive[rows], outputs=facts.outputs[:, rows]
                )
                total[rows] += scope.shortfall(some, self.rules)
        return total
