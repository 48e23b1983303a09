"""Derived givens: numbers that are worked out from the caller's text, categories and dates before any rule is read.

A rule such as `contains(note, "fraud") -> review` is grounded on a yes/no given named `contains(note, "fraud")`, so
the compiler and the back ends see only numbers. `tensors/given_encoder.py` computes them.
"""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from logicnet.language.ast import RESERVED
from logicnet.language.lark_utils import in_quotes, quote

Function = Literal["missing", "contains", "matches", "same", "lookup", "year", "month", "day", "weekday"]


@dataclass(frozen=True)
class Derived:
    """One function of some declared givens, entry by entry.

    Attributes:
        function: "same" compares two texts, and "lookup" finds the sources' values in `entries`.
        sources: The names of the givens that it reads, which have one shape.
        text: The words of "contains", or the pattern of "matches".
        entries: For "lookup", the number of each tuple of values, from 1 up. Any other tuple has 0.

    >>> Derived("contains", ("note",), "fraud").name
    'contains(note, "fraud")'
    """

    function: Function
    sources: tuple[str, ...]
    text: str | None = None
    entries: dict[tuple[str, ...], int] = field(default_factory=dict)

    @cached_property
    def name(self) -> str:
        """The same in all rules that derive the same, so that they can share encoded givens."""
        operands = [quote(source, RESERVED) for source in self.sources]
        if self.text is not None:
            operands.append(in_quotes(self.text))
        if self.function == "lookup":
            listed = json.dumps(sorted(self.entries.items()))
            operands.append(hashlib.sha256(listed.encode()).hexdigest()[:16])
        return f"{self.function}({', '.join(operands)})"


def missing_of(given: str) -> Derived:
    """Where a given that is declared with `?` has no value."""
    return Derived("missing", (given,))
