"""The truth of ground formulas at fixed outputs and givens, read straight off the formulas with no circuit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet.evaluation.comparisons import OPPOSITE, Tolerance, columns_of_atom
from logicnet.evaluation.schedule import Group
from logicnet.language.ir import Node, Place, walk
from logicnet.language.layout import Layout

# Means of exact truths may fall a rounding error short of one.
NEARLY_ONE = 1 - 1e-6


@dataclass(frozen=True)
class Facts:
    """Some rows, with the masked positions of each moved to its end.

    `givens` is [slots, rows, time] and `outputs` is [outputs, rows, time], with negative values for unknown ones.
    `alive` is [rows, time]; rules without a sequence have one position. `single` marks the givens that came in
    float32 or less. For the rules of a link, `pairs` is [pairs, 2] and indexes rows x time, and the results have a
    row for each pair. `rounded` reads a fractional given as true from 0.5 up. Where some givens are intervals,
    `givens` has their lower ends and `upper` their upper ones.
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
        unknown = self.outputs is not None and bool(((self.outputs < 0) & self.alive).any())
        return 1 + (unknown or self.upper is not None)

    def some(self, rows: slice) -> "Facts":
        """The facts of some of the rows."""
        parts = {name: getattr(self, name) for name in ("givens", "outputs", "upper")}
        return replace(
            self, alive=self.alive[rows], **{n: part[:, rows] for n, part in parts.items() if part is not None}
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.bounds, *(self.alive.shape if self.pairs is None else (len(self.pairs), 1)))

    def constant(self, group: Group, make: Callable[[Node], Any], name: str = "", whole: bool = False) -> Tensor:
        """A tensor with an entry for each node of the group; floats get trailing axes for broadcasting."""
        if name not in group.cache:
            group.cache[name] = np.array([make(node) for node in group.nodes], np.int64 if whole else np.float64)
        found = torch.from_numpy(group.cache[name])
        return found.to(self.givens.device) if whole else found.to(self.givens)[..., None, None, None]

    def moved(self, values: Tensor, place: Place, fill: float) -> Tensor:
        """Values [..., rows, time] as seen from each position. A position off either end reads as `fill`."""
        if place is not None and place[0] == "end":
            assert self.pairs is not None
            return values.flatten(-2)[..., self.pairs[:, place[1]], None]
        if place is None:
            return values
        length = values.shape[-1]
        index = torch.arange(length, device=values.device) * (place[0] == "step") + place[1]
        inside = index.clamp(0, length - 1)
        return torch.where((index == inside) & self.alive[:, inside], values[..., inside], fill)

    def read(self, group: Group, x: Tensor) -> Tensor:
        """Łukasiewicz logic, which is Boolean logic on 0 and 1. Values are [nodes, bounds, rows, time]."""
        return self._read(group, x).expand(len(group.nodes), *self.shape)

    def _read(self, group: Group, x: Tensor) -> Tensor:
        match group.op:
            case "const":
                return self.constant(group, lambda node: node.data)
            case "given":
                slots = self.constant(group, lambda node: node.data[0], whole=True)
                ends = self.givens[slots][:, None]
                ends = ends if self.upper is None else torch.cat([ends, self.upper[slots][:, None]], 1)
                return self.moved(ends, group.variant, torch.nan)
            case "is":
                return self._membership(group)
            case "position":
                return torch.arange(self.shape[-1]).to(self.givens)
            case "truth":
                return (x[:, 0] >= 0.5).to(x.dtype) if self.rounded else x[:, 0].nan_to_num(0.0)
            case "not":
                return 1 - x[:, 0].flip(1)
            case "and":
                return (1 - (1 - x).sum(1)).clamp(min=0)
            case "or":
                return x.sum(1).clamp(max=1)
            case "implies":
                return (1 - x[:, 0].flip(1) + x[:, 1]).clamp(max=1)
            case "iff":
                return (1 - x.flip(2) + x.flip(1)).amin(1).clamp(max=1)
            case "mean":
                return x.mean(1)
            case "count":
                total = (x * self.constant(group, lambda node: node.data[2])).sum(1)
                least, most = self.constant(group, lambda node: node.data[:2], "bounds").unbind(1)
                return torch.minimum(total - least + 1, most + 1 - total.flip(1)).clamp(0, 1)
            case "compare":
                return self._compare(group, x)
            case "shifted":
                index = torch.arange(x.shape[-1], device=x.device) + group.variant
                return x[:, 0][..., index.clamp(0, x.shape[-1] - 1)]
            case "all" | "any" | "average" | "total":
                return self._over_time(group.op, x[:, 0])
        return arithmetic(group, x, self)

    def _membership(self, group: Group) -> Tensor:
        assert self.outputs is not None
        if "table" not in group.cache:
            group.cache["table"] = np.zeros((len(group.nodes), 2 + max(n.data[1][-1] for n in group.nodes)), bool)
            for row, node in zip(group.cache["table"], group.nodes, strict=True):
                row[list(node.data[1])] = True
        values = self.outputs[self.constant(group, lambda node: node.data[0], whole=True)].long()
        table = torch.from_numpy(group.cache["table"]).to(values.device)
        holds = table.gather(1, values.clamp(0, table.shape[1] - 1).flatten(1)).view_as(values)
        holds = holds[:, None] if self.bounds == 1 else torch.stack([holds & (values >= 0), holds | (values < 0)], 1)
        return self.moved(holds.to(self.givens.dtype), group.variant, 0.0)

    def _compare(self, group: Group, x: Tensor) -> Tensor:
        # The float32 nearest to 0.1 is above 0.1, yet "x <= 0.1" should hold for it, as it does in torch.
        def coarse(node: Node) -> bool:
            return any(leaf.op == "given" and leaf.data[0] in self.single for leaf in walk([node]))

        if self.single:
            x = torch.where(self.constant(group, coarse, str(sorted(self.single)))[:, None] > 0, x.float().to(x), x)
        test = {"<": torch.lt, "<=": torch.le, "=": torch.eq}[group.variant]
        return test(x[:, 0], x[:, 1]).to(x.dtype)

    def _over_time(self, op: str, x: Tensor) -> Tensor:
        total = torch.where(self.alive, x.nan_to_num(0.0), 0).sum(-1, keepdim=True)
        length = self.alive.sum(-1, keepdim=True)
        if op == "all":
            return (total - length + 1).clamp(min=0)
        if op == "average":
            return torch.where(length > 0, total / length.clamp(min=1), 1)
        return total.clamp(max=1) if op == "any" else total


@dataclass(frozen=True, kw_only=True)
class Measured(Facts):
    """Facts whose `outputs` are numbers and probabilities, [width, rows, time], with NaN for unknown ones.

    Labels and classes are read from the last `width` columns and p(...) from the first, so twice as many columns
    hold decisions beside probabilities. Each truth has two bounds. They differ where an output is unknown or a
    comparison is within the tolerance, so a rule gets the benefit of the doubt under any number of negations.
    A term that is unknown is NaN in its lower bound only, and one that is undefined is NaN in both.
    """

    layout: Layout
    tolerance: Tolerance

    @cached_property
    def bounds(self) -> int:
        return 2

    def _read(self, group: Group, x: Tensor) -> Tensor:
        assert self.outputs is not None
        match group.op:
            case "is":
                found = self._summed(group, group.nodes, self.outputs[-self.layout.width :])
                return self.moved(torch.stack([found.nan_to_num(0.0), found.nan_to_num(1.0)], 1), group.variant, 0.0)
            case "p" if group.variant == "truth":
                return torch.stack([torch.where(x[:, 0, 0] == x[:, 0, 1], x[:, 0, 0], torch.nan), x[:, 0, 1]], 1)
            case "p" | "number":
                found = self._summed(group, [(*node.args, node)[0] for node in group.nodes], self.outputs)
                found = torch.stack([found, found.masked_fill(found.isnan(), 1)], 1)
                return self.moved(found, group.variant, 0.0 if group.op == "p" else torch.nan)
            case "/":
                return torch.where(x[:, 1] == 0, torch.nan, x[:, 0] / x[:, 1])
            case "total":
                return torch.where(self.alive & ~x[:, 0, 1:].isnan(), x[:, 0], 0).sum(-1, keepdim=True)
            case "near":
                (mark, bare), gap, size = group.variant, x[:, 0, 1], x[:, 1, 1]
                unknown = x[:, 0, 0].isnan()
                surely = ~(self.tolerance.holds(OPPOSITE[mark], -gap, size, bare) | unknown)
                possibly = self.tolerance.holds(mark, gap, size, bare) | unknown
                return (torch.stack([surely, possibly], 1) & ~gap.isnan()[:, None]).to(x.dtype)
        return super()._read(group, x)

    def _summed(self, group: Group, atoms: list[Node], columns: Tensor) -> Tensor:
        if "columns" not in group.cache:
            cells = [(row, column) for row, atom in enumerate(atoms) for column in columns_of_atom(self.layout, atom)]
            group.cache["columns"] = np.array(cells).T.copy()
        rows, chosen = torch.from_numpy(group.cache["columns"]).to(columns.device)
        return columns.new_zeros(len(atoms), *columns.shape[1:]).index_add(0, rows, columns[chosen])


def arithmetic(group: Group, x: Tensor, facts: Facts) -> Tensor:
    """The numeric operators on operands [nodes, arity, ...]. NaN marks a value that is off its sequence."""
    match group.op:
        case "sum":
            return (x * facts.constant(group, lambda node: node.data)).sum(1)
        case "*":
            return x[:, 0] * x[:, 1]
        case "/":
            return x[:, 0] / x[:, 1]
        case "abs":
            return x[:, 0].abs()
        case "norm":
            return torch.linalg.vector_norm(x, dim=1)
    return {"min": torch.amin, "max": torch.amax}[group.op](x, 1)
