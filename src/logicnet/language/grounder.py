"""The syntax tree to groundings: names are resolved, types are checked and quantifiers are spelled out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import assert_never

from logicnet.errors import RuleError, did_you_mean
from logicnet.language import ast, ir
from logicnet.language.all_different import resolve_equalities
from logicnet.language.allocation import collector_paused
from logicnet.language.ast import Document, Expr, Rule
from logicnet.language.expansion import Expander
from logicnet.language.ir import FALSE, TRUE, Grounding, Node
from logicnet.language.lark_utils import RuleTextError, error_at
from logicnet.language.layout import Layout
from logicnet.language.lists import Lists
from logicnet.language.node_store import MAX_STEPS, NodeStore, exact
from logicnet.language.operations import FUNCTIONS as OPERATIONS
from logicnet.language.operations import Operations
from logicnet.language.outside_array import explain_outside
from logicnet.language.parser import parse_expression
from logicnet.language.quantifiers import Quantifiers
from logicnet.language.relations import RELATIONS, RelationGrounder, is_table
from logicnet.language.scope import (
    UNBOUND,
    BareWord,
    Bindings,
    ClassRef,
    Dated,
    Item,
    Meaning,
    Misuse,
    Names,
    OutsideArray,
    OutsideList,
    Tupled,
    WordGiven,
    is_word,
    whole_number,
)
from logicnet.language.typed_givens import GIVEN_FUNCTIONS
from logicnet.language.value_set import ValueSet

FUNCTIONS = (*OPERATIONS, *GIVEN_FUNCTIONS, *RELATIONS)
MAX_TITLE = 80  # characters of a rule that a message quotes


def ground(document: Document, layout: Layout) -> list[Grounding]:
    """The groundings of every rule, less those that are plainly true. It adds the derived givens to `layout`.

    >>> from logicnet.language.parser import parse
    >>> document = parse("label x[3]; forall i in 0..1: x[i] -> x[i + 1]")
    >>> [grounding.outputs for grounding in ground(document, Layout(document.declarations))]
    [(0, 1), (1, 2)]
    """
    with collector_paused():
        return Grounder(document, layout).ground()


def ground_decided(document: Document, layout: Layout) -> list[Grounding]:
    """For each grounding that reads what may be missing, one that holds unless a missing value leaves it undecided."""
    with collector_paused():
        return Grounder(document, layout).ground(decided=True)


def ground_expression(document: Document, layout: Layout, text: str) -> tuple[Expr, Meaning]:
    """One expression, such as the name of a definition, and what it stands for among these rules.

    >>> from logicnet.language.parser import parse
    >>> document = parse("class a, b: 0..9; let total = a + b")
    >>> ground_expression(document, Layout(document.declarations), "total")[1]
    Sum((1, 1), ClassValue(0, None), ClassValue(1, None))
    """
    expr = parse_expression(text)
    grounder = Grounder(document, layout)
    rule = Rule(expr)
    grounder.refuse_too_large([rule])
    with grounder.errors_in(rule) as body:
        return expr, grounder.meaning(body, UNBOUND)


class Grounder:
    """Walks the syntax tree. What functions, arithmetic and comparisons do with their operands is in `Operations`."""

    def __init__(self, document: Document, layout: Layout) -> None:
        self.document = document
        self.layout = layout
        self.nodes = NodeStore()
        self.expander = Expander(document.definitions)
        self.names = Names(layout, self.nodes, self.expander.definitions)
        self.operations = Operations(layout, self.nodes, self.names)
        self.quantifiers = Quantifiers(self, self.operations)
        self.relations = RelationGrounder(self, self.operations, self.quantifiers, document.tables)
        self.lists = Lists(self)
        self.graded = self.operations.arithmetic.graded
        for definition in document.definitions:
            if definition.name in layout.declared:
                raise error_at(definition.line, definition.column, f'"{definition.name}" is both declared and defined.')

    def ground(self, decided: bool = False) -> list[Grounding]:
        """What `ground` gives, or with `decided` what `ground_decided` does."""
        groundings: list[Grounding] = []
        names: set[str | None] = set()
        self.refuse_too_large(self.document.rules)
        for index, rule in enumerate(self.document.rules):
            with self.errors_in(rule) as body:
                if rule.name is not None and rule.name in names:
                    raise RuleError("an earlier rule has the same name.")
                names.add(rule.name)
                groundings += self._with_missing_values(self._ground_rule(index, rule, body), decided)
        return groundings

    def refuse_too_large(self, rules: Sequence[Rule]) -> None:
        """Definitions that each use the last one twice are refused before any is spelled out."""
        if not self.expander.definitions:
            return
        size = 0
        for rule in rules:
            size += self.expander.size(rule.body)
            if size > MAX_STEPS:
                limit = "which is the limit for all rules together"
                raise _in_rule(RuleError(f"its definitions come to more than {MAX_STEPS:,} terms, {limit}."), rule)

    @contextmanager
    def errors_in(self, rule: Rule) -> Iterator[Expr]:
        """Give the rule's body with its definitions spelled out, and add the rule to any error inside the block."""
        body = rule.body
        try:
            body = self.expander.expanded(body)
            yield body
        except OutsideArray as fault:
            raise _in_rule(explain_outside(fault, body, self.layout, self.meaning), rule) from None
        except RuleError as error:
            raise _in_rule(error, rule) from None

    def _ground_rule(self, index: int, rule: Rule, body: Expr) -> list[Grounding]:
        self.graded.soft = rule.weight is not None
        self.operations.equalities_wait = False
        groundings = list(self._instances(index, body, UNBOUND, ()))
        if self.operations.equalities_wait:
            return resolve_equalities(groundings, self.layout, self.nodes)
        return groundings

    def _with_missing_values(self, groundings: list[Grounding], decided: bool) -> list[Grounding]:
        missing = self.operations.typed.missing
        if not missing.flags:
            return [] if decided else groundings
        bounded = []
        for grounding in groundings:
            low, high, _ = missing.bounds(grounding.node)
            if not decided:
                must_be_decided = self.document.rules[grounding.rule].must_be_decided
                bounded.append(replace(grounding, node=low if must_be_decided else high))
            elif low is not high:
                bounded.append(replace(grounding, node=self.nodes.implies(high, low)))
        return [grounding for grounding in bounded if grounding.node is not TRUE]

    def _instances(self, rule: int, expr: Expr, bindings: Bindings, tests: tuple[Expr, ...]) -> Iterator[Grounding]:
        """One grounding for each binding of the leading `forall`s. `tests` are their filters that are not fixed."""
        if not isinstance(expr, ast.QuantifierExpr) or expr.quantifier != "forall":
            self.graded.crisp_givens.clear()
            node = self.truth(expr, bindings)
            if tests:
                filters = [self.quantifiers.passes(test, bindings) for test in tests]
                node = self.nodes.implies(self.nodes.conjoin(filters), node)
            if node is not TRUE:
                crisp_givens = frozenset(self.graded.crisp_givens)
                yield Grounding(rule, node, bindings.clock is not None, bindings.link, crisp_givens)
            return
        for bound in self.quantifiers.leading(expr, bindings):
            passes = self.quantifiers.passes(expr.condition, bound)
            if passes is TRUE or expr.condition is None:
                yield from self._instances(rule, expr.body, bound, tests)
            elif passes is not FALSE:
                yield from self._instances(rule, expr.body, bound, (*tests, expr.condition))

    # Expressions.

    def meaning(self, expr: Expr, bindings: Bindings) -> Meaning:
        self.nodes.spend(1)
        match expr:
            case ast.NameExpr():
                variable = bindings.variable(expr)
                if variable is not None and not expr.indices:
                    return self.names.resolved(variable)
                if isinstance(variable, Tupled):
                    return self.names.resolved(self.lists.part_of(variable, expr, bindings))
                indices = [self.index(index, bindings) for index in expr.indices]
                return self.names.look_up(expr, indices, bindings)
            case ast.LogicExpr():
                return self._logic(expr, bindings)
            case ast.NumberExpr():
                return self.nodes.const(exact(expr.value))
            case ast.NotExpr():
                return self.nodes.negate(self.truth(expr.operand, bindings))
            case ast.CompareExpr():
                sides = [self.operand(operand, bindings) for operand in expr.operands]
                steps = zip(expr.marks, sides, sides[1:], strict=False)
                return self.nodes.conjoin([self.operations.compare(*step, expr, bindings) for step in steps])
            case ast.InExpr():
                return self._membership(expr, bindings)
            case ast.ArithmeticExpr():
                operands = [self.meaning(operand, bindings) for operand in expr.operands]
                if expr.is_sum:
                    return self.operations.sum(operands, expr, bindings)
                return self.operations.product(operands, expr, bindings)
            case ast.MinusExpr():
                return self.operations.negative(self.meaning(expr.operand, bindings), expr, bindings)
            case ast.QuantifierExpr():
                function = "all" if expr.quantifier == "forall" else "any"
                return self.operations.call(function, self.quantifiers.generate(expr, bindings), expr.body, bindings)
            case ast.GeneratorExpr():
                return self.quantifiers.generate(expr, bindings)
            case ast.SetExpr():
                return self.items(expr.items, bindings)
            case ast.TupleExpr():
                return Tupled(tuple(item for part in expr.items for item in self.members(part, bindings)))
            case ast.ItemExpr():
                return self.names.resolved(self.lists.item(expr, bindings))
            case ast.RangeExpr():
                first, last = self._ends(expr, bindings)
                self.nodes.spend(max(last - first, 0))
                return [self.nodes.const(number) for number in range(first, last + 1)]
            case ast.CallExpr():
                return self._call(expr, bindings)
            case _:
                assert_never(expr)

    def index(self, expr: Expr, bindings: Bindings) -> Meaning:
        """Like `meaning`, but a variable with a fixed value, which most indices are, counts as no work."""
        if isinstance(expr, ast.NameExpr) and not expr.indices:
            item = bindings.variable(expr)
            if isinstance(item, ir.Const):
                return item
        return self.meaning(expr, bindings)

    def operand(self, expr: Expr, bindings: Bindings) -> Meaning:
        """Like `meaning`, but a bare name waits to see whether it is compared with a class."""
        if isinstance(expr, ast.NameExpr):
            variable = bindings.variable(expr)
            if not expr.indices:
                return BareWord(expr) if variable is None else variable
            if isinstance(variable, Tupled):
                return self.lists.part_of(variable, expr, bindings)
        if isinstance(expr, ast.ItemExpr):
            return self.lists.item(expr, bindings)
        return self.meaning(expr, bindings)

    def items(self, exprs: Sequence[Expr], bindings: Bindings) -> list[Item]:
        items: list[Item] = []
        for expr in exprs:
            found = self.meaning(expr, bindings)
            if isinstance(found, list):
                items += found
            else:
                items.append(found)
        return items

    def members(self, domain: Expr, bindings: Bindings) -> list[Item]:
        """The items of a range, a set or an array. Bare names are kept as words, which may be class values."""
        if isinstance(domain, ast.SetExpr):
            return [member for item in domain.items for member in self.members(item, bindings)]
        if isinstance(domain, ast.ItemExpr) and isinstance(
            part := self.lists.written_item(domain, bindings), ast.SetExpr
        ):
            return self.members(part, bindings)
        found = self.operand(domain, bindings)
        if isinstance(found, BareWord) and found.expr.name in self.layout.declared:
            declaration = self.layout.declared[found.expr.name]
            if not found.expr.quoted and (declaration.shape or declaration.sequence or declaration.kind == "link"):
                found = self.names.look_up(found.expr, [], bindings)
        return found if isinstance(found, list) else [found]

    def truth(self, expr: Expr, bindings: Bindings) -> Node:
        return self.operations.as_truth(self.meaning(expr, bindings), expr)

    def _call(self, expr: ast.CallExpr, bindings: Bindings) -> Meaning:
        function = expr.function.lower()
        if function in OPERATIONS:
            return self.operations.call(function, self.items(expr.operands, bindings), expr, bindings)
        if function in RELATIONS:
            return self.relations.call(function, expr, bindings)
        if function == "matches" and (test := self.relations.matches(expr, bindings)) is not None:
            return test
        if function in GIVEN_FUNCTIONS:
            subject = self.operand(expr.operands[0], bindings) if expr.operands else []
            words = [word for part in expr.operands[1:] for word in self.members(part, bindings)]
            return self.operations.typed.call(function, subject, words, expr)
        hint = did_you_mean(expr.function, [*FUNCTIONS, *self.expander.definitions])
        if expr.function in self.expander.definitions:
            hint = " It is defined with no parameters."
        raise Misuse(expr, f'"{expr.function}" is not a function.{hint}')

    def _ends(self, expr: ast.RangeExpr, bindings: Bindings) -> tuple[int, int]:
        first = whole_number(self.meaning(expr.first, bindings))
        last = whole_number(self.meaning(expr.last, bindings))
        if first is None or last is None:
            raise Misuse(expr, f'the ends of "{expr}" should be fixed whole numbers.')
        return first, last

    def _logic(self, expr: ast.LogicExpr, bindings: Bindings) -> Node:
        truths: list[Node | None] = []
        fault: Exception | None = None
        for operand in expr.operands:
            try:
                truths.append(self.truth(operand, bindings))
            except (OutsideArray, OutsideList) as outside:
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
                return self._odd(known)
            case "<->":
                return self.nodes.make(ir.Iff, known[0], known[1])
            case _:
                assert_never(expr.connective)

    def _odd(self, truths: list[Node]) -> Node:
        """Whether an odd number of truths hold. Halving keeps a long chain from nesting deep."""
        if len(truths) == 1:
            return truths[0]
        half = (len(truths) + 1) // 2
        return self.nodes.negate(self.nodes.make(ir.Iff, self._odd(truths[:half]), self._odd(truths[half:])))

    def _membership(self, expr: ast.InExpr, bindings: Bindings) -> Node:
        subject = self.operand(expr.subject, bindings)
        if isinstance(subject, Tupled) or is_table(expr.domain):
            return self.relations.among(subject, expr, bindings)
        if isinstance(subject, BareWord) and not is_word(subject, expr.subject, self.layout):
            has_words = any(isinstance(part, ast.NameExpr) for part in ast.children(expr.domain))
            subject = self.names.resolved(subject, ": text" if has_words else "")
        if isinstance(subject, WordGiven) and subject.declaration.type == "text":
            return self.operations.typed.text_among(subject, self.members(expr.domain, bindings), expr)
        domains = expr.domain.items if isinstance(expr.domain, ast.SetExpr) else (expr.domain,)
        is_numeric_class = self.operations.is_numeric_class(subject)
        tests = []
        for domain in domains:
            if isinstance(domain, ast.RangeExpr) and isinstance(subject, Dated):
                between = (domain.first, expr.subject, domain.last)
                tests.append(
                    self.truth(ast.CompareExpr(between, ("<=", "<="), line=expr.line, column=expr.column), bindings)
                )
            elif isinstance(domain, ast.RangeExpr) and is_numeric_class and isinstance(subject, ClassRef):
                tests.append(self.operations.class_within(subject, *self._ends(domain, bindings)))
            else:
                members = self.members(domain, bindings)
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
