"""What a network made of one question: its ranked answers, and the edges that led to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from logicnet.kbqa.examples import Batcher, Example
from logicnet.kbqa.frontier import ANSWERING, LEAST_LOG
from logicnet.kbqa.graph import STAY, Graph
from logicnet.kbqa.names import TOPIC
from logicnet.kbqa.network import Hop, Reasoner, StateMachine

BATCH = 32
FAINT = 0.01  # of a hop's best probability: a fainter entity is not a likely one


class Edge(NamedTuple):
    """The move that hop `number` (from 1) made between two entities."""

    number: int
    source: int
    move: int
    target: int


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

    def path(self) -> list[Edge]:
        """Edges to the best answer: a chain from the topic that led there, then one from any other that did."""
        first, last = self.hops[0], self.hops[-1]
        topics, part = first.rows.part(self.question), last.rows.part(self.question)
        best = part.start + int(last.log_p.numpy()[part].argmax())
        if last.log_p[best] == -np.inf:
            return []
        edges = self._chain(best, None)
        for row in range(topics.start, topics.stop) if self.mentions != 1 else ():
            if first.rows.entities[row] != edges[0].source:
                edges += self._chain(best, self._descendants(row))
        return edges

    def _edges(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The source rows and the slots of this question's edges at a hop."""
        step, earlier = self.hops[number].step, self.hops[number - 1].rows.part(self.question)
        assert step is not None
        low, high = np.searchsorted(step.sources, [earlier.start, earlier.stop])
        return step.sources[low:high], step.slots[low:high]

    def _descendants(self, topic: int) -> list[np.ndarray]:
        """For the start and each middle hop, the likely rows that one topic's row leads to."""
        found = [np.array([topic])]
        for number, hop in enumerate(self.hops[1:-1], 1):
            assert hop.step is not None
            (sources, slots), log_p = self._edges(number), hop.log_p.numpy()
            rows = np.unique(hop.step.owners[slots[np.isin(sources, found[-1])]])
            found.append(rows[log_p[rows] >= log_p[hop.rows.part(self.question)].max() + np.log(FAINT)])
        return found

    def _chain(self, row: int, within: list[np.ndarray] | None) -> list[Edge]:
        """Walk back from a row of the last hop. Of the moves into a row, take the one that scores best on its own."""
        chain: list[Edge] = []
        number, readout = len(self.hops) - 1, self.reasoner.readout.detach().numpy()
        while number:
            hop, before = self.hops[number], self.hops[number - 1]
            assert hop.step is not None and hop.parts is not None
            (sources, slots), (bases, base_of, vectors, mass) = self._edges(number), hop.parts
            into = hop.step.owners[slots] == row
            if within is not None:
                into[into] = np.isin(sources[into], within[number - 1])
            sources, slots = sources[into], slots[into]
            if not len(slots):
                return []
            messages = hop.step.messages[slots]
            moves = hop.step.pairs[messages] % hop.rows.graph.moves
            base, arrivals = bases.numpy()[base_of[row]], mass.numpy()[slots, None] * vectors.numpy()[messages]
            merit = (base + arrivals).clip(0) @ readout + before.log_p.numpy()[sources]
            choice = int(np.where((moves == STAY) & (number == 1), -np.inf, merit).argmax())
            if moves[choice] != STAY:
                # A short question's answer can win on what its state remembers, wherever the later hops wandered.
                earlier = self._believed(number, row, within)
                if (
                    earlier
                    and base.clip(0) @ readout > (self._forgotten(number, row) + arrivals[choice]).clip(0) @ readout
                ):
                    number, row = earlier
                    continue
                ends = int(before.rows.entities[sources[choice]]), int(hop.rows.entities[row])
                chain.insert(0, Edge(number, ends[0], int(moves[choice]), ends[1]))
            number, row = number - 1, sources[choice]
        return chain

    def _believed(self, number: int, row: int, within: list[np.ndarray] | None) -> tuple[int, int] | None:
        """The first hop before `number` at which a row's entity was likely, and its row there."""
        place = row - self.hops[number].rows.offsets[self.question]  # a question's rows keep their order
        for earlier, hop in enumerate(self.hops[1:number], 1):
            part = hop.rows.part(self.question)
            log_p = hop.log_p.numpy()[part]
            likely = place < len(log_p) and log_p[place] >= log_p.max() + np.log(FAINT)
            if likely and (within is None or part.start + place in within[earlier]):
                return earlier, part.start + place
        return None

    def _forgotten(self, number: int, row: int) -> np.ndarray:
        """The base that a row would have had at a hop, had no message reached it before."""
        with torch.no_grad():
            state, _ = self.reasoner.resting(self.hops[number].rows, np.array([row]), number - 1)
            return self.reasoner.keep[number - 1](state)[0].numpy()


def reason(network: StateMachine, graph: Graph, examples: Sequence[Example]) -> Iterator[Reasoning]:
    """Run the network over examples, a batch at a time."""
    batch = Batcher(graph, network.instructions.encoder)
    for start in range(0, len(examples), BATCH):
        some = examples[start : start + BATCH]
        with torch.no_grad():
            hops = network(batch(some), ANSWERING)
        yield from (
            Reasoning(hops, at, example.words.count(TOPIC), network.reasoner) for at, example in enumerate(some)
        )
