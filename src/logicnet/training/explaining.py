"""Which rules changed an answer.

The network's own answer takes each output at its likeliest. Where the teacher's differs, a rule is a cause if putting
that one output back would break it, or break it further. The teacher's answer is the best that the rules allow, and
putting an output back only pleases the network, so with exact inference every change has a cause.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from math import isnan
from typing import Any

import torch
from torch import Tensor

from logicnet.inference.inputs import UNKNOWN
from logicnet.language.ground import walk
from logicnet.rules import Rules
from logicnet.training.amounts import amounts_of
from logicnet.training.examples import Examples
from logicnet.training.methods import METHODS
from logicnet.training.model import Model

SLIGHT = 1e-6  # of a violation
FEW_OUTPUTS, MOST_OUTPUTS = 16, 60  # a row shows all of a few outputs, and otherwise only some that changed
MOST_CHANGES, MOST_READ = 3, 6  # in a rule's example


def known_targets(rules: Rules, batch: Examples) -> Tensor:
    """The targets as `check` takes them, with any numbers in place."""
    amounts = amounts_of(rules)
    return amounts.targets(batch) if amounts and amounts.is_number.any() else batch.padded_targets(rules.layout)


def acting(model: Model) -> Tensor:
    """[rules]: those that can change an answer. The others have no weight, or act only in training."""
    rules, amounts = model.rules, amounts_of(model.rules, model.teaching)
    held = amounts.discrete if amounts else model.teaching
    names = set(held.names if held and model.strength else ())
    return torch.tensor([hard or name in names for name, hard in zip(rules.names, rules.hard, strict=True)]).bool()


@dataclass(frozen=True)
class Changes:
    """A batch's answers without the rules and with them. A cell is one output of a row, or of one of its tokens."""

    model: Model
    batch: Examples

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
        return self.model.score(self.batch)[1]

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

    @cached_property
    def causes(self) -> Tensor:
        """[n, 3]: a row, a changed cell of it, and a rule that asks for that change. It costs a check for each cell."""
        rules, linked = self.model.rules, self.batch.groups is not None
        rows, cells = self.changed.nonzero().unbind(1)
        groups, order = (rows if self.batch.groups is None else self.batch.groups[rows]).sort(stable=True)
        # Each turn puts back one cell of every row, or of every group of linked rows.
        rows, cells, turns = rows[order], cells[order], torch.arange(len(rows)) - torch.searchsorted(groups, groups)
        base, able = rules.violations(self.shaped(self.after), self.given, self._mask), acting(self.model)
        found = [torch.zeros(0, 3, dtype=torch.long)]
        for turn in turns.unique():
            row, cell = rows[turns == turn], cells[turns == turn]
            some: Any = slice(None) if linked else row
            tried = self.after.index_put((row, cell), self.before[row, cell])[some]
            given = self.given if linked else {name: value[row] for name, value in self.given.items()}
            missed = rules.violations(self.shaped(tried), given, None if self._mask is None else self._mask[some])
            at, rule = (((missed[row] if linked else missed) > base[row] + SLIGHT) & able).nonzero().unbind(1)
            found.append(torch.stack([row[at], cell[at], rule], 1))
        return torch.cat(found)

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

    def example(self, row: int, rule: int) -> dict[str, Any]:
        """What one rule changed in a row, and the other outputs and givens that it read there."""
        causes, layout = self.causes, self.model.rules.layout
        cells = causes[(causes[:, 0] == row) & (causes[:, 2] == rule), 1].tolist()[:MOST_CHANGES]
        position, output = divmod(cells[0], len(layout.outputs))
        read: dict[str, str | None] = {}
        for atoms in (
            [node for node in walk([grounding.node]) if node.op in ("is", "number", "given")]
            for grounding in self.model.rules.groundings
            if grounding.rule == rule and len(read) < MOST_READ
        ):
            for atom in atoms if any(atom.op != "given" and atom.data[0] == output for atom in atoms) else ():
                if atom.op == "given":
                    read |= self._given_at(row, atom.data[0], position)
                elif not layout.sequence and atom.data[0] not in cells:
                    read[self.name(atom.data[0])] = self.value(self.after, row, atom.data[0])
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
def explain(model: Model, examples: Examples, row: int) -> dict[str, Any]:
    """One row in full, answered with the rows that it is linked to.

    Rules are given by number, and each probability is that of the value in the answer.
    """
    layout, groups = model.rules.layout, examples.groups
    together = torch.tensor([row]) if groups is None else (groups == groups[row]).nonzero()[:, 0]
    changes, row = Changes(model, examples.take(together)), int((together < row).sum())
    with changes.batch.located():
        mine, causes = changes.causes[changes.causes[:, 0] == row], defaultdict(list)
    for _, cell, rule in mine.tolist():
        causes[cell].append(rule)
    answers = [model.answer(changes.batch, projected, parts=("probabilities",)) for projected in (False, True)]
    beliefs = [changes.by_row(found.probabilities, 0)[row].view(-1, layout.width) for found in answers]
    count = changes.batch.targets[row].numel()
    changed, outputs = changes.changed[row].nonzero()[:, 0].tolist(), []
    for cell in range(count) if count <= FEW_OUTPUTS else changed[:MOST_OUTPUTS]:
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
        "rules": mine[:, 2].unique().tolist(),
        "broken_before": changes.broken(changes.before)[row].nonzero()[:, 0].tolist(),
        "broken_after": changes.broken(changes.after)[row].nonzero()[:, 0].tolist(),
        "exact": answers[1].exact,
        "raw": METHODS[model.method].bare is None,
    }
