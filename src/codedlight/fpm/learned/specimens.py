"""Random complex specimens to train on: from pictures, drawn charts, and unfamiliar textures.

A sampler draws a specimen on a grid that just holds the synthetic aperture, so sizes are in pixels
of about half the finest period that the microscope resolves.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np
import torch
from numpy.random import Generator
from scipy.ndimage import gaussian_filter
from scipy.ndimage import zoom as zoomed
from torch.nn.functional import interpolate

from codedlight.core.arrays import Array
from codedlight.fpm import charts

ItemT = TypeVar("ItemT")
Sampler: TypeAlias = Callable[[Generator, tuple[int, int]], Array]

GAP_SHARE = 0.15
"""How often a specimen has bare glass, which a network must learn to leave blank."""
BODY_SHARE, BODY_AREA_PX = 0.35, 3000
"""How often a specimen has dense bodies, and the area in which it has at most about one."""
BODY_RADII_PX, MOST_BODY_ABSORPTION, BODY_PHASES_RAD = (1.5, 12.0), 2.4, (-2.6, 3.2)
"""The absorption is the exponent of the amplitude, at the body's densest."""
WHITE_PERCENTILE = 97
"""This percentile of a picture is taken for bare glass."""
DARKEST = 0.02
"""The least transmission read from a picture, whose black is noise."""
TINT_BLUR_PX = 0.8
"""Cameras and JPEG hold colour less sharply than brightness, so its finest detail is noise."""
PURE_PHASE_SHARE, INDEPENDENT_SHARE, NEGATIVE_SHARE = 0.1, 0.25, 0.15
"""How often there is no absorption, or the phase is unrelated to it, or falls as it rises."""


def log_uniform(rng: Generator, low: float, high: float) -> float:
    """A number between the two, each octave as likely as the next."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def pick(items: Sequence[ItemT], rng: Generator) -> ItemT:
    """Any one of the items."""
    return items[int(rng.integers(len(items)))]


def mixture(*parts: tuple[float, Sampler]) -> Sampler:
    """Draws from each sampler with its share."""
    shares = np.array([share for share, _ in parts])
    return lambda rng, shape: parts[rng.choice(len(parts), p=shares / shares.sum())][1](rng, shape)


def with_gaps(sampler: Sampler) -> Sampler:
    """The same specimens, now and then with bare glass over a part of the field or all of it."""

    def draw(rng: Generator, shape: tuple[int, int]) -> Array:
        specimen = sampler(rng, shape)
        if rng.random() > GAP_SHARE:
            return specimen
        hills = zoomed(rng.normal(size=(4, 4)), np.divide(shape, 4), order=3, mode="nearest")
        kept = ((hills + rng.uniform(-1.8, 0.8)) * min(shape) / 12).clip(0, 1)
        return np.asarray(1 + (specimen - 1) * kept, np.complex64)

    return draw


def with_dense_bodies(sampler: Sampler) -> Sampler:
    """The same specimens, now and then with a few small, dense things: nuclei, granules or dirt.

    A dye that absorbs also refracts, one way on the red side of its band and the other on the blue.
    So such a body may have a large phase of either sign, whatever that of its surroundings.
    """

    def draw(rng: Generator, shape: tuple[int, int]) -> Array:
        specimen = sampler(rng, shape)
        if rng.random() > BODY_SHARE:
            return specimen
        y, x = np.indices(shape, np.float32)
        radius, density = log_uniform(rng, *BODY_RADII_PX), np.zeros(shape, np.float32)
        flatness, count = log_uniform(rng, 1, 8), rng.integers(1, 2 + y.size // BODY_AREA_PX)
        for centre in rng.random((count, 2)) @ [shape[1], 1j * shape[0]]:
            lobes = 1 if rng.random() < 0.7 else rng.integers(2, 5)
            own, strength = radius * rng.uniform(0.7, 1.2) / lobes**0.4, rng.uniform(0.5, 1)
            for offset in rng.normal(0, 0.7 * own * (lobes > 1), (lobes, 2)) @ [1, 1j]:
                at = (x + 1j * y - centre - offset) * np.exp(7j * rng.random()) / own
                inside = 1 - at.real**2 - (at.imag * rng.uniform(1, 1.4)) ** 2
                density = np.maximum(density, strength * (flatness * inside).clip(0, 1) ** 0.5)
        grain = gaussian_filter(rng.normal(size=shape), rng.uniform(0.7, 2))
        density = gaussian_filter(density * (1 + 0.2 * rng.random() * grain / grain.std()), 0.6)
        exponent = complex(-rng.uniform(0.1, MOST_BODY_ABSORPTION), rng.uniform(*BODY_PHASES_RAD))
        return np.asarray(specimen * np.exp(exponent * density), np.complex64)

    return draw


def rotated_or_flipped(image: Array, rng: Generator) -> Array:
    """One of the eight rotations and flips of the last two axes."""
    image = np.rot90(image, int(rng.integers(4)), (-2, -1))
    return image[..., ::-1] if rng.random() < 0.5 else image


def densities(picture: Array) -> Array:
    """The (colours, y, x) absorption exponents of a (colours, y, x) bright-field picture."""
    white = np.percentile(picture[:, ::3, ::3], WHITE_PERCENTILE, axis=(1, 2), keepdims=True)
    transmitted = picture.astype(np.float32) / white.clip(min=1e-30).astype(np.float32)
    return np.asarray(-np.log(transmitted.clip(min=DARKEST)) / 2)


def _patch(maps: Array, rng: Generator, shape: tuple[int, int], shrink: float) -> Array:
    """A random part of (channels, y, x) maps, ``shrink`` times smaller, mirrored at their edges."""
    maps = rotated_or_flipped(maps, rng)
    sides = [
        min(round(part * shrink), whole) for part, whole in zip(shape, maps.shape[1:], strict=True)
    ]
    top, left = rng.integers(0, np.subtract(maps.shape[1:], sides) + 1)
    crop = torch.from_numpy(maps[:, top : top + sides[0], left : left + sides[1]].copy())
    size = [
        max(2, min(part, round(side / shrink))) for part, side in zip(shape, sides, strict=True)
    ]
    small = interpolate(crop[None], size, mode="bicubic", antialias=True)[0].numpy()
    return np.pad(small, [(0, 0), (0, shape[0] - size[0]), (0, shape[1] - size[1])], "symmetric")


def _blend(maps: Array, rng: Generator, least: float) -> Array:
    """A random sum of the colours. Negative weights tell one stain from another."""
    weights = rng.dirichlet(np.full(len(maps), 0.5)) * (1 - least * len(maps)) + least
    grey = maps.mean(axis=0)
    tint = np.tensordot(weights.astype(np.float32), maps, 1) - grey
    return np.asarray(grey + gaussian_filter(tint, TINT_BLUR_PX))


@dataclass(frozen=True, eq=False)
class Stained:
    """Specimens from ``densities``, with a phase that relates to absorption in every way."""

    maps: Sequence[Array]
    shrink: tuple[float, float] = (1.0, 3.5)
    contrast: tuple[float, float] = (0.6, 2.0)
    layers: int = 1
    """Up to this many parts are laid over each other, which makes a sparse smear dense."""

    def _densities(self, rng: Generator, shape: tuple[int, int]) -> Array:
        shrink, maps = log_uniform(rng, *self.shrink), pick(self.maps, rng)
        total = _patch(maps, rng, shape, shrink)
        overlap = rng.random()
        for _ in range(rng.integers(self.layers)):
            layer = _patch(maps, rng, shape, shrink)
            total = np.maximum(total, layer) + overlap * np.minimum(total, layer).clip(min=0)
        return total

    def __call__(self, rng: Generator, shape: tuple[int, int]) -> Array:
        maps = self._densities(rng, shape)
        absorption = _blend(maps, rng, 0) * log_uniform(rng, *self.contrast)
        thickness = _blend(maps, rng, -0.6 * rng.random())
        if rng.random() < 0.5:  # Thickness levels off where the stain goes on darkening.
            ceiling = np.abs(thickness).mean() * rng.uniform(1, 3) + 0.03
            thickness = ceiling * np.tanh(thickness / ceiling)
        if rng.random() < 0.4:
            thickness = gaussian_filter(thickness, rng.uniform(0.3, 1.5))
        if rng.random() < INDEPENDENT_SHARE:
            other, share = _blend(self._densities(rng, shape), rng, 0), rng.random()
            thickness = (
                share * other / (other.std() + 1e-6) * thickness.std() + (1 - share) * thickness
            )
        std_rad = log_uniform(rng, 0.05, 0.6) * (-1 if rng.random() < NEGATIVE_SHARE else 1)
        phase = thickness * std_rad / (thickness.std() + 0.03)
        if rng.random() < PURE_PHASE_SHARE:
            absorption = absorption * 0.1 * rng.random()
        return np.asarray(np.exp(1j * phase - absorption), np.complex64)


@dataclass(frozen=True, eq=False)
class Measured:
    """Specimens from (2, y, x) maps of absorption exponent and phase in radians."""

    maps: Sequence[Array]
    shrink: tuple[float, float] = (0.8, 2.5)
    is_faithful: bool = False
    """Whether they keep their own contrast. Otherwise it varies."""

    def __call__(self, rng: Generator, shape: tuple[int, int]) -> Array:
        maps = pick(self.maps, rng)
        absorption, phase = _patch(maps, rng, shape, log_uniform(rng, *self.shrink))
        if not self.is_faithful:
            absorption = absorption + max(0, rng.uniform(-0.15, 0.15)) * (phase - np.median(phase))
            phase = phase * rng.uniform(0.4, 1.2)
        return np.asarray(np.exp(1j * phase - absorption), np.complex64)


def _motif(rng: Generator, width: float) -> tuple[charts.Shapes, complex]:
    """Some marks with lines ``width`` wide, and the far corner of their box."""
    kind = rng.random()
    if kind < 0.5:
        upright = rng.random() < 0.5
        six = charts.bars(0, width, upright) + charts.bars(7 * width, width, not upright)
        return [bar for bar in six if rng.random() > 0.06], (12 + 5j) * width
    if kind < 0.85:
        height, stroke = width * rng.uniform(5, 8), rng.uniform(0.1, 0.18)
        digit = charts.number(str(rng.integers(10)), (0.4 + 0.55j) * height, height, stroke)
        return digit, (0.8 + 1.1j) * height
    if kind < 0.93:
        sides = width * rng.uniform(1, 9, 2)
        return [charts.rectangle(0, *sides)], complex(*sides)
    if kind < 0.97:
        lines = rng.integers(1, 8)
        length = width * rng.uniform(5, 14)
        grating = [charts.rectangle(2 * n * width, width, length) for n in range(lines)]
        return grating, complex(2 * lines * width, length)
    spokes, radius = rng.integers(8, 24), 12 * width
    turns = np.exp(1j * np.pi * np.arange(2 * spokes).reshape(-1, 2) / spokes)
    return [radius * (1 + 1j + np.r_[0, pair]) for pair in turns], 2 * radius * (1 + 1j)


def _scattered(rng: Generator, shape: tuple[int, int]) -> charts.Shapes:
    """Marks of all sizes at random places, coarse ones first, none over another."""
    taken, shapes = np.zeros(shape, bool), []
    coarsest = log_uniform(rng, 2.5, 14)
    widths = (
        np.exp(rng.uniform(0, 1, shape[0] * shape[1] // 220) ** 2 * np.log(coarsest / 0.8)) * 0.8
    )
    for width in np.sort(widths)[::-1]:
        marks, box = _motif(rng, width)
        sides = np.ceil(np.array([box.imag, box.real]) + 1.5 * width).astype(int)
        for top, left in rng.integers(0, np.maximum(shape - sides, 1), (4, 2)):
            place = taken[top : top + sides[0], left : left + sides[1]]
            if not place.any():
                place[:] = True
                corner = complex(left - shape[1] / 2, top - shape[0] / 2) + complex(*rng.random(2))
                shapes += [mark + corner for mark in marks]
                break
    return shapes


def _altered_usaf(rng: Generator, shape: tuple[int, int]) -> charts.Shapes:
    """The standard chart with random digits and gaps, so that its layout cannot be memorised."""
    places = [(group, element) for group in range(4, 10) for element in range(7)]
    labels = {place: str(rng.integers(10)) for place in places}
    missing = {(*place, bar) for place in places for bar in range(6) if rng.random() < 0.05}
    scale, shift = log_uniform(rng, 0.8, 2.6), complex(*rng.normal(0, min(shape) / 6, 2))
    return [mark * scale + shift for mark in charts.usaf(4, 9, labels, missing)]


def chart(rng: Generator, shape: tuple[int, int]) -> Array:
    """Bars, digits and stars: in chrome on glass, clear in chrome, or etched as pure phase."""
    shapes = (_scattered if rng.random() < 0.65 else _altered_usaf)(rng, shape)
    angle = rng.normal(0, 0.02) if rng.random() < 0.75 else rng.uniform(0, np.pi / 2)
    turn = np.exp(1j * (angle + np.pi / 2 * rng.integers(4)))
    covered = charts.coverage([mark * turn for mark in shapes], shape)
    kind = rng.random()
    if kind < 0.15:
        inside = np.exp(1j * log_uniform(rng, 0.3, 2.2) * rng.choice([1, 1, -1]))
    else:
        inside = 0.3 * rng.random() ** 2 * np.exp(1j * rng.normal(0, 0.8))
    covered = 1 - covered if kind > 0.88 else covered
    return np.asarray(1 + (inside - 1) * covered, np.complex64)


def texture(rng: Generator, shape: tuple[int, int]) -> Array:
    """Nothing that grows or is made: random fields, or polygons heaped on each other."""
    if rng.random() < 0.5:
        y, x = np.fft.fftfreq(shape[0])[:, None], np.fft.fftfreq(shape[1])
        radius = np.hypot(y, x * log_uniform(rng, 0.4, 2.5))
        falloff = (0.01 + abs(radius - max(0, rng.uniform(-0.2, 0.25)))) ** -rng.uniform(0.6, 1.5)
        maps = np.fft.ifft2(np.fft.fft2(rng.normal(size=(2, *shape))) * falloff).real
    else:
        maps = np.zeros((2, *shape))
        rows, columns = np.indices(shape)
        for size in np.sort(2 / rng.uniform(0.04, 1, 150))[::-1]:
            top, left = rng.integers(0, shape)
            near = np.s_[
                max(top - int(size), 0) : top + int(size),
                max(left - int(size), 0) : left + int(size),
            ]
            offsets = (columns[near] - left + 1j * (rows[near] - top)) * np.exp(7j * rng.random())
            inside = (
                np.maximum(abs(offsets.real), abs(offsets.imag) * rng.uniform(1, 4)) < 0.7 * size
            )
            maps[:, *near][:, inside] = rng.normal(size=(2, 1))
    absorption, phase = maps / maps.std(axis=(1, 2), keepdims=True)
    mix = rng.uniform(-1, 1)
    phase = (mix * absorption + (1 - abs(mix)) * phase) * log_uniform(rng, 0.1, 0.7)
    return np.asarray(
        np.exp(1j * phase - (absorption + 2) * log_uniform(rng, 0.03, 0.35)), np.complex64
    )
