"""Dates in rules. A date is grounded as its days since 1970-01-01, and its type keeps it apart from other numbers."""

import calendar
import datetime
import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeVar

from logicnet.language import ast
from logicnet.language.ast import Expr
from logicnet.language.derived import SECONDS_PER_DAY, DatePart
from logicnet.language.ir import FALSE, OUTPUTS, TRUE, Exact, Node
from logicnet.language.linear_form import LinearForm
from logicnet.language.node_store import NodeStore, exact
from logicnet.language.scope import BareWord, Dated, Meaning, Misuse, NoValue

EPOCH = datetime.date(1970, 1, 1)
EXAMPLE = 'date("2023-06-01")'

Some = TypeVar("Some", bound=Meaning)


def days_of(word: BareWord) -> Exact:
    """The days since 1970-01-01 of a year, month and day, with a fraction if a time of day follows."""
    text = word.expr.name
    if not re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}(:[0-9]{2}){1,2})?", text):
        raise Misuse(word.expr, f'"{text}" is not a date. Write its year, month and day, as in {EXAMPLE}.')
    try:
        seconds = calendar.timegm(datetime.datetime.fromisoformat(text).timetuple())
    except ValueError:
        what = "a day of the calendar at a time of the clock" if ":" in text else "a day of the calendar"
        raise Misuse(word.expr, f'"{text}" is not {what}.') from None
    return exact(Fraction(seconds, SECONDS_PER_DAY))


def part_of(days: Exact, part: DatePart) -> int | None:
    """A part of a fixed date; None outside the years 1 to 9999. Monday is 1.

    >>> part_of(0, "weekday")
    4
    """
    try:
        at = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=math.floor(days * SECONDS_PER_DAY))
    except OverflowError:
        return None
    return {"year": at.year, "month": at.month, "day": at.day, "weekday": at.isoweekday(), "hour": at.hour}[part]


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
