"""From light to saved values: shot noise, read noise, a dark level, rounding and clipping."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Camera:
    electrons: float = 20_000.0
    """What a pixel collects from one LED through bare glass, in a unit exposure."""
    full_scale_electrons: float = 65_535.0
    bits: int = 16
    read_noise_electrons: float = 0.0
    dark_counts: float = 0.0
    saves_amplitudes: bool = False
    """Whether the square roots of the counts are saved, stretched to the same full scale."""

    def __call__(self, light, random):
        """Saved frames, from light in units of one LED through bare glass."""
        top = 2**self.bits - 1
        electrons = random.poisson(light * self.electrons).astype(np.float32)
        electrons += self.read_noise_electrons * random.standard_normal(light.shape, np.float32)
        counts = np.clip(electrons * (top / self.full_scale_electrons) + self.dark_counts, 0, top)
        saved = np.sqrt(counts * top) if self.saves_amplitudes else counts
        return np.rint(saved).astype(np.uint8 if self.bits <= 8 else np.uint16)
