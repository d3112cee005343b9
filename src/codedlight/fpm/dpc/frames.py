"""A capture's frames as the solver takes them: one colour of one image, corrected, and all lit."""

from dataclasses import dataclass

import numpy as np

from codedlight.core.arrays import Array, Sliceable
from codedlight.fpm.diagnostics.blank import why_blank
from codedlight.fpm.diagnostics.verdict import Blank
from codedlight.fpm.physics.camera import correct_frames
from codedlight.fpm.physics.leds import bright_field_weights, exposures
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.setup import FpmSetup

GLANCE_PX, GLANCE_STEP = 256, 4
"""Most frames show in a square of this side, or in pixels so far apart, that they hold light."""
DEAD_SHARE = 0.05
"""A frame with less of the brightest's light, for its exposure and its LEDs, was not lit."""
MOST_SATURATED = 0.5
"""A frame with more of its pixels saturated holds too little contrast to use."""


@dataclass(frozen=True)
class LitFrames:
    """The frames that hold light, under one window."""

    intensities: Array
    """(lit, y, x), for the shortest exposure and for one LED."""
    lit: Array
    """Their numbers among the frames in use."""
    blank: Blank | None
    level: float
    """The mean of all the frames."""
    hot_pixels: int
    saturated_pixels: int

    @property
    def solvable(self) -> bool:
        return self.blank in (None, "featureless")


def cycles_of(setup: FpmSetup) -> Array:
    """(yx,): NA / λ in cycles a camera pixel, for a setup in one colour."""
    optics = setup.optics
    return np.full(2, optics.numerical_aperture * optics.pixel_um / optics.wavelength_nm[0] * 1000)


def middle_window(field: Window, side: int) -> Window:
    """At most ``side`` pixels each way."""
    height, width = np.minimum(field.shape, side).tolist()
    top, left = field.top + (field.height - height) // 2, field.left + (field.width - width) // 2
    return Window(top, left, height, width)


def read_frames(
    setup: FpmSetup, data: Sliceable, index: tuple[int, ...], channel: int, window: Window
) -> LitFrames:
    """Those of the image at ``index``. ``setup`` describes the frames in use, which come first.

    A frame that repeats an earlier one exactly is an old image from the camera, and is left out.
    """
    scan = (*index, channel) if setup.colour_scans > 1 else index
    saved = np.asarray(data[(*scan, slice(setup.frame_count), window.rows, window.columns)])
    corrected, glance = (
        correct_frames(setup, saved, window, channel),
        middle_window(window, GLANCE_PX),
    )
    blank = why_blank(setup, saved[:, *glance.inside(window)], glance, channel)
    blank = blank and why_blank(setup, saved, window, channel)
    intensities = corrected.intensity.numpy()
    intensities /= (exposures(setup) * bright_field_weights(setup)).clip(min=1e-9)[:, None, None]
    means = intensities.mean(axis=(1, 2), dtype=float)
    usable = means > DEAD_SHARE * max(means.max(), 0)
    for number, frame in enumerate(saved):
        repeats = any(np.array_equal(frame, earlier) for earlier in saved[:number])
        below_dark = -np.minimum(intensities[number, ::GLANCE_STEP, ::GLANCE_STEP], 0).mean()
        usable[number] &= not repeats and means[number] > below_dark
    if corrected.saturated_pixels and corrected.ignored is not None:
        ignored = corrected.ignored.numpy().mean(axis=(1, 2))
        missing = (ignored.sum() - corrected.saturated_pixels / saved[0].size) / len(saved)
        usable &= ignored - missing < MOST_SATURATED * (1 - missing)
    if blank in (None, "featureless") and usable.sum() < 2:
        blank = "unusable"
    counts = corrected.hot_pixels, corrected.saturated_pixels
    lit = intensities if usable.all() else intensities[usable]
    return LitFrames(lit, np.flatnonzero(usable), blank, max(float(means.mean()), 0), *counts)
