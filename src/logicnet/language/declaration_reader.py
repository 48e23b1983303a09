"""Lark's tree of a declaration to `Declaration`s. Sizes and ranges may use defined constants."""

import operator
from collections.abc import Mapping
from fractions import Fraction

from lark import Token, Tree

from logicnet.language import ast
from logicnet.language.ast import GIVEN_TYPES, Declaration, Definition, Expr, GivenType, Value
from logicnet.language.expression_reader import ExpressionReader, fail, name_of, number_of, subtrees, tokens_of, where

MAX_COLUMNS = 200_000
_LARGEST = 10**300
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "%": operator.mod}
_BAD_SIZE = "a size is a whole number from 1 up, and only the first axis may be *."
# As the only value of a given, these are surely meant as its type.
_TYPE_FOR = {
    **dict.fromkeys(["str", "string"], "text"),
    "timestamp": "datetime",
    **dict.fromkeys(["int", "integer", "float", "real", "numeric", "bool", "boolean"], "number"),
}


class DeclarationReader:
    """Reads the declarations of one file, whose definitions have been checked for cycles."""

    def __init__(self, definitions: Mapping[str, Definition]) -> None:
        self._definitions = definitions
        self._constants: dict[str, Fraction | None] = {}
        self._expressions = ExpressionReader(keep_quotes=False)

    def read(self, tree: Tree) -> list[Declaration]:
        marks = {token.type: token for token in tokens_of(tree)}
        keyword = marks["KIND"]
        kind = keyword.lower()
        hidden = "HIDDEN" in marks
        if hidden and kind not in ("label", "class"):
            raise fail(keyword, f"only a label or a class can be hidden, and this is a {kind}.")
        variables = subtrees(tree)
        given_type: GivenType = "number"
        values: tuple[Value, ...] = ()
        if variables[-1].data == "values":
            listed = variables.pop()
            if kind not in ("class", "given"):
                raise fail(keyword, f'only a class or a given lists values; a {kind} is declared as "{kind} name".')
            named_type = _named_type(listed) if kind == "given" else None
            if named_type is not None:
                given_type = named_type
            else:
                given_type = "category" if kind == "given" else "number"
                values = self._values(listed)
        declared = []
        for variable in variables:
            token, *signs = tokens_of(variable)
            optional = "MAYBE" in marks or "?" in signs
            if optional and kind != "given":
                raise fail(token, f'only a given may be missing, and "{name_of(token)}" is a {kind}.')
            sequence, shape = self._axes(variable)
            for name in self._names(token):
                fields = (kind, name, shape, sequence, values, given_type, optional, hidden)
                declared.append(Declaration(*fields, **where(token)))
        return declared

    def _names(self, token: Token) -> list[str]:
        """A name declares itself, unless it is defined as a set of names."""
        definition = self._definitions.get(name_of(token))
        if definition is None or not isinstance(definition.body, ast.SetExpr):
            return [name_of(token)]
        return list(map(str, self._named_values(token, alone=True)))

    def _axes(self, variable: Tree) -> tuple[bool, tuple[int, ...]]:
        """Whether the first axis is `*`, and the sizes of the others."""
        sequence = False
        shape: list[int] = []
        for axis in variable.children[1:]:
            if isinstance(axis, Tree):
                expr = self._expressions.read(axis)
                size = self._whole_number(expr)
                if size is None or size < 1:
                    raise fail(expr, _BAD_SIZE)
                shape.append(size)
            elif axis.type == "TIMES":
                if sequence or shape:
                    raise fail(axis, _BAD_SIZE)
                sequence = True
        return sequence, tuple(shape)

    def _values(self, tree: Tree) -> tuple[Value, ...]:
        values: list[Value] = []
        for item in tree.children:
            if isinstance(item, Token):
                values += self._named_values(item, alone=len(tree.children) == 1)
            elif item.data == "integer":
                values.append(_integer(item))
            else:
                start, end = item.children
                assert isinstance(end, Tree)
                if isinstance(start, Token):
                    first: Expr = ast.NameExpr(name_of(start), **where(start))
                else:
                    first = ast.NumberExpr(_integer(start), **where(tokens_of(start)[0]))
                values += self._span(first, self._expressions.read(end), len(values))
        return tuple(values)

    def _named_values(self, token: Token, alone: bool) -> list[Value]:
        """A name is one value, unless it stands alone and is defined as a set or a range."""
        definition = self._definitions.get(name_of(token))
        if not alone or token.type == "QUOTED" or definition is None:
            return [name_of(token)]
        values: list[Value] = []
        for item in definition.body.items if isinstance(definition.body, ast.SetExpr) else [definition.body]:
            if isinstance(item, ast.RangeExpr):
                values += self._span(item.first, item.last, len(values))
            elif (number := self._whole_number(item)) is not None:
                values.append(number)
            elif isinstance(item, ast.NameExpr) and not item.indices and not self._is_defined(item):
                values.append(item.name)
            else:
                raise fail(token, f'to serve as values, "{token}" should list names, whole numbers and ranges.')
        if not values:
            raise fail(token, f'"{token}" has no values.')
        return values

    def _span(self, start: Expr, end: Expr, earlier: int) -> range:
        first = self._whole_number(start)
        last = self._whole_number(end)
        if first is None or last is None:
            raise fail(start, "the ends of a range are whole numbers, or names that are defined as such.")
        if not 0 <= last - first < MAX_COLUMNS - earlier:
            message = f"the range {first}..{last} should rise, and a class has at most {MAX_COLUMNS:,} values."
            raise fail(start, message)
        return range(first, last + 1)

    def _is_defined(self, name: ast.NameExpr) -> bool:
        return name.name in self._definitions and not name.quoted

    def _whole_number(self, expr: Expr) -> int | None:
        value = self._constant(expr)
        if value is None or value.denominator != 1:
            return None
        return value.numerator

    def _constant(self, expr: Expr) -> Fraction | None:
        """The value of arithmetic on numbers and defined constants; None for anything else."""
        match expr:
            case ast.NumberExpr():
                return Fraction(repr(expr.value))
            case ast.NameExpr(indices=()) if self._is_defined(expr):
                if expr.name not in self._constants:
                    self._constants[expr.name] = self._constant(self._definitions[expr.name].body)
                return self._constants[expr.name]
            case ast.MinusExpr():
                value = self._constant(expr.operand)
                return None if value is None else -value
            case ast.ArithmeticExpr():
                value = self._constant(expr.operands[0])
                for mark, operand in zip(expr.marks, map(self._constant, expr.operands[1:]), strict=True):
                    if value is None or operand is None or (mark in "/%" and not operand):
                        return None
                    value = _OPERATORS[mark](value, operand)
                    if max(abs(value.numerator), value.denominator) > _LARGEST:
                        return None
                return value
        return None


def _named_type(listed: Tree) -> GivenType | None:
    """The type after a given's colon, if that is one word without quotes and no list of values."""
    word = listed.children[0]
    if len(listed.children) > 1 or not isinstance(word, Token) or word.type == "QUOTED":
        return None
    if word.lower() in _TYPE_FOR:
        raise fail(word, f'there is no type "{word}". Write "{_TYPE_FOR[word.lower()]}".')
    return GIVEN_TYPES.get(word.lower())


def _integer(tree: Tree) -> int:
    *minus, token = tokens_of(tree)
    if not token.isdigit():
        raise fail(token, f'a class value is a name or a whole number. Write "{token}" in quotes.')
    size = int(number_of(token))
    return -size if minus else size
