"""Rows or sentences, ready for a network and its rules."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from logicnet.errors import InputError, RuleError
from logicnet.language.layout import Layout
from logicnet.tensors.links import Pairs
from logicnet.tensors.plain import UNKNOWN

SCARCE = 100  # an output with fewer targets, in under a tenth of the rows
Column = Tensor | list[Any]
AMOUNTS = "amounts"  # the input that holds the targets of number outputs; `targets` has 0 where one is known


def _take(column: Column, rows: Tensor) -> Column:
    return column[rows] if isinstance(column, Tensor) else [column[row] for row in rows.tolist()]


def _join(first: Column, second: Column) -> Column:
    return torch.cat([first, second]) if isinstance(first, Tensor) else [*first, *second]  # type: ignore[list-item]


@dataclass(frozen=True)
class Dataset:
    """Each column has an entry for each row: a tensor, or a list where entries differ in length.

    `targets` has [outputs] for a row and [length, outputs] for a sentence. Rows with equal `groups` are linked, and
    stay in one batch. `lengths` lets batches hold rows of about one length. `place` and `lines` say where rows stand.
    """

    inputs: dict[str, Column]
    targets: Column
    given: dict[str, Column]
    place: str
    lines: Tensor
    groups: Tensor | None = None
    lengths: Tensor | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        return f"{self.place} {int(self.lines[row])}"

    def take(self, rows: Tensor) -> "Dataset":
        inputs, given = ({name: _take(c, rows) for name, c in part.items()} for part in (self.inputs, self.given))
        groups, lengths = (None if column is None else column[rows] for column in (self.groups, self.lengths))
        return Dataset(inputs, _take(self.targets, rows), given, self.place, self.lines[rows], groups, lengths)

    def join(self, other: "Dataset") -> "Dataset":
        """Both sets of rows. No group of one is linked to a group of the other."""
        return Dataset(
            {name: _join(column, other.inputs[name]) for name, column in self.inputs.items()},
            _join(self.targets, other.targets),
            {name: _join(column, other.given[name]) for name, column in self.given.items()},
            self.place,
            torch.cat([self.lines, other.lines]),
            None if self.groups is None else torch.cat([self.groups, other.groups + 1 + self.groups.max()]),  # type: ignore[operator]
            None if self.lengths is None else torch.cat([self.lengths, other.lengths]),  # type: ignore[list-item]
        )

    def cells(self) -> Tensor:
        """The targets of every row or token, [cells, outputs]."""
        return self.targets if isinstance(self.targets, Tensor) else torch.cat(self.targets)

    def count_targets(self, unknown: bool = False) -> Tensor:
        """How many of each row's targets are known, or else unknown."""
        if isinstance(self.targets, Tensor):
            return ((self.targets == UNKNOWN) == unknown).sum(1)
        return torch.stack([((targets == UNKNOWN) == unknown).sum() for targets in self.targets])

    def unlabelled(self, rows: Tensor) -> "Dataset":
        """With the targets of the rows that are True in `rows` made unknown."""
        if isinstance(self.targets, Tensor):
            return replace(self, targets=self.targets.masked_fill(rows[:, None], UNKNOWN))
        return replace(self, targets=[t.masked_fill(row, UNKNOWN) for t, row in zip(self.targets, rows, strict=True)])

    def padded_targets(self, layout: Layout) -> Tensor:
        """The targets as the rules take them."""
        targets = self.targets if isinstance(self.targets, Tensor) else pad_sequence(self.targets, True, UNKNOWN)
        return targets[..., 0] if layout.single_class else targets

    def padded_given(self, layout: Layout) -> dict[str, Any]:
        """The givens as the rules take them."""
        given: dict[str, Any] = {
            n: c if isinstance(c, Tensor) else pad_sequence(c, True) for n, c in self.given.items()
        }
        for link in layout.of_kind("link"):
            assert self.groups is not None
            # Numbers repeat between files and documents, so they are made unique to their group.
            numbers = given[link.name]
            unique = numbers + (self.groups << 32).view(-1, *[1] * (numbers.ndim - 1))
            given[link.name] = _chained(unique, numbers > 0) if layout.sequence else unique.where(numbers >= 0, -1)
        return given

    def mask(self) -> Tensor | None:
        if isinstance(self.targets, Tensor):
            return None
        lengths = torch.tensor([len(targets) for targets in self.targets])
        return torch.arange(int(lengths.max())) < lengths[:, None]

    def batches(self, size: int, shuffle: bool = False) -> list[Tensor]:
        """Indices of about `size` rows each."""
        order = torch.randperm(len(self)) if shuffle else torch.arange(len(self))
        if self.groups is not None:
            names, group = self.groups.unique(return_inverse=True)
            ranks, order = (torch.randperm(len(names))[group] if shuffle else group).sort(stable=True)
            window = torch.searchsorted(ranks, ranks) // size
            return list(order.split(window.unique_consecutive(return_counts=True)[1].tolist()))
        if self.lengths is None:
            return list(order.split(size))
        pools = [pool[self.lengths[pool].argsort(stable=True)] for pool in order.split(50 * size)]
        batches = [batch for pool in pools for batch in pool.split(size)]
        return [batches[i] for i in torch.randperm(len(batches))] if shuffle else batches

    def split(self, share: float, seed: int) -> tuple["Dataset", "Dataset"]:
        """Hold out a share of the rows that have targets, in whole groups.

        Rows with a scarce target stay: a few of them would add more noise to a score than they tell.
        """
        groups = np.arange(len(self)) if self.groups is None else self.groups.numpy()
        labelled = np.unique(groups[self.count_targets().numpy() > 0])
        if len(labelled) < 2:
            if (self.count_targets() > 0).sum() > 1:
                raise InputError(
                    f"{self.where(0)}: all the rows with a target are in one document or linked group, so none can be "
                    "held out. Give --valid, or divide them (in CoNLL, with -DOCSTART- lines)."
                )
            raise InputError(f"{self.where(0)}: too few rows have a target to hold any out. Give more, or --valid.")
        if isinstance(self.targets, Tensor):
            known = self.targets != UNKNOWN
            scarce = known[:, known.sum(0) < min(SCARCE, len(labelled) / 10)].any(1).numpy()
            others = np.setdiff1d(labelled, groups[scarce])
            labelled = others if len(others) > len(labelled) / 2 else labelled
        held = np.random.default_rng(seed).permutation(labelled)[: max(round(share * len(labelled)), 1)]
        chosen = torch.from_numpy(np.isin(groups, held))
        return self.take((~chosen).nonzero()[:, 0]), self.take(chosen.nonzero()[:, 0])

    @contextmanager
    def located(self) -> Iterator[None]:
        """Turn an error about a batch item into one about its line."""
        try:
            yield
        except RuleError as error:
            if not (match := re.search(r"batch item (\d+)", str(error))):
                raise
            raise InputError(f"{self.where(int(match[1]))}: {str(error).replace(match[0], 'this row')}") from error


def _chained(numbers: Tensor, linked: Tensor) -> Pairs:
    """Link each token to the next with its number. Linking all pairs would count one doubt many times over."""
    places = linked.nonzero()
    names, order = numbers[linked].sort(stable=True)
    return Pairs(torch.stack([places[order[:-1]], places[order[1:]]], 1)[names[:-1] == names[1:]])


def in_order(batches: Sequence[Tensor], results: Sequence[Tensor], lengths: Tensor | None = None) -> Tensor:
    """The results of batches, back in the order of the rows. With `lengths`, a row has that many entries."""
    rows = torch.cat(list(batches))
    keys = rows if lengths is None else rows.repeat_interleave(lengths[rows])
    return torch.cat(list(results))[keys.argsort(stable=True)]
