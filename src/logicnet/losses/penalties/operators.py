"""What each kind of term computes. Operands are [operands, terms, rows, time]; a single one drops the first axis."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any

import torch
from torch import Tensor

from logicnet._compat import is_transforming
from logicnet.evaluation.comparisons import Tolerance
from logicnet.language.structures import EdgeList, ValueAutomaton
from logicnet.losses.penalties.counts import CountShape
from logicnet.tensors.facts import Facts

UNARY = frozenset(["relu", "excess", "cap", "abs", "step", "-log", "moved", "over_time"])
# Operators of any arity, and an operand that changes nothing; None repeats the first.
PADDING = {"product": 1.0, "joint": inf, "either": 0.0, "norm": 0.0, "min": None}

# A "joint" product stays within a factor of its cheapest operand: the first factor for few operands, else the second.
FEW_OPERANDS = 4
NARROW_SPAN = 1e12
WIDE_SPAN = 1e3
SMALLEST = 1e-30  # of a joint product that is not zero, and its inverse the largest, so that float32 can hold it
# How `_match` extends a sequence by one position.
_EXTENSIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "chance": torch.mul,
    "total": torch.add,
    "worst": torch.maximum,
}


@dataclass(frozen=True, slots=True)
class Setting:
    """What a call adds to the rules. `facts` is None where there is no sequence, given or link."""

    facts: Facts | None
    tolerance: Tolerance
    margin: float = 1.0
    inset: float = 0.0  # how far inside each inequality a search aims

    @property
    def alive(self) -> Tensor:
        assert self.facts is not None
        return self.facts.alive


def apply(op: str, data: Any, x: Tensor, setting: Setting) -> Tensor:
    """The values [terms, rows, time] of some terms with one `op` and one `data`."""
    match op:
        case "relu":
            return x.relu()
        case "excess":
            return torch.threshold(x, setting.tolerance.absolute, 0)
        case "product" | "either" | "min":
            return _combined(op, x)
        case "joint" if len(x) == 2:  # the commonest, and too short to run away
            left, right = x.unbind()
            return (left * right).clamp(max=1 / SMALLEST) + (x > 0).all(0) * SMALLEST
        case "joint":
            return _joint(x, NARROW_SPAN if len(x) <= FEW_OPERANDS else WIDE_SPAN)
        case "cap":
            return x.clamp(max=1)
        case "abs":
            return x.abs()
        case "step":
            return torch.where(x.isnan(), x, x > 0).detach()
        case "-log":
            return 0 - x.clamp(min=1e-300 if x.dtype == torch.float64 else 1e-37).log()  # "0 -" avoids a negative zero
        case "norm":
            return torch.linalg.vector_norm(x, dim=0)
        case "/":
            # The comparison around a division by zero is switched off, but its gradient must still be finite.
            return x[0] / x[1].masked_fill(x[1] == 0, 1)
        case "%":
            return x[0].remainder(x[1].masked_fill(x[1] == 0, 1))
        case "cycle":
            return _cycle(x, data)
        case "match":
            return _match(x, setting.alive, *data).expand(x.shape[1:])
        case "holds":
            mark, bare = data
            return setting.tolerance.holds(mark, x[0], x[1], bare).to(x.dtype)
        case "miss":
            return _miss(x[0], x[1], setting, *data)
        case "ranked" | "cheapest":
            return _selected(op, x, setting, *data)
        case "tally":
            return _tally(x, setting, *data)
        case "moved":
            assert setting.facts is not None
            return setting.facts.moved(x, *data)
        case "over_time":
            return _over_time(x, setting.alive, *data).expand_as(x)
    raise AssertionError(f'no operator is called "{op}"')


def _combined(op: str, x: Tensor) -> Tensor:
    if op == "product":
        return _product(x)
    if op == "either":  # 1 - the product of (1 - x), accurate where every x is tiny
        return -(-x.clamp(max=1 - torch.finfo(x.dtype).eps)).log1p().sum(0).expm1()
    if len(x) == 2:
        return torch.minimum(*x.unbind())
    return x.amin(0)


def _product(x: Tensor, most: float | None = None) -> Tensor:
    """Multiply halves until one is left. That costs less than `prod`, whose backward pass looks for zeros."""
    while True:
        if len(x) % 2:
            x = torch.cat([x, torch.ones_like(x[:1])])
        last = len(x) == 2
        if not last:
            x = x.unflatten(0, (2, -1))
        x = torch.mul(*x.unbind())
        if most is not None:
            x = x.clamp(max=most)
        if last:
            return x


def _joint(x: Tensor, span: float) -> Tensor:
    """DL2's product of losses, held to within a factor `span` of the least of them. Infinite operands are absent.

    A plain product of many losses is astronomic or vanishing, and so is its gradient. This one is zero only where an
    operand is, and past either limit it follows the cheapest operand.
    """
    cheapest = _combined("min", x).clamp(max=1 / SMALLEST)
    product = _product(x.masked_fill(x == inf, 1), most=torch.finfo(x.dtype).max ** 0.45)
    held = product.clamp(cheapest / span, cheapest * span).clamp(max=1 / SMALLEST)
    return held + (cheapest > 0) * SMALLEST


def _over_time(x: Tensor, alive: Tensor, op: str, empty: float) -> Tensor:
    length = alive.sum(-1, keepdim=True)
    x = torch.where(alive, x, {"product": 1, "joint": inf, "min": inf}.get(op, 0))
    if op == "total":
        found = x.sum(-1, keepdim=True)
    elif op == "mean":
        found = x.sum(-1, keepdim=True) / length.clamp(min=1)
    elif op == "joint":
        found = _joint(x.movedim(-1, 0), WIDE_SPAN)[..., None]
    else:
        found = _combined(op, x.movedim(-1, 0))[..., None]
    return torch.where(length > 0, found, empty)


def _cycle(x: Tensor, graph: EdgeList) -> Tensor:
    """Of the cycles in a graph whose edges have the truths `x`, the greatest truth of a weakest edge. 0 if it has none.

    Each round lowers an edge to the second truest one at either of its ends, which shortens a path by two.
    """
    edges = len(graph.pairs)
    most = max(2, *map(len, graph.around))
    around = torch.tensor([some + [edges] * (most - len(some)) for some in graph.around], device=x.device)
    ends = torch.tensor(graph.pairs, device=x.device)
    left = x.detach()
    for _ in range(graph.vertices // 2):
        seconds = torch.cat([left, torch.zeros_like(left[:1])])[around].topk(2, dim=1).values[:, 1]
        before, left = left, torch.minimum(left, seconds[ends].amin(1))
        if not is_transforming() and torch.equal(before, left):
            break
    strength = left.amax(0)
    weakest = x.gather(0, (x.detach() - strength).abs().argmin(0, keepdim=True))[0]  # for its gradient
    return torch.where(strength == 0, strength, weakest)


def _match(x: Tensor, alive: Tensor, automaton: ValueAutomaton, accepted: bool, how: str) -> Tensor:
    """One value for all the sequences of symbols that are `accepted`, or else for all that are not.

    `x` has a value for each symbol at each position. With "chance", those of a sequence are multiplied, and the
    sequences are added up. Otherwise they are costs, of which a sequence takes the "total" or the "worst", and the
    cheapest sequence counts. If there is none, that costs 1.
    """
    nothing = 0.0 if how == "chance" else inf
    states = x.new_full((len(automaton.targets), *x.shape[1:-1]), nothing)
    states[0] = float(how == "chance")
    targets = torch.from_numpy(automaton.targets).to(x.device).view(-1, 1, 1).expand(-1, *x.shape[1:-1])
    for symbols, is_alive in zip(x.unbind(-1), alive.unbind(-1), strict=True):
        moves = _EXTENSIONS[how](states[:, None], symbols).flatten(0, 1)
        arrivals = torch.full_like(states, nothing).scatter_reduce(
            0, targets, moves, "sum" if how == "chance" else "amin"
        )
        states = torch.where(is_alive, arrivals, states)
    endings = states.masked_fill(torch.from_numpy(automaton.accepting != accepted).to(x.device)[:, None, None], nothing)
    if how == "chance":
        return endings.sum(0)[..., None]
    cheapest = endings.amin(0)[..., None]
    return cheapest.masked_fill(cheapest == inf, 1)


def _miss(gap: Tensor, size: Tensor, setting: Setting, mark: str, bare: bool) -> Tensor:
    """DL2's loss for `gap mark 0`. A strict comparison that is tied costs the margin, with a gradient that parts it."""
    if setting.inset and mark in ("<", "<="):
        return (gap + setting.inset).relu()
    if mark == "=":
        amount = gap.abs()
    elif mark == "<=":
        amount = gap
    else:
        amount = torch.where(setting.tolerance.tied(gap, size, bare), gap - gap.detach() + setting.margin, gap)
    return torch.where(setting.tolerance.holds(mark, gap, size, bare), 0, amount)


def _spread(x: Tensor, setting: Setting, shape: CountShape) -> tuple[Tensor, Tensor]:
    """A count's operands and their weights. A timed operand becomes one for each position, weightless when masked."""
    sizes = x.new_tensor(shape.weights).view(-1, 1, 1, 1)
    if not any(shape.timed):
        return x, sizes.expand_as(x)
    now = x if shape.steps else x[..., :1]
    alive = setting.alive.T[:, None, :, None]
    items = []
    weights = []
    for i, timed in enumerate(shape.timed):
        if timed:
            items.append(x[i].movedim(-1, 0)[..., None].expand(-1, *now.shape[1:]))
            weights.append((sizes[i] * alive).expand_as(items[-1]))
        else:
            items.append(now[i, None])
            weights.append(sizes[i].expand_as(items[-1]))
    return torch.cat(items), torch.cat(weights)


def _selected(op: str, x: Tensor, setting: Setting, shape: CountShape, spare: bool) -> Tensor:
    """Take operands in order until they weigh as much as the last entry of `x`, or with `spare` all but that.

    "ranked" takes the largest first and gives the last one taken. "cheapest" takes the smallest and gives their sum.
    """
    items, weights = _spread(x[:-1], setting, shape)
    items, order = items.sort(dim=0, descending=op == "ranked")
    weights = weights.gather(0, order)
    reached = weights.cumsum(0)
    needed = x[-1, ..., : items.shape[-1]]
    if spare:
        needed = reached[-1] - needed
    taken = (reached - weights < needed) & (weights > 0)
    if op == "ranked":
        found = torch.where(taken & (reached >= needed), items, 0).sum(0) + (needed <= 0)
    else:
        found = torch.where(taken, items, 0).sum(0) + (reached[-1] < needed)
    return found.expand(x.shape[1:])


def _tally(x: Tensor, setting: Setting, shape: CountShape, top: int | None, inside: bool) -> Tensor:
    """The probability that the weight of independent operands lies within two bounds, or else that it does not.

    `x` holds each operand's probability, then each one's complement, and then the bounds. Distributions of the sum
    are multiplied in pairs, with all sums from `top` up in one bin.
    """
    chances, complements = x[:-2].chunk(2)
    yes, weights = _spread(chances, setting, shape)
    no, _ = _spread(complements, setting, shape)
    if top is None:
        lengths = [x.shape[-1] if timed else 1 for timed in shape.timed]
        top = int(sum(weight * length for weight, length in zip(shape.weights, lengths, strict=True)))
    weights = weights.clamp(max=top).long()[None]
    width = int(min(max(shape.weights), top)) + 1
    sums = yes.new_zeros(width, *yes.shape).scatter(0, weights, yes[None])  # [sum, operand, terms, rows, time]
    sums = torch.cat([torch.where(weights > 0, no, 1), sums[1:]])
    while sums.shape[1] > 1:
        counts = torch.arange(len(sums), device=x.device)
        if sums.shape[1] % 2:
            nothing = (counts == 0).to(sums).view(-1, 1, 1, 1, 1).expand_as(sums[:, :1])
            sums = torch.cat([sums, nothing], 1)
        left, right = sums.chunk(2, 1)
        merged = left.new_zeros(min(2 * len(sums) - 1, top + 1), *left.shape[1:])
        for count, share in enumerate(left.unbind()):
            merged = merged.index_add(0, (counts + count).clamp(max=top), share * right)
        sums = merged
    counts = torch.arange(len(sums), device=x.device).view(-1, 1, 1, 1)
    least, most = x[-2:, ..., : sums.shape[-1]]
    chosen = ((counts >= least) & (counts <= most)) == inside
    return torch.where(chosen, sums[:, 0], 0).sum(0).expand(x.shape[1:])
