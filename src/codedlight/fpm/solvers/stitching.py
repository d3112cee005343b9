"""Joining tiles: matching their phase and brightness where they overlap, then blending.

    o(r) = Σ_t w_t(r) exp(g_t + i p_t(r)) o_t(r)

o_t is tile t, and the weights w_t add up to one. Frames say nothing of a tile's overall phase and
little of its tilt and curvature, and a tile with no glass has no level of its own. So each gets a
polynomial phase p_t and a gain g_t, chosen to make neighbours agree, by ridge regression over the
whole field. The scheme is our own.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import sparse
from scipy.sparse.linalg import spsolve

from codedlight.core.arrays import Array
from codedlight.fpm.physics.sampling import Window

SEGMENTS = 8
"""Each overlap is compared at this many places along its length."""
DEGREE = 3
"""Of p_t along each axis."""
PHASE_RIDGE = 0.5 + 2.0 * np.add.outer(range(DEGREE + 1), range(DEGREE + 1)).ravel() ** 1.5
"""How firmly each of ``legendre_terms`` stays at zero, against 1 for a segment's mismatch."""
BRIGHTNESS_RIDGE = 0.5
"""The same for g_t."""
IGNORED_SHARE = 0.2
"""The outer share of an overlap, next to a tile's free edge, that gets no weight."""


class _Comparison(NamedTuple):
    """Two tiles in one segment of their overlap."""

    earlier: int
    later: int
    earlier_terms: Array
    later_terms: Array
    coherence: complex
    """Their normalised inner product, whose angle is the earlier's phase less the later's."""
    log_ratio: float
    """Of their amplitudes."""


def legendre_terms(part: Window, tile: Window) -> Array:
    """The Legendre terms of a tile's p_t, at the middle of a part of it."""
    y = (2 * (part.top - tile.top) + part.height) / tile.height - 1
    x = (2 * (part.left - tile.left) + part.width) / tile.width - 1
    return np.asarray(np.outer(legvander(y, DEGREE), legvander(x, DEGREE)).ravel())


def legendre_surface(
    coefficients: Array, shape: tuple[int, int], part: tuple[slice, slice]
) -> Array:
    """The sum of ``legendre_terms`` with these coefficients, over part of a tile of this shape."""
    y, x = (
        legvander(((np.arange(n, dtype=np.float32) + 0.5) * 2 / n - 1)[side], DEGREE)
        for n, side in zip(shape, part, strict=True)
    )
    return np.asarray(y @ coefficients.reshape(DEGREE + 1, -1).astype(np.float32) @ x.T)


def compared(old: Array, new: Array) -> tuple[complex, float]:
    """``coherence`` and ``log_ratio`` of two views of one place, as in ``_Comparison``."""
    powers = np.array([np.vdot(part, part).real for part in (old, new)]) + 1e-30
    coherence = complex(np.vdot(new, old) / np.sqrt(powers[0]) / np.sqrt(powers[1]))
    return coherence, float(np.log(powers[0] / powers[1]) / 2)


def in_columns(tiles: Array, terms: Array, count: int) -> sparse.csr_array:
    """A design with each row of terms (rows, terms) in the columns of one of ``count`` tiles."""
    height, width = terms.shape
    columns = (tiles[:, None] * width + np.arange(width)).ravel()
    rows = np.repeat(np.arange(height), width)
    return sparse.csr_array((terms.ravel(), (rows, columns)), (height, count * width))


def ramp(length: int) -> Array:
    """A tile's weight across an overlap, from its free edge inwards."""
    across = ((np.arange(length) + 0.5) / length - IGNORED_SHARE) / (1 - 2 * IGNORED_SHARE)
    return np.asarray(np.sin(np.pi / 2 * across.clip(0, 1)) ** 2 + 1e-6)


def _blend_weights(spans: list[tuple[int, int]]) -> dict[tuple[int, int], Array]:
    """Along one axis, each tile's weights. They add up to one everywhere."""
    weights = {(start, stop): np.ones(stop - start) for start, stop in spans}
    for before, after in pairwise(spans):
        shared = before[1] - after[0]
        weights[before][-shared:] *= ramp(shared)[::-1]
        weights[after][:shared] *= ramp(shared)
    total = np.zeros(spans[-1][1])
    for span, weight in weights.items():
        total[slice(*span)] += weight
    return {span: (w / total[slice(*span)]).astype(np.float32) for span, w in weights.items()}


class Stitching:
    """One field's tiles, row by row, in output pixels. ``fetch`` loads tile n.

    Without ``match`` they are only blended, as maps that are not fields must be.
    """

    def __init__(
        self, windows: list[Window], fetch: Callable[[int], Array], match: bool = True
    ) -> None:
        self.windows, self.fetch, self.match = windows, fetch, match
        self.down = _blend_weights(sorted({(w.top, w.rows.stop) for w in self.windows}))
        self.across = _blend_weights(sorted({(w.left, w.columns.stop) for w in self.windows}))
        self.phases = np.zeros((len(windows), len(PHASE_RIDGE)))
        self.log_scales = np.zeros(len(windows))
        if len(windows) > 1 and match:
            self._match()

    def _comparisons(self) -> Iterator[_Comparison]:
        columns, fetch = len(self.across), lru_cache(maxsize=2)(self.fetch)
        for later, window in enumerate(self.windows):
            left = [later - 1] if later % columns else []
            above = [later - columns] if later >= columns else []
            for earlier in left + above:
                other = self.windows[earlier]
                for segment in _segments(window, other):
                    old = fetch(earlier)[segment.inside(other)]
                    new = fetch(later)[segment.inside(window)]
                    terms = legendre_terms(segment, other), legendre_terms(segment, window)
                    yield _Comparison(earlier, later, *terms, *compared(old, new))

    def _match(self) -> None:
        earlier, later, old, new, coherence, log_ratio = map(
            np.array, zip(*self._comparisons(), strict=True)
        )
        count, width = self.phases.shape
        for tile in range(1, count):  # A first pass in order settles the whole turns.
            own = later == tile
            turned = coherence[own] * np.exp(1j * self.phases[earlier[own], 0])
            self.phases[tile, 0] = np.angle(turned.sum())
        design = in_columns(later, new, count) - in_columns(earlier, old, count)
        wanted = np.angle(coherence * np.exp(-1j * (design @ self.phases.ravel())))
        weights = abs(coherence) ** 4
        ridge = np.tile(PHASE_RIDGE, count)
        self.phases += ridge_fit(design, wanted, weights, ridge).reshape(count, -1)
        ridge = np.full(count, BRIGHTNESS_RIDGE)
        self.log_scales = ridge_fit(design[:, ::width], log_ratio, weights, ridge)

    def read(self, region: Window, band: slice = slice(None)) -> Array:
        """The blended image over ``region``, or over a band of its rows."""
        top, bottom, _ = band.indices(region.height)
        wanted = Window(region.top + top, region.left, bottom - top, region.width)
        if len(self.windows) == 1:
            return self.fetch(0)[wanted.inside(self.windows[0])]
        image = np.zeros(wanted.shape, np.result_type(self.fetch(0), np.float32))
        for number, window in enumerate(self.windows):
            shared = window.overlap(wanted)
            if shared is None:
                continue
            rows, columns = shared.inside(window)
            weight = self.down[window.top, window.rows.stop][rows, None]
            weight = weight * np.float32(np.exp(self.log_scales[number]))
            factor = weight * self.across[window.left, window.columns.stop][columns]
            if self.match:
                factor = factor * self._phasors(number, rows, columns)
            image[shared.inside(wanted)] += factor * self.fetch(number)[rows, columns]
        return image

    def _phasors(self, number: int, rows: slice, columns: slice) -> Array:
        """exp(i p_t) over a part of one tile."""
        phase = legendre_surface(self.phases[number], self.windows[number].shape, (rows, columns))
        phasors = np.empty(phase.shape, np.complex64)
        phasors.real, phasors.imag = np.cos(phase), np.sin(phase)
        return phasors


def _segments(one: Window, other: Window) -> Iterator[Window]:
    """Pieces along the middle of two neighbours' overlap, away from their free edges."""
    shared = one.overlap(other)
    assert shared is not None
    beside = one.top == other.top
    start, length = (shared.top, shared.height) if beside else (shared.left, shared.width)
    first, depth = (shared.left, shared.width) if beside else (shared.top, shared.height)
    middle = first + depth // 4, depth - depth // 4 * 2
    cuts = np.unique(np.linspace(start, start + length, SEGMENTS + 1).astype(int)).tolist()
    for low, high in pairwise(cuts):
        if beside:
            yield Window(low, middle[0], high - low, middle[1])
        else:
            yield Window(middle[0], low, middle[1], high - low)


def ridge_fit(design: sparse.csr_array, wanted: Array, weights: Array, ridge: Array) -> Array:
    """The x that minimises Σ weights (design x − wanted)² + Σ ridge x²."""
    weighted = design.T @ sparse.diags_array(weights)
    normal = (weighted @ design + sparse.diags_array(ridge)).tocsc()
    return np.asarray(spsolve(normal, weighted @ wanted))
