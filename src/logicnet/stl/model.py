"""A formula for each class with the pipeline that feeds them: learning, applying, saving and loading it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from logicnet.errors import InputError, RuleError, listing
from logicnet.io.files import PathLike, open_text
from logicnet.io.model_folder import open_model, save_model
from logicnet.stl.formula import Formula
from logicnet.stl.learning.signals import class_robustness
from logicnet.stl.parser import parse
from logicnet.stl.pipeline import SignalExamples, SignalPipeline, with_other_machines
from logicnet.stl.scores import class_scores
from logicnet.stl.settings import FormulaModelSettings

KIND = "stl"
FORMULAS = "formulas.stl"
WEIGHTED = "weighted.stl"
PICTURE = "formulas.png"


@dataclass(frozen=True)
class FormulaModel:
    """What `logicnet stl fit` saves. Applying it needs no torch.

    Attributes:
        pipeline: Makes examples of recordings.
        formulas: For each class.
        min_length: The fewest samples that an example may have.
        variables: The patterns that found the signals in .mat and .npz files.
        weighted: For each class, its formula with TLNN's weights; empty if the network did not run.
    """

    pipeline: SignalPipeline
    formulas: dict[str, Formula]
    min_length: int = 1
    variables: Sequence[str] = ()
    weighted: dict[str, Formula] = field(default_factory=dict)

    @classmethod
    def learn(
        cls, pipeline: SignalPipeline, examples: SignalExamples, seed: int = 0, **parameters: Any
    ) -> "FormulaModel":
        """Learn from labelled examples. `parameters` are those of `FormulaClassifier`."""
        from sklearn.exceptions import ConvergenceWarning

        from logicnet.stl.classifier import FormulaClassifier

        signals = examples.signals()
        labels = examples.labels.astype(str)
        groups = examples.groups
        weights = None
        if not pipeline.is_raw:
            parameters |= {"derived": False, "units": False}
        if pipeline.settings.envelope:
            signals, weights = with_other_machines(examples.values, np.random.default_rng(seed))
            labels = np.tile(labels, 2)
            groups = np.tile(groups, 2)
        if not pipeline.is_raw and parameters.get("style", "auto") == "auto":
            # Windows of a few recordings look like plenty of signals, and more terms would only describe those.
            parameters["style"] = "concise"
        classifier = FormulaClassifier(channels=pipeline.channels, random_state=seed, **parameters)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # `score` shows the same
            classifier.fit(signals, labels, weights, groups)
        weighted = classifier.weighted_formulas_ or {}
        return cls(pipeline, classifier.formulas_, classifier.min_length_, weighted=weighted)

    @property
    def digest(self) -> int:
        """Saved with the scores, to tell whether the formulas were edited since."""
        return crc32("\n".join(map(str, self.formulas.values())).encode())

    def robustness(self, examples: SignalExamples) -> np.ndarray:
        """`[examples, classes]`; the highest in a row is the prediction."""
        shortest = examples.lengths.argmin()
        if examples.lengths[shortest] < self.min_length:
            name = examples.recordings[examples.owners[shortest]].name
            samples = examples.lengths[shortest]
            raise InputError(f"{name}: has {samples} samples, and the formulas need {self.min_length}.")
        return class_robustness(list(self.formulas.values()), self.pipeline.channels, examples.values, examples.lengths)

    def predict(self, robustness: np.ndarray) -> np.ndarray:
        """The class of each row of `robustness`."""
        return np.array(list(self.formulas), object)[robustness.argmax(1)]

    def score(self, examples: SignalExamples) -> dict[str, Any]:
        """The fields of `SetScores`."""
        predicted = self.predict(self.robustness(examples))
        return {"recordings": len(examples.recordings), **class_scores(examples.labels, predicted)}

    def save(self, path: PathLike, picture: bytes, scores: Mapping[str, Any]) -> None:
        """The formulas are stored once, as the text that people read. `scores` has the `score` of each set."""
        files: dict[str, str | bytes] = {FORMULAS: _as_text(self.formulas), PICTURE: picture}
        if self.weighted:
            files[WEIGHTED] = _as_text(self.weighted)
        settings = FormulaModelSettings(
            classes=list(self.formulas),
            min_length=self.min_length,
            variables=list(self.variables),
            pipeline=self.pipeline.settings,
            scores=dict(scores),
            digest=self.digest,
        )
        save_model(path, KIND, settings, {}, files)

    @classmethod
    def load(cls, path: PathLike) -> "FormulaModel":
        """Read a folder that `save` wrote, and whose formulas may have been edited."""
        with open_model(path, KIND) as saved:
            settings = saved.settings(FormulaModelSettings)
            pipeline = SignalPipeline(settings.pipeline)
            formulas = _read_formulas(saved.folder / FORMULAS, settings.classes, pipeline.channels)
            return cls(pipeline, formulas, settings.min_length, settings.variables)


def read_weighted(folder: Path, model: FormulaModel) -> dict[str, Formula]:
    """The weighted formulas in a model's folder, if it has any. No prediction depends on them."""
    if not (folder / WEIGHTED).is_file():
        return {}
    return _read_formulas(folder / WEIGHTED, list(model.formulas), model.pipeline.channels)


def _as_text(formulas: Mapping[str, Formula]) -> str:
    return "".join(f"# {' '.join(label.split())}\n{formula}\n" for label, formula in formulas.items())


def _read_formulas(source: Path, classes: Sequence[str], channels: Sequence[str]) -> dict[str, Formula]:
    formulas = []
    with open_text(source) as stream:
        for number, line in enumerate(stream):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            try:
                formulas.append(parse("\n" * number + line))
            except RuleError as error:
                raise error.prefixed(f"{source}, ") from None
    if len(formulas) != len(classes):
        raise InputError(f"{source}: should have one line for each of {listing(classes)}, in order.")
    unknown = [name for formula in formulas for name in formula.signals if name not in channels]
    if unknown:
        raise RuleError(f'{source}: "{unknown[0]}" is not among the signals: {listing(channels)}.')
    return dict(zip(classes, formulas, strict=True))
