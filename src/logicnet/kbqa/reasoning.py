"""What a network made of one question: its ranked answers, and the edges that led to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from logicnet.kbqa.examples import LinkedQuestion, QuestionBatcher
from logicnet.kbqa.frontier import ANSWERING, LEAST_LOG
from logicnet.kbqa.graph import STAY, KnowledgeGraph
from logicnet.kbqa.network import Hop, Reasoner, StateMachine

BATCH_SIZE = 32
LOG_FAINT = np.log(0.01)  # beside a hop's best probability; a fainter entity is not a likely one

# For the start and each middle hop, the rows that a chain may pass through. None allows any.
AllowedRows = list[np.ndarray] | None


class PathEdge(NamedTuple):
    """The move that hop `number` (from 1) made between two entities."""

    number: int
    source: int
    move: int
    target: int


class _Arrival(NamedTuple):
    """An edge into a row: its `source` row in the hop before, and the `vector` [width] that its slot added."""

    source: int
    move: int
    vector: np.ndarray


@dataclass(frozen=True)
class Reasoning:
    """One question's part of a batch of hops. It has `mentions` names in it."""

    hops: list[Hop]
    question: int
    mentions: int
    reasoner: Reasoner

    def ranked(self, number: int = -1) -> tuple[np.ndarray, np.ndarray]:
        """The entities that a hop reached and their probabilities, best first."""
        hop = self.hops[number]
        part = hop.rows.part(self.question)
        log_p = hop.log_p.numpy()[part]
        reached = np.flatnonzero(log_p > -np.inf)
        order = reached[np.argsort(-log_p[reached], kind="stable")]
        return hop.rows.entities[part][order], np.exp(log_p[order].clip(4 * LEAST_LOG), dtype=np.float64)

    def path(self) -> list[PathEdge]:
        """Edges to the best answer: a chain from the topic that led there, then one from any other that did."""
        last = self.hops[-1]
        part = last.rows.part(self.question)
        best = part.start + int(last.log_p.numpy()[part].argmax())
        if last.log_p[best] == -np.inf:
            return []
        edges = self._chain(best, None)
        if self.mentions == 1:  # any further topics are other meanings of the one name
            return edges
        start = self.hops[0].rows
        topics = start.part(self.question)
        for row in range(topics.start, topics.stop):
            if start.entities[row] != edges[0].source:
                edges += self._chain(best, self._descendants(row))
        return edges

    def _edges(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The source rows and the slots of this question's edges at a hop."""
        edges = self.hops[number].edges
        assert edges is not None
        earlier = self.hops[number - 1].rows.part(self.question)
        low, high = np.searchsorted(edges.sources, [earlier.start, earlier.stop])
        return edges.sources[low:high], edges.slots[low:high]

    def _descendants(self, topic: int) -> list[np.ndarray]:
        """For the start and each middle hop, the likely rows that one topic's row leads to."""
        found = [np.array([topic])]
        for number, hop in enumerate(self.hops[1:-1], 1):
            assert hop.edges is not None
            sources, slots = self._edges(number)
            rows = np.unique(hop.edges.owners[slots[np.isin(sources, found[-1])]])
            log_p = hop.log_p.numpy()
            best = log_p[hop.rows.part(self.question)].max()
            found.append(rows[log_p[rows] >= best + LOG_FAINT])
        return found

    def _chain(self, row: int, allowed: AllowedRows) -> list[PathEdge]:
        """Walk back from a row of the last hop to a topic. It is empty if no allowed rows lead there."""
        chain: list[PathEdge] = []
        number = len(self.hops) - 1
        while number:
            arrival = self._best_arrival(number, row, allowed)
            if arrival is None:
                return []
            if arrival.move != STAY:
                # A short question's answer can win on what its state remembers, wherever the later hops wandered.
                earlier = self._first_likely(number, row, allowed)
                if earlier is not None and self._wins_by_memory(number, row, arrival):
                    number, row = earlier
                    continue
                source = int(self.hops[number - 1].rows.entities[arrival.source])
                target = int(self.hops[number].rows.entities[row])
                chain.insert(0, PathEdge(number, source, arrival.move, target))
            number -= 1
            row = arrival.source
        return chain

    def _base(self, number: int, row: int) -> np.ndarray:
        """What a row's state at a hop owes to its state before."""
        terms = self.hops[number].terms
        assert terms is not None
        return terms.bases.numpy()[terms.base_of[row]]

    def _score(self, inputs: np.ndarray) -> np.ndarray:
        """The scores of states, from what goes into their ReLU."""
        return inputs.clip(0) @ self.reasoner.readout.detach().numpy()

    def _best_arrival(self, number: int, row: int, allowed: AllowedRows) -> _Arrival | None:
        """Of the edges into a row, the one that scores best on its own, with its source's log-probability added."""
        hop = self.hops[number]
        assert hop.edges is not None and hop.terms is not None
        sources, slots = self._edges(number)
        incoming = np.flatnonzero(hop.edges.owners[slots] == row)
        if allowed is not None:
            incoming = incoming[np.isin(sources[incoming], allowed[number - 1])]
        if not len(incoming):
            return None
        sources = sources[incoming]
        slots = slots[incoming]
        messages = hop.edges.messages[slots]
        moves = hop.edges.pairs[messages] % hop.rows.graph.moves
        vectors = hop.terms.mass.numpy()[slots, None] * hop.terms.vectors.numpy()[messages]
        merit = self._score(self._base(number, row) + vectors) + self.hops[number - 1].log_p.numpy()[sources]
        if number == 1:  # the first hop must follow a fact
            merit[moves == STAY] = -np.inf
        best = int(merit.argmax())
        return _Arrival(int(sources[best]), int(moves[best]), vectors[best])

    def _first_likely(self, number: int, row: int, allowed: AllowedRows) -> tuple[int, int] | None:
        """The first hop before `number` at which a row's entity was likely, and its row there."""
        place = row - self.hops[number].rows.offsets[self.question]  # a question's rows keep their order
        for earlier, hop in enumerate(self.hops[1:number], 1):
            part = hop.rows.part(self.question)
            log_p = hop.log_p.numpy()[part]
            likely = place < len(log_p) and log_p[place] >= log_p.max() + LOG_FAINT
            if likely and (allowed is None or part.start + place in allowed[earlier]):
                return earlier, part.start + place
        return None

    def _wins_by_memory(self, number: int, row: int, arrival: _Arrival) -> bool:
        """Whether a row scores more by its earlier state alone than by this edge, had nothing reached it before."""
        with torch.no_grad():
            resting, _ = self.reasoner.resting(self.hops[number].rows, np.array([row]), number - 1)
            blank_base = self.reasoner.keep[number - 1](resting)[0].numpy()
        return bool(self._score(self._base(number, row)) > self._score(blank_base + arrival.vector))


def count_answers(scores: np.ndarray, cutoff: float) -> int:
    """How many of the ranked answers have at least `cutoff` times the best one's score."""
    if not len(scores):
        return 0
    return int((scores >= cutoff * scores[0]).sum())


def reason(network: StateMachine, graph: KnowledgeGraph, examples: Sequence[LinkedQuestion]) -> Iterator[Reasoning]:
    """Run the network over questions, a batch at a time."""
    make_batch = QuestionBatcher(graph, network.instructions.encoder)
    for start in range(0, len(examples), BATCH_SIZE):
        some = examples[start : start + BATCH_SIZE]
        with torch.no_grad():
            hops = network(make_batch(some), ANSWERING)
        for index, example in enumerate(some):
            yield Reasoning(hops, index, len(example.named), network.reasoner)
