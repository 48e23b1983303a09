"""The CPU kernel: walks a circuit up and down once, for LANES rows at a time.

Going up, a value is a mantissa times two to the power of an exponent. Both are floats, so nothing underflows, no
node calls exp or log, and impossible is an exponent of -inf. Each sum records every term's share of it. Going
down, a flow of one leaves the root and splits by those shares, which gives each leaf its marginal. For the mode
or a sample, one term of each sum takes the whole share, and the same walk down gives an assignment.

Slot i keeps its mantissa, and later its flow, in group 2i of the workspace, and its exponent in group 2i + 1.

Numba's disk cache watches only this file: after editing lanes.py, delete the __pycache__ beside it.
"""

import math
from typing import Any

import numpy as np
from numba import njit

from logicnet.inference.lanes import (
    LANES,
    address,
    ahead,
    at_address,
    exp_exponent,
    exp_mantissa,
    exponent,
    if_less,
    if_signed,
    larger,
    load,
    mantissa,
    pointer,
    power_of_two,
    read_tile,
    smaller,
    store,
    with_sign,
    write_tile,
)

VALUE, GRADIENT, MARGINALS, MODE, SAMPLE = range(5)
HEADER = 5  # a program starts with its counts of runs, outputs, slots, shares and words
MAX_LOGIT = 1e30  # infinite logits are read as this, so that exponents can still be added
LOWEST, TINY = -3e38, 1e-37
Pointer = Any
_inner = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)  # type: ignore[call-overload]


@_inner
def _read_rows(rows: Pointer, columns: Pointer, width: int) -> None:
    if width >= 4:
        for column in range(0, width, 4):
            read_tile(rows, columns, min(column, width - 4))
    else:
        for cell in range(width * LANES):
            columns[cell] = at_address(rows[cell % LANES], columns)[cell // LANES]


@_inner
def _write_rows(rows: Pointer, columns: Pointer, width: int) -> None:
    if width >= 4:
        for column in range(0, width, 4):
            write_tile(rows, columns, min(column, width - 4))
    else:
        for cell in range(width * LANES):
            at_address(rows[cell % LANES], columns)[cell // LANES] = columns[cell]


@_inner
def _set_literals(v: Pointer, sizes: Pointer, outputs: int, columns: Pointer, poison: Pointer) -> None:
    """Turn logits into probabilities in the literals' slots, and leave in `columns` what the gradient needs.

    For a class that is each probability. For a label it is the smaller of p and 1 - p, with the logit's sign.
    """
    slot, column, nan = 4, 0, load(poison, 0)
    for output in range(outputs):
        size = sizes[output]
        if size == 0:
            logit = load(columns, column)
            x = larger(-MAX_LOGIT, with_sign(logit, -1.0))
            nan += x * 0.0
            n = exp_exponent(x)
            m, scale = exp_mantissa(x, n), power_of_two(n)
            likely = 1.0 / (m * scale + 1.0)
            m = m * likely
            store(v, slot, if_signed(logit, likely, m))
            store(v, slot + 1, if_signed(logit, 0.0, n))
            store(v, slot + 2, if_signed(logit, m, likely))
            store(v, slot + 3, if_signed(logit, n, 0.0))
            store(columns, column, with_sign(m * scale, logit))
            slot, column = slot + 4, column + 1
            continue
        top, total = load(v, 3), load(v, 1)
        for i in range(size):
            x = smaller(MAX_LOGIT, larger(-MAX_LOGIT, load(columns, column + i)))
            nan += x * 0.0
            n = exp_exponent(x)
            store(v, slot + 2 * i, exp_mantissa(x, n))
            store(v, slot + 2 * i + 1, n)
            top = larger(top, n)
        for i in range(size):
            total += load(v, slot + 2 * i) * power_of_two(load(v, slot + 2 * i + 1) - top)
        inverse, shift = 1.0 / mantissa(total), exponent(total)
        for i in range(size):
            m, n = load(v, slot + 2 * i) * inverse, load(v, slot + 2 * i + 1) - top - shift
            store(v, slot + 2 * i, m)
            store(v, slot + 2 * i + 1, n)
            store(columns, column + i, m * power_of_two(n))
        slot, column = slot + 2 * size, column + size
    store(poison, 0, nan)


@_inner
def _condition(v: Pointer, sizes: Pointer, outputs: int, known: Pointer, lane: int) -> None:
    """Make the literals that contradict one row's known outputs impossible."""
    slot = 2
    for output in range(outputs):
        size = sizes[output] if sizes[output] else 2
        if known[output] >= 0:
            for value in range(size):
                if value != known[output]:
                    v[(2 * (slot + value) + 1) * LANES + lane] = -np.inf
        slot += size


@_inner
def _set_extras(v: Pointer, slot: int, rows: Pointer, scratch: Pointer, count: int) -> None:
    _read_rows(rows, scratch, count)
    for i in range(count):
        x = load(scratch, i)
        n = exp_exponent(x)
        store(v, 2 * (slot + i), exp_mantissa(x, n))
        store(v, 2 * (slot + i) + 1, n)


@_inner
def _draw(seeds: Pointer, uniform: Pointer) -> None:
    """Advance each lane's SplitMix64 stream, and give a number in [0, 1) for each."""
    for lane in range(LANES):
        z = seeds[lane] + np.uint64(0x9E3779B97F4A7C15)
        seeds[lane] = z
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        uniform[lane] = np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@_inner
def _up(v: Pointer, code: Pointer, shares: Pointer, query: int, seeds: Pointer, uniform: Pointer) -> None:
    words, share = ahead(code, HEADER + 2 * code[0] + code[1]), 0
    zero, lowest = load(v, 1), larger(load(v, 3), LOWEST)
    for run in range(code[0]):
        arity, count = code[HEADER + 2 * run], code[HEADER + 2 * run + 1]
        paired = arity == 2 and query != SAMPLE
        for _ in range(count if arity == 0 else 0):
            a, b, node = 2 * words[0], 2 * words[1], 2 * words[2]
            m, n = load(v, a) * load(v, b), load(v, a + 1) + load(v, b + 1)
            store(v, node, m)
            store(v, node + 1, n)
            words = ahead(words, 3)
        for _ in range(count if paired else 0):
            a, b, c, d, node = 2 * words[0], 2 * words[1], 2 * words[2], 2 * words[3], 2 * words[4]
            left, right = load(v, a + 1) + load(v, b + 1), load(v, c + 1) + load(v, d + 1)
            top = larger(left, right)
            base = larger(top, lowest)
            left = load(v, a) * load(v, b) * power_of_two(left - base)
            right = load(v, c) * load(v, d) * power_of_two(right - base)
            if query == MODE:
                total = larger(left, right)
                right = if_less(left, right, 1.0, 0.0)
                left = 1.0 - right
            else:
                total = left + right
                inverse = 1.0 / larger(total, TINY)
                left, right = left * inverse, right * inverse
            store(v, node, mantissa(total))
            store(v, node + 1, top + exponent(total))
            store(shares, share, left)
            store(shares, share + 1, right)
            words, share = ahead(words, 5), share + 2
        for _ in range(0 if arity == 0 or paired else count):
            top, total, chosen = load(v, 3), zero, zero
            for i in range(arity):
                top = larger(top, load(v, 2 * words[2 * i] + 1) + load(v, 2 * words[2 * i + 1] + 1))
            base = larger(top, lowest)
            for i in range(arity):
                a, b = 2 * words[2 * i], 2 * words[2 * i + 1]
                term = load(v, a) * load(v, b) * power_of_two(load(v, a + 1) + load(v, b + 1) - base)
                if query == MODE:
                    chosen, total = if_less(total, term, i, chosen), larger(total, term)
                else:
                    total += term
                    store(shares, share + i, term)
            if query == SAMPLE:
                _draw(seeds, uniform)
                target, passed = load(uniform, 0) * total, zero
                for i in range(arity):
                    term = load(shares, share + i)
                    chosen = if_less(zero, term, if_less(target, passed, chosen, i), chosen)
                    passed += term
            if query >= MODE:
                for i in range(arity):
                    store(shares, share + i, if_less(with_sign(chosen - i, 1.0), 0.5, 1.0, 0.0))
            else:
                inverse = 1.0 / larger(total, TINY)
                for i in range(arity):
                    store(shares, share + i, load(shares, share + i) * inverse)
            store(v, 2 * words[2 * arity], mantissa(total))
            store(v, 2 * words[2 * arity] + 1, top + exponent(total))
            words, share = ahead(words, 2 * arity + 1), share + arity


@_inner
def _pass_on(v: Pointer, words: Pointer, flow: Any) -> None:
    a, b = 2 * words[0], 2 * words[1]
    if a:  # slot 0 is the constant one
        store(v, a, load(v, a) + flow)
    store(v, b, load(v, b) + flow)


@_inner
def _down(v: Pointer, code: Pointer, shares: Pointer) -> None:
    """Pass each node's flow to its operands, and clear it."""
    words, share = ahead(code, HEADER + 2 * code[0] + code[1] + code[4]), code[3]
    for run in range(code[0] - 1, -1, -1):
        arity, count = code[HEADER + 2 * run], code[HEADER + 2 * run + 1]
        for _ in range(count if arity == 0 else 0):
            words = ahead(words, -3)
            flow = load(v, 2 * words[2])
            store(v, 2 * words[2], 0.0)
            _pass_on(v, words, flow)
        for _ in range(count if arity else 0):
            words, share = ahead(words, -2 * arity - 1), share - arity
            flow = load(v, 2 * words[2 * arity])
            store(v, 2 * words[2 * arity], 0.0)
            for i in range(arity):
                _pass_on(v, ahead(words, 2 * i), flow * load(shares, share + i))


@_inner
def _read_literals(
    v: Pointer, sizes: Pointer, outputs: int, columns: Pointer, query: int, scale: Any, nan: Any
) -> None:
    """Write the answer to the query over `columns`, from the literals' flows, and clear those."""
    slot, column = 4, 0
    for output in range(outputs):
        size = sizes[output]
        if size == 0:
            no, yes = load(v, slot), load(v, slot + 2)
            store(v, slot, 0.0)
            store(v, slot + 2, 0.0)
            # Working from the smaller side keeps tiny results accurate, and marginals inside [0, 1].
            if query == GRADIENT:
                unlikely = load(columns, column)
                store(columns, column, (unlikely + if_signed(unlikely, yes, 0.0 - no)) * scale + nan)
            else:
                store(columns, output if query >= MODE else column, if_less(no, yes, 1.0 - no, yes) + nan)
            slot, column = slot + 4, column + 1
            continue
        chosen = total = nan
        for i in range(size if query == MARGINALS else 0):
            total += load(v, slot + 2 * i)
        for i in range(size):
            flow = load(v, slot + 2 * i)
            store(v, slot + 2 * i, 0.0)
            if query == GRADIENT:
                store(columns, column + i, (flow - load(columns, column + i)) * scale + nan)
            elif query == MARGINALS:
                store(columns, column + i, flow / larger(TINY, total))
            else:
                chosen += flow * i
        if query >= MODE:
            store(columns, output, chosen)
        slot, column = slot + 2 * size, column + size


@_inner
def _take_extras(v: Pointer, slot: int, rows: Pointer, scratch: Pointer, count: int, scale: Any) -> None:
    for i in range(count):
        store(scratch, i, load(v, 2 * (slot + i)) * scale)
        store(v, 2 * (slot + i), 0.0)
    _write_rows(rows, scratch, count)


@_inner
def _aim(rows: Pointer, data: Pointer, shape: Any, first: int, steps: Pointer, spare: Pointer) -> None:
    """Point each lane at data[first + lane, steps[lane]], or at `spare` if that step is negative.

    An axis that is too short repeats.
    """
    count, length, width = shape
    row = first % count
    for lane in range(LANES):
        start = ahead(data, (row * length + min(steps[lane], length - 1)) * width)
        rows[lane] = address(start if steps[lane] >= 0 else spare)
        row = row + 1 if row + 1 < count else 0


@njit(nogil=True, cache=True, error_model="numpy")
def walk(
    sizes: np.ndarray,
    initial: np.ndarray,
    step_code: np.ndarray,
    final_code: np.ndarray,
    logits: np.ndarray,
    extras: np.ndarray,
    mask: np.ndarray,
    known: np.ndarray,
    log_z: np.ndarray,
    result: np.ndarray,
    flows: np.ndarray,
    query: int,
    scale: float,
    seed: int,
    start: int,
    stop: int,
) -> float:
    """Answer `query` for rows `start` to `stop`, and give the sum of their log Z.

    Inputs are [rows, time, columns], and repeat if they have fewer rows than the outputs. `mask`, `known` and
    `flows` are unused when empty. `extras` and `flows` count only unmasked positions along their time axis, and end
    with one more for the final program. GRADIENT multiplies `result` and `flows` by `scale`.
    """
    length, width, outputs, count, states = logits.shape[1], logits.shape[2], len(sizes), extras.shape[2], len(initial)
    first_extra = 2 + width + np.count_nonzero(sizes == 0)
    first_state = first_extra + count
    slots = max(step_code[2], final_code[2])
    stride = width + step_code[3]  # what one position leaves for the walk down: its columns, then its shares
    widest = max(width, count, states)
    floats = np.empty(
        LANES * (2 * slots + final_code[3] + 4 * widest + 4 + stride * (length if query else 1)), logits.dtype
    )
    integers = np.empty(LANES * (length + 5), np.int64)
    streams = np.empty(LANES, np.uint64)
    v = pointer(floats)
    v = ahead(v, -address(v) % 64 // logits.itemsize)
    scratch = ahead(v, 2 * slots * LANES)
    blank, dump = ahead(scratch, 2 * widest * LANES), ahead(scratch, 3 * widest * LANES)
    poison = ahead(dump, widest * LANES)
    lengths, uniform, final_shares = ahead(poison, LANES), ahead(poison, 2 * LANES), ahead(poison, 3 * LANES)
    tape = ahead(final_shares, final_code[3] * LANES)
    rows, seeds = pointer(integers), pointer(streams)
    ends, counted, positions = ahead(rows, LANES), ahead(rows, 2 * LANES), ahead(rows, 3 * LANES)
    step, final, kinds = pointer(step_code), pointer(final_code), pointer(sizes)
    carried, root = ahead(step, HEADER + 2 * step[0]), 2 * final[HEADER + 2 * final[0]]
    for i in range(widest):
        blank[i] = 0
    total = 0.0
    for first in range(start, stop, LANES):
        longest = 0
        for lane in range(LANES):
            row, found = first + lane, 0
            for t in range(length):
                positions[t * LANES + lane] = -1
                if row < stop and (mask.size == 0 or mask[row % len(mask), t]):
                    positions[found * LANES + lane] = t
                    found += 1
            lengths[lane], ends[lane], longest = found, found if row < stop else -1, max(longest, found)
            seeds[lane] = np.uint64(seed) + np.uint64(row) * np.uint64(0xD1342543DE82EF95)
        store(v, 0, 1.0)
        store(v, 1, 0.0)
        store(v, 2, 1.0)
        store(v, 3, -np.inf)
        store(poison, 0, 0.0)
        for s in range(states):
            store(v, 2 * (first_state + s), 1.0)
            store(v, 2 * (first_state + s) + 1, 0.0 if initial[s] else -np.inf)

        for t in range(longest):
            columns, at = ahead(tape, (t if query else 0) * stride * LANES), ahead(positions, t * LANES)
            _aim(rows, pointer(logits), logits.shape, first, at, blank)
            _read_rows(rows, columns, width)
            _set_literals(v, kinds, outputs, columns, poison)
            for lane in range(LANES if known.size or count else 0):
                counted[lane] = t if at[lane] >= 0 else -1
                if known.size and at[lane] >= 0:
                    offset = ((first + lane) % len(known) * length + at[lane]) * outputs
                    _condition(v, kinds, outputs, ahead(pointer(known), offset), lane)
            if count:
                _aim(rows, pointer(extras), extras.shape, first, counted, blank)
                _set_extras(v, first_extra, rows, scratch, count)
            _up(v, step, ahead(columns, width * LANES), query, seeds, uniform)
            for i in range(2 * states):  # a row that has ended keeps its states
                new, old = load(v, 2 * carried[i >> 1] + (i & 1)), load(v, 2 * first_state + i)
                store(scratch, i, if_less(t, load(lengths, 0), new, old))
            for s in range(states):
                m = load(scratch, 2 * s)
                store(v, 2 * (first_state + s), mantissa(m))
                store(v, 2 * (first_state + s) + 1, load(scratch, 2 * s + 1) + exponent(m))
        if count:
            _aim(rows, pointer(extras), extras.shape, first, ends, blank)
            _set_extras(v, first_extra, rows, scratch, count)
        _up(v, final, final_shares, query, seeds, uniform)
        for lane in range(min(LANES, stop - first)):
            value = math.log(np.float64(v[root * LANES + lane])) + math.log(2.0) * v[(root + 1) * LANES + lane]
            value = (0.0 if value > 0 else value) + poison[lane]
            log_z[first + lane] = value
            total += value
        if query == VALUE:
            continue

        nan = load(poison, 0)
        for i in range(slots):
            store(v, 2 * i, 0.0)
        store(v, root, 1.0)
        _down(v, final, final_shares)
        if flows.size:
            _aim(rows, pointer(flows), flows.shape, first, ends, dump)
            _take_extras(v, first_extra, rows, scratch, count, nan + scale)
        for t in range(longest - 1, -1, -1):
            columns, at = ahead(tape, t * stride * LANES), ahead(positions, t * LANES)
            for s in range(states):
                flow = load(v, 2 * (first_state + s))
                store(scratch, s, if_less(t, load(lengths, 0), flow, 0.0))
                store(v, 2 * (first_state + s), if_less(t, load(lengths, 0), 0.0, flow))
            for s in range(states):
                store(v, 2 * carried[s], load(v, 2 * carried[s]) + load(scratch, s))
            _down(v, step, ahead(columns, width * LANES))
            _read_literals(v, kinds, outputs, columns, query, scale, nan)
            _aim(rows, pointer(result), result.shape, first, at, dump)
            _write_rows(rows, columns, result.shape[2])
            if flows.size:
                for lane in range(LANES):
                    counted[lane] = t if at[lane] >= 0 else -1
                _aim(rows, pointer(flows), flows.shape, first, counted, dump)
                _take_extras(v, first_extra, rows, scratch, count, nan + scale)
    # Numba frees an array after its last use, and pointers into it do not count as uses.
    floats[0], integers[0], streams[0] = 0, 0, 0
    return total
