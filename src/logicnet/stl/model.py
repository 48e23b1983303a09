"""Recordings to windows and features, the split by recording, and the saved model. None of it needs torch."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any
from zlib import crc32

import msgspec
import numpy as np

from logicnet.errors import InputError, RuleError, listing
from logicnet.io.files import PathLike, open_text
from logicnet.io.model_folder import open_model, save_model
from logicnet.stl.formula import Formula
from logicnet.stl.parser import parse
from logicnet.stl.readers.recordings import Recording, same_rate
from logicnet.stl.settings import FormulaModelSettings
from logicnet.stl.signals import as_batch, class_robustness
from logicnet.stl.vibration import VibrationFeatures, windows

KIND, FORMULAS, PICTURE = "stl", "formulas.stl", "formulas.png"


@dataclass(frozen=True)
class Examples:
    """What formulas read: `values` is `[n, channels, time]`. Example i is cut from `recordings[owners[i]]`."""

    recordings: Sequence[Recording]
    values: np.ndarray
    lengths: np.ndarray
    owners: np.ndarray
    starts: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        return np.array([recording.label for recording in self.recordings], object)[self.owners]

    def signals(self) -> Any:
        """As `FormulaClassifier` takes them."""
        if self.lengths.min() == self.values.shape[-1]:
            return self.values
        return [signal[:, :length] for signal, length in zip(self.values, self.lengths, strict=True)]


@dataclass(frozen=True)
class Pipeline:
    """How recordings become examples: which channels, at what rate, in what windows, as which features."""

    inputs: Sequence[str]
    rate: float | None = None
    window: int | None = None
    hop: int | None = None
    features: VibrationFeatures | None = None

    @property
    def channels(self) -> list[str]:
        """The names that formulas use."""
        return self.features.names(self.inputs) if self.features else list(self.inputs)

    def examples(self, recordings: Sequence[Recording]) -> Examples:
        pieces = [self._cut(recording) for recording in recordings]
        counts = [len(piece) for piece in pieces]
        equal = len({piece.shape[-1] for piece in pieces}) == 1
        values, lengths = as_batch(np.concatenate(pieces) if equal else [piece[0] for piece in pieces])
        starts = np.concatenate([np.arange(count) for count in counts]) * (self.hop or self.window or 0)
        return Examples(recordings, values, lengths, np.repeat(np.arange(len(pieces)), counts), starts)

    def _cut(self, recording: Recording) -> np.ndarray:
        try:
            if self.rate and recording.rate and not same_rate(self.rate, recording.rate):
                raise InputError(
                    f"is sampled at {recording.rate:g} Hz, and the formulas at {self.rate:g}. Resample it."
                )
            cut = windows(recording.values, self.window, self.hop) if self.window else recording.values[None]
            return self.features.transform(cut) if self.features else cut
        except InputError as error:
            raise InputError(f"{recording.name}: {error}") from None


def hold_out(recordings: Sequence[Recording], share: float, seed: int) -> tuple[list[Recording], list[Recording]]:
    """Set aside about `share` of each class's groups of recordings, but never the last that has some class."""
    members: dict[str, set[str]] = {}
    for recording in recordings:
        members.setdefault(recording.group, set()).add(str(recording.label))
    classes = sorted(set().union(*members.values()))
    left = {label: sum(label in labels for labels in members.values()) for label in classes}
    wanted = {label: max(round(share * count), share > 0) for label, count in left.items()}
    groups, held = list(members), set()
    for index in np.random.default_rng(seed).permutation(len(groups)):
        labels = members[groups[index]]
        if all(left[label] > 1 for label in labels) and any(wanted[label] > 0 for label in labels):
            held.add(groups[index])
            for label in labels:
                left[label], wanted[label] = left[label] - 1, wanted[label] - 1
    return [r for r in recordings if r.group not in held], [r for r in recordings if r.group in held]


def refuse_leak(train: Sequence[Recording], test: Sequence[Recording]) -> None:
    """Stop a score from being measured on a recording, or a group, that was learned from."""
    groups = {recording.group for recording in train}
    files = {recording.file.resolve() for recording in train if recording.file}
    for recording in test:
        if recording.group in groups or (recording.file and recording.file.resolve() in files):
            raise InputError(f'{recording.name}: "{recording.group}" is in both the training set and the test set.')


@dataclass(frozen=True)
class Model:
    """A formula for each class, and the pipeline that feeds them. `variables` found the signals in .mat files."""

    pipeline: Pipeline
    formulas: dict[str, Formula]
    min_length: int = 1
    variables: Sequence[str] = field(default_factory=list)

    @property
    def digest(self) -> int:
        """Saved with the scores, to tell whether the formulas were edited since."""
        return crc32("\n".join(map(str, self.formulas.values())).encode())

    def robustness(self, examples: Examples) -> np.ndarray:
        """`[examples, classes]`; the highest in a row is the prediction."""
        if examples.lengths.min() < self.min_length:
            name = examples.recordings[examples.owners[examples.lengths.argmin()]].name
            raise InputError(f"{name}: has {examples.lengths.min()} samples, and the formulas need {self.min_length}.")
        return class_robustness(list(self.formulas.values()), self.pipeline.channels, examples.values, examples.lengths)

    def predict(self, robustness: np.ndarray) -> np.ndarray:
        return np.array(list(self.formulas), object)[robustness.argmax(1)]

    def save(self, path: PathLike, picture: bytes, results: dict[str, Any] | None = None) -> None:
        """The formulas are stored once, as the text that people read. `results` has the `scores` of each set."""
        text = "".join(f"# {' '.join(label.split())}\n{formula}\n" for label, formula in self.formulas.items())
        config: dict[str, Any] = {
            "classes": list(self.formulas),
            "min_length": self.min_length,
            "variables": list(self.variables),
        }
        config |= {"pipeline": asdict(self.pipeline), "scores": results or {}, "digest": self.digest}
        save_model(path, KIND, config, {}, {FORMULAS: text, PICTURE: picture})

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        with open_model(path, KIND) as saved, open_text(saved.folder / FORMULAS) as stream:
            config = msgspec.to_builtins(saved.settings(FormulaModelSettings))
            source = saved.folder / FORMULAS
            formulas = []
            for number, line in enumerate(stream):
                try:
                    if line.strip() and not line.lstrip().startswith("#"):
                        formulas.append(parse("\n" * number + line))
                except RuleError as error:
                    raise RuleError(f"{source}, {error}") from None
            if len(formulas) != len(config["classes"]):
                raise InputError(f"{source}: should have one line for each of {listing(config['classes'])}, in order.")
            features = config["pipeline"]["features"]
            pipeline = Pipeline(**{**config["pipeline"], "features": features and VibrationFeatures(**features)})
            for name in {name for formula in formulas for name in formula.signals} - set(pipeline.channels):
                raise RuleError(f'{source}: "{name}" is not among the signals: {listing(pipeline.channels)}.')
            classes = dict(zip(config["classes"], formulas, strict=True))
            return cls(pipeline, classes, int(config["min_length"]), list(config["variables"]))


def scores(labels: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """Accuracy over the examples that have a label, and the mean of each class's recall."""
    recall = {label: float((predicted[labels == label] == label).mean()) for label in sorted(set(labels) - {None})}
    known = np.array([label is not None for label in labels])
    return {
        "examples": int(known.sum()),
        "accuracy": float((labels == predicted)[known].mean()),
        "balanced_accuracy": float(np.mean(list(recall.values()))),
        "recall": recall,
    }
