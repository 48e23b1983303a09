"""`CRF` against enumeration, by its kernel and by its circuit."""

import copy
import itertools
import math
import pickle

import numpy as np
import pytest
import torch
from standin_device import device, standin  # noqa: F401
from test_devices import DeviceOperators

import logicnet as ln
from logicnet.crf.launch import ChainCall

TAGS = ["O", "B-X", "I-X"]
HEAD = "class tag[*]: 0..2\ngiven g[*], h[*], k[*], flag\n"
# Hard and soft rules, givens of each kind, counts, offsets on both sides, and facts about the whole sequence.
TEXTS = {
    "no rules": "",
    "scheme": "forall t: tag[t] = 2 -> tag[t-1] in {1, 2}",
    "each once": "forall v in 1..2: at_most(1, tag[t] = v and not tag[t-1] = v for t)",
    "soft": "a @ 1.5: forall t: g[t] -> tag[t] != 0\nb @ 0.7: tag[0] = 1\nc @ 2: at_least(2, tag[t] = 2 for t)",
    "hard givens": "forall t: h[t] -> tag[t] != 1 or tag[t+1] = 2\nflag -> at_most(1, tag[t] = 0 for t)",
    "counted givens": "at_most(1, h[t] and tag[t] = 1 for t)\n@ 1: exactly(1, k[t-1] and tag[t] != 0 for t)",
    "soft conditions": "@ 1: forall t: t > 0 -> tag[t] = 1\n@ 2: forall t: h[t] + k[t] > 1 -> tag[t] = 0",
    "whole": "forall t: (exists s: tag[s] = 2) -> tag[t] != 0\n@ 1: forall t: tag[t] = tag[t-2]",
    "givens alone": "@ 1: forall t: g[t]\n@ 2: flag",
}
MASK = torch.tensor([[1, 1, 1, 1], [0, 1, 0, 1], [1, 1, 1, 0], [0, 0, 1, 0], [0, 0, 0, 0]]).bool()


def made(rules, seed=0):
    torch.manual_seed(seed)
    crf = ln.CRF(rules).double()
    for scores in crf.parameters():
        scores.data.normal_()
    return crf


def drawn_givens(rows, length):
    yes_or_no = {name: torch.randint(2, (rows, length)) for name in "hk"}
    return {"g": torch.rand(rows, length).double(), **yes_or_no, "flag": torch.randint(2, (rows,))}


def enumerated(crf, logits, given=None):
    """Every sequence for one row's logits [length, tags], and its score. The rules are read with no circuit."""
    length, tags = logits.shape
    ys = torch.tensor(list(itertools.product(range(tags), repeat=length)), dtype=torch.long).view(tags**length, length)
    scores = logits[torch.arange(length), ys].sum(1) + crf.transitions[ys[:, :-1], ys[:, 1:]].sum(1)
    scores = scores + crf.start_transitions[ys[:, :1]].sum(1) + crf.end_transitions[ys[:, -1:]].sum(1)
    given = {name: value.expand(len(ys), *value.shape) for name, value in (given or {}).items()}
    violations = crf.rules.violations(ys, given, torch.ones_like(ys).bool()).double()
    for rule, amounts in zip(crf.rules.document.rules, violations.T, strict=True):
        scores = scores.masked_fill(amounts > 0, -math.inf) if rule.weight is None else scores - rule.weight * amounts
    return ys, scores


def row_of(given, row):
    return {name: value[row][MASK[row]] if value.ndim == 2 else value[row] for name, value in given.items()}


def gradients(loss, crf, logits):
    return torch.autograd.grad(loss, [logits, *crf.parameters()], retain_graph=True)


def close(found, expected, tolerance=1e-6):
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)


@pytest.fixture
def kernel_only(monkeypatch):
    """Fails if the loss or `predict` falls back on the circuit."""

    def checked(method):
        def run(*arguments):
            result = method(*arguments)
            assert result is not None
            return result

        return run

    for name in "loss", "best_paths":
        monkeypatch.setattr(ChainCall, name, checked(getattr(ChainCall, name)))


@pytest.mark.parametrize("unknown", [False, True])
@pytest.mark.parametrize("name", TEXTS)
def test_every_query_agrees_with_enumeration(name, unknown, kernel_only):
    crf = made(ln.Rules(HEAD + TEXTS[name]))
    given = drawn_givens(*MASK.shape)
    logits = torch.randn(*MASK.shape, 3).double().masked_fill(~MASK[..., None], math.nan).requires_grad_()
    q = crf.teacher(logits, MASK, given=given)
    targets = q.sample()
    if unknown:
        targets[0, 1] = targets[2, 0] = -100
    best = crf.predict(logits, MASK, given=given)
    assert torch.equal(best, q.mode) and (best[~MASK] == -100).all()
    top = q.topk(2)
    expected = []
    for row, kept in enumerate(MASK):
        ys, scores = enumerated(crf, logits[row, kept], row_of(given, row))
        log_q = scores.log_softmax(0)
        agrees = ((ys == targets[row, kept]) | (targets[row, kept] < 0)).all(1)
        expected.append(-log_q[agrees].logsumexp(0))
        assert torch.equal(best[row, kept], ys[scores.argmax()])
        close(q.log_partition[row], scores.logsumexp(0) - logits[row, kept].logsumexp(1).sum())
        close(q.marginals[row, kept], torch.einsum("a,atk->tk", log_q.exp(), torch.eye(3).double()[ys]))
        close(q.entropy()[row], torch.special.entr(log_q.exp()).sum())
        close(top.log_probs[: len(ys), row], log_q.sort(descending=True).values[:2])
    expected = torch.stack(expected)
    row_weights = torch.randn(len(MASK)).double()
    for found in crf(logits, targets, MASK, "none", given=given), -q.log_prob(targets):
        close(found, expected)
        close(gradients(found @ row_weights, crf, logits), gradients(expected @ row_weights, crf, logits))
    for reduction, count in ("sum", 1), ("mean", len(MASK)), ("token_mean", (targets >= 0).sum()):
        loss = crf(logits, targets, MASK, reduction, given=given)
        close(loss, expected.sum() / count)
        for factor in 3, 1:
            close(gradients(factor * loss, crf, logits), gradients(factor * expected.sum() / count, crf, logits))


@pytest.mark.parametrize("threads", [1, 2])
def test_the_kernel_agrees_with_the_circuit_on_long_batches(threads, kernel_only):
    tags = ["O", *(f"{prefix}-{kind}" for kind in "abcd" for prefix in "BI")]
    once = "".join(f'\nat_most(1, tag[t] = "B-{kind}" for t)' for kind in "abc")
    crf = made(ln.Rules(f"{ln.Rules.tagging(tags)}{once}"))
    crf.transitions.data[1, 3] = -1e4
    crf.end_transitions.data[5] = -math.inf
    logits = (3 * torch.randn(5, 7, 150, 9)).double()
    logits[..., ::3, 7] = -math.inf
    logits.requires_grad_()
    mask = torch.rand(5, 7, 150) < torch.rand(5, 7, 1)
    q = crf.teacher(logits, mask)
    targets = q.sample()
    targets[0, :, ::5] = -100  # the other blocks of rows have whole targets
    torch.set_num_threads(threads)
    try:
        loss = crf(logits, targets, mask)
        best = crf.predict(logits, mask)
    finally:
        torch.set_num_threads(1)
    expected = -q.log_prob(targets).mean()
    close(loss, expected)
    close(gradients(loss, crf, logits), gradients(expected, crf, logits))
    assert torch.equal(best, q.mode) and crf.rules.check(best, mask=mask).all()


def test_many_conditions_on_one_tag_stay_small():
    rules = ln.Rules("class tag[*]: 0..29\ngiven seen[*, 30]\n@ 1: forall t, v in 0..29: seen[t, v] > 2 -> tag[t] = v")
    crf = made(rules)
    assert len(crf.trellis.source) == 31 * 30
    for scores in crf.parameters():
        scores.data.zero_()
    logits, given = torch.randn(2, 3, 30).double(), {"seen": torch.randint(5, (2, 3, 30))}
    targets = rules.predict(logits, given)
    assert torch.equal(crf.predict(logits, given=given), targets)
    close(crf(logits, targets, given=given), ln.ConditionalLoss(rules)(logits, targets, given))


def test_a_path_that_underflows_and_then_wins_is_not_lost():
    crf = made(2)
    crf.transitions.data = torch.tensor([[0, -1e3], [-1e3, 0]]).double()
    logits = torch.tensor([[100.0, 0]] * 20 + [[0, 100]] * 30 + [[100, 0]] * 20).double()[None]
    targets = torch.zeros(1, 70, dtype=torch.long)
    assert crf.predict(logits)[0].tolist() == [0] * 20 + [1] * 30 + [0] * 20
    close(crf(logits, targets), torch.tensor(1000.0).double())


@pytest.mark.parametrize("low", [-1e4, -1e9, torch.finfo(torch.float32).min, -math.inf])
@pytest.mark.parametrize("where", ["logits", "transitions", "both", "favoured"])
def test_masks_that_the_rules_force_leave_the_other_scores_whole(low, where):
    crf = made(ln.Rules("class tag[*]: 0..2\ntag[1] = 2\ntag[0] != 2")).float()
    logits = torch.randn(1, 4, 3)
    plain, plain_logits = copy.deepcopy(crf), logits.clone().requires_grad_()
    if where in ("logits", "both"):
        logits[0, 1, 2] = low
    if where in ("transitions", "both"):
        crf.start_transitions.data[:2] = low
        plain.start_transitions.data[:2] = 0
    if where == "favoured":
        crf.start_transitions.data[2] = -low
    logits.requires_grad_()
    targets = torch.tensor([[1, 2, 0, 1]])
    loss, expected = crf(logits, targets), plain(plain_logits, targets)
    close(loss, expected, 1e-4)
    close(gradients(loss, crf, logits)[::3], gradients(expected, plain, plain_logits)[::3], 1e-4)
    assert torch.equal(crf.predict(logits), plain.predict(plain_logits))
    close(crf.teacher(logits).marginals, plain.teacher(plain_logits).marginals, 1e-4)
    close(crf.teacher(logits).entropy(), plain.teacher(plain_logits).entropy(), 1e-4)


def test_a_target_that_takes_a_masked_transition_pays_its_true_size():
    crf = made(2)
    crf.transitions.data[0, 1] = -1e9
    logits = torch.randn(1, 3, 2).double().requires_grad_()
    expected = -enumerated(crf, logits[0])[1].log_softmax(0)[0b011]
    loss = crf(logits, [[0, 1, 1]])
    close(loss, expected)
    close(gradients(loss, crf, logits), gradients(expected, crf, logits))
    close(-crf.teacher(logits).log_prob([[0, 1, 1]])[0], expected)
    close(crf.teacher(logits).conditional_loss([[0, 1, 1]], "sum"), expected)


def test_higher_derivatives_rule_weights_and_the_torch_back_end():
    text = HEAD + TEXTS["soft"]
    crf = made(ln.Rules(text))
    given = drawn_givens(1, 3)
    logits = torch.randn(1, 3, 3).double().requires_grad_()
    targets = torch.tensor([[1, 2, 0]])

    def curvature(loss):
        first = torch.autograd.grad(loss, [logits, crf.transitions], create_graph=True)
        return gradients(sum(piece.square().sum() for piece in first), crf, logits)

    expected = -enumerated(crf, logits[0], {name: value[0] for name, value in given.items()})[1].log_softmax(0)[15]
    close(curvature(crf(logits, targets, given=given)), curvature(expected))
    close(made(ln.Rules(text, backend="torch"))(logits, targets, given=given), expected)
    weight = torch.tensor(0.4).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda w: crf(logits, targets, given=given, weights={"a": w}, strength=2), [weight])


def test_targets_with_no_mask_lose_their_unknown_positions():
    crf = made(ln.Rules.tagging(TAGS))
    logits = torch.randn(1, 4, 3).double()
    close(crf(logits, [[-100, 1, -100, 2]]), crf(logits[:, 1::2], [[1, 2]]))
    assert crf.predict(logits, known=[[-100, 0, -100, 2]])[0, 1:].tolist() == [0, 1, 2]


def test_arrays_in_give_arrays_out():
    crf = made(ln.Rules.tagging(TAGS))
    logits = torch.randn(*MASK.shape, 3)
    found = crf.predict(logits.numpy(), MASK.numpy())
    assert isinstance(found, np.ndarray) and found.tolist() == crf.predict(logits, MASK).tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"h": torch.full((5, 4), 0.5)}, '"h"'), ({"flag": torch.zeros(3)}, '"flag"'), ({"flags": 1}, '"flags"')],
)
def test_bad_givens_are_refused(change, message):
    crf = made(ln.Rules(HEAD + TEXTS["hard givens"]))
    with pytest.raises(ln.RuleError, match=message):
        crf.predict(torch.zeros(5, 4, 3), given=drawn_givens(5, 4) | change)


@pytest.mark.parametrize("shape", [(0, 4), (2, 0), (4,)])
@pytest.mark.parametrize("tags", [1, 3])
def test_empty_and_unbatched_input(shape, tags):
    crf = made(tags)
    logits = torch.randn(*shape, tags).double().requires_grad_()
    best = crf.predict(logits)
    assert best.shape == shape and torch.equal(best, crf.teacher(logits).mode)
    loss = crf(logits, best, reduction="none")
    close(loss, -crf.teacher(logits).log_prob(best))
    assert all(piece.isfinite().all() for piece in gradients(crf(logits, best), crf, logits))


def test_state_dicts_copies_and_pickles():
    crf = ln.CRF(ln.Rules.tagging(TAGS))
    state = {"start_transitions": torch.zeros(3), "end_transitions": torch.zeros(3), "transitions": torch.zeros(3, 3)}
    state["transitions"][1, 0] = 5  # from B-X to O
    crf.load_state_dict(state, strict=True)
    for same in crf, copy.deepcopy(crf), pickle.loads(pickle.dumps(crf)):
        assert same.predict(torch.zeros(1, 2, 3)).tolist() == [[1, 0]]


def test_devices_and_half_precision(device):  # noqa: F811
    crf = made(ln.Rules(HEAD + TEXTS["hard givens"])).float()
    given = drawn_givens(*MASK.shape)
    logits = torch.randn(*MASK.shape, 3).bfloat16().float().requires_grad_()
    targets = crf.predict(logits, MASK, given=given)
    expected = crf(logits, targets, MASK, given=given)
    with torch.autocast("cpu", torch.bfloat16):
        close(crf(logits.bfloat16(), targets, MASK, given=given), expected)
    assert copy.deepcopy(crf).bfloat16()(logits.bfloat16(), targets, MASK, given=given).dtype == torch.bfloat16

    moved = copy.deepcopy(crf).to(device)
    there = logits.detach().to(device).requires_grad_()
    with DeviceOperators() as operators:
        loss = moved(there, targets.to(device), MASK.to(device), given=given)
        best = moved.predict(there, MASK.to(device), given=given)
        marginals = moved.teacher(there, MASK.to(device), given=given).marginals
    assert 0 < len(operators.seen) <= 50
    assert loss.device == best.device == marginals.device == there.device
    assert torch.equal(best.cpu(), targets)
    close(marginals.cpu(), crf.teacher(logits, MASK, given=given).marginals, 1e-5)
    close([piece.cpu() for piece in gradients(loss, moved, there)], gradients(expected, crf, logits), 1e-5)


def test_mistakes_name_their_cause():
    for rules, message in [
        (0, "number of tags"),
        ("class tag[*]: a, b", "takes Rules"),
        (ln.Rules("class tag: a, b"), "only output is a class along a sequence"),
        (ln.Rules("class tag[*]: a, b\nlabel x[*]"), "only output is a class along a sequence"),
        (ln.Rules("class c[*]: a, b\nlink l\nsame @ 1: forall (i, j) in l: c[i] = c[j]"), '"same", about a link'),
    ]:
        with pytest.raises(ln.RuleError, match=message):
            ln.CRF(rules)
    with pytest.raises(ln.Intractable, match="past the budget"):
        ln.CRF(ln.Rules("class tag[*]: 0..99", budget=1000))
    crf = ln.CRF(ln.Rules.tagging(TAGS))
    logits = torch.zeros(2, 2, 3)
    with pytest.raises(ln.Unsatisfiable, match="batch item 1"):
        crf(logits, [[1, 2], [0, 2]])
    with pytest.raises(ln.Unsatisfiable, match="length of 2"):
        ln.CRF(ln.Rules("class tag[*]: 0..2\nat_least(3, tag[t] = 1 for t)")).predict(logits)
    with pytest.raises(ln.RuleError, match="reduction"):
        crf(logits, [[1, 2], [0, 0]], reduction="total")
    logits[1, 0, 0] = math.nan
    assert crf(logits, [[1, 2], [1, 2]], reduction="none").isnan().tolist() == [False, True]
    with pytest.raises(ln.RuleError, match="batch item 1 hold NaN"):
        crf.predict(logits)
    crf.transitions.data[0, 0] = math.nan
    assert crf(logits[:1], [[1, 2]]).isnan()
    with pytest.raises(ln.RuleError, match="transitions hold NaN"):
        crf.predict(logits[:1])
