"""How good a set of answers is. Only known targets count, and no probability may be NaN."""

import math

import numpy as np
import torch
from torch import Tensor

from logicnet.automl.decoding import AnswerPart, Answers
from logicnet.models.dataset import Dataset
from logicnet.models.tags import span_f1
from logicnet.models.targets import Targets, output_mask
from logicnet.rules import Rules
from logicnet.tensors.plain import UNKNOWN

LEAST_PROBABILITY = 1e-6  # so that one target which the rules forbid does not make a geometric mean 0


class Scoring:
    """The scores that suit the outputs of some rules.

    Args:
        rules: The rules that the answers are for.
        scheme: The tag scheme, if the output is a sequence of span tags.
        probabilities: Whether answers have probabilities. Without them, labels are scored by accuracy.

    Attributes:
        main_parts: The fields of `Answers` that `main` reads.
        all_parts: The fields that `all` reads.
    """

    def __init__(self, rules: Rules, scheme: str | None, probabilities: bool = True) -> None:
        self.rules = rules
        self.scheme = scheme
        self.is_label = output_mask(rules.layout, "label")
        self.is_class = output_mask(rules.layout, "class")
        self.first_column = torch.tensor([output.column for output in rules.layout.outputs])
        self.ranks_labels = probabilities and int(self.is_label.sum()) > 1
        self.by_likelihood = probabilities and bool(self.is_class.any() and self.is_label.any())
        self.main_parts: list[AnswerPart] = []
        self.all_parts: list[AnswerPart] = ["assignments", "holds"]
        if self.ranks_labels or self.by_likelihood:
            self.main_parts.append("probabilities")
            self.all_parts.append("probabilities")
        if not self.main_parts or rules.layout.of_kind("number"):
            self.main_parts.append("assignments")

    def main(self, answers: Answers, examples: Dataset) -> float:
        """What `fit` stops and chooses on: strict span F1, accuracy, or AU(PRC) for several labels.

        With both classes and labels it is the geometric mean of the probabilities of the known targets. Unlike a
        blend of the others, that is not swayed by an output with only a handful of targets. For numbers it is R²,
        averaged with the above if there are other outputs too.
        """
        targets = examples.targets
        if not targets.has_numbers:
            return self._discrete(answers, targets)
        scores = [_regression(answers, targets)["r2"]]
        if (_discrete_cells(targets) >= 0).any():
            scores.append(self._discrete(answers, targets))
        return float(torch.tensor(scores).nanmean())

    def all(self, answers: Answers, examples: Dataset) -> dict[str, float]:
        """Every score by name.

        "exact" is the share of rows with every known target right. "broken" is the share that breaks a hard rule, and
        "soft_broken" a soft one.
        """
        targets = examples.targets
        codes = _discrete_cells(targets)
        known = codes >= 0
        right = answers.assignments == codes
        if self.scheme:
            scores = self._spans(answers, targets, self.scheme)
        else:
            scores = {}
            if self._scored_by_accuracy().any():
                scores["accuracy"] = self._accuracy(answers, codes)
            if self.ranks_labels:
                scores["auprc"] = self._average_precision(answers, codes)
        if targets.has_numbers:
            scores |= _regression(answers, targets)
        if (~targets.is_number).sum() > 1:
            scores["exact"] = _share((right | ~known).all(1)[known.any(1)])
        for name, marked in examples.given.items():
            # A given that marks the rows with some word, which are the rows that its rule is about.
            if isinstance(marked, Tensor) and marked.dtype == torch.bool and not self.rules.layout.sequence:
                scores[f"on_{name}"] = _share(right[marked[:, None] & known])
        hard = torch.tensor(self.rules.hard, dtype=torch.bool)
        scores["broken"] = _share(~answers.holds[:, hard].all(1))
        if not hard.all():
            scores["soft_broken"] = _share(~answers.holds[:, ~hard].all(1))
        return scores

    def _discrete(self, answers: Answers, targets: Targets) -> float:
        if self.scheme:
            return self._spans(answers, targets, self.scheme)["strict_f1"]
        codes = _discrete_cells(targets)
        if self.by_likelihood:
            return self._geometric_mean(answers, codes)
        if self.ranks_labels:
            return self._average_precision(answers, codes)
        return self._accuracy(answers, codes)

    def _scored_by_accuracy(self) -> Tensor:
        return self.is_class if self.ranks_labels else self.is_class | self.is_label

    def _accuracy(self, answers: Answers, codes: Tensor) -> float:
        return _share((answers.assignments == codes)[(codes >= 0) & self._scored_by_accuracy()])

    def _average_precision(self, answers: Answers, codes: Tensor) -> float:
        truth = codes[:, self.is_label]
        probabilities = answers.probabilities[:, self.first_column[self.is_label]]
        known = truth >= 0
        return average_precision(truth[known].numpy() == 1, probabilities[known].numpy())

    def _geometric_mean(self, answers: Answers, codes: Tensor) -> float:
        columns = self.first_column + codes.clamp(min=0) * self.is_class
        probabilities = answers.probabilities.gather(1, columns)
        of_targets = torch.where(self.is_class | (codes == 1), probabilities, 1 - probabilities)[codes >= 0]
        return float(of_targets.clamp(min=LEAST_PROBABILITY).log().mean().exp())

    def _spans(self, answers: Answers, targets: Targets, scheme: str) -> dict[str, float]:
        """F1 over the sentences that have every tag."""
        names = [str(value) for value in self.rules.layout.outputs[0].values]
        lengths = [len(sentence) for sentence in targets.codes]
        gold = []
        predicted = []
        for wanted, found in zip(targets.codes, answers.assignments.split(lengths), strict=True):
            if (wanted >= 0).all():
                gold.append([names[code] for code in wanted[:, 0].tolist()])
                predicted.append([names[code] for code in found[:, 0].tolist()])
        return span_f1(gold, predicted, scheme)


def average_precision(truth: np.ndarray, scores: np.ndarray) -> float:
    """As scikit-learn's, whose indirect sort of every cell takes longer than an epoch on a large hierarchy.

    >>> average_precision(np.array([True, False, True]), np.array([0.9, 0.8, 0.8]))  # (1 + 2/3) / 2
    0.8333333333333333
    """
    positives = np.sort(scores[truth])
    if not len(positives):
        return 0.0
    positives_from_here = len(positives) - positives.searchsorted(positives)
    all_from_here = len(scores) - np.sort(scores).searchsorted(positives)
    return float(np.mean(positives_from_here / all_from_here))


def _discrete_cells(targets: Targets) -> Tensor:
    """[rows or tokens, outputs], with every number unknown."""
    return targets.cells().masked_fill(targets.is_number, UNKNOWN)


def _regression(answers: Answers, targets: Targets) -> dict[str, float]:
    """R² is the mean over the numbers, and RMSE is taken over all their known cells."""
    wanted = targets.numbers
    errors = (answers.assignments[:, targets.is_number] - wanted).square()
    variance = (wanted - wanted.nanmean(0)).square().nanmean(0)
    explained = 1 - errors.nanmean(0) / variance.masked_fill(variance == 0, 1)
    return {"r2": float(explained.nanmean()), "rmse": float(errors.nanmean().sqrt())}


def _share(flags: Tensor) -> float:
    return float(flags.double().mean()) if flags.numel() else math.nan
