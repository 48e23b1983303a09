"""What the likelihood of the labels says about each soft rule's weight.

Two models are asked. One knows only how frequent each target is, and sees every training row: it shows whether a
rule does better than chance. The other is the plain network on the validation rows: it shows how much a rule adds
to what the network has learned anyway.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from logicnet.automl.answering import BATCH_TEXTS
from logicnet.automl.biases import at_chance
from logicnet.automl.model import RuleModel, coordinates
from logicnet.models.dataset import Dataset
from logicnet.rules import Rules
from logicnet.training.loop import seeded
from logicnet.weights.likelihood import Labelled, Likelihood, soft_weights
from logicnet.weights.local import LocalWeights

MOST_ROWS = 20_000  # that are looked at
MOST_LOGITS = 1_000_000  # in those rows
SURE = 2.0  # standard errors
UNRELIABLE = 1 / 3  # a rule that is broken in this share of its firings has to prove its worth
NEAR_CHANCE = 0.7  # a rule is at chance level from this share of the breaks that chance gives
FEWEST_FAILURES = 3  # before a rule is called unreliable or contradicted
MOST_TRIALS = 8  # groups of unreliable rules that are tried on the validation score


@dataclass
class WeightEntry:
    """What `fit` made of one soft rule's weight.

    Attributes:
        rule: Its name.
        written: Its weight in the rules.
        learned: The weight that the teacher uses; for local weights, the mean over the rule's firings.
        contradicted: Whether the labels speak against it so clearly that it is left out.
        broken: The share of its firings that the training labels break.
        expected: The share that chance alone would break, if that was measured.
        low: The lowest local weight, if weights are local.
        high: The highest.
    """

    rule: str
    written: float
    learned: float
    contradicted: bool = False
    broken: float = 0.0
    expected: float | None = None
    low: float | None = None
    high: float | None = None

    def to_json(self) -> dict[str, Any]:
        """The entry as a summary holds it."""
        fields = asdict(self)
        if self.low is None:
            del fields["low"], fields["high"]
        return fields


@dataclass(frozen=True)
class WeightTrial:
    """Other `weights` to try on the validation score. They leave out unreliable rules, or lower reliable ones."""

    weights: dict[str, float]
    drops_unreliable: bool


class WeightEvidence:
    """Weighs the soft rules of a teacher. Tables are [soft rules, regions], with one region unless weights are local.

    Args:
        rules: Rules about labels and classes alone.
        plain: The network that was trained with no rules.
        training: Its training rows.
        valid: Its validation rows.
        by_row: Whether to find local weights, which are then in `local`.
    """

    def __init__(self, rules: Rules, plain: RuleModel, training: Dataset, valid: Dataset, by_row: bool) -> None:
        training, training_batches = _with_logits(rules, plain, training)
        valid, valid_batches = _with_logits(rules, plain, valid)
        chance_batches = at_chance(rules, training_batches)
        judging = judging_rows(rules, training, plain.rules)
        broken, fired = Likelihood(rules, chance_batches, plain.strength).counts()
        broken = broken * judging
        fired = fired * judging
        self.local: LocalWeights | None = None
        if by_row:
            points = coordinates(training)
            self.local = LocalWeights(rules, points.shape[1])
            self.local.divide(points, broken, fired)
        chance = self._likelihood(rules, plain, training, chance_batches)
        network = self._likelihood(rules, plain, valid, valid_batches)

        self.written = soft_weights(rules)
        written = torch.tensor(list(self.written.values()), dtype=torch.float64)[:, None].expand(-1, chance.count)
        zero = torch.zeros_like(written)
        self.breaks = chance.totals(broken)
        self.firings = chance.totals(fired)
        # With no weight, the gradient is the strength times the breaks less those that the model expects.
        self.expected = self.breaks - chance.totals(chance.evaluate(zero)[1]) / plain.strength
        # A fractional given leaves every row partly broken. Only those count here in which it leans the wrong way.
        failed = torch.cat([~rules.check(batch.targets, batch.given, batch.mask) for batch in chance_batches])
        failures = chance.totals(broken * chance.by_name(failed))

        often_fails = failures >= FEWEST_FAILURES
        no_better_than_chance = (chance.z_score(zero) > -SURE) & (self.breaks >= NEAR_CHANCE * self.expected)
        self.unreliable = often_fails & (failures >= UNRELIABLE * self.firings)
        # A rule that often fails may still be evidence, for a rare label. It has to show that on the validation rows.
        adds_nothing = network.z_score(zero) > -SURE
        self.contradicted = (no_better_than_chance & often_fails) | (self.unreliable & adds_nothing)

        against_chance = chance.maximise(zero, written.masked_fill(self.contradicted, 0))
        in_doubt = (against_chance < written) | (network.z_score(against_chance) > SURE)
        against_network = torch.where(in_doubt, network.maximise(zero, against_chance), against_chance)
        self.cautious = _rounded(against_network, written)
        self.weights = torch.where(self.unreliable | by_row, self.cautious, _rounded(against_chance, written))
        if self.local is not None:
            self.local.keep(chance, self.weights, zero, written, broken, fired)

    def entries(self) -> list[WeightEntry]:
        """What was found for each soft rule."""
        return [self._entry(index, name) for index, name in enumerate(self.written)]

    def trials(self, entries: dict[str, WeightEntry]) -> list[WeightTrial]:
        """What is left for the validation score to decide: the unreliable rules, worst first, then lower weights."""
        if self.local is not None:
            return []
        suspects = []
        lowered = {}
        for index, name in enumerate(self.written):
            if self.unreliable[index, 0] and self.weights[index, 0]:
                suspects.append(name)
            if self.cautious[index, 0] < self.weights[index, 0]:
                lowered[name] = float(self.cautious[index, 0])
        suspects.sort(key=lambda name: -entries[name].broken)
        size = max(math.ceil(len(suspects) / MOST_TRIALS), 1)
        trials = [
            WeightTrial(dict.fromkeys(suspects[start : start + size], 0.0), drops_unreliable=True)
            for start in range(0, len(suspects), size)
        ]
        if lowered:
            trials.append(WeightTrial(lowered, drops_unreliable=False))
        return trials

    def _likelihood(self, rules: Rules, plain: RuleModel, examples: Dataset, batches: list[Labelled]) -> Likelihood:
        """In which each rule counts only in the rows that can judge it."""
        judging = judging_rows(rules, examples, plain.rules)
        if self.local is None:
            return Likelihood(rules, batches, plain.strength, torch.where(judging, 0, -1), 1)
        regions = self.local.granules(coordinates(examples))
        return Likelihood(rules, batches, plain.strength, torch.where(judging, regions, -1), self.local.count)

    def _entry(self, index: int, name: str) -> WeightEntry:
        firings = self.firings[index]
        total = firings.sum().clamp(min=1e-12)
        breaks = self.breaks[index].sum()
        expected = self.expected[index].sum()
        in_use = self.weights[index, firings > 0]
        if not len(in_use):
            in_use = self.weights[index, :1]
        learned = in_use[0] if len(in_use) == 1 else (self.weights[index] * firings).sum() / total
        weighs_nothing = not in_use.any() and breaks >= NEAR_CHANCE * expected
        contradicted_everywhere = self.contradicted[index, firings > 0].all() and self.contradicted[index].any()
        entry = WeightEntry(
            rule=name,
            written=self.written[name],
            learned=float(learned),
            contradicted=bool(weighs_nothing or contradicted_everywhere),
            broken=float(breaks / total),
            expected=float((expected / total).clamp(0, 1)),
        )
        if self.local is not None:
            entry.low = float(in_use.min())
            entry.high = float(in_use.max())
        return entry


def judging_rows(rules: Rules, examples: Dataset, read_for: Rules) -> Tensor:
    """[rows, soft rules]: whether the row has every target that the rule reads.

    In other rows a rule would be judged by how it moves the known targets, and a true one could lose.

    Args:
        rules: The rules to judge.
        examples: The rows.
        read_for: The rules whose outputs the rows have, which may be more than those of `rules`.
    """
    column_of = {name: column for column, name in enumerate(soft_weights(rules))}
    if rules.layout.sequence:
        return ~examples.targets.has_gaps()[:, None].expand(-1, len(column_of))
    position_of = {name: position for position, name in enumerate(read_for.outputs)}
    positions = [position_of[name] for name in rules.outputs]
    reads = torch.zeros(len(position_of), len(column_of))
    for grounding in rules.groundings:
        rule = rules.document.rules[grounding.rule]
        if rule.weight is not None:
            # A hidden output may tie the rule to any of the others.
            through_hidden = max(grounding.outputs, default=0) >= len(positions)
            read = positions if through_hidden else [positions[output] for output in grounding.outputs]
            reads[read, column_of[rule.title]] = 1
    return (examples.targets.cells() < 0).float() @ reads == 0


def _rounded(weights: Tensor, written: Tensor) -> Tensor:
    """A lowered weight to three decimals, and any other just as it was written."""
    return torch.where(weights < written, weights.round(decimals=3), written)


@torch.no_grad()
def _with_logits(rules: Rules, model: RuleModel, examples: Dataset) -> tuple[Dataset, list[Labelled]]:
    """A sample of the labelled rows, and the same rows as batches with the model's logits."""
    examples = examples.labelled()
    size = max(min(MOST_LOGITS // rules.width, MOST_ROWS), BATCH_TEXTS)
    with seeded(0):
        shuffled = examples.batches(size if examples.lengths is None else BATCH_TEXTS, shuffle=True)
    enough = min(MOST_LOGITS, MOST_ROWS * rules.width) - rules.width
    batches = []
    seen = 0
    for rows in shuffled:
        batch = examples.take(rows)
        logits, given = model.forward(batch)
        logits = model.decoder.discrete_logits(logits).float()
        batches.append(Labelled(logits, batch.targets.discrete(), given, batch.mask()))
        seen += logits.numel()
        if seen >= enough:
            break
    return examples.take(torch.cat(shuffled[: len(batches)])), batches
