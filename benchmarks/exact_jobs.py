"""The six rule sets of the exact benchmark, each with its clauses for the peers and a loss written for it alone."""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus


@dataclass
class Job:
    """`counts` holds (literals, least, most), with variables numbered from 1: every rule here is such a count."""

    name: str
    text: str
    counts: list[tuple[list[int], int, int]]
    by_hand: Callable[[Tensor], Tensor] | None = None


def clause_job(name: str, size: int, clauses: list[list[int]]) -> Job:
    lines = [" or ".join(f"{'not ' * (literal < 0)}x[{abs(literal) - 1}]" for literal in clause) for clause in clauses]
    return Job(name, "\n".join([f"label x[{size}]", *lines]), [(clause, 1, len(clause)) for clause in clauses])


def tree(size: int) -> Job:
    def by_hand(x: Tensor) -> Tensor:
        # In odds, a node's subtree weighs 1 + its odds x the product of its children's subtrees.
        starts = [start for start in ((4**depth - 1) // 3 for depth in range(12)) if start < size]
        below = x.new_zeros(len(x), 0)
        for start, end in reversed(list(itertools.pairwise([*starts, size]))):
            below = torch.nn.functional.pad(below, (0, 4 * (end - start) - below.shape[1]))
            below = softplus(x[:, start:end] + below.unflatten(1, (-1, 4)).sum(2))
        return (softplus(x).sum(1) - below[:, 0]).mean()

    rules = "\n".join(f"x[{child}] -> x[{(child - 1) // 4}]" for child in range(1, size))
    counts = [([-child - 1, (child - 1) // 4 + 1], 1, 2) for child in range(1, size)]
    return Job(f"4-ary tree of {size}", f"label x[{size}]\n{rules}", counts, by_hand)


def one_of(size: int) -> Job:
    def by_hand(x: Tensor) -> Tensor:
        return (softplus(x).sum(1) - x.logsumexp(1)).mean()

    return Job(f"exactly 1 of {size}", f"label x[{size}]\nexactly(1, x)", [([*range(1, size + 1)], 1, 1)], by_hand)


def at_most(most: int, size: int) -> Job:
    def by_hand(x: Tensor) -> Tensor:
        counts = x.new_zeros(len(x), 1)
        for column in x.T[..., None]:
            middle = torch.logaddexp(counts[:, 1:], counts[:, :-1] + column)
            counts = torch.cat([counts[:, :1], middle, counts[:, -1:] + column], 1)[:, : most + 1]
        return (softplus(x).sum(1) - counts.logsumexp(1)).mean()

    text = f"label x[{size}]\nat_most({most}, x)"
    return Job(f"at most {most} of {size}", text, [([*range(1, size + 1)], 0, most)], by_hand)


def sudoku() -> Job:
    text = """label x[4, 4, 4]
    forall r in 0..3, c in 0..3: exactly(1, x[r, c])
    forall r in 0..3, v in 0..3: exactly(1, x[r, c, v] for c in 0..3)
    forall c in 0..3, v in 0..3: exactly(1, x[r, c, v] for r in 0..3)
    forall a in 0..1, b in 0..1, v in 0..3: exactly(1, x[2 * a + r, 2 * b + c, v] for r in 0..1, c in 0..1)"""
    cells = torch.arange(64).view(4, 4, 4)
    boxes = cells.view(2, 2, 2, 2, 4).permute(0, 2, 4, 1, 3)
    groups = torch.cat([view.reshape(-1, 4) for view in (cells, cells.permute(0, 2, 1), cells.permute(1, 2, 0), boxes)])
    rows = torch.eye(4)[torch.tensor(list(itertools.permutations(range(4))))]
    top = torch.cat([rows.repeat_interleave(24, 0), rows.repeat(24, 1, 1)], 1).flatten(1)
    top = top[(top[:, groups[48:56]].sum(2) == 1).all(1)]
    grids = torch.cat([top.repeat_interleave(len(top), 0), top.repeat(len(top), 1)], 1)
    grids = grids[(grids[:, groups].sum(2) == 1).all(1)]

    def by_hand(x: Tensor) -> Tensor:
        return -(logsigmoid(-x).sum(1) + (x @ grids.T).logsumexp(1)).mean()

    return Job("4x4 Sudoku", text, [(group, 1, 1) for group in (groups + 1).tolist()], by_hand)


def three_cnf(size: int, clauses: int, seed: int) -> Job:
    rng = random.Random(seed)
    drawn = [[v * rng.choice((1, -1)) for v in rng.sample(range(1, size + 1), 3)] for _ in range(clauses)]
    return clause_job(f"3-CNF {size}/{clauses}", size, drawn)


def road(path: Path) -> Job:
    lines = [line.split() for line in path.read_text().splitlines() if line.strip()]
    return clause_job("ROAD-R", int(lines[0][2]), [[int(word) for word in line[:-1]] for line in lines[1:]])


def jobs(road_path: Path | None, seed: int) -> list[Job]:
    found = [tree(500), one_of(100), at_most(5, 50), sudoku(), three_cnf(30, 60, seed)]
    return found + ([road(road_path)] if road_path else [])
