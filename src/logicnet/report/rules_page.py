"""The page of a model from `logicnet fit`. One that was saved with its findings needs no torch."""

from typing import Any

from logicnet.automl.names import recipe
from logicnet.automl.saved import RULES_FILE, FitRecord, RuleFile
from logicnet.errors import listing
from logicnet.io.model_folder import SavedModel
from logicnet.language.ast import Document
from logicnet.report.charts import by_epoch, line_chart
from logicnet.report.comparison import compare_methods, gain_verdict
from logicnet.report.feature_table import feature_verdicts, feature_view
from logicnet.report.performance import performance_verdicts, performance_view
from logicnet.report.rule_table import RuleEntry, rule_entries
from logicnet.report.score import Score
from logicnet.report.verdicts import FLAGS, judge
from logicnet.report.wording import LEVELS, Item, Verdict, counted, number

TROUBLE = ("contradicted", "harmful", "broken_in_data", "doubtful", "distrusted")  # bring a rule to the top
COUNT_AFRESH = "To count how often each is broken, and see the rows that it changes, make the report on a data file."


def content(saved: SavedModel, fresh: dict[str, Any] | None = None) -> dict[str, Any]:
    """What the template shows. `fresh` has findings from the user's file, which take the place of the saved ones."""
    record = saved.settings(FitRecord)
    rule_file = RuleFile(saved, RULES_FILE)
    fresh = fresh or {}
    edited = rule_file.edited_since(record.summary)
    model = _model_part(record.summary, fresh)
    rules = _rules_part(saved, record.summary, rule_file, edited, fresh)
    verdicts = sorted(rules["verdicts"] + model["verdicts"], key=lambda verdict: LEVELS.index(verdict.level))
    if edited:
        text = "" if fresh else f"The scores are those of the rules as they were. {COUNT_AFRESH}"
        verdicts.append(Verdict("no_findings", "note", "The rules were edited after training", text))
    elif not record.summary.get("findings") and not fresh:
        title = "This model was saved without counts for its rules"
        verdicts.append(Verdict("no_findings", "note", title, COUNT_AFRESH))
    curves = record.summary.get("curves", {})
    return {
        **model,
        **rules,
        "facts": _facts(record, rule_file.document),
        "verdicts": verdicts,
        "charts": [
            line_chart("Validation score", "epoch", "score", by_epoch(curves, "scores")),
            line_chart("Training loss, each method's own", "epoch", "loss", by_epoch(curves, "losses")),
        ],
        "members": record.summary.get("saved", {}).get("members", []),
        "method": record.method,
        "result": model["result"] | rules["result"],
    }


def _model_part(summary: dict[str, Any], fresh: dict[str, Any]) -> dict[str, Any]:
    """The score, the errors and the features."""
    comparison = compare_methods(summary) if summary.get("variants") else None
    performance = fresh.get("performance") or summary.get("performance")
    score = None
    if "performance" in fresh:
        score = Score.of_file(fresh["performance"], fresh["data"]["place"].rpartition(", ")[0], summary.get("headline"))
    elif comparison is not None:
        score = Score.of_fit(comparison, chose="weak" not in summary)
    records = summary.get("features", [])
    verdicts = feature_verdicts(records)
    if score is not None:
        verdicts += score.verdicts()
    if performance:
        verdicts += performance_verdicts(performance)
    if comparison is not None and comparison.plain is not None and comparison.plain is not comparison.chosen:
        verdicts.append(gain_verdict(comparison, comparison.plain))
    return {
        "score": score,
        "comparison": comparison,
        "performance": performance_view(performance, score.key) if performance and score else None,
        "features": feature_view(records, performance["importance"] if performance else None),
        "repeats": summary.get("repeats", {}),
        "verdicts": verdicts,
        "result": {"score": score and score.to_dict(), "performance": performance, "features": records},
    }


def _rules_part(
    saved: SavedModel, summary: dict[str, Any], rule_file: RuleFile, edited: bool, fresh: dict[str, Any]
) -> dict[str, Any]:
    """The table of rules, one row explained, and the diagnostics."""
    of_saved = bool(fresh) or not summary.get("saved", {}).get("refitted")
    if edited:
        summary = {}
    weak = summary.get("weak")
    found = dict(summary.get("findings") or {})
    if weak and not weak["labelled_rows"]:  # there the counts would read as if labels had borne every rule out
        found.pop("data", None)
    found = found | fresh or _rules_alone(saved)
    entries = rule_entries(rule_file.document.rules, found, summary)
    verdicts = judge(entries, found, fresh="data" in fresh)
    if summary.get("left_to_repair"):
        verdicts.append(_left_to_repair(entries, set(summary["left_to_repair"])))
    answers = found.get("answers")
    cells = found.get("cells", {})
    row = None
    diagnostics = None
    if answers:
        row = _with_rule_names(answers["row"], answers["place"], entries, cells)
        diagnostics = answers["diagnostics"]
    return {
        "verdicts": verdicts,
        "weak": weak,
        "ledger": entries,
        "ranked": sorted(entries, key=_urgency),
        "flags": {kind: text for kind, text in FLAGS.items() if any(kind in entry.flags for entry in entries)},
        "data": found.get("data"),
        "answers": answers,
        "cells": cells,
        "row": row,
        "of_saved": of_saved,
        "diagnostics": diagnostics,
        "result": {"rules": [vars(entry) for entry in entries], "row": row, "diagnostics": diagnostics},
    }


def _rules_alone(saved: SavedModel) -> dict[str, Any]:
    from logicnet.report.recompute import rules_alone  # which loads torch

    return rules_alone(saved.folder)


def _facts(record: FitRecord, document: Document) -> list[str]:
    """The line under the page's title."""
    outputs = [each for each in document.declarations if each.kind in ("label", "class", "number") and not each.hidden]
    facts = [f"Predicts {listing([output.name for output in outputs], 4)}"]
    if "rows" in record.summary:
        noun = "sentence" if any(output.sequence for output in outputs) else "row"
        facts.append(counted(record.summary["rows"]["train"], f"training {noun}"))
    soft = sum(rule.weight is not None for rule in document.rules)
    hard = len(document.rules) - soft
    counts = [counted(count, f"{kind} rule") for kind, count in {"hard": hard, "soft": soft}.items() if count]
    facts.append(" and ".join(counts) or "no rules")
    if soft and record.strength != 1:
        facts.append(f"strength {number(record.strength)}")
    if "saved" in record.summary and (made_of := recipe(record.summary["saved"])):
        facts.append(made_of)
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


def _urgency(entry: RuleEntry) -> tuple[float, ...]:
    """Rules in trouble, then those that cover most, then those that change most."""
    trouble = min((rank for rank, kind in enumerate(TROUBLE) if kind in entry.flags), default=len(TROUBLE))
    return trouble, -entry.votes.get("coverage", 0), -entry.answers.get("changed", 0)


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
