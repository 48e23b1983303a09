"""Large rule sets, as people would write them. Each job has its rules, givens to go with them, and an oracle."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import scale_oracles as oracles
import torch
from torch import Tensor

import logicnet as ln


@dataclass
class LargeJob:
    """`rules` takes the options of `Rules`, and `given` the number of rows. `length` is that of a sequence."""

    name: str
    rules: Callable[..., ln.Rules]
    oracle: oracles.Oracle | None
    given: Callable[[int], dict[str, Any] | None] = lambda rows: None
    length: int | None = None

    def logits(self, rules: ln.Rules, rows: int) -> Tensor:
        return torch.randn(rows, rules.width) if self.length is None else torch.randn(rows, self.length, rules.width)


def from_text(name: str, text: str, oracle: oracles.Oracle, **options: Any) -> LargeJob:
    return LargeJob(name, partial(ln.Rules, text), oracle, **options)


def errors(job: LargeJob, rules: ln.Rules, rows: int = 2) -> dict[str, float]:
    """How far the loss, its gradient, the marginals and the best answer's log probability are from the oracle's."""
    logits = (2 * job.logits(rules, rows)).double().requires_grad_()
    given = job.given(rows)
    each_given = [{name: value[row] for name, value in (given or {}).items()} for row in range(rows)]
    log_z = torch.stack([job.oracle(*row, torch.logsumexp) for row in zip(logits, each_given, strict=True)])
    best = torch.stack([job.oracle(*row, torch.amax) for row in zip(logits.detach(), each_given, strict=True)])
    (gradient,) = torch.autograd.grad(log_z.sum(), logits)
    losses = rules.semantic_loss(logits, given, reduction="none")
    teacher = rules.teacher(logits.detach(), given)
    assert rules.check(teacher.mode, given)[:, rules.hard].all()
    gaps = {
        "loss": losses + log_z,
        "gradient": torch.autograd.grad(losses.sum(), logits)[0] + gradient,
        "marginals": teacher.marginals - rules.probabilities(logits) - gradient,
        "best answer": teacher.log_prob(teacher.mode) - (best - log_z),
    }
    return {name: gap.abs().max().item() for name, gap in gaps.items()}


def addition(digits: int) -> LargeJob:
    weights = 2 * [10**power for power in reversed(range(digits))]
    names = [f"{number}[{i}]" for number in "ab" for i in range(digits)]
    total = " + ".join(f"{weight} * {name}" for weight, name in zip(weights, names, strict=True))
    return from_text(
        f"Addition, {digits} digits",
        f"class a[{digits}], b[{digits}]: 0..9\ngiven s\n{total} = s",
        oracles.sum_of_digits(weights),
        given=lambda rows: {"s": torch.randint(2 * 10**digits - 1, (rows,))},
    )


def digit_sum(digits: int) -> LargeJob:
    return from_text(
        f"Sum of {digits} digits",
        f"class d[{digits}]: 0..9\ngiven s\nsum(d[i] for i) = s",
        oracles.sum_of_digits([1] * digits),
        given=lambda rows: {"s": torch.randint(9 * digits, (rows,))},
    )


def knapsack(items: int, seed: int = 0) -> LargeJob:
    weights = random.Random(seed).choices(range(1, 101), k=items)
    load = " + ".join(f"{weight} * x[{i}]" for i, weight in enumerate(weights))
    return from_text(
        f"{items} weighted items",
        f"label x[{items}]\ngiven budget\n{load} <= budget",
        oracles.under_budget(weights),
        given=lambda rows: {"budget": torch.randint(sum(weights), (rows,))},
    )


def bio_tags(types: int) -> list[str]:
    return ["O", *(f"{prefix}-t{kind}" for kind in range(types) for prefix in "BI")]


def bio(types: int) -> LargeJob:
    return LargeJob(f"BIO, {2 * types + 1:,} tags", partial(ln.Rules.tagging, bio_tags(types)), oracles.bio, length=24)


def fields_once(fields: int) -> LargeJob:
    once = "".join(f'at_most(1, tag[t] = "B-t{kind}" for t)\n' for kind in range(fields))
    return from_text(
        f"BIO, {fields} fields once", f"{ln.Rules.tagging(bio_tags(fields))}{once}", oracles.fields_once, length=24
    )


def grid(rows: int, columns: int) -> LargeJob:
    text = f"""label x[{rows}, {columns}]
    @1: forall r in 0..{rows - 2}, c in 0..{columns - 1}: x[r, c] <-> x[r + 1, c]
    @1: forall r in 0..{rows - 1}, c in 0..{columns - 2}: x[r, c] <-> x[r, c + 1]"""
    return from_text(f"Soft grid, {rows} x {columns}", text, oracles.grid(rows, columns, 1.0))


def permutation(size: int) -> LargeJob:
    text = f"class p[{size}]: 1..{size}\nforall v in 1..{size}: exactly(1, p[i] = v for i)"
    return from_text(f"Permutation of {size}", text, oracles.as_classes(size, oracles.permanent))


def permutation_by_pairs(size: int) -> LargeJob:
    text = f"class p[{size}]: 1..{size}\nall(p[i] != p[j] for i, j in 0..{size - 1} if i < j)"
    return from_text(f"Permutation of {size}, by !=", text, oracles.as_classes(size, oracles.permanent))


def permutation_matrix(size: int) -> LargeJob:
    text = f"label x[{size}, {size}]\nforall r: exactly(1, x[r])\nforall c in 0..{size - 1}: exactly(1, x[r, c] for r)"
    return from_text(f"Permutation of {size}, as labels", text, oracles.as_labels(size, oracles.permanent))


def queens(size: int) -> LargeJob:
    text = f"""class q[{size}]: 1..{size}
    all(q[i] != q[j] and abs(q[i] - q[j]) != j - i for i, j in 0..{size - 1} if i < j)"""
    boards = oracles.listed(cache(partial(oracles.queens, size)))
    return from_text(f"{size} queens", text, oracles.as_classes(size, boards))


def queens_board(size: int) -> LargeJob:
    cells = f"x[r, c] for r, c in 0..{size - 1}"
    text = f"""label x[{size}, {size}]
    forall r: exactly(1, x[r])
    forall c in 0..{size - 1}: exactly(1, x[r, c] for r)
    forall d in 0..{2 * size - 2}: at_most(1, {cells} if r + c = d)
    forall d in {1 - size}..{size - 1}: at_most(1, {cells} if r - c = d)"""
    boards = oracles.listed(cache(partial(oracles.queens, size)))
    return from_text(f"{size} queens, as labels", text, oracles.as_labels(size, boards))


def latin_square(size: int) -> LargeJob:
    text = f"""class cell[{size}, {size}]: 1..{size}
    forall r in 0..{size - 1}, v in 1..{size}: exactly(1, cell[r, c] = v for c in 0..{size - 1})
    forall c in 0..{size - 1}, v in 1..{size}: exactly(1, cell[r, c] = v for r in 0..{size - 1})"""
    squares = oracles.listed(cache(partial(oracles.latin_squares, size)))
    return from_text(f"Latin square of {size}", text, oracles.as_classes(size, squares))


def candidate_mask(values: int) -> LargeJob:
    text = f"class y: 0..{values - 1}\ngiven ok[{values}]\nforall k in 0..{values - 1}: y = k -> ok[k]"
    return from_text(
        f"Mask on {values:,} values", text, oracles.masked, given=lambda rows: {"ok": torch.rand(rows, values) < 0.5}
    )


def coarser_class(values: int, groups: int, seed: int = 0) -> LargeJob:
    members: list[list[str]] = [[] for _ in range(groups)]
    group_of = random.Random(seed).choices(range(groups), k=values)
    for value, group in enumerate(group_of):
        members[group].append(str(value))
    rules = "".join(f"fine in {{{', '.join(some)}}} -> coarse = {group}\n" for group, some in enumerate(members))
    text = f"class fine: 0..{values - 1}\nclass coarse: 0..{groups - 1}\n{rules}"
    return from_text(f"{values:,} values in {groups} groups", text, oracles.mapped(group_of))


def taxonomy(nodes: int, seed: int = 0) -> LargeJob:
    rng = random.Random(seed)
    parents = [rng.randrange(child) for child in range(1, nodes)]
    names = [f"n{node}" for node in range(nodes)]
    edges = [(names[child], names[parent]) for child, parent in enumerate(parents, 1)]
    return LargeJob(f"Taxonomy of {nodes:,}", partial(ln.Rules.hierarchy, edges, names), oracles.tree(parents))


def ontology_edges(arff: Path) -> list[tuple[str, str]]:
    """The (child, parent) edges in the header of a Clus file for the Gene Ontology."""
    with arff.open() as lines:
        listed = next(line for line in lines if "hierarchical" in line).split()[-1]
    return [(child, parent) for parent, child in (edge.split("/") for edge in listed.split(",")) if parent != "root"]


def ontology(arff: Path) -> LargeJob:
    edges = ontology_edges(arff)
    return LargeJob("Gene Ontology", partial(ln.Rules.hierarchy, edges), oracle=None)


def large_jobs(arff: Path | None) -> list[LargeJob]:
    jobs = [addition(4), digit_sum(100), knapsack(200), bio(500), fields_once(12), grid(12, 12), grid(12, 50)]
    jobs += [permutation(16), permutation_by_pairs(16), permutation_matrix(16), queens(12), queens_board(12)]
    jobs += [latin_square(5), candidate_mask(50_000), coarser_class(50_000, 500), taxonomy(100_000)]
    if arff is not None:
        jobs.append(ontology(arff))
    return jobs
