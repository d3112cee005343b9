"""Where the LEDs are, and from which direction each one lights a point of the specimen.

    NA = (R − c r) / |R − c r|,   of which the x and y parts are kept

R is the LED's position and r the point's, both from the specimen's centre, in millimetres. c is
the setup's ``wavefront_curvature``: 1 for bare LEDs and 0 for collimated light. A glass slide
lowers the LEDs' apparent height by Snell's law, and calibration's ``corrections_na`` are added
last. NA / λ is the k_m of ``physics.forward``.

x runs along the image's columns, y along its rows, and z from the specimen to the array.
"""

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.fpm.setup import FpmSetup, Leds, Patterns
from codedlight.fpm.setup.half_discs import virtual_leds
from codedlight.fpm.setup.lighting import ASSUMED_DISTANCE_MM

ON_THE_LINE_NA = 1e-9
"""An LED this near the edge of a half disc lies on it, but for rounding."""


def _grid_cells(rows: int, columns: int, order: str) -> Array:
    """The (column, row) of each LED in firing order."""
    row, column = np.divmod(np.arange(rows * columns), columns)
    if order == "snake":
        column = np.where(row % 2, columns - 1 - column, column)
    cells = np.column_stack([column, row])
    if order == "spiral":
        x, y = (cells - [(columns - 1) // 2, (rows - 1) // 2]).T
        ring = np.maximum(abs(x), abs(y))
        sides = [(x == ring) & (y > -ring), y == ring, x == -ring]
        along = np.select(sides, [y, 2 * ring - x, 4 * ring - y], 6 * ring + x)
        cells = cells[np.lexsort((along, ring))]
    return cells


def _as_built_mm(leds: Leds) -> Array:
    """(leds, xyz) before the array is mirrored, turned or shifted."""
    distance = leds.distance_mm or ASSUMED_DISTANCE_MM
    if leds.layout == "grid" and leds.shape and leds.pitch_mm:
        middle = (np.array(leds.shape[::-1]) - 1) / 2
        table = (_grid_cells(*leds.shape, leds.order) - middle) * leds.pitch_mm
    elif leds.layout == "rings" and leds.counts and leds.radii_mm:
        rings = zip(leds.counts, leds.radii_mm, strict=True)
        spots = np.concatenate([r * np.exp(2j * np.pi * np.arange(n) / n) for n, r in rings])
        table = np.column_stack([spots.real, spots.imag])
    elif leds.na is not None:
        cosines = (
            1 if leds.dome or leds.virtual else np.sqrt(1 - (leds.na**2).sum(axis=1, keepdims=True))
        )
        table = leds.na * distance / cosines
    else:
        table = np.asarray(leds.positions_mm, float)
    if table.shape[1] == 3:
        return np.column_stack([table[:, :2], abs(table[:, 2])])
    heights = np.full(len(table), float(distance))
    if leds.dome:
        heights = np.sqrt(np.maximum(distance**2 - (table**2).sum(axis=1), 0))
    return np.column_stack([table, heights])


def led_positions_mm(leds: Leds) -> Array:
    """The LEDs in use, (leds, xyz), seen from the specimen's centre."""
    x, y, z = _as_built_mm(leds).T
    spots = ((-x if leds.mirror_x else x) + 1j * y) * np.exp(1j * np.radians(leds.rotation_deg))
    spots += complex(*leds.offset_mm)
    positions = np.column_stack([spots.real, spots.imag, z])
    return positions if leds.use is None else positions[list(leds.use)]


def illumination_na(leds: Leds, point_mm: tuple[float, float] = (0.0, 0.0)) -> Array:
    """The direction of each LED in use, (leds, xy), as the specimen sees it at ``point_mm`` (x, y).

    Points off the axis see the array shifted, which moves the bright-field edge across the frame.
    """
    if leds.virtual:  # A condenser's light, which in oil may be steeper than any ray in air.
        return np.array(leds.na)[leds.numbers]
    curvature = 1.0 if leds.wavefront_curvature is None else leds.wavefront_curvature
    rays = led_positions_mm(leds) - np.array([*point_mm, 0.0]) * curvature
    sideways, height = rays[:, :2], rays[:, 2:]
    off_axis = np.linalg.norm(sideways, axis=1, keepdims=True)
    slide_mm = leds.slide_mm if leds.na is None else 0.0
    apparent = height
    for _ in range(8 if slide_mm else 0):  # A fixed-point iteration.
        # Glass bends each ray towards the axis, so the slide acts like a thinner layer of air.
        sine = off_axis / np.hypot(off_axis, apparent)
        thinning = np.sqrt((1 - sine**2) / (leds.slide_index**2 - sine**2))
        apparent = height - slide_mm * (1 - thinning)
    correction = np.array(leds.corrections_na[0]) if leds.corrections_na else 0
    return np.asarray(sideways / np.hypot(off_axis, apparent) + correction)


def radial_na(leds: Leds) -> Array:
    """(leds,): the sine of each LED's angle to the axis, at the frame's centre."""
    return np.asarray(np.hypot(*illumination_na(leds).T))


def source_widths_na(leds: Leds) -> Array:
    """(leds,): the range of sines that each LED's width spans, towards and away from the axis."""
    positions = led_positions_mm(leds)
    distances = np.linalg.norm(positions, axis=1)
    cosines = positions[:, 2] / distances
    return np.asarray((leds.size_mm or 0) / distances * cosines ** (1 if leds.dome else 2))


def neighbour_distances(points: Array) -> Array:
    """How far each of (count, 2) points is from its nearest neighbour. Infinite for one alone."""
    spots = points @ [1, 1j]
    return np.array([np.partition(np.r_[abs(spots - spot), np.inf], 1)[1] for spot in spots])


def array_distance_mm(leds: Leds) -> float:
    """The median height of the LEDs over the specimen."""
    return float(np.median(led_positions_mm(leds)[:, 2]))


def led_brightness(leds: Leds) -> Array:
    """(leds,): the relative brightness of each LED in use, in the first colour."""
    return np.array(leds.brightness[0]) if leds.brightness else np.ones(leds.count)


def wavefront_rad_per_um2(setup: FpmSetup) -> float:
    """The illumination's phase at 1 µm from a tile's centre, if the LEDs are bare points."""
    distance_um = 1000 * float(np.median(np.linalg.norm(led_positions_mm(setup.leds), axis=1)))
    return np.pi / (setup.optics.wavelength_nm[0] / 1000 * distance_um)


def pattern_weights(setup: FpmSetup) -> Array:
    """How brightly each LED in use is driven in each frame, (frames, leds)."""
    if setup.patterns is None:
        return np.eye(setup.leds.count)
    if setup.cycle > 1:
        raise ValueError("each set has weights of its own: take setup.of_set or setup.whole_cycle")
    if setup.patterns.array is None:
        return _half_discs(setup.patterns, setup.leds, setup.optics.numerical_aperture)
    weights = np.asarray(setup.patterns.array, float)
    if weights.shape[1] != setup.leds.count:
        weights = weights[:, list(setup.leds.use or ())]
    return weights


def _half_discs(patterns: Patterns, leds: Leds, aperture: float) -> Array:
    """A real LED is on or off, and off on the dividing line. Virtual ones sum to 1 in a frame."""
    na, (inner_na, outer_na) = illumination_na(leds), patterns.ring_na(aperture)
    angles = np.radians(patterns.angles_deg or ())
    along = np.column_stack([np.cos(angles), np.sin(angles)]) @ na.T
    if leds.virtual:
        return np.asarray((1 + np.sign(along)) / 2 * virtual_leds(inner_na, outer_na, aperture)[1])
    in_ring = abs(np.hypot(*na.T) - (inner_na + outer_na) / 2) - (outer_na - inner_na) / 2
    lit = (along > ON_THE_LINE_NA) & (in_ring < ON_THE_LINE_NA)
    if not lit.any(axis=1).all():
        raise InputError(
            f"one of the half discs, from NA {inner_na:g} to {outer_na:g}, holds none of the LEDs. "
            "Check [leds], or leave it out for a continuous source."
        )
    return np.asarray(lit, float)


def bright_field_weights(setup: FpmSetup) -> Array:
    """(frames,): each frame's weight of LEDs within the objective's aperture."""
    inside = radial_na(setup.leds) < setup.optics.numerical_aperture
    return np.asarray(pattern_weights(setup) @ inside)


def axial_frame(setup: FpmSetup) -> int:
    """The frame whose LEDs lie nearest the axis, on average."""
    weights = pattern_weights(setup)
    return int((weights @ radial_na(setup.leds) / weights.sum(axis=1)).argmin())


def exposures(setup: FpmSetup) -> Array:
    """Each frame's exposure time as a share of the shortest."""
    times = np.array(setup.frames.exposures_ms or [1.0])
    times = times[setup.stored_frames(len(times))] if len(times) > 1 else times
    return np.broadcast_to(times / times.min(), setup.frame_count)
