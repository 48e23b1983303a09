"""Each way to compile, forced on small generated rules and checked against enumeration."""

import random
from functools import partial

import pytest
import torch
from teachers.test_contract import match_enumeration, satisfiable_rows

import logicnet as ln
from logicnet.compiler import large_classes, lowering, masks, strategies, sums
from logicnet.compiler.clauses import as_clauses, compile_clauses

PLAIN_ATTEMPTS = strategies.PartCompiler._attempts


def layered(compiler, part):
    return compiler._layered_attempts(part, compiler._layer_orders(part)[::-1])


def by_clauses(compiler, part):
    clauses = as_clauses(compiler.store, part.formulas, part.variables)
    if clauses is None:
        return PLAIN_ATTEMPTS(compiler, part)
    return iter([(partial(compile_clauses, compiler.leaves, clauses, part.order, 10**6), 10**6)])


def force(way, patch):
    if way in ("layers", "sums"):
        patch.setattr(strategies.PartCompiler, "_attempts", layered)
    if way == "sums":
        patch.setattr(sums, "MOST_CONDITIONED", 2)
        patch.setattr(lowering, "SMALL_GIVEN_COUNT", 0)
        patch.setattr(lowering, "SMALL_COUNT", 0)
        patch.setattr(lowering, "FEW_OPERANDS", 0)
    if way == "clauses":
        patch.setattr(strategies.PartCompiler, "_attempts", by_clauses)
    if way == "values":
        patch.setattr(large_classes, "LARGE", 2)
        patch.setattr(lowering, "MANY_CASES", 2)
        patch.setattr("logicnet.compiler.formulas.MOST_BITS", 2)


@pytest.mark.parametrize("seed", range(100, 112))
@pytest.mark.parametrize("way", ["layers", "sums", "clauses", "values"])
def test_each_way_matches_enumeration(way, seed, monkeypatch):
    force(way, monkeypatch)
    match_enumeration(*satisfiable_rows(seed, False), torch.device("cpu"))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("way", ["layers", "clauses"])
def test_random_hard_and_soft_clauses(way, seed, monkeypatch):
    force(way, monkeypatch)
    rng = random.Random(seed)
    y = torch.cartesian_prod(*[torch.arange(2)] * 12)
    logits = torch.randn(12, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    scores = torch.nn.functional.logsigmoid((2 * y - 1) * logits).sum(1)
    lines = ["label x[12]"]
    for number in range(24):
        literals = [(variable, rng.randrange(2)) for variable in rng.sample(range(12), rng.choice([2, 3, 3, 4]))]
        clause = " or ".join(f"x[{variable}] = {value}" for variable, value in literals)
        lines.append(clause if number % 3 else f"@ 0.7: {clause}")
        holds = torch.stack([y[:, variable] == value for variable, value in literals]).any(0)
        scores = torch.where(holds, scores, -torch.inf if number % 3 else scores - 0.7)
    few = rng.sample(range(12), 5)
    lines.append(f"{'exactly' if seed % 2 else 'at_most'}(1, {', '.join(f'x[{variable}]' for variable in few)})")
    scores = scores.masked_fill((y[:, few].sum(1) > 1) | (y[:, few].sum(1) < seed % 2), -torch.inf)
    teacher = ln.Rules("\n".join(lines)).teacher(logits)
    torch.testing.assert_close(teacher.log_partition, scores.logsumexp(0))
    torch.testing.assert_close(teacher.marginals, scores.softmax(0) @ y.double())
    assert teacher.mode.tolist() == y[scores.argmax()].tolist()


def test_range_masks_behave_as_ints_do():
    rng = random.Random(0)
    for _ in range(300):
        left, right = rng.getrandbits(12), rng.getrandbits(12)
        first, second = (masks.mask_of(masks.ranges_of(bits), as_ranges=True) for bits in (left, right))
        for ours, bits in ((first & second, left & right), (first & ~second, left & ~right)):
            assert masks.values_of(masks.ranges_of(ours)) == [value for value in range(12) if bits >> value & 1]
            assert ours == masks.mask_of(masks.ranges_of(bits), as_ranges=True)
