"""What the `config` of a saved temporal-logic model holds."""

import sys
from typing import Annotated

from msgspec import Meta, Struct, field

Positive = Annotated[float, Meta(ge=1e-300, le=sys.float_info.max)]
Size = Annotated[int, Meta(ge=1, le=2**31)]
Names = Annotated[list[str], Meta(min_length=1)]


def _refuse_repeats(names: list[str], key: str) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f'"{key}" names something twice')


class BandSettings(Struct):
    """The arguments of `VibrationFeatures`."""

    rate: Positive
    kind: str
    bands: Annotated[int, Meta(ge=1, le=2**16)]
    frames: Size
    wavelet: str


class MachineSettings(Struct):
    """A machine that was learned from: its bearing, its range of speeds, and each channel's RMS in good health."""

    bpfi: Positive
    bpfo: Positive
    bsf: Positive | None
    slowest_rpm: Positive
    fastest_rpm: Positive
    baseline_rms: list[Positive]


class EnvelopeSettings(Struct):
    """Windows and their hop in turns of the shaft. `rpm` is the speed that was given for all recordings, if any."""

    revolutions: Annotated[float, Meta(ge=1, le=1e6)]
    hop: Annotated[float, Meta(ge=1e-3, le=1e9)]
    rpm: Positive | None
    machines: list[MachineSettings]


class PipelineSettings(Struct):
    """How recordings become the signals that the formulas read. `step` is that of stamps with no known unit."""

    inputs: Names
    rate: Positive | None
    window: Size | None
    hop: Size | None
    features: BandSettings | None
    envelope: EnvelopeSettings | None = None
    step: Positive | None = None

    def __post_init__(self) -> None:
        _refuse_repeats(self.inputs, "inputs")
        machines = self.envelope.machines if self.envelope else []
        if any(len(machine.baseline_rms) != len(self.inputs) for machine in machines):
            raise ValueError('"baseline_rms" should have a number for each input')


class SetScores(Struct):
    """How the formulas did on the training, held-out or test recordings."""

    recordings: int
    examples: int
    accuracy: float
    balanced_accuracy: float
    recall: dict[str, float]


class FormulaModelSettings(Struct):
    """A model apart from its formulas, which are kept as text in a file of their own."""

    classes: Names
    min_length: Annotated[int, Meta(ge=0, le=2**31)]
    variables: list[str]
    pipeline: PipelineSettings
    scores: dict[Annotated[str, Meta(pattern="^(train|holdout|test)$")], SetScores] = field(default_factory=dict)
    digest: int | None = None  # of the formulas that were scored

    def __post_init__(self) -> None:
        _refuse_repeats(self.classes, "classes")
