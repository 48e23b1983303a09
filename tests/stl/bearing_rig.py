"""A made-up test rig: coloured noise, shaft and gear tones, and a housing that a fault's strikes set ringing."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import fftconvolve, lfilter

from logicnet.stl import Bearing


@dataclass(frozen=True)
class Rig:
    rate: int
    rpm: float
    bearing: Bearing
    resonance: float
    gain: float

    def record(self, label, seed, revolutions=48, severity=1.0, jitter=0.01):
        rng = np.random.default_rng(seed)
        shaft = self.rpm / 60
        times = np.arange(int(revolutions / shaft * self.rate)) / self.rate
        signal = lfilter([0.7], [1, -0.7], rng.normal(size=len(times)))
        for order in (1, 2, 22, 23, 24):
            signal += rng.uniform(0.3, 1.5) * np.sin(2 * np.pi * order * shaft * times + rng.uniform(0, 6))
        if label != "normal":
            order = {"inner": self.bearing.bpfi, "outer": self.bearing.bpfo, "ball": 2 * self.bearing.spin}[label]
            strikes = np.cumsum(rng.normal(1, jitter, int(revolutions * order))) / (
                order * shaft * rng.uniform(0.99, 1.01)
            )
            strikes = strikes[strikes < times[-1]]
            # A fault that turns passes in and out of the load zone.
            turning = {"inner": 1, "outer": 0, "ball": 0.4}[label]
            pulses = np.zeros(len(times))
            pulses[(strikes * self.rate).astype(int)] = 0.3 + np.cos(2 * np.pi * turning * shaft * strikes).clip(0)
            moments = times[: self.rate // 100]
            ringing = np.exp(-moments * self.resonance / 4) * np.sin(2 * np.pi * self.resonance * moments)
            fault = fftconvolve(pulses, ringing)[: len(times)]
            signal += severity * fault / fault.std()
        return (self.gain * signal).astype(np.float32)

    def write(self, folder, labels, **options):
        """Recordings and their index, whose path it returns."""
        folder.mkdir()
        rows = ["file,label,sample_rate,rpm,bpfi,bpfo,bsf"]
        for seed, label in enumerate(labels):
            np.save(folder / f"{seed}.npy", self.record(label, seed, **options))
            orders = f"{self.bearing.bpfi:.4f},{self.bearing.bpfo:.4f},{self.bearing.spin:.4f}"
            rows.append(f"{seed}.npy,{label},{self.rate},{self.rpm},{orders}")
        (folder / "index.csv").write_text("\n".join(rows) + "\n")
        return folder / "index.csv"
