"""The page of a classifier on a frozen backbone. It reads the folder, since a user's own backbone cannot be loaded."""

from math import isfinite
from typing import Any

from logicnet.cyfa.curve import ALIGNED, KEPT, SHARE, captions
from logicnet.io.model_folder import SavedModel
from logicnet.report.charts import Line, line_chart
from logicnet.report.wording import Verdict, counted, percent

SETS = {"test_accuracy": "test", "val_accuracy": "validation"}


def content(saved: SavedModel) -> dict[str, Any]:
    config = saved.config
    fit, scores, classes = config["fit"], config.get("scores", {}), config["classes"]
    accuracies = {title: scores[key] for key, title in SETS.items() if key in scores}
    accuracies |= {"held-out": fit["accuracy"]} if isfinite(fit.get("accuracy", float("nan"))) else {}
    rows = scores.get("task", "rows")
    verdict = Verdict("unscored", "note", "No score on unseen rows was saved")
    for name, accuracy in list(accuracies.items())[:1]:
        text = (
            "" if name == "test" else "Those also chose the backbone and the head, so expect a little less on others."
        )
        verdict = Verdict("accuracy", "note", f"{percent(accuracy)} of the {name} {rows} are classed right", text)
    energy = Line("energy", fit["energy_at"], fit["energy"], fit["kept_at"])
    options = {"falling_log": fit["method"] != "cyfa", "shares": True, "rug": fit["aligned_steps"]}
    return {
        "facts": [
            f"backbone: {config['backbone']}",
            f"head: {fit['method']}",
            counted(len(saved.arrays["head.centre"]), "feature"),
            *([counted(len(classes[1]), "class", "classes")] if classes else []),
            *([f"fitted on {scores['training_rows']:,} of {scores['rows']:,} {rows}"] if scores else []),
        ],
        "verdicts": [verdict],
        "accuracies": accuracies,
        "selection": config["selection"],
        "backbone": config["backbone"],
        "energy": line_chart(*captions(fit["method"]), SHARE, [energy], **options),
        "kept": KEPT,
        "aligned": ALIGNED if fit["aligned_steps"] else None,
        "classes": classes[1] if classes else [],
        "rules": config["rules"],
        "result": {"backbone": config["backbone"], "accuracy": accuracies, "selection": config["selection"]},
    }
