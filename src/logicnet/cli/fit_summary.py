"""What `logicnet fit` prints."""

import math
from pathlib import Path
from typing import Any

from logicnet.automl.names import BASELINE_NAME, SCORE_NAMES, recipe, score_name, scored_rows
from logicnet.cli.output import print_table

# Shown only if the fit is about them, or for the last three, if a class is rare. `--json` always has them.
FURTHER_SCORES = ("balanced_accuracy", "mae", "auc", "f1", "recall", "precision")


def print_summary(summary: dict[str, Any], out: Path) -> None:
    """The table of scores, what the rules did to the main one, and what was saved."""
    saved = summary["saved"]
    part = "test" if "test" in summary["rows"] else "valid"
    scores = {variant["name"]: variant[part] for variant in summary["variants"]}
    if "baseline" in summary:
        scores = {BASELINE_NAME: summary["baseline"][part]} | scores
    if saved["refitted"] and part == "test":
        scores[f"{saved['name']}, refitted"] = saved["test"]
    keys = _columns(summary, list(scores.values()))
    print(f"Scores on {scored_rows(summary, part)}:")
    print_table(
        [{"model": name} | {score_name(key).heading: row.get(key) for key in keys} for name, row in scores.items()]
    )
    if effect := _effect_of_rules(summary, part):
        print(effect)
    made_of = f" ({recipe(saved)})" if recipe(saved) else ""
    print(f'Saved "{saved["name"]}"{made_of} in {out}')


def _columns(summary: dict[str, Any], rows: list[dict[str, float]]) -> list[str]:
    headline = summary["headline"]
    hidden = set(FURTHER_SCORES)
    if headline in ("auprc", "f1"):
        hidden -= {"recall", "precision"}
    elif "auc" in rows[0]:  # of one common class
        hidden = (hidden | {"auprc"}) - {"auc"}
    if len(summary["variants"]) == 1 and summary["variants"][0]["variant"] == "plain":  # there are no rules
        hidden.add("broken")
    order = list(SCORE_NAMES)
    keys = sorted(rows[0], key=lambda key: order.index(key if key in order else "exact"))
    return [headline, *(key for key in keys if key != headline and key not in hidden)]


def _effect_of_rules(summary: dict[str, Any], part: str) -> str | None:
    """The chosen variant against the plain one, on the same features and rows and before any refit."""
    variants = {variant["variant"]: variant[part] for variant in summary["variants"]}
    chosen = summary["saved"]["variant"]
    if "plain" not in variants or chosen == "plain":
        return None
    key = summary["headline"]
    before = variants["plain"][key]
    after = variants[chosen][key]
    if math.isnan(before) or math.isnan(after):
        return None
    change = f"{'rises' if after > before else 'falls'} from {before:.4f} to {after:.4f}"
    if f"{before:.4f}" == f"{after:.4f}":
        change = f"stays at {after:.4f}"
    return f"With the rules, {score_name(key).heading} {change}."
