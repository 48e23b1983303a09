"""Truths that may be fractions, because of a mean or a fractional given, where they stand as numbers."""

from collections.abc import Sequence
from math import inf
from typing import assert_never

from logicnet.language import ir
from logicnet.language.ir import DISCRETE, FALSE, FRACTION, GIVEN, TRUE, Const, Node, walk
from logicnet.language.node_store import NodeStore

MAX_MIXED = 4  # atoms in one comparison that may share a truth with a fractional given; each doubles the cases


class GradedTruths:
    """Knows which truths may be fractions, and writes them as arithmetic on those that may not.

    Attributes:
        soft: Whether the rule at hand is soft, so that a given read as a truth may be a fraction.
        crisp_givens: Collects the slots that must be 0 or 1 all the same. The grounder empties it for each grounding.
    """

    def __init__(self, nodes: NodeStore) -> None:
        self.nodes = nodes
        self.soft = False
        self.crisp_givens: set[int] = set()
        self._fractional_givens: dict[Node, frozenset[int]] = {}

    def on_crisp_truths(self, left: Node, right: Node) -> tuple[Node, Node]:
        """The two sides of a comparison, such that each truth about outputs in them is 0 or 1."""
        mixed = self._mixed_truths(left, right)
        inside = list(walk(mixed))
        atoms = sum(isinstance(node, ir.Atom) for node in inside)
        if atoms > MAX_MIXED or any(isinstance(node, ir.OverSequence) for node in inside):
            self.require_crisp(mixed)
        return self._expanded(left), self._expanded(right)

    def _fractional_slots(self, truth: Node) -> frozenset[int]:
        """The givens that reach `truth` as truths, and not through a comparison."""
        if not self.soft or not truth.uses & GIVEN or isinstance(truth, ir.Compare | ir.GivenCount):
            return frozenset()
        if isinstance(truth, ir.GivenTruth):
            return frozenset([truth.given.slot])
        if truth not in self._fractional_givens:
            self._fractional_givens[truth] = frozenset().union(*map(self._fractional_slots, truth.args))
        return self._fractional_givens[truth]

    def is_graded(self, truth: Node) -> bool:
        """Whether `truth` may be a fraction."""
        if truth.uses & FRACTION:
            return True
        return not self._fractional_slots(truth) <= self.crisp_givens

    def require_crisp(self, truths: Sequence[Node]) -> None:
        """Have the givens in these truths be 0 or 1."""
        for truth in truths:
            self.crisp_givens |= self._fractional_slots(truth)

    def _mixed_truths(self, *terms: Node) -> list[Node]:
        """The truths in the terms that join outputs with fractional givens, other than by a mean."""
        found = []
        for term in terms:
            if isinstance(term, ir.Operation | ir.Mean | ir.Not):
                found += self._mixed_truths(*term.args)
            elif term.uses & DISCRETE and self._fractional_slots(term):
                found.append(term)
        return found

    def _expanded(self, term: Node) -> Node:
        """`term`, with each truth about outputs that may be a fraction written as arithmetic on crisp ones."""
        if not term.uses & DISCRETE:
            return term
        if isinstance(term, ir.Operation | ir.Total):
            return self.nodes.rebuilt(term, [self._expanded(arg) for arg in term.args])
        if isinstance(term, ir.Number | Const) or not self.is_graded(term):
            return term
        return self._as_arithmetic(term, [self._expanded(arg) for arg in term.args])

    def _as_arithmetic(self, truth: ir.Truth, args: list[Node]) -> Node:
        """Łukasiewicz's formula for a connective, on the numbers `args`."""
        nodes = self.nodes
        match truth:
            case ir.Not():
                return nodes.add([TRUE, *args], (1, -1))
            case ir.Mean():
                return nodes.divide(nodes.add(args), nodes.const(len(args)))
            case ir.And():
                return nodes.maximum([nodes.add([*args, nodes.const(1 - len(args))]), FALSE])
            case ir.Or():
                return nodes.minimum([nodes.add(args), TRUE])
            case ir.Implies():
                return nodes.minimum([nodes.add([TRUE, *args], (1, -1, 1)), TRUE])
            case ir.Iff():
                return nodes.add([TRUE, nodes.absolute(nodes.add(args, (1, -1)))], (1, -1))
            case ir.Count():
                total = nodes.add([nodes.scale(arg, int(w)) for arg, w in zip(args, truth.weights, strict=True)])
                ceilings: list[Node] = [TRUE]
                if truth.least > -inf:
                    ceilings.append(nodes.add([total, nodes.const(1 - int(truth.least))]))
                if truth.most < inf:
                    ceilings.append(nodes.add([nodes.const(int(truth.most) + 1), total], (1, -1)))
                return nodes.maximum([nodes.minimum(ceilings), FALSE])
            case ir.Always() | ir.Sometime() | ir.Average():
                return nodes.make(ir.TruthValue, truth)
            case ir.InTable() | ir.Path() | ir.Matches():
                return truth
            case ir.Atom() | ir.GivenTruth() | ir.GivenCount() | ir.Compare() | ir.Near() | ir.Shifted():
                return truth
            case _:
                assert_never(truth)
