"""Tagging against pytorch-crf and a hand-written forward recursion, on one thread.

python benchmarks/sequences.py        # BIO rules with no learned transitions, at batch 128
python benchmarks/sequences.py --crf  # ln.CRF, with and without BIO rules, at batch 32
"""

import argparse
from functools import partial

import torch
from timing import milliseconds
from torch import Tensor
from torchcrf import CRF

import logicnet as ln

FORBIDDEN = -1e4


def tags_of(count: int) -> list[str]:
    return ["O", *(f"{prefix}-{kind}" for kind in range(count // 2) for prefix in "BI")]


def allowed_pairs(tags: list[str]) -> Tensor:
    """1 where BIO lets the column's tag follow the row's."""
    return torch.tensor([[b[0] != "I" or a[1:] == b[1:] for b in tags] for a in tags]).float()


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
    allowed = allowed_pairs(tags)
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


def compare_learned(length: int, count: int, bio: bool) -> None:
    """Both start from one state dict, and must agree before they are timed. Rows have from half to all the length."""
    tags = tags_of(count)
    peer = CRF(count, batch_first=True)
    ours = ln.CRF(ln.Rules.tagging(tags) if bio else count)
    ours.load_state_dict(peer.state_dict())
    if bio:
        penalties = FORBIDDEN * (1 - allowed_pairs(tags))
        peer.transitions.data += penalties
        peer.start_transitions.data += penalties[0]
    logits = torch.randn(32, length, count, requires_grad=True)
    mask = torch.arange(length) < torch.randint(length // 2, length + 1, (32, 1))
    targets = ours.predict(torch.randn_like(logits))

    def trained(crf: torch.nn.Module, sign: int) -> list[Tensor]:
        loss = crf(logits, targets, mask, reduction="mean")
        return [sign * loss, *torch.autograd.grad(loss, [logits, *crf.parameters()], torch.tensor(float(sign)))]

    torch.testing.assert_close(trained(ours, 1), trained(peer, -1), rtol=1e-3, atol=1e-3)
    scores = logits.detach()
    found = [row[kept].tolist() for row, kept in zip(ours.predict(scores, mask), mask, strict=True)]
    assert found == peer.decode(scores, mask)
    jobs = {
        "training": (partial(trained, ours, 1), partial(trained, peer, -1)),
        "decoding": (partial(ours.predict, scores, mask), partial(peer.decode, scores, mask)),
        "one row": (partial(ours.predict, scores[:1]), partial(peer.decode, scores[:1], torch.ones_like(mask[:1]))),
    }
    cells = []
    for job, (our_call, peer_call) in jobs.items():
        with torch.set_grad_enabled(job == "training"):
            ms = milliseconds({"ours": our_call, "peer": peer_call})
        cells.append(f"{job} {ms['ours']:.3f} ms against {ms['peer']:.2f}: {ms['peer'] / ms['ours']:.1f}x")
    print(f"{length} x {count}, {'BIO' if bio else 'no rules'}: {'; '.join(cells)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crf", action="store_true", help="Time ln.CRF.")
    parser.add_argument("--length", type=int, default=40, help="Of the rows that --crf times.")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if options.crf:
        for count in 9, 37, 73:
            compare_learned(options.length, count, bio=False)
            compare_learned(options.length, count, bio=True)
        return
    compare(40, 9)
    compare(512, 37)
    rules = ln.Rules.tagging(tags_of(9))
    inputs = {f"length {n}": torch.randn(128, n, 9, requires_grad=True) for n in (400, 4000)}
    print(milliseconds({name: partial(backward, rules.semantic_loss, x) for name, x in inputs.items()}))


if __name__ == "__main__":
    main()
