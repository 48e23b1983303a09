"""Uneven stamps, masks in seconds, blanks, and functions of time."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from stl import stl_oracle as oracle

from logicnet import InputError
from logicnet.stl import parse
from logicnet.stl.evaluation import sweep

TICK = 0.1
# The oracle has a sample at each whole time. Between those, a value can change only where until or since starts
# later than now, since its right side may then be met part of the way through a stretch.
FINER = 4


def cases(seed, count):
    rng = random.Random(seed)
    while count:
        node = oracle.generate(rng, 3)
        stamps = np.cumsum([rng.choice([1, 1, 2, 3, 7]) for _ in range(rng.randint(1, 8))])
        x, y = ([rng.randint(-12, 20) / 4 for _ in stamps] for _ in "xy")
        if len(set(np.diff(stamps))) != 1:
            count -= 1
            yield node, x, y, stamps


def finer(node):
    if node[0] == "atom":
        return node
    op, children, start, end, weights = node
    return op, [finer(child) for child in children], start * FINER, end * FINER, weights


@pytest.mark.parametrize("origin", [0, 1.7e9])
@pytest.mark.parametrize("compiled", [False, True])
def test_agrees_with_a_sample_at_every_tick(monkeypatch, compiled, origin):
    if compiled:
        monkeypatch.setattr(sweep, "INTERPRETED", 0)
    operators = set()
    for node, x, y, stamps in cases(compiled + origin, 60):
        formula = parse(oracle.in_seconds(node, TICK))
        operators |= {part.op for part in formula.walk()}
        wanted = oracle.stamped_trace(finer(node), x, y, (stamps * FINER).tolist())
        assert formula.robustness({"x": x, "y": y}, times=origin + stamps * TICK).tolist() == wanted, formula
    assert {*oracle.WINDOWS, "until", "since", "unless"} <= operators


def test_batches_of_tensors_have_their_own_times_and_gradients():
    formula = parse("always[0,1s](eventually[0.2s,0.7s](x > 0)) or (x > -1) until[0,2s] rise(x > 1)")
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(3, 12, dtype=torch.float64, generator=generator, requires_grad=True)
    times = torch.rand(3, 12, dtype=torch.float64, generator=generator).cumsum(-1)
    lengths = [12, 7, 0]
    result = formula.robustness({"x": x}, times=times, lengths=lengths)
    for row, length in enumerate(lengths[:2]):
        alone = formula.robustness({"x": x[row, :length].tolist()}, times=times[row, :length].tolist())
        assert result[row].tolist() == alone.tolist() + [0] * (12 - length)
    assert not result[2].any()

    def first(x):
        return formula.robustness({"x": x}, times=times, steps=4)

    assert torch.autograd.gradcheck(first, x, fast_mode=True)
    torch.testing.assert_close(torch.func.grad(lambda x: first(x).sum())(x), torch.autograd.grad(first(x).sum(), x)[0])


@pytest.mark.parametrize("semantics", [None, "agm"])
def test_under_a_mask_a_second_stays_a_second(semantics):
    conjunction = oracle.agm if semantics else oracle.exact
    for node, x, y, stamps in cases(5, 30):
        formula = parse(oracle.in_seconds(node, TICK))
        if not formula.durations:
            continue
        signals = np.full((2, stamps[-1] + 3), np.nan)
        signals[:, stamps] = x, y
        mask = ~np.isnan(signals[0])
        result = formula.robustness(dict(zip("xy", signals, strict=True)), semantics, mask=mask, period=TICK)
        wanted = oracle.stamped_trace(node, x, y, stamps.tolist(), conjunction)
        np.testing.assert_allclose(result[stamps], wanted, atol=1e-9, err_msg=str(formula))


def test_a_late_answer_is_late_though_the_dropout_is_masked():
    ack, mask = np.arange(60) == 50, (np.arange(60) < 3) | (np.arange(60) >= 50)
    assert not parse("eventually[0,1s] ack").holds({"ack": ack}, mask=mask, period=0.1)[0]
    assert parse("eventually[0,3] ack").holds({"ack": ack}, mask=mask, period=0.1)[0], "a bare bound counts samples"
    assert parse("eventually[0,5s] next(not ack) and eventually[3,3] ack").holds({"ack": ack}, mask=mask, period=0.1)[0]


def test_known_values():
    def values(text, times, **signals):
        return parse(text).robustness(signals, times=times).tolist()

    times = [0, 0.3, 1.5, 1.6]
    assert values("always[0.1s,0.2s](x > 0)", times, x=[1, 2, 3, 4]) == [1, 2, 4, np.inf]
    assert values("eventually[0,1](x > 0) and next(x > 0)", times, x=[1, 2, 3, 4]) == [2, 3, 4, 4]
    assert values("always(rise(x > 0) -> always[0,1s](y > 0))", [0, 1, 9], x=[-5, 5, 5], y=[-1, 2, -1])[0] == 2
    assert values("always[0,0s](x > 0)", [0, 0, 1], x=[1, -2, 3]) == [1, -2, 3]
    assert values("always[0,1s](x > 0)", [4.2], x=[3]) == [3]
    assert values("always[0,0.3s](x > 0)", np.float32([0, 0.1, 0.3, 0.7]), x=[3, 2, 1, 0])[0] == 1
    dates = pd.Series(pd.to_datetime(["2024-01-01 10:00", "2024-01-01 10:01", "2024-01-01 10:05"], utc=True))
    assert values("eventually[0,2min](x > 0)", dates, x=[1, 2, 3]) == [2, 2, 3]
    assert values("x > y", [0, 1, 3], x=[1, np.nan, 5], y=[0, 2, None]) == [1, -1, 3]


def test_functions_of_time_read_the_samples_that_were_taken():
    x = [0, 1, 4, 9, 16]
    assert parse("diff(x) > 0").robustness({"x": x}).tolist() == [0, 1, 3, 5, 7]
    assert parse("diff(x, 3) > 0").robustness({"x": x}).tolist() == [0, 1, 4, 9, 15]
    assert parse("mean(x, 2) > 0").robustness({"x": torch.tensor(x)}).tolist() == [0, 0.5, 2.5, 6.5, 12.5]
    rate = parse("rate(x) > 0")
    assert rate.robustness({"x": x}, period=0.5).tolist() == [0, 2, 6, 10, 14]
    assert rate.robustness({"x": x}, times=[0, 1, 4, 5, 12]).tolist() == [0, 1, 1, 5, 1]
    assert rate.robustness({"x": x}, period=1, mask=[1, 0, 1, 0, 1]).tolist() == [0, 0, 2, 0, 6]
    assert rate.robustness({"x": [0, np.nan, 4, np.nan, 16]}, times=range(5)).tolist() == [0, 0, 2, 2, 6]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [0, 2, 1]}, "at sample 2: the time goes back"),
        ({"times": [0, np.nan, 1]}, "at sample 1: the time is missing"),
        ({"times": [0, 1]}, "times should have shape"),
        ({"times": [0, 1, 3], "period": 1}, "not both"),
        ({"times": [0, 1, 3], "smooth": "agm"}, "needs them evenly spaced"),
    ],
)
def test_bad_times_are_named(options, message):
    with pytest.raises(InputError, match=message):
        parse("always[0,1s](x > 0)").robustness({"x": [1, 2, 3]}, **options)
