"""Parts past the budget: right or refused. Forced approximations of random rules are in the contract suite."""

import itertools
import math
import random
import warnings
from unittest import mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import logicnet as ln
from logicnet.teachers.approximate import estimator, template

pytestmark = pytest.mark.filterwarnings("ignore::logicnet.errors.ApproximationWarning")

SUDOKU = """class cell[9, 9]: 1..9
label lucky, happy
lucky -> happy
forall r in 0..8, v in 1..9: exactly(1, cell[r, c] = v for c in 0..8)
forall c in 0..8, v in 1..9: exactly(1, cell[r, c] = v for r in 0..8)
forall a in 0..2, b in 0..2, v in 1..9: exactly(1, cell[3 * a + r, 3 * b + c] = v for r in 0..2, c in 0..2)"""
SOLUTION = torch.tensor([(3 * r + r // 3 + c) % 9 for r in range(9) for c in range(9)])


@pytest.fixture
def sampling(monkeypatch):
    """Leave rules that form loops no way but the sampler."""
    monkeypatch.setattr(template, "ELIMINATION_LIMIT", 0)
    monkeypatch.setattr(estimator.Estimator, "_exactly", lambda self, width: None)


def grid(side, weight=1, **options):
    return ln.Rules(
        f"""label x[{side}, {side}]
        across @ {weight}: forall r in 0..{side - 1}, c in 0..{side - 2}: x[r, c] <-> x[r, c + 1]
        down @ {weight}: forall r in 0..{side - 2}, c in 0..{side - 1}: x[r, c] <-> x[r + 1, c]""",
        **options,
    )


def grid_log_z(logits, across, down):
    """By transfer matrices, one cell at a time. Axis c of `table` is the latest cell of column c."""
    side = math.isqrt(len(logits))
    log_p = torch.nn.functional.logsigmoid(torch.stack([-logits, logits], 1))
    differ = 1 - torch.eye(2, dtype=logits.dtype)
    table = torch.zeros([2] * side, dtype=logits.dtype)
    for cell in range(side * side):
        column = cell % side
        table = table.movedim(column, -1)
        if cell >= side:
            table = (table[..., None] - down * differ).logsumexp(-2)
        table = table + log_p[cell]
        if column:
            table = (table.movedim(column - 1, -2) - across * differ).movedim(-2, column - 1)
        table = table.movedim(-1, column)
    return table.flatten().logsumexp(0)


def normal(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def grid_truth(logits, weight):
    leaf = logits.clone().requires_grad_()
    log_z = grid_log_z(leaf, weight, weight)
    return log_z.detach(), logits.sigmoid() + torch.autograd.grad(log_z, leaf)[0]


def test_a_strongly_tied_grid_is_summed_exactly():
    logits = normal(100)
    log_z, marginals = grid_truth(logits, 2)
    q = grid(10, 2, budget=0).teacher(logits)
    assert not q.exact and q.error == 0
    assert_close((q.log_partition, q.marginals), (log_z, marginals))


@pytest.mark.parametrize("weight", [0.5, 1, 2, 4])
@pytest.mark.parametrize("scale", [0.1, 1, 4])
def test_sampled_losses_gradients_and_marginals_are_within_the_tolerance(sampling, weight, scale):
    logits = (scale * normal(121, seed=int(10 * weight))).requires_grad_()
    log_z, marginals = grid_truth(logits.detach(), weight)
    rules = grid(11, weight, budget=0)
    q = rules.teacher(logits)
    assert 0 < q.error <= 0.05
    assert_close(q.marginals, marginals, atol=0.07, rtol=0)
    loss = rules.semantic_loss(logits)
    assert_close(loss, -log_z, atol=0.1, rtol=0)
    assert_close(torch.autograd.grad(loss, logits)[0], logits.sigmoid() - q.marginals)


@pytest.mark.parametrize("flipped", [False, True], ids=["agreement", "a checkerboard"])
def test_a_mode_that_only_the_middle_argues_for_is_not_lost(sampling, flipped):
    """Both ends prefer off, so from either end the states that are all on look hopeless at first."""
    logits = torch.full((12, 12), -1.0, dtype=torch.float64)
    logits[4:8] = 2.0
    signs = torch.tensor([(-1.0) ** (flipped * (r + c)) for r in range(12) for c in range(12)])
    text = str(grid(12, 6))
    rules = ln.Rules(text.replace("<-> ", "<-> not ") if flipped else text, budget=0)
    expected = grid_truth(logits.flatten(), 6)[1]
    assert 0.4 < expected.min() < expected.max() < 0.6
    expected = torch.where(signs > 0, expected, 1 - expected)
    assert_close(rules.teacher(logits.flatten() * signs).marginals, expected, atol=0.05, rtol=0)


def test_every_query_comes_from_the_sampler_and_is_close(sampling):
    logits = normal(100, seed=3)
    weights = torch.tensor([0.6, 1.1], dtype=torch.float64, requires_grad=True)
    leaf = logits.clone().requires_grad_()
    log_z = grid_log_z(leaf, *weights)
    by_logits, by_weights = torch.autograd.grad(log_z, (leaf, weights), create_graph=True)
    marginals = (leaf.sigmoid() + by_logits).detach()
    rules = grid(10, budget=0)
    named = {"across": weights[0], "down": weights[1]}
    q = rules.teacher(logits, weights=named)
    assert q.error > 0
    assert_close(torch.autograd.grad(q.log_partition, weights)[0], by_weights, atol=0, rtol=0.05)
    assert_close(rules.expected_violations(logits, weights=named), -by_weights, atol=0, rtol=0.05)
    log_p = marginals @ torch.nn.functional.logsigmoid(logits) + (1 - marginals) @ torch.nn.functional.logsigmoid(
        -logits
    )
    assert_close(q.entropy(), log_z - log_p - weights @ by_weights, atol=0, rtol=0.05)
    assert_close(q.log_prob([1] + [-100] * 99).exp(), marginals[0], atol=0.07, rtol=0)
    torch.manual_seed(0)
    assert_close(q.sample((3000,)).double().mean(0), marginals, atol=0.1, rtol=0)
    assert not torch.equal(q.sample(), q.sample())
    expected = torch.autograd.grad((leaf.sigmoid() + by_logits)[44], leaf)[0]
    found = torch.autograd.grad(rules.teacher(leaf, weights=named).marginals[44], leaf)[0]
    assert_close(found, expected, atol=0.05, rtol=0)
    assert expected.abs().topk(5).values.min() > 0.01 and torch.cosine_similarity(found, expected, 0) > 0.9


def test_tight_hard_rules_match_enumeration(sampling):
    size = 8
    rules = ln.Rules(f"class p[{size}]: 0..{size - 1}\nforall v in 0..{size - 1}: at_most(1, p[i] = v for i)", budget=0)
    valid = torch.tensor(list(itertools.permutations(range(size))))
    for scale in (0.1, 3):
        logits = scale * normal(size, size)
        scores = logits.log_softmax(1)[torch.arange(size), valid].sum(1)
        expected = torch.einsum("a,aiv->iv", scores.softmax(0), torch.nn.functional.one_hot(valid).double())
        q = rules.teacher(logits.flatten())
        assert_close(q.marginals, expected.flatten(), atol=0.05, rtol=0)
        assert_close(q.log_partition, scores.logsumexp(0), atol=0.05, rtol=0)
        assert rules.check(q.sample((50,))).all()


LOOPY = {
    "fields once": [
        "class tag[*]: O, " + ", ".join(f"B{i}, I{i}" for i in range(6)),
        *(f"forall t: tag[t] = I{i} -> tag[t-1] in {{B{i}, I{i}}}" for i in range(6)),
        *(f"at_most(1, tag[t] = B{i} for t)" for i in range(6)),
    ],
    "Latin square": [
        "class x[3, 5]: 0..4",
        "forall r in 0..2, v in 0..4: at_most(1, x[r, c] = v for c in 0..4)",
        "forall c in 0..4, v in 0..4: at_most(1, x[r, c] = v for r in 0..2)",
    ],
    "three parents": [
        "label x[36]",
        *(
            f"@ 3: x[{child}] -> x[{parent}]"
            for child in range(3, 36)
            for parent in random.Random(child).sample(range(child), 3)
        ),
    ],
}


@pytest.mark.parametrize("family", LOOPY)
def test_other_families_are_close_to_their_circuits(sampling, family):
    text = "\n".join(LOOPY[family])
    exact, forced = ln.Rules(text), ln.Rules(text, budget=0)
    logits = normal(3, 12, exact.width) if exact.layout.sequence else normal(3, 1, exact.width)
    logits = logits * torch.tensor([0.1, 1, 4])[:, None, None]
    truth, q = exact.teacher(logits), forced.teacher(logits)
    assert truth.exact and 0 < q.error.max() <= 0.05
    assert_close((q.marginals, q.log_partition), (truth.marginals, truth.log_partition), atol=0.07, rtol=0)


def test_a_smaller_tolerance_buys_a_smaller_error(sampling):
    logits = normal(121, seed=5)
    q = grid(11, 0.5, budget=0, tolerance=0.012).teacher(logits)
    assert 0 < q.error <= 0.012 < grid(11, 0.5, budget=0, tolerance=math.inf).teacher(logits).error
    assert_close(q.marginals, grid_truth(logits, 0.5)[1], atol=0.02, rtol=0)


def test_past_the_work_limit_every_query_but_the_mode_is_refused(sampling, monkeypatch):
    monkeypatch.setattr(estimator, "WORK_LIMIT", 0)
    rules = grid(10, 0.5, budget=0, tolerance=0.001)
    logits = torch.stack([torch.full((100,), 30.0), torch.zeros(100)])
    q = rules.teacher(logits)
    zeros = torch.zeros(2, 100, dtype=torch.long)
    queries = [
        lambda: q.marginals,
        lambda: q.log_partition,
        q.entropy,
        q.sample,
        lambda: q.topk(2),
        lambda: q.log_prob(zeros),
        lambda: rules.semantic_loss(logits),
        lambda: rules.expected_violations(logits),
        lambda: ln.ConditionalLoss(rules)(logits, zeros),
        lambda: ln.DistillationLoss(rules)(logits),
    ]
    for query in queries:
        with pytest.raises(ln.Intractable, match=r'"across" and "down".*batch item 1.*tolerance.*budget') as caught:
            query()
        assert caught.value.rules == ("across", "down") and caught.value.row == 1
    assert q.error[0] <= 0.001 < q.error[1] and q.mode[0].all()


def test_a_tolerance_of_zero_takes_only_exact_answers(monkeypatch):
    monkeypatch.setattr(estimator, "MOST_NODES", 100_000)
    assert grid(4, budget=0, tolerance=0).teacher(torch.zeros(16)).marginals.tolist() == pytest.approx([0.5] * 16)
    with pytest.raises(ln.Intractable, match="the tolerance is 0"):
        grid(18, budget=0, tolerance=0).semantic_loss(torch.zeros(324))


def test_an_exact_sweep_has_exact_second_derivatives(monkeypatch):
    monkeypatch.setattr(template, "ELIMINATION_LIMIT", 0)
    monkeypatch.setattr(estimator, "pass_changes_back", swept := mock.Mock(wraps=estimator.pass_changes_back))
    rules, logits, direction = grid(9, budget=0), normal(81), normal(81, seed=1)
    found = torch.autograd.functional.vhp(rules.semantic_loss, logits, direction)
    assert_close(found, torch.autograd.functional.vhp(lambda x: -grid_log_z(x, 1, 1), logits, direction))
    assert swept.called


def test_results_repeat_whatever_the_batch_and_leave_the_random_state_alone(sampling):
    logits = normal(3, 100)
    states = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    together = grid(10, 0.5, budget=0).teacher(logits).marginals
    assert torch.equal(together[2], grid(10, 0.5, budget=0).teacher(logits[2]).marginals)
    assert torch.equal(states[0], torch.get_rng_state()) and states[2] == random.getstate()
    assert np.array_equal(states[1], np.random.get_state()[1])


def test_each_rules_warns_once_and_blames_the_caller():
    for rules in (grid(3, budget=0), grid(3, budget=0)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            rules.semantic_loss(torch.zeros(9))
            rules.teacher(torch.ones(9)).entropy()
        assert [(warning.category, warning.filename) for warning in caught] == [(ln.ApproximationWarning, __file__)]


@pytest.fixture(scope="module")
def sudoku():
    return ln.Rules(SUDOKU)


def test_sudoku_counts_its_grids_and_the_rest_stays_exact(sudoku):
    q = sudoku.teacher(torch.zeros(731, dtype=torch.float64))
    grids = 6_670_903_752_021_072_936_960  # Felgenhauer and Jarvis, 2005
    assert not q.exact and 0 < q.error <= 0.05
    assert q.log_partition.item() == pytest.approx(math.log(0.75 * grids / 9**81), abs=0.15)
    assert (q.marginals[:729] - 1 / 9).abs().max() < 0.06
    assert q.marginals[729:].tolist() == pytest.approx([1 / 3, 2 / 3])


def test_sudoku_decodes_and_trains_from_clues(sudoku):
    torch.manual_seed(0)
    logits = torch.randn(731)
    logits[:729] += 3 * torch.nn.functional.one_hot(SOLUTION).flatten()
    q = sudoku.teacher(logits)
    assert not torch.equal(logits[:729].view(81, 9).argmax(1), SOLUTION) and torch.equal(q.mode[:81], SOLUTION)
    assert sudoku.check(q.sample((2,))).all()

    targets = torch.cat([SOLUTION, torch.tensor([0, 1])])
    clues = targets.index_fill(0, torch.randperm(81)[30:], -100)
    logits = torch.zeros(731, requires_grad=True)
    losses = []
    for _ in range(3):
        losses.append(-sudoku.teacher(logits, known=clues).log_prob(targets))
        logits = (logits - torch.autograd.grad(losses[-1], logits)[0]).detach().requires_grad_()
    assert losses[0] > losses[1] > losses[2] > 0


def test_an_impossible_sudoku_is_named_by_every_query(sudoku):
    known = torch.full((2, 83), -100)
    known[0, :81] = SOLUTION
    known[1, [72, 80]] = 4  # in the last row, so that a sweep meets it last
    q = sudoku.teacher(torch.zeros(2, 731), known=known)
    for query in (lambda: q.mode, lambda: q.log_partition, lambda: q.marginals, lambda: q.error, q.sample, q.entropy):
        with pytest.raises(ln.Unsatisfiable, match="batch item 1"):
            query()


def test_where_every_path_dies_nothing_is_guessed(sampling, monkeypatch):
    rng = random.Random(0)
    hidden = [rng.randrange(2) for _ in range(24)]
    lines = ["label x[24]"]
    for chosen in [rng.sample(range(24), 8) for _ in range(24)]:  # parities, which tell propagation nothing
        parity = f"({' <-> '.join(f'x[{v}]' for v in chosen)})"
        lines.append(f"not {parity}" if sum(hidden[v] for v in chosen) % 2 else parity)
    rules = ln.Rules("\n".join(lines), budget=0, tolerance=math.inf)
    monkeypatch.setattr(estimator, "FIRST_WIDTH", 1)
    assert rules.check(rules.teacher(torch.zeros(24)).sample()).all()
    monkeypatch.setattr(estimator, "WORK_LIMIT", 0)
    with pytest.raises(ln.Intractable, match="found no valid output"):
        rules.semantic_loss(torch.zeros(24))


@pytest.mark.parametrize("weight", ["", "@ 2:"], ids=["hard", "soft"])
def test_a_large_class_under_a_mask_and_a_coarser_one(weight):
    text = f"""class coarse: 0..9; class fine: 0..299; given ok[300], age
    {weight} forall k in 0..299: fine = k -> ok[k]
    {weight} fine in {{3, 4}} -> age > 1
    fine != 7
    """
    text += "\n".join(f"{weight} fine = {value} -> coarse = {value % 10}" for value in range(300))
    logits, ok, age = normal(2, 310), (normal(2, 300, seed=1) > 0).double(), torch.tensor([0.0, 2.0])
    broken = (1 - ok)[:, None] + (torch.arange(300) % 10 != torch.arange(10)[:, None])
    broken[0, :, 3:5] += 1
    scores = logits[:, :10, None].log_softmax(1) + logits[:, None, 10:].log_softmax(2)
    scores = scores - 2 * broken if weight else scores.masked_fill(broken > 0, -math.inf)
    scores[..., 7] = -math.inf
    joint = scores.flatten(1).softmax(1).view_as(scores)
    q = ln.Rules(text, budget=0).teacher(logits, {"ok": ok, "age": age})
    assert_close(q.log_partition, scores.logsumexp((1, 2)))
    assert_close(q.marginals, torch.cat([joint.sum(2), joint.sum(1)], 1))


def test_without_loops_every_query_and_derivative_is_exact():
    text = """label x[7]; class c: a, b, c; given g
    forall i in 1..3: x[i] -> x[0]
    soft @ 2: x[3] and g -> c = a
    at_most(1, x[1], x[4], x[5])"""
    inputs = [tensor.requires_grad_() for tensor in (normal(4, 10), normal(4).sigmoid(), normal(4, seed=1).exp())]
    exact, forced = (
        ln.Rules(text, **options).teacher(inputs[0], {"g": inputs[1]}, weights={"soft": inputs[2]})
        for options in ({}, {"budget": 0})
    )
    y = exact.sample((2,))
    for ask in (lambda q: q.log_partition, lambda q: q.entropy(), lambda q: q.log_prob(y), lambda q: q.marginals**2):
        assert_close(ask(forced), ask(exact))
        assert_close(*(torch.autograd.grad(ask(q).sum(), inputs, retain_graph=True) for q in (forced, exact)))
    assert_close(forced.topk(3), exact.topk(3))


def test_a_nan_stays_in_its_own_row():
    logits = torch.zeros(2, 9)
    logits[1, 4] = math.nan
    q = grid(3, budget=0).teacher(logits)
    for result in (q.log_partition, q.marginals, q.entropy(), q.error):
        assert result[0].isfinite().all() and result[1].isnan().all()
    for query in (lambda: q.mode, q.sample):
        with pytest.raises(ln.RuleError, match="batch item 1 hold NaN"):
            query()


def test_a_contradiction_past_the_budget_is_found():
    with pytest.raises(ln.Unsatisfiable, match='both "three" and "one"'):
        ln.Rules("label x[4]\nthree: at_least(3, x)\nx[0] -> x[1]\none: at_most(1, x)", budget=0)


def test_a_sum_that_no_digits_reach_is_unsatisfiable():
    rules = ln.Rules("class d[4]: 0..9; given s; 10 * d[0] + d[1] + 10 * d[2] + d[3] = s", budget=0)
    assert rules.semantic_loss(torch.zeros(40), {"s": 99}).item() == pytest.approx(math.log(100))
    with pytest.raises(ln.Unsatisfiable, match="batch item 1"):
        rules.semantic_loss(torch.zeros(2, 40), {"s": [99, 500]})
