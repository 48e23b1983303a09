"""Decoding under rules about numbers or probabilities.

The teacher picks the labels and classes, and `project` then moves the numbers.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from logicnet.automl.decoding import EVERY_PART, AnswerPart, Answers, CircuitArrays, Decoder
from logicnet.errors import InputError, Message, Option, Row, RuleError, Unsatisfiable
from logicnet.language.ast import Document, without_probabilities
from logicnet.language.ir import CONTINUOUS
from logicnet.models.dataset import BatchGivens
from logicnet.models.targets import output_mask
from logicnet.rules import Rules
from logicnet.teachers.exact import Teacher
from logicnet.tensors.plain import UNKNOWN
from logicnet.tensors.rule_weights import Weights

CANDIDATES = 64  # label sets to try in turn, where the likeliest leaves no room for the numbers


class NumericDecoder(Decoder):
    """A `Decoder` for tables whose rules read number outputs or probabilities.

    Attributes:
        is_number: [outputs].
        number_columns: [width]: the logit columns that hold numbers.
        scale: [width]: the unit in which each column moves, which for a number is its `spread`, or else 1.
    """

    def __init__(
        self,
        rules: Rules,
        teacher_rules: Rules,
        strength: float,
        spread: Sequence[float],
        circuit: CircuitArrays | None,
        calibrated: bool,
    ) -> None:
        if rules.layout.sequence:
            raise InputError("The commands take rules about numbers or probabilities only for tables, with no [*].")
        super().__init__(rules, teacher_rules, strength, calibrated)
        self.is_number = output_mask(rules.layout, "number")
        self.number_columns = self.index.spread(self.is_number)
        self.scale = torch.ones(rules.width, dtype=torch.float64)
        if spread:
            self.scale[self.number_columns] = self.scale.new_tensor(spread)
        if self.is_number.all():
            self.discrete = None
        elif circuit:
            self.discrete = Rules(_discrete_part(teacher_rules), compiled=circuit, **teacher_rules.options)
        else:
            self.discrete = _discrete_rules(teacher_rules, **teacher_rules.options)

    def discrete_logits(self, logits: Tensor) -> Tensor:
        return logits[..., ~self.number_columns]

    def require_usable(self) -> None:
        if not self.is_number.any() or not self.rules.names:
            return
        try:
            self.rules.projector.system(1, True)
        except Unsatisfiable:
            raise
        except RuleError as error:
            hint = Message('Give it a weight, as in "@ 1:", so that ', Option("method", "dl2"), " can teach it.")
            raise RuleError(error.cause, hint=hint, rules=error.rules) from None

    def rule_units(self) -> Tensor:
        """For each rule of the teacher, the largest spread among the numbers that it reads; 1 if it reads none."""
        largest: dict[int, float] = {}
        scale = self.scale.tolist()
        for rule, column in self.teacher_rules.checker.reads:
            largest[rule] = max(largest.get(rule, 0), scale[column])
        return torch.tensor([largest.get(rule, 1.0) for rule in range(len(self.teacher_rules.hard))])

    def bare(self, logits: Tensor, parts: Collection[AnswerPart] = EVERY_PART, mask: Tensor | None = None) -> Answers:
        assignments = self.index.argmax(logits, 0).double()
        assignments[:, self.is_number] = logits[:, self.number_columns].double()
        return Answers(assignments, self.rules.probabilities(logits.double()))

    def decode(
        self, logits: Tensor, given: BatchGivens, mask: Tensor | None, weights: Weights, parts: Collection[AnswerPart]
    ) -> Answers:
        answers = self.bare(logits)
        if self._has_nothing_to_apply:
            return answers
        teacher = None
        if self.discrete is not None:
            scores = self.discrete_logits(logits)
            teacher = self.discrete.teacher(scores, given, strength=self.strength, weights=weights)
            answers.exact = teacher.exact
            answers.assignments[:, ~self.is_number] = teacher.mode.reshape(len(logits), -1).double()
            if "probabilities" in parts:
                marginals, answers.refusal = self.probabilities(teacher, scores, given, weights)
                answers.probabilities[:, ~self.number_columns] = marginals.double()
        if self.is_number.any():
            answers.assignments = self._with_valid_numbers(answers.assignments, given, teacher)
            answers.probabilities[:, self.number_columns] = answers.assignments[:, self.is_number]
        return answers

    def _with_valid_numbers(self, assignments: Tensor, given: BatchGivens, teacher: Teacher | None) -> Tensor:
        """Project the numbers. In a row whose labels leave them no room, take the next likeliest labels that do."""
        try:
            return self._projected(assignments, given)
        except Unsatisfiable:
            if teacher is None or self.rules.layout.of_kind("link"):
                raise
        rows = len(assignments)
        candidates = teacher.topk(CANDIDATES).assignments.reshape(CANDIDATES, rows, -1)
        for row in range(rows):
            own_given = {name: value[row, None] for name, value in given.items()}
            try:
                assignments[row] = self._first_that_fits(assignments[row], candidates[:, row], own_given)
            except Unsatisfiable as error:
                raise error.at(Row(row)) from None
        return assignments

    def _first_that_fits(self, assignment: Tensor, candidates: Tensor, given: BatchGivens) -> Tensor:
        """One row's answer, from its `candidates` [k, labels and classes], which are -100 once there are no more."""
        candidates = candidates[(candidates != UNKNOWN).all(1)]
        trials = [assignment.masked_scatter(~self.is_number, labels.double())[None] for labels in candidates]
        for trial in trials[:-1]:
            try:
                return self._projected(trial, given)[0]
            except Unsatisfiable:
                continue
        return self._projected(trials[-1], given)[0]

    def _projected(self, assignments: Tensor, given: BatchGivens) -> Tensor:
        values = torch.where(self.number_columns, self.index.spread(assignments), self.index.one_hot(assignments))
        moved = self.teacher_rules.project(values, given, scale=self.scale, numbers_only=True)
        return assignments.masked_scatter(self.is_number.expand_as(assignments), moved[:, self.number_columns])


def rules_about_numbers(rules: Rules) -> set[int]:
    """The indices of the rules that read a number output."""
    return {rule for rule, _ in rules.checker.reads}


# Equal rules may differ in their options, so those are part of the cache's key.
@lru_cache(maxsize=16)
def _discrete_rules(rules: Rules, **options: Any) -> Rules:
    return Rules(_discrete_part(rules), **options)


def _discrete_part(rules: Rules) -> Document:
    """The labels and classes, with the rules that a teacher can hold about them alone."""
    about_probabilities = {grounding.rule for grounding in rules.groundings if grounding.node.uses & CONTINUOUS}
    about_something = {grounding.rule for grounding in rules.groundings if grounding.node.uses}
    kept = []
    for index in sorted(about_something - rules_about_numbers(rules)):
        rule = rules.document.rules[index]
        # A soft rule about probabilities acts only in training, and a hard one binds the answer too.
        if rule.weight is None or index not in about_probabilities:
            kept.append(replace(rule, body=without_probabilities(rule.body), name=rule.title))
    declarations = tuple(declared for declared in rules.document.declarations if declared.kind != "number")
    return Document(declarations, tuple(dict.fromkeys(kept)))
