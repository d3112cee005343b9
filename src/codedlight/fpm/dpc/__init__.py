"""Differential phase contrast (DPC): absorption and phase from a few broad bright-field frames.

``transfer`` has the linear model, ``contrast`` brings the frames into its form, and ``spectra`` and
``inversion`` solve it. ``solver`` joins them with ``shading`` and ``background``, which level the
phase. ``order`` and ``instrument`` test the setup against the frames, and ``verdict`` the image.
"""

import numpy as np

from codedlight.core.settings import Settings
from codedlight.fpm.physics.leds import bright_field_weights, illumination_na, pattern_weights
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.setup.lighting import MOST_HALF_DISCS

LEAST_LEDS = 3
"""A frame with fewer is lit too coherently to be called broad."""
RIM = 1.25
"""LEDs up to this many apertures off the axis add little that the objective does not resolve."""
ONE_SIDED = 0.55
"""A pattern's centroid over its mean radius. A half has 0.64, and scattered LEDs far less."""


def suits(setup: FpmSetup) -> bool:
    """Whether these are frames for phase contrast, however they are stated.

    They are few, and each has several LEDs and direct light. Either no LED lies far outside the
    aperture, or every frame is lit from one side, as by the halves of a whole array.
    """
    if setup.patterns is None or setup.patterns.family is not None:
        return setup.patterns is not None
    if setup.cycle > 1:  # Only ptychography shares between time points.
        return False
    if not 2 <= setup.frame_count <= MOST_HALF_DISCS or not bright_field_weights(setup).all():
        return False
    weights, spots = pattern_weights(setup), illumination_na(setup.leds) @ [1, 1j]
    one_sided = abs(weights @ spots) > ONE_SIDED * (weights @ abs(spots))
    narrow = abs(spots[weights.any(axis=0)]).max() < RIM * setup.optics.numerical_aperture
    broad = np.count_nonzero(weights, axis=1).min() >= LEAST_LEDS
    return bool(broad and (one_sided.all() or (narrow and one_sided.any())))


def is_chosen(setup: FpmSetup, settings: Settings) -> bool:
    """Whether this package solves a capture: by default or by name, if its frames suit it."""
    wanted = settings.method in (None, "", "dpc") and settings.model is None
    return wanted and suits(setup.first(settings.count))
