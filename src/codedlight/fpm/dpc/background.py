"""Blank glass is flat: what that adds where the frames say little about slow phase.

Pixels are blank if the frames are quiet there and the phase is level with most such pixels. If
enough are, and they are much flatter than the specimen, the phase φ gets the correction δ that
minimises

    Σ_k |δ_k|² / V_k + Σ_blank (φ + δ)² / τ²

V_k is the variance that the frames leave to each cosine term, and τ the background's roughness. So
δ is small where the frames measured the phase, and fills in what they could not: the halo of a
source that stops short of the aperture's edge, or the missing direction of two frames.
"""

from math import ceil
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage
from scipy.sparse.linalg import LinearOperator, cg

from codedlight.core.arrays import Array
from codedlight.fpm.dpc.shading import fit_surface, surface

QUIET_PERCENTILE, QUIET_FACTOR = 10, 4.0
"""A pixel is quiet if the frames vary around it at most so many times more than the quietest."""
FAINT = 3e-3
"""Or by this share of the variance in the busiest, since edges ring far into blank glass."""
NEIGHBOURHOOD = 2.5
"""In units of λ / NA: what counts as around a pixel, and as one sample of the roughness."""
LEAST_BLANK = 0.1
"""The share of the field that must be blank."""
FLATTER = 0.1
"""The background's roughness may be this share of the specimen's height."""
ONE_SIDED = 1.0
"""A phase with more skew than this is that of objects on a background."""
SIGMAS = 3.0
ROUGHNESS_RAD = 0.03
"""τ. A coverslip with its debris is no flatter."""
SKIRT = 2.0
"""In units of λ / NA, around what is not blank, so that a cell's rim is not taken for glass."""
REWEIGHTINGS, PASSES, CG_STEPS = 10, 2, 60


class Level(NamedTuple):
    """The phase (y, x) less the smooth surface that its quiet pixels lie on."""

    phase: Array
    roughness: float
    """The standard deviation of those that lie on it."""


def quiet_pixels(contrast: Array, cycles: Array) -> Array:
    """(y, x): where the contrast images (frames, y, x) hardly vary."""
    y, x = np.maximum(NEIGHBOURHOOD / cycles // 2 * 2 + 1, 3).astype(int)
    detail = contrast - ndimage.uniform_filter(contrast, (1, y, x))
    variance = ndimage.uniform_filter((detail**2).mean(axis=0), (y, x))
    least = max(np.percentile(variance, QUIET_PERCENTILE), FAINT * np.percentile(variance, 99), 0)
    return np.asarray(variance <= QUIET_FACTOR * least)


def levelled(phase: Array, quiet: Array, degree: int) -> Level:
    """Fit a polynomial to the flattest half of the quiet pixels, by least trimmed squares."""
    step = max(1, max(phase.shape) // 128)
    kept = quiet
    for _ in range(REWEIGHTINGS):
        rest = phase - surface(fit_surface(phase, kept.astype(float), degree), phase.shape)
        typical = float(np.median(abs(rest[quiet][::step])))
        kept = quiet & (abs(rest) <= 1.5 * typical)
    return Level(rest, 1.48 * typical)


def thickness_skew(level: Level) -> float:
    """Positive if what stands out from the background is thicker than it, as cells are."""
    phase = level.phase.astype(float)
    return float(np.mean(phase**3) / (np.mean(phase**2) + ROUGHNESS_RAD**2) ** 1.5)


def is_flat(phase: Array, blank: Array) -> bool:
    """Whether a levelled phase is much flatter at these pixels than the specimen is high."""
    return bool(np.sqrt(np.mean(phase[blank] ** 2)) <= FLATTER * np.percentile(abs(phase), 99.5))


def _blank_pixels(blank: Array, cycles: Array) -> Array:
    """Quiet islands within the specimen may be its flat top, so only wide regions count."""
    specimen = ndimage.binary_opening(~blank)
    skirt_px = ceil(SKIRT / cycles.min())
    regions, _ = ndimage.label(blank & ~ndimage.binary_dilation(specimen, iterations=skirt_px))
    areas = np.bincount(regions.ravel())
    areas[0] = 0
    return np.asarray((areas > LEAST_BLANK * areas.max())[regions])


def flattened(level: Level, quiet: Array, variances: Array, cycles: Array) -> tuple[Array, float]:
    """φ + δ and the share of the field that is blank, or φ and 0 if there is no flat background.

    δ is never larger than the frames' own uncertainty allows. If the specimen lies clearly on one
    side of the background, all that lies on the other is taken for glass too.
    """
    flat, skew, uncertainty = level.phase, thickness_skew(level), float(np.sqrt(variances.mean()))
    weight = min(cycles.prod() / NEIGHBOURHOOD**2, 1) / ROUGHNESS_RAD**2
    for _ in range(PASSES):
        height = flat * np.sign(skew) if abs(skew) > ONE_SIDED else abs(flat)
        blank = _blank_pixels(quiet & (height < SIGMAS * max(level.roughness, uncertainty)), cycles)
        if blank.mean() < LEAST_BLANK:
            return level.phase, 0.0
        glass = blank | (height < -ROUGHNESS_RAD)
        change = _correction(level.phase, (glass * weight).astype(np.float32), variances)
        allowed = min(SIGMAS * uncertainty / (float(change.std()) + 1e-20), 1)
        flat = level.phase + change.mean() + allowed * (change - change.mean())
    return (flat, float(blank.mean())) if is_flat(flat, blank) else (level.phase, 0.0)


def _correction(phase: Array, weights: Array, variances: Array) -> Array:
    """δ, by conjugate gradients on cosine terms that are scaled by their curvature."""
    variances = variances.copy()
    variances[0, 0] = phase.size * (np.var(phase) + ROUGHNESS_RAD**2)  # The offset is free.
    scale = (variances / (1 + variances * weights.mean())).astype(np.float32) ** 0.5
    prior = (1 / (1 + variances * weights.mean())).astype(np.float32)

    def change(terms: Array) -> Array:
        return np.asarray(fft.idctn(scale * terms.reshape(phase.shape), norm="ortho"))

    def pull(image: Array) -> Array:
        return np.asarray(scale * fft.dctn(weights * image, norm="ortho")).ravel()

    def normal(terms: Array) -> Array:
        return np.asarray(prior.ravel() * terms + pull(change(terms)))

    system = LinearOperator((phase.size,) * 2, normal, dtype=np.float32)
    return change(cg(system, -pull(phase), rtol=1e-3, maxiter=CG_STEPS)[0])
