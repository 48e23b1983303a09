"""Signal temporal logic: differentiable robustness, and formulas learned from labelled signals."""

from importlib import import_module
from typing import Any

# Names load on first use: checking or applying a formula needs neither torch nor scikit-learn.
_HOMES = {
    "parse": "parser",
    "Formula": "formula",
    "FormulaLoss": "learnable",
    "LearnableFormula": "learnable",
    "FormulaClassifier": "classifier",
    "VibrationFeatures": "vibration",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
