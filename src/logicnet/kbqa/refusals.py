"""Why a question gets no answer: the checks that rule a route out, and the words for each reason."""

from collections.abc import Iterable, Sequence

from logicnet.errors import listing
from logicnet.kbqa import english
from logicnet.kbqa.english import TOPIC
from logicnet.kbqa.evidence import PhraseReading
from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.names import EntityIndex
from logicnet.kbqa.reader import QuestionReader
from logicnet.kbqa.routes import LEAST_PLAUSIBLE, RouteNames, Walk, Walker

LEAST_SUPPORT = 0.15  # the mean cosine between a route's relations and the words that come nearest to them
CATEGORY_SHARE = 0.005  # of the entities that have a relation

MISSING = "missing fact"
OUT_OF_SCOPE = "out of scope"
NOT_UNDERSTOOD = "not understood"
NOTHING_ASKED = f"{NOT_UNDERSTOOD}: no word says which relation is asked for."


def _foreign(word: str) -> str:
    return f'{OUT_OF_SCOPE}: nothing like "{word}" is asked for in this way by a training question.'


class Refusals:
    """Gives reasons for one reader and one graph. A `position` is that of a route in a reading's shortlist."""

    def __init__(self, reader: QuestionReader, names: EntityIndex, walker: Walker) -> None:
        self.reader = reader
        self.names = names
        self.walker = walker
        self.route_names = RouteNames(names.graph)

    def missing(self, walk: Walk) -> str:
        """Where a walk with no ends stopped."""
        dead_end = walk.dead_end()
        if dead_end is None:
            return f"{MISSING}: nothing meets every condition."
        entities, move = dead_end
        sources = listing(self._shown(entities.tolist()), most=3)
        beyond = " but back to the topic" if len(self.names.graph.follow(entities, move)) else ""
        return f"{MISSING}: {self.route_names.step(move)} leads nowhere from {sources}{beyond}."

    def missing_or_misread(self, walk: Walk) -> str:
        """The same, unless nothing like the topics has the route's first relations. Another route was then meant."""
        if self.walker.plausibility(walk.route, [stages[0] for stages in walk.branches]) >= LEAST_PLAUSIBLE:
            return self.missing(walk)
        route = self.route_names.spell(walk.route)
        return f"{NOT_UNDERSTOOD}: the nearest route, {route}, is for another kind of entity."

    def no_route(self, example: LinkedQuestion) -> str:
        """The reason for a question with a number of topics that no route has."""
        if not self.reader.routes:
            return f"{NOT_UNDERSTOOD}: no training question had this wording."
        names = listing(self._shown(entities[0] for entities in example.named))
        return (
            f"{NOT_UNDERSTOOD}: the question names {names}, and no training question or template names "
            f"that many entities ({len(example.named)})."
        )

    def _shown(self, entities: Iterable[int]) -> list[str]:
        graph = self.names.graph
        return [graph.first_labels.get(graph.entities[entity], graph.entities[entity]) for entity in entities]

    def dropped_part(self, example: LinkedQuestion, reading: PhraseReading, position: int) -> str | None:
        """The reason to refuse, if the likeliest route would leave a part of the question out."""
        if self.reader.usage.is_impossible_kind(reading.phrase, reading.routes[position]):
            return f'{OUT_OF_SCOPE}: no training question asks "{english.question_kind(reading.phrase)}" about this.'
        if doubt := self._unsupported(reading, position):
            return doubt
        word = None
        if any(word.islower() for word in example.words if word != TOPIC):  # so capitals mean something
            capitalised = [word.lower() for word in example.words[1:] if word[0].isupper()]
            word = next((word for word in capitalised if word in reading.unfamiliar), None)
        if word is None:
            categories = [word for word in reading.unfamiliar if self._names_a_category(word)]
            word = self.reader.usage.dropped_word(reading, position, categories, self.reader.encoder is not None)
        if word is None:
            return None
        if self.reader.lexicon.is_foreign(word) and word not in english.QUALIFIERS:
            return _foreign(word)
        route = self.route_names.spell(reading.routes[position])
        return f'{NOT_UNDERSTOOD}: the nearest route, {route}, would leave out "{word}".'

    def _unsupported(self, reading: PhraseReading, position: int) -> str | None:
        """The reason to refuse, if no word speaks for a route and it would be chosen only for want of another."""
        route = reading.routes[position]
        if 1 - reading.evidence.unsupported[position] / len(route.relations) >= LEAST_SUPPORT:
            return None
        if reading.unfamiliar:
            return self._strange(reading.unfamiliar[0], reading)
        # In "what has X been in?", a preposition is all that there is to go by.
        has_hint = english.question_kind(reading.phrase) or self.reader.usage.shares_preposition(reading.phrase, route)
        if (reading.words or has_hint) and route in self.reader.asked:
            return None
        return NOTHING_ASKED

    def _names_a_category(self, word: str) -> bool:
        """A large graph has an entity for nearly any word, but only one that many facts share makes a constraint."""
        entities = [entity for spelling in english.singulars(word) for entity in self.names.find(spelling)]
        return any(self.walker.largest_share(entity) >= CATEGORY_SHARE for entity in entities)

    def doubt(
        self, reading: PhraseReading, walks: Sequence[Walk], position: int, chance: float, in_scope: float, whole: float
    ) -> str:
        """Why a question is too unlikely to have been read rightly: the weakest of its three chances."""
        spell = self.route_names.spell
        if chance < min(in_scope, whole) and len(walks) > 1:
            return f"{NOT_UNDERSTOOD}: it could ask for {spell(walks[0].route)} or for {spell(walks[1].route)}."
        if whole < in_scope:
            return f"{NOT_UNDERSTOOD}: the nearest route, {spell(walks[0].route)}, does not seem to be what it asks."
        if not reading.words:
            return NOTHING_ASKED
        return self._strange(reading.words[int(reading.cover[position].argmin())], reading)

    def _strange(self, word: str, reading: PhraseReading) -> str:
        """The reason for a word that fits no route. Without an encoder, a new word may be a mere synonym."""
        is_only_new = self.reader.encoder is None and not self.reader.lexicon.is_foreign(word)
        if is_only_new and word in reading.unfamiliar:
            return f'{NOT_UNDERSTOOD}: no training question has the word "{word}".'
        return _foreign(word)
