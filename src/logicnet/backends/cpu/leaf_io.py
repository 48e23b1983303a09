"""The kernel's edges: from the caller's rows to the leaves' values, and from the leaves' flows back to rows."""

from typing import Any

import numpy as np

from logicnet._numba import inner
from logicnet.backends.cpu.bytecode import GRADIENT, LANES, MARGINALS, MODE
from logicnet.backends.cpu.passes import TINY, Pointer, take
from logicnet.backends.cpu.simd import (
    address,
    ahead,
    at_address,
    exp_exponent,
    exp_mantissa,
    exponent,
    group,
    if_less,
    if_signed,
    larger,
    load,
    mantissa,
    power_of_two,
    read_tile,
    smaller,
    store,
    with_sign,
    write_tile,
)
from logicnet.tensors.layout_index import MAX_LOGIT

BURST = 64  # labels whose values stay in the nearest cache between two loops


@inner
def aim(rows: Pointer, data: int, shape: Any, first: int, steps: Pointer, spare: Pointer) -> None:
    """Point each lane at data[first + lane, steps[lane]], or at `spare` if that step is negative or there is no data.

    An axis that is too short repeats.
    """
    count, length, width = shape
    row, origin = first % count, at_address(data, spare[0])
    for lane in range(LANES):
        start = ahead(origin, (row * length + min(steps[lane], length - 1)) * width)
        rows[lane] = address(start if data and steps[lane] >= 0 else spare)
        row = row + 1 if row + 1 < count else 0


@inner
def read_rows(rows: Pointer, columns: Pointer, width: int) -> None:
    if width >= 4:
        for column in range(0, width, 4):
            read_tile(rows, columns, min(column, width - 4))
    else:
        for cell in range(width * LANES):
            columns[cell] = at_address(rows[cell % LANES], columns[0])[cell // LANES]


@inner
def write_rows(rows: Pointer, columns: Pointer, width: int) -> None:
    if width >= 4:
        for column in range(0, width, 4):
            write_tile(rows, columns, min(column, width - 4))
    else:
        for cell in range(width * LANES):
            at_address(rows[cell % LANES], columns[0])[cell // LANES] = columns[cell]


@inner
def _set_labels(m: Pointer, e: Pointer, columns: Pointer, count: int, nan: Any) -> Any:
    """In two loops, since the processor cannot look far enough ahead to overlap the turns of one long one."""
    for i in range(count):
        x = larger(-MAX_LOGIT, with_sign(load(columns, i), -1.0))
        nan += x * 0.0
        n = exp_exponent(x)
        store(m, 2 * i, exp_mantissa(x, n))
        store(e, 2 * i, n)
    for i in range(count):
        logit, value, n = load(columns, i), load(m, 2 * i), load(e, 2 * i)
        scale = power_of_two(n)
        likely = 1.0 / (value * scale + 1.0)
        value = value * likely
        store(m, 2 * i, if_signed(logit, likely, value))
        store(m, 2 * i + 1, if_signed(logit, value, likely))
        store(e, 2 * i, if_signed(logit, 0.0, n))
        store(e, 2 * i + 1, if_signed(logit, n, 0.0))
        store(columns, i, with_sign(value * scale, logit))
    return nan


@inner
def set_literals(m: Pointer, e: Pointer, sizes: Pointer, outputs: int, columns: Pointer, nan: Any) -> Any:
    """Turn logits into probabilities in the literals' slots, and leave in `columns` what the gradient needs.

    For a class that is each probability. For a label it is the smaller of p and 1 - p, with the logit's sign. The
    result is `nan`, with NaN in the lanes that have a NaN logit.
    """
    slot, column, output = 2, 0, 0
    while output < outputs:
        size = sizes[output]
        if size == 0:
            labels = 1
            while labels < BURST and output + labels < outputs and sizes[output + labels] == 0:
                labels += 1
            nan = _set_labels(group(m, slot), group(e, slot), group(columns, column), labels, nan)
            slot, column, output = slot + 2 * labels, column + labels, output + labels
            continue
        total, top = load(e, 0), load(e, 1)
        for i in range(size):
            x = smaller(MAX_LOGIT, larger(-MAX_LOGIT, load(columns, column + i)))
            nan += x * 0.0
            n = exp_exponent(x)
            store(m, slot + i, exp_mantissa(x, n))
            store(e, slot + i, n)
            top = larger(top, n)
        for i in range(size):
            total += load(m, slot + i) * power_of_two(load(e, slot + i) - top)
        inverse, shift = 1.0 / mantissa(total), exponent(total)
        for i in range(size):
            value, n = load(m, slot + i) * inverse, load(e, slot + i) - top - shift
            store(m, slot + i, value)
            store(e, slot + i, n)
            store(columns, column + i, value * power_of_two(n))
        slot, column, output = slot + size, column + size, output + 1
    return nan


@inner
def condition(e: Pointer, sizes: Pointer, outputs: int, known: Pointer) -> None:
    """Make the literals that contradict the known outputs impossible. An unknown output is negative."""
    slot = 2
    for output in range(outputs):
        wanted = load(known, output)
        penalty = if_signed(wanted, 0.0, -np.inf)
        for value in range(sizes[output] if sizes[output] else 2):
            store(e, slot, load(e, slot) + if_less(with_sign(wanted - value, 1.0), 0.5, 0.0, penalty))
            slot += 1


@inner
def set_extras(m: Pointer, e: Pointer, rows: Pointer, count: int, highest: Any) -> Any:
    """Read log weights into the first `count` slots. The result is the highest of them and of `highest`."""
    read_rows(rows, m, count)
    for slot in range(count):
        x = load(m, slot)
        n, highest = exp_exponent(x), larger(highest, x)
        store(m, slot, exp_mantissa(x, n))
        store(e, slot, n)
    return highest


@inner
def set_slopes(slopes: Pointer, sizes: Pointer, outputs: int, columns: Pointer) -> None:
    """Give each literal the number in its column. A label's false literal has no column."""
    slot, column = 2, 0
    for output in range(outputs):
        if sizes[output] == 0:
            store(slopes, slot, 0.0)
            slot += 1
        for _ in range(max(sizes[output], 1)):
            store(slopes, slot, load(columns, column))
            slot, column = slot + 1, column + 1


@inner
def take_slopes(m: Pointer, slopes: Pointer, sizes: Pointer, outputs: int, columns: Pointer, nan: Any) -> None:
    """Write the slope of each column's marginal. For a label, the rarer literal's is the more accurate."""
    slot, column = 2, 0
    for output in range(outputs):
        size = sizes[output]
        if size == 0:
            no, yes = take(slopes, slot), take(slopes, slot + 1)
            store(columns, column, if_less(take(m, slot), take(m, slot + 1), 0.0 - no, yes) + nan)
            slot, column = slot + 2, column + 1
        for _ in range(size):
            take(m, slot)
            store(columns, column, take(slopes, slot) + nan)
            slot, column = slot + 1, column + 1


@inner
def take_literals(m: Pointer, sizes: Pointer, outputs: int, columns: Pointer, query: int, scale: Any, nan: Any) -> None:
    """Write the answer to the query over `columns`, from the literals' flows.

    The gradient is right for a circuit that is not smooth too, where an output's flows add up to less than one.
    """
    slot, column, factor = 2, 0, nan + scale
    for output in range(outputs):
        size = sizes[output]
        if size == 0:
            no, yes = take(m, slot), take(m, slot + 1)
            # Working from the smaller side keeps tiny results accurate, and marginals inside [0, 1].
            if query == GRADIENT:
                unlikely = load(columns, column)
                store(columns, column, (unlikely * (no + yes) + if_signed(unlikely, yes, 0.0 - no)) * factor)
            else:
                store(columns, output if query >= MODE else column, if_less(no, yes, 1.0 - no, yes) + nan)
            slot, column = slot + 2, column + 1
            continue
        chosen = total = nan
        for i in range(size):
            total += load(m, slot + i)
        for i in range(size):
            flow = take(m, slot + i)
            if query == GRADIENT:
                store(columns, column + i, (flow - total * load(columns, column + i)) * factor)
            elif query == MARGINALS:
                store(columns, column + i, flow / larger(TINY, total))
            else:
                chosen += flow * i
        if query >= MODE:
            store(columns, output, chosen)
        slot, column = slot + size, column + size


@inner
def take_extras(flows: Pointer, rows: Pointer, scratch: Pointer, count: int, scale: Any) -> None:
    for slot in range(count):
        store(scratch, slot, take(flows, slot) * scale)
    write_rows(rows, scratch, count)
