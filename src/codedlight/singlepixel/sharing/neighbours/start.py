"""The dynamics from which learning starts, read off the readings with no image.

The specimen's spectrum is the power law under which each frame alone is likeliest. How fast it
changes shows where a set comes again, since two such frames differ only by change and noise.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from codedlight.singlepixel.sharing.neighbours.grid import frequencies
from codedlight.singlepixel.sharing.neighbours.process import Dynamics, Series

POWER_LAWS = ((3.5, 0.3), (3.5, 0.15), (3.5, 0.6), (2.5, 0.6), (2.0, 1.5))
"""Each exponent, and its corner over the coarse grid's highest frequency. The first is usual."""
USUAL_LEAD = 4.0
"""The log odds in favour of the usual law."""
CHANGE_CORNER = 1.5
"""Change is finer than the specimen, by this factor on the corner."""
FLASH_LAW = (3.0, 0.45)
"""Of something that appears, which may be small."""
FIRST_FLOW, FIRST_STEP, FIRST_JITTER = 0.2, 0.025, 0.03
"""The standard deviations from which the flow's are learned, in coarse cells a frame."""
FIRST_GAIN = 1e-3
"""The variance of the brightness's change from which its own is learned."""
LEAST_CHANGE, UNKNOWN_CHANGE, FLICKER_SHARE = 0.01, 0.05, 0.1
"""Shares of the specimen's variance at the start, and the flicker's share of the change."""
LEAST_SPAN, LEAST_SIGNAL = 5, 0.2
"""A contrast is the mean of at least so many frames', and at least this share of their noise."""


def _spectrum(places: Tensor, exponent: float, corner: float) -> Tensor:
    spectrum: Tensor = (1 + (places / corner).square()) ** (-exponent / 2)
    return spectrum / spectrum.sum()


class Start:
    """For sets whose ``cosines`` (sets, count, y, x) give readings of fields of unit variance."""

    def __init__(self, cosines: Tensor, flat: Tensor, coarse: tuple[int, int]) -> None:
        self._flat, self._coarse = flat, coarse
        self._places = frequencies((cosines.shape[2], cosines.shape[3]), coarse)
        rows, parts = cosines.flatten(2), []
        for law in POWER_LAWS:  # Every frame has a mean of 1, so the first cosine is left out.
            detail = (_spectrum(self._places, *law) * (self._places > 0)).flatten()
            parts.append(torch.linalg.eigh((rows * detail) @ rows.mT))
        self._sizes = torch.stack([part.eigenvalues for part in parts]).clamp(min=0)
        self._axes = torch.stack([part.eigenvectors for part in parts])

    def __call__(self, series: Series) -> Dynamics:
        """Dynamics on the coarse grid that share too little rather than too much."""
        # Readings whose noise is far above the usual were left out.
        usual = series.variances[:, :-1].median()
        is_used = series.variances < 1e4 * usual.maximum(series.variances[:, -1].min())
        contrasts = self._contrasts(series, is_used)
        flat, scale = self._flat[series.sets], contrasts[:, None]
        values = flat + (series.values - flat) / scale.sqrt()
        evened = replace(series, values=values, variances=series.variances / scale)
        law, variance = self._likeliest(evened, is_used)
        signal = float(self._sizes[law].mean()) * variance
        share, most = _changed_shares(series, is_used, signal * contrasts + 1e-30)
        dynamics = self.usual(len(series.values), law, variance, share, most)
        return replace(dynamics, contrasts=contrasts)

    def _contrasts(self, series: Series, is_used: Tensor) -> Tensor:
        """Each set sees another part of the contrast, so it is averaged over a cycle."""
        is_used = is_used[:, :-1]
        counts, detail = is_used.sum(1), (series.values - self._flat[series.sets])[:, :-1]
        power, noise = (
            (each * is_used).sum(1) / counts.clamp(min=1)
            for each in (detail.square(), series.variances[:, :-1])
        )
        logs = ((power - noise).maximum(LEAST_SIGNAL * power) + 1e-20).log()
        frames = torch.arange(len(logs))
        span = min(len(self._flat) * -(-LEAST_SPAN // len(self._flat)), len(logs))
        firsts = (frames - span // 2).clamp(0, len(logs) - span)[:, None]
        weights = ((frames >= firsts) & (frames < firsts + span)) * counts + 1e-6 * counts
        logs = weights @ logs / (weights.sum(1) + 1e-20)
        return (logs - logs.mean()).exp()

    def usual(
        self, frames: int, law: int = 0, variance: float = 1, share: float = 1, most: float = 1
    ) -> Dynamics:
        """Of a specimen with this power law and variance, of which this ``share`` is new."""
        exponent, corner = POWER_LAWS[law]
        fields, ones = torch.ones(frames, *self._coarse), torch.ones(frames)
        return Dynamics(
            images=fields,
            spectrum=variance * _spectrum(self._places, exponent, corner),
            contrasts=ones,
            change_spectrum=_spectrum(self._places, exponent, CHANGE_CORNER * corner),
            flash_spectrum=_spectrum(self._places, *FLASH_LAW),
            change=share * variance,
            most_change=most * variance,
            places=fields,
            frames=ones,
            steps=0 * fields,
            flicker=FLICKER_SHARE * share * variance,
            flashes=0 * fields,
            gain=FIRST_GAIN,
            gains=ones,
            flow=torch.zeros(frames, 2, *self._coarse),
            flow_variances=torch.tensor([[FIRST_FLOW, FIRST_STEP, FIRST_JITTER]] * 2).square(),
            noise=1.0,
            noises=ones,
        )

    def _likeliest(self, series: Series, is_used: Tensor) -> tuple[int, float]:
        """The number of a power law, and the variance of a pixel."""
        detail = (series.values - self._flat[series.sets]) * is_used
        noise = (series.variances * is_used)[:, :-1].mean(1)
        squares = torch.empty(len(POWER_LAWS), *detail.shape)
        for number in series.sets.unique():
            own = series.sets == number
            squares[:, own] = (detail[own] @ self._axes[:, number]).square()
        lit = noise > 0
        squares, sizes, noise = squares[:, lit], self._sizes[:, series.sets[lit]], noise[lit, None]
        whole = (detail[lit].square().mean() + 1e-20) / sizes.mean((1, 2)).clamp(min=1e-30)
        variances = torch.logspace(-2.5, 1, 15)[:, None] * whole
        expected = variances[..., None, None] * sizes + noise
        costs = (squares / expected + expected.log()).mean(2).sum(2) / 2
        # The frames may all show one specimen, so each set counts once.
        costs = costs * len(series.sets[lit].unique())
        costs[:, 0] -= USUAL_LEAD
        level, law = divmod(int(costs.argmin()), len(POWER_LAWS))
        return law, float(variances[level, law]) if lit.any() else 1.0


def repeat_lag(sets: Tensor) -> int:
    """After how many frames a set usually comes again, or 0 if none does."""
    repeats = [int((sets[lag:] == sets[:-lag]).sum()) for lag in range(1, len(sets))]
    return repeats.index(max(repeats)) + 1 if any(repeats) else 0


def _changed_shares(series: Series, is_used: Tensor, signal: Tensor) -> tuple[float, float]:
    """Of each frame's ``signal`` variance: about how much is new in each frame, and at most."""
    if not (lag := repeat_lag(series.sets)):
        return UNKNOWN_CHANGE, math.inf
    both, noise = is_used[lag:] & is_used[:-lag], series.variances[lag:] + series.variances[:-lag]
    both[:, -1] = False
    both &= (series.sets[lag:] == series.sets[:-lag])[:, None]
    if not both.any():
        return UNKNOWN_CHANGE, math.inf
    signal = signal[lag:].maximum(signal[:-lag])[:, None]
    squares, noise = (series.values[lag:] - series.values[:-lag]).square() / signal, noise / signal
    excess = ((squares - noise) * both).sum(1)[both.any(1)] / both.sum(1)[both.any(1)]
    # Change grows more slowly than the time between two frames once they have little in common.
    share = float(excess.median()) / math.sqrt(lag)
    doubt = 4 * noise[both].mean() / both.sum().sqrt()
    most = (excess.mean().clamp(min=0) + doubt) if series.noise_is_known else squares[both].mean()
    return min(max(share, LEAST_CHANGE), 1), float(most)
