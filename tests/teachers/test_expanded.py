"""Hidden outputs, and row outputs beside sequences, against enumeration."""

import itertools
import math
import pickle
import random
import warnings
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from oracle import random_case
from torch.nn.functional import logsigmoid
from torch.testing import assert_close
from torch_versions import needs_full_graph

import logicnet as ln
from logicnet.diagnostics import teacher_gap
from logicnet.teachers.expanded import search

DECLARATIONS = "class tag[*]: O, B, I; class intent: play, book, ask; label urgent; given g[*], vip\n"
HIDDEN = "hidden label mood; hidden label mark[*]\n"
O, B, I = PLAY, BOOK, ASK = range(3)  # noqa: E741


def each(broken):
    return lambda w: sum(bool(broken(w, t)) for t in range(len(w.tag)))


# Each rule, with how many of its groundings a world breaks.
ABOUT_VISIBLE = {
    "forall t: tag[t] = I -> tag[t-1] in {B, I}": each(lambda w, t: w.tag[t] == I and (t == 0 or w.tag[t - 1] == O)),
    "forall t: intent = play -> tag[t] != I": each(lambda w, t: w.intent == PLAY and w.tag[t] == I),
    "forall t: g[t] and tag[t+1] = B -> urgent": each(
        lambda w, t: w.g[t] and B in w.tag[t + 1 : t + 2] and not w.urgent
    ),
    "forall t: tag[t-1] = B -> intent != ask": each(lambda w, t: t and w.tag[t - 1] == B and w.intent == ASK),
    "intent = book -> exists t: tag[t] = B": lambda w: w.intent == BOOK and B not in w.tag,
    "urgent -> intent != ask": lambda w: w.urgent and w.intent == ASK,
    "vip -> urgent": lambda w: w.vip and not w.urgent,
    "urgent <-> tag[0] = B": lambda w: w.urgent != (w.tag[:1] == (B,)),
    "at_most(1, tag[t] = B and intent = ask for t)": lambda w: w.intent == ASK and w.tag.count(B) > 1,
    "(exists t: g[t]) or intent != play": lambda w: not any(w.g) and w.intent == PLAY,
    "intent = ask -> forall t: tag[t] != O": lambda w: w.intent == ASK and O in w.tag,
}
ABOUT_HIDDEN = {
    "mood <-> urgent or intent = ask": lambda w: w.mood != (w.urgent or w.intent == ASK),
    "forall t: mood -> tag[t] != I": each(lambda w, t: w.mood and w.tag[t] == I),
    "forall t: mark[t] <-> tag[t] = B or mark[t-1]": each(
        lambda w, t: w.mark[t] != (w.tag[t] == B or (t > 0 and w.mark[t - 1]))
    ),
    "forall t: mark[t] and g[t] -> intent = book": each(lambda w, t: w.mark[t] and w.g[t] and w.intent != BOOK),
}
MASK = torch.tensor([[1, 1, 1], [0, 1, 0], [0, 0, 0], [1, 0, 1]], dtype=torch.bool)


class Sentences:
    """Some rules and a batch, with every assignment of each row listed."""

    def __init__(self, seed, hidden, **options):
        rng = random.Random(seed)
        torch.manual_seed(seed)
        chosen = rng.sample(sorted(ABOUT_VISIBLE), 4) + rng.sample(sorted(ABOUT_HIDDEN), 3 * hidden)
        self.weights = [rng.choice([None, None, 0.7, 2.0]) for _ in chosen]
        self.tests = [(ABOUT_VISIBLE | ABOUT_HIDDEN)[text] for text in chosen]
        lines = [f"@ {weight}: {text}" if weight else text for text, weight in zip(chosen, self.weights, strict=True)]
        self.hidden = hidden
        self.rules = ln.Rules(DECLARATIONS + HIDDEN * hidden + "\n".join(lines), **options)
        shapes = {"tag": (4, 3, 3), "intent": (4, 3), "urgent": (4,)}
        self.logits = {name: torch.randn(shape, dtype=torch.float64) for name, shape in shapes.items()}
        self.logits["tag"][~MASK] = math.nan
        for tensor in self.logits.values():
            tensor.requires_grad_()
        self.given = {
            "g": torch.randint(2, (4, 3)).double().masked_fill(~MASK, math.nan),
            "vip": torch.randint(2, (4,)),
        }

    def violations(self, row, y):
        """For each setting of the hidden outputs, those of each rule."""
        tag, intent, urgent = y
        world = SimpleNamespace(tag=tag, intent=intent, urgent=urgent, vip=self.given["vip"][row].item())
        world.g = self.given["g"][row, MASK[row]].tolist()
        for world.mood, *world.mark in itertools.product(range(1 + self.hidden), repeat=1 + len(tag)):
            yield [float(test(world)) for test in self.tests]

    def energy(self, amounts):
        return sum(
            amount * (weight or math.inf) for amount, weight in zip(amounts, self.weights, strict=True) if amount
        )

    def listed(self, row):
        """The log weight of each valid (tags, intent, urgent)."""
        tags = self.logits["tag"][row, MASK[row]].log_softmax(-1)
        found = {}
        for y in itertools.product(itertools.product(range(3), repeat=len(tags)), range(3), range(2)):
            if total := sum(math.exp(-self.energy(amounts)) for amounts in self.violations(row, y)):
                log_p = self.logits["intent"][row].log_softmax(-1)[y[1]] + tags[range(len(tags)), list(y[0])].sum()
                found[y] = log_p + logsigmoid(self.logits["urgent"][row] * (2 * y[2] - 1)) + math.log(total)
        return found


def of_row(answer, row):
    return tuple(answer["tag"][row, MASK[row]].tolist()), answer["intent"][row].item(), answer["urgent"][row].item()


@pytest.mark.parametrize("seed", range(12))
def test_every_query_on_sentences(seed):
    case = Sentences(seed, hidden=seed % 2 == 1, backend=["auto", "auto", "torch"][seed % 3])
    listed = [case.listed(row) for row in range(4)]
    q = case.rules.teacher(case.logits, case.given, MASK)
    if not all(listed):
        with pytest.raises(ln.Unsatisfiable, match=f"batch item {[bool(some) for some in listed].index(False)}"):
            q.mode  # noqa: B018
        return
    scores = [torch.stack(list(some.values())) for some in listed]
    log_z = torch.stack([some.logsumexp(0) for some in scores])
    assert_close(q.log_partition, log_z)
    variables = list(case.logits.values())
    loss = case.rules.semantic_loss(case.logits, case.given, MASK)
    assert_close(torch.autograd.grad(loss, variables), torch.autograd.grad(-log_z.mean(), variables))
    mode, top, marginals, entropy, sample = q.mode, q.topk(4), q.marginals, q.entropy(), q.sample((2,))
    assert (mode["tag"][~MASK] == -100).all() and not marginals["tag"][~MASK].any()
    for row, some in enumerate(listed):
        log_q = (scores[row] - log_z[row]).detach()
        ranked = [list(some)[place] for place in log_q.argsort(descending=True)[:4]]
        assert of_row(mode, row) == ranked[0]
        for rank, y in enumerate(ranked):
            assert of_row({name: values[rank] for name, values in top.assignments.items()}, row) == y
            assert_close(top.log_probs[rank, row], some[y] - log_z[row])
        assert of_row({name: values[1] for name, values in sample.items()}, row) in some
        assert_close(entropy[row], -(log_q.exp() * log_q).sum())
        tags, intents, urgents = (torch.tensor(values).long() for values in zip(*some, strict=True))
        three = torch.eye(3, dtype=torch.float64)
        assert_close(marginals["intent"][row], log_q.exp() @ three[intents])
        assert_close(marginals["urgent"][row], log_q.exp() @ urgents.double())
        assert_close(marginals["tag"][row, MASK[row]], torch.einsum("a,atk->tk", log_q.exp(), three[tags]))
    assert_close(q.log_prob(mode), top.log_probs[0])
    assert_close(ln.ConditionalLoss(case.rules)(case.logits, mode, case.given, MASK), -top.log_probs[0].mean())
    # An output that is left out of a dict is unknown.
    chances = marginals["intent"].gather(1, mode["intent"][:, None])[:, 0]
    assert_close(q.log_prob({"intent": mode["intent"]}).exp(), chances)
    assert_close(case.rules.predict(case.logits, case.given, MASK, known={"intent": mode["intent"]}), mode)


@pytest.mark.parametrize("seed", range(6))
def test_check_and_penalties_on_sentences(seed):
    case = Sentences(seed, hidden=seed % 2 == 1)
    hard = torch.tensor(case.rules.hard)
    for _ in range(3):
        y = {"tag": torch.randint(3, (4, 3)), "intent": torch.randint(3, (4,)), "urgent": torch.randint(2, (4,))}
        found = case.rules.violations(y, case.given, MASK)
        weights = torch.tensor([weight or 1000.0 for weight in case.weights], dtype=torch.float64)
        for row in range(4):
            settings = torch.tensor(list(case.violations(row, of_row(y, row))), dtype=torch.float64)
            assert_close(found[row] @ weights, (settings @ weights).min())
            assert case.rules.check(y, case.given, MASK)[row, hard].all() == (settings[:, hard] == 0).all(1).any()
        if not case.hidden:
            sure = {name: torch.eye(3)[y[name]] * 200 for name in ("tag", "intent")} | {
                "urgent": y["urgent"] * 200 - 100.0
            }
            fuzzy = case.rules.fuzzy_loss(sure, given=case.given, mask=MASK, reduction="none", by_rule=True)
            assert_close(fuzzy, (found * torch.tensor([weight or 1 for weight in case.weights])).float())
            dl2 = case.rules.dl2_loss(sure, case.given, MASK, reduction="none", by_rule=True)
            assert torch.equal(dl2 > 1e-6, found > 0)


@pytest.mark.parametrize("seed", range(16))
def test_generated_rules_with_their_last_outputs_hidden(seed):
    sequence = seed % 2 == 1
    case = random_case(seed, sequence)
    start = max(case.text.rfind(kind) for kind in ("class ", "label "))
    length = 1 + sequence
    torch.manual_seed(seed)
    given = torch.randint(2, (length, 2)).double()
    named = {"g": given[:, 0].squeeze(), "h": given[:, 1].squeeze(), "age": 25}
    try:
        rules = ln.Rules(f"{case.text[:start]}hidden {case.text[start:]}")
    except ln.Unsatisfiable:
        assert (case.enumerate(torch.zeros(length, case.width), given.tolist(), 25)[1] == -math.inf).all()
        return
    visible = len(rules.outputs)
    logits = torch.randn(length, case.width, dtype=torch.float64)
    logits[:, rules.width :] = 0
    ys, scores = case.enumerate(logits, given.tolist(), 25)
    scores = scores + length * sum(math.log(size or 2) for size in case.sizes[visible:])
    weights = defaultdict(float)
    for y, score in zip(ys[..., :visible].flatten(1).tolist(), scores.tolist(), strict=True):
        weights[tuple(y)] += math.exp(score)
    shaped = ys[:, :, :visible].squeeze(1)[:: max(len(ys) // 20, 1)]
    fits = rules.check(
        shaped[..., 0] if rules.layout.single_class else shaped,
        {
            name: torch.as_tensor(value).expand(len(shaped), *torch.as_tensor(value).shape)
            for name, value in named.items()
        },
    )[:, rules.hard].all(1)
    assert fits.tolist() == [weights[tuple(y)] > 0 for y in shaped.flatten(1).tolist()]
    if not any(weights.values()):
        return
    q = rules.teacher(logits[:, : rules.width].squeeze(0), named)
    assert_close(q.log_partition, scores.logsumexp(0))
    assert_close(q.marginals, case.marginals(ys, scores)[:, : rules.width].squeeze(0))
    assert weights[tuple(q.mode.flatten().tolist())] == pytest.approx(max(weights.values()))


def test_predict_sums_over_the_hidden_outputs():
    # The likeliest single setting has `a` false, but `a` true has four settings.
    rules = ln.Rules("label a; hidden label h[2]; any(h) -> a")
    assert rules.predict(torch.tensor([[-1.0], [-1.5]])).tolist() == [[1], [0]]
    assert_close(rules.teacher(torch.zeros(1)).marginals, torch.tensor([0.8]))
    assert teacher_gap(rules, torch.zeros(1)).item() == pytest.approx(0.8 * math.log(1.6) + 0.2 * math.log(0.4))


def test_a_search_that_is_cut_short_warns_once_and_stays_valid(monkeypatch):
    monkeypatch.setattr(search, "MOST_LISTED", 4)
    rules = ln.Rules("label a[6]; hidden label h[6]; forall i: h[i] -> a[i]; exactly(3, a)")
    logits = torch.randn(2, 6) / 10
    with pytest.warns(ln.ApproximationWarning, match="may not be the most probable"):
        assert rules.check(rules.predict(logits)).all()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        rules.predict(logits)
    with pytest.raises(ln.Intractable, match="entropy"):
        rules.teacher(logits).entropy()


ADDITION = """
    class a[3], b[3]: 0..9; hidden class carry[4]: 0..1; given total[4]
    first: carry[0] = 0; last: carry[3] = total[3]
    column: forall i in 0..2: a[i] + b[i] + carry[i] = total[i] + 10 * carry[i + 1]
"""


@pytest.mark.filterwarnings("error")
def test_column_addition_is_the_plain_sum():
    rules = pickle.loads(pickle.dumps(ln.Rules(ADDITION)))
    plain = ln.Rules("class a[3], b[3]: 0..9; given n; a[0] + b[0] + 10 * (a[1] + b[1]) + 100 * (a[2] + b[2]) = n")
    logits = torch.randn(3, 60, dtype=torch.float64)
    sums = torch.tensor([7, 1000, 1873])
    given = {"total": sums[:, None] // 10 ** torch.arange(4) % 10}
    assert rules.outputs == plain.outputs and rules.width == 60
    assert_close(rules.semantic_loss(logits, given), plain.semantic_loss(logits, {"n": sums}))
    assert_close(rules.teacher(logits, given).entropy(), plain.teacher(logits, {"n": sums}).entropy())
    answer = rules.predict(logits, given)
    assert torch.equal(answer, plain.predict(logits, {"n": sums}))
    assert rules.check(answer, given).all() and not rules.check(answer.roll(1, 0), given).all(1).any()


def test_distillation_counts_a_row_output_once():
    rules = ln.Rules("class tag[*]: O, B; class intent: x, y; forall t: intent = x -> tag[t] = O")
    logits = {"tag": torch.randn(2, 3, 2), "intent": torch.randn(2, 2)}
    targets = {"tag": torch.tensor([[0, 1, -100], [-100] * 3]), "intent": torch.tensor([1, 0])}
    kept = targets["tag"] >= 0
    q = rules.teacher(logits, mask=kept).marginals
    entropy = torch.nn.CrossEntropyLoss(reduction="sum")
    of_targets = entropy(logits["tag"][kept], targets["tag"][kept]) + entropy(logits["intent"], targets["intent"])
    of_teacher = entropy(logits["tag"][kept], q["tag"][kept]) + entropy(logits["intent"], q["intent"])
    found = ln.DistillationLoss(rules, imitation=0.25, reduction="sum")(logits, targets)
    assert_close(found, 0.75 * of_targets + 0.25 * of_teacher)


@pytest.mark.filterwarnings("ignore::logicnet.ApproximationWarning")
def test_links_and_rules_past_the_budget():
    text = "class tag[*]: O, B; class intent: x, y; forall t: intent = x -> tag[t] = O; @ 1: forall t: tag[t] = B\n"
    logits = {"tag": torch.randn(2, 3, 2).double(), "intent": torch.randn(2, 2).double()}
    mask = torch.tensor([[False, True, True], [True, True, True]])
    exact = ln.Rules(text).teacher(logits, mask=mask)
    linked = ln.Rules(text + "link same; @ 1e-9: forall (i, j) in same: tag[i] = B -> tag[j] = B")
    groups = {"same": torch.tensor([[-1, 0, -1], [0, -1, -1]])}
    for q in (ln.Rules(text, budget=0).teacher(logits, mask=mask), linked.teacher(logits, groups, mask)):
        assert_close(q.mode, exact.mode)
        assert_close(q.marginals, exact.marginals, atol=0.05, rtol=0)
        assert_close(q.log_partition.sum(), exact.log_partition.sum(), atol=0.05, rtol=0)
        assert q.error.max() <= 0.05


def mood_case():
    rules = ln.Rules(DECLARATIONS + "hidden label mood; mood <-> urgent; forall t: mood or intent = ask -> tag[t] = O")
    mask = MASK | torch.tensor([False, False, True])
    logits = {"tag": torch.randn(4, 3, 3), "intent": torch.randn(4, 3), "urgent": torch.randn(4)}
    return rules, logits, mask


@needs_full_graph
def test_graphs():
    rules, logits, mask = mood_case()

    class Answering(torch.nn.Module):
        def forward(self, logits, mask):
            return rules.predict(logits, mask=mask), rules.teacher(logits, mask=mask).marginals

    eager = Answering()(logits, mask)
    assert_close(torch.export.export(Answering(), (logits, mask)).module()(logits, mask), eager)
    assert_close(torch.compile(Answering(), fullgraph=True, backend="eager")(logits, mask), eager)


def test_arrays():
    rules, logits, mask = mood_case()
    arrays = rules.predict({name: tensor.numpy() for name, tensor in logits.items()}, mask=mask)
    assert np.array_equal(arrays["intent"], rules.predict(logits, mask=mask)["intent"]) and rules.check(arrays).all()


def test_masked_logits_that_the_rules_force():
    rules = ln.Rules("class tag[*]: O, B; class intent: x, y; exists t: tag[t] = B; forall t: tag[t] = B -> intent = y")
    logits = {"tag": torch.tensor([[0.0, 1.0], [0.0, 0.0]]), "intent": torch.tensor([0.0, -1e9])}
    free = rules.teacher({**logits, "intent": torch.zeros(2)})
    assert_close(rules.teacher(logits).marginals, free.marginals)


MIXED = "class tag[*]: O, B; class intent: x, y; pairs: forall t: intent = x -> tag[t] = O"
SCORES = {"tag": torch.zeros(1, 2, 2), "intent": torch.zeros(1, 2)}
WITH_HIDDEN = "label a; hidden label h; h -> a"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ln.Rules(MIXED).predict(torch.zeros(1, 2, 2)), 'a dict with the keys "tag" and "intent"'),
        (lambda: ln.Rules(MIXED).predict({**SCORES, "intent": torch.zeros(3, 2)}), r"should have shape \(1, 2\)"),
        (lambda: ln.Rules(MIXED).check({"tags": [[0]]}), 'Did you mean "tag"'),
        (lambda: ln.Rules(MIXED).predict(SCORES, known={"tag": [[0, 1]], "intent": [0]}), 'satisfies "pairs" for'),
        (lambda: ln.Rules(MIXED + "; a: intent = x; b: tag[1] = B"), 'all of "pairs", "a" and "b"'),
        (lambda: ln.Rules(WITH_HIDDEN).fuzzy_loss(torch.zeros(1)), "a hidden one has none"),
        (lambda: ln.Rules(WITH_HIDDEN).teacher(torch.zeros(1), geometry="kl"), "no hidden output"),
        (lambda: ln.Rules(WITH_HIDDEN + "; number x"), "Hidden outputs need the teacher"),
        (lambda: ln.CRF(ln.Rules("class tag[*]: O, B; hidden label h[*]")), "no hidden output"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ln.RuleError, match=message):
        call()
