"""Worked values, awkward input and the ways in which PyTorch programs hold a `Rules`."""

import copy
import itertools
import math
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import logicnet as ln

BIRD = torch.tensor([[math.log(4), 0.0]], dtype=torch.float64)  # p(bird) = 0.8, p(animal) = 0.5
STATES = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
MIXED = "label a, b\nclass c: x, y, z\ngiven g\na -> b\nb -> c != x\nsoft @ 2: g -> a"


@pytest.fixture(params=["auto", "torch"])
def make(request):
    return lambda text: ln.Rules(text, backend=request.param)


def near(actual, expected, tolerance=1e-6):
    assert_close(actual, torch.tensor(expected, dtype=actual.dtype), atol=tolerance, rtol=0)


def test_soft_bird_rule(make):
    q = make("label bird, animal\n@ 0.5: bird -> animal").teacher(BIRD, strength=4)
    near(q.log_partition.exp(), [0.654134])
    near(q.log_prob(STATES[:, None]).exp()[:, 0], [0.152874, 0.152874, 0.082757, 0.611495])


def test_semantic_loss_and_its_slopes(make):
    p = torch.tensor([0.8, 0.5], dtype=torch.float64, requires_grad=True)
    loss = make("label bird, animal\nbird -> animal").semantic_loss(p.logit())
    near(loss, 0.510826)
    near(torch.autograd.grad(loss, p)[0], [0.833333, -1.333333])


def test_three_rounds_of_teaching_a_free_student(make):
    rules, p = make("class s: n, a, b, ab\n@ 2: s != b"), torch.tensor([0.1, 0.1, 0.4, 0.4], dtype=torch.float64)
    for expected in ([0.066206, 0.689196], [0.007603, 0.784836], [0.000829, 0.832024]):
        logits = p.log().requires_grad_()
        ln.DistillationLoss(rules, imitation=0.8)(logits, torch.tensor(3)).backward()
        p = p - logits.grad  # the gradient is p less the mixed target, which is the best student
        near(p[2:], expected)


def test_but_rule(make):
    rules = make("label positive\ngiven has_but, s\nbut @ 1: has_but -> mean(positive -> s, s -> positive)")
    q = rules.teacher(torch.tensor([[0.3], [0.3]]).logit(), given={"has_but": [1, 0], "s": 0.8}, strength=6)
    near(q.marginals[:, 0], [0.7217, 0.3], 1e-4)


def test_gradients_to_givens_and_second_derivatives(make):
    rules = make(MIXED)
    x, g = (torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 5), (2,)))
    for function in (
        lambda x, g: rules.semantic_loss(x, {"g": g}, strength=g.sum()),
        lambda x, g: rules.teacher(x, {"g": x[:, 0].sigmoid() * g}).marginals,
    ):
        assert torch.autograd.gradcheck(function, (x, g)) and torch.autograd.gradgradcheck(function, (x, g))


def test_a_second_backward_pass_gives_the_same_gradient():
    x = torch.randn(3, 5, requires_grad=True)
    loss = ln.Rules(MIXED).semantic_loss(x, {"g": 1})
    (3 * loss).backward(retain_graph=True)
    first = x.grad.clone()
    loss.backward()
    assert_close(x.grad, first * 4 / 3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(make, dtype):
    rules, x = make(MIXED), (torch.randn(20, 5) * 15).to(dtype).requires_grad_()
    loss = rules.semantic_loss(x, {"g": 0.5}, reduction="none")
    loss.sum().backward()
    assert loss.dtype == rules.teacher(x, {"g": 0.5}).marginals.dtype == dtype and x.grad.isfinite().all()
    assert_close(loss, rules.semantic_loss(x.double(), {"g": 0.5}, reduction="none").to(dtype), atol=1e-3, rtol=1e-2)


def test_ties_and_infinite_logits_give_valid_answers(make):
    rules = make("label x[6]\nexactly(2, x)")
    logits = torch.tensor([[0.0] * 6, [-math.inf] * 6, [math.inf] * 6, [-1e9, 0, 1, 2, 3, -math.inf]])
    assert rules.predict(logits).sum(1).tolist() == [2] * 4
    assert rules.predict(logits)[3].tolist() == [0, 0, 0, 1, 1, 0]
    near(rules.teacher(logits[0]).marginals, [1 / 3] * 6)


def test_empty_batches_and_leading_axes(make):
    rules = make(MIXED)
    for shape in ((0,), (), (2, 3), (2, 0)):
        x, given = torch.randn(*shape, 5, requires_grad=True), {"g": torch.rand(shape)}
        q = rules.teacher(x, given)
        assert q.log_partition.shape == q.entropy().shape == q.log_prob(q.mode).shape == shape
        assert q.marginals.shape == x.shape and q.sample((4,)).shape == q.topk(4).assignments.shape == (4, *shape, 3)
        assert rules.check(q.mode, given).shape == (*shape, 3)
        for loss in (ln.ConditionalLoss(rules), ln.DistillationLoss(rules)):
            (loss(x, q.mode, given) + rules.semantic_loss(x, given)).backward()
            assert x.grad.isfinite().all()


def test_a_dict_of_logits_is_the_same_as_one_tensor():
    rules, x = ln.Rules("label a, e[2, 2]\nclass c[2]: x, y, z\na -> c[1] = y and e[1, 0]"), torch.randn(7, 11)
    parts = {"c": x[:, 5:].view(7, 2, 3), "a": x[:, :1], "e": x[:, 1:5].view(7, 2, 2)}
    assert torch.equal(rules.predict(parts), rules.predict(x))
    assert_close(rules.teacher(parts).marginals["c"], rules.teacher(x).marginals[:, 5:].view(7, 2, 3))


def test_a_tree_of_5000_labels_matches_its_recursion():
    size = 5000
    rules = ln.Rules.hierarchy([(f"n{i}", f"n{(i - 1) // 4}") for i in range(1, size)], [f"n{i}" for i in range(size)])
    x = (torch.randn(3, size, dtype=torch.float64) * torch.tensor([[1], [30], [1e4]])).float().double().requires_grad_()
    below, columns = [torch.zeros(3, dtype=torch.float64) for _ in range(size)], x.unbind(1)
    for i in reversed(range(size)):
        weight = torch.logaddexp(columns[i] + below[i], torch.zeros(()))
        below[(i - 1) // 4] = below[(i - 1) // 4] + weight
    expected = weight - torch.logaddexp(x, torch.zeros(())).sum(1)
    found = rules.teacher(x.float()).log_partition
    assert_close(found.double(), expected, rtol=1e-5, atol=1e-4)
    assert_close(*(torch.autograd.grad(value.sum(), x)[0] for value in (found, expected)), rtol=0, atol=1e-4)
    assert rules.check(rules.predict(x.float())).all()


@pytest.mark.parametrize(
    ("text", "models"),
    [
        ("label x[400]\nforall i in 1..399: x[i] -> x[i-1]", 401),
        ("label x[300]\nexactly(2, x)", math.comb(300, 2)),
        ("label x[40]\nat_least(38, x)", 1 + 40 + 780),
        ("class d[3]: 0..9\nd[0] + d[1] = d[2]", 55),
        ("class q[6]: 0..5\nforall i in 0..5, j in 0..i-1: q[i] != q[j] and abs(q[i] - q[j]) != i - j", 4),
        ("label x[10]\n1.5 * sum(x) - x[0] <= 3", 1 + 9 + 36 + 1 + 9),
    ],
)
def test_model_counts(text, models):
    rules = ln.Rules(text)
    q = rules.teacher(torch.zeros(rules.width, dtype=torch.float64))
    assert q.exact
    near(q.entropy(), math.log(models), 1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_dense_clauses_match_enumeration(seed):
    torch.manual_seed(seed)
    variables, signs = torch.rand(35, 14).argsort(1)[:, :3], torch.randint(2, (35, 3))
    clauses = [zip(*pair, strict=True) for pair in zip(variables.tolist(), signs.tolist(), strict=True)]
    rules = ln.Rules("label x[14]\n" + "\n".join(" or ".join(f"x[{v}] = {s}" for v, s in c) for c in clauses))
    ys, x = torch.cartesian_prod(*[torch.arange(2)] * 14), torch.randn(14, dtype=torch.float64)
    ys = ys[(ys[:, variables] == signs).any(2).all(1)].double()
    assert_close(rules.teacher(x).marginals, (ys @ x).softmax(0) @ ys, atol=1e-9, rtol=0)


def test_the_order_of_the_rules_does_not_change_the_circuit():
    lines = ["a or b or c", "c -> d", "exactly(1, a, d, e)", "@ 1: g and e -> b", "not b or not f"]
    programs = {
        ln.Rules("\n".join(["label a, b, c, d, e, f\ngiven g", *order])).engine.circuit.step.operands.tobytes()
        for order in list(itertools.permutations(lines))[::7]
    }
    assert len(programs) == 1


def test_a_float32_given_equals_the_number_that_was_typed():
    rules = ln.Rules("label a\ngiven x, y\na <-> x <= 0.1 and y > 16777216")
    given = {"x": torch.tensor([0.1, 0.1]), "y": torch.tensor([16777217, 16777216])}
    assert rules.predict(torch.zeros(2, 1), given).tolist() == [[1], [0]]


def test_nan_logits_never_become_an_answer(make):
    rules, x = make(MIXED), torch.randn(3, 5)
    x[1, 3] = math.nan
    q = rules.teacher(x, {"g": 1})
    assert q.log_partition.isnan().tolist() == q.marginals.isnan().all(1).tolist() == [False, True, False]
    for ask in (lambda: q.mode, q.sample, lambda: q.topk(2)):
        with pytest.raises(ln.RuleError, match="batch item 1 hold NaN"):
            ask()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"logits": torch.zeros(5, 4)}, r"5 columns.*\(\.\.\., 5\); got \(5, 4\)"),
        ({"logits": torch.zeros(4, 5, dtype=torch.long)}, "floating point"),
        ({"logits": {"a": torch.zeros(4), "b": torch.zeros(4), "cc": torch.zeros(4, 3)}}, 'Did you mean "c"'),
        ({"given": None}, 'need the given "g"'),
        ({"given": {"g": torch.zeros(3)}}, r"shape \(4,\); got \(3,\)"),
        ({"given": {"g": [0, 0, 2, 0]}}, r"is 2 in batch item 2.*\[0, 1\]"),
        ({"given": {"g": [0, math.nan, 0, 0]}}, "nan in batch item 1"),
        ({"known": torch.zeros(4, 2)}, r"shape \(\.\.\., 3\).*got \(4, 2\)"),
        ({"known": torch.full((4, 3), 2)}, 'holds 2 for "a"'),
        ({"mask": torch.ones(4)}, "mask is for sequences"),
        ({"weights": {"sofr": 1}}, 'Did you mean "soft"'),
        ({"weights": {"a -> b": 1}}, "is hard"),
        ({"strength": -1}, "not negative"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ln.RuleError, match=message):
        ln.Rules(MIXED).predict(**{"logits": torch.zeros(4, 5), "given": {"g": 1}, **arguments})


def test_givens_that_must_be_yes_or_no():
    with pytest.raises(ln.RuleError, match='hard rule "g -> a" needs exactly 0 or 1'):
        ln.Rules("label a\ngiven g\ng -> a").predict(torch.zeros(1), {"g": 0.5})
    rules = ln.Rules("label a[40]\ngiven g[40]\nfew @ 1: at_most(1, a[i] and g[i] for i)")
    near(rules.teacher(torch.zeros(40), {"g": torch.arange(40) < 2}).log_partition.exp(), 0.75 + 0.25 / math.e)
    with pytest.raises(ln.RuleError, match='"few" adds up too many'):
        rules.predict(torch.zeros(40), {"g": 0.5})


def test_contradictions_name_a_smallest_set():
    chain = "\n".join(f"s{i}: x[{i}] -> x[{i + 1}]" for i in range(4))
    with pytest.raises(ln.Unsatisfiable, match='all of "on", "off" and "short"') as error:
        ln.Rules(f"label x[5]\n{chain}\non: x[0]\noff: not x[4]\nshort: x[0] -> x[4]\n@ 1: x[2]")
    assert error.value.row is None and pickle.loads(pickle.dumps(error.value)).rules == ("on", "off", "short")
    with pytest.raises(ln.Unsatisfiable, match='both "all" and "some"'):
        ln.Rules("label a[*]\nall: forall t: a[t]\nfine: forall t: a[t] or a[t-1]\nsome: exists t: not a[t]")


def test_a_row_whose_givens_conflict_is_named(make):
    rules = make("label a, b\ngiven owned, stray\nowner: owned -> a\nfine: b -> a\nstreet: stray -> not a")
    given = {"owned": [1, 0, 1], "stray": [0, 1, 1]}
    for ask in (rules.predict, rules.semantic_loss, lambda *a: rules.teacher(*a).marginals):
        with pytest.raises(ln.Unsatisfiable, match='both "owner" and "street" for batch item 2') as error:
            ask(torch.zeros(3, 2), given)
        assert error.value.row == 2


def _loss_in_child(rules, x, queue):
    queue.put(rules.semantic_loss(x).item())


def test_copies_threads_forks_and_modes_agree():
    rules, x = ln.Rules("label x[200]\nat_most(3, x)\n@ 1: x[0]"), torch.randn(1000, 200)
    with torch.inference_mode():
        expected = rules.semantic_loss(x, reduction="none")
    untouched, loss = x.clone(), pickle.loads(pickle.dumps(ln.ConditionalLoss(rules)))
    assert loss.rules == copy.deepcopy(rules) == rules and hash(loss.rules) == hash(rules)
    torch.set_num_threads(2)
    try:
        with ThreadPoolExecutor(3) as pool, torch.autocast("cpu"):
            for found in pool.map(lambda r: r.semantic_loss(x, reduction="none"), [rules, loss.rules] * 2):
                assert torch.equal(found, expected)
        context = multiprocessing.get_context("fork")
        queue = context.Queue()
        child = context.Process(target=_loss_in_child, args=(rules, x, queue))
        child.start()
        assert queue.get(timeout=60) == pytest.approx(expected.mean().item())
        child.join()
    finally:
        torch.set_num_threads(1)
    assert torch.equal(x, untouched)
    rules.semantic_loss(x.requires_grad_()).backward()
    assert_close(torch.func.grad(rules.semantic_loss)(x[:4].detach()) * 4, x.grad[:4] * 1000)


def test_the_torch_path_works_in_inference_mode():
    rules, x = ln.Rules.tagging(["O", "B", "I"], backend="torch"), torch.randn(2, 3, 3)
    with torch.inference_mode():
        found = rules.teacher(x, mask=torch.ones(2, 3)).marginals
    assert_close(found, rules.teacher(x).marginals)


def test_inside_torch_compile():
    rules, x = ln.Rules(MIXED), torch.randn(4, 5, requires_grad=True)
    conditional, distil = ln.ConditionalLoss(rules), ln.DistillationLoss(rules, imitation=0.5)

    def step(x):
        given, y = {"g": 0.5}, rules.predict(x * 2, {"g": 0.5})
        total = rules.semantic_loss(x * 2, given) + rules.teacher(x, given).marginals.sum()
        return total + conditional(x, y, given) + distil(x, y, given) + rules.check(y, given).sum()

    compiled = torch.compile(step, backend="aot_eager")(x)
    assert_close(compiled, step(x))
    assert_close(torch.autograd.grad(compiled, x), torch.autograd.grad(step(x), x))
