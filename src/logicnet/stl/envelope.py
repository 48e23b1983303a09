"""Bearing vibration to the level of each fault's own frequency in the envelope spectrum.

A defect is struck at a rate that the shaft speed and the bearing's geometry fix, and each strike rings the housing.
Where it rings, and how loudly, differs between machines; the rate, counted in turns of the shaft, does not.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from logicnet.errors import InputError
from logicnet.stl.evaluation.arrays import moving_mean

NAMES = ("bpfi_db", "bpfo_db", "bsf_db", "rms_db")
REVOLUTIONS = 32
FEWEST_REVOLUTIONS = 8
MOST_ORDERS = 60.0  # a larger fault frequency was surely given in Hz
HARMONICS = np.arange(1, 4)
SLIPS = np.linspace(0.98, 1.02, 41)  # the balls slip, and the stated speed is seldom exact
NEARBY_ORDERS = 1.5  # the background of a line is the median this far to either side
NOISE_DB = 8.0  # the level that noise alone seldom passes, given that the best band and slip are taken
GEAR_DB = 4.0  # how much higher a line has to stand where whitening has left the gears' tones in
LOWEST_ORDER = 10  # below it lie unbalance and misalignment, which are no bearing faults
HIGHEST_SHARE = 0.9  # of half the sampling rate: above it, recorders filter
# Where the housing may ring, as shares of half the sampling rate: the whole, halves, quarters and the low eighths.
BANDS = ((0, 1), (0, 0.5), (0.5, 1), *((i / 8, i / 8 + 0.25) for i in range(7)), (0, 0.125), (0.0625, 0.1875))


@dataclass(frozen=True)
class Bearing:
    """A bearing's fault frequencies, as multiples of the shaft speed. Its maker's table lists them.

    Attributes:
        bpfi: The balls passing a point of the inner race.
        bpfo: The balls passing a point of the outer race.
        bsf: A ball's spin, or twice that, as some tables give it. By default it follows from the other two, for a
            contact angle of 0.

    >>> bearing = Bearing.of_geometry(balls=9, ball_diameter=7.94, pitch_diameter=39.04)
    >>> round(bearing.bpfi, 2), round(bearing.bpfo, 2), round(bearing.spin, 2)
    (5.42, 3.58, 2.36)
    """

    bpfi: float
    bpfo: float
    bsf: float | None = None

    def __post_init__(self) -> None:
        given = [order for order in (self.bpfi, self.bpfo, self.bsf) if order is not None]
        if not all(0.5 <= order <= MOST_ORDERS for order in given):
            raise InputError(
                f"bpfi, bpfo and bsf should be multiples of the shaft speed, from 0.5 to {MOST_ORDERS:g}; got {given}.",
                hint="Divide a frequency in Hz by rpm / 60.",
            )
        if self.bpfi < self.bpfo or (self.bpfi == self.bpfo and self.bsf is None):
            raise InputError(f"bpfi should be above bpfo; got {self.bpfi:g} and {self.bpfo:g}. Are they swapped?")

    @classmethod
    def of_geometry(
        cls, balls: int, ball_diameter: float, pitch_diameter: float, contact_degrees: float = 0.0
    ) -> "Bearing":
        """The frequencies of a bearing whose outer race stands still. The diameters are in any one unit."""
        ratio = ball_diameter / pitch_diameter * math.cos(math.radians(contact_degrees))
        spin = pitch_diameter / (2 * ball_diameter) * (1 - ratio**2)
        return cls(balls / 2 * (1 + ratio), balls / 2 * (1 - ratio), spin)

    @property
    def spin(self) -> float:
        """`bsf`, as given or as it follows."""
        if self.bsf is not None:
            return self.bsf
        ratio = (self.bpfi - self.bpfo) / (self.bpfi + self.bpfo)
        return min((1 - ratio**2) / (2 * ratio), MOST_ORDERS)


@dataclass(frozen=True)
class EnvelopeFeatures:
    """Turns windows of vibration into four levels in dB, none of them below 0.

    `bpfi_db`, `bpfo_db` and `bsf_db` say by how much the lines of that fault stand out in the envelope spectrum,
    beyond what noise reaches. They depend on neither the gain nor the sampling rate. `rms_db` is the overall level
    above the machine's healthy baseline, and 0 where no baseline is known.

    Attributes:
        rate: The samples a second.
        rpm: The shaft's speed, which should be steady within a window.
        bearing: Its fault frequencies.
        baseline_rms: The RMS of the machine in good health: one number, or one for each channel.

    >>> features = EnvelopeFeatures(rate=12000, rpm=1800, bearing=Bearing(5.42, 3.58))
    >>> noise = np.random.default_rng(0).normal(size=(1, 1, features.window()))
    >>> features.names(), features.transform(noise)[0, :, 0].tolist()
    (['bpfi_db', 'bpfo_db', 'bsf_db', 'rms_db'], [0.0, 0.0, 0.0, 0.0])
    """

    rate: float
    rpm: float
    bearing: Bearing
    baseline_rms: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        baselines = np.ravel(1.0 if self.baseline_rms is None else self.baseline_rms)
        if not all(0 < value < math.inf for value in (self.rate, self.rpm, *baselines)):
            raise InputError(f"The rate, rpm and baseline should be positive; got {self}.")
        slowest = 2 * (LOWEST_ORDER + self._highest_order) * self.rpm / 60 / HIGHEST_SHARE
        if self.rate < slowest:
            raise InputError(
                f"At {self.rpm:g} rpm, this bearing's faults need at least {slowest:.0f} samples a second; "
                f"got {self.rate:g}."
            )

    @property
    def _highest_order(self) -> float:
        """The widest that the envelope spectrum has to be."""
        fastest = max(self.bearing.bpfi, 2 * self.bearing.spin)
        return fastest * HARMONICS[-1] * SLIPS[-1] + NEARBY_ORDERS

    @staticmethod
    def names(channels: Sequence[str] = ("x0",)) -> list[str]:
        """The output channels. With several inputs, each name opens with its input's."""
        if len(channels) == 1:
            return list(NAMES)
        return [f"{channel}_{name}" for channel in channels for name in NAMES]

    def window(self, revolutions: float = REVOLUTIONS) -> int:
        """The samples in so many turns of the shaft."""
        return round(revolutions * 60 / self.rpm * self.rate)

    def transform(self, X: np.ndarray) -> np.ndarray:
        """The levels of windows.

        Args:
            X: `[n, channels, samples]`, of at least 8 turns of the shaft.

        Returns:
            `[n, channels * 4, 1]`.
        """
        X = np.asarray(X)
        if X.ndim != 3 or not X.size or X.shape[-1] < self.window(FEWEST_REVOLUTIONS):
            raise InputError(
                f"Envelope features need windows [n, channels, samples] of at least {FEWEST_REVOLUTIONS} turns of "
                f"the shaft, which is {self.window(FEWEST_REVOLUTIONS)} samples; got shape {X.shape}."
            )
        levels = np.zeros((*X.shape[:2], len(NAMES)))
        for index in np.ndindex(X.shape[:2]):
            levels[index][:3] = self._fault_levels(X[index].astype(np.float64)) - NOISE_DB
        if self.baseline_rms is not None:
            ratios = X.std(-1, dtype=np.float64) / np.asarray(self.baseline_rms)
            levels[..., 3] = 20 * np.log10(np.maximum(ratios, 1))
        return levels.clip(0).reshape(len(X), -1, 1)

    def _fault_levels(self, signal: np.ndarray) -> np.ndarray:
        """For each fault, the mean level of its harmonics above their background, at the best band and slip."""
        from scipy import fft

        spectrum = fft.rfft(signal - signal.mean())
        revolutions = len(signal) / self.rate * self.rpm / 60  # also the spectrum's bins in one order
        size = np.abs(spectrum)
        # Keeping only the phase flattens gear tones and resonances, and leaves strikes whose timing varies a little
        # (cepstral whitening). Strikes as regular as a gear's would go too, so a gentler whitening looks for those.
        flat = spectrum / (size + 1e-300)
        reach = round(revolutions)
        nearby = moving_mean(np.pad(size**2, (0, reach), "edge"), 2 * reach + 1)[reach:]
        smooth = spectrum / (np.sqrt(nearby) + 1e-300)
        return np.maximum(self._line_levels(flat, revolutions), self._line_levels(smooth, revolutions) - GEAR_DB)

    def _line_levels(self, spectrum: np.ndarray, revolutions: float) -> np.ndarray:
        """`[3]`, from a whitened spectrum."""
        first = round(LOWEST_ORDER * revolutions)
        stop = round(HIGHEST_SHARE * len(spectrum))
        envelopes = []
        for low, high in BANDS:
            band = spectrum[max(round(low * len(spectrum)), first) : min(round(high * len(spectrum)), stop)]
            if (low, high) == BANDS[0] or len(band) >= 2 * self._highest_order * revolutions:
                envelopes.append(_envelope_spectrum(band, math.ceil(2 * self._highest_order * revolutions)))
        power = np.array(envelopes)
        bearing = self.bearing
        # A fault on a ball strikes twice in a spin, and tables differ on which of the two rates they list.
        inner, outer, *spins = (
            _comb_level(power, order, 2 * revolutions)
            for order in (bearing.bpfi, bearing.bpfo, bearing.spin, 2 * bearing.spin)
        )
        return np.array([inner, outer, max(spins)])


@lru_cache(maxsize=2 * len(BANDS))
def _hann_window(size: int) -> np.ndarray:
    """Every window of a recording has bands of the same sizes, and the cosines cost as much as their transform."""
    return np.hanning(size)


def _envelope_spectrum(band: np.ndarray, bins: int) -> np.ndarray:
    """The power spectrum of a band's squared envelope, at twice the window's own resolution, up to `bins`."""
    from scipy import fft

    size = fft.next_fast_len(max(2 * len(band), bins + 2))
    analytic = fft.ifft(band, size)
    envelope = analytic.real**2 + analytic.imag**2
    spectrum = fft.rfft((envelope - envelope.mean()) * _hann_window(size), 2 * size)[: bins + 2]
    return spectrum.real**2 + spectrum.imag**2


def _comb_level(power: np.ndarray, order: float, bins_in_an_order: float) -> float:
    """`power` is `[bands, bins]`."""
    total = np.zeros((len(power), len(SLIPS)))
    for harmonic in HARMONICS:
        centre = order * harmonic * bins_in_an_order
        reach = NEARBY_ORDERS * bins_in_an_order
        background = np.median(power[:, max(round(centre - reach), 1) : round(centre + reach)], 1, keepdims=True)
        below, share = np.divmod(centre * SLIPS, 1)
        lines = power[:, below.astype(int)] * (1 - share) + power[:, below.astype(int) + 1] * share
        total += 10 * np.log10(np.maximum(lines / (background + 1e-300), 1))
    return float(total.max()) / len(HARMONICS)
