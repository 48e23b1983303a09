"""The distribution of an expression, such as a sum of digits: the marginals of one more class that must equal it."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from logicnet.errors import RuleError
from logicnet.language import ast, ir
from logicnet.language.ast import Declaration, Document, Expr, Rule, RuleTable
from logicnet.language.grounder import ground_expression
from logicnet.language.layout import Layout
from logicnet.language.missing_values import MissingValues
from logicnet.language.node_store import NodeStore
from logicnet.language.scope import ClassRef
from logicnet.teachers.exact import Teacher
from logicnet.tensors.batch import Batch
from logicnet.tensors.givens import Given, Givens
from logicnet.tensors.inputs import TensorLike
from logicnet.tensors.plain import UNKNOWN

MOST_VALUES = 2_500  # the tables that compile the equation grow with the square of this
VALUE = "the value asked for"  # the name of the added class
EACH_VALUE = "each of its values"  # a variable that no user's expression binds


class Distribution(NamedTuple):
    """The result of `Rules.distribution`.

    Attributes:
        values: The numbers that the expression may come to, rising: a tensor [values]. For a class of names, a list.
        probs: The probability of each, [*batch, values]. They fall short of one by the chance of having no value.
    """

    values: Any
    probs: Tensor


class _Multiples(NamedTuple):
    """The multiples of `unit` from `low` to `high`, among which are all the values of some term."""

    low: Fraction
    high: Fraction
    unit: Fraction


_TRUTH = _Multiples(Fraction(0), Fraction(1), Fraction(1))


def with_value(document: Document, text: str, batch: Batch, given: Given) -> tuple[Document, list[Any]]:
    """The document with a last class that equals the expression, and what each value of that class stands for.

    The class has one more value, its last, which is always allowed. That keeps a row satisfiable where the expression
    has no value, and its weight is the partition function that the others are divided by.
    """
    if not isinstance(text, str):
        raise RuleError(f'value should be the text of an expression, such as "a + b"; got {type(text).__name__}.')
    layout = Layout(document.declarations)  # a new one, since the expression may derive more givens
    expr, meaning = ground_expression(document, layout, text)
    added = ast.NameExpr(VALUE, quoted=True)
    equation: Expr
    if isinstance(meaning, ClassRef):
        meant: list[Any] = list(meaning.declaration.values)
        values = range(len(meant))
        # As a table, the equation compiles in time that follows the values and not their pairs.
        pairs = RuleTable(VALUE, (VALUE, EACH_VALUE), tuple((str(at), str(value)) for at, value in enumerate(meant)))
        document = replace(document, tables=(*document.tables, pairs))
        equation = ast.InExpr(ast.TupleExpr((added, expr)), ast.CallExpr("table", (added,)))
    elif isinstance(meaning, ir.Node):
        low, high, unit = _Ranges(layout, batch, given, text).of(meaning)
        unit = unit or Fraction(1)
        if (high - low) / unit >= MOST_VALUES:
            raise RuleError(
                f'"{text}" runs from {float(low):g} to {float(high):g}, and the limit is {MOST_VALUES:,} values.',
                hint="Ask for a part of it, such as one digit. For one value, compare it with a given in a rule.",
            )
        values = range(math.ceil(low / unit), math.floor(high / unit) + 1)
        number = int if unit.denominator == 1 else float
        meant = [number(value * unit) for value in values]
        scaled = _times(expr, unit.denominator)
        equation = _equal(_times(added, unit.numerator), scaled)
        if any(isinstance(node, ir.Total) for node in ir.walk([meaning])):
            # The teacher compares a sum over a sequence only with fixed numbers.
            each = ast.NameExpr(EACH_VALUE)
            case = ast.LogicExpr("->", (_equal(added, each), _equal(_times(each, unit.numerator), scaled)))
            domain = ast.RangeExpr(ast.NumberExpr(values[0]), ast.NumberExpr(values[-1]))
            equation = ast.QuantifierExpr("forall", (ast.Binder((EACH_VALUE,), domain),), case)
    else:
        raise RuleError(f'"{text}" is not one value.', hint='Ask for one entry, or for a count, as in "count(x)".')
    if not isinstance(equation, ast.QuantifierExpr):
        equation = ast.LogicExpr("or", (_equal(added, ast.NumberExpr(values.stop)), equation))
    declarations = (*document.declarations, Declaration("class", VALUE, values=(*values, values.stop)))
    rules = (*document.rules, Rule(equation, VALUE, must_be_decided=True))
    return replace(document, declarations=declarations, rules=rules), meant


def distribution_of(
    values: list[Any], batch: Batch, teacher_with_value: Callable[..., Teacher], given: Given, mask: TensorLike | None
) -> Distribution:
    """The probabilities of the `values`.

    Args:
        values: From `with_value`.
        batch: Under the rules as they were.
        teacher_with_value: `Rules.teacher` of the document from `with_value`.
        given, mask: As the caller passed them.
    """
    logits = functional.pad(batch.logits.to(batch.wide), (0, len(values) + 1))
    known = None
    if batch.known is not None:
        known = functional.pad(batch.known, (0, 1), value=UNKNOWN).reshape(*batch.grid, len(batch.layout.outputs) + 1)
    extended = teacher_with_value(logits, given, mask, known, batch.strength, batch.weights)
    shares = extended.marginals[..., -len(values) - 1 :]
    if batch.layout.sequence:
        shares = shares[..., 0, :]
    probs = shares[..., :-1] / shares[..., -1:]
    if not extended.exact:  # an estimate may add up to more than one
        probs = probs / probs.sum(-1, keepdim=True).clamp(min=1)
    if any(isinstance(value, str) for value in values):
        return Distribution(values, batch.result(probs))
    return Distribution(batch.at_home(torch.tensor(values, device=batch.device)), batch.result(probs))


def _equal(left: Expr, right: Expr) -> Expr:
    return ast.CompareExpr((left, right), ("=",))


def _times(expr: Expr, factor: int) -> Expr:
    return expr if factor == 1 else ast.ArithmeticExpr((ast.NumberExpr(factor), expr), ("*",))


def _common_unit(*numbers: Fraction) -> Fraction:
    denominator = math.lcm(*(number.denominator for number in numbers))
    return Fraction(math.gcd(*(int(number * denominator) for number in numbers)), denominator)


def _spanning(*numbers: int | Fraction) -> _Multiples:
    fractions = list(map(Fraction, numbers))
    return _Multiples(min(fractions), max(fractions), _common_unit(*fractions))


def _product(left: _Multiples, right: _Multiples) -> _Multiples:
    corners = [one * other for one in (left.low, left.high) for other in (right.low, right.high)]
    return _Multiples(min(corners), max(corners), left.unit * right.unit)


def _sum(terms: list[_Multiples]) -> _Multiples:
    lows, highs, units = zip(*terms, strict=True)
    return _Multiples(Fraction(sum(lows)), Fraction(sum(highs)), _common_unit(*units))


class _Ranges:
    """Interval arithmetic on ground terms. The batch has the range of each given, and the length of a sequence."""

    def __init__(self, layout: Layout, batch: Batch, given: Given, text: str) -> None:
        self._layout = layout
        self._batch = batch
        self._givens = Givens(layout.visible, [], []).read(batch, given, intervals=True).values.detach()
        self._missing_flags = MissingValues(layout, NodeStore()).flags
        self._text = text
        self._found: dict[ir.Node, _Multiples] = {}

    def of(self, node: ir.Node) -> _Multiples:
        if node not in self._found:
            self._found[node] = self._new(node)
        return self._found[node]

    def _new(self, node: ir.Node) -> _Multiples:
        match node:
            case ir.Const():
                return _spanning(node.value)
            case ir.ClassValue():
                return _spanning(*map(int, self._layout.outputs[node.output].values))
            case ir.GivenValue():
                return self._of_given(node.slot)
            case ir.StepIndex():
                return _spanning(0, 1, self._batch.length)
            case ir.Total():
                return _product(self.of(node.operand), _spanning(0, 1, self._batch.length))
            case ir.Sum():
                pairs = zip(node.args, node.signs, strict=True)
                return _sum([_product(self.of(arg), _spanning(sign)) for arg, sign in pairs])
            case ir.Mean():
                return _product(_sum(list(map(self.of, node.args))), _spanning(Fraction(1, len(node.args))))
            case ir.Product():
                return _product(self.of(node.left), self.of(node.right))
            case ir.Quotient(right=ir.Const(value=divisor)) if divisor:
                return _product(self.of(node.left), _spanning(1 / Fraction(divisor)))
            case ir.Modulo():
                low, high, unit = self.of(node.right)
                unit = _common_unit(unit, self.of(node.left).unit)
                return _Multiples(min(low + unit, Fraction(0)), max(high - unit, Fraction(0)), unit)
            case ir.Abs():
                low, high, unit = self.of(node.operand)
                return _Multiples(max(low, -high, Fraction(0)), max(-low, high), unit)
            case ir.Min() | ir.Max():
                lows, highs, units = zip(*map(self.of, node.args), strict=True)
                pick = min if isinstance(node, ir.Min) else max
                return _Multiples(pick(lows), pick(highs), _common_unit(*units))
            case _ if not isinstance(node, ir.Number) and not node.uses & ir.FRACTION:
                return _TRUTH
        raise self._uneven()

    def _of_given(self, slot: int) -> _Multiples:
        column = self._givens[..., slot].double()
        is_missing = self._givens[..., self._missing_flags.get(slot, [])].bool().any(-1)
        column = column[~(column.isnan() | is_missing)]
        if column.frac().any():  # which an infinity has too
            raise self._uneven()
        if not len(column):
            return _TRUTH
        return _Multiples(Fraction(column.min().item()), Fraction(column.max().item()), Fraction(1))

    def _uneven(self) -> RuleError:
        return RuleError(
            f'The values of "{self._text}" cannot be listed, since they are not evenly spaced.',
            hint=f'Ask about a comparison, as in "{self._text} <= 2".',
        )
