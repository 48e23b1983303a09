"""Which rules changed an answer.

The network's own answer takes each output at its likeliest. Where the teacher's differs, a rule is a cause if putting
that one output back would break it, or break it further. The teacher's answer is the best that the rules allow, and
putting an output back only pleases the network, so with exact inference every change has a cause.
"""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from math import isnan
from operator import or_
from typing import Any

import torch
from torch import Tensor

from logicnet.automl.methods import METHODS
from logicnet.automl.model import RuleModel
from logicnet.automl.numeric_outputs import amounts_of
from logicnet.language.ir import Atom, GivenValue, Node, NumberOutput, walk
from logicnet.models.dataset import Dataset
from logicnet.rules import Rules
from logicnet.tensors.plain import UNKNOWN

SLIGHT = 1e-6  # of a violation
FEW_OUTPUTS = 16
MOST_CHANGES, MOST_READ = 3, 6  # in a rule's example


def known_targets(rules: Rules, batch: Dataset) -> Tensor:
    """The targets as `check` takes them, with any numbers in place."""
    amounts = amounts_of(rules)
    return amounts.targets(batch) if amounts and amounts.is_number.any() else batch.padded_targets(rules.layout)


def acting(model: RuleModel) -> Tensor:
    """[rules]: those that can change an answer. The others have no weight, or act only in training."""
    rules, amounts = model.rules, amounts_of(model.rules, model.teacher_rules)
    held = amounts.discrete if amounts else model.teacher_rules
    names = set(held.names if held and model.strength else ())
    return torch.tensor([hard or name in names for name, hard in zip(rules.names, rules.hard, strict=True)]).bool()


@lru_cache(maxsize=4)
def _colouring(rules: Rules) -> tuple[Tensor, Tensor]:
    """A colour for each output, which no two outputs of one rule share, and each (rule, output that it reads)."""
    reads = sorted({(g.rule, output) for g in rules.groundings for output in g.outputs})
    readers = defaultdict(list)
    for rule, output in reads:
        readers[output].append(rule)
    colours, taken = [], defaultdict[int, int](int)  # a bit for each colour that a rule has
    for output in range(len(rules.layout.outputs)):
        used = reduce(or_, (taken[rule] for rule in readers[output]), 0)
        colours.append((~used & (used + 1)).bit_length() - 1)
        for rule in readers[output]:
            taken[rule] |= 1 << colours[-1]
    return torch.tensor(colours), torch.tensor(reads, dtype=torch.long).reshape(-1, 2)


@dataclass(frozen=True)
class AnswerChanges:
    """A batch's answers without the rules and with them. A cell is one output of a row, or of one of its tokens."""

    model: RuleModel
    batch: Dataset

    def by_row(self, values: Tensor, fill: int = UNKNOWN) -> Tensor:
        """[rows or tokens, n] as [rows, positions x n]."""
        if (mask := self._mask) is None:
            return values
        return values.new_full((*mask.shape, values.shape[1]), fill).index_put((mask,), values).flatten(1)

    @cached_property
    def _mask(self) -> Tensor | None:
        return self.batch.mask()

    @cached_property
    def given(self) -> dict[str, Any]:
        return self.model.forward(self.batch)[1]

    @cached_property
    def before(self) -> Tensor:
        return self.by_row(self.model.answer(self.batch, False, parts=("assignments",)).assignments)

    @cached_property
    def after(self) -> Tensor:
        return self.by_row(self.model.answer(self.batch, parts=("assignments",)).assignments)

    @cached_property
    def targets(self) -> Tensor:
        """[rows, cells], NaN where unknown."""
        targets = known_targets(self.model.rules, self.batch).reshape(len(self.batch), -1).double()
        return targets.masked_fill((targets == UNKNOWN) & ~self._is_number, torch.nan)

    @cached_property
    def _is_number(self) -> Tensor:
        amounts = amounts_of(self.model.rules)
        return amounts.is_number if amounts else torch.tensor(False)

    @cached_property
    def changed(self) -> Tensor:
        return ~torch.isclose(self.before.double(), self.after.double(), rtol=1e-9, atol=0)

    @cached_property
    def gains(self) -> Tensor:
        """[rows, cells]: 1 where the change brought an output to its target, or a number nearer; -1 the other way."""
        errors = [(answer - self.targets).abs() for answer in (self.before, self.after)]
        old, new = (torch.where(self._is_number, error, error.clamp(max=1)) for error in errors)
        return (old - new).nan_to_num().sign()

    def shaped(self, cells: Tensor) -> Tensor:
        """[rows, cells] as the rules take it."""
        layout = self.model.rules.layout
        cells = cells.unflatten(1, (-1, len(layout.outputs))) if layout.sequence else cells
        return cells[..., 0] if layout.single_class else cells

    def broken(self, cells: Tensor) -> Tensor:
        """[rows, rules]."""
        return ~self.model.rules.check(self.shaped(cells), self.given, self._mask)

    def fired(self, cells: Tensor) -> Tensor:
        """[rows, rules]."""
        return self.model.rules.activations(self.shaped(cells), self.given, self._mask) > 0

    @cached_property
    def turns(self) -> tuple[Tensor, Tensor, Tensor]:
        """The rows and the cells that changed, and for each a turn. No rule reads two cells of one turn."""
        rows, cells = self.changed.nonzero().unbind(1)
        if self._mask is None and self.batch.groups is None:
            return rows, cells, _colouring(self.model.rules)[0][cells]
        groups, order = (rows if self.batch.groups is None else self.batch.groups[rows]).sort(stable=True)
        return rows[order], cells[order], torch.arange(len(rows)) - torch.searchsorted(groups, groups)

    @cached_property
    def checks(self) -> int:
        """How many rows are checked to find the causes."""
        rows, _, turns = self.turns
        if self.batch.groups is not None:
            return len(turns.unique()) * len(self.batch)
        return len((turns * len(self.batch) + rows).unique())

    @cached_property
    def causes(self) -> Tensor:
        """[n, 3], by row: a row, a changed cell of it, and a rule that asks for that change."""
        rules, linked, (rows, cells, turns) = self.model.rules, self.batch.groups is not None, self.turns
        base, able = rules.violations(self.shaped(self.after), self.given, self._mask), acting(self.model)
        found = [torch.zeros(0, 3, dtype=torch.long)]
        for turn in turns.unique():
            row, cell = rows[turns == turn], cells[turns == turn]
            some = torch.arange(len(self.batch)) if linked else row.unique()
            tried = self.after.index_put((row, cell), self.before[row, cell])[some]
            given = self.given if linked else {name: value[some] for name, value in self.given.items()}
            worse = torch.zeros_like(base, dtype=torch.bool)
            missed = rules.violations(self.shaped(tried), given, None if self._mask is None else self._mask[some])
            worse[some] = (missed > base[some] + SLIGHT) & able
            if linked or self._mask is not None:
                at, rule = worse[row].nonzero().unbind(1)
                found.append(torch.stack([row[at], cell[at], rule], 1))
            else:
                colours, reads = _colouring(rules)
                rule, output = reads[colours[reads[:, 1]] == turn].unbind(1)
                row, at = worse[:, rule].nonzero().unbind(1)
                found.append(torch.stack([row, output[at], rule[at]], 1))
        joined = torch.cat(found)
        return joined[(joined[:, 0] * self.after.shape[1] + joined[:, 1]).argsort(stable=True)]

    def causes_in(self, row: int) -> Tensor:
        """[n, 2]: the cells and the rules of one row's causes."""
        start, stop = (bisect_left(self.causes.numpy()[:, 0], at) for at in (row, row + 1))
        return self.causes[start:stop, 1:]

    def name(self, cell: int) -> str:
        """An output's name, with the token's position in a sequence."""
        layout = self.model.rules.layout
        position, output = divmod(cell, len(layout.outputs))
        return layout.outputs[output].name + f"[{position}]" * layout.sequence

    def value(self, cells: Tensor, row: int, cell: int) -> str | None:
        outputs, value = self.model.rules.layout.outputs, float(cells[row, cell])
        output = outputs[cell % len(outputs)]
        if isnan(value):
            return None
        return f"{value:.6g}" if output.kind == "number" else str((output.values or ("no", "yes"))[int(value)])

    def change(self, row: int, cell: int) -> dict[str, Any]:
        parts = {"before": self.before, "after": self.after, "target": self.targets}
        values = {name: self.value(cells, row, cell) for name, cells in parts.items()}
        return {"output": self.name(cell), **({} if self._mask is None else {"position": cell}), **values}

    @cached_property
    def _groundings(self) -> dict[int, list[Node]]:
        found = defaultdict(list)
        for grounding in self.model.rules.groundings:
            found[grounding.rule].append(grounding.node)
        return found

    def example(self, row: int, rule: int) -> dict[str, Any]:
        """What one rule changed in a row, and the other outputs and givens that it read there."""
        causes, layout = self.causes_in(row), self.model.rules.layout
        cells = causes[causes[:, 1] == rule, 0].tolist()[:MOST_CHANGES]
        position, output = divmod(cells[0], len(layout.outputs))
        read: dict[str, str | None] = {}
        for grounding in self._groundings[rule]:
            atoms = [node for node in walk([grounding]) if isinstance(node, Atom | NumberOutput | GivenValue)]
            for atom in atoms if any(not isinstance(a, GivenValue) and a.output == output for a in atoms) else ():
                if isinstance(atom, GivenValue):
                    read |= self._given_at(row, atom.slot, position)
                elif not layout.sequence and atom.output not in cells:
                    read[self.name(atom.output)] = self.value(self.after, row, atom.output)
            if len(read) >= MOST_READ:
                break
        for cell in (position - 1, position + 1) if self._mask is not None else ():
            if cell not in cells and 0 <= cell < self.after.shape[1] and self.after[row, cell] != UNKNOWN:
                read[self.name(cell)] = self.value(self.after, row, cell)
        return {
            "line": int(self.batch.lines[row]),
            "changes": [self.change(row, cell) for cell in cells],
            "read": dict(list(read.items())[:MOST_READ]),
        }

    def _given_at(self, row: int, slot: int, position: int) -> dict[str, str]:
        layout = self.model.rules.layout
        declared = next(d for d in reversed(layout.of_kind("given")) if layout.first[d.name] <= slot)
        values = self.given[declared.name][row]
        value = (values[position] if declared.sequence else values).flatten()[slot - layout.first[declared.name]]
        return {layout.givens[slot] + f"[{position}]" * declared.sequence: f"{float(value):.6g}"}


@torch.no_grad()
def explain(model: RuleModel, examples: Dataset, row: int, most: int | None = None) -> dict[str, Any]:
    """One row, answered with the rows that it is linked to: all of a few outputs, or else `most` of those that changed.

    Rules are given by number, and each probability is that of the value in the answer.
    """
    layout, groups = model.rules.layout, examples.groups
    together = torch.tensor([row]) if groups is None else (groups == groups[row]).nonzero()[:, 0]
    changes, row = AnswerChanges(model, examples.take(together)), int((together < row).sum())
    with changes.batch.located():
        mine, causes = changes.causes_in(row), defaultdict(list)
    for cell, rule in mine.tolist():
        causes[cell].append(rule)
    answers = [model.answer(changes.batch, projected, parts=("probabilities",)) for projected in (False, True)]
    beliefs = [changes.by_row(found.probabilities, 0)[row].view(-1, layout.width) for found in answers]
    count = changes.batch.targets[row].numel()
    changed, outputs = changes.changed[row].nonzero()[:, 0].tolist(), []
    for cell in range(count) if count <= FEW_OUTPUTS else changed[:most]:
        position, output = cell // len(layout.outputs), layout.outputs[cell % len(layout.outputs)]
        outputs.append(changes.change(row, cell) | {"changed": cell in changed, "rules": causes[cell]})
        for name, shares in zip(("p_before", "p_after"), beliefs, strict=True) if output.kind != "number" else ():
            value = int(changes.after[row, cell])
            share = float(shares[position, output.column + value * bool(output.values)])
            outputs[-1][name] = round(share if output.values or value else 1 - share, 4)
    return {
        "line": int(changes.batch.lines[row]),
        "changed": len(changed),
        "outputs": outputs,
        "rules": mine[:, 1].unique().tolist(),
        "broken_before": changes.broken(changes.before)[row].nonzero()[:, 0].tolist(),
        "broken_after": changes.broken(changes.after)[row].nonzero()[:, 0].tolist(),
        "exact": answers[1].exact,
        "raw": METHODS[model.method].bare is None,
    }
