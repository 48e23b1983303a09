"""The rows that a label model is fitted to, and the teacher's marginals on them as NumPy arrays."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet.errors import InputError, Row, RuleError
from logicnet.rules import Rules
from logicnet.tensors.givens import Given, Interval
from logicnet.tensors.inputs import BatchShape, TensorLike, as_tensor, read_assignment
from logicnet.tensors.layout_index import LayoutIndex, layout_index_of
from logicnet.tensors.plain import UNKNOWN
from logicnet.weights.unlabelled.literals import LiteralGroups

CHUNK_VALUES = 2_000_000  # logits and rule weights in one call of the teacher
CPU = torch.device("cpu")


@dataclass(frozen=True)
class WeakRows:
    """Rows with their givens, and perhaps some targets.

    A *cell* is a row, or in a sequence one unmasked position. Arrays are [cells, literals], in the order of the rows.

    Attributes:
        rules: The rules.
        given: The encoded givens, each with an axis of rows.
        mask: [rows, length]. Without a sequence, the length is 1.
        targets: [rows, length, outputs], with -100 for what is unknown.
        indices: Each row's place among the caller's rows.
    """

    rules: Rules
    given: Mapping[str, Tensor | Interval]
    mask: Tensor
    targets: Tensor
    indices: np.ndarray

    @classmethod
    def of(
        cls,
        rules: Rules,
        given: Given,
        targets: TensorLike | None,
        mask: TensorLike | None,
        grid: tuple[int, ...] | None = None,
    ) -> "WeakRows":
        """From a caller's arguments. `grid` is (rows,) or (rows, length), if the caller knows it from logits."""
        layout = rules.layout
        links = {link.name for link in layout.of_kind("link")}
        encoded = rules.givens.encode(given, mask)
        values = {name: _on_cpu(value, name) for name, value in encoded.items() if name not in links}
        shape = BatchShape(layout, grid or _grid_of(rules, values, mask), CPU, mask)
        codes = torch.tensor(UNKNOWN).expand(shape.rows, shape.length, len(layout.outputs))
        if targets is not None:
            codes = read_assignment(shape, targets, "targets")
        for name, value in values.items():
            if _ends(value)[0].ndim <= _own_axes(rules, name):  # one value serves every row
                values[name] = _mapped(value, lambda end: end.expand(shape.rows, *end.shape))
            elif len(_ends(value)[0]) != shape.rows:
                raise RuleError(f'The given "{name}" has {len(_ends(value)[0]):,} rows; expected {shape.rows:,}.')
        return cls(rules, values, shape.kept(), codes, np.arange(shape.rows))

    def __len__(self) -> int:
        return len(self.mask)

    @cached_property
    def literals(self) -> LiteralGroups:
        """The columns of this object's arrays."""
        return LiteralGroups(self.rules.layout.sizes)

    @property
    def index(self) -> LayoutIndex:
        """The maps between literals and logit columns."""
        return layout_index_of(self.rules.layout)

    @cached_property
    def stored(self) -> Tensor:
        """[rows, length]: the positions that are cells. A row output lies at position 0, even if that is masked."""
        return self._read(len(self.rules.layout.outputs)).any(-1)

    @cached_property
    def cell_rows(self) -> np.ndarray:
        """Each cell's row."""
        return self.stored.nonzero()[:, 0].numpy()

    @cached_property
    def live(self) -> np.ndarray:
        """[cells, literals]: False for a row output beside a sequence, except at the row's first cell."""
        return self._read(len(self.rules.layout.outputs))[self.stored].numpy()[:, self.literals.output]

    @cached_property
    def labels(self) -> np.ndarray:
        """[cells, literals]: 1 for each known target, and otherwise 0."""
        codes = self.targets[self.stored].numpy()
        return (codes[:, self.literals.output] == self.index.literal_value).astype(np.float32)

    def _read(self, size: int) -> Tensor:
        layout = self.rules.layout
        if not layout.sequence:
            return self.mask[..., None].expand(-1, -1, size)
        return BatchShape(layout, tuple(self.mask.shape), CPU, self.mask).cells(size)

    def take(self, rows: np.ndarray) -> "WeakRows":
        """The rows with these indices, which may repeat."""
        chosen = torch.from_numpy(rows)
        given = {name: _mapped(value, lambda end: end[chosen]) for name, value in self.given.items()}
        return replace(
            self, given=given, mask=self.mask[chosen], targets=self.targets[chosen], indices=self.indices[rows]
        )

    def cells_of(self, rows: np.ndarray) -> np.ndarray:
        """The cells of these rows, in the order in which `take(rows)` has them."""
        starts = np.searchsorted(self.cell_rows, rows)
        counts = np.searchsorted(self.cell_rows, rows, "right") - starts
        return np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())

    def chunks(self, rows: np.ndarray) -> list[np.ndarray]:
        """`rows` cut into pieces that suit one call of the teacher."""
        per_row = self.mask.shape[1] * (self.rules.width + len(self.rules.layout.givens)) + len(self.rules.names)
        size = max(CHUNK_VALUES // per_row, 1)
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def arguments(self, scores: np.ndarray | None = None, with_targets: bool = False) -> dict[str, Any]:
        """The logits, givens, mask and known outputs of a call of `Rules`. The arguments are as in `marginals`."""
        logits = torch.zeros(*self.mask.shape, self.rules.width)
        if scores is not None:
            # A label's logit is that of its true literal less that of its false one.
            of_labels = np.flatnonzero(self.index.is_label)
            false = self.literals.first[self.index.output[of_labels]]
            by_cell = self.index.literals_to_columns(torch.from_numpy(scores).float())
            by_cell[:, of_labels] -= torch.from_numpy(scores[:, false]).float()
            logits[self.stored] = by_cell
        layout = self.rules.layout
        arguments = {"logits": logits[:, 0], "given": self.given}
        if layout.sequence:
            arguments |= {"logits": logits, "mask": self.mask}
        if with_targets and (self.targets != UNKNOWN).any():
            known = self.targets if layout.sequence else self.targets[:, 0]
            arguments["known"] = known[..., 0] if layout.single_class else known
        return arguments

    def marginals(
        self, weights: Mapping[str, Any], scores: np.ndarray | None = None, with_targets: bool = False
    ) -> np.ndarray:
        """The teacher's marginals, [cells, literals], with 0 where a cell is not `live`.

        Args:
            weights: Of the soft rules by name: each a number, or a tensor with a value for each row.
            scores: [cells, literals]: the logits that the rules act on, zero by default.
            with_targets: Whether the teacher is told the known targets.
        """
        found = []
        for rows in self.chunks(np.arange(len(self))):
            some = self if len(rows) == len(self) else self.take(rows)
            arguments = some.arguments(None if scores is None else scores[self.cells_of(rows)], with_targets)
            own = {name: weight[rows] if isinstance(weight, Tensor) else weight for name, weight in weights.items()}
            with some.located(), torch.no_grad():
                columns = self.rules.teacher(**arguments, weights=own).column_marginals()
            by_cell = columns.reshape(*some.mask.shape, -1)[some.stored].float().clamp(0, 1)
            found.append(self.index.columns_to_literals(by_cell).numpy())
        return np.concatenate(found) * self.live

    @contextmanager
    def located(self) -> Iterator[None]:
        """Make an error about one of these rows name its place among the caller's."""
        try:
            yield
        except InputError as error:
            if error.row is None:
                raise
            row = int(self.indices[error.row])
            raise error.at(Row(row, f"batch item {row}")) from None


def _on_cpu(value: Any, name: str) -> Tensor | Interval:
    return _mapped(value, lambda end: as_tensor(end, f'given "{name}"', None).detach().cpu())


def _mapped(value: Any, function: Any) -> Tensor | Interval:
    if isinstance(value, Interval):
        return Interval(function(value.low), function(value.high))
    return function(value)


def _ends(value: Any) -> tuple[Any, ...]:
    return (value.low, value.high) if isinstance(value, Interval) else (value,)


def _own_axes(rules: Rules, name: str) -> int:
    """How many axes a given has in one row."""
    layout = rules.layout
    if name in layout.derived:
        name = layout.derived[name].sources[0]
    declaration = layout.declared[name]
    return len(declaration.shape) + declaration.sequence


def _grid_of(rules: Rules, given: Mapping[str, Tensor | Interval], mask: TensorLike | None) -> tuple[int, ...]:
    """(rows,), or for a sequence (rows, length), as the mask or else the givens show it."""
    layout = rules.layout
    if layout.sequence and mask is not None:
        grids = [tuple(as_tensor(mask, "mask", None).shape)]
    else:
        grids = []
        for name, value in given.items():
            source = layout.declared[layout.derived[name].sources[0] if name in layout.derived else name]
            shape = _ends(value)[0].shape
            if len(shape) > _own_axes(rules, name):
                grids.append(tuple(shape[: len(shape) - len(source.shape)]))
    grid = max(grids, key=len, default=())
    if len(grid) != 1 + layout.sequence or not all(grid):
        wanted = "(rows, time), or come with a mask" if layout.sequence else "(rows,)"
        raise RuleError(
            f"To weigh rules without labels, the givens should have the leading shape {wanted}; got {grid}."
        )
    return grid
