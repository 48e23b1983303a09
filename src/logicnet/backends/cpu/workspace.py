"""The kernel's view of a circuit's bytecode, and the one block of memory in which it works.

See docs/internals/kernel.md.
"""

from typing import Any, NamedTuple

import numpy as np

from logicnet._numba import inner
from logicnet.backends.cpu.bytecode import (
    CIRCUIT_HEADER,
    EXTRAS,
    FINAL,
    FIRST_EXTRA,
    OUTPUTS,
    PROGRAM_HEADER,
    SHARES,
    SLOTS,
    STATES,
    STEP,
    VALUE,
    WIDTH,
)
from logicnet.backends.cpu.passes import RUN_SIZE, end_of_runs
from logicnet.backends.cpu.simd import Pointer, address, ahead, at_address, group, groups_at

ALIGNMENT = 64  # bytes in a cache line
INTEGER_BYTES = 8
FIXED_INTEGER_GROUPS = 5  # four for single purposes, and one position more than a row has
ROOT_GROUPS = 3  # through which the root's value reaches scalar code
_index: Any = np.int64  # the bytecode's integers have 32 bits, and offsets that are worked out from them need 64


class CircuitCode(NamedTuple):
    """The counts in a circuit's header, and pointers to its parts."""

    outputs: int
    width: int
    extras: int
    states: int
    slots: int
    first_extra: int
    first_state: int
    root: int  # the slot of the final program's output
    sizes: Pointer  # of the outputs, followed by the states' first weights
    step: Pointer
    final: Pointer
    carried: Pointer  # the slots of the step's outputs, one for each state


class WalkSizes(NamedTuple):
    """The regions of a workspace, in groups, but for `spare`, which counts single numbers."""

    planes: int  # each has a group for every slot: mantissas, exponents, and with a direction tangents
    stride: int  # what a position leaves on the tape: its columns, its shares, and with a direction its gaps
    tape: int
    final_shares: int
    scratch: int
    spare: int
    floats: int  # all the groups of floats
    integers: int


class WalkMemory(NamedTuple):
    """Pointers to the regions, in the order in which they lie."""

    rows: Pointer  # the address at which each lane reads or writes next
    ends: Pointer  # each lane's number of unmasked positions, or -1 for a lane past the last row
    counted: Pointer  # each lane's position among its unmasked ones, or -1 once it has ended
    seeds: Pointer
    positions: Pointer  # for each step, each lane's position in the caller's arrays, or -1
    mantissas: Pointer  # going down, the flows
    exponents: Pointer
    tangents: Pointer
    tape: Pointer
    final_shares: Pointer
    lengths: Pointer  # `ends`, as floats
    scratch: Pointer
    blank: Pointer  # a row of zeros, which idle lanes read
    dump: Pointer  # a row that they write
    stride: int  # between two positions on the tape


@inner
def read_code(code: int) -> CircuitCode:
    """From the address of a circuit's bytecode."""
    head = at_address(code, np.int32(0))
    step = ahead(head, head[STEP])
    final = ahead(head, head[FINAL])
    return CircuitCode(
        _index(head[OUTPUTS]),
        _index(head[WIDTH]),
        _index(head[EXTRAS]),
        _index(head[STATES]),
        _index(max(step[SLOTS], final[SLOTS])),
        _index(head[FIRST_EXTRA]),
        _index(head[FIRST_EXTRA] + head[EXTRAS]),
        _index(final[end_of_runs(final)]),
        ahead(head, CIRCUIT_HEADER),
        step,
        final,
        ahead(step, end_of_runs(step)),
    )


@inner
def _widest_sum(code: Pointer) -> int:
    widest = 0
    for run in range(PROGRAM_HEADER, end_of_runs(code), RUN_SIZE):
        widest = max(widest, code[run])
    return widest


@inner
def measure(circuit: CircuitCode, query: int, length: int, directed: bool, conditioned: bool) -> WalkSizes:
    """What a query needs, on rows of this length, with or without a direction and known outputs."""
    copies = 2 if directed else 1
    widest_sum = max(_widest_sum(circuit.step), _widest_sum(circuit.final))
    if query == VALUE:  # nothing is kept for a walk down, so the tape holds one position and one sum
        stride = 0
        tape = circuit.width + widest_sum
        final_shares = widest_sum
    else:
        stride = circuit.width + copies * circuit.step[SHARES]
        tape = stride * length
        final_shares = copies * circuit.final[SHARES]
    scratch = max(widest_sum, circuit.states, circuit.outputs if conditioned else 0, ROOT_GROUPS)
    planes = 1 + copies
    floats = planes * circuit.slots + tape + final_shares + 1 + scratch
    spare = max(circuit.width, circuit.extras)
    return WalkSizes(planes, stride, tape, final_shares, scratch, spare, floats, length + FIXED_INTEGER_GROUPS)


@inner
def size_in_bytes(sizes: WalkSizes, lanes: int, float_bytes: int) -> int:
    """With room to align it."""
    return ALIGNMENT + lanes * sizes.integers * INTEGER_BYTES + (lanes * sizes.floats + 2 * sizes.spare) * float_bytes


@inner
def lay_out(memory: int, sizes: WalkSizes, slots: int, like: float, narrow: bool | None) -> WalkMemory:
    """Divide the memory at an address, for floats of the type of `like`. `narrow` is as in `groups_at`."""
    integers = groups_at(memory + -memory % ALIGNMENT, np.int64(0), narrow)
    mantissas = groups_at(address(group(integers, sizes.integers)), like, narrow)
    tape = group(mantissas, sizes.planes * slots)
    final_shares = group(tape, sizes.tape)
    lengths = group(final_shares, sizes.final_shares)
    scratch = group(lengths, 1)
    blank = group(scratch, sizes.scratch)
    for i in range(sizes.spare):
        blank[i] = 0
    return WalkMemory(
        integers,
        group(integers, 1),
        group(integers, 2),
        group(integers, 3),
        group(integers, 4),
        mantissas,
        group(mantissas, slots),
        group(mantissas, 2 * slots),
        tape,
        final_shares,
        lengths,
        scratch,
        blank,
        ahead(blank, sizes.spare),
        sizes.stride,
    )
