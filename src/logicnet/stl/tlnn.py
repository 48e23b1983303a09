"""The temporal logic neural network (Chen, Lu, Su and Kong, 2022), which learns one formula by back-propagation.

Where this departs from the paper, it is so that the network has one plain formula with the same sign:
- The encoder reads the class means of a predicate's robustness, not each signal's, so a neuron has one interval.
- A neuron feeds the and-neuron or the or-neuron. A term in both would make the or-neuron redundant.
- A nested template learns its outer interval. Its inner window is fixed and exact, and so is computed once.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from logicnet.stl.search import inner_widths
from logicnet.stl.smooth import AGM
from logicnet.stl.terms import Candidate, Feature, Task, Term
from logicnet.training.loop import Settings, Step, train

MAX_POINTS = 256  # longer signals are pooled, and the quantiser's step grows to match
SUMMARY, HIDDEN = 16, 8  # the widths of the encoder's input (for each class) and of the hidden layers
SPARE = 4  # neurons beyond `max_terms` that may be alive at once
BATCHES, BATCH_SIZE = 4, 64  # an epoch
REVIEW = 5  # epochs between changes of structure
PATIENCE = 20
PRUNE_BELOW = 0.1  # of the greatest weight into the same neuron
STALL = 0.97  # the error has stalled when a review leaves it above this share of what it was


def quantise(x: Tensor, low: float, high: float, step: float, sharpness: float) -> Tensor:
    """A staircase from `low` to `high` with smooth risers. It is exact on its levels, and rounds as sharpness grows."""
    x = x.clamp(low, high)
    level = ((x - low) / step).detach().floor()
    riser = torch.tanh(sharpness * (x - low - (level + 0.5) * step)) / math.tanh(sharpness * step / 2)
    return low + step * (level + (riser + 1) / 2)


class _Perceptrons(nn.Module):
    """A two-layer network for each neuron, `[neurons, inputs] -> [neurons, outputs]`, which starts at zero."""

    def __init__(self, neurons: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.randn(neurons, inputs, HIDDEN) / math.sqrt(inputs))
        self.second = nn.Parameter(torch.zeros(neurons, HIDDEN, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return (torch.tanh(x[:, None] @ self.first) @ self.second)[:, 0] / HIDDEN


class TLNN(nn.Module):
    """Five layers: input, predicates, templates, an and-neuron beside an or-neuron, and an and-output.

    `neurons` has a slot for each template neuron: the term that it began as, or None while the slot is free.
    """

    def __init__(self, task: Task, slots: int, negated: bool) -> None:
        super().__init__()
        self.task, self.negated, self.sharpness, self.edge = task, negated, 1.0, 1.0
        self.stride = -(-task.signals.time // MAX_POINTS)
        self.points = -(-task.signals.time // self.stride)
        self.neurons: list[Term | None] = [None] * slots
        self.inputs = torch.zeros(task.signals.count, slots, self.points)
        self.summaries = torch.zeros(slots, 2 * SUMMARY)
        self.signs, self.routes = torch.ones(slots), torch.zeros(2, slots)
        self.spreads, self.latest = [1.0] * slots, torch.zeros(slots, 2)
        self.shifts = nn.Parameter(torch.zeros(slots))
        self.intervals = nn.Parameter(torch.zeros(slots, 2))
        self.encoder, self.decoder = _Perceptrons(slots, 2 * SUMMARY, 2), _Perceptrons(slots, 2, self.points)
        self.log_weights, self.log_output = nn.Parameter(torch.zeros(slots)), nn.Parameter(torch.zeros(2))
        self.log_boosts, self.log_gain = nn.Parameter(torch.zeros(slots)), nn.Parameter(torch.tensor(2.0))

    @torch.no_grad()
    def add(self, term: Term, required: bool) -> None:
        """Put a neuron in a free slot. Layer 1 hands it its channel, in units of its feature's spread."""
        slot, feature, task = self.neurons.index(None), term.feature, self.task
        trace = task.signals.trace(feature.channel, feature.least, feature.inner)
        self.spreads[slot] = max(float(task.moments(task.signals.feature(feature))[1]), 1e-2)
        # Every template is a minimum over time of the predicate or of its negation.
        margins = (trace - term.threshold) / (self.spreads[slot] if feature.least else -self.spreads[slot])
        pooled = torch.from_numpy(np.minimum.reduceat(margins, np.arange(0, len(margins), self.stride)).T)
        means = torch.stack([pooled[torch.from_numpy(task.positive == side)].mean(0) for side in (True, False)])
        self.inputs[:, slot], self.summaries[slot] = pooled, nn.functional.adaptive_avg_pool1d(means, SUMMARY).flatten()
        self.neurons[slot], self.signs[slot], self.routes[int(not required), slot] = term, 1 if term.always else -1, 1
        self.intervals[slot] = torch.tensor([feature.start, feature.end]) // self.stride / self.points
        last = task.signals.time - 1 - feature.inner
        self.latest[slot] = torch.tensor([min(last, task.signals.shortest - 1), last]) // self.stride
        self.log_boosts[slot] = math.log((feature.end - feature.start) // self.stride + 1)
        for parameter in (self.shifts, self.log_weights, self.encoder.second, self.decoder.second):
            parameter[slot] = 0

    def remove(self, slot: int) -> None:
        self.neurons[slot], self.routes[:, slot] = None, 0

    def bounds(self) -> Tensor:
        """The encoder and the quantiser: `[neurons, 2]`, in pooled time."""
        latent = self.intervals + self.encoder(torch.tanh(self.summaries - self.shifts[:, None]))
        return (
            quantise(latent * self.points, 0, self.points - 1, 1, self.sharpness).sort(-1).values.minimum(self.latest)
        )

    def time_weights(self) -> Tensor:
        """The decoder: `[neurons, points]`, positive inside the interval and zero from `edge` points outside it."""
        bounds, times = self.bounds(), torch.arange(self.points)
        inside = torch.minimum(times - bounds[:, :1], bounds[:, 1:] - times)
        return (1 + inside / self.edge).clamp(0, 1) * torch.sigmoid(self.decoder(bounds / self.points))

    def weights(self) -> Tensor:
        """`[2, neurons]`: into the and-neuron, and into the or-neuron."""
        return self.routes * self.log_weights.exp()

    def forward(self, rows: Tensor) -> Tensor:
        """The weighted AGM robustness of the signals at `rows`."""
        conjoin, weights = AGM().weighted, self.weights()
        predicates = self.inputs[rows] - self.shifts[:, None]
        means = conjoin(predicates, self.time_weights())
        # A mean over the window dilutes a brief violation, which would pull thresholds aside; this weight undoes it.
        templates = torch.where(means < 0, means * self.log_boosts.exp(), means) * self.signs
        both = torch.stack([conjoin(templates, weights[0]), -conjoin(-templates, weights[1])], -1)
        output = conjoin(both, self.log_output.exp() * self.routes.any(1))
        return -output if self.negated else output

    @torch.no_grad()
    def candidate(self) -> Candidate:
        """The plain formula of the living neurons. Positive weights change no sign, so they are left out."""
        groups: tuple[list[Term], list[Term]] = ([], [])
        for slot, (term, (start, end)) in enumerate(
            zip(self.neurons, self.bounds().round().int().tolist(), strict=True)
        ):
            if term:
                last = min((end + 1) * self.stride, self.task.signals.time - term.feature.inner) - 1
                moved = float(self.shifts[slot]) * self.spreads[slot] * (1 if term.feature.least else -1)
                feature = replace(term.feature, start=start * self.stride, end=last)
                groups[int(self.routes[1, slot])].append(Term(feature, term.above, term.threshold + moved))
        return Candidate(tuple(groups[0]), tuple(groups[1]), self.negated)

    def grow(self, rng: np.random.Generator) -> None:
        """Add a neuron of a random template, channel and interval, with a threshold that changes few answers."""
        signals, inside = self.task.signals, self.task.positive != self.negated
        inner = int(rng.choice(inner_widths(signals.time))) * int(rng.integers(2))
        start, end = sorted(rng.integers(signals.time - inner, size=2).tolist())
        feature = Feature(
            int(rng.integers(signals.channels)), bool(rng.integers(2)), inner, min(start, signals.shortest - 1), end
        )
        values, required = signals.feature(feature), bool(rng.integers(2))
        above = bool(values[inside].mean() > values[~inside].mean())
        narrows = required or not self.routes[1].any()
        threshold = np.quantile(values[inside == narrows], 0.05 if above == narrows else 0.95)
        self.add(Term(feature, above, float(threshold)), required)

    @torch.no_grad()
    def prune(self) -> None:
        """Remove the neurons of low weight."""
        weights = self.weights()
        for _, slot in ((weights > 0) & (weights < PRUNE_BELOW * weights.amax(1, keepdim=True))).nonzero().tolist():
            self.remove(slot)

    def prune_unused(self, max_terms: int) -> None:
        """Remove the neurons that the plain formula does better without, whatever their weight."""
        whole = self.candidate()
        kept = set(self.task.pruned(whole, max_terms).terms)
        for (_, slot), term in zip(self.routes.nonzero().tolist(), whole.terms, strict=True):
            if term not in kept:
                self.remove(slot)


def learn(
    task: Task,
    start: Candidate,
    max_terms: int,
    epochs: int,
    rng: np.random.Generator,
    polish: Callable[[Candidate], Candidate] | None = None,
) -> Candidate:
    """Train a network on squared error from `start`, or from random neurons when that has no terms.

    Returns the cheapest plain formula of any epoch, the start included. At each review, `polish` may improve the
    formula before it is compared. From a start that is not random, training ends when it stops finding better ones.
    """
    network = TLNN(task, max_terms + SPARE, start.negated)
    for index, term in enumerate(start.terms):
        network.add(term, index < len(start.required))
    while not start.terms and None in network.neurons:
        network.grow(rng)
    targets, shares = torch.from_numpy(task.positive) * 2.0 - 1, torch.from_numpy(task.weights)
    best = start if start.terms else task.pruned(network.candidate(), max_terms)
    errors: list[float] = []
    span = REVIEW * BATCHES
    rate, widest = (0.01, 1.0) if start.terms else (0.03, network.points / 16)
    fast = [network.log_weights, network.log_output, network.log_gain, network.log_boosts, network.shifts]
    slow = [network.intervals, *network.encoder.parameters(), *network.decoder.parameters()]
    optimizer = torch.optim.Adam([{"params": fast, "lr": 2 * rate}, {"params": slow, "lr": rate / 3}], fused=True)

    def loss(step: Step) -> Tensor:
        progress = step.epoch / epochs
        network.sharpness, network.edge = 1 + 4 * progress, max(widest * (1 - 2 * progress), 1.0)
        output = torch.tanh(network(step.rows) * network.log_gain.exp())
        error = (output - targets[step.rows]).square().mean() / 2
        errors.append(error.item())
        return error

    def score() -> float:
        nonlocal best
        plain = task.pruned(network.candidate(), max_terms)
        best = min(best, polish(plain) if polish and len(errors) % span == 0 else plain, key=task.cost)
        return -task.cost(best)

    def review(epoch: int) -> None:
        if (epoch + 1) % REVIEW or len(errors) < 2 * span:
            return
        network.prune()
        if sum(errors[-span:]) > STALL * sum(errors[-2 * span : -span]):
            network.prune_unused(max_terms)
            for _ in range(network.neurons.count(None) // 2):
                network.grow(rng)

    def batches() -> tuple[Tensor, ...]:
        return torch.multinomial(shares, BATCHES * BATCH_SIZE, replacement=True).split(BATCH_SIZE)

    settings = Settings(epochs=epochs, patience=PATIENCE if start.terms else epochs)
    train(network, loss, len(targets), settings, score, optimizer=optimizer, batches=batches, after_epoch=review)
    return best
