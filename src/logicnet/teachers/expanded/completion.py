"""Filling in the hidden outputs of an assignment, so that the rules can be read off it."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.language.ast import Rule
from logicnet.language.source import GroundRules, RuleSource
from logicnet.teachers.expanded.engine import ExpandedEngine, reading_hidden
from logicnet.teachers.expanded.teacher import ExpandedTeacher
from logicnet.tensors.batch import Batch
from logicnet.tensors.givens import Given, Givens
from logicnet.tensors.inputs import Assignment, TensorLike
from logicnet.tensors.outputs import read_outputs

# What a hard rule weighs beside the heaviest soft one.
HARD_WEIGHT = 1e6


class Completion:
    """Finds the hidden outputs that break the fewest hard groundings, and then cost the least under the soft ones.

    That is the best answer under the same rules, all made soft, with the visible outputs known.
    """

    def __init__(self, source: RuleSource, givens: Givens, budget: int, use_kernel: bool) -> None:
        self._written = source.layout
        self._givens = givens
        self._use_kernel = use_kernel
        self._rules = _softened(source.rules)
        softened = GroundRules(source.layout, self._rules, reading_hidden(source.layout, source.groundings))
        self._engine = ExpandedEngine(softened, givens, budget, torch.inf)

    def completed(self, y: Assignment, given: Given, mask: TensorLike | None) -> tuple[Tensor, Tensor | None]:
        """`y` with a column for each hidden output after its own, and the mask under which it was read."""
        layout = self._givens.layout
        shape, known, by_column, _ = read_outputs(layout, y, mask, by_column=False)
        if by_column:
            raise RuleError("With hidden outputs, y should be an assignment of whole numbers, and not probabilities.")
        kept = None if shape.mask is None else shape.mask.reshape(shape.grid)
        even = torch.zeros(*shape.grid, layout.width, dtype=shape.wide, device=shape.device)
        batch = Batch(self._rules, self._givens, even, given, kept, on_cpu=self._use_kernel)
        batch.known = known.to(batch.device)
        teacher = ExpandedTeacher(self._engine, batch, self._use_kernel)
        found = teacher.completed()
        if self._written.mixed:
            found = teacher.placement.with_rows_repeated(found, self._written)
        together = torch.cat([known, batch.at_home(found[..., known.shape[-1] :])], -1)
        return together.reshape(*shape.grid, together.shape[-1]), kept


def _softened(rules: Sequence[Rule]) -> list[Rule]:
    heaviest = max((rule.weight or 0 for rule in rules), default=0) or 1
    return [replace(rule, weight=HARD_WEIGHT if rule.weight is None else rule.weight / heaviest) for rule in rules]
