"""What comparisons of numbers and probabilities mean. `check`, the losses and `project` all start from here."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from numbers import Real
from typing import NamedTuple, assert_never

import torch
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.language import ir
from logicnet.language.ast import Rule
from logicnet.language.ir import CONTINUOUS, DISCRETE, FALSE, OUTPUTS, TRUE, Grounding, Node, walk
from logicnet.language.layout import Layout
from logicnet.language.node_store import NodeStore
from logicnet.language.value_set import ValueSet

TOLERANCE = 1e-6
LOSS_MARGIN = 1e-3  # what DL2 charges for a strict comparison with equal sides
STRICT_MARGIN = 1e-6  # how far inside a strict bound a point is put
MAX_JOINT = 64  # outputs inside one p(...)
# With the sides swapped, as in: not (a <= b) is b < a.
OPPOSITE = {"<=": "<", "<": "<=", "=": "!=", "!=": "="}


class Tolerance(NamedTuple):
    """How far a comparison may miss: `absolute`, plus `eps` times the size of the outputs in it."""

    absolute: float
    eps: float

    @classmethod
    def of(cls, tolerance: object, dtype: torch.dtype) -> "Tolerance":
        if not isinstance(tolerance, Real) or not 0 <= float(tolerance) < inf:
            raise RuleError(f"tolerance should be a number, finite and not negative; got {tolerance!r}.")
        if not dtype.is_floating_point:
            dtype = torch.float64
        return cls(float(tolerance), torch.finfo(dtype).eps)

    def allowance(self, size: Tensor) -> Tensor:
        """How far a comparison of outputs of this size may miss. With no `absolute` tolerance, not at all."""
        # In float64, adding up a long sum loses more than rounding its terms does.
        relative = max(self.eps, 1e-13) if self.absolute else 0
        return self.absolute + relative * size

    def tied(self, gap: Tensor, size: Tensor, bare: bool) -> Tensor:
        """Whether the sides are the same number. The float32 nearest to 0.1 is 0.1, as it is in torch."""
        return gap.abs() <= size.nan_to_num(posinf=0) * (self.eps / 2 if bare else 1e-15)

    def holds(self, mark: str, gap: Tensor, size: Tensor, bare: bool) -> Tensor:
        """`gap mark 0`. Only "<=" and "=" get an allowance, so equal sides never pass "<" or "!="."""
        distance = gap if mark in ("<", "<=") else gap.abs()
        if mark in ("<=", "="):
            return (distance <= self.allowance(size.nan_to_num(posinf=0))) | self.tied(gap, size, bare)
        apart = gap < 0 if mark == "<" else distance > 0
        return apart & ~self.tied(gap, size, bare)


def lower_comparisons(layout: Layout, rules: Sequence[Rule], groundings: Sequence[Grounding]) -> list[Grounding]:
    """The groundings, ready for tensors.

    Each comparison of numbers or probabilities becomes a `Near`. In it each p(formula) is spelled out in the
    probabilities of its atoms, and each truth about labels and classes is marked as a `TruthValue`.
    """
    lowering = _ComparisonLowering(layout)
    lowered = []
    for grounding in groundings:
        try:
            node = lowering.formula(grounding.node)
        except RuleError as error:
            title = rules[grounding.rule].title
            raise RuleError(f'In rule "{title}", ', error.cause, rules=[title]) from None
        lowered.append(grounding if node is grounding.node else replace(grounding, node=node))
    return lowered


class _ComparisonLowering:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.nodes = NodeStore()
        self._lowered: dict[Node, Node] = {}
        self._chances: dict[Node, Node] = {}
        self._sizes: dict[Node, Node] = {}

    def formula(self, root: Node) -> Node:
        if not root.uses & CONTINUOUS:
            return root
        for node in walk([root]):
            if node.uses & CONTINUOUS and node not in self._lowered:
                self._lowered[node] = self._lower(node)
        return self._lowered[root]

    def _lower(self, node: Node) -> Node:
        if isinstance(node, ir.Probability):
            return self._probability(node.operand)
        args = [self._lowered.get(arg, arg) for arg in node.args]
        if isinstance(node, ir.Operation | ir.Compare):
            args = [self._as_number(arg) for arg in args]
        moving = [arg for arg in args if arg.uses & OUTPUTS]
        if not isinstance(node, ir.Compare) or not moving:
            return self.nodes.rebuilt(node, args)
        gap = self.nodes.add(args, (1, -1))
        bare = len(moving) == 1 and isinstance(moving[0], ir.NumberOutput | ir.Probability | ir.TruthValue)
        return self.nodes.make(ir.Near, node.order, bare, gap, self._size(gap))

    def _as_number(self, node: Node) -> Node:
        if node.uses & OUTPUTS != DISCRETE:
            return node
        if isinstance(node, ir.Number):
            return self.nodes.rebuilt(node, [self._as_number(arg) for arg in node.args])
        return self.nodes.make(ir.TruthValue, node)

    def _add(self, terms: Sequence[Node]) -> Node:
        terms = [term for term in terms if term is not FALSE]
        if len(terms) == 1:
            return terms[0]
        return self.nodes.add(terms)

    def _times(self, left: Node, right: Node) -> Node:
        if FALSE in (left, right):
            return FALSE
        if right is TRUE:
            return left
        return self.nodes.multiply(left, right)

    def _size(self, node: Node) -> Node:
        """A first-order bound on the change in a term when every output changes by its own size."""
        if not node.uses & OUTPUTS or not isinstance(node, ir.Number):
            return FALSE
        if node not in self._sizes:
            self._sizes[node] = self._new_size(node)
        return self._sizes[node]

    def _new_size(self, node: ir.Number) -> Node:
        nodes = self.nodes
        match node:
            case ir.NumberOutput() | ir.Probability() | ir.TruthValue():
                return nodes.absolute(node)
            case ir.Total():
                size = self._size(node.operand)
                return FALSE if size is FALSE else nodes.make(ir.Total, size)
            case ir.Product():
                by_left = self._times(self._size(node.left), nodes.absolute(node.right))
                by_right = self._times(self._size(node.right), nodes.absolute(node.left))
                return self._add([by_left, by_right])
            case ir.Quotient():
                by_right = self._times(self._size(node.right), nodes.absolute(node))
                return nodes.divide(self._add([self._size(node.left), by_right]), nodes.absolute(node.right))
            case ir.Sum() | ir.Modulo() | ir.Abs() | ir.Min() | ir.Max() | ir.Norm():
                return self._add([self._size(arg) for arg in node.args])
            case ir.GivenValue() | ir.StepIndex() | ir.CountLimit() | ir.ClassValue():
                return FALSE
            case _:
                assert_never(node)

    def _probability(self, formula: Node) -> Node:
        inside = list(walk([formula]))
        places = {(node.output, node.place) for node in inside if isinstance(node, ir.Atom)}
        kinds = {place and place.kind for _, place in places}
        over_sequence = any(isinstance(node, ir.OverSequence | ir.Matches) for node in inside)
        if formula.uses & CONTINUOUS or len(kinds) > 1 or over_sequence:
            raise RuleError("p(...) takes a formula about labels and classes at one position or at offsets from it.")
        if len(places) > MAX_JOINT:
            raise RuleError(f"p(...) may hold at most {MAX_JOINT} outputs. For more, use semantic_loss.")
        return self._chance(formula)

    def _chance(self, formula: Node) -> Node:
        """The probability of a formula when outputs are independent."""
        if isinstance(formula, ir.Atom):
            return self.nodes.make(ir.Probability, formula)
        if not formula.uses & DISCRETE:
            return formula
        if formula not in self._chances:
            self._chances[formula] = self._chance_by_cases(formula)
        return self._chances[formula]

    def _chance_by_cases(self, formula: Node) -> Node:
        """Split on the formula's first output."""
        split = next(node for node in walk([formula]) if isinstance(node, ir.Atom))
        output = self.layout.outputs[split.output]
        cases: dict[Node, list[int]] = {}
        for value in range(1 if output.kind == "label" else 0, output.size):
            cases.setdefault(self._assigned(formula, split, value), []).append(value)
        # The rest is a label that is false, or a position off the end of the sequence.
        rest = self._assigned(formula, split, -1)
        cases.pop(rest, None)
        atoms = [self.nodes.atom(split.output, ValueSet.of(values), split.place) for values in cases.values()]
        shares = [self._chance(atom) for atom in atoms]
        shares.append(self.nodes.add([TRUE, *shares], (1, *(-1 for _ in shares))))
        chances = map(self._chance, [*cases, rest])
        return self._add([self._times(share, chance) for share, chance in zip(shares, chances, strict=True)])

    def _assigned(self, formula: Node, split: ir.Atom, value: int) -> Node:
        """`formula` where the output of `split` takes `value`."""
        new: dict[Node, Node] = {}
        for node in walk([formula]):
            self.nodes.spend(1)
            if not node.uses & DISCRETE:
                new[node] = node
            elif isinstance(node, ir.Atom) and (node.output, node.place) == (split.output, split.place):
                new[node] = TRUE if value in node.values else FALSE
            else:
                new[node] = self.nodes.rebuilt(node, [new[arg] for arg in node.args])
        return new[formula]


def columns_of_atom(layout: Layout, atom: ir.Atom | ir.NumberOutput) -> list[int]:
    """The logit columns whose values add up to an atom's probability, or the one column of a number."""
    output = layout.outputs[atom.output]
    if isinstance(atom, ir.Atom) and output.kind == "class":
        return [output.column + value for value in atom.values]
    return [output.column]
