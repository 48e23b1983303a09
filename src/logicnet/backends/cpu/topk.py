"""The k best assignments on the CPU.

An assignment is a choice of one term at each sum that it reaches. One pass finds every node's best term. Any other
assignment is a list of departures from those, in the order in which a walk from the root meets them, and it is worse
than the same list without its last entry. So each assignment that is found offers its one-step extensions as
candidates, and the best candidate is the next assignment (Lawler's partition). The cost is one pass, and then time
in proportion to the answers' size.
"""

from functools import lru_cache
from typing import NamedTuple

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
FIRST_LITERAL = 2
# A candidate is its parent's rank, and the place in the walk and the term of its last departure.
PARENT, PLACE, TERM = range(3)


class _FlatCircuit(NamedTuple):
    """Both programs in one numbering of slots: constants, literals, extra leaves, states, step nodes, final nodes."""

    operands: Array  # [terms, 2]
    first_term: Array  # of each slot, and then the end
    carried: Array  # the step's output for each state
    initial: Array
    literal_output: Array
    literal_value: Array
    first_extra: int
    first_state: int
    first_node: int
    first_final: int
    root: int


@inner
def _find_best_terms(
    circuit: _FlatCircuit, literals: Array, extras: Array, row: int, steps: int, values: Array, best: Array
) -> None:
    """Fill `values` and `best`, each [steps + 1, slots], with every node's best log weight and the term that has it."""
    for step in range(steps + 1):
        values[step, 0] = 0.0
        values[step, 1] = -np.inf
        first = circuit.first_final
        stop = values.shape[1]
        if step < steps:
            first = circuit.first_node
            stop = circuit.first_final
            for slot in range(FIRST_LITERAL, circuit.first_extra):
                values[step, slot] = literals[row, step, slot - FIRST_LITERAL]
        for slot in range(circuit.first_extra, circuit.first_state):
            values[step, slot] = extras[row, step, slot - circuit.first_extra]
        for state in range(len(circuit.carried)):
            if step:
                values[step, circuit.first_state + state] = values[step - 1, circuit.carried[state]]
            else:
                values[step, circuit.first_state + state] = 0.0 if circuit.initial[state] else -np.inf
        for node in range(first, stop):
            highest = -np.inf
            chosen = circuit.first_term[node]
            for term in range(circuit.first_term[node], circuit.first_term[node + 1]):
                value = values[step, circuit.operands[term, 0]] + values[step, circuit.operands[term, 1]]
                if value > highest:
                    highest = value
                    chosen = term
            values[step, node] = highest
            best[step, node] = chosen


@inner
def _offer(losses: Array, candidates: Array, rank: int, loss: float, place: int, term: int) -> None:
    """Insert a candidate among those after `rank`, which are sorted by what they lose. The worst one drops out."""
    i = len(losses) - 1
    while i > rank + 1 and losses[i - 1] > loss:
        losses[i] = losses[i - 1]
        for field in range(3):
            candidates[i, field] = candidates[i - 1, field]
        i -= 1
    losses[i] = loss
    candidates[i, PARENT] = rank
    candidates[i, PLACE] = place
    candidates[i, TERM] = term


@kernel(error_model="numpy")
def _rank(
    circuit: _FlatCircuit,
    literals: Array,
    extras: Array,
    lengths: Array,
    found: Array,
    log_weights: Array,
    start: int,
    stop: int,
) -> None:
    """Fill `found` [k, rows, length, outputs] and `log_weights` [k, rows] for the rows from `start` to `stop`."""
    operands = circuit.operands
    first_term = circuit.first_term
    k = len(log_weights)
    shape = (literals.shape[1] + 1, len(first_term) - 1)
    values = np.empty(shape)
    best = np.empty(shape, np.int64)
    losses = np.empty(k)
    candidates = np.empty((k, 3), np.int64)
    departures = np.empty(k, np.int64)
    stack = np.empty((shape[0] * shape[1] + 1, 2), np.int64)  # of (step, slot)
    for row in range(start, stop):
        steps = lengths[row]
        _find_best_terms(circuit, literals, extras, row, steps, values, best)
        for rank in range(k):
            losses[rank] = np.inf if rank else 0.0
        for rank in range(k):
            log_weights[rank, row] = values[steps, circuit.root] - losses[rank]
            if not log_weights[rank, row] > -np.inf:
                continue
            # The candidate and its ancestors hold its departures. The first that the walk meets goes last.
            waiting = 0
            ancestor = rank
            while ancestor:
                departures[waiting] = ancestor
                waiting += 1
                ancestor = candidates[ancestor, PARENT]
            stack[0, 0] = steps
            stack[0, 1] = circuit.root
            size = 1
            place = 0
            while size:
                size -= 1
                step = stack[size, 0]
                slot = stack[size, 1]
                if slot >= circuit.first_node:
                    term = best[step, slot]
                    place += 1
                    if not waiting:  # past its last departure, each other term extends this assignment
                        for other in range(first_term[slot], first_term[slot + 1]):
                            value = values[step, operands[other, 0]] + values[step, operands[other, 1]]
                            loss = losses[rank] + (values[step, slot] - value)
                            if other != term and loss < losses[k - 1]:
                                _offer(losses, candidates, rank, loss, place, other)
                    elif candidates[departures[waiting - 1], PLACE] == place:
                        waiting -= 1
                        term = candidates[departures[waiting], TERM]
                    for side in range(2):
                        stack[size, 0] = step
                        stack[size, 1] = operands[term, side]
                        size += 1
                elif slot >= circuit.first_state and step:
                    stack[size, 0] = step - 1
                    stack[size, 1] = circuit.carried[slot - circuit.first_state]
                    size += 1
                elif FIRST_LITERAL <= slot < circuit.first_extra:
                    literal = slot - FIRST_LITERAL
                    found[rank, row, step, circuit.literal_output[literal]] = circuit.literal_value[literal]


@lru_cache(maxsize=16)
def _flattened(circuit: Circuit) -> _FlatCircuit:
    step = circuit.step
    final = circuit.final
    step_nodes = int(step.runs[:, 1].sum())

    def renumbered(slots: Array) -> Array:
        return np.where(slots < final.leaves, slots, slots + step_nodes)

    arities = [program.runs[:, 0].repeat(program.runs[:, 1]) for program in (step, final)]
    index = index_of(circuit)
    return _FlatCircuit(
        operands=_integers(np.concatenate([step.operands, renumbered(final.operands)])),
        first_term=_integers(np.concatenate([np.zeros(step.leaves + 1, np.int64), *arities]).cumsum()),
        carried=_integers(step.outputs),
        initial=_integers(circuit.initial),
        literal_output=_integers(index.literal_output),
        literal_value=_integers(index.literal_value),
        first_extra=FIRST_LITERAL + circuit.literals,
        first_state=int(step.leaves) - len(circuit.initial),
        first_node=int(step.leaves),
        first_final=int(step.leaves) + step_nodes,
        root=int(renumbered(final.outputs)[0]),
    )


def _integers(array: Array) -> Array:
    """In one type and layout, so that the kernel is compiled once."""
    return np.array(array, np.int64, order="C")


def top(inputs: CircuitInputs, k: int) -> tuple[Tensor, Tensor]:
    """See `Backend.top`."""
    circuit = inputs.circuit
    rows = inputs.rows
    leaves = PackedLeaves.of(inputs._replace(logits=inputs.logits.detach(), extras=inputs.extras.detach()))
    found = np.zeros((k, rows, inputs.length, len(circuit.sizes)), np.int64)
    log_weights = np.empty((k, rows))
    arrays = [tensor.contiguous().numpy() for tensor in (leaves.literals, leaves.extras, leaves.alive.sum(1))]
    cost = 4 * k * work(circuit, rows * inputs.length)
    in_threads(_rank, (_flattened(circuit), *arrays, found, log_weights), rows, cost, 1)
    assignments = torch.from_numpy(found)
    if inputs.mask is not None:
        assignments = unpacked(assignments, leaves.order, leaves.alive, UNKNOWN)
    return assignments, torch.from_numpy(log_weights)
