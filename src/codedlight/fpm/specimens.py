"""Specimens for simulation: drawn ones, and ones made from ordinary pictures."""

import numpy as np
from scipy.ndimage import affine_transform, gaussian_filter

from codedlight.core.arrays import Array
from codedlight.core.limits import check_amounts
from codedlight.core.wandering import Paths, apart, scattered

CELL_RADIUS_UM, CELL_AREA_SHARE = 9.0, 0.6
"""A white blood cell's size, and a smear that is crowded but leaves some bare glass."""
PICTURE_PHASE_RAD = 1.0
"""The phase given to a picture's black. Stained matter is both darker and thicker."""

LIVING_RADIUS_UM, LIVING_PHASE_RAD = 13.0, 1.5
"""Of a cell in culture, and at its thickest. Even when it has doubled, its phase does not wrap."""
CROWDING, SPACING, REACH = 0.03, 3.6, 0.8
"""Cells to a square radius, and in radii how far apart they lie and how far they wander."""
PAINTED_PX, PAINTED_RADII = 128, 1.4
"""A living cell is painted once, on a square of this side, which reaches so many of its radii."""


def cells(shape: tuple[int, int], pixel_um: float, seed: int = 0) -> Array:
    """A smear of lightly stained cells, with nuclei and granules finer than a 4× lens resolves.

    Parameters
    ----------
    shape : tuple of int
        The (height, width), in the pixels of a reconstruction.
    pixel_um : float
        Their size.
    seed : int
        Of the random choices.

    Returns
    -------
    numpy.ndarray
        Complex64 ``(y, x)``.
    """
    random = np.random.default_rng(seed)
    thickness, stain = np.zeros((2, *shape), np.float32)
    radius_px = max(CELL_RADIUS_UM / pixel_um, 4)
    reach = int(1.6 * radius_px)
    for _ in range(max(1, round(CELL_AREA_SHARE * np.prod(shape) / (np.pi * radius_px**2)))):
        centre = random.integers(0, shape)
        near = tuple(
            slice(max(c - reach, 0), min(c + reach, side))
            for c, side in zip(centre, shape, strict=True)
        )
        y, x = np.mgrid[near]
        offset = (x - centre[1] + 1j * (y - centre[0])) * np.exp(2j * np.pi * random.random())
        offset = offset / (radius_px * random.uniform(0.7, 1.1))
        body = 1 - (offset.real / 1.25) ** 2 - (offset.imag * 1.1) ** 2
        if (thickness[near][body > 0] > 0).mean() > 0.15:
            continue
        nucleus = (1 - (abs(offset - 0.25 * random.normal()) / 0.42) ** 2).clip(min=0) * (body > 0)
        grain = gaussian_filter(random.normal(size=body.shape), max(radius_px / 22, 0.7))
        granules = (grain > 1.3 * grain.std()) * (body > 0)
        thickness[near] += (
            0.6 * np.sqrt(body.clip(min=0)) + 0.4 * np.sqrt(nucleus) + 0.12 * granules
        )
        stain[near] += 0.12 * (body > 0) + 0.35 * (nucleus > 0) + 0.3 * granules
    return np.asarray(np.exp(gaussian_filter(-stain + 1j * thickness, 0.7)), np.complex64)


def _painted(random: np.random.Generator) -> Array:
    """One living cell's phase: a lobed dome with a nucleus and granules."""
    line = np.linspace(-PAINTED_RADII, PAINTED_RADII, PAINTED_PX)
    place, orders = line + 1j * line[:, None], np.arange(2, 6)
    lobes = np.cos(orders * np.angle(place)[..., None] + random.uniform(0, 2 * np.pi, len(orders)))
    dome = (1 - abs(place / (1 + lobes @ (0.16 / orders))) ** 2).clip(min=0)
    nucleus = np.exp(-(abs((place - complex(*random.normal(0, 0.1, 2))) / 0.4) ** 4))
    grain = gaussian_filter(random.normal(size=dome.shape), PAINTED_PX / 45)
    phase = dome * (1 + 0.35 * nucleus) + 0.1 * np.sqrt(dome) * (grain / grain.std()).clip(0, 2)
    return np.asarray(gaussian_filter(phase / phase.max(), 1.5) * random.uniform(0.7, 1))


class Colony:
    """Living cells, which can be drawn at any time point. ``movie`` describes the arguments."""

    def __init__(
        self, shape: tuple[int, int], pixel_um: float, speed_um: float, growth: float, seed: int
    ) -> None:
        check_amounts(pixel_um=pixel_um, height=shape[0], width=shape[1])
        random, radius_px = np.random.default_rng(seed), max(LIVING_RADIUS_UM / pixel_um, 4)
        count = max(round(CROWDING * shape[0] * shape[1] / radius_px**2), 1)
        self._shape, self._growth = shape, growth
        spacing_px = SPACING * radius_px
        self._homes = apart(scattered(random, shape, count, 2 * radius_px, spacing_px), spacing_px)
        count = len(self._homes)
        self._radii_px = radius_px * random.uniform(0.75, 1.1, count)
        self._angles = random.uniform(0, 2 * np.pi, count)
        # A large field shares a few paintings between its cells.
        self._paintings = [_painted(random) for _ in range(min(count, 16))]
        self._paths = Paths(random, count, REACH * radius_px, speed_um / pixel_um)
        self._shapes = Paths(random, count, 0.4, 0.25 * speed_um / LIVING_RADIUS_UM)

    def centres_px(self, time: float) -> Array:
        """Where the cells are, (cells, yx)."""
        return np.asarray(self._homes + self._paths.at(time))

    def at(self, time: float) -> Array:
        """The complex specimen (y, x)."""
        size = np.exp(min(time * np.log1p(self._growth), np.log(2)) / 3)
        phase, (turns, strains) = np.zeros(self._shape, np.float32), self._shapes.at(time).T
        for cell, centre in enumerate(self.centres_px(time)):
            reach = PAINTED_RADII * size * self._radii_px[cell]
            low, high = (
                np.clip(centre + r * reach, 0, self._shape).astype(int) for r in (-1.3, 1.3)
            )
            turn, stretch = np.exp(1j * (self._angles[cell] + turns[cell])), 1 + 0.4 * strains[cell]
            rows = np.array([turn * stretch, 1j * turn / stretch]) * (PAINTED_PX - 1) / (2 * reach)
            matrix = np.stack([rows.real, rows.imag], axis=1)
            offset = matrix @ (low - centre) + (PAINTED_PX - 1) / 2
            if (high > low).all():
                painting = self._paintings[cell % len(self._paintings)]
                moved = affine_transform(painting, matrix, offset, tuple(high - low), order=1)
                phase[low[0] : high[0], low[1] : high[1]] += size * LIVING_PHASE_RAD * moved
        return np.asarray(np.exp(1j * phase), np.complex64)


def movie(
    frames: int,
    shape: tuple[int, int],
    pixel_um: float,
    *,
    speed_um: float = 0.3,
    growth: float = 0.01,
    seed: int = 0,
) -> Array:
    """Living, unstained cells on blank glass. Each wanders on its own path, and grows.

    They absorb nothing, and no shipped model has met them.

    Parameters
    ----------
    frames : int
        How many time points.
    shape, pixel_um, seed
        As in ``cells``.
    speed_um : float
        How far a cell typically moves from one time point to the next.
    growth : float
        The share by which a cell's integrated phase rises meanwhile, until it has doubled.

    Returns
    -------
    numpy.ndarray
        Complex64 ``(t, y, x)``.
    """
    check_amounts(frames=frames)
    colony = Colony(shape, pixel_um, speed_um, growth, seed)
    return np.stack([colony.at(time) for time in range(frames)])


def from_picture(picture: Array) -> Array:
    """A complex specimen whose transmitted intensity is the picture, scaled to a peak of 1."""
    intensity = np.asarray(picture, np.float32).clip(min=0)
    amplitude = np.sqrt(intensity / max(float(intensity.max()), 1e-30))
    return np.asarray(amplitude * np.exp(1j * PICTURE_PHASE_RAD * (1 - amplitude)), np.complex64)
