"""The neural state machine of He et al. (WSDM 2021): an instruction for each hop, and a reasoner that follows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from logicnet.kbqa import kernels
from logicnet.kbqa.frontier import EntityRows, FrontierLimits, HopEdges, probabilities, step_from
from logicnet.kbqa.graph import STAY, reverse, spans
from logicnet.kbqa.settings import StateMachineShape
from logicnet.models.word_encoders import WordEncoder

# Probability is spread over many entities, so messages are faint. This fixed factor of a weight speeds learning.
GAIN = 8.0


@dataclass(frozen=True)
class QuestionBatch:
    """Questions as their encoder prepared them, with their numbers of words, topic entities and answers."""

    words: Sequence[Any]
    lengths: Tensor
    topics: EntityRows
    answers: EntityRows


class StateTerms(NamedTuple):
    """A row's state is `relu(bases[base_of[row]] + the sum over its slots of mass * vectors[message])`."""

    bases: Tensor
    base_of: np.ndarray
    vectors: Tensor
    mass: Tensor


@dataclass(frozen=True)
class Hop:
    """The distribution `log_p` [rows] after a hop, and the rows' `states` [rows, width].

    The `edges` that it followed and the `terms` of its states explain an answer. The start has neither.
    """

    rows: EntityRows
    log_p: Tensor
    states: Tensor
    edges: HopEdges | None = None
    terms: StateTerms | None = None


class Instructions(nn.Module):
    """Reads a question with an LSTM, and attends over its words once for each hop."""

    def __init__(self, encoder: WordEncoder, shape: StateMachineShape) -> None:
        super().__init__()
        self.encoder = encoder
        self.dropout = nn.Dropout(0.2)
        self.lstm = nn.LSTM(encoder.width, shape.width, batch_first=True)
        self.queries = nn.ModuleList(nn.Linear(2 * shape.width, shape.width) for _ in range(shape.hops))
        # A bias would cancel in the softmax.
        self.attention = nn.Parameter(torch.randn(shape.width) * 0.5)

    def forward(self, batch: QuestionBatch) -> list[Tensor]:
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


class _UpdateStates(torch.autograd.Function):
    """The new states and their scores, with no [edges, width] or [slots, width] tensor in between."""

    @staticmethod
    def forward(
        ctx: Any, bases: Tensor, vectors: Tensor, mass: Tensor, readout: Tensor, base_of: np.ndarray, edges: HopEdges
    ) -> tuple[Tensor, Tensor]:
        states = bases.new_empty(len(base_of), bases.shape[1])
        ctx.indices = (base_of, edges.heads, edges.links, edges.messages)
        ctx.bases_shape = bases.shape
        kernels.update(*_arrays(bases, vectors, mass), *ctx.indices, *_arrays(states))
        ctx.save_for_backward(vectors, mass, readout, states)
        ctx.set_materialize_grads(False)  # the last hop's states have no gradient, and zeros would cost a pass
        return states, states @ readout

    @staticmethod
    def backward(ctx: Any, grad_states: Tensor | None, grad_scores: Tensor | None) -> tuple[Tensor | None, ...]:
        vectors, mass, readout, states = ctx.saved_tensors
        if grad_states is None:
            grad_states = states[:0]
        if grad_scores is None:
            grad_scores = states.new_zeros(len(states))
        grads = [states.new_zeros(ctx.bases_shape), *map(torch.zeros_like, (vectors, mass, readout))]
        inputs = _arrays(vectors, mass, readout, states, grad_states, grad_scores)
        kernels.update_gradients(*inputs, *ctx.indices, *_arrays(*grads))
        return *grads, None, None


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _update_states(terms: StateTerms, readout: Tensor, edges: HopEdges) -> tuple[Tensor, Tensor]:
    """The states [rows, width] and their scores [rows]: by the kernel where it can, and else in plain PyTorch."""
    bases, base_of, vectors, mass = terms
    if bases.is_cpu:
        return _UpdateStates.apply(bases, vectors, mass, readout, base_of, edges)
    owners = torch.as_tensor(edges.owners, device=bases.device)
    arrivals = mass[:, None] * pick(vectors, edges.messages)
    states = pick(bases, base_of).index_add(0, owners, arrivals).relu()
    return states, states @ readout


def pick(values: Tensor, index: Tensor | np.ndarray) -> Tensor:
    """Rows of `values` on any device. The graph, and so every index, stays on the CPU."""
    if isinstance(index, np.ndarray):
        index = torch.from_numpy(index)
    return values.index_select(0, index.to(values.device))


class Reasoner(nn.Module):
    """Moves a distribution over entities one hop for each instruction.

    The paper's update is `relu(W [state; sum over edges of p(source) * relu(instruction * W_R relation)] + b)`. Here W
    is split into `keep` and `absorb`, so that `absorb` meets each (question, relation) once and `keep` meets each
    kind of entity once. No entity has a vector of its own, which is why new facts need no training.
    """

    def __init__(self, shape: StateMachineShape) -> None:
        super().__init__()
        width = shape.width
        self.relations = nn.Parameter(torch.randn(shape.moves, width))
        self.describe = nn.Linear(width, width, bias=False)
        self.match = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(shape.hops))
        self.keep = nn.ModuleList(nn.Linear(width, width) for _ in range(shape.hops))
        self.absorb = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(shape.hops))
        self.readout = nn.Parameter(torch.randn(width) * 0.1)
        self.describe.weight.data *= 0.1

    def resting(self, rows: EntityRows, which: np.ndarray, hops: int) -> tuple[Tensor, np.ndarray]:
        """The states, after `hops`, of entities that no message has reached: a table, and each entity's place in it.

        A first state sums the entity's incoming relations. The paper counts each edge; we count each relation once,
        so that a hub's state does not drown its messages.
        """
        graph = rows.graph.adjacency
        entities = rows.entities[which]
        kinds, places = _distinct(graph.kinds[entities])
        one_of_each_kind = np.empty(len(kinds), np.int64)
        one_of_each_kind[places] = entities
        starts = graph.groups[one_of_each_kind]
        stops = graph.groups[one_of_each_kind + 1]
        sizes = stops - starts
        moves = torch.from_numpy(reverse(graph.moves[spans(starts, stops)])).to(self.relations.device)
        offsets = torch.from_numpy(np.cumsum(sizes) - sizes).to(moves.device)
        states = self.describe(functional.embedding_bag(moves, self.relations, offsets, mode="sum")).relu()
        for layer in list(self.keep)[:hops]:
            states = layer(states).relu()
        return states, places

    def start(self, rows: EntityRows, seeds: EntityRows, states: Tensor | None = None) -> Hop:
        """Before the first hop: an even distribution over `seeds`, which are among `rows`."""
        if states is None:
            table, places = self.resting(rows, np.arange(len(rows)), 0)
            states = pick(table, places)
        return Hop(rows, rows.normalise(rows.among(seeds).to(states)).log(), states)

    def hop(self, number: int, instruction: Tensor, last: Hop, edges: HopEdges, barred: Tensor | None = None) -> Hop:
        """Take hop `number` (from 0) along `edges`. Rows that are `barred` or unreached get no probability."""
        base_of = edges.earlier.copy()
        states = last.states
        new_rows = np.flatnonzero(base_of < 0)
        if len(new_rows):
            table, places = self.resting(edges.rows, new_rows, number)
            base_of[new_rows] = len(states) + places
            states = torch.cat([states, table])

        questions, moves = map(torch.from_numpy, np.divmod(edges.pairs, len(self.relations)))
        used, places = torch.unique(moves, return_inverse=True)
        relations = pick(self.match[number](pick(self.relations, used)), places)
        vectors = self.absorb[number]((pick(instruction, questions) * relations).relu()) * GAIN

        arriving = pick(probabilities(last.log_p), edges.sources)
        slots = torch.from_numpy(edges.slots).to(arriving.device)
        mass = arriving.new_zeros(len(edges.links)).index_add(0, slots, arriving)

        terms = StateTerms(self.keep[number](states), base_of, vectors, mass)
        states, scores = _update_states(terms, self.readout, edges)
        allowed = torch.from_numpy(edges.heads >= 0)
        if barred is not None:
            allowed &= ~barred
        return Hop(edges.rows, edges.rows.log_softmax(scores, allowed), states, edges, terms)


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with the inverse, for small whole numbers, without sorting them all."""
    places = np.zeros(values.max(initial=0) + 1, np.int64)
    places[values] = 1
    distinct = np.flatnonzero(places)
    places[distinct] = np.arange(len(distinct))
    return distinct, places[values]


class StateMachine(nn.Module):
    """Reasons forwards from the topic entities. It is the student, and the forward half of a teacher."""

    def __init__(self, encoder: WordEncoder, shape: StateMachineShape) -> None:
        super().__init__()
        self.shape = shape
        self.instructions = Instructions(encoder, shape)
        self.reasoner = Reasoner(shape)

    def forward(self, batch: QuestionBatch, limits: FrontierLimits) -> list[Hop]:
        """The start, and then each hop."""
        return self.follow(self.instructions(batch), batch.topics, batch.topics, limits)

    def follow(
        self, instructions: list[Tensor], rows: EntityRows, topics: EntityRows, limits: FrontierLimits
    ) -> list[Hop]:
        """Walk from `topics`. Any other `rows` have their states kept up to date, which changes no probability."""
        hops = [self.reasoner.start(rows, topics)]
        for number, instruction in enumerate(instructions):
            shift = int(torch.randint(2**30, ())) if self.training else 0
            edges = step_from(hops[-1].rows, hops[-1].log_p, limits, shift, hops[-1].edges)
            hops.append(self.reasoner.hop(number, instruction, hops[-1], edges, self._barred(number, edges, topics)))
        return hops

    def _barred(self, number: int, edges: HopEdges, topics: EntityRows) -> Tensor | None:
        """The rows on which hop `number` (from 0) may not end."""
        is_last = number + 1 == self.shape.hops
        may_return = self.shape.topic_answers if is_last else self.shape.through_topic
        if not may_return:
            return edges.rows.among(topics)
        if number == 0:
            return _only_stayed(edges)
        return None


def _only_stayed(edges: HopEdges) -> Tensor:
    """The rows that nothing but a self-loop reaches. Barring them on the first hop puts a fact behind every answer."""
    stayed = edges.pairs[edges.messages] % edges.rows.graph.moves == STAY
    last_of_its_row = edges.links < 0
    return torch.from_numpy((stayed & last_of_its_row)[edges.heads])
