"""What rebuilds each of `fit`'s networks untrained, as a saved model holds it."""

from typing import Annotated

import msgspec

from logicnet.models.feature_settings import FeatureSettings, Finite, Positive
from logicnet.models.text_encoders import TextEncoderSettings
from logicnet.models.word_encoders import Size, WordEncoderSettings

DropoutShare = Annotated[float, msgspec.Meta(ge=0, le=0.999)]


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
        frequencies: The cosines of each numeric input. With None there is no periodic embedding.
        whitened: Whether the numeric inputs pass through `NoisyWhitening`.
    """

    features: FeatureSettings
    text_encoders: list[TextEncoderSettings] = msgspec.field(name="towers")
    hidden: Size
    dropout: tuple[DropoutShare, DropoutShare]
    given: list[str]
    ensemble: Annotated[int, msgspec.Meta(ge=0, le=2**31)] = msgspec.field(name="peers")
    scaling: NumberScaling = msgspec.field(default_factory=NumberScaling)
    frequencies: Annotated[int, msgspec.Meta(ge=0, le=64)] | None = None
    whitened: bool = False

    def __post_init__(self) -> None:
        if len(self.text_encoders) != len(self.features.texts):
            raise ValueError("the text columns do not match the network")


class TaggerSettings(msgspec.Struct, tag="tagger", tag_field="kind"):
    """What rebuilds a `Tagger`. `given` is as for tables, and `scheme` is None for tags that mark no spans."""

    encoder: WordEncoderSettings
    given: list[str]
    scheme: str | None


NetworkSettings = TableSettings | TaggerSettings
