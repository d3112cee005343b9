"""Other sources than the stated one: reordered, turned, or not made of points."""

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm.dpc.transfer import source_points
from codedlight.fpm.physics.leds import (
    illumination_na,
    led_positions_mm,
    neighbour_distances,
    pattern_weights,
)
from codedlight.fpm.setup import FpmSetup, Patterns

WIDTHS = (0.5, 1.1, 0.0)
"""Of an LED, in units of their spacing: a usual one, one that fills its cell, and a point."""
WIDEST_MM = 50
AT_THE_EDGE = 0.02
"""Light within this share of the aperture from its edge shows phase as slow as most cells have."""
SAME_RADIUS = 0.05
"""In units of the aperture. A ring and its sampling differ less in their mean radius."""
OFF_THE_LINE = 0.25
"""LEDs within this share of their spacing from a half's edge may be on or off."""


def as_table(setup: FpmSetup) -> FpmSetup:
    """The setup with patterns that stay with their real LEDs, wherever those are moved."""
    if setup.leds.virtual or setup.patterns is None or setup.patterns.array is not None:
        return setup
    return setup.replace(patterns=Patterns(array=pattern_weights(setup)))


def reordered(setup: FpmSetup, order: Array) -> FpmSetup:
    """Frame f is lit by the stated pattern ``order[f]``. Exposures and darks stay with frames."""
    assert setup.patterns is not None
    return setup.replace(patterns=setup.patterns.select(order.tolist()))


def turned(setup: FpmSetup, angle_deg: float) -> FpmSetup:
    """The whole source turned about the axis, from +x towards +y."""
    leds, patterns = setup.leds, setup.patterns
    if leds.virtual and patterns is not None:
        angles = (np.array(patterns.angles_deg) + angle_deg).round(6) % 360
        return setup.replace(patterns=patterns.replace(angles_deg=angles.tolist()))
    cosine, sine = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    rotation = np.array([[cosine, sine], [-sine, cosine]])
    return as_table(setup).replace(
        leds=leds.replace(
            rotation_deg=leds.rotation_deg + angle_deg,
            offset_mm=(leds.offset_mm @ rotation).tolist(),
            corrections_na=[(row @ rotation).tolist() for row in leds.corrections_na],
        )
    )


def directions_deg(setup: FpmSetup) -> Array:
    """(frames,): the direction of each pattern's centroid."""
    if setup.leds.virtual and setup.patterns is not None:
        return np.asarray(np.array(setup.patterns.angles_deg) % 360)
    centroids = pattern_weights(setup) @ illumination_na(setup.leds) @ [1, 1j]
    return np.asarray(np.degrees(np.angle(centroids)).round(1) % 360)


def same_source(first: FpmSetup, second: FpmSetup) -> bool:
    """Whether two setups have as many patterns and as wide a source, in whatever order."""
    radii = []
    for setup in (first, second):
        spots, weights = source_points(setup)
        radii.append(np.average(abs(spots), weights=weights.sum(axis=0)))
    return first.frame_count == second.frame_count and bool(np.ptp(radii) < SAME_RADIUS)


def _sampled_ring(setup: FpmSetup, spacing: float) -> FpmSetup | None:
    """The continuous half rings of which a table of directions may be only a sampling."""
    weights, aperture = pattern_weights(setup), setup.optics.numerical_aperture
    used, angles = weights.any(axis=0), directions_deg(setup)
    spots, weights = (illumination_na(setup.leds) @ [1, 1j])[used], weights[:, used]
    along = (spots * np.exp(-1j * np.radians(angles))[:, None]).real
    clear = abs(along) > OFF_THE_LINE * spacing
    if not np.allclose((weights / weights.max(axis=1, keepdims=True))[clear], along[clear] > 0):
        return None
    inner, outer = float(abs(spots).min()), float(abs(spots).max())
    if inner >= min(outer, aperture):
        return None
    patterns = Patterns(
        family="half-discs",
        angles_deg=tuple(angles.tolist()),
        inner_na=round(inner, 4) * (inner > spacing),
        outer_na=None if abs(outer - aperture) < spacing / 2 else round(outer, 4),
    )
    return setup.replace(leds=None, patterns=patterns)


def likely_sources(setup: FpmSetup) -> list[FpmSetup]:
    """What a table of LEDs may stand for, the likeliest first.

    Points leave steps in the transfer functions, which a real source does not have. Bare
    directions that fill half rings may also be only a sampling of them.
    """
    leds = setup.leds
    if leds.size_mm is not None or leds.count < 2:
        return [setup]
    spacing = float(np.median(neighbour_distances(illumination_na(leds))))
    spacing_mm = spacing * float(np.median(np.linalg.norm(led_positions_mm(leds), axis=1)))
    sizes = [min(round(width * spacing_mm, 3), WIDEST_MM) for width in WIDTHS]
    found = [setup.replace(leds=leds.replace(size_mm=size)) for size in sizes]
    ring = None if leds.na is None or leds.brightness else _sampled_ring(setup, spacing)
    return found if ring is None else [*found, ring]


def gap(setup: FpmSetup) -> float:
    """From the aperture's edge to the nearest light, in units of its radius."""
    return float(abs(abs(source_points(setup)[0]) - 1).min())


def slowest_period_um(setup: FpmSetup) -> float | None:
    """The longest period of the phase that the frames show, or None if they show all."""
    period_um = setup.optics.wavelength_nm[0] / 1000 / setup.optics.numerical_aperture
    return period_um / gap(setup) if gap(setup) > AT_THE_EDGE else None
