"""The noise of each channel, and which directions of a matrix stand above noise.

The singular values of an m × n matrix of unit noise end near √m + √n (Marchenko and Pastur, 1967).
The largest scatters about that edge by the Tracy-Widom law: Johnstone, Annals of Statistics 29, 295
(2001), doi:10.1214/aos/1009210544. So a rank follows from a chosen rate of false alarms.
"""

import math
from collections.abc import Sequence

import numpy as np

from codedlight.core.arrays import Array
from codedlight.singlepixel.physics.noise import MAX_EXCESS_NOISE, noise_of_sums
from codedlight.singlepixel.sharing.channels.frames import Frames
from codedlight.singlepixel.sharing.channels.pooling import Channels
from codedlight.singlepixel.solvers.linear import USUAL_NOISE_TO_SIGNAL

FALSE_ALARMS = 0.01
"""The chance that noise adds a profile to a capture. One too many costs only time."""
SUBSETS = 4
"""Each set of columns that is tested is so many times smaller than the last. Few more are tried."""
FEWEST_SPARE = 8
"""With fewer directions left over, their spread says too little of the noise."""
FEWEST_COUNTS = 0.05
"""A darker channel is given the noise of so many counts, so that one count is no outlier."""
ROUNDING = 1e-4
"""Noise is never taken as less than this fraction of the channels' RMS."""


def edge(rows: int, columns: int, trials: int = 1) -> float:
    """What the squared singular values of unit noise stay under, in so many ``trials``."""
    roots = np.sqrt([max(rows, 1), max(columns, 1)])
    deviations = (1.5 * math.log(trials / FALSE_ALARMS)) ** (2 / 3)
    return float(roots.sum() ** 2 + deviations * roots.sum() * (1 / roots).sum() ** (1 / 3))


def rank(
    energies: Array, rows: int, columns: int, most: float, trials: int = 1
) -> tuple[int, float]:
    """How many of these falling squared singular values are signal, and the noise's variance.

    That is 1, unless the median of the rest shows more, and no more than ``most``.
    """
    energies, excess = energies[: min(rows, columns)], 1.0
    for found, energy in enumerate(energies):
        short, long = sorted((rows - found, columns - found))
        if short >= FEWEST_SPARE:
            usual = long - short / 3  # The median of the Marchenko-Pastur law, within 3%.
            excess = float(np.clip(np.median(energies[found:]) / usual, 1, most))
        if energy <= excess * edge(short, long, trials):
            return found, excess
    return len(energies), excess


def principal(matrix: Array) -> tuple[Array, Array]:
    """The left singular vectors, and the squared singular values, from the largest."""
    if len(matrix) > matrix.shape[1]:
        vectors, values, _ = np.linalg.svd(matrix, full_matrices=False)
        return vectors, values**2
    energies, vectors = np.linalg.eigh(matrix @ matrix.T)
    return vectors[:, ::-1], energies[::-1].clip(min=0)


def directions(whitened: Array, known: Array, most: float, trials: int = 1) -> tuple[Array, float]:
    """The orthonormal columns ``known``, and any more that stand out of a matrix with unit noise.

    Most of a specimen's signal lies in a few columns, where it would drown among the noise of all.
    So those with the most energy along the known directions are also tested by themselves. The
    second value is the noise's variance, as in ``rank``.
    """
    rest, excess, count = whitened - known @ (known.T @ whitened), None, whitened.shape[1]
    order = np.arange(count)
    while count and known.shape[1] < len(known):
        part, rows = rest[:, order[:count]], len(known) - known.shape[1]
        gram = part @ part.T if len(part) <= count else part.T @ part
        energies = np.linalg.eigvalsh(gram)[::-1]
        if excess is None:
            found, excess = rank(energies, rows, count, most, SUBSETS * trials)
        else:
            found = int(energies[0] > excess * edge(rows, count, SUBSETS * trials))
        if found:
            added = principal(part)[0][:, :found]
            known, rest = np.c_[known, added], rest - added @ (added.T @ rest)
        if count == len(order):
            order = np.argsort(-np.square(known.T @ whitened).sum(0))
        if count == len(order) or not found:
            count //= SUBSETS
    return known, excess or 1.0


def side_by_side(columns: Sequence[Array]) -> Array:
    """Arrays (frames, channels, n) as one matrix (channels, all the frames' n)."""
    return np.concatenate([frame for each in columns for frame in each], 1)


def _scatter_of_sums(sample: Sequence[Frames]) -> Array | None:
    """Each channel's variance as its pairs' sums show it, if no specimen can vary those."""
    if not all(one.predictor.solver.system.has_equal_sums for one in sample):
        return None
    return np.asarray(np.mean([noise_of_sums(one.sums[0]) ** 2 for one in sample], 0))


class ChannelNoise:
    """The variance of one measurement in each channel, given a ``sample`` of the frames.

    Counts of photons tell their own, frame by frame. Otherwise it is as stated, or as the pairs'
    sums or the finest patterns bound it, and then as the channels' disagreement shows it.
    """

    def __init__(self, channels: Channels, sample: Sequence[Frames]) -> None:
        table, columns = channels.setup.readings, side_by_side([one.columns for one in sample])
        self._floor = (ROUNDING * np.sqrt(np.square(columns).mean())) ** 2 or 1.0
        self._floor = max(self._floor, FEWEST_COUNTS * bool(table.unit))
        self._unlit = table.per_pattern * (table.dark_counts * channels.dark_share + table.offset)
        self._fixed = self._most = None
        self.most_excess = MAX_EXCESS_NOISE**2
        """The real variance is at most so many times that which ``of`` gives."""
        scatter = _scatter_of_sums(sample)
        if table.noise is not None:
            self._fixed = np.full(channels.count, table.noise**2 * table.per_pattern)
        elif not table.unit or table.mode == "differences":
            self._fixed, self._most = self._estimated(sample, columns, scatter)
        if scatter is not None:
            known = np.concatenate([self.of(one) for one in sample]).mean(0)
            self.most_excess = float(
                np.clip(1.1 * scatter.sum() / known.sum(), 1, self.most_excess)
            )

    def _estimated(
        self, sample: Sequence[Frames], columns: Array, scatter: Array | None
    ) -> tuple[Array, Array]:
        """The likely variances and their upper bounds, by factor analysis."""
        if scatter is not None:
            variances = most = fallback = scatter + self._floor
        else:
            detail = np.concatenate([one.detail for one in sample])
            variances = most = detail[..., detail.shape[2] // 2 :].var(2).mean(0) + self._floor
            fallback = USUAL_NOISE_TO_SIGNAL * most
        if min(columns.shape) < 2 * FEWEST_SPARE:
            return fallback, most
        for _ in range(4):
            whitened = columns / np.sqrt(variances)[:, None]
            vectors, energies = principal(whitened)
            basis = vectors[
                :, : rank(energies, len(columns), columns.shape[1], self.most_excess)[0]
            ]
            rest = np.square(whitened - basis @ (basis.T @ whitened)).mean(1)
            # A channel that makes most of a profile has nothing to disagree with.
            spare = 1 - np.square(basis).sum(1)
            variances = np.where(spare > 0.3, variances * rest / spare.clip(min=0.3), fallback)
            variances = variances + self._floor
        return variances, np.where(spare > 0.3, variances, most)

    def of(self, frames: Frames, at_most: bool = False) -> Array:
        """(frames, channels): the likely variance, or where that is a guess its upper bound."""
        known = self._most if at_most and self._most is not None else self._fixed
        if known is None:
            known = abs(frames.sums.mean(2) + self._unlit)
        return np.broadcast_to(known + self._floor, frames.light.shape[:2])
