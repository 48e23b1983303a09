"""Writing a circuit as the bytecode that the CPU kernel reads. bytecode.py has the format."""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from logicnet.backends.cpu.bytecode import CIRCUIT_HEADER, PROGRAM_HEADER
from logicnet.backends.cpu.optimize import MAX_OPERANDS, SumsOfProducts, needed_nodes, regrouped
from logicnet.compiler.arrays import run_starts, sized_for
from logicnet.compiler.circuit import Circuit, Program

_ENCODED: WeakKeyDictionary[Circuit, dict[bool, Tensor]] = WeakKeyDictionary()


def bytecode_of(circuit: Circuit, smooth: bool) -> Tensor:
    """The circuit's bytecode, which lives as long as the circuit does.

    Unless `smooth`, the sums over all of an output's values are left out. They are one if no output is known, so that
    shorter code serves for log Z and its gradient.
    """
    try:
        return _ENCODED[circuit][smooth]
    except KeyError:
        code = torch.from_numpy(_encode(circuit, smooth))
        return _ENCODED.setdefault(circuit, {}).setdefault(smooth, code)


def _encode(circuit: Circuit, smooth: bool) -> np.ndarray:
    step, final = (_program_code(regrouped(_sums(circuit, p, smooth))) for p in (circuit.step, circuit.final))
    start = CIRCUIT_HEADER + len(circuit.sizes) + len(circuit.initial)
    header = [len(circuit.sizes), circuit.width, circuit.extras, len(circuit.initial), 2 + circuit.literals]
    header += [start, start + len(step)]
    return np.concatenate([header, circuit.sizes, circuit.initial, step, final], dtype=np.int32)


def _sums(circuit: Circuit, program: Program, smooth: bool) -> SumsOfProducts:
    """The program with no factors of one, which is slot 0."""
    arities = program.runs[:, 0].repeat(program.runs[:, 1])
    pairs = program.operands
    if not smooth and len(arities):
        whole = _whole_sums(circuit, arities, pairs)
        kept = ~whole.repeat(arities)
        kept[(arities.cumsum() - arities)[whole]] = True
        pairs = np.where(whole.repeat(arities)[:, None], 0, pairs)[kept]
        arities = np.where(whole, 1, arities)
    present = pairs != 0
    lengths = present[:, 0].astype(np.int64) + present[:, 1]
    return SumsOfProducts(
        program.leaves,
        np.append(0, arities.cumsum()),
        np.append(0, lengths.cumsum()),
        pairs[present].astype(np.int32),
        program.outputs.astype(np.int32),
    )


def _whole_sums(circuit: Circuit, arities: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Which nodes are the sum of all the literals of one output, in order."""
    counts = np.where(circuit.sizes == 0, 2, circuit.sizes)
    count_from = np.zeros(2 + circuit.literals + 1, np.int64)  # by an output's first literal, and 0 past the literals
    count_from[2 + counts.cumsum() - counts] = counts
    firsts = arities.cumsum() - arities
    continues = np.ones(len(pairs), bool)
    continues[1:] = pairs[1:, 1] == pairs[:-1, 1] + 1
    continues[firsts] = True
    plain = np.logical_and.reduceat(continues & (pairs[:, 0] == 0), firsts)
    return plain & (count_from[np.minimum(pairs[firsts, 1], len(count_from) - 1)] == arities)


def _program_code(sums: SumsOfProducts) -> np.ndarray:
    """Nodes of one depth and shape go together, so that the processor overlaps them and foresees their loops."""
    leaves, node_starts, term_starts, operands, outputs = sums
    nodes = np.flatnonzero(needed_nodes(sums))
    slots = leaves + len(node_starts) - 1
    depths = np.zeros(slots, np.int64)
    rescaled = np.zeros(slots, bool)
    sized_for(_measure, len(operands))(leaves, node_starts, term_starts, operands, nodes, depths, rescaled)

    arities = np.diff(node_starts)
    lengths = np.diff(term_starts)
    # Lengths are at most MAX_OPERANDS, so each takes six bits.
    shapes = (arities[nodes] << 1 | rescaled[leaves + nodes]) << 12
    shapes |= lengths[node_starts[nodes]] << 6 | lengths[node_starts[nodes + 1] - 1]
    nodes = nodes[np.lexsort([shapes, depths[leaves + nodes]])]
    arities = arities[nodes]
    rescaled = rescaled[leaves + nodes]
    firsts = run_starts(arities, rescaled)
    runs = np.column_stack([arities[firsts], np.diff(firsts, append=len(nodes)), rescaled[firsts]])

    slot_of = np.arange(slots, dtype=np.int32)
    words = np.empty(1 + len(operands) + 2 * len(lengths), np.int32)
    write_words = sized_for(_write_words, len(operands))
    end, size = write_words(leaves, node_starts, term_starts, operands, outputs, nodes, slot_of, words)
    start = PROGRAM_HEADER + runs.size + len(outputs)
    header = [len(runs), size, arities[arities > 1].sum(), start + 1, start + end]
    return np.concatenate([header, runs.ravel(), slot_of[outputs], words[:end]], dtype=np.int32)


def _measure(
    leaves: int,
    node_starts: np.ndarray,
    term_starts: np.ndarray,
    operands: np.ndarray,
    nodes: np.ndarray,
    depths: np.ndarray,
    rescaled: np.ndarray,
) -> None:
    """Find each node's depth, and the nodes whose mantissa is brought back to [1, 2).

    No product may stray further from one than 4 ** MAX_OPERANDS. A leaf is within a factor of 4 of one, and `spread`
    counts such factors.
    """
    spread = np.ones(len(depths), np.int64)
    for node in nodes:
        widest = 0
        for term in range(node_starts[node], node_starts[node + 1]):
            while True:
                total = 0
                worst = 0
                for i in range(term_starts[term], term_starts[term + 1]):
                    depths[leaves + node] = max(depths[leaves + node], 1 + depths[operands[i]])
                    total += spread[operands[i]]
                    if spread[operands[i]] > spread[worst]:
                        worst = operands[i]
                if total <= MAX_OPERANDS:
                    break
                rescaled[worst] = True
                spread[worst] = 1
            widest = max(widest, total, 1)
        fours = 0
        while 4**fours < node_starts[node + 1] - node_starts[node]:
            fours += 1
        spread[leaves + node] = widest + fours


def _write_words(
    leaves: int,
    node_starts: np.ndarray,
    term_starts: np.ndarray,
    operands: np.ndarray,
    outputs: np.ndarray,
    nodes: np.ndarray,
    slot_of: np.ndarray,
    words: np.ndarray,
) -> tuple[int, int]:
    """Write the words of `nodes`, in that order. Gives how many words and how many slots they take.

    A node takes over the slot of one that is no longer needed, which keeps the workspace in the nearest cache. Flows
    going down live just as long as values going up, so they fit the same slots.
    """
    last_user = np.full(len(slot_of), -1, np.int32)
    for node in nodes:
        for i in range(term_starts[node_starts[node]], term_starts[node_starts[node + 1]]):
            last_user[operands[i]] = node
    for output in outputs:
        last_user[output] = -1
    free = np.empty(len(slot_of), np.int32)
    free_count = 0
    size = leaves
    words[0] = -1
    end = 1
    for node in nodes:
        for i in range(term_starts[node_starts[node]], term_starts[node_starts[node + 1]]):
            if operands[i] >= leaves and last_user[operands[i]] == node:
                last_user[operands[i]] = -1
                free[free_count] = slot_of[operands[i]]
                free_count += 1
        if free_count:
            free_count -= 1
            slot_of[leaves + node] = free[free_count]
        else:
            slot_of[leaves + node] = size
            size += 1
        for term in range(node_starts[node], node_starts[node + 1]):
            if term_starts[term] == term_starts[term + 1]:
                words[end] = 0
                end += 1
            for i in range(term_starts[term], term_starts[term + 1]):
                words[end] = slot_of[operands[i]]
                end += 1
            words[end] = ~slot_of[leaves + node]
            end += 1
    return end, size
