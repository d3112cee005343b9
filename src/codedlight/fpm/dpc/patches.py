"""The spectra of a few parts of the field, on which setups are compared."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import fft

from codedlight.core.arrays import Array
from codedlight.fpm.dpc.spectra import Sample
from codedlight.fpm.dpc.transfer import Transfer

HIGHEST = 1.6
"""Beyond this |k| the frames hold little but noise."""
LOWEST_PX = 2.5
"""A patch's window mixes up the frequencies nearer than this to zero."""
LEAST_FREQUENCIES = 64
"""A field with fewer is too small to tell setups apart."""
TAPERED_SHARE = 0.5
GROUP_PX = 3
"""The window also ties neighbouring frequencies, so they are held out in squares of this side."""


@dataclass(frozen=True)
class Patches:
    """A sample whose frequencies are the ``kept`` ones of a grid."""

    sample: Sample
    ky: Array
    kx: Array
    kept: Array
    groups: Array
    """(frequencies,): each one's square. Neighbouring squares differ in being odd or even."""

    def transfer(self, transfer: Transfer) -> Array:
        """H at the sample's frequencies."""
        return np.asarray(transfer.at(self.ky, self.kx)[..., self.kept])


def _tukey(length: int) -> Array:
    from_edge = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
    return np.asarray(
        np.sin(np.pi / 2 * np.minimum(2 * from_edge / length / TAPERED_SHARE, 1)) ** 2
    )


def patches_of(contrast: Array, cycles: Array, side: float, lowest: float = 0.0) -> Patches:
    """Squares of ``side`` × λ / NA that about cover the images (frames, y, x).

    Frequencies below ``lowest`` are left out.
    """
    height, width = shape = np.minimum(np.ceil(side / cycles), contrast.shape[1:]).astype(int)
    starts = (
        np.linspace(0, whole - part, round(whole / part)).astype(int)
        for whole, part in zip(contrast.shape[1:], shape, strict=True)
    )
    parts = [contrast[:, y : y + height, x : x + width] for y, x in product(*starts)]
    window = np.outer(*(_tukey(length) for length in shape))
    window = (window / np.sqrt(np.mean(window**2))).astype(np.float32)
    chosen = np.stack(parts)
    chosen -= (chosen * window).mean(axis=(2, 3), keepdims=True) / window.mean()
    spectrum = fft.rfft2(chosen * window, norm="ortho")

    y, x = np.rint(fft.fftfreq(height) * height).astype(int), np.arange(width // 2 + 1)
    units = cycles * shape
    rows, columns = abs(y) < HIGHEST * units[0], x < HIGHEST * units[1]
    y, x = y[rows, None], x[columns]
    radii = np.hypot(y / units[0], x / units[1])
    kept = (radii < HIGHEST) & (np.hypot(y, x) > LOWEST_PX) & ((x > 0) | (y > 0))
    kept &= radii >= min(lowest, HIGHEST / 2)
    groups = (y - y.min()) // GROUP_PX * (len(x) | 1) + x // GROUP_PX
    sample = Sample(spectrum[:, :, rows][..., columns][..., kept], radii[kept])
    return Patches(sample, y[:, 0] / units[0], x / units[1], kept, groups[kept])
