"""Warning of an approximation, at the line of the user's code that asked for it."""

import sys
import warnings
from pathlib import Path

from logicnet.errors import ApproximationWarning


def warn_of_approximation(message: str) -> None:
    """Issue an `ApproximationWarning` from the first frame outside the package."""
    package = str(Path(__file__).parents[1])
    frame = sys._getframe()
    level = 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level += 1
    warnings.warn(message, ApproximationWarning, stacklevel=level)
