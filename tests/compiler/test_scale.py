"""Rule sets past the reach of enumeration, against a dynamic program written for each."""

import math
import random

import pytest
import scale_jobs as jobs
import torch

import logicnet as ln

JOBS = [jobs.addition(3), jobs.digit_sum(30), jobs.knapsack(40), jobs.bio(70), jobs.fields_once(9)]
JOBS += [jobs.grid(10, 10), jobs.grid(6, 40), jobs.permutation(13), jobs.permutation_by_pairs(13)]
JOBS += [jobs.permutation_matrix(10), jobs.queens(10), jobs.queens_board(8), jobs.latin_square(4)]
JOBS += [jobs.candidate_mask(1_000), jobs.candidate_mask(1_500), jobs.coarser_class(2_000, 70), jobs.taxonomy(2_000)]


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)
def test_large_rules_are_exact(job):
    torch.manual_seed(0)
    rules = job.rules()
    assert rules.exact
    errors = jobs.errors(job, rules)
    assert max(errors.values()) < 1e-8, errors


def test_a_sum_that_no_digits_reach_is_refused():
    rules = ln.Rules("class d[4]: 0..9; given s; 10*d[0] + d[1] + 10*d[2] + d[3] = s")
    assert rules.semantic_loss(torch.zeros(40), {"s": 99}).item() == pytest.approx(math.log(100))
    with pytest.raises(ln.Unsatisfiable) as error:
        rules.semantic_loss(torch.zeros(2, 40), {"s": torch.tensor([99, 500])})
    assert error.value.row == 1


def test_sums_under_other_connectives_and_with_conditions_inside():
    rng = random.Random(0)
    cost, size = ([rng.randrange(1, 4000) for _ in range(13)] for _ in range(2))
    costs = " + ".join(f"{weight} * x[{i}]" for i, weight in enumerate(cost))
    sizes = " + ".join(f"{weight // 40} * (x[{i}] and big[{i}])" for i, weight in enumerate(size))
    rules = ln.Rules(f"label x[13], rich; given big[13], room; rich or {costs} < 9000; @ 2: rich <-> {sizes} > room")
    assert rules.exact
    y = torch.cartesian_prod(*[torch.arange(2)] * 14).double()
    logits, big = torch.randn(14, dtype=torch.float64), torch.arange(13) % 3 > 0
    rich = y[:, 13] == 1
    valid = rich | (y[:, :13] @ torch.tensor(cost).double() < 9000)
    agrees = rich == ((y[:, :13] * big) @ (torch.tensor(size) // 40).double() > 200)
    weights = (y @ logits - 2.0 * ~agrees).masked_fill(~valid, -math.inf).softmax(0)
    torch.testing.assert_close(rules.teacher(logits, {"big": big, "room": 200}).marginals, weights @ y)


def test_a_chain_of_large_classes_with_labels_and_soft_rules():
    lines = ["class fine: 0..1199; class mid: 0..299; class top: 0..69; label tag[70]; given s"]
    lines += [f"fine in {4 * k}..{4 * k + 3} -> mid = {k}" for k in range(300)]
    lines += [f"mid = {k} -> top = {k % 70}" for k in range(300)]
    lines += ["forall k in 0..69: top = k -> tag[k]", "@ 1.5: fine < 500", "fine >= s"]
    rules = ln.Rules("\n".join(lines))
    assert rules.exact and rules.engine.circuit.terms < 20_000
    logits = torch.randn(rules.width, dtype=torch.float64)
    fine, mid, top, tags = logits.split([1200, 300, 70, 70])
    values = torch.arange(1200)
    scores = fine.log_softmax(0) + mid.log_softmax(0)[values // 4] - 1.5 * (values >= 500)
    scores = scores + (top.log_softmax(0) + tags.sigmoid().log())[values // 4 % 70]
    teacher = rules.teacher(logits, {"s": 333})
    torch.testing.assert_close(teacher.log_partition, scores[333:].logsumexp(0))
    torch.testing.assert_close(teacher.marginals[333:1200], scores[333:].softmax(0))


def test_rules_that_cannot_fit_are_given_up_well_inside_the_budget():
    compiled = jobs.grid(30, 30).rules().engine.compiled
    assert compiled.oversized and compiled.lowering.store.work < 1_500_000


def test_a_candidate_mask_at_each_position_of_a_sequence():
    rules = ln.Rules("class y[*]: 0..1199; given ok[*, 1200]; forall t, k in 0..1199: y[t] = k -> ok[t, k]")
    assert rules.exact
    logits, ok = torch.randn(2, 3, 1200, dtype=torch.float64), torch.rand(2, 3, 1200) < 0.1
    expected = logits.masked_fill(~ok, -math.inf).softmax(-1)
    torch.testing.assert_close(rules.teacher(logits, {"ok": ok}).marginals, expected)


@pytest.mark.parametrize("budget", [1, 10, 100, 1000])
def test_tiny_budgets_only_make_rules_approximate(budget):
    assert not ln.Rules("label x[2000]; forall i in 0..1998: x[i] -> x[i+1]", budget=budget).exact
    assert ln.Rules("label a; given g; @1: g", budget=budget).exact


@pytest.mark.parametrize("weight", [None, 2.0])
def test_a_product_of_numbers_against_a_given_is_exact(weight):
    opening = f"@{weight}: " if weight else ""
    rules = ln.Rules(f"class a[2]: 0..5\nclass b[2]: 0..5\ngiven p\n{opening}(6*a[0] + a[1]) * (6*b[0] + b[1]) = p")
    logits = torch.randn(3, 24, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    products = torch.tensor([0, 144, 35 * 34])
    digits = logits.view(3, 4, 6).softmax(-1)
    first = (digits[:, 0, :, None] * digits[:, 1, None]).flatten(1)
    second = (digits[:, 2, :, None] * digits[:, 3, None]).flatten(1)
    right = torch.arange(36)[:, None] * torch.arange(36) == products[:, None, None]
    factors = torch.where(right, 1.0, math.exp(-weight) if weight else 0.0).double()
    wanted = -torch.einsum("ri,rj,rij->r", first, second, factors).log()
    assert rules.exact
    found = rules.semantic_loss(logits, {"p": products}, reduction="none")
    torch.testing.assert_close(found, wanted, atol=1e-6, rtol=1e-6)
