"""Dates in rules. A date is grounded as its days since 1970-01-01, and its type keeps it apart from other numbers."""

import datetime
import re
from collections.abc import Sequence
from typing import TypeVar

from logicnet.language import ast
from logicnet.language.ast import Expr
from logicnet.language.derived import SECONDS_PER_DAY, DatePart
from logicnet.language.ir import FALSE, OUTPUTS, TRUE, Node
from logicnet.language.linear_form import LinearForm
from logicnet.language.node_store import NodeStore
from logicnet.language.scope import BareWord, Dated, Meaning, Misuse, NoValue

EPOCH = datetime.date(1970, 1, 1)
EXAMPLE = 'date("2023-06-01")'

Some = TypeVar("Some", bound=Meaning)


def days_of(word: BareWord) -> int:
    """The days since 1970-01-01 of a date that is written as year, month and day."""
    text = word.expr.name
    if not re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
        raise Misuse(word.expr, f'"{text}" is not a date. Write its year, month and day, as in {EXAMPLE}.')
    try:
        return (datetime.date.fromisoformat(text) - EPOCH).days
    except ValueError:
        raise Misuse(word.expr, f'"{text}" is not a day of the calendar.') from None


def part_of(days: int, part: DatePart) -> int | None:
    """A part of a fixed date, at its midnight; None outside the years 1 to 9999. Monday is 1.

    >>> part_of(0, "weekday")
    4
    """
    try:
        date = EPOCH + datetime.timedelta(days)
    except OverflowError:
        return None
    return {"year": date.year, "month": date.month, "day": date.day, "weekday": date.isoweekday(), "hour": 0}[part]


def is_date_sum(items: Sequence[Meaning], signs: Sequence[int], expr: ast.ArithmeticExpr) -> bool:
    """Whether a sum is a date. It is a number of days if its dates cancel, and otherwise a mistake."""
    dates = sum(sign for item, sign in zip(items, signs, strict=True) if isinstance(item, Dated))
    if dates not in (0, 1):
        raise Misuse(expr, f'"{expr}" has no meaning for dates. Add days to a date, or take one date from another.')
    return dates == 1


def as_days(items: Sequence[Some]) -> list[Some | Node | NoValue]:
    """The items, with each date as its days."""
    return [item.days if isinstance(item, Dated) else item for item in items]


def in_seconds(terms: Sequence[Node], nodes: NodeStore) -> list[Node] | None:
    """Terms in days as seconds, if they read a datetime and no output.

    A fraction of a day is rounded, so `max(a, b) = a` holds only if the maximum is taken of whole seconds.
    """
    if any(term.uses & OUTPUTS for term in terms):
        return None
    forms = [LinearForm.of_difference(term, FALSE) for term in terms]
    if all(weight.denominator != SECONDS_PER_DAY for form in forms for weight in form.weights.values()):
        return None
    sums = [{**form.weights, TRUE: form.constant} for form in forms]
    return [nodes.add([nodes.scale(part, w * SECONDS_PER_DAY) for part, w in weights.items()]) for weights in sums]


def not_a_date(expr: Expr, given: str | None) -> Misuse:
    """The error for what stands where a date should. `given` is the line that would declare it as one."""
    if given is not None:
        return Misuse(expr, f'a given that is a number stands where a date is needed. Declare it as "{given}".')
    return Misuse(expr, f'"{expr}" needs a date. Write a fixed one as {EXAMPLE}, or compare year(...) with a number.')
