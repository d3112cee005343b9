"""The gain and phase that make neighbouring fields agree.

    g_f(r) = a_f + v(r),    p_f(r) = q_f(r) + u(r)

A field's amplitude is multiplied by exp(g_f), and p_f is added to its phase. a_f is for its lamp,
and q_f for the offset, tilt and slight curvature that its frames do not show. All fields share v,
for vignetting, and u, for a curved wavefront. Each is a polynomial of ``solvers.stitching``, fitted
by ridge regression to small patches of the seams. Patches that stay far off count for less.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import pi
from typing import NamedTuple

import numpy as np
from scipy import sparse

from codedlight.core.arrays import Array
from codedlight.core.series import pieces
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.slides.blending import PlacedField
from codedlight.fpm.slides.matching import without_rim
from codedlight.fpm.slides.placing import Pair
from codedlight.fpm.solvers.stitching import (
    DEGREE,
    PHASE_RIDGE,
    compared,
    in_columns,
    legendre_terms,
    ridge_fit,
)

ALONG, ACROSS = 8, 3
"""A seam is cut into so many patches. Those across it show the slope."""
_Y, _X = np.indices((DEGREE + 1,) * 2).reshape(2, -1)
LAMP_RIDGE = np.array([0.01])
OWN_RIDGE = np.select([_Y + _X == 0, _Y + _X == 1], [0.01, 0.3], PHASE_RIDGE)
SHARED_RIDGE = np.select([_Y + _X == 1, (_Y | _X) == 2], [1.0, 0.05], 10.0)
"""How firmly each term of a_f, of q_f and of v or u stays at zero, against 1 for a patch. A lens
shades evenly about its axis, and a shared slope could pass for a step between fields."""
OUTLIERS = (0.03, 0.15)
"""In log amplitude and in radians: a patch that stays so far off counts half."""
ROUNDS = 3
SHARED_MISFIT = 0.5
"""v or u reaches where no seam shows it, and so must cut the misfit to this share."""
DARKEST = 0.25
"""A field with less of its neighbour's amplitude was not lit, and no gain mends that."""


class _Patch(NamedTuple):
    first: int
    second: int
    first_terms: Array
    second_terms: Array
    weight: float
    log_ratio: float
    angle: float
    """The first field's phase less the second's, with its whole turns."""


def _patches(fields: Sequence[PlacedField], pair: Pair) -> Iterator[_Patch]:
    windows = [fields[number].window for number in pair]
    shared = windows[0].overlap(windows[1])
    if shared is None:
        return
    inner = without_rim(shared)
    share = max(np.divide(shared.shape, windows[0].shape))  # Fields that meet at a corner say less.
    (one, one_phase), (other, other_phase) = (fields[number].image(inner) for number in pair)
    if abs(compared(one, other)[1]) > -np.log(DARKEST):
        return
    side = max(inner.shape) // ALONG + 1
    cuts = (pieces(0, length, min(side, length // ACROSS + 1)) for length in inner.shape)
    for rows, columns in product(*cuts):
        coherence, log_ratio = compared(one[rows, columns], other[rows, columns])
        wrapped = np.angle(coherence)
        rough = (one_phase[rows, columns] - other_phase[rows, columns]).mean()
        angle = wrapped + _whole_turns(rough - wrapped)
        top, left = inner.top + rows.start, inner.left + columns.start
        patch = Window(top, left, *one[rows, columns].shape)
        terms = [legendre_terms(patch, window) for window in windows]
        yield _Patch(
            *pair, terms[0], terms[1], share * abs(coherence) ** 4, log_ratio, float(angle)
        )


def _robust_fit(
    design: sparse.csr_array,
    wanted: Array,
    weights: Array,
    ridge: Array,
    outlier: float,
    turning: slice | None,
) -> tuple[Array, float]:
    """Also the mean misfit. For a phase, ``turning`` picks the fields' offsets."""
    turns, trust = np.zeros(len(ridge)), weights
    for _ in range(ROUNDS):
        fit = turns + ridge_fit(design, wanted - design @ turns, trust, ridge)
        if turning:  # Whole turns, of a field or of a patch, are no error.
            turns[turning] = _whole_turns(fit[turning] - np.median(fit[turning]))
            wanted = wanted - _whole_turns(wanted - design @ fit)
        trust = weights / (1 + ((wanted - design @ fit) / outlier) ** 2)
    return fit, float(np.mean(trust * (wanted - design @ fit) ** 2))


def _whole_turns(phase: Array) -> Array:
    return np.asarray(2 * pi * np.round(phase / (2 * pi)))


def _fit(patches: list[_Patch], count: int, of_phase: bool) -> Array:
    """(fields, terms): the coefficients of p_f, or else of g_f."""
    first, second, old, new, weights, *differences = map(np.array, zip(*patches, strict=True))
    own_ridge = (LAMP_RIDGE, OWN_RIDGE)[of_phase]
    width, ridge = len(own_ridge), np.r_[np.tile(own_ridge, count), SHARED_RIDGE]
    own = in_columns(second, new[:, :width], count) - in_columns(first, old[:, :width], count)
    turning = slice(0, count * width, width) if of_phase else None
    (plain, plain_misfit), (fit, misfit) = (
        _robust_fit(
            sparse.hstack([own, sparse.csr_array(shared)], "csr"),
            differences[of_phase],
            weights,
            ridge,
            OUTLIERS[of_phase],
            turning,
        )
        for shared in (np.zeros_like(new), new - old)
    )
    fit = fit if misfit < SHARED_MISFIT * plain_misfit else plain
    coefficients = np.tile(fit[count * width :], (count, 1))
    coefficients[:, :width] += fit[: count * width].reshape(count, width)
    return coefficients


def matched_levels(fields: Sequence[PlacedField], pairs: Sequence[Pair]) -> Array:
    """(fields, 2, terms): the coefficients of g_f and of p_f, from the seams of these pairs."""
    patches = [patch for pair in pairs for patch in _patches(fields, pair)]
    if not patches:
        return np.zeros((len(fields), 2, len(PHASE_RIDGE)))
    return np.stack([_fit(patches, len(fields), of_phase) for of_phase in (False, True)], axis=1)
