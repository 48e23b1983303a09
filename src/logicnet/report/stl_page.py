"""The page of a model from `logicnet stl fit`."""

from base64 import b64encode
from typing import Any

from logicnet.io.model_folder import SavedModel
from logicnet.report.wording import Item, Verdict, counted, number, percent
from logicnet.stl.model import PICTURE, Model

SETS = {"train": "training", "holdout": "held-out", "test": "test"}
WEAK = 0.8  # a class's recall
EDITED = Verdict(
    "unscored", "note", "The formulas were edited after training", "To score them, run logicnet stl predict."
)


def content(saved: SavedModel) -> dict[str, Any]:
    model, picture = Model.load(saved.folder), saved.folder / PICTURE
    edited = saved.config.get("digest", model.digest) != model.digest
    pipeline, scores = model.pipeline, {} if edited else saved.config.get("scores", {})
    formulas = {name: str(formula) for name, formula in model.formulas.items()}
    return {
        "facts": [
            counted(len(formulas), "class", "classes"),
            counted(len(pipeline.inputs), "signal"),
            *([f"{number(pipeline.rate)} Hz"] if pipeline.rate else []),
            *([f"windows of {pipeline.window:,} samples"] if pipeline.window else []),
            *([f"{len(pipeline.channels):,} energy features"] if pipeline.features else []),
        ],
        "verdicts": [EDITED] if edited else _verdicts(formulas, scores),
        "formulas": formulas,
        "scores": {SETS[name]: figures for name, figures in scores.items()},
        "picture": b64encode(picture.read_bytes()).decode() if picture.is_file() and not edited else None,
        "result": {"formulas": formulas, "scores": scores},
    }


def _verdicts(formulas: dict[str, str], scores: dict[str, Any]) -> list[Verdict]:
    name = next((name for name in ("test", "holdout") if name in scores), None)
    if name is None:
        advice = "Fit with --test or --holdout, or run logicnet stl predict on labelled recordings."
        return [Verdict("unscored", "note", "No score on unseen recordings was saved", advice)]
    figures, recall = scores[name], scores[name]["recall"]
    title = (
        f"{percent(figures['accuracy'])} of {counted(figures['examples'], f'{SETS[name]} example')} are classed right"
    )
    text = "These come from formulas that were learned again without those recordings." * (name == "holdout")
    weak = [
        Item(label, f"{percent(share)} of its examples are found.") for label, share in recall.items() if share < WEAK
    ]
    unscored = [Item(label) for label in formulas if label not in recall]
    verdicts = [
        Verdict("weak_classes", "warning", "Some classes are often missed", "", weak),
        Verdict("accuracy", "note" if weak else "good", title, text),
        Verdict("unscored", "note", "Some classes had no unseen recording to be scored on", "", unscored),
    ]
    return [verdict for verdict in verdicts if verdict.items or verdict.kind == "accuracy"]
