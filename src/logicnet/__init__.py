"""Write a rule once; use it to teach, to penalise or to guarantee, on any PyTorch model."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Public names load on first use, so that `logicnet --help` does not wait for torch.
_HOMES = {
    "InputError": "errors",
    "RuleError": "errors",
    "Unsatisfiable": "errors",
    "Intractable": "errors",
    "ApproximationWarning": "errors",
    "Rules": "rules",
    "Teacher": "teachers.exact",
    "Interval": "tensors.givens",
    "Pairs": "tensors.links",
    "ConditionalLoss": "losses.conditional",
    "DistillationLoss": "losses.distillation",
    "DualAscent": "weights.adaptive",
    "SoftmaxWeights": "weights.adaptive",
    "LearnedWeights": "weights.learned",
    "LocalWeights": "weights.local",
    "GatedImitation": "weights.imitation",
    "HiddenLoss": "losses.hidden",
    "Box": "adversarial.regions",
    "Ball": "adversarial.regions",
    "worst_input": "adversarial.attack",
    "worst_case_loss": "adversarial.attack",
    "find_input": "adversarial.query",
    "RuleClassifier": "automl.estimator",
    "RuleSelector": "automl.selection",
    "AmortisedTeacher": "teachers.amortised",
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
