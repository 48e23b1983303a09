"""Signal temporal logic: differentiable robustness, requirements on logs, and formulas learned from signals."""

from importlib import import_module
from typing import TYPE_CHECKING

# Names load on first use: checking or applying a formula needs neither torch nor scikit-learn.
_HOMES = {
    "parse": "parser",
    "Formula": "formula",
    "check_log": "monitoring.logs",
    "FormulaLoss": "learnable",
    "LearnableFormula": "learnable",
    "FormulaClassifier": "classifier",
    "VibrationFeatures": "vibration",
    "Bearing": "envelope",
    "EnvelopeFeatures": "envelope",
}
__all__ = [
    "Bearing",
    "EnvelopeFeatures",
    "Formula",
    "FormulaClassifier",
    "FormulaLoss",
    "LearnableFormula",
    "VibrationFeatures",
    "check_log",
    "parse",
]

if TYPE_CHECKING:
    from logicnet.stl.classifier import FormulaClassifier
    from logicnet.stl.envelope import Bearing, EnvelopeFeatures
    from logicnet.stl.formula import Formula
    from logicnet.stl.learnable import FormulaLoss, LearnableFormula
    from logicnet.stl.monitoring.logs import check_log
    from logicnet.stl.parser import parse
    from logicnet.stl.vibration import VibrationFeatures
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
