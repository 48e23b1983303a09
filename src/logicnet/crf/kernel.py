"""The loss and the best path of a trellis, for LANES rows at a time in float64.

The loss comes from the scaled forward-backward algorithm, which multiplies weights and takes no logarithm on an arc.
Its danger is that a path underflows to zero and later turns out to matter. So every node gains a weight of SEED at
each step, which is more than it can lose. Where those gains could be more than a rounding error of the total, the
kernel gives up, and the caller walks the circuit. It also gives up on NaN, and on a row with no valid path.

Tables of transitions are transposed here, [tag after, tag before], so that a fan reads along a row.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from logicnet._numba import helper, kernel
from logicnet.backends.cpu.bytecode import LANES
from logicnet.backends.cpu.simd import (
    INT32,
    Group,
    Pointer,
    exp_exponent,
    exp_mantissa,
    group,
    groups_at,
    if_less,
    intrinsic,
    larger,
    load,
    power_of_two,
    shuffle,
    smaller,
    store,
)
from logicnet.crf.trellis import Fans
from logicnet.tensors.layout_index import MAX_LOGIT

SEED = 1e-100
LEAST_TOTAL = 1e-80  # of a step. The seeds then make up less than 1e-20 of it.
LEAST_LOG_WEIGHT = -250.0  # a lower one counts as zero: far below SEED, and products stay clear of slow subnormals
LEAST_BEST_SCORE = -1e7  # beside which float64 still tells scores apart that differ by 1e-8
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


class _ChainSpace(NamedTuple):
    """Pointers to groups, each of which has a lane for each row. Time counts unmasked positions only."""

    lengths: Pointer  # [1], and -1 in a lane with no row
    row_weights: Pointer  # [1]
    log_z: Pointer  # [1]
    scores: Pointer  # [length, tags]
    gradient: Pointer  # [length, tags]
    costs: Pointer  # [length + 1, columns]
    sums: Pointer  # [length + 1]: what each forward step was divided by
    backward: Pointer  # [2, nodes]
    forward: Pointer  # [length + 1, nodes]


def workspace_bytes(length: int, tags: int, columns: int, nodes: int) -> int:
    """The memory that a call needs, with room to align it."""
    return GROUP_BYTES * (4 + 2 * length * tags + (length + 1) * (columns + 1 + nodes) + 2 * nodes)


@helper()
def _laid_out(memory: np.ndarray, fans: Fans, batch: ChainArrays) -> _ChainSpace:
    _, length, tags = batch.logits.shape
    aligned = (np.int64(memory.ctypes.data) + GROUP_BYTES - 1) // GROUP_BYTES * GROUP_BYTES
    start = groups_at(aligned, 0.0, None)
    scores = group(start, 3)
    gradient = group(scores, length * tags)
    costs = group(gradient, length * tags)
    sums = group(costs, (length + 1) * batch.costs.shape[2])
    backward = group(sums, length + 1)
    forward = group(backward, 2 * len(fans.node_tag))
    return _ChainSpace(start, group(start, 1), group(start, 2), scores, gradient, costs, sums, backward, forward)


@intrinsic
def _lane_sum(typing: Any, value: Any) -> Any:
    """The sum of all lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        while vector.type.count > 1:
            half = vector.type.count // 2
            low = shuffle(builder, vector, vector, list(range(half)))
            high = shuffle(builder, vector, vector, list(range(half, 2 * half)))
            vector = builder.fadd(low, high)
        return builder.extract_element(vector, INT32(0))

    return types.float64(value), generate


@helper()
def _normalised(table: np.ndarray) -> tuple[np.ndarray, bool]:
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
def _read_block(space: _ChainSpace, batch: ChainArrays, first: int, count: int) -> int:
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


# The loss.


@helper()
def _exponentiate(values: Pointer, count: int) -> None:
    for cell in range(count):
        log_weight = larger(load(values, cell), 2 * LEAST_LOG_WEIGHT)
        power = exp_exponent(log_weight)
        weight = exp_mantissa(log_weight, power) * power_of_two(power)
        store(values, cell, if_less(log_weight, LEAST_LOG_WEIGHT, 0.0, weight))


@helper()
def _zeros(space: _ChainSpace) -> Group:
    return load(space.lengths, 0) * 0.0 + 0.0


@helper()
def _rescale(space: _ChainSpace, weights: Pointer, nodes: int) -> Group:
    """Add the seeds, and divide by the sum. Gives that sum."""
    total = _zeros(space) + nodes * SEED
    for node in range(nodes):
        total += load(weights, node)
    share = 1.0 / total
    for node in range(nodes):
        store(weights, node, (load(weights, node) + SEED) * share)
    return total


@helper()
def _forward(space: _ChainSpace, fans: Fans, table: np.ndarray, columns: int, longest: int) -> None:
    tags = len(table) - 1
    nodes = len(fans.node_tag)
    zeros = _zeros(space)
    for node in range(nodes):
        store(space.forward, node, 1.0 if fans.node_tag[node] == tags else 0.0)
    for step in range(longest):
        before = group(space.forward, step * nodes)
        after = group(before, nodes)
        for node in range(nodes):
            tag = fans.node_tag[node]
            store(after, node, 0.0)
            if tag == tags:
                continue
            emission = load(space.scores, step * tags + tag)
            if _lane_sum(emission) == 0:  # as for most tags, once the targets are fixed
                continue
            arriving = zeros
            for fan in range(fans.first_fan[node], fans.first_fan[node + 1]):
                total = zeros
                for arc in range(fans.first_arc[fan], fans.first_arc[fan + 1]):
                    total += load(before, fans.source[arc]) * table[tag, fans.source_tag[arc]]
                arriving += total * load(space.costs, step * columns + fans.cost[fan])
            store(after, node, arriving * emission)
        store(space.sums, step + 1, _rescale(space, after, nodes))


@helper()
def _end_rows(
    space: _ChainSpace, fans: Fans, table: np.ndarray, by_table: np.ndarray, columns: int, step: int, later: Pointer
) -> Group:
    """Start the backward weights `later` of the rows whose length is `step`. Gives their totals, and one elsewhere."""
    tags = len(table) - 1
    nodes = len(fans.node_tag)
    lengths = load(space.lengths, 0)
    ends = if_less(lengths, step, 0.0, if_less(step, lengths, 0.0, 1.0))
    total = 1.0 - ends
    if _lane_sum(ends) == 0:
        return total
    earlier = group(space.forward, step * nodes)
    costs = group(space.costs, step * columns)
    for node in range(nodes):
        if fans.ending[node] >= 0:
            weight = ends * load(costs, fans.ending[node]) * table[tags, fans.node_tag[node]]
            store(later, node, load(later, node) + weight)
            total += load(earlier, node) * weight
    share = ends * load(space.row_weights, 0) / total
    for node in range(nodes):
        if fans.ending[node] >= 0:
            by_table[tags, fans.node_tag[node]] += _lane_sum(
                load(earlier, node) * load(costs, fans.ending[node]) * share
            )
    return total


@helper()
def _step_back(
    space: _ChainSpace, fans: Fans, table: np.ndarray, by_table: np.ndarray, columns: int, step: int, scale: Group
) -> None:
    """Carry the backward weights over one position, and add its flows, times `scale`, to the gradients."""
    tags = len(table) - 1
    nodes = len(fans.node_tag)
    earlier = group(space.forward, step * nodes)
    before = group(space.backward, step % 2 * nodes)
    after = group(space.backward, (step + 1) % 2 * nodes)
    running = if_less(step, load(space.lengths, 0), 1.0, 0.0)
    for node in range(nodes):
        store(before, node, 0.0)
    for node in range(nodes):
        tag = fans.node_tag[node]
        if tag == tags:
            continue
        leaving = load(space.scores, step * tags + tag) * running * load(after, node)
        if _lane_sum(leaving) == 0:
            continue
        flow = load(earlier, nodes + node) * load(space.sums, step + 1) * load(after, node) * scale
        cell = step * tags + tag
        store(space.gradient, cell, load(space.gradient, cell) + if_less(0.0, leaving, flow, 0.0))
        for fan in range(fans.first_fan[node], fans.first_fan[node + 1]):
            paid = leaving * load(space.costs, step * columns + fans.cost[fan])
            share = paid * scale
            for arc in range(fans.first_arc[fan], fans.first_arc[fan + 1]):
                source = fans.source[arc]
                store(before, source, load(before, source) + paid * table[tag, fans.source_tag[arc]])
                by_table[tag, fans.source_tag[arc]] += _lane_sum(load(earlier, source) * share)


@helper()
def _log_partition(
    space: _ChainSpace, fans: Fans, table: np.ndarray, by_table: np.ndarray, columns: int, longest: int
) -> bool:
    """Set `log_z`, and add its gradient times `row_weights`. `by_table` is by weight, and not by log weight."""
    nodes = len(fans.node_tag)
    _forward(space, fans, table, columns, longest)
    lengths = load(space.lengths, 0)
    totals = _zeros(space) + 1.0
    least = totals
    for node in range(2 * nodes):
        store(space.backward, node, 0.0)
    for step in range(longest, -1, -1):
        later = group(space.backward, step % 2 * nodes)
        totals = totals * _end_rows(space, fans, table, by_table, columns, step, later)
        if step == 0:
            break
        _rescale(space, later, nodes)
        total = _zeros(space)
        for node in range(nodes):
            total += load(space.forward, step * nodes + node) * load(later, node)
        total = if_less(lengths, step, 1.0, total * load(space.sums, step))
        least = smaller(least, total)
        scale = if_less(lengths, step, 0.0, load(space.row_weights, 0) / total)
        _step_back(space, fans, table, by_table, columns, step - 1, scale)
    if _lane_sum(if_less(LEAST_TOTAL, smaller(least, totals), 0.0, 1.0)) > 0:
        return False
    store(space.log_z, 0, totals)
    for lane in range(LANES):
        log_z = math.log(space.log_z[lane])
        for step in range(int(space.lengths[lane])):
            log_z += math.log(space.sums[(step + 1) * LANES + lane])
        space.log_z[lane] = log_z
    return True


@kernel(error_model="numpy")
def losses_and_gradients(
    fans: Fans,
    batch: ChainArrays,
    targets: np.ndarray,
    row_weights: np.ndarray,
    losses: np.ndarray,
    by_logits: np.ndarray,
    by_table: np.ndarray,
    memory: np.ndarray,
    start: int,
    stop: int,
) -> bool:
    """For the rows from `start` to `stop`, log Z less log Z of the paths that agree with the targets.

    Args:
        fans: The trellis.
        batch: The rows.
        targets: [rows, length], negative where unknown.
        row_weights: What each row's gradient is multiplied by, [rows].
        losses: Is filled, [rows].
        by_logits: Is filled with the gradient, but not at masked positions.
        by_table: Comes as zeros, and is filled with these rows' gradient.
        memory: At least `workspace_bytes`.

    Returns:
        False if it gave up, and the results mean nothing.
    """
    _, length, tags = batch.logits.shape
    columns = batch.costs.shape[2]
    space = _laid_out(memory, fans, batch)
    table, usual = _normalised(batch.table)
    if not usual:
        return False
    for after in range(tags + 1):
        for before in range(tags + 1):
            log_weight = table[after, before]
            table[after, before] = math.exp(log_weight) if log_weight >= LEAST_LOG_WEIGHT else 0.0
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        longest = _read_block(space, batch, first, count)
        if longest < 0:
            return False
        _exponentiate(space.scores, longest * tags)
        _exponentiate(space.costs, (longest + 1) * columns)
        for cell in range(longest * tags):
            store(space.gradient, cell, 0.0)
        store(space.row_weights, 0, 0.0)
        for lane in range(count):
            space.row_weights[lane] = row_weights[first + lane]
        if not _log_partition(space, fans, table, by_table, columns, longest):
            return False
        for lane in range(count):
            losses[first + lane] = space.log_z[lane]
        _keep_targets(space, batch, targets, first, count, longest)
        store(space.row_weights, 0, 0.0 - load(space.row_weights, 0))
        if not _log_partition(space, fans, table, by_table, columns, longest):
            return False
        for lane in range(count):
            row = first + lane
            losses[row] = max(losses[row] - space.log_z[lane], 0.0)
            step = 0
            for position in range(length):
                if batch.mask[row, position]:
                    for tag in range(tags):
                        by_logits[row, position, tag] = space.gradient[(step * tags + tag) * LANES + lane]
                    step += 1
    for after in range(tags + 1):
        for before in range(tags + 1):
            by_table[after, before] *= table[after, before]
    return True


@helper()
def _keep_targets(
    space: _ChainSpace, batch: ChainArrays, targets: np.ndarray, first: int, count: int, longest: int
) -> None:
    """Give no weight to the tags that differ from a known target, nor to any past the end of a row."""
    _, length, tags = batch.logits.shape
    wanted = space.sums  # free between two passes
    for step in range(longest):
        store(wanted, step, float(tags))
    for lane in range(count):
        step = 0
        for position in range(length):
            if batch.mask[first + lane, position]:
                wanted[step * LANES + lane] = targets[first + lane, position]
                step += 1
    for step in range(longest):
        target = load(wanted, step)
        for tag in range(tags):
            weight = load(space.scores, step * tags + tag)
            if_known = if_less(target, tag, 0.0, if_less(tag, target, 0.0, weight))
            store(space.scores, step * tags + tag, if_less(target, 0.0, weight, if_known))


# The best path.


@helper()
def _best_scores(space: _ChainSpace, fans: Fans, table: np.ndarray, columns: int, longest: int) -> None:
    """Viterbi's recursion. It keeps no back-pointers: finding a path's own again is cheaper than storing all."""
    tags = len(table) - 1
    nodes = len(fans.node_tag)
    impossible = _zeros(space) - math.inf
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
def _best_ending(space: _ChainSpace, fans: Fans, table: np.ndarray, columns: int, lane: int) -> int:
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
    space = _laid_out(memory, fans, batch)
    table, usual = _normalised(batch.table)
    if not usual:
        return False
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        longest = _read_block(space, batch, first, count)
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
