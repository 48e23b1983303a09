"""The page of a model from `logicnet fit`. One that was saved with its findings needs no torch."""

from typing import Any

from logicnet.automl.saved import RULES_FILE, FitRecord, RuleFile
from logicnet.io.model_folder import SavedModel
from logicnet.report.charts import by_epoch, line_chart
from logicnet.report.comparison import compare_methods, gain_verdict
from logicnet.report.rule_table import RuleEntry, rule_entries
from logicnet.report.verdicts import FLAGS, judge
from logicnet.report.wording import LEVELS, Item, Verdict, counted, number

TROUBLE = ("contradicted", "harmful", "broken_in_data", "doubtful")  # the flags that bring a rule to the top
COUNT_AFRESH = "To count how often each is broken, and see the rows that it changes, make the report on a data file."


def content(saved: SavedModel, fresh: dict[str, Any] | None = None) -> dict[str, Any]:
    """What the template shows. `fresh` has findings from the user's file, which take the place of the saved ones."""
    record = saved.settings(FitRecord)
    summary = record.summary
    rule_file = RuleFile(saved, RULES_FILE)
    fresh = fresh or {}
    edited = rule_file.edited_since(summary)
    notes = []
    if edited:
        notes.append(
            Verdict("no_findings", "note", "The rules were edited after training", "" if fresh else COUNT_AFRESH)
        )
    elif not summary.get("findings") and not fresh:
        notes.append(Verdict("no_findings", "note", "This model was saved without counts for its rules", COUNT_AFRESH))
    if summary.get("findings") and not edited:
        found = summary["findings"] | fresh
        weights = summary.get("weights", [])
    else:
        found = fresh or _rules_alone(saved)
        weights = []

    entries = rule_entries(rule_file.document.rules, found, weights)
    verdicts = judge(entries, found, fresh="data" in fresh)
    if summary.get("left_to_repair") and not edited:
        verdicts.append(_left_to_repair(entries, set(summary["left_to_repair"])))
    comparison = compare_methods(summary) if summary.get("variants") else None
    if comparison is not None and comparison.plain is not None:
        verdicts.append(gain_verdict(comparison, comparison.plain))
    verdicts.sort(key=lambda verdict: LEVELS.index(verdict.level))

    answers = found.get("answers")
    cells = found.get("cells", {})
    row = None
    diagnostics = None
    if answers:
        row = _with_rule_names(answers["row"], answers["place"], entries, cells)
        diagnostics = answers["diagnostics"]
    curves = summary.get("curves", {})
    return {
        "facts": _facts(record, entries),
        "verdicts": verdicts + notes,
        "comparison": comparison,
        "charts": [
            line_chart("Validation score", "epoch", "score", by_epoch(curves, "scores")),
            line_chart("Training loss, each method's own", "epoch", "loss", by_epoch(curves, "losses")),
        ],
        "ledger": entries,
        "ranked": sorted(entries, key=_urgency),
        "flags": {kind: text for kind, text in FLAGS.items() if any(kind in entry.flags for entry in entries)},
        "data": found.get("data"),
        "answers": answers,
        "cells": cells,
        "row": row,
        "of_saved": bool(fresh) or not summary.get("saved", {}).get("refitted"),
        "method": record.method,
        "diagnostics": diagnostics,
        "result": {"rules": [vars(entry) for entry in entries], "row": row, "diagnostics": diagnostics},
    }


def _rules_alone(saved: SavedModel) -> dict[str, Any]:
    from logicnet.report.recompute import rules_alone  # which loads torch

    return rules_alone(saved.folder)


def _facts(record: FitRecord, entries: list[RuleEntry]) -> list[str]:
    """The line under the page's title."""
    hard = sum(entry.hard for entry in entries)
    facts = [f"{counted(hard, 'hard rule')} and {len(entries) - hard:,} soft"]
    if "rows" in record.summary:
        facts.append(counted(record.summary["rows"]["train"], "training row"))
    facts.append(f"method: {record.method}")
    if hard < len(entries):
        facts.append(f"strength {number(record.strength)}")
    return facts


def _left_to_repair(entries: list[RuleEntry], names: set[str]) -> Verdict:
    items = [Item(entry.name, rule=entry.number) for entry in entries if entry.hard and entry.name in names]
    return Verdict(
        "left_to_repair",
        "warning",
        f"Training left {counted(len(items), 'hard rule')} to repair",
        "Probabilities under them could not be found within the tolerance. Every answer obeys them, and the "
        "probabilities do not reflect them.",
        items,
    )


def _urgency(entry: RuleEntry) -> tuple[int, int]:
    """Rules in trouble, then those that change most."""
    trouble = min((rank for rank, kind in enumerate(TROUBLE) if kind in entry.flags), default=len(TROUBLE))
    return trouble, -entry.answers.get("changed", 0)


def _with_rule_names(
    row: dict[str, Any], place: str, entries: list[RuleEntry], cells: dict[int, Any]
) -> dict[str, Any]:
    """An explained row, with each rule as its number and its name."""

    def named(rules: list[int]) -> list[dict[str, Any]]:
        return [{"number": entries[rule].number, "name": entries[rule].name} for rule in rules]

    return {
        "place": f"{place} {row['line']}",
        **row,
        "rules": named(row["rules"]),
        "broken_before": named(row["broken_before"]),
        "broken_after": named(row["broken_after"]),
        "outputs": [output | {"rules": named(output["rules"])} for output in row["outputs"]],
        "cells": cells.get(row["line"]),
    }
