"""Checking a log that is in memory."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from logicnet.errors import InputError
from logicnet.stl.ast import FormulaTree
from logicnet.stl.evaluation.arrays import as_numpy
from logicnet.stl.evaluation.inputs import check_order, read_signals, read_times
from logicnet.stl.monitoring.monitor import LogMonitor, Outcome
from logicnet.stl.monitoring.requirements import parse_requirements
from logicnet.stl.readers.clock import Clock
from logicnet.stl.readers.recording import Recording, refuse_empty_signals


def check_log(
    requirements: str,
    signals: Mapping[str, Any],
    *,
    times: Any = None,
    period: float | None = None,
    max_gap: float | None = None,
) -> dict[str, Outcome]:
    """Check one log against named requirements, as `logicnet stl check` does.

    Args:
        requirements: The text of a file of requirements, or one formula.
        signals: `[time]` numbers, Booleans or text for each name, such as a data frame. NaN and None are blanks.
        times: `[time]`, in seconds or as `datetime64`.
        period: The seconds between samples, if they are evenly spaced.
        max_gap: The seconds for which a value may be held before it counts as unknown.

    Returns:
        Each requirement's `verdict`, `robustness`, `vacuous` and `places`, by its name.

    >>> outcome = check_log("cool: always(temp < 95)", {"temp": [90, None, 97]}, times=[0, 0.4, 1.1])["cool"]
    >>> outcome.verdict, outcome.robustness, outcome.places[0].first
    ('violated', -2.0, 2)
    """
    if times is not None and period is not None:
        raise InputError("Give period or times, not both.")
    for name, seconds in (("period", period), ("max_gap", max_gap)):
        if seconds is not None and not 0 < seconds < math.inf:
            raise InputError(f"{name} should be a positive number of seconds; got {seconds}.")
    parsed = parse_requirements(requirements)
    everything = FormulaTree("and", tuple(requirement.formula for requirement in parsed))
    samples, _ = read_signals(everything, signals, {}, needs_torch=False)
    values = np.stack([as_numpy(signal) for signal in samples.values.values()])
    if values.ndim != 2:
        raise InputError(f"A log has one axis, time; its signals have shape {values.shape[1:]}.")
    clock = None
    if times is not None:
        stamps, unit = read_times(times, values.shape[1:])
        check_order(stamps, lambda step: f"times, at sample {step}")
        clock = Clock(stamps, unit)
    recording = Recording(
        "The log",
        values,
        tuple(samples.values),
        group="",
        rate=1 / period if period else None,
        clock=clock,
        vocabularies=samples.vocabularies,
        offered=tuple(samples.offered),
    )
    refuse_empty_signals(recording)
    monitor = LogMonitor(recording, max_gap)
    return {requirement.name: monitor.check(requirement) for requirement in parsed}
