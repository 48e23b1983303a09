"""The syntax tree to groundings: names are resolved, types are checked and quantifiers are spelled out."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import assert_never

from logicnet.errors import RuleError, did_you_mean
from logicnet.language import ast, ir
from logicnet.language.all_different import resolve_equalities
from logicnet.language.allocation import collector_paused
from logicnet.language.ast import Binder, Definition, Expr, Rule, RuleTable
from logicnet.language.ir import FALSE, TRUE, Grounding, Node
from logicnet.language.lark_utils import RuleTextError
from logicnet.language.layout import Layout
from logicnet.language.node_store import MAX_STEPS, NodeStore, exact
from logicnet.language.operations import FUNCTIONS, Operations
from logicnet.language.outside_array import explain_outside
from logicnet.language.scope import (
    UNBOUND,
    BareWord,
    Bindings,
    ClassRef,
    EachStep,
    Item,
    LinkEnd,
    Meaning,
    Misuse,
    Names,
    OutsideArray,
    indexed_axis,
    whole_number,
)
from logicnet.language.value_set import ValueSet

MAX_TITLE = 80  # characters of a rule that a message quotes


def ground(
    rules: Sequence[Rule], layout: Layout, definitions: Sequence[Definition] = (), tables: Sequence[RuleTable] = ()
) -> list[Grounding]:
    """The groundings of every rule, less those that are plainly true.

    >>> from logicnet.language.parser import parse
    >>> document = parse("label x[3]; forall i in 0..1: x[i] -> x[i + 1]")
    >>> [grounding.outputs for grounding in ground(document.rules, Layout(document.declarations))]
    [(0, 1), (1, 2)]
    """
    with collector_paused():
        return Grounder(layout).ground(rules)


class Grounder:
    """Walks the syntax tree. What functions, arithmetic and comparisons do with their operands is in `Operations`."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.nodes = NodeStore()
        self.names = Names(layout, self.nodes)
        self.operations = Operations(layout, self.nodes, self.names)
        self.graded = self.operations.arithmetic.graded

    def ground(self, rules: Sequence[Rule]) -> list[Grounding]:
        groundings: list[Grounding] = []
        names: set[str | None] = set()
        for index, rule in enumerate(rules):
            try:
                if rule.name is not None and rule.name in names:
                    raise RuleError("an earlier rule has the same name.")
                names.add(rule.name)
                groundings += self._ground_rule(index, rule)
            except OutsideArray as fault:
                raise _in_rule(explain_outside(fault, rule.body, self.layout, self._meaning), rule) from None
            except RuleError as error:
                raise _in_rule(error, rule) from None
        return groundings

    def _ground_rule(self, index: int, rule: Rule) -> list[Grounding]:
        self.graded.soft = rule.weight is not None
        self.operations.equalities_wait = False
        groundings = list(self._instances(index, rule.body, UNBOUND))
        if self.operations.equalities_wait:
            return resolve_equalities(groundings, self.layout, self.nodes)
        return groundings

    # Variables.

    def _instances(self, rule: int, expr: Expr, bindings: Bindings) -> Iterator[Grounding]:
        """One grounding for each binding of the leading `forall`s."""
        if not isinstance(expr, ast.QuantifierExpr) or expr.quantifier != "forall":
            self.graded.crisp_givens.clear()
            node = self._truth(expr, bindings)
            if node is not TRUE:
                crisp_givens = frozenset(self.graded.crisp_givens)
                yield Grounding(rule, node, bindings.clock is not None, bindings.link, crisp_givens)
            return
        binders = []
        for binder in expr.binders:
            if len(binder.names) == 2:
                bindings = self._bind_link(binder, bindings)
            else:
                binders.append(binder)
        for bound in self._bind(binders, expr.body, bindings):
            if bound.clock != bindings.clock and (bindings.clock or bindings.link):
                raise Misuse(expr, "it runs over two free positions. Use an offset such as t-1, a count, or a link.")
            yield from self._instances(rule, expr.body, bound)

    def _bind_link(self, pair: Binder, bindings: Bindings) -> Bindings:
        links = [declaration.name for declaration in self.layout.of_kind("link")]
        if bindings.link or not isinstance(pair.domain, ast.NameExpr) or pair.domain.name not in links:
            hint = did_you_mean(str(pair.domain), links)
            raise Misuse(pair, f'a rule runs over the pairs of one link, declared as "link name".{hint}')
        ends = {name: LinkEnd(side) for side, name in enumerate(pair.names)}
        return Bindings({**bindings.variables, **ends}, bindings.clock, pair.domain.name)

    def _bind(self, binders: Sequence[Binder], body: Expr, bindings: Bindings) -> list[Bindings]:
        """Every combination of values for the binders. One that runs over the sequence stays symbolic."""
        combinations = [bindings]
        for at, binder in enumerate(binders):
            name = binder.names[0]
            if len(binder.names) == 2:
                raise Misuse(binder, "the pairs of a link are bound by the forall that starts a rule.")
            if name in bindings.variables or any(name in earlier.names for earlier in binders[:at]):
                raise Misuse(binder, f'"{name}" is bound twice.')
            domain = self._domain(binder, binders[at:], body)
            if domain is None:
                if combinations and combinations[0].clock != bindings.clock:
                    raise Misuse(binder, "it runs over two free positions. Use an offset such as t-1, or a link.")
                combinations = [bound.with_clock(name) for bound in combinations]
                continue
            if isinstance(domain, ast.SetExpr):
                listed = sum(isinstance(item, ast.NameExpr | ast.NumberExpr) for item in domain.items)
                if listed * len(combinations) > MAX_STEPS:  # refused before the combinations fill the memory
                    self.nodes.spend(listed * len(combinations))
            members = [self._members(domain, bound) for bound in combinations]
            pairs = zip(combinations, members, strict=True)
            combinations = [bound.binding(name, member) for bound, some in pairs for member in some]
        self.nodes.spend(len(combinations))
        return combinations

    def _domain(self, binder: Binder, onward: Sequence[Binder], body: Expr) -> Expr | None:
        """What a binder runs over; None for the sequence. `onward` holds it and the binders after it."""
        if binder.domain is not None:
            return binder.domain
        name = binder.names[0]
        size = indexed_axis(name, body, self.layout)
        if size == 0:
            return None
        for later in onward:  # "forall i, j in 0..3" gives both the same range
            if later.domain is not None:
                return later.domain
        if size is not None:
            return ast.RangeExpr(ast.NumberExpr(0), ast.NumberExpr(size - 1))
        if self.layout.sequence:
            return None
        raise Misuse(binder, f'"{name}" needs a range, as in "{name} in 0..3".')

    def _members(self, domain: Expr, bindings: Bindings) -> list[Item]:
        """The items of a range, a set or an array. Bare names are kept as words, which may be class values."""
        if isinstance(domain, ast.SetExpr):
            return [member for item in domain.items for member in self._members(item, bindings)]
        found = self._operand(domain, bindings)
        if isinstance(found, BareWord) and found.expr.name in self.layout.declared:
            declared = self._meaning(found.expr, bindings)
            if isinstance(declared, list):
                return declared
        return found if isinstance(found, list) else [found]

    def _generate(self, binders: Sequence[Binder], test: Expr | None, body: Expr, bindings: Bindings) -> list[Item]:
        items: list[Item] = []
        for bound in self._bind(binders, body, bindings):
            if test is not None and not self._passes(test, bound):
                continue
            found = self._items([body], bound)
            if bound.clock == bindings.clock:
                items += found
                continue
            for item in found:
                if isinstance(item, EachStep) or bound.link is not None:
                    raise Misuse(body, "it runs over two free positions.")
                items.append(self.operations.at_each_step(item, body))
        return items

    def _passes(self, test: Expr, bindings: Bindings) -> bool:
        truth = self._truth(test, bindings)
        if truth not in (TRUE, FALSE):
            raise Misuse(test, 'the test after "if" may use only fixed numbers. Join others with "and".')
        return truth is TRUE

    # Expressions.

    def _meaning(self, expr: Expr, bindings: Bindings) -> Meaning:
        self.nodes.spend(1)
        match expr:
            case ast.NameExpr():
                if not expr.indices and expr.name in bindings.variables:
                    return self.operations.resolved(bindings.variables[expr.name])
                indices = [self._index(index, bindings) for index in expr.indices]
                return self.names.look_up(expr, indices, bindings)
            case ast.LogicExpr():
                return self._logic(expr, bindings)
            case ast.NumberExpr():
                return self.nodes.const(exact(expr.value))
            case ast.NotExpr():
                return self.nodes.negate(self._truth(expr.operand, bindings))
            case ast.CompareExpr():
                sides = [self._operand(operand, bindings) for operand in expr.operands]
                steps = zip(expr.marks, sides, sides[1:], strict=False)
                return self.nodes.conjoin([self.operations.compare(*step, expr, bindings) for step in steps])
            case ast.InExpr():
                return self._membership(expr, bindings)
            case ast.ArithmeticExpr():
                operands = [self._meaning(operand, bindings) for operand in expr.operands]
                if expr.is_sum:
                    return self.operations.sum(operands, expr, bindings)
                return self.operations.product(operands, expr, bindings)
            case ast.MinusExpr():
                return self.operations.negative(self._meaning(expr.operand, bindings), expr, bindings)
            case ast.QuantifierExpr():
                items = self._generate(expr.binders, None, expr.body, bindings)
                function = "all" if expr.quantifier == "forall" else "any"
                return self.operations.call(function, items, expr.body, bindings)
            case ast.GeneratorExpr():
                return self._generate(expr.binders, expr.condition, expr.body, bindings)
            case ast.SetExpr():
                return self._items(expr.items, bindings)
            case ast.RangeExpr():
                first, last = self._ends(expr, bindings)
                self.nodes.spend(max(last - first, 0))
                return [self.nodes.const(number) for number in range(first, last + 1)]
            case ast.CallExpr():
                if expr.function.lower() not in FUNCTIONS:
                    hint = did_you_mean(expr.function, FUNCTIONS)
                    raise Misuse(expr, f'"{expr.function}" is not a function.{hint}')
                return self.operations.call(expr.function.lower(), self._items(expr.operands, bindings), expr, bindings)
            case _:
                assert_never(expr)

    def _index(self, expr: Expr, bindings: Bindings) -> Meaning:
        """Like `_meaning`, but a variable with a fixed value, which most indices are, counts as no work."""
        if isinstance(expr, ast.NameExpr) and not expr.indices:
            item = bindings.variables.get(expr.name)
            if isinstance(item, ir.Const):
                return item
        return self._meaning(expr, bindings)

    def _operand(self, expr: Expr, bindings: Bindings) -> Meaning:
        """Like `_meaning`, but a bare name waits to see whether it is compared with a class."""
        if isinstance(expr, ast.NameExpr) and not expr.indices:
            if expr.name in bindings.variables:
                return bindings.variables[expr.name]
            return BareWord(expr)
        return self._meaning(expr, bindings)

    def _items(self, exprs: Sequence[Expr], bindings: Bindings) -> list[Item]:
        items: list[Item] = []
        for expr in exprs:
            found = self._meaning(expr, bindings)
            if isinstance(found, list):
                items += found
            else:
                items.append(found)
        return items

    def _truth(self, expr: Expr, bindings: Bindings) -> Node:
        return self.operations.as_truth(self._meaning(expr, bindings), expr)

    def _ends(self, expr: ast.RangeExpr, bindings: Bindings) -> tuple[int, int]:
        first = whole_number(self._meaning(expr.first, bindings))
        last = whole_number(self._meaning(expr.last, bindings))
        if first is None or last is None:
            raise Misuse(expr, f'the ends of "{expr}" should be fixed whole numbers.')
        return first, last

    def _logic(self, expr: ast.LogicExpr, bindings: Bindings) -> Node:
        truths: list[Node | None] = []
        fault = None
        for operand in expr.operands:
            try:
                truths.append(self._truth(operand, bindings))
            except OutsideArray as outside:
                truths.append(None)
                fault = fault or outside
        known = [truth for truth in truths if truth is not None]
        if fault is not None:
            # In "i > 0 -> x[i - 1]" the index falls off only where it does not matter.
            if expr.connective == "and" and FALSE in known:
                return FALSE
            if expr.connective == "or" and TRUE in known:
                return TRUE
            if expr.connective == "->" and (truths[0] is FALSE or truths[1] is TRUE):
                return TRUE
            raise fault
        match expr.connective:
            case "->":
                return self.nodes.implies(known[0], known[1])
            case "and":
                return self.nodes.conjoin(known)
            case "or":
                return self.nodes.disjoin(known)
            case "xor":
                return reduce(lambda left, right: self.nodes.negate(self.nodes.make(ir.Iff, left, right)), known)
            case "<->":
                return self.nodes.make(ir.Iff, known[0], known[1])
            case _:
                assert_never(expr.connective)

    def _membership(self, expr: ast.InExpr, bindings: Bindings) -> Node:
        subject = self._meaning(expr.subject, bindings)
        domains = expr.domain.items if isinstance(expr.domain, ast.SetExpr) else (expr.domain,)
        tests = []
        for domain in domains:
            if isinstance(domain, ast.RangeExpr) and self.operations.is_numeric_class(subject):
                assert isinstance(subject, ClassRef)
                tests.append(self.operations.class_within(subject, *self._ends(domain, bindings)))
            else:
                members = self._members(domain, bindings)
                tests += [self.operations.compare("=", subject, member, expr, bindings) for member in members]
        tests = [test for test in dict.fromkeys(tests) if test is not FALSE]
        if isinstance(subject, ClassRef) and subject.output is not None:
            read = (subject.output, subject.place)
            own = [test for test in tests if isinstance(test, ir.Atom) and (test.output, test.place) == read]
            if len(own) == len(tests):
                values = ValueSet.of_ranges(bounds for atom in own for bounds in atom.values.ranges)
                return self.nodes.atom(subject.output, values, subject.place)
        return self.nodes.disjoin(tests)


def _in_rule(error: RuleError, rule: Rule) -> RuleError:
    """`error` with its place in the text and its rule."""
    where = error.where if isinstance(error, Misuse) and error.where.line else rule.body
    title = rule.title
    if len(title) > MAX_TITLE:
        title = f"{title[: MAX_TITLE - 3]}..."
    place = f'line {where.line}, column {where.column}: in rule "{title}", '
    return RuleTextError(place, error.cause, hint=error.hint, rules=[rule.title])
