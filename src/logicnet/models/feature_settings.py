"""What a saved model holds about the columns of its training table."""

import sys
from typing import Annotated, Literal

import msgspec

from logicnet.io.target_format import TargetFormat
from logicnet.models.word_encoders import require_distinct

Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Positive = Annotated[float, msgspec.Meta(ge=1e-300, le=sys.float_info.max)]
FeatureKind = Literal["number", "date", "category", "text"]
LeftOut = Literal["identifier", "copy", "uninformative", "ignored", "reserved"]


class NumericFeature(msgspec.Struct):
    """A column of numbers or dates, and how it is scaled.

    Attributes:
        name: The column.
        centre: Is subtracted from each value.
        scale: Then divides it.
        gaps: Whether empty cells are common enough to get an input of their own.
        sparse: Whether the column is mostly one value.
        day_first: Set only for dates: whether 01/02/2024 starts with the day, or None if the column did not show it.
    """

    name: str
    centre: Finite
    scale: Positive
    gaps: bool
    sparse: bool
    day_first: bool | None | msgspec.UnsetType = msgspec.UNSET


class ColumnRecord(msgspec.Struct, omit_defaults=True):
    """What a column of the training table was taken for, and what it held.

    Attributes:
        name: The column.
        kind: What it holds; None for one that was never read.
        left_out: Why it is no feature, or None if it is one. A "reserved" column holds weights, groups or times.
        target: The target that it copies if it is left out, and otherwise one that it settles alone.
        missing: The share of its cells that are empty.
        unseen: Of a category, the share of its filled cells whose value is too rare to be kept.
        low: Of a number, the value under which only a few lie.
        high: The value over which only a few lie.
        magnitude: The median size of its values other than 0.
    """

    name: str
    kind: FeatureKind | None = None
    left_out: LeftOut | None = None
    target: str | None = None
    missing: Finite = 0.0
    unseen: Finite = 0.0
    low: Finite | None = None
    high: Finite | None = None
    magnitude: Finite | None = None


class FeatureSettings(msgspec.Struct):
    """The columns that a model reads.

    Attributes:
        numbers: The numbers and the dates.
        categories: The levels of each categorical column.
        texts: The columns of text.
        columns: A record of every column that could have been a feature. No answer depends on it.
        targets: How the training table spelled its targets.
    """

    numbers: list[NumericFeature]
    categories: dict[str, list[str]]
    texts: list[str]
    columns: list[ColumnRecord] = []
    targets: TargetFormat = TargetFormat()

    def __post_init__(self) -> None:
        require_distinct(self.texts, "texts")
        for levels in self.categories.values():
            require_distinct(levels, "categories")
