"""What the linear model misses of a thick specimen.

Slow phase shows only in light at the aperture's edge. A thin specimen diffracts that light, while
a thick one refracts it, which gives a half disc half as much contrast and saturates a thin ring's.
So the linear model loses a quarter of a cell that is 3 rad thick. The *defect* is the difference,

    d(μ, φ) = y((1 + μ) exp(iφ)) − F⁻¹[H_μ F[μ] + H_φ F[φ]]

where y is the contrast of the frames of ``physics.forward``, with only defocus in the pupil.
Taking d from the
measured contrast and solving again converges to the phase of the full model. Slow phase needs only
a coarse grid and a few plane waves, and both terms use the same waves, so that their coarseness
cancels for a thin specimen.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter

from codedlight.core.arrays import Array
from codedlight.fpm.dpc.background import levelled
from codedlight.fpm.dpc.contrast import contrast_of, resized
from codedlight.fpm.dpc.inversion import Inversion, mirrored
from codedlight.fpm.dpc.transfer import Transfer
from codedlight.fpm.physics.pupil import defocus_rad_per_um
from codedlight.fpm.setup.half_discs import GOLDEN

SECTORS = 16
NEAREST, DEPTH_RATIO = 0.01, 2.5
"""Waves stand for bands of the source that widen by this ratio, from this far off the aperture's
edge in units of its radius."""
MOST_STEPS, SETTLED = 6, 0.01
"""The fixed point stops when a step changes the phase by less than this share."""
LARGEST_DEFECT, DEFECT_BLUR_PX = 0.7, 2
"""Against the contrast around it. Cells under half discs need less. Where the model asks for more,
a ring has saturated or the grid is too coarse, and the steps would run away."""
MARGIN_SHARE = 0.08
"""The phase is continued by this share of each side."""


def few_waves(spots: Array, weights: Array) -> tuple[Array, Array]:
    """A source's points x + iy and weights (frames, points), merged in polar cells.

    The cells are thinnest at the aperture's edge, and staggered so that their radii differ.
    """
    radii, angles = abs(spots), np.angle(spots) % (2 * np.pi)
    sectors = (angles * SECTORS / (2 * np.pi)).astype(int)
    bands = np.log(abs(radii - 1) / NEAREST + 1e-9) / np.log(DEPTH_RATIO)
    bands = np.maximum(bands + GOLDEN * (sectors % (SECTORS // 2)) % 1, -0.5) // 1
    cells = np.unique([sectors, bands, radii < 1], axis=1, return_inverse=True)[1].ravel()
    total = weights.sum(axis=0)
    radius, angle = (
        np.bincount(cells, total * v) / np.bincount(cells, total) for v in (radii, angles)
    )
    merged = np.stack([np.bincount(cells, own) for own in weights])
    return radius * np.exp(1j * angle), merged / (merged @ (radius < 1))[:, None]


@dataclass(frozen=True)
class Defect:
    """d for specimens on one grid, whose ``cycles`` (yx) are NA / λ in cycles a pixel."""

    transfer: Transfer
    shape: tuple[int, ...]
    cycles: Array

    def _continued(self, image: Array) -> Array:
        y, x = (int(MARGIN_SHARE * side) + 4 for side in self.shape)
        return np.asarray(mirrored(image[None], np.zeros((1, 2)), (y, x))[0])

    @cached_property
    def _waves(self) -> tuple[Array, Array]:
        return few_waves(*self.transfer.source)

    @cached_property
    def _padded(self) -> tuple[int, ...]:
        return self._continued(np.zeros(self.shape, np.float32)).shape

    def _pupils(self) -> Iterator[tuple[Array, Array]]:
        """For each wave, P over the specimen's spectrum, and its weight in each frame."""
        optics, (spots, weights) = self.transfer.setup.optics, self._waves
        lens = np.array(optics.numerical_aperture**2), optics.wavelength_nm[0] / 1000, optics.index
        rim_rad = optics.defocus_um[0] * float(defocus_rad_per_um(*lens))
        ky, kx = (fft.fftfreq(n) / own for n, own in zip(self._padded, self.cycles, strict=True))
        for spot, lit in zip(spots, weights.T.astype(np.float32), strict=True):
            y, x = ((ky - spot.imag) ** 2)[:, None], (kx - spot.real) ** 2
            pupil = x.astype(np.float32) < (1 - y).astype(np.float32)
            if rim_rad:
                down, across = (np.exp(1j * rim_rad * v).astype(np.complex64) for v in (y, x))
                pupil = pupil * down * across
            yield pupil, lit

    @cached_property
    def _linear(self) -> Array:
        """H (μφ, frames, y, x) of those waves, for a real transform."""
        cross = np.zeros((len(self.transfer.sides), *self._padded), np.complex64)
        for pupil, lit in self._pupils():
            for frame in np.flatnonzero(lit * pupil[0, 0]):
                cross[frame] += np.complex64(lit[frame] * np.conj(pupil[0, 0])) * pupil
        other = np.roll(cross[:, ::-1, ::-1], 1, (1, 2)).conj()
        return np.stack([cross + other, 1j * (cross - other)])[..., : self._padded[1] // 2 + 1]

    def __call__(self, specimen: Array) -> Array:
        """(frames, y, x), from μ and φ (2, y, x). What the grid could alias is left out."""
        parts = np.stack([self._continued(p) for p in resized(specimen, self.shape, soft=True)])
        (absorption, phase), inside = parts, np.s_[..., : self.shape[0], : self.shape[1]]
        spectrum = fft.fft2((1 + absorption) * (np.cos(phase) + 1j * np.sin(phase)))
        frames = np.zeros((len(self.transfer.sides), *self.shape), np.float32)
        for pupil, lit in self._pupils():
            field = fft.ifft2(spectrum * pupil, overwrite_x=True)[inside]
            intensity = field.real**2 + field.imag**2
            for frame in np.flatnonzero(lit):
                frames[frame] += lit[frame] * intensity
        thin = fft.irfft2((self._linear * fft.rfft2(parts)[:, None]).sum(axis=0), self._padded)
        defect = contrast_of(frames, self.transfer.sides, self.cycles) - thin[inside]
        return resized(defect, self.shape, soft=True)


def _limited(defect: Array, contrast: Array) -> Array:
    sizes = [gaussian_filter(own.var(axis=0), DEFECT_BLUR_PX) for own in (defect, contrast)]
    return np.asarray(
        defect * np.minimum(LARGEST_DEFECT * np.sqrt(sizes[1] / (sizes[0] + 1e-12)), 1)
    )


def without_defect(inversion: Inversion, quiet: Array, degree: int) -> Array:
    """The contrast that a thin specimen's model would give, by Anderson's fixed point.

    The defect depends on the phase's tilt, so each trial is levelled as ``background`` does it.
    """
    defect, contrast = Defect(inversion.transfer, quiet.shape, inversion.cycles), inversion.contrast

    def solved(images: Array) -> Array:
        specimen = inversion.solve_other(images)
        specimen[1] = levelled(specimen[1], quiet, degree).phase
        return specimen

    specimen, trials, found, moves = solved(contrast), [], [], []
    for _ in range(MOST_STEPS):
        trials.append(contrast - _limited(defect(specimen), contrast))
        found.append(solved(trials[-1]))
        moves.append((found[-1] - specimen).ravel())
        products = np.inner(moves, moves).astype(float)
        steadied = products + np.diag(1e-3 * products.diagonal() + 1e-20)
        shares = np.linalg.solve(steadied, np.ones(len(moves)))
        shares = (shares / shares.sum()).astype(np.float32)
        specimen = np.tensordot(shares, found, 1)
        if np.linalg.norm(moves[-1]) <= SETTLED * np.linalg.norm(specimen):
            break
    return np.asarray(np.tensordot(shares, trials, 1))
