"""Which rules changed an answer.

The network's own answer takes each output at its likeliest. Where the teacher's differs, a rule is a cause if putting
that one output back would break it, or break it further. The teacher's answer is the best that the rules allow, and
putting an output back only pleases the network, so with exact inference every change has a cause. Under learned
transitions a tag may instead have followed a neighbour that a rule changed, and then it has none of its own.
"""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from logicnet.automl.answering import as_checked
from logicnet.automl.model import RuleModel
from logicnet.language.ir import Grounding
from logicnet.models.dataset import BatchGivens, Dataset
from logicnet.rules import Rules
from logicnet.tensors.inputs import of_the_row
from logicnet.tensors.plain import UNKNOWN

SLIGHT = 1e-6  # a violation that grows by less has not grown


def acting_rules(model: RuleModel) -> Tensor:
    """[rules]: those that can change an answer. The others have no weight, or act only in training."""
    held = model.decoder.discrete
    weighted = set(held.names) if held is not None and model.strength else set()
    acts = [hard or name in weighted for name, hard in zip(model.rules.names, model.rules.hard, strict=True)]
    return torch.tensor(acts, dtype=torch.bool)


class _Colouring(NamedTuple):
    """`colours` [outputs] differ between any two outputs of one rule. `reads` [n, 2] has each (rule, its output)."""

    colours: Tensor
    reads: Tensor


@lru_cache(maxsize=4)
def _colouring(rules: Rules) -> _Colouring:
    """Greedy: each output takes the lowest colour that none of its rules has yet."""
    reads = sorted({(grounding.rule, output) for grounding in rules.groundings for output in grounding.outputs})
    readers = defaultdict(list)
    for rule, output in reads:
        readers[output].append(rule)
    colours = []
    colour_bits: dict[int, int] = defaultdict(int)  # for each rule, a bit for each colour that it has
    for output in range(len(rules.layout.outputs)):
        taken = 0
        for rule in readers[output]:
            taken |= colour_bits[rule]
        lowest_free_bit = ~taken & (taken + 1)
        colours.append(lowest_free_bit.bit_length() - 1)
        for rule in readers[output]:
            colour_bits[rule] |= lowest_free_bit
    return _Colouring(torch.tensor(colours), torch.tensor(reads, dtype=torch.long).reshape(-1, 2))


class _Turns(NamedTuple):
    """Each change's row and cell, and the turn in which it is put back. No rule reads two cells of one turn."""

    rows: Tensor
    cells: Tensor
    turns: Tensor


@dataclass(frozen=True)
class AnswerChanges:
    """A batch's answers without the rules and with them. A cell is one output of a row, or of one of its tokens."""

    model: RuleModel
    batch: Dataset

    @cached_property
    def mask(self) -> Tensor | None:
        """[rows, longest] for sentences."""
        return self.batch.mask()

    @cached_property
    def given(self) -> BatchGivens:
        """The batch's givens, as the rules take them."""
        _, given = self.model.forward(self.batch)
        return given

    @cached_property
    def before(self) -> Tensor:
        """[rows, cells]: the network's own answers."""
        return self._cells(self.model.answer(self.batch, projected=False, parts=["assignments"]).assignments)

    @cached_property
    def after(self) -> Tensor:
        """[rows, cells]: the answers through the rules."""
        return self._cells(self.model.answer(self.batch, parts=["assignments"]).assignments)

    @cached_property
    def targets(self) -> Tensor:
        """[rows, cells], NaN where unknown."""
        targets = self.batch.targets
        unknown = targets.padded().flatten(1) == UNKNOWN
        return targets.assignment().reshape(len(self.batch), -1).double().masked_fill(unknown, torch.nan)

    @cached_property
    def changed(self) -> Tensor:
        """[rows, cells]: where the rules changed the answer."""
        return ~torch.isclose(self.before.double(), self.after.double(), rtol=1e-9, atol=0)

    @cached_property
    def gains(self) -> Tensor:
        """[rows, cells]: 1 where the change brought an output to its target, or a number nearer; -1 the other way."""
        return (self._error(self.before) - self._error(self.after)).nan_to_num().sign()

    @cached_property
    def groundings(self) -> dict[int, list[Grounding]]:
        """Those of each rule."""
        by_rule = defaultdict(list)
        for grounding in self.model.rules.groundings:
            by_rule[grounding.rule].append(grounding)
        return by_rule

    def by_row(self, values: Tensor, fill: int = UNKNOWN) -> Tensor:
        """[rows or tokens, n] as [rows, positions x n]."""
        if self.mask is None:
            return values
        padded = values.new_full((*self.mask.shape, values.shape[1]), fill)
        padded[self.mask] = values
        return padded.flatten(1)

    def _cells(self, assignments: Tensor) -> Tensor:
        """`by_row`, with a sentence's row outputs at its first token alone, as its targets have them."""
        cells = self.by_row(assignments)
        layout = self.model.rules.layout
        if layout.mixed:
            count = len(layout.outputs)
            cells.unflatten(1, (-1, count))[:, 1:].masked_fill_(of_the_row(layout, count, cells.device), UNKNOWN)
        return cells

    def broken(self, cells: Tensor) -> Tensor:
        """[rows, rules]: which rules the answers `cells` break."""
        return ~self.model.rules.check(self._as_checked(cells), self.given, self.mask)

    def fired(self, cells: Tensor) -> Tensor:
        """[rows, rules]: which rules fire on the answers `cells`."""
        return self.model.rules.activations(self._as_checked(cells), self.given, self.mask) > 0

    @cached_property
    def checks(self) -> int:
        """How many rows are checked to find the causes."""
        rows, _, turns = self._turns
        if self.batch.groups is not None:
            return len(turns.unique()) * len(self.batch)
        return len((turns * len(self.batch) + rows).unique())

    @cached_property
    def causes(self) -> Tensor:
        """[n, 3], by row and cell: a row, a changed cell of it, and a rule that asks for that change."""
        violations = self.model.rules.violations(self._as_checked(self.after), self.given, self.mask)
        acting = acting_rules(self.model)
        found = [torch.zeros(0, 3, dtype=torch.long)]
        for turn in self._turns.turns.unique():
            now = self._turns.turns == turn
            rows = self._turns.rows[now]
            cells = self._turns.cells[now]
            worse = self._worse_when_put_back(rows, cells, violations) & acting
            if self._coloured:  # a row has several cells in this turn, and each rule reads one of them at most
                colours, reads = _colouring(self.model.rules)
                rules, outputs = reads[colours[reads[:, 1]] == turn].unbind(1)
                row, read = worse[:, rules].nonzero().unbind(1)
                found.append(torch.stack([row, outputs[read], rules[read]], 1))
            else:
                change, rule = worse[rows].nonzero().unbind(1)
                found.append(torch.stack([rows[change], cells[change], rule], 1))
        causes = torch.cat(found)
        return causes[(causes[:, 0] * self.after.shape[1] + causes[:, 1]).argsort(stable=True)]

    def causes_in(self, row: int) -> Tensor:
        """[n, 2]: the cells and the rules of one row's causes."""
        rows = self.causes.numpy()[:, 0]
        return self.causes[bisect_left(rows, row) : bisect_left(rows, row + 1), 1:]

    @property
    def _coloured(self) -> bool:
        """Whether a rule reads just the cells that it names, as in a table with no links and no hidden outputs."""
        return self.mask is None and self.batch.groups is None and not self.model.rules.has_hidden

    @cached_property
    def _turns(self) -> _Turns:
        rows, cells = self.changed.nonzero().unbind(1)
        if self._coloured:
            return _Turns(rows, cells, _colouring(self.model.rules).colours[cells])
        # One change at a time in each sentence, or in each group of linked rows.
        groups = rows if self.batch.groups is None else self.batch.groups[rows]
        groups, order = groups.sort(stable=True)
        return _Turns(rows[order], cells[order], torch.arange(len(rows)) - torch.searchsorted(groups, groups))

    def _worse_when_put_back(self, rows: Tensor, cells: Tensor, violations: Tensor) -> Tensor:
        """[rows, rules]: whose `violations` grow when these cells take the network's own values again."""
        if self.batch.groups is None:
            checked = rows.unique()
            given = {name: value[checked] for name, value in self.given.items()}
        else:  # links refer to the rows of the whole batch
            checked = torch.arange(len(self.batch))
            given = self.given
        trial = self.after.index_put((rows, cells), self.before[rows, cells])[checked]
        mask = None if self.mask is None else self.mask[checked]
        worse = torch.zeros_like(violations, dtype=torch.bool)
        worse[checked] = (
            self.model.rules.violations(self._as_checked(trial), given, mask) > violations[checked] + SLIGHT
        )
        return worse

    def _error(self, cells: Tensor) -> Tensor:
        """The distance to the target for a number, and 0 or 1 for a label or class."""
        distance = (cells - self.targets).abs()
        is_number = self.batch.targets.is_number
        return torch.where(is_number.repeat(cells.shape[1] // len(is_number)), distance, distance.clamp(max=1))

    def _as_checked(self, cells: Tensor) -> Tensor:
        layout = self.model.rules.layout
        if layout.sequence:
            cells = cells.unflatten(1, (-1, len(layout.outputs)))
        return as_checked(layout, cells)
