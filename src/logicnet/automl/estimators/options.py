"""The parameters of `RuleClassifier`, as the options that `fit` takes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from logicnet.automl.estimators.inputs import one_per_row
from logicnet.automl.options import MAX_SEED, FitOptions, bad_option, is_whole
from logicnet.errors import InputError, Message, Option
from logicnet.models.networks import InputOptions
from logicnet.models.row_roles import RowRoles
from logicnet.training.job import Job

COLUMN_OPTIONS = ("ignore", "keep", "categorical", "text")
# What only the default models can use, each with the values that ask for nothing of them.
OF_DEFAULT_MODELS = {
    "method": (None, "plain"),
    "epochs": (None,),
    "device": (None,),
    "model": ("auto",),
    "effort": (1,),
}


def fit_options(parameters: Mapping[str, Any], roles: RowRoles, note: Callable[[str | Message], None]) -> FitOptions:
    """How to train. Raises `InputError` for a parameter that cannot be used, or would have no effect."""
    device = parameters["device"]
    if device is not None and not isinstance(device, str | torch.device):
        raise bad_option("device", 'a name such as "cpu" or "cuda"', device)
    if parameters["estimator"] is not None:
        unused = [Option(name) for name, values in OF_DEFAULT_MODELS.items() if parameters[name] not in values]
        unused += [Option(name) for name in COLUMN_OPTIONS if name != "ignore" and _columns(parameters, name)]
        if parameters["weights"] == "local":
            unused.append(Option("weights", "local"))
        if unused:
            raise InputError(unused[0], " is for the default models, and ", Option("estimator"), " takes their place.")
    same_names = ("strength", "epochs", "refit", "weights", "model", "effort", "metric", "imitation", "balance")
    return FitOptions(
        methods=[] if parameters["method"] is None else [parameters["method"]],
        seed=_seed(parameters["random_state"]),
        roles=roles,
        note=note,
        job=Job(device),
        **{name: parameters[name] for name in same_names},
    )


def input_options(parameters: Mapping[str, Any], roles: RowRoles) -> InputOptions:
    """How to read the features."""
    columns: dict[str, Any] = {name: _columns(parameters, name) for name in COLUMN_OPTIONS}
    return InputOptions(roles=roles, **columns)


def row_roles(
    rows: int, sample_weight: Any, groups: Any = None, times: Any = None, group: Any = None, time: Any = None
) -> tuple[RowRoles, pd.DataFrame]:
    """The columns with the rows' weights, groups and times, and those of them that were passed beside `X`."""
    passed = {"sample_weight": (sample_weight, None), "groups": (groups, group), "times": (times, time)}
    beside = pd.DataFrame(index=range(rows))
    names = []
    for argument, (values, column) in passed.items():
        if column is not None and not isinstance(column, str):
            raise bad_option(argument.removesuffix("s"), f"a column's name (`fit` takes `{argument}`)", column)
        if column is not None and values is not None:
            raise InputError("Give either ", Option(argument.removesuffix("s")), " or ", Option(argument), ".")
        if values is not None:
            column = f"({argument})"  # which no feature is named
            beside[column] = one_per_row(argument, values, rows, flat=True)
        names.append(column)
    if sample_weight is not None and (beside[names[0]] == 0).all():
        raise InputError("Every sample weight is zero, so there is nothing to learn from or to score.")
    return RowRoles(*names), beside


def _columns(parameters: Mapping[str, Any], option: str) -> list[str]:
    value = parameters[option]
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in names):
        raise bad_option(option, 'the names of columns, which in an array are "x0", "x1" and so on', value)
    return names


def _seed(random_state: int | np.random.RandomState | None) -> int:
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if not is_whole(random_state, 0, MAX_SEED):
        raise bad_option("random_state", "a whole number from 0 up, a RandomState or None", random_state)
    return int(random_state)
