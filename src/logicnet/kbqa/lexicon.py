"""The words of the training questions, the relations that each stands for, and how close other words are to them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from logicnet.kbqa.english import FUNCTION_WORDS, Phrase, content_words, stem
from logicnet.kbqa.sentence_encoder import SentenceEncoder, unit
from logicnet.kbqa.settings import Route
from logicnet.models.word_encoders import PADDING, WordTable, WordTableSettings

NEEDED_SHARE = 0.9  # of a word's wordings, which leaves room for a few wrong routes
SYNONYM_COSINE = 0.7  # between word vectors


def learn_needs(taught: Iterable[tuple[Phrase, frozenset[int]]]) -> dict[str, list[int]]:
    """For each content word, the relations that nearly all of its wordings take. A word such as "film" needs none."""
    uses: Counter[str] = Counter()
    relation_uses: dict[str, Counter[int]] = defaultdict(Counter)
    words = set()
    for phrase, relations in taught:
        words.update(content_words(phrase))
        for root in set(map(stem, content_words(phrase))):
            uses[root] += 1
            relation_uses[root].update(relations)
    needs = {}
    for word in sorted(words):
        counts = relation_uses[stem(word)]
        needs[word] = sorted(relation for relation in counts if counts[relation] >= NEEDED_SHARE * uses[stem(word)])
    return needs


class WordMatch(NamedTuple):
    """How close each content word of a phrase is to each familiar word [words, familiar], and to any foreign one."""

    familiar: np.ndarray
    foreign: np.ndarray


class Lexicon:
    """Familiar words come from questions that have answers, and foreign words only from questions that have none.

    Args:
        needs: What `learn_needs` gave.
        foreign: The foreign words.
        table: Word vectors, by which an unfamiliar word may stand for a familiar one.
    """

    def __init__(self, needs: Mapping[str, Sequence[int]], foreign: Sequence[str], table: WordTable | None) -> None:
        self.needs = {word: frozenset(relations) for word, relations in needs.items()}
        self.words = list(needs)
        self.foreign = list(foreign)
        self.is_cue = np.array([bool(relations) for relations in needs.values()], bool)
        self._table = table
        self._by_stem = {stem(word): word for word in reversed(self.words)}
        self._stems = np.array([stem(word) for word in self.words], str)
        self._foreign_stems = set(map(stem, foreign))
        self._allowed: dict[frozenset[int], np.ndarray] = {}
        self._cues: dict[int, np.ndarray] = {}

    def familiar_form(self, word: str) -> str | None:
        """The familiar word that this one is, or is a form of."""
        if word in self.needs:
            return word
        return self._by_stem.get(stem(word))

    def relations_of(self, word: str) -> frozenset[int]:
        """The relations that a word stands for, in any of its forms. An unfamiliar word stands for none."""
        return self.needs.get(self.familiar_form(word) or "", frozenset())

    def is_foreign(self, word: str) -> bool:
        """Whether this is a foreign word, or a form of one."""
        return stem(word) in self._foreign_stems

    def synonym(self, word: str) -> str:
        """The word itself, unless it is unfamiliar and its vector is near a trained word's and no foreign one's."""
        table = self._table
        if table is None or word not in table.ids or word in FUNCTION_WORDS or self.familiar_form(word):
            return word
        assert isinstance(table.settings, WordTableSettings)
        trained = [other for other in table.settings.learned if other.isalpha()]
        rows = [table.ids.get(other, PADDING) for other in (word, *trained, *self.foreign)]
        vectors = unit(table.start[rows].numpy())
        cosines = vectors[1:] @ vectors[0]
        nearest = int(cosines.argmax())
        if nearest < len(trained) and cosines[nearest] >= SYNONYM_COSINE:
            return trained[nearest]
        return word

    def allowed(self, route: Route) -> np.ndarray:
        """Which familiar words a question for this route may use."""
        relations = route.relations
        if relations not in self._allowed:
            self._allowed[relations] = np.array([needed <= relations for needed in self.needs.values()], bool)
        return self._allowed[relations]

    def cues(self, relation: int) -> np.ndarray:
        """Which familiar words speak for a relation."""
        if relation not in self._cues:
            self._cues[relation] = np.array([relation in needed for needed in self.needs.values()], bool)
        return self._cues[relation]

    def spelled_match(self, words: Sequence[str]) -> WordMatch:
        """1 between forms of one word, and else 0."""
        stems = np.array([stem(self.familiar_form(word) or word) for word in words], str)
        foreign = np.array([self.is_foreign(word) for word in words], np.float32)
        return WordMatch((stems[:, None] == self._stems).astype(np.float32), foreign)


def word_vectors(encoder: SentenceEncoder, words: Sequence[str], phrases: Sequence[Phrase]) -> np.ndarray:
    """For each word, its vector alone and its mean vector in `phrases`: [words, 2, width]."""
    positions = {word: position for position, word in enumerate(words)}
    totals = np.zeros((len(words), encoder.network.width), np.float32)
    counts = np.zeros((len(words), 1), np.float32)
    for phrase, vectors in zip(phrases, encoder.in_context(phrases), strict=True):
        for word, vector in zip(phrase, vectors, strict=True):
            if word in positions:
                totals[positions[word]] += vector
                counts[positions[word]] += 1
    alone = encoder.alone(words)
    return np.stack([alone, np.where(counts > 0, totals / counts.clip(1), alone)], 1)


def comparable(vectors: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """`word_vectors` as [words, 2 * width], so that a dot product is the mean of two cosines.

    An encoder's vectors share a large part, which would make all words look alike, so their `centre` is taken off.
    """
    return unit(vectors - centre).reshape(len(vectors), centre.size) / np.sqrt(np.float32(2))
