"""The rules that were found, as a file and as data."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, get_args

from logicnet.automl.suggest.evidence import Kind, Split, Suggestion
from logicnet.language.ast import RESERVED, Declaration
from logicnet.language.lark_utils import quote

WIDTH = 116
HEADINGS: dict[Kind, str] = {
    "implication": "Outputs that go together",
    "exclusion": "Outputs that exclude each other",
    "combination": "Allowed combinations",
    "bound": "Bounds on numbers",
    "condition": "Conditions on other columns",
    "scheme": "The order of tags",
}


@dataclass(frozen=True)
class SuggestOptions:
    """The options of `logicnet suggest`.

    Attributes:
        confidence: The share of its rows on which a soft rule must hold.
        max_rules: How many rules to keep, besides the hard ones about outputs alone.
        seed: Of the split.
        text: Columns that are searched for keywords, whatever they look like.
        categorical: Columns that hold categories, whatever they look like.
        ignore: Columns that no rule reads.
    """

    confidence: float = 0.9
    max_rules: int = 15
    seed: int = 0
    text: Sequence[str] = ()
    categorical: Sequence[str] = ()
    ignore: Sequence[str] = ()


@dataclass(frozen=True)
class Proposal:
    """Suggested rules. `str` gives them as a rules file.

    Attributes:
        outputs: The declarations of the targets.
        suggestions: By kind, and the hard ones first.
        left_out: How many more were found, with less evidence.
        rows: The labelled rows.
        held_out: How many of them no search saw.
    """

    outputs: tuple[Declaration, ...]
    suggestions: list[Suggestion]
    left_out: int
    rows: int
    held_out: int

    @classmethod
    def of(
        cls, outputs: tuple[Declaration, ...], found: Sequence[Suggestion], split: Split, options: SuggestOptions
    ) -> "Proposal":
        """Keep every hard rule about outputs alone, since a hierarchy is of use only whole, and the best others."""
        optional = [rule for rule in found if rule.givens or not rule.hard]
        optional.sort(key=lambda rule: (not rule.hard, -rule.evidence.surprise))
        kept = [rule for rule in found if rule.hard and not rule.givens] + optional[: options.max_rules]
        kept.sort(key=lambda rule: (get_args(Kind).index(rule.kind), not rule.hard))
        return cls(outputs, kept, len(found) - len(kept), len(split.held_out), int(split.held_out.sum()))

    def records(self) -> list[dict[str, Any]]:
        """Each rule and its counts, for JSON."""
        return [
            {
                "rule": rule.formula,
                "kind": rule.kind,
                "hard": rule.hard,
                "weight": None if rule.hard else rule.evidence.weight,
                "support": rule.evidence.support,
                "failures": rule.evidence.failures,
                "held_out_support": rule.evidence.held_out_support,
                "held_out_held": rule.evidence.held_out_support - rule.evidence.held_out_failures,
            }
            for rule in self.suggestions
        ]

    def __str__(self) -> str:
        lines = [
            f"# Suggested from {self.rows:,} rows, of which {self.held_out:,} were held out of the search.",
            '# These describe one sample. Keep the rules that you believe: one with no "@ weight" binds every answer.',
            "",
            *self._declarations(),
        ]
        for kind, rules in groupby(self.suggestions, lambda rule: rule.kind):
            lines += ["", f"# {HEADINGS[kind]}", *map(_statement, rules)]
        return "\n".join(lines) + "\n"

    def _declarations(self) -> list[str]:
        lines = []
        for is_label, run in groupby(self.outputs, lambda output: output.kind == "label" and not output.shape):
            if is_label:
                names = [quote(output.name, RESERVED) for output in run]
                lines += [f"label {line}" for line in _filled(names)]
            else:
                lines += map(str, run)
        givens = dict.fromkeys(given for rule in self.suggestions for given in rule.givens)
        return [*lines, *map(str, givens)]


def _statement(rule: Suggestion) -> str:
    evidence = rule.evidence
    held = evidence.held_out_support - evidence.held_out_failures
    comment = f"# support {evidence.support:,}; held on {held:,} of {evidence.held_out_support:,} held out"
    header = [] if rule.name is None else [quote(rule.name, RESERVED)]
    if not rule.hard:
        header.append(f"@ {evidence.weight}")
    text = f"{' '.join(header)}: {rule.formula}" if header else rule.formula
    if "\n" in text:
        return f"{comment}\n{text}"
    return f"{text}  {comment}"


def as_block(items: Sequence[str]) -> str:
    """A set in the rule language, on several lines if it is long."""
    lines = _filled(items)
    if len(lines) == 1:
        return f"{{{lines[0]}}}"
    return "{\n" + textwrap.indent(",\n".join(lines), "    ") + "\n}"


def _filled(items: Sequence[str]) -> list[str]:
    """The items with commas between, as many to a line as fit. `textwrap` would break inside a quoted name."""
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) + 2 <= WIDTH:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    return lines
