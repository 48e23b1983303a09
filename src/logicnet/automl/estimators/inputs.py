"""The rows that a scikit-learn estimator is given, as the table that `fit` takes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils import check_array

from logicnet.automl.estimators.scalers import refuse_scaled_givens
from logicnet.errors import InputError, did_you_mean, listing
from logicnet.io.table import Table
from logicnet.io.typed_tables import from_frame
from logicnet.language.layout import Layout
from logicnet.models.declared_columns import find_column
from logicnet.models.tabular import rule_columns
from logicnet.rules import Rules

# Whatever `pandas.DataFrame` takes, or a sparse matrix.
TableLike: TypeAlias = Any
GivenColumns: TypeAlias = Mapping[str, Any] | pd.DataFrame | None


@dataclass(frozen=True)
class Rows:
    """An estimator's `X` and `given`.

    Attributes:
        X: A DataFrame, a Series, an array, a list or a CSR matrix.
        features: The columns of `X`. Those of an array are named x0, x1, and so on.
        given: A column for each entry of the argument `given`.
    """

    X: TableLike
    features: pd.DataFrame
    given: pd.DataFrame

    @classmethod
    def of(cls, X: TableLike, given: GivenColumns, *, as_columns: bool = True) -> "Rows":
        """Without `as_columns`, a sparse matrix or an array of images is left whole, and `features` has no column."""
        X = _checked(X, allow_nd=not as_columns)
        if not as_columns and (issparse(X) or getattr(X, "ndim", 2) > 2):
            features = pd.DataFrame(index=range(X.shape[0]))
        else:
            features = pd.DataFrame(X.toarray() if issparse(X) else X).infer_objects().reset_index(drop=True)
            features = features.rename(columns=lambda name: name if isinstance(name, str) else f"x{name}")
        if not len(features):
            raise InputError("X has no rows.")
        return cls(X, features, _given_frame(given, len(features)))

    def __len__(self) -> int:
        return len(self.features)

    @property
    def width(self) -> int:
        """How many features there are."""
        return self.X.shape[1] if getattr(self.X, "ndim", 1) > 1 else self.features.shape[1]

    @property
    def names(self) -> list[str] | None:
        """The headings of `X`, if it has any."""
        if isinstance(self.X, pd.DataFrame) and all(isinstance(name, str) for name in self.X.columns):
            return list(self.X.columns)
        return None

    def for_rules(self, layout: Layout) -> "Rows":
        """A bare list of texts has no heading, so it is named after the one text that the rules read."""
        texts = [given.name for given in layout.of_kind("given") if given.type == "text"]
        texts = [name for name in texts if name not in self.given]
        if len(texts) == 1 and list(self.features.columns) == ["x0"]:
            return replace(self, features=self.features.set_axis(texts, axis=1))
        return self

    def columns_besides(self, unseen: Collection[str]) -> list[str] | None:
        """The columns of `X` that are not `unseen`. None if that is all of an array."""
        seen = [name for name in self.features.columns if name.strip() not in unseen]
        return None if self.names is None and len(seen) == self.features.shape[1] else seen

    def only(self, columns: list[str] | None) -> TableLike:
        """`X` with these columns in this order, or with None as it is."""
        if columns is None:
            return self.X
        if missing := [name for name in columns if name not in self.features]:
            raise InputError(f"X has no column {listing(missing)}, which the model was trained on.")
        return self.features[columns].to_numpy() if self.names is None else self.X[columns]

    def table(self, *more: pd.DataFrame) -> Table:
        """The features, the givens and `more` columns, side by side. A given replaces a feature of its name."""
        for frame in more:
            if len(frame) != len(self):
                names = listing(list(frame.columns), 3)
                raise InputError(
                    f"X has {len(self):,} rows, and there are {len(frame):,} for {names}.",
                    hint="They should have the same number of rows.",
                )
        features = self.features.drop(columns=self.given.columns, errors="ignore")
        frames = [frame.reset_index(drop=True) for frame in (features, self.given, *more)]
        return from_frame(pd.concat(frames, axis=1), "X")

    def require_fit_for(self, rules: Rules) -> None:
        """Refuse training rows that would silently give a wrong model."""
        layout = rules.layout
        if len(self) == 1:
            raise InputError("X has only 1 sample, which is too few to learn from.")
        features = from_frame(self.features.head(1), "X")
        leaked = [output.name for output in layout.outputs if find_column(features, output.name)]
        if leaked and self.names is not None:
            raise InputError(
                f"X holds {listing(leaked)}, which the model is to predict.", hint="Drop the targets from X."
            )
        for name in self.given.columns:
            _require_declared(layout, self.given[[name]])
        refuse_scaled_givens(rules, self.features, self.given.columns)


def _checked(X: TableLike, allow_nd: bool) -> TableLike:
    """Frames, and lists of rows, texts or dicts, stay as they are. The rest become arrays."""
    if hasattr(X, "to_pandas"):  # Polars and Arrow
        X = X.to_pandas()
    if isinstance(X, Mapping) and not issparse(X):
        X = pd.DataFrame(X)
    if isinstance(X, pd.DataFrame | pd.Series):
        return X
    if isinstance(X, list | tuple) and len(X) and not isinstance(X[0], Number):
        return X
    try:
        if not issparse(X):
            X = np.asarray(X)
        is_text = X.ndim == 1 and X.dtype.kind in "OU"
        return check_array(
            X, accept_sparse="csr", dtype=None, ensure_all_finite=False, ensure_2d=not is_text, allow_nd=allow_nd
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"X cannot be used. {error}") from None


def _given_frame(given: GivenColumns, rows: int) -> pd.DataFrame:
    if given is None:
        given = {}
    if not isinstance(given, Mapping | pd.DataFrame):
        raise InputError(f"given should be a dict by name, or a DataFrame; got {type(given).__name__}.")
    columns = {name: one_per_row(f'given["{name}"]', values, rows) for name, values in given.items()}
    return pd.DataFrame(columns, index=range(rows))


def one_per_row(argument: str, values: Any, rows: int, *, flat: bool = False) -> pd.Series:
    """An `argument` that has an entry for each of the `rows`. Unless it is `flat`, an entry may be an array."""
    if not isinstance(values, pd.Series | pd.Categorical):
        # As objects, or NumPy would turn a gap among words into the word "nan".
        array = np.asarray(values, object if isinstance(values, list | tuple) else None)
        if array.ndim == 0 or (flat and array.ndim > 1):
            raise InputError(f"{argument} should have a value for each row; got {values!r:.80}.")
        values = array.tolist() if array.ndim > 1 else array
    if len(values) != rows:
        raise InputError(f"X and {argument} should have the same number of rows; got {rows:,} and {len(values):,}.")
    return pd.Series(values).infer_objects().reset_index(drop=True)


def _require_declared(layout: Layout, given: pd.DataFrame) -> None:
    """A given that no rule can read would silently become a feature."""
    table = from_frame(given.head(1), "given")
    if set(table.columns) - rule_columns(table, layout):
        name = str(given.columns[0])
        declared = [declaration.name for declaration in layout.of_kind("given", "link")]
        hint = (
            did_you_mean(name, set(declared) - {name}).strip() or "Check its shape, or put it in X if it is a feature."
        )
        raise InputError(f'given holds "{name}", which matches no given that the rules declare.', hint=hint)
