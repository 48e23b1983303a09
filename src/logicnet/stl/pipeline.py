"""From recordings to the examples that formulas read: filled in, evenly spaced, cut into windows, and transformed."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from logicnet.errors import InputError, Message, Option, listing
from logicnet.stl.envelope import FEWEST_REVOLUTIONS, NAMES, REVOLUTIONS, Bearing, EnvelopeFeatures
from logicnet.stl.evaluation.inputs import held
from logicnet.stl.learning.signals import as_batch
from logicnet.stl.readers.recording import Recording, same_rate
from logicnet.stl.settings import BandSettings, EnvelopeSettings, MachineSettings, PipelineSettings
from logicnet.stl.vibration import VibrationFeatures, windows

VIBRATION_WINDOW = 2048
VIBRATION_RATE = 500
MOST_GROWTH = 20  # times its samples, for a recording whose gaps are filled
SAME_BEARING = 0.002  # fault frequencies of one bearing agree within this share
SAME_SPEED = 1.2  # a baseline serves up to this factor outside the speeds at which it was measured
WEAKEST_COPY = 0.4
STRAY_DB = 3.0
COPY_WEIGHT = 0.5
BLIND_COPY_WEIGHT = 0.1
LOUD_DB = 1.0


@dataclass(frozen=True)
class SignalExamples:
    """What formulas read.

    Attributes:
        recordings: What the examples were cut from.
        values: `[n, channels, time]`.
        lengths: `[n]`.
        owners: `[n]`, each example's position in `recordings`.
        starts: `[n]`, the sample at which it begins there.
    """

    recordings: Sequence[Recording]
    values: np.ndarray
    lengths: np.ndarray
    owners: np.ndarray
    starts: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        return np.array([recording.label for recording in self.recordings], object)[self.owners]

    @property
    def groups(self) -> np.ndarray:
        return np.array([recording.group for recording in self.recordings])[self.owners]

    def of(self, recordings: Sequence[Recording]) -> "SignalExamples":
        """The examples of some of the recordings, which have to be in their order here."""
        wanted = set(map(id, recordings))
        is_wanted = np.array([id(recording) in wanted for recording in self.recordings])
        rows = is_wanted[self.owners]
        lengths = self.lengths[rows]
        owners = (is_wanted.cumsum() - 1)[self.owners[rows]]
        return SignalExamples(recordings, self.values[rows, :, : lengths.max()], lengths, owners, self.starts[rows])

    def signals(self) -> np.ndarray | list[np.ndarray]:
        """As `FormulaClassifier` takes them."""
        if self.lengths.min() == self.values.shape[-1]:
            return self.values
        return [signal[:, :length] for signal, length in zip(self.values, self.lengths, strict=True)]


class SignalPipeline:
    """Makes examples of recordings, in the same way for training and for prediction."""

    def __init__(self, settings: PipelineSettings) -> None:
        self.settings = settings
        self.bands = None
        if settings.features is not None:
            self.bands = VibrationFeatures(**msgspec.structs.asdict(settings.features))

    @property
    def channels(self) -> list[str]:
        """The names that formulas use."""
        if self.settings.envelope:
            return EnvelopeFeatures.names(self.settings.inputs)
        if self.bands:
            return self.bands.names(self.settings.inputs)
        return list(self.settings.inputs)

    @property
    def is_raw(self) -> bool:
        """Whether formulas read the samples themselves."""
        return not self.bands and not self.settings.envelope

    @property
    def has_windows(self) -> bool:
        return bool(self.settings.window or self.settings.envelope)

    def examples(self, recordings: Sequence[Recording]) -> SignalExamples:
        """One example for each recording, or for each of its windows."""
        pieces = []
        starts = []
        for recording in recordings:
            try:
                piece, hop = self._cut(recording)
            except InputError as error:
                raise error.prefixed(f"{recording.name}: ") from None
            pieces.append(piece)
            starts.append(np.arange(len(piece)) * hop)
        if len({piece.shape[-1] for piece in pieces}) == 1:
            values, lengths = as_batch(np.concatenate(pieces))
        else:
            values, lengths = as_batch([piece[0] for piece in pieces])
        owners = np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
        return SignalExamples(recordings, values, lengths, owners, np.concatenate(starts))

    def _cut(self, recording: Recording) -> tuple[np.ndarray, int]:
        """`[examples, channels, time]`, and the samples from the start of one to that of the next."""
        settings = self.settings
        if settings.envelope:
            features = envelope_features(recording, settings.envelope)
            values = evenly_spaced(recording, None, None)
            size = min(features.window(settings.envelope.revolutions), values.shape[-1])
            hop = max(features.window(settings.envelope.hop), 1)
            return features.transform(windows(values, size, hop)), hop
        is_even = recording.clock is None or recording.clock.is_even
        if is_even and settings.rate and recording.rate and not same_rate(settings.rate, recording.rate):
            rates = f"{recording.rate:g} Hz, and the formulas at {settings.rate:g}"
            raise InputError(f"is sampled at {rates}. Resample it.")
        values = evenly_spaced(recording, settings.rate, settings.step)
        if not settings.window:
            return values[None], 0
        cut = windows(values, settings.window, settings.hop)
        return self.bands.transform(cut) if self.bands else cut, settings.hop or settings.window

    def remarks(self, recordings: Sequence[Recording]) -> list[Message]:
        """What had to be filled in or assumed to make examples of these recordings."""
        remarks = []
        blanks = sum(int(np.isnan(recording.values).sum()) for recording in recordings)
        if blanks:
            remarks.append(Message(f"{blanks:,} blank samples keep the value before them."))
        uneven = [recording.name for recording in recordings if recording.clock and not recording.clock.is_even]
        if uneven:
            remarks.append(Message(f"the uneven stamps of {listing(uneven, 2)} were brought to a constant rate."))
        if self.bands and any(recording.rate is None for recording in recordings):
            remarks.append(Message(f"with no sampling rate given, it is taken to be {self.bands.rate:g} Hz."))
        envelope = self.settings.envelope
        if not envelope:
            return remarks
        if any("bpfi" not in recording.machine for recording in recordings):
            machine = envelope.machines[0]
            orders = f"bpfi {machine.bpfi:g} and bpfo {machine.bpfo:g}"
            remarks.append(Message(f"with no bearing given, it is taken to be that of the training, with {orders}."))
        if any("rpm" not in recording.machine for recording in recordings):
            remarks.append(Message(f"with no speed given, it is taken to be {envelope.rpm:g} rpm."))
        if any(envelope_features(recording, envelope).baseline_rms is None for recording in recordings):
            loss = "rms_db is 0 on this other machine, so a fault with no lines of its own will be missed. "
            remarks.append(Message(loss, "Give its healthy RMS as ", Option("baseline_rms"), "."))
        return remarks


def evenly_spaced(recording: Recording, rate: float | None, step: float | None) -> np.ndarray:
    """`[channels, time]` with no blanks. Uneven stamps are brought to `rate`, to `step`, or else to their usual one."""
    values = held(recording.values)
    clock = recording.clock
    if clock is None or clock.is_even or clock.step is None:
        return values
    if rate and clock.unit:
        step = 1 / (rate * clock.unit)
    step = step or clock.step
    elapsed = clock.readings - clock.readings[0]
    count = round(elapsed[-1] / step) + 1
    if count > MOST_GROWTH * len(elapsed) + 1000:
        raise InputError(
            f"its gaps are so long that its {len(elapsed):,} samples would become {count:,} at a constant rate.",
            hint="Give each stretch an id of its own.",
        )
    # A stamp that jitter made a little late still belongs to its own step.
    return values[:, np.searchsorted(elapsed, (np.arange(count) + 0.5) * step) - 1]


def _needed(recording: Recording, name: str, default: float | None) -> float:
    value = recording.machine.get(name, default)
    if value is None:
        raise InputError(
            f'has no "{name}", which envelope features need.',
            hint=Message("Add that column to the index, or give ", Option(name), "."),
        )
    return value


def _is_machine(machine: MachineSettings, bearing: Bearing) -> bool:
    return bool(np.allclose([machine.bpfi, machine.bpfo], [bearing.bpfi, bearing.bpfo], SAME_BEARING))


def envelope_features(recording: Recording, settings: EnvelopeSettings) -> EnvelopeFeatures:
    """The features of a recording's own machine. One that names no bearing has that of a model with only one."""
    if recording.rate is None:
        raise InputError("gives no sampling rate.", hint=Message("Give ", Option("rate"), "."))
    rpm = _needed(recording, "rpm", settings.rpm)
    if len(settings.machines) == 1 and not {"bpfi", "bpfo"} & set(recording.machine):
        (only,) = settings.machines
        bearing = Bearing(only.bpfi, only.bpfo, recording.machine.get("bsf", only.bsf))
    else:
        bearing = Bearing(
            _needed(recording, "bpfi", None), _needed(recording, "bpfo", None), recording.machine.get("bsf")
        )
    baseline: float | list[float] | None = recording.machine.get("baseline_rms")
    for machine in settings.machines:
        is_known_speed = machine.slowest_rpm / SAME_SPEED <= rpm <= machine.fastest_rpm * SAME_SPEED
        if baseline is None and is_known_speed and _is_machine(machine, bearing):
            baseline = machine.baseline_rms
    return EnvelopeFeatures(recording.rate, rpm, bearing, baseline)


@dataclass(frozen=True)
class FeatureChoice:
    """What the user asked `pipeline_for` for. `rpm` is a speed that was given for all recordings."""

    kind: str = "auto"
    window: int | None = None
    hop: int | None = None
    bands: int | None = None
    frames: int | None = None
    revolutions: float | None = None
    rpm: float | None = None


def pipeline_for(recordings: Sequence[Recording], choice: FeatureChoice) -> SignalPipeline:
    """The pipeline that suits training recordings."""
    rate = next((recording.rate for recording in recordings if recording.rate), None)
    kind = choice.kind
    if kind == "auto":
        is_long = min(recording.values.shape[1] for recording in recordings) >= VIBRATION_WINDOW
        kind = "bands" if is_long and (rate or 0) >= VIBRATION_RATE else "raw"
        if any("bpfi" in recording.machine for recording in recordings) and not (choice.bands or choice.frames):
            kind = "envelope"
    for name, kinds in (("bands", "bands or wavelet"), ("frames", "bands or wavelet"), ("revolutions", "envelope")):
        if getattr(choice, name) and kind not in kinds:
            raise InputError(Option(name), " needs ", Option("features"), f" {kinds}, and these are {kind}.")
    inputs = list(recordings[0].channels)
    if kind == "envelope":
        return SignalPipeline(PipelineSettings(inputs, None, None, None, None, _envelope_settings(recordings, choice)))
    if kind == "raw":
        if choice.hop and not choice.window:
            raise InputError(Option("hop"), " is the distance between windows, so it needs ", Option("window"), ".")
        steps = [r.clock.step for r in recordings if r.clock and r.clock.step and r.clock.unit is None]
        step = float(np.median(steps)) if steps else None
        return SignalPipeline(PipelineSettings(inputs, rate, choice.window, choice.hop, None, step=step))
    for recording in recordings:
        if recording.rate is None:
            hint = Message("Give ", Option("rate"), ".")
            raise InputError(f"{recording.name}: gives no sampling rate, which bands in Hz need.", hint=hint)
    assert rate is not None
    defaults = VibrationFeatures(rate)
    bands = BandSettings(rate, kind, choice.bands or defaults.bands, choice.frames or defaults.frames, defaults.wavelet)
    return SignalPipeline(PipelineSettings(inputs, rate, choice.window or VIBRATION_WINDOW, choice.hop, bands))


def _envelope_settings(recordings: Sequence[Recording], choice: FeatureChoice) -> EnvelopeSettings:
    unfitted = EnvelopeSettings(REVOLUTIONS, REVOLUTIONS, None, [])
    machines: list[MachineSettings] = []
    levels: list[dict[str | None, list[np.ndarray]]] = []  # for each machine, the RMS of each class's recordings
    turns = []  # in a sample, and in the whole, of each recording
    for recording in recordings:
        try:
            features = envelope_features(recording, unfitted)
        except InputError as error:
            raise error.prefixed(f"{recording.name}: ") from None
        bearing = features.bearing
        index = next((i for i, machine in enumerate(machines) if _is_machine(machine, bearing)), len(machines))
        if index == len(machines):
            machines.append(MachineSettings(bearing.bpfi, bearing.bpfo, bearing.bsf, features.rpm, features.rpm, []))
            levels.append({})
        machines[index].slowest_rpm = min(machines[index].slowest_rpm, features.rpm)
        machines[index].fastest_rpm = max(machines[index].fastest_rpm, features.rpm)
        levels[index].setdefault(recording.label, []).append(np.nanstd(recording.values, 1, np.float64))
        in_a_sample = features.rpm / 60 / features.rate
        turns.append((in_a_sample, in_a_sample * recording.values.shape[1]))
    for machine, by_class in zip(machines, levels, strict=True):
        # The quietest class stands for good health.
        quietest = np.min([np.median(rms, 0) for rms in by_class.values()], 0)
        machine.baseline_rms = quietest.clip(1e-300).tolist()
    in_a_sample = turns[0][0]
    revolutions = choice.revolutions or max(min(REVOLUTIONS, *(int(whole) for _, whole in turns)), FEWEST_REVOLUTIONS)
    if choice.window:
        revolutions = max(choice.window * in_a_sample, 1.0)
    hop = max(choice.hop * in_a_sample, 1e-3) if choice.hop else revolutions / 2
    return EnvelopeSettings(float(revolutions), hop, choice.rpm, machines)


def with_other_machines(values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Envelope examples `[n, channels, 1]`, followed by a copy of each as another machine might show it.

    There a fault's lines may be weaker, faint stray lines may show, and no baseline is known. So a formula cannot
    rest on the overall level where the lines would do, and its thresholds lie a little above the noise.

    Returns:
        `[2 * n, channels, 1]`, and the weight of each.
    """
    copies = values * rng.uniform(WEAKEST_COPY, 1, (len(values), 1, 1))
    copies += rng.uniform(-STRAY_DB, STRAY_DB, values.shape).clip(0)
    is_level = np.arange(values.shape[1]) % len(NAMES) == NAMES.index("rms_db")
    copies[:, is_level] = 0
    # Where only the level told a fault, its copy looks healthy. It must not claim the stray lines of health.
    is_blind = (values[:, is_level].max((1, 2)) > LOUD_DB) & (values[:, ~is_level].max((1, 2)) < STRAY_DB)
    weights = np.where(is_blind, BLIND_COPY_WEIGHT, COPY_WEIGHT)
    return np.concatenate([values, copies]), np.concatenate([np.ones(len(values)), weights])
