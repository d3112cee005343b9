"""Living specimens for the single-pixel benchmarks: tiles set in motion, and real series."""

import numpy as np
import tifffile
from scipy import ndimage

from benchmarks.specimens import SIDE_PX
from benchmarks.timing import SHARED

FRAMES = 36
_PIXELS = np.indices((SIDE_PX, SIDE_PX), float)


def _seen_at(tile, places):
    """The tile at these (2, y, x) places. Its mirror images surround it."""
    return ndimage.map_coordinates(tile, places, order=3, mode="reflect").clip(0)


def drifting(tile, speed_px, rng, frames=FRAMES):
    """The whole field moves in a straight line."""
    angle = rng.uniform(0, 2 * np.pi)
    step = speed_px * np.array([np.sin(angle), np.cos(angle)])[:, None, None]
    return np.array([_seen_at(tile, _PIXELS + (t - frames / 2) * step) for t in range(frames)])


def crawling(tile, speed_px, rng, frames=FRAMES, persistence=8):
    """Places 40 px apart move independently, and turn after about ``persistence`` frames."""
    noise = rng.normal(size=(frames, 2, 16, 16))
    steps = ndimage.gaussian_filter(noise, (persistence / 2, 0, 2.5, 2.5), mode="wrap")
    steps *= speed_px / np.sqrt(2 * np.mean(steps**2))
    paths = steps.cumsum(0) - steps.cumsum(0)[frames // 2]
    paths = ndimage.zoom(paths, (1, 1, SIDE_PX / 16, SIDE_PX / 16), order=1)
    return np.array([_seen_at(tile, _PIXELS + path) for path in paths])


def bead(tile, radius_px, rng):
    """A disc as bright as the tile's peak, in one of its darker places."""
    crowding = ndimage.gaussian_filter(tile, radius_px + 3)[16:-16, 16:-16]
    free = np.argwhere(crowding <= np.percentile(crowding, 30)) + 16
    distance = np.hypot(*(_PIXELS - rng.choice(free)[:, None, None]))
    return tile.max() * (radius_px + 0.5 - distance).clip(0, 1)


def real(name):
    """A real series as 128² tiles (tiles, frames, y, x), less its background."""
    series = tifffile.imread(SHARED / f"images/{name}.tif").astype(np.float32)
    series = np.maximum(series - np.percentile(series, 10), 0)
    down, across = (range(0, side - SIDE_PX + 1, SIDE_PX) for side in series.shape[1:])
    return np.array([series[:, y : y + SIDE_PX, x : x + SIDE_PX] for y in down for x in across])
