"""Questions tied to a graph, and batches of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from logicnet.kbqa.frontier import Rows
from logicnet.kbqa.graph import Graph
from logicnet.kbqa.names import Missing, Names, Wording
from logicnet.kbqa.network import Batch
from logicnet.kbqa.readers.questions import Question
from logicnet.models.word_encoders import WordEncoder


@dataclass(frozen=True, eq=False)
class Example:
    """A question's words, topic entities and answers. `absent` counts its answers that the graph lacks."""

    question: Question
    words: list[str]
    topics: np.ndarray
    answers: np.ndarray
    absent: int

    @classmethod
    def attempt(cls, question: Question, names: Names, wording: Wording) -> "Example | Missing":
        """The example, or why its topic could not be found."""
        try:
            words, topics = names.link(question, wording)
        except Missing as error:
            return error.with_traceback(None)
        found = [names.find(answer) for answer in set(question.answers)]
        answers = np.array(sorted({entity for entities in found for entity in entities}), np.int64)
        return cls(question, words, topics, answers, found.count(()))


class Batcher:
    """Makes batches for one encoder, and prepares each distinct wording once."""

    def __init__(self, graph: Graph, encoder: WordEncoder) -> None:
        self.graph, self.encoder = graph, encoder
        self._prepared: dict[tuple[str, ...], Any] = {}

    def __call__(self, examples: Sequence[Example]) -> Batch:
        texts = [tuple(example.words) for example in examples]
        self._prepared.update({text: self.encoder.prepare(text) for text in texts if text not in self._prepared})
        return Batch(
            [self._prepared[text] for text in texts],
            torch.tensor([len(text) for text in texts]),
            Rows.of(self.graph, [example.topics for example in examples]),
            Rows.of(self.graph, [example.answers for example in examples]),
        )
