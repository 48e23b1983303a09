"""The neural state machine of He et al. (WSDM 2021): an instruction for each hop, and a reasoner that follows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from logicnet.kbqa import kernels
from logicnet.kbqa.frontier import Bounds, Rows, Step, probabilities, step_from
from logicnet.kbqa.graph import STAY, reverse, spans
from logicnet.models.word_encoders import WordEncoder

# Probability is spread over many entities, so messages are faint. This fixed factor of a weight speeds learning.
GAIN = 8.0


@dataclass(frozen=True)
class Shape:
    """What a network is built from. The last two say where a walk may come back to a topic entity."""

    moves: int
    hops: int
    width: int
    through_topic: bool
    topic_answers: bool


@dataclass(frozen=True)
class Batch:
    """Questions as their encoder prepared them, with their numbers of words, topic entities and answers."""

    words: Sequence[Any]
    lengths: Tensor
    topics: Rows
    answers: Rows


@dataclass(frozen=True)
class Hop:
    """The distribution `log_p` over `rows` after a hop, and the rows' `states` [rows, width].

    A row's state is `relu(bases[base_of[row]] + its slots' mass * vectors)`. Those four `parts` explain an answer.
    """

    rows: Rows
    log_p: Tensor
    states: Tensor
    step: Step | None = None
    parts: tuple[Tensor, np.ndarray, Tensor, Tensor] | None = None


class Instructions(nn.Module):
    """Reads a question with an LSTM, and attends over its words once for each hop."""

    def __init__(self, encoder: WordEncoder, shape: Shape) -> None:
        super().__init__()
        self.encoder, self.dropout = encoder, nn.Dropout(0.2)
        self.lstm = nn.LSTM(encoder.width, shape.width, batch_first=True)
        self.queries = nn.ModuleList(nn.Linear(2 * shape.width, shape.width) for _ in range(shape.hops))
        # A bias would cancel in the softmax.
        self.attention = nn.Parameter(torch.randn(shape.width) * 0.5)

    def forward(self, batch: Batch) -> list[Tensor]:
        """One [batch, width] instruction for each hop."""
        vectors = self.encoder(batch.words)
        words, _ = self.lstm(self.dropout(functional.layer_norm(vectors, vectors.shape[-1:])))
        question = words[torch.arange(len(words)), batch.lengths - 1]
        padding = (torch.arange(words.shape[1])[:, None] >= batch.lengths[:, None, None]).to(words.device)
        instructions = [torch.zeros_like(question)]
        for layer in self.queries:
            query = layer(torch.cat([instructions[-1], question], 1))
            scores = (words @ (query * self.attention)[..., None]).masked_fill(padding, -torch.inf)
            instructions.append((scores.softmax(1) * words).sum(1))
        return instructions[1:]


class _Update(torch.autograd.Function):
    """The new states and their scores, with no [edges, width] or [slots, width] tensor in between."""

    @staticmethod
    def forward(
        ctx: Any, bases: Tensor, vectors: Tensor, mass: Tensor, readout: Tensor, base_of: np.ndarray, step: Step
    ) -> tuple[Tensor, Tensor]:
        states = bases.new_empty(len(base_of), bases.shape[1])
        ctx.index, ctx.bases = (base_of, step.heads, step.links, step.messages), bases.shape
        kernels.update(*_arrays(bases, vectors, mass), *ctx.index, *_arrays(states))
        ctx.save_for_backward(vectors, mass, readout, states)
        ctx.set_materialize_grads(False)
        return states, states @ readout

    @staticmethod
    def backward(ctx: Any, state_slopes: Tensor | None, score_slopes: Tensor | None) -> tuple[Tensor | None, ...]:
        *inputs, states = ctx.saved_tensors
        slopes = states.new_zeros(ctx.bases), *map(torch.zeros_like, inputs)
        state_slopes = states[:0] if state_slopes is None else state_slopes
        score_slopes = states.new_zeros(len(states)) if score_slopes is None else score_slopes
        kernels.update_gradients(*_arrays(*inputs, states, state_slopes, score_slopes), *ctx.index, *_arrays(*slopes))
        return *slopes, None, None


def _arrays(*tensors: Tensor) -> Any:
    return tuple(tensor.detach().contiguous().numpy() for tensor in tensors)


def _update(
    bases: Tensor, vectors: Tensor, mass: Tensor, readout: Tensor, base_of: np.ndarray, step: Step
) -> tuple[Tensor, Tensor]:
    """The kernel on the CPU, and the same sums in plain PyTorch elsewhere."""
    if bases.is_cpu:
        return _Update.apply(bases, vectors, mass, readout, base_of, step)
    owners = torch.as_tensor(step.owners, device=bases.device)
    states = pick(bases, base_of).index_add(0, owners, mass[:, None] * pick(vectors, step.messages)).relu()
    return states, states @ readout


def pick(values: Tensor, index: Tensor | np.ndarray) -> Tensor:
    """Rows of `values` on any device. The graph, and so every index, stays on the CPU."""
    return values.index_select(
        0, (torch.from_numpy(index) if isinstance(index, np.ndarray) else index).to(values.device)
    )


class Reasoner(nn.Module):
    """Moves a distribution over entities one hop for each instruction.

    The paper's update is `relu(W [state; sum over edges of p(source) * relu(instruction * W_R relation)] + b)`. Here W
    is split into `keep` and `absorb`, so that `absorb` meets each (question, relation) once and `keep` meets each
    kind of entity once. No entity has a vector of its own, which is why new facts need no training.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.width
        self.relations = nn.Parameter(torch.randn(shape.moves, width))
        self.describe = nn.Linear(width, width, bias=False)
        self.match, self.keep, self.absorb = (
            nn.ModuleList(nn.Linear(width, width, bias=bias) for _ in range(shape.hops))
            for bias in (False, True, False)
        )
        self.readout = nn.Parameter(torch.randn(width) * 0.1)
        self.describe.weight.data *= 0.1

    def resting(self, rows: Rows, which: np.ndarray, hops: int) -> tuple[Tensor, np.ndarray]:
        """The states, after `hops`, of entities that no message has reached: a table, and each entity's place in it.

        A first state sums the entity's incoming relations. The paper counts each edge; we count each relation once,
        so that a hub's state does not drown its messages.
        """
        graph, entities = rows.graph.adjacency, rows.entities[which]
        kinds, places = _distinct(graph.kinds[entities])
        examples = np.empty(len(kinds), np.int64)
        examples[places] = entities
        starts, stops = graph.groups[examples], graph.groups[examples + 1]
        moves = torch.from_numpy(reverse(graph.moves[spans(starts, stops)])).to(self.relations.device)
        offsets = torch.from_numpy(np.cumsum(stops - starts) - (stops - starts)).to(moves.device)
        states = self.describe(functional.embedding_bag(moves, self.relations, offsets, mode="sum")).relu()
        for layer in list(self.keep)[:hops]:
            states = layer(states).relu()
        return states, places

    def start(self, rows: Rows, seeds: Rows, states: Tensor | None = None) -> Hop:
        """Before the first hop: an even distribution over `seeds`, which are among `rows`."""
        if states is None:
            table, places = self.resting(rows, np.arange(len(rows)), 0)
            states = pick(table, places)
        return Hop(rows, rows.normalise(rows.among(seeds).to(states)).log(), states)

    def hop(self, number: int, instruction: Tensor, last: Hop, step: Step, barred: Tensor | None = None) -> Hop:
        """Take hop `number` (from 0) along `step`. Rows that are `barred` or unreached get no probability."""
        base_of, states = step.earlier.copy(), last.states
        if len(fresh := np.flatnonzero(base_of < 0)):
            table, places = self.resting(step.rows, fresh, number)
            base_of[fresh], states = len(states) + places, torch.cat([states, table])
        questions, moves = map(torch.from_numpy, np.divmod(step.pairs, len(self.relations)))
        used, places = torch.unique(moves, return_inverse=True)
        relations = pick(self.match[number](pick(self.relations, used)), places)
        vectors = self.absorb[number]((pick(instruction, questions) * relations).relu()) * GAIN
        arriving = pick(probabilities(last.log_p), step.sources)
        slots = torch.from_numpy(step.slots).to(arriving.device)
        mass = arriving.new_zeros(len(step.links)).index_add(0, slots, arriving)
        bases = self.keep[number](states)
        states, scores = _update(bases, vectors, mass, self.readout, base_of, step)
        allowed = torch.from_numpy(step.heads >= 0)
        log_p = step.rows.log_softmax(scores, allowed if barred is None else allowed & ~barred)
        return Hop(step.rows, log_p, states, step, (bases, base_of, vectors, mass))


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with the inverse, for small whole numbers, without sorting them all."""
    places = np.zeros(values.max(initial=0) + 1, np.int64)
    places[values] = 1
    distinct = np.flatnonzero(places)
    places[distinct] = np.arange(len(distinct))
    return distinct, places[values]


class StateMachine(nn.Module):
    """Reasons forwards from the topic entities. It is the student, and the forward half of a teacher."""

    def __init__(self, encoder: WordEncoder, shape: Shape) -> None:
        super().__init__()
        self.shape, self.instructions, self.reasoner = shape, Instructions(encoder, shape), Reasoner(shape)

    def forward(self, batch: Batch, bounds: Bounds) -> list[Hop]:
        """The start, and then each hop."""
        return self.follow(self.instructions(batch), batch.topics, batch.topics, bounds)

    def follow(self, instructions: list[Tensor], rows: Rows, topics: Rows, bounds: Bounds) -> list[Hop]:
        """Walk from `topics`. Any other `rows` have their states kept up to date, which changes no probability."""
        hops = [self.reasoner.start(rows, topics)]
        for number, instruction in enumerate(instructions):
            shift = int(torch.randint(2**30, ())) if self.training else 0
            step = step_from(hops[-1].rows, hops[-1].log_p, bounds, shift)
            barred = None
            if not (self.shape.topic_answers if number + 1 == self.shape.hops else self.shape.through_topic):
                barred = step.rows.among(topics)
            elif number == 0:
                barred = _only_stayed(step)
            hops.append(self.reasoner.hop(number, instruction, hops[-1], step, barred))
        return hops


def _only_stayed(step: Step) -> Tensor:
    """The rows that nothing but a self-loop reaches. Barring them on the first hop puts a fact behind every answer."""
    stayed = step.pairs[step.messages] % step.rows.graph.moves == STAY
    return torch.from_numpy((stayed & (step.links < 0))[step.heads])
