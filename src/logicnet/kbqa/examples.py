"""Questions tied to a graph, and batches of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from logicnet._words import split_words
from logicnet.kbqa.frontier import EntityRows
from logicnet.kbqa.graph import KnowledgeGraph
from logicnet.kbqa.linking import Splitter, link
from logicnet.kbqa.names import EntityIndex, LinkFailure
from logicnet.kbqa.network import QuestionBatch
from logicnet.kbqa.readers.questions import Question
from logicnet.kbqa.wording import Wording
from logicnet.models.word_encoders import WordEncoder


@dataclass(frozen=True, eq=False)
class LinkedQuestion:
    """A question's words, topic entities and answers.

    Attributes:
        named: The topics again, by the name that stands for them, in the question's order.
        absent: How many of its answers the graph lacks.
    """

    question: Question
    words: list[str]
    topics: np.ndarray
    named: list[np.ndarray]
    answers: np.ndarray
    absent: int

    @classmethod
    def attempt(
        cls, question: Question, names: EntityIndex, wording: Wording, split: Splitter = split_words
    ) -> "LinkedQuestion | LinkFailure":
        """The linked question, or why its topic could not be found."""
        try:
            linked = link(names, question, wording, split)
        except LinkFailure as failure:
            return failure.with_traceback(None)  # which would keep the frames of every failure in memory
        meanings = [names.find(answer) for answer in set(question.answers)]
        answers = np.array(sorted({entity for entities in meanings for entity in entities}), np.int64)
        return cls(question, linked.words, linked.topics, linked.named, answers, meanings.count(()))


class QuestionBatcher:
    """Makes batches for one encoder, and prepares each distinct wording once."""

    def __init__(self, graph: KnowledgeGraph, encoder: WordEncoder) -> None:
        self.graph = graph
        self.encoder = encoder
        self._prepared: dict[tuple[str, ...], Any] = {}

    def __call__(self, examples: Sequence[LinkedQuestion]) -> QuestionBatch:
        texts = [tuple(example.words) for example in examples]
        for text in texts:
            if text not in self._prepared:
                self._prepared[text] = self.encoder.prepare(text)
        return QuestionBatch(
            words=[self._prepared[text] for text in texts],
            lengths=torch.tensor([len(text) for text in texts]),
            topics=EntityRows.of(self.graph, [example.topics for example in examples]),
            answers=EntityRows.of(self.graph, [example.answers for example in examples]),
        )
