"""How good a set of answers is. Only known targets count."""

import math

import numpy as np
import torch
from torch import Tensor

from logicnet.automl.model import Answers
from logicnet.automl.numeric_outputs import amounts_of
from logicnet.models.dataset import Dataset
from logicnet.models.tags import span_f1
from logicnet.rules import Rules
from logicnet.tensors.layout_index import layout_index_of
from logicnet.tensors.plain import UNKNOWN

# The Gene Ontology's three roots say nothing about a gene, and published scores leave them out.
ONTOLOGY_ROOTS = ("GO0003674", "GO0005575", "GO0008150")


class Scoring:
    def __init__(self, rules: Rules, scheme: str | None) -> None:
        self.rules, self.scheme, outputs = rules, scheme, rules.layout.outputs
        self.labels = torch.tensor([output.kind == "label" and output.name not in ONTOLOGY_ROOTS for output in outputs])
        self.classes = torch.tensor([output.kind == "class" for output in outputs])
        self.numbers = torch.tensor([output.kind == "number" for output in outputs])
        self.columns = torch.tensor([output.column for output in outputs])[self.labels]
        self.ranked = int(self.labels.sum()) > 1
        self.mixed = bool(self.classes.any() and self.labels.any())
        #: The field of `Answers` that `main` reads.
        self.needs = ("probabilities",) if self.ranked or self.mixed else ("assignments",)

    def main(self, answers: Answers, examples: Dataset) -> float:
        """What `fit` stops and chooses on: strict span F1, accuracy, or AU(PRC) for several labels.

        With both classes and labels it is the geometric mean of the probabilities of the known targets. Unlike a
        blend of the others, that is not swayed by an output with only a handful of targets. For numbers it is R²,
        averaged with the above if there are other outputs too.
        """
        if not self.numbers.any():
            return self._discrete(answers, examples)
        parts = [self._amounts(answers, examples)["r2"]]
        if (self._targets(examples) >= 0).any():
            parts.append(self._discrete(answers, examples))
        return float(torch.tensor(parts).nanmean())

    def _targets(self, examples: Dataset) -> Tensor:
        return examples.cells().masked_fill(self.numbers, UNKNOWN)

    def _amounts(self, answers: Answers, examples: Dataset) -> dict[str, float]:
        """R² is the mean over the numbers, and RMSE is taken over all their known cells."""
        amounts = amounts_of(self.rules)
        assert amounts
        wanted = amounts.targets(examples)[:, self.numbers]
        errors = (answers.assignments[:, self.numbers] - wanted).square()
        variance = (wanted - wanted.nanmean(0)).square().nanmean(0)
        explained = 1 - errors.nanmean(0) / variance.masked_fill(variance == 0, 1)
        return {"r2": float(explained.nanmean()), "rmse": float(errors.nanmean().sqrt())}

    def _discrete(self, answers: Answers, examples: Dataset) -> float:
        if self.scheme:
            return self._spans(answers, examples)["strict_f1"]
        targets = self._targets(examples)
        if not self.mixed:
            return next(iter(self._by_kind(answers, targets).values()))
        columns = torch.from_numpy(layout_index_of(self.rules.layout).first) + targets.clamp(min=0) * self.classes
        shares = answers.probabilities.gather(1, columns)
        return float(
            torch.where(self.classes | (targets == 1), shares, 1 - shares)[targets >= 0]
            .clamp(min=1e-6)
            .log()
            .mean()
            .exp()
        )

    def all(self, answers: Answers, examples: Dataset) -> dict[str, float]:
        """`exact` is the share of rows with every known target right, and `broken` of those that break a hard rule."""
        targets, hard = self._targets(examples), torch.tensor(self.rules.hard, dtype=torch.bool)
        scores = self._spans(answers, examples) if self.scheme else self._by_kind(answers, targets)
        scores |= self._amounts(answers, examples) if self.numbers.any() else {}
        if (~self.numbers).sum() > 1:
            right = ((answers.assignments == targets) | (targets < 0)).all(1)
            scores["exact"] = _share(right[(targets >= 0).any(1)])
        for name, marked in examples.given.items():
            if isinstance(marked, Tensor) and marked.dtype == torch.bool and not self.rules.layout.sequence:
                # A given that marks the rows with some word, which are the rows its rule is about.
                scores[f"on_{name}"] = _share((answers.assignments == targets)[marked[:, None] & (targets >= 0)])
        scores["broken"] = _share(~answers.holds[:, hard].all(1))
        return scores | ({} if hard.all() else {"soft_broken": _share(~answers.holds[:, ~hard].all(1))})

    def _by_kind(self, answers: Answers, targets: Tensor) -> dict[str, float]:
        scores, judged = {}, self.classes if self.ranked else self.classes | self.labels
        if judged.any():
            scores["accuracy"] = _share((answers.assignments == targets)[:, judged][targets[:, judged] >= 0])
        if self.ranked:
            truth, belief = targets[:, self.labels], answers.probabilities[:, self.columns]
            known = truth >= 0
            scores["auprc"] = average_precision(truth[known].numpy() == 1, belief[known].numpy())
        return scores

    def _spans(self, answers: Answers, examples: Dataset) -> dict[str, float]:
        assert self.scheme and examples.lengths is not None
        names = [str(value) for value in self.rules.layout.outputs[0].values]
        pairs = zip(examples.targets, answers.assignments.split(examples.lengths.tolist()), strict=True)
        tagged = [[[names[i] for i in tags[:, 0].tolist()] for tags in pair] for pair in pairs if (pair[0] >= 0).all()]
        return span_f1([pair[0] for pair in tagged], [pair[1] for pair in tagged], self.scheme)


def average_precision(truth: np.ndarray, scores: np.ndarray) -> float:
    """As scikit-learn's, whose indirect sort of every cell takes longer than an epoch on a large hierarchy."""
    positives = np.sort(scores[truth])
    above = [len(some) - some.searchsorted(positives) for some in (positives, np.sort(scores))]
    return float(np.mean(above[0] / above[1])) if len(positives) else 0.0


def _share(flags: Tensor) -> float:
    return float(flags.double().mean()) if flags.numel() else math.nan
