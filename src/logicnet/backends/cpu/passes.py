"""The kernel's passes up and down one program, for a group of rows at a time.

Going up, a value is a mantissa times two to the power of an exponent. Both are floats, so nothing underflows, no
node calls exp or log, and impossible is an exponent of -inf. Each sum records its terms, as shares of it. Going
down, a flow of one leaves the root and splits by those shares, which gives each leaf its marginal. For the mode or a
sample, one term of each sum takes the whole share, and the same walk down gives an assignment.

`code` is a program, and `words` a place among its terms: see bytecode.py.
"""

import numpy as np

from logicnet._numba import inner
from logicnet.backends.cpu.bytecode import END, MODE, PROGRAM_HEADER, RUNS, SAMPLE, SHARES, VALUE, WORDS
from logicnet.backends.cpu.simd import (
    Group,
    Pointer,
    ahead,
    exponent,
    group,
    if_less,
    lane_count,
    larger,
    load,
    mantissa,
    power_of_two,
    store,
    with_sign,
)

TINY = 1e-37  # stands in for a sum of zero under a division
ONE_SLOT = 0  # its exponent is 0
ZERO_SLOT = 1  # its exponent is -inf
RUN_SIZE = 3  # a run's entries: the terms of each node, the nodes, and whether they are rescaled


@inner
def end_of_runs(code: Pointer) -> int:
    """Where a program's runs end, and the slots of its outputs begin."""
    return PROGRAM_HEADER + RUN_SIZE * code[RUNS]


@inner
def _product(mantissas: Pointer, exponents: Pointer, words: Pointer) -> tuple[Group, Group, Pointer]:
    """The next term's mantissa and exponent, and the words after it."""
    value = load(mantissas, words[0])
    power = load(exponents, words[0])
    words = ahead(words, 1)
    while words[0] >= 0:
        value = value * load(mantissas, words[0])
        power = power + load(exponents, words[0])
        words = ahead(words, 1)
    return value, power, ahead(words, 1)


@inner
def _keep(mantissas: Pointer, exponents: Pointer, words: Pointer, value: Group, power: Group, rescaled: int) -> None:
    """Store the node whose last term ends just before `words`."""
    if rescaled:
        power = power + exponent(value)
        value = mantissa(value)
    slot = ~words[-1]
    store(mantissas, slot, value)
    store(exponents, slot, power)


@inner
def _draw(seeds: Pointer, uniform: Pointer) -> None:
    """Advance each lane's SplitMix64 stream, and give a number in [0, 1) for each."""
    for lane in range(lane_count(seeds)):
        z = np.uint64(seeds[lane]) + np.uint64(0x9E3779B97F4A7C15)
        seeds[lane] = z
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        uniform[lane] = np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@inner
def _choose(shares: Pointer, arity: int, total: Group, query: int, seeds: Pointer, scratch: Pointer) -> Group:
    """Give the whole share to the best term or to a drawn one. The result is the best term, or else the total."""
    zero = total * 0.0
    chosen = zero
    value = zero
    if query == SAMPLE:
        _draw(seeds, scratch)
        target = load(scratch, 0) * total
        for i in range(arity):
            # The last possible term that starts at or below the target.
            term = load(shares, i)
            chosen = if_less(zero, term, if_less(target, value, chosen, i), chosen)
            value += term
    else:
        for i in range(arity):
            term = load(shares, i)
            chosen = if_less(value, term, i, chosen)
            value = larger(value, term)
    for i in range(arity):
        store(shares, i, if_less(with_sign(chosen - i, 1.0), 0.5, 1.0, 0.0))
    return value


@inner
def up(
    mantissas: Pointer, exponents: Pointer, code: Pointer, shares: Pointer, query: int, seeds: Pointer, scratch: Pointer
) -> None:
    """Compute every node, and record each sum's `shares`. `scratch` has room for the terms of the widest sum."""
    words = ahead(code, code[WORDS])
    recorded = 0 if query == VALUE else 1  # with no walk down, each sum writes over the shares of the one before
    for run in range(PROGRAM_HEADER, end_of_runs(code), RUN_SIZE):
        arity = code[run]
        count = code[run + 1]
        rescaled = code[run + 2]
        if arity == 1:
            for _ in range(count):
                value, top, words = _product(mantissas, exponents, words)
                _keep(mantissas, exponents, words, value, top, rescaled)
        elif arity == 2 and query != SAMPLE:  # the commonest sum stays in registers
            for _ in range(count):
                left, left_power, words = _product(mantissas, exponents, words)
                right, right_power, words = _product(mantissas, exponents, words)
                top = larger(left_power, right_power)
                left = left * power_of_two(left_power - top)
                right = right * power_of_two(right_power - top)
                if query == MODE:
                    value = larger(left, right)
                    right = if_less(left, right, 1.0, 0.0)
                    left = 1.0 - right
                else:
                    value = left + right
                _keep(mantissas, exponents, words, value, top, rescaled)
                store(shares, 0, left)
                store(shares, 1, right)
                shares = group(shares, 2 * recorded)
        else:
            for _ in range(count):
                top = load(exponents, ZERO_SLOT)
                for i in range(arity):
                    term, power, words = _product(mantissas, exponents, words)
                    store(shares, i, term)
                    store(scratch, i, power)
                    top = larger(top, power)
                value = load(exponents, ONE_SLOT)
                for i in range(arity):
                    term = load(shares, i) * power_of_two(load(scratch, i) - top)
                    store(shares, i, term)
                    value += term
                if query >= MODE:
                    value = _choose(shares, arity, value, query, seeds, scratch)
                _keep(mantissas, exponents, words, value, top, rescaled)
                shares = group(shares, arity * recorded)


@inner
def take(flows: Pointer, slot: int) -> Group:
    """A slot's flow, which is cleared for the next node to use the slot."""
    flow = load(flows, slot)
    store(flows, slot, 0.0)
    return flow


@inner
def _pass_on(flows: Pointer, words: Pointer, flow: Group) -> Pointer:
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
def _inverse_total(shares: Pointer, arity: int) -> Group:
    total = load(shares, 0)
    for i in range(1, arity):
        total += load(shares, i)
    return 1.0 / larger(total, TINY)


@inner
def down(flows: Pointer, code: Pointer, shares: Pointer) -> None:
    """Pass each node's flow to its operands, reading the program and its shares backwards."""
    words = ahead(code, code[END] - 1)
    shares = group(shares, code[SHARES])
    for run in range(end_of_runs(code) - RUN_SIZE, PROGRAM_HEADER - 1, -RUN_SIZE):
        arity = code[run]
        count = code[run + 1]
        if arity == 1:
            for _ in range(count):
                words = _pass_on(flows, words, take(flows, ~words[0]))
        elif arity == 2:
            for _ in range(count):
                shares = group(shares, -2)
                left = load(shares, 0)
                right = load(shares, 1)
                flow = take(flows, ~words[0]) * (1.0 / larger(left + right, TINY))
                words = _pass_on(flows, words, flow * right)
                words = _pass_on(flows, words, flow * left)
        else:
            for _ in range(count):
                shares = group(shares, -arity)
                flow = take(flows, ~words[0]) * _inverse_total(shares, arity)
                for i in range(arity - 1, -1, -1):
                    words = _pass_on(flows, words, flow * load(shares, i))


@inner
def up_tangents(tangents: Pointer, code: Pointer, shares: Pointer, gaps: Pointer) -> None:
    """After `up`, how fast each slot's logarithm moves as the leaves' do. `gaps` gets each term's less its sum's."""
    words = ahead(code, code[WORDS])
    for run in range(PROGRAM_HEADER, end_of_runs(code), RUN_SIZE):
        arity = code[run]
        for _ in range(code[run + 1]):
            mean = load(tangents, ONE_SLOT)
            for i in range(arity):
                _, tangent, words = _product(tangents, tangents, words)  # tangents add, as exponents do
                if arity > 1:
                    store(gaps, i, tangent)
                    tangent = tangent * load(shares, i)
                mean += tangent
            if arity > 1:
                mean = mean * _inverse_total(shares, arity)
                for i in range(arity):
                    store(gaps, i, load(gaps, i) - mean)
                shares = group(shares, arity)
                gaps = group(gaps, arity)
            store(tangents, ~words[-1], mean)


@inner
def down_tangents(flows: Pointer, tangents: Pointer, code: Pointer, shares: Pointer, gaps: Pointer) -> None:
    """In place of `down`: the flows, and how fast each moves."""
    words = ahead(code, code[END] - 1)
    first_share = code[SHARES]
    for run in range(end_of_runs(code) - RUN_SIZE, PROGRAM_HEADER - 1, -RUN_SIZE):
        arity = code[run]
        for _ in range(code[run + 1]):
            flow = take(flows, ~words[0])
            tangent = take(tangents, ~words[0])
            if arity == 1:
                _pass_on(tangents, words, tangent)
                words = _pass_on(flows, words, flow)
                continue
            first_share -= arity
            inverse = _inverse_total(group(shares, first_share), arity)
            for i in range(first_share + arity - 1, first_share - 1, -1):
                part = load(shares, i) * inverse
                _pass_on(tangents, words, part * (tangent + flow * load(gaps, i)))
                words = _pass_on(flows, words, part * flow)
