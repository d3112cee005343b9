"""The exposures of multiplexed dark-field frames, where they are not as stated.

The solver finds those of bright-field frames by itself, from their direct light.
"""

from dataclasses import replace

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm.calibration.brightness import with_brightness
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers import multiplexed, ptychography
from codedlight.fpm.solvers.exposure import LEAST_CHANGE, LEAST_LEAD, dark_field, innermost
from codedlight.fpm.solvers.instrument import Free
from codedlight.fpm.solvers.prediction import predict_hidden, with_patches_hidden
from codedlight.fpm.solvers.refinement import Stage
from codedlight.fpm.solvers.tile import Tile

MOST_ROUNDS = 3
"""A round closes about half of the gap, and the last one only finds that none is left."""

_ALL_FRAMES = Stage(20, Free.LOW_ORDER_PUPIL | Free.BACKGROUNDS, tv_weight=1)


def _exposed(setup: FpmSetup, tile: Tile, gains: Array) -> FpmSetup:
    return with_brightness(setup, tile, gains, tile.initial.led_gains) if gains.any() else setup


def with_common_exposure(data: CalibrationData, setup: FpmSetup) -> FpmSetup:
    """With the one factor for all dark-field frames that ``solvers.exposure`` finds, if any."""
    tile = data.tile(setup, data.main)
    gains = ptychography.put_to_test(tile)[0].frame_gains - tile.initial.frame_gains
    return _exposed(setup, tile, gains)


def _with_fitted_exposures(data: CalibrationData, setup: FpmSetup) -> FpmSetup:
    """With a factor for each dark-field frame, if the hidden patches are then predicted better.

    Frames whose windows overlap see the same detail, which ties their exposures to each other.
    """
    tile = data.tile(setup, data.main)
    hidden = with_patches_hidden(tile)
    start = multiplexed.solve(hidden, multiplexed.OPENING)
    if (dark := dark_field(tile, start)) is None:
        return setup

    def plan(also: Free) -> list[Stage]:
        stage = replace(_ALL_FRAMES, free=_ALL_FRAMES.free | also)
        return [stage, replace(stage, slow_phase=True, stray=0.2)]

    freed = multiplexed.solve(hidden, plan(Free.FRAME_GAINS), start)
    gains = freed.frame_gains - start.frame_gains
    # Steep frames are tied only to each other, and too low an exposure turns their noise to detail.
    inner = innermost(tile, start, dark, multiplexed.INNER)
    gains = dark * (gains.clip(min=gains[inner].min()) - np.median(gains[~dark]))
    if np.ptp(gains[dark]) < LEAST_CHANGE:
        return setup
    fixed = multiplexed.solve(hidden, plan(Free.NOTHING), start)
    lead = predict_hidden(tile, freed).gain_over(predict_hidden(tile, fixed))
    return _exposed(setup, tile, gains) if lead > LEAST_LEAD else setup


def with_own_exposures(data: CalibrationData, setup: FpmSetup) -> FpmSetup:
    """With each dark-field frame's exposure, or else ``setup`` itself.

    A fit finds their ratios better than their common level, so the two are found in turn.
    """
    for _ in range(0 if data.one_set else MOST_ROUNDS):
        if (fitted := _with_fitted_exposures(data, setup)) is setup:
            break
        setup = with_common_exposure(data, fitted)
    return setup
