"""The time stamps of a recording."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logicnet.stl.ast import SECONDS, UNIT_SPELLINGS

UNEVEN = 0.05  # in an even signal, a step may differ from the usual one by this share
_TIME = re.compile(
    r"(?:t|(?i:time|time_?stamp|date_?time|date|seconds|elapsed(?:[\s_]?time)?))"
    r"(?:[\s_(\[]*(?i:(s|sec|seconds|ms|us|µs|μs|ns))|[\s_(\[]+(?i:(min|minutes|h|hours)))?[)\]]?"
)
_UNIX_TIMES = (1e9, 4e9)  # the years 2001 to 2096


@dataclass(frozen=True)
class Clock:
    """`readings` never fall, and each counts `unit` seconds; None if that is not known."""

    readings: np.ndarray
    unit: float | None

    @cached_property
    def is_even(self) -> bool:
        """Whether the steps are equal, within 5% or the rounding of the stamps' last digit."""
        steps = np.diff(self.readings)
        if not len(steps):
            return True
        if steps.min() <= 0:
            return False
        usual = float(np.quantile(steps, 0.5, method="lower"))
        furthest = np.abs(steps - usual).max()
        if furthest <= UNEVEN * usual:
            return True
        # Stamps rounded to a last digit (8 ms, 7 ms, 8 ms at 128 Hz) still lie within half of it from an even grid.
        digit = 10 ** np.floor(np.log10(usual / 4))
        if len(steps) < 8 or furthest > 1.2 * digit:
            return False
        elapsed = self.readings - self.readings[0]
        positions = np.arange(len(elapsed))
        ideal = np.polyval(np.polyfit(positions, elapsed, 1), positions)
        return bool(np.abs(elapsed - ideal).max() <= 0.6 * digit)

    @cached_property
    def step(self) -> float | None:
        """The usual step between readings, leaving out gaps and repeats; None if time never moves."""
        steps = np.diff(self.readings)
        steps = steps[steps > 0]
        if not len(steps):
            return None
        median = np.quantile(steps, 0.5, method="lower")
        return float(steps[(steps > median / 1.5) & (steps < 1.5 * median)].mean())

    @property
    def rate(self) -> float | None:
        """The usual samples a second."""
        if self.step is None or self.unit is None:
            return None
        return 1 / (self.step * self.unit)

    def at_rate(self, rate: float) -> "Clock":
        """The clock whose usual step is one sample at `rate` Hz."""
        return Clock(self.readings, 1 / (rate * (self.step or 1.0)))


def is_time(name: str) -> bool:
    """Whether a column or variable of this name holds time stamps."""
    return bool(_TIME.fullmatch(name.strip()))


def unit_of(name: str, first: float) -> float | None:
    """The seconds that a number counts under this name: 1, unless the name gives another unit.

    Under "date" or "timestamp" it could count days, seconds or milliseconds. There, only the size of a Unix time,
    in its `first` stamp, tells.
    """
    match = _TIME.fullmatch(name.strip())
    if not match:
        return None
    written = match[1] or match[2]
    if written:
        return SECONDS[UNIT_SPELLINGS.get(written.lower(), written.lower())]
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        if _UNIX_TIMES[0] <= first * unit < _UNIX_TIMES[1]:
            return unit
    if re.search("date|stamp", name.lower()):
        return None
    return 1.0
