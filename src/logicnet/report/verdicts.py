"""What the counts say about the rules, worst first."""

from collections.abc import Callable, Iterator
from math import sqrt
from typing import Any

from logicnet.errors import listing
from logicnet.report.rule_table import Entry
from logicnet.report.wording import Item, Verdict, counted, number, percent

SURE = 2  # standard errors
FEWEST, NEAR_CHANCE = 3, 0.7  # breaks, and their share of those that chance gives, before a rule is doubted
MANY = 0.1  # of the rows that try a hard rule: more breaks than slips in labelling explain
# Each kind of verdict that is about rules, and its badge in their table.
FLAGS = {
    "contradicted": "contradicted",
    "harmful": "does harm",
    "broken_in_data": "broken by labels",
    "doubtful": "partly true",
    "never_fires": "never fires",
    "implied": "implied",
}


def judge(ledger: list[Entry], found: dict[str, Any], fresh: bool) -> list[Verdict]:
    """Also sets each entry's flags. With `fresh`, the labels counted are not those that `fit` weighed the rules on."""
    verdicts, data, answers = [], found.get("data"), found.get("answers")

    def add(kind: str, level: Any, title: str, text: str, evidence: Callable[[Entry], str | None]) -> None:
        items = []
        for entry in ledger:
            if "contradicted" not in entry.flags and (detail := evidence(entry)) is not None:
                items.append(Item(entry.name, detail, entry.number))
                entry.flags.append(kind)
        if items:
            one = len(items) == 1
            title = title.format(
                n=counted(len(items), "rule"),
                hard=counted(len(items), "hard rule"),
                s="s" * one,
                es="es" * one,
                be="is" if one else "are",
            )
            verdicts.append(Verdict(kind, level, title, text, items))

    add(
        "contradicted",
        "alarm",
        "The data contradicts {n}",
        "Correct or remove each one, unless it is the labels that are wrong.",
        lambda entry: _contradiction(entry, fresh),
    )
    add("harmful", "warning", "{n} do{es} more harm than good", "Lower the weight, or remove it.", _harm)
    add(
        "broken_in_data",
        "warning",
        "Some labels break {hard}",
        "Training treats such rows as unlabelled. logicnet check lists them all.",
        lambda entry: _broken(entry) + _lines(entry, found) if entry.hard and entry.data.get("broken") else None,
    )
    add("doubtful", "warning", "{n} {be} only partly true", "", _doubt)
    if data or answers:
        seen = [f"the {what} of {counted(part['rows'], 'row')}" for what, part in _parts(found)]
        add(
            "never_fires",
            "note",
            "{n} never fire{s}",
            f"The premise is never true in {' or in '.join(seen)}, so nothing here tests it. It is rare, or mistyped.",
            lambda e: "" if not (e.data.get("fired") or e.answers.get("fired") or e.implied_by == []) else None,
        )
    add(
        "implied",
        "note",
        "{n} {be} implied by others",
        "What follows from hard rules can be removed, and no answer changes. "
        "What follows from soft rules only adds to their weight.",
        lambda entry: _implication(entry, ledger),
    )
    if found["tested"] < len(ledger):
        tested = f"It tested {found['tested']:,} of the {len(ledger):,} rules, and others may be implied too."
        verdicts.append(Verdict("cut_short", "note", "The search for implied rules was cut short", tested))
    if data and ledger and not any(verdict.level != "note" for verdict in verdicts):
        untried = sum(not entry.data["tried"] for entry in ledger)
        text = f"They leave {counted(untried, 'rule')} untested." if untried else ""
        verdicts.insert(0, Verdict("agreed", "good", "The labels contradict no rule", text))
    return verdicts


def _parts(found: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    return ((what, found[key]) for what, key in (("labels", "data"), ("answers", "answers")) if key in found)


def _broken(entry: Entry) -> str:
    broken, tried = entry.data["broken"], entry.data["tried"]
    return f"Broken in {broken:,} of the {counted(tried, 'labelled row')} where it fires ({percent(broken / tried)})."


def _lines(entry: Entry, found: dict[str, Any]) -> str:
    lines = entry.data.get("lines")
    return f" See {found['data']['place']} {listing(lines, quote='')}." if lines else ""


def _contradiction(entry: Entry, fresh: bool) -> str | None:
    """A soft rule is contradicted if it mostly fails, or holds no more often than it would by chance."""
    weighed, broken, chance = entry.weighed, entry.data.get("broken", 0), entry.data.get("chance")
    if entry.hard:
        if broken < FEWEST or entry.data["missed"] < MANY:
            return None
        return (
            f"{_broken(entry)} It is hard, so the model is wrong on every such row. Give it a weight to make it soft."
        )
    if weighed.get("contradicted"):
        expected = weighed["expected"]
        by_chance = "" if expected is None else f", and chance alone would give {percent(expected)}"
        return (
            f"The training labels break it {percent(weighed['broken'])} of the times that it fires{by_chance}. "
            f"Its weight went from {number(entry.weight)} to {number(weighed['learned'])}."
        )
    if broken < FEWEST or (weighed and not fresh) or _doubt(entry):  # a doubt that `fit` has allowed for
        return None
    idle = chance is not None and broken >= max(NEAR_CHANCE * chance, chance - SURE * sqrt(chance))
    if not idle and entry.data["missed"] < 0.5:
        return None
    shuffled = "" if chance is None else f" Shuffled labels break it in {chance:,}."
    return f"{_broken(entry)}{shuffled}{' The model still follows it.' * entry.acts}"


def _harm(entry: Entry) -> str | None:
    """A rule that no label breaks may be named for a bad change, but only passes on what others started."""
    better, worse = entry.answers.get("better", 0), entry.answers.get("worse", 0)
    if not entry.data.get("broken") or worse - better <= SURE * sqrt(worse + better):
        return None
    return f"It made {counted(worse, 'row')} worse and {better:,} better."


def _doubt(entry: Entry) -> str | None:
    weighed = entry.weighed
    if entry.weight is None or not weighed:
        return None
    low, high = weighed.get("low", weighed["learned"]), weighed.get("high", weighed["learned"])
    if low >= entry.weight and weighed["broken"] < 0.5:
        return None
    weight = f"between {number(low)} and {number(high)}, by row" if low < high else number(low)
    moved = f" Its weight went from {number(entry.weight)} to {weight}." * (low < entry.weight)
    return f"The training labels break it {percent(weighed['broken'])} of the times that it fires.{moved}"


def _implication(entry: Entry, ledger: list[Entry]) -> str | None:
    if not entry.implied_by:
        return None if entry.implied_by is None else "It is always true."
    reasons = [ledger[other - 1] for other in entry.implied_by]
    soft = (
        "" if all(reason.hard for reason in reasons) else ", of which some are soft" if reasons[1:] else ", a soft rule"
    )
    return f"It follows from {listing([reason.name for reason in reasons], 4)}{soft}."
