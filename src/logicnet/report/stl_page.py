"""The page of a model from `logicnet stl fit`."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from logicnet.io.model_folder import SavedModel
from logicnet.report.wording import Item, Verdict, counted, number, percent
from logicnet.stl.ast import with_few_weights
from logicnet.stl.model import PICTURE, FormulaModel, read_weighted
from logicnet.stl.scores import poor_fit
from logicnet.stl.settings import FormulaModelSettings, SetScores

SETS = {"train": "training", "holdout": "held-out", "test": "test"}
WEAK = 0.8  # a class's recall
EDITED = Verdict(
    "unscored", "note", "The formulas were edited after training", "To score them, run logicnet stl predict."
)


def content(saved: SavedModel) -> dict[str, Any]:
    """What the template shows. Of formulas that were edited, the scores, weights and picture no longer tell."""
    settings = saved.settings(FormulaModelSettings)
    model = FormulaModel.load(saved.folder)
    formulas = {name: str(formula) for name, formula in model.formulas.items()}
    page = {"facts": _facts(model), "formulas": formulas}
    if settings.digest not in (None, model.digest):
        result = {"formulas": formulas, "scores": {}}
        return page | {"verdicts": [EDITED], "weighted": {}, "scores": {}, "picture": None, "result": result}
    scores = settings.scores
    picture = saved.folder / PICTURE
    weighted = read_weighted(saved.folder, model)
    return page | {
        "verdicts": _verdicts(list(formulas), scores),
        "weighted": {name: with_few_weights(formula) for name, formula in weighted.items()},
        "scores": {SETS[name]: figures for name, figures in scores.items()},
        "picture": b64encode(picture.read_bytes()).decode() if picture.is_file() else None,
        "result": {"formulas": formulas, "scores": msgspec.to_builtins(scores)},
    }


def _facts(model: FormulaModel) -> list[str]:
    settings = model.pipeline.settings
    facts = [counted(len(model.formulas), "class", "classes"), counted(len(settings.inputs), "signal")]
    if settings.rate:
        facts.append(f"{number(settings.rate)} Hz")
    if settings.window:
        facts.append(f"windows of {settings.window:,} samples")
    if settings.features:
        facts.append(f"{len(model.pipeline.channels):,} energy features")
    if settings.envelope:
        facts.append(f"envelope features over {number(settings.envelope.revolutions)} turns of the shaft")
    return facts


def _verdicts(classes: Sequence[str], scores: Mapping[str, SetScores]) -> list[Verdict]:
    verdicts = []
    complaint = poor_fit(scores["train"].recall) if "train" in scores else None
    if complaint:
        verdicts.append(Verdict("poor_fit", "warning", "The formulas do not describe the classes well", complaint))
    name = next((name for name in ("test", "holdout") if name in scores), None)
    if name is None:
        advice = "Fit with a test set or a holdout, or run logicnet stl predict on labelled recordings."
        return [*verdicts, Verdict("unscored", "note", "No score on unseen recordings was saved", advice)]
    figures = scores[name]
    weak = [
        Item(label, f"{percent(share)} of its examples are found.")
        for label, share in figures.recall.items()
        if share < WEAK
    ]
    if weak:
        verdicts.append(Verdict("weak_classes", "warning", "Some classes are often missed", "", weak))
    title = f"{percent(figures.accuracy)} of {counted(figures.examples, f'{SETS[name]} example')} are classed right"
    text = ""
    if name == "holdout":
        text = "These come from formulas that were learned again without those recordings."
    verdicts.append(Verdict("accuracy", "note" if weak else "good", title, text))
    unscored = [Item(label) for label in classes if label not in figures.recall]
    if unscored:
        verdicts.append(
            Verdict("unscored", "note", "Some classes had no unseen recording to be scored on", "", unscored)
        )
    return verdicts
