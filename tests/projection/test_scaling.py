"""`project` on columns of very different sizes, against an enumeration of active sets in exact fractions."""

import os
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
import torch

import logicnet as ln

SYSTEMS = 40 * int(os.environ.get("FUZZ", 1))
SIZES = np.array([1e-6, 1e-3, 1, 1e3, 1e6, 5e8])


def solve_exactly(matrix, right):
    """Gauss-Jordan elimination. None if the matrix is singular."""
    rows = [[*row, value] for row, value in zip(matrix, right, strict=True)]
    for column in range(len(rows)):
        pivot = next((row for row in rows[column:] if row[column]), None)
        if pivot is None:
            return None
        rows.remove(pivot)
        rows = [[x - row[column] / pivot[column] * p for x, p in zip(row, pivot, strict=True)] for row in rows]
        rows.insert(column, [value / pivot[column] for value in pivot])
    return [row[-1] for row in rows]


def nearest_exactly(point, a, b, equal):
    """The one feasible point whose multipliers, for some set of tight constraints, have the right signs."""
    point, a, b = (np.vectorize(Fraction, otypes=[object])(array) for array in (point, a, b))
    gram, excess = a @ a.T, a @ point - b
    always, others = np.flatnonzero(equal).tolist(), np.flatnonzero(~equal).tolist()
    for count in range(len(point) - len(always) + 1):
        for chosen in combinations(others, count):
            tight = [*always, *chosen]
            forces = solve_exactly(gram[np.ix_(tight, tight)].tolist(), excess[tight])
            if forces is not None and all(force >= 0 for force in forces[len(always) :]):
                y = point - sum(force * a[row] for force, row in zip(forces, tight, strict=True))
                if (a @ y <= b).all():
                    return y.astype(float)
    raise AssertionError("the system is not feasible")


def scaled_system(seed, degenerate=False):
    """Rules a·y <= b or = b, whose terms are all near one when each column is near its size, and points to project.

    A degenerate system has repeated equalities and bounds without room, so it is feasible only to within rounding.
    """
    rng = np.random.default_rng(seed)
    width, count = rng.integers(2, 6), rng.integers(2, 8)
    sizes = rng.choice(SIZES, width) * rng.choice([1, 0.3, 7], width)
    whole = rng.integers(-4, 5, (count, width)) * (rng.random((count, width)) < 0.7)
    whole[np.arange(count), rng.integers(width, size=count)] = rng.choice([-1, 1], count)
    equal = rng.random(count) < 0.3
    room = 0.05 + rng.random(count)
    if degenerate:
        room *= rng.random(count) < 0.5
    while not degenerate and equal.any() and np.linalg.matrix_rank(whole[equal]) < equal.sum():
        equal[equal.argmax()] = False
    a = whole / sizes * rng.choice([1, 1, *sizes], count)[:, None]
    b = a @ (rng.normal(size=width) * sizes) + room * ~equal * (abs(a) @ sizes)
    lines = [
        " + ".join(f"{slope!r} * y[{i}]" for i, slope in enumerate(row) if slope)
        + f" {'=' if same else '<='} {limit!r}"
        for row, limit, same in zip(a.tolist(), b.tolist(), equal, strict=True)
    ]
    points = np.vstack([np.zeros(width), 3 * rng.normal(size=(3, width)) * sizes])
    return "\n".join([f"number y[{width}]", *lines]), points, sizes, (a, b, equal)


# In system 491, rounding in the shares makes the two halves of an equality seem to conflict.
@pytest.mark.parametrize("seed", sorted({*range(SYSTEMS), 491}))
def test_it_finds_the_nearest_point_in_every_column(seed):
    text, points, sizes, constraints = scaled_system(seed)
    rules = ln.Rules(text)
    found = rules.project(torch.tensor(points))
    assert rules.check(found).all()
    for point, y in zip(points, found.numpy(), strict=True):
        wanted = nearest_exactly(point, *constraints)
        np.testing.assert_array_less(abs(y - wanted), 1e-6 * (sizes + abs(wanted)))


@pytest.mark.parametrize("seed", range(SYSTEMS))
def test_systems_that_hold_only_to_within_rounding_are_served(seed):
    text, points, _, _ = scaled_system(seed, degenerate=True)
    rules = ln.Rules(text)
    for dtype in torch.float64, torch.float32:
        assert rules.check(rules.project(torch.tensor(points, dtype=dtype))).all()


STORAGE = "number bytes, tb\nbytes = 1000000000000 * tb\n"
LADDER = "number y[9]\nforall i in 0..7: y[i] = 1000 * y[i + 1]\n"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (STORAGE + "tb >= 5", [5e12, 5]),
        (STORAGE + "tb >= 0.0000001", [1e5, 1e-7]),
        (STORAGE + "tb > 5", [5.000001e12, 5.000001]),
        (STORAGE + "tb >= 5 or bytes <= -6000000000000", [5e12, 5]),
        (STORAGE + "tb >= 7 or tb <= -6", [-6e12, -6]),
        (LADDER + "y[8] >= 2", [2 * 1000.0**power for power in range(8, -1, -1)]),
    ],
)
def test_units_far_apart(text, wanted):
    rules = ln.Rules(text)
    found = rules.project(torch.zeros(2, len(wanted), dtype=torch.float64))
    np.testing.assert_allclose(found[1], wanted, rtol=1e-9)
    assert rules.check(found).all()


@pytest.mark.parametrize(
    ("text", "conflict"),
    [
        (STORAGE + "tb >= 5\ntb <= 9\nbytes <= 4000000000000", 3),
        (STORAGE + "tb > 5\nbytes <= 5000000000000", 3),
        (STORAGE + "number x\n0.1 * bytes + 0.3 * x <= 0\nbytes + 3 * x >= 1\ntb >= 5", 2),
    ],
)
def test_true_conflicts_are_still_named(text, conflict):
    with pytest.raises(ln.Unsatisfiable) as caught:
        ln.Rules(text)
    assert len(caught.value.rules) == conflict


def test_derivatives_across_units():
    rules = ln.Rules("number bytes, tb, files\ngiven least, rate\nbytes = rate * tb\ntb >= least\nfiles >= tb")

    def project(values, least, rate):
        return rules.project(values, {"least": least, "rate": rate})

    inputs = tuple(torch.tensor(value, dtype=torch.float64) for value in ([0, 0, 9], 5, 1e12))
    wanted = [[[0, 0, 0], [0, 0, 0], [0, 0, 1]], [1e12, 1, 0], [5, 0, 0]]
    for differentiate in torch.func.jacrev, torch.func.jacfwd:
        for jacobian, values in zip(differentiate(project, (0, 1, 2))(*inputs), wanted, strict=True):
            np.testing.assert_allclose(jacobian, values, rtol=1e-9, atol=1e-12)
