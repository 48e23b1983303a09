"""The class balance that a caller states: how frequent each value of each output is."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from logicnet.errors import Option, RuleError, did_you_mean, listing
from logicnet.language.layout import Layout
from logicnet.tensors.layout_index import layout_index_of
from logicnet.weights.unlabelled.literals import LiteralGroups

#: "uniform"; a share for each logit column; or shares by name, as a dict or as text such as "spam=0.1".
Balance: TypeAlias = str | float | Sequence[float] | Mapping[Any, float] | np.ndarray | None
ROUNDING = 0.02  # by which a class's shares may miss 1
RAREST = 1e-6  # stands in for a share of 0


def read_balance(layout: Layout, balance: Balance) -> np.ndarray:
    """[literals]: the share of each value, or NaN for every value of an output that `balance` leaves out.

    The values of a class that are not named share what is left evenly.

    >>> import logicnet as ln
    >>> layout = ln.Rules("label spam; class size: S, M, L").layout
    >>> read_balance(layout, "spam=0.1, M=0.5").round(2).tolist()
    [0.9, 0.1, 0.25, 0.5, 0.25]
    """
    index = layout_index_of(layout)
    literals = LiteralGroups(layout.sizes)
    if isinstance(balance, str) and balance.strip().lower() == "uniform":
        return literals.uniform.astype(np.float64)
    shares = np.full(len(literals), np.nan)
    of_column = literals.first[index.output] + index.value
    for column, share in _by_column(layout, balance).items():
        if isinstance(share, bool) or not isinstance(share, Real) or not 0 <= float(share) <= 1:
            name = layout.columns[column]
            raise RuleError(Option("balance"), f' should give "{name}" a share from 0 to 1; got {share!r:.80}.')
        shares[of_column[column]] = share
    for output, first in zip(layout.outputs, literals.first, strict=True):
        own = shares[first : first + output.size]
        unnamed = np.isnan(own)
        if unnamed.all():
            continue
        left = 1 - np.nansum(own)
        if left < -ROUNDING or (left > ROUNDING and not unnamed.any()):
            raise RuleError(Option("balance"), f' gives "{output.name}" shares that add up to {1 - left:.3g}, not 1.')
        own[unnamed] = left / max(unnamed.sum(), 1)
    return literals.shares(np.maximum(shares, RAREST))


def _by_column(layout: Layout, balance: Any) -> dict[int, Any]:
    if balance is None:
        return {}
    if isinstance(balance, str):
        balance = _parsed(balance)
    if hasattr(balance, "items"):  # a Series too, as `value_counts(normalize=True)` gives
        return _by_name(layout, dict(balance.items()))
    shares = np.atleast_1d(np.asarray(balance, object)).tolist()
    if layout.width == 1 and len(shares) == 2:  # false and true, as scikit-learn orders them
        return _by_name(layout, dict(enumerate(shares)))
    if len(shares) != layout.width:
        wanted = f"{layout.width} share(s), for {listing(layout.columns)}"
        raise RuleError(Option("balance"), f" should have {wanted}, or name them; got {len(shares)}.")
    return dict(enumerate(shares))


def _parsed(text: str) -> dict[str, float] | list[float]:
    """From "a=0.2, b=30%" or "0.2, 0.3"."""
    names = []
    shares = []
    for item in text.split(","):
        name, _, number = (part.strip() for part in item.rpartition("="))
        try:
            shares.append(float(number.removesuffix("%")) / (100 if number.endswith("%") else 1))
        except ValueError:
            hint = 'Write "uniform", or shares such as "spam=0.1" or "small=0.2, large=0.8".'
            raise RuleError(Option("balance"), f' holds "{item.strip():.80}", which is no share.', hint=hint) from None
        names.append(name)
    return dict(zip(names, shares, strict=True)) if any(names) else shares


def _by_name(layout: Layout, shares: dict[Any, Any]) -> dict[int, Any]:
    """A class's value goes by its column's name, as in "size=small", or alone if no other class has it."""
    if layout.width == 1 and shares.keys() == {0, 1} and all(isinstance(share, Real) for share in shares.values()):
        if abs(shares[0] + shares[1] - 1) > ROUNDING:
            raise RuleError(Option("balance"), f" has shares that add up to {shares[0] + shares[1]:.3g}, not 1.")
        return {0: shares[1]}
    places: dict[str, list[int]] = {}
    for output in layout.outputs:
        for position, value in enumerate(output.values):
            places.setdefault(str(value), []).append(output.column + position)
    columns = {value: found[0] for value, found in places.items() if len(found) == 1}
    columns |= {name: column for column, name in enumerate(layout.columns)}
    for name in map(str, shares):
        if name not in columns:
            hint = did_you_mean(name, columns).strip() or f"Choose from {listing(layout.columns)}."
            raise RuleError(
                Option("balance"), f' names "{name:.80}", which is no label or value of one class.', hint=hint
            )
    return {columns[str(name)]: share for name, share in shares.items()}
