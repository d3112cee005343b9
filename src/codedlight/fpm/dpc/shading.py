"""Each frame's own illumination, as a smooth surface.

A frame that is brighter on one side looks like a slope that changes across the field, and
integrates to a swell of many radians. So each frame's ratio to their mean is fitted with a
polynomial. A pixel's weight is the inverse of the variance around it, so blank glass decides where
there is any, and a cell's own slopes are left in the frames.
"""

import numpy as np
from scipy.linalg import eigvalsh
from scipy.ndimage import uniform_filter

from codedlight.core.arrays import Array

HIGHEST_DEGREE = 4
"""Enough for an array's cosine falloff and a lens's vignetting, and too stiff to follow a cell."""
FITTED_SIDE = 96
"""Surfaces are fitted to about so many cells of pixels each way."""
REWEIGHTINGS = 6
LEAST_VARIANCE_PERCENTILE = 10
"""No pixel counts for more than those at this percentile of the variance."""


def _legendre(length: int, degree: int) -> Array:
    return np.polynomial.legendre.legvander((np.arange(length) + 0.5) * 2 / length - 1, degree)


def surface(terms: Array, shape: tuple[int, ...]) -> Array:
    """The polynomials (..., y, x) with Legendre coefficients ``terms`` (..., y's, x's)."""
    down, across = (_legendre(side, terms.shape[-1] - 1).astype(np.float32) for side in shape)
    return np.asarray(down @ terms.astype(np.float32) @ across.T)


def _terms(degree: int) -> tuple[Array, ...]:
    return np.nonzero(np.add.outer(np.arange(degree + 1), np.arange(degree + 1)) <= degree)


def _normal(weights: Array, degree: int) -> Array:
    (down, across), (ys, xs) = (_legendre(side, degree) for side in weights.shape), _terms(degree)
    pairs = (down[:, ys, None] * down[:, None, ys], across[:, xs, None] * across[:, None, xs])
    return np.asarray(np.einsum("yab,yab->ab", pairs[0], np.tensordot(weights, pairs[1], 1)))


def fit_surface(images: Array, weights: Array, degree: int) -> Array:
    """The coefficients that fit (..., y, x) best, by least squares with ``weights`` (y, x)."""
    (down, across), (ys, xs) = (_legendre(side, degree) for side in weights.shape), _terms(degree)
    projected = (down.T @ (images * weights) @ across)[..., ys, xs]
    terms = np.zeros((*images.shape[:-2], degree + 1, degree + 1))
    terms[..., ys, xs] = projected @ np.linalg.pinv(_normal(weights, degree), 1e-9)
    return terms


def extrapolation(known: Array, degree: int) -> float:
    """How much larger a polynomial can be over the field than at its ``known`` pixels, in RMS."""
    whole, part = (_normal(own / own.sum(), degree) for own in (np.ones(known.shape), known))
    return float(max(eigvalsh(part, whole)[0], 1e-12) ** -0.5)


def binned(images: Array, shape: tuple[int, ...]) -> Array:
    """Means over cells of nearly equal size, in a grid of at most ``shape``."""
    for axis, side in zip((-2, -1), shape, strict=True):
        edges = np.linspace(0, images.shape[axis], min(side, images.shape[axis]) + 1).round()
        sums = np.add.reduceat(images, edges[:-1].astype(int), axis)
        images = sums / np.diff(edges).astype(sums.dtype).reshape(-1, *(1,) * (-1 - axis))
    return images


def shadings(frames: Array, weights: Array) -> list[Array]:
    """For each degree from 0, the coefficients of every frame's illumination over their mean's.

    ``frames`` is (frames, y, x), and ``weights`` mixes them into that mean.
    """
    levels = frames.mean(axis=(1, 2), dtype=float)
    frames = frames / levels[:, None, None].astype(np.float32)
    mean = np.tensordot(weights, frames, 1)
    mean = np.maximum(mean, 0.02 * mean.mean())
    shape = FITTED_SIDE, FITTED_SIDE
    cells = binned(mean, shape)
    ratios = binned(frames, shape) / cells
    texture = (binned(frames**2 / mean, shape) / cells - ratios**2).mean(axis=0).clip(min=0)
    found = []
    for degree in range(HIGHEST_DEGREE + 1):
        trust = cells
        for _ in range(REWEIGHTINGS):
            terms = fit_surface(ratios, trust, degree)
            misses = ((ratios - surface(terms, cells.shape)) ** 2).mean(axis=0)
            variance = uniform_filter(misses + texture, 5).clip(min=0)
            trust = cells / (variance + np.percentile(variance, LEAST_VARIANCE_PERCENTILE) + 1e-14)
        found.append(terms * (levels / levels.mean())[:, None, None])
    return found
