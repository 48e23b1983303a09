"""Everything that is known about each rule, gathered into one entry a rule."""

from dataclasses import dataclass, field
from typing import Any

from logicnet.language.ast import Rule


@dataclass
class Entry:
    """`data` and `answers` hold this rule's counts from the findings, and are empty where there are none.

    `weighed` is its entry in the summary's weights. `implied_by` has rules' numbers, and `flags` kinds of verdict.
    """

    number: int
    name: str
    text: str
    weight: float | None
    acts: bool
    weighed: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    answers: dict[str, Any] = field(default_factory=dict)
    implied_by: list[int] | None = None
    examples: list[dict[str, Any]] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)

    @property
    def hard(self) -> bool:
        return self.weight is None


def entries(rules: tuple[Rule, ...], found: dict[str, Any], weights: list[dict[str, Any]]) -> list[Entry]:
    """Rules are numbered from 1, in the order of the file."""
    idle, weighed, ledger = set(found["idle"]), {entry["rule"]: entry for entry in weights}, []
    for at, rule in enumerate(rules):
        ledger.append(entry := Entry(at + 1, rule.title, str(rule.body), rule.weight, at not in idle))
        entry.weighed = {} if entry.hard else weighed.get(entry.name, {})
    data, answers = found.get("data", {}), found.get("answers", {})
    for name in "fired", "judged", "tried", "broken", "missed":
        for entry, count in zip(ledger, data[name], strict=True) if data else ():
            entry.data[name] = count
    for name in "chance", "lines":
        for at, value in data.get(name, ()):
            ledger[at].data[name] = value
    for name in "fired", "student", "teacher", "changed", "better", "worse":
        for entry, count in zip(ledger, answers[name], strict=True) if name in answers else ():
            entry.answers[name] = count
    for example in answers.get("examples", ()):
        ledger[example["rule"]].examples.append({name: value for name, value in example.items() if name != "rule"})
    for at, reason in found["implied"]:
        ledger[at].implied_by = [other + 1 for other in reason]
    return ledger
