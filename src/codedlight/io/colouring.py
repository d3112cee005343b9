"""A spectrum or arrival times as pictures: in false colour, by lifetime, and as a phasor plot."""

import math
from contextlib import suppress

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.pictures import span
from codedlight.io.result import Phasors, Result

RAINBOW = np.array([[40, 60, 255], [0, 210, 230], [30, 230, 30], [255, 215, 0], [255, 30, 30]])
"""From short wavelengths or lifetimes to long ones."""
OUTLYING_PERCENT = 2
"""The colours of lifetimes leave out this much of the pixels at each end."""
PLOT_SHAPE, PLOT_MARGIN = (175, 275), 0.05
"""A phasor plot's pixels, and how far it reaches beyond 0 and 1."""


def rainbow(shares: Array) -> Array:
    """Colours (..., 3) up to 255, for values from 0 to 1."""
    stops = np.linspace(0, 1, len(RAINBOW))
    return np.stack([np.interp(np.nan_to_num(shares), stops, band) for band in RAINBOW.T], -1)


def lifetime_span(lifetimes_ns: Array) -> tuple[float, float]:
    """The range for their colours. It is never so narrow that noise would fill it."""
    known = lifetimes_ns[np.isfinite(lifetimes_ns)]
    if not known.size:
        return 0.0, 1.0
    low, middle, high = np.percentile(known, [OUTLYING_PERCENT, 50, 100 - OUTLYING_PERCENT])
    return float(min(low, 0.8 * middle)), float(max(high, 1.2 * middle))


def by_wavelength(channels: Array, wavelengths_nm: tuple[float, ...]) -> Array:
    """8-bit colours (y, x, 3) of (channels, y, x), with the rainbow spread over their light."""
    order, light = np.argsort(wavelengths_nm), channels.sum((1, 2)).clip(min=0)
    places = np.empty(len(order))
    places[order] = (light[order].cumsum() - light[order] / 2) / (light.sum() or 1)
    colours = np.tensordot(channels, rainbow(1.5 * places - 0.25), (0, 0)).clip(min=0)
    return np.asarray((colours / (span(colours.max(2))[1] or 1)).clip(0, 1) * 255, np.uint8)


def by_lifetime(light: Array, lifetimes_ns: Array, limits: tuple[float, float]) -> Array:
    """8-bit colours (y, x, 3), as bright as the light. Where there is no lifetime they are grey."""
    colours = rainbow((lifetimes_ns - limits[0]) / (limits[1] - limits[0]))
    colours[np.isnan(lifetimes_ns)] = 255
    return np.asarray(colours * (light / (span(light)[1] or 1)).clip(0, 1)[..., None], np.uint8)


def lifetimes_of(result: Result) -> Result | None:
    """``result.lifetimes()``, or None if it has none."""
    with suppress(InputError):
        return result.lifetimes()
    return None


def phasor_density(phasors: Phasors) -> Array:
    """The light at each point of a phasor plot, from 0 to 1, with G across and S upwards."""
    known, step = np.isfinite(phasors.real), (1 + 2 * PLOT_MARGIN) / PLOT_SHAPE[1]
    edges = [np.arange(side + 1) * step - PLOT_MARGIN for side in PLOT_SHAPE]
    light = np.histogram2d(
        phasors.imag[known], phasors.real[known], edges, weights=phasors.mean[known]
    )[0]
    return np.asarray(np.cbrt(light / (light.max() or 1))[::-1], np.float32)


def with_semicircle(density: Array) -> Array:
    """A ``phasor_density`` with the curve of single exponentials drawn faintly on it."""
    step, angles = (1 + 2 * PLOT_MARGIN) / PLOT_SHAPE[1], np.linspace(0, math.pi, 3 * PLOT_SHAPE[1])
    rows, columns = (
        (part + PLOT_MARGIN) / step for part in (np.sin(angles) / 2, (1 + np.cos(angles)) / 2)
    )
    curve = np.zeros_like(density)
    curve[-1 - rows.astype(int), columns.astype(int)] = 0.3
    return np.maximum(density, curve)
