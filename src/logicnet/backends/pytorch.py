"""The PyTorch back end: the circuit in log space, on any device, differentiable to any order.

It implements `Backend`. One pass up serves every query: they differ only in how a node combines its terms. Values
carry a last axis for the k best, which has length one except in `top`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import inf

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from logicnet._compat import is_transforming
from logicnet.backends.circuit_inputs import Answer, CircuitInputs
from logicnet.compiler.circuit import Circuit, Program
from logicnet.evaluation.gather import Gather
from logicnet.tensors.inputs import packing, unpacked, widest_float
from logicnet.tensors.layout_index import LayoutIndex, on_device
from logicnet.tensors.masked_logits import EXTREME, has_extreme
from logicnet.tensors.plain import UNKNOWN

CHUNK_CELLS = 20_000_000  # back-pointers held at a time
# From the operands of a run, [nodes, terms, 2, rows, k], to its values [nodes, rows, k].
Combine = Callable[[Tensor], Tensor]
# The same, with back-pointers [3, nodes, rows, k]: the chosen term, and the rank of each of its two operands.
Choose = Callable[[Tensor], tuple[Tensor, Tensor]]
# A program's slots lie in blocks: these four, and then one for each run.
_CONSTANTS, _LITERALS, _EXTRAS, _STATES, _FIRST_RUN = range(5)


class _WiredProgram:
    """A program's runs, each wired to the blocks before it."""

    def __init__(self, circuit: Circuit, program: Program) -> None:
        arities, counts = program.runs.T
        self.starts = np.cumsum([0, 2, circuit.literals, circuit.extras, len(circuit.initial), *counts])
        pieces = np.split(program.operands, np.cumsum(arities * counts))
        self.operands = [piece.reshape(-1, arity, 2) for piece, arity in zip(pieces, arities, strict=False)]
        self.runs = [Gather(self.starts, operands) for operands in self.operands]
        self.outputs = Gather(self.starts, program.outputs)
        self.output_slots = program.outputs

    def up(self, literals: Tensor, extras: Tensor, states: Tensor, combine: Combine) -> Tensor:
        """The outputs' values from the leaves', each [slots, rows, k]."""
        constants = torch.full_like(states[:1], -inf).repeat(2, 1, 1)
        constants[0, :, 0] = 0
        blocks = [constants, literals, extras, states]
        for run in self.runs:
            blocks.append(combine(run.gather(blocks)))
        return self.outputs.gather(blocks)

    def down(self, wanted: Tensor, choices: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Follow back-pointers from the ranks wanted of the outputs (-1 for none) to those of literals and states.

        Each run takes its back-pointers off the end of `choices`.
        """
        ranks = wanted.new_full((self.starts[-1], *wanted.shape[1:]), -1)
        slots = on_device(self.output_slots, wanted)
        ranks.scatter_reduce_(0, slots[:, None, None].expand_as(wanted), wanted, "amax")
        for run in reversed(range(len(self.runs))):
            own_ranks = self._block(ranks, _FIRST_RUN + run).clone()
            term, *operand_ranks = choices.pop().take_along_dim(own_ranks.clamp(min=0)[None], -1)
            operands = on_device(self.operands[run], wanted)
            for side, rank in enumerate(operand_ranks):
                slots = operands[..., side].gather(1, term.flatten(1)).view_as(term)
                ranks.scatter_reduce_(0, slots, rank.masked_fill(own_ranks < 0, -1), "amax")
        return self._block(ranks, _LITERALS), self._block(ranks, _STATES)

    def _block(self, slots: Tensor, block: int) -> Tensor:
        return slots[self.starts[block] : self.starts[block + 1]]


class _WiredCircuit:
    """What this back end works out once for a circuit. The kernel's callers need only the index."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self.index = LayoutIndex(circuit.sizes)

    @cached_property
    def step(self) -> _WiredProgram:
        return _WiredProgram(self.circuit, self.circuit.step)

    @cached_property
    def final(self) -> _WiredProgram:
        return _WiredProgram(self.circuit, self.circuit.final)


_wired = lru_cache(maxsize=16)(_WiredCircuit)


def index_of(circuit: Circuit) -> LayoutIndex:
    """The maps between a circuit's outputs, logit columns and literals."""
    return _wired(circuit).index


def literal_weights(inputs: CircuitInputs) -> Tensor:
    """The literals' log weights, [rows, length, literals], in the device's widest float.

    They are log p, or -inf against `known`. A row with a NaN logit is all NaN.

    >>> import logicnet as ln
    >>> literal_weights(ln.Rules("label a, b").teacher(torch.zeros(2), known=[1, -100]).inputs).exp().tolist()
    [[[0.0, 0.5, 0.5, 0.5]]]
    """
    index = index_of(inputs.circuit)
    logits = inputs.logits.to(widest_float(inputs.logits.device))
    own_rows = logits.shape[:-1].numel() // inputs.length if inputs.length else inputs.rows
    logits = _repeated(logits.reshape(own_rows, inputs.length, logits.shape[-1]), inputs.rows)
    if inputs.mask is not None:
        logits = logits.masked_fill(~_repeated(inputs.mask, inputs.rows)[..., None], 0)
    literals = index.literal_log_probs(logits)
    if inputs.known is not None:
        known = _repeated(inputs.known, inputs.rows)[..., on_device(index.literal_output, logits)]
        literals = literals.masked_fill((known >= 0) & (known != on_device(index.literal_value, logits)), -inf)
    has_nan = logits.isnan().flatten(1).any(1)
    return literals + torch.where(has_nan, torch.nan, 0.0)[:, None, None]


def _repeated(tensor: Tensor, rows: int) -> Tensor:
    if len(tensor) == rows:
        return tensor
    return tensor[torch.arange(rows, device=tensor.device) % max(len(tensor), 1)]


@dataclass
class PackedLeaves:
    """The log weights of a batch's leaves, with each row's unmasked positions first.

    Attributes:
        literals: [rows, length, literals].
        extras: [rows, length + 1, extra leaves].
        alive, order: [rows, length], from `packing`.
    """

    literals: Tensor
    extras: Tensor
    alive: Tensor
    order: Tensor

    @classmethod
    def of(cls, inputs: CircuitInputs) -> "PackedLeaves":
        """The leaves of `inputs`, differentiable in its logits and extras."""
        literals = literal_weights(inputs)
        extras = _repeated(inputs.extras.to(literals), inputs.rows).expand(-1, inputs.length + 1, -1)
        if inputs.mask is None:
            order, alive = packing(torch.ones_like(literals[..., 0]))
        else:
            order, alive = packing(_repeated(inputs.mask, inputs.rows))
            literals = literals.take_along_dim(order[..., None], 1)
        return cls(literals, extras, alive, order)

    def up(self, circuit: Circuit, combine: Combine, k: int = 1) -> Tensor:
        """The root's k best values, [rows, k]."""

        def ranked(values: Tensor) -> Tensor:
            """[rows, slots] to [slots, rows, k]: a leaf has one value, and no second best."""
            return functional.pad(values.T[..., None], (0, k - 1), value=-inf)

        wired = _wired(circuit)
        rows = len(self.literals)
        states = ranked(on_device(circuit.initial, self.literals).to(self.literals).log().expand(rows, -1))
        positions = zip(self.literals.unbind(1), self.extras.unbind(1), self.alive.unbind(1), strict=False)
        for literals, extras, alive in positions:
            following = wired.step.up(ranked(literals), ranked(extras), states, combine)
            states = torch.where(alive[:, None], following, states)
        last_extras = self.extras[torch.arange(rows, device=states.device), self.alive.sum(1)]
        no_literals = self.literals.new_zeros(rows, circuit.literals)
        root = wired.final.up(ranked(no_literals), ranked(last_extras), states, combine)[0]
        # The empty sum ties the result to the logits even when no position is read.
        return root + self.literals[:, :0].sum()


def log_sum(terms: Tensor, dim: int) -> Tensor:
    """logsumexp, with a gradient of zero and not NaN where every term is impossible.

    >>> log_sum(torch.tensor([[0.0, -inf], [-inf, -inf]]), 1)
    tensor([0., -inf])
    """
    highest = terms.detach().amax(dim, keepdim=True).nan_to_num(nan=0.0, neginf=0.0)
    total = (terms - highest).exp().sum(dim)
    impossible = total == 0
    return (total.masked_fill(impossible, 1).log() + highest.squeeze(dim)).masked_fill(impossible, -inf)


def _sum_of_products(operands: Tensor) -> Tensor:
    if operands.shape[1] == 1:
        return operands[:, 0].sum(1)
    return log_sum(operands.sum(2), 1)


def capped(log_z: Tensor, *log_weights: Tensor) -> Tensor:
    """log Z without the error that takes it above zero, where it cannot be unless some weight is above one.

    >>> capped(torch.tensor([1e-7, -2.0]), torch.zeros(3))
    tensor([ 0., -2.])
    """
    excess = log_z.detach().clamp(min=0)
    for weights in log_weights:
        excess = excess.masked_fill((weights > 0).any(), 0)
    return log_z - excess


def _if_unusual(inputs: CircuitInputs, log_z: Tensor) -> Tensor | None:
    """The second half of an `Answer`."""
    if (log_z > -EXTREME).all():
        return None
    if log_z.isfinite().all() and not has_extreme(inputs.logits):
        return None
    return log_z.detach()


def log_partition(inputs: CircuitInputs, scale: float | None = None) -> Answer:
    """See `Backend.log_partition`."""
    log_z = PackedLeaves.of(inputs).up(inputs.circuit, _sum_of_products)[:, 0]
    log_z = capped(log_z, inputs.extras)
    result = log_z if scale is None else log_z.sum() * scale
    return result.to(inputs.logits.dtype), _if_unusual(inputs, log_z)


def _with_gradient(circuit: Circuit, leaves: PackedLeaves) -> tuple[Tensor, Tensor, Tensor]:
    """log Z, and its gradient in the literals and in the extra leaves, which can be differentiated again."""

    def log_z_of(literals: Tensor, extras: Tensor) -> Tensor:
        return PackedLeaves(literals, extras, leaves.alive.clone(), leaves.order).up(circuit, _sum_of_products)[:, 0]

    variables = [leaves.literals, leaves.extras]
    if is_transforming():  # plain autograd is refused inside torch.func, and would lose forward-mode tangents
        log_z, pull_back = torch.func.vjp(log_z_of, *variables)[:2]
        by_literal, by_extra = pull_back(torch.ones_like(log_z))
        return log_z, by_literal, by_extra
    create_graph = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in variables)
    if not create_graph:
        variables = [tensor.detach() for tensor in variables]
    with torch.inference_mode(False), torch.enable_grad():
        # Copies, since autograd cannot save what was made in inference mode.
        variables = [tensor.clone().requires_grad_() for tensor in variables]
        log_z = log_z_of(*variables)
        by_literal, by_extra = torch.autograd.grad(
            log_z.sum(), variables, create_graph=create_graph, materialize_grads=True
        )
    return log_z, by_literal, by_extra


def marginals(inputs: CircuitInputs, flows: bool = False) -> tuple[Tensor, Tensor, Tensor | None]:
    """See `Backend.marginals`. They are the gradient of log Z with respect to the leaves, so the flows come free."""
    leaves = PackedLeaves.of(inputs)
    log_z, by_literal, by_extra = _with_gradient(inputs.circuit, leaves)
    columns = unpacked(index_of(inputs.circuit).literals_to_columns(by_literal), leaves.order, leaves.alive, 0)
    columns = columns - (columns.detach() - 1).clamp(min=0)  # rounding must not take one above 1
    logits = inputs.logits
    return columns.reshape(logits.shape).to(logits), by_extra.to(logits), _if_unusual(inputs, log_z)


def _chunks(inputs: CircuitInputs, k: int) -> Iterator[PackedLeaves]:
    """The rows, few enough at a time for their back-pointers to fit in CHUNK_CELLS."""
    leaves = PackedLeaves.of(inputs._replace(logits=inputs.logits.detach(), extras=inputs.extras.detach()))
    cells_per_row = k * (inputs.circuit.terms + 1) * max(inputs.length, k.bit_length())
    size = max(CHUNK_CELLS // cells_per_row, 1)
    tensors = (leaves.literals, leaves.extras, leaves.alive, leaves.order)
    for parts in zip(*(tensor.split(size) for tensor in tensors), strict=True):
        yield PackedLeaves(*parts)


def _decode(inputs: CircuitInputs, k: int, choose: Choose) -> tuple[Tensor, Tensor]:
    """Assignments [k, rows, length, outputs] and their log weights [k, rows], by back-pointers."""
    circuit = inputs.circuit
    wired = _wired(circuit)
    choices: list[Tensor] = []

    def combine(operands: Tensor) -> Tensor:
        values, pointers = choose(operands)
        choices.append(pointers)
        return values

    assignments = []
    log_weights = []
    for leaves in _chunks(inputs, k):
        log_weights.append(leaves.up(circuit, combine, k).T)
        rows = len(leaves.alive)
        every_rank = torch.arange(k, device=leaves.alive.device).expand(1, rows, k)
        _, states = wired.final.down(every_rank, choices)
        found = states.new_zeros(inputs.length, len(circuit.sizes), rows, k)
        output = on_device(wired.index.literal_output, found)
        value = on_device(wired.index.literal_value, found)[:, None, None]
        for position in reversed(range(inputs.length)):
            alive = leaves.alive[:, position, None]
            literals, earlier = wired.step.down(states.masked_fill(~alive, -1), choices)
            states = torch.where(alive, earlier, states)
            found[position].index_add_(0, output, (literals >= 0) * value)
        assignments.append(unpacked(found.permute(3, 2, 0, 1), leaves.order, leaves.alive, UNKNOWN))
    return torch.cat(assignments, 1), torch.cat(log_weights, 1)


def rank_pairs(k: int, device: torch.device) -> Tensor:
    """The ranks (i, j) in two sorted lists whose sum can be among the k best: (i + 1)(j + 1) - 1 pairs beat it.

    >>> rank_pairs(2, torch.device("cpu")).tolist()
    [[0, 0], [0, 1], [1, 0]]
    """
    return torch.tensor([(i, j) for i in range(k) for j in range(k // (i + 1))], device=device)


def top(inputs: CircuitInputs, k: int) -> tuple[Tensor, Tensor]:
    """See `Backend.top`."""
    pairs = rank_pairs(k, inputs.logits.device)

    def best(operands: Tensor) -> tuple[Tensor, Tensor]:
        left = operands[:, :, 0][..., pairs[:, 0]]
        right = operands[:, :, 1][..., pairs[:, 1]]
        sums = (left + right).movedim(1, 2).flatten(2)  # [nodes, rows, terms x pairs]
        # Unlike `topk`, `max` takes the first of tied terms, as the kernel does.
        values, place = sums.topk(k) if k > 1 else sums.max(-1, keepdim=True)
        return values, torch.stack([place // len(pairs), *pairs[place % len(pairs)].unbind(-1)])

    return _decode(inputs, k, best)


def _draw(operands: Tensor) -> tuple[Tensor, Tensor]:
    """Choose each node's term in proportion to its weight, by adding Gumbel noise."""
    terms = operands.sum(2)
    noise = -torch.empty_like(terms).exponential_().clamp(min=1e-30).log()
    term = (terms + noise).argmax(1)
    first_rank = torch.zeros_like(term)
    return log_sum(terms, 1), torch.stack([term, first_rank, first_rank])


def assignment(inputs: CircuitInputs, sample: bool) -> Answer:
    """See `Backend.assignment`."""
    found, log_weights = _decode(inputs, 1, _draw) if sample else top(inputs, 1)
    return found[0], _if_unusual(inputs, log_weights[0])
