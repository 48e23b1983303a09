"""What the language's functions, arithmetic and comparisons do with operands that are already grounded.

A new function goes into `FUNCTIONS` and `Operations.call`.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from logicnet.language import ast, dates, ir
from logicnet.language.all_different import LARGE_CLASS
from logicnet.language.arithmetic import Arithmetic
from logicnet.language.ast import Expr
from logicnet.language.class_values import MIRRORED, ClassValues, Mark
from logicnet.language.derived import SECONDS_PER_DAY
from logicnet.language.ir import FALSE, TRUE, Const, Node
from logicnet.language.layout import Layout
from logicnet.language.node_store import NodeStore
from logicnet.language.scope import (
    NO_VALUE,
    UNBOUND,
    BareWord,
    Bindings,
    ClassRef,
    Dated,
    EachStep,
    Item,
    LastPosition,
    Meaning,
    Misuse,
    Names,
    NoValue,
    StepVariable,
    Tupled,
    WordGiven,
    not_a_value,
    require_current,
    spelling,
    whole_number,
)
from logicnet.language.typed_givens import TypedGivens
from logicnet.language.value_set import ValueSet

COUNTS: dict[str, Mark] = {"at_most": "<=", "at_least": ">=", "exactly": "="}
FUNCTIONS = (*COUNTS, "mean", "all", "any", "sum", "count", "abs", "min", "max", "norm", "p")
MAX_FACTORS = 100
_MARKS: dict[str, Mark] = {mark: mark for mark in MIRRORED}


class Operations:
    """Each method takes the expression that it serves, to name it in an error."""

    def __init__(self, layout: Layout, nodes: NodeStore, names: Names) -> None:
        self.layout = layout
        self.nodes = nodes
        self.names = names
        self.arithmetic = Arithmetic(nodes, layout)
        self.typed = TypedGivens(names, self.arithmetic)
        self.equalities_wait = False  # whether the rule at hand needs `resolve_equalities`

    # Types.

    def as_truth(self, item: Meaning, expr: Expr) -> Node:
        if isinstance(item, ir.Truth):
            return item
        if isinstance(item, Const) and item in (TRUE, FALSE):
            return item
        if isinstance(item, ir.GivenValue):
            return self.nodes.make(ir.GivenTruth, item)
        if isinstance(item, NoValue):
            return FALSE
        if isinstance(item, ClassRef | WordGiven):
            declaration = item.declaration
            shown = expr if isinstance(expr, ast.NameExpr) else declaration.name
            if not declaration.values:
                raise Misuse(expr, f'"{declaration.name}" is a text, so test it, as in contains({shown}, "word").')
            kind = "class" if isinstance(item, ClassRef) else "category"
            example = f"{shown} = {declaration.values[0]}"
            raise Misuse(expr, f'"{declaration.name}" is a {kind}, so compare it with a value: "{example}".')
        if isinstance(item, Dated):
            raise Misuse(expr, f'"{expr}" is a date where a truth is needed. Compare it with {dates.EXAMPLE}.')
        if isinstance(item, list | EachStep | Tupled):
            raise Misuse(expr, f'"{expr}" stands for several things. Give an index, or use all, any or a count.')
        raise Misuse(expr, f'"{expr}" is a number where a truth is needed. Compare it with something.')

    def as_number(self, item: Meaning, expr: Expr, bindings: Bindings) -> Node | NoValue:
        if isinstance(item, (ir.Node, NoValue)):
            return item
        if isinstance(item, StepVariable):
            require_current(expr, item, bindings)
            return self.nodes.add([self.nodes.make(ir.StepIndex), self.nodes.const(item.offset)])
        if isinstance(item, LastPosition):
            if not self.layout.sequence:
                raise Misuse(expr, '"last" is not declared. Without a sequence, it can only be the index of an array.')
            return self.nodes.add([self.nodes.make(ir.Total, TRUE), self.nodes.const(item.offset - 1)])
        if isinstance(item, Dated):
            raise Misuse(expr, f'"{expr}" uses a date as a number. Take one date from another for the days between.')
        if isinstance(item, WordGiven):
            if not self.is_numeric_class(item):
                raise Misuse(expr, f'"{item.declaration.name}" is a {item.declaration.type}, and not a number.')
            return item.value or NO_VALUE
        if isinstance(item, ClassRef):
            if not self.is_numeric_class(item):
                raise Misuse(expr, f'the values of "{item.declaration.name}" are names, so it is not a number.')
            if item.output is None:
                return NO_VALUE
            return self.nodes.make(ir.ClassValue, item.output, item.place)
        raise Misuse(expr, f'"{expr}" is not a single number. Give an index, or use sum(...).')

    def at_each_step(self, item: Item, expr: Expr) -> EachStep:
        """An item of a generator that runs over the sequence."""
        if self.is_numeric_class(item):
            item = self.as_number(item, expr, UNBOUND)
        if isinstance(item, ir.Node):
            return EachStep(item)
        return EachStep(self.as_truth(item, expr))

    def is_numeric_class(self, item: Meaning) -> bool:
        """Whether the item is a class or a category of whole numbers."""
        return isinstance(item, ClassRef | WordGiven) and bool(self._values(item).numbers)

    def _values(self, choice: ClassRef | WordGiven) -> ClassValues:
        return self.arithmetic.class_values(choice.declaration.values)

    # Functions.

    def call(self, function: str, items: list[Item], expr: Expr, bindings: Bindings) -> Item:
        nodes = self.nodes
        if function in ("min", "max") and items and all(isinstance(item, Dated) for item in items):
            return Dated(self.as_number(self.call(function, dates.as_days(items), expr, bindings), expr, bindings))
        if function in COUNTS:
            return self._count(function, items, expr, bindings)
        if function in ("abs", "p") and len(items) != 1 or function in ("min", "max") and not items:
            raise Misuse(expr, f"{function} cannot take {len(items)} operands.")
        match function:
            case "all":
                return nodes.conjoin(self._truths(items, ir.Always, expr))
            case "any":
                return nodes.disjoin(self._truths(items, ir.Sometime, expr))
            case "mean":
                return nodes.mean(self._truths(items, ir.Average, expr))
            case "count":
                return nodes.add(self._truths(items, ir.Total, expr))
            case "p" if items[0] is NO_VALUE:
                return NO_VALUE
            case "p":
                return nodes.make(ir.Probability, self.as_truth(items[0], expr))
            case "sum":
                totals = [nodes.make(ir.Total, item.node) if isinstance(item, EachStep) else item for item in items]
                return nodes.add(_with_values([self.as_number(item, expr, bindings) for item in totals]))
        terms = _with_values([self.as_number(item, expr, bindings) for item in items])
        if len(terms) < len(items):
            return NO_VALUE
        if seconds := dates.in_seconds(terms, nodes):
            return nodes.scale(self._of_numbers(function, seconds), Fraction(1, SECONDS_PER_DAY))
        return self._of_numbers(function, terms)

    def _of_numbers(self, function: str, terms: list[Node]) -> Node:
        nodes = self.nodes
        if function == "abs":
            return nodes.absolute(terms[0])
        return {"min": nodes.minimum, "max": nodes.maximum, "norm": nodes.norm}[function](terms)

    def _truths(self, items: list[Item], over_sequence: type[ir.OverSequence], expr: Expr) -> list[Node]:
        """The items as truths. One that stands for each position becomes an `over_sequence` of it."""
        truths: list[Node] = []
        for item in items:
            if isinstance(item, EachStep):
                truths.append(self.nodes.make(over_sequence, self.as_truth(item.node, expr)))
            else:
                truths.append(self.as_truth(item, expr))
        return truths

    def _count(self, function: str, items: list[Item], expr: Expr, bindings: Bindings) -> Node:
        example = f'as in "{function}(2, a, b, c)"'
        if not items or isinstance(items[0], EachStep):
            raise Misuse(expr, f"{function} takes a number first, {example}.")
        bound = self.as_number(items[0], expr, bindings)
        operands = self._truths(items[1:], ir.Total, expr)
        if isinstance(bound, NoValue):
            return FALSE
        if not isinstance(bound, ir.Number) and whole_number(bound) is None:
            raise Misuse(expr, f"{function} takes a whole number first, {example}.")
        return self.arithmetic.count(COUNTS[function], operands, bound)

    # Arithmetic.

    def sum(self, items: list[Meaning], expr: ast.ArithmeticExpr, bindings: Bindings) -> Item:
        signs = [1, *(1 if mark == "+" else -1 for mark in expr.marks)]
        numbers = [whole_number(item) for item in items]
        if numbers.count(None) == 1:
            at = numbers.index(None)
            variable = items[at]
            if isinstance(variable, StepVariable | LastPosition) and signs[at] > 0:  # `t - 1` is still a position
                offset = sum(sign * (number or 0) for sign, number in zip(signs, numbers, strict=True))
                return replace(variable, offset=variable.offset + offset)
        is_date = dates.is_date_sum(items, signs, expr)
        terms = self._terms(dates.as_days(items), expr, bindings)
        total = self.nodes.add(terms, signs) if len(terms) == len(items) else NO_VALUE
        return Dated(total) if is_date else total

    def product(self, items: list[Meaning], expr: ast.ArithmeticExpr, bindings: Bindings) -> Item:
        terms = self._terms(items, expr, bindings)
        if len(terms) < len(items):
            return NO_VALUE
        if len(terms) > MAX_FACTORS:
            raise Misuse(expr, f"a product may have at most {MAX_FACTORS} factors.")
        result = terms[0]
        for mark, term, written in zip(expr.marks, terms[1:], expr.operands[1:], strict=True):
            if mark == "*":
                result = self.nodes.multiply(result, term)
            elif term is not FALSE and mark == "%":
                result = self.nodes.modulo(result, term)
            elif term is not FALSE:
                result = self.nodes.divide(result, term)
            elif _is_fixed_number(written):
                raise Misuse(written, "it divides by zero.")
            else:
                return NO_VALUE
        return result

    def negative(self, item: Meaning, expr: ast.MinusExpr, bindings: Bindings) -> Item:
        term = self.as_number(item, expr.operand, bindings)
        if isinstance(term, NoValue):
            return NO_VALUE
        return self.nodes.add([term], [-1])

    def _terms(self, items: Sequence[Meaning], expr: ast.ArithmeticExpr, bindings: Bindings) -> list[Node]:
        """Those operands that have a value, as numbers."""
        pairs = zip(items, expr.operands, strict=True)
        return _with_values([self.as_number(item, written, bindings) for item, written in pairs])

    # Comparisons.

    def compare(self, written: str, left: Meaning, right: Meaning, expr: Expr, bindings: Bindings) -> Node:
        if written == "!=":
            return self.nodes.negate(self.compare("=", left, right, expr, bindings))
        mark = _MARKS[written]
        if isinstance(left, Tupled) or isinstance(right, Tupled):
            return self._compare_tuples(mark, left, right, expr, bindings)
        if mark == "=" and isinstance(left, BareWord) and isinstance(right, BareWord):
            # A variable that runs over class values may be compared with one of them.
            first = ast.children(expr)[0]
            words = {left.expr.name, right.expr.name}
            bound = isinstance(first, ast.NameExpr) and first.name in bindings.variables
            if words.isdisjoint(self.layout.declared):
                if bound or isinstance(first, ast.TupleExpr | ast.ItemExpr) or left.expr.quoted:
                    return self.nodes.const(int(len(words) == 1))
                self.names.resolved(left, ": text")  # says that it is not declared
        choice = self._class_of(left)
        if choice is None and (choice := self._class_of(right)) is not None:
            left, right = right, left
            mark = MIRRORED[mark]
        names_its_value = choice is not None and spelling(right) in self._values(choice).positions
        if not names_its_value and (test := self.typed.compare(mark, left, right, expr)) is not None:
            return test
        if mark == "=" and choice is not None and (test := self._waiting_equality(choice, right)) is not None:
            return test
        if choice is not None and (test := self._compare_class(mark, choice, right, expr)) is not None:
            return test
        self.typed.refuse_word_against_number(left, right)
        sides = _with_values([self.as_number(self.names.resolved(side), expr, bindings) for side in (left, right)])
        if len(sides) < 2:
            return FALSE
        return self.arithmetic.compare(mark, sides[0], sides[1])

    def _compare_tuples(self, mark: Mark, left: Meaning, right: Meaning, expr: Expr, bindings: Bindings) -> Node:
        if mark != "=":
            raise Misuse(expr, 'tuples can be compared only by "=", "!=" and "in".')
        if not (isinstance(left, Tupled) and isinstance(right, Tupled)) or len(left.items) != len(right.items):
            raise Misuse(expr, "a tuple can equal only a tuple of the same length.")
        pairs = zip(left.items, right.items, strict=True)
        return self.nodes.conjoin([self.compare("=", mine, theirs, expr, bindings) for mine, theirs in pairs])

    def _waiting_equality(self, choice: ClassRef, other: Meaning) -> Node | None:
        """In a hard rule, the equality of two large classes of one declaration, left for `resolve_equalities`."""
        values = choice.declaration.values
        if len(values) < LARGE_CLASS or self.arithmetic.graded.soft or (second := self._class_of(other)) is None:
            return None
        if second.declaration.values is not values or choice.place is not None:
            return None
        if choice.output is None or second.output is None or choice.output == second.output:
            return None
        self.equalities_wait = True
        left, right = (self.nodes.make(ir.ClassValue, output, None) for output in (choice.output, second.output))
        return self.nodes.make(ir.Compare, "=", left, right)

    def class_within(self, choice: ClassRef, first: int, last: int) -> Node:
        """Whether a class of whole numbers lies from `first` to `last`."""
        return self._atom(choice, self._values(choice).within(first, last))

    def _atom(self, choice: ClassRef, values: ValueSet) -> Node:
        if choice.output is None:
            return FALSE
        return self.nodes.atom(choice.output, values, choice.place)

    def _class_of(self, item: Meaning) -> ClassRef | None:
        if isinstance(item, BareWord):
            declaration = self.layout.declared.get(item.expr.name)
            if declaration is not None and declaration.kind == "class":
                item = self.names.resolved(item)
        return item if isinstance(item, ClassRef) else None

    def _compare_class(self, mark: Mark, choice: ClassRef, other: Meaning, expr: Expr) -> Node | None:
        """A class against one of its values or against a class of names. None if numbers are compared."""
        values = self._values(choice)
        word = spelling(other)
        if word is not None and word in values.positions:
            return self._atom(choice, values.compared_to_position(mark, values.positions[word]))
        if not values.numbers and (second := self._class_of(other)) is not None:
            return self._compare_classes(mark, choice, second, expr)
        if values.numbers and word is None:
            return None

        # `n = 4` is taken for a slip if 4 is no value of n. `n = i + 1` is merely false.
        sides = ast.children(expr)
        literal = isinstance(other, Const) and mark == "=" and any(isinstance(side, ast.NumberExpr) for side in sides)
        undeclared = isinstance(other, BareWord) and word not in self.layout.declared
        if values.numbers and not literal and not undeclared:
            return None
        raise not_a_value(
            word or str(sides[-1]), choice.declaration, other.expr if isinstance(other, BareWord) else expr
        )

    def _compare_classes(self, mark: Mark, left: ClassRef, right: ClassRef, expr: Expr) -> Node:
        mine = self._values(left)
        theirs = self._values(right).positions
        self.nodes.spend(len(theirs))
        shared = [word for word in theirs if word in mine.positions]
        if not shared or (mark != "=" and theirs != mine.positions):
            raise Misuse(expr, f'"{left.declaration.name}" and "{right.declaration.name}" have different values.')
        cases = []
        for word in shared:
            given_right = self._atom(right, ValueSet.of([theirs[word]]))
            then_left = self._atom(left, mine.compared_to_position(mark, mine.positions[word]))
            cases.append(self.nodes.conjoin([given_right, then_left]))
        return self.nodes.disjoin(cases)


def _with_values(terms: Sequence[Node | NoValue]) -> list[Node]:
    return [term for term in terms if not isinstance(term, NoValue)]


def _is_fixed_number(divisor: Expr) -> bool:
    """Whether a divisor that came to zero is plain arithmetic, and so a slip. Dividing by a false truth is none."""
    return all(
        isinstance(part, ast.NumberExpr | ast.ArithmeticExpr | ast.MinusExpr)
        or (isinstance(part, ast.NameExpr) and not part.indices)
        for part in ast.subexpressions(divisor)
    )
