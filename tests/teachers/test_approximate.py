"""Linked rows, and parts past the budget. Forced approximations of random rules are in the contract suite."""

import itertools
import math
import random
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import logicnet as ln
from logicnet.teachers.approximate import belief_propagation

SUDOKU = """class cell[9, 9]: 1..9
label lucky, happy
lucky -> happy
forall r in 0..8, v in 1..9: exactly(1, cell[r, c] = v for c in 0..8)
forall c in 0..8, v in 1..9: exactly(1, cell[r, c] = v for r in 0..8)
forall a in 0..2, b in 0..2, v in 1..9: exactly(1, cell[3 * a + r, 3 * b + c] = v for r in 0..2, c in 0..2)"""


def test_sudoku_decodes_to_a_valid_grid_and_the_rest_stays_exact():
    rules = ln.Rules(SUDOKU)
    torch.manual_seed(0)
    grid = torch.tensor([(3 * r + r // 3 + c) % 9 for r in range(9) for c in range(9)])
    signal = torch.nn.functional.one_hot(grid).flatten() * torch.tensor([[3.0], [0.0]])
    logits = torch.cat([signal + torch.randn(2, 729), torch.zeros(2, 2)], 1)
    q = rules.teacher(logits)
    assert not q.exact and rules.check(q.mode).all() and rules.check(q.sample((2,))).all()
    assert not torch.equal(logits[0, :729].view(81, 9).argmax(1), grid) and torch.equal(q.mode[0, :81], grid)
    assert_close(q.marginals[:, -2:], torch.tensor([[1 / 3, 2 / 3]] * 2))
    known = torch.full((2, 83), -100)
    known[1, [0, 8]] = 4
    for ask in (rules.predict, rules.semantic_loss):
        with pytest.raises(ln.Unsatisfiable, match="batch item 1"):
            ask(logits, known=known)


def test_the_solver_answers_when_every_particle_dies():
    rng, size = random.Random(0), 80
    hidden, clauses = [rng.randrange(2) for _ in range(size)], []
    for chosen in [rng.sample(range(size), 4) for _ in range(70)]:  # parities, which tell propagation nothing
        odd = sum(hidden[v] for v in chosen) % 2
        clauses.append("not " * odd + f"({' <-> '.join(f'x[{v}]' for v in chosen)})")
    rules = ln.Rules("\n".join([f"label x[{size}]", *clauses]), budget=0)
    with (
        mock.patch.object(belief_propagation, "_solved", wraps=belief_propagation._solved) as solver,
        mock.patch.object(belief_propagation, "MODE_EFFORT", 0),
    ):
        assert rules.check(rules.predict(torch.randn(2, size, generator=torch.Generator().manual_seed(0)))).all()
    assert solver.called


@pytest.mark.parametrize(
    "text",
    [
        "label x[40]\n" + "\n".join(f"x[{i}] -> x[{(i - 1) // 4}]" for i in range(1, 40)),
        """label x[4, 4, 4]
        forall a in 0..3, b in 0..3: exactly(1, x[a, b]) and exactly(1, x[a, c, b] for c in 0..3)
        forall a in 0..3, b in 0..3: exactly(1, x[c, a, b] for c in 0..3)""",
    ],
    ids=["more states than particles", "beliefs sure of one Latin square"],
)
def test_particles_stay_close_where_they_are_resampled(text):
    exact = ln.Rules(text)
    x = torch.randn(4, exact.width, generator=torch.Generator().manual_seed(0))
    assert_close(ln.Rules(text, budget=0).teacher(x).marginals, exact.teacher(x).marginals, atol=0.02, rtol=0)


def test_without_loops_the_approximation_is_exact():
    text = "label x[7]\nclass c: a, b, c\ngiven g\nforall i in 1..3: x[i] -> x[0]\n"
    text += "@ 2: x[3] and g -> c = a\nat_most(1, x[1], x[4], x[5])"
    x, given = torch.randn(4, 10, dtype=torch.float64, requires_grad=True), {"g": torch.rand(4)}
    exact, rough = (ln.Rules(text, **options).teacher(x, given) for options in ({}, {"budget": 0}))
    y = exact.sample((2,))
    for ask in (lambda q: q.log_partition, lambda q: q.entropy(), lambda q: q.log_prob(y), lambda q: q.marginals**2):
        assert_close(ask(rough), ask(exact), atol=1e-3, rtol=0)
        assert_close(*(torch.autograd.grad(ask(q).sum(), x) for q in (rough, exact)), atol=3e-3, rtol=0)
    assert_close(rough.topk(3), exact.topk(3), atol=1e-3, rtol=0)


def test_a_contradiction_past_the_budget_is_found():
    with pytest.raises(ln.Unsatisfiable, match='both "three" and "one"'):
        ln.Rules("label x[4]\nthree: at_least(3, x)\nx[0] -> x[1]\none: at_most(1, x)", budget=0)


def test_a_propagated_contradiction_in_one_row_is_found():
    rules = ln.Rules("label x[4]\nforall i in 1..3: x[i] -> x[i-1]", budget=0)
    with pytest.raises(ln.Unsatisfiable, match="batch item 1"):
        rules.semantic_loss(torch.zeros(2, 4), known=torch.tensor([[1, -100, -100, 1], [0, -100, -100, 1]]))


def test_linked_rows_match_enumeration_of_the_batch():
    rules = ln.Rules(
        "label a, b\ngiven age\nlink pal, rival\na -> b\n"
        "same @ 1.5: forall (i, j) in pal: a[i] <-> a[j]\n"
        "forall (i, j) in rival: age[i] < age[j] -> not (b[i] and b[j])"
    )
    torch.manual_seed(1)
    x, age = torch.randn(5, 2, dtype=torch.float64), [1, 5, 3, 2, 9]
    given = {"age": age, "pal": [7, 7, 7, -1, 2], "rival": ln.Pairs([[3, 1], [2, 0]])}
    ys = torch.tensor(list(itertools.product([(0, 0), (0, 1), (1, 1)], repeat=5)))
    ys = ys[ys[:, 3, 1] * ys[:, 1, 1] == 0]
    unlike = sum(ys[:, i, 0] != ys[:, j, 0] for i, j in ((0, 1), (0, 2), (1, 2)))
    scores = (ys * x).sum((1, 2)) - 1.5 * unlike
    q = rules.teacher(x, given)
    assert not q.exact and torch.equal(q.mode, ys[scores.argmax()])
    assert_close(q.marginals, torch.einsum("a,arw->rw", scores.softmax(0), ys.double()), atol=1e-6, rtol=0)
    assert_close(q.log_partition.sum(), scores.logsumexp(0) - torch.nn.functional.softplus(x).sum(), atol=0.2, rtol=0)
    assert_close(q.sample((4000,)).double().mean(0), q.marginals, atol=0.04, rtol=0)
    assert torch.equal(q.topk(2).assignments[0], q.mode) and (q.entropy() > 0).all()
    broken = ~rules.check(torch.tensor([[1, 1], [0, 1], [0, 0], [0, 1], [0, 0]]), given)
    assert broken.T.tolist() == [[0] * 5, [1, 1, 1, 0, 0], [0, 1, 0, 1, 0]]
    assert rules.teacher(x, {**given, "pal": [-1] * 5, "rival": ln.Pairs([])}).exact
    assert torch.equal(
        rules.teacher(x, given, weights={"same": torch.zeros(5)}).mode[[0, 2]],
        rules.predict(x, {**given, "pal": [-1] * 5})[[0, 2]],
    )


def test_linked_tokens_match_enumeration():
    base = ln.Rules.tagging(["O", "B", "I"])
    rules = ln.Rules(f"{base}link same\n@ 2: forall (i, j) in same: tag[i] = O <-> tag[j] = O")
    torch.manual_seed(2)
    mask = torch.tensor([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 0]]).bool()
    x = torch.randn(3, 4, 3, dtype=torch.float64).masked_fill(~mask[..., None], math.nan).requires_grad_()
    given = {"same": ln.Pairs([[[1, 2], [0, 2]], [[0, 1], [2, 0]]])}
    ys = torch.full((3**7, 3, 4), -100)
    ys[:, mask] = torch.tensor(list(itertools.product(range(3), repeat=7)))
    ys = ys[base.check(ys).all(2).all(1)]
    scores = x[mask].log_softmax(1)[torch.arange(7), ys[:, mask]].sum(1) - 2 * (
        (ys[:, 1, 2] == 0) != (ys[:, 0, 2] == 0)
    )
    q = rules.teacher(x, given, mask)
    assert torch.equal(q.mode, ys[scores.argmax()])
    expected = torch.einsum("a,artk->rtk", scores.softmax(0), (ys[..., None] == torch.arange(3)).double())
    assert_close(q.marginals, expected, atol=1e-6, rtol=0)
    loss = ln.ConditionalLoss(rules, reduction="sum")(x, ys[5], given, mask)
    assert_close(loss, -scores.log_softmax(0)[5], atol=1e-4, rtol=0)
    assert_close(torch.autograd.grad(loss, x), torch.autograd.grad(-scores.log_softmax(0)[5], x), atol=1e-3, rtol=0)


def test_hard_links_that_conflict_are_named():
    rules = ln.Rules("label a\nlink foes\napart: forall (i, j) in foes: a[i] != a[j]")
    assert rules.predict(torch.tensor([[1.0], [2.0]]), {"foes": [0, 0]}).tolist() == [[0], [1]]
    with pytest.raises(ln.Unsatisfiable, match='"apart" for batch item 0, with its links'):
        rules.predict(torch.zeros(3, 1), {"foes": [0, 0, 0]})
    with pytest.raises(ln.RuleError, match=r"Pair 0 .* \[0, 3\]"):
        rules.predict(torch.zeros(3, 1), {"foes": ln.Pairs([[0, 3]])})
