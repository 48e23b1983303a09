"""The CPU kernel: walks a circuit up and down once, for LANES rows at a time. passes.py has the method."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from logicnet._numba import inner, kernel
from logicnet.backends.cpu.bytecode import (
    CIRCUIT_HEADER,
    EXTRAS,
    FINAL,
    FIRST_EXTRA,
    LANES,
    MODE,
    OUTPUTS,
    PROGRAM_HEADER,
    RUNS,
    SHARES,
    SLOTS,
    STATES,
    STEP,
    VALUE,
    WIDTH,
)
from logicnet.backends.cpu.leaf_io import (
    aim,
    condition,
    read_rows,
    set_extras,
    set_literals,
    set_slopes,
    take_extras,
    take_literals,
    take_slopes,
    write_rows,
)
from logicnet.backends.cpu.passes import Pointer, down, down_slopes, up, up_slopes
from logicnet.backends.cpu.simd import (
    address,
    ahead,
    at_address,
    exponent,
    group,
    if_less,
    load,
    mantissa,
    pointer,
    store,
)


@inner
def _find_positions(
    positions: Pointer, ends: Pointer, mask: int, masks: int, length: int, first: int, stop: int
) -> int:
    """List each lane's unmasked positions, followed by -1. `ends` counts them, and is -1 past the last row."""
    longest = 0
    for lane in range(LANES):
        row, found = first + lane, 0
        kept = at_address(mask + row % masks * length if mask else 0, np.uint8(0))
        for t in range(length):
            positions[t * LANES + lane] = -1
            if row < stop and (mask == 0 or kept[t]):
                positions[found * LANES + lane] = t
                found += 1
        ends[lane], longest = found if row < stop else -1, max(longest, found)
    return longest


@inner
def _carry_up(v: Pointer, outputs: Pointer, first: int, count: int, ended: Any, scratch: Pointer) -> None:
    """Move a step's outputs to the states' slots. A row that has ended keeps its states."""
    for s in range(count):
        store(scratch, s, if_less(ended, 0.0, load(v, outputs[s]), load(v, first + s)))
    for s in range(count):
        store(v, first + s, load(scratch, s))


@inner
def _carry_down(v: Pointer, outputs: Pointer, first: int, count: int, ended: Any, scratch: Pointer) -> None:
    for s in range(count):
        store(scratch, s, if_less(ended, 0.0, load(v, first + s), 0.0))
        store(v, first + s, if_less(ended, 0.0, 0.0, load(v, first + s)))
    for s in range(count):
        store(v, outputs[s], load(v, outputs[s]) + load(scratch, s))


@kernel(error_model="numpy")
def walk(
    scale: float,
    code: int,
    query: int,
    length: int,
    logits: int,
    logit_rows: int,
    loss: int,
    log_z: int,
    result: int,
    optional: tuple[int, ...],
    direction: tuple[int, int] | None,
    start: int,
    stop: int,
) -> tuple[float, float]:
    """Answer `query` for rows `start` to `stop`, and give the sum and the lowest of their log Z.

    Arrays are given by address, or by 0 if unused: wrapping them would double the cost of a small call. They are
    contiguous [rows, time, columns], of floats like `scale` but for the mask. A short input repeats. `extras`
    and `flows` count only unmasked positions along their time axis, and end with one more for the final program.

    `loss` gets the sum times `scale`, and GRADIENT multiplies `result` and `flows` by it too. With a `direction` for
    the logits and the extras, shaped like those results, MARGINALS gives the derivatives along it. Numba compiles that
    case separately.
    """
    extras, extra_rows, extra_length, flows, mask, mask_rows, known, known_rows, seed = optional
    head = at_address(code, np.int32(0))
    outputs, width, count, states = (
        np.int64(head[OUTPUTS]),
        np.int64(head[WIDTH]),
        np.int64(head[EXTRAS]),
        np.int64(head[STATES]),
    )
    sizes, step, final = ahead(head, CIRCUIT_HEADER), ahead(head, head[STEP]), ahead(head, head[FINAL])
    carried, root = ahead(step, PROGRAM_HEADER + 3 * step[RUNS]), final[PROGRAM_HEADER + 3 * final[RUNS]]
    first_extra, first_state, slots = head[FIRST_EXTRA], head[FIRST_EXTRA] + count, max(step[SLOTS], final[SLOTS])
    copies, widest = 1 if direction is None else 2, max(width, count)
    stride = width + copies * step[SHARES]  # what a position leaves for the walk down: columns, shares, then gaps
    taped, spare = stride * (length if query else 1), widest + states + step[SHARES] + final[SHARES] + 3
    groups = (1 + copies) * slots + taped + 2 * final[SHARES] + 1 + spare + 2 * widest
    # Integers follow the floats, and take up to two groups for each of theirs. One group is for alignment.
    memory = np.empty(LANES * (groups + 2 * (length + 5) + 1), type(scale))
    m = ahead(pointer(memory), -address(pointer(memory)) % 64 // memory.itemsize)
    e, slopes, tape = group(m, slots), group(m, 2 * slots), group(m, (1 + copies) * slots)
    final_shares = group(tape, taped)
    lengths = group(final_shares, 2 * final[SHARES])
    scratch, blank, dump = group(lengths, 1), group(lengths, 1 + spare), group(lengths, 1 + spare + widest)
    rows = at_address(address(group(m, groups)), 0)
    ends, counted, seeds, positions = group(rows, 1), group(rows, 2), group(rows, 3), group(rows, 4)
    for i in range(widest):
        blank[i] = 0
    total = 0.0
    lowest = 0.0
    for first in range(start, stop, LANES):
        longest = _find_positions(positions, ends, mask, mask_rows, length, first, stop)
        for lane in range(LANES):
            lengths[lane], seeds[lane] = ends[lane], seed + (first + lane) * 0x51342543DE82EF95
        for i in range(2 + states):
            slot = i if i < 2 else first_state + i - 2
            store(m, slot, 1.0)
            store(e, slot, 0.0 if i == 0 or (i > 1 and sizes[outputs + i - 2]) else -np.inf)
            if direction is not None:
                store(slopes, slot, 0.0)
        nan = highest = load(e, 0)

        for t in range(longest + 1):
            cells, at, ended = group(tape, t * stride if query else 0), group(positions, t), t - load(lengths, 0)
            program, shares, places = final, final_shares, ends
            if t < longest:
                program, shares, places = step, group(cells, width), counted
                aim(rows, logits, (logit_rows, length, width), first, at, blank)
                read_rows(rows, cells, width)
                nan = set_literals(m, e, sizes, outputs, cells, nan)
                if known:
                    aim(rows, known, (known_rows, length, outputs), first, at, blank)
                    read_rows(rows, scratch, outputs)
                    condition(e, sizes, outputs, scratch)
                for lane in range(LANES if count else 0):
                    counted[lane] = t if at[lane] >= 0 else -1
                if direction is not None:
                    aim(rows, direction[0], (stop, length, width), first, at, blank)
                    read_rows(rows, cells, width)
                    set_slopes(slopes, sizes, outputs, cells)
            if count:
                aim(rows, extras, (extra_rows, extra_length, count), first, places, blank)
                highest = set_extras(group(m, first_extra), group(e, first_extra), rows, count, highest)
            up(m, e, program, shares, query, seeds, scratch)
            if direction is not None:
                aim(rows, direction[1], (stop, length + 1, count), first, places, blank)
                read_rows(rows, group(slopes, first_extra), count)
                up_slopes(slopes, program, shares, group(shares, program[SHARES]))
            if t < longest:
                for plane in range(1 + copies):
                    _carry_up(group(m, plane * slots), carried, first_state, states, ended, scratch)
                for state in range(first_state, first_state + states):
                    store(e, state, load(e, state) + exponent(load(m, state)))
                    store(m, state, mantissa(load(m, state)))
        store(scratch, 0, mantissa(load(m, root)))
        store(scratch, 1, load(e, root) + exponent(load(m, root)) + nan)
        store(scratch, 2, highest)
        for lane in range(min(LANES, stop - first)):
            value = math.log(scratch[lane]) + math.log(2.0) * scratch[LANES + lane]
            # Unless some weight is above one, only rounding takes Z there.
            value = 0.0 if value > 0 and scratch[2 * LANES + lane] <= 0 else value
            total += value
            lowest = min(lowest, value)
            if log_z:
                at_address(log_z, scale)[first + lane] = value
        if query == VALUE:
            continue

        for slot in range(slots):
            store(m, slot, 0.0)
            if direction is not None:
                store(slopes, slot, 0.0)
        store(m, root, 1.0)
        for t in range(longest, -1, -1):
            cells, at, ended = group(tape, t * stride), group(positions, t), t - load(lengths, 0)
            program, shares, places = final, final_shares, ends
            if t < longest:
                program, shares, places = step, group(cells, width), counted
                for plane in range(copies):
                    _carry_down(group(m, 2 * plane * slots), carried, first_state, states, ended, scratch)
            if direction is None:
                down(m, program, shares)
            else:
                down_slopes(m, slopes, program, shares, group(shares, program[SHARES]))
            if t < longest:
                if direction is None:
                    take_literals(m, sizes, outputs, cells, query, scale, nan)
                else:
                    take_slopes(m, slopes, sizes, outputs, cells, nan)
                answers = outputs if query >= MODE else width
                aim(rows, result, (stop, length, answers), first, at, dump)
                write_rows(rows, cells, answers)
            if flows:
                for lane in range(LANES if t < longest else 0):
                    counted[lane] = t if at[lane] >= 0 else -1
                aim(rows, flows, (stop, length + 1, count), first, places, dump)
                take_extras(group(m if direction is None else slopes, first_extra), rows, scratch, count, nan + scale)
    if loss:
        at_address(loss, scale)[0] = total * scale + 0.0
    memory[0] = 0  # Numba frees an array after its last use, and pointers into it do not count as uses
    return total, lowest


def compiled(double: bool, directed: bool) -> Callable[..., tuple[float, float]]:
    """`walk` for float64 or float32, with or without a direction. Calling it skips Numba's look at the types."""
    direction = types.UniTuple(types.int64, 2) if directed else types.none
    real, whole = types.float64 if double else types.float32, types.int64
    return walk.compile((real, *[whole] * 8, types.UniTuple(whole, 9), direction, whole, whole))
