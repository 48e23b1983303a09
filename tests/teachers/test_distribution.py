"""The distribution of an expression, against enumeration."""

import itertools
import math
from collections import defaultdict

import pytest
import torch
from torch.testing import assert_close

import logicnet as ln

RULES = ln.Rules("""
    class a, b: 0..3; label x; class size: small, large; hidden label odd; given n
    let total = a + 10 * b
    odd <-> a in {1, 3}; x -> a != b; @ 1.5: size = large -> x
""")
TERMS = {
    "total": lambda a, b, x, size, n: a + 10 * b,
    "odd": lambda a, b, x, size, n: a % 2,
    "size": lambda a, b, x, size, n: ["small", "large"][size],
    "a > b or x": lambda a, b, x, size, n: int(a > b or x),
    "a * b - 2 * x": lambda a, b, x, size, n: a * b - 2 * x,
    "abs(a - b) / 2": lambda a, b, x, size, n: abs(a - b) / 2,
    "max(a, b) + n": lambda a, b, x, size, n: max(a, b) + n,
    "mean(x, odd)": lambda a, b, x, size, n: (x + a % 2) / 2,
    "(a + b) % 3": lambda a, b, x, size, n: (a + b) % 3,
}


@pytest.mark.parametrize("text", TERMS)
def test_against_enumeration(text):
    torch.manual_seed(0)
    logits = torch.randn(2, RULES.width, dtype=torch.float64)
    found = RULES.distribution(text, logits, {"n": [2, -1]})
    values = found.values if text == "size" else found.values.tolist()
    for row, n in enumerate([2, -1]):
        weights = defaultdict(float)
        z = logits[row].tolist()
        for a, b, x, size in itertools.product(range(4), range(4), range(2), range(2)):
            if not (x and a == b):
                score = z[a] + z[4 + b] + x * z[8] + z[9 + size] - 1.5 * (size and not x)
                weights[TERMS[text](a, b, x, size, n)] += math.exp(score)
        assert set(weights) <= set(values)
        assert found.probs[row].tolist() == pytest.approx([weights[value] / sum(weights.values()) for value in values])


def test_its_gradient_is_that_of_the_semantic_loss():
    logits = torch.randn(3, 20, requires_grad=True)
    sums = torch.tensor([0, 9, 14])
    probs = ln.Rules("class a, b: 0..9").distribution("a + b", logits).probs
    loss = ln.Rules("class a, b: 0..9; given n; a + b = n").semantic_loss(logits, {"n": sums})
    assert_close(torch.autograd.grad(-probs[range(3), sums].log().mean(), logits), torch.autograd.grad(loss, logits))


def test_sequences_known_outputs_and_no_value():
    rules = ln.Rules("class tag[*]: O, B")
    mask = torch.tensor([[1, 1, 1], [0, 1, 1], [0, 0, 0]], dtype=torch.bool)
    known = [[-100, -100, 1], [-100] * 3, [-100] * 3]
    found = rules.distribution("count(tag[t] = B for t)", torch.zeros(3, 3, 2), mask=mask, known=known)
    assert_close(found.probs, torch.tensor([[0, 1, 2, 1], [1, 2, 1, 0], [4, 0, 0, 0]]) / 4)
    assert_close(ln.Rules("class a: 0..3").distribution("2 % a", torch.zeros(4)).probs, torch.tensor([0.5, 0, 0.25]))


@pytest.mark.parametrize(
    ("text", "values", "probs"),
    [
        ('contains(note, "soon") and a', [0, 1], [[0.5, 0.5], [1, 0]]),
        ("month(day) + a", [1, 2, 3], [[0.5, 0.5, 0], [0, 0.5, 0.5]]),
        ("count + a", [5000, 5001], [[0.5, 0.5], [0, 0]]),
        ("a or count > 1", [0, 1], [[0, 1], [0, 0.5]]),
        ("a % (month(day) - 1)", [0], [[0], [1]]),
    ],
)
def test_typed_and_missing_givens_that_no_rule_reads(text, values, probs):
    rules = ln.Rules("label a; given note: text; given day: date; given count?")
    given = {"note": ["pay soon", "paid"], "day": ["2024-01-31", "2024-02-01"], "count": [5000, None]}
    found = rules.distribution(text, torch.zeros(2, 1), given)
    assert found.values.tolist() == values and found.probs.tolist() == probs
    assert rules.layout.givens == ["note", "day", "count", "missing(count)"]


def test_a_large_class():
    logits = torch.randn(2, 2000)
    assert_close(ln.Rules("class a: 1..2000").distribution("a", logits).probs, logits.softmax(1))


@pytest.mark.parametrize(
    ("text", "message"),
    [("totl", 'Did you mean "total"'), ("a / n", "not evenly spaced"), ("100000 * a + b", "limit"), ("{a, b}", "one")],
)
def test_refusals(text, message):
    with pytest.raises(ln.RuleError, match=message):
        RULES.distribution(text, torch.zeros(RULES.width), {"n": 2})
