"""What the Gaussian process forgets of a specimen: its pixels are not normally distributed.

Light is never negative, and most specimens are a few bright or dark things on an even ground, which
skews their histogram. Misplaced readings keep an image's variance, but add up to a more normal
field. So the linear estimate's histogram is evidence too:

    log odds = resolved components × (½ log(1 + skewness²) − 4 × negative share)

The two factors come from a logistic regression that tells right readings from misplaced ones, on
random instruments. Skewness needs neither the image's mean nor its sign.
"""

from dataclasses import dataclass

import numpy as np
import torch

from codedlight.core.arrays import Array
from codedlight.core.conjugate_gradients import dot
from codedlight.singlepixel.calibration.components import on_host
from codedlight.singlepixel.solvers.spectra import Spectra

SKEW_GAIN, NEGATIVE_COST = 0.5, 4.0
"""Nats for each resolved component."""
MANY = 150
"""A few coarse components sway the skewness, so beyond so many it counts only as their root."""
CHANCE = 8.0
"""So much squared skewness, over the number of cosines that an image is made of, is chance."""
RINGING = 0.025
"""The usual negative share of a true image. Twice as much is suspect."""
ALIKE = 0.85
"""Two images that correlate so well show the same things."""


@dataclass(frozen=True)
class Histograms:
    """Of some images. The arrays broadcast against each other."""

    resolved: Array
    """How many components stand above the noise. 0 where a histogram says nothing."""
    skew: Array
    """log(1 + skewness²), less what chance gives."""
    negative: Array
    """The part of the variance that lies below zero."""

    def __getitem__(self, index: Array | tuple[slice | int | None, ...]) -> "Histograms":
        return Histograms(self.resolved[index], self.skew[index], self.negative[index])

    @property
    def negative_cost(self) -> Array:
        """In nats."""
        return np.asarray(self.resolved * NEGATIVE_COST * self.negative)

    def lead_over(self, other: "Histograms") -> Array:
        """The log odds of these images against the ``other``, made from the same readings."""
        resolved = np.minimum(self.resolved, other.resolved)
        skew = SKEW_GAIN * (self.skew - other.skew) / np.maximum(resolved / MANY, 1) ** 0.5
        return np.asarray(resolved * (skew - NEGATIVE_COST * (self.negative - other.negative)))


def skewness(images: Array) -> Array:
    """Of each image (batch, y, x). An even one has none."""
    pixels = images.reshape(len(images), -1)
    detail = pixels - pixels.mean(1, keepdims=True)
    detail /= abs(pixels).max(1, keepdims=True) + 1e-300
    squares = detail**2
    third = np.einsum("bp,bp->b", squares, detail) / pixels.shape[1]
    return np.asarray(third / (squares.mean(1) + 1e-10) ** 1.5)


def kurtosis(values: Array) -> Array:
    """Of each frame's values (batch, ...) about 0, in whatever unit."""
    values = values.reshape(len(values), -1)
    squares = (values / (abs(values).max(1, keepdims=True) + 1e-300)) ** 2
    return np.asarray((squares**2).mean(1) / (squares.mean(1) ** 2 + 1e-300))


def skew_beyond_chance(images: Array, spectra: Spectra) -> Array:
    """``Histograms.skew`` of (batch, y, x). A field of few blobs is often skewed by chance."""
    squares = skewness(images) ** 2
    detail = images - images.mean((1, 2), keepdims=True)
    detail /= abs(detail).max((1, 2), keepdims=True) + 1e-300
    power = spectra.dct(torch.from_numpy(detail).to(spectra.power)).flatten(1).square_()
    by_chance = CHANCE * on_host(dot(power, power) / (power.sum(1, True).square() + 1e-20))[:, 0]
    return np.asarray(np.log1p((squares - by_chance).clip(min=0)))


def entropies(images: Array) -> Array:
    """Of the histograms of (batch, some, y, x), but for a constant, from the quantiles' spacing."""
    pixels = np.sort(images.reshape(*images.shape[:2], -1), axis=2)
    quantiles = pixels[..., np.r_[0 : pixels.shape[2] : max(pixels.shape[2] // 32, 1), -1]]
    # No level is flatter than this, or an exact drawing would have no end of evidence.
    least = 0.01 * pixels.std(2).min(1)[:, None, None] + 1e-300
    return np.asarray(np.log(np.diff(quantiles, axis=2) + least).mean(2))


def negentropies(images: Array) -> Array:
    """How few grey levels images (batch, y, x) have, at any contrast, but for a constant."""
    return np.asarray(np.log(images.std((1, 2)) + 1e-300) - entropies(images[:, None])[:, 0])


def negative_shares(detail: Array, means: Array) -> Array:
    """The part (2, batch) of an image's variance that lies below zero, where no light does.

    The images are ``means[0]`` + ``detail``, and ``means[1]`` − ``detail``.
    """
    pixels = detail.reshape(len(detail), -1)
    below = np.minimum(pixels + means[0, :, None], 0), np.maximum(pixels - means[1, :, None], 0)
    *squares, total = (np.einsum("bp,bp->b", part, part) for part in (*below, pixels))
    return np.asarray(squares / (total + 1e-8 * pixels.shape[1] * means[0] ** 2 + 1e-300))


def are_unlike(images: Array, others: Array) -> Array:
    """Whether (batch,) images (batch, y, x) differ from ``others`` by more than detail."""
    first, second = (part.reshape(len(part), -1) for part in (images, others))
    first, second = (part - part.mean(1, keepdims=True) for part in (first, second))
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.asarray((first * second).sum(1) < ALIKE * norms)
