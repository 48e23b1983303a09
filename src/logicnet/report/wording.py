"""Verdicts, and how the page writes numbers."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import isfinite
from typing import Any, Literal

NOTHING = "–"


@dataclass(frozen=True)
class Item:
    """One thing that a verdict is about. `rule` is a rule's number, from 1."""

    name: str
    detail: str = ""
    rule: int | None = None


@dataclass(frozen=True)
class Verdict:
    """`kind` is a fixed word for programs to test."""

    kind: str
    level: Literal["alarm", "warning", "note", "good"]
    title: str
    text: str = ""
    items: Sequence[Item] = ()

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def percent(share: float | None) -> str:
    """A share that is not quite none or all never reads as if it were."""
    if share is None or not isfinite(share):
        return NOTHING
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def number(value: float | None) -> str:
    if value is None or not isfinite(value):
        return NOTHING
    return f"{value:,.0f}" if abs(value) >= 1000 or value == int(value) else f"{value:.4g}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """As in "1 rule" and "1,200 rules"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
