"""From one batch's logits to tags, for a network that was trained with transitions."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

from torch import Tensor

from logicnet.automl.decoding import EVERY_PART, AnswerPart, Answers, Decoder
from logicnet.crf.module import CRF
from logicnet.models.dataset import BatchGivens
from logicnet.rules import Rules
from logicnet.tensors.rule_weights import Weights
from logicnet.training.loop import seeded


class ChainDecoder(Decoder):
    """Decodes with a `CRF`, which holds the teacher's rules."""

    def __init__(self, rules: Rules, crf: CRF, strength: float) -> None:
        super().__init__(rules, crf.rules, strength)
        self.crf = crf

    @cached_property
    def _without_rules(self) -> CRF:
        with seeded(0):  # its own scores are dropped, and drawing them should not move the random state
            crf = CRF(self.rules.width)
        for name, scores in self.crf.named_parameters():
            setattr(crf, name, scores)
        return crf

    def bare(self, logits: Tensor, parts: Collection[AnswerPart] = EVERY_PART, mask: Tensor | None = None) -> Answers:
        """The answers of the logits and the transitions, so that whatever `decode` changes is due to a rule."""
        return _answers(self._without_rules, logits, mask, parts)

    def decode(
        self, logits: Tensor, given: BatchGivens, mask: Tensor | None, weights: Weights, parts: Collection[AnswerPart]
    ) -> Answers:
        return _answers(self.crf, logits, mask, parts, given=given, strength=self.strength, weights=weights)


def _answers(crf: CRF, logits: Tensor, mask: Tensor | None, parts: Collection[AnswerPart], **options: Any) -> Answers:
    answers = Answers()
    if "probabilities" in parts:
        answers.probabilities = crf.teacher(logits, mask, **options).marginals
    if "assignments" in parts:
        answers.assignments = crf.predict(logits, mask, **options)[..., None]
    return answers
