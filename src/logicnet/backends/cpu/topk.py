"""The k best assignments on the CPU.

An assignment is a choice of one term at each sum that it reaches. One pass finds every node's best term. Any other
assignment is a list of departures from those, in the order in which a walk from the root meets them, and it is worse
than the same list without its last entry. So each assignment that is found offers its one-step extensions as
candidates, and the best candidate is the next assignment (Lawler's partition). The cost is one pass, and then time
in proportion to the answers' size.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from logicnet._numba import inner, kernel
from logicnet.backends.circuit_inputs import CircuitInputs
from logicnet.backends.cpu.launch import work
from logicnet.backends.cpu.threads import in_threads
from logicnet.backends.pytorch import PackedLeaves, index_of
from logicnet.compiler.circuit import Circuit
from logicnet.tensors.inputs import unpacked
from logicnet.tensors.plain import UNKNOWN

Array = np.ndarray


@inner
def _best_terms(operands: Array, starts: Array, first: int, last: int, values: Array, best: Array) -> None:
    for node in range(first, last):
        top, chosen = -np.inf, starts[node]
        for term in range(starts[node], starts[node + 1]):
            value = values[operands[term, 0]] + values[operands[term, 1]]
            if value > top:
                top, chosen = value, term
        values[node], best[node] = top, chosen


@inner
def _offer(losses: Array, plans: Array, rank: int, loss: float, place: int, term: int) -> None:
    """Insert a candidate among those after `rank`, which are sorted. The worst one drops out."""
    i = len(losses) - 1
    while i > rank + 1 and losses[i - 1] > loss:
        losses[i], plans[i, 0], plans[i, 1], plans[i, 2] = (
            losses[i - 1],
            plans[i - 1, 0],
            plans[i - 1, 1],
            plans[i - 1, 2],
        )
        i -= 1
    losses[i], plans[i, 0], plans[i, 1], plans[i, 2] = loss, rank, place, term


@kernel(error_model="numpy")
def _rank(
    tables: tuple[Array, ...],
    literals: Array,
    extras: Array,
    lengths: Array,
    found: Array,
    scores: Array,
    start: int,
    stop: int,
) -> None:
    """`plans` has each assignment's parent, and the place in the walk and the term of its last departure."""
    operands, starts, carried, initial, output_of, value_of, bounds = tables
    first_extra, first_state, first_node, first_final, root = bounds[0], bounds[1], bounds[2], bounds[3], bounds[4]
    slots, k, length = len(starts) - 1, len(scores), literals.shape[1]
    values, best = np.empty((length + 1, slots)), np.empty((length + 1, slots), np.int64)
    losses, plans, chain = np.empty(k), np.empty((k, 3), np.int64), np.empty(k, np.int64)
    stack = np.empty(((length + 1) * slots + 1, 2), np.int64)
    for row in range(start, stop):
        end = lengths[row]
        for t in range(end + 1):
            values[t, 0], values[t, 1] = 0.0, -np.inf
            for slot in range(2, first_extra if t < end else 0):
                values[t, slot] = literals[row, t, slot - 2]
            for slot in range(first_extra, first_state):
                values[t, slot] = extras[row, t, slot - first_extra]
            for s in range(len(carried)):
                values[t, first_state + s] = values[t - 1, carried[s]] if t else 0.0 if initial[s] else -np.inf
            first, last = (first_node, first_final) if t < end else (first_final, slots)
            _best_terms(operands, starts, first, last, values[t], best[t])
        for rank in range(k):
            losses[rank] = np.inf if rank else 0.0
        for rank in range(k):
            scores[rank, row] = values[end, root] - losses[rank]
            if not scores[rank, row] > -np.inf:
                continue
            waiting, ancestor = 0, rank
            while ancestor:
                chain[waiting], waiting, ancestor = ancestor, waiting + 1, plans[ancestor, 0]
            stack[0, 0], stack[0, 1], size, place = end, root, 1, 0
            while size:
                size -= 1
                t, slot = stack[size, 0], stack[size, 1]
                if slot >= first_node:
                    term, place = best[t, slot], place + 1
                    for other in range(starts[slot], 0 if waiting else starts[slot + 1]):
                        value = values[t, operands[other, 0]] + values[t, operands[other, 1]]
                        loss = losses[rank] + (values[t, slot] - value)
                        if other != term and loss < losses[k - 1]:
                            _offer(losses, plans, rank, loss, place, other)
                    if waiting and plans[chain[waiting - 1], 1] == place:
                        term, waiting = plans[chain[waiting - 1], 2], waiting - 1
                    for side in range(2):
                        stack[size, 0], stack[size, 1], size = t, operands[term, side], size + 1
                elif slot >= first_state and t:
                    stack[size, 0], stack[size, 1], size = t - 1, carried[slot - first_state], size + 1
                elif 2 <= slot < first_extra:
                    found[rank, row, t, output_of[slot - 2]] = value_of[slot - 2]


@lru_cache(maxsize=16)
def _tables(circuit: Circuit) -> tuple[Array, ...]:
    """Both programs in one numbering, with the final one's nodes last."""
    step, final = circuit.step, circuit.final
    index = index_of(circuit)
    shift = int(step.runs[:, 1].sum())
    operands, root = (np.where(slots < final.leaves, slots, slots + shift) for slots in (final.operands, final.outputs))
    arities = [np.zeros(step.leaves + 1, np.int64), *(p.runs[:, 0].repeat(p.runs[:, 1]) for p in (step, final))]
    bounds = [2 + circuit.literals, step.leaves - len(circuit.initial), step.leaves, step.leaves + shift, root[0]]
    tables = np.concatenate([step.operands, operands]), np.concatenate(arities).cumsum(), step.outputs, circuit.initial
    return tuple(
        np.ascontiguousarray(table, np.int64) for table in (*tables, index.literal_output, index.literal_value, bounds)
    )


def top(problem: CircuitInputs, k: int) -> tuple[Tensor, Tensor]:
    """As `walker.top`."""
    circuit, rows = problem.circuit, problem.rows
    leaves = PackedLeaves.of(problem._replace(logits=problem.logits.detach(), extras=problem.extras.detach()))
    found, scores = np.zeros((k, rows, problem.length, len(circuit.sizes)), np.int64), np.empty((k, rows))
    inputs = (tensor.contiguous().numpy() for tensor in (leaves.literals, leaves.extras, leaves.alive.sum(1)))
    in_threads(_rank, (_tables(circuit), *inputs, found, scores), rows, 4 * k * work(circuit, rows * problem.length), 1)
    assignments = torch.from_numpy(found)
    if problem.mask is not None:
        assignments = unpacked(assignments, leaves.order, leaves.alive, UNKNOWN)
    return assignments, torch.from_numpy(scores)
