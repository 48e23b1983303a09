"""A numeric term as a constant plus a weighted sum of its parts."""

from dataclasses import dataclass, field
from fractions import Fraction

from logicnet.language import ir
from logicnet.language.ir import Const, Exact, Node


@dataclass
class LinearForm:
    """`constant` + the sum of weight x part, exactly.

    A part is any node but a constant, a sum, a mean, or a product or quotient with a constant. A part that cancels
    keeps its entry with a weight of zero, since the term has no value where that part has none.

    >>> from logicnet.language.node_store import NodeStore
    >>> nodes = NodeStore()
    >>> age = nodes.make(ir.GivenValue, 0, None)
    >>> LinearForm.of_difference(nodes.divide(age, nodes.const(3)), nodes.const(2))
    LinearForm(weights={GivenValue(0, None): Fraction(1, 3)}, constant=-2)
    """

    weights: dict[Node, Exact] = field(default_factory=dict)
    constant: Exact = 0

    @classmethod
    def of_difference(cls, left: Node, right: Node) -> "LinearForm":
        """left - right."""
        form = cls()
        form.add(left, 1)
        form.add(right, -1)
        return form

    def add(self, term: Node, scale: Exact) -> None:
        """Add `scale` x `term`."""
        match term:
            case Const():
                self.constant += scale * term.value
            case ir.Sum():
                for arg, sign in zip(term.args, term.signs, strict=True):
                    self.add(arg, scale * sign)
            case ir.Mean():
                for arg in term.args:
                    self.add(arg, Fraction(scale, len(term.args)))
            case ir.Product(left=Const() as factor, right=other) | ir.Product(left=other, right=Const() as factor):
                self.add(other, scale * factor.value)
            case ir.Quotient(right=Const() as divisor) if divisor.value:
                self.add(term.left, Fraction(scale, divisor.value))
            case _:  # any other kind of node is one opaque part
                self.weights[term] = self.weights.get(term, 0) + scale
