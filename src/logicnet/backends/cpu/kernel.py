"""The CPU kernel: walks a circuit up and down once, for a group of rows at a time.

passes.py has the method, workspace.py the memory, and launch.py the caller. See docs/internals/kernel.md.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types

from logicnet._compat import without_reference_counts
from logicnet._numba import helper, inner, kernel
from logicnet.backends.cpu.bytecode import LANES, MODE, SHARES, VALUE
from logicnet.backends.cpu.leaf_io import (
    condition,
    set_extras,
    set_literals,
    set_tangents,
    take_extras,
    take_literals,
    take_tangents,
)
from logicnet.backends.cpu.passes import ONE_SLOT, ZERO_SLOT, down, down_tangents, up, up_tangents
from logicnet.backends.cpu.rows import aim, read_rows, write_rows
from logicnet.backends.cpu.simd import (
    Group,
    Pointer,
    at_address,
    exponent,
    group,
    if_less,
    lane_count,
    load,
    mantissa,
    store,
)
from logicnet.backends.cpu.workspace import CircuitCode, WalkMemory, lay_out, measure, read_code, size_in_bytes

Direction = tuple[int, int] | None
SEED_STRIDE = 0x51342543DE82EF95  # between the random streams of two rows, whichever threads they fall to
# With its rewrites, Numba drops the branches that a `direction` of None rules out, before it looks at their types.
_pruned = helper(no_rewrites=False, **without_reference_counts())


class _Arrays(NamedTuple):
    """The addresses of the caller's arrays, or 0 for those not used, and their shapes [rows, time, columns]."""

    logits: int
    logits_shape: tuple[int, int, int]
    extras: int
    extras_shape: tuple[int, int, int]
    known: int
    known_shape: tuple[int, int, int]
    result: int
    result_shape: tuple[int, int, int]
    flows: int
    flows_shape: tuple[int, int, int]


@inner
def _find_positions(space: WalkMemory, mask: int, mask_rows: int, length: int, first: int, stop: int) -> int:
    """List the unmasked positions of the rows from `first` on, and give the most that one of them has."""
    lanes = lane_count(space.positions)
    longest = 0
    for lane in range(lanes):
        row = first + lane
        found = 0
        kept = at_address(mask + row % mask_rows * length if mask else 0, np.uint8(0))
        for position in range(length):
            space.positions[position * lanes + lane] = -1
            if row < stop and (mask == 0 or kept[position]):
                space.positions[found * lanes + lane] = position
                found += 1
        space.ends[lane] = found if row < stop else -1
        space.lengths[lane] = space.ends[lane]
        longest = max(longest, found)
    return longest


@inner
def _count_position(counted: Pointer, positions: Pointer, step: int) -> None:
    """The extra leaves' arrays count unmasked positions only, so there every lane that is alive is at `step`."""
    for lane in range(lane_count(counted)):
        counted[lane] = step if positions[lane] >= 0 else -1


@inner
def _carry_up(values: Pointer, carried: Pointer, first: int, count: int, past_end: Group, scratch: Pointer) -> None:
    """Move a step's outputs to the states' slots, from `first` on. A row that has ended keeps its states."""
    for state in range(count):
        store(scratch, state, if_less(past_end, 0.0, load(values, carried[state]), load(values, first + state)))
    for state in range(count):
        store(values, first + state, load(scratch, state))


@inner
def _carry_down(flows: Pointer, carried: Pointer, first: int, count: int, past_end: Group, scratch: Pointer) -> None:
    """The reverse of `_carry_up`, for flows."""
    for state in range(count):
        flow = load(flows, first + state)
        store(scratch, state, if_less(past_end, 0.0, flow, 0.0))
        store(flows, first + state, if_less(past_end, 0.0, 0.0, flow))
    for state in range(count):
        store(flows, carried[state], load(flows, carried[state]) + load(scratch, state))


@_pruned
def _walk_up(
    circuit: CircuitCode, space: WalkMemory, arrays: _Arrays, query: int, direction: Direction, first: int, steps: int
) -> Group:
    """Run the step program at each position, and then the final one, for the rows from `first` on.

    The first three groups of the scratch get the root's mantissa, its exponent, and the highest extra log weight. The
    result is NaN in the lanes that met a NaN logit, and zero in the others.
    """
    mantissas = space.mantissas
    exponents = space.exponents
    first_state = circuit.first_state
    for i in range(2 + circuit.states):  # the two constants, and then the states
        slot = i if i < 2 else first_state + i - 2
        possible = slot == ONE_SLOT or (slot != ZERO_SLOT and circuit.sizes[circuit.outputs + i - 2] != 0)
        store(mantissas, slot, 1.0)
        store(exponents, slot, 0.0 if possible else -np.inf)
        if direction is not None:
            store(space.tangents, slot, 0.0)
    nan = load(exponents, ONE_SLOT)
    highest = nan

    for step in range(steps + 1):
        program = circuit.final
        shares = space.final_shares
        extra_positions = space.ends
        if step < steps:
            columns = group(space.tape, step * space.stride)
            positions = group(space.positions, step)
            program = circuit.step
            shares = group(columns, circuit.width)
            extra_positions = space.counted
            if circuit.extras:
                _count_position(space.counted, positions, step)
            aim(space.rows, arrays.logits, arrays.logits_shape, first, positions, space.blank)
            read_rows(space.rows, columns, circuit.width)
            nan = set_literals(mantissas, exponents, circuit.sizes, circuit.outputs, columns, nan)
            if arrays.known:
                aim(space.rows, arrays.known, arrays.known_shape, first, positions, space.blank)
                read_rows(space.rows, space.scratch, circuit.outputs)
                condition(exponents, circuit.sizes, circuit.outputs, space.scratch)
            if direction is not None:
                aim(space.rows, direction[0], arrays.result_shape, first, positions, space.blank)
                read_rows(space.rows, columns, circuit.width)
                set_tangents(space.tangents, circuit.sizes, circuit.outputs, columns)
        if circuit.extras:
            slot = circuit.first_extra
            aim(space.rows, arrays.extras, arrays.extras_shape, first, extra_positions, space.blank)
            highest = set_extras(group(mantissas, slot), group(exponents, slot), space.rows, circuit.extras, highest)
        up(mantissas, exponents, program, shares, query, space.seeds, space.scratch)
        if direction is not None:
            aim(space.rows, direction[1], arrays.flows_shape, first, extra_positions, space.blank)
            read_rows(space.rows, group(space.tangents, circuit.first_extra), circuit.extras)
            up_tangents(space.tangents, program, shares, group(shares, program[SHARES]))
        if step < steps:
            past_end = step - load(space.lengths, 0)
            for plane in range(2 if direction is None else 3):
                values = group(mantissas, plane * circuit.slots)
                _carry_up(values, circuit.carried, first_state, circuit.states, past_end, space.scratch)
            # Each step expects its leaves' mantissas to be near one.
            for slot in range(first_state, first_state + circuit.states):
                store(exponents, slot, load(exponents, slot) + exponent(load(mantissas, slot)))
                store(mantissas, slot, mantissa(load(mantissas, slot)))

    root = load(mantissas, circuit.root)
    store(space.scratch, 0, mantissa(root))
    store(space.scratch, 1, load(exponents, circuit.root) + exponent(root) + nan)
    store(space.scratch, 2, highest)
    return nan


@_pruned
def _walk_down(
    circuit: CircuitCode,
    space: WalkMemory,
    arrays: _Arrays,
    query: int,
    direction: Direction,
    first: int,
    steps: int,
    scale: float,
    nan: Group,
) -> None:
    """Send a flow of one from the root back through every position, and write what reaches the leaves."""
    flows = space.mantissas
    for slot in range(circuit.slots):
        store(flows, slot, 0.0)
        if direction is not None:
            store(space.tangents, slot, 0.0)
    store(flows, circuit.root, 1.0)

    for step in range(steps, -1, -1):
        columns = group(space.tape, step * space.stride)
        positions = group(space.positions, step)
        program = circuit.final
        shares = space.final_shares
        extra_positions = space.ends
        if step < steps:
            program = circuit.step
            shares = group(columns, circuit.width)
            extra_positions = space.counted
            past_end = step - load(space.lengths, 0)
            _carry_down(flows, circuit.carried, circuit.first_state, circuit.states, past_end, space.scratch)
            if direction is not None:
                _carry_down(
                    space.tangents, circuit.carried, circuit.first_state, circuit.states, past_end, space.scratch
                )
        if direction is None:
            down(flows, program, shares)
        else:
            down_tangents(flows, space.tangents, program, shares, group(shares, program[SHARES]))
        if step < steps:
            if direction is None:
                take_literals(flows, circuit.sizes, circuit.outputs, columns, query, scale, nan)
            else:
                take_tangents(flows, space.tangents, circuit.sizes, circuit.outputs, columns, nan)
            aim(space.rows, arrays.result, arrays.result_shape, first, positions, space.dump)
            write_rows(space.rows, columns, arrays.result_shape[2])
        if arrays.flows:
            if step < steps:
                _count_position(space.counted, positions, step)
            aim(space.rows, arrays.flows, arrays.flows_shape, first, extra_positions, space.dump)
            wanted = flows if direction is None else space.tangents
            take_extras(group(wanted, circuit.first_extra), space.rows, circuit.extras, nan + scale)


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
    direction: Direction,
    narrow: bool | None,
    memory: int,
    start: int,
    stop: int,
) -> tuple[float, float]:
    """Answer `query` for the rows from `start` to `stop`, and give the sum and the lowest of their log Z.

    Arrays are given by address, or by 0 if unused: wrapping them would double the cost of a small call. They are
    described at `run_kernel`, and hold floats like `scale`, but for the mask. `memory` is a workspace, if the kernel
    should not allocate its own.

    Numba compiles the kernel anew for each type of `scale`, `direction` and `narrow`. Unless `narrow` is None, rows
    are walked one at a time, in a workspace that is smaller by a factor of LANES.
    """
    extras, extra_rows, extra_length, flows, mask, mask_rows, known, known_rows, seed = optional
    circuit = read_code(code)
    lanes = LANES if narrow is None else 1
    sizes = measure(circuit, query, length, direction is not None, known != 0)
    float_bytes = 4 if isinstance(scale, np.float32) else 8
    own_memory = np.empty(1 if memory else size_in_bytes(sizes, lanes, float_bytes), np.uint8)
    space = lay_out(memory if memory else np.int64(own_memory.ctypes.data), sizes, circuit.slots, scale, narrow)
    arrays = _Arrays(
        logits,
        (logit_rows, length, circuit.width),
        extras,
        (extra_rows, extra_length, circuit.extras),
        known,
        (known_rows, length, circuit.outputs),
        result,
        (stop, length, circuit.outputs if query >= MODE else circuit.width),
        flows,
        (stop, length + 1, circuit.extras),
    )
    total = 0.0
    lowest = 0.0
    for first in range(start, stop, lanes):
        steps = _find_positions(space, mask, mask_rows, length, first, stop)
        for lane in range(lanes):
            space.seeds[lane] = seed + (first + lane) * SEED_STRIDE
        nan = _walk_up(circuit, space, arrays, query, direction, first, steps)
        for lane in range(min(lanes, stop - first)):
            value = math.log(space.scratch[lane]) + math.log(2.0) * space.scratch[lanes + lane]
            if value > 0 and space.scratch[2 * lanes + lane] <= 0:
                value = 0.0  # unless some weight is above one, only rounding takes Z there
            total += value
            lowest = min(lowest, value)
            if log_z:
                at_address(log_z, scale)[first + lane] = value
        if query != VALUE:
            _walk_down(circuit, space, arrays, query, direction, first, steps, scale, nan)
    if loss:
        at_address(loss, scale)[0] = total * scale + 0.0  # adding zero turns -0.0 into 0.0
    own_memory[0] = 0  # Numba frees an array after its last use, and pointers into it do not count as uses
    return total, lowest


@kernel()
def workspace_bytes(
    code: int, query: int, length: int, directed: bool, conditioned: bool, lanes: int, float_bytes: int
) -> int:
    """The memory that `walk` needs."""
    return size_in_bytes(measure(read_code(code), query, length, directed, conditioned), lanes, float_bytes)


def compiled(double: bool, directed: bool, narrow: bool) -> Callable[..., tuple[float, float]]:
    """One form of `walk`. Calling it skips Numba's look at the types of the arguments."""
    whole = types.int64
    return walk.compile(
        (
            types.float64 if double else types.float32,
            *[whole] * 8,
            types.UniTuple(whole, 9),
            types.UniTuple(whole, 2) if directed else types.none,
            types.boolean if narrow else types.none,
            *[whole] * 3,
        )
    )
