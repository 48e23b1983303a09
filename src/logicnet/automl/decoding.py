"""From one batch's logits to answers that obey the rules, for rules about labels and classes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from logicnet.automl.nearest.marginals import nearest_marginals
from logicnet.errors import Intractable
from logicnet.models.dataset import BatchGivens
from logicnet.rules import Rules
from logicnet.teachers.exact import Teacher
from logicnet.teachers.repair import repaired
from logicnet.tensors.layout_index import layout_index_of
from logicnet.tensors.rule_weights import Weights

# A circuit as `Rules.compiled_arrays` gives it.
CircuitArrays = Mapping[str, np.ndarray]
AnswerPart = Literal["assignments", "probabilities", "holds"]
EVERY_PART: tuple[AnswerPart, ...] = ("assignments", "probabilities", "holds")


def _nothing() -> Tensor:
    return torch.empty(0)


@dataclass
class Answers:
    """A model's answers. A part that was not asked for may be empty.

    Attributes:
        assignments: [rows or tokens, outputs]. A number output has its value.
        probabilities: [rows or tokens, width]. A number output has its value here too.
        holds: [rows, rules]: whether the assignment obeys each rule.
        exact: Whether inference was exact, and over all the rules.
        refusal: Why some probabilities are NaN, if any are: they could not be approximated within the tolerance.
    """

    assignments: Tensor = field(default_factory=_nothing)
    probabilities: Tensor = field(default_factory=_nothing)
    holds: Tensor = field(default_factory=_nothing)
    exact: bool = True
    refusal: Intractable | None = None


class Decoder:
    """Turns logits into answers. Get one from `decoder_for`, which also serves rules about numbers.

    Attributes:
        rules: The rules as written. Every answer obeys the hard ones.
        teacher_rules: What the teacher holds: `rules`, perhaps with other weights, or less some hard rules. An answer
            that breaks one of those is repaired.
        discrete: The part of `teacher_rules` that is about labels and classes alone; None if every output is a number.
        strength: Multiplies the weight of every soft rule.
        calibrated: Whether the logits are those of probabilities that reflect the rules already, as far as the labels
            keep them. Those are then moved as little as the rules allow, and not conditioned on them again.
    """

    def __init__(self, rules: Rules, teacher_rules: Rules, strength: float, calibrated: bool = False) -> None:
        self.calibrated = calibrated
        self.rules = rules
        self.teacher_rules = teacher_rules
        self.discrete: Rules | None = teacher_rules
        self.strength = strength
        self.index = layout_index_of(rules.layout)

    def discrete_logits(self, logits: Tensor) -> Tensor:
        """The columns of `logits` [..., width] that `discrete` reads."""
        return logits

    def require_usable(self) -> None:
        """Raise `RuleError` if some hard rule is of a kind that answers cannot be made to obey."""

    def rule_units(self) -> Tensor | None:
        """[rules]: the scale of each rule's gap, where the rules differ in that."""
        return None

    def bare(self, logits: Tensor, parts: Collection[AnswerPart] = EVERY_PART, mask: Tensor | None = None) -> Answers:
        """The answers of `logits` [..., width] alone, each output at its likeliest. They may break rules."""
        answers = Answers(self.index.argmax(logits, 0))
        if "probabilities" in parts:
            answers.probabilities = self.index.log_probs(logits).exp()
        return answers

    def decode(
        self, logits: Tensor, given: BatchGivens, mask: Tensor | None, weights: Weights, parts: Collection[AnswerPart]
    ) -> Answers:
        """The teacher's answers for `logits` [..., width], with the same leading axes."""
        if self._has_nothing_to_apply:
            return self.bare(logits, parts, mask)
        teacher = self.teacher_rules.teacher(logits, given, mask, strength=self.strength, weights=weights)
        needs_repair = self.teacher_rules is not self.rules and sum(self.teacher_rules.hard) < sum(self.rules.hard)
        answers = Answers(exact=teacher.exact and not needs_repair)
        if "probabilities" in parts:
            answers.probabilities, answers.refusal = self.probabilities(teacher, logits, given, weights)
        if "assignments" in parts:
            mode = self._repaired_mode(teacher, logits, given) if needs_repair else teacher.mode
            answers.assignments = mode.reshape(*logits.shape[:-1], -1)
        return answers

    @property
    def _has_nothing_to_apply(self) -> bool:
        """Then the kernel need not even be loaded."""
        return self.calibrated and not self.rules.names

    def probabilities(
        self, teacher: Teacher, logits: Tensor, given: BatchGivens, weights: Weights
    ) -> tuple[Tensor, Intractable | None]:
        """As `marginals_or_nan`, for the teacher of `discrete` at these arguments."""
        if self.calibrated and self.discrete is not None and self.discrete.exact and logits.ndim == 2:
            return nearest_marginals(self.discrete, logits, given, self.strength, weights), None
        return marginals_or_nan(teacher, logits)

    def _repaired_mode(self, teacher: Teacher, logits: Tensor, given: BatchGivens) -> Tensor:
        """The teacher's mode. Where that breaks a hard rule, the valid answer nearest to the teacher's marginals."""
        try:
            return repaired(self.rules, teacher.mode, lambda: teacher.marginals, given)
        except Intractable:  # no marginals to be near to, but a best answer is never refused
            return self.rules.predict(logits, given, strength=self.strength)


def marginals_or_nan(teacher: Teacher, logits: Tensor) -> tuple[Tensor, Intractable | None]:
    """The teacher's marginals. If it refuses them, NaN and its reason: the best answers are still worth having."""
    try:
        return teacher.marginals, None
    except Intractable as refusal:
        return torch.full_like(logits, torch.nan), refusal


def left_to_repair(rules: Rules, teacher_rules: Rules) -> Sequence[str]:
    """The names of the hard rules that the teacher does not hold."""
    held = set(teacher_rules.names)
    return [name for name, hard in zip(rules.names, rules.hard, strict=True) if hard and name not in held]
