"""The value of ground nodes at fixed outputs and givens, read straight off the formulas with no circuit.

Values are [nodes, bounds, rows, time]. There are two bounds, lower and upper, where an output is unknown or a given
is an interval, so a negation flips that axis. NaN marks a number that has no value.
"""

import math
from collections.abc import Callable, Hashable
from typing import TypeVar, assert_never

import numpy as np
import torch
from torch import Tensor

from logicnet.evaluation.comparisons import OPPOSITE, Tolerance, columns_of_atom
from logicnet.evaluation.global_constraints import in_table, is_match, is_path, prefix_keys
from logicnet.evaluation.schedule import Group
from logicnet.language import ir
from logicnet.language.ir import Node, walk
from logicnet.language.layout import Layout
from logicnet.tensors.facts import Facts

# Means of exact truths may fall a rounding error short of one.
NEARLY_ONE = 1 - 1e-6
_TESTS = {"<": torch.lt, "<=": torch.le, "=": torch.eq, ">": torch.gt, ">=": torch.ge}

Kind = TypeVar("Kind", bound=Node)
Leaf = ir.Const | ir.Atom | ir.GivenValue | ir.NumberOutput | ir.ClassValue | ir.StepIndex


class Evaluator:
    """Evaluates a `Plan` on facts whose outputs are labels and classes: `plan.run(Evaluator(facts))`."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.shape = (self._bounds(), *facts.grid)

    def _bounds(self) -> int:
        return self.facts.bounds

    def __call__(self, group: Group, operands: Tensor | None) -> Tensor:
        first = group.nodes[0]
        if isinstance(first, Leaf):
            values = self._leaf(group, first)
        elif operands is None:
            raise AssertionError(f"{first} has no operands")
        else:
            values = self._inner(group, first, operands)
        return values.expand(len(group.nodes), *self.shape)

    def _leaf(self, group: Group, first: Leaf) -> Tensor:
        facts = self.facts
        match first:
            case ir.Const():
                return self._numbers(group, first, "value", lambda node: node.value)
            case ir.Atom():
                return self._atom(group, first)
            case ir.GivenValue():
                slots = self._indices(group, first, "slot", lambda node: node.slot)
                ends = facts.givens[slots][:, None]
                if facts.upper is not None:
                    ends = torch.cat([ends, facts.upper[slots][:, None]], 1)
                return facts.moved(ends, first.place, torch.nan)
            case ir.StepIndex():
                return torch.arange(self.shape[-1]).to(facts.givens)
            case ir.NumberOutput():
                return self._measurement(group, first)
            case ir.ClassValue():
                raise AssertionError("the grounder leaves no class value")
            case _:
                assert_never(first)

    def _inner(self, group: Group, first: Node, x: Tensor) -> Tensor:
        """`x` holds the operands, [nodes, arity, bounds, rows, time]."""
        match first:
            case ir.Not():
                return 1 - x[:, 0].flip(1)
            case ir.And():
                return (1 - (1 - x).sum(1)).clamp(min=0)
            case ir.Or():
                return x.sum(1).clamp(max=1)
            case ir.Implies():
                return (1 - x[:, 0].flip(1) + x[:, 1]).clamp(max=1)
            case ir.Iff():
                return (1 - x.flip(2) + x.flip(1)).amin(1).clamp(max=1)
            case ir.Mean():
                return x.mean(1)
            case ir.GivenTruth():
                if self.facts.rounded:
                    return (x[:, 0] >= 0.5).to(x.dtype)
                return x[:, 0].nan_to_num(0.0)
            case ir.Count():
                total = (x * self._numbers(group, first, "weights", lambda node: node.weights)).sum(1)
                least, most = self._numbers(group, first, "bounds", lambda node: (node.least, node.most)).unbind(1)
                return _between(total, least, most)
            case ir.GivenCount():
                size = len(first.operands)
                total = (x[:, :size] * self._numbers(group, first, "weights", lambda node: node.weights)).sum(1)
                least = x.new_tensor(-math.inf) if first.least is None else x[:, size]
                most = x.new_tensor(math.inf) if first.most is None else x[:, -1]
                # With unknown outputs the sum may reach both bounds, although they leave nothing between them.
                return _between(total, least, most) * (least <= most)
            case ir.InTable():
                if "keys" not in group.cache:
                    group.cache["keys"] = prefix_keys(first.relation)
                return in_table(first.relation, group.cache["keys"], x)
            case ir.Path():
                return is_path(first.graph, x)
            case ir.Matches():
                return is_match(first.automaton, x, self.facts.alive)
            case ir.Compare():
                return self._test(group, first.order, x[:, 0], x[:, 1]).to(x.dtype)
            case ir.CountLimit():
                return self._count_limit(group, first, x[:, 0])
            case ir.Shifted():
                index = torch.arange(x.shape[-1], device=x.device) + first.offset
                return x[:, 0][..., index.clamp(0, x.shape[-1] - 1)]
            case ir.Total():
                return self._total(x[:, 0])
            case ir.Always():
                return (self._total(x[:, 0]) - self._length() + 1).clamp(min=0)
            case ir.Sometime():
                return self._total(x[:, 0]).clamp(max=1)
            case ir.Average():
                length = self._length()
                return torch.where(length > 0, self._total(x[:, 0]) / length.clamp(min=1), 1)
            case ir.Sum():
                return (x * self._numbers(group, first, "signs", lambda node: node.signs)).sum(1)
            case ir.Product():
                return x[:, 0] * x[:, 1]
            case ir.Quotient():
                zero = x[:, 1] == 0
                return (x[:, 0] / x[:, 1].masked_fill(zero, 1)).masked_fill(zero, torch.nan)
            case ir.Modulo():
                zero = x[:, 1] == 0
                return x[:, 0].remainder(x[:, 1].masked_fill(zero, 1)).masked_fill(zero, torch.nan)
            case ir.Abs():
                return x[:, 0].abs()
            case ir.Min():
                return x.amin(1)
            case ir.Max():
                return x.amax(1)
            case ir.Norm():
                return torch.linalg.vector_norm(x, dim=1)
            case ir.Probability():
                return self._measurement(group, first)
            case ir.TruthValue():
                lower, upper = x[:, 0, 0], x[:, 0, -1]
                return torch.stack([torch.where(lower == upper, lower, torch.nan), upper], 1)
            case ir.Near():
                return self._near(first, x)
            case ir.Const() | ir.Atom() | ir.GivenValue() | ir.NumberOutput() | ir.ClassValue() | ir.StepIndex():
                return self._leaf(group, first)
            case _:
                assert_never(first)

    def _numbers(self, group: Group, first: Kind, name: Hashable, make: Callable[[Kind], object]) -> Tensor:
        """A number or a tuple of them for each node, with three more axes for broadcasting."""
        if name not in group.cache:
            group.cache[name] = np.array([make(node) for node in group.like(first)], np.float64)
        return torch.from_numpy(group.cache[name]).to(self.facts.givens)[..., None, None, None]

    def _indices(self, group: Group, first: Kind, name: Hashable, make: Callable[[Kind], object]) -> Tensor:
        if name not in group.cache:
            group.cache[name] = np.array([make(node) for node in group.like(first)], np.int64)
        return torch.from_numpy(group.cache[name]).to(self.facts.givens.device)

    def _atom(self, group: Group, first: ir.Atom) -> Tensor:
        facts = self.facts
        assert facts.outputs is not None
        values = facts.outputs[self._indices(group, first, "output", lambda node: node.output)].long()[:, None]
        starts, stops = self._indices(group, first, "ranges", lambda node: node.values.ranges)[..., None, None].unbind(
            2
        )
        holds = (values >= starts) & (values < stops)
        if len(first.values.ranges) > 1:
            holds = holds.any(1, keepdim=True)
        if self.shape[0] == 2:
            holds = torch.cat([holds, holds | (values < 0)], 1)
        return facts.moved(holds.to(facts.givens.dtype), first.place, 0.0)

    def _test(self, group: Group, mark: str, left: Tensor, right: Tensor) -> Tensor:
        """`left mark right`, in float32 for the nodes that read a given which came in it.

        The float32 nearest to 0.1 is above 0.1, yet "x <= 0.1" should hold for it, as it does in torch.
        """
        single = self.facts.single

        def reads_single(node: Node) -> bool:
            return any(isinstance(leaf, ir.GivenValue) and leaf.slot in single for leaf in _compared_leaves(node))

        if single:
            coarse = self._numbers(group, group.nodes[0], single, reads_single) > 0
            left = torch.where(coarse, left.float().to(left), left)
            right = torch.where(coarse, right.float().to(right), right)
        return _TESTS[mark](left, right)

    def _count_limit(self, group: Group, first: ir.CountLimit, bound: Tensor) -> Tensor:
        """Find the whole number nearest to the limit, and step back from it if it fails the comparison itself."""
        unit, offset, denominator = self._numbers(group, first, "line", _whole_line).unbind(1)
        bound = bound.detach()
        nearest = ((bound * denominator - offset) / unit).round()
        fails = ~self._test(group, first.mark, (unit * nearest + offset) / denominator, bound)
        if first.mark in ("<", "<="):
            limit = (nearest - fails.to(nearest)).nan_to_num(-1)
        else:
            limit = (nearest + fails.to(nearest)).nan_to_num(ir.NO_LIMIT)
        return limit.clamp(-1, ir.NO_LIMIT)

    def _length(self) -> Tensor:
        return self.facts.alive.sum(-1, keepdim=True)

    def _total(self, x: Tensor) -> Tensor:
        """The sum over the positions at which the upper bound has a value."""
        return torch.where(self.facts.alive & ~x[:, -1:].isnan(), x, 0).sum(-1, keepdim=True)

    def _measurement(self, group: Group, first: ir.NumberOutput | ir.Probability) -> Tensor:
        raise AssertionError("numbers and probabilities need a MeasuredEvaluator")

    def _near(self, first: ir.Near, x: Tensor) -> Tensor:
        raise AssertionError("numbers and probabilities need a MeasuredEvaluator")


class MeasuredEvaluator(Evaluator):
    """For facts whose `outputs` are numbers and probabilities, [width, rows, time], with NaN for unknown ones.

    Labels and classes are read from the last `width` columns and p(...) from the first, so twice as many columns
    hold decisions beside probabilities. Each truth has two bounds. They differ where an output is unknown or a
    comparison is within the tolerance, so a rule gets the benefit of the doubt under any number of negations.
    A term that is unknown is NaN in its lower bound only, and one that has no value is NaN in both.
    """

    def __init__(self, facts: Facts, layout: Layout, tolerance: Tolerance) -> None:
        super().__init__(facts)
        assert facts.outputs is not None
        self.columns = facts.outputs
        self.layout = layout
        self.tolerance = tolerance

    def _bounds(self) -> int:
        return 2

    def _atom(self, group: Group, first: ir.Atom) -> Tensor:
        found = self._summed(group, self.columns[-self.layout.width :])
        return self.facts.moved(torch.stack([found.nan_to_num(0.0), found.nan_to_num(1.0)], 1), first.place, 0.0)

    def _measurement(self, group: Group, first: ir.NumberOutput | ir.Probability) -> Tensor:
        found = self._summed(group, self.columns)
        found = torch.stack([found, found.masked_fill(found.isnan(), 1)], 1)
        off_the_end = 0.0 if isinstance(first, ir.Probability) else torch.nan
        return self.facts.moved(found, _output_of(first).place, off_the_end)

    def _near(self, first: ir.Near, x: Tensor) -> Tensor:
        gap = x[:, 0, 1]
        size = x[:, 1, 1]
        unknown = x[:, 0, 0].isnan()
        surely = ~(self.tolerance.holds(OPPOSITE[first.order], -gap, size, first.bare) | unknown)
        possibly = self.tolerance.holds(first.order, gap, size, first.bare) | unknown
        return (torch.stack([surely, possibly], 1) & ~gap.isnan()[:, None]).to(x.dtype)

    def _summed(self, group: Group, columns: Tensor) -> Tensor:
        """For each node, the sum of the columns that it reads."""
        if "columns" not in group.cache:
            cells = [
                (row, column)
                for row, node in enumerate(group.nodes)
                for column in columns_of_atom(self.layout, _output_of(node))
            ]
            group.cache["columns"] = np.array(cells).T.copy()
        rows, chosen = torch.from_numpy(group.cache["columns"]).to(columns.device)
        return columns.new_zeros(len(group.nodes), *columns.shape[1:]).index_add(0, rows, columns[chosen])


def _output_of(node: Node) -> ir.Atom | ir.NumberOutput:
    if isinstance(node, ir.Probability):
        node = node.operand
    assert isinstance(node, ir.Atom | ir.NumberOutput)
    return node


def _between(total: Tensor, least: Tensor, most: Tensor) -> Tensor:
    return torch.minimum(total - least + 1, most + 1 - total.flip(1)).clamp(0, 1)


def _compared_leaves(node: Node) -> list[Node]:
    """The leaves whose precision a comparison has. A `CountLimit` under it is a whole number, and exact."""
    return list(walk(arg for arg in node.args if not isinstance(arg, ir.CountLimit)))


def _whole_line(limit: ir.CountLimit) -> tuple[float, float, float]:
    """Unit, offset and their common denominator. One division of whole numbers makes 3 x 0.1 the float 0.3."""
    denominator = math.lcm(limit.unit.denominator, limit.offset.denominator)
    if denominator > 2**53:
        denominator = 1
    return float(limit.unit * denominator), float(limit.offset * denominator), denominator
