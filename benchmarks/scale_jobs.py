"""Large rule sets, as people would write them. Each job makes its rules, and a batch of givens to go with them."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import logicnet as ln


@dataclass
class LargeJob:
    """`given` takes the number of rows. `length` is that of a sequence."""

    name: str
    rules: Callable[[], ln.Rules]
    given: Callable[[int], dict[str, Any] | None] = lambda rows: None
    length: int | None = None


def from_text(name: str, text: str, **options: Any) -> LargeJob:
    return LargeJob(name, lambda: ln.Rules(text), **options)


def addition(digits: int) -> LargeJob:
    terms = [f"{10 ** (digits - 1 - i)} * {number}[{i}]" for number in "ab" for i in range(digits)]
    text = f"class a[{digits}], b[{digits}]: 0..9\ngiven s\n{' + '.join(terms)} = s"
    return from_text(
        f"Addition, {digits} digits", text, given=lambda rows: {"s": torch.randint(2 * 10**digits - 1, (rows,))}
    )


def digit_sum(digits: int) -> LargeJob:
    text = f"class d[{digits}]: 0..9\ngiven s\nsum(d[i] for i) = s"
    return from_text(f"Sum of {digits} digits", text, given=lambda rows: {"s": torch.randint(9 * digits, (rows,))})


def knapsack(items: int, seed: int = 0) -> LargeJob:
    weights = random.Random(seed).choices(range(1, 101), k=items)
    load = " + ".join(f"{weight} * x[{i}]" for i, weight in enumerate(weights))
    text = f"label x[{items}]\ngiven budget\n{load} <= budget"
    return from_text(
        f"{items} weighted items", text, given=lambda rows: {"budget": torch.randint(sum(weights), (rows,))}
    )


def bio_tags(types: int) -> list[str]:
    return ["O", *(f"{prefix}-t{kind}" for kind in range(types) for prefix in "BI")]


def bio(types: int) -> LargeJob:
    return LargeJob(f"BIO, {2 * types + 1:,} tags", lambda: ln.Rules.tagging(bio_tags(types)), length=24)


def fields_once(fields: int) -> LargeJob:
    once = "".join(f'at_most(1, tag[t] = "B-t{kind}" for t)\n' for kind in range(fields))
    return from_text(f"BIO, {fields} fields once", f"{ln.Rules.tagging(bio_tags(fields))}{once}", length=24)


def grid(rows: int, columns: int) -> LargeJob:
    text = f"""label x[{rows}, {columns}]
    @1: forall r in 0..{rows - 2}, c in 0..{columns - 1}: x[r, c] <-> x[r + 1, c]
    @1: forall r in 0..{rows - 1}, c in 0..{columns - 2}: x[r, c] <-> x[r, c + 1]"""
    return from_text(f"Soft grid, {rows} x {columns}", text)


def permutation(size: int) -> LargeJob:
    text = f"class p[{size}]: 1..{size}\nforall v in 1..{size}: exactly(1, p[i] = v for i)"
    return from_text(f"Permutation of {size}", text)


def permutation_by_pairs(size: int) -> LargeJob:
    text = f"class p[{size}]: 1..{size}\nall(p[i] != p[j] for i, j in 0..{size - 1} if i < j)"
    return from_text(f"Permutation of {size}, by !=", text)


def permutation_matrix(size: int) -> LargeJob:
    text = f"label x[{size}, {size}]\nforall r: exactly(1, x[r])\nforall c in 0..{size - 1}: exactly(1, x[r, c] for r)"
    return from_text(f"Permutation of {size}, as labels", text)


def queens(size: int) -> LargeJob:
    text = f"""class q[{size}]: 1..{size}
    all(q[i] != q[j] and abs(q[i] - q[j]) != j - i for i, j in 0..{size - 1} if i < j)"""
    return from_text(f"{size} queens", text)


def queens_board(size: int) -> LargeJob:
    cells = f"x[r, c] for r, c in 0..{size - 1}"
    text = f"""label x[{size}, {size}]
    forall r: exactly(1, x[r])
    forall c in 0..{size - 1}: exactly(1, x[r, c] for r)
    forall d in 0..{2 * size - 2}: at_most(1, {cells} if r + c = d)
    forall d in {1 - size}..{size - 1}: at_most(1, {cells} if r - c = d)"""
    return from_text(f"{size} queens, as labels", text)


def latin_square(size: int) -> LargeJob:
    text = f"""class cell[{size}, {size}]: 1..{size}
    forall r in 0..{size - 1}, v in 1..{size}: exactly(1, cell[r, c] = v for c in 0..{size - 1})
    forall c in 0..{size - 1}, v in 1..{size}: exactly(1, cell[r, c] = v for r in 0..{size - 1})"""
    return from_text(f"Latin square of {size}", text)


def candidate_mask(values: int) -> LargeJob:
    text = f"class y: 0..{values - 1}\ngiven ok[{values}]\nforall k in 0..{values - 1}: y = k -> ok[k]"
    return from_text(f"Mask on {values:,} values", text, given=lambda rows: {"ok": torch.rand(rows, values) < 0.5})


def coarser_class(values: int, groups: int, seed: int = 0) -> LargeJob:
    members: list[list[str]] = [[] for _ in range(groups)]
    for value, group in enumerate(random.Random(seed).choices(range(groups), k=values)):
        members[group].append(str(value))
    rules = "".join(f"fine in {{{', '.join(some)}}} -> coarse = {group}\n" for group, some in enumerate(members))
    text = f"class fine: 0..{values - 1}\nclass coarse: 0..{groups - 1}\n{rules}"
    return from_text(f"{values:,} values in {groups} groups", text)


def taxonomy(nodes: int, seed: int = 0) -> LargeJob:
    rng = random.Random(seed)
    edges = [(f"n{child}", f"n{rng.randrange(child)}") for child in range(1, nodes)]
    return LargeJob(f"Taxonomy of {nodes:,}", lambda: ln.Rules.hierarchy(edges))


def ontology_edges(arff: Path) -> list[tuple[str, str]]:
    """The (child, parent) edges in the header of a Clus file for the Gene Ontology."""
    with arff.open() as lines:
        listed = next(line for line in lines if "hierarchical" in line).split()[-1]
    return [(child, parent) for parent, child in (edge.split("/") for edge in listed.split(",")) if parent != "root"]


def ontology(arff: Path) -> LargeJob:
    edges = ontology_edges(arff)
    return LargeJob("Gene Ontology", lambda: ln.Rules.hierarchy(edges))


def large_jobs(arff: Path | None) -> list[LargeJob]:
    jobs = [addition(4), digit_sum(100), knapsack(200), bio(500), fields_once(12), grid(12, 12), grid(12, 50)]
    jobs += [permutation(16), permutation_by_pairs(16), permutation_matrix(16), queens(12), queens_board(12)]
    jobs += [latin_square(5), candidate_mask(50_000), coarser_class(50_000, 500), taxonomy(100_000)]
    if arff is not None:
        jobs.append(ontology(arff))
    return jobs
