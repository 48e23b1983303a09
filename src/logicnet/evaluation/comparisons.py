"""What comparisons of numbers and probabilities mean. `check`, the losses and `project` all start from here.

`rewritten` leaves these nodes in place of "compare" and "p":

    near         data: (mark, bare); operands: left - right, and how far that moves when each output is off by its
                 own size. `bare` says that one output stands against something fixed.
    p            data: None for the probability of one atom, or "truth" for a truth that is used as a number
"""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.language.arithmetic import Arithmetic
from logicnet.language.ast import Rule
from logicnet.language.ir import (
    CONTINUOUS,
    DISCRETE,
    FALSE,
    NUMERIC,
    OVER_TIME,
    TRUE,
    Grounding,
    Node,
    Nodes,
    walk,
)
from logicnet.language.layout import Layout

OUTPUTS = DISCRETE | CONTINUOUS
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
    def of(cls, tolerance: Any, dtype: torch.dtype) -> "Tolerance":
        if not isinstance(tolerance, Real) or not 0 <= float(tolerance) < inf:
            raise RuleError(f"tolerance should be a number, finite and not negative; got {tolerance!r}.")
        return cls(float(tolerance), torch.finfo(dtype if dtype.is_floating_point else torch.float64).eps)

    def allowance(self, size: Any) -> Any:
        # In float64, adding up a long sum loses more than rounding its terms does.
        return self.absolute + (max(self.eps, 1e-13) if self.absolute else 0) * size

    def tied(self, gap: Tensor, size: Tensor, bare: bool) -> Tensor:
        """Whether the sides are the same number. The float32 nearest to 0.1 is 0.1, as it is in torch."""
        return gap.abs() <= size.nan_to_num(posinf=0) * (self.eps / 2 if bare else 1e-15)

    def holds(self, mark: str, gap: Tensor, size: Tensor, bare: bool) -> Tensor:
        """`gap mark 0`. Only "<=" and "=" get an allowance, so equal sides never pass "<" or "!="."""
        distance = gap if mark in ("<", "<=") else gap.abs()
        if mark in ("<=", "="):
            return (distance <= self.allowance(size.nan_to_num(posinf=0))) | self.tied(gap, size, bare)
        return (gap < 0 if mark == "<" else distance > 0) & ~self.tied(gap, size, bare)


def lower_comparisons(layout: Layout, rules: Sequence[Rule], groundings: Sequence[Grounding]) -> list[Grounding]:
    """The groundings with "near" nodes, and with each p(formula) spelled out in the probabilities of its atoms."""
    rewriter, found = _Rewriter(layout), []
    for grounding in groundings:
        try:
            found.append(replace(grounding, node=rewriter.formula(grounding.node)))
        except RuleError as error:
            raise RuleError(f'In rule "{rules[grounding.rule].title}", {error}') from None
    return found


class _Rewriter:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.nodes = layout, Nodes()
        self.math = Arithmetic(self.nodes, layout)
        self._done: dict[Node, Node] = {}
        self._chances: dict[Node, Node] = {}
        self._sizes: dict[Node, Node] = {}

    def formula(self, root: Node) -> Node:
        done = self._done
        for node in walk([root]) if root.uses & CONTINUOUS else ():
            if node.uses & CONTINUOUS and node.args and node not in done:
                done[node] = self._probability(node.args[0]) if node.op == "p" else self._rebuilt(node)
        return done.get(root, root)

    def _rebuilt(self, node: Node) -> Node:
        args = [self._done.get(arg, arg) for arg in node.args]
        if node.op not in NUMERIC and node.op != "compare" or node.op == "total":
            return self.nodes.make(node.op, tuple(args), node.data)
        args = [self._as_number(arg) for arg in args]
        if node.op != "compare":
            return self.nodes.make(node.op, tuple(args), node.data)
        gap = self.math.apply("sum", args, (1, -1))
        moving = [arg for arg in args if arg.uses & OUTPUTS]
        bare = len(moving) == 1 and moving[0].op in ("number", "p")
        return self.nodes.make("near", (gap, self._size(gap)), (node.data, bare))

    def _as_number(self, node: Node) -> Node:
        if node.uses & OUTPUTS != DISCRETE:
            return node
        if node.op in NUMERIC:
            return self.nodes.make(node.op, tuple(map(self._as_number, node.args)), node.data)
        return self.nodes.make("p", (node,), "truth")

    def _add(self, terms: Sequence[Node]) -> Node:
        terms = [term for term in terms if term is not FALSE]
        return terms[0] if len(terms) == 1 else self.math.apply("sum", terms, (1,) * len(terms))

    def _times(self, left: Node, right: Node) -> Node:
        if FALSE in (left, right):
            return FALSE
        return left if right is TRUE else self.math.apply("*", [left, right])

    def _size(self, node: Node) -> Node:
        """A first-order bound on the change in a term when every output changes by its own size."""
        if node not in self._sizes:
            self._sizes[node] = self._new_size(node)
        return self._sizes[node]

    def _new_size(self, node: Node) -> Node:
        def magnitude(term: Node) -> Node:
            return self.math.apply("abs", [term])

        if not node.uses & OUTPUTS or node.op not in NUMERIC:
            return FALSE
        if node.op in ("number", "p"):
            return magnitude(node)
        sizes = [self._size(arg) for arg in node.args]
        if node.op == "total":
            return sizes[0] if sizes[0] is FALSE else self.nodes.make("total", tuple(sizes))
        if node.op == "*":
            return self._add([self._times(size, magnitude(x)) for size, x in zip(sizes, node.args[::-1], strict=True)])
        if node.op == "/":
            both = self._add([sizes[0], self._times(sizes[1], magnitude(node))])
            return self.math.apply("/", [both, magnitude(node.args[1])])
        return self._add(sizes)

    def _probability(self, formula: Node) -> Node:
        inside = list(walk([formula]))
        places = {(node.data[0], node.data[2]) for node in inside if node.op == "is"}
        kinds = {place and place[0] for _, place in places}
        if formula.uses & CONTINUOUS or len(kinds) > 1 or any(node.op in OVER_TIME for node in inside):
            raise RuleError("p(...) takes a formula about labels and classes at one position or at offsets from it.")
        if len(places) > MAX_JOINT:
            raise RuleError(f"p(...) may hold at most {MAX_JOINT} outputs. For more, use semantic_loss.")
        return self._chance(formula)

    def _chance(self, formula: Node) -> Node:
        """The probability of a formula when outputs are independent, by splitting on one output at a time."""
        if formula.op == "is":
            return self.nodes.make("p", (formula,))
        if formula.uses & DISCRETE and formula not in self._chances:
            output, _, place = next(node for node in walk([formula]) if node.op == "is").data
            declared = self.layout.outputs[output]
            cases: dict[Node, list[int]] = {}
            for value in range(declared.kind == "label", declared.size):
                cases.setdefault(self._assigned(formula, (output, place), value), []).append(value)
            # The rest is a label that is false, or a position off the end of the sequence.
            rest = self._assigned(formula, (output, place), -1)
            cases.pop(rest, None)
            atoms = [self.math.member(output, values, place) for values in cases.values()]
            shares = [self._chance(atom) for atom in atoms]
            shares.append(self.math.apply("sum", [TRUE, *shares], (1, *(-1,) * len(shares))))
            chances = map(self._chance, [*cases, rest])
            self._chances[formula] = self._add([self._times(*pair) for pair in zip(shares, chances, strict=True)])
        return self._chances.get(formula, formula)

    def _assigned(self, formula: Node, variable: tuple[int, Any], value: int) -> Node:
        nodes, new = self.nodes, dict[Node, Node]()
        for node in walk([formula]):
            nodes.spend(1)
            args = [new[arg] for arg in node.args]
            if node.op == "is" and node.data[::2] == variable:
                new[node] = nodes.const(int(value in node.data[1]))
            elif node.op in ("and", "or"):
                new[node] = nodes.join(node.op, args)
            elif node.op == "count":
                new[node] = nodes.count(zip(node.data[2], args, strict=True), *node.data[:2])
            elif node.op in ("not", "implies"):
                new[node] = nodes.negate(*args) if node.op == "not" else nodes.implies(*args)
            else:
                new[node] = nodes.make(node.op, tuple(args), node.data) if args else node
        return new[formula]


def columns_of_atom(layout: Layout, atom: Node) -> list[int]:
    """The columns whose values add up to an "is" node's probability, or the one column of a "number" node."""
    output = layout.outputs[atom.data[0]]
    return [output.column + value for value in atom.data[1]] if output.kind == "class" else [output.column]
