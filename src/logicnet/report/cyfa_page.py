"""The page of a classifier on a frozen backbone. It reads the folder, since a user's own backbone cannot be loaded."""

from math import isfinite
from typing import Any

from logicnet.cyfa.curve import ALIGNED, KEPT, SHARE, captions
from logicnet.cyfa.settings import checked_settings
from logicnet.io.model_folder import SavedModel
from logicnet.report.charts import Line, line_chart
from logicnet.report.wording import Verdict, counted, percent

SETS = {"test_accuracy": "test", "val_accuracy": "validation"}


def content(saved: SavedModel) -> dict[str, Any]:
    """The values that the template shows."""
    settings = checked_settings(saved)
    fit = settings.fit
    scores = settings.scores
    classes = [] if settings.classes is None else settings.classes[1]
    rows = scores.get("task", "rows")
    accuracies = {title: scores[key] for key, title in SETS.items() if key in scores}
    if fit.accuracy is not None and isfinite(fit.accuracy):
        accuracies["held-out"] = fit.accuracy

    facts = [
        f"backbone: {settings.backbone}",
        f"head: {fit.method}",
        counted(len(saved.arrays["head.centre"]), "feature"),
    ]
    if settings.rounds:
        facts.append(counted(settings.rounds, "round") + " of stacking")
    if classes:
        facts.append(counted(len(classes), "class", "classes"))
    if scores:
        facts.append(f"fitted on {scores['training_rows']:,} of {scores['rows']:,} {rows}")
    title, x_label = captions(fit.method)
    energy = Line("energy", fit.energy_at, fit.energy, fit.kept_at)
    return {
        "facts": facts,
        "verdicts": [_verdict(accuracies, rows)],
        "accuracies": accuracies,
        "selection": settings.selection,
        "backbone": settings.backbone,
        "energy": line_chart(
            title, x_label, SHARE, [energy], falling_log=fit.method != "cyfa", shares=True, rug=fit.aligned_steps
        ),
        "kept": KEPT,
        "aligned": ALIGNED if fit.aligned_steps else None,
        "classes": classes,
        "rules": settings.rules,
        "result": {"backbone": settings.backbone, "accuracy": accuracies, "selection": settings.selection},
    }


def _verdict(accuracies: dict[str, float], rows: str) -> Verdict:
    """On the first of `accuracies`, which is the fairest. `rows` is what the model classifies, such as "nodes"."""
    if not accuracies:
        return Verdict("unscored", "note", "No score on unseen rows was saved")
    part, accuracy = next(iter(accuracies.items()))
    title = f"{percent(accuracy)} of the {part} {rows} are classed right"
    if part == "test":
        return Verdict("accuracy", "note", title)
    caveat = "Those also chose the backbone and the head, so expect a little less on others."
    return Verdict("accuracy", "note", title, caveat)
