import pickle
import random

import pytest
from stl.stl_oracle import generate, text

from logicnet import RuleError
from logicnet.stl import parse


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("a>0 or b>0 and c>0", "(a > 0) or ((b > 0) and (c > 0))"),
        ("a>0 -> b>0 -> c>0", "(a > 0) implies ((b > 0) implies (c > 0))"),
        ("not a>0 and b>0", "not(a > 0) and (b > 0)"),
        ("always a>0 until b>0 and c>0", "(always(a > 0) until (b > 0)) and (c > 0)"),
        ("G[0:5] F[1,2] x - (y - 1) * 2 >= -3", "always[0,5](eventually[1,2](x - (y - 1) * 2 >= -3))"),
        ("out = ALWAYS(req → O[0,3] ack == 1); // why", "always(req implies once[0,3](ack == 1))"),
        ("X > Y and F < 1 & X(X > 0)", "(X > Y) and (F < 1) and next(X > 0)"),
        ("a>0 W[1,inf] U>0", "(a > 0) unless[1,inf] (U > 0)"),
        ("a>0 weak_until b>0", "(a > 0) unless (b > 0)"),
        ("H[1,5ms](x/(y*z) != 0)", "historically[1ms,5ms](x / (y * z) !== 0)"),
        ('\ufeff"oil temp" ≤ 1e-7 | "always" > -(x + 1)', '("oil temp" <= 1e-07) or ("always" > -(x + 1))'),
        ("or{2,1}(x>0, G[0,1]{1,0.5} y>0)", "or{2,1}(x > 0, always[0,1]{1,0.5}(y > 0))"),
        ("2 <= x < y + 1 or 3 > x >= 1", "((2 <= x) and (x < y + 1)) or ((3 > x) and (x >= 1))"),
        ("F[0, 2 minutes] x in [-1, 8]", "eventually[0,2min]((x >= -1) and (x <= 8))"),
        ("a xor b or c <-> d <-> e", "(((a xor b) or c) iff d) iff e"),
        (
            "mode in {IDLE, 'warm up'} and car.v > 1 per 0.5",
            '((mode == IDLE) or (mode == "warm up")) and ("car.v" > 1 per 0.5)',
        ),
        ("G[0,2min] mean(abs(diff(x, 3)), 9) < rate(per)", "always[0,2min](mean(abs(diff(x, 3)), 9) < rate(per))"),
        ("true until[a,b] 温度 > c", "true until[a,b] (温度 > c)"),
    ],
)
def test_precedence_and_spellings(written, meant):
    assert str(parse(written)) == meant
    assert parse(meant) == parse(written)


def test_printing_parses_back():
    rng = random.Random(0)
    for _ in range(100):
        formula = parse(text(generate(rng, 4, weights=True)))
        assert parse(str(formula)) == formula == pickle.loads(pickle.dumps(formula))


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("always[5,2](x>0)", r"column 8: the interval \[5,2\] is reversed"),
        ("always[1s,5ms](x>0)", "reversed"),
        ("always[-1,2](x>0)", "start at 0 or later"),
        ("always[0,1.5](x>0)", "write 1.5s"),
        ("1 < x > 2", "should point one way"),
        ("1 < x <> 2", "should point one way"),
        ("always[0,2wk](x>0)", '"wk" is not a unit'),
        ("a until b until c", "column 9: .*Add brackets"),
        ("a until b since c", "Add brackets"),
        ("mean(x, 1.5) > 0", "whole number of samples"),
        ("x > 1 per 0", "cannot be 0"),
        (" <-> ".join("x" * 500), "nested more than 100"),
        ("alwasy(x>0)", '"alwasy" is not an operator'),
        ("(x>0) + 1 > 0", "found a formula"),
        ("pow(x) > 0", "takes 2 arguments"),
        ("always(x>", "stops before"),
        ("", "stops before"),
        ("and{1}(x>0, y>0)", "needs 2 weights"),
        ("always{1,2}(x>0)", "needs an interval"),
        ("next[0,1](x>0)", "takes no interval"),
        ("x + " * 2000 + "?", "nested more than 100"),  # before the parser reaches the last fault
        ("not " * 5000 + "x>0", "nested more than 100"),
        ("x > 1e999", "too large"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_text_names_its_fault(written, message):
    with pytest.raises(RuleError, match=message):
        parse(written)
