"""Implied rules against enumeration of every row."""

import itertools
import random

import pytest
import torch

from logicnet import Rules, Unsatisfiable
from logicnet.compiler.analysis.redundancy import implied_rules

HEAD = "label a, b, c, d\nclass k: x, y, z\ngiven g, age\n"
ATOMS = ["a", "b", "c", "d", "g", "k = x", "k in {y, z}", "k != y", "age < 2", "age <= 2", "age > 4", "age = 2"]


def reasons(text, **options):
    rules = Rules(text)
    found = implied_rules(rules.layout, rules.hard, rules.groundings, **options)
    return {rules.names[rule]: [rules.names[other] for other in why] for rule, why in found.reasons.items()}


def formula(draw, depth):
    if not depth or draw.random() < 0.3:
        return f"{draw.choice(['', 'not '])}({draw.choice(ATOMS)})"
    one, two, three = (f"({formula(draw, depth - 1)})" for _ in range(3))
    counts = [f"{name}({draw.randint(1, 2)}, {one}, {two}, {three})" for name in ("at_most", "at_least", "exactly")]
    return draw.choice([f"{one} {op} {two}" for op in ("or", "or", "->", "->", "and", "<->")] + counts)


def test_random_rules_match_enumeration():
    rows = torch.tensor(list(itertools.product(*[range(2)] * 4, range(3), range(2), (1, 2, 3, 5))))
    implied = kept = 0
    for seed in range(60):
        draw = random.Random(seed)
        lines = [f"r{i}{draw.choice(['', '', ' @ 1'])}: {formula(draw, draw.randint(1, 2))}" for i in range(6)]
        try:
            rules = Rules(HEAD + "\n".join(lines))
        except Unsatisfiable:
            continue
        holds = rules.check(rows[:, :5], {"g": rows[:, 5], "age": rows[:, 6]})
        found = implied_rules(rules.layout, rules.hard, rules.groundings)
        assert found.tested == 6
        rest = [rule for rule in range(6) if rule not in found.reasons]
        for rule, why in found.reasons.items():
            assert holds[holds[:, why].all(1), rule].all(), lines
            assert not rules.hard[rule] or all(rules.hard[other] for other in why)
            assert not any(holds[holds[:, [o for o in why if o != spare]].all(1), rule].all() for spare in why)
            assert holds[holds[:, rest].all(1), rule].all(), "all can go together"
        for rule in rest:
            allowed = holds[:, [o for o in rest if o != rule and (rules.hard[o] or not rules.hard[rule])]].all(1)
            assert not allowed.any() or not holds[allowed, rule].all(), lines
        implied, kept = implied + len(found.reasons), kept + len(rest)
    assert implied > 30 and kept > 100


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("label a, b\none: a -> b\ntwo: not b -> not a", {"two": ["one"]}),
        ("label a, b\nsoft @ 1: a -> b\nhard: not b -> not a", {"soft": ["hard"]}),
        ("label a, b\n@ 1: a\n@ 1: not a\n@ 1: b", {}),
        (
            "label a, b\nhalf @ 1: mean(a, b)\nnone @ 1: not mean(a, b)\nfirst: a\nsecond: b",
            {"half": ["first", "second"]},
        ),
        ("number a, b, c\np: a <= b\nq: b < c\nr: 2 * a < 2 * c\ns: a + 1 <= c + b", {"r": ["p", "q"]}),
        ("number a, b, c\np: a <= b\nq: b <= c\nr: a < c\n", {}),
        ("class t[*]: a, b\np: forall i: t[i] = a -> t[i-1] = b\nq: forall i: t[i] = a -> t[i+1] != a", {"q": ["p"]}),
        # The last position has no next one, so q says more than p.
        ("class t[*]: a, b\nq: forall i: t[i] = a -> t[i+1] = b\np: forall i: t[i] = a -> t[i+1] != a", {"p": ["q"]}),
        ("class t[*]: a, b\np: forall i: t[i] = a -> t[i+1] != a\nq: forall i: t[i] = a -> t[i+1] = b", {"p": ["q"]}),
        ("label a\nlink u, v\np: forall (i, j) in u: a[i] -> a[j]\nq: forall (i, j) in v: a[i] -> a[j]", {}),
        ("label a\nlink u\np: forall (i, j) in u: a[i] <-> a[j]\nq: forall (i, j) in u: a[i] -> a[j]", {"q": ["p"]}),
    ],
)
def test_cases(text, expected):
    assert reasons(text) == expected


def test_a_spent_budget_says_how_far_it_got():
    rules = Rules.hierarchy([(f"n{i}", f"n{i - 1}") for i in range(1, 200)])
    assert 0 < implied_rules(rules.layout, rules.hard, rules.groundings, 20_000).tested < 199
