"""The text of one formula to a `Formula`."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lark import Token, Tree

from logicnet.errors import RuleError, listing
from logicnet.language import lark_utils
from logicnet.stl.ast import (
    BARE,
    SECONDS,
    SPANS,
    STEPS,
    UNBOUNDED,
    UNIT_SPELLINGS,
    Bound,
    Calculation,
    Duration,
    Expression,
    check_interval,
)
from logicnet.stl.formula import Formula

GRAMMAR = Path(__file__).with_name("stl.lark")
MAX_CHARACTERS = 1_000_000
MAX_PARTS = 1_000_000  # after definitions are written out, each of which can double the size
# The numbers of arguments that each function takes.
FUNCTIONS = {"abs": [1], "sqrt": [1], "exp": [1], "ln": [1], "pow": [2], "rate": [1], "diff": [1, 2], "mean": [2]}
# The two-sided operators, loosest first.
PRECEDENCE = ("iff", "implies", "or", "xor", "and", "since", "unless", "until")
RTAMT_PRECEDENCE = ("xor", "iff", "implies", "or", "and", "since", "unless", "until")
_ALIASES = {
    "g": "always", "□": "always", "f": "eventually", "◇": "eventually", "h": "historically", "o": "once",
    "u": "until", "w": "unless", "weak_until": "unless", "s": "since",
    "x": "next", "y": "prev", "sx": "s_next", "sy": "s_prev",
    "conjunction": "and", "disjunction": "or", "negation": "not", "=": "==", "!=": "!==",
}  # fmt: skip
_ARITHMETIC = ("number", "call", "arithmetic", "negative", "positive")


def parse(text: str) -> Formula:
    """Read a formula.

    Args:
        text: The formula. From the tightest, its operators bind in the order: arithmetic, comparisons, prefix
            operators, until, and, xor, or, ->, <->.

    Raises:
        RuleError: With the line and the column of a fault.

    >>> parse("G[0,50] x - y + 1 > 0")
    parse('always[0,50](x - y + 1 > 0)')
    """
    check_text(text)
    try:
        return FormulaReader().formula(parse_tree(text))
    except RuleError:
        # RTAMT names its output, as in "out = always(...)".
        named = re.match(r"\s*[^\W\d]\w*\s*=(?![=>])", text)
        if not named:
            raise
    return FormulaReader().formula(parse_tree(blanked(named[0]) + text[named.end() :]))


def check_text(text: str) -> None:
    """Refuse what is not text, or is past the limit on length."""
    if not isinstance(text, str):
        raise RuleError(f"A formula should be text; got {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise RuleError(f"The formula has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}.")


def blanked(text: str) -> str:
    """Spaces in place of the text, which keep the lines and columns of later errors right."""
    return re.sub(r"\S", " ", text)


def parse_tree(text: str) -> Any:
    """Lark's tree of one formula or expression."""
    return lark_utils.parse_tree(GRAMMAR, text, chain="common__arithmetic").children[0]


class FormulaReader:
    """Turns Lark's trees into formulas.

    Attributes:
        rtamt: Whether to read as RTAMT does, with its precedence, and with bare bounds in seconds.
        definitions: What each defined name stands for: a formula, an expression or a duration.
        used: The defined names that have been read.
    """

    def __init__(self, rtamt: bool = False) -> None:
        self.rtamt = rtamt
        self.definitions: dict[str, Formula | Expression | Duration] = {}
        self.used: set[str] = set()
        self._extents: dict[str, tuple[int, int]] = {}  # each definition's depth and number of parts
        self._deepest = 0
        self._parts = 0

    def define(self, name: str, tree: Any) -> None:
        """Let `name` stand for a formula or an expression from now on."""
        parts_before = self._parts
        self._deepest = 0
        is_formula_name = _kind(tree) == "name" and isinstance(self.definitions.get(_name(tree)), Formula)
        if _kind(tree) in (*_ARITHMETIC, "name") and not is_formula_name:
            self.definitions[name] = self._expression(tree, 0)
        else:
            self.definitions[name] = self.formula(tree)
        self._extents[name] = (self._deepest, self._parts - parts_before)

    def formula(self, tree: Any, depth: int = 0) -> Formula:
        """The formula that a tree spells."""
        depth = self._deeper(tree, depth)
        kind = _kind(tree)
        if kind == "chain":
            return self._chain(tree.children[::2], tree.children[1::2], depth - 1)
        if kind == "predicate":
            return self._comparison(tree, depth)
        if kind == "between":
            return self._between(tree, depth)
        if kind == "within":
            subject, least, most = (self._expression(child, depth) for child in tree.children)
            return Formula("and", (Formula(">=", (subject, least)), Formula("<=", (subject, most))))
        if kind == "membership":
            subject, *members = (self._expression(child, depth) for child in tree.children)
            cases = tuple(Formula("==", (subject, member)) for member in members)
            return cases[0] if len(cases) == 1 else Formula("or", cases)
        if kind == "name":
            return as_formula(self._named(tree, depth))
        if kind in _ARITHMETIC:
            return as_formula(self._expression(tree, depth))
        return self._prefixed(tree, depth)

    def _comparison(self, tree: Any, depth: int) -> Formula:
        left, token, right, *units = tree.children
        op = lark_utils.COMPARISONS.get(token, str(token))
        unit = _number(units[0]) if units else 1.0
        if not unit:
            raise _error(units[0], 'the number after "per" divides the robustness, so it cannot be 0.')
        sides = (self._expression(left, depth), self._expression(right, depth))
        return Formula(_ALIASES.get(op, op), sides, unit=unit)

    def _between(self, tree: Any, depth: int) -> Formula:
        """`a <= x <= b`, as in mathematics."""
        first, second = (lark_utils.COMPARISONS.get(token, str(token)) for token in tree.children[1::2])
        if first[0] not in "<>" or first[0] != second[0]:
            raise _error(tree.children[3], "two comparisons in a row should point one way, as in 2 <= x <= 8.")
        left, middle, right = (self._expression(child, depth) for child in tree.children[::2])
        return Formula("and", (Formula(first, (left, middle)), Formula(second, (middle, right))))

    def _prefixed(self, tree: Any, depth: int) -> Formula:
        op = _operator(tree)
        parts = [child for child in tree.children if isinstance(child, Tree)]
        extras = {part.data: part for part in parts if part.data in ("interval", "weights")}
        operands = tuple(self.formula(part, depth) for part in parts if part.data not in extras)
        if op in STEPS and extras:
            raise _error(tree, f"{op} looks one sample away, and takes no interval or weights.")
        interval = self._interval(extras.get("interval"))
        if "weights" not in extras:
            return Formula(op, operands, interval)
        return Formula(op, operands, interval, _weights(extras["weights"], op, len(operands), interval))

    def _chain(self, operands: Sequence[Any], connectives: Sequence[Any], depth: int) -> Formula:
        """Group operands by splitting them at the loosest connective between them."""
        if not connectives:
            return self.formula(operands[0], depth)
        ops = [_operator(connective) for connective in connectives]
        op = min(ops, key=(RTAMT_PRECEDENCE if self.rtamt else PRECEDENCE).index)
        if op in SPANS and len(ops) > 1 and not self.rtamt:
            raise _error(operands[1], f"tools differ on whether this belongs to {ops[0]} or {ops[1]}. Add brackets.")
        cuts = [index for index, other in enumerate(ops) if other == op]
        levels = 1 if op in ("and", "or") else len(cuts)
        depth = self._deeper(operands[0], depth + levels - 1)
        firsts = [0] + [cut + 1 for cut in cuts]
        lasts = [*cuts, len(connectives)]
        parts = [
            self._chain(operands[first : last + 1], connectives[first:last], depth)
            for first, last in zip(firsts, lasts, strict=True)
        ]
        if op in ("and", "or"):
            return Formula(op, tuple(parts))
        if op == "implies" and not self.rtamt:
            whole = parts[-1]
            for part in reversed(parts[:-1]):
                whole = Formula(op, (part, whole))
            return whole
        whole = parts[0]
        for cut, part in zip(cuts, parts[1:], strict=True):
            written = next(connectives[cut].find_data("interval"), None)
            whole = Formula(op, (whole, part), self._interval(written))
        return whole

    def _named(self, tree: Any, depth: int) -> Formula | Expression:
        """What a name stands for: its definition, or else itself."""
        name = _name(tree)
        if name not in self.definitions:
            return name
        definition = self.definitions[name]
        if isinstance(definition, Duration):
            raise _error(tree, f'"{name}" is a time, which can only bound an interval.')
        self.used.add(name)
        levels, parts = self._extents[name]
        self._parts += parts
        self._deeper(tree, depth + levels - 1)
        return definition

    def _expression(self, tree: Any, depth: int) -> Expression:
        depth = self._deeper(tree, depth)
        match _kind(tree), tree.children:
            case "number", [token]:
                return _number(token)
            case "name", _:
                value = self._named(tree, depth)
                if not isinstance(value, Formula):
                    return value
            case "positive", [_, operand]:
                return self._expression(operand, depth)
            case "negative", [_, operand]:
                inner = self._expression(operand, depth)
                if isinstance(inner, float):
                    return -inner
                return Calculation("negative", (inner,))
            case "arithmetic", [left, op, right]:
                sides = (self._expression(left, depth), self._expression(right, depth))
                return Calculation(lark_utils.OPERATORS.get(op, str(op)), sides)
            case "call", [name, *arguments]:
                return self._call(name, arguments, depth)
        raise _error(tree, "expected a number or a signal here, and found a formula.")

    def _call(self, token: Token, arguments: Sequence[Any], depth: int) -> Calculation:
        name = token.lower()
        if name not in FUNCTIONS:
            raise _error(token, f'"{token}" is not an operator or a function. Functions: {listing(FUNCTIONS)}.')
        if len(arguments) not in FUNCTIONS[name]:
            counts = " or ".join(map(str, FUNCTIONS[name]))
            raise _error(token, f"{token} takes {counts} arguments; got {len(arguments)}.")
        operands = tuple(self._expression(argument, depth) for argument in arguments)
        if name in ("diff", "mean") and len(operands) == 2:
            count = operands[1]
            if not (isinstance(count, float) and count >= 1 and count.is_integer()):
                raise _error(arguments[1], f"the second argument of {name} is a whole number of samples, from 1.")
        return Calculation(name, operands)

    def _interval(self, tree: Any) -> tuple[Bound, Bound]:
        if tree is None:
            return UNBOUNDED
        start, end = (self._bound(bound.children) for bound in tree.children)
        # As in RTAMT, one unit serves both ends: [1, 5ms].
        unit = next((bound.unit for bound in (end, start) if isinstance(bound, Duration)), None)
        if unit is None and self.rtamt:
            unit = "s"
        if unit and isinstance(start, float) and start:
            start = Duration(start, unit)
        if unit and isinstance(end, float) and end < math.inf:
            end = Duration(end, unit)
        try:
            check_interval(start, end)
        except RuleError as error:
            raise _error(tree, str(error)) from None
        for bound in (start, end):
            if isinstance(bound, float) and bound < math.inf and not bound.is_integer():
                advice = f"For seconds, write {bound}s."
                raise _error(tree, f"a bare bound counts samples, and {bound} is not whole. {advice}")
        return start, end

    def _bound(self, tokens: list[Token]) -> Bound:
        sign = 1
        if tokens[0].type == "MINUS":
            sign = -1
            tokens = tokens[1:]
        first, *units = tokens
        amount: Bound
        if first.type == "NUMBER":
            amount = sign * _number(first)
        elif first.lower() == "inf":
            amount = math.inf
        else:
            amount = self._named_bound(first)
        if not units:
            return amount
        unit = UNIT_SPELLINGS.get(units[0], str(units[0]))
        if unit not in SECONDS:
            raise _error(units[0], f'"{units[0]}" is not a unit of time. The units are {listing(SECONDS)}.')
        if not isinstance(amount, float) or amount == math.inf:
            raise _error(first, f'only a number or a constant takes a unit, and "{first}" is neither.')
        return Duration(amount, unit)

    def _named_bound(self, token: Token) -> Bound:
        name = lark_utils.unquote(token)
        if name not in self.definitions:
            return name
        self.used.add(name)
        value = self.definitions[name]
        if not isinstance(value, float | Duration):
            raise _error(token, f'"{name}" bounds an interval, so it should be a plain number or a time.')
        return value

    def _deeper(self, tree: Tree, depth: int) -> int:
        if depth >= lark_utils.MAX_DEPTH:
            raise _error(tree, f"the formula is nested more than {lark_utils.MAX_DEPTH} deep.")
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise _error(tree, f"with its definitions written out, the text has more than {MAX_PARTS:,} parts.")
        self._deepest = max(self._deepest, depth + 1)
        return depth + 1


def as_formula(value: Formula | Expression) -> Formula:
    """What a value means where a formula is expected: a number is true when it is above 0."""
    if isinstance(value, Formula):
        return value
    if not isinstance(value, str):
        return Formula(">", (value, 0.0))
    if value.lower() in ("true", "false"):
        return Formula(value.lower())
    return Formula(BARE, (value,))


def _error(node: Tree | Token, message: str) -> RuleError:
    while isinstance(node, Tree):
        node = node.children[0]
    return lark_utils.error_at(node.line, node.column, message)


def _kind(tree: Tree) -> str:
    return tree.data.removeprefix("common__")


def _operator(tree: Tree) -> str:
    """The operator's usual name, from its token or else from the grammar's rule."""
    word = next((child.lower() for child in tree.children if isinstance(child, Token)), _kind(tree))
    return _ALIASES.get(word, word)


def _name(tree: Any) -> str:
    first, *fields = tree.children
    if first.type == "SINGLE_QUOTED":
        return first[1:-1]
    return lark_utils.unquote(first) + "".join(fields)


def _number(token: Token) -> float:
    if math.isinf(float(token)):
        raise _error(token, f"{token[:20]} is too large a number.")
    return float(token)


def _weights(tree: Any, op: str, operands: int, interval: tuple[Bound, Bound]) -> tuple[float, ...] | str:
    start, end = interval
    if op in ("and", "or"):
        count = operands
        each = "operand"
    elif isinstance(start, float) and isinstance(end, float) and end < math.inf:
        count = int(end - start) + 1
        each = "time point"
    else:
        raise _error(tree, f"{op} with weights needs an interval of whole samples, such as [0,2].")
    if tree.children[0].type != "NUMBER":
        return lark_utils.unquote(tree.children[0])
    weights = tuple(map(_number, tree.children))
    if len(weights) != count:
        raise _error(tree, f"{op} needs {count} weights, one for each {each}; got {len(weights)}.")
    return weights
