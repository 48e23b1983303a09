"""The words of the training questions, the relations that each stands for, and how close other words are to them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from logicnet.kbqa.english import FUNCTION_WORDS, Phrase, content_words, head_word, stem
from logicnet.kbqa.sentence_encoder import SentenceEncoder, unit
from logicnet.kbqa.settings import Route
from logicnet.models.word_encoders import PADDING, WordTable, WordTableSettings

NEEDED_SHARE = 0.9  # of a word's wordings, which leaves room for a few wrong routes
MOST_PAIRED = 5  # of the commonest relations of a word
SYNONYM_COSINE = 0.7  # between word vectors


Meanings = dict[str, list[int]]  # relations, by word


def learn_meanings(taught: Iterable[tuple[Phrase, frozenset[int]]]) -> tuple[Meanings, Meanings]:
    """The `needs` and the `choices` of `ReaderSettings`, from phrases and the relations that they take."""
    uses: dict[str, Counter[frozenset[int]]] = defaultdict(Counter)
    words = set()
    heads = set()
    for phrase, relations in taught:
        words.update(content_words(phrase))
        heads.add(stem(head_word(phrase) or ""))
        for root in set(map(stem, content_words(phrase))):
            uses[root][relations] += 1
    needs = {word: _needed(uses[stem(word)]) for word in sorted(words)}
    # A noun such as "films" may come with only two relations by chance.
    choices = {word: _either(uses[stem(word)]) for word in needs if not needs[word] and stem(word) not in heads}
    return needs, {word: pair for word, pair in choices.items() if pair}


def _relation_counts(uses: Counter[frozenset[int]]) -> Counter[int]:
    return Counter(relation for relations in uses.elements() for relation in relations)


def _needed(uses: Counter[frozenset[int]]) -> list[int]:
    """The relations that nearly all of a word's uses take."""
    counts = _relation_counts(uses)
    return sorted(relation for relation in counts if counts[relation] >= NEEDED_SHARE * uses.total())


def _either(uses: Counter[frozenset[int]]) -> list[int]:
    """Two relations of which nearly all of a word's uses take one, if there are two."""
    common = [relation for relation, _ in _relation_counts(uses).most_common(MOST_PAIRED)]

    def covered(pair: tuple[int, int]) -> int:
        return sum(count for relations, count in uses.items() if not relations.isdisjoint(pair))

    best = max(combinations(common, 2), key=covered)
    if covered(best) < NEEDED_SHARE * uses.total():
        return []
    return sorted(best)


class WordMatch(NamedTuple):
    """How close each content word of a phrase is to each familiar word [words, familiar], and to any foreign one."""

    familiar: np.ndarray
    foreign: np.ndarray


class Lexicon:
    """Familiar words come from questions that have answers, and foreign words only from questions that have none.

    Args:
        needs: As in `ReaderSettings`.
        foreign: The foreign words.
        table: Word vectors, by which an unfamiliar word may stand for a familiar one.
        choices: As in `ReaderSettings`.
    """

    def __init__(
        self,
        needs: Meanings,
        foreign: Sequence[str] = (),
        table: WordTable | None = None,
        choices: Meanings | None = None,
    ) -> None:
        self.needs = {word: frozenset(relations) for word, relations in needs.items()}
        self.words = list(needs)
        self.foreign = list(foreign)
        self._choices = {word: frozenset(pair) for word, pair in (choices or {}).items()}
        self.is_cue = np.array([bool(self._meaning(word)) for word in self.words], bool)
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
        return self._meaning(self.familiar_form(word) or "")

    def _meaning(self, word: str) -> frozenset[int]:
        return self.needs.get(word) or self._choices.get(word, frozenset())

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
            self._allowed[relations] = np.array([self._suits(word, relations) for word in self.words], bool)
        return self._allowed[relations]

    def _suits(self, word: str, relations: frozenset[int]) -> bool:
        if word in self._choices:
            return not relations.isdisjoint(self._choices[word])
        return self.needs[word] <= relations

    def cues(self, relation: int) -> np.ndarray:
        """Which familiar words speak for a relation."""
        if relation not in self._cues:
            self._cues[relation] = np.array([relation in self._meaning(word) for word in self.words], bool)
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
