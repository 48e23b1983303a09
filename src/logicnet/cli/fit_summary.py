"""What `logicnet fit` prints. The names, the figures and the verdict on the rules are those of the report."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from logicnet.automl.names import recipe
from logicnet.cli.output import print_table

if TYPE_CHECKING:
    from logicnet.report.comparison import MethodComparison

# Shown only if the fit is about them, or for the last three, if a class is rare. `--json` always has them.
FURTHER_SCORES = ("balanced_accuracy", "mae", "auc", "f1", "recall", "precision")


def print_summary(summary: dict[str, Any], out: Path) -> None:
    """The table of scores, what the features and the rules did to the main one, and what was saved."""
    # Imported here, so that --help does not wait for the report's libraries.
    from logicnet.report.comparison import compare_methods, gain, gain_verdict

    comparison = compare_methods(summary)
    columns = _columns(comparison, has_rules=summary["saved"]["variant"] != "plain")
    print(f"Scores on {comparison.set}:")
    rows = [{"model": row.name} | {columns[key]: row.text(key) for key in columns} for row in comparison.rows]
    print_table(rows, right=columns.values())

    key = comparison.headline
    if (baseline := comparison.baseline) is not None:
        beats = gain(key, baseline.scores.get(key), comparison.saved.scores[key]) > 0
        verdict = "" if beats else " The model does no better than that."
        print(f'"{baseline.name}" gives every row the same answer.{verdict}')
    if comparison.plain is not None and comparison.chosen is not comparison.plain:
        print(f"{gain_verdict(comparison, comparison.plain).title}.")
    saved = summary["saved"]
    made_of = f" ({recipe(saved)})" if recipe(saved) else ""
    print(f'Saved "{saved["name"]}"{made_of} in {out}')


def _columns(comparison: "MethodComparison", has_rules: bool) -> dict[str, str]:
    """The headings of the scores that a line of the terminal has room for."""
    hidden = set(FURTHER_SCORES)
    if comparison.headline in ("auprc", "f1"):
        hidden -= {"recall", "precision"}
    elif "auc" in comparison.columns:  # of one common class
        hidden = (hidden | {"auprc"}) - {"auc"}
    if not has_rules:
        hidden.add("broken")
    hidden.discard(comparison.headline)
    return {key: heading for key, heading in comparison.columns.items() if key not in hidden}
