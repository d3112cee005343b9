"""Multiplexed patterns for any LED layout. The design is our own.

Bright-field LEDs share a few frames as half discs, which hold amplitude and phase out to nearly
twice the aperture. Dark-field LEDs are a hundred times dimmer on the camera, so they get frames of
their own: rings, cut into bow ties. Where phase goes with absorption, opposite LEDs see the same
detail, so each such frame shows one band of detail in one direction, with little confusion.
The LEDs nearest the aperture's edge are added for the slow phase.

Each set of a cycle has the half discs, the edge's LEDs, and every other bow tie of a design with
twice the dark-field frames. So it stands alone. Its cuts are moved on by its *turn*, a share of the
way from one of its frames to the next, so that the sets complete each other. A design with too few
frames for two rings is such a set too, since one wide ring would hide a cell's thickness.

Patterns are shaped (frames, leds). ``spots`` are the LEDs' directions x + iy, in units of the
objective's aperture.
"""

from itertools import chain
from math import ceil, pi
from typing import NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.fpm.physics.leds import illumination_na
from codedlight.fpm.setup import FpmSetup

LEAST_COUNT = 4
"""Three half discs and one dark-field frame."""
EDGE_BAND = (0.93, 1.1)
"""LEDs between these shares of the aperture swing from bright to dark across the field."""
EDGE_RING, EDGE_REACH, MOST_EDGE_LEDS = 0.03, 0.2, 8
"""So many LEDs are lit for the slow phase: those within the first share of the aperture of being
the nearest to its edge, unless that is farther from it than the second."""
EDGE_WEIGHT = 0.3
"""Of such an LED in a dark-field frame. Should it light the bright field after all, the frame is
still dimmer than a single LED's."""
NEAR_EDGE = 1.28
"""In apertures. A cell turns light across the edge from dark-field LEDs as far out as this."""
HALF_DISCS = 3
"""The fewest half discs that see phase in every direction."""
BRIGHT_SHARE = 0.2
"""The share of a large count of frames that is bright-field."""
FRAMES_A_RING = 4
"""So that a bow tie is about as wide as it is deep."""
LEAST_CYCLE_FRAMES = 7
"""A cycle has the rings of at least so many dark-field frames. The first is then narrow enough for
one set to show the slow phase, which light from steeper LEDs in the same frames would hide."""
SAME_RING = 0.05
"""LEDs whose angles differ by less than this many apertures are never split between rings."""
SCATTERED = 0.1
"""The most light that a dense specimen sends into the pupil from an LED at its very edge."""


class RingShape(NamedTuple):
    """The free sizes of a design, for any LED layout. A model may have learned its own."""

    bright_spacing: float = 0.3
    dark_spacing: float = 0.3
    """Lit LEDs lie apart by so many apertures. Nearer ones add little and cost time."""
    widening: float = 0.22
    """Or by this share of their angle, if that is more."""
    reach: float = 2.6
    reach_per_frame: float = 0.9
    """In apertures: n dark-field frames cannot untangle LEDs beyond this offset and slope by √n."""
    falloff: float = 2.0
    """An LED's share of the frames falls as this power of its angle, as does its added detail."""
    disc_share: float = 0.5
    """Of the bright-field LEDs, in each half disc."""


USUAL_SHAPE = RingShape()


def directions(setup: FpmSetup) -> Array:
    """Each LED in use as the complex number x + iy, in apertures."""
    na = illumination_na(setup.leds) / setup.optics.numerical_aperture
    return np.asarray(na[:, 0] + 1j * na[:, 1])


def check_count(setup: FpmSetup, count: int) -> None:
    """Refuse a count of frames that no design can serve."""
    if not LEAST_COUNT <= count <= setup.leds.count:
        raise InputError(
            f"count = {count} is not possible. Give from {LEAST_COUNT} frames to one for each of "
            f"the {setup.leds.count} LEDs."
        )


def _thinned(spots: Array, leds: Array, least: int, spacing: float, widening: float) -> Array:
    """Of ``leds`` in order of angle, those that keep their spacing, or all if those are too few."""
    kept = list(leds[-1:])
    for led in leds[-2::-1]:  # From the outside in, because the outermost set the resolution.
        if abs(spots[kept] - spots[led]).min() >= max(spacing, widening * abs(spots[led])):
            kept.append(led)
    return np.array(kept[::-1], int) if len(kept) >= least else leds


def _sectors(spots: Array, leds: Array, frames: int, period: float, turn: float) -> list[Array]:
    """The LEDs by direction, in equal groups. A period of π makes bow ties of equal angle."""
    angles = (np.angle(spots[leds]) + period / frames * (0.5 - turn) + 1e-3) % period
    groups = [leds[angles // (period / frames) == sector] for sector in range(frames)]
    if period == pi and all(map(len, groups)):
        return groups
    return np.array_split(leds[np.argsort(angles.round(6), kind="stable")], frames)


def _bright_groups(
    spots: Array, leds: Array, frames: int, turn: float, shape: RingShape
) -> list[Array]:
    """Half discs of equally many LEDs or, for many frames, sectors."""
    leds = _thinned(spots, leds, 2 * frames, shape.bright_spacing, shape.widening)
    if frames > HALF_DISCS + 1 or len(leds) < 2 * frames:
        return _sectors(spots, leds, frames, 2 * pi, turn) if frames else []
    angles = np.exp(-1j * (2 * pi * (np.arange(frames) + turn) / max(frames, HALF_DISCS) + 0.2))
    lit = max(1, int(shape.disc_share * len(leds)))
    return [leds[np.argsort(-(spots[leds] * back).real)[:lit]] for back in angles]


def _dark_rings(
    spots: Array, leds: Array, frames: int, shape: RingShape
) -> list[tuple[Array, int]]:
    """Rings of equal priority from the inside out, each with its number of frames."""
    near = int((abs(spots[leds]) < shape.reach + shape.reach_per_frame * frames**0.5).sum())
    leds = _thinned(
        spots, leds[: max(near, frames)], 4 * frames, shape.dark_spacing, shape.widening
    )
    rings, left = [], frames
    for share in map(len, np.array_split(range(frames), ceil(frames / FRAMES_A_RING))):
        priorities = np.cumsum(abs(spots[leds]).clip(min=1) ** -shape.falloff)
        taken = np.searchsorted(priorities, priorities[-1] * share / left - 1e-9) + 1
        taken = (abs(spots[leds]) < abs(spots[leds[taken - 1]]) + SAME_RING).sum()
        taken = np.clip(taken, share, len(leds) - (left - share))
        rings.append((leds[:taken], share))
        leds, left = leds[taken:], left - share
    return rings


def _dark_groups(
    spots: Array, leds: Array, frames: int, turn: float | None, shape: RingShape
) -> list[Array]:
    """The rings, cut into bow ties. One set of a cycle lights every other one, if LEDs suffice."""
    if not frames:
        return []
    in_all = max(2 * frames, LEAST_CYCLE_FRAMES)
    if turn is not None and len(leds) >= in_all:
        shares = map(len, np.split(np.arange(frames), range(2, frames, 2)))
        pairs = zip(_dark_rings(spots, leds, in_all, shape), shares, strict=False)
        cuts = [_sectors(spots, ring, 2 * share, pi, 2 * turn)[::2] for (ring, _), share in pairs]
        if all(map(len, groups := list(chain(*cuts)))):
            return groups
    rings = _dark_rings(spots, leds, frames, shape)
    return list(chain(*(_sectors(spots, ring, share, pi, turn or 0) for ring, share in rings)))


def ring_patterns(
    setup: FpmSetup, count: int, turn: float | None = None, shape: RingShape = USUAL_SHAPE
) -> Array:
    """Patterns (frames, leds), bright-field first and then outwards. A cycle's have a ``turn``."""
    check_count(setup, count)
    spots = directions(setup)
    order = np.lexsort(((np.angle(spots) + 1e-3) % pi, abs(spots).round(2)))
    radii = abs(spots[order])
    bright, dark = order[radii < EDGE_BAND[0]], order[radii > EDGE_BAND[1]]
    if len(bright) + len(dark) < count or not len(bright):
        bright, dark = order[radii < 1], order[radii >= 1]
    wanted = max(HALF_DISCS, round(BRIGHT_SHARE * count), count - len(dark))
    frames = min(wanted, len(bright))
    if turn is None and count - frames <= FRAMES_A_RING:
        turn = 0
    groups = _bright_groups(spots, bright, frames, turn or 0, shape)
    groups += _dark_groups(spots, dark, count - frames, turn, shape)
    patterns = np.zeros((count, len(spots)))
    for row, group in zip(patterns, groups, strict=True):
        row[group] = 1
    patterns = _with_edge_leds(spots, patterns, frames, turn or 0)
    return patterns if turn is None else _one_sided(spots, patterns, frames)


def _one_sided(spots: Array, patterns: Array, bright_frames: int) -> Array:
    """Light dark-field LEDs near the edge only beside those on it.

    Light from the far side would hide which way a cell slopes, which few frames cannot spare.
    """
    dark = patterns[bright_frames:]
    facings = np.sign(dark * (abs(spots) < EDGE_BAND[1])) @ spots
    near = np.flatnonzero((abs(spots) > EDGE_BAND[1]) & (abs(spots) < NEAR_EDGE))
    if not (abs(facings) > 0.5).any():
        return patterns
    apart = np.where(abs(facings[:, None]) > 0.5, abs(np.angle(facings[:, None] / spots[near])), pi)
    changed = dark.copy()
    changed[:, near] = (apart == apart.min(axis=0)) & (apart < pi / 4)
    return np.vstack([patterns[:bright_frames], changed]) if changed.any(axis=1).all() else patterns


def _with_edge_leds(spots: Array, patterns: Array, bright_frames: int, turn: float) -> Array:
    """Add the LEDs nearest the aperture's edge, through which the slow phase comes.

    Those inside join the bright-field frames that face their way. Those outside get one of the
    innermost dark-field frames each, where no direct light drowns them.
    """
    distances = abs(abs(spots) - 1)
    edge = np.flatnonzero(distances < min(distances.min() + EDGE_RING, EDGE_REACH))
    edge = edge[np.argsort((np.angle(spots[edge]) + 1e-3) % (2 * pi))]
    edge = edge[
        np.unique(np.linspace(0, len(edge), min(len(edge), MOST_EDGE_LEDS), False).astype(int))
    ]
    dark_frames = np.arange(bright_frames, len(patterns))[:FRAMES_A_RING]
    edge = np.roll(edge, -round(turn * len(edge) / max(len(dark_frames), 1)))
    facings = patterns[:bright_frames] @ spots
    for number, led in enumerate(edge):
        if abs(spots[led]) >= 1 and len(dark_frames):
            others = patterns[dark_frames].sum(axis=1) > patterns[dark_frames, led]
            patterns[dark_frames[others], led] = 0
            frame = dark_frames[number * len(dark_frames) // len(edge)]
            patterns[frame, led] = EDGE_WEIGHT if abs(spots[led]) < EDGE_BAND[1] else 1
        elif bright_frames and not patterns[:, led].any():
            alike = (spots[led] * facings.conj()).real
            half_discs = bright_frames <= HALF_DISCS + 1 and (alike > 0).any()
            patterns[np.flatnonzero(alike > 0) if half_discs else alike.argmax(), led] = 1
    return patterns


def weighted(setup: FpmSetup, patterns: Array) -> Array:
    """The patterns, dimmed so that no frame is brighter than one LED with no specimen.

    The LEDs of a dark-field frame are evened out too, so that the nearest do not hide the rest.
    """
    spots = directions(setup)
    weights = patterns * abs(spots).clip(min=1) ** 2
    weights /= weights.max(axis=1, keepdims=True)
    light = weights @ np.where(abs(spots) < 1, 1, SCATTERED / abs(spots).clip(min=1) ** 4)
    return np.asarray(np.floor(1e4 * weights / light.clip(min=1)[:, None]) / 1e4)
