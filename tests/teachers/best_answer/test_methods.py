"""Each method on the forms that it serves, against enumeration."""

import itertools
import math
import pickle
import random
from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

import logicnet as ln
from logicnet.teachers.best_answer import integer_program
from logicnet.teachers.best_answer.solver import BestAnswerSolver


def exact_score(rules, logits, answer, violations, weights):
    """log p - energy up to a constant, in fractions, so that a huge logit hides no small one."""
    chosen = []
    for output, value in zip(rules.layout.outputs, answer, strict=True):
        if output.kind == "class":
            chosen.append(logits[output.column + value])
        elif value:
            chosen.append(logits[output.column])
    return sum(map(Fraction, chosen)) - Fraction(float(violations @ weights))


def assert_best(solve, rules, logits, given=None, known=None, weights=None):
    """One row against all its assignments. Returns whether any is valid."""
    ys = torch.tensor(list(itertools.product(*(range(output.size) for output in rules.layout.outputs))))
    if known is not None:
        ys = ys[((ys == known) | (known < 0)).all(1)]
    violations = rules.violations(ys, given).double()
    valid = (violations[:, torch.tensor(rules.hard)] == 0).all(1)
    options = {"given": given, "known": known, "weights": weights}
    if not valid.any():
        with pytest.raises(ln.Unsatisfiable):
            solve(rules, logits, **options)
        return False
    rates = torch.tensor([(weights or {}).get(rule.title, rule.weight or 0) for rule in rules.document.rules]).double()
    scores = {
        tuple(y): exact_score(rules, logits.tolist(), y, amounts, rates)
        for y, amounts in zip(ys[valid].tolist(), violations[valid], strict=True)
    }
    answers = solve(rules, logits, **options)
    assert answers.proved.all()
    assert max(scores.values()) - scores[tuple(answers.assignments.flatten().tolist())] < 1e-5
    return True


def random_known(draw, rules, share):
    return torch.tensor([draw.randrange(o.size) if draw.random() < share else -100 for o in rules.layout.outputs])


def masked_logits(draw, width, mask):
    return torch.tensor([mask if mask and draw.random() < 0.3 else draw.gauss(0, 2) for _ in range(width)]).double()


PAIRS = ["{} -> {}", "{} <-> {}", "not {} or {}", "not ({} and not {})", "h -> ({} <-> {})", "{} and h -> {}"]
SOFT_PAIRS = [*PAIRS, "g -> ({} <-> {})", "mean({} -> {}, g)", "g and {} -> {}"]


@pytest.mark.parametrize("mask", [0, -1e9])
@pytest.mark.parametrize("atom", ["x[{}]", "(c[{}] = on)"], ids=["labels", "classes"])
def test_implications_and_agreement_take_the_minimum_cut(solve, no_integer_program, atom, mask):
    possible = []
    for seed in range(12):
        draw = random.Random(seed)
        atoms = [f"({draw.choice(['', 'not '])}{atom.format(i)})" for i in range(7)]
        lines = ["label x[7]" if atom == "x[{}]" else "class c[7]: off, on", "given g, h"]
        lines += [f"r{i} @ 1.5: " + draw.choice(SOFT_PAIRS).format(*draw.sample(atoms, 2)) for i in range(8)]
        lines += [draw.choice(PAIRS).format(*draw.sample(atoms, 2)) for _ in range(4)]
        lines += ["{} -> {} and {}".format(*draw.sample(atoms, 3)), "{} or {} -> {}".format(*draw.sample(atoms, 3))]
        rules = ln.Rules("\n".join([*lines, f"@ 1: g -> {atoms[0]}"]))
        given = {"g": draw.random(), "h": draw.randrange(2)}
        logits = masked_logits(draw, rules.width, mask)
        known = random_known(draw, rules, seed / 14)
        possible.append(assert_best(solve, rules, logits, given, known, {"r0": 4.0}))
    assert any(possible) and not all(possible)


def test_a_cut_tells_apart_what_32_bits_cannot(solve, no_integer_program):
    rules = ln.Rules("label x[6]\nforall i in 1..5: x[i] -> x[i-1]")
    for last, expected in (1e-7, 1), (-1e-7, 0):
        logits = torch.tensor([-1e6, -3.0, 1e6, 2.0, -0.5, 1.5 + last], dtype=torch.float64)
        assert solve(rules, logits).assignments.flatten().tolist() == [expected] * 6


MATCHINGS = [
    "label x[3, 3]\nforall i in 0..2: exactly(1, x[i]) and exactly(1, x[j, i] for j in 0..2)",
    "label x[3, 3]\nforall i in 0..2: sum(x[i]) = 1\nforall i in 0..2: sum(x[j, i] for j in 0..2) <= 1",
    "label x[2, 4]\nforall i in 0..1: at_most(1, x[i])\nforall j in 0..3: not (x[0, j] and x[1, j])",
    "class p[4]: 0..3\nforall v in 0..3: exactly(1, p[i] = v for i)",
    "class p[3]: 0..4\nforall v in 1..4: at_most(1, p[i] = v for i)\nexists i: p[i] = 2",
    "class p[4]: a, b, c, d\nall(p[i] != p[j] for i in 0..3, j in 0..3 if i < j)\n@ 2: g -> p[1] in {a, b}",
    "class p[4]: 0..3\nforall v in 0..3: at_most(1, p[i] = v for i)\nh -> p[0] > 1\n@ 1: forall i: p[i] = i",
]


@pytest.mark.parametrize("text", MATCHINGS)
def test_permutations_take_the_assignment_method(solve, no_integer_program, text):
    rules = ln.Rules(f"given g, h\n{text}")
    for seed in range(12):
        draw = random.Random(seed)
        logits = masked_logits(draw, rules.width, [0, -1e9, -1e30][seed % 3])
        given = {"g": draw.random(), "h": draw.randrange(2)}
        assert_best(solve, rules, logits, given, random_known(draw, rules, 0.1 * (seed // 3)))


def test_a_permutation_of_60_is_the_best_one(solve, no_integer_program):
    rules = ln.Rules("class p[60]: 0..59\nforall v in 0..59: exactly(1, p[i] = v for i)", budget=0)
    tables = torch.randn(3, 60, 60, generator=torch.Generator().manual_seed(0))
    found = solve(rules, tables.flatten(1)).assignments[0, :, 0]
    assert found.tolist() == [linear_sum_assignment(table, maximize=True)[1].tolist() for table in tables]


GENERAL = [
    "label x[5]\n@ 2: forall i in 0..4: x[i] <-> not x[i+1]?\n@ 3: x[0] <-> not x[4]\n@ 3: x[1] <-> not x[3]",
    "class d[3]: 0..5\n36 * d[0] + 6 * d[1] + 2 * d[2] = s",
    "label x[8]\n13 * x[0] + 21 * x[1] + 17 * x[2] + 30 * x[3] + 9 * x[4] + 25 * x[5] - 7 * x[6] + x[7] <= s",
    "class c[4]: r, g, b\n@ 2: forall i in 0..2: c[i] = c[i+1]\nc[0] != c[3]\n@ 1: at_most(1, c[i] = r for i)",
]


@pytest.mark.parametrize("text", GENERAL)
def test_other_rules_take_an_integer_program(solve, text):
    rules = ln.Rules(f"given s\n{text}")
    for seed in range(8):
        draw = random.Random(seed)
        logits = masked_logits(draw, rules.width, [0, -1e9, -1e30, 0][seed % 4])
        if seed % 4 == 3:
            logits = logits * 1e12
        assert_best(solve, rules, logits, {"s": draw.randrange(-10, 100)}, random_known(draw, rules, 0.1))


def test_past_the_limit_of_work_the_answer_is_valid_and_not_proved(solve, monkeypatch):
    monkeypatch.setattr(integer_program, "MAX_ENTRIES", 0)
    draw = random.Random(0)
    hidden = [draw.randrange(2) for _ in range(30)]
    lines = ["label x[30]"]
    for chosen in [draw.sample(range(30), 4) for _ in range(25)]:  # parities, of which a relaxation sees nothing
        odd = sum(hidden[v] for v in chosen) % 2
        lines.append("not " * odd + f"({' <-> '.join(f'x[{v}]' for v in chosen)})")
    rules = ln.Rules("\n".join(lines), budget=0)
    answers = solve(rules, torch.randn(2, 30, generator=torch.Generator().manual_seed(0)), k=2)
    assert rules.check(answers.assignments[:, :, 0]).all() and not answers.proved.any()
    assert (answers.assignments[0] != answers.assignments[1]).any(-1).all()


def test_linked_rows_take_the_weights_of_each_first_end(solve):
    rules = ln.Rules(
        "label a, b\ngiven age\nlink pal, rival\na -> b\nsame @ 1: forall (i, j) in pal: a[i] <-> a[j]\n"
        "forall (i, j) in rival: age[i] < age[j] -> not (b[i] and b[j])"
    )
    given = {"age": [1, 5, 3, 2, 9, 4], "pal": [7, 2, 7, 7, 2, -1], "rival": ln.Pairs([[3, 2], [4, 1]])}
    ys = torch.tensor(list(itertools.product([(0, 0), (0, 1), (1, 1)], repeat=6)))
    ys = ys[ys[:, 3, 1] * ys[:, 2, 1] == 0]
    for seed in range(5):
        generator = torch.Generator().manual_seed(seed)
        logits = torch.randn(6, 2, generator=generator).double()
        weight = 2 * torch.rand(6, generator=generator).double()
        energy = sum(weight[i] * (ys[:, i, 0] != ys[:, j, 0]) for i, j in ((0, 2), (0, 3), (2, 3), (1, 4)))
        scores = torch.nn.functional.logsigmoid((2 * ys - 1) * logits).sum((1, 2)) - energy
        answers = solve(rules, logits, given=given, weights={"same": weight})
        assert torch.equal(answers.assignments[0, :, 0], ys[scores.argmax()])
        assert answers.log_weights.sum().item() == pytest.approx(scores.max().item())


def test_linked_tokens_under_a_mask_with_holes(solve):
    base = ln.Rules.tagging(["O", "B", "I"])
    rules = ln.Rules(f"{base}given sure[*]\nlink same\n@ 2: forall (i, j) in same: sure[i] -> tag[i] = tag[j]")
    mask = torch.tensor([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 0], [0, 0, 0, 0]]).bool()
    pairs = [[[1, 2], [0, 2]], [[0, 3], [2, 1]], [[0, 0], [0, 3]], [[0, 1], [2, 0]]]
    ys = torch.full((3**7, 4, 4), -100)
    ys[:, mask] = torch.tensor(list(itertools.product(range(3), repeat=7)))
    ys = ys[base.check(ys).all(2).all(1)]
    for seed in range(5):
        generator = torch.Generator().manual_seed(seed)
        logits = torch.randn(4, 4, 3, generator=generator).double().masked_fill(~mask[..., None], math.nan)
        sure = torch.rand(4, 4, generator=generator).double()
        energy = sum(2 * sure[r, t] * (ys[:, r, t] != ys[:, s, u]) for (r, t), (s, u) in pairs[:3])
        scores = logits[mask][torch.arange(7), ys[:, mask]].sum(1) - energy
        answers = solve(rules, logits, given={"same": ln.Pairs(pairs), "sure": sure}, mask=mask)
        assert torch.equal(answers.assignments[0, ..., 0], ys[scores.argmax()])


def test_only_the_outputs_asked_for_are_answered_and_nan_spoils_one_row(solve):
    rules = ln.Rules("label a, b, c, d\na -> b\nc -> d")
    answers = solve(rules, torch.tensor([[2.0, -1, 2, -1], [2, -1, math.nan, -1]]), outputs=(2, 3))
    assert answers.assignments[0, :, 0].tolist() == [[-100, -100, 1, 1], [-100] * 4]
    assert answers.log_weights[0].isnan().tolist() == [False, True]


def test_a_rule_about_givens_alone_holds_whichever_outputs_are_asked_for(solve):
    with pytest.raises(ln.Unsatisfiable, match='"h" for batch item 1'):
        solve(ln.Rules("label a, b; given h; a; h"), torch.zeros(2, 2), outputs=(0,), given={"h": [1, 0]})


def test_a_solver_that_has_run_survives_pickling():
    rules = ln.Rules("class c[3]: 1..3\ngiven s\nc[0] + c[1] + c[2] = s")
    solver = BestAnswerSolver(rules.layout, rules.document.rules, rules.groundings)
    batch = rules.batch(torch.randn(2, 9, generator=torch.Generator().manual_seed(0)), {"s": [4, 8]})
    literals = batch.index.literal_log_probs(batch.columns())
    before = solver.best(batch, literals)
    after = pickle.loads(pickle.dumps(solver)).best(batch, literals, np.array([1]))
    assert (before.assignments + 1).sum(-1).flatten().tolist() == [4, 8]
    assert torch.equal(after.assignments[:, 1], before.assignments[:, 1]) and (after.assignments[:, 0] == -100).all()
