"""The scikit-learn classifier whose model is a formula for each class."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from logicnet.errors import InputError
from logicnet.stl.learning import learn_formulas
from logicnet.stl.signals import as_batch, class_robustness, needed_length


class FormulaClassifier(ClassifierMixin, BaseEstimator):
    """Learns a short temporal formula for each class. The class whose formula is most robust at time 0 wins.

    `X` is `[n, channels, time]`, `[n, time]`, or a list of `[channels, time]` arrays of unequal length. `predict`
    evaluates `formulas_`, a dict from class to `Formula`, and nothing else.

    Args:
        max_terms: The most comparisons in one class's formula.
        method: "search" (greedy), "tlnn" (the network from a random start), or "both" (the network from the search).
        channels: Names for the channels; by default x0, x1, ...
        epochs: The length of the network's training, in epochs of 256 signals.
        jitter: With fewer than 100 signals, training adds copies whose two ends are shifted in time by this share of
            the length (a standard deviation). Use 0 when timing is exact.
        class_weight: "balanced", so that a rare fault counts as much as a common one; None; or a dict.
        random_state: The seed, as in scikit-learn.
        verbose: Report progress on standard error.
    """

    def __init__(
        self,
        max_terms: int = 4,
        *,
        method: str = "both",
        channels: Sequence[str] | None = None,
        epochs: int = 60,
        jitter: float = 0.015,
        class_weight: Any = "balanced",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.max_terms = max_terms
        self.method = method
        self.channels = channels
        self.epochs = epochs
        self.jitter = jitter
        self.class_weight = class_weight
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "FormulaClassifier":
        values, lengths = as_batch(X)
        y = column_or_1d(y.cpu() if hasattr(y, "cpu") else y, warn=True)
        check_classification_targets(y)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, np.float64)
        if len(y) != len(values) or weights.shape != y.shape:
            raise InputError(f"X has {len(values)} signals, for {len(y)} labels and {weights.size} weights.")
        weights = weights * compute_sample_weight(self.class_weight, y)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError("Weights should be finite, and not negative.")
        if not (kept := weights > 0).all():
            values, lengths, y, weights = values[kept], lengths[kept], y[kept], weights[kept]
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"A formula tells classes apart, so y needs at least two; got {classes.tolist()}.")
        names = [f"x{i}" for i in range(values.shape[1])] if self.channels is None else list(map(str, self.channels))
        if not len(names) == len(set(names)) == values.shape[1]:
            raise InputError(f"channels should be {values.shape[1]} different names, one for each in X; got {names}.")
        formulas = learn_formulas(
            values,
            lengths,
            labels,
            weights,
            names,
            method=self.method,
            max_terms=self.max_terms,
            epochs=self.epochs,
            jitter=self.jitter,
            rng=np.random.default_rng(check_random_state(self.random_state).randint(2**31)),
            progress=lambda label: print(f"learning {classes[label]}", file=sys.stderr) if self.verbose else None,
        )
        self.classes_, self.channels_, self.n_features_in_ = classes, names, len(names)
        self.formulas_ = dict(zip(classes.tolist(), formulas, strict=True))
        self.min_length_ = needed_length(formulas, lengths)
        return self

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
        """As `robustness`; with two classes, that of the second alone, `[n]`."""
        scores = self.robustness(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        best = self.robustness(X).argmax(1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
