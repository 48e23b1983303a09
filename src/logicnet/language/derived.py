"""Derived givens: numbers that are worked out from the caller's text, categories and dates before any rule is read.

A rule such as `contains(note, "fraud") -> review` is grounded on a yes/no given named `contains(note, fraud)`, so
the compiler and the back ends see only numbers. `tensors/given_encoder.py` computes them.
"""

import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

from logicnet.language.ast import Value

DatePart = Literal["year", "month", "day", "weekday", "hour"]
Function = Literal["missing", "contains", "matches", "fingerprint", "lookup", DatePart]
DATE_PARTS: dict[str, DatePart] = {part: part for part in get_args(DatePart)}
SECONDS_PER_DAY = 86_400
MAX_SPELLED = 100  # characters of phrases or of a pattern that a name holds in full
# `torch.export` pastes the keys of a dict into Python source, where quotes and backslashes would break it.
_UNSAFE = re.compile(r"""["'\\{},%\x00-\x1f]""")


@dataclass(frozen=True)
class Derived:
    """One function of some declared givens, entry by entry.

    Attributes:
        function: A "fingerprint" is a number that equal texts share. "lookup" finds the sources' values in `entries`.
        sources: The names of the givens that it reads, which have one shape.
        texts: The phrases of "contains", of which any will do, or the pattern of "matches".
        entries: For "lookup", the number of each tuple of values, from 1 up. Any other tuple has 0. A text stands for
            itself, and any other value for the whole number that encodes it.

    >>> Derived("contains", ("note",), ("fraud",)).name
    'contains(note, fraud)'
    """

    function: Function
    sources: tuple[str, ...]
    texts: tuple[str, ...] = ()
    entries: dict[tuple[Value, ...], int] = field(default_factory=dict)

    @cached_property
    def name(self) -> str:
        """The same in all rules that derive the same, so that they can share encoded givens."""
        operands = [*self.sources, *self.texts]
        if self.entries or sum(map(len, self.texts)) > MAX_SPELLED:
            listed = json.dumps([self.texts, sorted(self.entries.items())])
            operands = [*self.sources, *(text[:20] for text in self.texts[:1])]
            operands.append(hashlib.sha256(listed.encode()).hexdigest()[:16])
        operands = [_UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", operand) for operand in operands]
        return f"{self.function}({', '.join(operands)})"


def missing_of(given: str) -> Derived:
    """Where a given that is declared with `?` has no value."""
    return Derived("missing", (given,))


def looks_derived(name: object) -> bool:
    """Whether some rules could have a derived given of this name."""
    return isinstance(name, str) and name.endswith(")") and name.partition("(")[0] in get_args(Function)
