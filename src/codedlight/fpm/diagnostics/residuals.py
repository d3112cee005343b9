"""How much of the frames' structure a fit leaves unexplained.

    structure(x) = cov(x(r), x(r + 1 pixel)),    unexplained = structure(residual) / structure(a)

a is a frame's measured amplitude. Camera noise is independent from pixel to pixel, while anything
that came through the objective is smooth. So this covariance measures structure without knowing the
noise. The measure is our own.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.leds import illumination_na, neighbour_distances, pattern_weights
from codedlight.fpm.physics.noise import noise_of_residuals
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers.refinement import LEAST_NOISE
from codedlight.fpm.solvers.tile import Tile

LEAST_STRUCTURE = 0.15
"""A frame whose neighbouring pixels correlate less than this is noise, and is not judged."""
OVERLAPPING = 1.8
"""LEDs further apart than this many apertures share next to no frequencies."""
DARKEST_SHARE = 0.8
"""This much of the darkest frame's level is taken for the camera's own."""
UNLIT_SHARE = 0.1
"""A bright-field frame this much dimmer than another, LED for LED, is not bright field."""
SAMPLED_FRAMES = 16
"""A fit is judged on about this many frames, spread over the angles that carry most light."""


class GoodnessOfFit(NamedTuple):
    """How well an estimate explains a tile. The defaults stand for frames that are only noise."""

    unexplained: float | None = None
    """The typical share of a frame's structure that is left in its residual."""
    misfit: float | None = None
    """The typical size of a frame's residual over that of its noise."""


class FrameResiduals(NamedTuple):
    """The same figures frame by frame. ``unexplained`` is NaN for a frame with no structure."""

    unexplained: Array
    misfits: Array


def is_redundant(setup: FpmSetup) -> bool:
    """Whether frames see the same frequencies, so that they can contradict each other."""
    aperture, lit = setup.optics.numerical_aperture, pattern_weights(setup).any(axis=0)
    na = illumination_na(setup.leds)[lit]
    if setup.frame_count < 4 or len(na) < 2:
        return False
    overlapping = np.median(neighbour_distances(na)) < OVERLAPPING * aperture
    return bool(overlapping and np.hypot(*na.T).min() < 1.1 * aperture)


def contradicts_patterns(tile: Tile) -> bool:
    """Whether multiplexed frames are bright and dark field other than their patterns say.

    So few frames can be fitted in any order, so this is read from the frames alone.
    """
    modes = tile.grid.modes
    bright = tile.grid.direct_light(tile.initial, 1)
    dark = tile.grid.direct_light(tile.initial, -1) == 0
    if not modes.multiplexed or not bright.any():
        return False
    deviations, means = (each.numpy() for each in torch.std_mean(tile.intensities, dim=(1, 2)))
    signals = means - min(means.min(), 0) - DARKEST_SHARE * max(means.min(), 0) * dark.any()
    per_led = signals / np.where(bright > 0, bright, modes.sum_by_frame(modes.weights))
    dimmest = np.flatnonzero(bright)[per_led[bright > 0].argmin()]
    smoother = deviations * signals[dimmest] < deviations[dimmest] * signals
    outshone = (dark & smoother & (per_led > per_led[dimmest])).any()
    return bool(outshone or per_led[dimmest] < UNLIT_SHARE * per_led[bright > 0].max())


def _covariances(images: Tensor, valid: Tensor, lag: int) -> tuple[Array, Array]:
    """Each image's variance, and its covariance with itself ``lag`` pixels down and across."""
    mean = (images * valid).sum((1, 2), keepdim=True) / valid.sum((1, 2), keepdim=True)
    centred = (images - mean).mul_(valid).flatten(1)
    down = lag * images.shape[2]
    beside, below = (torch.linalg.vecdot(centred[:, n:], centred[:, :-n]) for n in (lag, down))
    return torch.linalg.vecdot(centred, centred).cpu().numpy(), ((beside + below) / 2).cpu().numpy()


def frame_residuals(tile: Tile, estimate: Estimate, frames: Array) -> FrameResiduals:
    """Compare the estimate with the given, ascending frames."""
    measured = tile.measured(frames)
    valid, counts = (measured >= 0).float(), tile.valid_counts[frames].clip(min=1)
    bayer = counts.max() < 0.6 * valid[0].numel()
    lag = tile.grid.binning * (2 if bayer else 1)
    variance, structure = _covariances(measured, valid, lag)
    residuals = tile.residuals(estimate, frames)
    residual_variance, residual_structure = _covariances(residuals, valid, lag)
    structured = structure > LEAST_STRUCTURE * variance + 1e-8 * counts
    shares = np.full(len(frames), np.nan)
    np.divide(residual_structure, structure, out=shares, where=structured)
    noises = noise_of_residuals(residuals, valid, lag).clamp(min=LEAST_NOISE).cpu().numpy()
    misfits = np.sqrt(residual_variance / counts) / noises
    return FrameResiduals(shares, misfits)


def typical(values: Array) -> float:
    """A figure for all frames that a few bad ones do not move, but a quarter of them do."""
    return max(float(np.nanquantile(values, [0.4, 0.8]).mean()), 0)


def goodness_of_fit(tile: Tile, estimate: Estimate) -> GoodnessOfFit:
    """Compare the estimate with a sample of the frames."""
    brightest = [frame for frame in np.argsort(-tile.mean_intensities) if tile.usable[frame]]
    frames = np.sort(
        brightest[: 3 * SAMPLED_FRAMES][:: 3 if len(brightest) > SAMPLED_FRAMES else 1]
    )
    if not len(frames):
        return GoodnessOfFit()
    shares, misfits = frame_residuals(tile, estimate, frames)
    structured = np.isfinite(shares)
    if not structured.any():
        return GoodnessOfFit()
    return GoodnessOfFit(typical(shares), typical(misfits[structured]))
