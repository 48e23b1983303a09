"""`fit` as a scikit-learn estimator."""

import warnings
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from logicnet.automl.fit import FitOptions, fit
from logicnet.automl.metrics import Scoring
from logicnet.automl.model import Answers, RuleModel
from logicnet.errors import InputError, listing
from logicnet.io.files import PathLike
from logicnet.io.table import Table
from logicnet.io.table_files import from_frame
from logicnet.models.networks import InputOptions, TableNetwork
from logicnet.models.tabular import answer_frame
from logicnet.rules import Rules
from logicnet.training.job import Job

Given: TypeAlias = Mapping[str, Any] | pd.DataFrame | None


class RuleClassifier(ClassifierMixin, BaseEstimator):
    """What `logicnet fit` does, on arrays and DataFrames. Its answers never break a hard rule.

    `rules` is a `Rules` or its text. `y` has a column for each output, holding 0 or 1 for a label and the value
    itself for a class, and NaN, None or -100 where it is unknown. Givens are columns of a DataFrame `X`, or the
    argument `given`. After `fit`, `summary_` compares the variants and `model_` is the one that was kept.
    `device` is where it trains; it answers on the CPU.
    """

    def __init__(
        self,
        rules: Rules | str | None = None,
        method: str | None = None,
        strength: float = 1.0,
        epochs: int | None = None,
        refit: bool | None = None,
        random_state: int | None = 0,
        weights: str = "learned",
        device: str | None = None,
    ) -> None:
        self.rules, self.method, self.strength = rules, method, strength
        self.epochs, self.refit, self.random_state = epochs, refit, random_state
        self.weights, self.device = weights, device

    def fit(self, X: Any, y: Any, given: Given = None) -> "RuleClassifier":
        rules = self.rules if isinstance(self.rules, Rules) else Rules(self.rules)  # type: ignore[arg-type]
        table = labelled_table(rules, X, y, given)
        seed = int(np.random.default_rng().integers(2**31)) if self.random_state is None else self.random_state
        methods = [self.method] if self.method else []
        options = FitOptions(
            methods,
            seed,
            self.strength,
            self.epochs,
            refit=self.refit,
            note=lambda text: warnings.warn(text.replace("--weights written", 'weights="written"'), stacklevel=2),
            weights=self.weights,
            job=Job(self.device),
        )
        model = fit(rules, lambda: TableNetwork.of(table, rules.layout, InputOptions()), table, options=options)
        return self._fitted(model, _features(X).shape[1])

    def _answer(self, X: Any, given: Given) -> Answers:
        check_is_fitted(self)
        if not isinstance(X, pd.DataFrame) and (width := _features(X).shape[1]) != self.n_features_in_:
            raise InputError(f"X has {width} features, and the model was trained on {self.n_features_in_}.")
        return self.model_.answer(self.model_.network.examples(_table(X, given), None))

    def predict(self, X: Any, given: Given = None) -> np.ndarray:
        """[rows, outputs], or [rows] for one output, in the form of `y`."""
        answers, rules = self._answer(X, given), self.model_.rules
        values = answer_frame(rules.layout, answers.assignments, answers.probabilities)[rules.outputs].to_numpy()
        return values[:, 0] if len(rules.outputs) == 1 else values

    def predict_proba(self, X: Any, given: Given = None) -> np.ndarray:
        """The teacher's marginals: in the order of `classes_` for one label or class, or else of `rules.columns`."""
        shares, layout = self._answer(X, given).probabilities.numpy(), self.model_.rules.layout
        if layout.single_class:
            return shares[:, np.argsort(np.array(layout.outputs[0].values))]
        return np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares

    def score(self, X: Any, y: Any, given: Given = None) -> float:
        """The share of rows whose known targets are all right. With number outputs, the score that `fit` stops on."""
        examples = self.model_.network.examples(labelled_table(self.model_.rules, X, y, given), True)
        if self.model_.rules.layout.of_kind("number"):
            return Scoring(self.model_.rules, None).main(self.model_.answer(examples), examples)
        known = examples.cells() >= 0
        right = (self.model_.answer(examples, parts=("assignments",)).assignments == examples.cells()) | ~known
        return float(right.all(1)[known.any(1)].double().mean())

    def save(self, path: PathLike) -> None:
        """Write the folder that `logicnet predict` reads. An array's columns are named x0, x1, and so on."""
        check_is_fitted(self)
        self.model_.save(path)

    @classmethod
    def load(cls, path: PathLike) -> "RuleClassifier":
        """A fitted estimator from a folder that `save` or `logicnet fit` wrote."""
        model = RuleModel.load(path)
        if not isinstance(model.network, TableNetwork):
            raise InputError(f"{path}: holds a tagger, and this estimator is for tables.")
        estimator = cls(model.rules, model.method, model.strength)
        return estimator._fitted(model, len(model.network.features.names))

    def _fitted(self, model: RuleModel, features: int) -> "RuleClassifier":
        self.model_, self.summary_, self.n_features_in_ = model, model.summary, features
        classes = [np.array(output.values or (0, 1)) for output in model.rules.layout.outputs]
        # Sorted, because log_loss and roc_auc_score take that for granted in the columns of predict_proba.
        self.classes_ = np.sort(classes[0]) if len(classes) == 1 else classes
        return self


def _features(X: Any) -> pd.DataFrame:
    frame = pd.DataFrame(X.toarray() if issparse(X) else X).infer_objects()
    return frame.rename(columns=lambda name: name if isinstance(name, str) else f"x{name}")


def labelled_table(rules: Rules, X: Any, y: Any, given: Given) -> Table:
    """The arguments of a scikit-learn `fit` as one table. The columns of `y` go by name, or else by position."""
    targets = pd.DataFrame(y)
    if not (
        isinstance(y, pd.DataFrame) and any(str(name).casefold() in map(str.casefold, rules.outputs) for name in y)
    ):
        if targets.shape[1] != len(rules.outputs):
            raise InputError(
                f"y should have {len(rules.outputs)} column(s), one for each output; got {targets.shape[1]}."
            )
        targets.columns = rules.outputs
    if isinstance(X, pd.DataFrame) and (leaked := [name for name in targets if name in X.columns]):
        raise InputError(f"X holds {listing(map(str, leaked))}, which y holds too. Drop the targets from X.")
    return _table(X, given, targets)


def _table(X: Any, given: Given, targets: pd.DataFrame | None = None) -> Table:
    parts = [_features(X)]
    if given is not None:
        if not isinstance(given, Mapping | pd.DataFrame):
            raise InputError(f"given should be a dict by name, or a DataFrame; got {type(given).__name__}.")
        parts += [pd.DataFrame({name: np.asarray(value).tolist()}) for name, value in given.items()]
    parts += [] if targets is None else [targets]
    if len({len(part) for part in parts}) > 1:
        raise InputError(
            f"X, the givens and y should have the same number of rows; got {[len(part) for part in parts]}."
        )
    return from_frame(pd.concat([part.reset_index(drop=True) for part in parts], axis=1), "X")
