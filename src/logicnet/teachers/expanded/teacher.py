"""Every query about rules as they were written, put to the teacher of the expanded rules."""

import copy
from collections.abc import Callable
from functools import cached_property
from math import inf

import torch
from torch import Tensor

from logicnet.backends import pytorch
from logicnet.backends.circuit_inputs import Answer, CircuitInputs
from logicnet.errors import Intractable, Message, Unsatisfiable
from logicnet.teachers.engine import Engine
from logicnet.teachers.exact import Teacher, expectation
from logicnet.teachers.expanded.engine import ExpandedEngine
from logicnet.teachers.expanded.placement import Placement
from logicnet.teachers.expanded.search import Ranking, ranked_by_sum
from logicnet.teachers.warning import warn_of_approximation
from logicnet.tensors.batch import Batch
from logicnet.tensors.inputs import of_the_row
from logicnet.tensors.plain import UNKNOWN

# A hook, put to one of the inner teachers with its own inputs.
Hook = Callable[[Teacher, CircuitInputs], Answer]


class ExpandedTeacher(Teacher):
    """The distribution of the visible outputs, with the hidden ones summed out.

    `inputs` holds the caller's logits and known outputs. Each hook moves them to the expanded layout.
    """

    engine: ExpandedEngine

    def __init__(self, engine: ExpandedEngine, batch: Batch, use_kernel: bool) -> None:
        self.engine = engine
        self.batch = batch
        self._use_kernel = use_kernel
        self.placement = Placement(engine, batch)
        self._inner = self._teacher_for(engine, batch.mask)
        self._of_empty: Teacher | None = None
        if self.placement.empty is not None and self.placement.empty.any():
            # Its batch has no position, so that the givens too are read as those of an empty sequence.
            self._of_empty = self._teacher_for(engine.when_empty, torch.zeros_like(batch.kept()))
        self.backend = self._inner.backend
        self.inputs = self._raw_inputs = self._inner._raw_inputs._replace(logits=batch.logits, known=batch.known)
        if not engine.exact:
            self.inputs = self._with_masks_shrunk()

    def _teacher_for(self, engine: Engine, mask: Tensor | None) -> Teacher:
        """A teacher whose hooks are called, and never its queries. Its own logits have only the right shape."""
        batch = copy.copy(self.batch)
        batch.layout = engine.layout
        batch.rules = engine.rules
        batch.logits = torch.nn.functional.pad(batch.logits, (0, engine.layout.width - batch.logits.shape[-1]))
        if mask is not batch.mask:
            batch.remask(mask)
        if engine.exact:
            return Teacher(engine, batch, self._use_kernel)
        from logicnet.teachers.approximate.teacher import ApproximateTeacher

        return ApproximateTeacher(engine, batch, self._use_kernel)

    @cached_property
    def exact(self) -> bool:  # type: ignore[override]
        """False where an approximation runs."""
        return self._inner.exact

    # Between the two layouts.

    def _expanded(self, inputs: CircuitInputs, teacher: Teacher) -> CircuitInputs:
        """In the widest float, since the even odds add much to log Z that is taken off again."""
        batch = self.batch
        placement = self.placement
        logits = placement.logits(inputs.logits.reshape(batch.rows, batch.length, batch.layout.width).to(batch.wide))
        known = None if inputs.known is None else self._by_copy(inputs.known)
        mask = inputs.mask
        if teacher is self._inner:
            known = placement.known(known)
        else:
            known = placement.known_when_empty(known)
            mask = placement.first[..., 0]
            logits = logits.masked_fill(~of_the_row(self.engine.written, logits.shape[-1], batch.device), 0)
        own = teacher.inputs
        known = None if known is None else known.flatten(0, -3)
        return own._replace(logits=logits, extras=own.extras.to(batch.wide), mask=mask, known=known, rows=inputs.rows)

    def _by_copy(self, values: Tensor) -> Tensor:
        """[copies x rows, ...] as [copies, rows, ...]."""
        rows = self.batch.rows
        return values.unflatten(0, (len(values) // rows if rows else 1, rows))

    def _ask(self, inputs: CircuitInputs, hook: Hook) -> Answer:
        """The hook's result as [copies, rows, ...], from the teacher that serves each row."""
        result, unusual = hook(self._inner, self._expanded(inputs, self._inner))
        result = self._by_copy(result)
        if self._of_empty is None:
            return result, unusual
        other, other_unusual = hook(self._of_empty, self._expanded(inputs, self._of_empty))
        result = self._merged(result, self._by_copy(other))
        if unusual is None and other_unusual is None:
            return result, None
        usual = inputs.logits.new_zeros(inputs.rows)
        both = [self._by_copy(usual if log_z is None else log_z) for log_z in (unusual, other_unusual)]
        return result, self._merged(*both).flatten()

    def _merged(self, values: Tensor, of_empty: Tensor) -> Tensor:
        assert self.placement.empty is not None
        return torch.where(self.placement.empty.view(-1, *[1] * (values.ndim - 2)), of_empty, values)

    def _visible(self, assignments: Tensor) -> Tensor:
        return self.placement.visible(assignments, len(self.batch.layout.outputs), UNKNOWN)

    # The hooks.

    def _log_z(self, inputs: CircuitInputs, scale: float | None = None) -> Answer:
        log_z, unusual = self._ask(inputs, lambda teacher, own: teacher._log_z(own))
        log_z = (log_z + self.placement.log_odds_lost()).flatten()
        if not self.engine.hidden_count:
            log_z = pytorch.capped(log_z, inputs.extras)
        return (log_z if scale is None else log_z.sum() * scale + 0.0), unusual  # adding zero turns -0.0 into 0.0

    def _marginals(self, inputs: CircuitInputs) -> Answer:
        marginals, unusual = self._ask(inputs, lambda teacher, own: teacher._marginals(own))
        marginals = self.placement.visible(marginals, self.batch.layout.width, 0)
        return marginals.reshape(inputs.logits.shape).to(inputs.logits.dtype), unusual

    def _samples(self, inputs: CircuitInputs, count: int) -> Answer:
        def draw(teacher: Teacher, own: CircuitInputs) -> Answer:
            return teacher._samples(own._replace(rows=self.batch.rows), count)

        samples, unusual = self._ask(inputs._replace(rows=count * inputs.rows), draw)
        return self._visible(samples).flatten(0, 1), unusual

    def _error(self) -> Tensor:
        if self.engine.exact:
            return super()._error()
        inner = copy.copy(self._inner)
        inner.inputs = self._expanded(self.inputs, self._inner)
        return inner._error()

    def _joint_mode(self, inputs: CircuitInputs) -> Answer:
        mode, unusual = self._ask(inputs, lambda teacher, own: teacher._mode(own))
        return mode[0], unusual

    def completed(self) -> Tensor:
        """The most probable assignment of all the outputs, with the hidden ones, in the expanded layout."""
        return self._answered(*self._precisely(self._joint_mode))

    def _mode(self, inputs: CircuitInputs) -> Answer:
        mode, unusual = self._joint_mode(inputs)
        mode = self._visible(mode)
        if self._settled.all() or (unusual is not None and not unusual.isfinite().all()):
            return mode, unusual
        return self._top(inputs, 1)[0][0], unusual

    def _joint_top(self, inputs: CircuitInputs, k: int) -> tuple[Tensor, Tensor]:
        """`_top` with the hidden outputs not summed out but dropped, so an assignment may come more than once."""
        found, log_weights = self._inner._top(self._expanded(inputs, self._inner), k)
        if self._of_empty is not None:
            others, other_weights = self._of_empty._top(self._expanded(inputs, self._of_empty), k)
            found = self._merged(found, others)
            log_weights = self._merged(log_weights, other_weights)
        return self._visible(found), log_weights + self.placement.log_odds_lost()

    def _top(self, inputs: CircuitInputs, k: int) -> tuple[Tensor, Tensor]:
        if self._settled.all():
            return self._joint_top(inputs, k)
        ranking = self._ranking(inputs, k)
        if not ranking.proved and not self.engine.warned:
            self.engine.warned = True
            warn_of_approximation(
                "The visible outputs may leave the hidden ones open, and the search over them reached its limit of "
                "work. Its answers obey the hard rules, but may not be the most probable ones."
            )
        return ranking.assignments, ranking.log_weights

    def _ranking(self, inputs: CircuitInputs, k: int | None) -> Ranking:
        def log_weights(assignments: Tensor) -> Tensor:
            known = assignments.flatten(0, 1)
            return self._by_copy(self._log_z(inputs._replace(known=known, rows=len(known)))[0])

        with torch.no_grad():
            settings = self.placement.log_hidden_settings().masked_fill(self._settled, 0)
            terms = inputs.rows * max(inputs.length, 1) * (inputs.circuit.terms + 1) if self.engine.exact else None
            log_z = self._log_z(inputs)[0]
            return ranked_by_sum(lambda count: self._joint_top(inputs, count), log_weights, log_z, settings, k, terms)

    def _entropy(self, inputs: CircuitInputs) -> Tensor:
        if self._settled.all():
            return self._ask(inputs, lambda teacher, own: (teacher._entropy(own), None))[0][0]
        ranking = self._ranking(inputs, None)
        if not ranking.proved:
            raise Intractable(
                "The visible outputs may leave the hidden ones open, and there are too many assignments to list, so "
                "the entropy cannot be found.",
                hint="Estimate it as -q.log_prob(q.sample((n,))).mean(0).",
            )
        known = ranking.assignments.flatten(0, 1)
        log_probs = (
            self._by_copy(self._log_z(inputs._replace(known=known, rows=len(known)))[0]) - self._log_z(inputs)[0]
        )
        log_probs = log_probs.masked_fill(ranking.log_weights == -inf, -inf).T
        return -expectation(log_probs.exp(), log_probs)

    @cached_property
    def _settled(self) -> Tensor:
        """[rows]: where the hard rules are known to leave one setting of the hidden outputs for each of the others."""
        batch = self.batch
        if not self.engine.hidden_count or (self._of_empty is None and self.engine.always_settled):
            return torch.ones(batch.rows, dtype=torch.bool, device=batch.device)
        engine = self.engine.ambiguity
        if engine is None:
            return torch.zeros(batch.rows, dtype=torch.bool, device=batch.device)
        with torch.no_grad():
            teacher = self._teacher_for(engine, batch.mask)
            flags = slice(-self.engine.hidden_count, None)
            logits = torch.zeros_like(teacher.inputs.logits, dtype=batch.wide)
            logits[..., flags] = 1  # so the best answer raises a flag if it can
            inputs = teacher.inputs._replace(logits=logits, extras=teacher.inputs.extras.to(logits), known=None)
            settled = (teacher._mode(inputs)[0][..., flags] != 1).flatten(1).all(1)
        return settled if self.placement.empty is None else settled & ~self.placement.empty

    def _explained(self, inputs: CircuitInputs, row: int, known: str | None) -> Unsatisfiable:
        if self.placement.empty is None or not self.placement.empty[row]:
            return self._inner._explained(self._expanded(inputs, self._inner), row, known)
        circumstance = Message(self.batch.row(row), f", with its {known} and" if known else ", with")
        return Unsatisfiable(
            "No output satisfies the hard rules for ",
            circumstance,
            " no unmasked position.",
            hint='Correct the row, or make a rule soft with a weight such as "@ 2:".',
        )
