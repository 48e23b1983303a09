"""Rules with numbers or probabilities, in `fit` and `repair`: the teacher picks the labels and classes, and `project`
then moves the numbers.
"""

from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from logicnet.errors import InputError, Row, RuleError, Unsatisfiable
from logicnet.language.ast import Document, without_probabilities
from logicnet.language.ir import CONTINUOUS
from logicnet.models.dataset import AMOUNTS, Dataset
from logicnet.rules import Rules
from logicnet.tensors.layout_index import layout_index_of
from logicnet.tensors.plain import UNKNOWN

CANDIDATES = 64  # label sets to try in turn, where the likeliest leaves no room for the numbers


class Amounts:
    """Get one from `amounts_of`. `discrete` has the labels and classes, if any, and the rules about them alone.

    `is_number` marks outputs and `in_column` marks logit columns.
    """

    def __init__(self, rules: Rules) -> None:
        self.rules, layout = rules, rules.layout
        if layout.sequence:
            raise InputError("The commands take rules about numbers or probabilities only for tables, with no [*].")
        self.is_number = torch.tensor([output.kind == "number" for output in layout.outputs])
        self.in_column = layout_index_of(layout).spread(self.is_number)
        numeric = {rule for rule, _ in rules.checker.reads}
        chancy = {grounding.rule for grounding in rules.groundings if grounding.node.uses & CONTINUOUS}
        stated = {grounding.rule for grounding in rules.groundings if grounding.node.uses}
        kept = [
            replace(rule, body=without_probabilities(rule.body), name=rule.title)
            for i, rule in enumerate(rules.document.rules)
            if i in stated - numeric and (rule.weight is None or i not in chancy)
        ]
        declarations = tuple(d for d in rules.document.declarations if d.kind != "number")
        self.discrete = None if self.is_number.all() else Rules(Document(declarations, tuple(dict.fromkeys(kept))))

    def require_linear(self) -> None:
        try:
            if self.is_number.any():
                self.rules.projector.system(1, True)
        except RuleError as error:
            advice = 'Give it a weight, as in "@ 1:", so that --method dl2 can teach it.'
            raise InputError(str(error).replace("Use dl2_loss.", advice)) from None

    def targets(self, batch: Dataset) -> Tensor:
        """The targets as `check` takes them, with NaN for an unknown number."""
        found = batch.cells().double()
        if self.is_number.any():
            amounts: Any = batch.inputs[AMOUNTS]
            found[:, self.is_number] = amounts.masked_fill(found[:, self.is_number] == UNKNOWN, torch.nan)
        return found

    def scaling(self, examples: Dataset) -> dict[str, list[float]]:
        """The mean and the spread of each number's known targets. The network works in those units."""
        values = self.targets(examples)[:, self.is_number]
        centre = values.nanmean(0).nan_to_num()
        spread = (values - centre).square().nanmean(0).sqrt().nan_to_num()
        return {"centre": centre.tolist(), "spread": spread.masked_fill(spread == 0, 1).tolist()}

    def units(self, spread: list[float]) -> Tensor:
        """For each rule, the largest spread among the numbers that it reads; 1 if it reads none."""
        by_column = dict(zip(self.in_column.nonzero()[:, 0].tolist(), spread, strict=True))
        found: dict[int, float] = {}
        for rule, column in self.rules.checker.reads:
            found[rule] = max(found.get(rule, 0), by_column[column])
        return torch.tensor([found.get(rule, 1.0) for rule in range(len(self.rules.names))])

    def bare(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The assignments and the probabilities of the logits alone. Both hold the numbers too."""
        chosen = layout_index_of(self.rules.layout).argmax(logits, 0).double()
        chosen[:, self.is_number] = logits[:, self.in_column].double()
        return chosen, self.rules.probabilities(logits.double())

    def answer(
        self, logits: Tensor, given: dict[str, Any], strength: float, spread: list[float] | None = None
    ) -> tuple[Tensor, Tensor, bool]:
        """Assignments that obey the hard rules, their probabilities, and whether those are exact.

        Each number moves in units of its `spread`, or else in its own.
        """
        scale = torch.ones(len(self.in_column), dtype=torch.float64)
        scale[self.in_column] = scale.new_tensor(spread or 1)
        project = partial(self._projected, scale)
        (chosen, shares), teacher = self.bare(logits), None
        if self.discrete:
            teacher = self.discrete.teacher(logits[:, ~self.in_column], given, strength=strength)
            chosen[:, ~self.is_number] = teacher.mode.reshape(len(logits), -1).double()
            shares[:, ~self.in_column] = teacher.marginals.double()
        try:
            chosen = project(chosen, given) if self.is_number.any() else chosen
        except Unsatisfiable as error:
            if teacher is None or self.rules.layout.of_kind("link"):
                raise
            options = teacher.topk(CANDIDATES).assignments.reshape(CANDIDATES, len(logits), -1)
            for row in range(len(logits)):
                chosen[row] = self._first_that_fits(project, chosen[row], options[:, row], given, row, error)
        shares[:, self.in_column] = chosen[:, self.is_number]
        return chosen, shares, teacher is None or teacher.exact

    def _projected(self, scale: Tensor, chosen: Tensor, given: dict[str, Any]) -> Tensor:
        columns = layout_index_of(self.rules.layout)
        values = torch.where(self.in_column, columns.spread(chosen), columns.one_hot(chosen))
        moved = self.rules.project(values, given, scale=scale, numbers_only=True)
        return chosen.masked_scatter(self.is_number.expand_as(chosen), moved[:, self.in_column])

    def _first_that_fits(
        self, project: Any, chosen: Tensor, options: Tensor, given: Any, row: int, error: Unsatisfiable
    ) -> Tensor:
        for option in options[(options != UNKNOWN).all(1)]:
            try:
                tried = chosen.masked_scatter(~self.is_number, option.double())
                return project(tried[None], {name: value[row, None] for name, value in given.items()})[0]
            except Unsatisfiable as latest:
                error = latest
        raise error.at(Row(row))


_cached = lru_cache(maxsize=16)(Amounts)


def amounts_of(rules: Rules, teaching: Rules | None = None) -> Amounts | None:
    """None for rules that are only about labels and classes. `teaching` holds them with other soft weights."""
    return _cached(teaching or rules) if rules.continuous else None
