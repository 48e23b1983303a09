"""Rows or sentences, ready for a network and its rules."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from logicnet.errors import InputError, Message, Option, Row
from logicnet.language.layout import Layout
from logicnet.models.targets import Targets
from logicnet.tensors.links import Pairs
from logicnet.tensors.plain import UNKNOWN

SCARCE = 100  # an output is scarce with fewer targets than this, in under a tenth of the rows
SORTED_TOGETHER = 50  # batches whose rows are sorted by length, so that each batch needs little padding

# An entry for each row: a tensor, or a list where the entries differ in length.
Column = Tensor | list[Any]
# The givens and links of a batch by name, as the rules take them.
BatchGivens = dict[str, Any]
# Whether a file must have every output, may lack some, or is read for its inputs alone.
TargetUse = Literal["required", "optional", "ignored"]
SomeError = TypeVar("SomeError", bound=InputError)


@dataclass(frozen=True)
class Dataset:
    """A table's rows or a corpus's sentences, all of which are called rows here.

    Attributes:
        inputs: What the network reads, by name.
        targets: What is known of the outputs.
        given: What the rules read, by name.
        place: The file and what `lines` counts, as in "train.csv, line".
        lines: [rows]: where each row stands in its file.
        indices: [rows]: each row's index among the rows that were read.
        groups: [rows], if there are links. Rows of one group are linked, and stay in one batch.
        lengths: [rows], if batches should hold rows of about one length.
    """

    inputs: dict[str, Column]
    targets: Targets
    given: dict[str, Column]
    place: str
    lines: Tensor
    indices: Tensor
    groups: Tensor | None = None
    lengths: Tensor | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        """How a message names a row: "train.csv, line 7"."""
        return f"{self.place} {int(self.lines[row])}"

    def tensor(self, name: str) -> Tensor:
        """An input whose entries all have one shape, [rows, ...]."""
        column = self.inputs[name]
        assert isinstance(column, Tensor)
        return column

    def take(self, rows: Tensor) -> "Dataset":
        """The rows with these indices."""
        return Dataset(
            inputs={name: _take(column, rows) for name, column in self.inputs.items()},
            targets=self.targets.take(rows),
            given={name: _take(column, rows) for name, column in self.given.items()},
            place=self.place,
            lines=self.lines[rows],
            indices=self.indices[rows],
            groups=None if self.groups is None else self.groups[rows],
            lengths=None if self.lengths is None else self.lengths[rows],
        )

    def labelled(self) -> "Dataset":
        """The rows that have a target. Where rows are linked all of them stay, since each tells about its group."""
        if self.groups is not None:
            return self
        return self.take(self.targets.count_known().nonzero()[:, 0])

    def without_targets(self, rows: Tensor) -> "Dataset":
        """With the targets made unknown in the rows that are True in `rows`."""
        return replace(self, targets=self.targets.without(rows))

    def join(self, other: "Dataset") -> "Dataset":
        """Both sets of rows. No group of one is linked to a group of the other."""
        groups = None
        if self.groups is not None and other.groups is not None:
            groups = torch.cat([self.groups, other.groups + 1 + self.groups.max()])
        lengths = None
        if self.lengths is not None and other.lengths is not None:
            lengths = torch.cat([self.lengths, other.lengths])
        return Dataset(
            inputs={name: _join(column, other.inputs[name]) for name, column in self.inputs.items()},
            targets=self.targets.join(other.targets),
            given={name: _join(column, other.given[name]) for name, column in self.given.items()},
            place=self.place,
            lines=torch.cat([self.lines, other.lines]),
            indices=torch.cat([self.indices, other.indices]),
            groups=groups,
            lengths=lengths,
        )

    def padded_given(self, layout: Layout) -> BatchGivens:
        """The givens and links, as the rules take them."""
        given: BatchGivens = {}
        for name, column in self.given.items():
            given[name] = column if isinstance(column, Tensor) else pad_sequence(column, batch_first=True)
        for link in layout.of_kind("link"):
            assert self.groups is not None
            # Keys repeat between files and documents, so the group goes into their upper bits.
            keys = given[link.name]
            if layout.sequence:
                given[link.name] = _chained(keys + (self.groups[:, None] << 32), keys > 0)
            else:
                given[link.name] = torch.where(keys >= 0, keys + (self.groups << 32), -1)
        return given

    def mask(self) -> Tensor | None:
        """[rows, longest]: where sentences have a token. None for a table."""
        return self.targets.mask()

    def batches(self, size: int, shuffle: bool = False) -> list[Tensor]:
        """Indices of about `size` rows each, with every group whole."""
        order = torch.randperm(len(self)) if shuffle else torch.arange(len(self))
        if self.groups is not None:
            return _group_batches(self.groups, size, shuffle)
        if self.lengths is None:
            return list(order.split(size))
        batches: list[Tensor] = []
        for pool in order.split(SORTED_TOGETHER * size):
            batches += pool[self.lengths[pool].argsort(stable=True)].split(size)
        if shuffle:
            return [batches[index] for index in torch.randperm(len(batches))]
        return batches

    def split(self, share: float, seed: int) -> tuple["Dataset", "Dataset"]:
        """The rows that stay, and a `share` of the rows with targets, held out in whole groups.

        Rows with a scarce target stay: a few of them would add more noise to a score than they tell.
        """
        groups = np.arange(len(self)) if self.groups is None else self.groups.numpy()
        has_target = self.targets.count_known().numpy() > 0
        candidates = np.unique(groups[has_target])
        if len(candidates) < 2:
            raise self._nothing_to_hold_out(int(has_target.sum()))
        if isinstance(self.targets.codes, Tensor):
            known = self.targets.codes != UNKNOWN
            scarce_outputs = known.sum(0) < min(SCARCE, len(candidates) / 10)
            others = np.setdiff1d(candidates, groups[known[:, scarce_outputs].any(1).numpy()])
            if len(others) > len(candidates) / 2:
                candidates = others
        count = max(round(share * len(candidates)), 1)
        held_groups = np.random.default_rng(seed).permutation(candidates)[:count]
        held = torch.from_numpy(np.isin(groups, held_groups))
        return self.take((~held).nonzero()[:, 0]), self.take(held.nonzero()[:, 0])

    def _nothing_to_hold_out(self, labelled_rows: int) -> InputError:
        if labelled_rows > 1:
            return InputError(
                f"{self.where(0)}: all the rows with a target are in one document or linked group, so none can be "
                "held out.",
                hint=Message("Give ", Option("valid"), ", or divide them (in CoNLL, with -DOCSTART- lines)."),
            )
        return InputError(
            f"{self.where(0)}: too few rows have a target to hold any out.",
            hint=Message("Give more, or ", Option("valid"), "."),
        )

    def locate(self, error: SomeError) -> SomeError:
        """An error about an item of this batch, as the same error about its line.

        Its `row` is then the row's index among all the rows that were read.
        """
        if error.row is None:
            return error
        row = Row(int(self.indices[error.row]), "this row")
        return error.at(row).prefixed(f"{self.where(error.row)}: ")

    @contextmanager
    def located(self) -> Iterator[None]:
        """Apply `locate` to any error that is raised inside the block."""
        try:
            yield
        except InputError as error:
            if error.row is None:
                raise
            raise self.locate(error) from None


def in_order(batches: Sequence[Tensor], results: Sequence[Tensor], lengths: Tensor | None = None) -> Tensor:
    """The results of batches, joined in the order of the rows.

    Args:
        batches: The row indices of each batch.
        results: For each batch, [rows, ...].
        lengths: [all rows], if a row has that many entries in the results and not one.
    """
    rows = torch.cat(list(batches))
    if lengths is not None:
        rows = rows.repeat_interleave(lengths[rows])
    return torch.cat(list(results))[rows.argsort(stable=True)]


def _take(column: Column, rows: Tensor) -> Column:
    if isinstance(column, Tensor):
        return column[rows]
    return [column[row] for row in rows.tolist()]


def _join(first: Column, second: Column) -> Column:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return torch.cat([first, second])
    return [*first, *second]


def _group_batches(groups: Tensor, size: int, shuffle: bool) -> list[Tensor]:
    """With the groups laid end to end, each joins the batch in which its first row falls."""
    names, ranks = groups.unique(return_inverse=True)
    if shuffle:
        ranks = torch.randperm(len(names))[ranks]
    ranks, order = ranks.sort(stable=True)
    batch_of_row = torch.searchsorted(ranks, ranks) // size
    sizes = batch_of_row.unique_consecutive(return_counts=True)[1]
    return list(order.split(sizes.tolist()))


def _chained(keys: Tensor, linked: Tensor) -> Pairs:
    """Link each token to the next with its key. Linking all pairs would count one doubt many times over."""
    places = linked.nonzero()
    sorted_keys, order = keys[linked].sort(stable=True)
    neighbours = torch.stack([places[order[:-1]], places[order[1:]]], 1)
    return Pairs(neighbours[sorted_keys[:-1] == sorted_keys[1:]])
