"""The kernel for the loss of a trellis, and its gradient.

It runs the scaled forward-backward algorithm, which multiplies weights and takes no logarithm on an arc.
Its danger is that a path underflows to zero and later turns out to matter. So every node gains a weight of SEED at
each step, which is more than it can lose. Where those gains could be more than a rounding error of the total, the
kernel gives up, and the caller walks the circuit. It also gives up on NaN, and on a row with no valid path.
"""

import math
from typing import Any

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
from logicnet.crf.workspace import ChainArrays, ChainSpace, laid_out, normalised, read_block, zero_lanes

SEED = 1e-100
LEAST_TOTAL = 1e-80  # of a step. The seeds then make up less than 1e-20 of it.
LEAST_LOG_WEIGHT = -250.0  # a lower one counts as zero: far below SEED, and products stay clear of slow subnormals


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
def _exponentiate(values: Pointer, count: int) -> None:
    for cell in range(count):
        log_weight = larger(load(values, cell), 2 * LEAST_LOG_WEIGHT)
        power = exp_exponent(log_weight)
        weight = exp_mantissa(log_weight, power) * power_of_two(power)
        store(values, cell, if_less(log_weight, LEAST_LOG_WEIGHT, 0.0, weight))


@helper()
def _rescale(space: ChainSpace, weights: Pointer, nodes: int) -> Group:
    """Add the seeds, and divide by the sum. Gives that sum."""
    total = zero_lanes(space) + nodes * SEED
    for node in range(nodes):
        total += load(weights, node)
    share = 1.0 / total
    for node in range(nodes):
        store(weights, node, (load(weights, node) + SEED) * share)
    return total


@helper()
def _forward(space: ChainSpace, fans: Fans, table: np.ndarray, columns: int, longest: int) -> None:
    tags = len(table) - 1
    nodes = len(fans.node_tag)
    zeros = zero_lanes(space)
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
    space: ChainSpace, fans: Fans, table: np.ndarray, by_table: np.ndarray, columns: int, step: int, later: Pointer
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
    space: ChainSpace, fans: Fans, table: np.ndarray, by_table: np.ndarray, columns: int, step: int, scale: Group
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
    space: ChainSpace, fans: Fans, table: np.ndarray, by_table: np.ndarray, columns: int, longest: int
) -> bool:
    """Set `log_z`, and add its gradient times `row_weights`. `by_table` is by weight, and not by log weight."""
    nodes = len(fans.node_tag)
    _forward(space, fans, table, columns, longest)
    lengths = load(space.lengths, 0)
    totals = zero_lanes(space) + 1.0
    least = totals
    for node in range(2 * nodes):
        store(space.backward, node, 0.0)
    for step in range(longest, -1, -1):
        later = group(space.backward, step % 2 * nodes)
        totals = totals * _end_rows(space, fans, table, by_table, columns, step, later)
        if step == 0:
            break
        _rescale(space, later, nodes)
        total = zero_lanes(space)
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
    space = laid_out(memory, fans, batch)
    log_table, usual = normalised(batch.table)
    if not usual:
        return False
    table = np.zeros_like(log_table)
    by_weight = np.zeros_like(log_table)
    for after in range(tags + 1):
        for before in range(tags + 1):
            if log_table[after, before] >= LEAST_LOG_WEIGHT:
                table[after, before] = math.exp(log_table[after, before])
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        longest = read_block(space, batch, first, count)
        if longest < 0:
            return False
        for cell in range(longest * tags):
            store(space.gradient, cell, 0.0)
        store(space.row_weights, 0, 0.0)
        for lane in range(count):
            space.row_weights[lane] = row_weights[first + lane]
            losses[first + lane] = 0.0
        # Whole targets are one path, which is quicker to follow than to sum over.
        whole = _read_targets(space, batch, targets, first, count)
        if whole:
            for lane in range(count):
                losses[first + lane] = -_target_score(space, fans, log_table, by_table, columns, lane)
        _exponentiate(space.scores, longest * tags)
        _exponentiate(space.costs, (longest + 1) * columns)
        for sign in (1.0, -1.0):
            if not _log_partition(space, fans, table, by_weight, columns, longest):
                return False
            for lane in range(count):
                losses[first + lane] += sign * space.log_z[lane]
            if whole or sign < 0:
                break
            _keep_targets(space, tags, longest)
            store(space.row_weights, 0, 0.0 - load(space.row_weights, 0))
        for lane in range(count):
            row = first + lane
            if losses[row] == math.inf:
                return False
            losses[row] = max(losses[row], 0.0)
            step = 0
            for position in range(length):
                if batch.mask[row, position]:
                    for tag in range(tags):
                        by_logits[row, position, tag] = space.gradient[(step * tags + tag) * LANES + lane]
                    step += 1
    for after in range(tags + 1):
        for before in range(tags + 1):
            by_table[after, before] += by_weight[after, before] * table[after, before]
    return True


@helper()
def _read_targets(space: ChainSpace, batch: ChainArrays, targets: np.ndarray, first: int, count: int) -> bool:
    """Gives whether all are known. Past the end of a row they match no tag."""
    _, length, tags = batch.logits.shape
    for step in range(length):
        store(space.targets, step, float(tags))
    whole = True
    for lane in range(count):
        step = 0
        for position in range(length):
            if batch.mask[first + lane, position]:
                whole &= targets[first + lane, position] >= 0
                space.targets[step * LANES + lane] = targets[first + lane, position]
                step += 1
    return whole


@helper()
def _target_score(
    space: ChainSpace, fans: Fans, table: np.ndarray, by_table: np.ndarray, columns: int, lane: int
) -> float:
    """The log weight of a row's targets, or -inf. Its gradient times the row's weight is taken off the others."""
    tags = len(table) - 1
    length = int(space.lengths[lane])
    row_weight = space.row_weights[lane]
    score = 0.0
    before = tags
    for step in range(length):
        tag = int(space.targets[step * LANES + lane])
        cell = (step * tags + tag) * LANES + lane
        score += space.scores[cell] + table[tag, before]
        space.gradient[cell] -= row_weight
        by_table[tag, before] -= row_weight
        before = tag
    score += table[tags, before]
    by_table[tags, before] -= row_weight

    # The givens leave each node one exit for a tag at most, and only one start can reach an ending.
    start = len(fans.node_tag) - 1
    while start >= 0 and fans.node_tag[start] == tags:
        node = start
        paid = 0.0
        for step in range(length):
            choice = node * tags + int(space.targets[step * LANES + lane])
            cost = -math.inf
            for arc in range(fans.first_exit[choice], fans.first_exit[choice + 1]):
                if cost == -math.inf:
                    node = fans.exits[arc, 0]
                    cost = space.costs[(step * columns + fans.exits[arc, 1]) * LANES + lane]
            paid += cost
        if fans.ending[node] >= 0:
            paid += space.costs[(length * columns + fans.ending[node]) * LANES + lane]
            if paid > -math.inf:
                return score + paid
        start -= 1
    return -math.inf


@helper()
def _keep_targets(space: ChainSpace, tags: int, longest: int) -> None:
    """Give no weight to the tags that differ from a known target."""
    for step in range(longest):
        target = load(space.targets, step)
        for tag in range(tags):
            weight = load(space.scores, step * tags + tag)
            if_known = if_less(target, tag, 0.0, if_less(tag, target, 0.0, weight))
            store(space.scores, step * tags + tag, if_less(target, 0.0, weight, if_known))
