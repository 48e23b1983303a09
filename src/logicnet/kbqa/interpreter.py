"""From the network's ranking to an answer with a confidence, or to the reason why there is none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from logicnet.errors import listing
from logicnet.kbqa import english
from logicnet.kbqa.english import TOPIC, Phrase
from logicnet.kbqa.evidence import Reading
from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.names import EntityIndex
from logicnet.kbqa.reader import QuestionReader
from logicnet.kbqa.reasoning import BATCH_SIZE, Reasoning, count_answers
from logicnet.kbqa.routes import Edge, RouteNames, Walk, Walker, route_of
from logicnet.kbqa.settings import Route, RouteRecord

EMPTY_ODDS = 0.15  # that someone asks for a plausible fact that the graph lacks, against one that it has
LEAST_PLAUSIBLE = 0.003
NETWORK_BONUS = 2.0  # to the logit of the network's own route, if it knows every word
UNTRAINED_PENALTY = 3.0  # from the logit of a route that no training question took
LOGIT_RANGE = 6.0  # a route further below the best one is not walked
LEAST_SUPPORT = 0.15  # the mean cosine between a route's relations and the words that come nearest to them
CATEGORY_SHARE = 0.005  # of the entities that have a relation
MOST_ORDERS = 6  # in which the names of a question are tried on a route's branches

MISSING = "missing fact"
OUT_OF_SCOPE = "out of scope"
NOT_UNDERSTOOD = "not understood"
NOTHING_ASKED = f"{NOT_UNDERSTOOD}: no word says which relation is asked for."


@dataclass(frozen=True)
class Outcome:
    """The entities that a question was answered with, best first, or the `reason` why there are none.

    Attributes:
        entities: The answers, and after them whatever else the network reached.
        count: How many of them are answers.
        edges: From the topics to the first answer.
        understood: The chance that the question was read rightly, before calibration.
        confidence: The calibrated chance that the first answer is right.
        has_new_words: Whether any word was unfamiliar. None for a wording that training had.
    """

    entities: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0))
    count: int = 0
    edges: Sequence[Edge] = ()
    route: Route | None = None
    understood: float = 0.0
    confidence: float = 0.0
    reason: str | None = None
    has_new_words: bool | None = None


class Candidates(NamedTuple):
    """Routes as they run from a question's topics, with their probabilities, likeliest first."""

    walks: list[Walk]
    chances: np.ndarray
    positions: list[int]  # of each in the list that it was chosen from


def phrase_of(example: LinkedQuestion) -> Phrase:
    """A question's phrase. Topics that its text does not name stand first."""
    phrase = english.phrase_of(example.words)
    return (TOPIC,) * (len(example.named) - phrase.count(TOPIC)) + phrase


def network_edges(reasoning: Reasoning) -> list[Edge]:
    """The edges that the network took to its best answer."""
    return [(edge.source, edge.move, edge.target) for edge in reasoning.path()]


def network_outcome(reasoning: Reasoning, cutoff: float, reliability: float) -> Outcome:
    """The network's own answers, with no check that they are what was asked for."""
    entities, scores = reasoning.ranked()
    if not len(entities):
        return Outcome(reason=f"{MISSING}: no fact leads from this entity to an answer.")
    return Outcome(entities, scores, count_answers(scores, cutoff), network_edges(reasoning), None, 1.0, reliability)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _foreign(word: str) -> str:
    return f'{OUT_OF_SCOPE}: nothing like "{word}" is asked for in this way by a training question.'


class Interpreter:
    """Works out which route a question asks for, and holds the network's answers to it.

    The network ranks whatever it can reach, so it has an answer even where the graph has none. A route has ends, or
    it has not.
    """

    def __init__(self, reader: QuestionReader, names: EntityIndex, walker: Walker, cutoff: float) -> None:
        self.reader = reader
        self.settings = reader.settings
        self.names = names
        self.walker = walker
        self.cutoff = cutoff
        self._records = {record.route: record for record in self.settings.routes}
        self._refused = frozenset(self.settings.refused)

    def __call__(
        self, examples: Sequence[LinkedQuestion], reasonings: Iterator[Reasoning], guess: bool = False
    ) -> Iterator[tuple[Reasoning, Outcome]]:
        """Each question's reasoning and outcome. With `guess`, doubt about the wording only lowers the confidence."""
        for start in range(0, len(examples), BATCH_SIZE):
            batch = examples[start : start + BATCH_SIZE]
            reasoned = list(islice(reasonings, len(batch)))
            texts = [" ".join(phrase_of(example)) for example in batch]
            new = [at for at, text in enumerate(texts) if text not in self.settings.wordings]
            proposed = {at: route_of(network_edges(reasoned[at]), batch[at].named) for at in new}
            readings = self.reader.read([tuple(texts[at].split()) for at in new], list(proposed.values()))
            reading_at = dict(zip(new, readings, strict=True))
            for at, (example, reasoning) in enumerate(zip(batch, reasoned, strict=True)):
                if texts[at] in self._refused and not guess:
                    outcome = Outcome(reason=f"{OUT_OF_SCOPE}: training questions of this wording had no answer.")
                elif at in reading_at:
                    outcome = self._new_wording(example, reasoning, reading_at[at], proposed[at], guess)
                else:
                    outcome = self._trained_wording(example, reasoning, self.settings.wordings[texts[at]])
                yield reasoning, outcome

    def _trained_wording(self, example: LinkedQuestion, reasoning: Reasoning, uses: list[tuple[int, int]]) -> Outcome:
        if not uses:  # no route explained its answers
            return network_outcome(reasoning, self.cutoff, self.settings.reliability)
        walks = [self.walker.walk(self.reader.routes[route], example.named) for route, _ in uses]
        found = [walk for walk in walks if len(walk.ends)]
        if not found:
            walk = max(walks, key=lambda walk: self._plausibility(walk.route, example.named))
            if len(example.named) > 1:  # "in oil", where training had "in 1974"
                return self._wrong_kind(walk) or self._missing(walk)
            return self._missing(walk)
        best, _ = reasoning.ranked()
        agreeing = [walk for walk in found if len(best) and best[0] in walk.ends]
        return self._answer((agreeing or found)[0], reasoning, trusts_network=True, understood=1.0)

    def candidates(self, example: LinkedQuestion, reading: Reading, proposed: Route | None) -> Candidates:
        """The routes of a reading, weighed by the words, by the network, and by what the graph holds for the topics."""
        logits = reading.evidence.score(self.reader.weights.route) + self.log_priors(reading, proposed)
        walks = {}
        best = -np.inf
        for position in np.argsort(-logits, kind="stable").tolist():
            if logits[position] < best - LOGIT_RANGE:  # what follows can only lower a logit
                break
            walks[position], odds = self.likeliest_walk(reading.routes[position], example.named)
            logits[position] += np.log(odds)
            best = max(best, logits[position])
        positions = sorted(walks, key=lambda position: -logits[position])
        chances = np.exp(logits[positions] - best)
        return Candidates([walks[position] for position in positions], chances / chances.sum(), positions)

    def log_priors(self, reading: Reading, proposed: Route | None) -> np.ndarray:
        """What training and the network say for each route of a reading."""
        logits = np.zeros(len(reading.routes))
        for position, route in enumerate(reading.routes):
            if route == proposed and not reading.unfamiliar:
                logits[position] += NETWORK_BONUS
            if not self._is_asked(route):
                logits[position] -= UNTRAINED_PENALTY
        return logits

    def likeliest_walk(self, route: Route, named: Sequence[np.ndarray]) -> tuple[Walk, float]:
        """A route from the topics in the order that suits it, and the odds that someone would ask for it there."""

        plausibility = partial(self._plausibility, route)
        order: Sequence[np.ndarray] = named
        if len(named) > 1 and plausibility(named) < LEAST_PLAUSIBLE:
            order = max(islice(permutations(named), MOST_ORDERS), key=plausibility)
        walk = self.walker.walk(route, order)
        if len(walk.ends):
            return walk, 1.0
        return walk, EMPTY_ODDS * max(plausibility(order), LEAST_PLAUSIBLE)

    def _plausibility(self, route: Route, named: Sequence[np.ndarray]) -> float:
        pairs = zip(named, route.branches, strict=True)
        return min(self.walker.plausibility(entities, branch[0]) for entities, branch in pairs)

    def _new_wording(
        self,
        example: LinkedQuestion,
        reasoning: Reasoning,
        reading: Reading | None,
        proposed: Route | None,
        guess: bool,
    ) -> Outcome:
        if reading is None:
            return self._other_topic_count(example, reasoning, guess)
        walks, chances, positions = self.candidates(example, reading, proposed)
        has_new_words = bool(reading.unfamiliar)
        shift = self.settings.new_word_shift if has_new_words else self.settings.new_wording_shift
        weights = self.reader.weights
        in_scope = sigmoid(reading.evidence.score(weights.scope)[positions] + shift)
        whole = sigmoid(reading.evidence.score(weights.whole)[positions] + shift)
        doubt = self.dropped_part(example, reading, positions[0])
        if doubt:
            whole *= 0
        chosen = 0
        if guess:
            chosen = next((position for position, walk in enumerate(walks) if len(walk.ends)), 0)
        walk = walks[chosen]
        # Routes that end alike are no rivals.
        alike = [np.array_equal(other.ends, walk.ends) for other in walks]
        understood = float((chances * in_scope * whole)[alike].sum())
        if understood < weights.least and not guess:
            return Outcome(reason=doubt or self._doubt(reading, walks, positions[0], chances[0], in_scope[0], whole[0]))
        if len(walk.ends):
            return self._answer(walk, reasoning, walk.route == proposed, understood, has_new_words)
        return self._wrong_kind(walk) or self._missing(walk)

    def _wrong_kind(self, walk: Walk) -> Outcome | None:
        """A refusal, if nothing like the topics has the route's first relations. Another route was then meant."""
        if self._plausibility(walk.route, [stages[0] for stages in walk.branches]) >= LEAST_PLAUSIBLE:
            return None
        route = RouteNames(self.names.graph).spell(walk.route)
        return Outcome(reason=f"{NOT_UNDERSTOOD}: the nearest route, {route}, is for another kind of entity.")

    def _other_topic_count(self, example: LinkedQuestion, reasoning: Reasoning, guess: bool) -> Outcome:
        if guess:
            return network_outcome(reasoning, self.cutoff, 0.0)
        names = listing(self._shown(entities[0]) for entities in example.named)
        if not self.reader.routes:
            return Outcome(reason=f"{NOT_UNDERSTOOD}: no training question had this wording.")
        return Outcome(
            reason=f"{NOT_UNDERSTOOD}: the question names {names}, and no training question or template names "
            f"that many entities ({len(example.named)})."
        )

    def dropped_part(self, example: LinkedQuestion, reading: Reading, position: int) -> str | None:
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
        route = RouteNames(self.names.graph).spell(reading.routes[position])
        return f'{NOT_UNDERSTOOD}: the nearest route, {route}, would leave out "{word}".'

    def _unsupported(self, reading: Reading, position: int) -> str | None:
        """The reason to refuse, if no word speaks for a route and it would be chosen only for want of another."""
        route = reading.routes[position]
        if 1 - reading.evidence.unsupported[position] / len(route.relations) >= LEAST_SUPPORT:
            return None
        if reading.unfamiliar:
            return self._strange(reading.unfamiliar[0], reading)
        says_something = reading.words or english.question_kind(reading.phrase)
        if says_something and self._is_asked(route):
            return None
        return NOTHING_ASKED

    def _is_asked(self, route: Route) -> bool:
        return route in self._records and self._records[route].is_asked

    def _names_a_category(self, word: str) -> bool:
        """A large graph has an entity for nearly any word, but only one that many facts share makes a constraint."""
        entities = [entity for spelling in english.singulars(word) for entity in self.names.find(spelling)]
        return any(self.walker.largest_share(entity) >= CATEGORY_SHARE for entity in entities)

    def _doubt(
        self, reading: Reading, walks: Sequence[Walk], position: int, chance: float, in_scope: float, whole: float
    ) -> str:
        """Why a question is too unlikely to have been read rightly: the weakest of its three chances."""
        spell = RouteNames(self.names.graph).spell
        if chance < min(in_scope, whole) and len(walks) > 1:
            return f"{NOT_UNDERSTOOD}: it could ask for {spell(walks[0].route)} or for {spell(walks[1].route)}."
        if whole < in_scope:
            return f"{NOT_UNDERSTOOD}: the nearest route, {spell(walks[0].route)}, does not seem to be what it asks."
        if not reading.words:
            return NOTHING_ASKED
        return self._strange(reading.words[int(reading.cover[position].argmin())], reading)

    def _strange(self, word: str, reading: Reading) -> str:
        """The reason for a word that fits no route. Without an encoder, a new word may be a mere synonym."""
        is_only_new = self.reader.encoder is None and not self.reader.lexicon.is_foreign(word)
        if is_only_new and word in reading.unfamiliar:
            return f'{NOT_UNDERSTOOD}: no training question has the word "{word}".'
        return _foreign(word)

    def _shown(self, entity: int) -> str:
        name = self.names.graph.entities[entity]
        return self.names.graph.first_labels.get(name, name)

    def _missing(self, walk: Walk) -> Outcome:
        graph = self.names.graph
        names = RouteNames(graph)
        dead_end = walk.dead_end()
        if dead_end is None:
            return Outcome(route=walk.route, reason=f"{MISSING}: nothing meets every condition.")
        entities, move = dead_end
        sources = listing(map(self._shown, entities.tolist()), most=3)
        beyond = " but back to the topic" if len(graph.follow(entities, move)) else ""
        return Outcome(route=walk.route, reason=f"{MISSING}: {names.step(move)} leads nowhere from {sources}{beyond}.")

    def _answer(
        self,
        walk: Walk,
        reasoning: Reasoning,
        trusts_network: bool,
        understood: float,
        has_new_words: bool | None = None,
    ) -> Outcome:
        """A route's ends, ranked by the network if that found one of them best, and else all alike."""
        record = self._records.get(walk.route) or RouteRecord(walk.route, reliability=self.settings.reliability)
        reached, probabilities = reasoning.ranked()
        is_end = np.isin(reached, walk.ends)
        agrees = trusts_network and is_end[:1].any()
        if agrees and not record.is_complete:
            entities, scores = reached, probabilities
            count = count_answers(scores, self.cutoff)
        else:
            unreached = np.setdiff1d(walk.ends, reached, assume_unique=True)
            entities = np.concatenate([reached[is_end], unreached, reached[~is_end]])
            scores = np.zeros(len(entities))
            count = len(walk.ends)
            if agrees:
                scores[: is_end.sum()] = probabilities[is_end] / probabilities[is_end].sum()
            else:
                scores[:count] = 1 / count
            if not record.is_exact:
                count = count_answers(scores, self.cutoff)
        edges = self.walker.edges_to(walk, int(entities[0]))
        confidence = float(self.reader.weights.calibrated(np.array(understood))) * record.reliability
        return Outcome(entities, scores, count, edges, walk.route, understood, confidence, None, has_new_words)
