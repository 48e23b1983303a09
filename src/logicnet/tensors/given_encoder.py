"""The caller's givens as numbers, in two steps.

`encode` turns texts, categories and dates into tensors. It is the slow step, and leaves tensors as they are, so it can
be taken once for a whole data set. `numeric` then adds what PyTorch's operators can work out from those tensors, such
as which values are missing, and so it also runs inside an exported graph.
"""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet._compat import is_plain_eager
from logicnet.errors import RuleError, did_you_mean
from logicnet.language.ast import Declaration
from logicnet.language.derived import DATE_PARTS, SECONDS_PER_DAY, DatePart, Derived, looks_derived, missing_of
from logicnet.language.layout import Layout
from logicnet.tensors.given_cells import GivenCells, counted_cells
from logicnet.tensors.inputs import BatchShape, TensorLike, as_tensor
from logicnet.tensors.text_search import find_patterns, find_phrases, fingerprints


def encode_givens(layout: Layout, given: Any, mask: TensorLike | None = None) -> Mapping[str, Any]:
    """`Givens.encode_typed`, for a caller that has only the layout of rules that were grounded."""
    return GivenEncoder(layout).encode(given, mask)


class GivenEncoder:
    """Encodes the givens of one layout, to which the grounder has added its derived givens."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._declared = {declaration.name: declaration for declaration in layout.of_kind("given", "link")}
        self._names = {*self._declared, *layout.derived}
        self._special = [each for each in layout.of_kind("given") if each.optional or each.type != "number"]
        self._has_derived = bool(self._special or layout.derived)

    def by_name(self, given: Any) -> Mapping[str, Any]:
        """`given` as a dict, unless it is something else or names what was not declared."""
        if given is None:
            return {}
        if not isinstance(given, (dict, Mapping)):  # the first is far quicker to recognise
            return self._columns_of(given)
        if self._names.issuperset(given):
            return given
        for name in given:
            # What was encoded for more rules serves a part of them too.
            if name not in self._names and not looks_derived(name):
                raise RuleError(f'"{name}" is not a declared given.{did_you_mean(str(name), self._declared)}')
        return {name: value for name, value in given.items() if name in self._names}

    def _columns_of(self, frame: Any) -> dict[str, Any]:
        """The columns of a pandas, Polars or Arrow table that the rules declare. `x[0]` may be headed x_0."""
        present = getattr(frame, "column_names" if hasattr(type(frame), "column_names") else "columns", None)
        if present is None:
            raise RuleError(f"given should be a dict by name, or a DataFrame; got {type(frame).__name__}.")
        present = set(present)
        found: dict[str, Any] = {}
        for name, declaration in self._declared.items():
            if name in present:
                found[name] = frame[name]
            elif declaration.shape and not declaration.sequence:
                entries = [list(map(str, index)) for index in product(*map(range, declaration.shape))]
                for heads in ([f"{name}[{','.join(at)}]" for at in entries], ["_".join([name, *at]) for at in entries]):
                    if present.issuperset(heads):
                        columns = np.stack([np.asarray(frame[head]) for head in heads], -1)
                        found[name] = columns.reshape(len(columns), *declaration.shape)
            is_plain_number = declaration.kind == "given" and declaration.type == "number" and not declaration.sequence
            if name in found and is_plain_number:
                found[name] = _numbers(declaration, found[name], None)
        return found

    def not_passed(self, name: str, given: Mapping[str, Any]) -> RuleError:
        """The error for a declared or derived given that the rules read and the caller left out."""
        if name in self.layout.derived:
            sources = self.layout.derived[name].sources
            name = next((source for source in sources if source not in given), sources[0])
        return RuleError(f'The rules need the given "{name}".', hint=f'Pass given={{"{name}": ...}}.')

    def as_tensors(self, given: Any, mask: TensorLike | None) -> Mapping[str, Any]:
        """See `Givens.encode`. Links and intervals stay as they are."""
        encoded = dict(self.encode(given, mask))
        for declaration in self.layout.of_kind("given"):
            value = encoded.get(declaration.name)
            if value is not None and not isinstance(value, Tensor) and not hasattr(value, "low"):
                keep = None if mask is None else as_tensor(mask, "mask", None).bool()
                encoded[declaration.name] = _numbers(declaration, value, keep)
        return encoded

    def encode(self, given: Any, mask: TensorLike | None) -> Mapping[str, Any]:
        """See `Givens.encode_typed`."""
        given = self.by_name(given)
        if not self._has_derived:
            return given
        encoded = dict(given)
        texts: dict[str, tuple[list[str | None], np.ndarray]] = {}
        renewed = set()  # what is derived from these is derived again
        for declaration in self._special:
            name = declaration.name
            if declaration.type == "text" and isinstance(given.get(name), Tensor):
                raise RuleError(
                    f'The given "{name}" is a text. Pass strings, or what rules.givens.encode makes of them.'
                )
            if name not in given or isinstance(given[name], Tensor):
                continue
            keep = None if mask is None else as_tensor(mask, "mask", None).bool()
            if declaration.type == "number":
                encoded[name] = _numbers(declaration, given[name], keep)
                continue
            renewed.add(name)
            cells = GivenCells(declaration, given[name], keep)
            if declaration.type == "text":
                texts[name] = cells.texts(), cells.codes
                encoded |= self._tests_of(name, *texts[name])
                del encoded[name]
            elif declaration.type == "datetime":
                encoded[name] = torch.as_tensor(cells.seconds())
            else:
                encoded[name] = torch.as_tensor(cells.days() if declaration.type == "date" else cells.category_codes())
        for name, derived in self.layout.derived.items():
            if derived.function != "lookup" or (name in encoded and renewed.isdisjoint(derived.sources)):
                continue
            if all(source in texts or source in encoded for source in derived.sources):
                encoded[name] = _looked_up(derived, [texts.get(each) or encoded[each] for each in derived.sources])
        return encoded

    def _tests_of(self, name: str, distinct: list[str | None], codes: np.ndarray) -> dict[str, Tensor]:
        """The givens that are derived from one text alone, but for look-ups."""
        own = [derived for derived in self.layout.derived.values() if derived.sources == (name,)]
        texts = [text or "" for text in distinct]
        found: dict[str, np.ndarray] = {}
        if searches := {derived.name: derived.texts for derived in own if derived.function == "contains"}:
            found.update(zip(searches, find_phrases(texts, list(searches.values())), strict=True))
        if patterns := {derived.name: derived.texts[0] for derived in own if derived.function == "matches"}:
            found.update(zip(patterns, find_patterns(texts, list(patterns.values())), strict=True))
        for derived in own:
            if derived.function == "fingerprint":
                found[derived.name] = fingerprints(texts)
            elif derived.function == "missing":
                found[derived.name] = np.array([text is None for text in distinct])
        return {test: torch.as_tensor(values[codes]) for test, values in found.items()}

    def numeric(self, batch: BatchShape, given: Any) -> Mapping[str, Any]:
        """See `Givens.numeric`."""
        if not self._has_derived:
            return self.by_name(given)
        mask = None if batch.mask is None else batch.mask.reshape(batch.grid)
        numbers = dict(self.encode(given, mask))
        for declaration in self._special:
            value = numbers.get(declaration.name)
            if not isinstance(value, Tensor):
                continue
            if declaration.type == "category" and is_plain_eager():
                _check_codes(declaration, value, mask)
            elif declaration.type == "date" and value.is_floating_point():
                value = value.floor()
            if declaration.optional:
                flag = missing_of(declaration.name).name
                is_missing = value.isnan()
                value = value.masked_fill(is_missing, 0)
                numbers[flag] = is_missing | numbers[flag].bool() if flag in numbers else is_missing
            numbers[declaration.name] = value
        for name, derived in self.layout.derived.items():
            if derived.function in DATE_PARTS and derived.sources[0] in numbers:
                source = derived.sources[0]
                read = _time_part if self._declared[source].type == "datetime" else _date_part
                numbers[name] = read(numbers[source], DATE_PARTS[derived.function])
        return numbers


def _numbers(declaration: Declaration, value: Any, mask: Tensor | None) -> Tensor:
    """A given that is a number, with NaN for None and for pandas' NA."""
    if hasattr(value, "low"):
        raise RuleError(f'The given "{declaration.name}" may be missing, so it cannot be an interval.')
    try:
        return as_tensor(np.asarray(value) if hasattr(value, "to_numpy") else value, "given", None)
    except RuleError:
        return torch.as_tensor(GivenCells(declaration, value, mask).numbers())


def _check_codes(declaration: Declaration, codes: Tensor, mask: Tensor | None) -> None:
    """A category that came as a tensor must hold only what `encode` would make of its values."""
    values = declaration.values
    is_numeric = all(isinstance(value, int) for value in values)
    cells = codes.detach().cpu().double().numpy()
    good = np.isin(cells, np.array(values, float)) if is_numeric else (cells >= 0) & (cells < len(values))
    good = (good & (cells == np.floor(cells))) | np.isnan(cells) | ~counted_cells(declaration, cells.shape, mask)
    if not good.all():
        wanted = "one of its values" if is_numeric else f"the position of a value, from 0 to {len(values) - 1}"
        raise RuleError(f'The given "{declaration.name}" holds {cells[~good][0]:g}. In a tensor it is {wanted}.')


def _looked_up(lookup: Derived, sources: list[Any]) -> Tensor:
    """Each source is a text's distinct cells with its codes, or else numbers."""
    distinct = []
    codes = []
    for name, source in zip(lookup.sources, sources, strict=True):
        if not isinstance(source, tuple):
            numbers = as_tensor(source, f'given "{name}"', None).detach().cpu().double().numpy()
            values, inverse = np.unique(numbers, return_inverse=True)
            source = values.tolist(), inverse.reshape(numbers.shape)
        distinct.append(source[0])
        codes.append(source[1])
    try:
        columns = np.broadcast_arrays(*codes)
    except ValueError:
        raise RuleError(f'The givens "{lookup.sources[0]}" and "{lookup.sources[-1]}" should have one shape.') from None
    # Number the distinct tuples a column at a time, so that the numbers stay below the count of rows.
    first = np.zeros(1, np.int64)
    tuples = np.zeros(columns[0].size, np.int64)
    for values, column in zip(distinct, columns, strict=True):
        _, first, tuples = np.unique(tuples * len(values) + column.ravel(), return_index=True, return_inverse=True)
    cells = [
        [values[at] for at in column.ravel()[first].tolist()] for values, column in zip(distinct, columns, strict=True)
    ]
    numbers = np.array([lookup.entries.get(key, 0) for key in zip(*cells, strict=True)], np.int64)
    return torch.as_tensor(numbers[tuples].reshape(columns[0].shape))


def _time_part(seconds: Tensor, part: DatePart) -> Tensor:
    """From seconds since 1970-01-01."""
    seconds = seconds.detach().long()
    if part == "hour":
        return seconds % SECONDS_PER_DAY // 3600
    return _date_part(seconds // SECONDS_PER_DAY, part)


def _date_part(days: Tensor, part: DatePart) -> Tensor:
    """From days since 1970-01-01, in integer arithmetic that a graph can hold.

    The count starts on 1 March of the year 0, so that a leap day ends its year, and repeats every 400 years.

    >>> [int(_date_part(torch.tensor(19782), part)) for part in ("year", "month", "day", "weekday")]
    [2024, 2, 29, 4]
    """
    days = days.detach().long()
    if part == "weekday":
        return (days + 3) % 7 + 1
    era = (days + 719_468) // 146_097
    day_of_era = days + 719_468 - era * 146_097
    year_of_era = (day_of_era - day_of_era // 1460 + day_of_era // 36_524 - day_of_era // 146_096) // 365
    day_of_year = day_of_era - (365 * year_of_era + year_of_era // 4 - year_of_era // 100)
    months_from_march = (5 * day_of_year + 2) // 153
    if part == "day":
        return day_of_year - (153 * months_from_march + 2) // 5 + 1
    if part == "month":
        return (months_from_march + 2) % 12 + 1
    return era * 400 + year_of_era + months_from_march // 10
