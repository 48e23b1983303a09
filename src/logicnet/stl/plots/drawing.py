"""What the pictures share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

MAX_POINTS = 2000
BLUE = "#0b61a4"
GREY = "#9a9a9a"
AMBER = "#f2b134"
RED = "#b3261e"
GREEN = "#2e7d32"


@contextmanager
def plain_text() -> Iterator[None]:
    """Labels are the user's text: a dollar sign must not start mathematics, nor a missing glyph a warning."""
    with rc_context({"text.parse_math": False, "font.size": 9}), warnings.catch_warnings(action="ignore"):
        yield


def as_png(figure: Figure) -> bytes:
    """The figure as a file's content."""
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100)
    return content.getvalue()


def outline(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`[points, 2]` to draw. A long signal is thinned to each stretch's extremes, which are what formulas read."""
    if len(values) <= MAX_POINTS:
        return np.stack([times, values], 1)
    starts = np.linspace(0, len(values), MAX_POINTS // 2, endpoint=False).astype(int)
    extremes = np.stack([np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)], 1)
    return np.stack([times[starts].repeat(2), extremes.ravel()], 1)
