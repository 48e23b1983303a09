"""What the counts say about the rules, worst first."""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt
from statistics import median
from typing import Any

from logicnet.errors import listing
from logicnet.report.rule_table import RuleEntry
from logicnet.report.wording import Item, Level, Verdict, counted, number, percent

SURE = 2  # standard errors
FEWEST = 3  # breaks, before a rule is doubted
NEAR_CHANCE = 0.7  # of the breaks that chance gives, from which a rule does no better than chance
MANY = 0.1  # of the rows that try a hard rule: more breaks than slips in labelling explain
DISTRUSTED = 0.1  # of the median weight of the rules that vote
# Each kind of verdict that is about rules, and its badge in their table.
FLAGS = {
    "contradicted": "contradicted",
    "harmful": "does harm",
    "broken_in_data": "broken by labels",
    "doubtful": "partly true",
    "distrusted": "distrusted",
    "never_fires": "never fires",
    "implied": "implied",
}


@dataclass(frozen=True)
class _RuleTest:
    """One kind of verdict about rules.

    Attributes:
        kind: A key of `FLAGS`.
        level: How serious it is.
        titles: For one rule, and for several, whose number takes the place of {}.
        text: What to do about it.
        evidence: What shows it of a rule, which may be empty; None if the rule passes.
    """

    kind: str
    level: Level
    titles: tuple[str, str]
    text: str
    evidence: Callable[[RuleEntry], str | None]


def judge(entries: list[RuleEntry], found: dict[str, Any], fresh: bool) -> list[Verdict]:
    """The verdicts on a model's rules. Also sets each entry's flags.

    Args:
        entries: One for each rule.
        found: The findings that they were made from.
        fresh: Whether the labels counted are other than those that `fit` weighed the rules on.
    """
    verdicts = []
    for test in _tests(entries, found, fresh):
        items = []
        for entry in entries:
            if "contradicted" in entry.flags:  # which says all that there is to say
                continue
            detail = test.evidence(entry)
            if detail is not None:
                items.append(Item(entry.name, detail, entry.number))
                entry.flags.append(test.kind)
        if items:
            one, several = test.titles
            title = one if len(items) == 1 else several.format(f"{len(items):,}")
            verdicts.append(Verdict(test.kind, test.level, title, test.text, items))
    if found["tested"] < len(entries):
        text = f"It tested {found['tested']:,} of the {len(entries):,} rules, and others may be implied too."
        verdicts.append(Verdict("cut_short", "note", "The search for implied rules was cut short", text))
    if found.get("data") and entries and all(verdict.level == "note" for verdict in verdicts):
        untried = sum(not entry.data["tried"] for entry in entries)
        text = f"They leave {counted(untried, 'rule')} untested." if untried else ""
        verdicts.insert(0, Verdict("agreed", "good", "The labels contradict no rule", text))
    return verdicts


def _tests(entries: list[RuleEntry], found: dict[str, Any], fresh: bool) -> list[_RuleTest]:
    tests = [
        _RuleTest(
            "contradicted",
            "alarm",
            ("The data contradicts 1 rule", "The data contradicts {} rules"),
            "Correct or remove each one, unless it is the labels that are wrong.",
            lambda entry: _hard_contradiction(entry) if entry.hard else _soft_contradiction(entry, fresh),
        ),
        _RuleTest(
            "harmful",
            "warning",
            ("1 rule does more harm than good", "{} rules do more harm than good"),
            "Lower the weight, or remove it.",
            _harm,
        ),
        _RuleTest(
            "broken_in_data",
            "warning",
            ("Some labels break 1 hard rule", "Some labels break {} hard rules"),
            "Training treats such rows as unlabelled. logicnet check lists them all.",
            lambda entry: _slips(entry, found),
        ),
        _RuleTest("doubtful", "warning", ("1 rule is only partly true", "{} rules are only partly true"), "", _doubt),
    ]
    if weights := [entry.learned for entry in entries if entry.votes.get("coverage") and entry.learned]:
        least = DISTRUSTED * median(weights)
        titles = "1 rule was given next to no weight", "{} rules were given next to no weight"
        text = "The other evidence does not bear it out, or it only repeats another rule. Look at rows where it fires."
        tests.append(_RuleTest("distrusted", "warning", titles, text, lambda entry: _distrust(entry, least)))
    seen = []
    if "data" in found:
        seen.append(f"the labels of {counted(found['data']['rows'], 'row')}")
    if "answers" in found:
        seen.append(f"the answers of {counted(found['answers']['rows'], 'row')}")
    if any(entry.votes for entry in entries):
        seen = ["the rows that were looked at"]
    if seen:
        text = (
            f"The premise is never true in {' or in '.join(seen)}, so nothing here tests it. It is rare, or mistyped."
        )
        tests.append(_RuleTest("never_fires", "note", ("1 rule never fires", "{} rules never fire"), text, _silence))
    tests.append(
        _RuleTest(
            "implied",
            "note",
            ("1 rule is implied by others", "{} rules are implied by others"),
            "What follows from hard rules can be removed, and no answer changes. "
            "What follows from soft rules only adds to their weight.",
            lambda entry: _implication(entry, entries),
        )
    )
    return tests


def _how_often_broken(entry: RuleEntry) -> str:
    broken = entry.data["broken"]
    tried = entry.data["tried"]
    return f"Broken in {broken:,} of the {counted(tried, 'labelled row')} where it fires ({percent(broken / tried)})."


def _hard_contradiction(entry: RuleEntry) -> str | None:
    if entry.data.get("broken", 0) < FEWEST or entry.data["missed"] < MANY:
        return None
    advice = "It is hard, so the model is wrong on every such row. Give it a weight to make it soft."
    return f"{_how_often_broken(entry)} {advice}"


def _soft_contradiction(entry: RuleEntry, fresh: bool) -> str | None:
    """A soft rule is contradicted if it mostly fails, or holds no more often than it would by chance."""
    weighed = entry.weighed
    if weighed.get("contradicted"):
        text = f"The training labels break it {percent(weighed['broken'])} of the times that it fires"
        if weighed["expected"] is not None:
            text += f", and chance alone would give {percent(weighed['expected'])}"
        return f"{text}. Its weight went from {number(entry.weight)} to {number(weighed['learned'])}."
    broken = entry.data.get("broken", 0)
    allowed_for_by_fit = (weighed and not fresh) or _doubt(entry)
    if broken < FEWEST or allowed_for_by_fit:
        return None
    chance = entry.data.get("chance")
    at_chance = chance is not None and broken >= max(NEAR_CHANCE * chance, chance - SURE * sqrt(chance))
    if not at_chance and entry.data["missed"] < 0.5:
        return None
    text = _how_often_broken(entry)
    if chance is not None:
        text += f" Shuffled labels break it in {chance:,}."
    if entry.votes:
        text += f" Its weight is {number(entry.learned)}."
    elif entry.acts:
        text += " The model still follows it."
    return text


def _harm(entry: RuleEntry) -> str | None:
    """A rule that no label breaks may be named for a bad change, but only passes on what others started."""
    better = entry.answers.get("better", 0)
    worse = entry.answers.get("worse", 0)
    if not entry.data.get("broken") or worse - better <= SURE * sqrt(worse + better):
        return None
    return f"It made {counted(worse, 'row')} worse and {better:,} better."


def _slips(entry: RuleEntry, found: dict[str, Any]) -> str | None:
    if not entry.hard or not entry.data.get("broken"):
        return None
    text = _how_often_broken(entry)
    if entry.data.get("lines"):
        text += f" See {found['data']['place']} {listing(entry.data['lines'], quote='')}."
    return text


def _doubt(entry: RuleEntry) -> str | None:
    weighed = entry.weighed
    if entry.weight is None or not weighed:
        return None
    low = weighed.get("low", weighed["learned"])
    high = weighed.get("high", weighed["learned"])
    if low >= entry.weight and weighed["broken"] < 0.5:
        return None
    text = f"The training labels break it {percent(weighed['broken'])} of the times that it fires."
    if low < entry.weight:
        weight = f"between {number(low)} and {number(high)}, by row" if low < high else number(low)
        text += f" Its weight went from {number(entry.weight)} to {weight}."
    return text


def _distrust(entry: RuleEntry, least: float) -> str | None:
    if not entry.votes.get("coverage") or entry.learned is None or entry.learned >= least:
        return None
    conflict = percent(entry.votes["conflict"] / entry.votes["coverage"])
    return f"Another rule contradicts {conflict} of its votes. Its weight is {number(entry.learned)}."


def _silence(entry: RuleEntry) -> str | None:
    always_true = entry.implied_by == []
    if entry.data.get("fired") or entry.answers.get("fired") or entry.votes.get("coverage") or always_true:
        return None
    return ""


def _implication(entry: RuleEntry, entries: list[RuleEntry]) -> str | None:
    if entry.implied_by is None:
        return None
    if not entry.implied_by:
        return "It is always true."
    reasons = [entries[other - 1] for other in entry.implied_by]
    text = f"It follows from {listing([reason.name for reason in reasons], 4)}"
    if all(reason.hard for reason in reasons):
        return f"{text}."
    if len(reasons) == 1:
        return f"{text}, a soft rule."
    return f"{text}, of which some are soft."
