"""Text in RTAMT's discrete-time syntax to a `Formula`."""

import math
import re
from pathlib import Path
from typing import Any

from lark import Token, Tree

from logicnet.errors import RuleError, listing
from logicnet.language import lark_utils
from logicnet.stl.formula import (
    SECONDS,
    STEPS,
    UNBOUNDED,
    Arithmetic,
    Bound,
    Duration,
    Expression,
    Formula,
    check_interval,
)

GRAMMAR = Path(__file__).with_name("stl.lark")
MAX_CHARACTERS = 1_000_000
FUNCTIONS = {"abs": 1, "sqrt": 1, "exp": 1, "ln": 1, "pow": 2}
_ALIASES = {
    "g": "always", "□": "always", "f": "eventually", "◇": "eventually", "h": "historically", "o": "once",
    "u": "until", "w": "unless", "weak_until": "unless", "s": "since",
    "x": "next", "y": "prev", "sx": "s_next", "sy": "s_prev",
    "conjunction": "and", "disjunction": "or", "negation": "not", "=": "==", "!=": "!==",
}  # fmt: skip


def parse(text: str) -> Formula:
    """Read a formula. Tightest first: arithmetic, comparison, prefix operators, until, and, xor, or, ->, <->.

    >>> parse("G[0,50] x - y + 1 > 0")
    parse('always[0,50](x - y + 1 > 0)')
    """
    if not isinstance(text, str):
        raise RuleError(f"A formula should be text; got {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise RuleError(f"The formula has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}.")
    try:
        return _formula(lark_utils.parse_tree(GRAMMAR, text).children[0], 0)
    except RuleError:
        # RTAMT names its output, as in "out = always(...)". Blanks keep the columns of later errors right.
        if not (named := re.match(r"\s*[^\W\d]\w*\s*=(?![=>])", text)):
            raise
    unnamed = re.sub(r"\S", " ", named[0]) + text[named.end() :]
    return _formula(lark_utils.parse_tree(GRAMMAR, unnamed).children[0], 0)


def _error(node: Tree | Token, message: str) -> RuleError:
    while isinstance(node, Tree):
        node = node.children[0]
    return lark_utils.error_at(node.line, node.column, message)


def _deeper(tree: Tree, depth: int) -> int:
    if depth >= lark_utils.MAX_DEPTH:
        raise _error(tree, f"the formula is nested more than {lark_utils.MAX_DEPTH} deep.")
    return depth + 1


def _kind(tree: Tree) -> str:
    return tree.data.removeprefix("common__")


def _formula(tree: Any, depth: int) -> Formula:
    kind, depth = _kind(tree), _deeper(tree, depth)
    if kind == "predicate":
        left, op, right = tree.children
        op = lark_utils.COMPARISONS.get(op, str(op))
        return Formula(_ALIASES.get(op, op), (_expression(left, depth), _expression(right, depth)))
    if kind == "name" and tree.children[0].lower() in ("true", "false"):
        return Formula(tree.children[0].lower())
    if kind in ("name", "number", "call", "arithmetic", "negative", "positive"):
        return Formula(">", (_expression(tree, depth), 0.0))
    word = next((child.lower() for child in tree.children if isinstance(child, Token)), kind)
    op = _ALIASES.get(word, word)
    parts = [child for child in tree.children if isinstance(child, Tree)]
    extras = {part.data: part for part in parts if part.data in ("interval", "weights")}
    operands = tuple(_formula(part, depth) for part in parts if part.data not in extras)
    if op in STEPS and extras:
        raise _error(tree, f"{op} looks one sample away, and takes no interval or weights.")
    interval = _interval(extras["interval"]) if "interval" in extras else UNBOUNDED
    weights = _weights(extras["weights"], op, len(operands), interval) if "weights" in extras else None
    return Formula(op, operands, interval, weights)


def _expression(tree: Any, depth: int) -> Expression:
    depth = _deeper(tree, depth)
    match _kind(tree), tree.children:
        case "number", [token]:
            return _number(token)
        case "name", [token]:
            return lark_utils.unquote(token)
        case "positive", [_, operand]:
            return _expression(operand, depth)
        case "negative", [_, operand]:
            value = _expression(operand, depth)
            return -value if isinstance(value, float) else Arithmetic("negative", (value,))
        case "arithmetic", [left, op, right]:
            return Arithmetic(
                lark_utils.OPERATORS.get(op, str(op)), (_expression(left, depth), _expression(right, depth))
            )
        case "call", [name, *arguments]:
            if name.lower() not in FUNCTIONS:
                raise _error(name, f'"{name}" is not an operator or a function. Functions: {listing(FUNCTIONS)}.')
            if len(arguments) != FUNCTIONS[name.lower()]:
                raise _error(name, f"{name} takes {FUNCTIONS[name.lower()]} arguments; got {len(arguments)}.")
            return Arithmetic(name.lower(), tuple(_expression(argument, depth) for argument in arguments))
    raise _error(tree, "expected a number or a signal here, and found a formula.")


def _number(token: Token) -> float:
    if math.isinf(float(token)):
        raise _error(token, f"{token[:20]} is too large a number.")
    return float(token)


def _interval(tree: Any) -> tuple[Bound, Bound]:
    start, end = (_bound(bound.children) for bound in tree.children)
    # As in RTAMT, one unit serves both ends: [1, 5ms].
    if isinstance(end, Duration) and isinstance(start, float) and start:
        start = Duration(start, end.unit)
    if isinstance(start, Duration) and isinstance(end, float) and end < math.inf:
        end = Duration(end, start.unit)
    try:
        check_interval(start, end)
    except RuleError as error:
        raise _error(tree, str(error)) from None
    for bound in (start, end):
        if isinstance(bound, float) and bound < math.inf and not bound.is_integer():
            raise _error(tree, f"a bare bound counts samples, and {bound} is not whole. For seconds, write {bound}s.")
    return start, end


def _bound(tokens: list[Token]) -> Bound:
    sign = -1 if tokens[0].type == "MINUS" else 1
    first, *unit = tokens[sign < 0 :]
    if first.type != "NUMBER":
        return math.inf if first.lower() == "inf" else lark_utils.unquote(first)
    if unit and unit[0] not in SECONDS:
        raise _error(unit[0], f'"{unit[0]}" is not a unit of time. The units are {listing(SECONDS)}.')
    return Duration(sign * _number(first), str(unit[0])) if unit else sign * _number(first)


def _weights(tree: Any, op: str, operands: int, interval: tuple[Bound, Bound]) -> tuple[float, ...] | str:
    start, end = interval
    if op in ("and", "or"):
        count, each = operands, "operand"
    elif isinstance(start, float) and isinstance(end, float) and end < math.inf:
        count, each = int(end - start) + 1, "time point"
    else:
        raise _error(tree, f"{op} with weights needs an interval of whole samples, such as [0,2].")
    if tree.children[0].type != "NUMBER":
        return lark_utils.unquote(tree.children[0])
    weights = tuple(map(_number, tree.children))
    if len(weights) != count:
        raise _error(tree, f"{op} needs {count} weights, one for each {each}; got {len(weights)}.")
    return weights
