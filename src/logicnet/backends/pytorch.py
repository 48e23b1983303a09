"""The PyTorch back end: the same circuit in log space, on any device, differentiable to any order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from logicnet.backends.circuit_inputs import CircuitInputs
from logicnet.backends.cpu.bytecode import MAX_LOGIT
from logicnet.compiler.circuit import Circuit, Program
from logicnet.evaluation.gather import Gather
from logicnet.tensors.inputs import UNKNOWN, packing, unpacked

CHUNK_CELLS = 20_000_000  # back-pointers held at a time
# From the operands of a run, [nodes, terms, 2, rows, k], to its values [nodes, rows, k].
Combine = Callable[[Tensor], Tensor]


class _Wired:
    """A program's runs, wired to the blocks before them: constants, literals, extras, states, earlier runs."""

    def __init__(self, circuit: Circuit, program: Program) -> None:
        self.starts = np.cumsum([0, 2, circuit.literals, circuit.extras, len(circuit.initial), *program.runs[:, 1]])
        arities = program.runs[:, 0]
        pieces = np.split(program.operands, np.cumsum(arities * program.runs[:, 1]))
        self.operands = [piece.reshape(-1, arity, 2) for piece, arity in zip(pieces, arities, strict=False)]
        self.runs = [Gather(self.starts, operands) for operands in self.operands]
        self.outputs, self.output_slots = Gather(self.starts, program.outputs), program.outputs

    def up(self, literals: Tensor, extras: Tensor, states: Tensor, combine: Combine) -> Tensor:
        constants = torch.full_like(states[:1], -inf).repeat(2, 1, 1)
        constants[0, :, 0] = 0
        blocks = [constants, literals, extras, states]
        for run in self.runs:
            blocks.append(combine(run.gather(blocks)))
        return self.outputs.gather(blocks)

    def down(self, wanted: Tensor, choices: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Follow back-pointers from the ranks wanted of the outputs (-1 for none) to those of literals and states."""
        ranks = wanted.new_full((self.starts[-1], *wanted.shape[1:]), -1)
        slots = torch.from_numpy(self.output_slots).to(wanted.device)
        ranks.scatter_reduce_(0, slots[:, None, None].expand_as(wanted), wanted, "amax")
        for i in reversed(range(len(self.runs))):
            mine = ranks[self.starts[4 + i] : self.starts[5 + i]].clone()
            term, *sides = choices.pop().take_along_dim(mine.clamp(min=0)[None], -1)
            operands = torch.from_numpy(self.operands[i]).to(wanted.device)
            for side, rank in enumerate(sides):
                slots = operands[..., side].gather(1, term.flatten(1)).view_as(term)
                ranks.scatter_reduce_(0, slots, rank.masked_fill(mine < 0, -1), "amax")
        return ranks[2 : self.starts[2]], ranks[self.starts[3] : self.starts[4]]


class _Tables:
    """A circuit's two programs, and how its literals relate to logit columns and outputs."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit, sizes = circuit, circuit.sizes
        counts = np.where(sizes == 0, 2, sizes)
        first_column, first_literal = sizes.clip(1).cumsum() - sizes.clip(1), counts.cumsum() - counts
        self.output = np.repeat(np.arange(len(sizes)), counts)
        self.value = np.arange(counts.sum()) - first_literal[self.output]
        self.columns = np.flatnonzero((sizes[self.output] > 0) | (self.value == 1))
        alike = [(size, np.flatnonzero(sizes == size)) for size in np.unique(sizes)]
        self.groups = [(size, first_column[outputs, None] + np.arange(max(size, 1))) for size, outputs in alike]
        joined = [(first_literal[outputs, None] + np.arange(size or 2)).ravel() for size, outputs in alike]
        self.order = np.concatenate(joined).argsort()

    @cached_property
    def step(self) -> _Wired:
        return _Wired(self.circuit, self.circuit.step)

    @cached_property
    def final(self) -> _Wired:
        return _Wired(self.circuit, self.circuit.final)


@lru_cache(maxsize=16)
def _tables(circuit: Circuit) -> _Tables:
    return _Tables(circuit)


def _on(array: np.ndarray, like: Tensor) -> Tensor:
    return torch.from_numpy(array).to(like.device)


def literal_log_probs(circuit: Circuit, logits: Tensor) -> Tensor:
    """log p of each value of each output, [..., literals], from logits [..., width]."""
    logits, pieces = logits.clamp(-MAX_LOGIT, MAX_LOGIT), []
    for size, columns in _tables(circuit).groups:
        x = logits[..., _on(columns, logits)]
        pieces.append((x.log_softmax(-1) if size else functional.logsigmoid(torch.cat([-x, x], -1))).flatten(-2))
    return torch.cat(pieces, -1)[..., _on(_tables(circuit).order, logits)]


def literal_places(circuit: Circuit) -> tuple[np.ndarray, np.ndarray]:
    """Each literal's output, and its value."""
    return _tables(circuit).output, _tables(circuit).value


def column_literals(circuit: Circuit, literals: Tensor) -> Tensor:
    """The literals that the logit columns stand for: all of a class's, and a label's true one."""
    return literals[..., _on(_tables(circuit).columns, literals)]


def literal_marginals(circuit: Circuit, columns: Tensor) -> Tensor:
    """Probabilities by logit column, spread to the literals: a label's false literal gets the rest."""
    tables = _tables(circuit)
    column = _on(np.searchsorted(tables.columns, np.arange(circuit.literals)), columns)
    false = _on((circuit.sizes[tables.output] == 0) & (tables.value == 0), columns)
    return torch.where(false, 1 - columns[..., column], columns[..., column])


def literal_weights(problem: CircuitInputs) -> Tensor:
    """[rows, length, literals] in the widest float: log p, -inf against `known`, and all NaN for a row with a NaN."""
    tables, logits = _tables(problem.circuit), problem.logits
    logits = logits.to(torch.float32 if logits.device.type == "mps" else torch.float64)
    count = logits.shape[:-1].numel() // problem.length if problem.length else problem.rows
    logits = _repeated(logits.reshape(count, problem.length, logits.shape[-1]), problem.rows)
    if problem.mask is not None:
        logits = logits.masked_fill(~_repeated(problem.mask, problem.rows)[..., None], 0)
    literals = literal_log_probs(problem.circuit, logits)
    if problem.known is not None:
        known = _repeated(problem.known, problem.rows)[..., _on(tables.output, logits)]
        literals = literals.masked_fill((known >= 0) & (known != _on(tables.value, logits)), -inf)
    return literals + torch.where(logits.isnan().flatten(1).any(1), torch.nan, 0.0)[:, None, None]


def _repeated(tensor: Tensor, rows: int) -> Tensor:
    return tensor if len(tensor) == rows else tensor[torch.arange(rows, device=tensor.device) % max(len(tensor), 1)]


@dataclass
class Leaves:
    """A problem's leaves, with each row's unmasked positions first: `order` says where each came from."""

    literals: Tensor
    extras: Tensor
    alive: Tensor
    order: Tensor

    @classmethod
    def of(cls, problem: CircuitInputs) -> "Leaves":
        literals = literal_weights(problem)
        mask = torch.ones_like(literals[..., 0]) if problem.mask is None else _repeated(problem.mask, problem.rows)
        order, alive = packing(mask)
        extras = _repeated(problem.extras.to(literals), problem.rows).expand(-1, problem.length + 1, -1)
        packed = literals if problem.mask is None else literals.take_along_dim(order[..., None], 1)
        return cls(packed, extras, alive, order)

    def up(self, circuit: Circuit, combine: Combine, k: int = 1) -> Tensor:
        """The root's k best values, [rows, k]."""

        def ranked(values: Tensor) -> Tensor:
            return functional.pad(values.T[..., None], (0, k - 1), value=-inf)

        tables, rows = _tables(circuit), len(self.literals)
        states = ranked(_on(circuit.initial, self.literals).to(self.literals).log().expand(rows, -1))
        for t, (literals, extras) in enumerate(zip(self.literals.unbind(1), self.extras.unbind(1), strict=False)):
            following = tables.step.up(ranked(literals), ranked(extras), states, combine)
            states = torch.where(self.alive[:, t, None], following, states)
        ending = self.extras[torch.arange(rows, device=states.device), self.alive.sum(1)]
        unused = ranked(self.literals.new_zeros(rows, circuit.literals))
        # The sum ties the result to the logits even when no position is read.
        return tables.final.up(unused, ranked(ending), states, combine)[0] + self.literals[:, :0].sum()


def log_sum(terms: Tensor, dim: int) -> Tensor:
    """logsumexp, with a gradient of zero and not NaN where every term is impossible."""
    top = terms.detach().amax(dim, keepdim=True).nan_to_num(nan=0.0, neginf=0.0)
    total = (terms - top).exp().sum(dim)
    return (total.masked_fill(total == 0, 1).log() + top.squeeze(dim)).masked_fill(total == 0, -inf)


def _total(operands: Tensor) -> Tensor:
    return operands[:, 0].sum(1) if operands.shape[1] == 1 else log_sum(operands.sum(2), 1)


def capped(log_z: Tensor, *log_weights: Tensor) -> Tensor:
    """log Z without the error that takes it above zero, where it cannot be unless some weight is above one."""
    excess = log_z.detach().clamp(min=0)
    for weights in log_weights:
        excess = excess.masked_fill((weights > 0).any(), 0)
    return log_z - excess


def _suspect(log_z: Tensor) -> Tensor | None:
    return None if log_z.isfinite().all() else log_z.detach()


def log_partition(problem: CircuitInputs, scale: float | None = None) -> tuple[Tensor, Tensor | None]:
    """As `native.log_partition`."""
    log_z = Leaves.of(problem).up(problem.circuit, _total)[:, 0]
    log_z = capped(log_z, problem.extras)
    return (log_z if scale is None else log_z.sum() * scale).to(problem.logits.dtype), _suspect(log_z)


def marginals(problem: CircuitInputs, flows: bool = True) -> tuple[Tensor, Tensor, Tensor | None]:
    """As `native.marginals`: the gradient of log Z with respect to the leaves."""
    leaves = Leaves.of(problem)
    again = leaves.literals.requires_grad or leaves.extras.requires_grad and torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        inputs = [(x if again else x.detach()).clone().requires_grad_() for x in (leaves.literals, leaves.extras)]
        log_z = Leaves(inputs[0], inputs[1], leaves.alive.clone(), leaves.order).up(problem.circuit, _total)[:, 0]
        literals, extras = torch.autograd.grad(log_z.sum(), inputs, create_graph=again, materialize_grads=True)
    result = unpacked(column_literals(problem.circuit, literals), leaves.order, leaves.alive, 0)
    result = result - (result.detach() - 1).clamp(min=0)
    return result.reshape(problem.logits.shape).to(problem.logits), extras.to(problem.logits), _suspect(log_z)


def _chunks(problem: CircuitInputs, k: int) -> Iterator[Leaves]:
    leaves = Leaves.of(problem._replace(logits=problem.logits.detach(), extras=problem.extras.detach()))
    size = max(CHUNK_CELLS // (k * (problem.circuit.terms + 1) * max(problem.length, k.bit_length())), 1)
    for parts in zip(*(tensor.split(size) for tensor in vars(leaves).values()), strict=True):
        yield Leaves(*parts)


def _decode(problem: CircuitInputs, k: int, choose: Callable[[Tensor], tuple[Tensor, Any]]) -> tuple[Tensor, Tensor]:
    """Assignments [k, rows, length, outputs] and their log weights [k, rows].

    `choose` gives a run's values and its back-pointers [3, nodes, rows, k]: the term, and each operand's rank.
    """
    circuit, tables, found, scores = problem.circuit, _tables(problem.circuit), [], []
    choices: list[Tensor] = []

    def combine(operands: Tensor) -> Tensor:
        values, pointers = choose(operands)
        choices.append(pointers)
        return values

    for leaves in _chunks(problem, k):
        scores.append(leaves.up(circuit, combine, k).T)
        rows, device = len(leaves.alive), leaves.alive.device
        states = tables.final.down(torch.arange(k, device=device).expand(1, rows, k), choices)[1]
        result = states.new_zeros(problem.length, len(circuit.sizes), rows, k)
        for t in reversed(range(problem.length)):
            alive = leaves.alive[:, t, None]
            literals, earlier = tables.step.down(states.masked_fill(~alive, -1), choices)
            states = torch.where(alive, earlier, states)
            result[t].index_add_(
                0, _on(tables.output, result), (literals >= 0) * _on(tables.value, result)[:, None, None]
            )
        found.append(unpacked(result.permute(3, 2, 0, 1), leaves.order, leaves.alive, UNKNOWN))
    return torch.cat(found, 1), torch.cat(scores, 1)


def rank_pairs(k: int, device: torch.device) -> Tensor:
    """The ranks (i, j) in two sorted lists whose sum can be among the k best: (i + 1)(j + 1) - 1 pairs beat it."""
    return torch.tensor([(i, j) for i in range(k) for j in range(k // (i + 1))], device=device)


def top(problem: CircuitInputs, k: int) -> tuple[Tensor, Tensor]:
    """The k best assignments and their log weights, which are -inf where fewer exist."""
    pairs = rank_pairs(k, problem.logits.device)

    def best(operands: Tensor) -> tuple[Tensor, Tensor]:
        sums = (operands[:, :, 0][..., pairs[:, 0]] + operands[:, :, 1][..., pairs[:, 1]]).movedim(1, 2).flatten(2)
        values, index = sums.topk(k) if k > 1 else sums.max(-1, keepdim=True)
        return values, torch.stack([index // len(pairs), *pairs[index % len(pairs)].unbind(-1)])

    return _decode(problem, k, best)


def _draw(operands: Tensor) -> tuple[Tensor, Tensor]:
    terms = operands.sum(2)
    term = (terms - torch.empty_like(terms).exponential_().clamp(min=1e-30).log()).argmax(1)
    return log_sum(terms, 1), torch.stack([term, term * 0, term * 0])


def assignment(problem: CircuitInputs, sample: bool) -> tuple[Tensor, Tensor | None]:
    """As `native.assignment`."""
    found, scores = _decode(problem, 1, _draw) if sample else top(problem, 1)
    return found[0], _suspect(scores[0])
