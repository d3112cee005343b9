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
Outcome: TypeAlias = Literal["matched", "slight", "repeats", "blank", "ambiguous", "disagrees"]

REACH, LEAST_REACH_PX = 0.12, 10
"""A seam is looked for within this share of a frame. 2° and 5% in scale take half of it."""
FAR_REACH, FAR_SIGMAS = 0.5, 7.0
"""The same for a stray field, and what a peak then needs among so many more offsets."""
STAGE_ERROR, OWN_ERROR = 0.03, 0.01
"""The deviations of A, and of e_i as a share of a frame."""
NEIGHBOURS = 8
"""A field is compared with at most so many, the nearest."""
CONTRADICTION = 8.0
"""In deviations. An offset that the fit misses by more is false."""
FAINT = 0.004
"""A sketch with less contrast shows only dust and noise."""
ABOVE_NOISE, ONE_SIDED = 1.5, 2.5
"""Detail must exceed the noise by the first factor, or else the other field's by the second."""
PLAIN_MATCH = 0.9
"""Where glass meets glass at the expected offset, any other must correlate so well."""
LIKELY_ERRORS, LIKELY_MATCH = 4.0, 0.75
"""A peak that is not sure must lie within so many deviations of e_i, and correlate so well."""
CLEARLY_NEARER = 2.0
"""One of a repeating specimen's offsets must be this much nearer to the expected than the next."""
ROUNDS = 3
"""Each choice of such offsets shows better where to expect the others."""


class Candidates(NamedTuple):
    """The offsets that a seam allows, the best first."""

    peaks: list[Peak]
    shows_detail: bool
    """Whether it does at the stated offset."""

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


def _shows_detail(sketches: Sketches, contrasts: tuple[float, float], noise: float = 0.0) -> bool:
    """Whether an overlap has enough to agree on. Dust is in one field only, so that takes more."""
    (low, high), faint = contrasts, _faint(sketches)
    return low > max(faint, ABOVE_NOISE * noise) or high > ONE_SIDED * max(faint, low)


def _reach(shape: Array) -> int:
    return max(round(REACH * float(shape.max())), LEAST_REACH_PX)


def candidates(sketches: Sketches, stated: Array) -> dict[Pair, Candidates]:
    """Those of each pair that may overlap, near its stated offset."""
    reach, found = _reach(sketches.shape), {}
    for i, j in neighbours(stated, sketches.shape, -reach / 2):
        first, second, expected = sketches[i], sketches[j], stated[j] - stated[i]
        peaks = matching.peaks(first, second, expected, reach)
        correlation, contrasts = matching.agreement(first, second, expected)
        shows_detail = _shows_detail(sketches, contrasts)
        if not shows_detail and correlation < LEAST_CORRELATION:
            peaks = [peak for peak in peaks if peak.correlation > PLAIN_MATCH]
        found[i, j] = Candidates(peaks, shows_detail)
    return found


def with_strays(
    sketches: Sketches, stated: Array, found: dict[Pair, Candidates]
) -> dict[Pair, Candidates]:
    """With a far wider search for each field that matches none, though it has detail."""
    tied = {number for pair, own in found.items() if own.peaks for number in pair}
    strays = {n for n in set(range(len(stated))) - tied if sketches.contrasts[n] > _faint(sketches)}
    reach, found = round(FAR_REACH * sketches.shape.min()), dict(found)
    for i, j in neighbours(stated, sketches.shape, -reach) if strays else ():
        if {i, j} & strays:
            peaks = matching.peaks(sketches[i], sketches[j], stated[j] - stated[i], reach)
            if len(peaks) == 1 and peaks[0].sigmas > FAR_SIGMAS:
                found[i, j] = Candidates(peaks, shows_detail=True)
    return found


def _own_error(shape: Array) -> float:
    """A stage that is fit for the lens errs by about a pixel, however small the frame."""
    return max(OWN_ERROR * float(shape.max()), 1.0)


def _fitted(stated: Array, shape: Array, offsets: dict[Pair, Peak]) -> Placement:
    """Drops the worst contradiction and fits again, until none is left."""
    count, offsets, stated = len(stated), dict(offsets), stated - stated.mean(axis=0)
    ridge = np.r_[np.full(2 * count, _own_error(shape)), np.full(4, STAGE_ERROR)] ** -2.0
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


def _chosen(peaks: list[Peak], expected: Array, shape: Array) -> Peak | None:
    """The peak that is clearly the nearest. Peaks along one stripe are no rivals."""
    distances = np.array([np.hypot(*(peak.offset - expected)) for peak in peaks])
    best, nearest = peaks[distances.argmin()], distances.min()
    close = np.flatnonzero(distances < CLEARLY_NEARER * nearest)
    gaps = (peaks[rival].offset - best.offset for rival in close)
    alone = all(gap @ best.precision @ gap < CONTRADICTION**2 for gap in gaps)
    likely = nearest < LIKELY_ERRORS * _own_error(shape) and best.correlation > LIKELY_MATCH
    return best if alone and (best.sure or likely) else None


def positioned(stated: Array, shape: Array, found: dict[Pair, Candidates]) -> Placement:
    """First by the seams that leave no doubt, and then by all. The positions' mean is zero."""
    placed = sure = _fitted(stated, shape, {k: own.only for k, own in found.items() if own.only})
    undecided = {pair: own.peaks for pair, own in found.items() if own.peaks and not own.only}
    for _ in range(ROUNDS if undecided else 0):
        chosen = {pair: _chosen(own, placed.offset(pair), shape) for pair, own in undecided.items()}
        placed = _fitted(stated, shape, sure.used | {k: peak for k, peak in chosen.items() if peak})
    return placed


def _matches_both_ways(sketches: Sketches, pair: Pair, peak: Peak) -> bool:
    """Whether the fields' far sides match as well, as on a lattice too coarse to show in reach."""
    first, second = (sketches[number] for number in pair)
    rivals = matching.peaks(first, second, -peak.offset, _reach(sketches.shape))
    return any(rival.sure and rival.z > peak.z - matching.AS_GOOD for rival in rivals)


def place(sketches: Sketches, stated: Array) -> tuple[Placement, list[Seam]]:
    """The positions that the seams give, and how each seam then looks."""
    found, shape = with_strays(sketches, stated, candidates(sketches, stated)), sketches.shape
    placed = positioned(stated, shape, found)
    seen = {
        (i, j): matching.agreement(sketches[i], sketches[j], placed.offset((i, j)))
        for i, j in neighbours(placed.positions, shape)
    }
    sure = [own for pair, own in seen.items() if pair in placed.used and placed.used[pair].sure]
    noise, seams = float(np.median([own.noise for own in sure] or 0)), []
    for pair, (correlation, contrasts) in seen.items():
        peaks = found[pair].peaks if pair in found else []
        repeats = sum(peak.sure for peak in peaks) > 1
        outcome: Outcome = "blank"
        if pair in placed.used:
            repeats = repeats or _matches_both_ways(sketches, pair, placed.used[pair])
            outcome = "repeats" if repeats else "matched" if found[pair].only else "slight"
        elif _shows_detail(sketches, contrasts, noise):
            if repeats and not _chosen(peaks, placed.offset(pair), shape):
                outcome = "ambiguous"
            elif correlation < LEAST_CORRELATION:
                outcome = "disagrees"
        seams.append(Seam(pair, outcome, correlation))
    return placed, seams
