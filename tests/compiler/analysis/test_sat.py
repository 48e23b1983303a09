"""The SAT solver and the search for a smallest conflict, against enumeration."""

import itertools
import random

import pytest

from logicnet.compiler.analysis.sat import GaveUp, SatSolver, smallest_conflict


def holds(count, true):
    bound, weights, literals = count
    return (
        sum(w for w, literal in zip(weights, literals, strict=True) if (abs(literal) in true) == (literal > 0)) >= bound
    )


def test_counts_added_between_questions_match_enumeration():
    verdicts = []
    for seed in range(15):
        draw = random.Random(seed)
        solver = SatSolver()
        variables = [solver.variable() for _ in range(6)]
        worlds = [set(itertools.compress(variables, bits)) for bits in itertools.product([0, 1], repeat=6)]
        counts = {}
        for _ in range(12):
            literals = [draw.choice([-1, 1]) * draw.choice(variables) for _ in range(draw.randint(1, 6))]
            weights = [draw.choice([1, 1, 2, 5]) for _ in literals]
            count = (draw.randint(0, sum(weights) + 1), weights, literals)
            counts[solver.at_least(*count)] = count
            asked = {key: draw.random() < 0.5 for key in draw.sample(sorted(counts), min(len(counts), 3))}
            assumptions = {key if wanted else -key: (counts[key], wanted) for key, wanted in asked.items()}
            core = solver.core(list(assumptions))
            verdicts.append(core is None)
            if core is None:
                true = solver.true_variables()
                assert all(holds(count, true) == wanted for count, wanted in assumptions.values())
            else:
                blamed = [assumptions[literal] for literal in core]
                assert not any(all(holds(count, world) == wanted for count, wanted in blamed) for world in worlds)
    assert 40 < sum(verdicts) < 140


def test_a_hard_question_ends_with_the_budget():
    solver = SatSolver(50_000)
    pigeons = [[solver.variable() for _ in range(12)] for _ in range(13)]
    for holes in pigeons:
        solver.add_clause(*holes)
    for hole in zip(*pigeons, strict=True):
        solver.add_exactly_one(hole)
    with pytest.raises(GaveUp):
        solver.core([])


def test_the_conflict_found_is_a_smallest_one():
    for seed in range(20):
        draw = random.Random(seed)
        clashes = [set(draw.sample(range(12), draw.randint(2, 7))) for _ in range(5)]

        def conflict(rules, clashes=clashes):
            return list(rules) if any(clash <= set(rules) for clash in clashes) else None

        found = set(smallest_conflict(range(12), conflict))
        assert found in clashes and len(found) == min(map(len, clashes))
