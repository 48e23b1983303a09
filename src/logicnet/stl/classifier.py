"""The scikit-learn classifier whose model is a formula for each class."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from logicnet.errors import InputError
from logicnet.stl.learning.fitting import FormulaLearner, LearnerOptions
from logicnet.stl.learning.signals import as_batch, class_robustness, needed_length
from logicnet.stl.scores import class_scores, poor_fit
from logicnet.tensors.plain import is_tensor


class FormulaClassifier(ClassifierMixin, BaseEstimator):
    """Learns a short temporal formula for each class. The class whose formula is most robust at time 0 wins.

    `X` is `[n, channels, time]`, `[n, time]`, or a list of `[channels, time]` arrays of unequal length. `fit` warns
    with scikit-learn's `ConvergenceWarning` when the formulas fit the training set poorly.

    Args:
        max_terms: The most comparisons in one class's formula. By default 4, and two more for each class past the
            fourth, up to 16.
        method: "search" (greedy), "tlnn" (the network from a random start), or "both" (the network from the search).
        style: "concise" (few terms with exact bounds), "robust" (wide margins), "detailed" (many narrow clauses),
            or "auto", which chooses on the training set.
        derived: Whether terms may read moving means, slopes, curvature and roughness as well as the channels.
        units: Whether, among several classes, each comparison gets a unit of robustness (`x >= 3 per 0.5`). Use
            False where margins on all channels are alike already, as those in dB are.
        channels: Names for the channels; by default x0, x1, ...
        epochs: The length of the network's training, in epochs of 256 signals.
        jitter: With fewer than 100 signals, training adds copies whose two ends are shifted in time by this share of
            the length (a standard deviation). Use 0 when timing is exact.
        class_weight: "balanced", so that a rare fault counts as much as a common one; None; or a dict.
        random_state: The seed, as in scikit-learn.
        verbose: Report progress on standard error.

    Attributes:
        formulas_: A `Formula` for each class. `predict` evaluates these, and nothing else.
        weighted_formulas_: With the network, each formula with the weights that it learned; else None.
        style_: The style that was used.

    >>> X = np.array([[0.0, 0.1, 0.0], [0.1, 0.0, 0.2], [5.0, 5.2, 5.1], [5.1, 5.0, 5.3]])
    >>> model = FormulaClassifier().fit(X, ["low", "low", "high", "high"])
    >>> model.predict([[0.2, 0.1, 0.1], [5.0, 5.0, 5.0]]).tolist(), model.formulas_["high"].size
    (['low', 'high'], 1)
    """

    def __init__(
        self,
        max_terms: int | None = None,
        *,
        method: str = "search",
        style: str = "auto",
        derived: bool = True,
        units: bool = True,
        channels: Sequence[str] | None = None,
        epochs: int = 60,
        jitter: float = 0.015,
        class_weight: Any = "balanced",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.max_terms = max_terms
        self.method = method
        self.style = style
        self.derived = derived
        self.units = units
        self.channels = channels
        self.epochs = epochs
        self.jitter = jitter
        self.class_weight = class_weight
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> "FormulaClassifier":
        """Learn the formulas.

        Args:
            X: The signals.
            y: `[n]`, their classes.
            sample_weight: `[n]`, none negative.
            groups: `[n]`, such as the recording that each window was cut from. When the style is chosen on held-out
                signals, a group is held out whole.
        """
        options = LearnerOptions(
            self.max_terms, self.method, self.style, self.derived, self.units, self.epochs, self.jitter
        )
        values, lengths = as_batch(X)
        y = column_or_1d(y.cpu() if is_tensor(y) else y, warn=True)
        check_classification_targets(y)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, np.float64)
        groups = np.arange(len(y)) if groups is None else np.asarray(groups)
        if len(y) != len(values) or weights.shape != y.shape or groups.shape != y.shape:
            counts = f"{len(y)} labels, {weights.size} weights and {groups.size} groups"
            raise InputError(f"X has {len(values)} signals, for {counts}.")
        weights = weights * compute_sample_weight(self.class_weight, y)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError("Weights should be finite, and not negative.")
        if not weights.all():
            values, lengths, y, groups, weights = (part[weights > 0] for part in (values, lengths, y, groups, weights))
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"A formula tells classes apart, so y needs at least two; got {classes.tolist()}.")
        names = self._channel_names(values.shape[1])
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        learned = FormulaLearner(values, lengths, labels, weights, groups, options, rng, self._report).learn(names)
        self.classes_ = classes
        self.channels_ = names
        self.n_features_in_ = len(names)
        self.formulas_ = dict(zip(classes.tolist(), learned.formulas, strict=True))
        self.weighted_formulas_ = None
        if learned.weighted is not None:
            self.weighted_formulas_ = dict(zip(classes.tolist(), learned.weighted, strict=True))
        self.style_ = learned.style
        self.min_length_ = needed_length(learned.formulas, lengths)
        predicted = classes[class_robustness(learned.formulas, names, values, lengths).argmax(1)]
        complaint = poor_fit(class_scores(y, predicted)["recall"])
        if complaint:
            warnings.warn(complaint, ConvergenceWarning, stacklevel=2)
        return self

    def _channel_names(self, count: int) -> list[str]:
        if self.channels is None:
            return [f"x{i}" for i in range(count)]
        names = list(map(str, self.channels))
        if not len(names) == len(set(names)) == count:
            raise InputError(f"channels should be {count} different names, one for each in X; got {names}.")
        return names

    def _report(self, stage: str) -> None:
        if self.verbose:
            print(stage, file=sys.stderr)

    def robustness(self, X: Any) -> np.ndarray:
        """`[n, classes]`: the exact robustness of each class's formula at time 0."""
        check_is_fitted(self)
        values, lengths = as_batch(X)
        if values.shape[1] != len(self.channels_):
            raise InputError(f"X should be [n, {len(self.channels_)} channels, time]; got shape {values.shape}.")
        if lengths.min() < self.min_length_:
            raise InputError(
                f"Signal {lengths.argmin()} has {lengths.min()} samples, and the formulas need {self.min_length_}."
            )
        return class_robustness([self.formulas_[c] for c in self.classes_.tolist()], self.channels_, values, lengths)

    def decision_function(self, X: Any) -> np.ndarray:
        """As `robustness`, but finite for scikit-learn's metrics; with two classes, that of the second, `[n]`."""
        scores = self.robustness(X).clip(-1e30, 1e30)
        if len(self.classes_) == 2:
            return scores[:, 1]
        return scores

    def predict(self, X: Any) -> np.ndarray:
        """`[n]`: the class whose formula is most robust."""
        best = self.robustness(X).argmax(1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
