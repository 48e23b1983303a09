"""Lark's tree of a formula to an `Expr`."""

import math
import re
from collections.abc import Iterator
from typing import Literal, TypedDict

from lark import Token, Tree

from logicnet._words import normalized
from logicnet.errors import RuleError
from logicnet.language import ast
from logicnet.language.ast import Expr
from logicnet.language.lark_utils import COMPARISONS, MAX_DEPTH, OPERATORS, error_at, is_plain, unquote

_CONNECTIVES: dict[str, Literal["and", "or", "xor", "->", "<->"]] = {
    "conjunction": "and",
    "disjunction": "or",
    "exclusion": "xor",
    "implies": "->",
    "iff": "<->",
}
_ROW_PART = re.compile(r'"(?:[^"\\]|\\.)*+"|-?\w+|\)')  # in a ROWS token, a cell or the end of a tuple
_TAKE_TEXT = ("contains", "matches", "date", "table")


class _Where(TypedDict):
    line: int
    column: int


def where(start: Token | ast.Located) -> _Where:
    """The keywords that give something the place of `start`."""
    return {"line": start.line or 0, "column": start.column or 0}


def tokens_of(tree: Tree) -> list[Token]:
    return [child for child in tree.children if isinstance(child, Token)]


def subtrees(tree: Tree) -> list[Tree]:
    return [child for child in tree.children if isinstance(child, Tree)]


def fail(at: Token | ast.Located, message: str) -> RuleError:
    return error_at(at.line, at.column, message)


def name_of(token: str) -> str:
    return normalized("NFC", unquote(token))


def names_in(tree: Tree) -> Iterator[str]:
    """Every name in a formula, among its other tokens."""
    for part in tree.iter_subtrees_topdown():
        for token in tokens_of(part):
            yield from map(name_of, set(_ROW_PART.findall(token)) if token.type == "ROWS" else [token])


def number_of(token: Token) -> int | float:
    if not math.isfinite(float(token)):
        raise fail(token, "this number is too large.")
    if token.isdigit():
        return int(token.lstrip("0") or 0)  # `int` refuses thousands of digits, even zeros
    return float(token)


class ExpressionReader:
    """Reads formulas. With `keep_quotes`, names that stand in quotes without needing them are marked `quoted`."""

    def __init__(self, keep_quotes: bool) -> None:
        self.keep_quotes = keep_quotes

    def read(self, tree: Tree, depth: int = 0) -> Expr:
        if depth > MAX_DEPTH:
            raise _too_deep(tree)
        kind = str(tree.data).removeprefix("common__")
        if kind == "arithmetic":
            return self._arithmetic(tree, depth)
        if kind in ("forall", "exists", "generator"):
            return self._binding(kind, tree, depth)
        tokens = tokens_of(tree)
        if kind == "rows":
            return self._rows(tokens[0])
        reader = self
        if kind == "call" and tokens[0].lower() in _TAKE_TEXT:
            reader = ExpressionReader(keep_quotes=True)
        args = tuple([reader.read(child, depth + 1) for child in subtrees(tree)])
        match kind:
            case "number":
                return ast.NumberExpr(number_of(tokens[0]), **where(tokens[0]))
            case "name" | "optional_name":
                return self._name(tokens[0], args, kind == "optional_name")
            case "call":
                return ast.CallExpr(name_of(tokens[0]), args, **where(tokens[0]))
            case "set" if not args:
                return ast.SetExpr(())
        place = where(args[0])
        match kind:
            case "set":
                return ast.SetExpr(args, **place)
            case "tuple":
                return ast.TupleExpr(args, **place)
            case "range":
                return ast.RangeExpr(args[0], args[1], **place)
            case "positive":
                return args[0]
            case "negative":
                return ast.MinusExpr(args[0], **place)
            case "not":
                return ast.NotExpr(args[0], **place)
            case "comparison":
                return ast.CompareExpr(args, tuple(COMPARISONS.get(mark, str(mark)) for mark in tokens), **place)
            case "in":
                return ast.InExpr(args[0], args[1], **place)
            case "not_in":
                return ast.NotExpr(ast.InExpr(args[0], args[1], **place), **place)
        return ast.LogicExpr(_CONNECTIVES[kind], args, **place)

    def _name(self, token: Token, indices: tuple[Expr, ...] = (), optional: bool = False) -> Expr:
        name = name_of(token)
        quoted = self.keep_quotes and token[0] in '"“' and not indices and is_plain(name, ast.RESERVED)
        return ast.NameExpr(name, indices, optional, quoted, **where(token))

    def _rows(self, token: Token) -> Expr:
        """A set of tuples. Equal cells are one object, which has the place of the first."""
        cells: dict[str, Expr] = {}
        rows = []
        row: list[Expr] = []
        line = token.line or 0
        line_start = 1 - (token.column or 0)
        counted = 0  # the offset up to which `line` is known
        for found in _ROW_PART.finditer(token):
            text = found[0]
            if text == ")":
                rows.append(ast.TupleExpr(tuple(row), **where(row[0])))
                row = []
                continue
            if text not in cells:
                if breaks := token.count("\n", counted, found.start()):
                    line += breaks
                    line_start = token.rfind("\n", counted, found.start()) + 1
                counted = found.start()
                cells[text] = self._cell(Token("CELL", text, line=line, column=counted - line_start + 1))
            row.append(cells[text])
        return ast.SetExpr(tuple(rows), **where(token))

    def _cell(self, token: Token) -> Expr:
        if token[0] == "-":
            return ast.MinusExpr(self._cell(token.update(value=token[1:])), **where(token))
        if token[0] in "0123456789":
            return ast.NumberExpr(number_of(token), **where(token))
        return self._name(token)

    def _binding(self, kind: str, tree: Tree, depth: int) -> Expr:
        """A quantifier or a generator."""
        groups = [child for child in subtrees(tree) if child.data == "binders"]
        binders = tuple(self._binder(binder, depth + 1) for group in groups for binder in subtrees(group))
        parts = [self.read(child, depth + 1) for child in subtrees(tree) if child.data != "binders"]
        if kind == "generator":
            return ast.GeneratorExpr(parts[0], binders, *parts[1:], **where(binders[0]))
        *condition, body = parts
        quantifier: Literal["forall", "exists"] = "forall" if kind == "forall" else "exists"
        return ast.QuantifierExpr(quantifier, binders, body, *condition, **where(binders[0]))

    def _binder(self, tree: Tree, depth: int) -> ast.Binder:
        tokens = tokens_of(tree)
        domain = [self.read(child, depth + 1) for child in subtrees(tree)]
        return ast.Binder(tuple(map(name_of, tokens)), *domain, **where(tokens[0]))

    def _arithmetic(self, tree: Tree, depth: int) -> Expr:
        """Flatten `a - b + c` or `a * b / c`, which the grammar nests to the left, so that length is not depth."""

        def is_sum(chain: Tree) -> bool:
            return tokens_of(chain)[0].type in ("PLUS", "MINUS")

        additive = is_sum(tree)
        operands = []
        marks = []
        while tree.data.endswith("arithmetic") and is_sum(tree) == additive:
            (mark,) = tokens_of(tree)
            tree, right = subtrees(tree)
            operands.append(right)
            marks.append(OPERATORS.get(mark, str(mark)))
            while tree.data.endswith("positive"):  # it is not printed, so it must not end the chain
                (tree,) = subtrees(tree)
        args = tuple([self.read(operand, depth + 1) for operand in (tree, *reversed(operands))])
        return ast.ArithmeticExpr(args, tuple(reversed(marks)), **where(args[0]))


def _too_deep(tree: Tree) -> RuleError:
    message = f"the rule nests more than {MAX_DEPTH} deep, which is the limit."
    for subtree in tree.iter_subtrees_topdown():
        if tokens := tokens_of(subtree):
            return fail(tokens[0], message)
    return RuleError(message)
