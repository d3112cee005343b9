"""Figures for an FPM image that need no solver: cells' phase, ripple and swell."""

import numpy as np
from scipy.ndimage import gaussian_filter, zoom
from skimage.restoration import unwrap_phase

from benchmarks.fpm_simulator.specimens import RING_UM

MARGIN = 0.1
"""This share of each side is not compared with a truth: light from beyond the frame falls there."""
RIPPLE_BLUR, SWELL_BLUR = 1 / 64, 1 / 24
"""Standard deviations, as shares of the image's side."""


def unwrapped(phase):
    """A phase that spans more than a turn is unwrapped already."""
    phase = np.asarray(phase, float)
    return phase if np.ptp(phase) > 2 * np.pi + 1e-3 else unwrap_phase(phase, rng=0)


def inner(image):
    """The image without its margin."""
    return image[tuple(slice(int(n * MARGIN), n - int(n * MARGIN)) for n in image.shape)]


def less_plane(values, where=None):
    """An image less the plane that fits it best, there or everywhere."""
    basis = np.stack([np.ones(values.shape), *np.indices(values.shape)], axis=-1)
    where = np.ones(values.shape, bool) if where is None else where
    return values - basis @ np.linalg.lstsq(basis[where], values[where])[0]


def _distances_um(shape, pixel_um, cell):
    y, x = ((np.arange(side) + 0.5) * pixel_um for side in shape)
    return np.hypot(x - cell.x_um, y[:, None] - cell.y_um)


def integrated_phase(phase, pixel_um, cell):
    """In rad µm²: the sum over the cell's disc, above the median of the ring around that."""
    distances = _distances_um(phase.shape, pixel_um, cell)
    disc = distances <= cell.disc_um
    level = np.median(phase[~disc & (distances <= cell.disc_um + RING_UM)])
    return float((phase[disc] - level).sum() * pixel_um**2)


def glass(shape, pixel_um, cells):
    """True outside the cells' discs."""
    return np.all([_distances_um(shape, pixel_um, c) > c.disc_um for c in cells], axis=0)


def background_rad(phase, pixel_um, cells):
    """The phase's deviation from a plane, outside the cells' discs and inside the margin."""
    blank = glass(phase.shape, pixel_um, cells)
    return float(less_plane(inner(phase), inner(blank))[inner(blank)].std())


def ripple(amplitude, frames):
    """The deviation of the amplitude over its blur, in the blankest quarter of the field.

    Gives two figures. The first is over the quarter of the pixels where the brightest raw frames
    are most even, so the image has no say in where it is judged. The second is over the image's
    calmest quadrant, which need not be blank.
    """
    relative = amplitude / gaussian_filter(amplitude, RIPPLE_BLUR * len(amplitude))
    levels = frames.mean(axis=(1, 2))
    raw = np.log(frames[levels > levels.max() / 2].mean(axis=0))
    blur = RIPPLE_BLUR * len(raw)
    busy = gaussian_filter((raw - gaussian_filter(raw, 2 * blur)) ** 2, 2 * blur)
    busy = zoom(busy, np.divide(amplitude.shape, busy.shape), order=1)
    quadrants = [q for half in np.array_split(relative, 2) for q in np.array_split(half, 2, axis=1)]
    blankest = relative[busy <= np.quantile(busy, 0.25)]
    return float(blankest.std()), float(min(quadrant.std() for quadrant in quadrants))


def swell_rad(image):
    """The deviation from a plane of the blurred image's unwrapped phase."""
    blurred = gaussian_filter(image, SWELL_BLUR * len(image))
    return float(less_plane(unwrapped(np.angle(blurred))).std())
