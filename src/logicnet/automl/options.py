"""The options of `fit`, checked before any data is read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from logicnet.errors import InputError, Message, Option, did_you_mean, listing
from logicnet.models.row_roles import RowRoles
from logicnet.training.job import Job

WEIGHINGS = ("learned", "local", "written")
MODELS = ("auto", "network", "trees")
METRICS = ("log_loss", "accuracy", "balanced_accuracy", "f1", "auprc", "auc", "r2", "rmse", "mae")
# scikit-learn's names, and others in common use.
METRIC_ALIASES = {"logloss": "log_loss", "average_precision": "auprc", "ap": "auprc", "roc_auc": "auc", "mse": "rmse"}
MAX_SEED = 2**63
MAX_STRENGTH = 1e6
MAX_LEARNING_RATE = 10
EFFORTS = 0.1, 100


@dataclass(frozen=True)
class FitOptions:
    """How to train. A value that cannot be used raises `InputError`, and None leaves the choice to the network.

    Attributes:
        methods: The ways to train, by name; the default ones if empty.
        seed: Of the split and of training.
        strength: Multiplies the weight of every soft rule.
        epochs: The most passes over the rows.
        batch_size: The rows in one step.
        learning_rate: The size of a step.
        refit: Whether the winner is trained again with the validation rows too.
        weights: "learned" lowers a soft rule's weight where the labels break it, "local" does so by region, and
            "written" keeps it.
        model: "network", "trees", or "auto" for a blend of those and a linear model.
        effort: Multiplies the work that a blend is allowed.
        metric: What to stop and to choose on, from `METRICS`. By default it suits the targets.
        roles: The columns with the rows' weights, groups and times. They must also be kept from the features.
        imitation: The weight of imitating the teacher in "distill", from 0 to 1, in place of a schedule.
        balance: The share of each class, for learning from rules alone.
        progress: Whether to show how training goes.
        note: Is called with what the user should know.
        job: The device, the processes and the checkpoints.

    >>> FitOptions(epochs=-3)
    Traceback (most recent call last):
    logicnet.errors.InputError: `epochs` should be a whole number, 1 or more; got -3.
    """

    methods: Sequence[str] = ()
    seed: int = 0
    strength: float = 1.0
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    refit: bool | None = None
    weights: str = "learned"
    model: str = "auto"
    effort: float = 1.0
    metric: str | None = None
    roles: RowRoles = field(default_factory=RowRoles)
    imitation: float | None = None
    balance: str | Mapping[Any, float] | Sequence[float] | None = None
    progress: bool = False
    note: Callable[[str | Message], None] = lambda message: None
    job: Job = field(default_factory=Job)

    def __post_init__(self) -> None:
        for method in self.methods:
            if not isinstance(method, str):
                raise bad_option("method", "the name of a method", method)
        if not is_whole(self.seed, 0, MAX_SEED):
            raise bad_option("seed", "a whole number, 0 or more", self.seed)
        if not _is_real(self.strength, 0, MAX_STRENGTH):
            raise bad_option("strength", f"a number from 0 to {MAX_STRENGTH:,.0f}", self.strength)
        for name, count in ("epochs", self.epochs), ("batch_size", self.batch_size):
            if count is not None and not is_whole(count, 1):
                raise bad_option(name, "a whole number, 1 or more", count)
        rate = self.learning_rate
        if rate is not None and (not _is_real(rate, 0, MAX_LEARNING_RATE) or rate == 0):
            raise bad_option("learning_rate", f"above 0, and {MAX_LEARNING_RATE} at most", rate)
        if not _is_real(self.effort, *EFFORTS):
            raise bad_option("effort", f"a number from {EFFORTS[0]} to {EFFORTS[1]}", self.effort)
        if self.refit is not None and not isinstance(self.refit, bool | np.bool_):
            raise bad_option("refit", "True, False or None", self.refit)
        if self.imitation is not None and not _is_real(self.imitation, 0, 1):
            raise bad_option("imitation", "a number from 0 to 1", self.imitation)
        _require_choice("weights", self.weights, WEIGHINGS)
        _require_choice("model", self.model, MODELS)
        if self.metric is not None:
            spelled = str(self.metric).lower().replace("-", "_").replace(" ", "_")
            object.__setattr__(self, "metric", METRIC_ALIASES.get(spelled, spelled))
            _require_choice("metric", self.metric, METRICS)


def _require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        hint = did_you_mean(str(value), choices).strip() or f"Choose from {listing(choices)}."
        raise InputError(f'"{value}" is not a way to set ', Option(name), ".", hint=hint)


def bad_option(name: str, wanted: str, value: object) -> InputError:
    """The error for an option whose value is not what is `wanted`."""
    return InputError(Option(name), f" should be {wanted}; got {value!r:.80}.")


def is_whole(value: object, low: float, high: float = np.inf) -> bool:
    """Whether `value` is an integer of Python's or NumPy's within bounds. True and False are not."""
    return isinstance(value, Integral) and _is_real(value, low, high)


def _is_real(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) <= high
