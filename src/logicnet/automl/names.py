"""The plain names that the terminal and the report give to what a summary holds. This loads no torch."""

from typing import Any, NamedTuple

BASELINE_NAME = "no features"  # the same answer for every row: the commonest class, or the mean

# By a row's "variant".
VARIANT_NAMES = {
    "plain": "no rules",
    "plain + projection": "rules applied afterwards",
    "student": "taught by the rules",
    "teacher": "taught, then rules applied",
    "conditional": "trained through the rules",
    "crf": "trained through the rules, with transitions",
    "semantic": "semantic loss",
    "semantic + projection": "semantic loss, then rules applied",
    "fuzzy": "fuzzy loss",
    "fuzzy + projection": "fuzzy loss, then rules applied",
    "dl2": "DL2 loss",
    "dl2 + projection": "DL2 loss, then rules applied",
}


class ScoreName(NamedTuple):
    """A score's heading, whether it is a share that reads best in percent, and whether more of it is better."""

    heading: str
    is_share: bool
    rises: bool = True


# In the order of a table's columns.
SCORE_NAMES = {
    "strict_f1": ScoreName("strict F1", True),
    "lenient_f1": ScoreName("lenient F1", True),
    "r2": ScoreName("R²", False),
    "rmse": ScoreName("RMSE", False, rises=False),
    "mae": ScoreName("mean error", False, rises=False),
    "accuracy": ScoreName("accuracy", True),
    "balanced_accuracy": ScoreName("balanced accuracy", True),
    "auprc": ScoreName("average precision", False),
    "auc": ScoreName("ROC AUC", False),
    "recall": ScoreName("recall", True),
    "precision": ScoreName("precision", True),
    "f1": ScoreName("F1", True),
    "log_loss": ScoreName("log loss", False, rises=False),
    "exact": ScoreName("whole row right", True),
    "broken": ScoreName("breaks a hard rule", True, rises=False),
    "soft_broken": ScoreName("breaks a soft rule", True, rises=False),
}


def score_name(key: str) -> ScoreName:
    """The name of any score in a summary. "on_x" is the accuracy on the rows where the given x is true.

    >>> score_name("on_has_but").heading
    'accuracy where has_but'
    """
    return SCORE_NAMES.get(key) or ScoreName(f"accuracy where {key.removeprefix('on_')}", True)


def score_phrase(key: str) -> str:
    """The name of a score inside a sentence."""
    return "the share of wholly right rows" if key == "exact" else score_name(key).heading


def scored_rows(summary: dict[str, Any], part: str) -> str:
    """The rows that the "test" or the "valid" scores are on.

    >>> scored_rows({"rows": {"valid": 1200}, "folds": 5}, "valid")
    '1,200 rows, each held out in one of 5 folds'
    """
    count = summary["rows"][part]
    noun = "sentence" if "strict_f1" in summary.get("metric", "") else "row"
    rows = noun if count == 1 else f"{noun}s"
    if part == "test":
        return f"{count:,} test {rows}"
    if summary.get("folds", 1) > 1:
        return f"{count:,} rows, each held out in one of {summary['folds']} folds"
    return f"{count:,} validation {rows}"


def recipe(saved: dict[str, Any]) -> str:
    """What the model in a summary's "saved" consists of. Empty for a lone network that was trained once."""
    weights: dict[str, float] = {}
    for member in saved.get("members", []):
        if member["weight"]:
            weights[member["learner"]] = weights.get(member["learner"], 0) + member["weight"]
    ranked = sorted(weights, key=lambda learner: -weights[learner])
    facts = [", ".join(f"{weights[learner] / sum(weights.values()):.0%} {learner}" for learner in ranked)]
    if saved["refitted"]:
        facts.append("refitted with the validation rows")
    return "; ".join(filter(None, facts))
