"""Solving a tile from a few frames that each mix several LEDs, with no learned model.

Such frames hold fewer numbers than the specimen, so a fit can explain them to zero and still be
wrong. Each ``refinement`` stage therefore has a prior, and a fixed noise for each frame:

    R = e TotalVariation + (1 − e) GaussianTexture,    σ_f² = noise_f² + (MODEL_ERROR contrast_f)²

e is 1 for a specimen of edges and 0 for one of texture, as its gradients show. noise_f and
contrast_f are ``Tile.noises`` and ``Tile.contrasts``, and ``LEAST_NOISE``² is added to σ_f².

References
----------
Multiplexed FPM: Tian et al., Biomed. Opt. Express 5, 2376 (2014), doi:10.1364/BOE.5.002376. The
priors and the plans are our own.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from codedlight.core.arrays import Array
from codedlight.core.settings import Quality
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.solvers.first_guess import first_guess
from codedlight.fpm.solvers.instrument import Free
from codedlight.fpm.solvers.refinement import Stage, refine
from codedlight.fpm.solvers.regularisers import (
    GaussianTexture,
    RegulariserFactory,
    TotalVariation,
    mean_gradient,
    share_of_edges,
    texture_power,
)
from codedlight.fpm.solvers.tile import CLEAR_OF_EDGE_PX, LEAST_BACKGROUND, Tile

MODEL_ERROR = 0.035
"""The share of a frame's contrast that no thin specimen explains on a real instrument."""
LEAST_NOISE = 0.001
"""No frame is trusted beyond this share of the bright-field amplitude."""
INNER = 1.9
"""The ``Stage.na_limit`` that takes in the innermost ring of dark-field frames."""
STRAY_SHARE = 0.7
"""A dark-field frame's stray light is first taken as at least this share of its dimmest patches."""
SPECKLE = 1.5
"""The speckle of M modes has a mean of at most this times √M its deviation. The rest is stray."""
BRIGHT_OFFSET, DARK_OFFSET = 0.01, 0.1
"""Added to a frame before its root is taken, as a share of its mean, to tame its darkest noise."""

# Gains stay fixed here: total variation would gladly flatten the specimen and raise them.
_USUAL = Free.LOW_ORDER_PUPIL | Free.BACKGROUNDS
_FIRST = Stage(30, _USUAL, INNER, slow_phase=True, stray=0.03, tv_weight=0.7, settled_rad=0.15)
OPENING = [replace(_FIRST, glass=False)]
"""The stages after which a fit is judged by ``prediction``."""
UNCONVINCING = 0.2
"""A larger prediction error may only mean that the opening has not got far enough."""
_SLOW = replace(_FIRST, evaluations=20, stray=0.1, least_rounds=0, most_rounds=4, settled_rad=0.05)
_ALL = Stage(8, _USUAL, tv_weight=1)
_LAST = Stage(14, _USUAL | Free.PUPIL, slow_phase=True, stray=0.2, tv_weight=1.6)
CLOSING: dict[Quality, list[Stage]] = {
    "fast": [
        replace(_SLOW, most_rounds=2),
        _ALL,
        replace(_LAST, evaluations=8, free=_USUAL, tv_weight=1.4),
    ],
    "best": [_SLOW, _ALL, _LAST, _LAST],
}
"""Low angles come first, and total variation grows as the frames bring in finer detail."""
FOLLOWING: dict[Quality, Stage] = {
    "fast": replace(_LAST, evaluations=12, free=_USUAL, tv_weight=1.2),
    "best": replace(_LAST, evaluations=20, tv_weight=1.2),
}
"""From the time point before. Total variation is weaker, as it acts again at each one."""


def with_frame_levels(tile: Tile) -> Tile:
    """The tile with a background and a gain for each frame, if its frames are multiplexed.

    A sum of many speckles never goes dark, so one dark level for all frames cannot be read off.
    """
    grid, initial = tile.grid, tile.initial
    if not grid.modes.multiplexed or not tile.usable.any():
        return tile
    direct, bright = grid.direct_light(initial) * tile.usable, grid.direct_light(initial, -1) > 0
    frames = tile.intensities / tile.bright_level
    patches = avg_pool2d(frames, 3).flatten(1)
    dimmest = patches.kthvalue(max(1, patches.shape[1] // 100)).values.numpy().astype(float)
    deviations, means = (each.numpy() for each in torch.std_mean(frames, dim=(1, 2)))
    speckle = SPECKLE * np.sqrt(np.bincount(grid.modes.frames)) * deviations
    stray = np.clip(means - speckle, STRAY_SHARE * dimmest, dimmest)
    stray[bright] = 0 if bright.all() else stray[~bright].min()
    signals = (means - stray).clip(min=10 * LEAST_BACKGROUND)
    offsets = np.where(bright, BRIGHT_OFFSET, DARK_OFFSET) * signals - stray.clip(max=0)

    amplitudes = tile.amplitudes.clone()
    inner = amplitudes[:, *grid.unpadded]
    raised = frames.to(grid.device) + grid.tensor(offsets)[:, None, None]
    inner.copy_(torch.where(inner < 0, inner, raised.clamp_(min=0).sqrt_()))
    gains, lit = np.zeros(len(direct)), direct > 0
    lit &= grid.direct_light(initial, CLEAR_OF_EDGE_PX) > direct / 2
    if lit.any():
        gains[lit] = np.log(signals[lit] / direct[lit])
        gains[lit] -= np.average(gains[lit], weights=direct[lit])
    initial = replace(initial, backgrounds=stray + offsets, frame_gains=gains)
    return replace(tile, amplitudes=amplitudes, mean_intensities=signals, initial=initial)


def frame_variances(tile: Tile) -> Array:
    """(frames,): σ_f²."""
    return np.asarray(tile.noises**2 + (MODEL_ERROR * tile.contrasts) ** 2 + LEAST_NOISE**2)


def run_stage(
    tile: Tile, estimate: Estimate, stage: Stage, regularisers: Sequence[RegulariserFactory]
) -> Estimate:
    """One stage, on the bright-field frames and those within its ``na_limit``."""
    off_axis = tile.grid.modes.mean_na(estimate.na) / estimate.aperture
    near = tile.usable & ((tile.grid.direct_light(estimate) > 0) | (off_axis < stage.na_limit))
    frames = np.flatnonzero(near if near.any() else tile.usable)
    estimate = replace(estimate, variances=frame_variances(tile))
    return refine(tile, estimate, frames, stage, regularisers)


def solve(
    tile: Tile,
    plan: Sequence[Stage],
    estimate: Estimate | None = None,
    edges: float | None = None,
    like: Estimate | None = None,
) -> Estimate:
    """Run the plan on a tile ``with_frame_levels``, by default from ``fit_bright_field``.

    ``edges`` is e, which by default the starting estimate decides, as it does the priors'
    weights. An estimate ``like`` it may do so in its place.
    """
    estimate = estimate or fit_bright_field(tile)
    spectrum = (like or estimate).spectrum
    least = mean_gradient(spectrum)
    power = texture_power(spectrum, estimate.aperture * tile.grid.px_per_na)
    if edges is None:
        edges = share_of_edges(spectrum)
    for stage in plan if tile.usable.any() else ():
        priors: list[RegulariserFactory] = []
        if edges > 0:
            weight = edges * stage.tv_weight
            priors.append(partial(TotalVariation, weight=weight, least_gradient=least))
        if edges < 1:
            priors.append(partial(GaussianTexture, power=power / (1 - edges)))
        estimate = run_stage(tile, estimate, stage, priors)
    return estimate


def fit_bright_field(tile: Tile, whole: Tile | None = None) -> Estimate:
    """The pupil stays fixed, since three frames cannot tell defocus from phase.

    ``whole`` is that of ``first_guess``.
    """
    start = first_guess(tile, whole)
    return solve(tile, [Stage(10, na_limit=0, tv_weight=0.3)], start, edges=1)
