"""Stretches of a log in which a signal was not sampled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from logicnet.stl.evaluation.stamps import StepFunction, Ticks

UNUSUAL = 10  # with no stated limit, a gap is this many of a signal's usual steps


@dataclass(frozen=True)
class Gaps:
    """Where some signals went without a sample.

    Attributes:
        signals: Those that share these gaps.
        after: `[gaps]`, the sample that each gap follows.
        until: `[gaps]`, the sample that ends it, or the log's last.
        lengths: `[gaps]`, in seconds, or in samples if the log has no clock.
    """

    signals: Sequence[str]
    after: np.ndarray
    until: np.ndarray
    lengths: np.ndarray


def find_gaps(ticks: Ticks, names: Sequence[str], taken: Mapping[str, np.ndarray], longest: float | None) -> list[Gaps]:
    """The gaps of more than `longest` seconds, or else those that are unusual for their signal.

    Args:
        ticks: The time of each row.
        names: The signals.
        taken: For those with blanks, which rows have a sample.
        longest: The longest time that a value may be held.
    """
    last = len(ticks.counts) - 1
    groups = [([name], np.flatnonzero(taken[name])) for name in names if name in taken]
    complete = [name for name in names if name not in taken]
    if complete:
        groups.insert(0, (complete, np.arange(last + 1)))
    found = []
    for signals, rows in groups:
        following = np.append(rows[1:], last)
        lengths = ticks.counts[following] - ticks.counts[rows]
        if longest is not None:
            limit = _in_ticks(longest, ticks)
        elif len(rows) > 2:
            limit = UNUSUAL * int(np.median(lengths[:-1]))
        else:
            continue
        long = np.flatnonzero(lengths > limit)
        if len(long):
            found.append(Gaps(signals, rows[long], following[long], lengths[long] * (ticks.seconds or 1.0)))
    return found


def known_until_stale(ticks: Ticks, taken: np.ndarray | None, longest: float) -> StepFunction | None:
    """1 while a signal's latest sample is at most `longest` seconds old, and else -1. None if it always is."""
    sampled = ticks.counts if taken is None else ticks.counts[taken]
    following = np.append(sampled[1:], ticks.counts[-1] + 1)
    stale_from = sampled + _in_ticks(longest, ticks) + 1
    stale = stale_from < following
    if not stale.any():
        return None
    changes = np.concatenate([[0], np.stack([stale_from[stale], following[stale]], 1).ravel()])
    changes = changes[changes <= ticks.counts[-1]]
    return StepFunction(changes, np.where(np.arange(len(changes)) % 2, -1.0, 1.0))


def _in_ticks(seconds: float, ticks: Ticks) -> int:
    assert ticks.seconds is not None
    return int(min(seconds / ticks.seconds + 1e-3, 2.0**60))
