"""What rebuilds each of `fit`'s networks untrained, as a saved model holds it."""

import sys
from typing import Annotated

import msgspec

from logicnet.models.text_encoders import TextEncoderSettings
from logicnet.models.word_encoders import Size, WordEncoderSettings, require_distinct

Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Positive = Annotated[float, msgspec.Meta(ge=1e-300, le=sys.float_info.max)]
DropoutShare = Annotated[float, msgspec.Meta(ge=0, le=0.999)]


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


class FeatureSettings(msgspec.Struct):
    """The columns that a network reads. `categories` has the levels of each categorical one."""

    numbers: list[NumericFeature]
    categories: dict[str, list[str]]
    texts: list[str]

    def __post_init__(self) -> None:
        require_distinct(self.texts, "texts")
        for levels in self.categories.values():
            require_distinct(levels, "categories")


class NumberScaling(msgspec.Struct):
    """The mean and the spread of each number output's targets. The network works in those units."""

    centre: list[Finite] = []
    spread: list[Positive] = []


class TableSettings(msgspec.Struct, tag="table", tag_field="kind"):
    """What rebuilds a `TableNetwork`.

    Attributes:
        features: The columns that it reads.
        text_encoders: One for each text column.
        hidden: The width of the hidden layers.
        dropout: The share dropped of the inputs, and of the hidden units.
        given: The givens that come from the text, as `TextGiven.parse` reads them.
        ensemble: How many further networks have their logits averaged with this one's.
        scaling: The units of the number outputs.
    """

    features: FeatureSettings
    text_encoders: list[TextEncoderSettings] = msgspec.field(name="towers")
    hidden: Size
    dropout: tuple[DropoutShare, DropoutShare]
    given: list[str]
    ensemble: Annotated[int, msgspec.Meta(ge=0, le=2**31)] = msgspec.field(name="peers")
    scaling: NumberScaling = msgspec.field(default_factory=NumberScaling)

    def __post_init__(self) -> None:
        if len(self.text_encoders) != len(self.features.texts):
            raise ValueError("the text columns do not match the network")


class TaggerSettings(msgspec.Struct, tag="tagger", tag_field="kind"):
    """What rebuilds a `Tagger`. `given` is as for tables, and `scheme` is None for tags that mark no spans."""

    encoder: WordEncoderSettings
    given: list[str]
    scheme: str | None


NetworkSettings = TableSettings | TaggerSettings
