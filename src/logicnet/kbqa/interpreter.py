"""From the network's ranking to an answer with a confidence, or to the reason why there is none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from logicnet.kbqa import english
from logicnet.kbqa.english import TOPIC, Phrase
from logicnet.kbqa.evidence import PhraseReading
from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.names import EntityIndex
from logicnet.kbqa.reader import QuestionReader
from logicnet.kbqa.reasoning import BATCH_SIZE, Reasoning, count_answers
from logicnet.kbqa.refusals import MISSING, OUT_OF_SCOPE, Refusals
from logicnet.kbqa.routes import LEAST_PLAUSIBLE, Edge, Walk, Walker, route_of
from logicnet.kbqa.settings import Route, RouteRecord

EMPTY_ODDS = 0.15  # that someone asks for a plausible fact that the graph lacks, against one that it has
NETWORK_BONUS = 2.0  # to the logit of the network's own route, if it knows every word
UNTRAINED_PENALTY = 3.0  # from the logit of a route that no training question took
LOGIT_RANGE = 6.0  # a route further below the best one is not walked
MOST_ORDERS = 6  # in which the names of a question are tried on a route's branches


@dataclass(frozen=True)
class QuestionOutcome:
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


def network_outcome(reasoning: Reasoning, cutoff: float, reliability: float) -> QuestionOutcome:
    """The network's own answers, with no check that they are what was asked for."""
    entities, scores = reasoning.ranked()
    if not len(entities):
        return QuestionOutcome(reason=f"{MISSING}: no fact leads from this entity to an answer.")
    return QuestionOutcome(
        entities, scores, count_answers(scores, cutoff), network_edges(reasoning), None, 1.0, reliability
    )


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


class Interpreter:
    """Works out which route a question asks for, and holds the network's answers to it.

    The network ranks whatever it can reach, so it has an answer even where the graph has none. A route has ends, or
    it has not.
    """

    def __init__(self, reader: QuestionReader, names: EntityIndex, walker: Walker, cutoff: float) -> None:
        self.reader = reader
        self.settings = reader.settings
        self.refusals = Refusals(reader, names, walker)
        self.walker = walker
        self.cutoff = cutoff
        self._records = {record.route: record for record in self.settings.routes}
        self._refused = frozenset(self.settings.refused)

    def __call__(
        self, examples: Sequence[LinkedQuestion], reasonings: Iterator[Reasoning], guess: bool = False
    ) -> Iterator[tuple[Reasoning, QuestionOutcome]]:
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
                    outcome = QuestionOutcome(
                        reason=f"{OUT_OF_SCOPE}: training questions of this wording had no answer."
                    )
                elif at in reading_at:
                    outcome = self._new_wording(example, reasoning, reading_at[at], proposed[at], guess)
                else:
                    outcome = self._trained_wording(example, reasoning, self.settings.wordings[texts[at]])
                yield reasoning, outcome

    def _trained_wording(
        self, example: LinkedQuestion, reasoning: Reasoning, uses: list[tuple[int, int]]
    ) -> QuestionOutcome:
        if not uses:  # no route explained its answers
            return network_outcome(reasoning, self.cutoff, self.settings.reliability)
        walks = [self.walker.walk(self.reader.routes[route], example.named) for route, _ in uses]
        found = [walk for walk in walks if len(walk.ends)]
        if not found:
            walk = max(walks, key=lambda walk: self.walker.plausibility(walk.route, example.named))
            if len(example.named) > 1:  # "in oil", where training had "in 1974"
                return QuestionOutcome(reason=self.refusals.missing_or_misread(walk))
            return QuestionOutcome(reason=self.refusals.missing(walk))
        best, _ = reasoning.ranked()
        agreeing = [walk for walk in found if len(best) and best[0] in walk.ends]
        return self._answer((agreeing or found)[0], reasoning, trusts_network=True, understood=1.0)

    def candidates(self, example: LinkedQuestion, reading: PhraseReading, proposed: Route | None) -> Candidates:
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

    def log_priors(self, reading: PhraseReading, proposed: Route | None) -> np.ndarray:
        """What training and the network say for each route of a reading."""
        logits = np.zeros(len(reading.routes))
        for position, route in enumerate(reading.routes):
            if route == proposed and not reading.unfamiliar:
                logits[position] += NETWORK_BONUS
            if route not in self.reader.asked:
                logits[position] -= UNTRAINED_PENALTY
        return logits

    def likeliest_walk(self, route: Route, named: Sequence[np.ndarray]) -> tuple[Walk, float]:
        """A route from the topics in the order that suits it, and the odds that someone would ask for it there."""
        plausibility = partial(self.walker.plausibility, route)
        order: Sequence[np.ndarray] = named
        if len(named) > 1 and plausibility(named) < LEAST_PLAUSIBLE:
            order = max(islice(permutations(named), MOST_ORDERS), key=plausibility)
        walk = self.walker.walk(route, order)
        if len(walk.ends):
            return walk, 1.0
        return walk, EMPTY_ODDS * max(plausibility(order), LEAST_PLAUSIBLE)

    def _new_wording(
        self,
        example: LinkedQuestion,
        reasoning: Reasoning,
        reading: PhraseReading | None,
        proposed: Route | None,
        guess: bool,
    ) -> QuestionOutcome:
        if reading is None:
            if guess:
                return network_outcome(reasoning, self.cutoff, 0.0)
            return QuestionOutcome(reason=self.refusals.no_route(example))
        walks, chances, positions = self.candidates(example, reading, proposed)
        has_new_words = bool(reading.unfamiliar)
        shift = self.settings.new_word_shift if has_new_words else self.settings.new_wording_shift
        weights = self.reader.weights
        in_scope = sigmoid(reading.evidence.score(weights.scope)[positions] + shift)
        whole = sigmoid(reading.evidence.score(weights.whole)[positions] + shift)
        doubt = self.refusals.dropped_part(example, reading, positions[0])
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
            doubt = doubt or self.refusals.doubt(reading, walks, positions[0], chances[0], in_scope[0], whole[0])
            return QuestionOutcome(reason=doubt)
        if len(walk.ends):
            return self._answer(walk, reasoning, walk.route == proposed, understood, has_new_words)
        return QuestionOutcome(reason=self.refusals.missing_or_misread(walk))

    def _answer(
        self,
        walk: Walk,
        reasoning: Reasoning,
        trusts_network: bool,
        understood: float,
        has_new_words: bool | None = None,
    ) -> QuestionOutcome:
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
        return QuestionOutcome(entities, scores, count, edges, walk.route, understood, confidence, None, has_new_words)
