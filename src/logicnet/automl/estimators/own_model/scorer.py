"""Copies of a user's estimator, fitted to the outputs, whose predictions come out as the logits that rules take."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import logit
from sklearn import get_config
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, NuSVC
from sklearn.utils import Tags, TargetTags, _safe_indexing, get_tags
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor

from logicnet.automl.estimators.inputs import TableLike
from logicnet.automl.estimators.targets import declared_values
from logicnet.errors import InputError, Option, listing
from logicnet.io.typed_tables import from_frame
from logicnet.language.layout import Layout, Output
from logicnet.models.answer_columns import SUREST
from logicnet.models.tabular import read_target
from logicnet.models.targets import Targets

UNSEEN = 10.0  # how far the logit of a value that no training row has lies under the lowest other
SLIGHTLY = 1e-3  # by which its own answer is put ahead, where that is not its likeliest
SURE = 0.99  # the probability of its own answer, for an estimator that gives nothing else


@dataclass(frozen=True)
class _FittedCopy:
    """One fitted copy, the `outputs` that it predicts, and for each of those the `codes` of its columns of scores."""

    estimator: Any
    outputs: list[Output]
    codes: list[np.ndarray]


@dataclass(frozen=True)
class Scorer:
    """Logits for any rows.

    Attributes:
        parts: One copy for all the outputs if the estimator can predict them together, and else one for each.
        constant: [width]: the logits of the outputs that never varied, which need no copy.
    """

    parts: list[_FittedCopy]
    constant: np.ndarray

    @classmethod
    def fitted(
        cls,
        estimator: Any,
        layout: Layout,
        X: TableLike,
        targets: Targets,
        weights: np.ndarray | None,
        spelled: dict[str, np.ndarray],
    ) -> "Scorer":
        """Fit copies of `estimator`.

        Args:
            estimator: A classifier, or for number outputs a regressor.
            layout: The declarations of the rules.
            X: The rows, as the estimator takes them.
            targets: Of those rows. A copy learns from the rows that have its targets.
            weights: [rows], for an estimator that has a `weight_keyword`.
            spelled: As in `Labels`.
        """
        if isinstance(estimator, FrozenEstimator):
            return cls([_frozen_part(estimator, layout)], np.zeros(layout.width))
        known = targets.cells().numpy() >= 0
        cells = (targets.numbers if targets.has_numbers else targets.cells()).numpy()
        constant = np.zeros(layout.width)
        varying = []
        for position, output in enumerate(layout.outputs):
            seen = np.unique(cells[known[:, position], position])
            if not len(seen):
                raise InputError(f'No training row has a target for "{output.name}", so the estimator cannot learn it.')
            if len(seen) > 1 or output.kind == "number":
                varying.append(position)
            else:
                constant[_columns(output)] = _logits(output, seen, np.zeros((1, 1)))[0]

        def part(positions: list[int]) -> _FittedCopy:
            rows = np.flatnonzero(known[:, positions].all(1))
            if not len(rows):
                raise InputError(f"{type(estimator).__name__} needs rows that have every target, and there are none.")
            outputs = [layout.outputs[position] for position in positions]
            taught = [
                _taught(estimator, output, cells[rows, position], spelled.get(output.name))
                for output, position in zip(outputs, positions, strict=True)
            ]
            y = np.stack([column for column, _ in taught], 1)
            if len(positions) == 1 and _tags(estimator).target_tags.single_output:
                y = y[:, 0]
            arguments = {} if weights is None else {str(weight_keyword(estimator)): weights[rows]}
            copy = clone(estimator)
            copy.fit(X if len(rows) == len(known) else _safe_indexing(X, rows), y, **arguments)
            return _FittedCopy(copy, outputs, [codes for _, codes in taught])

        has_gaps = not (known[:, varying] == known[:, varying[:1]]).all()
        if varying and _fits_together(estimator, layout, has_gaps):
            return cls([part(varying)], constant)
        return cls([part([position]) for position in varying], constant)

    def logits(self, X: TableLike, rows: int, deciding: bool = False) -> Tensor:
        """[rows, width], with each number in its own units.

        With `deciding` they are for choosing answers, and so favour what the estimator itself would answer.
        """
        logits = np.tile(self.constant, (rows, 1))
        for part in self.parts:
            found = _scores(part, X, rows)
            if deciding and len(found) == 1 and _has_own_decisions(part.estimator):
                chosen = _own_answers(part.estimator, X, rows)[0]
                found = [np.where(chosen, np.maximum(found[0], found[0].max(1, keepdims=True) + SLIGHTLY), found[0])]
            for output, codes, scores in zip(part.outputs, part.codes, found, strict=True):
                logits[:, _columns(output)] = scores if output.kind == "number" else _logits(output, codes, scores)
        return torch.from_numpy(logits)


def weight_keyword(estimator: Any) -> str | None:
    """The argument of its `fit` that takes the rows' weights, or None if there is none."""
    if get_config()["enable_metadata_routing"] or has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = weight_keyword(last)
        return inner and f"{name}__{inner}"
    if has_fit_parameter(estimator, "params") and hasattr(estimator, "estimator"):  # a search, which passes them on
        return weight_keyword(estimator.estimator)
    return None


def require_suitable(estimator: Any, layout: Layout) -> None:
    """Refuse what is no estimator, or one of the wrong kind for the outputs."""
    needed = ("fit", "predict", "get_params")
    if isinstance(estimator, type) or not all(hasattr(estimator, name) for name in needed):
        wanted = " should be a scikit-learn estimator, such as LogisticRegression()"
        raise InputError(Option("estimator"), f"{wanted}; got {estimator!r:.80}.")
    numbers = [output.name for output in layout.outputs if output.kind == "number"]
    if 0 < len(numbers) < len(layout.outputs):
        raise InputError(
            f"One estimator cannot predict both the numbers {listing(numbers)} and labels or classes.",
            hint="Leave it out: the default model predicts both.",
        )
    kind = _tags(estimator).estimator_type
    wanted = "regressor" if numbers else "classifier"
    if kind not in (wanted, None):
        raise InputError(Option("estimator"), f" should be a {wanted} for these outputs; got a {kind}.")


def _tags(estimator: Any) -> Tags:
    """Those of a pipeline's last step. Some libraries follow scikit-learn's methods, but have no tags."""
    if isinstance(estimator, Pipeline):
        return _tags(estimator.steps[-1][1])
    if hasattr(estimator, "__sklearn_tags__"):
        return get_tags(estimator)
    return Tags(estimator_type=None, target_tags=TargetTags(required=True))


def _fits_together(estimator: Any, layout: Layout, has_gaps: bool) -> bool:
    """A forest can predict several outputs at once, a chain must, and a perceptron can if they are all labels."""
    tags = _tags(estimator)
    if not tags.target_tags.single_output:
        return True
    if has_gaps:
        return False
    only_labels = all(output.kind == "label" for output in layout.outputs)
    takes_labels = tags.classifier_tags is not None and tags.classifier_tags.multi_label
    return tags.target_tags.multi_output or (only_labels and takes_labels)


def _taught(
    estimator: Any, output: Output, cells: np.ndarray, spelled: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The `y` of one output, and its codes in the order of the estimator's `classes_`.

    Classes are numbered from 0, which every library takes, unless a `class_weight` names them.
    """
    if output.kind == "number":
        return cells, np.zeros(0, int)
    values = declared_values(output) if spelled is None else spelled
    codes = np.unique(cells)
    codes = codes[values[codes].argsort()]
    parameters = estimator.get_params()
    if any(name.endswith("class_weight") and isinstance(value, dict) for name, value in parameters.items()):
        return values[cells], codes
    return pd.Index(codes).get_indexer(cells), codes


def _frozen_part(estimator: FrozenEstimator, layout: Layout) -> _FittedCopy:
    """An estimator that was trained elsewhere, on the values that the rules declare."""
    outputs = list(layout.outputs)
    if outputs[0].kind == "number":
        return _FittedCopy(estimator, outputs, [np.zeros(0, int)] * len(outputs))
    classes = estimator.classes_
    if not isinstance(classes, list):  # of one output, or else the numbers of several labels
        classes = [classes] if len(outputs) == 1 else [[0, 1]] * len(classes)
    if len(classes) != len(outputs):
        raise InputError(f"The frozen estimator predicts {len(classes)} outputs, and the rules have {len(outputs)}.")
    codes = []
    for output, values in zip(outputs, classes, strict=True):
        table = from_frame(pd.DataFrame({output.name: values}), "The frozen estimator's classes_")
        codes.append(read_target(table, output.name, output).astype(int))
    return _FittedCopy(estimator, outputs, codes)


def _scores(part: _FittedCopy, X: TableLike, rows: int) -> list[np.ndarray]:
    """For each output: a number [rows, 1], or log probabilities [rows, classes] up to a constant."""
    estimator = part.estimator
    if part.outputs[0].kind == "number":
        return np.hsplit(np.asarray(estimator.predict(X), float).reshape(rows, -1), len(part.outputs))
    if hasattr(estimator, "predict_proba"):
        found = estimator.predict_proba(X)
        if isinstance(found, list) or len(part.outputs) == 1:
            shares = found if isinstance(found, list) else [found]
            if shares[0].shape[1] == len(part.codes[0]):
                return [np.log(np.asarray(each, float).clip(SUREST)) for each in shares]
        margins = logit(np.asarray(found, float).clip(SUREST, 1 - SUREST))
    elif hasattr(estimator, "decision_function"):
        margins = np.asarray(estimator.decision_function(X), float).reshape(rows, -1)
        if margins.shape[1] > len(part.outputs):
            return [margins]
    else:
        return [logit(SURE) * chosen for chosen in _own_answers(estimator, X, rows)]
    # Each column is the margin of one output's second value over its first.
    return [np.stack([np.zeros(rows), column], 1) for column in margins.T]


def _own_answers(estimator: Any, X: TableLike, rows: int) -> list[np.ndarray]:
    """For each output, [rows, classes]: which class the estimator predicts."""
    answers = np.asarray(estimator.predict(X)).reshape(rows, -1)
    classes = estimator.classes_ if isinstance(estimator.classes_, list) else [estimator.classes_]
    return [column[:, None] == values for column, values in zip(answers.T, classes, strict=True)]


def _has_own_decisions(estimator: Any) -> bool:
    """Whether it may predict another class than its likeliest. Only then is `predict` worth a second pass."""
    parts = [estimator, *estimator.get_params().values()]
    return any(isinstance(part, FixedThresholdClassifier | TunedThresholdClassifierCV | SVC | NuSVC) for part in parts)


def _columns(output: Output) -> slice:
    return slice(output.column, output.column + (output.size if output.kind == "class" else 1))


def _logits(output: Output, codes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """An output's columns of logits, from the `scores` [rows, codes] of the values that were seen."""
    of_values = np.tile(
        np.minimum(scores.min(1), scores.max(1) - UNSEEN)[:, None] - UNSEEN, len(declared_values(output))
    )
    of_values[:, codes] = scores
    return of_values if output.kind == "class" else of_values[:, 1:] - of_values[:, :1]
