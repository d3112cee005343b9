"""The offsets at which two fields' sketches agree.

    ρ(d) = Σ a(r) b(r − d) / √(Σ a² Σ b²)

Each sum runs over what the sketches a and b have in common at the offset d of the second from the
first. A peak of ρ is sure if chance is unlikely to have made it, by Fisher's z = artanh ρ and the
number of independent details that it rests on. Its curvature says how well it fixes each direction,
so stripes say nothing of the way along them. Offsets are (y, x), in pixels of the sketches.

References
----------
Padfield, IEEE Trans. Image Process. 21, 2706 (2012), doi:10.1109/TIP.2011.2181402.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from codedlight.core.arrays import Array
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.slides.sketches import contrast
from codedlight.fpm.solvers.stitching import IGNORED_SHARE

NARROWEST_PX = 4
"""A narrower overlap shows little but the fields' rims."""
LEAST_CORRELATION = 0.5
"""Two views of one place correlate better, even through noise or at another focus."""
SURE_SIGMAS = 5.0
"""Thousands of offsets are tried, so chance gives peaks of up to about four sigmas."""
BEST_CORRELATION = 0.98
"""Higher peaks differ by how they are sampled, and not by how well they fit."""
AS_GOOD = 0.35
"""In z. A peak that is lower by less leaves under twice the mismatch, and may be the true one."""
UNCERTAINTY, FINEST_PX = 0.05, 0.05
"""A peak is taken to be off by as much as adds this share to 1 − ρ, and by at least this much."""


class Peak(NamedTuple):
    """An offset at which two sketches agree."""

    offset: Array
    correlation: float
    sigmas: float
    """How far it stands out from chance."""
    precision: Array
    """(2, 2): the inverse of the offset's covariance."""

    @property
    def z(self) -> float:
        return float(np.arctanh(self.correlation))

    @property
    def sure(self) -> bool:
        """Whether it holds with no support. One round cell, say, matches any other."""
        return self.sigmas > SURE_SIGMAS


class Agreement(NamedTuple):
    """Two sketches at one offset."""

    correlation: float
    contrasts: tuple[float, float]
    """Of each in the overlap, the fainter first."""

    @property
    def noise(self) -> float:
        """The contrast of what they do not share."""
        return float(self.contrasts[1] * np.sqrt(max(1 - self.correlation, 0)))


def _parts(first: Array, second: Array, offset: Array, reach: int = 0) -> tuple[Window, Window]:
    """The part of each sketch that the other covers at some offset within ``reach`` of this."""
    whole, (y, x) = Window(0, 0, *first.shape[1:]), np.round(offset).astype(int).tolist()
    one, other = (
        whole.overlap(Window(sign * y, sign * x, *second.shape[1:]).grown(reach))
        for sign in (1, -1)
    )
    return one or Window(0, 0, 1, 1), other or Window(0, 0, 1, 1)


def _cut(sketch: Array, part: Window) -> Array:
    return sketch[:, part.rows, part.columns].astype(np.float32)


def _overlap(first: Array, second: Array, offset: Array) -> tuple[Array, Array]:
    one, other = map(_cut, (first, second), _parts(first, second, offset))
    return one, ndimage.shift(other, (0, *(offset - np.round(offset))), order=1, mode="nearest")


def without_rim(overlap: Window) -> Window:
    """The part of an overlap where both fields count. A field is poor near its edge."""
    return overlap.grown(-int(IGNORED_SHARE * min(overlap.shape)))


def agreement(first: Array, second: Array, offset: Array) -> Agreement:
    """How alike two sketches are in their overlap, and how much they show there."""
    one, other = _overlap(first, second, offset)
    whole = Window(0, 0, *one.shape[1:])
    one, other = (_cut(own, without_rim(whole)) for own in (one, other))
    low, high = sorted(map(contrast, (one, other)))
    return Agreement(float((one * other).sum(axis=0).mean()) / (low * high + 1e-20), (low, high))


def _correlations(first: Array, second: Array, centre: Array, reach: int) -> Array:
    """ρ at each whole offset within ``reach`` of ``centre``. NaN where too little overlaps."""
    parts = _parts(first, second, centre, reach)
    one, other = map(_cut, (first, second), parts)
    corners = np.array([(part.top, part.left) for part in parts])
    lags = (centre - corners[0] + corners[1])[:, None] + np.arange(-reach, reach + 1)
    shape = [
        fft.next_fast_len(side + int(abs(own).max()), real=True)
        for side, own in zip(np.maximum(parts[0].shape, parts[1].shape), lags, strict=True)
    ]
    products = (fft.rfft2(one, shape) * fft.rfft2(other, shape).conj()).sum(axis=0)
    products = fft.irfft2(products, shape)[np.ix_(*lags)]
    energies = []
    for values, sign, cover in ((one, 1, parts[1]), (other, -1, parts[0])):
        total = np.pad(np.square(values).sum(axis=0, dtype=float).cumsum(0).cumsum(1), (1, 0))
        (top, bottom), (left, right) = (
            np.clip([sign * own, sign * own + length], 0, side)
            for own, length, side in zip(lags, cover.shape, values.shape[1:], strict=True)
        )
        rows = total[bottom] - total[top]
        energies.append(np.maximum(rows[:, right] - rows[:, left], 1e-6 * total[-1, -1] + 1e-20))
    wide = np.minimum.outer(bottom - top, right - left) >= NARROWEST_PX - 1
    return np.where(wide, products / np.sqrt(energies[0] * energies[1]), np.nan)


def _summit(around: Array) -> tuple[Array, float, Array]:
    """The place, height and curvature of the paraboloid through 3 × 3 values."""
    slope = np.array([around[2, 1] - around[0, 1], around[1, 2] - around[1, 0]]) / 2
    twist = (around[0, 2] + around[2, 0] - around[0, 0] - around[2, 2]) / 4
    down, across = (-np.diff(line, 2)[0] for line in (around[:, 1], around[1]))
    sizes, axes = np.linalg.eigh([[down, twist], [twist, across]])
    sizes = np.where(sizes > sizes[1] / 20, sizes, 0)  # Less is how a ridge is sampled.
    curvature = axes * sizes @ axes.T
    step = (np.linalg.pinv(curvature, 1e-3) @ slope).clip(-1, 1)
    return step, float(around[1, 1] + slope @ step / 2), curvature


def peaks(first: Array, second: Array, expected: Array, reach: int) -> list[Peak]:
    """The best offset within ``reach`` of the expected one, and any that are about as good."""
    centre = np.round(expected).astype(int)
    surface = _correlations(first, second, centre, reach)
    walled = np.nan_to_num(surface, nan=np.inf)  # A slope that leads out of reach is no peak.
    tops = walled == ndimage.maximum_filter(walled, 3, mode="constant", cval=np.inf)
    found = []
    for y, x in np.argwhere(tops & (surface > LEAST_CORRELATION)):
        step, height, curvature = _summit(surface[y - 1 : y + 2, x - 1 : x + 2])
        height = min(height, BEST_CORRELATION)
        precision = curvature / (2 * UNCERTAINTY * (1 - height))
        precision = precision @ np.linalg.inv(np.eye(2) + FINEST_PX**2 * precision)
        peak = Peak(centre + np.array([y, x]) - reach + step, height, 0.0, precision)
        found.append((peak, float(np.trace(curvature)) / (2 * np.pi * height)))
    best: list[Peak] = []
    for peak, details_a_pixel in sorted(found, key=lambda each: -each[0].correlation):
        if best and peak.z < best[0].z - AS_GOOD:
            break
        energy = np.square(_overlap(first, second, peak.offset)[0]).sum(axis=0, dtype=float)
        details = details_a_pixel * energy.sum() ** 2 / (np.square(energy).sum() + 1e-60)
        best.append(peak._replace(sigmas=peak.z * np.sqrt(details)))
    return best
