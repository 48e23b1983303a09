"""The givens and outputs of some rows, laid out for evaluating ground formulas."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from logicnet.language.ir import Place


@dataclass(frozen=True)
class Facts:
    """Some rows, with the masked positions of each moved to its end.

    Attributes:
        givens: [slots, rows, time]. Where some givens are intervals, their lower ends.
        alive: [rows, time]. Rules without a sequence have one position.
        single: The slots of the givens that came in float32 or less.
        outputs: [outputs, rows, time], with negative values for unknown ones.
        pairs: For the rules of a link, [pairs, 2], indexing rows x time. Results then have a row for each pair.
        rounded: Whether a fractional given is read as true from 0.5 up.
        upper: The upper ends of the givens, if some are intervals.
    """

    givens: Tensor
    alive: Tensor
    single: frozenset[int] = frozenset()
    outputs: Tensor | None = None
    pairs: Tensor | None = None
    rounded: bool = False
    upper: Tensor | None = None

    @cached_property
    def bounds(self) -> int:
        """2 where outputs are unknown or givens are intervals, so that each truth has two bounds; otherwise 1."""
        if self.upper is not None:
            return 2
        if self.outputs is not None and ((self.outputs < 0) & self.alive).any():
            return 2
        return 1

    @property
    def grid(self) -> tuple[int, ...]:
        """(rows, time), or (pairs, 1) for a link."""
        if self.pairs is not None:
            return len(self.pairs), 1
        return tuple(self.alive.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.bounds, *self.grid)

    def some(self, rows: slice) -> "Facts":
        """The facts of some of the rows."""
        outputs = None if self.outputs is None else self.outputs[:, rows]
        upper = None if self.upper is None else self.upper[:, rows]
        return replace(self, givens=self.givens[:, rows], alive=self.alive[rows], outputs=outputs, upper=upper)

    def moved(self, values: Tensor, place: Place | None, fill: float) -> Tensor:
        """Values [..., rows, time] as seen from each position. A position off either end reads as `fill`."""
        if place is None:
            return values
        if place.kind == "end":
            assert self.pairs is not None
            return values.flatten(-2)[..., self.pairs[:, place.offset], None]
        length = values.shape[-1]
        if place.kind == "last":
            wanted = self.alive.sum(-1, keepdim=True) - 1 + place.offset
            chosen = torch.arange(length, device=values.device) == wanted
            found = torch.where(chosen, values, 0).sum(-1, keepdim=True)
            return torch.where(wanted >= 0, found, fill).expand(*found.shape[:-1], length)
        index = torch.full((length,), place.offset, device=values.device)
        if place.kind == "step":
            index = index + torch.arange(length, device=values.device)
        inside = index.clamp(0, length - 1)
        return torch.where((index == inside) & self.alive[:, inside], values[..., inside], fill)
