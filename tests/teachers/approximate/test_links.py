"""Linked rows, against enumeration of the whole batch."""

import itertools
import math
import random

import pytest
import torch
from torch.nn.functional import softplus
from torch.testing import assert_close

import logicnet as ln

pytestmark = pytest.mark.filterwarnings("error::logicnet.errors.ApproximationWarning")

AGREE = "label a\nlink pal\nsame @ 0.7: forall (i, j) in pal: a[i] <-> a[j]"


def normal(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def enumerated_log_z(logits, pairs, weight):
    ys = torch.tensor(list(itertools.product([0.0, 1.0], repeat=len(logits))), dtype=torch.float64)
    first, second = torch.tensor(pairs).T
    return (ys @ logits[:, 0] - weight * (ys[:, first] != ys[:, second]).sum(1)).logsumexp(0) - softplus(logits).sum()


@pytest.mark.parametrize("shape", ["group", "chain", "tree", "ring"])
def test_small_groups_are_exact_to_the_second_derivative(shape):
    rng = random.Random(0)
    rows = rng.sample(range(12), 12)
    pairs = {
        "group": list(itertools.combinations(range(12), 2)),
        "chain": list(itertools.pairwise(rows)),
        "tree": [(rows[i], rows[rng.randrange(i)]) for i in range(1, 12)],
        "ring": list(itertools.pairwise([*rows, rows[0]])),
    }[shape]
    given = {"pal": [3] * 12 if shape == "group" else ln.Pairs(pairs)}
    rules = ln.Rules(AGREE)
    inputs = normal(12, 1), torch.tensor(0.7, dtype=torch.float64)

    def loss(logits, weight):
        return rules.semantic_loss(logits, given, weights={"same": weight}, reduction="sum")

    def expected(logits, weight):
        return -enumerated_log_z(logits, pairs, weight)

    q = rules.teacher(inputs[0], given)
    assert q.exact and not q.error.any()
    assert_close(loss(*inputs), expected(*inputs))
    for derivative in (torch.autograd.functional.jacobian, torch.autograd.functional.hessian):
        assert_close(derivative(loss, inputs), derivative(expected, inputs))
    assert_close(q.marginals, inputs[0].sigmoid() - torch.autograd.functional.jacobian(expected, inputs)[0])


def test_forward_mode_is_right_and_a_third_derivative_raises():
    rules, pairs = ln.Rules(AGREE), [(0, 1), (1, 2), (0, 2)]
    logits, direction = normal(3, 1), normal(3, 1, seed=1)

    def loss(x):
        return rules.semantic_loss(x, {"pal": [0, 0, 0]}, reduction="sum")

    def expected(x):
        return -enumerated_log_z(x, pairs, 0.7)

    assert_close(torch.func.jvp(loss, (logits,), (direction,)), torch.func.jvp(expected, (logits,), (direction,)))
    assert_close(torch.func.grad(loss)(logits), torch.func.grad(expected)(logits))
    result = loss(logits.requires_grad_())
    for _ in range(2):
        result = torch.autograd.grad(result, logits, create_graph=True)[0][0].sum()
    with pytest.raises(ln.RuleError, match="differentiated twice"):
        torch.autograd.grad(result, logits)


def test_a_group_of_ten_rows_of_a_class_is_exact():
    rules = ln.Rules("class c: 0..3; link pal; @ 0.5: forall (i, j) in pal: c[i] = c[j]")
    logits = normal(10, 4)
    scores = torch.zeros([4] * 10, dtype=torch.float64)
    values = [torch.arange(4).reshape([4] + [1] * (9 - row)) for row in range(10)]
    for row in range(10):
        scores += logits.log_softmax(1)[row][values[row]] - 0.5 * sum(values[row] != other for other in values[:row])
    q = rules.teacher(logits, {"pal": [0] * 10})
    assert q.exact
    assert_close(q.log_partition.sum(), scores.flatten().logsumexp(0))
    assert_close(q.marginals[0], scores.flatten(1).logsumexp(1).softmax(0))


def test_a_large_tree_of_rows_is_exact():
    rng = random.Random(1)
    parents = [rng.randrange(row) if row % 2 else 0 for row in range(1, 2000)]  # the root has a thousand children
    logits = normal(2000, 1)
    below = list(torch.stack([-softplus(logits[:, 0]), -softplus(-logits[:, 0])], 1))
    for row, parent in reversed(list(enumerate(parents, 1))):
        below[parent] = below[parent] + torch.logaddexp(below[row], below[row].flip(0) - 0.7)
    q = ln.Rules(AGREE).teacher(logits, {"pal": ln.Pairs(list(enumerate(parents, 1)))})
    assert q.exact
    assert_close(q.log_partition.sum(), below[0].logsumexp(0))
    assert_close(q.marginals[0, 0], below[0].softmax(0)[1])


def test_a_large_group_is_sampled_with_a_warning_and_other_rows_stay_exact():
    """All pairs agree alike, so the weight of an assignment depends only on how many are on."""
    logits = (0.5 * normal(43, 1)).requires_grad_()
    by_count = torch.ones(1, dtype=torch.float64)
    for odds in logits[:40, 0].exp():
        by_count = torch.nn.functional.pad(by_count, (0, 1)) + torch.nn.functional.pad(by_count * odds, (1, 0))
    on = torch.arange(41)
    log_z = (by_count.log() - 0.07 * on * (40 - on)).logsumexp(0) - softplus(logits[:40]).sum()
    expected = logits.sigmoid() + torch.autograd.grad(log_z, logits)[0]
    q = ln.Rules(AGREE).teacher(logits, {"pal": [0] * 40 + [1, 1, -1]}, strength=0.1)
    with pytest.warns(ln.ApproximationWarning, match='"same"'):
        assert_close(q.marginals[:40], expected[:40], atol=0.07, rtol=0)
    assert_close(q.log_partition[:40].sum(), log_z, atol=0.1, rtol=0)
    assert not q.exact and (q.error[:40] > 0).all() and not q.error[40:].any()
    assert q.mode[:40].unique().tolist() == [int(logits[:40].sum() > 0)]


def test_two_links_with_givens_match_enumeration():
    rules = ln.Rules("""label a, b; given age; link pal, rival; a -> b
        same @ 1.5: forall (i, j) in pal: a[i] <-> a[j]
        forall (i, j) in rival: age[i] < age[j] -> not (b[i] and b[j])""")
    x = normal(5, 2, seed=1)
    given = {"age": [1, 5, 3, 2, 9], "pal": [7, 7, 7, -1, 2], "rival": ln.Pairs([[3, 1], [2, 0]])}
    ys = torch.tensor(list(itertools.product([(0, 0), (0, 1), (1, 1)], repeat=5)))
    ys = ys[ys[:, 3, 1] * ys[:, 1, 1] == 0]
    unlike = sum(ys[:, i, 0] != ys[:, j, 0] for i, j in ((0, 1), (0, 2), (1, 2)))
    scores = (ys * x).sum((1, 2)) - 1.5 * unlike
    q = rules.teacher(x, given)
    assert q.exact and torch.equal(q.mode, ys[scores.argmax()])
    assert_close(q.marginals, torch.einsum("a,arw->rw", scores.softmax(0), ys.double()))
    assert_close(q.log_partition.sum(), scores.logsumexp(0) - softplus(x).sum())
    assert_close(q.entropy().sum(), -(scores.softmax(0) @ scores.log_softmax(0)))
    torch.manual_seed(0)
    assert_close(q.sample((4000,)).double().mean(0), q.marginals, atol=0.04, rtol=0)
    best = q.topk(4)
    assert torch.equal(best.assignments[0], q.mode)
    assert_close(best.log_probs[:3], q.log_prob(best.assignments[:3]))
    of_group = scores[(ys[:, 4] == q.mode[4]).all(1)].log_softmax(0)  # row 4 has no link
    assert_close(best.log_probs[:, :4].sum(1), of_group.topk(4).values)
    assert best.log_probs[3, 4] == -math.inf
    broken = ~rules.check(torch.tensor([[1, 1], [0, 1], [0, 0], [0, 1], [0, 0]]), given)
    assert broken.T.tolist() == [[0] * 5, [1, 1, 1, 0, 0], [0, 1, 0, 1, 0]]
    weightless = rules.predict(x, given, weights={"same": torch.zeros(5)})
    assert torch.equal(weightless, rules.predict(x, {**given, "pal": [-1] * 5}))


def test_linked_tokens_match_enumeration():
    base = ln.Rules.tagging(["O", "B", "I"])
    rules = ln.Rules(f"{base}link same\n@ 2: forall (i, j) in same: tag[i] = O <-> tag[j] = O")
    mask = torch.tensor([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 0]]).bool()
    x = normal(3, 4, 3, seed=2).masked_fill(~mask[..., None], math.nan).requires_grad_()
    given = {"same": ln.Pairs([[[1, 2], [0, 2]], [[0, 1], [2, 0]], [[0, 0], [0, 3]]])}  # the second has a masked end
    ys = torch.full((3**7, 3, 4), -100)
    ys[:, mask] = torch.tensor(list(itertools.product(range(3), repeat=7)))
    ys = ys[base.check(ys).all(2).all(1)]
    outside = ys == 0
    unlike = (outside[:, 1, 2] != outside[:, 0, 2]).long() + (outside[:, 0, 0] != outside[:, 0, 3])
    scores = x[mask].log_softmax(1)[torch.arange(7), ys[:, mask]].sum(1) - 2 * unlike
    q = rules.teacher(x, given, mask)
    assert q.exact and torch.equal(q.mode, ys[scores.argmax()])
    assert_close(
        q.marginals, torch.einsum("a,artk->rtk", scores.softmax(0), (ys[..., None] == torch.arange(3)).double())
    )
    assert ((q.sample((5,)) == -100) == ~mask).all()
    loss = ln.ConditionalLoss(rules, reduction="sum")(x, ys[5], given, mask)
    assert_close(loss, -scores.log_softmax(0)[5])
    assert_close(torch.autograd.grad(loss, x), torch.autograd.grad(-scores.log_softmax(0)[5], x))


def test_an_impossible_group_is_named_by_every_query():
    rules = ln.Rules("label a\nlink foes\napart: forall (i, j) in foes: a[i] <-> not a[j]")
    assert rules.predict(torch.tensor([[1.0], [2.0]]), {"foes": [0, 0]}).tolist() == [[0], [1]]
    logits, given = torch.zeros(4, 1), {"foes": [-1, 0, 0, 0]}
    q = rules.teacher(logits, given)
    queries = [
        lambda: q.mode,
        lambda: q.marginals,
        lambda: q.log_partition,
        lambda: q.error,
        q.sample,
        q.entropy,
        lambda: q.topk(2),
        lambda: q.log_prob([[0]] * 4),
        lambda: rules.semantic_loss(logits, given),
        lambda: rules.expected_violations(logits, given),
        lambda: ln.DistillationLoss(rules)(logits, None, given),
    ]
    for query in queries:
        with pytest.raises(ln.Unsatisfiable, match='"apart" for batch item 1, with its links'):
            query()
    with pytest.raises(ln.RuleError, match=r"Pair 0 .* \[0, 3\]"):
        rules.predict(torch.zeros(3, 1), {"foes": ln.Pairs([[0, 3]])})


def test_a_nan_spreads_to_its_group_and_no_further():
    logits = torch.tensor([[math.nan], [0.0], [1.0], [1.0], [0.0]], requires_grad=True)
    q = ln.Rules(AGREE).teacher(logits, {"pal": [0, 0, 1, 1, -1]})
    gradient = torch.autograd.grad(q.log_partition[2:].sum(), logits)[0]
    assert gradient[2:].isfinite().all()
    for result in (q.log_partition, q.marginals[:, 0]):
        assert result.isnan().tolist() == [True, True, False, False, False]
