"""How wide the LEDs are, which shows in the frames that the aperture's edge cuts."""

from dataclasses import replace

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.knife_edge import with_expected_stray
from codedlight.fpm.physics.leds import pattern_weights, radial_na, source_widths_na
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.setup.lighting import WIDEST_LED_MM
from codedlight.fpm.solvers.tile import Tile

FIRST_WIDTH = 0.07
"""In apertures. A fit starts from LEDs this wide, since a point's width has no gradient."""
WIDTHS = np.geomspace(0.018, 0.26, 15)
"""In apertures. Those that are tried, beside a point."""
ALIKE = 0.04
"""Of widths whose residuals differ by less than this share, the narrowest is taken."""
REACH = 0.1
"""In apertures. The width, and the light's curvature, matter to LEDs this near to the edge."""


def cut_frames(setup: FpmSetup) -> Array:
    """True for frames with an LED that the edge may cut."""
    from_edge = abs(radial_na(setup.leds) / setup.optics.numerical_aperture - 1)
    return np.asarray(pattern_weights(setup) @ (from_edge < REACH) > 0)


def _na_per_mm(setup: FpmSetup) -> float:
    """Of the width of the LED that is nearest to the edge."""
    nearest = abs(radial_na(setup.leds) - setup.optics.numerical_aperture).argmin()
    return float(source_widths_na(setup.leds.replace(size_mm=1))[nearest])


def width_of(setup: FpmSetup) -> float:
    """In apertures, and 0 if none is stated."""
    return (setup.leds.size_mm or 0) * _na_per_mm(setup) / setup.optics.numerical_aperture


def with_first_width(setup: FpmSetup) -> FpmSetup:
    """The setup from which a fit can find a width that was not stated, if any frame shows it."""
    return with_width(setup, FIRST_WIDTH) if cut_frames(setup).any() else setup


def with_width(setup: FpmSetup, apertures: float) -> FpmSetup:
    """With LEDs so many apertures wide, or with no stated width for 0."""
    size_mm = min(apertures * setup.optics.numerical_aperture / _na_per_mm(setup), WIDEST_LED_MM)
    return setup.replace(leds=setup.leds.replace(size_mm=float(f"{size_mm:.2g}") or None))


def best_width(
    tile: Tile, estimate: Estimate, setup: FpmSetup, stated: bool
) -> tuple[float, FpmSetup]:
    """The least mean residual of the cut frames, and ``setup`` with the width that leaves it.

    ``setup`` is that of ``estimate``. Its specimen stays fixed, and there is no stray field to
    take up the direct light, whose level and sweep across the tile tell the width best.
    """
    frames = np.flatnonzero(cut_frames(setup) & tile.usable)
    if not len(frames):
        return np.nan, setup if stated else with_width(setup, 0)
    measured, estimate = tile.measured(frames), replace(estimate, widening=1.0)

    def residual(rival: FpmSetup) -> float:
        lit = tile.grid.setup.replace(leds=rival.leds)
        own = replace(tile, grid=replace(tile.grid, setup=lit))
        predicted = own.predicted(with_expected_stray(own.grid, estimate, frames), frames)
        return float((predicted - measured)[measured >= 0].abs().mean())

    rivals = [setup] if stated else [with_width(setup, width) for width in (0, *WIDTHS)]
    residuals = np.array([residual(rival) for rival in rivals])
    best = int(np.argmax(residuals <= residuals.min() * (1 + ALIKE)))
    return float(residuals[best]), rivals[best]
