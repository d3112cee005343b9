"""How a weak specimen's absorption and phase reach each frame.

A specimen o = exp(μ + iφ) changes a bright-field frame I, whose blank level is 1, linearly:

    F[I − 1](k) = H_μ(k) F[μ] + H_φ(k) F[φ],   H_μ = C(k) + C*(−k),   H_φ = i (C(k) − C*(−k))
    C(k) = ∫ S(−u) P*(u) P(u + k) d²u / ∫ S(−u) |P(u)|² d²u

This is ``physics.forward`` to first order. S is the frame's source and P the pupil, so C is the
interference of the scattered with the direct light. It holds for thick phase too, where its slope
is small. The integrals are taken on a raster whose cells hold their exact share of S within P.

Frequencies are in units of NA / λ throughout this package, so the frames end at |k| = 2.

References
----------
Tian and Waller, Opt. Express 23, 11394 (2015), doi:10.1364/OE.23.011394.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.fpm.physics.leds import (
    illumination_na,
    led_brightness,
    led_positions_mm,
    pattern_weights,
)
from codedlight.fpm.physics.pupil import ZERNIKE_ORDERS, defocus_rad_per_um, stated_terms, zernike
from codedlight.fpm.setup import FpmSetup, Optics
from codedlight.fpm.setup.half_discs import GOLDEN, virtual_leds

RADIUS_PX = 96
"""Of the pupil on the raster. A ring a tenth of the aperture wide is then ten cells wide."""
SPOTS_AN_LED = 64
"""An LED of some width is summed from this many points."""
CONTINUOUS_PAIRS = 2584
"""And a continuous source from so many pairs, where points are needed."""


@dataclass(frozen=True)
class Transfer:
    """H_μ and H_φ of every frame."""

    values: Array
    """(μφ, frames, y, x), with k = 0 in the middle and zeros at the rim."""
    radius_px: int
    sides: Array
    """(frames, yx): the centroid of each frame's direct light."""
    setup: FpmSetup

    @property
    def source(self) -> tuple[Array, Array]:
        """S as ``source_points``, with the light outside the aperture too."""
        return source_points(self.setup)

    def at(self, ky: Array, kx: Array) -> Array:
        """(μφ, frames, ky, kx), by linear interpolation, which is exact for slow phase."""
        values = self.values
        for axis, frequencies in ((2, ky), (3, kx)):
            last = values.shape[axis] - 1
            places = np.clip(frequencies * self.radius_px + last // 2, 0, last)
            below = np.minimum(places.astype(int), last - 1)
            share = (places - below).astype(np.float32).reshape(-1, *(1,) * (3 - axis))
            low = values.take(below, axis)
            values = values.take(below + 1, axis)
            values -= low
            values *= share
            values += low
        return values


def _raster(radius_px: int) -> tuple[Array, Array]:
    """y and x of the cells, in units of the pupil's radius."""
    axis = np.arange(-radius_px - 1, radius_px + 2) / radius_px
    return axis[:, None], axis[None]


def _disc(radius: float, radius_px: int) -> Array:
    """The share of each cell that lies within ``radius``."""
    inside = (radius - np.hypot(*_raster(radius_px))) * radius_px
    return np.asarray(np.clip(inside + 0.5, 0, 1) * (radius > 0))


def _half_rings(angles_deg: Array, inner: float, outer: float, radius_px: int) -> Array:
    (y, x), angles = _raster(radius_px), np.radians(angles_deg)[:, None, None]
    halves = np.clip((np.cos(angles) * x + np.sin(angles) * y) * radius_px + 0.5, 0, 1)
    return np.asarray(halves * (_disc(min(outer, 1), radius_px) - _disc(inner, radius_px)))


def source_points(setup: FpmSetup) -> tuple[Array, Array]:
    """Lit directions x + iy in units of the aperture, and their weights (frames, points)."""
    leds, aperture = setup.leds, setup.optics.numerical_aperture
    if setup.patterns is not None and leds.virtual:
        na, areas = virtual_leds(*setup.patterns.ring_na(aperture), aperture, CONTINUOUS_PAIRS)
        spots, turns = na @ [1, 1j], np.exp(-1j * np.radians(setup.patterns.angles_deg or ()))
        weights = (np.outer(turns, spots).real > 0) * areas
    else:
        spots, weights = (
            illumination_na(leds) @ [1, 1j],
            pattern_weights(setup) * led_brightness(leds),
        )
    if leds.size_mm:
        radii = leds.size_mm / 2 / np.linalg.norm(led_positions_mm(leds), axis=1, keepdims=True)
        steps = np.arange(SPOTS_AN_LED) + 0.5
        disc = np.sqrt(steps / SPOTS_AN_LED) * np.exp(2j * np.pi * GOLDEN * steps)
        spots, weights = (spots[:, None] + radii * disc).ravel(), weights.repeat(len(disc), axis=1)
    lit = weights.any(axis=0)
    return spots[lit] / aperture, weights[:, lit]


def _leds(setup: FpmSetup, radius_px: int) -> Array:
    """Each point within the aperture is shared among the four cells around it."""
    (spots, weights), side = source_points(setup), 2 * radius_px + 3
    places = spots[abs(spots) < 1] * radius_px + (radius_px + 1) * (1 + 1j)
    weights = weights[:, abs(spots) < 1]
    light = np.zeros((len(weights), side * side))
    for down, across in np.ndindex(2, 2):
        y, x = places.imag.astype(int) + down, places.real.astype(int) + across
        shares = (1 - abs(places.imag - y)) * (1 - abs(places.real - x))
        light += [np.bincount(y * side + x, lit * shares, side * side) for lit in weights]
    return light.reshape(-1, side, side)


def direct_light(setup: FpmSetup, radius_px: int) -> Array:
    """S within the aperture, (frames, y, x) on the raster. Each frame's sums to 1."""
    patterns, aperture = setup.patterns, setup.optics.numerical_aperture
    if patterns is not None and setup.leds.virtual:
        inner, outer = np.divide(patterns.ring_na(aperture), aperture)
        light = _half_rings(np.array(patterns.angles_deg), inner, outer, radius_px)
    else:
        light = _leds(setup, radius_px)
    totals = light.sum(axis=(1, 2), keepdims=True)
    if not totals.all():
        raise InputError(
            "phase contrast needs direct light in every frame, and one has no LED within the "
            "aperture. Check [leds] and [patterns]."
        )
    return np.asarray(light / totals, np.float32)


@lru_cache(maxsize=32)
def _polynomial(term: int, radius_px: int) -> Array:
    return zernike(*ZERNIKE_ORDERS[term], *np.broadcast_arrays(*_raster(radius_px)))


def pupil_rad(optics: Optics, terms: Array, radius_px: int) -> Array:
    """The phase of P on the raster, for the terms of ``physics.pupil``."""
    na_squared = np.hypot(*_raster(radius_px)) ** 2 * optics.numerical_aperture**2
    phase = terms[0] * defocus_rad_per_um(na_squared, optics.wavelength_nm[0] / 1000, optics.index)
    for term in np.flatnonzero(terms[1:]):
        phase = phase + terms[1 + term] * _polynomial(int(term), radius_px)
    return np.asarray(phase)


def transfer_of(setup: FpmSetup, radius_px: int = RADIUS_PX) -> Transfer:
    """The transfer functions of a setup in one colour, with its stated pupil."""
    light = direct_light(setup, radius_px)
    phase = pupil_rad(setup.optics, stated_terms(setup.optics), radius_px)
    phasor, reach = np.exp(1j * phase).astype(np.complex64), len(phase) - 1
    shape = (fft.next_fast_len(2 * reach + 1),) * 2
    pupil = fft.fft2(phasor * _disc(1, radius_px).astype(np.float32), shape)
    cross = fft.ifft2(fft.fft2(light[:, ::-1, ::-1] * phasor, shape).conj() * pupil)
    cross = np.roll(cross, (reach, reach), (1, 2))[:, : 2 * reach + 1, : 2 * reach + 1]
    mirrored = cross[:, ::-1, ::-1].conj()
    sides = np.stack([(light * axis).sum(axis=(1, 2)) for axis in _raster(radius_px)], axis=1)
    return Transfer(np.stack([cross + mirrored, 1j * (cross - mirrored)]), radius_px, sides, setup)
