"""`fit` as a scikit-learn estimator."""

import re
import warnings
from collections.abc import Collection
from typing import Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from logicnet.automl.decoding import AnswerPart, Answers
from logicnet.automl.estimator_inputs import (
    GivenColumns,
    TableLike,
    as_rules,
    feature_frame,
    labelled_table,
    unlabelled_table,
)
from logicnet.automl.fit import fit
from logicnet.automl.metrics import Scoring
from logicnet.automl.model import RuleModel
from logicnet.automl.options import MAX_SEED, FitOptions, bad_option, is_whole
from logicnet.errors import InputError, Message
from logicnet.io.files import PathLike
from logicnet.models.answer_columns import value_frame
from logicnet.models.networks import InputOptions
from logicnet.models.table_network import TableNetwork
from logicnet.rules import Rules
from logicnet.training.job import Job


class RuleClassifier(ClassifierMixin, BaseEstimator):
    """What `logicnet fit` does, on arrays and DataFrames. Its answers never break a hard rule.

    As in scikit-learn, the parameters are checked by `fit`, which raises `InputError` for one that it cannot use.

    Args:
        rules: A `Rules`, or its text.
        method: "plain", "distill", "conditional", "semantic", "fuzzy" or "dl2". By default several are compared.
        strength: Multiplies the weight of every soft rule.
        epochs: The most passes over the rows.
        refit: Whether the winner is trained again with the held-out rows too. By default, on small tables.
        random_state: A seed, a NumPy `RandomState`, or None for a fresh seed.
        weights: "learned" lowers a soft rule's weight where the labels break it, "local" does so by region, and
            "written" keeps it.
        device: Where it trains. It answers on the CPU.

    Attributes:
        summary_: Compares the variants that were trained.
        model_: The one that was kept.
        classes_: The sorted values of a single output, or a list with the values of each output.

    >>> X = np.linspace(-1, 1, 40)[:, None]
    >>> y = np.hstack([X > 0.5, X > 0])
    >>> model = RuleClassifier("label bird, animal; bird -> animal", method="plain", epochs=2).fit(X, y)
    >>> bird, animal = model.predict(X).T
    >>> bool((bird <= animal).all())
    True
    """

    def __init__(
        self,
        rules: Rules | str | None = None,
        method: str | None = None,
        strength: float = 1.0,
        epochs: int | None = None,
        refit: bool | None = None,
        random_state: int | np.random.RandomState | None = 0,
        weights: str = "learned",
        device: str | None = None,
    ) -> None:
        self.rules = rules
        self.method = method
        self.strength = strength
        self.epochs = epochs
        self.refit = refit
        self.random_state = random_state
        self.weights = weights
        self.device = device

    def fit(self, X: TableLike, y: TableLike, given: GivenColumns = None) -> Self:
        """Train, compare the methods on held-out rows, and keep the best.

        Args:
            X: [rows, features]. A DataFrame may hold categories, dates, text and the givens.
            y: [rows, outputs], or [rows] for one output: 0 or 1 for a label, the value itself for a class or a
                number, and NaN or None where it is unknown (for a label or class, also -100). The columns of a
                DataFrame go by name, and those of an array are in the order of `rules.outputs`.
            given: The givens and links that are not columns of `X`, by name, each with a value for each row.

        Returns:
            This estimator.
        """
        if self.device is not None and not isinstance(self.device, str | torch.device):
            raise bad_option("device", 'a name such as "cpu" or "cuda"', self.device)
        options = FitOptions(
            methods=[] if self.method is None else [self.method],
            seed=_seed(self.random_state),
            strength=self.strength,
            epochs=self.epochs,
            refit=self.refit,
            weights=self.weights,
            note=_warn,
            job=Job(self.device),
        )
        rules = as_rules(self.rules)
        table = labelled_table(rules, X, y, given)
        model = fit(rules, lambda: TableNetwork.of(table, rules.layout, InputOptions()), table, options=options)
        return self._fitted(model, feature_frame(X).shape[1])

    def predict(self, X: TableLike, given: GivenColumns = None) -> np.ndarray:
        """The likeliest answers that obey the hard rules.

        Args:
            X: [rows, features], as in `fit`.
            given: As in `fit`.

        Returns:
            [rows, outputs], or [rows] for one output, in the form of `y`.

        Raises:
            Unsatisfiable: If a row's givens leave no valid answer. `row` is its index, and `rules` has the conflict.
        """
        assignments = self._answer(X, given, ["assignments"]).assignments
        values = value_frame(self.model_.rules.layout, assignments).to_numpy()
        return values[:, 0] if values.shape[1] == 1 else values

    def predict_proba(self, X: TableLike, given: GivenColumns = None) -> np.ndarray:
        """The teacher's marginals.

        Args:
            X: [rows, features], as in `fit`.
            given: As in `fit`.

        Returns:
            [rows, classes] in the order of `classes_` for one label or class. Otherwise [rows, width], in the order of
            `rules.columns`.

        Raises:
            Intractable: If they cannot be found within the tolerance of the rules.
        """
        marginals = self._answer(X, given, ["probabilities"]).probabilities.numpy()
        layout = self.model_.rules.layout
        if layout.single_class:
            return marginals[:, np.argsort(np.array(layout.outputs[0].values))]
        if layout.width == 1 and layout.outputs[0].kind == "label":
            return np.hstack([1 - marginals, marginals])
        return marginals

    def score(self, X: TableLike, y: TableLike, given: GivenColumns = None) -> float:
        """The share of rows whose known targets are all right. With number outputs, the score that `fit` stops on.

        The arguments are as in `fit`.
        """
        check_is_fitted(self)
        self._require_width(X)
        model = self.model_
        examples = model.network.examples(labelled_table(model.rules, X, y, given), "required")
        if not examples.targets.count_known().any():
            raise InputError("y has no known target, so there is nothing to score.")
        if examples.targets.has_numbers:
            scoring = Scoring(model.rules, None)
            return scoring.main(model.answer(examples, parts=scoring.main_parts, strict=True), examples)
        codes = examples.targets.cells()
        known = codes >= 0
        right = model.answer(examples, parts=["assignments"]).assignments == codes
        return float((right | ~known).all(1)[known.any(1)].double().mean())

    def save(self, path: PathLike) -> None:
        """Write the folder that `logicnet predict` reads. An array's columns are named x0, x1, and so on."""
        check_is_fitted(self)
        self.model_.save(path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """A fitted estimator from a folder that `save` or `logicnet fit` wrote."""
        model = RuleModel.load(path)
        if not isinstance(model.network, TableNetwork):
            raise InputError(f"{path}: holds a tagger, and this estimator is for tables.")
        estimator = cls(model.rules, model.method, model.strength)
        features = model.network.features
        # An array has no names, and its width counts the columns that were left out, but not the givens.
        unnamed = [record for record in features.columns if re.fullmatch(r"x\d+", record.name)]
        return estimator._fitted(model, len(unnamed or features.names))

    def _answer(self, X: TableLike, given: GivenColumns, parts: Collection[AnswerPart]) -> Answers:
        check_is_fitted(self)
        self._require_width(X)
        examples = self.model_.network.examples(unlabelled_table(X, given), "ignored")
        return self.model_.answer(examples, parts=parts, strict=True)

    def _require_width(self, X: TableLike) -> None:
        """An array's columns have no names to be checked by."""
        if isinstance(X, pd.DataFrame):
            return
        width = feature_frame(X).shape[1]
        if width != self.n_features_in_:
            raise InputError(f"X has {width} features, and the model was trained on {self.n_features_in_}.")

    def _fitted(self, model: RuleModel, features: int) -> Self:
        self.model_ = model
        self.summary_ = model.summary
        self.n_features_in_ = features
        classes = [np.array(output.values or (0, 1)) for output in model.rules.layout.outputs]
        # Sorted, because log_loss and roc_auc_score take that for granted in the columns of predict_proba.
        self.classes_ = np.sort(classes[0]) if len(classes) == 1 else classes
        return self


def _seed(random_state: int | np.random.RandomState | None) -> int:
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if not is_whole(random_state, 0, MAX_SEED):
        raise bad_option("random_state", "a whole number from 0 up, a RandomState or None", random_state)
    return int(random_state)


def _warn(message: str | Message) -> None:
    warnings.warn(str(message), stacklevel=2)
