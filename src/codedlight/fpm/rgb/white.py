"""The white of a picture: the light that blank glass passes, at every place and in each colour.

    log I_c(r) = w_c(r) − a_c(r) + noise,   a_c ≥ 0, and a_c = 0 on glass

I is the intensity in the colour c, w the logarithm of the white, and a the specimen's absorbance.
Glass is the part of a slide that is even, and that nothing even outshines. So each small patch
counts as glass by how even it is, and by how little it falls short of w in any colour. Then w is
fitted to the glass, and the two steps repeat, from a level w at the brightest even patches. That
needs no known share of the field to be glass, as a percentile would.

w is a polynomial in r. Its normal prior expects a tilt and a round fall-off, as from an LED and a
lens, and has the width with the most evidence. So w stays level unless the glass shows otherwise.

Glass makes a peak at w in the histogram of the even patches. With no such peak the palest tissue
was fitted, whose shape says nothing of the light, and w is left level.
"""

from dataclasses import dataclass
from math import isqrt
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyvander, polyvander2d

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.series import spread_indices

PATCH_PX = 6
"""A patch's side: a few resolved spots, and less than the gaps between the cells of a smear."""
MOST_PATCHES, MOST_IMAGES = 40_000, 16
"""So many are sampled, from so many images of a series."""
DEGREE = 4
"""Of w."""
CELLS = 12
"""Along the longer side. Nearby patches err together, so each cell is one observation."""
CELL_ERROR, CELL_PATCHES = 0.01, 4
"""How far a cell's glass is from w by chance, and how many patches make half of a full cell."""
PRIOR_WIDTHS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
"""Of w's tilt and fall-off, from which the evidence chooses."""
OTHER_SHAPES = 0.15
"""The prior's width for any other term, as a share of that."""
LEAST_NOISE = 0.015
"""Glass is taken to vary so much at least, or w could not follow the light from where it starts."""
PEAK = 2
"""Clear glass is so many times as common as the even patches that are just darker than it."""
MOST_ROUNDS, SETTLED = 60, 3e-4
"""The fit ends after so many rounds, or once w changes by no more than this."""


class Patches(NamedTuple):
    """Small squares from all over the images. Dark ones are left out."""

    places: Array
    """(patches, yx), from −1 to 1 along the image's longer side."""
    log_means: Array
    """(patches, colours)."""
    roughness: Array
    """(patches,): the standard deviation over the mean, as the colours' root mean square."""


@dataclass(frozen=True)
class White:
    """w over images of this ``shape``."""

    shape: tuple[int, ...]
    terms: Array
    """(colours, y's power, x's power)."""
    glass_share: float
    """How much of the lit field is clear glass. With none, its palest part stands for that."""

    def intensity(self, rows: Array, columns: Array) -> Array:
        """exp(w) at these pixels, (colours, rows, columns)."""
        y, x = (polyvander(at, DEGREE).astype("f4") for at in _places(rows, columns, self.shape))
        return np.asarray(np.exp(y @ self.terms.astype("f4") @ x.T))

    def overview(self) -> Array:
        """exp(w) on a coarse grid from corner to corner, (colours, y, x)."""
        return self.intensity(*(np.linspace(0, side - 1, CELLS) for side in self.shape))


def _places(rows: Array, columns: Array, shape: tuple[int, ...]) -> list[Array]:
    sides = zip((rows, columns), shape, strict=True)
    return [(2 * pixels + 1 - side) / max(shape) for pixels, side in sides]


def find_white(intensity: Sliceable) -> White:
    """One white for all the images of ``intensity`` (..., colours, y, x)."""
    *_, colours, height, width = intensity.shape
    patches, level = _sampled(intensity), np.zeros((colours, DEGREE + 1, DEGREE + 1))
    if not len(patches.places):
        return White((height, width), level, 0.0)
    lightness = patches.log_means.mean(axis=1)
    calmest = np.quantile(patches.roughness[lightness >= np.quantile(lightness, 0.9)], 0.1)
    noise = max(float(calmest), LEAST_NOISE)
    evenness = 1 / (1 + (patches.roughness / (2 * noise)) ** 8)
    top = np.quantile(lightness, 0.99, weights=evenness, method="inverted_cdf")
    level[:, 0, 0] = np.average(patches.log_means, axis=0, weights=evenness * (lightness >= top))
    terms, shortfall = _fitted(patches, evenness, noise, level)
    glass, with_paler = (evenness @ _within(shortfall, n * noise) for n in (1, 2))
    if glass < PEAK * (with_paler - glass):
        return White((height, width), level, 0.0)
    return White((height, width), terms, float(glass / len(evenness)))


def _sampled(intensity: Sliceable) -> Patches:
    *series, colours, height, width = intensity.shape
    images, side = spread_indices(series, MOST_IMAGES), min(PATCH_PX, height, width)
    most = MOST_PATCHES // len(images)
    down = min(max(isqrt(most * height // width), 1), height // side, most)
    tops, lefts = (
        np.linspace(0, length - side, min(count, length // side)).astype(int)
        for length, count in ((height, down), (width, most // down))
    )
    columns = lefts[:, None] + np.arange(side)
    keys = ((*index, slice(None), slice(top, top + side)) for index in images for top in tops)
    values = np.stack([intensity[key][..., columns] for key in keys]).astype(float)
    means, deviations = (
        np.moveaxis(statistic(values, axis=(2, 4)), 1, -1).reshape(-1, colours)
        for statistic in (np.mean, np.std)
    )
    middles = _places(tops + (side - 1) / 2, lefts + (side - 1) / 2, (height, width))
    places = np.stack(np.meshgrid(*middles, indexing="ij"), -1).reshape(-1, 2)
    lit = (means > 0).all(axis=1)
    roughness = np.sqrt(((deviations[lit] / means[lit]) ** 2).mean(axis=1))
    return Patches(np.tile(places, (len(images), 1))[lit], np.log(means[lit]), roughness)


def _within(shortfall: Array, noise: float) -> Array:
    """1 for a patch that noise alone may have left so far short of w, and softly 0 beyond."""
    return np.asarray(np.exp(-0.5 * (shortfall / (2 * noise)) ** 4))


def _fitted(patches: Patches, evenness: Array, noise: float, start: Array) -> tuple[Array, Array]:
    """The terms of w, and how far short of it each patch falls in its worst colour."""
    from scipy import sparse

    basis = polyvander2d(patches.places[:, 0], patches.places[:, 1], (DEGREE, DEGREE))
    fit = start.reshape(len(start), -1).T
    cells = ((patches.places + 1) / 2 * CELLS).astype(int) @ [CELLS, 1]
    members = sparse.csr_array((np.ones(len(cells)), (cells, np.arange(len(cells)))))
    for _ in range(MOST_ROUNDS):
        white = basis @ fit
        shortfall = (white - patches.log_means).max(axis=1).clip(min=0)
        weights = members * (evenness * _within(shortfall, noise))
        counts = weights.sum(axis=1)[:, None] + 1e-12
        trust = np.sqrt(counts / (counts + CELL_PATCHES)) / CELL_ERROR
        design, levels = (weights @ each / counts * trust for each in (basis, patches.log_means))
        # The colours share a lens, so their light differs less in hue than in brightness.
        grey = levels.mean(axis=1, keepdims=True)
        fit = _most_evident(design, grey) + _most_evident(design, levels - grey)
        if abs(basis @ fit - white).max() < SETTLED:
            break
    return fit.T.reshape(start.shape), shortfall


def _prior_precision() -> Array:
    """Of all w's terms but the constant, for a width of 1."""
    degrees = np.add.outer(range(DEGREE + 1), range(DEGREE + 1))
    shapes = np.zeros((4, *degrees.shape))
    shapes[0, 1, 0] = shapes[1, 0, 1] = 0.5  # The tilts.
    shapes[2, 2, 0] = shapes[2, 0, 2] = 1  # r²
    shapes[3, [4, 2, 0], [0, 2, 4]] = 0.1, 0.2, 0.1  # r⁴
    likely = shapes.reshape(len(shapes), -1)[:, 1:]
    others = OTHER_SHAPES / 2.0 ** (degrees.ravel()[1:] - 2)
    return np.asarray(np.linalg.inv(likely.T @ likely + np.diag(others**2)))


def _most_evident(design: Array, levels: Array) -> Array:
    """The posterior mean (terms, colours) for errors of unit variance, under the best prior."""
    options, unit = [], np.pad(_prior_precision(), (1, 0))
    for width in PRIOR_WIDTHS:
        precision = unit / width**2
        normal = design.T @ design + precision
        fit = np.linalg.solve(normal, design.T @ levels)
        misfit = ((design @ fit - levels) ** 2).sum() + (fit * (precision @ fit)).sum()
        occam = np.linalg.slogdet(normal)[1] + 2 * (len(unit) - 1) * np.log(width)
        options.append((misfit + levels.shape[1] * occam, fit))
    return np.asarray(min(options, key=lambda option: option[0])[1])
