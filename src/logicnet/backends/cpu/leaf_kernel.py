"""The kernel that screens a batch's givens and turns them into the log weights of the extra leaves.

It runs the instructions that leaf_program.py writes. Each fills one register, which has a float64 for every *cell* of
a block of rows. A row has one cell, or in a sequence one for each position, unmasked ones first, and one for its end.
"""

from collections.abc import Callable

import numpy as np
from numba import types

from logicnet._numba import helper, kernel
from logicnet.backends.cpu.leaf_program import (
    AT,
    AT_MOST,
    BLOCK_CELLS,
    BLOCK_FLOATS,
    BYTES,
    EQUAL,
    FLOAT32,
    FLOAT64,
    INDEX,
    INT32,
    LEAST,
    LESS,
    LINEAR,
    NUMBER,
    PRODUCT,
    QUOTIENT,
    SHIFT,
    STEP,
    TOTAL,
    TRUTH,
    YES_OR_NO,
)
from logicnet.backends.cpu.simd import Pointer, at_address
from logicnet.evaluation.evaluator import NEARLY_ONE


@helper()
def _find_cells(cells: np.ndarray, counts: np.ndarray, mask: int, first: int, rows: int, length: int) -> None:
    """For each cell its place among the caller's rows x length, or -1, and for each row its unmasked positions."""
    span = len(cells) // len(counts)
    kept = at_address(mask, np.uint8(0))
    for row in range(rows):
        found = 0
        for place in range((first + row) * length, (first + row + 1) * length):
            if mask == 0 or kept[place]:
                cells[row * span + found] = place
                found += 1
        counts[row] = found
        for cell in range(row * span + found, (row + 1) * span):
            cells[cell] = -1


@helper()
def _read(register: np.ndarray, given: Pointer, places: np.ndarray, size: int, entry: int) -> None:
    for cell in range(len(register)):
        register[cell] = given[places[cell] * size + entry] if places[cell] >= 0 else 0


@helper()
def _passes(register: np.ndarray, demand: int) -> bool:
    passed = True
    for cell in range(len(register)):
        value = register[cell]
        if demand == NUMBER:
            passed &= value == value
        elif demand == YES_OR_NO:
            passed &= (value == 0) | (value == 1)
        else:
            passed &= (value >= 0) & (value <= 1)
    return passed


@helper()
def _combine(
    out: np.ndarray, registers: np.ndarray, operands: np.ndarray, factors: np.ndarray, numbers: np.ndarray, least: bool
) -> None:
    """LINEAR or LEAST. A NaN operand makes the result NaN."""
    bias, divisor, low, high = numbers[0], numbers[1], numbers[2], numbers[3]
    for cell in range(len(out)):
        out[cell] = bias
    for i in range(len(operands)):
        operand = registers[operands[i]]
        factor = factors[i]
        if least:
            for cell in range(len(out)):
                term = factor * operand[cell]
                out[cell] = term if (term < out[cell]) | (term != term) else out[cell]
        else:
            for cell in range(len(out)):
                out[cell] += factor * operand[cell]
    for cell in range(len(out)):
        value = out[cell] / divisor
        value = low if value < low else value
        out[cell] = high if value > high else value


@helper()
def _pair(out: np.ndarray, left: np.ndarray, right: np.ndarray, operation: int, coarse: bool) -> None:
    """The operations on two numbers. A `coarse` comparison is made in float32."""
    for cell in range(len(out)):
        a = np.float64(np.float32(left[cell])) if coarse else left[cell]
        b = np.float64(np.float32(right[cell])) if coarse else right[cell]
        if operation == LESS:
            out[cell] = a < b
        elif operation == AT_MOST:
            out[cell] = a <= b
        elif operation == EQUAL:
            out[cell] = a == b
        elif operation == PRODUCT:
            out[cell] = a * b
        else:
            out[cell] = np.nan if b == 0 else a / b


@helper()
def _along_time(
    out: np.ndarray, operand: np.ndarray, counts: np.ndarray, span: int, operation: int, offset: int
) -> None:
    """The operations that read other positions of the same row."""
    for row in range(len(out) // span):
        first = row * span
        total = 0.0
        if operation == TOTAL:
            for cell in range(first, first + counts[row]):
                total += 0.0 if np.isnan(operand[cell]) else operand[cell]
        for position in range(span):
            source = offset if operation == AT else position + offset
            if operation in (STEP, AT):
                out[first + position] = operand[first + source] if 0 <= source < counts[row] else np.nan
            elif operation == SHIFT:
                out[first + position] = operand[first + min(max(source, 0), span - 1)]
            else:
                out[first + position] = position if operation == INDEX else total


@helper()
def _write(result: Pointer, first: int, leaves: int, truths: np.ndarray, rate: float, hard: bool) -> None:
    for cell in range(len(truths)):
        if hard:
            result[first + cell * leaves] = -np.inf if truths[cell] < NEARLY_ONE else 0.0
        else:
            result[first + cell * leaves] = rate * (truths[cell] - 1)


@kernel(error_model="numpy")
def weigh(
    slots: np.ndarray,
    code: np.ndarray,
    numbers: np.ndarray,
    operands: np.ndarray,
    factors: np.ndarray,
    leaves: np.ndarray,
    rates: np.ndarray,
    givens: np.ndarray,
    mask: int,
    length: int,
    span: int,
    result: int,
    double: bool,
    start: int,
    stop: int,
) -> bool:
    """Write the log weights [rows, span, leaves] of the rows from `start` to `stop`. False if a given needs a look.

    The first six arrays are a `LeafProgram`'s. `givens` has the address and then the type of each given, and `mask`
    and `result` are addresses too.
    """
    count = len(slots) + len(code)
    block = max(min(min(BLOCK_CELLS, BLOCK_FLOATS // count) // span, stop - start), 1)
    registers = np.empty((count, block * span))
    indices = np.empty(block * (2 * span + 1), np.int64)
    cells = indices[: block * span]
    rows_of_cells = indices[block * span : 2 * block * span]
    counts = indices[2 * block * span :]
    for first in range(start, stop, block):
        rows = min(block, stop - first)
        size = rows * span
        _find_cells(cells, counts, mask, first, rows, length)
        for row in range(rows):
            for cell in range(row * span, (row + 1) * span):
                rows_of_cells[cell] = first + row

        for i in range(len(slots)):
            given, entries, entry, by_position, demand = slots[i, 0], slots[i, 1], slots[i, 2], slots[i, 3], slots[i, 4]
            out = registers[i][:size]
            places = cells if by_position else rows_of_cells
            address = givens[2 * given]
            kind = givens[2 * given + 1]
            if kind == FLOAT32:
                _read(out, at_address(address, np.float32(0)), places, entries, entry)
            elif kind == FLOAT64:
                _read(out, at_address(address, np.float64(0)), places, entries, entry)
            elif kind == BYTES:
                _read(out, at_address(address, np.uint8(0)), places, entries, entry)
            elif kind == INT32:
                _read(out, at_address(address, np.int32(0)), places, entries, entry)
            else:
                _read(out, at_address(address, np.int64(0)), places, entries, entry)
            if not _passes(out, demand):
                return False

        for i in range(len(code)):
            operation, low, high, offset = code[i, 0], code[i, 1], code[i, 2], code[i, 3]
            out = registers[len(slots) + i][:size]
            if operation in (LINEAR, LEAST):
                _combine(out, registers, operands[low:high], factors[low:high], numbers[i], operation == LEAST)
            elif operation == TRUTH:
                operand = registers[operands[low]]
                for cell in range(size):
                    out[cell] = 0.0 if np.isnan(operand[cell]) else operand[cell]
            elif operation <= QUOTIENT:
                coarse = False
                for j in range(low + 2, high):
                    coarse |= givens[2 * operands[j] + 1] == FLOAT32
                _pair(out, registers[operands[low]], registers[operands[low + 1]], operation, coarse)
            else:
                _along_time(out, registers[operands[low]], counts, span, operation, offset)

        for i in range(len(leaves)):
            truths = registers[leaves[i, 0]][:size]
            place = first * span * len(leaves) + i
            if double:
                _write(at_address(result, np.float64(0)), place, len(leaves), truths, rates[i], leaves[i, 1] != 0)
            else:
                _write(at_address(result, np.float32(0)), place, len(leaves), truths, rates[i], leaves[i, 1] != 0)
    return True


def compiled() -> Callable[..., bool]:
    """The one form of `weigh`. Calling it skips Numba's look at the types of the arguments."""
    whole = types.int64
    floats = types.float64
    arrays = (whole[:, ::1], whole[:, ::1], floats[:, ::1], whole[::1], floats[::1], whole[:, ::1], floats[::1])
    return weigh.compile((*arrays, whole[::1], *[whole] * 4, types.boolean, whole, whole))
