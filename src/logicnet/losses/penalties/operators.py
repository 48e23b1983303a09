"""What each kind of term computes. Operands are [operands, terms, rows, time]; a single one drops the first axis."""

from dataclasses import dataclass
from math import inf
from typing import Any

import torch
from torch import Tensor

from logicnet.evaluation.comparisons import Tolerance
from logicnet.evaluation.evaluator import Facts

LARGEST = 1e18  # of a DL2 product, so that its square is finite in float32
UNARY = frozenset(["relu", "excess", "cap", "abs", "step", "-log", "moved", "over_time"])
# Operators of any arity, and an operand that changes nothing; None repeats the first.
PADDING = {"product": 1.0, "joint": 1.0, "either": 0.0, "norm": 0.0, "min": None}


@dataclass(frozen=True, slots=True)
class Setting:
    """What a call adds to the rules. `facts` is None where there is no sequence, given or link."""

    facts: Facts | None
    tolerance: Tolerance
    margin: float = 1.0
    inset: float = 0.0  # how far inside each inequality a search aims


def apply(op: str, data: Any, x: Tensor, setting: Setting) -> Tensor:
    match op:
        case "relu":
            return x.relu()
        case "excess":
            return torch.threshold(x, setting.tolerance.absolute, 0)
        case "product" | "joint" | "either" | "min":
            return _combined(op, x)
        case "cap":
            return x.clamp(max=1)
        case "abs":
            return x.abs()
        case "step":
            return torch.where(x.isnan(), x, x > 0).detach()
        case "-log":
            return 0 - x.clamp(min=1e-300 if x.dtype == torch.float64 else 1e-37).log()
        case "norm":
            return torch.linalg.vector_norm(x, dim=0)
        case "/":
            # The comparison around a division by zero is switched off, but its gradient must still be finite.
            return x[0] / x[1].masked_fill(x[1] == 0, 1)
        case "holds":
            return setting.tolerance.holds(data[0], x[0], x[1], data[1]).to(x.dtype)
        case "miss":
            return _miss(x[0], x[1], setting, *data)
        case "ranked" | "cheapest":
            return _selected(op, x, setting, *data)
        case "tally":
            return _tally(x, setting, *data)
    assert setting.facts is not None
    if op == "moved":
        return setting.facts.moved(x, *data)
    return _over_time(x, setting.facts.alive, *data).expand_as(x)


def _combined(op: str, x: Tensor) -> Tensor:
    if op == "min":
        return torch.minimum(*x.unbind()) if len(x) == 2 else x.amin(0)
    if op == "either":  # 1 - the product of (1 - x), accurate where every x is tiny
        return -(-x.clamp(max=1 - torch.finfo(x.dtype).eps)).log1p().sum(0).expm1()
    # A "joint" product is zero only where a factor is, and finite, whatever underflows or overflows.
    floor = (x != 0).all(0).to(x.dtype) * 1e-30 if op == "joint" else None
    while True:  # halving costs less than `prod`, whose backward pass looks for zeros
        x = torch.cat([x, torch.ones_like(x[:1])]) if len(x) % 2 else x
        x, last = torch.mul(*(x if len(x) == 2 else x.unflatten(0, (2, -1))).unbind()), len(x) == 2
        x = x if floor is None else x.clamp(max=LARGEST)
        if last:
            return x if floor is None else x + floor


def _over_time(x: Tensor, alive: Tensor, op: str, empty: float) -> Tensor:
    length = alive.sum(-1, keepdim=True)
    x = torch.where(alive, x, {"product": 1, "joint": 1, "min": inf}.get(op, 0))
    if op in ("total", "mean"):
        found = x.sum(-1, keepdim=True) / (length.clamp(min=1) if op == "mean" else 1)
    else:
        found = _combined(op, x.movedim(-1, 0))[..., None]
    return torch.where(length > 0, found, empty)


def _miss(gap: Tensor, size: Tensor, setting: Setting, mark: str, bare: bool) -> Tensor:
    """DL2's loss for `gap mark 0`. Where a strict comparison is tied it is the margin, with a slope that parts it."""
    if setting.inset and mark in ("<", "<="):
        return (gap + setting.inset).relu()
    amount = gap.abs() if mark == "=" else gap
    if mark in ("<", "!="):
        amount = torch.where(setting.tolerance.tied(gap, size, bare), gap - gap.detach() + setting.margin, gap)
    return torch.where(setting.tolerance.holds(mark, gap, size, bare), 0, amount)


def _spread(x: Tensor, setting: Setting, weights: tuple[int, ...], timed: tuple[bool, ...], steps: bool) -> Any:
    """A count's operands and their weights. A `timed` operand becomes one for each position, weightless when masked."""
    sizes = x.new_tensor(weights).view(-1, 1, 1, 1)
    if not any(timed):
        return x, sizes.expand_as(x)
    assert setting.facts is not None
    now = x if steps else x[..., :1]
    alive = setting.facts.alive.T[:, None, :, None]
    items, counts = [], []
    for i, each in enumerate(timed):
        items.append(x[i].movedim(-1, 0)[..., None].expand(-1, *now.shape[1:]) if each else now[i, None])
        counts.append((sizes[i] * alive if each else sizes[i]).expand_as(items[-1]))
    return torch.cat(items), torch.cat(counts)


def _selected(op: str, x: Tensor, setting: Setting, shape: Any, need: float, spare: bool) -> Tensor:
    """Take operands in order until they weigh `need`, or with `spare` all but `need`.

    "ranked" takes the largest first and gives the last one taken. "cheapest" takes the smallest and gives their sum.
    """
    items, weights = _spread(x, setting, *shape)
    items, order = items.sort(dim=0, descending=op == "ranked")
    weights = weights.gather(0, order)
    reached = weights.cumsum(0)
    needed = reached[-1] - need if spare else x.new_tensor(need)
    taken = (reached - weights < needed) & (weights > 0)
    if op == "ranked":
        found = torch.where(taken & (reached >= needed), items, 0).sum(0) + (needed <= 0)
    else:
        found = torch.where(taken, items, 0).sum(0) + (reached[-1] < needed)
    return found.expand(x.shape[1:])


def _tally(x: Tensor, setting: Setting, shape: Any, least: float, most: float, inside: bool) -> Tensor:
    """The probability that independent operands weigh from `least` to `most`, or else that they do not.

    `x` holds each one's probability, and then each one's complement. Distributions of the sum are multiplied in
    pairs, and cut off above the bounds.
    """
    (yes, weights), (no, _) = (_spread(half, setting, *shape) for half in x.chunk(2))
    top = int(max(least if most == inf else most + 1, 1))
    weights, width = weights.clamp(max=top).long()[None], min(max(shape[0]), top) + 1
    sums = yes.new_zeros(width, *yes.shape).scatter(0, weights, yes[None])
    sums = torch.cat([torch.where(weights > 0, no, 1), sums[1:]])
    while sums.shape[1] > 1:
        counts = torch.arange(len(sums), device=x.device)
        if sums.shape[1] % 2:
            sums = torch.cat([sums, (counts == 0).to(sums).view(-1, 1, 1, 1, 1).expand_as(sums[:, :1])], 1)
        left, right = sums.chunk(2, 1)
        merged = left.new_zeros(min(2 * len(sums) - 1, top + 1), *left.shape[1:])
        for count, share in enumerate(left.unbind()):
            merged = merged.index_add(0, (counts + count).clamp(max=top), share * right)
        sums = merged
    counts = torch.arange(len(sums), device=x.device)
    return sums[((counts >= least) & (counts <= most)) == inside, 0].sum(0).expand(x.shape[1:])
