"""The kernel's edges: from logits to the leaves' values, and from the leaves' flows back to the logits' columns.

`sizes` has 0 for each label and the number of values for each class. `nan` is a group that is NaN in the lanes whose
row has a NaN logit and zero in the others, so adding it marks those rows' results.
"""

import numpy as np

from logicnet._numba import inner
from logicnet.backends.cpu.bytecode import GRADIENT, MARGINALS, MODE
from logicnet.backends.cpu.passes import ONE_SLOT, TINY, ZERO_SLOT, take
from logicnet.backends.cpu.rows import read_rows, write_rows
from logicnet.backends.cpu.simd import (
    Group,
    Pointer,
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
    smaller,
    store,
    with_sign,
)
from logicnet.tensors.layout_index import MAX_LOGIT
from logicnet.tensors.masked_logits import EXTREME

FIRST_LITERAL = 2  # the slot after the two constants
BURST = 64  # labels whose values stay in the nearest cache between two loops


@inner
def _set_labels(mantissas: Pointer, exponents: Pointer, columns: Pointer, count: int, nan: Group) -> Group:
    """In two loops, since the processor cannot look far enough ahead to overlap the turns of one long one."""
    for i in range(count):
        # The odds of the less likely value, exp(-|logit|).
        log_odds = larger(-MAX_LOGIT, with_sign(load(columns, i), -1.0))
        nan += log_odds * 0.0
        power = exp_exponent(log_odds)
        store(mantissas, 2 * i, exp_mantissa(log_odds, power))
        store(exponents, 2 * i, power)
    for i in range(count):
        logit = load(columns, i)
        odds = load(mantissas, 2 * i)
        power = load(exponents, 2 * i)
        scale = power_of_two(power)
        likely = 1.0 / (odds * scale + 1.0)
        unlikely = odds * likely
        store(mantissas, 2 * i, if_signed(logit, likely, unlikely))
        store(mantissas, 2 * i + 1, if_signed(logit, unlikely, likely))
        store(exponents, 2 * i, if_signed(logit, 0.0, power))
        store(exponents, 2 * i + 1, if_signed(logit, power, 0.0))
        store(columns, i, with_sign(unlikely * scale, logit))
    return nan


@inner
def _clamped(logit: Group) -> Group:
    return smaller(MAX_LOGIT, larger(-MAX_LOGIT, logit))


@inner
def _set_class(
    mantissas: Pointer, exponents: Pointer, columns: Pointer, size: int, zero: Group, lowest: Group
) -> Group:
    """A softmax. `zero` and `lowest` are groups of 0 and -inf. The result is NaN where a logit is, and else zero."""
    highest = lowest
    for i in range(size):
        highest = larger(load(columns, i), highest)
    highest = _clamped(highest)
    # Exponents make a shift needless, and it would round. But past EXTREME they start to lose digits themselves.
    shift = if_less(with_sign(highest, 1.0), EXTREME, 0.0, highest)
    top = exp_exponent(highest - shift)
    nan = zero
    total = zero
    for i in range(size):
        logit = _clamped(load(columns, i)) - shift
        nan += logit * 0.0
        power = exp_exponent(logit)
        value = exp_mantissa(logit, power)
        store(mantissas, i, value)
        store(exponents, i, power - top)
        total += value * power_of_two(power - top)
    inverse = 1.0 / mantissa(total)
    total_power = exponent(total)
    for i in range(size):
        value = load(mantissas, i) * inverse
        power = load(exponents, i) - total_power
        store(mantissas, i, value)
        store(exponents, i, power)
        store(columns, i, value * power_of_two(power))
    return nan


@inner
def set_literals(
    mantissas: Pointer, exponents: Pointer, sizes: Pointer, outputs: int, columns: Pointer, nan: Group
) -> Group:
    """Turn the logits in `columns` into probabilities in the literals' slots, and give the new `nan`.

    What the gradient needs is left in `columns`. For a class that is each probability. For a label it is the smaller
    of p and 1 - p, with the logit's sign.
    """
    zero = load(exponents, ONE_SLOT)
    lowest = load(exponents, ZERO_SLOT)
    slot = FIRST_LITERAL
    output = 0
    while output < outputs:
        size = sizes[output]
        if size == 0:
            labels = 1
            while labels < BURST and output + labels < outputs and sizes[output + labels] == 0:
                labels += 1
            nan = _set_labels(group(mantissas, slot), group(exponents, slot), columns, labels, nan)
            slot += 2 * labels
            columns = group(columns, labels)
            output += labels
        else:
            nan += _set_class(group(mantissas, slot), group(exponents, slot), columns, size, zero, lowest)
            slot += size
            columns = group(columns, size)
            output += 1
    return nan


@inner
def condition(exponents: Pointer, sizes: Pointer, outputs: int, known: Pointer) -> None:
    """Make the literals that contradict the known outputs impossible. An unknown output is negative."""
    slot = FIRST_LITERAL
    for output in range(outputs):
        wanted = load(known, output)
        penalty = if_signed(wanted, 0.0, -np.inf)
        for value in range(sizes[output] if sizes[output] else 2):
            distance = with_sign(wanted - value, 1.0)
            store(exponents, slot, load(exponents, slot) + if_less(distance, 0.5, 0.0, penalty))
            slot += 1


@inner
def set_extras(mantissas: Pointer, exponents: Pointer, rows: Pointer, count: int, highest: Group) -> Group:
    """Read log weights into the first `count` slots. The result is the highest of them and of `highest`."""
    read_rows(rows, mantissas, count)
    for slot in range(count):
        log_weight = load(mantissas, slot)
        highest = larger(highest, log_weight)
        power = exp_exponent(log_weight)
        store(mantissas, slot, exp_mantissa(log_weight, power))
        store(exponents, slot, power)
    return highest


@inner
def set_tangents(tangents: Pointer, sizes: Pointer, outputs: int, columns: Pointer) -> None:
    """Give each literal the number in its column. A label's false literal has no column."""
    slot = FIRST_LITERAL
    column = 0
    for output in range(outputs):
        if sizes[output] == 0:
            store(tangents, slot, 0.0)
            slot += 1
        for _ in range(max(sizes[output], 1)):
            store(tangents, slot, load(columns, column))
            slot += 1
            column += 1


@inner
def take_tangents(
    flows: Pointer, tangents: Pointer, sizes: Pointer, outputs: int, columns: Pointer, nan: Group
) -> None:
    """Write the derivative of each column's marginal. For a label, the rarer literal's is the more accurate."""
    slot = FIRST_LITERAL
    column = 0
    for output in range(outputs):
        size = sizes[output]
        if size == 0:
            no = take(tangents, slot)
            yes = take(tangents, slot + 1)
            store(columns, column, if_less(take(flows, slot), take(flows, slot + 1), 0.0 - no, yes) + nan)
            slot += 2
            column += 1
        for _ in range(size):
            take(flows, slot)
            store(columns, column, take(tangents, slot) + nan)
            slot += 1
            column += 1


@inner
def take_literals(
    flows: Pointer, sizes: Pointer, outputs: int, columns: Pointer, query: int, scale: float, nan: Group
) -> None:
    """Write the answer to the query over `columns`, from the literals' flows. An assignment has a group an output.

    The gradient is right for a circuit that is not smooth too, where an output's flows add up to less than one.
    """
    slot = FIRST_LITERAL
    column = 0
    factor = nan + scale
    for output in range(outputs):
        size = sizes[output]
        if size == 0:
            no = take(flows, slot)
            yes = take(flows, slot + 1)
            # Working from the smaller side keeps tiny results accurate, and marginals inside [0, 1].
            if query == GRADIENT:
                unlikely = load(columns, column)
                store(columns, column, (unlikely * (no + yes) + if_signed(unlikely, yes, 0.0 - no)) * factor)
            else:
                store(columns, output if query >= MODE else column, if_less(no, yes, 1.0 - no, yes) + nan)
            slot += 2
            column += 1
            continue
        total = nan
        for i in range(size):
            total += load(flows, slot + i)
        chosen = nan
        for i in range(size):
            flow = take(flows, slot + i)
            if query == GRADIENT:
                store(columns, column + i, (flow - total * load(columns, column + i)) * factor)
            elif query == MARGINALS:
                store(columns, column + i, flow / larger(TINY, total))
            else:
                chosen += flow * i
        if query >= MODE:
            store(columns, output, chosen)
        slot += size
        column += size


@inner
def take_extras(flows: Pointer, rows: Pointer, count: int, factor: Group) -> None:
    """Write `factor` times the first `count` flows to the rows, and clear them."""
    for slot in range(count):
        store(flows, slot, load(flows, slot) * factor)
    write_rows(rows, flows, count)
    for slot in range(count):
        store(flows, slot, 0.0)
