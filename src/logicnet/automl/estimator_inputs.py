"""The arguments of a scikit-learn estimator, as the rules and the table that `fit` takes."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from logicnet.automl.options import bad_option
from logicnet.errors import InputError, did_you_mean, listing
from logicnet.io.table import Table
from logicnet.io.typed_tables import from_frame
from logicnet.models.tabular import find_column, rule_columns
from logicnet.rules import Rules

# Whatever `pandas.DataFrame` takes, or a sparse matrix.
TableLike: TypeAlias = Any
GivenColumns: TypeAlias = Mapping[str, Any] | pd.DataFrame | None


def as_rules(rules: object) -> Rules:
    """An estimator's `rules` parameter, which may be text."""
    if isinstance(rules, Rules):
        return rules
    if not isinstance(rules, str):
        raise bad_option("rules", 'a Rules or its text, such as "label bird, animal; bird -> animal"', rules)
    return Rules(rules)


def feature_frame(X: TableLike) -> pd.DataFrame:
    """`X` with a name for every column. Those of an array are x0, x1, and so on."""
    frame = pd.DataFrame(X.toarray() if issparse(X) else X).infer_objects()
    return frame.rename(columns=lambda name: name if isinstance(name, str) else f"x{name}")


def unlabelled_table(X: TableLike, given: GivenColumns) -> Table:
    """The features and the givens, side by side."""
    return _side_by_side([feature_frame(X), *_given_frames(given)])


def labelled_table(rules: Rules, X: TableLike, y: TableLike, given: GivenColumns) -> Table:
    """The features, the givens and the targets, side by side."""
    targets = _target_frame(rules, y)
    if isinstance(X, pd.DataFrame):
        leaked = [str(name) for name in targets if name in X.columns]
        if leaked:
            raise InputError(f"X holds {listing(leaked)}, which y holds too.", hint="Drop the targets from X.")
    givens = _given_frames(given)
    for frame in givens:
        _require_declared(rules, frame)
    return _side_by_side([feature_frame(X), *givens, targets])


def _target_frame(rules: Rules, y: TableLike) -> pd.DataFrame:
    """Named columns go by their names. Only those of an array, or a single one, go by position."""
    if y is None:
        raise InputError("y should hold the targets; got None.")
    targets = pd.DataFrame(y.toarray() if issparse(y) else y)
    outputs = rules.outputs
    several = len(outputs) > 1 or targets.shape[1] > 1
    if several and any(isinstance(name, str) for name in targets.columns):
        table = from_frame(targets.head(1), "y")
        own = rule_columns(table, rules.layout)
        missing = [name for name in outputs if find_column(table, name) is None]
        if missing:
            advice = did_you_mean(missing[0], [name for name in table.columns if name not in own]).strip()
            hint = advice or "Name its columns after the outputs, or pass an array whose columns are in their order."
            raise InputError(f"y has no column for {listing(missing)}.", hint=hint)
        # Any other column would be taken for a feature, which no later X could supply.
        others = [name for name in table.columns if name not in own]
        if others:
            raise InputError(f"y holds {listing(others)}, which the rules do not declare.", hint="Drop it from y.")
        return targets
    if targets.shape[1] != len(outputs):
        raise InputError(f"y should have {len(outputs)} column(s), one for each output; got {targets.shape[1]}.")
    return targets.set_axis(outputs, axis=1)


def _given_frames(given: GivenColumns) -> list[pd.DataFrame]:
    if given is None:
        return []
    if not isinstance(given, Mapping | pd.DataFrame):
        raise InputError(f"given should be a dict by name, or a DataFrame; got {type(given).__name__}.")
    frames = []
    for name, values in given.items():
        array = np.asarray(values)
        if array.ndim == 0:
            raise InputError(f'given["{name}"] should have a value for each row; got {values!r:.80}.')
        frames.append(pd.DataFrame({name: array.tolist()}))
    return frames


def _require_declared(rules: Rules, given: pd.DataFrame) -> None:
    """A given that no rule can read would silently become a feature."""
    table = from_frame(given.head(1), "given")
    if set(table.columns) - rule_columns(table, rules.layout):
        name = str(given.columns[0])
        declared = [declaration.name for declaration in rules.layout.of_kind("given", "link")]
        hint = (
            did_you_mean(name, set(declared) - {name}).strip() or "Check its shape, or put it in X if it is a feature."
        )
        raise InputError(f'given holds "{name}", which matches no given that the rules declare.', hint=hint)


def _side_by_side(frames: list[pd.DataFrame]) -> Table:
    lengths = [len(frame) for frame in frames]
    if len(set(lengths)) > 1:
        raise InputError(f"X, the givens and y should have the same number of rows; got {lengths}.")
    return from_frame(pd.concat([frame.reset_index(drop=True) for frame in frames], axis=1), "X")
