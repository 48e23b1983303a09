"""A training table's features, and the cells of any table as a network's inputs."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from logicnet.errors import InputError, Message, Option, listing
from logicnet.io.arff import ROW_WEIGHT
from logicnet.io.features import (
    MOSTLY,
    day_first,
    kind_of,
    level_codes,
    level_counts,
    numbers_or_days,
    recurring_levels,
)
from logicnet.io.table import Table
from logicnet.io.typed_tables import EMPTY_LIST
from logicnet.language.layout import Layout
from logicnet.models.column_notes import column_notes
from logicnet.models.declared_columns import find_column
from logicnet.models.feature_settings import ColumnRecord, FeatureKind, FeatureSettings, LeftOut, NumericFeature
from logicnet.models.leaks import TargetMatcher, is_named_identifier, is_numeric_identifier, named_as_id
from logicnet.models.tabular import answer_columns, given_columns

MAX_LEVELS = 10_000
LARGEST_NUMBER = 1e150  # past which a square overflows
NO_SCALE = 1e300  # for a column that tells nothing: every value then reads as 0
FEWEST_WORD_COUNTS = 200  # columns, before they are taken for a bag of words
SOFT_LIMIT = 3  # in units of the scale: outliers are drawn in toward it


class Features(FeatureSettings):
    """The columns that a network reads, with the means to read them from any table."""

    @classmethod
    def choose(
        cls,
        table: Table,
        layout: Layout,
        *,
        text: Collection[str] = (),
        categorical: Collection[str] = (),
        ignore: Collection[str] = (),
        reserved: Collection[str] = (),
        keep: Collection[str] = (),
    ) -> "Features":
        """The features of a training table: every column but the targets, the identifiers and copies of a target.

        Args:
            table: The training rows.
            layout: The declarations of the rules. A column that they read as a given is a feature too.
            text: Columns that hold text, whatever they look like.
            categorical: Columns that hold categories, whatever they look like.
            ignore: Columns that are not features.
            reserved: Columns that hold the rows' weights, groups or times.
            keep: Columns that are features even if they look like an identifier or a copy of a target.

        >>> from logicnet.rules import Rules
        >>> table = Table(pd.DataFrame({"id": [1, 2, 3], "age": [30, 41, 30], "sold": [1, 0, 1]}), "sales")
        >>> Features.choose(table, Rules("label sold").layout).names
        ['age']
        """
        kinds: dict[str, FeatureKind] = {table.need(name): "text" for name in text}
        both = [column for column in map(table.need, categorical) if column in kinds]
        if both:
            raise InputError(Option("text"), " and ", Option("categorical"), f" both name {listing(both)}. Choose one.")
        kinds |= {table.need(name): "category" for name in categorical}
        unread: dict[str, LeftOut] = {table.need(name): "reserved" for name in reserved}
        unread |= {table.need(name): "ignored" for name in ignore}
        kept = {*map(table.need, keep), *kinds}
        never = answer_columns(table, layout) | {ROW_WEIGHT}
        chooser = _Chooser(table, layout, kinds)
        features = cls(numbers=[], categories={}, texts=[], columns=[], targets=table.targets)
        for column in table.columns:
            if column in never or column.endswith(EMPTY_LIST):
                continue
            if column in unread:
                features.columns.append(ColumnRecord(column, left_out=unread[column]))
            else:
                chooser.add(features, column, column in kept)
        suspects = [record.name for record in features.columns if record.left_out == "copy"]
        suspects += [
            record.name for record in features.columns if record.left_out == "identifier" and record.kind == "number"
        ]
        suspects = [column for column in suspects if not named_as_id(column)]
        if suspects and not features.names:  # with nothing else to learn from, these must be what was meant
            return cls.choose(
                table,
                layout,
                text=text,
                categorical=categorical,
                ignore=ignore,
                reserved=reserved,
                keep=[*keep, *suspects],
            )
        return features

    @classmethod
    def restored(cls, settings: FeatureSettings) -> "Features":
        """The features that a model was saved with."""
        return cls(**msgspec.structs.asdict(settings))

    def as_trained(self, table: Table) -> Table:
        """The table, to be read as the training table was: its targets, and its dates such as 01/02/2024."""
        orders = {number.name: number.day_first for number in self.numbers if isinstance(number.day_first, bool)}
        return replace(table, targets=self.targets, day_first=orders)

    @property
    def columns_report(self) -> list[dict[str, Any]]:
        """`columns` as JSON, for a summary: each has a "name", and a "kind", a "left_out" or both."""
        return msgspec.to_builtins(self.columns)

    def notes(self) -> list[Message]:
        """What the user should know: what each column was taken for, and which were left out."""
        return column_notes(self.columns)

    def __str__(self) -> str:
        counts = {"numeric": len(self.numbers), "categorical": len(self.categories), "text": len(self.texts)}
        return ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)

    @property
    def names(self) -> list[str]:
        """Every column that is read."""
        return [*(number.name for number in self.numbers), *self.categories, *self.texts]

    @property
    def width(self) -> int:
        """The last axis of `squashed`."""
        return len(self.numbers) + sum(number.gaps for number in self.numbers)

    @property
    def counts_words(self) -> bool:
        """Whether the numbers are a bag of words, or like one: hundreds of columns that are mostly one value."""
        return sum(number.sparse for number in self.numbers) > max(FEWEST_WORD_COUNTS, MOSTLY * len(self.numbers))

    def read_raw(self, table: Table) -> np.ndarray:
        """[rows, numbers + categorical columns] as float32, which is what trees read.

        A number is less its centre and over its scale, and NaN for a gap. A category is 0 if it is rare or unseen, and
        otherwise its level's position from 1.
        """
        columns = np.empty((len(self.numbers) + len(self.categories), len(table)), np.float32)
        for position, number in enumerate(self.numbers):
            columns[position] = ((number_values(table, number) - number.centre) / number.scale).clip(-1e30, 1e30)
        for position, (name, levels) in enumerate(self.categories.items(), len(self.numbers)):
            columns[position] = 1 + level_codes(table, name, levels)
        return np.ascontiguousarray(columns.T)

    def squashed(self, raw: np.ndarray) -> Tensor:
        """[rows, width]: the numbers of `read_raw` with outliers drawn in. A gap is 0, and perhaps flagged."""
        columns = np.empty((self.width, len(raw)), np.float32)
        position = 0
        for number, values in zip(self.numbers, raw.T, strict=False):
            scaled = values.astype(np.float64).clip(-1e6, 1e6)
            columns[position] = np.nan_to_num(scaled / np.sqrt(1 + (scaled / SOFT_LIMIT) ** 2))
            position += 1
            if number.gaps:
                columns[position] = np.isnan(scaled)
                position += 1
        numbers = torch.from_numpy(columns.T.copy())
        if self.counts_words:  # a long document should not shout louder than a short one
            return functional.rms_norm(numbers, numbers.shape[1:])
        return numbers

    def embedding_rows(self, raw: np.ndarray) -> Tensor:
        """[rows, categorical columns]: the categories of `read_raw` as rows of one embedding table.

        Each column's stretch of that table starts with a row for rare and unseen values.
        """
        sizes = np.array([1 + len(levels) for levels in self.categories.values()], np.int64)
        codes = np.ascontiguousarray(raw[:, len(self.numbers) :], np.int64)
        return torch.from_numpy(codes + (sizes.cumsum() - sizes))


class _Chooser:
    """Decides what one column after another is taken for. `kinds` has those that the user named."""

    def __init__(self, table: Table, layout: Layout, kinds: dict[str, FeatureKind]) -> None:
        self.table = table
        self.kinds = kinds
        self.givens = given_columns(table, layout)
        # A column is what the rules declare it to be, though its cells may be plain numbers.
        for declaration in layout.of_kind("given"):
            if declaration.type not in ("number", "text") and (column := find_column(table, declaration.name)):
                self.kinds.setdefault(column, "category" if declaration.type == "category" else "date")
        self.matcher = TargetMatcher(table, layout)

    def add(self, features: Features, column: str, keep: bool) -> None:
        """Record the column, and make it a feature unless it is left out."""
        kind = self.kinds.get(column) or kind_of(
            self.table, column, Message(", or add ", Option("categorical", column))
        )
        keep = keep or (column in self.givens and not named_as_id(column))
        record = ColumnRecord(column)
        features.columns.append(record)
        if kind == "identifier":
            if not keep:
                record.left_out = "identifier"
                return
            kind = "category" if self.table.parse(column)[1].any() else "number"
        record.kind = kind
        if kind == "text":
            record.missing = float((self.table.text(column) == "").mean())
            features.texts.append(column)
        elif kind == "category":
            self._add_category(features, record, keep)
        else:
            self._add_number(features, record, keep)

    def _add_category(self, features: Features, record: ColumnRecord, keep: bool) -> None:
        counts = level_counts(self.table, record.name)
        filled = counts.drop("", errors="ignore")
        levels = recurring_levels(counts, MAX_LEVELS)
        record.kind = "category"
        record.missing = 1 - int(filled.sum()) / len(self.table)
        record.unseen = int(filled[~filled.index.isin(levels)].sum()) / max(int(filled.sum()), 1)
        if not keep and is_named_identifier(record.name, filled):
            record.left_out = "identifier"
        elif len(counts) < 2 or not levels:
            record.left_out = "uninformative"
        else:
            codes = level_codes(self.table, record.name, list(filled.index))
            self._compare(record, np.where(codes < 0, np.nan, codes), keep)
        if record.left_out is None:
            features.categories[record.name] = levels

    def _add_number(self, features: Features, record: ColumnRecord, keep: bool) -> None:
        number = NumericFeature(record.name, centre=0.0, scale=NO_SCALE, gaps=False, sparse=False)
        if record.kind == "date":
            number.day_first = day_first(self.table, record.name)
        values = number_values(self.table, number)
        known = values[~np.isnan(values)]
        if record.kind == "number" and not keep:
            if self._numbers_rows(record.name, values):
                record.left_out = "identifier"
                return
            if named_as_id(record.name) and len(known) and (known == np.floor(known)).all():
                self._add_category(features, record, keep)  # shop 17 is no more than shop 16
                return
        record.missing = 1 - len(known) / len(values)
        if not len(known):
            record.left_out = "uninformative"
        else:
            if np.abs(known).max() > LARGEST_NUMBER:
                raise InputError(
                    f'{self.table.source}: column "{record.name}" holds a number past 1e150, which is too large to '
                    "learn from."
                )
            _describe(number, record, known)
            self._compare(record, values, keep)
        if record.left_out is None:
            features.numbers.append(number)

    def _numbers_rows(self, column: str, values: np.ndarray) -> bool:
        """Whether it is an identifier. A row that stands in the table twice repeats its identifier too."""
        if is_numeric_identifier(column, values):
            return True
        is_candidate = (values == np.floor(values)).all() and len(values) / 2 <= len(pd.unique(values)) < len(values)
        return bool(is_candidate) and is_numeric_identifier(column, values[self._first_copies])

    @cached_property
    def _first_copies(self) -> np.ndarray:
        return ~self.table.frame.duplicated().to_numpy()

    def _compare(self, record: ColumnRecord, values: np.ndarray, keep: bool) -> None:
        """A given is there whenever the rules are used, so it is no leak however well it predicts."""
        if record.name in self.givens:
            return
        match = self.matcher.match(record.name, values, ordered=record.kind != "category")
        if match is not None:
            record.target = match.target
            if match.relation == "copy" and not keep:
                record.left_out = "copy"


def number_values(table: Table, number: NumericFeature) -> np.ndarray:
    """[rows]: a numeric feature as it was written, or a date in days, with NaN for a gap."""
    if number.day_first is msgspec.UNSET:
        return numbers_or_days(table, number.name, False, None)
    return numbers_or_days(table, number.name, True, number.day_first)


def _describe(number: NumericFeature, record: ColumnRecord, known: np.ndarray) -> None:
    """Centre and scale come from the middle of the values, so that a few wild ones do not flatten the rest."""
    low, lower_quartile, upper_quartile, high = np.quantile(known, [0.01, 0.25, 0.75, 0.99]).tolist()
    middle = known.clip(low, high)
    number.centre = float(middle.mean())
    number.gaps = record.missing > 0.05
    number.sparse = lower_quartile == upper_quartile
    scale = middle.std()
    if number.sparse:  # scaled by its range, since its deviation would blow its rare values up
        scale = (np.ptp(middle) or np.ptp(known)) / 2
    number.scale = float(scale or NO_SCALE)
    record.low = low
    record.high = high
    record.magnitude = magnitude(known)


def magnitude(known: np.ndarray) -> float | None:
    """The median size of the values other than 0, if there are any."""
    sizes = np.abs(known[known != 0])
    return float(np.median(sizes)) if len(sizes) else None
