"""A small network that stands in for the teacher, where that is too slow."""

from dataclasses import replace
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from logicnet.automl.pruning import repaired
from logicnet.backends.circuit_inputs import CircuitInputs
from logicnet.errors import RuleError
from logicnet.rules import Rules
from logicnet.teachers.engine import Engine
from logicnet.teachers.exact import Teacher
from logicnet.teachers.leaf_weights import Weights
from logicnet.tensors.facts import Facts
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import BatchShape, Logits, read_logits, shaped_like
from logicnet.tensors.layout_index import layout_index_of
from logicnet.training.loop import Settings, Step, seeded, train

LOGIT_RANGE = 15.0
HELD_OUT, TEACHER_ROWS, STEPS = 0.1, 256, 4000


class AmortisedTeacher(nn.Module):
    """Learns to map logits and givens to the teacher's marginals. Pass it as `amortised=` wherever a teacher is made.

    It covers the parts that are past the budget, and the circuit still does the others exactly. If none is, it covers
    every output. It is only as good as the logits that it was fitted on resemble those that it gets: after `fit`,
    `error` is the mean absolute error of the covered marginals on held-out rows, and `worst` the mean of each row's
    largest. The state dict holds all that `fit` finds.
    """

    columns: Tensor
    centre: Tensor
    spread: Tensor
    errors: Tensor

    @torch.inference_mode(False)
    def __init__(self, rules: Rules, strength: float = 1.0, hidden: int = 256) -> None:
        super().__init__()
        layout, oversized = rules.layout, rules.engine.compiled.oversized
        if layout.sequence or rules.engine.links:
            raise RuleError(
                "An amortised teacher answers for one row of fixed width, so it serves no sequence or link."
            )
        self.rules, self.strength = rules, strength
        covered = torch.full((len(layout.outputs),), not oversized)
        covered[[output for part in oversized for output in part.variables if output < len(covered)]] = True
        self.register_buffer("columns", layout_index_of(layout).spread(covered).nonzero()[:, 0], persistent=False)
        self._around = rules if oversized else Rules(replace(rules.document, rules=()), **rules._options)
        width = len(self.columns)
        features = 2 * width + len(layout.givens)
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.register_buffer("errors", torch.full((2,), torch.nan))
        self.first, self.last = nn.Linear(features, hidden), nn.Linear(hidden, width)
        self.middle = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(2))
        self.own = nn.Parameter(torch.zeros(2, width))  # what each column takes from its own two features

    @property
    def error(self) -> float:
        return float(self.errors[0])

    @property
    def worst(self) -> float:
        return float(self.errors[1])

    def _read(self, logits: Logits, given: Given) -> tuple[Tensor, Facts, BatchShape]:
        """The logits as [rows, columns], and the givens."""
        tensor = read_logits(self.rules.layout, logits)
        frame = BatchShape(self.rules.layout, tuple(tensor.shape[:-1]), tensor.device)
        return tensor.reshape(frame.rows, tensor.shape[-1]), self.rules.givens.facts(frame, given), frame

    def _givens(self, facts: Facts) -> Tensor:
        """[rows, slots]. One that no rule reads may hold anything, or be left out, so it counts as zero."""
        unread = [slot not in self.rules.givens.used for slot in range(len(facts.givens))]
        return facts.givens[..., 0].T.masked_fill(facts.alive.new_tensor(unread), 0)

    def _features(self, logits: Tensor, givens: Tensor) -> tuple[Tensor, Tensor]:
        """The covered logits in a form that no shift of a class changes, and the network's input."""
        columns, logits = layout_index_of(self.rules.layout), logits.to(self.centre.dtype)
        logs = columns.log_probs(logits.clamp(-1e4, 1e4))
        scores = torch.where(torch.from_numpy(columns.is_label).to(logits.device), logits, logs)
        scores = scores[:, self.columns].clamp(-LOGIT_RANGE, LOGIT_RANGE)
        return scores, torch.cat([scores, logs[:, self.columns].exp(), givens.to(scores)], 1)

    def _corrected(self, logits: Tensor, givens: Tensor) -> Tensor:
        scores, features = self._features(logits, givens)
        features = (features - self.centre) / self.spread
        hidden = self.first(features)
        for layer in self.middle:
            hidden = hidden + layer(functional.gelu(hidden))
        own = (features[:, : self.own.numel()].unflatten(1, self.own.shape) * self.own).sum(1)
        found = logits.index_copy(1, self.columns, (scores + own + self.last(functional.gelu(hidden))).to(logits))
        return logits.where(logits.isinf(), found)  # no soft rule outweighs an infinite logit

    def forward(self, logits: Logits, given: Given = None) -> Any:
        """Logits whose covered columns, with no rule applied, give the teacher's marginals."""
        if self.errors.isnan().any():
            raise RuleError("This amortised teacher has not been fitted. Call fit, or load a state dict.")
        flat, facts, frame = self._read(logits, given)
        corrected = self._corrected(flat, self._givens(facts))
        return shaped_like(logits, self.rules.layout, corrected.reshape(*frame.shape, flat.shape[1]))

    @torch.inference_mode(False)
    def fit(self, logits: Logits, given: Given = None, steps: int = STEPS, seed: int = 0) -> "AmortisedTeacher":
        """Minimise KL(teacher, this) on rows like those that it will get. The teacher is asked once about each.

        The network moves to the device of the logits.
        """
        flat, facts, _ = self._read(logits, given)
        flat, givens, columns = flat.detach().float(), self._givens(facts).detach(), layout_index_of(self.rules.layout)
        if len(flat) < 10 or flat.isnan().any():
            raise RuleError(f"fit needs at least 10 rows of logits, with no NaN; got {len(flat)} rows.")
        self.to(flat.device)
        with torch.no_grad():
            chunks = (slice(start, start + TEACHER_ROWS) for start in range(0, len(flat), TEACHER_ROWS))
            teachers = (
                self.rules.teacher(flat[rows], _by_name(self.rules, facts.some(rows)), strength=self.strength)
                for rows in chunks
            )
            wanted = torch.cat([teacher.marginals for teacher in teachers])
            features = self._features(flat, givens)[1]
            self.centre.copy_(features.mean(0))
            self.spread.copy_(features.std(0).clamp(min=0.1))
        weight = wanted.new_zeros(flat.shape[1]).index_fill(0, self.columns, 1)
        with seeded(seed):
            held, rest = torch.randperm(len(flat)).tensor_split([max(round(HELD_OUT * len(flat)), 1)])

            def loss(step: Step) -> Tensor:
                rows = rest[step.rows]
                corrected = self._corrected(flat[rows], givens[rows])
                return columns.cross_entropy(corrected, wanted[rows] * weight, weight).mean()

            def errors() -> Tensor:
                found = columns.log_probs(self._corrected(flat[held], givens[held])).exp()
                return (found - wanted[held])[:, self.columns].abs()

            if self.errors.isnan().any():  # a second fit goes on from the first
                for layer in (self.first, *self.middle):
                    layer.reset_parameters()
                nn.init.zeros_(self.last.weight)
                nn.init.zeros_(self.last.bias)
            epochs = max(steps // -(-len(rest) // 64), 1)
            settings = Settings(epochs, 64, 3e-3, weight_decay=0.01, patience=epochs, clip=5.0, decay=True)
            train(self, loss, len(rest), settings, lambda: -float(errors().mean()), title="amortised teacher")
        with torch.no_grad():
            self.errors.copy_(torch.stack([errors().mean(), errors().amax(1).mean()]))
        return self

    def teacher(
        self, rules: Rules, logits: Logits, given: Given, mask: Any, known: Any, strength: Any, weights: Weights
    ) -> Teacher:
        """What `rules.teacher(..., amortised=self)` returns."""
        if rules is not self.rules and rules != self.rules:
            raise RuleError("This amortised teacher was made for other rules.")
        if known is not None or weights or isinstance(strength, Tensor) or strength != self.strength:
            raise RuleError(
                f"This amortised teacher was fitted at strength={self.strength:g}, with the written weights and no "
                "known outputs, and cannot follow others."
            )
        around = self._around
        return _Amortised(rules, around.engine, self(logits, given), given, mask, strength, around._options["backend"])


def _by_name(rules: Rules, facts: Facts) -> dict[str, Tensor]:
    """The givens with one axis of rows, each in the precision that it came in, which decides `dose <= 0.1`."""
    found = {}
    for declared in rules.layout.of_kind("given"):
        first = rules.layout.first[declared.name]
        values = facts.givens[first : first + prod(declared.shape), :, 0].T.reshape(len(facts.alive), *declared.shape)
        found[declared.name] = values.float() if first in facts.single else values
    return found


class _Amortised(Teacher):
    """The circuit leaves the covered outputs free, so on corrected logits it gives their amortised marginals."""

    exact = False

    def __init__(
        self, rules: Rules, engine: Engine, logits: Logits, given: Given, mask: Any, strength: float, backend: str
    ) -> None:
        super().__init__(engine, logits, given, mask, None, strength, None, backend == "auto")
        self._rules = rules

    def _assignments(self, samples: int | None) -> Tensor:
        if samples is not None:
            raise self._refusal()
        mode, rows, layout = super()._assignments(None), self._frame.rows, self._rules.layout
        given = _by_name(self._rules, self._facts(True))
        flat = mode.reshape(rows, *[len(layout.outputs)] * (not layout.single_class))
        return repaired(self._rules, flat, lambda: self._marginals(True).reshape(rows, layout.width), given)

    def _log_z(self, problem: CircuitInputs, scale: float | None = None) -> tuple[Tensor, Tensor | None]:
        raise self._refusal()

    def _entropy(self, problem: CircuitInputs) -> Tensor:
        raise self._refusal()

    def _refusal(self) -> RuleError:
        return RuleError("An amortised teacher gives only marginals and the mode. Leave out amortised= for the rest.")
