"""BIO tagging against pytorch-crf and a hand-written forward recursion. Batch 128, one thread each.

python benchmarks/sequences.py
"""

from functools import partial

import torch
from timing import milliseconds
from torch import Tensor
from torchcrf import CRF

import logicnet as ln

FORBIDDEN = -1e4


def tags_of(count: int) -> list[str]:
    return ["O", *(f"{prefix}-{kind}" for kind in range(count // 2) for prefix in "BI")]


def by_hand(logits: Tensor, allowed: Tensor) -> Tensor:
    """The scaled forward algorithm: one matrix product a position."""
    state, total = allowed.new_zeros(len(logits), len(allowed)), 0
    state[:, 0] = 1
    for step in logits.softmax(-1).unbind(1):
        state = (state @ allowed) * step
        mass = state.sum(1, keepdim=True)
        state, total = state / mass, total + mass.log()
    return -total.mean()


def backward(loss, logits: Tensor) -> None:
    logits.grad = None
    loss(logits).backward()


def compare(length: int, count: int) -> None:
    tags = tags_of(count)
    rules, crf = ln.Rules.tagging(tags), CRF(count, batch_first=True).requires_grad_(False)
    allowed = torch.tensor([[b[0] != "I" or a[1:] == b[1:] for b in tags] for a in tags]).float()
    crf.transitions.copy_(FORBIDDEN * (1 - allowed))
    crf.start_transitions.copy_(crf.transitions[0])
    crf.end_transitions.zero_()
    x = torch.randn(128, length, count, requires_grad=True)
    y, conditional = rules.predict(x), ln.ConditionalLoss(rules)
    losses = {
        "semantic": rules.semantic_loss,
        "hand": partial(by_hand, allowed=allowed),
        "conditional": lambda x: conditional(x, y),
        "crf": lambda x: -crf(x, y, reduction="mean"),
    }
    torch.testing.assert_close(losses["semantic"](x), losses["hand"](x), rtol=1e-4, atol=0)
    torch.testing.assert_close(losses["conditional"](x), losses["crf"](x), rtol=1e-3, atol=0)
    assert y[:4].tolist() == crf.decode(x[:4].detach())
    calls = {name: partial(backward, loss, x) for name, loss in losses.items()}
    calls |= {"predict": partial(rules.predict, x.detach()), "decode": partial(crf.decode, x.detach())}
    ms = milliseconds(calls, rounds=3)
    for ours, peer in (("conditional", "crf"), ("semantic", "crf"), ("semantic", "hand"), ("predict", "decode")):
        print(f"{length} x {count}: {ours} {ms[ours]:.2f} ms, {peer} {ms[peer]:.1f} ms: {ms[peer] / ms[ours]:.1f}x")


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    compare(40, 9)
    compare(512, 37)
    rules = ln.Rules.tagging(tags_of(9))
    inputs = {f"length {n}": torch.randn(128, n, 9, requires_grad=True) for n in (400, 4000)}
    print(milliseconds({name: partial(backward, rules.semantic_loss, x) for name, x in inputs.items()}))


if __name__ == "__main__":
    main()
