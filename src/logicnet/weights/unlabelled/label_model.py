"""`LabelModel`: weights for noisy rules, and a probability for every row, from few labels or none."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.rules import Rules
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import TensorLike
from logicnet.tensors.plain import UNKNOWN
from logicnet.weights.likelihood import soft_weights
from logicnet.weights.unlabelled.balance import Balance, read_balance
from logicnet.weights.unlabelled.features import FeatureReader
from logicnet.weights.unlabelled.rows import WeakRows
from logicnet.weights.unlabelled.self_training import Labeller, SelfTraining
from logicnet.weights.unlabelled.statistics import VoterStatistics, voter_statistics
from logicnet.weights.unlabelled.votes import Votes, voter_names, without_links

# Bounds on the sample that the rules are weighed on.
MOST_ROWS = 100_000
MOST_VALUES = 10_000_000  # rows times the rules, and cells times the literals


class LabelModel:
    """Learns how far to trust each soft rule from unlabelled rows, and labels those rows.

    A rule that reads givens and outputs *votes* in the rows where it has something to say. One that the other rules
    contradict as often as they would a random rule loses its weight, and rules that vote alike share theirs. With
    `features`, a linear model learns from the teacher, judges the rules too, and labels the rows that no rule covers.
    Hard rules stay hard, and a rule that reads no given keeps its weight.

    The rules are weighed on at most 100,000 rows. The rest of the cost is linear in the rows.

    Args:
        rules: Rules about labels and classes, of which some read givens.
        balance: How frequent each value is: "uniform", shares by name such as `{"spam": 0.1}`, or one share for each
            logit column. By default it is estimated.
        learn_weights: False keeps every weight as it is written.
        seed: Of the sample and the folds.

    Attributes:
        weights: Each soft rule's weight by name, for `weights=` or `Rules.reweighted`.
        probabilities: The teacher's marginals for the fitted rows, shaped like logits. The losses take them as targets.
        labels: Its most probable assignments, as `Rules.predict` gives them.
        covered: [rows]: whether any rule votes in the row. None if the rules were weighed on a sample.
        shares: The balance that was used, by the name of each logit column.
        statistics: For each rule that votes: its coverage, overlap, conflict, estimated accuracy and weight.
        coverage: The share of the rows, or of the positions, where any rule votes.
        weighed_rows: How many rows those figures are from.
        defaults: By output, the value that is assumed where no rule votes, if no rule is for that value.
        unheard: The logit columns that no rule and no label speaks for, which are never predicted.

    >>> rules = Rules('''label spam; given text: text
    ...     prize @ 1: contains(text, "prize") -> spam
    ...     lunch @ 1: contains(text, "lunch") -> not spam''')
    >>> model = LabelModel(rules).fit({"text": ["a prize!", "lunch?", "lunch at 1", "your prize"]})
    >>> model.labels.flatten().tolist(), model.statistics[0].coverage
    ([1, 0, 0, 1], 0.5)
    """

    weights: dict[str, float]
    probabilities: Tensor
    labels: Tensor
    covered: Tensor | None
    shares: dict[str, float]
    statistics: list[VoterStatistics]
    coverage: float
    weighed_rows: int
    defaults: dict[str, Any]
    unheard: list[str]

    def __init__(self, rules: Rules, balance: Balance = None, *, learn_weights: bool = True, seed: int = 0) -> None:
        require_voters(rules)
        self.rules = rules
        self.learn_weights = learn_weights
        self.seed = seed
        self._stated = read_balance(rules.layout, balance)

    @torch.inference_mode(False)
    def fit(
        self, given: Given, features: Any = None, targets: TensorLike | None = None, mask: TensorLike | None = None
    ) -> Self:
        """Weigh the rules on these rows, and label them.

        Args:
            given: The givens by name, or a DataFrame, with one axis of rows.
            features: A matrix with a row for each row, sparse (such as TF-IDF) or dense (such as embeddings), or a
                tuple of such matrices. For a sequence it has a row for each unmasked position, or is dense
                [rows, time, features].
            targets: Any labels that there are, as an assignment with -100 for the rest. They weigh the rules too.
            mask: For a sequence, the positions that count.

        Returns:
            This model.
        """
        rows = WeakRows.of(without_links(self.rules), given, targets, mask)
        random = np.random.default_rng(self.seed)
        sample = sample_of(rows, random)
        cells = rows.cells_of(sample)
        reader = None if features is None else FeatureReader(features, rows.stored, cells, len(rows.literals))
        draws = random.permutation(len(rows))[rows.cell_rows]
        votes = cast_votes(rows.take(sample))
        training = SelfTraining(votes, reader.blocks(cells) if reader else [], draws[cells], self._stated)
        labeller = training.fit(self.learn_weights)
        self.weights = soft_weights(self.rules) | votes.by_name(labeller.weights)
        self._describe(training, labeller, whole=len(sample) == len(rows))
        self._label(rows, votes.by_name(labeller.weights), labeller, reader, draws)
        return self

    def _label(
        self,
        rows: WeakRows,
        weights: dict[str, float],
        labeller: Labeller,
        reader: FeatureReader | None,
        draws: np.ndarray,
    ) -> None:
        probabilities = []
        labels = []
        for chunk in rows.chunks(np.arange(len(rows))):
            cells = rows.cells_of(chunk)
            scores = labeller.scorer(reader.blocks(cells) if reader else [], draws[cells])
            some = rows.take(chunk)
            with some.located(), torch.no_grad():
                teacher = rows.rules.teacher(**some.arguments(scores, with_targets=True), weights=weights)
                probabilities.append(teacher.column_marginals())
                labels.append(teacher.mode)
        self.probabilities = torch.cat(probabilities)
        self.labels = torch.cat(labels)

    def _describe(self, training: SelfTraining, labeller: Labeller, whole: bool) -> None:
        votes = training.votes
        rows = votes.rows
        layout = self.rules.layout
        scores = labeller.scorer(training.blocks, training.draws) if training.blocks else None
        self.statistics = voter_statistics(votes, labeller.weights, scores)
        covered_cells = votes.support.any(1)
        self.coverage = float(covered_cells.mean())
        self.weighed_rows = len(rows)
        self.covered = None
        if whole:
            self.covered = torch.from_numpy(np.bincount(rows.cell_rows, covered_cells, len(rows)) > 0)
        of_columns = rows.literals.first[rows.index.output] + rows.index.value
        self.shares = dict(zip(layout.columns, labeller.balance[of_columns].tolist(), strict=True))
        self.unheard = [
            name for name, literal in zip(layout.columns, of_columns, strict=True) if training.unheard[literal]
        ]
        self.defaults = {}
        for literal in np.flatnonzero(training.defaults):
            output = layout.outputs[rows.literals.output[literal]]
            self.defaults[output.name] = (output.values or (False, True))[rows.index.literal_value[literal]]


def require_voters(rules: Rules) -> None:
    """Refuse rules from which nothing can be learned without labels."""
    if rules.continuous:
        raise RuleError("Without labels, only labels and classes can be learned, and these rules are about numbers.")
    if not voter_names(rules):
        raise RuleError(
            "No rule reads a given, so without labels the rules say the same of every row.",
            hint="""Add labels, or rules such as '@ 1: contains(text, "prize") -> spam'.""",
        )


def cast_votes(rows: WeakRows) -> Votes:
    """The votes on these rows, of which there must be some."""
    votes = Votes(rows)
    if not votes.matrix.nnz:
        raise RuleError(
            f"No rule applies to any of the {len(rows):,} rows, so there is nothing to learn from.",
            hint="Check the rules' words and bounds against the data.",
        )
    return votes


def sample_of(rows: WeakRows, random: np.random.Generator) -> np.ndarray:
    """The rows to weigh the rules on, in their order: all that are affordable, and labelled ones first."""
    per_row = max(len(rows.rules.names), len(rows.cell_rows) / len(rows) * len(rows.literals))
    size = min(MOST_ROWS, max(int(MOST_VALUES / per_row), 2))
    if len(rows) <= size:
        return np.arange(len(rows))
    order = random.permutation(len(rows))
    labelled = (rows.targets != UNKNOWN).flatten(1).any(1).numpy()[order]
    preferred = labelled & (labelled.cumsum() <= size // 2)
    return np.sort(order[np.argsort(~preferred, kind="stable")[:size]])
