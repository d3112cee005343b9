"""The exposure of multiplexed dark-field frames, which labs often lengthen without saying so.

A *gain* is the logarithm of that exposure over the stated one. A fit cannot be left to find it, as
its prior would gladly flatten the specimen and raise the gain. So gains are tried, and judged by
``prediction``. The search is our own.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TypeAlias

import numpy as np
import torch

from codedlight.core.arrays import Array
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.solvers.multiplexed import UNCONVINCING
from codedlight.fpm.solvers.prediction import LEAST_GAIN, Prediction
from codedlight.fpm.solvers.tile import CLEAR_OF_EDGE_PX, Tile

Tested: TypeAlias = tuple[Estimate, Prediction]

PREDICTABLE_NA = 1.6
"""Dark-field frames within this many apertures show mostly what the bright-field ones hold."""
LEAST_BIAS = 0.1
"""A gain that is read from such frames is mostly too large by this or more, in simulation."""
LEAST_CHANGE = 0.3
"""A smaller gain is not worth a test."""
STEP, MOST_STEPS = 0.5, 8
"""Gains are tried in such steps, for as long as each predicts better than the last."""
LEAST_LEAD = 0.1
"""The logarithm of the factor by which another exposure must predict better than the stated one."""
HUMP_DEPTH = 0.3
"""Gains that predict within this of the best, on that scale, all have a say in the result."""


def dark_field(tile: Tile, estimate: Estimate) -> Array | None:
    """True for the usable frames with no direct light, or None unless there are both kinds."""
    dark = tile.usable & (tile.grid.direct_light(estimate, CLEAR_OF_EDGE_PX) == 0)
    return dark if dark.any() and not dark.all() else None


def innermost(tile: Tile, estimate: Estimate, frames: Array, apertures: float) -> Array:
    """True for those of ``frames`` that are lit from within this angle, or else for the nearest."""
    off_axis = tile.grid.modes.mean_na(estimate.na) / estimate.aperture
    return np.asarray(frames & (off_axis <= max(apertures, off_axis[frames].min())))


def _suggested_gain(tile: Tile, bright: Estimate, dark: Array) -> float:
    """By how much the dark-field frames outshine what the bright field makes of them.

    What that misses of a thick specimen looks like a long exposure too. Zero if it cannot be told.
    """
    clear = dark & (tile.grid.direct_light(bright, -1) == 0)
    if not clear.any():
        return 0.0
    frames = np.flatnonzero(innermost(tile, bright, clear, PREDICTABLE_NA))
    inner = np.s_[:, 3:-3, 3:-3]
    amplitudes = tile.measured(frames)[inner]
    valid = amplitudes >= 0
    pair = torch.stack([tile.predicted(bright, frames)[inner], amplitudes]).square() * valid
    means = pair.sum(dim=(2, 3), keepdim=True) / valid.sum(dim=(1, 2), keepdim=True).clamp(min=1)
    pair = ((pair - means) * valid).flatten(1)
    (predicted, covariance), (_, measured) = (pair @ pair.T).tolist()
    if not covariance > 0.5 * (predicted * measured) ** 0.5:  # They correlate too little.
        return 0.0
    return float(np.log(covariance / predicted)) - LEAST_BIAS


def _better(one: Tested, other: Tested) -> bool:
    return one[1].gain_over(other[1]) > LEAST_GAIN


def _middle_of_hump(tried: Callable[[int], Tested], best: int) -> float:
    """In steps: the mean of those that predict nearly as well as ``best``, by how well they do.

    The top of the hump is flat and rough, and half a step there changes a cell's phase by a tenth.
    """
    leads = {best: 0.0}
    for way in (-1, 1):
        for step in range(best + way, best + way * MOST_STEPS, way):
            leads[step] = tried(step)[1].with_levels.gain_over(tried(best)[1].with_levels)
            if leads[step] < max(leads.values()) - HUMP_DEPTH:
                break
    heights = np.array(list(leads.values())) - max(leads.values()) + HUMP_DEPTH
    return float(np.average(list(leads), weights=heights.clip(min=0)))


def best_exposed(tile: Tile, bright: Estimate, test: Callable[[Estimate], Tested]) -> Tested:
    """The ``test`` of ``bright``, a fit to the bright field, under the gain that predicts best.

    Gains that the frames' levels do not point to are tried only if the stated one is unconvincing.
    """
    stated = test(bright)
    if (dark := dark_field(tile, bright)) is None:
        return stated

    @cache
    def exposed(gain: float) -> Tested:
        if gain == 0:
            return stated
        return test(replace(bright, frame_gains=bright.frame_gains + gain * dark))

    start = _suggested_gain(tile, bright, dark)
    if not (abs(start) > LEAST_CHANGE and _better(exposed(start), stated)):
        if not stated[1].error > UNCONVINCING:
            return stated
        start = 0

    def tried(steps: float) -> Tested:
        return exposed(start + STEP * steps)

    best = 0
    for way in (-1, 1) if start else (1, -1):
        while abs(best + way) < MOST_STEPS and _better(tried(best + way), tried(best)):
            best += way
        if best:
            break
    if not tried(best)[1].gain_over(stated[1]) > LEAST_LEAD:
        return stated
    gain = start + STEP * _middle_of_hump(tried, best)
    return exposed(gain) if abs(gain) > LEAST_CHANGE else stated
