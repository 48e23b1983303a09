"""Vibration to slow signals: the energy of each frequency band over time, under names that read in Hz."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from logicnet.errors import InputError, require

KINDS = ("bands", "wavelet")
FLOOR = 1e-30  # the power of silence: -300 dB
CHUNK = 2**21  # samples transformed at a time


def windows(recording: np.ndarray, size: int, hop: int | None = None) -> np.ndarray:
    """A view `[windows, channels, size]` of a `[channels, time]` recording. A last, partial window is left out."""
    if size < 1 or (hop is not None and hop < 1):
        raise InputError(f"The window and its hop should be at least 1 sample; got {size} and {hop}.")
    if recording.shape[-1] < size:
        raise InputError(f"has {recording.shape[-1]} samples, fewer than one window of {size}.")
    return sliding_window_view(recording, size, axis=-1)[:, :: hop or size].swapaxes(0, 1)


@dataclass(frozen=True)
class VibrationFeatures:
    """Turns windows of vibration into the mean power of each frequency band over time, in dB.

    A sine of amplitude 1 inside a band reads about -3 dB. Each window's mean is removed first.

    Attributes:
        rate: The samples a second.
        kind: "bands" (Fourier, Hann window) or "wavelet" (a wavelet packet, for which `bands` is a power of two).
        bands: How many even parts to divide 0 to half of `rate` into.
        frames: How many parts to divide a window into.
        wavelet: PyWavelets' name for the wavelet.

    >>> VibrationFeatures(rate=12000, bands=2).names()
    ['db_0_3000Hz', 'db_3000_6000Hz']
    """

    rate: float
    kind: str = "bands"
    bands: int = 16
    frames: int = 4
    wavelet: str = "db8"

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise InputError(f'The kind of features should be "bands" or "wavelet"; got {self.kind!r}.')
        if not 0 < self.rate < np.inf or self.bands < 1 or self.frames < 1:
            raise InputError(f"The rate, bands and frames should be positive; got {self}.")
        if self.kind == "wavelet" and self.bands & (self.bands - 1):
            raise InputError(f"A wavelet packet halves bands, so their number is a power of two; got {self.bands}.")

    def names(self, channels: Sequence[str] = ("x0",)) -> list[str]:
        """The output channels. With several inputs, each name opens with its input's."""
        edges = np.linspace(0, self.rate / 2, self.bands + 1)
        decimals = max(1 - int(np.floor(np.log10(edges[1]))), 0)
        hertz = [np.format_float_positional(edge, decimals, trim="-").replace(".", "p") for edge in edges]
        names = [f"db_{low}_{high}Hz" for low, high in pairwise(hertz)]
        if len(channels) == 1:
            return names
        return [f"{channel}_{name}" for channel in channels for name in names]

    def transform(self, X: np.ndarray) -> np.ndarray:
        """`[n, channels, samples]` to `[n, channels * bands, frames]`."""
        X = np.asarray(X)
        needed = 4 * self.bands * self.frames
        if X.ndim != 3 or not len(X) or X.shape[-1] < needed:
            raise InputError(
                f"{self.bands} bands in {self.frames} frames need windows [n, channels, samples] of at least "
                f"{needed} samples; got shape {X.shape}. Use a longer window, or fewer bands."
            )
        power = self._fourier if self.kind == "bands" else self._packet
        size = max(CHUNK // X[0].size, 1)
        parts = []
        for first in range(0, len(X), size):
            part = X[first : first + size].astype(np.float64)
            parts.append(power(part - part.mean(-1, keepdims=True)))
        return 10 * np.log10(np.concatenate(parts).reshape(len(X), -1, self.frames) + FLOOR)

    def _fourier(self, X: np.ndarray) -> np.ndarray:
        # Frames overlap by half, so that an impact at the edge of one lies in the middle of the next.
        hop = X.shape[-1] // (self.frames + 1)
        frames = sliding_window_view(X, 2 * hop, axis=-1)[..., ::hop, :][..., : self.frames, :]
        taper = np.hanning(2 * hop + 1)[:-1]
        spectrum = np.fft.rfft(frames * taper)[..., :hop]
        power = (spectrum.real**2 + spectrum.imag**2) / (hop * np.square(taper).sum())
        first_bins = (np.arange(self.bands) * hop + self.bands - 1) // self.bands
        return np.add.reduceat(power, first_bins, -1).swapaxes(-1, -2)

    def _packet(self, X: np.ndarray) -> np.ndarray:
        pywt = require("pywt", "wavelets")
        if self.wavelet not in pywt.wavelist(kind="discrete"):
            raise InputError(f'"{self.wavelet}" is not a discrete wavelet of PyWavelets. Try "db8" or "sym8".')
        level = self.bands.bit_length() - 1
        packet = pywt.WaveletPacket(X, self.wavelet, mode="periodization", maxlevel=level, axis=-1)
        nodes = [X]
        if level:
            nodes = [node.data for node in packet.get_level(level, order="freq")]
        frames = np.array_split(np.square(np.stack(nodes, -2)), self.frames, -1)
        return np.stack([frame.mean(-1) for frame in frames], -1) / self.bands
