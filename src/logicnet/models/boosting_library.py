"""Loading LightGBM. It imports scikit-learn if it can, which takes a second and serves only its own estimators."""

import sys
from typing import Any

from logicnet.errors import InputError

# Set by a command that has the process to itself, where nobody will miss those estimators.
skips_estimators = False


def load_lightgbm() -> Any:
    """The `lightgbm` module. Raises `InputError` if the system lacks a library that it needs."""
    modules: dict[str, Any] = sys.modules
    hides = skips_estimators and "sklearn" not in modules
    if hides:
        modules["sklearn"] = None  # which makes its import fail
    try:
        import lightgbm
    except OSError as error:
        hint = "Install the OpenMP runtime: `brew install libomp` on macOS, or the package libgomp1 on Linux."
        raise InputError(f"LightGBM, which grows and walks the trees, cannot be loaded: {error}", hint=hint) from None
    finally:
        if hides:
            del modules["sklearn"]
    return lightgbm
