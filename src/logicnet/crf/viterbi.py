"""The kernel for the best path through a trellis."""

import math

import numpy as np

from logicnet._numba import helper, kernel
from logicnet.backends.cpu.bytecode import LANES
from logicnet.backends.cpu.simd import (
    group,
    larger,
    load,
    store,
)
from logicnet.crf.trellis import Fans
from logicnet.crf.workspace import ChainArrays, ChainSpace, laid_out, normalised, read_block, zero_lanes

LEAST_BEST_SCORE = -1e7  # beside which float64 still tells scores apart that differ by 1e-8


@helper()
def _best_scores(space: ChainSpace, fans: Fans, table: np.ndarray, columns: int, longest: int) -> None:
    """Viterbi's recursion. It keeps no back-pointers: finding a path's own again is cheaper than storing all."""
    tags = len(table) - 1
    nodes = len(fans.node_tag)
    impossible = zero_lanes(space) - math.inf
    for node in range(nodes):
        store(space.forward, node, 0.0 if fans.node_tag[node] == tags else -math.inf)
    for step in range(longest):
        before = group(space.forward, step * nodes)
        after = group(before, nodes)
        for node in range(nodes):
            tag = fans.node_tag[node]
            if tag == tags:
                store(after, node, impossible)
                continue
            arriving = impossible
            for fan in range(fans.first_fan[node], fans.first_fan[node + 1]):
                best = impossible
                for arc in range(fans.first_arc[fan], fans.first_arc[fan + 1]):
                    best = larger(best, load(before, fans.source[arc]) + table[tag, fans.source_tag[arc]])
                arriving = larger(arriving, best + load(space.costs, step * columns + fans.cost[fan]))
            store(after, node, arriving + load(space.scores, step * tags + tag))


@helper()
def _best_ending(space: ChainSpace, fans: Fans, table: np.ndarray, columns: int, lane: int) -> int:
    """The last node of a row's best path, or -1 to give up."""
    nodes = len(fans.node_tag)
    step = int(space.lengths[lane])
    best = LEAST_BEST_SCORE
    chosen = -1
    for node in range(nodes):
        if fans.ending[node] >= 0:
            score = space.forward[(step * nodes + node) * LANES + lane] + table[-1, fans.node_tag[node]]
            score += space.costs[(step * columns + fans.ending[node]) * LANES + lane]
            if score > best:
                best = score
                chosen = node
    return chosen


@kernel(error_model="numpy")
def best_paths(fans: Fans, batch: ChainArrays, paths: np.ndarray, memory: np.ndarray, start: int, stop: int) -> bool:
    """Write the best tags of the rows from `start` to `stop` to `paths` [rows, length], but not at masked positions.

    Of tied tags it takes the lowest, from the last position back. It gives False if it gave up.
    """
    length = batch.logits.shape[1]
    columns = batch.costs.shape[2]
    nodes = len(fans.node_tag)
    space = laid_out(memory, fans, batch)
    table, usual = normalised(batch.table)
    if not usual:
        return False
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        longest = read_block(space, batch, first, count)
        if longest < 0:
            return False
        _best_scores(space, fans, table, columns, longest)
        for lane in range(count):
            node = _best_ending(space, fans, table, columns, lane)
            if node < 0:
                return False
            step = int(space.lengths[lane])
            for position in range(length - 1, -1, -1):
                if not batch.mask[first + lane, position]:
                    continue
                step -= 1
                tag = fans.node_tag[node]
                paths[first + lane, position] = tag
                best = -math.inf
                for fan in range(fans.first_fan[node], fans.first_fan[node + 1]):
                    cost = space.costs[(step * columns + fans.cost[fan]) * LANES + lane]
                    for arc in range(fans.first_arc[fan], fans.first_arc[fan + 1]):
                        source = np.int64(fans.source[arc])
                        score = space.forward[(step * nodes + source) * LANES + lane] + table[tag, fans.source_tag[arc]]
                        if score + cost > best:
                            best = score + cost
                            node = source
    return True
