"""What the training questions say about the task: how many hops it takes, and whether walks return to the topic."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from logicnet.kbqa import kernels
from logicnet.kbqa.examples import Example
from logicnet.kbqa.graph import Graph

DEEPEST = 5  # the most hops that are found without being asked for
SAMPLE = 400
WIDEST, LARGEST = 100, 1000  # relation paths kept at each depth, and entities at the end of one
EFFORT = 300_000  # edges that one question's search may follow; a path counts as 50

Walk = tuple[tuple[int, ...], np.ndarray]


class Distances:
    """Shortest distances between sets of entities, along edges of either direction."""

    def __init__(self, graph: Graph) -> None:
        self.graph, size = graph, len(graph.entities)
        self._scratch = np.zeros(size, np.int32), np.empty((2, size), np.int32)

    def __call__(self, starts: Sequence[int] | np.ndarray, goals: Sequence[int] | np.ndarray, most: int) -> int | None:
        """None if they are over `most` apart."""
        ends = np.asarray(starts, np.int64), np.asarray(goals, np.int64)
        found = kernels.distance(self.graph.adjacency, *ends, most, *self._scratch)
        return None if found < 0 else found


def _walks(graph: Graph, topics: np.ndarray, avoid_topics: bool) -> Iterator[list[Walk]]:
    """For depth 1, 2, ...: the relation paths from the topics, each with the entities where it ends."""
    walks: list[Walk] = [((), topics)]
    known: set[bytes] = set()
    effort = 0
    while effort < EFFORT:
        longer = []
        for path, entities in walks:
            moves, targets = graph.neighbours(entities, LARGEST)
            if (effort := effort + len(moves)) >= EFFORT:
                break
            keys = np.sort(moves << 32 | targets)
            keys = keys[np.diff(keys, prepend=-1) > 0]
            if avoid_topics:
                keys = keys[keys & 0xFFFFFFFF != topics[0]]
            for part in np.split(keys, np.flatnonzero(np.diff(keys >> 32)) + 1):
                ends, effort = part & 0xFFFFFFFF, effort + 50
                if 0 < len(ends) <= LARGEST and ends.tobytes() not in known:
                    known.add(ends.tobytes())
                    longer.append(((*path, int(part[0] >> 32)), ends))
        yield longer
        walks = sorted(longer, key=lambda walk: len(walk[1]))[:WIDEST]


def _overlaps(graph: Graph, example: Example, depth: int, avoid: bool) -> Iterator[tuple[tuple[int, ...], int, int]]:
    """Shortest first, the paths that end at most of an example's answers: each with how many, and where else."""
    answers, topics = set(example.answers.tolist()), set(example.topics.tolist())
    for walks in islice(_walks(graph, example.topics, avoid), depth):
        for path, entities in walks:
            if len(answers) / 2 <= len(entities) <= 4 * len(answers) + 1:
                ends = set(entities.tolist())
                yield path, len(ends & answers), len(ends - answers - topics)


def _sample(examples: Sequence[Example]) -> list[Example]:
    return [examples[at] for at in np.random.default_rng(0).permutation(len(examples))[:SAMPLE]]


def count_hops(graph: Graph, examples: Sequence[Example]) -> int:
    """The most hops that the questions need, apart from stray ones.

    A question needs the length of the shortest relation path that ends at its answers and little else. Plain
    distance would mislead, since a hub puts most entities two hops from one another, but it has to serve for
    questions with several topics and for sets that no paths explain.
    """
    sample, distance = _sample(examples), Distances(graph)
    single = [example for example in sample if len(example.topics) == 1]
    paths: Counter[tuple[int, ...]] = Counter()
    for example in single:
        fits = (
            path for path, hits, _ in _overlaps(graph, example, DEEPEST, False) if hits >= 0.9 * len(example.answers)
        )
        paths.update(islice(fits, 1))
    # A wrong answer is at the end of some long path too, but seldom of the same one twice.
    recurring = {len(path) for path, count in paths.items() if count > 1 or len(sample) < 50}
    needs = [len(path) for path in paths.elements() if len(path) in recurring]
    for example in sample if len(needs) < len(single) / 2 else (e for e in sample if len(e.topics) > 1):
        gaps = (distance([topic], [answer], DEEPEST) for topic in example.topics for answer in example.answers[:5])
        needs.append(max(gap or 1 for gap in gaps))
    return int(np.quantile(needs or [1], 0.99, method="higher"))


def topic_answers(examples: Sequence[Example]) -> bool:
    """Whether a topic is among its question's answers more often than a slip would explain."""
    return sum(not set(e.topics.tolist()).isdisjoint(e.answers.tolist()) for e in examples) > len(examples) / 500


def through_topic(graph: Graph, examples: Sequence[Example], hops: int) -> bool:
    """Whether the answers are better explained by walks that may pass the topic again on their way.

    "What genres did X's director make?" may count X itself, or only the director's other films.
    """

    def fit(example: Example, avoid: bool) -> float:
        overlaps = _overlaps(graph, example, hops, avoid)
        return max((2 * hits / (hits + others + len(example.answers)) for _, hits, others in overlaps), default=0)

    sample = [example for example in _sample(examples) if len(example.topics) == 1] if hops > 2 else []
    return sum(int(np.sign(fit(example, False) - fit(example, True))) for example in sample) > len(sample) / 100
