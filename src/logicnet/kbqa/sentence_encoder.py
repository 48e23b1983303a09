"""A frozen Hugging Face encoder that reads each distinct phrase once."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from logicnet.kbqa.english import FUNCTION_WORDS, TOPIC, Phrase
from logicnet.models.word_encoders import PretrainedEncoder

BATCH_SIZE = 64
NAME = "X"  # read in place of a name, whose own meaning would distract from what is asked


def unit(vectors: np.ndarray) -> np.ndarray:
    """Vectors of length 1 along the last axis. Zeros stay so."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


class SentenceEncoder:
    """Vectors for words and phrases, kept until `forget`."""

    def __init__(self, network: PretrainedEncoder) -> None:
        self.network = network.eval()
        self._vectors: dict[Phrase, np.ndarray] = {}

    def forget(self) -> None:
        """Empty the cache."""
        self._vectors.clear()

    def in_context(self, phrases: Sequence[Phrase]) -> list[np.ndarray]:
        """For each phrase, a vector for each word: [words, width]."""
        new = sorted(
            {phrase for phrase in phrases if phrase not in self._vectors}, key=lambda phrase: (len(phrase), phrase)
        )
        for start in range(0, len(new), BATCH_SIZE):
            batch = new[start : start + BATCH_SIZE]
            texts = [[NAME if word == TOPIC else word for word in phrase] for phrase in batch]
            with torch.no_grad():
                vectors = self.network([self.network.prepare(text) for text in texts]).numpy()
            for phrase, rows in zip(batch, vectors, strict=True):
                self._vectors[phrase] = rows[: len(phrase)].copy()
        return [self._vectors[phrase] for phrase in phrases]

    def alone(self, words: Iterable[str]) -> np.ndarray:
        """Each word's vector when it stands by itself: [words, width]."""
        vectors = self.in_context([(word,) for word in words])
        return np.array(vectors, np.float32).reshape(len(vectors), self.network.width)

    def sentences(self, phrases: Sequence[Phrase]) -> np.ndarray:
        """The usual sentence embeddings: [phrases, width]."""
        return unit(np.array([vectors.mean(0) for vectors in self.in_context(phrases)]))

    def views(self, phrases: Sequence[Phrase]) -> np.ndarray:
        """Three weighted means of each phrase's words, side by side: [phrases, 3 * width].

        One mean would lose the order of the relations. The opening words tell the kind of answer, the first content
        words tend to name the last relation, and the words around the topic name the first.
        """
        rows = []
        for phrase, vectors in zip(phrases, self.in_context(phrases), strict=True):
            positions = np.arange(len(phrase))
            is_content = np.array([word not in FUNCTION_WORDS for word in phrase]) + 0.01
            opening = positions < 2
            early_content = is_content * 0.6 ** np.cumsum(is_content)
            near_topic = 0.7 ** np.abs(positions - phrase.index(TOPIC))
            rows.append(unit(np.stack([opening, early_content, near_topic]) @ vectors).ravel())
        return np.array(rows, np.float32)
