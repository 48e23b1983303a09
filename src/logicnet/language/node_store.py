"""Building ground nodes: equal ones are shared, and constants are folded exactly."""

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from fractions import Fraction
from math import inf
from typing import ParamSpec, TypeVar, assert_never, cast

from logicnet.errors import RuleError
from logicnet.language import ir
from logicnet.language.ir import FALSE, TRUE, Const, Exact, Node, Order, Place
from logicnet.language.value_set import ValueSet

MAX_STEPS = 2_000_000
LARGEST = 10**300
MAX_DENOMINATOR_BITS = 4096  # past this a constant is rounded, so that a long product cannot grow without bound
ORDERS: dict[Order, Callable[[Exact, Exact], bool]] = {"<": operator.lt, "<=": operator.le, "=": operator.eq}

Fields = ParamSpec("Fields")
Kind = TypeVar("Kind", bound=Node)


def exact(value: float | Fraction) -> Exact:
    """A literal as the decimal that was typed, so that 0.1 + 0.2 is 0.3. A whole number comes back as an int."""
    if isinstance(value, int):
        return value
    if isinstance(value, float):
        value = Fraction(repr(value))
    if value.denominator == 1:
        return value.numerator
    return value


class NodeStore:
    """Builds shared nodes. It folds constants only in ways that every fuzzy logic agrees with.

    >>> nodes = NodeStore()
    >>> age = nodes.make(ir.GivenValue, 0, None)
    >>> nodes.compare("<", age, nodes.add([TRUE, TRUE])) is nodes.compare("<", age, nodes.const(2))
    True
    """

    def __init__(self) -> None:
        self._shared: dict[Hashable, Node] = {(Const, 1): TRUE, (Const, 0): FALSE}
        self.steps = 0

    def spend(self, steps: int) -> None:
        """Count work against the limit for all rules together."""
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise RuleError(f"it grounds to more than {MAX_STEPS:,} terms, which is the limit for all rules together.")

    def make(self, kind: Callable[Fields, Kind], *fields: Fields.args, **_: Fields.kwargs) -> Kind:
        """The one node of this class with these fields, which are passed by position. Nothing is folded."""
        key = (kind, fields)
        node = self._shared.get(key)
        if node is None:
            node = self._shared[key] = kind(*fields, **_)
        return cast(Kind, node)

    def const(self, value: Exact) -> Const:
        key = (Const, value)
        node = self._shared.get(key)
        if node is None:
            node = self._shared[key] = Const(exact(value))
        return cast(Const, node)

    # Truths.

    def atom(self, output: int, values: ValueSet, place: Place | None) -> Node:
        if not values:
            return FALSE
        return self.make(ir.Atom, output, values, place)

    def negate(self, node: Node) -> Node:
        if isinstance(node, Const):
            return self.const(1 - node.value)
        if isinstance(node, ir.Not):
            return node.operand
        return self.make(ir.Not, node)

    def conjoin(self, operands: Iterable[Node]) -> Node:
        return self._join(ir.And, operands, neutral=TRUE, decisive=FALSE)

    def disjoin(self, operands: Iterable[Node]) -> Node:
        return self._join(ir.Or, operands, neutral=FALSE, decisive=TRUE)

    def _join(self, kind: type[ir.And | ir.Or], operands: Iterable[Node], neutral: Node, decisive: Node) -> Node:
        args = tuple([operand for operand in operands if operand is not neutral])
        if decisive in args:
            return decisive
        if not args:
            return neutral
        if len(args) == 1:
            return args[0]
        return self.make(kind, args)

    def implies(self, condition: Node, consequence: Node) -> Node:
        if condition is FALSE or consequence is TRUE:
            return TRUE
        if condition is TRUE:
            return consequence
        return self.make(ir.Implies, condition, consequence)

    def mean(self, operands: Sequence[Node]) -> Node:
        if len(operands) < 2:
            return self.conjoin(operands)
        return self.make(ir.Mean, tuple(operands))

    def count(self, terms: Iterable[tuple[float, Node]], least: float = -inf, most: float = inf) -> Node:
        """least <= the sum of weight x operand <= most, for (weight, operand) pairs with positive weights."""
        open_terms = []
        for weight, operand in terms:
            if operand is TRUE:
                least -= weight
                most -= weight
            elif operand is not FALSE:
                open_terms.append((weight, operand))
        if least > most or not open_terms:
            return self.const(int(least <= 0 <= most))
        weights, args = zip(*open_terms, strict=True)
        return self.make(ir.Count, args, weights, least, most)

    def compare(self, order: Order, left: Node, right: Node) -> Node:
        if isinstance(left, Const) and isinstance(right, Const):
            return self.const(int(ORDERS[order](left.value, right.value)))
        return self.make(ir.Compare, order, left, right)

    def came_to(self, count: ir.GivenCount, total: int) -> Node:
        """The truth of `count` where its weighted sum comes to `total`. It is crisp, and reads no output."""
        tests = []
        if count.least is not None:
            tests.append(self.compare("<=", count.least, self.const(total)))
        if count.most is not None:
            tests.append(self.compare("<=", self.const(total), count.most))
        return self.conjoin(tests)

    # Numbers.

    def add(self, terms: Sequence[Node], signs: Sequence[int] | None = None) -> Node:
        if signs is None:
            signs = (1,) * len(terms)
        if (values := _values_of(terms)) is not None:
            return self._folded(sum(map(operator.mul, signs, values)))
        return self.make(ir.Sum, tuple(terms), tuple(signs))

    def multiply(self, left: Node, right: Node) -> Node:
        if isinstance(left, Const) and isinstance(right, Const):
            return self._folded(left.value * right.value)
        return self.make(ir.Product, left, right)

    def divide(self, left: Node, right: Node) -> Node:
        if isinstance(left, Const) and isinstance(right, Const) and right.value:
            return self._folded(Fraction(left.value, right.value))
        return self.make(ir.Quotient, left, right)

    def modulo(self, left: Node, right: Node) -> Node:
        if isinstance(left, Const) and isinstance(right, Const) and right.value:
            return self._folded(left.value % right.value)
        return self.make(ir.Modulo, left, right)

    def scale(self, term: Node, factor: Exact) -> Node:
        """`term` times a constant. A third divides by 3, since no float is a third."""
        if factor.denominator > 2**53:
            return self.multiply(self.const(factor), term)
        if factor.numerator != 1:
            term = self.multiply(self.const(factor.numerator), term)
        if factor.denominator != 1:
            term = self.divide(term, self.const(factor.denominator))
        return term

    def absolute(self, term: Node) -> Node:
        if isinstance(term, Const):
            return self.const(max(term.value, -term.value))
        return self.make(ir.Abs, term)

    def minimum(self, terms: Sequence[Node]) -> Node:
        if (values := _values_of(terms)) is not None:
            return self.const(min(values))
        return self.make(ir.Min, tuple(terms))

    def maximum(self, terms: Sequence[Node]) -> Node:
        if (values := _values_of(terms)) is not None:
            return self.const(max(values))
        return self.make(ir.Max, tuple(terms))

    def norm(self, terms: Sequence[Node]) -> Node:
        values = _values_of(terms)
        if values is None:
            return self.make(ir.Norm, tuple(terms))
        square = sum(value * value for value in values)
        root = Fraction(math.isqrt(square.numerator), math.isqrt(square.denominator))
        if root * root == square:
            return self._folded(root)
        return self._folded(exact(math.hypot(*values)))

    def _folded(self, value: Exact) -> Const:
        if not -LARGEST <= value <= LARGEST:
            raise RuleError("a number in it is too large.")
        if value.denominator.bit_length() > MAX_DENOMINATOR_BITS:
            value = exact(float(value))
        return self.const(value)

    def rebuilt(self, node: Node, args: Sequence[Node]) -> Node:
        """`node` with other nodes in place of its `args`, folded where they allow it."""
        match node:
            case Const() | ir.Atom() | ir.GivenValue() | ir.NumberOutput() | ir.ClassValue() | ir.StepIndex():
                return node
            case ir.GivenTruth():
                return node
            case ir.Not():
                return self.negate(args[0])
            case ir.And():
                return self.conjoin(args)
            case ir.Or():
                return self.disjoin(args)
            case ir.Implies():
                return self.implies(args[0], args[1])
            case ir.Iff():
                return self.make(ir.Iff, args[0], args[1])
            case ir.Mean():
                return self.mean(args)
            case ir.Count():
                return self.count(zip(node.weights, args, strict=True), node.least, node.most)
            case ir.GivenCount():
                operands = tuple(args[: len(node.operands)])
                return self.make(ir.GivenCount, operands, node.weights, node.least, node.most)
            case ir.InTable():
                return self.make(ir.InTable, tuple(args), node.relation)
            case ir.Path():
                return self.make(ir.Path, tuple(args), node.graph)
            case ir.Matches():
                return self.make(ir.Matches, tuple(args), node.automaton)
            case ir.Compare():
                return self.compare(node.order, args[0], args[1])
            case ir.Near():
                return self.make(ir.Near, node.order, node.bare, args[0], args[1])
            case ir.Always() | ir.Sometime() | ir.Average() | ir.Total() | ir.Probability() | ir.TruthValue():
                return self.make(type(node), args[0])
            case ir.Shifted():
                return self.make(ir.Shifted, args[0], node.offset)
            case ir.CountLimit():
                return self.make(ir.CountLimit, args[0], node.mark, node.unit, node.offset)
            case ir.Sum():
                return self.add(args, node.signs)
            case ir.Product():
                return self.multiply(args[0], args[1])
            case ir.Quotient():
                return self.divide(args[0], args[1])
            case ir.Modulo():
                return self.modulo(args[0], args[1])
            case ir.Abs():
                return self.absolute(args[0])
            case ir.Min():
                return self.minimum(args)
            case ir.Max():
                return self.maximum(args)
            case ir.Norm():
                return self.norm(args)
            case _:
                assert_never(node)


def _values_of(terms: Sequence[Node]) -> list[Exact] | None:
    """The terms' values, if all are constants."""
    values = []
    for term in terms:
        if not isinstance(term, Const):
            return None
        values.append(term.value)
    return values
