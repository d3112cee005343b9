"""Whether a setup's LEDs can show slow phase, which takes some near the aperture's edge."""

from typing import NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm.physics.leds import (
    array_distance_mm,
    pattern_weights,
    radial_na,
    source_widths_na,
)
from codedlight.fpm.setup import FpmSetup

NEAR_EDGE, BEST_EDGE = 0.09, 0.98
"""In apertures: LEDs this near the edge show a cell's thickness, and best from just inside it."""
WELL_SEEN = (2, 4)
"""The band that the frames show well, in multiples of the lowest frequency that they show."""


class SlowPhaseReach(NamedTuple):
    text: str
    period_um: float = np.inf
    """The longest period of the phase that the lit LEDs show."""

    @property
    def measured(self) -> bool:
        return self.period_um == np.inf


def describe_slow_phase(setup: FpmSetup) -> SlowPhaseReach | None:
    """None for a continuous source, and for a lone LED on the axis. Of a cycle, the worst."""
    if setup.cycle > 1:
        reaches = filter(None, map(describe_slow_phase, setup.sets))
        return min(reaches, key=lambda reach: reach.period_um, default=None)
    leds, aperture = setup.leds, setup.optics.numerical_aperture
    angles, lit = radial_na(leds), pattern_weights(setup).any(axis=0)
    if leds.virtual or not angles.any():
        return None
    gaps = (abs(angles - aperture) - source_widths_na(leds) / 2).clip(min=0)
    if gaps[lit].min() < NEAR_EDGE * aperture:
        nearest = angles[lit][gaps[lit].argmin()] / aperture
        return SlowPhaseReach(f"measured, by LEDs at {nearest:.2f} of the aperture")
    period_um = min(setup.optics.wavelength_nm) / 1000 / gaps[lit].min()
    if gaps.min() < NEAR_EDGE * aperture:
        remedy = "Light the LEDs that are there, as `codedlight design` does."
    elif leds.dome or aperture >= 1:
        remedy = f"Add LEDs at an NA of {BEST_EDGE * aperture:.3f}."
    else:
        factors = np.tan(np.arcsin(angles[angles > 0])) / np.tan(np.arcsin(BEST_EDGE * aperture))
        distance_mm = array_distance_mm(leds) * factors[abs(np.log(factors)).argmin()]
        remedy = f"An array distance of {distance_mm:.1f} mm would put some there."
    text = (
        f"no LED is near the aperture's edge, so phase that varies over more than {period_um:.0f} "
        f"µm, such as a wide cell's thickness, comes out too flat or is lost. {remedy}"
    )
    return SlowPhaseReach(text, float(period_um))


def unseen_and_seen_rad(image: Array, slow_phase: Array, period_px: float) -> tuple[float, float]:
    """The RMS of an image's phase at periods over ``period_px``, and in the band ``WELL_SEEN``.

    The first is the prior's guess. Where it dwarfs the second, the specimen is smooth and wide,
    and as much again may be missing. ``slow_phase`` tells the image's whole turns.
    """
    from scipy import fft  # `check` needs this module, and would wait for SciPy.

    rest = image * np.exp(-1j * slow_phase.astype(np.float32))
    phase = slow_phase + np.angle(rest * rest.mean().conj())
    power = fft.dctn(phase - phase.mean(), norm="ortho") ** 2 / phase.size
    y, x = (np.arange(side) * period_px / (2 * side) for side in phase.shape)
    frequency = np.hypot(y[:, None], x)
    seen = (frequency > WELL_SEEN[0]) & (frequency <= WELL_SEEN[1])
    return float(power[frequency <= 1].sum() ** 0.5), float(power[seen].sum() ** 0.5)
