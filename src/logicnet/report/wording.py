"""Verdicts, and how the page writes numbers."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import isfinite
from typing import Any, Literal

NOTHING = "–"

Level = Literal["alarm", "warning", "good", "note"]
LEVELS: tuple[Level, ...] = ("alarm", "warning", "good", "note")  # in the order of the page


@dataclass(frozen=True)
class Item:
    """One thing that a verdict is about. `rule` is a rule's number, from 1."""

    name: str
    detail: str = ""
    rule: int | None = None


@dataclass(frozen=True)
class Verdict:
    """One finding at the head of a page.

    Attributes:
        kind: A fixed word for programs to test.
        level: How serious it is.
        title: The finding, with no full stop.
        text: What follows from it.
        items: What it is about.
    """

    kind: str
    level: Level
    title: str
    text: str = ""
    items: Sequence[Item] = ()

    def to_dict(self) -> dict[str, Any]:
        """The verdict as JSON values."""
        return asdict(self)


def percent(share: float | None) -> str:
    """A share that is not quite none or all never reads as if it were.

    >>> percent(0.25), percent(1), percent(0.99999)
    ('25.0%', '100%', '>99.9%')
    """
    if share is None or not isfinite(share):
        return NOTHING
    if share in (0, 1):
        return f"{share:.0%}"
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.1%}"


def number(value: float | None) -> str:
    """Four significant digits, or every digit before the point.

    >>> number(3.14159), number(12345.6)
    ('3.142', '12,346')
    """
    if value is None or not isfinite(value):
        return NOTHING
    if abs(value) >= 1000 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.4g}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun.

    >>> counted(1, "rule"), counted(1200, "class", "classes")
    ('1 rule', '1,200 classes')
    """
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"
