"""Finding the routes that explain the training questions, from their answers alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.graph import KnowledgeGraph
from logicnet.kbqa.infer_settings import RelationPath, paths_by_depth
from logicnet.kbqa.routes import Walker
from logicnet.kbqa.settings import Chain, Route

GOOD_F1 = 0.95  # a route that fits this well needs no rivals
MOST_SEARCHES = 3000  # in one fit; each takes some milliseconds
MOST_FOUND = 3  # routes that one search proposes
MOST_JOINS = 50
MOST_JOINED_ENDS = 100_000  # a constraint, such as a year, is often a hub


class Fit(NamedTuple):
    """How the ends of a route compare with a question's answers."""

    precision: float
    recall: float

    @classmethod
    def of(cls, ends: np.ndarray, answers: np.ndarray) -> "Fit":
        hits = len(np.intersect1d(ends, answers, assume_unique=True))
        return cls(hits / max(len(ends), 1), hits / len(answers))

    @property
    def f1(self) -> float:
        return 2 * self.precision * self.recall / max(self.precision + self.recall, 1e-9)


class RouteFinder:
    """Chooses the routes of a wording among those that the network took, and searches where none of them fits."""

    def __init__(self, walker: Walker, hops: int) -> None:
        self.walker = walker
        self.hops = hops
        self._searches = 0

    def explain(
        self, examples: Sequence[LinkedQuestion], proposed: Sequence[Route | None]
    ) -> Iterator[tuple[Route, Fit]]:
        """A route and its fit for each question of one wording that has one.

        The route that fits them best as a whole takes every question that it reaches an answer of. So a film that
        its writer also directed does not give "who wrote it?" a second meaning.
        """
        votes = Counter(route for route in proposed if route is not None)
        fits = {route: self._fits(route, examples) for route in votes}
        for position, example in enumerate(examples):
            best = max(fits.values(), key=lambda some: sum(fit.f1 for fit in some), default=None)
            if (best is None or best[position].f1 < GOOD_F1) and self._searches < MOST_SEARCHES:
                self._searches += 1
                fits |= {route: self._fits(route, examples) for route in self._search(example) if route not in fits}

        def merit(route: Route) -> tuple[float, int, int]:
            return round(sum(fits[route][position].f1 for position in left), 6), -len(route.moves), votes[route]

        left = list(range(len(examples)))
        while left and fits:
            route = max(fits, key=merit)
            reached = [position for position in left if fits[route][position].recall]
            # One question in many that needs a route of its own is more likely a wrong answer.
            if not reached or (len(reached) == 1 and len(left) < len(examples) and len(examples) > 3):
                return
            yield from ((route, fits[route][position]) for position in reached)
            left = [position for position in left if position not in reached]

    def _fits(self, route: Route, examples: Sequence[LinkedQuestion]) -> list[Fit]:
        return [Fit.of(self.walker.walk(route, example.named).ends, example.answers) for example in examples]

    def _search(self, example: LinkedQuestion) -> list[Route]:
        """The few routes whose ends are most like the answers."""
        scores = {}
        for route, ends in self._candidates(example):
            if not self.walker.topic_answers:
                ends = np.setdiff1d(ends, example.topics, assume_unique=True)
            if score := Fit.of(ends, example.answers).f1:
                scores[route] = score
        return sorted(scores, key=lambda route: (-scores[route], len(route.moves)))[:MOST_FOUND]

    def _candidates(self, example: LinkedQuestion) -> Iterator[tuple[Route, np.ndarray]]:
        graph = self.walker.graph
        if len(example.named) == 1:
            by_depth = paths_by_depth(graph, example.topics, avoid_topic=not self.walker.through_topic)
            for path in chain.from_iterable(islice(by_depth, self.hops)):
                yield Route.along(path.moves), path.ends
            return
        for branches, met in _joins(graph, example.named, self.hops):
            yield Route(branches), met
            for path in _paths(graph, met, self.hops - max(map(len, branches))):
                yield Route(branches, path.moves), path.ends


def _paths(graph: KnowledgeGraph, starts: np.ndarray, hops: int) -> list[RelationPath]:
    by_depth = paths_by_depth(graph, starts, avoid_topic=False, most_ends=MOST_JOINED_ENDS)
    return list(chain.from_iterable(islice(by_depth, hops)))


def _joins(graph: KnowledgeGraph, named: Sequence[np.ndarray], hops: int) -> list[tuple[tuple[Chain, ...], np.ndarray]]:
    """The shortest ways for a chain from each name to meet, and where they meet."""
    joins: list[tuple[tuple[Chain, ...], np.ndarray]] = [((p.moves,), p.ends) for p in _paths(graph, named[0], hops)]
    for entities in named[1:]:
        paths = _paths(graph, entities, hops)
        pairs = [((*branches, path.moves), met, path.ends) for branches, met in joins for path in paths]
        pairs.sort(key=lambda pair: sum(map(len, pair[0])))
        meetings = ((branches, np.intersect1d(met, ends, assume_unique=True)) for branches, met, ends in pairs)
        joins = list(islice((meeting for meeting in islice(meetings, 20 * MOST_JOINS) if len(meeting[1])), MOST_JOINS))
    return joins
