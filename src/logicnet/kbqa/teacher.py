"""The teachers, which reason in both directions, and the losses of teachers and students."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from logicnet.kbqa.frontier import LEAST_LOG, EntityRows, FrontierLimits, probabilities, step_from
from logicnet.kbqa.network import Hop, Instructions, QuestionBatch, Reasoner, StateMachine, pick


def divergence(target: Tensor, hop: Hop) -> Tensor:
    """KL(target, prediction) for each question, from a weight for each row of `hop`.

    The target is first confined to the rows that the hop reached. A question with none has no loss.
    """
    target = hop.rows.normalise(target.to(hop.log_p) * hop.log_p.isfinite())
    return hop.rows.total(torch.xlogy(target, target) - target * hop.log_p.masked_fill(target == 0, 0))


def reasoning_loss(hop: Hop, gold: EntityRows) -> Tensor:
    """KL(even distribution over `gold`, prediction) for each question."""
    return divergence(hop.rows.among(gold), hop)


def route_loss(hops: list[Hop], gold: EntityRows) -> Tensor:
    """For each question, the sum over the middle hops of -log(the probability of the rows that lead to `gold`).

    States remember, so a network can find its answers while its middle hops believe in other entities altogether.
    The frontier follows those beliefs, and would lose the answers as soon as a topic has many neighbours.
    """
    loss = hops[0].log_p.new_zeros(gold.batch)
    on_route = hops[-1].rows.among(gold).numpy()
    for number in range(len(hops) - 1, 1, -1):
        hop = hops[number]
        before = hops[number - 1]
        assert hop.edges is not None
        on_route = on_route & hop.log_p.isfinite().numpy(force=True)
        sources = hop.edges.sources[on_route[hop.edges.owners[hop.edges.slots]]]
        on_route = np.zeros(len(before.rows), bool)
        on_route[sources] = True
        # The divergence from a distribution to itself, confined to some rows, is -log(their probability).
        confined = before.rows.log_softmax(before.log_p.detach(), torch.from_numpy(on_route))
        loss = loss + divergence(probabilities(confined), before)
    return loss


def jensen_shannon(rows: EntityRows, log_a: Tensor, log_b: Tensor) -> Tensor:
    """The Jensen-Shannon divergence for each question, between two distributions over `rows`."""
    a = probabilities(log_a)
    b = probabilities(log_b)
    log_a = log_a.clamp(min=LEAST_LOG)
    log_b = log_b.clamp(min=LEAST_LOG)
    log_mean = torch.logaddexp(log_a, log_b) - math.log(2)
    return rows.total(a * (log_a - log_mean) + b * (log_b - log_mean)) / 2


@dataclass(frozen=True)
class TeacherWalks:
    """A teacher's two walks over one batch, each with its start. Every backward hop is over `rows`."""

    forwards: list[Hop]
    backwards: list[Hop]

    @property
    def rows(self) -> EntityRows:
        """The question's own subgraph."""
        return self.backwards[0].rows

    def middles(self) -> list[tuple[Tensor, Tensor]]:
        """For hops k = 1 to n - 1, the log-probabilities of forward hop k and of backward hop n - k, over `rows`."""
        matching = zip(self.forwards[1:-1], self.backwards[-2:0:-1], strict=True)
        return [(ahead.rows.take(ahead.log_p, self.rows, -math.inf), back.log_p) for ahead, back in matching]

    def losses(self, batch: QuestionBatch) -> tuple[Tensor, Tensor, Tensor]:
        """The forward, backward and consistency losses of each question."""
        forward = reasoning_loss(self.forwards[-1], batch.answers)
        middles = self.middles()
        backward = reasoning_loss(self.backwards[-1], batch.topics)
        consistency = torch.zeros_like(forward)
        for ahead, back in middles:
            consistency = consistency + jensen_shannon(self.rows, ahead, back)
        return forward, backward, consistency

    def targets(self) -> list[Tensor]:
        """What the student should believe at each middle hop: the mean of the two directions, over `rows`."""
        return [(probabilities(ahead) + probabilities(back)) / 2 for ahead, back in self.middles()]


class TwoWayTeacher(nn.Module):
    """Walks from the topics to the answers, and from the answers back to the topics.

    A parallel teacher has a second network for the way back. A `hybrid` one reads the forward instructions in reverse
    and carries the entities' states over. The way back keeps to the question's own subgraph: the topics, the answers
    and what the middle hops met. In the whole graph, an answer such as a genre would lead back to everything.
    """

    def __init__(self, network: StateMachine, hybrid: bool) -> None:
        super().__init__()
        self.network = network
        self.reasoner = Reasoner(network.shape)
        self.instructions: Instructions | None = None
        if not hybrid:
            self.instructions = Instructions(copy.deepcopy(network.instructions.encoder), network.shape)

    def forward(self, batch: QuestionBatch, limits: FrontierLimits) -> TeacherWalks:
        """Both walks for each question."""
        topics = batch.topics
        answers = batch.answers
        shape = self.network.shape
        ends = [
            np.union1d(topics.entities[topics.part(question)], answers.entities[answers.part(question)])
            for question in range(topics.batch)
        ]
        instructions = self.network.instructions(batch)
        forwards = self.network.follow(instructions, EntityRows.of(topics.graph, ends), topics, limits)

        rows = forwards[-2].rows
        if self.instructions is None:
            instructions = instructions[::-1]
            states = pick(forwards[-1].states, forwards[-1].rows.find(rows))
        else:
            instructions = self.instructions(batch)
            states = None
        backwards = [self.reasoner.start(rows, answers, states)]
        for number, instruction in enumerate(instructions):
            edges = step_from(rows, backwards[-1].log_p, None)
            barred = None
            if not shape.through_topic and number + 1 < shape.hops:
                barred = rows.among(topics)
            backwards.append(self.reasoner.hop(number, instruction, backwards[-1], edges, barred))
        return TeacherWalks(forwards, backwards)


def imitation_loss(hops: list[Hop], rows: EntityRows, targets: list[Tensor]) -> Tensor:
    """For each question, the sum over the middle hops of KL(teacher, student). `targets` are over `rows`."""
    loss = hops[0].log_p.new_zeros(hops[0].rows.batch)
    for hop, target in zip(hops[1:-1], targets, strict=True):
        loss = loss + divergence(rows.take(target, hop.rows), hop)
    return loss
