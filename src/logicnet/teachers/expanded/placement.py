"""Moving a batch's tensors to the layout of the expanded rules, and results back."""

from collections.abc import Sequence
from math import log

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from logicnet.language.layout import Layout, Output
from logicnet.teachers.expanded.engine import ExpandedEngine
from logicnet.tensors.inputs import BatchShape, of_the_row
from logicnet.tensors.layout_index import on_device
from logicnet.tensors.plain import UNKNOWN


class Placement:
    """Where the outputs of a batch lie in the expanded layout. It uses only operators that can be exported.

    Tensors are [..., rows, length, outputs or width].

    Attributes:
        first: [rows, length, 1]: each row's first unmasked position. A row that has none gets position 0.
        empty: [rows]: which rows have none. None unless there are row outputs beside a sequence, and a mask.
    """

    def __init__(self, engine: ExpandedEngine, batch: BatchShape) -> None:
        self._engine = engine
        self._batch = batch
        self.empty: Tensor | None = None
        self.first = (torch.arange(batch.length, device=batch.device) == 0).expand(batch.rows, -1)[..., None]
        if engine.written.mixed and batch.mask is not None:
            kept = batch.mask.long()
            self.empty = kept.sum(1) == 0
            self.first = (kept * kept.cumsum(1) == 1)[..., None] | (self.first & self.empty[:, None, None])

    def logits(self, columns: Tensor) -> Tensor:
        """Even odds for every hidden output, and for a row output at every position but the first."""
        return self._placed(columns, self._engine.layout.width, 0)

    def known(self, known: Tensor | None) -> Tensor | None:
        """Known outputs. A row output that is not carried along is held at 0 later on, where it would be free."""
        engine = self._engine
        outputs = engine.written.outputs
        if known is not None:
            known = self._placed(known, len(outputs), UNKNOWN)
        if not engine.written.mixed:
            return known
        idle = np.array([not output.sequence and number not in engine.carried for number, output in enumerate(outputs)])
        if not idle.any():
            return known
        held = on_device(idle, self.first) & ~self.first
        return torch.where(held, 0, UNKNOWN) if known is None else known.masked_fill(held, 0)

    def known_when_empty(self, known: Tensor | None) -> Tensor:
        """The same for a position that only stands in for an empty sequence, whose own outputs are held at 0."""
        outputs = len(self._engine.layout.outputs)
        placed = self.known(known)
        if placed is None:
            placed = torch.full((*self.first.shape[:2], outputs), UNKNOWN, device=self.first.device)
        return placed.masked_fill(~of_the_row(self._engine.written, outputs, placed.device), 0)

    def _placed(self, values: Tensor, size: int, fill: int) -> Tensor:
        layout = self._batch.layout
        if layout.mixed:
            at_first = torch.where(self.first, values[..., :1, :], fill)
            values = torch.where(of_the_row(layout, values.shape[-1], values.device), at_first, values)
        return functional.pad(values, (0, size - values.shape[-1]), value=fill)

    def visible(self, values: Tensor, size: int, fill: int) -> Tensor:
        """The first `size` entries of marginals or assignments, with each row output at every position that is read."""
        batch = self._batch
        values = values[..., :size]
        if batch.layout.mixed:
            values = self.with_rows_repeated(values, batch.layout)
        if self.empty is None:
            return values
        return values.masked_fill(~(batch.kept()[..., None] | batch.cells(size)), fill)

    def with_rows_repeated(self, values: Tensor, layout: Layout) -> Tensor:
        """Values with what each row output of the layout has at the first position put at all of them."""
        at_first = values.masked_fill(~self.first, 0).sum(-2, keepdim=True)
        return torch.where(of_the_row(layout, values.shape[-1], values.device), at_first, values)

    def log_odds_lost(self) -> Tensor:
        """What the even odds take from each row's log Z, [rows]. In truth each of those values weighs one."""
        written = self._engine.written
        visible = len(written.visible.outputs)
        hidden = written.outputs[visible:]
        of_row = [output for output in written.outputs[:visible] if written.mixed and not output.sequence]
        lost = self._positions() * _log_settings(of_row + hidden) - _log_settings(of_row)
        if self.empty is None:
            return lost
        return lost.masked_fill(self.empty, _log_settings(written.outputs) - _log_settings(of_row))

    def log_hidden_settings(self) -> Tensor:
        """The logarithm of how many settings each row's hidden outputs have, [rows]."""
        written = self._engine.written
        hidden = written.outputs[len(written.visible.outputs) :]
        each = _log_settings([output for output in hidden if output.sequence])
        return self._positions() * each + _log_settings([output for output in hidden if not output.sequence])

    def _positions(self) -> Tensor:
        return self._batch.kept().sum(1).to(self._batch.wide)


def _log_settings(outputs: Sequence[Output]) -> float:
    return sum(log(output.size) for output in outputs)
