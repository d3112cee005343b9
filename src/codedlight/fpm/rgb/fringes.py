"""Colour fringes: how far red and blue lie from green over the whole field, and their removal.

    d_c(r) = s_c + m_c (r − r₀)

d is where the colour c shows what green shows at r, in pixels and less r. s is a shift, as between
separate scans, and m the excess of magnification that a lens has in that colour, about the image's
middle r₀. Ptychography has registered each tile already, and leaves little of either. Phase
contrast has no tiles, and leaves all of both.
"""

from dataclasses import dataclass
from itertools import product
from math import ceil, floor, isqrt

import numpy as np

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.series import spread_indices
from codedlight.fpm.solvers.registration import outlines, shift_onto

PATCH_PX, MOST_PATCHES, MOST_IMAGES = 128, 36, 4
"""d is measured in squares of this side, in so many of them, and in so many images of a series."""
VISIBLE_PX = 0.25
"""A smaller d is not worth resampling for."""
HALO_PX = 8
"""A cubic spline feels nothing from farther off."""
GREEN = 1


@dataclass(frozen=True)
class Misregistration:
    """One colour's d."""

    shift_px: tuple[float, float] = (0.0, 0.0)
    """s, as (y, x)."""
    magnification: float = 0.0
    """m."""
    left_px: float | None = None
    """The median size of what d leaves of the measured shifts. None with no detail to measure."""

    @property
    def moves(self) -> bool:
        return any((*self.shift_px, self.magnification))

    def undone(self, plane: Sliceable, rows: slice, columns: slice) -> Array:
        """A block of this colour's image (y, x), laid on the green one."""
        if not self.moves:
            return np.asarray(plane[rows, columns])
        from scipy.ndimage import affine_transform

        scale, window, offsets = 1 + self.magnification, [], []
        for part, shift, side in zip((rows, columns), self.shift_px, plane.shape, strict=True):
            first, last = (
                at + shift + self.magnification * (at - (side - 1) / 2)
                for at in (part.start, part.stop)
            )
            start = min(max(floor(first) - HALO_PX, 0), side - 1)
            window.append(slice(start, max(ceil(last) + HALO_PX, start + 1)))
            offsets.append(first - start)
        shape = (rows.stop - rows.start, columns.stop - columns.start)
        source = plane[tuple(window)]
        return np.asarray(affine_transform(source, [scale, scale], offsets, shape, mode="nearest"))


def measured_shifts(intensity: Sliceable, channel: int) -> tuple[Array, Array]:
    """r − r₀ and d, each (patches, yx), wherever images (..., 3, y, x) have detail to measure."""
    *series, _, height, width = intensity.shape
    images, sides = spread_indices(series, MOST_IMAGES), np.minimum(PATCH_PX, (height, width))
    corners = [
        np.linspace(0, length - side, min(isqrt(MOST_PATCHES // len(images)), ceil(length / side)))
        for length, side in zip((height, width), sides, strict=True)
    ]
    found = []
    for index, *corner in product(images, *(along.astype(int) for along in corners)):
        window = [slice(at, at + side) for at, side in zip(corner, sides, strict=True)]
        green, own = (outlines(np.sqrt(intensity[(*index, c, *window)])) for c in (GREEN, channel))
        if (shift := shift_onto(green, own)) is not None:
            found.append([corner + (sides - (height, width)) / 2, -shift])
    places, shifts = np.reshape(found, (-1, 2, 2)).swapaxes(0, 1)
    return places, shifts


def find_misregistration(intensity: Sliceable, channel: int) -> Misregistration:
    """One colour's d in images (..., 3, y, x). It is zero unless it halves a visible fringe."""
    from scipy.optimize import least_squares

    places, shifts = measured_shifts(intensity, channel) if channel != GREEN else (np.empty(0),) * 2
    if not len(places):
        return Misregistration()
    reach = max(intensity.shape[-2:]) / 2

    def left(fit: Array) -> Array:
        return np.asarray(shifts - fit[:2] - fit[2] * places / reach)

    start = np.array([*np.median(shifts, axis=0), 0])
    fit = least_squares(lambda fit: left(fit).ravel(), start, loss="cauchy", f_scale=VISIBLE_PX).x
    before, after = (float(np.median(np.hypot(*each.T))) for each in (shifts, left(fit)))
    if before < 2 * after or np.hypot(*(shifts - left(fit)).T).max() < VISIBLE_PX:
        return Misregistration(left_px=before)
    return Misregistration((float(fit[0]), float(fit[1])), float(fit[2] / reach), after)
