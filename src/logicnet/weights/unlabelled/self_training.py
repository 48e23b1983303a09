"""Rounds in which the probe learns from the teacher, and the teacher applies the rules to the probe."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from logicnet.weights.unlabelled.features import FeatureBlock
from logicnet.weights.unlabelled.probe import FOLDS, LinearProbe, cross_fitted, logistic
from logicnet.weights.unlabelled.rows import WeakRows
from logicnet.weights.unlabelled.stacking import Stack, credit, stacked
from logicnet.weights.unlabelled.trust import WrittenTrust, trust_by_conflicts, with_witness
from logicnet.weights.unlabelled.votes import Votes

ROUNDS = 4
ROUNDS_WITH_LABELS = 3
VOTE_SHARE = 0.5  # of what the probe learns from in every round, so that it cannot drift far from the rules
PROBE_SCALE = 2.4  # the probe stops early, so its logits are too small
COARSE_SCALE = 0.7  # in its place for coarse features, so that the probe decides only where the votes do not
COUNTING_SHARE = 0.58  # of either scale, when the balance is counted; a sharper count starves rare values
RULED_OUT = -20.0  # the logit of a value that nothing speaks for
DEFAULT_MASS = 0.5  # of the default value, in a cell where no rule votes
LABEL_MASS = 3.0  # a labelled cell counts as so many that the teacher labels
LABEL_FOLDS = 5
LABEL_STEPS = 30
SHARPENING = 1.5  # of the stack's logits, whose probabilities are calibrated and would teach a timid student
ESTIMATE_CELLS = 100.0  # labelled cells that the estimated balance is worth

# Gives the logits [cells, literals] that the rules act on, from some cells' features and a random number for each.
Scorer = Callable[[Sequence[FeatureBlock], np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Labeller:
    """What labels any rows: the teacher, with these `weights` on the logits of `scorer`.

    Attributes:
        weights: Of each voter.
        scorer: Gives the logits.
        balance: [literals]: how frequent each value is, as stated or estimated.
    """

    weights: np.ndarray
    scorer: Scorer
    balance: np.ndarray


@dataclass(frozen=True)
class SelfTraining:
    """Fits a `Labeller` to the rows of some votes.

    Attributes:
        votes: The votes.
        blocks: The features of their cells; none if the caller has none.
        draws: A random whole number for each cell, the same within a row, from which its folds follow.
        stated: [literals]: the balance, with NaN where it is to be estimated.
    """

    votes: Votes
    blocks: Sequence[FeatureBlock]
    draws: np.ndarray
    stated: np.ndarray

    @property
    def rows(self) -> WeakRows:
        """The rows."""
        return self.votes.rows

    @cached_property
    def defaults(self) -> np.ndarray:
        """[literals]: for each output, the value that holds where no rule votes, if rules vote for the others alone.

        Of several values that no rule is for, it is the one that is stated to be commonest, or else "O" or the first.
        """
        literals = self.votes.literals
        values = [value for output in self.rows.rules.layout.outputs for value in output.values or (0, 1)]
        preference = np.nan_to_num(self.stated) + 1e-6 * np.array([value == "O" for value in values])
        preference = np.where(self.votes.voted_for, -1, preference + 1e-7 / np.arange(1, len(literals) + 1))
        return (preference == literals.highest(preference)) & (preference > 0)

    @cached_property
    def unheard(self) -> np.ndarray:
        """[literals]: the values that neither a rule nor a label speaks for, and that are no default."""
        return ~(self.votes.support.any(0) | self.rows.labels.any(0) | self.defaults)

    def fit(self, learns_weights: bool) -> Labeller:
        """The weights stay as they are written unless this `learns_weights`."""
        coarse = bool(self.blocks) and all(block.coarse for block in self.blocks)
        trust = trust_by_conflicts(self.votes, self.stated, coarse) if learns_weights else WrittenTrust(self.votes)
        if not self.blocks:
            return self._by_votes_alone(trust.weights, learns_weights)
        # On the columns of a table the probe learns little but the rules themselves. As a witness it would condemn
        # every exception, and further rounds would draw the labels towards whatever most columns have in common.
        if learns_weights and not coarse:
            first, mass = self._without_labels(trust.weights, 1, PROBE_SCALE)
            probe = LinearProbe(self.blocks, self.draws % FOLDS, mass, self.votes.literals)
            trust = with_witness(trust, probe.witness(first.balance, self.rows.live), first.balance)
        if self.rows.labels.any():
            return self._with_labels(trust.weights, learns_weights)
        if coarse:
            return self._without_labels(trust.weights, 1, COARSE_SCALE)[0]
        return self._without_labels(trust.weights, ROUNDS, PROBE_SCALE)[0]

    def _first_mass(self, weights: np.ndarray) -> np.ndarray:
        """[cells, literals]: the labels of the weighted vote, each weighted by how decided it is."""
        literals = self.votes.literals
        uncovered = literals.highest(self.votes.support) == 0
        mass = literals.claims(self.votes.tally(weights)) + DEFAULT_MASS * (uncovered & self.defaults)
        return (mass * self.rows.live).astype(np.float32)

    def _balance(self, estimate: np.ndarray) -> np.ndarray:
        """The stated balance, or else the estimate blended with the labels' frequencies."""
        blended = self.votes.literals.shares(ESTIMATE_CELLS * estimate + self.rows.labels.sum(0))
        return np.where(np.isnan(self.stated), blended, self.stated).astype(np.float32)

    def _credited(self, weights: np.ndarray) -> np.ndarray:
        """The weights, with the soft ones lowered if the labels speak against the rules as a whole."""
        soft = [voter.written is not None for voter in self.votes.voters]
        return np.where(soft, credit(self.votes, weights) * weights, weights)

    def _by_votes_alone(self, weights: np.ndarray, learns_weights: bool) -> Labeller:
        literals = self.votes.literals
        balance = self._balance(literals.frequencies(self._first_mass(weights)))
        # A vote is a belief about its row, so it already allows for how rare its value is.
        bias = np.where(self.defaults, 1, 0) + np.where(self.unheard, RULED_OUT, 0)
        if self.rows.labels.any() and learns_weights:
            stack = stacked(self.votes, self._credited(weights))
            weights, bias = stack.weights, stack.bias
        stated = ~np.isnan(self.stated)
        if stated.any():
            scores = np.tile(bias, (len(self.draws), 1))
            bias = bias + stated * literals.bias_towards(
                balance, self.rows.marginals(self.votes.by_name(weights), scores)
            )
        return Labeller(weights, lambda blocks, draws: np.tile(bias, (len(draws), 1)), balance)

    def _without_labels(self, weights: np.ndarray, rounds: int, scale: float) -> tuple[Labeller, np.ndarray]:
        """The labeller after some rounds, and its probabilities [cells, literals].

        The balance is counted before the labels are sharpened, and they are held to it, so no value can take over.
        """
        literals = self.votes.literals
        by_name = self.votes.by_name(weights)
        floor = np.where(self.unheard, RULED_OUT, 0).astype(np.float32)
        by_votes = self._first_mass(weights)
        lesson = by_votes
        for _ in range(rounds):
            probe = LinearProbe(self.blocks, self.draws % FOLDS, lesson, literals)
            scores = scale * probe.scores(self.blocks, self.draws % FOLDS)
            counted = literals.frequencies(self.rows.marginals(by_name, COUNTING_SHARE * scores + floor))
            balance = self._balance(counted)
            scores = scores + floor
            bias = literals.bias_towards(balance, self.rows.marginals(by_name, scores)) * ~self.unheard
            mass = self.rows.marginals(by_name, scores + bias)
            confidence = np.square(literals.highest(mass))
            lesson = VOTE_SHARE * by_votes + (1 - VOTE_SHARE) * confidence * mass

        def scorer(blocks: Sequence[FeatureBlock], draws: np.ndarray) -> np.ndarray:
            return scale * probe.scores(blocks, draws % FOLDS) + floor + bias

        return Labeller(weights, scorer, balance), mass

    def _with_labels(self, weights: np.ndarray, learns_weights: bool) -> Labeller:
        """The labels weigh the rules against three views: the probe's two, and a model of the labels alone.

        That is done once. Later probes have learned each label at second hand, and would look better than they are.
        """
        literals = self.votes.literals
        labels = self.rows.labels
        of_labels = [
            logistic(self.blocks, labels * (self.draws % LABEL_FOLDS != fold)[:, None], literals, LABEL_STEPS)
            for fold in range(LABEL_FOLDS)
        ]
        floor = np.where(self.unheard, RULED_OUT, 0).astype(np.float32)

        def views(probe: LinearProbe, blocks: Sequence[FeatureBlock], draws: np.ndarray) -> list[np.ndarray]:
            return [*probe.views(blocks, draws % FOLDS), cross_fitted(of_labels, blocks, draws % LABEL_FOLDS)]

        def with_labels(mass: np.ndarray) -> np.ndarray:
            return np.where(literals.total(labels) > 0, LABEL_MASS * labels, mass)

        if learns_weights:
            weights = self._credited(weights)
        by_labels = stacked(self.votes, weights).weights if learns_weights else weights
        mass = self._first_mass(by_labels)
        # Beside views that already get the labels right, a rule that the labels refute would keep much of its weight.
        weights = np.minimum(weights, 2 * by_labels)
        stack: Stack | None = None
        for _ in range(ROUNDS_WITH_LABELS):
            probe = LinearProbe(self.blocks, self.draws % FOLDS, with_labels(mass), literals)
            seen = views(probe, self.blocks, self.draws)
            if stack is None:
                stack = stacked(self.votes, weights, seen)
                stack = replace(stack, weights=SHARPENING * stack.weights if learns_weights else weights)
            by_name = self.votes.by_name(stack.weights)
            scores = SHARPENING * stack.scores(seen) + floor
            marginals = self.rows.marginals(by_name, scores)
            balance = self._balance(literals.frequencies(marginals))
            bias = literals.bias_towards(balance, marginals) * ~self.unheard
            mass = self.rows.marginals(by_name, scores + bias, with_targets=True)
        assert stack is not None

        def scorer(blocks: Sequence[FeatureBlock], draws: np.ndarray) -> np.ndarray:
            return SHARPENING * stack.scores(views(probe, blocks, draws)) + floor + bias

        return Labeller(stack.weights, scorer, balance)
