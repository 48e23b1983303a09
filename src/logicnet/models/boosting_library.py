"""Loading LightGBM. It imports scikit-learn if it can, which takes a second and serves only its own estimators."""

import sys
from typing import Any

# Set by a command that has the process to itself, where nobody will miss those estimators.
skips_estimators = False


def load_lightgbm() -> Any:
    """The `lightgbm` module."""
    modules: dict[str, Any] = sys.modules
    hides = skips_estimators and "sklearn" not in modules
    if hides:
        modules["sklearn"] = None  # which makes its import fail
    try:
        import lightgbm
    finally:
        if hides:
            del modules["sklearn"]
    return lightgbm
