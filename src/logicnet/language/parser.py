"""Rule text to a `Document`."""

import math
import re
import unicodedata
from pathlib import Path
from typing import Literal, TypedDict

from lark import Token, Tree

from logicnet.errors import RuleError
from logicnet.language import ast
from logicnet.language.allocation import collector_paused
from logicnet.language.ast import Declaration, Document, Expr, Rule, Value
from logicnet.language.lark_utils import COMPARISONS, MAX_DEPTH, OPERATORS, error_at, parse_tree, unquote

MAX_CHARACTERS = 5_000_000
MAX_COLUMNS = 200_000
_GRAMMAR = Path(__file__).with_name("rules.lark")
_DAY = r"(?:0?[1-9]|[12][0-9]|3[01])"  # or a month
_YEAR = r"[12][0-9]{3}"
_DATES = (
    rf"{_YEAR}(?P<iso>[-−/.]){_DAY}(?P=iso){_DAY}",  # 2023-06-01
    rf"{_DAY}(?P<local>[-/.]){_DAY}(?P=local)(?:{_YEAR}|[0-9]{{2}})",  # 1/6/2023, 01.06.23
    r"(?:19|20)[0-9]{2}-(?:0[1-9]|1[0-2])",  # 2023-06
    # With a leading zero, which no one writes in arithmetic.
    rf"{_YEAR} ?[-/] ?(?:1[0-2] ?[-/] ?)?0[1-9](?: ?[-/] ?{_DAY})?|0[1-9][-/]{_YEAR}",
)
# What matters before the grammar does: quoted names, comments, brackets, ends of statements, and two mistakes that
# would parse as something else.
_LAYOUT = re.compile(
    r'"(?:[^"\\\n]|\\.)*+"|“[^”\n]*+”|["“]|#[^\n]*|[(\[{}\])\n;]|<-(?!>|\s*[\d.])'
    rf"|(?=[0-9])(?<!\w)(?<![^.]\.)(?P<date>{'|'.join(_DATES)})(?![0-9]|\.[0-9]|[eE][-+]?[0-9])"
)
_CONNECTIVES: dict[str, Literal["and", "or", "->", "<->"]] = {
    "conjunction": "and",
    "disjunction": "or",
    "implies": "->",
    "iff": "<->",
}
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
    """Parse a rules file. Names are checked later, when the rules are grounded.

    >>> print(parse("label a, b; @2: a => b"), end="")
    label a
    label b
    @ 2.0: a -> b
    """
    if not isinstance(text, str):
        raise RuleError(f"Rules are made from text; got {type(text).__name__}. For a file, use Rules.load(path).")
    if len(text) > MAX_CHARACTERS:
        raise RuleError(f"The rules have more than {MAX_CHARACTERS:,} characters, which is the limit.")
    declarations = []
    rules = []
    with collector_paused():
        for statement in _subtrees(parse_tree(_GRAMMAR, _mark_statements(text), _HINTS)):
            if statement.data == "declaration":
                declarations += _declarations(statement)
            else:
                rules.append(_rule(statement))
    return Document(tuple(declarations), tuple(rules))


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
        if match["date"]:
            raise fail(
                match.start(),
                f"{piece} looks like a date, and rules have no dates. Compare numbers, such as the year or the days "
                "since 1970-01-01. If arithmetic is meant, put spaces round its signs, with no leading zeros.",
            )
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


def _tokens(tree: Tree) -> list[Token]:
    return [child for child in tree.children if isinstance(child, Token)]


def _subtrees(tree: Tree) -> list[Tree]:
    return [child for child in tree.children if isinstance(child, Tree)]


def _fail(token: Token, message: str) -> RuleError:
    return error_at(token.line, token.column, message)


def _name(token: Token) -> str:
    return unicodedata.normalize("NFC", unquote(token))


def _number(token: Token) -> int | float:
    if not math.isfinite(float(token)):
        raise _fail(token, "this number is too large.")
    if token.isdigit():
        return int(token.lstrip("0") or 0)  # `int` refuses thousands of digits, even zeros
    return float(token)


def _integer(tree: Tree) -> int:
    *minus, token = _tokens(tree)
    if not token.isdigit():
        raise _fail(token, f'a class value is a name or a whole number. Write "{token}" in quotes.')
    size = int(_number(token))
    return -size if minus else size


def _values(tree: Tree) -> tuple[Value, ...]:
    values: list[Value] = []
    for item in tree.children:
        if isinstance(item, Token):
            values.append(_name(item))
        elif item.data == "integer":
            values.append(_integer(item))
        else:
            ends = _subtrees(item)
            first, last = map(_integer, ends)
            if not 0 <= last - first < MAX_COLUMNS - len(values):
                message = f"the range {first}..{last} should rise, and a class has at most {MAX_COLUMNS:,} values."
                raise _fail(_tokens(ends[0])[0], message)
            values += range(first, last + 1)
    return tuple(values)


def _declarations(tree: Tree) -> list[Declaration]:
    (keyword,) = _tokens(tree)
    kind = keyword.lower()
    variables = _subtrees(tree)
    values: tuple[Value, ...] = ()
    if variables[-1].data == "values":
        if kind != "class":
            raise _fail(keyword, f'only a class lists values; a {kind} is declared as "{kind} name".')
        values = _values(variables.pop())
    elif kind == "class":
        raise _fail(keyword, 'a class lists its values, as in "class size: small, large".')
    declared = []
    for variable in variables:
        token, *axes = _tokens(variable)
        sequence = bool(axes) and axes[0].type == "TIMES"
        if sequence:
            del axes[0]
        for axis in axes:
            if not axis.isdigit() or not _number(axis):
                raise _fail(axis, "a size is a whole number from 1 up, and only the first axis may be *.")
        shape = tuple(int(_number(axis)) for axis in axes)
        declared.append(Declaration(kind, _name(token), shape, sequence, values, token.line or 0, token.column or 0))
    return declared


def _rule(tree: Tree) -> Rule:
    *headers, formula = _subtrees(tree)
    name = None
    weight = None
    for header in headers:
        for token in _tokens(header):
            name = _name(token)
        for written in _subtrees(header):
            *minus, token = _tokens(written)
            if minus:
                raise _fail(minus[0], "a weight cannot be negative. Negate the rule instead.")
            weight = float(_number(token))
    body = _expr(formula, 0)
    return Rule(body, name, weight, body.line)


class _Where(TypedDict):
    line: int
    column: int


def _where(start: Token | ast.Located) -> _Where:
    return {"line": start.line or 0, "column": start.column or 0}


def _expr(tree: Tree, depth: int) -> Expr:
    if depth > MAX_DEPTH:
        raise _too_deep(tree)
    kind = str(tree.data).removeprefix("common__")
    if kind == "arithmetic":
        return _arithmetic(tree, depth)
    if kind in ("forall", "exists", "generator"):
        return _binding(kind, tree, depth)
    tokens = _tokens(tree)
    args = tuple([_expr(child, depth + 1) for child in _subtrees(tree)])
    match kind:
        case "number":
            return ast.NumberExpr(_number(tokens[0]), **_where(tokens[0]))
        case "name" | "optional_name":
            return ast.NameExpr(_name(tokens[0]), args, kind == "optional_name", **_where(tokens[0]))
        case "call":
            return ast.CallExpr(_name(tokens[0]), args, **_where(tokens[0]))
        case "set" if not args:
            return ast.SetExpr(())
    where = _where(args[0])
    match kind:
        case "set":
            return ast.SetExpr(args, **where)
        case "range":
            return ast.RangeExpr(args[0], args[1], **where)
        case "positive":
            return args[0]
        case "negative":
            return ast.MinusExpr(args[0], **where)
        case "not":
            return ast.NotExpr(args[0], **where)
        case "comparison":
            return ast.CompareExpr(args, tuple(COMPARISONS.get(mark, str(mark)) for mark in tokens), **where)
        case "in":
            return ast.InExpr(args[0], args[1], **where)
        case "not_in":
            return ast.NotExpr(ast.InExpr(args[0], args[1], **where), **where)
    return ast.LogicExpr(_CONNECTIVES[kind], args, **where)


def _too_deep(tree: Tree) -> RuleError:
    message = f"the rule nests more than {MAX_DEPTH} deep, which is the limit."
    for subtree in tree.iter_subtrees_topdown():
        if tokens := _tokens(subtree):
            return _fail(tokens[0], message)
    return RuleError(message)


def _binding(kind: str, tree: Tree, depth: int) -> Expr:
    """A quantifier or a generator."""
    groups = [child for child in _subtrees(tree) if child.data == "binders"]
    binders = tuple(_binder(binder, depth + 1) for group in groups for binder in _subtrees(group))
    body, *condition = [_expr(child, depth + 1) for child in _subtrees(tree) if child.data != "binders"]
    where = _where(binders[0])
    if kind == "generator":
        return ast.GeneratorExpr(body, binders, *condition, **where)
    return ast.QuantifierExpr("forall" if kind == "forall" else "exists", binders, body, **where)


def _binder(tree: Tree, depth: int) -> ast.Binder:
    tokens = _tokens(tree)
    domain = [_expr(child, depth + 1) for child in _subtrees(tree)]
    return ast.Binder(tuple(map(_name, tokens)), *domain, **_where(tokens[0]))


def _arithmetic(tree: Tree, depth: int) -> Expr:
    """Flatten `a - b + c` or `a * b / c`, which the grammar nests to the left, so that length is not depth."""

    def is_sum(chain: Tree) -> bool:
        return _tokens(chain)[0].type in ("PLUS", "MINUS")

    additive = is_sum(tree)
    operands = []
    marks = []
    while tree.data.endswith("arithmetic") and is_sum(tree) == additive:
        (mark,) = _tokens(tree)
        tree, right = _subtrees(tree)
        operands.append(right)
        marks.append(OPERATORS.get(mark, str(mark)))
    args = tuple([_expr(operand, depth + 1) for operand in (tree, *reversed(operands))])
    return ast.ArithmeticExpr(args, tuple(reversed(marks)), **_where(args[0]))
