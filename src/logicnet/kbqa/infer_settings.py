"""What the training questions say about the task: how many hops it takes, and whether walks return to the topic."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from logicnet.kbqa import kernels
from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.graph import KnowledgeGraph

MAX_DEPTH = 5  # the most hops that are found without being asked for
SAMPLE = 400  # questions
SMALL_SAMPLE = 50  # in a smaller one, a true path need not recur
MAX_PATHS = 100  # relation paths kept at each depth
MAX_ENDS = 1000  # entities at the end of one
MAX_EFFORT = 300_000  # edges that one question's search may follow
PATH_EFFORT = 50  # what each path counts as
SLIP_RATE = 1 / 500  # of questions whose answers hold their topic by mistake


class RelationPath(NamedTuple):
    """Moves from a question's topics, and the entities where they end."""

    moves: tuple[int, ...]
    ends: np.ndarray


class PathOverlap(NamedTuple):
    """How many ends of a path are a question's answers, and how many are neither answers nor topics."""

    moves: tuple[int, ...]
    hits: int
    others: int


class Distances:
    """Shortest distances between sets of entities, along edges of either direction."""

    def __init__(self, graph: KnowledgeGraph) -> None:
        self.graph = graph
        self._seen = np.zeros(len(graph.entities), np.int32)
        self._queues = np.empty((2, len(graph.entities)), np.int32)

    def __call__(self, starts: Sequence[int] | np.ndarray, goals: Sequence[int] | np.ndarray, most: int) -> int | None:
        """None if they are over `most` apart."""
        starts = np.asarray(starts, np.int64)
        goals = np.asarray(goals, np.int64)
        found = kernels.distance(self.graph.adjacency, starts, goals, most, self._seen, self._queues)
        return None if found < 0 else found


def _by_move(moves: np.ndarray, targets: np.ndarray, avoided: int | None) -> list[tuple[int, np.ndarray]]:
    """Each move among some edges, with its distinct targets but `avoided`."""
    keys = np.sort(moves << 32 | targets)  # one number for each edge, so that one sort groups them
    keys = keys[np.diff(keys, prepend=-1) > 0]
    moves = keys >> 32
    targets = keys & 0xFFFFFFFF
    if avoided is not None:
        moves = moves[targets != avoided]
        targets = targets[targets != avoided]
    starts = np.flatnonzero(np.diff(moves, prepend=-1))
    return list(zip(moves[starts].tolist(), np.split(targets, starts)[1:], strict=True))


def paths_by_depth(
    graph: KnowledgeGraph, topics: np.ndarray, avoid_topic: bool, most_ends: int = MAX_ENDS
) -> Iterator[list[RelationPath]]:
    """For depth 1, 2, ...: the relation paths from the topics that end at a new set of entities."""
    paths = [RelationPath((), topics)]
    avoided = int(topics[0]) if avoid_topic else None
    known_ends: set[bytes] = set()
    effort = 0
    while effort < MAX_EFFORT:
        longer = []
        for path in paths:
            moves, targets = graph.neighbours(path.ends, most_ends)
            effort += len(moves)
            if effort >= MAX_EFFORT:
                break
            groups = _by_move(moves, targets, avoided)
            effort += PATH_EFFORT * max(len(groups), 1)
            for move, ends in groups:
                if len(ends) <= most_ends and ends.tobytes() not in known_ends:
                    known_ends.add(ends.tobytes())
                    longer.append(RelationPath((*path.moves, move), ends))
        yield longer
        paths = sorted(longer, key=lambda path: len(path.ends))[:MAX_PATHS]


def _overlaps(graph: KnowledgeGraph, example: LinkedQuestion, depth: int, avoid_topic: bool) -> Iterator[PathOverlap]:
    """Shortest first, the paths that end at about as many entities as the question has answers."""
    answers = set(example.answers.tolist())
    topics = set(example.topics.tolist())
    for paths in islice(paths_by_depth(graph, example.topics, avoid_topic), depth):
        for path in paths:
            if len(answers) / 2 <= len(path.ends) <= 4 * len(answers) + 1:
                ends = set(path.ends.tolist())
                yield PathOverlap(path.moves, len(ends & answers), len(ends - answers - topics))


def _sample(examples: Sequence[LinkedQuestion]) -> list[LinkedQuestion]:
    return [examples[index] for index in np.random.default_rng(0).permutation(len(examples))[:SAMPLE]]


def count_hops(graph: KnowledgeGraph, examples: Sequence[LinkedQuestion]) -> int:
    """The most hops that the questions need, apart from stray ones.

    A question needs the length of the shortest relation path that ends at its answers and little else. Plain
    distance would mislead, since a hub puts most entities two hops from one another, but it has to serve for
    questions with several topics and for sets that no paths explain.
    """
    sample = _sample(examples)
    one_topic = [example for example in sample if len(example.topics) == 1]
    paths: Counter[tuple[int, ...]] = Counter()
    for example in one_topic:
        for overlap in _overlaps(graph, example, MAX_DEPTH, avoid_topic=False):
            if overlap.hits >= 0.9 * len(example.answers):
                paths[overlap.moves] += 1
                break
    # A wrong answer is at the end of some long path too, but seldom of the same one twice.
    lengths = {len(moves) for moves, count in paths.items() if count > 1 or len(sample) < SMALL_SAMPLE}
    needs = [len(moves) for moves in paths.elements() if len(moves) in lengths]

    by_distance = [example for example in sample if len(example.topics) > 1]
    if len(needs) < len(one_topic) / 2:
        by_distance = sample
    distance = Distances(graph)
    for example in by_distance:
        gaps = [distance([topic], [answer], MAX_DEPTH) for topic in example.topics for answer in example.answers[:5]]
        needs.append(max(gap or 1 for gap in gaps))
    return int(np.quantile(needs or [1], 0.99, method="higher"))


def topic_answers(examples: Sequence[LinkedQuestion]) -> bool:
    """Whether a topic is among its question's answers more often than a slip would explain."""
    count = sum(not set(example.topics.tolist()).isdisjoint(example.answers.tolist()) for example in examples)
    return count > SLIP_RATE * len(examples)


def through_topic(graph: KnowledgeGraph, examples: Sequence[LinkedQuestion], hops: int) -> bool:
    """Whether the answers are better explained by walks that may pass the topic again on their way.

    "What genres did X's director make?" may count X itself, or only the director's other films.
    """
    if hops <= 2:  # too few to leave the topic, come back and leave again
        return False

    def best_f1(example: LinkedQuestion, avoid_topic: bool) -> float:
        overlaps = _overlaps(graph, example, hops, avoid_topic)
        return max((2 * hits / (hits + others + len(example.answers)) for _, hits, others in overlaps), default=0)

    sample = [example for example in _sample(examples) if len(example.topics) == 1]
    votes = [np.sign(best_f1(example, avoid_topic=False) - best_f1(example, avoid_topic=True)) for example in sample]
    return bool(sum(votes) > len(sample) / 100)
