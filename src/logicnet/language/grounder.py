"""The rule tree to groundings: names are resolved, types are checked and quantifiers are spelled out."""

from collections.abc import Iterator, Sequence
from functools import reduce
from math import inf
from typing import Any

from logicnet.errors import RuleError, did_you_mean, listing
from logicnet.language.arithmetic import Arithmetic
from logicnet.language.ast import Expr, Rule
from logicnet.language.ir import FALSE, MAX_STEPS, NUMERIC, TRUE, Grounding, Node, Nodes
from logicnet.language.layout import Layout
from logicnet.language.scope import (
    CLOCK,
    OFF,
    Bindings,
    Choice,
    Each,
    End,
    Misuse,
    Position,
    Word,
    indexed_axis,
    look_up,
    require_current,
)

COUNTS = ("at_most", "at_least", "exactly")
FUNCTIONS = (*COUNTS, "mean", "all", "any", "sum", "count", "abs", "min", "max", "norm", "p")


def ground(rules: Sequence[Rule], layout: Layout) -> list[Grounding]:
    """The groundings of every rule, less those that are plainly true."""
    grounder = _Grounder(layout)
    groundings: list[Grounding] = []
    names: set[str | None] = set()
    for index, rule in enumerate(rules):
        try:
            if rule.name is not None and rule.name in names:
                raise RuleError("an earlier rule has the same name.")
            names.add(rule.name)
            groundings += [g for g in grounder.instances(index, rule.body, {}, None) if g.node is not TRUE]
        except RuleError as error:
            at = error.expr if isinstance(error, Misuse) and error.expr.line else rule.body
            title = rule.title if len(rule.title) <= 80 else f"{rule.title[:77]}..."
            raise RuleError(f'line {at.line}, column {at.column}: in rule "{title}", {error}') from None
    return groundings


class _Grounder:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.nodes = layout, Nodes()
        self.math = Arithmetic(self.nodes, layout)

    def instances(self, rule: int, expr: Expr, bindings: Bindings, link: str | None) -> Iterator[Grounding]:
        """One grounding for each binding of the leading `forall`s."""
        if expr.op != "forall":
            yield Grounding(rule, self.truth(expr, bindings), CLOCK in bindings, link)
            return
        *binders, body = expr.args
        for pair in [binder for binder in binders if len(binder.data) == 2]:
            links = [declaration.name for declaration in self.layout.of_kind("link")]
            if link or pair.args[0].op != "name" or pair.args[0].data not in links:
                hint = did_you_mean(str(pair.args[0]), links)
                raise Misuse(pair, f'a rule runs over the pairs of one link, declared as "link name".{hint}')
            link, bindings = pair.args[0].data, bindings | {name: End(side) for side, name in enumerate(pair.data)}
            binders.remove(pair)
        for bound in self.bind(binders, body, bindings):
            if bound.get(CLOCK) != bindings.get(CLOCK) and (CLOCK in bindings or link):
                raise Misuse(expr, "it runs over two free positions. Use an offset such as t-1, a count, or a link.")
            yield from self.instances(rule, body, bound, link)

    def bind(self, binders: Sequence[Expr], body: Expr, bindings: Bindings) -> list[Bindings]:
        """Every combination of values for the binders. One that runs over the sequence stays symbolic."""
        combinations, outer_clock = [bindings], bindings.get(CLOCK)
        for at, binder in enumerate(binders):
            name = binder.data[0]
            if len(binder.data) == 2:
                raise Misuse(binder, "the pairs of a link are bound by the forall that starts a rule.")
            if name in bindings or any(name in earlier.data for earlier in binders[:at]):
                raise Misuse(binder, f'"{name}" is bound twice.')
            size = None if binder.args else indexed_axis(name, body, self.layout)
            # "forall i, j in 0..3" gives both the same range.
            domain = next((later.args[0] for later in binders[at:] if later.args), None)
            if size == 0 or (domain is None and size is None and self.layout.sequence):
                if combinations and combinations[0].get(CLOCK) != outer_clock:
                    raise Misuse(binder, "it runs over two free positions. Use an offset such as t-1, or a link.")
                combinations = [bound | {name: Position(name), CLOCK: name} for bound in combinations]
                continue
            if domain is None and size is None:
                raise Misuse(binder, f'"{name}" needs a range, as in "{name} in 0..3".')
            domain = domain or Expr("range", (Expr("number", data=0), Expr("number", data=(size or 0) - 1)))
            listed = sum(item.op in ("name", "number") for item in domain.args) if domain.op == "set" else 0
            if listed * len(combinations) > MAX_STEPS:  # refused before the combinations fill the memory
                self.nodes.spend(listed * len(combinations))
            members = [self.members(domain, bound) for bound in combinations]
            combinations = [bound | {name: m} for bound, some in zip(combinations, members, strict=True) for m in some]
        self.nodes.spend(len(combinations))
        return combinations

    def members(self, domain: Expr, bindings: Bindings) -> list[Any]:
        """The items of a range, a set or an array. Bare names are kept as words, which may be class values."""
        if domain.op == "set":
            return [member for item in domain.args for member in self.members(item, bindings)]
        found = self.operand(domain, bindings)
        if isinstance(found, Word) and found.expr.data in self.layout.declared:
            declared = self.value(found.expr, bindings)
            found = declared if isinstance(declared, list) else found
        return found if isinstance(found, list) else [found]

    def operand(self, expr: Expr, bindings: Bindings) -> Any:
        """Like `value`, but a bare name waits to see whether it is compared with a class."""
        if expr.op == "name" and not expr.args:
            return bindings[expr.data] if expr.data in bindings else Word(expr)
        return self.value(expr, bindings)

    def items(self, exprs: Sequence[Expr], bindings: Bindings) -> list[Any]:
        found = [self.value(expr, bindings) for expr in exprs]
        return [item for some in found for item in (some if isinstance(some, list) else [some])]

    def truth(self, expr: Expr, bindings: Bindings) -> Node:
        return self.as_truth(self.value(expr, bindings), expr)

    def as_truth(self, item: Any, expr: Expr) -> Node:
        if isinstance(item, Node):
            if item.op == "given":
                return self.nodes.make("truth", (item,))
            if item.op not in NUMERIC and (item.op != "const" or item in (TRUE, FALSE)):
                return item
        elif item is OFF:
            return FALSE
        elif isinstance(item, Choice):
            example = f"{expr if expr.op == 'name' else item.declaration.name} = {item.declaration.values[0]}"
            raise Misuse(expr, f'"{item.declaration.name}" is a class, so compare it with a value: "{example}".')
        elif isinstance(item, list | Each):
            raise Misuse(expr, f'"{expr}" stands for several things. Give an index, or use all, any or a count.')
        raise Misuse(expr, f'"{expr}" is a number where a truth is needed. Compare it with something.')

    def as_number(self, item: Any, expr: Expr, bindings: Bindings) -> Any:
        """A numeric node, or OFF."""
        if isinstance(item, Position):
            require_current(expr, item, bindings)
            return self.math.apply("sum", [self.nodes.make("position"), self.nodes.const(item.offset)], (1, 1))
        if isinstance(item, Choice):
            if not all(isinstance(value, int) for value in item.declaration.values):
                raise Misuse(expr, f'the values of "{item.declaration.name}" are names, so it is not a number.')
            return OFF if item.output is None else self.nodes.make("value", (), (item.output, item.place))
        if isinstance(item, Node) or item is OFF:
            return item
        raise Misuse(expr, f'"{expr}" is not a single number. Give an index, or use sum(...).')

    def value(self, expr: Expr, bindings: Bindings) -> Any:
        nodes, args = self.nodes, expr.args
        nodes.spend(1)
        match expr.op:
            case "name":
                if expr.data in bindings and not args:
                    return self.resolved(bindings[expr.data])
                return look_up(expr, [self.value(arg, bindings) for arg in args], bindings, self.layout, nodes)
            case "number":
                return nodes.const(int(expr.data) if expr.data == int(expr.data) else expr.data)
            case "not":
                return nodes.negate(self.truth(args[0], bindings))
            case "and" | "or":
                return nodes.join(expr.op, [self.truth(arg, bindings) for arg in args])
            case "implies":
                return nodes.implies(self.truth(args[0], bindings), self.truth(args[1], bindings))
            case "iff":
                return nodes.make("iff", (self.truth(args[0], bindings), self.truth(args[1], bindings)))
            case "compare":
                sides = [self.operand(arg, bindings) for arg in args]
                tests = [self.compare(m, sides[i], sides[i + 1], expr, bindings) for i, m in enumerate(expr.data)]
                return nodes.join("and", tests)
            case "in":
                return self.member(expr, bindings)
            case "sum" | "product" | "negative":
                return self.arithmetic(expr, bindings)
            case "forall" | "exists":
                items = self.generate(args[:-1], None, args[-1], bindings)
                return self.call("all" if expr.op == "forall" else "any", items, args[-1], bindings)
            case "generator":
                return self.generate(args[:-2], args[-2], args[-1], bindings)
            case "set":
                return self.items(args, bindings)
            case "range":
                ends = [self.value(arg, bindings) for arg in args]
                if not all(isinstance(end, Node) and type(end.data) is int for end in ends):
                    raise Misuse(expr, f'the ends of "{expr}" should be fixed whole numbers.')
                nodes.spend(max(ends[1].data - ends[0].data, 0))
                return [nodes.const(number) for number in range(ends[0].data, ends[1].data + 1)]
        if expr.data.lower() not in FUNCTIONS:
            raise Misuse(expr, f'"{expr.data}" is not a function.{did_you_mean(expr.data, FUNCTIONS)}')
        return self.call(expr.data.lower(), self.items(args, bindings), expr, bindings)

    def resolved(self, item: Any) -> Any:
        return self.value(item.expr, {}) if isinstance(item, Word) else item

    def generate(self, binders: Sequence[Expr], test: Expr | None, body: Expr, bindings: Bindings) -> list[Any]:
        items = []
        for bound in self.bind(binders, body, bindings):
            keep = TRUE if test is None else self.truth(test, bound)
            if keep not in (TRUE, FALSE):
                raise Misuse(test or body, 'the test after "if" may use only fixed numbers. Join others with "and".')
            for item in self.items([body], bound) if keep is TRUE else ():
                if bound.get(CLOCK) != bindings.get(CLOCK):
                    if isinstance(item, Each) or any(isinstance(other, End) for other in bound.values()):
                        raise Misuse(body, "it runs over two free positions.")
                    item = Each(item if isinstance(item, Node) else self.as_truth(item, body))
                items.append(item)
        return items

    def call(self, function: str, items: list[Any], expr: Expr, bindings: Bindings) -> Any:
        nodes = self.nodes

        def truths(items: list[Any], over_time: str) -> list[Node]:
            found = [self.as_truth(item.node if isinstance(item, Each) else item, expr) for item in items]
            return [
                nodes.make(over_time, (f,)) if isinstance(i, Each) else f for i, f in zip(items, found, strict=True)
            ]

        if function in ("all", "any"):
            return nodes.join("and" if function == "all" else "or", truths(items, function))
        if function == "mean":
            operands = truths(items, "average")
            return nodes.make("mean", tuple(operands)) if len(operands) > 1 else nodes.join("and", operands)
        if function in COUNTS:
            if not items or (expr.args[0].op == "name" and not isinstance(items[0], Node | Choice)):
                raise Misuse(expr, f'{function} takes a number first, as in "{function}(2, a, b, c)".')
            bound, operands = self.as_number(items[0], expr, bindings), truths(items[1:], "total")
            if bound is not OFF and bound.op == "const" and type(bound.data) is int:
                least, most = (
                    -inf if function == "at_most" else bound.data,
                    inf if function == "at_least" else bound.data,
                )
                return nodes.count([(1, operand) for operand in operands], least, most)
            if bound is OFF or bound.op not in NUMERIC:
                raise Misuse(expr, f'{function} takes a whole number first, as in "{function}(2, a, b, c)".')
            mark = {"at_most": "<=", "at_least": ">=", "exactly": "="}[function]
            return self.math.compare(mark, self.math.apply("sum", operands, (1,) * len(operands)), bound)
        if function in ("abs", "p") and len(items) != 1 or function in ("min", "max") and not items:
            raise Misuse(expr, f"{function} cannot take {len(items)} operands.")
        if function == "p":
            return OFF if items[0] is OFF else nodes.make("p", (self.as_truth(items[0], expr),))
        if function == "count":
            terms = truths(items, "total")
        else:
            summed = [nodes.make("total", (i.node,)) if isinstance(i, Each) and function == "sum" else i for i in items]
            terms = [self.as_number(item, expr, bindings) for item in summed]
        if function in ("sum", "count"):
            terms = [term for term in terms if term is not OFF]
            return self.math.apply("sum", terms, (1,) * len(terms))
        return OFF if OFF in terms else self.math.apply(function, terms)

    def arithmetic(self, expr: Expr, bindings: Bindings) -> Any:
        items = [self.value(arg, bindings) for arg in expr.args]
        signs = (-1,) if expr.op == "negative" else (1, *(-1 if mark == "-" else 1 for mark in expr.data))
        moving = [i for i, item in enumerate(items) if not (isinstance(item, Node) and type(item.data) is int)]
        if expr.op == "sum" and len(moving) == 1 and isinstance(items[moving[0]], Position) and signs[moving[0]] > 0:
            return items[moving[0]].moved(sum(signs[i] * item.data for i, item in enumerate(items) if i != moving[0]))
        terms = [self.as_number(item, arg, bindings) for item, arg in zip(items, expr.args, strict=True)]
        if OFF in terms:
            return OFF
        if expr.op != "product":
            return self.math.apply("sum", terms, signs)
        if len(terms) > 100:
            raise Misuse(expr, "a product may have at most 100 factors.")
        steps = zip(expr.data, terms[1:], strict=True)
        return reduce(lambda left, step: self.math.apply(step[0], [left, step[1]]), steps, terms[0])

    def member(self, expr: Expr, bindings: Bindings) -> Node:
        subject = self.value(expr.args[0], bindings)
        tests = [self.compare("=", subject, item, expr, bindings) for item in self.members(expr.args[1], bindings)]
        tests = [test for test in dict.fromkeys(tests) if test is not FALSE]
        if isinstance(subject, Choice) and subject.output is not None and all(test.op == "is" for test in tests):
            return self.math.member(subject.output, [i for test in tests for i in test.data[1]], subject.place)
        return self.nodes.join("or", tests)

    def compare(self, mark: str, left: Any, right: Any, expr: Expr, bindings: Bindings) -> Node:
        if mark == "!=":
            return self.nodes.negate(self.compare("=", left, right, expr, bindings))
        # A variable that runs over class values may be compared with one of them.
        words = {side.expr.data for side in (left, right) if isinstance(side, Word)} - self.layout.declared.keys()
        free = all(isinstance(side, Word) and side.expr.data in words for side in (left, right))
        if free and mark == "=" and expr.args[0].data in bindings:
            return self.nodes.const(int(len(words) == 1))
        if self.class_of(left) is None and self.class_of(right) is not None:
            left, right, mark = right, left, mark.translate(str.maketrans("<>", "><"))
        choice = self.class_of(left)
        if choice is not None and (test := self.compare_class(mark, choice, right, expr)):
            return test
        sides = [self.as_number(self.resolved(side), expr, bindings) for side in (left, right)]
        return FALSE if OFF in sides else self.math.compare(mark, *sides)

    def class_of(self, item: Any) -> Choice | None:
        if isinstance(item, Word) and getattr(self.layout.declared.get(item.expr.data), "kind", "") == "class":
            item = self.resolved(item)
        return item if isinstance(item, Choice) else None

    def compare_class(self, mark: str, choice: Choice, other: Any, expr: Expr) -> Node | None:
        """A class against one of its values or a class of names, in declared order. None if numbers are compared."""
        name, values = choice.declaration.name, choice.declaration.values
        numeric = all(isinstance(value, int) for value in values)
        spelled = [str(value) for value in values]
        self.nodes.spend(len(values) // 20)

        def matching(position: int) -> Node:
            key = values if numeric else range(len(values))
            order = [(k > key[position]) - (k < key[position]) for k in key] if mark != "=" else []  # type: ignore[operator]
            chosen = [i for i, side in enumerate(order) if "=><"[side] in mark] if order else [position]
            return FALSE if choice.output is None else self.math.member(choice.output, chosen, choice.place)

        constant = isinstance(other, Node) and other.op == "const"
        word = other.expr.data if isinstance(other, Word) else str(other.data) if constant else None
        if word in spelled:
            return matching(spelled.index(word))
        if (second := self.class_of(other)) and not numeric:
            theirs = [str(value) for value in second.declaration.values]
            if not set(theirs) & set(spelled) or (mark != "=" and theirs != spelled):
                raise Misuse(expr, f'"{name}" and "{second.declaration.name}" have different values.')
            if second.output is None:
                return FALSE
            shared = [(i, spelled.index(value)) for i, value in enumerate(theirs) if value in spelled]
            cases = [[self.math.member(second.output, [i], second.place), matching(mine)] for i, mine in shared]
            return self.nodes.join("or", [self.nodes.join("and", case) for case in cases])
        typed = constant and mark == "=" and any(arg.op == "number" for arg in expr.args)
        if not numeric or typed or (isinstance(other, Word) and word not in self.layout.declared):
            at, shown = (other.expr, word) if isinstance(other, Word) else (expr, word or expr.args[-1])
            hint = did_you_mean(str(shown), spelled) or f" Its values are {listing(spelled)}."
            raise Misuse(at, f'"{shown}" is not a value of "{name}".{hint}')
        return None
