"""What the `config` of a saved temporal-logic model holds."""

import sys
from typing import Annotated

from msgspec import Meta, Struct

Hertz = Annotated[float, Meta(ge=1e-300, le=sys.float_info.max)]
Size = Annotated[int, Meta(ge=1, le=2**31)]
Names = Annotated[list[str], Meta(min_length=1)]


def _refuse_repeats(names: list[str], field: str) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f'"{field}" names something twice')


class BandSettings(Struct):
    """The arguments of `VibrationFeatures`."""

    rate: Hertz
    kind: str
    bands: Annotated[int, Meta(ge=1, le=2**16)]
    frames: Size
    wavelet: str


class PipelineSettings(Struct):
    """How recordings become the signals that the formulas read."""

    inputs: Names
    rate: Hertz | None
    window: Size | None
    hop: Size | None
    features: BandSettings | None

    def __post_init__(self) -> None:
        _refuse_repeats(self.inputs, "inputs")


class FormulaModelSettings(Struct):
    """A model apart from its formulas, which are kept as text in a file of their own."""

    classes: Names
    min_length: Annotated[int, Meta(ge=0, le=2**31)]
    variables: list[str]
    pipeline: PipelineSettings

    def __post_init__(self) -> None:
        _refuse_repeats(self.classes, "classes")
