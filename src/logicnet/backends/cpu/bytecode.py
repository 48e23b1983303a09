"""A circuit as the one array of integers that the CPU kernel reads.

The array starts with the counts named below, then has each output's size, each state's first weight, and the step
and final programs. A program has its counts, its runs as (terms of a node, nodes, rescaled), its outputs' slots, and
its words. A term's words are its operands' slots, and then ~(the node's slot), so they read in either direction.
"""

from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from logicnet.backends.cpu.optimize import MAX_OPERANDS, Nodes, regrouped

if TYPE_CHECKING:
    from logicnet.compiler.circuit import Circuit, Program

LANES = 16  # rows that the kernel walks at a time
VALUE, GRADIENT, MARGINALS, MODE, SAMPLE = range(5)  # its queries
OUTPUTS, WIDTH, EXTRAS, STATES, FIRST_EXTRA, STEP, FINAL, CIRCUIT_HEADER = range(8)
RUNS, SLOTS, SHARES, WORDS, END, PROGRAM_HEADER = range(6)


def encode(circuit: "Circuit", smooth: bool) -> np.ndarray:
    """Unless `smooth`, the sums over all of an output's values are left out. They are one if nothing is known."""
    counts = np.where(circuit.sizes == 0, 2, circuit.sizes)
    spans = zip((2 + counts.cumsum() - counts).tolist(), counts.tolist(), strict=True)
    wholes = {} if smooth else {first: [[first + i] for i in range(count)] for first, count in spans}
    step, final = (_words(program, _nodes(program, wholes)) for program in (circuit.step, circuit.final))
    start = CIRCUIT_HEADER + len(circuit.sizes) + len(circuit.initial)
    header = [len(circuit.sizes), circuit.width, circuit.extras, len(circuit.initial), 2 + circuit.literals]
    header += [start, start + len(step)]
    return np.concatenate([header, circuit.sizes, circuit.initial, step, final]).astype(np.int32)


def _nodes(program: "Program", wholes: Nodes) -> Nodes:
    """`wholes` has the sums that are taken to be one, by their first operand. Slot 0 is one."""
    terms = [pair if pair[0] else pair[1:] for pair in program.operands.tolist()]
    nodes, used = {}, 0
    for node, arity in enumerate(program.runs[:, 0].repeat(program.runs[:, 1]).tolist(), program.leaves):
        mine = terms[used : (used := used + arity)]
        nodes[node] = [[]] if mine == wholes.get(mine[0][0]) else mine
    found = regrouped(nodes, program.outputs.tolist(), program.leaves + len(nodes))
    return {node: [term or [0] for term in terms] for node, terms in found.items()}


def _rescaled(nodes: Nodes) -> set[int]:
    """The nodes whose mantissa is brought back to [1, 2), so that no product strays further than 4 ** MAX_OPERANDS.

    A leaf's is within a factor of 4 of one. `spread` counts such factors.
    """
    spread: dict[int, int] = {}
    rescaled = set()
    for node, terms in nodes.items():
        widest = 0
        for term in terms:
            while (total := sum([spread.get(operand, 1) for operand in term])) > MAX_OPERANDS:
                rescaled.add(operand := max(term, key=lambda operand: spread.get(operand, 1)))
                del spread[operand]
            widest = max(widest, total)
        spread[node] = widest + ((len(terms) - 1).bit_length() + 1) // 2
    return rescaled


def _words(program: "Program", nodes: Nodes) -> list[int]:
    """Nodes of one depth and shape go together, so that the processor overlaps them and foresees their loops.

    A node takes over the slot of one that is no longer needed, which keeps the workspace in the nearest cache. Flows
    going down live just as long as values going up, so they fit the same slots.
    """
    leaves, depth, rescaled = program.leaves, [0] * max(program.leaves, max(nodes, default=0) + 1), _rescaled(nodes)
    for node, terms in nodes.items():
        depth[node] = 1 + max([depth[operand] for term in terms for operand in term])
    shape = {node: (depth[node], len(terms), node in rescaled, *map(len, terms)) for node, terms in nodes.items()}
    order = sorted(nodes, key=shape.__getitem__)
    last_user = {operand: node for node in order for term in nodes[node] for operand in term if operand >= leaves}
    freed: dict[int, list[int]] = {node: [] for node in order}
    for operand in sorted(last_user.keys() - set(program.outputs.tolist())):
        freed[last_user[operand]].append(operand)
    slot, free, words, size = list(range(len(depth))), list[int](), [-1], leaves
    for node in order:
        free += map(slot.__getitem__, freed[node])
        slot[node] = free.pop() if free else size
        size = max(size, slot[node] + 1)
        for term in nodes[node]:
            words += map(slot.__getitem__, term)
            words.append(~slot[node])
    runs = [(key[0], len(list(run)), key[1]) for key, run in groupby(order, lambda node: shape[node][1:3])]
    body = [number for run in runs for number in run] + [slot[node] for node in program.outputs.tolist()]
    shares, start = sum(arity * count for arity, count, _ in runs if arity > 1), PROGRAM_HEADER + len(body)
    return [len(runs), size, shares, start + 1, start + len(words), *body, *words]
