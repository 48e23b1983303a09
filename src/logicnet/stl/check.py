"""Checking recordings against a formula, and finding where they break it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from logicnet.errors import InputError
from logicnet.stl.formula import Formula
from logicnet.stl.readers.recordings import Recording

_AHEAD = ("always", "eventually", "until", "unless", "next", "s_next")
_REACHED_BY = {"always": "once", "historically": "eventually"}


@dataclass(frozen=True)
class Violation:
    """`part` of the formula was needed, and false, at the samples from `first` to `last`. `worst` is its robustness."""

    part: Formula
    first: int
    last: int
    worst: float


@dataclass(frozen=True)
class Verdict:
    """Truth and robustness at time 0. `trace` is the robustness of the formula, as written, at every time."""

    holds: bool
    robustness: float
    violations: list[Violation]
    trace: np.ndarray


def requirement(formula: Formula) -> Formula:
    """What a recording has to satisfy at time 0. A formula that never looks ahead, like `x < 5`, has to hold always."""
    return formula if any(part.op in _AHEAD for part in formula.walk()) else Formula("always", (formula,))


def check(formula: Formula, recordings: Sequence[Recording]) -> list[Verdict]:
    """A verdict for each recording. Those of one length and rate are evaluated together."""
    batches: dict[tuple[int, float | None], list[int]] = {}
    for index, recording in enumerate(recordings):
        batches.setdefault((recording.values.shape[1], recording.rate), []).append(index)
    verdicts, required = {}, requirement(formula)
    for (time, rate), indices in batches.items():
        values = np.stack([recordings[index].values for index in indices], 1, dtype=np.float64)
        signals, period = dict(zip(recordings[indices[0]].channels, values, strict=True)), rate and 1 / rate
        try:
            traces = formula.robustness(signals, period=period)
        except InputError as error:
            others = f" (batch item 0 of {len(indices)})" if len(indices) > 1 else ""
            raise InputError(f"{recordings[indices[0]].name}{others}: {error}") from None
        found: list[list[Violation]] = [[] for _ in indices]
        at_start = np.broadcast_to(np.arange(time) == 0, traces.shape)
        for row, violation in _violations(required, signals, at_start, period):
            found[row].append(violation)
        for index, trace, violations in zip(indices, traces, found, strict=True):
            robustness = float(trace[0] if required is formula else trace.min()) + 0.0
            verdicts[index] = Verdict(not violations, robustness, sorted(violations, key=lambda v: v.first), trace)
    return [verdicts[index] for index in range(len(recordings))]


def _violations(
    formula: Formula, signals: Mapping[str, np.ndarray], needed: np.ndarray, period: float | None
) -> Iterator[tuple[int, Violation]]:
    """Follow a requirement down through `and`, `always` and `historically`, which need each of their inputs."""
    if formula.weights is None and formula.op == "and":
        for operand in formula.operands:
            yield from _violations(operand, signals, needed, period)
    elif formula.weights is None and formula.op in _REACHED_BY:
        reach = Formula(_REACHED_BY[formula.op], (Formula(">", ("needed", 0.0)),), formula.interval)
        yield from _violations(formula.operands[0], signals, reach.holds({"needed": needed}, period=period), period)
    elif (broken := needed & ~formula.holds(signals, period=period)).any():
        robustness = np.where(broken, formula.robustness(signals, period=period), np.inf)
        rows, edges = np.nonzero(np.diff(broken, prepend=False, append=False))
        worst = np.minimum.reduceat(robustness.ravel(), rows[::2] * broken.shape[1] + edges[::2]) + 0.0
        for row, first, end, least in zip(
            *(a.tolist() for a in (rows[::2], edges[::2], edges[1::2], worst)), strict=True
        ):
            yield row, Violation(formula, first, end - 1, least)
