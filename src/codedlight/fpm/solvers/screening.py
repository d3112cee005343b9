"""Finding the frames of a tile that hold nothing: those of dead LEDs, and dropped ones."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.fpm.physics.camera import CorrectedFrames
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.solvers.tile import Tile, make_tile, on_model_grid

NEIGHBOURS, DROPPED_SHARE = 4, 0.15
"""A frame was dropped if its signal is below this share of that of so many LEDs nearby. Those
at its own angle count as nearer."""


def screened_tile(grid: TileGrid, corrected: CorrectedFrames) -> Tile:
    """The tile without its dropped frames."""
    frames, ignored = on_model_grid(grid, corrected)
    tile = make_tile(grid, frames, ignored, dropped_frames(grid, frames))
    return replace(tile, step=corrected.step / tile.bright_level)


def dropped_frames(grid: TileGrid, frames: Tensor) -> Array:
    """True for frames whose LEDs are off, or that are far dimmer than their neighbours'."""
    single_leds, brightness = grid.modes.single_leds, grid.direct_light(grid.stated, -np.inf)
    dropped = brightness < 1e-7
    single = np.flatnonzero((single_leds >= 0) & ~dropped)
    # A frame's standard deviation measures its signal whatever the dark level is.
    signals = frames[:, ::3, ::3].std(dim=(1, 2)).numpy()
    if len(single) <= 2 * NEIGHBOURS:
        return np.asarray(dropped | (signals < 1e-4 * np.median(signals)))
    signals, brightness = signals[single], brightness[single]
    na = grid.stated.na[single_leds[single]]
    angles = np.hypot(*na.T)
    distances = np.linalg.norm(na[:, None] - na, axis=2) + abs(angles[:, None] - angles)
    nearest = distances.argsort(axis=1)[:, 1 : NEIGHBOURS + 1]
    around = np.sort((signals / brightness)[nearest], axis=1)[:, 1] * brightness  # One may be dead.
    # Where most frames are bright field, only the faintest of all can show the camera's noise.
    noises = np.quantile(signals, [0, 0.2])[:, None]
    silent = ((signals < 2 * noises) & (around > 4 * noises)).any(axis=0)
    dropped[single] = silent & (signals < DROPPED_SHARE * around)
    return np.asarray(dropped)
