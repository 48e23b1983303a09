"""Write a rule once; use it to teach, to penalise or to guarantee, on any PyTorch model."""

from importlib import import_module
from typing import TYPE_CHECKING

from logicnet import _serialization
from logicnet._version import __version__ as __version__

if TYPE_CHECKING:
    from logicnet import cyfa as cyfa
    from logicnet import diagnostics as diagnostics
    from logicnet import hf as hf
    from logicnet import kbqa as kbqa
    from logicnet import stl as stl
    from logicnet.adversarial.attack import worst_case_loss as worst_case_loss
    from logicnet.adversarial.attack import worst_input as worst_input
    from logicnet.adversarial.query import find_input as find_input
    from logicnet.adversarial.regions import Ball as Ball
    from logicnet.adversarial.regions import Box as Box
    from logicnet.automl.estimators.classifier import RuleClassifier as RuleClassifier
    from logicnet.automl.estimators.selector import RuleSelector as RuleSelector
    from logicnet.crf.module import CRF as CRF
    from logicnet.errors import ApproximationWarning as ApproximationWarning
    from logicnet.errors import InputError as InputError
    from logicnet.errors import Intractable as Intractable
    from logicnet.errors import RuleError as RuleError
    from logicnet.errors import Unsatisfiable as Unsatisfiable
    from logicnet.language.python_values import quote as quote
    from logicnet.losses.conditional import ConditionalLoss as ConditionalLoss
    from logicnet.losses.distillation import DistillationLoss as DistillationLoss
    from logicnet.losses.hidden import HiddenLoss as HiddenLoss
    from logicnet.rules import Rules as Rules
    from logicnet.teachers.amortised import AmortisedTeacher as AmortisedTeacher
    from logicnet.teachers.exact import Teacher as Teacher
    from logicnet.tensors.givens import Interval as Interval
    from logicnet.tensors.links import Pairs as Pairs
    from logicnet.weights.adaptive import DualAscent as DualAscent
    from logicnet.weights.adaptive import SoftmaxWeights as SoftmaxWeights
    from logicnet.weights.biases import starting_bias as starting_bias
    from logicnet.weights.imitation import GatedImitation as GatedImitation
    from logicnet.weights.learned import LearnedWeights as LearnedWeights
    from logicnet.weights.local import LocalWeights as LocalWeights
    from logicnet.weights.unlabelled.label_model import LabelModel as LabelModel

_serialization.allow_in_checkpoints(_serialization.blank_rules)

# Public names load on first use, so that `logicnet --help` does not wait for torch. A type checker sees the
# imports above in their place.
_HOMES = {
    "InputError": "errors",
    "RuleError": "errors",
    "Unsatisfiable": "errors",
    "Intractable": "errors",
    "ApproximationWarning": "errors",
    "Rules": "rules",
    "quote": "language.python_values",
    "Teacher": "teachers.exact",
    "CRF": "crf.module",
    "Interval": "tensors.givens",
    "Pairs": "tensors.links",
    "ConditionalLoss": "losses.conditional",
    "DistillationLoss": "losses.distillation",
    "DualAscent": "weights.adaptive",
    "SoftmaxWeights": "weights.adaptive",
    "LearnedWeights": "weights.learned",
    "LocalWeights": "weights.local",
    "LabelModel": "weights.unlabelled.label_model",
    "GatedImitation": "weights.imitation",
    "starting_bias": "weights.biases",
    "HiddenLoss": "losses.hidden",
    "Box": "adversarial.regions",
    "Ball": "adversarial.regions",
    "worst_input": "adversarial.attack",
    "worst_case_loss": "adversarial.attack",
    "find_input": "adversarial.query",
    "RuleClassifier": "automl.estimators.classifier",
    "RuleSelector": "automl.estimators.selector",
    "AmortisedTeacher": "teachers.amortised",
}
_SUBPACKAGES = ("stl", "kbqa", "cyfa", "diagnostics", "hf")

if not TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept any misspelt name
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name in _SUBPACKAGES:
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return [*_HOMES, *_SUBPACKAGES]
