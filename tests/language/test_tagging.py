"""The tag schemes against regular expressions that spell each out."""

import itertools
import math
import re

import pytest
import torch
from torch.testing import assert_close

import logicnet as ln

# Lower case is one type and upper case the other.
SCHEMES = {
    "bio": ("BI", r"(o|bi*|BI*)*"),
    "bioes": ("BIES", r"(o|s|S|bi*e|BI*E)*"),
    "bilou": ("BILU", r"(o|u|U|bi*l|BI*L)*"),
    "bmes": ("BMES", r"(o|s|S|bm*e|BM*E)*"),
    "iob1": ("BI", r"(o|i[bi]*|I[BI]*)*"),
}


@pytest.mark.parametrize("scale", [1.0, 1e6])
@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_schemes_match_enumeration(scheme, backend, scale):
    prefixes, pattern = SCHEMES[scheme]
    tags = ["O", *(f"{prefix}-{kind}" for kind in ("X", "creative-work") for prefix in prefixes)]
    letters, rules = "o" + prefixes.lower() + prefixes, ln.Rules.tagging(tags, scheme, backend=backend)
    torch.manual_seed(0)
    mask = torch.cat([torch.rand(18, 4) < 0.7, torch.zeros(1, 4, dtype=torch.bool)])
    logits = (torch.randn(19, 4, len(tags), dtype=torch.float64) * scale).masked_fill(~mask[..., None], math.nan)
    q = rules.teacher(logits, mask=mask)
    log_z, marginals, mode = q.log_partition, q.marginals, q.mode
    for row, kept in enumerate(mask):
        length = int(kept.sum())
        every = list(itertools.product(range(len(tags)), repeat=length))
        valid = torch.tensor([bool(re.fullmatch(pattern, "".join(letters[i] for i in y))) for y in every])
        ys = torch.tensor(every, dtype=torch.long).reshape(len(every), length)
        assert torch.equal(rules.check(ys).all(-1), valid)
        scores = logits[row, kept].log_softmax(-1)[torch.arange(length), ys[valid]].sum(-1)
        chosen = (ys[valid, :, None] == torch.arange(len(tags))).double()
        assert_close(log_z[row], scores.logsumexp(0), atol=1e-9, rtol=1e-9)
        assert_close(marginals[row, kept], torch.einsum("a,atk->tk", scores.softmax(0), chosen), atol=1e-9, rtol=0)
        assert torch.equal(mode[row, kept], ys[valid][scores.argmax()]) and (mode[row, ~kept] == -100).all()


def test_worked_values():
    rules, logits = ln.Rules.tagging({0: "O", 1: "B-X", 2: "I-X"}), torch.tensor([[[2.0, 1, 0], [0, 1, 3]]])
    assert rules.predict(logits).tolist() == [[1, 2]]
    assert rules.semantic_loss(logits).item() == pytest.approx(1.0537, abs=1e-4)
    expected = torch.tensor([[[0.2981, 0.7019, 0], [0.1096, 0.2981, 0.5923]]])
    assert_close(rules.teacher(logits).marginals, expected, atol=1e-4, rtol=0)
    assert rules.predict(logits, known=torch.tensor([[0, -100]])).tolist() == [[0, 1]]
    logits, mask = torch.tensor([[[9.0, 0, 0], [0, 1, 3]]]), torch.tensor([[False, True]])
    assert rules.predict(logits, mask=mask).tolist() == [[-100, 1]]
    assert rules.semantic_loss(logits, mask=mask).item() == pytest.approx(1.8566, abs=1e-4)


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("shape", [(2, 0), (0, 3)])
def test_no_positions_or_no_rows(shape, backend):
    rules = ln.Rules.tagging(["O", "B", "I"], backend=backend)
    logits = torch.zeros(*shape, 3, requires_grad=True)
    q = rules.teacher(logits)
    assert q.log_partition.tolist() == q.entropy().tolist() == [0] * shape[0]
    assert q.mode.shape == q.sample().shape == q.topk(2).assignments.shape[1:] == shape
    assert q.marginals.shape == logits.shape and rules.check(q.mode).all()
    ln.ConditionalLoss(rules)(logits, q.mode).backward()


def test_samples_are_checked_with_the_mask_and_givens_of_their_batch():
    rules, given = ln.Rules("label a[*]\ngiven g[*]\nforall t: g[t] -> a[t]"), {"g": [[1, 0, 1], [0, 1, 1]]}
    mask = torch.tensor([[1, 0, 1], [0, 1, 1]])
    samples = rules.teacher(torch.zeros(2, 3, 1), given, mask).sample((5,))
    assert rules.check(samples, given, mask).all() and not rules.check(samples * 0, given, mask).any()


def test_a_long_sequence_keeps_its_precision():
    rules, logits = ln.Rules.tagging(["O", "B", "I"]), torch.randn(2, 20_000, 3) * 3
    narrow, wide = rules.teacher(logits), rules.teacher(logits.double())
    assert_close(narrow.log_partition.double(), wide.log_partition, rtol=1e-5, atol=0)
    assert_close(narrow.marginals.double(), wide.marginals, rtol=0, atol=1e-4)


def test_bad_input_is_named():
    with pytest.raises(ln.RuleError, match='"E-X" is outside the bio scheme'):
        ln.Rules.tagging(["O", "E-X"])
    with pytest.raises(ln.RuleError, match=r"shape \(2, 5\).*got \(2, 4\)"):
        ln.Rules.tagging(["O", "B", "I"]).predict(torch.zeros(2, 5, 3), mask=torch.ones(2, 4))
    with pytest.raises(ln.Unsatisfiable, match='"two" for batch item 1, with its length of 1'):
        ln.Rules("label a[*]\ntwo: at_least(2, a)").predict(torch.zeros(2, 2, 1), mask=[[1, 1], [0, 1]])
