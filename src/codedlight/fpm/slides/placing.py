"""Where the fields lie, from what their seams show and from what stages do.

    p_i = (1 + A) s_i + e_i

s_i is a field's stated position, A a slight turn and stretch that all share, and e_i its own error.
Both are fitted to the seams' offsets p_j − p_i by least squares, under Gaussian priors. So a field
on bare glass goes where the stage would have put it. An offset that contradicts the others is
dropped, and where a specimen repeats, the others choose among its offsets. Lengths are in pixels of
the sketches, as (y, x).

References
----------
Positions from all pairs at once: Preibisch, Saalfeld and Tomancak, Bioinformatics 25, 1463 (2009),
doi:10.1093/bioinformatics/btp184.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from codedlight.core.arrays import Array
from codedlight.fpm.diagnostics.verdict import FAINT_SHARE
from codedlight.fpm.slides import matching
from codedlight.fpm.slides.matching import LEAST_CORRELATION, NARROWEST_PX, Peak
from codedlight.fpm.slides.sketches import Sketches
from codedlight.fpm.solvers.stitching import in_columns, ridge_fit

Pair: TypeAlias = tuple[int, int]
Outcome: TypeAlias = Literal["matched", "repeats", "blank", "ambiguous", "disagrees"]

REACH, LEAST_REACH_PX = 0.12, 10
"""A seam is looked for within this share of a frame. 2° and 5% in scale take half of it."""
STAGE_ERROR, OWN_ERROR = 0.03, 0.01
"""The deviations of A, and of e_i as a share of a frame."""
NEIGHBOURS = 8
"""A field is compared with at most so many, the nearest."""
CONTRADICTION = 8.0
"""In deviations. An offset that the fit misses by more is false."""
FAINT = 0.004
"""A sketch with less contrast shows only dust and noise."""
PLAIN_MATCH = 0.9
"""Where glass meets glass at the expected offset, any other must correlate so well."""
LIKELY_ERRORS = 4.0
"""In deviations of e_i. A peak that is not sure counts only so near to where the stage puts it."""
CLEARLY_NEARER = 2.0
"""One of a repeating specimen's offsets must be this much nearer to the expected than the next."""
ROUNDS = 3
"""Each choice of such offsets shows better where to expect the others."""


class Candidates(NamedTuple):
    """The offsets that a seam allows, the best first."""

    peaks: list[Peak]
    shows_detail: bool
    """Whether either field does at the stated offset."""

    @property
    def only(self) -> Peak | None:
        """The offset, if it is sure and has no rival."""
        return self.peaks[0] if len(self.peaks) == 1 and self.peaks[0].sure else None


class Seam(NamedTuple):
    """What the overlap of two placed fields shows."""

    fields: Pair
    outcome: Outcome
    correlation: float


@dataclass(frozen=True)
class Placement:
    """``positions`` are (fields, yx), and ``stretch`` is A."""

    positions: Array
    stretch: Array
    used: dict[Pair, Peak]
    """The offsets that it rests on."""

    def offset(self, pair: Pair) -> Array:
        return np.asarray(self.positions[pair[1]] - self.positions[pair[0]])


def neighbours(positions: Array, shape: Array, least_px: float = NARROWEST_PX) -> list[Pair]:
    """The pairs of fields of this shape that overlap by ``least_px``."""
    scaled, count = positions / (shape - least_px), len(positions)
    _, nearest = KDTree(scaled).query(scaled, NEIGHBOURS + 1, p=np.inf, distance_upper_bound=1)
    pairs = ((i, j) for i, row in enumerate(nearest.tolist()) for j in row if i != j < count)
    return sorted({(min(pair), max(pair)) for pair in pairs})


def _faint(sketches: Sketches) -> float:
    return max(FAINT, FAINT_SHARE * float(sketches.contrasts.max()))


def candidates(sketches: Sketches, stated: Array) -> dict[Pair, Candidates]:
    """Those of each pair that may overlap, near its stated offset."""
    reach, found = max(round(REACH * sketches.shape.max()), LEAST_REACH_PX), {}
    for i, j in neighbours(stated, sketches.shape, -reach / 2):
        first, second, expected = sketches[i], sketches[j], stated[j] - stated[i]
        peaks = matching.peaks(first, second, expected, reach)
        correlation, (_, high) = matching.agreement(first, second, expected)
        shows_detail = high > _faint(sketches)
        if not shows_detail and correlation < LEAST_CORRELATION:
            peaks = [peak for peak in peaks if peak.correlation > PLAIN_MATCH]
        found[i, j] = Candidates(peaks, shows_detail)
    return found


def _fitted(stated: Array, shape: Array, offsets: dict[Pair, Peak]) -> Placement:
    """Drops the worst contradiction and fits again, until none is left."""
    count, offsets, stated = len(stated), dict(offsets), stated - stated.mean(axis=0)
    ridge = np.r_[np.full(2 * count, OWN_ERROR * shape.max()), np.full(4, STAGE_ERROR)] ** -2.0
    while offsets:
        (first, second), peaks = np.array(list(offsets)).T, offsets.values()
        sizes, axes = np.linalg.eigh([peak.precision for peak in peaks])
        whitened = axes.swapaxes(1, 2) * np.sqrt(sizes.clip(min=0))[..., None]
        steps = stated[second] - stated[first]
        wanted = whitened @ (np.array([peak.offset for peak in peaks]) - steps)[..., None]
        ahead, behind = (
            in_columns(fields.repeat(2), whitened.reshape(-1, 2), count)
            for fields in (second, first)
        )
        shared = (whitened[..., None] * steps[:, None, None]).reshape(-1, 4)
        design = sparse.hstack([ahead - behind, sparse.csr_array(shared)], "csr")
        fit = ridge_fit(design, wanted.ravel(), np.ones(wanted.size), ridge)
        misses = np.hypot(*(design @ fit - wanted.ravel()).reshape(-1, 2).T)
        if misses.max() < CONTRADICTION:
            stretch = fit[-4:].reshape(2, 2)
            return Placement(
                stated + stated @ stretch.T + fit[:-4].reshape(-1, 2), stretch, offsets
            )
        del offsets[list(offsets)[misses.argmax()]]
    return Placement(stated, np.zeros((2, 2)), {})


def surely_placed(stated: Array, shape: Array, found: dict[Pair, Candidates]) -> Placement:
    """By the seams that allow one offset only. The positions' mean is zero."""
    return _fitted(stated, shape, {pair: own.only for pair, own in found.items() if own.only})


def _chosen(peaks: list[Peak], expected: Array, shape: Array) -> Peak | None:
    """The peak that is clearly the nearest. Peaks along one stripe are no rivals."""
    distances = np.array([np.hypot(*(peak.offset - expected)) for peak in peaks])
    best, nearest = peaks[distances.argmin()], distances.min()
    close = np.flatnonzero(distances < CLEARLY_NEARER * nearest)
    gaps = (peaks[rival].offset - best.offset for rival in close)
    alone = all(gap @ best.precision @ gap < CONTRADICTION**2 for gap in gaps)
    likely = best.sure or nearest < LIKELY_ERRORS * OWN_ERROR * shape.max()
    return best if alone and likely else None


def place(sketches: Sketches, stated: Array) -> tuple[Placement, list[Seam]]:
    """The positions that all the seams give, and how each seam then looks."""
    found, shape, faint = candidates(sketches, stated), sketches.shape, _faint(sketches)
    placed = sure = surely_placed(stated, shape, found)
    undecided = {pair: own.peaks for pair, own in found.items() if own.peaks and not own.only}
    for _ in range(ROUNDS):
        chosen = {pair: _chosen(own, placed.offset(pair), shape) for pair, own in undecided.items()}
        placed = _fitted(stated, shape, sure.used | {k: peak for k, peak in chosen.items() if peak})
    seams = []
    for pair in neighbours(placed.positions, shape):
        first, second = (sketches[number] for number in pair)
        correlation, (low, high) = matching.agreement(first, second, placed.offset(pair))
        repeats = sum(peak.sure for peak in undecided.get(pair, ())) > 1
        # A speck of dust is in one field only, so one field's detail must be strong to count.
        detailed = low > faint or high * FAINT_SHARE > faint
        outcome: Outcome = "blank"
        if pair in placed.used:
            outcome = "repeats" if len(undecided.get(pair, ())) > 1 else "matched"
        elif detailed and repeats and not chosen[pair]:
            outcome = "ambiguous"
        elif detailed and correlation < LEAST_CORRELATION:
            outcome = "disagrees"
        seams.append(Seam(pair, outcome, correlation))
    return placed, seams
