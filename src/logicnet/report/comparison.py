"""The table that compares `fit`'s methods, and the verdict on what the rules gained."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from logicnet.report.wording import Level, Verdict, counted, number, percent


class ScoreColumn(NamedTuple):
    """A score's heading, and whether it is a share."""

    heading: str
    is_share: bool

    def cell(self, value: float | None) -> str:
        """How the table writes one of its values."""
        if self.is_share:
            return percent(value)
        if value is None or math.isnan(value):
            return number(value)
        return f"{value:.4f}"


# The first score that a model has is its headline, but see `gain_verdict`.
SCORES = {
    "strict_f1": ScoreColumn("strict F1", True),
    "lenient_f1": ScoreColumn("lenient F1", True),
    "r2": ScoreColumn("R²", False),
    "rmse": ScoreColumn("RMSE", False),
    "accuracy": ScoreColumn("accuracy", True),
    "auprc": ScoreColumn("AU(PRC)", False),
    "exact": ScoreColumn("whole row right", True),
    "broken": ScoreColumn("breaks a hard rule", True),
    "soft_broken": ScoreColumn("breaks a soft rule", True),
}


@dataclass(frozen=True)
class VariantRow:
    """One way to answer: its validation `score`, its other scores as `values` and as text, and whether it was saved."""

    variant: str
    score: float | None
    values: list[float]
    cells: list[str]
    saved: bool


@dataclass(frozen=True)
class MethodComparison:
    """The table of methods.

    Attributes:
        set: What the scores are on, as in "500 test rows".
        tested: Whether those are test rows, and not the validation rows.
        keys: Each column's name in the summary.
        columns: Each column's heading.
        rows: One for each variant, and one for the refitted model if it was tested.
        plain: The row of the network with no rules, if that was trained.
        chosen: The row that won, before any refitting.
        refitted: Whether the winner was trained again.
        exact: Whether inference was exact.
    """

    set: str
    tested: bool
    keys: list[str]
    columns: list[str]
    rows: list[VariantRow]
    plain: VariantRow | None
    chosen: VariantRow
    refitted: bool
    exact: bool


def compare_methods(summary: dict[str, Any]) -> MethodComparison:
    """The table, from the summary of a fit."""
    saved = summary["saved"]
    tested = "test" in summary["rows"]
    part = "test" if tested else "valid"
    # A score that is not listed is the accuracy on some of the rows, and goes before "exact".
    keys = sorted(summary["variants"][0][part], key=lambda key: list(SCORES).index(key if key in SCORES else "exact"))
    columns = [SCORES.get(key, ScoreColumn(f"accuracy where {key.removeprefix('on_')}", True)) for key in keys]
    if "accuracy" in keys and "auprc" in keys:  # the labels are then left to AU(PRC)
        columns[keys.index("accuracy")] = ScoreColumn("class accuracy", True)

    variants = list(summary["variants"])
    saved_name = saved["variant"]
    if saved["refitted"] and tested:
        saved_name += ", refitted"
        variants.append({**saved, "variant": saved_name, "score": None})
    rows = {}
    for variant in variants:
        name = variant["variant"]
        values = [variant[part].get(key) for key in keys]
        cells = [column.cell(value) for column, value in zip(columns, values, strict=True)]
        rows[name] = VariantRow(name, variant["score"], values, cells, saved=name == saved_name)
    return MethodComparison(
        set=counted(summary["rows"][part], "test row" if tested else "validation row"),
        tested=tested,
        keys=keys,
        columns=[column.heading for column in columns],
        rows=list(rows.values()),
        plain=rows.get("plain"),
        chosen=rows[saved["variant"]],
        refitted=saved["refitted"],
        exact=summary["exact_inference"],
    )


def gain_verdict(comparison: MethodComparison, plain: VariantRow) -> Verdict:
    """The chosen method against no rules, before any refitting, so that both saw the same rows."""
    chosen = comparison.chosen
    saved = next(row for row in comparison.rows if row.saved)
    column = 0
    what = comparison.columns[0]
    # Class accuracy says nothing of the labels beside the classes, which may be all that the rules are about.
    if comparison.keys[:3] == ["accuracy", "auprc", "exact"]:
        column = 2
        what = "the share of wholly right rows"
    gain = chosen.values[column] - plain.values[column]
    if plain.cells[column] == chosen.cells[column]:
        change = f"stays at {plain.cells[column]}"
    else:
        direction = "rises" if gain > 0 else "falls"
        change = f"{direction} from {plain.cells[column]} to {chosen.cells[column]}"

    text = f'That is "{chosen.variant}" against the plain network, in one run, on {comparison.set}'
    if comparison.tested:
        text += "."
    else:
        text += ", which also chose it. Give fit a test file for a fair figure."
    if saved is not chosen:
        text += f" The saved model, trained again with the validation rows, gets {saved.cells[column]}."
    broken = comparison.keys.index("broken")
    if plain.values[broken]:
        text += f" Answers that break a hard rule go from {plain.cells[broken]} to {chosen.cells[broken]}."
    level: Level = "good" if gain > 0 and saved.values[column] > plain.values[column] else "note"
    return Verdict("gain", level, f"With the rules, {what} {change}", text)
