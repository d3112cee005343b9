"""Reading the array's place from which of its frames are bright field, without solving anything.

    level_f ≈ 1 / (1 + exp((|s NA_f + t| / NA − 1) / w))

NA_f is the stated direction of frame f's LED, s a scale and t a shift. Many (s, t) put the same
LEDs inside the aperture, so the one nearest to the setup is taken. The fit is our own.
"""

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm.physics.estimate import Estimate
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


def _lit(tile: Tile) -> Array:
    """(frames,): from 0 for a frame that is plainly dark field, to 1 for one plainly bright."""
    levels = tile.mean_intensities / tile.grid.direct_light(tile.initial, -np.inf).clip(min=1e-9)
    levels *= tile.usable
    levels /= max(np.sort(levels)[-3:][0], 1e-30)
    return np.asarray(np.interp(levels, (DARK, BRIGHT), (0, 1)))


def of_wrong_kind(tile: Tile, estimate: Estimate) -> Array:
    """True for frames of single LEDs that are plainly bright or dark against the estimate."""
    lit, margin_px = _lit(tile), 1 + EDGE_WIDTH * tile.grid.pupil_radii_px.mean()
    inside, reached = (tile.grid.direct_light(estimate, px) > 0 for px in (margin_px, -margin_px))
    near = tile.grid.modes.mean_na(estimate.na) < FARTHEST * estimate.aperture
    wrong = (inside & (lit == 0)) | (~reached & near & (lit == 1))
    wrong &= (lit[tile.usable] < 1).any()  # If all look lit, the light may be a camera's offset.
    return np.asarray(wrong & tile.usable & (not tile.grid.modes.multiplexed))


def directions_by_brightness(tile: Tile) -> Array | None:
    """(leds, yx), or None if the stated directions agree with the frames, or mix LEDs."""
    start, modes = tile.initial, tile.grid.modes
    spots = start.na @ [1j, 1] / start.aperture
    frames = np.flatnonzero(tile.usable & (abs(spots[modes.single_leds]) < FARTHEST))
    if modes.multiplexed or len(frames) < 3:
        return None
    lit = _lit(tile)[frames]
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
