"""Everything that is known about each rule, gathered into one entry a rule."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from logicnet.language.ast import Rule

DATA_COUNTS = ("fired", "judged", "tried", "broken", "missed")
DATA_PAIRS = ("chance", "lines")  # saved as (rule, value), since few rules have one
ANSWER_COUNTS = ("fired", "student", "teacher", "changed", "better", "worse")


@dataclass
class RuleEntry:
    """One line of the table of rules.

    Attributes:
        number: The rule's place in its file, from 1.
        name: Its name, or else its text.
        text: Its formula.
        weight: As written; None for a hard rule.
        acts: Whether it can change an answer.
        weighed: Its entry in the summary's weights, if it has one.
        votes: Its line in the summary of a fit from rules, if it has one: coverage, overlap, conflict and so on.
        data: Its counts in the labels, if there are any.
        answers: Its counts in the answers, if there are any.
        implied_by: The numbers of the rules that imply it; empty if it is always true, and None if neither.
        examples: Rows whose answer it changed.
        flags: The kinds of verdict that name it.
    """

    number: int
    name: str
    text: str
    weight: float | None
    acts: bool
    weighed: dict[str, Any] = field(default_factory=dict)
    votes: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    answers: dict[str, Any] = field(default_factory=dict)
    implied_by: list[int] | None = None
    examples: list[dict[str, Any]] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)

    @property
    def hard(self) -> bool:
        return self.weight is None

    @property
    def learned(self) -> float | None:
        """The weight that the model uses."""
        return self.votes.get("weight", self.weighed.get("learned", self.weight))


def rule_entries(rules: Sequence[Rule], found: dict[str, Any], summary: dict[str, Any]) -> list[RuleEntry]:
    """An entry for each rule, in the order of the file, from some findings and from how `fit` weighed the rules."""
    idle = set(found["idle"])
    weighed = {entry["rule"]: entry for entry in summary.get("weights", [])}
    votes = {line["rule"]: line for line in summary["weak"]["rules"]} if "weak" in summary else {}
    entries = []
    for index, rule in enumerate(rules):
        entry = RuleEntry(index + 1, rule.title, str(rule.body), rule.weight, acts=index not in idle)
        if not entry.hard:
            entry.weighed = weighed.get(entry.name, {})
        entry.votes = votes.get(entry.name, {})
        entries.append(entry)
    if found.get("data"):
        _add_data(entries, found["data"])
    if found.get("answers"):
        _add_answers(entries, found["answers"])
    for index, reasons in found["implied"]:
        entries[index].implied_by = [reason + 1 for reason in reasons]
    return entries


def _add_data(entries: list[RuleEntry], data: dict[str, Any]) -> None:
    for name in DATA_COUNTS:
        for entry, count in zip(entries, data[name], strict=True):
            entry.data[name] = count
    for name in DATA_PAIRS:
        for index, value in data.get(name, ()):
            entries[index].data[name] = value


def _add_answers(entries: list[RuleEntry], answers: dict[str, Any]) -> None:
    for name in ANSWER_COUNTS:
        if name in answers:
            for entry, count in zip(entries, answers[name], strict=True):
                entry.answers[name] = count
    for example in answers.get("examples", ()):
        entries[example["rule"]].examples.append({name: value for name, value in example.items() if name != "rule"})
