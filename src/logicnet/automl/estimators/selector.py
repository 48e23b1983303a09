"""Choosing the features that tell where rules apply, and where they fail."""

from typing import Self, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from logicnet.automl.estimators.inputs import GivenColumns, Rows, TableLike
from logicnet.automl.estimators.targets import NO_TARGETS, Labels, completed_rules
from logicnet.automl.options import bad_option, is_whole
from logicnet.errors import InputError
from logicnet.models.dataset import Dataset
from logicnet.models.tabular import table_examples
from logicnet.rules import Rules

MOST_SIGNALS = 40
MOST_ROWS = 5_000  # for each signal
FEWEST_ROWS = 20  # in which a signal must be known, unless the table has fewer
TREES = 60
MARGIN = 1.5  # by which a feature has to beat every shuffled one
LEADING = 0.1  # of the best feature's importance for a signal; far weaker ones only echo it

Matrix: TypeAlias = np.ndarray | sparse.csr_matrix


class RuleSelector(SelectorMixin, BaseEstimator):
    """A scikit-learn selector that ranks numeric features by what they tell about the rules.

    Each rule gives two signals: whether it fires in a row, and whether the row's targets break it where it does. A
    forest predicts each signal, and its importances count in proportion to its out-of-bag R². Only the 40 signals that
    vary most are looked at, on at most 5,000 rows each.

    Args:
        rules: A `Rules`, or its text.
        k: How many features to keep. By default, those that clearly beat shuffled copies.
        random_state: As in scikit-learn.

    Attributes:
        feature_importances_: [features].
        activation_importances_: [rules, features]: what each feature tells of where each rule fires.
        violation_importances_: [rules, features]: what it tells of where the rule is broken.

    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> y = np.stack([X[:, 1] > 0, X[:, 1] > -1], 1)
    >>> RuleSelector("label bird, animal; bird -> animal", k=1).fit(X, y).get_support().tolist()
    [False, True, False]
    """

    def __init__(
        self,
        rules: Rules | str | None = None,
        k: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.rules = rules
        self.k = k
        self.random_state = random_state

    def fit(self, X: TableLike, y: TableLike, given: GivenColumns = None) -> Self:
        """Rank the columns of `X` [rows, features]. `y` and `given` are as for `RuleClassifier.fit`."""
        if y is None:
            raise InputError(NO_TARGETS)
        rows = Rows.of(X, given, as_columns=False)  # only the givens are read from the columns
        X = validate_data(
            self, X, accept_sparse="csr", dtype=np.float32, ensure_all_finite="allow-nan", ensure_min_samples=2
        )
        rules = completed_rules(self.rules, rows, y)
        labels = Labels.of(rules, rows, y, lambda message: None)
        rows.require_fit_for(rules)
        examples = table_examples(labels.table(rows), rules.layout, "required")
        if sparse.issparse(X) and np.isnan(X.data).any():  # trees take gaps only when dense
            X = X.toarray()
        features = X.shape[1]
        if self.k is not None and not is_whole(self.k, 1, features):
            raise bad_option("k", f"from 1 to {features}, the number of features", self.k)
        signals = _signals(rules, examples)
        variation = [_variation(signal) for signal in signals]
        if not any(variation):
            raise InputError(
                "No rule fires or fails in some rows and not in others, so the rules cannot rank features."
            )
        random = check_random_state(self.random_state)
        importances = np.zeros((len(signals), 2 * features))
        most_varied = np.argsort(variation, kind="stable")[::-1]
        for signal in most_varied[: min(MOST_SIGNALS, np.count_nonzero(variation))]:
            importances[signal] = _importances(X, signals[signal], random)
        real, shuffled = np.hsplit(importances, 2)
        self.activation_importances_, self.violation_importances_ = np.vsplit(real, 2)
        self.feature_importances_ = real.sum(0)
        self.threshold_ = MARGIN * shuffled.sum(0).max()
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        if self.k is not None:
            ranks = np.argsort(np.argsort(-self.feature_importances_, kind="stable"))
            return ranks < self.k
        by_signal = np.vstack([self.activation_importances_, self.violation_importances_])
        leading = (by_signal > LEADING * by_signal.max(1, keepdims=True)).any(0)
        return leading & (self.feature_importances_ > self.threshold_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags


def _signals(rules: Rules, examples: Dataset) -> np.ndarray:
    """[2 x rules, rows]: how far each rule fires, and then how far each is broken. NaN where a row cannot tell."""
    targets = examples.targets.assignment()
    given = examples.padded_given(rules.layout)
    with examples.located():
        fired = rules.activations(targets, given).numpy()
        at_best = rules.violations(targets, given).numpy()
        at_worst = rules.violations(targets, given, worst=True).numpy()
    broken = np.where((fired > 0) & (at_best == at_worst), at_best / np.maximum(fired, 1e-12), np.nan)
    labelled = examples.targets.count_known().numpy() > 0
    return np.where(labelled[:, None], np.hstack([fired, broken]), np.nan).T


def _variation(signal: np.ndarray) -> float:
    """The sum of squares about the mean, or 0 for a signal that is known in too few rows."""
    known = signal[~np.isnan(signal)]
    return known.var() * len(known) if len(known) >= min(FEWEST_ROWS, len(signal)) else 0.0


def _importances(X: Matrix, signal: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """[2 x features]: for the features, and then for copies of them with the rows shuffled."""
    rows = random.permutation(np.flatnonzero(~np.isnan(signal)))[:MOST_ROWS]
    halves = [X[rows], X[random.permutation(rows)]]
    forest = ExtraTreesRegressor(TREES, min_samples_leaf=5, bootstrap=True, oob_score=True, random_state=random)
    forest.fit(sparse.hstack(halves, "csc") if sparse.issparse(X) else np.hstack(halves), signal[rows])
    return forest.feature_importances_ * max(forest.oob_score_, 0)
