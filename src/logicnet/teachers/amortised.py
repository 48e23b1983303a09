"""A small network that stands in for the teacher, where that is too slow."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from logicnet.backends.circuit_inputs import Answer, CircuitInputs
from logicnet.errors import RuleError
from logicnet.rules import Rules
from logicnet.teachers.exact import Teacher
from logicnet.teachers.repair import repaired
from logicnet.tensors.batch import Batch
from logicnet.tensors.facts import Facts
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import Logits
from logicnet.tensors.layout_index import layout_index_of, on_device
from logicnet.tensors.masked_logits import EXTREME
from logicnet.training.loop import Settings, Step, seeded, train

LOGIT_RANGE = 15.0  # the network sees logits cut to this size
HELD_OUT = 0.1  # the share of rows on which the error is measured
TEACHER_ROWS = 256  # asked of the real teacher at a time
BATCH_SIZE = 64
STEPS = 4000


class AmortisedTeacher(nn.Module):
    """Learns to map logits and givens to the teacher's marginals. Pass it as `amortised=` wherever a teacher is made.

    It covers the parts that are past the budget, and the circuit still does the others exactly. If none is, it covers
    every output. It is only as good as the logits that it was fitted on resemble those that it gets. The state dict
    holds all that `fit` finds.

    Args:
        rules: With no sequence and no link.
        strength: The one strength of the soft rules for which it answers.
        hidden: The width of its layers.

    >>> rules = Rules("label bird, animal; bird -> animal")
    >>> logits = torch.linspace(-2, 2, 128).view(64, 2)
    >>> stand_in = AmortisedTeacher(rules, hidden=8).fit(logits, steps=5)
    >>> bool(rules.check(rules.predict(logits, amortised=stand_in)).all())
    True
    """

    columns: Tensor
    centre: Tensor
    spread: Tensor
    errors: Tensor

    def __init__(self, rules: Rules, strength: float = 1.0, hidden: int = 256) -> None:
        super().__init__()
        if rules.layout.sequence or rules.engine.links:
            raise RuleError(
                "An amortised teacher answers for one row of fixed width, so it serves no sequence or link."
            )
        if rules.has_hidden:
            raise RuleError("An amortised teacher serves no hidden output.")
        self.rules = rules
        self.strength = strength
        with torch.inference_mode(False):  # tensors that are made in it could never be trained
            self._build(hidden)

    def _build(self, hidden: int) -> None:
        rules = self.rules
        layout = rules.layout
        oversized = rules.engine.compiled.oversized
        covered = torch.full((len(layout.outputs),), not oversized)
        covered[[output for part in oversized for output in part.variables if output < len(covered)]] = True
        self.register_buffer("columns", layout_index_of(layout).spread(covered).nonzero()[:, 0], persistent=False)
        # The rules whose circuit leaves the covered outputs free.
        self._uncovered = rules if oversized else Rules(replace(rules.document, rules=()), **rules.options)
        width = len(self.columns)
        features = 2 * width + len(layout.givens)
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.register_buffer("errors", torch.full((2,), torch.nan))
        self.first = nn.Linear(features, hidden)
        self.last = nn.Linear(hidden, width)
        self.middle = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(2))
        self.own = nn.Parameter(torch.zeros(2, width))  # what each column takes from its own two features

    @property
    def error(self) -> float:
        """The mean absolute error of the covered marginals on held-out rows. NaN before `fit`."""
        return float(self.errors[0])

    @property
    def worst(self) -> float:
        """The mean over held-out rows of each one's largest error. Its teachers give this as their `error`."""
        return float(self.errors[1])

    def _givens(self, facts: Facts) -> Tensor:
        """[rows, slots]. One that no rule reads may hold anything, or be left out, so it counts as zero."""
        unread = [slot not in self.rules.givens.used for slot in range(len(facts.givens))]
        return facts.givens[..., 0].T.masked_fill(facts.alive.new_tensor(unread), 0)

    def _features(self, logits: Tensor, givens: Tensor) -> tuple[Tensor, Tensor]:
        """The covered logits in a form that no shift of a class changes, and the network's input."""
        index = layout_index_of(self.rules.layout)
        logits = logits.to(self.centre.dtype)
        log_probs = index.log_probs(logits.clamp(-1e4, 1e4))
        scores = torch.where(on_device(index.is_label, logits), logits, log_probs)
        scores = scores[:, self.columns].clamp(-LOGIT_RANGE, LOGIT_RANGE)
        return scores, torch.cat([scores, log_probs[:, self.columns].exp(), givens.to(scores)], 1)

    def _corrected(self, logits: Tensor, givens: Tensor) -> Tensor:
        """The network itself, on logits [rows, width] and givens [rows, slots]."""
        scores, features = self._features(logits, givens)
        features = (features - self.centre) / self.spread
        hidden = self.first(features)
        for layer in self.middle:
            hidden = hidden + layer(functional.gelu(hidden))
        own = (features[:, : self.own.numel()].unflatten(1, self.own.shape) * self.own).sum(1)
        covered = scores + own + self.last(functional.gelu(hidden))
        corrected = logits.index_copy(1, self.columns, covered.to(logits))
        return torch.where(logits.abs() > EXTREME, logits, corrected)  # no soft rule outweighs a masked logit

    def _corrected_batch(self, batch: Batch) -> Logits:
        if self.errors.isnan().any():
            raise RuleError("This amortised teacher has not been fitted.", hint="Call fit, or load a state dict.")
        givens = self._givens(batch.givens.facts(batch, batch.given))
        return batch.like_logits(self._corrected(batch.columns()[:, 0], givens).reshape(batch.logits.shape))

    def forward(self, logits: Logits, given: Given = None) -> Any:
        """Logits, shaped like `logits`, whose covered columns give the teacher's marginals with no rule applied."""
        return self._corrected_batch(self.rules.batch(logits, given))

    @torch.inference_mode(False)
    def fit(self, logits: Logits, given: Given = None, steps: int = STEPS, seed: int = 0) -> "AmortisedTeacher":
        """Minimise KL(teacher, this). The teacher is asked once about each row. A second fit goes on from the first.

        Args:
            logits: At least 10 rows like those that it will get. The network moves to their device.
            given: Their givens.
            steps: About how many batches to train on.
            seed: Fixes the held-out rows, the first weights and the order of the batches.

        Returns:
            This module.
        """
        batch = self.rules.batch(logits, given)
        facts = batch.givens.facts(batch, given)
        rows = batch.columns()[:, 0].detach().float()
        givens = self._givens(facts).detach()
        if len(rows) < 10 or rows.isnan().any():
            raise RuleError(f"fit needs at least 10 rows of logits, with no NaN; got {len(rows)} rows.")
        self.to(rows.device)
        with torch.no_grad():
            wanted = self._true_marginals(rows, facts)
            _, features = self._features(rows, givens)
            self.centre.copy_(features.mean(0))
            self.spread.copy_(features.std(0).clamp(min=0.1))
        weight = wanted.new_zeros(rows.shape[1]).index_fill(0, self.columns, 1)
        with seeded(seed):
            held, trained = torch.randperm(len(rows)).tensor_split([max(round(HELD_OUT * len(rows)), 1)])

            def loss(step: Step) -> Tensor:
                some = trained[step.rows]
                corrected = self._corrected(rows[some], givens[some])
                return batch.index.cross_entropy(corrected, wanted[some] * weight, weight).mean()

            def errors() -> Tensor:
                found = batch.index.log_probs(self._corrected(rows[held], givens[held])).exp()
                return (found - wanted[held])[:, self.columns].abs()

            if self.errors.isnan().any():
                self._reset()
            epochs = max(steps // -(-len(trained) // BATCH_SIZE), 1)
            settings = Settings(epochs, BATCH_SIZE, 3e-3, weight_decay=0.01, patience=epochs, clip=5.0, decay=True)
            train(self, loss, len(trained), settings, lambda: -float(errors().mean()), title="amortised teacher")
        with torch.no_grad():
            self.errors.copy_(torch.stack([errors().mean(), errors().amax(1).mean()]))
        return self

    def _true_marginals(self, logits: Tensor, facts: Facts) -> Tensor:
        marginals = []
        for start in range(0, len(logits), TEACHER_ROWS):
            some = slice(start, start + TEACHER_ROWS)
            given = self.rules.givens.by_name(facts.some(some))
            marginals.append(self.rules.teacher(logits[some], given, strength=self.strength).marginals)
        return torch.cat(marginals)

    def _reset(self) -> None:
        """Draw the weights from the seed, and start from the network that corrects nothing."""
        for layer in (self.first, *self.middle):
            layer.reset_parameters()
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)

    def teacher(self, rules: Rules, batch: Batch) -> Teacher:
        """What `rules.teacher(..., amortised=self)` returns."""
        if rules is not self.rules and rules != self.rules:
            raise RuleError("This amortised teacher was made for other rules.")
        other_strength = isinstance(batch.strength, Tensor) or batch.strength != self.strength
        if batch.known is not None or batch.weights or other_strength:
            raise RuleError(
                f"This amortised teacher was fitted at strength={self.strength:g}, with the written weights and no "
                "known outputs, and cannot follow others."
            )
        corrected = self._uncovered.batch(self._corrected_batch(batch), batch.given, strength=self.strength)
        return _CorrectedTeacher(self._uncovered, corrected, rules, batch, self.errors[1])


class _CorrectedTeacher(Teacher):
    """The circuit of `uncovered` leaves the covered outputs free, so on corrected logits it gives their marginals."""

    exact = False

    def __init__(self, uncovered: Rules, corrected: Batch, rules: Rules, asked: Batch, worst: Tensor) -> None:
        super().__init__(uncovered.engine, corrected, uncovered.options["backend"] == "auto")
        self._rules = rules
        self._asked = asked
        self._worst = worst

    def _mode(self, inputs: CircuitInputs) -> Answer:
        layout = self._rules.layout
        mode = self._answered(*super()._mode(inputs)).reshape(self.batch.rows, *self.event_shape)
        given = self._rules.givens.by_name(self._asked.facts())
        return repaired(self._rules, mode, lambda: self.column_marginals().reshape(-1, layout.width), given), None

    def _error(self) -> Tensor:
        return super()._error() + self._worst

    def _samples(self, inputs: CircuitInputs, count: int) -> Answer:
        raise self._refusal()

    def _log_z(self, inputs: CircuitInputs, scale: float | None = None) -> Answer:
        raise self._refusal()

    def _entropy(self, inputs: CircuitInputs) -> Tensor:
        raise self._refusal()

    def _refusal(self) -> RuleError:
        return RuleError(
            "An amortised teacher gives only marginals and the mode.", hint="Leave out amortised= for the rest."
        )
