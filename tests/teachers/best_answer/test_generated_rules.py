"""Best answers and conflicts against enumeration, on generated rules."""

import itertools
import math
import os

import pytest
import torch
from oracle import Case, random_case

import logicnet as ln

CASES = int(os.environ.get("LOGICNET_CASES", 15))
TOP = 3


def random_row(case, sequence, random):
    """The arguments of a call on one row, and the same without its masked positions for the oracle."""
    length = 4 if sequence else 1
    kept = torch.rand(length, generator=random) < (0.6 if sequence else 2)
    logits = 2 * torch.randn(length, case.width, generator=random).double()
    given = torch.rand(length, 2, generator=random).double()
    given[:, 1] = given[:, 1].round()
    age = torch.randint(10, 40, (), generator=random).double()
    known = torch.randint(2, (length, len(case.sizes)), generator=random)
    known[torch.rand(known.shape, generator=random) > 0.15] = -100
    weights = {"r0": 3 * torch.rand((), generator=random).double()} if case.rules[0][0] else {}

    def batched(values):
        return values[None] if sequence else values

    options = {
        "given": {"g": batched(given[:, 0]), "h": batched(given[:, 1]), "age": age[None]},
        "mask": kept[None] if sequence else None,
        "known": batched(known),
        "strength": 1.5,
        "weights": weights,
    }
    return batched(logits), options, kept, (logits[kept], given[kept].tolist(), float(age), known[kept], weights, 1.5)


def conflicts(case, names, row):
    some = Case("", [case.rules[int(name[1:])] for name in names], case.sizes)
    return bool((some.enumerate(*row[:4])[1] == -math.inf).all())


@pytest.mark.parametrize("sequence", [False, True], ids=["rows", "sequences"])
@pytest.mark.parametrize("seed", range(CASES))
def test_the_best_answers_or_a_smallest_conflict(seed, sequence, solve):
    case = random_case(seed, sequence)
    random = torch.Generator().manual_seed(seed)
    try:
        rules = ln.Rules(case.text)
    except ln.Unsatisfiable as error:
        _, _, kept, row = random_row(case, sequence, random)
        assert not kept.any() or conflicts(case, error.rules, (*row[:3], None))
        return
    hard = [f"r{number}" for number, (weight, _) in enumerate(case.rules) if weight is None]
    for _ in range(3):
        logits, options, kept, row = random_row(case, sequence, random)
        ys, scores = case.enumerate(*row)
        if scores.max() == -math.inf:
            with pytest.raises(ln.Unsatisfiable):
                solve(rules, logits, 0, **options)
            with pytest.raises(ln.Unsatisfiable) as raised:
                solve(rules, logits, **options)
            named = raised.value.rules
            assert conflicts(case, named, row)
            assert not any(conflicts(case, fewer, row) for fewer in itertools.combinations(hard, len(named) - 1))
            continue
        solve(rules, logits, 0, **options)
        answers = solve(rules, logits, TOP, **options)
        expected = torch.cat([scores, scores.new_full((TOP,), -math.inf)]).topk(TOP).values
        torch.testing.assert_close(answers.log_weights[:, 0], expected, atol=1e-5, rtol=0)
        assert answers.proved.all() and (answers.assignments[:, 0, ~kept] == -100).all()
        for answer, score in zip(answers.assignments[:, 0, kept], expected, strict=True):
            if score > -math.inf:
                assert scores[(ys == answer).flatten(1).all(1)].item() == pytest.approx(score.item(), abs=1e-5)
