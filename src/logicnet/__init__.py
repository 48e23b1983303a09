"""Write a rule once; use it to teach, to penalise or to guarantee, on any PyTorch model."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Public names load on first use, so that `logicnet --help` does not wait for torch.
_HOMES = {
    "InputError": "errors",
    "RuleError": "errors",
    "Unsatisfiable": "errors",
    "Rules": "rules",
    "Teacher": "inference.teacher",
    "Interval": "inference.givens",
    "Pairs": "inference.links",
    "ConditionalLoss": "losses.conditional",
    "DistillationLoss": "losses.distillation",
    "DualAscent": "losses.adaptive",
    "SoftmaxWeights": "losses.adaptive",
    "LearnedWeights": "losses.likelihood",
    "LocalWeights": "losses.local",
    "GatedImitation": "losses.gating",
    "HiddenLoss": "losses.hidden",
    "Box": "feasible.regions",
    "Ball": "feasible.regions",
    "worst_input": "feasible.attack",
    "worst_case_loss": "feasible.attack",
    "find_input": "feasible.query",
    "RuleClassifier": "training.estimator",
    "RuleSelector": "training.selection",
    "AmortisedTeacher": "training.amortised",
}
_SUBPACKAGES = ("stl", "kbqa", "cyfa", "diagnostics")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*_HOMES, *_SUBPACKAGES]
