"""How a model's training files became features. It is saved with the model, so that later files are read alike."""

from typing import Annotated

import msgspec
from msgspec import Meta

_Finite = Annotated[float, Meta(gt=-1e308, lt=1e308)]
_NodeType = Annotated[int, Meta(ge=-(2**53), le=2**53)]


class NpzSchema(msgspec.Struct, frozen=True, tag_field="format", tag="npz"):
    """An archive holds its features as they are."""


class TuSchema(msgspec.Struct, frozen=True, tag_field="format", tag="tu"):
    """The node features of a TU folder.

    Attributes:
        types: For each column of node labels, its values in rising order. Each value became a 0/1 feature.
        attributes: The number of columns of measurements, which come first.
    """

    types: list[Annotated[list[_NodeType], Meta(min_length=1)]]
    attributes: Annotated[int, Meta(ge=0)]


class NodeTableSchema(msgspec.Struct, frozen=True, kw_only=True, tag_field="format", tag="tables"):
    """The columns of a table of nodes.

    Attributes:
        id: The column that names the nodes.
        labels: The columns that hold the labels.
        numbers: Each column of numbers or dates, with the mean that fills its empty cells.
        dates: Those of `numbers` that hold dates, and whether the day comes first. None where the dates do not show it.
        categories: Each text column, with the values that became 0/1 features.
        unused: The columns that gave no feature.
    """

    id: str
    labels: Annotated[list[str], Meta(min_length=1)]
    numbers: dict[str, _Finite]
    dates: dict[str, bool | None] = {}
    categories: dict[str, list[str]]
    unused: list[str] = []

    def __post_init__(self) -> None:
        for names in (self.labels, *self.categories.values()):
            if len(set(names)) < len(names):
                raise ValueError("a label column or a category is listed twice")


FileSchema = NpzSchema | TuSchema | NodeTableSchema
