"""How the CRF's kernels hold a block of LANES rows, in float64 and with the rows side by side.

Tables of transitions are transposed here, [tag after, tag before], so that a fan reads along a row.
"""

import math
from typing import NamedTuple

import numpy as np

from logicnet._numba import helper
from logicnet.backends.cpu.bytecode import LANES
from logicnet.backends.cpu.simd import (
    Group,
    Pointer,
    group,
    groups_at,
    larger,
    load,
    smaller,
    store,
)
from logicnet.crf.trellis import Fans
from logicnet.tensors.layout_index import MAX_LOGIT

GROUP_BYTES = 8 * LANES


class ChainArrays(NamedTuple):
    """A batch, in C order.

    Attributes:
        logits: [rows, length, tags], in float32 or float64.
        mask: [rows, length].
        costs: From `Trellis.costs`.
        table: The transposed `transition_table`.
    """

    logits: np.ndarray
    mask: np.ndarray
    costs: np.ndarray
    table: np.ndarray


class ChainSpace(NamedTuple):
    """Pointers to groups, each of which has a lane for each row. Time counts unmasked positions only."""

    lengths: Pointer  # [1], and -1 in a lane with no row
    row_weights: Pointer  # [1]
    log_z: Pointer  # [1]
    targets: Pointer  # [length]
    scores: Pointer  # [length, tags]
    gradient: Pointer  # [length, tags]
    costs: Pointer  # [length + 1, columns]
    sums: Pointer  # [length + 1]: what each forward step was divided by
    backward: Pointer  # [2, nodes]
    forward: Pointer  # [length + 1, nodes]


def workspace_bytes(length: int, tags: int, columns: int, nodes: int) -> int:
    """The memory that a call needs, with room to align it."""
    return GROUP_BYTES * (4 + length + 2 * length * tags + (length + 1) * (columns + 1 + nodes) + 2 * nodes)


@helper()
def laid_out(memory: np.ndarray, fans: Fans, batch: ChainArrays) -> ChainSpace:
    _, length, tags = batch.logits.shape
    aligned = (np.int64(memory.ctypes.data) + GROUP_BYTES - 1) // GROUP_BYTES * GROUP_BYTES
    start = groups_at(aligned, 0.0, None)
    row_weights = group(start, 1)
    log_z = group(start, 2)
    targets = group(start, 3)
    scores = group(targets, length)
    gradient = group(scores, length * tags)
    costs = group(gradient, length * tags)
    sums = group(costs, (length + 1) * batch.costs.shape[2])
    backward = group(sums, length + 1)
    forward = group(backward, 2 * len(fans.node_tag))
    return ChainSpace(start, row_weights, log_z, targets, scores, gradient, costs, sums, backward, forward)


@helper()
def normalised(table: np.ndarray) -> tuple[np.ndarray, bool]:
    """The table with the best transition, start and end each at zero, and whether it is free of NaN."""
    tags = len(table) - 1
    result = np.empty_like(table)
    highest = np.full((2, 2), -MAX_LOGIT)
    for after in range(tags + 1):
        for before in range(tags + 1):
            if math.isnan(table[after, before]):
                return result, False
            result[after, before] = min(max(table[after, before], -MAX_LOGIT), MAX_LOGIT)
            kind = int(after == tags), int(before == tags)
            highest[kind] = max(highest[kind], result[after, before])
    for after in range(tags + 1):
        for before in range(tags + 1):
            result[after, before] -= highest[int(after == tags), int(before == tags)]
    return result, True


@helper()
def read_block(space: ChainSpace, batch: ChainArrays, first: int, count: int) -> int:
    """Read `count` rows, with each position's best logit at zero. Gives the longest length, or -1 to give up."""
    _, length, tags = batch.logits.shape
    cost_rows, cost_steps, columns = batch.costs.shape
    store(space.lengths, 0, -1.0)
    for cell in range(length * tags):
        store(space.scores, cell, 0.0)
    for cell in range((length + 1) * columns):
        store(space.costs, cell, 0.0)
    longest = 0
    unusual = False
    for lane in range(count):
        row = first + lane
        step = 0
        for position in range(length):
            if batch.mask[row, position]:
                for tag in range(tags):
                    logit = batch.logits[row, position, tag]
                    unusual |= math.isnan(logit)
                    space.scores[(step * tags + tag) * LANES + lane] = logit
                step += 1
        space.lengths[lane] = step
        longest = max(longest, step)
        for column in range(1, columns):
            for time in range(step + 1):
                cost = batch.costs[min(row, cost_rows - 1), min(time, cost_steps - 1), column]
                unusual |= not cost <= 0
                space.costs[(time * columns + column) * LANES + lane] = cost
    for step in range(longest):
        scores = group(space.scores, step * tags)
        highest = larger(load(scores, 0), -MAX_LOGIT)
        for tag in range(tags):
            store(scores, tag, smaller(larger(load(scores, tag), -MAX_LOGIT), MAX_LOGIT))
            highest = larger(highest, load(scores, tag))
        highest = smaller(highest, MAX_LOGIT)
        for tag in range(tags):
            store(scores, tag, load(scores, tag) - highest)
    return -1 if unusual else longest


@helper()
def zero_lanes(space: ChainSpace) -> Group:
    """A group of zeros to start a sum from. Numba has no way to write one as a constant."""
    return load(space.lengths, 0) * 0.0 + 0.0
