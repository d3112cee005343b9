"""Reading the array's place from which of its frames are bright field, without solving anything.

    level_f ≈ 1 / (1 + exp((|s NA_f + t| / NA − 1) / w))

NA_f is the stated direction of frame f's LED, s a scale and t a shift. Many (s, t) put the same
LEDs inside the aperture, so the one nearest to the setup is taken. The fit is our own.
"""

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm.solvers.tile import Tile

EDGE_WIDTH = 0.02
"""w: about what an LED's width and diffraction give the edge."""
SHIFTS = np.linspace(-0.6, 0.6, 31)
"""In apertures, along each axis."""
SCALES = np.exp(np.linspace(-0.6, 0.6, 25))
BRIGHT, DARK = 0.6, 0.1
"""Shares of the brightest frames' level. Beyond them a frame is plainly of one kind."""
RELUCTANCE = 2.0
"""A move by one aperture costs as much as this many frames of the wrong kind."""
FARTHEST = 2.5
"""In apertures. LEDs beyond this stay dark under every (s, t) that is tried."""


def directions_by_brightness(tile: Tile) -> Array | None:
    """(leds, yx), or None if the stated directions agree with the frames, or mix LEDs."""
    start, modes = tile.initial, tile.grid.modes
    spots = start.na @ [1j, 1] / start.aperture
    frames = np.flatnonzero(tile.usable & (abs(spots[modes.single_leds]) < FARTHEST))
    if modes.multiplexed or len(frames) < 3:
        return None
    levels = tile.mean_intensities[frames] / tile.grid.direct_light(start, -np.inf)[frames]
    lit = np.interp(levels / np.sort(levels)[-3], (DARK, BRIGHT), (0, 1))
    shifts, scales = (SHIFTS + 1j * SHIFTS[:, None])[..., None], SCALES[:, None, None, None]
    radii = abs(spots[modes.single_leds[frames]] * scales + shifts).astype(np.float32)
    costs = np.square((1 - np.tanh((radii - 1) / EDGE_WIDTH / 2)) / 2 - lit).sum(axis=-1)
    stated = costs[len(SCALES) // 2, len(SHIFTS) // 2, len(SHIFTS) // 2]
    costs += RELUCTANCE * (abs(shifts) ** 2 + np.log(scales) ** 2)[..., 0]
    if costs.min() > stated - 0.5:
        return None
    scale, y, x = np.unravel_index(costs.argmin(), costs.shape)
    moved = (spots * SCALES[scale] + shifts[y, x]) * start.aperture
    return np.column_stack([moved.imag, moved.real]) if abs(moved).max() < 1 else None
