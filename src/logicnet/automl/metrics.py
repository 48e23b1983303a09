"""How good a set of answers is. Only known targets count, each by its row's weight, and no probability may be NaN."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from logicnet.automl.decoding import AnswerPart, Answers
from logicnet.errors import InputError, Option, listing
from logicnet.models.dataset import Dataset
from logicnet.models.networks import BaseNetwork
from logicnet.models.table_network import TableNetwork
from logicnet.models.tags import span_f1, tagged_sentences
from logicnet.models.targets import Targets, output_mask
from logicnet.rules import Rules
from logicnet.tensors.layout_index import layout_index_of
from logicnet.tensors.plain import UNKNOWN

LEAST_PROBABILITY = 1e-6  # so that one target which the rules forbid does not make the log loss infinite
RARE = 0.05  # of the rows, below which accuracy says little about a class
OF_NUMBERS = ("r2", "rmse", "mae")
OF_PROBABILITIES = ("log_loss", "auprc", "auc")
OF_ANSWERS = ("accuracy", "balanced_accuracy", "f1")


class Scoring:
    """The scores that suit the outputs of some rules.

    Args:
        rules: The rules that the answers are for.
        scheme: The tag scheme, if the output is a sequence of span tags.
        probabilities: Whether answers have probabilities. Without them, labels are scored by accuracy.
        metric: What `main` gives. By default strict span F1, accuracy, average precision for several labels, or log
            loss for classes with labels; and R² for numbers.

    Attributes:
        discrete_metric: The part of `main` that is about labels and classes, if there are any.
        number_metric: The part that is about numbers, if there are any.
        headline: The score to show first.
        answers_metric: What the thresholds of the answers should serve. With None, answers are the likeliest.
        positive: The value of a lone label or two-valued class that recall and precision are about.
    """

    def __init__(self, rules: Rules, scheme: str | None, probabilities: bool = True, metric: str | None = None) -> None:
        self.rules = rules
        self.scheme = scheme
        self.probabilities = probabilities
        self.is_label = output_mask(rules.layout, "label")
        self.is_class = output_mask(rules.layout, "class")
        self.first_column = torch.tensor([output.column for output in rules.layout.outputs])
        self.ranks_labels = probabilities and not scheme and int(self.is_label.sum()) > 1
        self.positive = 1
        self.number_metric = "r2" if rules.layout.of_kind("number") else None
        self.discrete_metric = self._usual_metric()
        self.headline = self.number_metric or str(self.discrete_metric)
        if self.headline == "log_loss":
            self.headline = "exact"
        self.answers_metric: str | None = None
        if metric is not None:
            self._choose(metric)

    @classmethod
    def for_fit(
        cls, rules: Rules, network: BaseNetwork, examples: Dataset, probabilities: bool, metric: str | None
    ) -> "Scoring":
        """The scoring that also suits these training rows.

        A table's columns are fitted for log loss in place of accuracy, since it has less noise and counts a rare class
        too. If a lone target has a rare class, thresholds serve F1, and average precision is the headline.
        """
        scoring = cls(rules, network.scheme, probabilities, metric)
        if not isinstance(network, TableNetwork) or not probabilities:
            return scoring
        is_rare = False
        if scoring.is_binary:
            codes = examples.targets.cells()[:, 0]
            share = float((codes[codes >= 0] == 1).double().mean())
            is_rare = 0 < min(share, 1 - share) < RARE
            if is_rare or scoring.is_class.any():
                scoring.positive = int(share <= 0.5)
        if metric is None and scoring.discrete_metric == "accuracy" and (network.has_columns or is_rare):
            scoring.discrete_metric = "log_loss"
        if metric is None and is_rare:
            scoring.headline = "auprc"
        if is_rare and metric != "accuracy":
            scoring.answers_metric = scoring.answers_metric or "f1"
        return scoring

    def _usual_metric(self) -> str | None:
        if not (self.is_label | self.is_class).any():
            return None
        if self.scheme:
            return "strict_f1"
        if self.probabilities and self.is_class.any() and self.is_label.any():
            return "log_loss"  # unlike a mean of other scores, it is not swayed by an output with a handful of targets
        return "auprc" if self.ranks_labels else "accuracy"

    def _choose(self, metric: str) -> None:
        able: list[str] = []
        if self.discrete_metric and not self.scheme:
            able += OF_ANSWERS + OF_PROBABILITIES * self.probabilities
        if self.number_metric:
            able += OF_NUMBERS
        if metric not in able:
            hint = f"Choose from {listing(able)}." if able else "Spans are scored by their F1."
            raise InputError(Option("metric", metric), " does not suit these targets.", hint=hint)
        self.headline = metric
        if metric in OF_NUMBERS:
            self.number_metric = metric
        else:
            self.discrete_metric = metric
        if metric in ("f1", "balanced_accuracy"):
            self.answers_metric = metric

    @property
    def metric(self) -> str:
        """The name of `main`."""
        return " and ".join(filter(None, [self.discrete_metric, self.number_metric]))

    @cached_property
    def is_binary(self) -> bool:
        """Whether the only output is one of a table's, with two values."""
        layout = self.rules.layout
        if layout.sequence or len(layout.outputs) > 1:
            return False
        return bool(self.is_label[0]) or layout.width == 2

    @property
    def main_parts(self) -> list[AnswerPart]:
        """The fields of `Answers` that `main` reads."""
        if self.discrete_metric not in OF_PROBABILITIES:
            return ["assignments"]
        return ["probabilities", "assignments"] if self.number_metric else ["probabilities"]

    @property
    def all_parts(self) -> list[AnswerPart]:
        """The fields that `all` reads."""
        if self.discrete_metric in OF_PROBABILITIES or self._scores_probabilities:
            return ["assignments", "holds", "probabilities"]
        return ["assignments", "holds"]

    @property
    def _scores_probabilities(self) -> bool:
        return self.probabilities and self.discrete_metric is not None and not self.rules.layout.sequence

    def main(self, answers: Answers, examples: Dataset) -> float:
        """What `fit` stops and chooses on. Higher is better, and 1 is the best.

        So log loss comes as the geometric mean of the targets' probabilities, and a number's error as the share of
        its deviation that is explained. With numbers beside other outputs, it is the mean of both scores.
        """
        scores = []
        if self.number_metric:
            scores.append(_regression(answers, examples)["explained" if self.number_metric == "mae" else "r2"])
        if self.discrete_metric and (not scores or (_discrete_cells(examples.targets) >= 0).any()):
            score = self.one(self.discrete_metric, answers, examples)
            scores.append(math.exp(-score) if self.discrete_metric == "log_loss" else score)
        return float(torch.tensor(scores, dtype=torch.float64).nanmean())

    def all(self, answers: Answers, examples: Dataset) -> dict[str, float]:
        """Every score by name.

        "exact" is the share of rows with every known target right. "broken" is the share that breaks a hard rule, and
        "soft_broken" a soft one.
        """
        targets = examples.targets
        codes = _discrete_cells(targets)
        known = codes >= 0
        right = answers.assignments == codes
        weights = _cell_weights(examples, codes)
        if self.scheme:
            scores = self._spans(answers, targets, self.scheme) | self._beside_spans(answers, codes)
        else:
            scores = {name: self.one(name, answers, examples) for name in self._reported()}
        if targets.has_numbers:
            scores |= _regression(answers, examples)
            del scores["explained"]
        if (~targets.is_number).sum() > 1:
            wrong = (known & ~right).any(1)
            judged = weights.amax(1)
            if (mask := targets.mask()) is not None:  # a sentence is wrong if any of its tokens is
                wrong = mask.masked_scatter(mask, wrong).any(1)
                judged = targets.count_known() > 0
            scores["exact"] = _mean(~wrong, judged)
        for name, marked in examples.given.items():
            # A given that marks the rows with some word, which are the rows that its rule is about.
            is_flag = isinstance(marked, Tensor) and marked.dtype == torch.bool and marked.ndim == 1
            if is_flag and name.isidentifier() and not self.rules.layout.sequence:
                scores[f"on_{name}"] = _mean(right, torch.as_tensor(marked)[:, None] * weights)
        hard = torch.tensor(self.rules.hard, dtype=torch.bool)
        scores["broken"] = float((~answers.holds[:, hard].all(1)).double().mean())
        if not hard.all():
            scores["soft_broken"] = float((~answers.holds[:, ~hard].all(1)).double().mean())
        return scores

    def _reported(self) -> list[str]:
        names = []
        if self.is_class.any() or (self.is_label.any() and not self.ranks_labels):
            names.append("accuracy")
        if self.ranks_labels:
            names.append("auprc")
        if self.is_binary and self._scores_probabilities:
            names += ["auprc", "auc", "recall", "precision", "f1"]
        elif self.rules.layout.single_class and self._scores_probabilities:
            names.append("balanced_accuracy")
        if self._scores_probabilities:
            names.append("log_loss")
        if self.discrete_metric and self.discrete_metric not in names:
            names.append(self.discrete_metric)
        return names

    def one(self, metric: str, answers: Answers, examples: Dataset) -> float:
        """One score of the labels and classes, by name."""
        codes = _discrete_cells(examples.targets)
        if self.scheme:  # beside spans, the row outputs count for half
            scores = [self._spans(answers, examples.targets, self.scheme)[metric]]
            scores += self._beside_spans(answers, codes).values()
            return float(torch.tensor(scores, dtype=torch.float64).nanmean())
        weights = _cell_weights(examples, codes)
        if metric == "accuracy":
            if self.ranks_labels and self.is_class.any() and self.discrete_metric != "accuracy":
                weights = weights * self.is_class  # the labels are left to average precision
            return _mean(answers.assignments == codes, weights)
        if metric == "log_loss":
            columns = self.first_column + codes.clamp(min=0) * self.is_class
            probabilities = answers.probabilities.gather(1, columns)
            of_targets = torch.where(self.is_class | (codes == 1), probabilities, 1 - probabilities)
            return _mean(-of_targets.clamp(min=LEAST_PROBABILITY).log(), weights)
        if metric in ("auprc", "auc"):
            return self._ranking(metric, answers.probabilities, codes, weights, "weight" in examples.inputs)
        return self._from_counts(metric, answers.assignments.long(), codes, weights)

    def _ranking(self, metric: str, probabilities: Tensor, codes: Tensor, weights: Tensor, weighted: bool) -> float:
        """Over the cells of all the labels together, or if there are none, over those of all the classes' values."""
        if self.is_binary:
            truth = codes == self.positive
            scores = probabilities[:, -1:] if self.positive else 1 - probabilities[:, -1:]
        elif self.is_label.any():
            truth = codes[:, self.is_label] == 1
            scores = probabilities[:, self.first_column[self.is_label]]
            weights = weights[:, self.is_label]
        else:
            index = layout_index_of(self.rules.layout)
            truth = index.one_hot(codes)
            scores = probabilities
            weights = index.spread(weights)
        known = weights > 0
        ranking = average_precision if metric == "auprc" else roc_auc
        return ranking(truth[known].numpy(), scores[known].numpy(), weights[known].numpy() if weighted else None)

    def _from_counts(self, metric: str, answered: Tensor, codes: Tensor, weights: Tensor) -> float:
        """Balanced accuracy, recall, precision or F1. Labels pool their counts, and a class's values are averaged."""
        index = layout_index_of(self.rules.layout)
        chosen = index.one_hot(answered)
        true = index.one_hot(codes)
        weights = index.spread(weights).double()
        found, actual, named = ((flags * weights).sum(0) for flags in (chosen & true, true, chosen))
        is_label = torch.from_numpy(index.is_label)
        false_labels = (weights.sum(0) - actual)[is_label]
        found_false = (~chosen * ~true * weights).sum(0)[is_label]
        if metric == "balanced_accuracy":
            return float((torch.cat([found, found_false]) / torch.cat([actual, false_labels])).nanmean())
        counts = torch.stack([found, actual, named])
        if self.is_binary and is_label.any() and not self.positive:
            counts = torch.stack([found_false, false_labels, weights.sum(0) - named])
        elif self.is_binary and not is_label.any():
            counts = counts[:, [self.positive]]
        else:
            counts = torch.cat([counts[:, ~is_label], counts[:, is_label].sum(1, keepdim=True)], 1)
        found, actual, named = counts
        ratios = {"recall": found / actual, "precision": found / named, "f1": 2 * found / (actual + named)}
        return float(ratios[metric].nanmean().nan_to_num())

    def _beside_spans(self, answers: Answers, codes: Tensor) -> dict[str, float]:
        """The accuracy of a sentence's row outputs, if it has any."""
        of_row = torch.tensor([not output.sequence for output in self.rules.layout.outputs])
        if not of_row.any():
            return {}
        return {"accuracy": _mean(answers.assignments == codes, (codes >= 0) & of_row)}

    def _spans(self, answers: Answers, targets: Targets, scheme: str) -> dict[str, float]:
        """F1 over the sentences that have every tag."""
        return span_f1(*tagged_sentences(self.rules.layout, targets, answers.assignments), scheme)


def average_precision(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> float:
    """As scikit-learn's, whose indirect sort of every cell takes longer than an epoch on a large hierarchy.

    >>> average_precision(np.array([True, False, True]), np.array([0.9, 0.8, 0.8]))  # (1 + 2/3) / 2
    0.8333333333333333
    """
    if not truth.any():
        return 0.0
    positives = scores[truth]
    own = None if weights is None else weights[truth]
    precisions = _weight_from(positives, positives, own) / _weight_from(positives, scores, weights)
    return float(np.average(precisions, weights=own))


def roc_auc(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The chance that a true cell scores above a false one, with half for a tie. NaN if either kind is lacking.

    >>> roc_auc(np.array([True, False, True]), np.array([0.9, 0.8, 0.8]))
    0.75
    """
    if truth.all() or not truth.any():
        return math.nan
    if weights is None:
        weights = np.ones(len(truth))
    negatives = weights[~truth]
    not_below = _weight_from(scores[truth], scores[~truth], negatives)
    not_above = _weight_from(-scores[truth], -scores[~truth], negatives)
    total = negatives.sum(dtype=np.float64)
    return float(np.average(total - not_below + not_above, weights=weights[truth]) / (2 * total))


def _weight_from(thresholds: np.ndarray, scores: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """For each threshold, the weight of the scores that reach it."""
    if weights is None:
        return len(scores) - np.sort(scores).searchsorted(thresholds)
    order = scores.argsort()
    from_each = np.append(weights[order][::-1].cumsum(dtype=np.float64)[::-1], 0)
    return from_each[scores[order].searchsorted(thresholds)]


def _discrete_cells(targets: Targets) -> Tensor:
    """[rows or tokens, outputs], with every number unknown."""
    return targets.cells().masked_fill(targets.is_number, UNKNOWN)


def _cell_weights(examples: Dataset, codes: Tensor) -> Tensor:
    """Shaped like `codes`: the row's weight, or 0 where the target is unknown."""
    known = (codes >= 0).float()
    return known * examples.tensor("weight")[:, None] if "weight" in examples.inputs else known


def _regression(answers: Answers, examples: Dataset) -> dict[str, float]:
    """R² is the mean over the numbers, and "explained" the same for absolute errors. The others pool the cells."""
    targets = examples.targets
    weights = _cell_weights(examples, targets.cells())[:, targets.is_number].double()
    wanted = targets.numbers.nan_to_num()
    errors = (answers.assignments[:, targets.is_number] - wanted).abs()
    shares = weights / weights.sum(0)
    deviations = (wanted - (wanted * shares).sum(0)).abs()

    def explained(power: int) -> float:
        spread = (deviations**power * shares).sum(0)
        return float((1 - (errors**power * shares).sum(0) / spread.masked_fill(spread == 0, 1)).nanmean())

    return {
        "r2": explained(2),
        "rmse": math.sqrt(_mean(errors.square(), weights)),
        "mae": _mean(errors, weights),
        "explained": explained(1),
    }


def _mean(values: Tensor, weights: Tensor) -> float:
    """NaN if nothing has any weight."""
    return float((values * weights).sum(dtype=torch.float64) / weights.sum(dtype=torch.float64))
