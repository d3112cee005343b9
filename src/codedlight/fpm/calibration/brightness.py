"""Each frame's brightness, which its LED and its exposure time set together."""

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.calibration.trials import EDGE_PX, MIDDLE, probe
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.leds import exposures
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers import sequential
from codedlight.fpm.solvers.instrument import Free
from codedlight.fpm.solvers.refinement import Stage
from codedlight.fpm.solvers.sequential import BRIGHT_FIELD, INNER
from codedlight.fpm.solvers.tile import CLEAR_OF_EDGE_PX, Tile

EXPOSURE_JUMP = 1.7
"""A frame whose brightness moves by more than this has misled the fit, which then starts again."""
SETTLED, MOST_RESTARTS = 1.15, 4
"""It then goes on until brightness moves by less than this factor, or so many times."""
LEAST_SIGNAL = 3.0
"""Brightness is measured for frames this many times their background. Others follow neighbours."""

_START = [
    Stage(4, na_limit=BRIGHT_FIELD, edge_px=EDGE_PX),
    Stage(12, Free.FRAME_GAINS, INNER, EDGE_PX, slow_phase=True, stray=0.03, most_rounds=2),
]
"""Bright field gives a first specimen, against which the inner frames' gains can be measured."""


def fitted_gains(tile: Tile, estimate: Estimate) -> Array:
    """Each frame's log brightness against the bright-field frames', borrowed where it is unsure."""
    modes = tile.grid.modes
    gains = estimate.frame_gains.copy()
    bright = (tile.grid.direct_light(estimate, CLEAR_OF_EDGE_PX) > 0) & tile.usable
    gains -= np.median(gains[bright]) if bright.any() else 0
    outer, inner = (
        tile.grid.direct_light(estimate, px) > 0 for px in (-CLEAR_OF_EDGE_PX, CLEAR_OF_EDGE_PX)
    )
    edge = outer != inner
    sure = (
        np.isfinite(estimate.residuals)
        & (tile.mean_intensities > LEAST_SIGNAL * estimate.backgrounds)
        & ~edge
    )
    if not sure.any():
        return np.zeros_like(gains)
    angles = modes.mean_na(estimate.na)
    for frame in np.flatnonzero(~sure):
        near = np.argsort(abs(angles[sure] - angles[frame]))[:8]
        gains[frame] = np.median(gains[sure][near]) * (not edge[frame])
    return gains


def with_brightness(setup: FpmSetup, tile: Tile, gains: Array, led_gains: Array) -> FpmSetup:
    """A frame's brightness is its LED's where it has one, and otherwise its exposure's."""
    leds, brightness = tile.grid.modes.single_leds, np.exp(led_gains)
    if setup.patterns is None:
        brightness[leds] *= np.exp(gains)
    elif gains.any():
        times = exposures(setup) * min(setup.frames.exposures_ms or [1.0]) * np.exp(gains)
        setup = setup.replace(frames=setup.frames.replace(exposures_ms=_rounded(times)))
    return setup.replace(leds=setup.leds.replace(brightness=[_rounded(brightness)]))


def _rounded(values: Array) -> list[float]:
    return [float(f"{value:.4g}") * (value > 1e-6) for value in values.tolist()]


def find_exposures(data: CalibrationData, stated: FpmSetup) -> FpmSetup:
    """Find exposures that differ many times over, which the fine fit could not bridge.

    Rings of frames are settled from the inside out, each lending its brightness to those beyond.
    """
    if data.multiplexed:  # Theirs are left to ``pattern_exposures``.
        return stated
    setup = stated
    for na_limit in (INNER, MIDDLE, np.inf):
        plan = _START + [Stage(12, Free.FRAME_GAINS, na_limit, EDGE_PX)] * (na_limit > INNER)
        for restart in range(MOST_RESTARTS):
            tile = data.tile(setup, data.small)
            estimate = sequential.solve(tile, plan)
            gains = fitted_gains(tile, estimate)
            if np.quantile(abs(gains), 0.9) < np.log(SETTLED if restart else EXPOSURE_JUMP):
                break
            setup = with_brightness(setup, tile, gains, estimate.led_gains)
    # A thick specimen makes the dark field bright too, as a long exposure does.
    if setup is stated or probe(data, setup).brighter_beats(probe(data, stated)):
        return setup
    return stated
