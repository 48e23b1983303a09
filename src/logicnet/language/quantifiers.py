"""Binding the variables of quantifiers and generators."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from logicnet.errors import did_you_mean
from logicnet.language import ast
from logicnet.language.ast import Binder, Expr
from logicnet.language.ir import FALSE, TRUE, Atom, Const, Node, NumberOutput
from logicnet.language.node_store import MAX_STEPS
from logicnet.language.operations import Operations
from logicnet.language.scope import (
    BareWord,
    Bindings,
    ClassRef,
    EachStep,
    Item,
    LinkEnd,
    Meaning,
    Misuse,
    Position,
    Tupled,
    indexed_axis,
)

Binding = ast.QuantifierExpr | ast.GeneratorExpr


class ExpressionGrounder(Protocol):
    """The grounder, as its parts see it."""

    def index(self, expr: Expr, bindings: Bindings) -> Meaning: ...

    def operand(self, expr: Expr, bindings: Bindings) -> Meaning: ...

    def items(self, exprs: Sequence[Expr], bindings: Bindings) -> list[Item]: ...

    def members(self, domain: Expr, bindings: Bindings) -> list[Item]: ...

    def truth(self, expr: Expr, bindings: Bindings) -> Node: ...


class Quantifiers:
    """Runs over the values of binders. A variable that runs over the sequence or a link stays symbolic."""

    def __init__(self, grounder: ExpressionGrounder, operations: Operations) -> None:
        self.grounder = grounder
        self.operations = operations
        self.layout = operations.layout
        self.nodes = operations.nodes
        self._links = [declaration.name for declaration in self.layout.of_kind("link")]

    def leading(self, expr: ast.QuantifierExpr, bindings: Bindings) -> Iterator[Bindings]:
        """Each binding of a `forall` that starts a rule, which alone may run over a link."""
        binders = []
        for binder in expr.binders:
            if _runs_over_a_link(binder):
                bindings = self._bind_link(binder, bindings)
            else:
                binders.append(binder)
        for bound in self._bind(binders, expr, bindings):
            if bound.clock != bindings.clock and (bindings.clock or bindings.link):
                raise Misuse(expr, "it runs over two free positions. Use an offset such as t-1, a count, or a link.")
            yield bound

    def generate(
        self, expr: Binding, bindings: Bindings, at_each_step: Callable[[Item, Expr], EachStep] | None = None
    ) -> list[Item]:
        """The body's items for each binding that passes the filter.

        Args:
            at_each_step: Takes the place of the method of `Operations`, for a caller that reads other types.
        """
        items: list[Item] = []
        for bound in self._bind(expr.binders, expr, bindings):
            passes = self.passes(expr.condition, bound)
            if passes is FALSE:
                continue
            found = self.grounder.items([expr.body], bound)
            if passes is not TRUE:
                found = [self._filtered(expr, passes, item) for item in found]
            if bound.clock == bindings.clock:
                items += found
                continue
            for item in found:
                if isinstance(item, EachStep) or bound.link is not None:
                    raise Misuse(expr.body, "it runs over two free positions.")
                items.append((at_each_step or self.operations.at_each_step)(item, expr.body))
        return items

    def passes(self, test: Expr | None, bindings: Bindings) -> Node:
        """The truth of the filter after an `if`."""
        if test is None:
            return TRUE
        if not all(isinstance(item, Const | Position) for item in bindings.variables.values()):
            test = self._by_identity(test, bindings)
        return self.grounder.truth(test, bindings)

    def _by_identity(self, test: Expr, bindings: Bindings) -> Expr:
        """In `forall u, v in {a, b, c} if u != v`, the filter asks which outputs they are, and not their values."""
        if isinstance(test, ast.LogicExpr | ast.NotExpr):
            return ast.map_children(test, lambda part: self._by_identity(part, bindings))
        if not isinstance(test, ast.CompareExpr) or len(test.operands) != 2:
            return test
        names = [side for side in test.operands if isinstance(side, ast.NameExpr) and not side.indices]
        if len(names) < 2 or all(bindings.variable(name) is None for name in names):
            return test
        left, right = (self._declared(self.grounder.operand(name, bindings)) for name in names)
        if left is None or type(left) is not type(right):
            return test
        if test.marks[0] not in ("=", "!="):
            raise Misuse(test, f'"{test}" would compare their values. For each pair once, run over indices.')
        is_true = (left == right) == (test.marks[0] == "=")
        return replace(test, operands=(ast.NumberExpr(int(is_true)), ast.NumberExpr(1)), marks=("=",))

    def _declared(self, item: Meaning) -> Meaning | None:
        """The single output that the item stands for, if it does."""
        if isinstance(item, BareWord) and item.expr.name in self.layout.declared:
            item = self.operations.names.resolved(item)
        return item if isinstance(item, Atom | NumberOutput | ClassRef) else None

    def _filtered(self, expr: Binding, passes: Node, item: Item) -> Node:
        """The body of a quantifier, under a filter that depends on the row."""
        if isinstance(expr, ast.GeneratorExpr):
            message = 'in a generator, the test after "if" may use only fixed numbers. Join others with "and".'
            raise Misuse(expr.condition or expr, message)
        truth = self.operations.as_truth(item, expr.body)
        if expr.quantifier == "forall":
            return self.nodes.implies(passes, truth)
        return self.nodes.conjoin([passes, truth])

    def _bind_link(self, pair: Binder, bindings: Bindings) -> Bindings:
        assert isinstance(pair.domain, ast.NameExpr)
        if bindings.link or len(pair.names) != 2 or pair.domain.name not in self._links:
            hint = did_you_mean(pair.domain.name, self._links)
            raise Misuse(pair, f'a rule runs over the pairs of one link, declared as "link name".{hint}')
        ends = {name: LinkEnd(side) for side, name in enumerate(pair.names)}
        return Bindings({**bindings.variables, **ends}, bindings.clock, pair.domain.name)

    def _bind(self, binders: Sequence[Binder], expr: Binding, bindings: Bindings) -> list[Bindings]:
        """Every combination of values for the binders."""
        combinations = [bindings]
        names = set(bindings.variables)
        for at, binder in enumerate(binders):
            if _runs_over_a_link(binder):
                raise Misuse(binder, "the pairs of a link are bound by the forall that starts a rule.")
            for name in binder.names:
                if name in names:
                    raise Misuse(binder, f'"{name}" is bound twice.')
                names.add(name)
            domain = self._domain(binder, binders[at:], expr)
            if domain is None:
                if combinations and combinations[0].clock != bindings.clock:
                    raise Misuse(binder, "it runs over two free positions. Use an offset such as t-1, or a link.")
                combinations = [bound.with_clock(binder.names[0]) for bound in combinations]
                continue
            if isinstance(domain, ast.SetExpr):
                listed = sum(isinstance(item, ast.NameExpr | ast.NumberExpr | ast.TupleExpr) for item in domain.items)
                if listed * len(combinations) > MAX_STEPS:  # refused before the combinations fill the memory
                    self.nodes.spend(listed * len(combinations))
            members = [self.grounder.members(domain, bound) for bound in combinations]
            pairs = zip(combinations, members, strict=True)
            combinations = [_bound(binder, member, bound) for bound, some in pairs for member in some]
        self.nodes.spend(len(combinations))
        return combinations

    def _domain(self, binder: Binder, onward: Sequence[Binder], expr: Binding) -> Expr | None:
        """What a binder runs over; None for the sequence. `onward` holds it and the binders after it."""
        if binder.domain is not None:
            return binder.domain
        name = binder.names[0]
        size = indexed_axis(name, expr.body, self.layout)
        if size is None and expr.condition is not None:
            size = indexed_axis(name, expr.condition, self.layout)
        if size == 0:
            return None
        for later in onward:  # "forall i, j in 0..3" gives both the same range
            if later.domain is not None and len(later.names) == 1:
                return later.domain
        if size is not None:
            return ast.RangeExpr(ast.NumberExpr(0), ast.NumberExpr(size - 1))
        if self.layout.sequence:
            return None
        raise Misuse(binder, f'"{name}" needs a range, as in "{name} in 0..3".')


def _runs_over_a_link(binder: Binder) -> bool:
    """With the definitions spelled out, a name that holds tuples can only be a link."""
    return len(binder.names) > 1 and isinstance(binder.domain, ast.NameExpr)


def _bound(binder: Binder, member: Item, bindings: Bindings) -> Bindings:
    if len(binder.names) == 1:
        return bindings.binding(binder.names[0], member)
    if not isinstance(member, Tupled) or len(member.items) != len(binder.names):
        raise Misuse(binder, f"({', '.join(binder.names)}) runs over tuples of {len(binder.names)} items each.")
    variables = dict(zip(binder.names, member.items, strict=True))
    return Bindings({**bindings.variables, **variables}, bindings.clock, bindings.link)
