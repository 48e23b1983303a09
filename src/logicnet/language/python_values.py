"""Python values as `let` definitions. They go into the syntax tree, and never through the parser."""

import datetime
import math
from collections.abc import Iterable, Mapping, Set
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

import numpy as np

from logicnet._words import normalized
from logicnet.errors import RuleError
from logicnet.language import ast
from logicnet.language.ast import RESERVED, Definition, Document, Expr, RuleTable
from logicnet.language.lark_utils import in_quotes, is_plain
from logicnet.language.node_store import MAX_STEPS

MANY_ROWS = 1_000  # tuples that are kept as a table, which prints and parses far faster than a set
MAX_NESTING = 20


def quote(name: str) -> str:
    """A name or a word as it must be written in rule text, whatever characters it holds.

    >>> print(quote('5" disk'))
    "5\\" disk"
    """
    return in_quotes(_word(str(name)))


def defined_by(values: Mapping[str, Any]) -> Document:
    """A document with a definition for each of the values, and nothing else.

    >>> print(defined_by({"limit": 2, "pairs": {"cat": ["pet", "not a dog"]}}), end="")
    let limit = 2
    let pairs = {("cat", "pet"), ("cat", "not a dog")}
    """
    if not isinstance(values, Mapping):
        raise RuleError(f"let should be a dict of values by name; got {type(values).__name__}.")
    definitions = []
    tables = []
    for name, value in values.items():
        if not isinstance(name, str) or not is_plain(name, RESERVED) or _word(name) != name:
            raise RuleError(f"A key of let should be a name that needs no quotes; got {name!r}.")
        try:
            header, content = _as_rows(value)
            if header is None:
                body = _expression(content, 0)
            else:
                tables.append(RuleTable(name, header, tuple(tuple(map(_cell, row)) for row in content)))
                body = ast.CallExpr("table", (_expression(name, 0),))
        except _NoExpression as fault:
            raise RuleError(f'let["{name}"] holds {fault}') from None
        definitions.append(Definition(name, (), body))
    return Document((), (), tuple(definitions), tuple(tables))


class _NoExpression(Exception):
    """Its text says what value rules have no form for."""


def _as_rows(value: Any) -> tuple[tuple[str, ...] | None, Any]:
    """The header and the rows of what is to be a table. For anything else, None and plain Python values."""
    if hasattr(value, "itertuples") and len(value.columns):
        return tuple(map(_cell, value.columns)), list(value.itertuples(index=False, name=None))
    value = _plain(value)
    if not isinstance(value, list | tuple) or len(value) < MANY_ROWS or not isinstance(value[0], list | tuple):
        return None, value
    if any(not isinstance(row, list | tuple) or len(row) != len(value[0]) for row in value):
        return None, value
    if len(value[0]) < 2 or isinstance(_plain(value[0][0]), list | tuple):
        return None, value
    return tuple(f"column {number + 1}" for number in range(len(value[0]))), value


def _plain(value: Any) -> Any:
    """Any collection as a list or a tuple, and a NumPy or PyTorch scalar as Python's own."""
    if isinstance(value, str | int | float | list | tuple | range | bytes):
        return value
    if isinstance(value, np.ndarray | np.datetime64) and value.dtype.kind == "M":
        return value.astype("datetime64[s]").tolist()
    if isinstance(value, Mapping):
        pairs: list[tuple[Any, Any]] = []
        for key, found in value.items():
            found = _plain(found)
            pairs += [(key, each) for each in found] if isinstance(found, list | tuple | range) else [(key, found)]
        return pairs
    if isinstance(value, Set) and not hasattr(value, "mapping"):  # a dict's keys have an order, and a set has none
        return sorted(value, key=lambda item: (0, item, "") if isinstance(item, Real) else (1, 0, str(item)))
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) else value


def _expression(value: Any, depth: int) -> Expr:
    value = _plain(value)
    if isinstance(value, str):
        return ast.NameExpr(_word(value), quoted=is_plain(_word(value), RESERVED))
    if isinstance(value, bool):
        return ast.NameExpr(str(value).lower())
    if isinstance(value, datetime.date):
        return ast.CallExpr("date", (ast.NameExpr(_cell(value)),))
    if isinstance(value, Real | Decimal):
        return _number(value)
    if isinstance(value, range) and value.step == 1 and value:
        return ast.RangeExpr(_number(value[0]), _number(value[-1]))
    if not isinstance(value, list | tuple | range):
        raise _NoExpression(f"{value!r:.60}, which is no number, text, date or collection of those.")
    if depth == MAX_NESTING or len(value[: MAX_STEPS + 1]) > MAX_STEPS:
        raise _NoExpression(f"more than {MAX_STEPS:,} items, or lists that nest more than {MAX_NESTING} deep.")
    items = tuple(_expression(item, depth + 1) for item in value)
    if depth and len(items) > 1 and not any(isinstance(item, ast.RangeExpr) for item in items):
        return ast.TupleExpr(items)
    return ast.SetExpr(items)


def _number(value: Any) -> Expr:
    if value != value or abs(value) == math.inf or abs(value) > 1e300:
        raise _NoExpression(f"the number {value}, which rules cannot state.")
    if isinstance(value, Fraction) and value.denominator > 1:
        return ast.ArithmeticExpr((_number(value.numerator), _number(value.denominator)), ("/",))
    literal = ast.NumberExpr(abs(int(value)) if isinstance(value, Integral | Fraction) else abs(float(value)))
    return ast.MinusExpr(literal) if value < 0 else literal


def _cell(value: Any) -> str:
    value = _plain(value)
    if isinstance(value, str):
        return _word(value)
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, Real | Decimal | datetime.date) or value != value:
        raise _NoExpression(f"{value!r:.60}, where a number, a text or a date is needed.")
    if isinstance(value, datetime.date):
        return _date_text(value)
    return str(value).removesuffix(".0")


def _date_text(value: datetime.date) -> str:
    """Midnight stands for its day. Any other time with a zone counts in UTC, as in a given."""
    if not isinstance(value, datetime.datetime) or value.time() == datetime.time():
        return f"{value.year:04}-{value.month:02}-{value.day:02}"
    return datetime.datetime(*value.utctimetuple()[:6]).isoformat(" ")


def _word(text: str) -> str:
    return normalized("NFC", text)
