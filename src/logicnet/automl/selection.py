"""Choosing the features that tell where rules apply, and where they fail."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from logicnet.automl.estimator import Given, labelled_table
from logicnet.automl.numeric_outputs import amounts_of
from logicnet.errors import InputError
from logicnet.models.tabular import table_examples
from logicnet.rules import Rules

MOST_SIGNALS, MOST_ROWS, FEWEST_ROWS, TREES = 40, 5_000, 20, 60
MARGIN = 1.5  # by which a feature has to beat every shuffled one
LEADING = 0.1  # of the best feature's importance for a signal; far weaker ones only echo it


class RuleSelector(SelectorMixin, BaseEstimator):
    """A scikit-learn selector that ranks numeric features by what they tell about the rules.

    Each rule gives two signals: whether it fires in a row, and whether the row's targets break it where it does. A
    forest predicts each signal, and its importances count in proportion to its out-of-bag R². `k` features are
    kept, or by default those that clearly beat shuffled copies. `y` and `given` are as for `RuleClassifier`.

    After `fit`, `feature_importances_` is [features], and `activation_importances_` and `violation_importances_` are
    [rules, features]. Only the 40 signals that vary most are looked at, on at most 5,000 rows each.
    """

    def __init__(self, rules: Rules | str | None = None, k: int | None = None, random_state: Any = 0) -> None:
        self.rules, self.k, self.random_state = rules, k, random_state

    def fit(self, X: Any, y: Any, given: Given = None) -> "RuleSelector":
        rules = self.rules if isinstance(self.rules, Rules) else Rules(self.rules)  # type: ignore[arg-type]
        # Only givens are read from X here, and a sparse one has no names to find them by.
        named = pd.DataFrame(index=range(X.shape[0])) if sparse.issparse(X) else X
        batch = table_examples(labelled_table(rules, named, y, given), rules.layout, True)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float32, ensure_all_finite="allow-nan")
        X = X.toarray() if sparse.issparse(X) and np.isnan(X.data).any() else X  # trees take gaps only when dense
        if self.k is not None and not 1 <= self.k <= X.shape[1]:
            raise InputError(f"k should be from 1 to {X.shape[1]}, the number of features; got {self.k}.")
        amounts = amounts_of(rules)
        targets = amounts.targets(batch) if amounts and amounts.is_number.any() else batch.padded_targets(rules.layout)
        arguments = targets, batch.padded_given(rules.layout)
        fired, least, most = (
            found.numpy()
            for found in (
                rules.activations(*arguments),
                rules.violations(*arguments),
                rules.violations(*arguments, worst=True),
            )
        )
        labelled = (batch.count_targets() > 0).numpy()[:, None]
        broken = np.where((fired > 0) & (least == most), least / np.maximum(fired, 1e-12), np.nan)
        signals = np.where(labelled, np.hstack([fired, broken]), np.nan).T
        known = [np.flatnonzero(~np.isnan(signal)) for signal in signals]
        variation = [
            s[rows].var() * len(rows) if len(rows) >= FEWEST_ROWS else 0 for s, rows in zip(signals, known, strict=True)
        ]
        if not any(variation):
            raise InputError(
                "No rule fires or fails in some rows and not in others, so the rules cannot rank features."
            )
        random, found = check_random_state(self.random_state), np.zeros((len(signals), 2 * X.shape[1]))
        for i in np.argsort(variation, kind="stable")[::-1][: min(MOST_SIGNALS, np.count_nonzero(variation))]:
            rows = random.permutation(known[i])[:MOST_ROWS]
            halves = X[rows], X[random.permutation(rows)]
            forest = ExtraTreesRegressor(TREES, min_samples_leaf=5, bootstrap=True, oob_score=True, random_state=random)
            forest.fit(sparse.hstack(halves, "csc") if sparse.issparse(X) else np.hstack(halves), signals[i, rows])
            found[i] = forest.feature_importances_ * max(forest.oob_score_, 0)
        real, shuffled = np.hsplit(found, 2)
        self.activation_importances_, self.violation_importances_ = np.vsplit(real, 2)
        self.feature_importances_, self.threshold_ = real.sum(0), MARGIN * shuffled.sum(0).max()
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        if self.k is None:
            signals = np.vstack([self.activation_importances_, self.violation_importances_])
            leading = (signals > LEADING * signals.max(1, keepdims=True)).any(0)
            return leading & (self.feature_importances_ > self.threshold_)
        return np.argsort(np.argsort(-self.feature_importances_, kind="stable")) < self.k

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags
