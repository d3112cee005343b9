"""Broad shading that differs from LED to LED: vignetting, and dust far out of focus."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

STOP_SWEEP, STOP_SOFTNESS = 0.5, 0.15
"""In apertures: how far a second stop moves from the frame's centre to its side, and its blur."""
STOP_REACH = 1.3
"""In apertures. The light of LEDs beyond this fills the pupil evenly, so no side of it dims."""
SPECKS = 300
"""Over all the glass whose shadows can fall on the frame. About ten show in each frame."""
SPECK_WIDTHS = (0.03, 0.12)
"""The range of a shadow's standard deviation, in half frames."""
PARALLAX = 4.0
"""Half frames that a shadow moves as the LED goes from the axis to the aperture's edge."""


@dataclass(frozen=True)
class Shading:
    vignetting: float = 0.0
    """The share of the light that is lost where a stop outside the pupil's plane cuts deepest."""
    dust: float = 0.0
    """The share that is lost in the middle of the darkest speck's shadow."""
    seed: int = 0

    def __call__(self, led_apertures, shape):
        """The share (y, x) of an LED's light that arrives. Its direction is in units of the NA."""
        y, x = ((np.arange(side) - (side - 1) / 2) / (max(shape) / 2) for side in shape)
        return self._past_the_stop(led_apertures, y, x) * self._past_dust(led_apertures, y, x)

    def _past_the_stop(self, led, y, x):
        radius = np.hypot(*led)
        depth = self.vignetting * np.clip((STOP_REACH - radius) / (STOP_REACH - 1), 0, 1)
        if not depth:
            return 1.0
        off_centre = np.hypot(led[0] - STOP_SWEEP * x, led[1] - STOP_SWEEP * y[:, None])
        return 1 - depth * expit((off_centre - 1) / STOP_SOFTNESS)

    def _past_dust(self, led, y, x):
        if not self.dust:
            return 1.0
        random, span = np.random.default_rng(self.seed), PARALLAX + 1
        places = random.uniform(-span, span, (SPECKS, 2)) - PARALLAX * led
        places = (places + span) % (2 * span) - span
        widths = random.uniform(*SPECK_WIDTHS, SPECKS)
        columns = np.exp(-0.5 * ((x[:, None] - places[:, 0]) / widths) ** 2)
        rows = np.exp(-0.5 * ((y[:, None] - places[:, 1]) / widths) ** 2)
        return 1 - (rows * random.uniform(0, self.dust, SPECKS)) @ columns.T
