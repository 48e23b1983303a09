"""`fit` as a scikit-learn estimator."""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from logicnet.automl.decoding import AnswerPart, Answers
from logicnet.automl.estimators.inputs import GivenColumns, Rows, TableLike
from logicnet.automl.estimators.options import fit_options, input_options, row_roles
from logicnet.automl.estimators.own_model.fit import OwnFit, with_logits
from logicnet.automl.estimators.own_model.scorer import Scorer
from logicnet.automl.estimators.targets import NO_TARGETS, Labels, completed_rules, declared_values, saved_spellings
from logicnet.automl.fit import fit
from logicnet.automl.metrics import Scoring
from logicnet.automl.model import RuleModel
from logicnet.automl.row_losses import row_weights
from logicnet.errors import InputError, Message, Option, listing
from logicnet.io.files import PathLike
from logicnet.io.table import Table
from logicnet.models.dataset import Dataset, TargetUse
from logicnet.models.drift import Drift
from logicnet.models.networks import InputOptions
from logicnet.models.table_network import TableNetwork
from logicnet.rules import Rules
from logicnet.weights.unlabelled.votes import voter_names


class RuleClassifier(ClassifierMixin, BaseEstimator):
    """What `logicnet fit` does, on arrays and DataFrames, or rules on top of your own scikit-learn model.

    Its answers never break a hard rule. As in scikit-learn, the parameters are checked by `fit`, which raises
    `InputError` for one that it cannot use.

    Args:
        rules: A `Rules`, or its text. Text that declares no output takes the outputs from `y`, and so does None.
        method: "plain", "distill", "conditional", "semantic", "fuzzy" or "dl2". By default several are compared.
        strength: Multiplies the weight of every soft rule.
        epochs: The most passes over the rows.
        refit: Whether the winner is trained again with the held-out rows too. By default, on small tables.
        random_state: A seed, a NumPy `RandomState`, or None for a fresh seed.
        weights: "learned" lowers a soft rule's weight where the labels break it, "local" does so by region, and
            "written" keeps it.
        device: Where it trains. It answers on the CPU.
        estimator: A classifier or pipeline to use in place of the default models, or a regressor for number outputs.
            It gets `X` as it is, and the rules read the same raw columns.
        model: "network", "trees", or "auto" for a blend of those and a linear model.
        effort: Multiplies the work that a blend may take, from 0.1 to 100.
        metric: What to choose on: "log_loss", "accuracy", "balanced_accuracy", "f1", "auprc", "auc", "r2", "rmse" or
            "mae". By default it suits the targets.
        group: A column of `X`, such as a patient or a shop, whose rows are held out together. It is no feature.
        time: A column of `X` by which the latest rows are held out. It is no feature.
        imitation: How much the model imitates its teacher and not the labels, from 0 to 1.
        balance: With few labels or none, each value's share: "uniform", or a dict such as `{"spam": 0.1}`.
        ignore: Columns that are not features. The rules may still read them.
        keep: Columns that are features, though they look like an identifier or a copy of a target.
        categorical: Columns of codes, not amounts.
        text: Columns of text, if they are not found.

    Attributes:
        summary_: Compares the variants that were trained, as the JSON of `logicnet fit` does.
        model_: The one that was kept.
        estimators_: The fitted copies of `estimator`: one for each output that varies, or one for them all.
        classes_: The sorted values of a single output, or for each of several outputs its values.

    >>> from sklearn.linear_model import LogisticRegression
    >>> X = pd.DataFrame({"age": [15, 17, 25, 40, 30, 50], "income": [9, 1, 8, 9, 2, 1]})
    >>> model = RuleClassifier("label approved; given age; age < 18 -> not approved", estimator=LogisticRegression())
    >>> model.fit(X, [0, 0, 1, 1, 0, 0]).predict(pd.DataFrame({"age": [17, 18], "income": 50})).tolist()
    [0, 1]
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
        *,
        estimator: Any = None,
        model: str = "auto",
        effort: float = 1.0,
        metric: str | None = None,
        group: str | None = None,
        time: str | None = None,
        imitation: float | None = None,
        balance: str | Mapping[Any, float] | Sequence[float] | None = None,
        ignore: str | Sequence[str] = (),
        keep: str | Sequence[str] = (),
        categorical: str | Sequence[str] = (),
        text: str | Sequence[str] = (),
    ) -> None:
        self.rules = rules
        self.method = method
        self.strength = strength
        self.epochs = epochs
        self.refit = refit
        self.random_state = random_state
        self.weights = weights
        self.device = device
        self.estimator = estimator
        self.model = model
        self.effort = effort
        self.metric = metric
        self.group = group
        self.time = time
        self.imitation = imitation
        self.balance = balance
        self.ignore = ignore
        self.keep = keep
        self.categorical = categorical
        self.text = text

    def fit(
        self,
        X: TableLike,
        y: TableLike = None,
        given: GivenColumns = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        times: Any = None,
    ) -> Self:
        """Train, compare the methods on held-out rows, and keep the best.

        Args:
            X: [rows, features]. A DataFrame may hold categories, dates, text and the givens.
            y: [rows, outputs], or [rows] for one output: 0 or 1 for a label, the value itself for a class or a
                number, and NaN or None where it is unknown (for a label or class, also -1 or -100). The columns of a
                DataFrame go by name, and those of an array are in the order of `rules.outputs`. With None or few
                labels, the model learns from the rules that read givens.
            given: Givens and links by name, each with a value for each row, in place of columns of `X`.
            sample_weight: [rows]: how much each row counts.
            groups: [rows], in place of the column `group`.
            times: [rows], in place of the column `time`.

        Returns:
            This estimator.
        """
        parameters = self.get_params(deep=False)
        rows = Rows.of(X, given, as_columns=self.estimator is None)
        roles, role_columns = row_roles(len(rows), sample_weight, groups, times, self.group, self.time)
        options = fit_options(parameters, roles, _warn)
        inputs = input_options(parameters, roles)
        rules = completed_rules(self.rules, rows, y)
        if y is None and not voter_names(rules):
            raise InputError(NO_TARGETS, hint="Without labels it learns from rules that read givens, and none does.")
        rows = rows.for_rules(rules.layout)
        labels = Labels.of(rules, rows, y, _warn)
        rows.require_fit_for(rules)
        table = labels.table(rows, role_columns)
        scorer = None
        seen = None
        if self.estimator is None:
            model = fit(rules, lambda: _network(table, rules, inputs), table, options=options)
        else:
            seen = rows.columns_besides([*roles.columns(table), *map(table.need, inputs.ignore)])
            model, scorer = OwnFit(self.estimator, rules, rows.only(seen), table, inputs, labels.spelled, options).run()
            self.estimators_ = [part.estimator for part in scorer.parts]
        if rows.names is not None:
            self.feature_names_in_ = np.array(rows.names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        # Without the held-out rows, which a pickle of the estimator would otherwise carry along.
        return self._fitted(replace(model, held_out=None), rows.width, labels.spelled, scorer, seen)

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
        assignments = self._answer(X, given, ["assignments"]).assignments.numpy()
        columns = {}
        for output, values, codes in zip(self.model_.rules.layout.outputs, self._values, assignments.T, strict=True):
            columns[output.name] = codes if output.kind == "number" else values[codes.astype(int)]
        answers = pd.DataFrame(columns).to_numpy(copy=True)
        return answers[:, 0] if len(columns) == 1 else answers

    def predict_proba(self, X: TableLike, given: GivenColumns = None) -> np.ndarray:
        """Probabilities that agree with the rules.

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
        if len(layout.outputs) > 1 or layout.outputs[0].kind == "number":
            return marginals
        if layout.outputs[0].kind == "label":
            marginals = np.hstack([1 - marginals, marginals])
        return marginals[:, self._values[0].argsort()]

    def score(self, X: TableLike, y: TableLike, given: GivenColumns = None, *, sample_weight: Any = None) -> float:
        """The share of rows whose known targets are all right. With number outputs, the score that `fit` stops on.

        The arguments are as in `fit`.
        """
        rows = self._rows(X, given)
        model = self.model_
        roles, role_columns = row_roles(len(rows), sample_weight)
        table = Labels.of(model.rules, rows, y, lambda message: None).table(rows, role_columns)
        examples = self._examples(rows, table, "required", deciding=True)
        if (weights := roles.weights(table)) is not None:
            examples.inputs["weight"] = torch.tensor(weights)
        if not examples.targets.count_known().any():
            raise InputError("y has no known target, so there is nothing to score.")
        if examples.targets.has_numbers:
            scoring = Scoring(model.rules, None)
            return scoring.main(model.answer(examples, parts=scoring.main_parts, strict=True), examples)
        codes = examples.targets.cells()
        known = codes >= 0
        right = (model.answer(examples, parts=["assignments"]).assignments == codes) | ~known
        return float(np.average(right.all(1), weights=row_weights(examples).double() * known.any(1)))

    def save(self, path: PathLike) -> None:
        """Write the folder that `logicnet predict` reads. An array's columns are named x0, x1, and so on."""
        check_is_fitted(self)
        if self._scorer is not None:
            raise InputError(
                "A model's folder holds no code, so it cannot hold your own ",
                Option("estimator"),
                ".",
                hint="Keep this RuleClassifier as you would that estimator, for example with joblib.dump.",
            )
        self.model_.save(path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """A fitted estimator from a folder that `save` or `logicnet fit` wrote."""
        model = RuleModel.load(path)
        if not isinstance(model.network, TableNetwork):
            raise InputError(f"{path}: holds a tagger, and this estimator is for tables.")
        estimator = cls(model.rules, model.method if model.blend is None else None, model.strength)
        features = model.network.features
        # An array has no names, and its width counts the columns that were left out, but not the givens.
        unnamed = [record for record in features.columns if re.fullmatch(r"x\d+", record.name)]
        spelled = saved_spellings(model.rules.layout, features.targets)
        return estimator._fitted(model, len(unnamed or features.names), spelled)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        if isinstance(self.estimator, BaseEstimator):
            tags.input_tags = get_tags(self.estimator).input_tags
        tags.target_tags.multi_output = True
        tags.classifier_tags.multi_label = True
        return tags

    def _fitted(
        self,
        model: RuleModel,
        width: int,
        spelled: dict[str, np.ndarray],
        scorer: Scorer | None = None,
        seen: list[str] | None = None,
    ) -> Self:
        self.model_ = model
        self.summary_ = model.summary
        self.n_features_in_ = width
        self._scorer = scorer
        self._seen = seen
        self._values = [spelled.get(output.name, declared_values(output)) for output in model.rules.layout.outputs]
        self.classes_ = _classes(self._values)
        return self

    def _rows(self, X: TableLike, given: GivenColumns) -> Rows:
        """New rows. A DataFrame is read by its names, and an array by position."""
        check_is_fitted(self)
        rows = Rows.of(X, given, as_columns=self._scorer is None)
        may_be_ragged = self._scorer is not None and isinstance(rows.X, list | tuple)  # of dicts, or of tokens
        if rows.names is None and not may_be_ragged and rows.width != self.n_features_in_:
            raise InputError(
                f"X has {rows.width} features, but {type(self).__name__} is expecting {self.n_features_in_} features "
                "as input."
            )
        if rows.names is None and hasattr(self, "feature_names_in_"):
            _warn(f"X has no column names, so its columns are taken for {listing(list(self.feature_names_in_))}.")
            rows = Rows.of(Rows.of(X, None).features.set_axis(self.feature_names_in_, axis=1), given)
        return rows.for_rules(self.model_.rules.layout)

    def _examples(self, rows: Rows, table: Table, targets: TargetUse, deciding: bool) -> Dataset:
        network = self.model_.network
        examples = network.examples(table, targets)
        if self._scorer is not None:
            return with_logits(examples, self._scorer.logits(rows.only(self._seen), len(rows), deciding))
        assert isinstance(network, TableNetwork)
        drift = Drift(network.features)
        drift.add(table, examples.tensor("raw").numpy())
        for change in drift.changes():
            _warn(change.message)
        return examples

    def _answer(self, X: TableLike, given: GivenColumns, parts: Collection[AnswerPart]) -> Answers:
        rows = self._rows(X, given)
        examples = self._examples(rows, rows.table(), "ignored", deciding="assignments" in parts)
        return self.model_.answer(examples, parts=parts, strict=True)


def _classes(values: list[np.ndarray]) -> np.ndarray:
    """One output's values are sorted, as `log_loss` expects. `cross_val_predict` needs an array, not a list."""
    if len(values) == 1:
        return np.sort(values[0])
    if len({(each.shape, each.dtype) for each in values}) == 1:
        return np.stack(values)
    return np.fromiter(values, object)


def _network(table: Table, rules: Rules, inputs: InputOptions) -> TableNetwork:
    """The untrained network. Of its notes on the columns, those that offer a way out are worth a warning."""
    network = TableNetwork.of(table, rules.layout, inputs)
    for message in network.features.notes():
        if any(isinstance(part, Option) for part in message.parts):
            _warn(message)
    return network


def _warn(message: str | Message) -> None:
    warnings.warn(str(message), stacklevel=2)
