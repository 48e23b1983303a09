"""Boolean and mode signals as guards, and a loss that is never 0 on a formula that fails."""

import random

import numpy as np
import pytest
import torch
from stl import stl_oracle as oracle

from logicnet import InputError
from logicnet.stl import FormulaLoss, parse

MODE = torch.tensor([0, 2, 2, 1])


@pytest.mark.parametrize("smooth", [None, "agm", "logsumexp"])
@pytest.mark.parametrize(
    ("text", "guard"),
    [
        ("g == 2 -> y > 1", MODE),
        ("g == 2 -> y > 1", MODE.float()),
        ("g != 2 or y > 1", MODE),
        ("g == 0.5 -> y > 1", MODE / 4),
        ("g -> y > 1", MODE == 2),
        ("g -> y > 1", (MODE == 2).float()),
        ("g > 0.5 -> y > 1", (MODE == 2).float()),
        ("not g -> y > 1", (MODE != 2).int()),
        ("g in {RUN, 'warm up'} -> y > 1", ["idle", "Run", "warm up", "off"]),
        ("g == on -> y > 1", ["off", "ON", "on", "off"]),
    ],
)
def test_a_guard_caps_neither_the_loss_nor_its_gradient(text, guard, smooth):
    y = torch.tensor([9.0, -5, -5, 9], requires_grad=True)
    loss = FormulaLoss(f"always({text})", smooth=smooth, temperature=0.01)({"g": guard, "y": y})
    loss.backward()
    assert y.grad[1:3].sum() < -0.4 and not y.grad[[0, 3]].any()
    assert loss.item() == pytest.approx(6, abs=0.01) or smooth == "agm", "AGM takes a mean over time"


def test_a_guard_inside_one_tensor_with_the_outputs():
    trajectory = torch.tensor([[1.0, 1, 0], [-5, 3, -9]], requires_grad=True)
    loss = FormulaLoss("always(x0 -> x1 > 1)")(trajectory)
    loss.backward()
    assert loss == 6 and trajectory.grad.tolist() == [[0, 0, 0], [-1, 0, 0]]


@pytest.mark.parametrize("start", [0.0, -0.3])
def test_an_output_that_stands_alone_keeps_its_gradient(start):
    alarm = torch.full((2,), start, requires_grad=True)
    loss = FormulaLoss("always(temp > 90 -> alarm)", margin=0.1)({"temp": torch.tensor([80.0, 95]), "alarm": alarm})
    loss.backward()
    assert loss > 0 and alarm.grad.tolist() == [0, -1]


def test_the_sign_of_switches_is_their_truth():
    def first(text, **options):
        signals = {"req": [1, 0, 0], "ack": [False, False, True], "mode": [2, 2, 5], "x": [4.5, 4.5, 4.5]}
        return parse(text).robustness(signals, **options)[0]

    assert first("always(req -> eventually[0,1] ack)") == -1 and first("always(req -> eventually[0,2] ack)") == 1
    assert first("always(x > 0 and mode == 2)") == -3 and first("mode == 2 and x > 0") == 4.5
    assert first("always(mode == 7 -> x < 0)") == np.inf
    assert first("always(mode == 2 -> x < 0)", guards=False) == 0 and first("mode == 2") == 0
    assert parse("a == b").holds({"a": ["x", "Y", "z"], "b": ["y", "y", "x"]}).tolist() == [False, True, False]
    assert parse("a == b").holds({"a": ["on", "off"], "b": [1, 1]}).tolist() == [True, False]
    with pytest.raises(InputError, match='"a" is used as a number, and holds "idle"'):
        parse("a > 1").robustness({"a": ["idle"]})


@pytest.mark.parametrize(
    "text",
    [
        "eventually always[5,10](x > 1)",
        "eventually[0,40] always[5,30](x > 1)",
        "not always eventually[5,10](x <= 1)",
        "(x > -9) until always[5,10](x > 1)",
        "eventually historically[5,10](x > 1)",
        "eventually next(x > 1)",
        "eventually always[0.5s,1s](x > 1)",
    ],
)
@pytest.mark.parametrize("absent", [{}, {"lengths": [14]}, {"mask": [[t % 7 != 6 for t in range(20)]]}])
def test_an_empty_window_satisfies_no_loss(text, absent):
    x = torch.zeros(1, 20, requires_grad=True)
    loss = FormulaLoss(text)({"x": x}, period=0.1, **absent)
    loss.backward()
    assert loss == 1 and x.grad.sum() == -1
    assert FormulaLoss(text)({"x": x + 2}, period=0.1, **absent) == 0


def test_the_last_sample_alone_is_no_stretch():
    x = torch.tensor([0.0] * 9 + [5.0])
    assert FormulaLoss("eventually always[0,3](x > 1)")({"x": x}) == 1
    assert FormulaLoss("always(x > 1 -> eventually[0,2] always[0,3](x > 1))")({"x": x}) == 0
    with pytest.raises(InputError, match="past its end"):
        FormulaLoss("always[50,60](x > 1)")({"x": x})


@pytest.mark.parametrize("smooth", [None, "agm", "logsumexp"])
def test_a_loss_of_zero_means_that_the_formula_holds(smooth):
    rng, zeros, ties = random.Random(0), 0, 0
    for _ in range(60):
        formula = parse(oracle.text(oracle.generate(rng, 2)))
        signals = {name: torch.tensor([[rng.randint(-2, 3) / 2 for _ in range(9)] for _ in range(8)]) for name in "xy"}
        try:
            losses = FormulaLoss(formula, smooth=smooth, temperature=1.0, reduction="none")(signals)
        except InputError:
            continue
        holds = formula.holds(signals)[:, 0]
        assert (holds | (losses > 0)).all(), formula
        zeros += int((losses == 0).sum())
        ties += int((~holds & (formula.robustness(signals)[:, 0] == 0)).sum())
    assert zeros > 50 and ties > 5


@pytest.mark.parametrize(
    "text", ["sqrt(x * x) > 1", "pow(abs(x), 0.5) > 1", "ln(abs(x)) < 0", "1 / (x * x) > 9", "exp(100 - 99 * x) > 9"]
)
def test_the_gradient_is_finite_at_a_singular_point(text):
    x = torch.tensor([0.0, 2.0], requires_grad=True)
    robustness = parse(text).robustness({"x": x})
    FormulaLoss(f"always({text})")({"x": x}).backward()
    assert x.grad.isfinite().all() and robustness.tolist() == parse(text).robustness({"x": x.detach()}).tolist()
