"""Living cells with three dyes: on the nucleus, on the mitochondria and on the cortex.

Time runs in steps, such as the frames of a movie. Each cell is painted once. At any step it is then
moved, turned and stretched, so that a culture can run for ever in level memory.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.limits import check_amounts
from codedlight.core.settings import one_of
from codedlight.core.wandering import Paths, scattered

Event: TypeAlias = Literal["flash", "division"]

PAINTED_PX, PAINTED_RADII = 128, 2.6
"""A cell is painted on a square of this side, which reaches so many of its nucleus's radii."""
CROWDING, SPACING, REACH = 0.23, 1.45, 0.6
"""Cells to a square diameter of the nucleus, and in diameters how far apart they lie and wander."""
LIFETIMES_NS = (1.0, 3.5)
"""Each nucleus has a lifetime of its own in this range."""

EVENT_STEPS, DIVISION_SHARE = 40, 0.3
"""Unless events are stated, one comes in every so many steps, and this share are divisions."""
FLASH_GAIN = 2.5
"""A cell is so much brighter for the one step of its flash."""
DAUGHTER_SIZE, PARTING_STEPS = 0.68, 15
"""Daughters are this wide beside their mother, and drift apart over about so many steps."""


def _paint(rng: np.random.Generator) -> Array:
    """One cell's nucleus, mitochondria and cortex, (dyes, y, x)."""
    from scipy.ndimage import gaussian_filter

    def mottle(radii: float) -> Array:
        field = gaussian_filter(
            rng.normal(size=place.shape), radii * PAINTED_PX / PAINTED_RADII / 2
        )
        return np.asarray(field / field.std())

    def outline(orders: Array, depth: float) -> Array:
        waves = np.cos(orders * np.angle(place)[..., None] + 2 * np.pi * rng.random(len(orders)))
        return np.asarray(1 + depth * waves @ (rng.uniform(0.3, 1, len(orders)) / orders))

    line = np.linspace(-PAINTED_RADII, PAINTED_RADII, PAINTED_PX)
    place = line + 1j * line[:, None]
    inner = abs(place) / outline(np.arange(2, 5), 0.16)
    outer = abs(place) / (1.85 * outline(np.arange(2, 8), 0.2))
    nucleus, body = np.exp(-(inner**12)), np.exp(-(outer**24))
    chromatin = 1 + 0.09 * mottle(0.09) - 0.3 * (mottle(0.16) - 1.2).clip(0, 1)
    threads = np.exp(-((mottle(0.16) / 0.3) ** 2)) * (0.6 + 0.5 * mottle(0.3)).clip(0, 1)
    dyes = [
        nucleus * chromatin * (1 - 0.18 * inner**2).clip(min=0),
        threads * (1 - nucleus) * np.exp(-((outer / 0.85) ** 8)),
        body * (0.1 + 0.5 * outer**8 * (1 + 0.3 * mottle(0.25)).clip(min=0)),
    ]
    painted = np.stack(dyes) * rng.uniform(0.6, 1, (3, 1, 1))
    return np.asarray(painted * (painted > 1e-3), np.float32)


@dataclass(frozen=True)
class _Pose:
    """How one cell lies at one step."""

    cell: int
    centre: Array
    radius_px: float
    angle: float
    stretch: float
    gain: float


class Culture:
    """A field of living cells. ``movie`` describes the arguments."""

    def __init__(
        self,
        shape: tuple[int, int],
        diameter_px: float,
        seed: int | np.random.Generator,
        speed_px: float = 0.0,
        events: Mapping[int, Event] | None = None,
    ) -> None:
        check_amounts(diameter_px=diameter_px, height=shape[0], width=shape[1])
        for event in (events or {}).values():
            one_of(event, get_args(Event), "event")
        rng = np.random.default_rng(seed)
        self.count = count = max(round(CROWDING * shape[0] * shape[1] / diameter_px**2), 1)
        self._shape, self._events, self._seed = shape, events, int(rng.integers(2**32))
        self._homes = scattered(rng, shape, count, 0.4 * diameter_px, SPACING * diameter_px)
        self._radii_px = diameter_px / 2 * rng.uniform(0.85, 1.1, count)
        self._angles = rng.uniform(0, np.pi, count)
        # A large field shares a few paintings between its cells.
        self._paintings = [_paint(rng) for _ in range(min(count, 16))]
        self.lifetimes_ns = rng.permutation(np.linspace(*LIFETIMES_NS, count))
        self._heights = rng.uniform(-0.4, 0.4, count)
        self._paths = Paths(rng, count, REACH * diameter_px, speed_px)
        self._shapes = Paths(rng, count, 0.3, 0.5 * speed_px / diameter_px)
        self._divided_at = np.full(count, np.inf)
        # Each cell divides once at most, so that the field never fills.
        stated = sorted(events) if events is not None else []
        drawn = (self._drawn_event(spell)[0] for spell in range(20 * count))
        steps = [
            at for at in (drawn if events is None else stated) if self._event(at) == "division"
        ]
        self._divided_at[: len(steps)] = steps[:count]

    def _drawn_event(self, spell: int) -> tuple[int, Event]:
        """The step and kind of the event in one spell of steps. It is never the spell's first."""
        rng = np.random.default_rng([self._seed, spell])
        step = spell * EVENT_STEPS + int(rng.integers(EVENT_STEPS // 4, EVENT_STEPS))
        return step, "division" if rng.random() < DIVISION_SHARE else "flash"

    def _event(self, step: int) -> Event | None:
        if self._events is not None:
            return self._events.get(step)
        when, event = self._drawn_event(step // EVENT_STEPS)
        return event if when == step else None

    def _poses(self, step: int) -> list[_Pose]:
        centres, (turns, strains) = self._homes + self._paths.at(step), self._shapes.at(step).T
        flashing = step % self.count if self._event(step) == "flash" else None
        poses = []
        for cell, radius in enumerate(self._radii_px):
            angle, stretch = self._angles[cell] + turns[cell], 1.12 + 0.4 * strains[cell]
            gain, age = FLASH_GAIN if cell == flashing else 1.0, step - self._divided_at[cell]
            if age < 0:
                poses.append(_Pose(cell, centres[cell], radius, angle, stretch, gain))
                continue
            apart = radius * (1.1 - 0.35 * np.exp(-age / PARTING_STEPS))
            for turn in (angle, angle + np.pi):
                centre = centres[cell] + apart * np.array([np.sin(turn), np.cos(turn)])
                shape = DAUGHTER_SIZE * radius, turn + np.pi / 2, stretch
                poses.append(_Pose(cell, centre, *shape, gain / (2 * DAUGHTER_SIZE**2)))
        return poses

    def image(self, step: int, weights: Array, height_px: float | None = None) -> Array:
        """Sums (layers, y, x) of the cells' dyes, by ``weights`` (layers, cells, dyes).

        With ``height_px`` it is a thin slice, so far from the middle of the layer of cells.
        """
        from scipy.ndimage import affine_transform

        weights = np.broadcast_to(weights, (len(weights), self.count, 3)).astype(np.float32)
        layers = np.zeros((len(weights), *self._shape), np.float32)
        for pose in self._poses(step):
            height = (
                0 if height_px is None else height_px / pose.radius_px - self._heights[pose.cell]
            )
            if abs(height) >= 1:
                continue
            waist = (1 - height**2) ** 0.5
            reach = 1.3 * PAINTED_RADII * pose.radius_px
            low, high = (
                np.clip(pose.centre + r, 0, self._shape).astype(int) for r in (-reach, reach)
            )
            cos, sin = np.cos(pose.angle), np.sin(pose.angle)
            matrix = np.array([[cos, -sin], [sin, cos]]) * [[pose.stretch], [1 / pose.stretch]]
            matrix *= (PAINTED_PX - 1) / (2 * PAINTED_RADII * pose.radius_px * waist)
            offset = matrix @ (low - pose.centre) + (PAINTED_PX - 1) / 2
            painting, mine = (
                self._paintings[pose.cell % len(self._paintings)],
                weights[:, pose.cell],
            )
            for dye in np.flatnonzero(mine.any(axis=0) & (high > low).all()):
                moved = affine_transform(painting[dye], matrix, offset, tuple(high - low), order=1)
                shares = pose.gain * waist * mine[:, dye, None, None]
                layers[:, low[0] : high[0], low[1] : high[1]] += shares * moved
        return layers


NUCLEI = np.eye(3)[:1, None]
"""The weights of ``Culture.image`` that show the nuclei alone."""


def movie(
    frames: int,
    shape: tuple[int, int] = (128, 128),
    *,
    diameter_px: float = 28.0,
    speed_px: float = 0.25,
    events: Mapping[int, Event] | None = None,
    seed: int | np.random.Generator = 0,
) -> Array:
    """The nuclei of living cells. Each wanders on its own path, and slowly turns and stretches.

    Parameters
    ----------
    frames : int
        How many time points.
    shape : tuple of int
        Their (height, width).
    diameter_px : float
        Of a typical nucleus.
    speed_px : float
        How far a cell typically moves from one frame to the next.
    events : dict, optional
        Such as ``{12: "flash", 20: "division"}``, or ``{}`` for none. In a flash, one cell is
        bright for that frame alone. By default, one of the two comes in every 40 frames.
    seed : int or numpy.random.Generator
        Of the random choices. With the same, the other functions here draw the same cells.

    Returns
    -------
    numpy.ndarray
        Float32 ``(t, y, x)``.
    """
    check_amounts(frames=frames)
    culture = Culture(shape, diameter_px, seed, speed_px, events)
    return np.concatenate([culture.image(step, NUCLEI) for step in range(frames)])


def volume(
    planes: int,
    shape: tuple[int, int] = (128, 128),
    *,
    diameter_px: float = 28.0,
    z_step_px: float = 1.0,
    seed: int | np.random.Generator = 0,
) -> Array:
    """Thin slices through a layer of round nuclei, which lie at different heights.

    Parameters
    ----------
    planes : int
        How many, centred on the layer.
    shape, diameter_px, seed
        As in ``movie``.
    z_step_px : float
        The planes' spacing, in pixels' widths.

    Returns
    -------
    numpy.ndarray
        Float32 ``(z, y, x)``.
    """
    check_amounts(planes=planes, z_step_px=z_step_px)
    culture = Culture(shape, diameter_px, seed, events={})
    heights_px = (np.arange(planes) - (planes - 1) / 2) * z_step_px
    return np.concatenate([culture.image(0, NUCLEI, height) for height in heights_px])


def dye_maps(
    shape: tuple[int, int] = (128, 128),
    *,
    diameter_px: float = 28.0,
    seed: int | np.random.Generator = 0,
) -> Array:
    """Where three dyes are: on the nuclei, on the mitochondria, and on the cells' cortex.

    Parameters
    ----------
    shape, diameter_px, seed
        As in ``movie``.

    Returns
    -------
    numpy.ndarray
        Float32 ``(dyes, y, x)``. ``dye_spectra`` gives their colours.
    """
    return Culture(shape, diameter_px, seed, events={}).image(0, np.eye(3)[:, None])


def lifetime_map(
    shape: tuple[int, int] = (128, 128),
    *,
    diameter_px: float = 28.0,
    seed: int | np.random.Generator = 0,
) -> tuple[Array, Array]:
    """Nuclei whose lifetimes are spread evenly from 1 to 3.5 ns, one for each nucleus.

    Parameters
    ----------
    shape, diameter_px, seed
        As in ``movie``.

    Returns
    -------
    image : numpy.ndarray
        Float32 ``(y, x)``.
    lifetime_ns : numpy.ndarray
        Float32 ``(y, x)``, and 0 where there is no light. ``decays`` turns it into bins.
    """
    culture = Culture(shape, diameter_px, seed, events={})
    weights = np.stack([np.ones(culture.count), culture.lifetimes_ns])[..., None] * NUCLEI
    image, timed = culture.image(0, weights)
    return image, np.divide(timed, image, out=np.zeros_like(image), where=image > 0)
