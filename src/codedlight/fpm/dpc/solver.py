"""One image by phase contrast, solved over the whole field at once, so that it has no seams.

Detail comes from one filter at the camera's sampling. Slow phase depends on all of the field, on
its edges, its illumination and its thickness, so it is solved again on a coarse grid.
"""

from dataclasses import dataclass, replace

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.settings import Quality
from codedlight.fpm.dpc import background, shading
from codedlight.fpm.dpc.contrast import blank_level, contrast_of, even_weights, resized
from codedlight.fpm.dpc.inversion import Inversion, smooth_length
from codedlight.fpm.dpc.sources import gap
from codedlight.fpm.dpc.thickness import without_defect
from codedlight.fpm.dpc.transfer import Transfer

MARGIN = 8.0
"""In units of λ / NA. Detail does not reach farther than this from the field's edge."""
COARSE_SIDE, LEAST_SIDE = 256, 32
"""The coarse grid has this side, if that gives it from one to two pixels to λ / NA. The fast
quality never takes more."""
CLEARLY_FLATTER = 1.5
"""A higher degree of shading must make the phase flatter by this factor, which a specimen's own
slow phase seldom does."""
USUAL_DEGREE = 2
"""Of the shading, where the phase cannot show it: the order is unknown, or slow phase is lost."""
LEAST_ILLUMINATION = 0.05
"""Against a frame's mean. A polynomial that falls lower has left its data."""


@dataclass(frozen=True)
class Solution:
    """The specimen (y, x) on the frames' grid, and how it was found."""

    amplitude: Array
    phase: Array
    fine: Inversion
    coarse: Inversion
    shading_degree: int
    blank_share: float
    """Of the field that was taken to be flat glass."""
    skew: float
    """Positive if the specimen is thicker than its background."""

    @property
    def thin_contrast(self) -> Array:
        """The frames' contrast less what the specimen's thickness adds to it."""
        fine, coarse = self.fine.contrast, self.coarse.contrast
        return np.asarray(fine + resized(coarse - resized(fine, coarse.shape[1:]), fine.shape[1:]))


def _evened(frames: Array, terms: Array) -> Array:
    light = shading.surface(terms, frames.shape[1:])
    floor = LEAST_ILLUMINATION * abs(terms[:, :1, :1]).astype(np.float32)
    return np.asarray(np.divide(frames, np.maximum(light, floor, out=light), out=light))


def _illumination(frames: Array, cycles: Array, transfer: Transfer) -> tuple[int, Array, float]:
    """The lowest degree of shading that leaves the phase about as flat as any does.

    Flatness is seen only on blank glass, so it counts for less the more freely a polynomial can
    bend under the specimen. The degree's coefficients follow, and the blank level in them.
    """
    candidates = shading.shadings(frames, even_weights(transfer.sides))
    level = blank_level(_evened(frames, candidates[0]), transfer.sides)
    shape = tuple(np.minimum(frames.shape[1:], shading.FITTED_SIDE).tolist())
    small, cycles = resized(frames, shape), cycles * frames.shape[1:] / shape
    contrasts = [contrast_of(_evened(small, t * level), transfer.sides, cycles) for t in candidates]
    inversion = Inversion(contrasts[-1], cycles, transfer, None)
    quiet = background.quiet_pixels(contrasts[-1], cycles)
    levels = [background.levelled(inversion.solve_other(c)[1], quiet, 1) for c in contrasts]
    best = min(levels, key=lambda own: own.roughness)
    flat = quiet & (abs(best.phase) <= background.SIGMAS * best.roughness)
    swells = [
        own.phase[flat].std() * shading.extrapolation(flat, n + 1) for n, own in enumerate(levels)
    ]
    degree = int(np.argmax(np.less_equal(swells, CLEARLY_FLATTER * min(swells))))
    if (gap(transfer.setup) * cycles * shape).min() > USUAL_DEGREE:  # No phase is lost with it.
        degree = max(degree, USUAL_DEGREE)
    return degree, candidates[degree] * level, level


def contrast_images(frames: Array, cycles: Array, transfer: Transfer) -> Array:
    """The contrast of intensities (frames, y, x) without any shading, for comparing setups."""
    small = shading.binned(frames, (shading.FITTED_SIDE,) * 2)
    terms = shading.shadings(small, even_weights(transfer.sides))[USUAL_DEGREE]
    terms *= blank_level(_evened(small, terms), transfer.sides)
    return contrast_of(_evened(frames, terms), transfer.sides, cycles)


def _coarse_shape(shape: tuple[int, ...], cycles: Array, quality: Quality) -> tuple[int, ...]:
    periods = cycles * shape
    density = min(COARSE_SIDE / periods.max(), 2)
    density = max(density, 1) if quality == "best" else density
    sides = np.maximum(density * periods, LEAST_SIDE)
    return tuple(min(smooth_length(side), whole) for side, whole in zip(sides, shape, strict=True))


def solve(frames: Array, cycles: Array, transfer: Transfer, quality: Quality) -> Solution:
    """The specimen of intensities (frames, y, x), all lit. ``cycles`` is NA / λ a pixel (yx).

    The fast quality takes the specimen to be thin.
    """
    shape = frames.shape[1:]
    small = _coarse_shape(shape, cycles, quality)
    coarse_cycles = cycles * shape / small
    degree, terms, blank = _illumination(shading.binned(frames, small), coarse_cycles, transfer)
    contrast = contrast_of(_evened(frames, terms), transfer.sides, cycles)
    fine = Inversion(contrast, cycles, transfer, MARGIN)
    found = fine.solve()

    white_noise = fine.sampled[0].white_noise * np.prod(small) / np.prod(shape)
    coarse = Inversion(resized(contrast, small), coarse_cycles, transfer, None, white_noise)
    quiet = background.quiet_pixels(coarse.contrast, coarse_cycles)
    if quality == "best":
        coarse = replace(coarse, contrast=without_defect(coarse, quiet, degree + 1))
    slow = coarse.solve()
    level = background.levelled(slow[1], quiet, degree + 1)
    slow[1], share = background.flattened(level, quiet, coarse.phase_variances(), coarse_cycles)
    absorption, phase = found + resized(slow - resized(found, small), shape, soft=True)

    amplitude = np.maximum(1 + absorption, 0) * np.float32(np.sqrt(blank))
    return Solution(amplitude, phase, fine, coarse, degree, share, background.thickness_skew(level))
