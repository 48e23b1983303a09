"""Arithmetic on ground terms, and comparisons of discrete outputs rewritten as logic."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from logicnet.errors import RuleError
from logicnet.language.ir import CONTINUOUS, DISCRETE, FALSE, NUMERIC, TRUE, Node, Nodes
from logicnet.language.layout import Layout

ORDERS = {"<": operator.lt, "<=": operator.le, "=": operator.eq}
MAX_CASES = 2_000  # values that a sum of outputs may take where it is compared with a given
_FOLD: dict[str, Callable[..., Any]] = {"*": operator.mul, "/": operator.truediv, "abs": abs, "norm": math.hypot}
_FOLD |= {"min": lambda *values: min(values), "max": lambda *values: max(values)}


def exact(value: float | Fraction) -> Fraction:
    """A literal as the decimal that was typed, so that 0.1 + 0.2 is 0.3."""
    return Fraction(repr(value)) if isinstance(value, float) else Fraction(value)


class Arithmetic:
    """Builds terms and comparisons for one layout."""

    def __init__(self, nodes: Nodes, layout: Layout) -> None:
        self.nodes, self.layout = nodes, layout

    def apply(self, op: str, args: Sequence[Node], data: Any = None) -> Node:
        """A "sum" (with `data` its signs), "*", "/", "abs", "min", "max" or "norm", folded where it is constant."""
        if op == "/" and args[1] is FALSE:
            raise RuleError("it divides by zero.")
        if any(arg.op != "const" for arg in args):
            return self.nodes.make(op, tuple(args), data)
        values = [arg.data if type(arg.data) is int and op != "/" else exact(arg.data) for arg in args]
        value = sum(map(operator.mul, data, values)) if op == "sum" else _FOLD[op](*values)
        if abs(value) > 1e300:
            raise RuleError("a number in it is too large.")
        return self.nodes.const(int(value) if value == int(value) else float(value))

    def member(self, output: int, positions: Sequence[int], place: Any) -> Node:
        return self.nodes.make("is", (), (output, tuple(sorted(set(positions))), place)) if positions else FALSE

    def compare(self, mark: str, left: Node, right: Node) -> Node:
        """`left mark right`. Only givens, numbers and probabilities stay inside a "compare" node."""
        nodes = self.nodes
        nodes.spend(1)
        if mark == "!=":
            return nodes.negate(self.compare("=", left, right))
        if mark in (">", ">="):
            return self.compare(mark.replace(">", "<"), right, left)
        if left.op == right.op == "const":
            return nodes.const(int(ORDERS[mark](left.data, right.data)))
        uses = left.uses | right.uses
        if uses & CONTINUOUS or not uses & DISCRETE:
            return nodes.make("compare", (self._spelled(left), self._spelled(right)), mark)
        unknowns = list(dict.fromkeys(_unknowns(left) + _unknowns(right)))
        if len(unknowns) > 2 or any(unknown.op == "total" for unknown in unknowns):
            weights: dict[Node, Fraction] = defaultdict(Fraction)
            if self._collect(left, Fraction(1), weights) and self._collect(right, Fraction(-1), weights):
                return self._linear(mark, weights)
        if len(unknowns) > 20:
            raise RuleError("it compares a term that is not linear in more than 20 outputs.")
        return self._by_cases(mark, left, right, unknowns[0])

    def _cases(self, value: Node) -> list[tuple[int, Node]]:
        """Each number that a class can stand for, with the atom that says so."""
        output, place = value.data
        return [(int(v), self.member(output, [i], place)) for i, v in enumerate(self.layout.outputs[output].values)]

    def _spelled(self, term: Node) -> Node:
        """`term` with each class value written as a sum over its cases."""
        if term.op == "value":
            products = [self.apply("*", [self.nodes.const(number), atom]) for number, atom in self._cases(term)]
            return self.apply("sum", products, (1,) * len(products))
        if term.op not in NUMERIC or not term.uses & DISCRETE:
            return term
        return self.nodes.make(term.op, tuple(map(self._spelled, term.args)), term.data)

    def _by_cases(self, mark: str, left: Node, right: Node, unknown: Node) -> Node:
        def outcome(number: int) -> Node:
            sides = (self._replace(side, unknown, self.nodes.const(number)) for side in (left, right))
            return self.compare(mark, *sides)

        if unknown.op == "total":
            raise RuleError("a sum over the sequence can only be compared linearly with a fixed number.")
        if unknown.op != "value":
            branches = [(unknown, outcome(1)), (self.nodes.negate(unknown), outcome(0))]
        else:
            output, place = unknown.data
            outcomes = defaultdict(list)
            for position, number in enumerate(self.layout.outputs[output].values):
                outcomes[outcome(int(number))].append(position)
            branches = [(self.member(output, positions, place), then) for then, positions in outcomes.items()]
        return self.nodes.join("or", [self.nodes.join("and", branch) for branch in branches])

    def _replace(self, term: Node, old: Node, new: Node) -> Node:
        self.nodes.spend(1)
        if term is old or term.op not in NUMERIC or not term.args or term.op == "total":
            return new if term is old else term
        return self.apply(term.op, [self._replace(arg, old, new) for arg in term.args], term.data)

    def _collect(self, term: Node, scale: Fraction, weights: dict[Node, Fraction]) -> bool:
        """Add `scale` x `term` to a weighted sum; False if it is not linear in the outputs."""
        if term.op == "const":
            weights[TRUE] += scale * exact(term.data)
        elif term.op == "value":
            for number, atom in self._cases(term):
                weights[atom] += scale * number
        elif term.op == "sum":
            return all(self._collect(a, scale * sign, weights) for a, sign in zip(term.args, term.data, strict=True))
        elif term.op in ("*", "/") and term.args[1].op == "const":
            return self._collect(term.args[0], _FOLD[term.op](scale, exact(term.args[1].data)), weights)
        elif term.op == "*" and term.args[0].op == "const":
            return self._collect(term.args[1], scale * exact(term.args[0].data), weights)
        elif term.op in NUMERIC and term.op != "total" and term.uses & DISCRETE:
            return False
        else:
            weights[term] += scale
        return True

    def _linear(self, mark: str, weights: dict[Node, Fraction]) -> Node:
        """`sum of weights (mark) 0` as a count with whole positive weights."""
        nodes = self.nodes
        offset = weights.pop(TRUE, Fraction(0))
        known = {term: weight for term, weight in weights.items() if not term.uses & DISCRETE}
        weights = {term: weight for term, weight in weights.items() if weight and term not in known}
        if weights and all(weight < 0 for weight in weights.values()):
            sign, weights = -1, {term: -weight for term, weight in weights.items()}
        else:
            sign = 1
        unit = Fraction(math.gcd(*(w.numerator for w in weights.values())) or 1)
        unit /= math.lcm(*(w.denominator for w in weights.values()))
        terms = [(int(abs(w) / unit), term if w > 0 else nodes.negate(term)) for term, w in weights.items()]
        offset += sign * sum(weight for weight in weights.values() if weight < 0)
        if any(term.op == "total" and (weight < 0 or known) for term, weight in weights.items()):
            raise RuleError("a sum over the sequence can only be compared linearly with a fixed number.")
        if not known:
            bound = -offset / (sign * unit)
            if mark == "=":
                return nodes.count(terms, math.ceil(bound), math.floor(bound))
            if sign > 0:
                return nodes.count(terms, most=math.floor(bound) if mark == "<=" else math.ceil(bound) - 1)
            return nodes.count(terms, least=math.ceil(bound) if mark == "<=" else math.floor(bound) + 1)
        reach = sum(weight for weight, _ in terms)
        if reach > MAX_CASES:
            raise RuleError(f"a sum that is compared with a given may take at most {MAX_CASES:,} values.")
        scaled = [self.apply("*", [nodes.const(float(-weight)), term]) for term, weight in known.items()]
        limit = self.apply("sum", scaled, (1,) * len(scaled))
        nodes.spend(reach * len(terms))
        tests = [self.compare(mark, nodes.const(float(sign * unit * k + offset)), limit) for k in range(reach + 1)]
        return nodes.join("and", [nodes.implies(nodes.count(terms, k, k), test) for k, test in enumerate(tests)])


def _unknowns(term: Node) -> list[Node]:
    """The class values, truths and totals in a term that depend on outputs."""
    if not term.uses & DISCRETE:
        return []
    if term.op in ("value", "total") or term.op not in NUMERIC:
        return [term]
    return [unknown for arg in term.args for unknown in _unknowns(arg)]
