"""How the examples of a reader put their routes, and the words of a new phrase that a route would leave out."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from logicnet.kbqa import english
from logicnet.kbqa.english import TOPIC, Phrase, content_words
from logicnet.kbqa.evidence import PhraseReading
from logicnet.kbqa.graph import relation_of
from logicnet.kbqa.lexicon import Lexicon
from logicnet.kbqa.settings import Route

CLOSE = 0.3  # a cosine, below which an unfamiliar word has nothing to do with a route
CLOSE_FOR_A_CATEGORY = 0.6  # the same for a word that names a category, and so is more likely a constraint


class Usage:
    """What the examples show of each route, of each last move and of each length of route.

    Attributes:
        rows: For each route, the positions of its examples.
    """

    def __init__(self, examples: Sequence[tuple[Phrase, Route]], lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        self.rows: dict[Route, list[int]] = {}
        self._words: dict[Route, set[str]] = defaultdict(set)
        self._contents: set[tuple[frozenset[str], Route]] = set()
        self._kinds: set[tuple[int, str | None]] = set()
        self._heads: dict[int, set[str]] = defaultdict(set)
        sizes = defaultdict(list)
        for row, (phrase, route) in enumerate(examples):
            words = content_words(phrase)
            self.rows.setdefault(route, []).append(row)
            self._words[route].update(phrase)
            self._contents.add((frozenset(map(english.stem, words)), route))
            self._kinds.add((route.moves[-1], english.question_kind(phrase)))
            if head := english.head_word(phrase):
                self._heads[route.moves[-1]].add(head)
            sizes[len(route.moves)].append(len(words))
        self._sizes = {length: float(np.mean(some)) for length, some in sizes.items()}
        self._head_masks: dict[int, np.ndarray] = {}

    def usual_size(self, route: Route) -> float:
        """The mean number of content words for a route of this length."""
        return self._sizes.get(len(route.moves), len(route.moves))

    def is_wrong_kind(self, phrase: Phrase, route: Route) -> bool:
        """Whether a phrase asks for another sort of answer than the route's last move gives."""
        move = route.moves[-1]
        if english.asks_for_a_thing(phrase):
            return (move, "who") in self._kinds or (move, "when") in self._kinds
        kind = english.question_kind(phrase)
        return kind is not None and (move, kind) not in self._kinds

    def is_impossible_kind(self, phrase: Phrase, route: Route) -> bool:
        """Whether no entity that the route ends at could be the answer: it is no reason, no "yes", or no date."""
        if not self.is_wrong_kind(phrase, route):
            return False
        kind = english.question_kind(phrase)
        move = route.moves[-1]
        if kind == "when":
            return (move, "who") in self._kinds or (move, "where") in self._kinds
        return kind in ("why", "whether") or (kind in ("who", "where") and (move, "when") in self._kinds)

    def shares_preposition(self, phrase: Phrase, route: Route) -> bool:
        """Whether a phrase has a preposition that some example of the route has."""
        return not english.PREPOSITIONS.intersection(phrase).isdisjoint(self._words.get(route, ()))

    def heads(self, route: Route) -> np.ndarray:
        """Which familiar words name the answers of a route's last move. With none, the cues for its relation do."""
        move = route.moves[-1]
        if move not in self._head_masks:
            heads = self._heads[move]
            mask = np.array([word in heads for word in self.lexicon.words], bool)
            self._head_masks[move] = mask if heads else self.lexicon.cues(relation_of(move))
        return self._head_masks[move]

    def dropped_word(
        self, reading: PhraseReading, position: int, categories: Sequence[str], has_encoder: bool
    ) -> str | None:
        """A word that asks for more than one route of the shortlist does. `categories` are words such as "westerns"."""
        route = reading.routes[position]
        phrase = reading.phrase
        suspects = english.qualifiers(phrase)
        if len(route.moves) == 1:
            suspects += [word for word in phrase if word in english.DETOURS]
        suspects += self._repeated_cues(reading.words, route)
        if self._joins_relations(phrase):
            suspects.append("and")
        for word in suspects:
            if word not in self._words.get(route, ()) or phrase.count(word) > 1:
                return word
        for word, cover in zip(reading.words, reading.cover[position], strict=True):
            if word not in reading.unfamiliar:
                if not has_encoder and not cover:
                    return word
                continue
            if cover >= (CLOSE_FOR_A_CATEGORY if word in categories else CLOSE):
                continue
            if not has_encoder and _may_narrow(word, phrase):  # nothing can tell a synonym from a constraint
                return word
            if word in categories and word == english.head_word(phrase):
                return word
            if self._is_whole_without_new_words(reading, route) and self._modifies(word, reading):
                return word
        return None

    def _repeated_cues(self, words: Sequence[str], route: Route) -> list[str]:
        """The words that stand more often than the route takes their relation: "the mentor of the mentor of"."""
        repeated = []
        for word, count in Counter(words).items():
            needed = self.lexicon.needs.get(word)
            if count > 1 and needed and count > sum(relation_of(move) in needed for move in route.moves):
                repeated.append(word)
        return repeated

    def _joins_relations(self, phrase: Phrase) -> bool:
        """Whether "and" stands between words for different relations: "wrote and directed"."""
        for before, word, after in zip(phrase, phrase[1:], phrase[2:], strict=False):
            if word == "and":
                first, second = map(self.lexicon.relations_of, (before, after))
                if first and second and first.isdisjoint(second):
                    return True
        return False

    def _is_whole_without_new_words(self, reading: PhraseReading, route: Route) -> bool:
        rest = frozenset(english.stem(word) for word in reading.words if word not in reading.unfamiliar)
        return (rest, route) in self._contents

    def _modifies(self, word: str, reading: PhraseReading) -> bool:
        """Whether an unfamiliar word changes a question: "scary films", "in winter", "wrote the music"."""
        if word in english.EMPHASES:
            return False
        if self.lexicon.is_foreign(word) and reading.evidence.scope[0] <= 0:  # "work" is often foreign, and harmless
            return True
        position = reading.phrase.index(word)
        before = reading.phrase[:position]
        after = reading.phrase[position + 1 :]
        if after and after[0] not in english.FUNCTION_WORDS and after[0] not in reading.unfamiliar:
            return before[-1:] != ("who",)  # which a verb follows
        if TOPIC not in before:
            return False
        since_topic = before[len(before) - before[::-1].index(TOPIC) :]
        is_adverb = not since_topic and any(map(self.lexicon.relations_of, before[-2:]))  # "who bought it online?"
        is_added = is_adverb or not english.PREPOSITIONS.isdisjoint(since_topic)
        return is_added and set(content_words(after)) <= set(reading.unfamiliar)


def _may_narrow(word: str, phrase: Phrase) -> bool:
    """False for a word that only stresses a noun, or that says what the named entity is: "the artwork X"."""
    triples = zip(phrase, phrase[1:], phrase[2:], strict=False)
    return word not in english.EMPHASES and ("the", word, TOPIC) not in triples
