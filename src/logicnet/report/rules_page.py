"""The page of a model from `logicnet fit`. One that was saved with its findings needs no torch."""

from typing import Any
from zlib import crc32

from logicnet.errors import InputError, RuleError
from logicnet.io.files import open_text
from logicnet.io.model_folder import SavedModel
from logicnet.language.parser import parse
from logicnet.report.charts import by_epoch, line_chart
from logicnet.report.rule_table import Entry, entries
from logicnet.report.verdicts import FLAGS, judge
from logicnet.report.wording import Verdict, counted, number, percent

# Each score's heading, and whether it is a share. The first that a model has is its headline, but see `_gain`.
SCORES = {
    "strict_f1": ("strict F1", True),
    "lenient_f1": ("lenient F1", True),
    "r2": ("R²", False),
    "rmse": ("RMSE", False),
    "accuracy": ("accuracy", True),
    "auprc": ("AU(PRC)", False),
    "exact": ("whole row right", True),
    "broken": ("breaks a hard rule", True),
    "soft_broken": ("breaks a soft rule", True),
}


def content(saved: SavedModel, fresh: dict[str, Any] | None = None) -> dict[str, Any]:
    """`fresh` has findings from the user's file, which take the place of the saved ones."""
    summary, source = saved.config["summary"], saved.folder / "rules.txt"
    with open_text(source) as stream:
        try:
            document = parse(stream.read())
        except RuleError as error:
            raise InputError(f"{source}, {error}") from None
    found, notes = summary.get("findings") or {}, []
    if found.get("digest") != crc32(str(document).encode()):
        from logicnet.report.recompute import rules_alone

        cause = "The rules were edited after training" if found else "This model was saved without counts for its rules"
        advice = "To count how often each is broken, and see the rows that it changes, run logicnet report with --data."
        notes = [Verdict("no_findings", "note", cause, "" if fresh else advice)] * (bool(found) or not fresh)
        found, summary = fresh or rules_alone(saved.folder), summary | {"weights": []}
    found = found | (fresh or {})
    ledger, answers = entries(document.rules, found, summary.get("weights", [])), found.get("answers")
    verdicts = judge(ledger, found, "data" in (fresh or {}))
    comparison = _comparison(summary) if summary.get("variants") else None
    verdicts += [_gain(comparison)] if comparison and comparison["plain"] else []
    verdicts.sort(key=lambda verdict: ("alarm", "warning", "good", "note").index(verdict.level))
    row = answers and _named(answers["row"], answers["place"], ledger, found.get("cells", {}))
    hard, curves = sum(entry.hard for entry in ledger), summary.get("curves", {})
    return {
        "facts": [
            f"{counted(hard, 'hard rule')} and {len(ledger) - hard:,} soft",
            *([counted(summary["rows"]["train"], "training row")] if "rows" in summary else []),
            f"method: {saved.config['method']}",
            *([f"strength {number(saved.config['strength'])}"] if hard < len(ledger) else []),
        ],
        "verdicts": verdicts + notes,
        "comparison": comparison,
        "charts": [
            line_chart("Validation score", "epoch", "score", by_epoch(curves, "scores")),
            line_chart("Training loss, each method's own", "epoch", "loss", by_epoch(curves, "losses")),
        ],
        "ledger": ledger,
        "ranked": sorted(ledger, key=_urgency),
        "flags": {kind: text for kind, text in FLAGS.items() if any(kind in entry.flags for entry in ledger)},
        "data": found.get("data"),
        "answers": answers,
        "cells": found.get("cells", {}),
        "row": row,
        "of_saved": bool(fresh) or not summary.get("saved", {}).get("refitted"),
        "method": saved.config["method"],
        "diagnostics": answers and answers["diagnostics"],
        "result": {
            "rules": [vars(entry) for entry in ledger],
            "row": row,
            "diagnostics": answers and answers["diagnostics"],
        },
    }


def _urgency(entry: Entry) -> tuple[int, int]:
    """Rules in trouble, then those that change most."""
    trouble = [at for at, kind in enumerate(list(FLAGS)[:4]) if kind in entry.flags]
    return min(trouble, default=4), -entry.answers.get("changed", 0)


def _comparison(summary: dict[str, Any]) -> dict[str, Any]:
    saved, part = summary["saved"], "test" if "test" in summary["rows"] else "valid"
    variants, refitted = list(summary["variants"]), saved["refitted"] and part == "test"
    variants += [{**saved, "variant": f"{saved['variant']}, refitted", "score": None}] * refitted
    keys = list(variants[0][part])
    keys.sort(key=lambda key: list(SCORES).index(key if key in SCORES else "exact"))
    columns = [SCORES.get(key, (f"accuracy where {key.removeprefix('on_')}", True)) for key in keys]
    if "accuracy" in keys and "auprc" in keys:  # the labels are then left to AU(PRC)
        columns[keys.index("accuracy")] = "class accuracy", True
    rows = [
        {
            "variant": variant["variant"],
            "score": variant["score"],
            "values": [variant[part].get(key) for key in keys],
            "saved": variant is variants[-1] if refitted else variant["variant"] == saved["variant"],
        }
        for variant in variants
    ]
    for row in rows:
        row["cells"] = [
            percent(value) if share else f"{value:.4f}" if value == value else number(value)
            for value, (_, share) in zip(row["values"], columns, strict=True)
        ]
    by_name = {row["variant"]: row for row in rows}
    return {
        "set": counted(summary["rows"][part], "test row" if part == "test" else "validation row"),
        "tested": part == "test",
        "keys": keys,
        "columns": [title for title, _ in columns],
        "rows": rows,
        "plain": by_name.get("plain"),
        "chosen": by_name[saved["variant"]],
        "refitted": saved["refitted"],
        "exact": summary["exact_inference"],
    }


def _gain(comparison: dict[str, Any]) -> Verdict:
    """The chosen method against no rules, before any refitting, so that both saw the same rows."""
    plain, chosen, keys = comparison["plain"], comparison["chosen"], comparison["keys"]
    # Class accuracy says nothing of the labels beside the classes, which may be all that the rules are about.
    mixed = keys[:3] == ["accuracy", "auprc", "exact"]
    at, what = (2, "the share of wholly right rows") if mixed else (0, comparison["columns"][0])
    gain, broken = chosen["values"][at] - plain["values"][at], keys.index("broken")
    title = f"With the rules, {what} "
    if plain["cells"][at] == chosen["cells"][at]:
        title += f"stays at {plain['cells'][at]}"
    else:
        title += f"{'rises' if gain > 0 else 'falls'} from {plain['cells'][at]} to {chosen['cells'][at]}"
    text = f'That is "{chosen["variant"]}" against the plain network, in one run, on {comparison["set"]}'
    text += "." if comparison["tested"] else ", which also chose it. Give fit a --test file for a fair figure."
    saved = next(row for row in comparison["rows"] if row["saved"])
    if saved is not chosen:
        text += f" The saved model, trained again with the validation rows, gets {saved['cells'][at]}."
    if plain["values"][broken]:
        text += f" Answers that break a hard rule go from {plain['cells'][broken]} to {chosen['cells'][broken]}."
    return Verdict("gain", "good" if gain > 0 and saved["values"][at] > plain["values"][at] else "note", title, text)


def _named(row: dict[str, Any], place: str, ledger: list[Entry], cells: dict[int, Any]) -> dict[str, Any]:
    """An explained row, with each rule as its number and its name."""

    def named(rules: list[int]) -> list[dict[str, Any]]:
        return [{"number": ledger[rule].number, "name": ledger[rule].name} for rule in rules]

    lists = {key: named(row[key]) for key in ("rules", "broken_before", "broken_after")}
    outputs = [output | {"rules": named(output["rules"])} for output in row["outputs"]]
    return {"place": f"{place} {row['line']}", **row, **lists, "outputs": outputs, "cells": cells.get(row["line"])}
