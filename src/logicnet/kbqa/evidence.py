"""What speaks for and against the routes that a new wording may ask for."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from logicnet.kbqa.english import Phrase
from logicnet.kbqa.settings import Route


class Evidence(NamedTuple):
    """Features of a phrase and each route of a shortlist. Every field is [routes].

    Attributes:
        spelled_fit: Minus the squared distance between the route's parts and those predicted from the words.
        encoded_fit: The same, predicted from the encoder's vectors.
        familiar_fit: `spelled_fit` if every word is familiar, and else 0.
        example_fit: The cosine between the phrase and the route's nearest example.
        foreign_fit: The same for the nearest question that is out of scope.
        total_cover: The sum of the content words' covers. A cover is the cosine to the nearest word of the route.
        least_cover: The smallest cover.
        uncovered: The sum of the covers' squared distances from 1.
        leftover: The most by which a word is nearer to another relation's cue than its cover.
        foreign_lead: The most by which a word is nearer to a foreign word than its cover.
        foreign_words: The number of words that only questions out of scope have.
        unsupported: Over the route's relations, the sum of 1 less the best cosine between a word and a cue for it.
        head_gap: 1 less the cosine between the noun that is asked for and those of the last move. 0 with no noun.
        length: The number of moves.
        surplus: The log of how many more content words there are than routes of this length have, or 0.
        shortage: The same for fewer.
        nested: 1 if the route is one move, and the phrase has a clause within it: "the films that".
        wrong_kind: 1 if the phrase asks "when", say, and no wording did for the route's last move.
        missed_detour: 1 if the phrase says "other" or "same", and the route never turns back.
        hinted_detour: 1 if a word such as "with" hints at a turn, and the route has none.
        unasked_detour: 1 if the route turns back, and no word hints at that.
        unfamiliar: The number of unfamiliar words.
        scope: The regression of questions with answers (1) against questions that are out of scope (-1).
        bias: 1.
    """

    spelled_fit: np.ndarray
    encoded_fit: np.ndarray
    familiar_fit: np.ndarray
    example_fit: np.ndarray
    foreign_fit: np.ndarray
    total_cover: np.ndarray
    least_cover: np.ndarray
    uncovered: np.ndarray
    leftover: np.ndarray
    foreign_lead: np.ndarray
    foreign_words: np.ndarray
    unsupported: np.ndarray
    head_gap: np.ndarray
    length: np.ndarray
    surplus: np.ndarray
    shortage: np.ndarray
    nested: np.ndarray
    wrong_kind: np.ndarray
    missed_detour: np.ndarray
    hinted_detour: np.ndarray
    unasked_detour: np.ndarray
    unfamiliar: np.ndarray
    scope: np.ndarray
    bias: np.ndarray

    def score(self, weights: Mapping[str, float]) -> np.ndarray:
        """A weighted sum of the fields."""
        return np.sum([weight * getattr(self, name) for name, weight in weights.items()], 0)


class PhraseReading(NamedTuple):
    """A phrase against a shortlist of routes. `cover` [routes, words] is over its content `words`."""

    phrase: Phrase
    routes: list[Route]
    evidence: Evidence
    words: list[str]
    unfamiliar: list[str]
    cover: np.ndarray
