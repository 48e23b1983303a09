"""Choosing the alignment period from the projection-energy curve."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from logicnet.cyfa.head import Alignment, HeadFit

MAX_RUNS = 4
SWINGING = 0.005  # energy given back for each alignment, above which the features drift too far between two
LOCKED = 0.02  # the range of a curve that hardly moves


def starting_period(rows: int) -> int:
    """A period that suits so many training rows: longer for more."""
    if rows < 10_000:
        return 20
    if rows < 100_000:
        return 40
    return 80


def next_period(fit: HeadFit, period: int) -> int:
    """Half the period if the curve swings, twice if it is locked, and otherwise the same."""
    if not fit.aligned_steps:
        return period
    curve = np.array(fit.energy)[np.array(fit.energy_at) >= fit.aligned_steps[0]]
    if len(curve) < 3:
        return period
    changes = np.diff(curve)
    # A curve that only rises, or only falls, gives nothing back.
    given_back = min(changes[changes > 0].sum(), -changes[changes < 0].sum())
    if given_back > SWINGING * len(fit.aligned_steps):
        return max(period // 2, 1)
    if np.ptp(curve) < LOCKED:
        return 2 * period
    return period


def train_at_chosen_period(train: Callable[[Alignment], HeadFit], settings: Alignment, rows: int) -> HeadFit:
    """Train once, or with `period="auto"` again until the curve asks for no period that is still untried.

    Every run is a whole one, since a period's effect often shows only late. The last is kept.
    """
    if settings.period != "auto":
        return replace(train(settings), periods=[settings.period])
    period = starting_period(rows)
    tried: list[int] = []
    while period not in tried and len(tried) < MAX_RUNS:
        fit = train(replace(settings, period=period))
        tried.append(period)
        period = next_period(fit, period)
    return replace(fit, periods=tried)
