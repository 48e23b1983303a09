"""Noticing that a pipeline's scaler has changed a column before the rules could read it.

A step of a pipeline never sees the raw values. But the scaler was fitted on the very rows that it passes on, so those
hit its aim exactly, which measured values do not.
"""

import numpy as np
import pandas as pd

from logicnet.errors import InputError, listing
from logicnet.io.typed_tables import from_frame
from logicnet.language.ast import CompareExpr, NameExpr, NumberExpr, subexpressions
from logicnet.models.declared_columns import find_column
from logicnet.models.tabular import given_columns
from logicnet.rules import Rules

WITHIN = 1e-5


def refuse_scaled_givens(rules: Rules, features: pd.DataFrame, passed: pd.Index) -> None:
    """Raise `InputError` if the rules read a scaled column of `features`, other than those that are `passed` beside."""
    headings = from_frame(features.head(1), "X")
    read = given_columns(headings, rules.layout).difference(passed)
    if not read:
        return
    fractions = features.select_dtypes("floating").astype(float)
    fractions = fractions.loc[:, (fractions % 1 > 0).any()]
    # One column may well be a share that runs from 0 to 1, but not every column of several.
    all_span_one = fractions.shape[1] > 1 and _is_near([*fractions.min(), *(1 - fractions.max())], [0])
    expect_more = {find_column(headings, name) for name in _beside_large_numbers(rules)}
    scaled = []
    for name in sorted(read.intersection(fractions.columns)):
        values = fractions[name]
        lower, median, upper = values.quantile([0.25, 0.5, 0.75])
        is_standard = _is_near([values.mean(), values.std(ddof=0)], [0, 1])
        is_robust = _is_near([median, upper - lower], [0, 1])
        is_squeezed = name in expect_more and _is_near([values.abs().max()], [1])
        if is_standard or is_robust or is_squeezed or all_span_one:
            scaled.append(name)
    if scaled:
        raise InputError(
            f"The rules read {listing(scaled)}, which a scaler has changed, so they would not see the raw values.",
            hint="Put the scaler inside: RuleClassifier(rules, estimator=make_pipeline(scaler, classifier)). "
            "The default models need none. If the rules are meant for these values, pass them in `given`.",
        )


def _beside_large_numbers(rules: Rules) -> set[str]:
    """The names in the comparisons that hold a number over 1."""
    names: set[str] = set()
    expressions = (part for rule in rules.document.rules for part in subexpressions(rule.body))
    for comparison in (part for part in expressions if isinstance(part, CompareExpr)):
        parts = list(subexpressions(comparison))
        if any(isinstance(part, NumberExpr) and part.value > 1 for part in parts):
            names.update(part.name for part in parts if isinstance(part, NameExpr))
    return names


def _is_near(found: list[float], wanted: list[float]) -> bool:
    return np.allclose(found, wanted, rtol=0, atol=WITHIN)
