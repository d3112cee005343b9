"""The finest detail that a frame's readings support, as a full period: a line and a gap.

    period = max(where the linear estimate keeps half a texture's contrast, √(π pixels / patterns))

The linear (Wiener) estimate passes S / (S + N) of the detail that the patterns measure, so it keeps
half where signal and noise are equal. It sharpens no edges, and is the same whatever made the
result. The second term counts: a disc of frequencies up to 1 / period holds π pixels / period²
unknowns, and each takes a pattern. Nor is a period finer than two pixels of a pattern.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import isotonic_regression

from codedlight.core.arrays import Array
from codedlight.singlepixel.physics.detector import detect
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import SinglePixelSetup

TEXTURE_CONTRAST = 0.05
"""Faint enough that the solver's response is linear, and well above its stopping error."""
LEAST_CONTRAST = 0.02
"""The texture is fainter on a fainter specimen, as the solver would otherwise adapt to it. An even
field counts as having this much contrast, so that its texture outlasts single precision."""


@dataclass(frozen=True)
class ContrastTransfer:
    """The fraction of a faint texture's contrast that reaches the image, ring by ring."""

    cycles_per_px: Array
    contrasts: Array

    @property
    def period_px(self) -> float | None:
        """The finest period that keeps half its contrast, or None if none does."""
        if not len(self.contrasts) or self.contrasts[0] < 0.5:
            return None
        if self.contrasts[-1] >= 0.5:
            return 2.0
        return float(1 / np.interp(-0.5, -self.contrasts, self.cycles_per_px))


@dataclass(frozen=True)
class Resolution:
    """What comes through from one frame's readings."""

    linear: ContrastTransfer
    own: ContrastTransfer
    """Of the method or model that made the result."""
    limit_px: float
    """The finest period that these patterns could give, with any amount of light."""
    shared_px: float | None = None
    """If neighbours informed the frame: where the Kalman smoother keeps half the contrast."""

    @property
    def period_px(self) -> float | None:
        """The finest period that the readings support, or None if they support no detail."""
        period_px = self.shared_px or self.linear.period_px
        return None if period_px is None else max(period_px, self.limit_px)


def pattern_limit_px(setup: SinglePixelSetup) -> float:
    """The finest period down to which the patterns are enough to measure every direction."""
    # However many phase steps a frequency has, they measure its cosine and its sine.
    unknowns = setup.pattern_count * 2 / (setup.patterns.steps or 2)
    return max(math.sqrt(math.pi * math.prod(setup.image.shape) / unknowns), 2.0 * setup.zoom)


def measure_transfer(
    setup: SinglePixelSetup, readings: Array, image: Array, solve: Callable[[Array], Array]
) -> ContrastTransfer:
    """Add faint random textures to the specimen's readings, and see how much of each returns.

    This tests the patterns, the optics, the noise and the solver together. Detail that a prior only
    guesses does not follow the texture, so it counts for nothing. The ``readings`` must have been
    repaired: after a slip, the texture would be added to the wrong ones.
    """
    forward, (height, width) = ForwardModel.from_setup(setup), image.shape
    radii = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    # The rings start at 1.5 cycles across the image, since the mean is no detail.
    lowest = min(1.5 / max(height, width), 0.25)
    # Small images take several textures, so that together they fill each ring.
    count = int(np.clip(2**16 // image.size, 1, 8))
    white = np.fft.rfft2(np.random.default_rng(0).normal(size=(count, height, width)))
    # Contrast falls with frequency, as a specimen's does.
    textures = np.fft.irfft2(white * (radii > 0) / np.maximum(radii, lowest), image.shape)
    specimen = image.clip(min=0)
    contrast = np.clip(specimen.std() / (specimen.mean() or 1), LEAST_CONTRAST, 1)
    textures = textures * specimen * TEXTURE_CONTRAST * contrast / (textures.std() or 1)

    def stored(images: Array) -> Array:
        light = forward.exposures(torch.from_numpy(images).float())
        return detect(light, setup.readings, noise=False).numpy()

    change = stored(specimen + textures) - stored(specimen)
    more, less = np.split(solve(np.concatenate([readings + change, readings - change])), 2)
    added, returned = np.fft.rfft2(textures), np.fft.rfft2((more - less) / 2)
    edges = np.geomspace(lowest, 0.5, 17)
    spectra = (abs(added) ** 2).sum(0), (returned * added.conj()).real.sum(0)
    samples, frequency, power, cross_power = (
        np.histogram(radii, edges, weights=weights)[0] for weights in (None, radii, *spectra)
    )
    used = samples > 0
    contrasts = cross_power[used] / np.where(power[used] > 0, power[used], 1)
    falling = isotonic_regression(contrasts, weights=samples[used], increasing=False).x
    return ContrastTransfer(frequency[used] / samples[used], falling.clip(0, 1))
