"""What learning from rules is compared with: the majority vote, Snorkel, and labels."""

from functools import cached_property

import numpy as np
import pandas as pd
from weak_data import Task

BASELINES = ("vote", "snorkel", "valid", "all")
# Some rows, and a probability of each class for each.
Labels = tuple[pd.DataFrame, np.ndarray]


class Baselines:
    """The labels that each side trains on. The vote and Snorkel leave out the rows that no rule covers."""

    def __init__(self, task: Task) -> None:
        self.task = task

    @cached_property
    def fired(self) -> np.ndarray:
        """[rows, rules]."""
        zeros = self.task.as_assignment(np.zeros(len(self.task.train), int))
        return self.task.rules().activations(zeros, self.task.train).numpy() > 0

    def vote(self, seed: int) -> Labels:
        counts = self.fired @ np.eye(self.task.classes)[[vote for _, vote in self.task.votes]]
        winners = counts == counts.max(1, keepdims=True)
        return self._covered(winners / winners.sum(1, keepdims=True))

    def snorkel(self, seed: int) -> Labels:
        """With the settings of its tutorial."""
        from snorkel.labeling.model import LabelModel

        matrix = np.where(self.fired, [vote for _, vote in self.task.votes], -1)
        model = LabelModel(self.task.classes, verbose=False)
        model.fit(matrix, n_epochs=500, seed=seed, progress_bar=False)
        return self._covered(model.predict_proba(matrix))

    def valid(self, seed: int) -> Labels:
        return self.task.valid, np.eye(self.task.classes)[self.task.valid["y"]]

    def all(self, seed: int) -> Labels:
        return self.task.train, np.eye(self.task.classes)[self.task.train["y"]]

    def _covered(self, probabilities: np.ndarray) -> Labels:
        covered = self.fired.any(1)
        return self.task.train[covered], probabilities[covered]


def show(task: str, side: str, scores: list[float]) -> None:
    each = " ".join(f"{score:.1f}" for score in scores)
    print(f"{task:10}{side:32}{np.mean(scores):5.1f} ± {np.std(scores, ddof=len(scores) > 1):.1f}  {each}", flush=True)
