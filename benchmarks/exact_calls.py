"""The calls that users make, with targets, givens, masks and soft rules, each beside the same job written by hand."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

import logicnet as ln

LOANS = """label approve, review, fraud
given income, verified, flagged
fraud -> not approve
flagged -> review
rich @ 2: income > 50 and verified -> approve
doubt @ 1: not verified -> review"""


@dataclass
class Call:
    """`ours` and `by_hand` give the same tensor from the logits. If that is a loss, its backward pass is timed too."""

    job: str
    name: str
    logits: Tensor
    ours: Callable[[Tensor], Tensor]
    by_hand: Callable[[Tensor], Tensor]


def loans(batch: int) -> Iterator[Call]:
    """Three labels, three givens, two hard rules and two soft ones. By hand, the six valid outputs are listed."""
    rules = ln.Rules(LOANS)
    given = {"income": torch.rand(batch) * 100, "verified": torch.rand(batch), "flagged": torch.rand(batch) < 0.3}
    x = torch.randn(batch, 3)
    y = rules.predict(torch.randn(batch, 3), given)
    answers = torch.tensor([state for state in itertools.product((0, 1), repeat=3) if not (state[0] and state[2])])
    states = answers.float()
    place = torch.zeros(8, dtype=torch.long)
    bits = torch.tensor([4, 2, 1])
    place[answers @ bits] = torch.arange(len(answers))
    refused = 1 - states[:, 0]
    unreviewed = 1 - states[:, 1]
    is_unreviewed = unreviewed.bool()

    def scores(x: Tensor) -> Tensor:
        verified = given["verified"][:, None]
        energy = 2 * (given["income"][:, None] > 50) * verified * refused + (1 - verified) * unreviewed
        return (x @ states.T - energy).masked_fill(given["flagged"][:, None] & is_unreviewed, -inf)

    def distilled(x: Tensor) -> Tensor:
        with torch.no_grad():
            mixture = (scores(x).softmax(1) @ states + y) / 2
        return binary_cross_entropy_with_logits(x, mixture, reduction="sum") / batch

    conditional = ln.ConditionalLoss(rules)
    distillation = ln.DistillationLoss(rules, imitation=0.5)
    job = "3 givens, 2 soft rules"
    yield Call(
        job,
        "ConditionalLoss",
        x,
        lambda x: conditional(x, y, given),
        lambda x: cross_entropy(scores(x), place[y @ bits]),
    )
    yield Call(job, "DistillationLoss", x, lambda x: distillation(x, y, given), distilled)
    yield Call(job, "predict", x, lambda x: rules.predict(x, given), lambda x: answers[scores(x).argmax(1)])


def candidates(batch: int, values: int = 50_000) -> Iterator[Call]:
    """One large class, and a given that says which values each row may take."""
    rules = ln.Rules(f"class c: 0..{values - 1}\ngiven ok[{values}]\nforall v in 0..{values - 1}: c = v -> ok[v]")
    ok = torch.rand(batch, values) < 0.5
    y = ok.int().argmax(1)
    conditional = ln.ConditionalLoss(rules)
    yield Call(
        f"{values:,} values under a mask",
        "ConditionalLoss",
        torch.randn(batch, values),
        lambda x: conditional(x, y, {"ok": ok}),
        lambda x: cross_entropy(x.masked_fill(~ok, -inf), y),
    )


def tags(batch: int, length: int = 40) -> Iterator[Call]:
    """BIO with padding, and a soft rule about a given for each word. By hand, it is the forward algorithm."""
    names = ["O", *(f"{mark}-{kind}" for kind in "ABCD" for mark in "BI")]
    rules = ln.Rules(f"{ln.Rules.tagging(names)}\ngiven listed[*]\n@ 2: forall t: listed[t] -> tag[t] != O")
    listed = torch.rand(batch, length) < 0.2
    mask = torch.arange(length) < torch.randint(length // 2, length + 1, (batch, 1))
    y = rules.predict(torch.randn(batch, length, len(names)), {"listed": listed}, mask)
    moves = torch.tensor([[0 if new[0] != "I" or old[1:] == new[1:] else -1e4 for new in names] for old in names])
    is_outside = torch.eye(len(names))[0]

    def forward_algorithm(x: Tensor) -> Tensor:
        scores = x - 2 * listed[..., None] * is_outside
        total = scores[:, 0] + moves[0]
        for position in range(1, length):
            following = (total[:, :, None] + moves).logsumexp(1) + scores[:, position]
            total = torch.where(mask[:, position, None], following, total)
        gold = (scores.gather(2, y.clamp(min=0)[..., None])[..., 0] * mask).sum(1)
        return (total.logsumexp(1) - gold).mean()

    conditional = ln.ConditionalLoss(rules)
    yield Call(
        f"BIO, {length} x {len(names)}, masked, with a given",
        "ConditionalLoss",
        torch.randn(batch, length, len(names)),
        lambda x: conditional(x, y, {"listed": listed}, mask),
        forward_algorithm,
    )


def calls() -> Iterator[Call]:
    for make, batches in ((loans, (1, 64, 1024)), (tags, (1, 64)), (candidates, (1, 64))):
        for batch in batches:
            yield from make(batch)
