"""How wide the LEDs are, which shows in the frames that the aperture's edge cuts."""

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.calibration.trials import Trial, probe
from codedlight.fpm.physics.leds import pattern_weights, radial_na, source_widths_na
from codedlight.fpm.setup import FpmSetup

WIDTHS = (0.04, 0.08, 0.14, 0.24)
"""In apertures. Each is tried in turn, for as long as it beats the one before."""
REACH = 0.06
"""In apertures. A width matters to LEDs whose rim comes this near to the edge."""


def cut_frames(setup: FpmSetup, width: float = WIDTHS[1]) -> Array:
    """True for frames with an LED that the edge would cut, were it so many apertures wide."""
    from_edge = abs(radial_na(setup.leds) / setup.optics.numerical_aperture - 1)
    return np.asarray(pattern_weights(setup) @ (from_edge < width / 2 + REACH) > 0)


def with_width(data: CalibrationData, best: Trial) -> Trial:
    """``best``, which is a ``probe``, with the LEDs' width if it is not stated and that helps."""
    setup = best.setup
    if setup.leds.size_mm is not None:
        return best
    aperture = setup.optics.numerical_aperture
    nearest = abs(radial_na(setup.leds) - aperture).argmin()
    per_mm = source_widths_na(setup.leds.replace(size_mm=1))[nearest]
    for width in WIDTHS:
        cut = cut_frames(setup, width)
        size_mm = float(f"{width * aperture / per_mm:.2g}")
        if np.count_nonzero(cut) < 3:
            break
        wider = probe(data, setup.replace(leds=setup.leds.replace(size_mm=size_mm)))
        if wider.prediction.beats(best.prediction, cut) and not best.beats(wider):
            best = wider
        elif width > WIDTHS[0]:  # The narrowest may be too like a point to tell.
            break
    return best
