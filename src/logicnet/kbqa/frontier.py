"""The entities that a batch of questions has met, distributions over them, and the edges to follow next."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from logicnet.kbqa import kernels
from logicnet.kbqa.graph import KnowledgeGraph

LEAST_LOG = -25.0  # a smaller probability counts as zero


@dataclass(frozen=True)
class FrontierLimits:
    """How much of the graph one hop may touch, for one question.

    The likeliest `least` entities are live, and so are others, up to `beam` in all, that have `share` of the best
    one's probability. A live entity of probability p follows at most `max(fanout, budget * p)` edges of each relation,
    so a hub is opened as far as the reasoner believes in it.

    With `each_relation`, the likeliest entity that each relation led to is live too. A question whose answers are not
    reached has no loss, so without that a network on its own may never unlearn a belief in a hub's neighbours.
    """

    beam: int = 128
    least: int = 16
    share: float = 0.003
    fanout: int = 12
    budget: int = 256
    each_relation: bool = False


TRAINING = FrontierLimits()
TRAINING_WITHOUT_TEACHER = FrontierLimits(each_relation=True)
ANSWERING = FrontierLimits(beam=2048, budget=16_384)


@dataclass(frozen=True)
class EntityRows:
    """A set of entities for each question: question q has `entities[offsets[q]:offsets[q + 1]]`."""

    graph: KnowledgeGraph
    offsets: np.ndarray
    entities: np.ndarray

    @classmethod
    def of(cls, graph: KnowledgeGraph, sets: Sequence[np.ndarray]) -> "EntityRows":
        """Rows from the distinct entities of each question."""
        return cls(graph, np.cumsum([0, *map(len, sets)]), np.concatenate(sets).astype(np.int64))

    def __len__(self) -> int:
        return len(self.entities)

    @property
    def batch(self) -> int:
        """The number of questions."""
        return len(self.offsets) - 1

    @cached_property
    def questions(self) -> Tensor:
        """The question of each row."""
        return torch.from_numpy(np.repeat(np.arange(self.batch), np.diff(self.offsets)))

    def part(self, question: int) -> slice:
        """The rows of one question."""
        return slice(self.offsets[question], self.offsets[question + 1])

    def find(self, other: "EntityRows") -> Tensor:
        """For each of `other`'s rows, the same row here, or -1."""
        found = kernels.find_rows(self.offsets, self.entities, other.offsets, other.entities, _scratch(self.graph))
        return torch.from_numpy(found)

    def take(self, values: Tensor, other: "EntityRows", missing: float = 0.0) -> Tensor:
        """Move a number for each row here to the rows of `other`."""
        padded = torch.cat([values, values.new_full((1,), missing)])  # which the index -1 reads
        return padded[self.find(other)]

    def among(self, other: "EntityRows") -> Tensor:
        """Which rows `other` has too."""
        return other.find(self) >= 0

    def total(self, values: Tensor) -> Tensor:
        """Each question's sum."""
        return values.new_zeros(self.batch).index_add(0, self.questions.to(values.device), values)

    def normalise(self, weights: Tensor) -> Tensor:
        """Scale each question's weights to sum to one; all zeros stay so."""
        return weights / self.total(weights).clamp(min=1e-30)[self.questions]

    def log_softmax(self, scores: Tensor, allowed: Tensor) -> Tensor:
        """Log-probabilities within each question; -inf where not `allowed`."""
        scores = scores.masked_fill(~allowed.to(scores.device), -torch.inf)
        questions = self.questions.to(scores.device)
        # The maximum starts finite, or a question with no allowed row would subtract -inf from -inf.
        tops = scores.new_full((self.batch,), -1e30).scatter_reduce(0, questions, scores.detach(), "amax")
        scores = scores - tops.index_select(0, questions)
        totals = self.total(probabilities(scores)).clamp(min=1e-30)
        return scores - totals.log().index_select(0, questions)


def probabilities(log_p: Tensor) -> Tensor:
    """`exp`, without the slow path that it takes for -inf and for results near zero."""
    return log_p.clamp(min=LEAST_LOG).exp() * (log_p > LEAST_LOG)


def _scratch(graph: KnowledgeGraph) -> np.ndarray:
    # Zero pages cost nothing until they are touched, and a fresh array keeps threads apart.
    return np.zeros(len(graph.entities), np.int32)


@dataclass(frozen=True)
class HopEdges:
    """The edges of one hop. See `kernels` for slots.

    For each new row: its `earlier` row or -1, and the head of its slots. For each slot: its row, the next slot, and
    which of the `pairs` (question * moves + move) is its message. For each edge: its source among the earlier rows, in
    rising order, and its slot.
    """

    rows: EntityRows
    earlier: np.ndarray
    heads: np.ndarray
    owners: np.ndarray
    links: np.ndarray
    messages: np.ndarray
    pairs: np.ndarray
    sources: np.ndarray
    slots: np.ndarray


def step_from(
    rows: EntityRows, log_p: Tensor, limits: FrontierLimits | None, shift: int = 0, arrivals: HopEdges | None = None
) -> HopEdges:
    """Follow edges from the live rows. Without `limits`, follow all that stay within each question's rows.

    `shift` picks which of a hub's edges are followed. `arrivals` are the edges of the hop that made `rows`.
    """
    graph = rows.graph
    values = log_p.numpy(force=True)
    if limits is None:
        caps = np.where(values > LEAST_LOG, np.diff(rows.offsets)[rows.questions.numpy()], 0)
    else:
        caps = _edge_caps(rows, values, limits, arrivals)
    most = kernels.count_edges(graph.adjacency, rows.entities, caps)
    offsets, entities, *edges = kernels.expand(
        graph.adjacency, graph.moves, rows.offsets, rows.entities, caps, limits is None, shift, _scratch(graph), most
    )
    return HopEdges(EntityRows(graph, offsets, entities), *edges)


def _edge_caps(rows: EntityRows, log_p: np.ndarray, limits: FrontierLimits, arrivals: HopEdges | None) -> np.ndarray:
    """How many edges of each relation each row may follow. It is zero for a row that is not live."""
    questions = rows.questions.numpy()
    reached = np.flatnonzero(log_p > -np.inf)
    # One sort orders by question, and then by falling probability: the bits of a positive float sort as it does.
    surprise = np.abs(log_p[reached], dtype=np.float32).view(np.int32)
    ranked = reached[np.argsort(questions[reached] << 32 | surprise, kind="stable")]
    best = np.searchsorted(questions[ranked], np.arange(rows.batch))[questions[ranked]]
    ranks = np.arange(len(ranked)) - best
    p = np.exp(log_p[ranked].clip(LEAST_LOG))
    likely = (ranks < limits.beam) & (p >= limits.share * p[best])
    live = likely | (ranks < limits.least)
    if limits.each_relation and arrivals is not None:
        live[_first_of_each_relation(ranked, arrivals)] = True
    caps = np.zeros(len(rows), np.int64)
    caps[ranked[live]] = np.maximum(limits.fanout, limits.budget * p[live])
    return caps


def _first_of_each_relation(ranked: np.ndarray, arrivals: HopEdges) -> np.ndarray:
    """For each question and move, the first position in `ranked` of a row that the move led to."""
    unranked = len(ranked)
    positions = np.full(len(arrivals.rows), unranked)
    positions[ranked] = np.arange(len(ranked))
    firsts = np.full(len(arrivals.pairs), unranked)
    np.minimum.at(firsts, arrivals.messages, positions[arrivals.owners])
    return firsts[firsts < unranked]
