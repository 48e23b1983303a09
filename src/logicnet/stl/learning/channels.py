"""What a term may compare: a channel, or its moving mean, slope, curvature or roughness."""

from typing import NamedTuple

import numpy as np

from logicnet.stl.ast import Calculation, Expression
from logicnet.stl.evaluation.arrays import difference, moving_mean

SHORTEST = 8  # signals with fewer samples are read as they are
LAG_SHARES = (0, 1 / 64, 1 / 32, 1 / 16, 1 / 8)  # of the signals' usual length


class Channel(NamedTuple):
    """Input `source`, differenced `order` times over `lag` samples, and then averaged over `width` samples.

    A difference that is averaged loses its sign first, and so measures roughness.
    """

    source: int
    order: int = 0
    lag: int = 0
    width: int = 0

    @property
    def is_derived(self) -> bool:
        return bool(self.order or self.width)

    def expression(self, name: str) -> Expression:
        """How a formula spells it, for an input of this name."""
        expression: Expression = name
        for _ in range(self.order):
            expression = Calculation("diff", (expression,) if self.lag == 1 else (expression, float(self.lag)))
        if self.order and self.width:
            expression = Calculation("abs", (expression,))
        if self.width:
            expression = Calculation("mean", (expression, float(self.width)))
        return expression

    def of(self, values: np.ndarray) -> np.ndarray:
        """Its samples, from those of its input, `[..., time]`."""
        for _ in range(self.order):
            values = difference(values, self.lag)
        if self.order and self.width:
            values = np.abs(values)
        if self.width:
            values = moving_mean(values, self.width)
        return values


def derived_channels(source: int, usual: int, longest: int) -> list[Channel]:
    """The channels derived from one input, at time scales that suit signals of the usual and the longest length."""
    if usual < SHORTEST:
        return []
    wide = sorted({max(round(usual / 4), 2), longest})
    channels = [Channel(source, width=width) for width in sorted({max(round(usual / 16), 2), *wide})]
    for lag in sorted({max(round(usual * share), 1) for share in LAG_SHARES}):
        for order in (1, 2):
            channels += [Channel(source, order, lag, width) for width in (0, *wide)]
    return channels
