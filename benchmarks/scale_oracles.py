"""A dynamic program written for each large rule set, which shares nothing with the compiler.

An oracle takes one row's float64 logits, its givens, and a way to combine alternatives. With `torch.logsumexp` it gives
log Z, whose gradient autograd finds. With `torch.amax` it gives the log weight of the best answer.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

NEVER = -1e9  # stands for log 0, and unlike -inf leaves the gradients finite
Combine = Callable[[Tensor, int], Tensor]
Oracle = Callable[[Tensor, dict[str, Tensor], Combine], Tensor]


def labels(logits: Tensor) -> Tensor:
    """log p of false and of true, [labels, 2]."""
    return logsigmoid(torch.stack([-logits, logits], -1))


def classes(logits: Tensor, values: int) -> Tensor:
    return logits.view(-1, values).log_softmax(-1)


def totals(log_p: Tensor, weights: Sequence[int], combine: Combine) -> Tensor:
    """The log weight of each value of the sum of weight x value."""
    found = log_p.new_zeros(1)
    for row, weight in zip(log_p, weights, strict=True):
        reach = weight * (len(row) - 1)
        moved = [pad(found, (weight * v, reach - weight * v), value=NEVER) + row[v] for v in range(len(row))]
        found = combine(torch.stack(moved), 0)
    return found


def sum_of_digits(weights: Sequence[int]) -> Oracle:
    return lambda logits, given, combine: totals(classes(logits, 10), weights, combine)[given["s"]]


def under_budget(weights: Sequence[int]) -> Oracle:
    return lambda logits, given, combine: combine(totals(labels(logits), weights, combine)[: given["budget"] + 1], 0)


def bio(logits: Tensor, given: dict[str, Tensor], combine: Combine) -> Tensor:
    """The tags are O, and then B and I of each type."""
    log_p = logits.log_softmax(-1)
    state = pad(log_p.new_zeros(1), (0, log_p.shape[1] - 1), value=NEVER)
    for row in log_p:
        anywhere = combine(state, 0)
        inside = combine(state[1:].view(-1, 2), 1)
        state = row + torch.cat([anywhere[None], torch.stack([anywhere.expand_as(inside), inside], 1).flatten()])
    return combine(state, 0)


def fields_once(logits: Tensor, given: dict[str, Tensor], combine: Combine) -> Tensor:
    """A state is the set of fields that have begun, and the field that is open, or none."""
    log_p = logits.log_softmax(-1)
    fields = log_p.shape[1] // 2
    sets, bits = torch.arange(1 << fields)[:, None], 1 << torch.arange(fields)
    state = log_p.new_full((1 << fields, 1 + fields), NEVER)
    state[0, 0] = 0
    for row in log_p:
        anywhere = combine(state, 1)
        begun = torch.where(sets & bits > 0, anywhere[sets ^ bits] + row[1::2], NEVER)
        open_field = combine(torch.stack([begun, state[:, 1:] + row[2::2]]), 0)
        state = torch.cat([anywhere[:, None] + row[0], open_field], 1)
    return combine(state.flatten(), 0)


def grid(rows: int, columns: int, weight: float) -> Oracle:
    """Transfer matrices, one cell at a time. The state has an axis for the latest cell of each line."""

    def oracle(logits: Tensor, given: dict[str, Tensor], combine: Combine) -> Tensor:
        log_p = labels(logits).view(rows, columns, 2)
        log_p = log_p if rows >= columns else log_p.transpose(0, 1)
        width = log_p.shape[1]
        differ = -weight * (1 - torch.eye(2, dtype=log_p.dtype))
        state = log_p.new_zeros(1 << width)
        for r, c in itertools.product(range(len(log_p)), range(width)):
            state = state.view(1 << c, 2, 1, -1)
            state = combine(state + differ[:, :, None], 1) if r else state[:, 0].expand(-1, 2, -1)
            state = state + log_p[r, c, :, None]
            if c:
                state = state.reshape(1 << c - 1, 2, 2, -1) + differ[:, :, None]
            state = state.flatten()
        return combine(state, 0)

    return oracle


def permanent(scores: Tensor, combine: Combine) -> Tensor:
    """Over all ways to give each row a column of its own, by subsets of the columns."""
    sets, bits = torch.arange(1 << len(scores))[:, None], 1 << torch.arange(len(scores))
    state = pad(scores.new_zeros(1), (0, len(sets) - 1), value=NEVER)
    for row in scores:
        state = combine(torch.where(sets & bits > 0, state[sets ^ bits] + row, NEVER), 1)
    return state[-1]


def as_classes(size: int, over_choices: Callable[[Tensor, Combine], Tensor]) -> Oracle:
    return lambda logits, given, combine: over_choices(classes(logits, size), combine)


def as_labels(size: int, over_choices: Callable[[Tensor, Combine], Tensor]) -> Oracle:
    """With one true label in each row of a square, an answer weighs all false times the odds of the true ones."""
    return lambda logits, given, combine: over_choices(logits.view(size, size), combine) + logsigmoid(-logits).sum()


def listed(solutions: Callable[[], Tensor]) -> Callable[[Tensor, Combine], Tensor]:
    return lambda scores, combine: combine(scores[torch.arange(len(scores)), solutions()].sum(1), 0)


def queens(size: int) -> Tensor:
    boards = torch.zeros(1, 0, dtype=torch.long)
    for row in range(size):
        gaps = (boards[:, None] - torch.arange(size)[:, None]).abs()
        board, column = ((gaps != 0) & (gaps != row - torch.arange(row))).all(2).nonzero().T
        boards = torch.cat([boards[board], column[:, None]], 1)
    return boards


def latin_squares(size: int) -> Tensor:
    rows = torch.tensor(list(itertools.permutations(range(size))), dtype=torch.int8)
    squares = rows[:, None]
    for _ in range(size - 1):
        square, row = (squares[:, None] != rows[:, None]).flatten(2).all(2).nonzero().T
        squares = torch.cat([squares[square], rows[row, None]], 1)
    return squares.flatten(1).long()


def masked(logits: Tensor, given: dict[str, Tensor], combine: Combine) -> Tensor:
    return combine(logits.log_softmax(0)[given["ok"]], 0)


def mapped(group_of: Sequence[int]) -> Oracle:
    def oracle(logits: Tensor, given: dict[str, Tensor], combine: Combine) -> Tensor:
        fine, coarse = logits[: len(group_of)], logits[len(group_of) :]
        return combine(fine.log_softmax(0) + coarse.log_softmax(0)[list(group_of)], 0)

    return oracle


def tree(parents: Sequence[int]) -> Oracle:
    """Label 0 is the root, and label i + 1 has an earlier one as its parent. Depths are done from the leaves up."""
    depths = [0]
    by_depth = defaultdict(list)
    for child, parent in enumerate(parents, 1):
        depths.append(depths[parent] + 1)
        by_depth[depths[-1]].append((child, parent))

    def oracle(logits: Tensor, given: dict[str, Tensor], combine: Combine) -> Tensor:
        odds = logits
        for depth in sorted(by_depth, reverse=True):
            children, their_parents = torch.tensor(by_depth[depth]).T
            odds = odds.index_add(0, their_parents, combine(pad(odds[children, None], (1, 0)), 1))
        return combine(pad(odds[:1], (1, 0)), 0) + logsigmoid(-logits).sum()

    return oracle
