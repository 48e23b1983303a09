"""The kernel's passes up and down one program, for LANES rows at a time.

Going up, a value is a mantissa times two to the power of an exponent. Both are floats, so nothing underflows, no
node calls exp or log, and impossible is an exponent of -inf. Each sum records its terms, as shares of it. Going
down, a flow of one leaves the root and splits by those shares, which gives each leaf its marginal. For the mode or a
sample, one term of each sum takes the whole share, and the same walk down gives an assignment.

`m` holds each slot's mantissa, and later its flow. `e` holds its exponent.
"""

from typing import Any

import numpy as np

from logicnet._numba import inner
from logicnet.backends.cpu.bytecode import END, LANES, MODE, PROGRAM_HEADER, RUNS, SAMPLE, SHARES, WORDS
from logicnet.backends.cpu.simd import (
    ahead,
    exponent,
    group,
    if_less,
    larger,
    load,
    mantissa,
    power_of_two,
    store,
    with_sign,
)

TINY = 1e-37
Pointer = Any


@inner
def _product(m: Pointer, e: Pointer, words: Pointer) -> tuple[Any, Any, Pointer]:
    """The next term's mantissa and exponent, and the words after it."""
    value, power, words = load(m, words[0]), load(e, words[0]), ahead(words, 1)
    while words[0] >= 0:
        value, power, words = value * load(m, words[0]), power + load(e, words[0]), ahead(words, 1)
    return value, power, ahead(words, 1)


@inner
def _keep(m: Pointer, e: Pointer, words: Pointer, value: Any, power: Any, rescaled: int) -> None:
    if rescaled:
        value, power = mantissa(value), power + exponent(value)
    slot = ~words[-1]
    store(m, slot, value)
    store(e, slot, power)


@inner
def _draw(seeds: Pointer, uniform: Pointer) -> None:
    """Advance each lane's SplitMix64 stream, and give a number in [0, 1) for each."""
    for lane in range(LANES):
        z = np.uint64(seeds[lane]) + np.uint64(0x9E3779B97F4A7C15)
        seeds[lane] = z
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        uniform[lane] = np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@inner
def _choose(shares: Pointer, arity: int, total: Any, query: int, seeds: Pointer, scratch: Pointer) -> Any:
    """Give the whole share to the best term or to a drawn one. The result is the sum's value."""
    chosen = passed = zero = total * 0.0
    if query == SAMPLE:
        _draw(seeds, scratch)
    target = load(scratch, 0) * total
    for i in range(arity):
        term = load(shares, i)
        if query == SAMPLE:
            chosen, passed = if_less(zero, term, if_less(target, passed, chosen, i), chosen), passed + term
        else:
            chosen, passed = if_less(passed, term, i, chosen), larger(passed, term)
    for i in range(arity):
        store(shares, i, if_less(with_sign(chosen - i, 1.0), 0.5, 1.0, 0.0))
    return passed


@inner
def up(m: Pointer, e: Pointer, code: Pointer, shares: Pointer, query: int, seeds: Pointer, scratch: Pointer) -> None:
    """`scratch` has room for the terms of the widest sum."""
    words = ahead(code, code[WORDS])
    for run in range(PROGRAM_HEADER, PROGRAM_HEADER + 3 * code[RUNS], 3):
        arity, count, rescaled = code[run], code[run + 1], code[run + 2]
        if arity == 1:
            for _ in range(count):
                value, top, words = _product(m, e, words)
                _keep(m, e, words, value, top, rescaled)
        elif arity == 2 and query != SAMPLE:
            for _ in range(count):
                left, left_power, words = _product(m, e, words)
                right, right_power, words = _product(m, e, words)
                top = larger(left_power, right_power)
                left, right = left * power_of_two(left_power - top), right * power_of_two(right_power - top)
                if query == MODE:
                    value, right = larger(left, right), if_less(left, right, 1.0, 0.0)
                    left = 1.0 - right
                else:
                    value = left + right
                _keep(m, e, words, value, top, rescaled)
                store(shares, 0, left)
                store(shares, 1, right)
                shares = group(shares, 2)
        else:
            for _ in range(count):
                value, top = load(e, 0), load(e, 1)  # the exponents of one and of zero are 0 and -inf
                for i in range(arity):
                    term, power, words = _product(m, e, words)
                    store(shares, i, term)
                    store(scratch, i, power)
                    top = larger(top, power)
                for i in range(arity):
                    term = load(shares, i) * power_of_two(load(scratch, i) - top)
                    store(shares, i, term)
                    value += term
                if query >= MODE:
                    value = _choose(shares, arity, value, query, seeds, scratch)
                _keep(m, e, words, value, top, rescaled)
                shares = group(shares, arity)


@inner
def take(flows: Pointer, slot: int) -> Any:
    """A slot's flow, which is cleared for the next node to use the slot."""
    flow = load(flows, slot)
    store(flows, slot, 0.0)
    return flow


@inner
def _pass_on(flows: Pointer, words: Pointer, flow: Any) -> Pointer:
    """Add `flow` to the operands of the term that ends at `words`, and give the end of the term before."""
    words = ahead(words, -1)
    slot = words[0]
    while True:
        words = ahead(words, -1)
        store(flows, slot, load(flows, slot) + flow)
        slot = words[0]
        if slot < 0:
            return words


@inner
def _share_of_one(shares: Pointer, arity: int) -> Any:
    total = load(shares, 0)
    for i in range(1, arity):
        total += load(shares, i)
    return 1.0 / larger(total, TINY)


@inner
def down(m: Pointer, code: Pointer, shares: Pointer) -> None:
    """Pass each node's flow to its operands."""
    words, shares = ahead(code, code[END] - 1), group(shares, code[SHARES])
    for run in range(PROGRAM_HEADER + 3 * code[RUNS] - 3, PROGRAM_HEADER - 1, -3):
        arity, count = code[run], code[run + 1]
        if arity == 1:
            for _ in range(count):
                words = _pass_on(m, words, take(m, ~words[0]))
        elif arity == 2:
            for _ in range(count):
                shares = group(shares, -2)
                left, right = load(shares, 0), load(shares, 1)
                flow = take(m, ~words[0]) * (1.0 / larger(left + right, TINY))
                words = _pass_on(m, _pass_on(m, words, flow * right), flow * left)
        else:
            for _ in range(count):
                shares = group(shares, -arity)
                flow = take(m, ~words[0]) * _share_of_one(shares, arity)
                for i in range(arity - 1, -1, -1):
                    words = _pass_on(m, words, flow * load(shares, i))


@inner
def up_slopes(slopes: Pointer, code: Pointer, shares: Pointer, gaps: Pointer) -> None:
    """After `up`, how fast each slot's logarithm moves as the leaves' do. `gaps` gets each term's less its sum's."""
    words = ahead(code, code[WORDS])
    for run in range(PROGRAM_HEADER, PROGRAM_HEADER + 3 * code[RUNS], 3):
        arity = code[run]
        for _ in range(code[run + 1]):
            mean = load(slopes, 0)
            for i in range(arity):
                _, slope, words = _product(slopes, slopes, words)
                if arity > 1:
                    store(gaps, i, slope)
                    slope = slope * load(shares, i)
                mean += slope
            if arity > 1:
                mean = mean * _share_of_one(shares, arity)
                for i in range(arity):
                    store(gaps, i, load(gaps, i) - mean)
                shares, gaps = group(shares, arity), group(gaps, arity)
            store(slopes, ~words[-1], mean)


@inner
def down_slopes(m: Pointer, slopes: Pointer, code: Pointer, shares: Pointer, gaps: Pointer) -> None:
    """In place of `down`: the flows, and how fast each moves."""
    words, share = ahead(code, code[END] - 1), code[SHARES]
    for run in range(PROGRAM_HEADER + 3 * code[RUNS] - 3, PROGRAM_HEADER - 1, -3):
        arity = code[run]
        for _ in range(code[run + 1]):
            flow, slope = take(m, ~words[0]), take(slopes, ~words[0])
            if arity == 1:
                _pass_on(slopes, words, slope)
                words = _pass_on(m, words, flow)
                continue
            share -= arity
            inverse = _share_of_one(group(shares, share), arity)
            for i in range(share + arity - 1, share - 1, -1):
                part = load(shares, i) * inverse
                _pass_on(slopes, words, part * (slope + flow * load(gaps, i)))
                words = _pass_on(m, words, part * flow)
