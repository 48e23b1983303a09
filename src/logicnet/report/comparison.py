"""The table that compares `fit`'s models, and the verdict on what the rules gained."""

import math
from dataclasses import dataclass
from typing import Any

from logicnet.automl.names import BASELINE_NAME, SCORE_NAMES, VARIANT_NAMES, score_name, score_phrase, scored_rows
from logicnet.report.wording import Level, Verdict, number, percent

NOTABLE = 0.01  # of a score: a change by less is only noted


def score_text(key: str, value: float | None) -> str:
    """How the page writes a score.

    >>> score_text("accuracy", 0.5), score_text("auprc", 0.5), score_text("rmse", 1234.5678)
    ('50.0%', '0.5000', '1,235')
    """
    if score_name(key).is_share:
        return percent(value)
    if value is None or math.isnan(value) or key in ("rmse", "mae"):
        return number(value)
    return f"{round(value, 4) + 0.0:.4f}"  # adding 0.0 turns -0.0 into 0.0


def gain(key: str, before: float | None, after: float | None) -> float:
    """How much better a score became, which for a loss is how much lower. 0 if either is unknown."""
    if before is None or after is None or math.isnan(after - before):
        return 0.0
    return after - before if score_name(key).rises else before - after


@dataclass(frozen=True)
class VariantRow:
    """One way to answer: its `name`, its `scores` by key, and whether it was `saved`."""

    name: str
    scores: dict[str, float | None]
    saved: bool = False

    def text(self, key: str) -> str:
        """One score, as the page writes it."""
        return score_text(key, self.scores.get(key))


@dataclass(frozen=True)
class MethodComparison:
    """The table of models.

    Attributes:
        set: What the scores are on, as in "500 test rows".
        tested: Whether those are test rows, and not the validation rows.
        headline: The key of the score that matters most.
        columns: The heading of each score by its key, with the headline first.
        rows: The baseline, each variant, and the refitted model if it was tested.
        baseline: The row of giving every row the same answer, if that is known.
        plain: The row of the model with no rules, if that was trained.
        chosen: The row that won, before any refitting.
        refitted: Whether the winner was trained again.
        exact: Whether inference was exact.
    """

    set: str
    tested: bool
    headline: str
    columns: dict[str, str]
    rows: list[VariantRow]
    baseline: VariantRow | None
    plain: VariantRow | None
    chosen: VariantRow
    refitted: bool
    exact: bool

    @property
    def saved(self) -> VariantRow:
        """The row of the model in the folder, or of the one that it was refitted from."""
        return next(row for row in self.rows if row.saved)


def compare_methods(summary: dict[str, Any]) -> MethodComparison:
    """The table, from the summary of a fit."""
    saved = summary["saved"]
    tested = "test" in summary["rows"]
    part = "test" if tested else "valid"
    was_tested_again = saved["refitted"] and tested
    by_variant = {}
    for variant in summary["variants"]:
        key = variant["variant"]
        is_saved = key == saved["variant"] and not was_tested_again
        by_variant[key] = VariantRow(VARIANT_NAMES[key], variant[part], is_saved)
    chosen = by_variant[saved["variant"]]
    rows = list(by_variant.values())
    if was_tested_again:
        rows.append(VariantRow(f"{chosen.name}, refitted", saved[part], saved=True))
    baseline = None
    if trivial := summary.get("baseline", {}).get(part) or summary.get("performance", {}).get("baseline"):
        baseline = VariantRow(BASELINE_NAME, trivial)
        rows.insert(0, baseline)

    # A score that is not listed is the accuracy on some of the rows, and goes before "exact".
    keys = sorted(chosen.scores, key=lambda key: list(SCORE_NAMES).index(key if key in SCORE_NAMES else "exact"))
    headline = summary.get("headline") or _usual_headline(keys)
    return MethodComparison(
        set=scored_rows(summary, part),
        tested=tested,
        headline=headline,
        columns={key: score_name(key).heading for key in [headline, *keys]},
        rows=rows,
        baseline=baseline,
        plain=by_variant.get("plain"),
        chosen=chosen,
        refitted=saved["refitted"],
        exact=summary["exact_inference"],
    )


def _usual_headline(keys: list[str]) -> str:
    """For a summary that names none. The accuracy of classes says nothing of the labels beside them."""
    return "exact" if keys[:3] == ["accuracy", "auprc", "exact"] else keys[0]


def gain_verdict(comparison: MethodComparison, plain: VariantRow) -> Verdict:
    """The chosen model against no rules, before any refitting, so that both saw the same rows."""
    chosen = comparison.chosen
    key = comparison.headline
    before = plain.scores[key]
    after = chosen.scores[key]
    level: Level = "note"
    if plain.text(key) == chosen.text(key) or before is None or after is None:
        change = f"stays at {chosen.text(key)}"
    else:
        change = f"{'rises' if after > before else 'falls'} from {plain.text(key)} to {chosen.text(key)}"
        notable = NOTABLE * abs(before)
        if gain(key, before, after) > notable and gain(key, before, comparison.saved.scores[key]) > 0:
            level = "good"
        elif gain(key, before, after) < -notable:
            level = "warning"
    text = f'That is "{chosen.name}" against "{plain.name}", on the same features and rows, in one run.'
    if plain.scores["broken"]:
        text += f" Answers that break a hard rule go from {plain.text('broken')} to {chosen.text('broken')}."
    return Verdict("gain", level, f"With the rules, {score_phrase(key)} {change}", text)
