"""The temporal logic neural network (Chen, Lu, Su and Kong, 2022), which learns one formula by back-propagation.

Where this departs from the paper, it is so that the network has one plain formula with the same sign:
- The encoder reads the class means of a predicate's robustness, not each signal's, so a neuron has one interval.
- A template neuron feeds one clause. The paper's last layers are the case of one clause with several terms.
- A nested template learns its outer interval. Its inner window is fixed and exact, and so is computed once.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from logicnet.stl.evaluation.smooth import AGM
from logicnet.stl.learning.channels import Channel
from logicnet.stl.learning.features import LAST, Feature, made_finite
from logicnet.stl.learning.grid import inner_widths
from logicnet.stl.learning.terms import Candidate, ClassTask, Threshold

MAX_POINTS = 256  # longer signals are pooled, and the quantiser's step grows to match
SUMMARY = 16  # the width of the encoder's input, for each side
HIDDEN = 8
MAX_MARGIN = 30.0  # in units, so that a glitch cannot drown a mean
UNITS_IN_A_SPREAD = 2.0
PRUNE_BELOW = 0.1  # of the greatest weight into the same neuron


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
        self.biases = nn.Parameter(torch.randn(neurons, 1, HIDDEN))
        self.second = nn.Parameter(torch.zeros(neurons, HIDDEN, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return (torch.tanh(x[:, None] @ self.first + self.biases) @ self.second)[:, 0] / HIDDEN


class TLNN(nn.Module):
    """Five layers: input, predicates, templates, an and-neuron for each clause, and an or-output.

    Args:
        task: The signals, and which of them are the class.
        slots: The most template neurons that can be alive at once.
        negated: Whether the output is negated, which exchanges the roles of and and or.

    Attributes:
        neurons: For each slot the term that its neuron began as, or None while it is free.
        routes: `[clauses, slots]`, 1 where a neuron feeds a clause.
        sharpness: Of the quantiser.
        edge: How many points outside its interval a neuron still sees.
    """

    def __init__(self, task: ClassTask, slots: int, negated: bool) -> None:
        super().__init__()
        self.task = task
        self.negated = negated
        self.sharpness = 1.0
        self.edge = 1.0
        self.stride = math.ceil(task.signals.time / MAX_POINTS)
        self.points = math.ceil(task.signals.time / self.stride)
        self.neurons: list[Threshold | None] = [None] * slots
        self.routes = torch.zeros(slots, slots)
        self.inputs = torch.zeros(task.signals.count, slots, self.points)
        self.summaries = torch.zeros(slots, 2 * SUMMARY)
        self.signs = torch.ones(slots)
        self.spreads = [1.0] * slots
        self.latest = torch.zeros(slots, 2)
        self.shifts = nn.Parameter(torch.zeros(slots))
        self.intervals = nn.Parameter(torch.zeros(slots, 2))
        self.encoder = _Perceptrons(slots, 2 * SUMMARY, 2)
        self.decoder = _Perceptrons(slots, 2, self.points)
        self.log_term_weights = nn.Parameter(torch.zeros(slots))
        self.log_clause_weights = nn.Parameter(torch.zeros(slots))
        self.log_boosts = nn.Parameter(torch.zeros(slots))
        self.log_gain = nn.Parameter(torch.tensor(2.0))

    @classmethod
    def of(cls, task: ClassTask, candidate: Candidate, slots: int) -> "TLNN":
        """The network of a candidate, whose terms take the first slots in order."""
        network = cls(task, slots, candidate.negated)
        for index, clause in enumerate(candidate.clauses):
            for term in clause:
                network.add(term, index)
        return network

    @torch.no_grad()
    def add(self, term: Threshold, clause: int) -> None:
        """Put a neuron in a free slot. Layer 1 hands it its channel, in units of its feature's spread."""
        slot = self.neurons.index(None)
        feature = term.feature
        signals = self.task.signals
        trace = signals.trace(feature.channel, feature.least, feature.inner)
        start, end = feature.start, feature.end
        if start == LAST:
            trace = np.broadcast_to(trace[-1], trace.shape)
            start = end = 0
        self.spreads[slot] = UNITS_IN_A_SPREAD * signals.scale(feature).unit_at(term.level)
        # Every template is a minimum over time of the predicate or of its negation.
        margins = (trace - term.level) / (self.spreads[slot] if feature.least else -self.spreads[slot])
        pooled = np.minimum.reduceat(margins, np.arange(0, len(margins), self.stride))
        self.inputs[:, slot] = torch.from_numpy(pooled.T.clip(-MAX_MARGIN, MAX_MARGIN))
        sides = [torch.from_numpy(self.task.positive == side) for side in (True, False)]
        means = torch.stack([self.inputs[side, slot].mean(0) for side in sides])
        self.summaries[slot] = nn.functional.adaptive_avg_pool1d(means, SUMMARY).flatten()
        self.neurons[slot] = term
        self.signs[slot] = 1 if term.is_always else -1
        if not self.routes[clause].any():
            self.log_clause_weights[clause] = 0
        self.routes[clause, slot] = 1
        self.intervals[slot] = torch.tensor([start, end]) // self.stride / self.points
        last = signals.last_end(feature.inner)
        self.latest[slot] = torch.tensor([min(last, signals.usual_length - 1), last]) // self.stride
        self.log_boosts[slot] = math.log((end - start) // self.stride + 1)
        for parameter in (self.shifts, self.log_term_weights, self.encoder.second, self.decoder.second):
            parameter[slot] = 0

    def remove(self, slot: int) -> None:
        """Free a slot."""
        self.neurons[slot] = None
        self.routes[:, slot] = 0

    def bounds(self) -> Tensor:
        """The encoder and the quantiser: `[neurons, 2]`, in pooled time."""
        latent = self.intervals + self.encoder(torch.tanh(self.summaries - self.shifts[:, None]))
        whole = quantise(latent * self.points, 0, self.points - 1, 1, self.sharpness)
        return whole.sort(-1).values.minimum(self.latest)

    def time_weights(self) -> Tensor:
        """The decoder: `[neurons, points]`, positive inside the interval and zero from `edge` points outside it."""
        bounds = self.bounds()
        times = torch.arange(self.points)
        inside = torch.minimum(times - bounds[:, :1], bounds[:, 1:] - times)
        return (1 + inside / self.edge).clamp(0, 1) * torch.sigmoid(self.decoder(bounds / self.points))

    def term_weights(self) -> Tensor:
        """`[clauses, neurons]`."""
        return self.routes * self.log_term_weights.exp()

    def clause_weights(self) -> Tensor:
        """`[clauses]`."""
        return self.routes.any(1) * self.log_clause_weights.exp()

    def forward(self, rows: Tensor) -> Tensor:
        """The weighted AGM robustness of the signals at `rows`."""
        conjoin = AGM().weighted
        means = conjoin(self.inputs[rows] - self.shifts[:, None], self.time_weights())
        # A mean over the window dilutes a brief violation, which would pull thresholds aside; this weight undoes it.
        templates = torch.where(means < 0, means * self.log_boosts.exp(), means) * self.signs
        clauses = conjoin(templates[:, None], self.term_weights())
        none = conjoin(-clauses, self.clause_weights())
        return none if self.negated else -none

    @torch.no_grad()
    def terms(self) -> dict[int, Threshold]:
        """The plain term of each living neuron, by its slot."""
        terms = {}
        for slot, (first, last) in enumerate(self.bounds().round().int().tolist()):
            term = self.neurons[slot]
            if term is None:
                continue
            feature = term.feature
            if feature.start != LAST:
                end = min((last + 1) * self.stride - 1, self.task.signals.last_end(feature.inner))
                feature = feature._replace(start=first * self.stride, end=end)
            moved = float(self.shifts[slot]) * self.spreads[slot]
            terms[slot] = Threshold(feature, term.above, term.level + (moved if feature.least else -moved))
        return terms

    def candidate(self) -> Candidate:
        """The plain formula of the living neurons. Positive weights change no sign, so they are left out."""
        terms = self.terms()
        clauses = [tuple(terms[slot] for slot in route.nonzero()[:, 0].tolist()) for route in self.routes]
        return Candidate(tuple(filter(None, clauses)), self.negated)

    def grow(self, rng: np.random.Generator) -> None:
        """Add a neuron of a random template, channel and interval, with a threshold that changes few answers."""
        signals = self.task.signals
        channel = Channel(int(rng.integers(signals.sources)))
        inner = int(rng.choice(inner_widths(signals.usual_length, channel))) * int(rng.integers(2))
        start, end = sorted(rng.integers(signals.last_end(inner) + 1, size=2).tolist())
        feature = Feature(channel, bool(rng.integers(2)), inner, min(start, signals.usual_length - 1), end)
        values = made_finite(signals.scale(feature).values)
        inside = self.task.positive != self.negated
        above = bool(values[inside].mean() > values[~inside].mean())
        # In a clause that exists it narrows the formula, and should be true inside; alone, false outside.
        living = self.routes.any(1)
        narrows = bool(living.any()) and bool(rng.integers(2))
        clause = int(self.routes.sum(1).argmax() if narrows else living.int().argmin())
        level = np.quantile(values[inside == narrows], 0.05 if above == narrows else 0.95)
        self.add(Threshold(feature, above, float(level)), clause)

    @torch.no_grad()
    def prune(self) -> None:
        """Remove the neurons of low weight, and those of a clause of low weight."""
        terms = self.term_weights()
        clauses = self.clause_weights()
        is_low = (terms < PRUNE_BELOW * terms.amax(1, keepdim=True)) | (clauses < PRUNE_BELOW * clauses.max())[:, None]
        for _, slot in (is_low & (self.routes > 0)).nonzero().tolist():
            self.remove(slot)

    def prune_unused(self, max_terms: int) -> None:
        """Remove the neurons that the plain formula does better without, whatever their weight."""
        kept = set(self.task.pruned(self.candidate(), max_terms).terms)
        for slot, term in self.terms().items():
            if term not in kept:
                self.remove(slot)
