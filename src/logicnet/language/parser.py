"""Rule text to a `Document`."""

import math
import re
import unicodedata
from pathlib import Path
from typing import Any

from lark import Token

from logicnet.errors import RuleError
from logicnet.language.ast import ALWAYS, Declaration, Document, Expr, Rule, Value
from logicnet.language.lark_utils import COMPARISONS, MAX_DEPTH, OPERATORS, error_at, parse_tree, unquote

MAX_CHARACTERS = 5_000_000
MAX_COLUMNS = 200_000
_GRAMMAR = Path(__file__).with_name("rules.lark")
_LAYOUT = re.compile(r'"(?:[^"\\\n]|\\.)*+"|“[^”\n]*+”|["“]|#[^\n]*|[(\[{}\])\n;]|<-(?!>|\s*[\d.])')
_RENAMED = {"disjunction": "or", "conjunction": "and"}
# What newcomers write, for a line that does not parse.
_HINTS = (
    (r"^\S+\.(rules|txt|cnf)$", "This is read as rule text. For a file, use Rules.load(path)."),
    (r"(^|:\s*)if\b|\bthen\b", 'Write "if a then b" as "a -> b".'),
    (r"'", "Quote a name with double quotes."),
    (r"(^|\s)//", 'A comment starts with "#".'),
    (r"(->|,|\band|\bor)$|^(->|and\b|or\b)", "A statement goes on to the next line only inside brackets."),
    (
        r"^(label|class|given|number)(e?s)?[\s:]",
        'Declare as in "label a, b" or "class c: x, y", with double quotes round a name that has a space or a hyphen.',
    ),
    (r"@[^:]*$|^[\d.]+\s*:", 'A weight comes first, and ends in a colon: "name @ 2: a -> b".'),
)


def parse(text: str) -> Document:
    """Parse a rules file. Names are checked later, when the rules are grounded."""
    if not isinstance(text, str):
        raise RuleError(f"Rules are made from text; got {type(text).__name__}. For a file, use Rules.load(path).")
    if len(text) > MAX_CHARACTERS:
        raise RuleError(f"The rules have more than {MAX_CHARACTERS:,} characters, which is the limit.")
    statements = parse_tree(_GRAMMAR, _mark_statements(text), _HINTS).children
    declarations = [d for tree in statements if tree.data == "declaration" for d in _declarations(tree)]
    return Document(tuple(declarations), tuple(_rule(tree) for tree in statements if tree.data == "rule"))


def _mark_statements(text: str) -> str:
    """Drop comments and mark where each statement ends, moving no token off its line and column."""
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).replace("\x1e", " ") + "\n"
    opened: list[int] = []

    def fail(offset: int, message: str) -> RuleError:
        return error_at(text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset), message)

    def mark(match: re.Match[str]) -> str:
        piece = match[0]
        if piece in ('"', "“"):
            raise fail(match.start(), "this quotation mark is never closed.")
        if piece == "<-":  # it would be read as a comparison with a negative, which labels allow too
            raise fail(match.start(), 'there is no "<-". For "a if b" write "b -> a", and to compare write "a < -b".')
        if piece in "([{":
            opened.append(match.start())
            if len(opened) > MAX_DEPTH:
                raise fail(match.start(), f"brackets nest more than {MAX_DEPTH} deep, which is the limit.")
        elif piece in ")]}":
            del opened[-1:]
        elif piece in "\n;" and not opened:
            return "\x1e\n" if piece == "\n" else "\x1e"
        return "" if piece[0] == "#" else piece

    marked = _LAYOUT.sub(mark, text)
    if opened:
        raise fail(opened[-1], f'this "{text[opened[-1]]}" is never closed.')
    return marked


def _fail(token: Token, message: str) -> RuleError:
    return error_at(token.line, token.column, message)


def _name(token: Token) -> str:
    return unicodedata.normalize("NFC", unquote(token))


def _number(token: Token) -> int | float:
    if not math.isfinite(float(token)):
        raise _fail(token, "this number is too large.")
    return int(token.lstrip("0") or 0) if token.isdigit() else float(token)


def _integer(tree: Any) -> int:
    *minus, token = tree.children
    if not token.isdigit():
        raise _fail(token, f'a class value is a name or a whole number. Write "{token}" in quotes.')
    return int(_number(token)) * (-1 if minus else 1)


def _values(tree: Any) -> tuple[Value, ...]:
    values: list[Value] = []
    for item in tree.children:
        if isinstance(item, Token):
            values.append(_name(item))
        elif item.data == "integer":
            values.append(_integer(item))
        else:
            first, last = map(_integer, item.children)
            if not 0 <= last - first < MAX_COLUMNS - len(values):
                message = f"the range {first}..{last} should rise, and a class has at most {MAX_COLUMNS:,} values."
                raise _fail(item.children[0].children[0], message)
            values += range(first, last + 1)
    return tuple(values)


def _declarations(tree: Any) -> list[Declaration]:
    keyword, *variables, listed = tree.children
    kind = keyword.lower()
    if kind == "class" and listed is None:
        raise _fail(keyword, 'a class lists its values, as in "class size: small, large".')
    if kind != "class" and listed is not None:
        raise _fail(keyword, f'only a class lists values; a {kind} is declared as "{kind} name".')
    values = () if listed is None else _values(listed)
    declared = []
    for variable in variables:
        token, *axes = variable.children
        sequence = bool(axes) and axes[0].type == "TIMES"
        for axis in axes[sequence:]:
            if not axis.isdigit() or not _number(axis):
                raise _fail(axis, "a size is a whole number from 1 up, and only the first axis may be *.")
        shape = tuple(int(_number(axis)) for axis in axes[sequence:])
        declared.append(Declaration(kind, _name(token), shape, sequence, values, token.line, token.column))
    return declared


def _rule(tree: Any) -> Rule:
    *header, formula = tree.children
    name = weight = None
    for item in header[0].children if header else ():
        if isinstance(item, Token):
            name = _name(item)
        elif len(item.children) > 1:
            raise _fail(item.children[0], "a weight cannot be negative. Negate the rule instead.")
        else:
            weight = float(_number(item.children[0]))
    body = _expr(formula, 0)
    return Rule(body, name, weight, body.line)


def _expr(tree: Any, depth: int) -> Expr:
    op, children = str(tree.data).removeprefix("common__"), tree.children
    if depth > MAX_DEPTH:
        token = next((t for sub in tree.iter_subtrees_topdown() for t in sub.children if isinstance(t, Token)), None)
        message = f"the rule nests more than {MAX_DEPTH} deep, which is the limit."
        raise _fail(token, message) if token else RuleError(message)
    data: Any = None
    match op:
        case "number":
            return Expr(op, (), _number(children[0]), children[0].line, children[0].column)
        case "name" | "call":
            token = children[0]
            args = tuple([_expr(child, depth + 1) for child in children[1:]])
            return Expr(op, args, _name(token), token.line, token.column)
        case "binder":
            *tokens, domain = children
            args = () if domain is None else (_expr(domain, depth + 1),)
            return Expr(op, args, tuple(map(_name, tokens)), tokens[0].line, tokens[0].column)
        case "positive":
            return _expr(children[1], depth + 1)
        case "negative":
            children = children[1:]
        case "arithmetic":
            op, children, data = _chain(tree)
        case "comparison":
            op, children, data = "compare", children[::2], tuple(COMPARISONS.get(m, str(m)) for m in children[1::2])
        case "forall" | "exists":
            children = [*children[0].children, children[1]]
        case "generator":
            children = [binder for group in children[1:-1] for binder in group.children] + [children[-1], children[0]]
    args = tuple([ALWAYS if child is None else _expr(child, depth + 1) for child in children])
    place = (args[0].line, args[0].column) if args else (0, 0)
    if op == "not_in":
        return Expr("not", (Expr("in", args, None, *place),), None, *place)
    return Expr(_RENAMED.get(op, op), args, data, *place)


def _chain(tree: Any) -> tuple[str, list[Any], tuple[str, ...]]:
    """Flatten `a - b + c` or `a * b / c`, which the grammar nests to the left, so that length is not depth."""
    additive = tree.children[1].type in ("PLUS", "MINUS")
    operands, marks = [], []
    while tree.data.endswith("arithmetic") and (tree.children[1].type in ("PLUS", "MINUS")) == additive:
        tree, mark, right = tree.children
        operands.append(right)
        marks.append(OPERATORS.get(mark, str(mark)))
    return "sum" if additive else "product", [tree, *reversed(operands)], tuple(reversed(marks))
