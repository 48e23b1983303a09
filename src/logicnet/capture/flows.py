"""A circuit's best answer and marginals in operators that every ONNX runtime has, with no branch on any value.

A pass up gives each term its share of its node: in proportion to its weight for marginals, and all or nothing for the
best answer. A pass down sends one unit of flow from the root along those shares, and the flow that reaches a literal
is its probability, or whether it was chosen. Values are float64, [slots, rows].
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from logicnet._compat import scan
from logicnet.compiler.circuit import Circuit, Program
from logicnet.evaluation.gather import Gather

# Stands for a log weight of -inf, whose differences are NaN. No sum of logits comes near it, nor of it to overflow.
IMPOSSIBLE = -1e200
#: From terms [nodes, terms, ...] to the nodes' values and the terms' shares.
Share = Callable[[Tensor], tuple[Tensor, Tensor]]


def share_by_weight(terms: Tensor) -> tuple[Tensor, Tensor]:
    """The `Share` for marginals."""
    highest = terms.amax(1, keepdim=True)
    weights = (terms - highest).exp()
    total = weights.sum(1, keepdim=True)
    return (highest + total.log()).squeeze(1), weights / total


def share_to_best(terms: Tensor) -> tuple[Tensor, Tensor]:
    """The `Share` for the best answer. The first of tied terms takes all."""
    places = torch.arange(terms.shape[1], device=terms.device).reshape(-1, *[1] * (terms.ndim - 2))
    return terms.amax(1), (terms.argmax(1, keepdim=True) == places).to(terms.dtype)


class IndexTable:
    """Many index arrays in one tensor. The body of an exported loop can hold no constant, so it is passed this."""

    def __init__(self) -> None:
        self._arrays: list[np.ndarray] = []
        self._size = 0

    def add(self, indices: np.ndarray) -> slice:
        """Where these will lie in the `tensor`."""
        self._arrays.append(indices)
        self._size += len(indices)
        return slice(self._size - len(indices), self._size)

    def tensor(self, device: torch.device) -> Tensor:
        """All that was added."""
        return torch.from_numpy(np.concatenate(self._arrays).astype(np.int64)).to(device)


class _Pick:
    """A `Gather` whose index lies in an `IndexTable`."""

    def __init__(self, starts: np.ndarray, places: np.ndarray, indices: IndexTable) -> None:
        gather = Gather(starts, places.ravel())
        self.sources = gather.sources
        self.index = indices.add(gather.index)

    def __call__(self, blocks: Sequence[Tensor] | dict[int, Tensor], table: Tensor) -> Tensor:
        chosen = [blocks[source] for source in self.sources]
        joined = torch.cat(chosen) if len(chosen) > 1 else chosen[0]
        return joined.index_select(0, table[self.index])


class _Inflow(NamedTuple):
    """What flows into a block of slots: the terms that read it, and the slot that each reads."""

    terms: _Pick
    slots: slice


class FlowProgram:
    """A `Program`, wired both ways. Its slots lie in blocks: the leaves, the states, and then one for each run."""

    def __init__(self, circuit: Circuit, program: Program, indices: IndexTable) -> None:
        self.runs: list[list[int]] = program.runs.tolist()
        states = len(circuit.initial)
        self.sizes = [program.leaves - states, states, *(count for _, count in self.runs)]
        starts = np.cumsum([0, *self.sizes])
        # On the way down, the outputs count as one more run, of terms with one operand.
        term_starts = np.cumsum([0, *(arity * count for arity, count in self.runs), len(program.outputs)])
        operands = np.split(program.operands, term_starts[1:-1])[:-1]
        self.operands = [_Pick(starts, pairs.T, indices) for pairs in operands]
        self.outputs = _Pick(starts, program.outputs, indices)

        slots = np.concatenate([program.operands.ravel(), program.outputs])
        terms = np.concatenate([np.arange(len(program.operands)).repeat(2), np.arange(*term_starts[-2:])])
        order = np.argsort(slots, kind="stable")
        self.inflows: list[_Inflow | None] = []
        for start, edges in zip(starts, np.split(order, np.searchsorted(slots[order], starts[1:-1])), strict=False):
            if len(edges):
                self.inflows.append(
                    _Inflow(_Pick(term_starts, terms[edges], indices), indices.add(slots[edges] - start))
                )
            else:
                self.inflows.append(None)

    def up(self, leaves: Tensor, states: Tensor, table: Tensor, share: Share) -> tuple[Tensor, list[Tensor | None]]:
        """The outputs' values, and each run's shares, or None where its nodes have one term."""
        blocks = [leaves, states]
        shares: list[Tensor | None] = []
        for (arity, count), pick in zip(self.runs, self.operands, strict=True):
            left, right = pick(blocks, table).chunk(2)
            values = left + right
            own_shares = None
            if arity > 1:
                values, own_shares = share(values.reshape(count, arity, -1))
            blocks.append(values)
            shares.append(own_shares)
        return self.outputs(blocks, table), shares

    def down(self, outflow: Tensor, shares: list[Tensor | None], table: Tensor) -> tuple[Tensor, Tensor]:
        """From the flow through the outputs to that through the leaves and the states."""
        by_term = {len(self.runs): outflow}

        def flow_into(block: int) -> Tensor:
            total = outflow.new_zeros(self.sizes[block], outflow.shape[1])
            inflow = self.inflows[block]
            if inflow is None:
                return total
            flows = inflow.terms(by_term, table)
            # `index_add` becomes ScatterND, whose threads race in ONNX Runtime where an index repeats.
            return total.scatter_add(0, table[inflow.slots, None].expand_as(flows), flows)

        for run in reversed(range(len(self.runs))):
            flow = flow_into(run + 2)
            own_shares = shares[run]
            if own_shares is not None:
                arity, count = self.runs[run]
                # By way of one axis: torch 2.10 to 2.12 cannot merge two axes beside a dynamic one.
                flow = (flow[:, None] * own_shares).flatten().reshape(count * arity, -1)
            by_term[run] = flow
        return flow_into(0), flow_into(1)


def leaf_flows(
    circuit: Circuit, leaves: Tensor, last_leaves: Tensor, kept: Tensor | None, share: Share
) -> tuple[Tensor, Tensor]:
    """The flow through each leaf at each position, and the root's value for each row.

    Args:
        circuit: What is walked.
        leaves: The log weights of the slots before the states, [positions, slots, rows].
        last_leaves: The same for the final program, [slots, rows].
        kept: Which positions count, [positions, rows]. None for rules without a sequence, which take one step.
        share: Chooses between marginals and the best answer.
    """
    indices = IndexTable()
    step = FlowProgram(circuit, circuit.step, indices)
    final = FlowProgram(circuit, circuit.final, indices)
    table = indices.tensor(leaves.device)
    initial = torch.from_numpy(np.where(circuit.initial, 0.0, IMPOSSIBLE)).to(leaves.device)
    initial = initial[:, None] + leaves.new_zeros(leaves.shape[2])

    def finish(states: Tensor) -> tuple[Tensor, Tensor]:
        root, shares = final.up(last_leaves, states, table, share)
        return root[0], final.down(torch.ones_like(root), shares, table)[1]

    if kept is None:
        states, shares = step.up(leaves[0], initial, table, share)
        root, outflow = finish(states)
        return step.down(outflow, shares, table)[0][None], root

    def forward(states: Tensor, leaves: Tensor, kept: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
        following, _ = step.up(leaves, states, table, share)
        return torch.where(kept, following, states), states.clone()

    def backward(outflow: Tensor, states: Tensor, leaves: Tensor, kept: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
        # The shares are found again, since keeping them would take memory for every term at every position.
        _, shares = step.up(leaves, states, table, share)
        by_leaf, by_state = step.down(outflow, shares, table)
        return torch.where(kept, by_state, outflow), by_leaf

    last_states, states = scan(forward, initial, [leaves, kept], [table])
    root, outflow = finish(last_states)
    _, flows = scan(backward, outflow, [states.flip(0), leaves.flip(0), kept.flip(0)], [table])
    return flows.flip(0), root
