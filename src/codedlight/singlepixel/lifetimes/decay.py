"""What the bins count of an exponential decay, and a lifetime from a decay's mean arrival time.

    bin b = Σ_j R_j · [F(end of b − t_j) − F(start of b − t_j)]
    F(u) = ⌊u / T⌋ + (1 − exp(−(u mod T) / τ)) / (1 − exp(−T / τ))

The instrument response is the shares R_j at times t_j. F is how much of each pulse's fluorescence
has arrived by time u, with a pulse every T, so a decay that outlasts T wraps into the next period.

The mean arrival time rises with τ, and is all that a single exponential's photons tell of it:
Köllner and Wolfrum, Chem. Phys. Lett. 200, 199 (1992), doi:10.1016/0009-2614(92)87068-Z. For a
mixture it gives the mean of the lifetimes, each weighted by its light, if none of them wraps far.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from codedlight.core.arrays import Array

TABLE_STEPS = 300
"""Of the table from mean arrival time to lifetime."""
SHORTEST_BINS, LONGEST_WINDOWS = 0.05, 2.0
"""The table's ends. A longer decay is so flat that it cannot be told from a background."""


@dataclass(frozen=True)
class DecayModel:
    """The instrument's side of a decay. A result stores it as its ``record``."""

    bins: int
    bin_ns: float
    period_ns: float | None
    """None where a decay is over before the next pulse."""
    response: Array
    """Shares at ``steps`` even times in each bin, from the first bin."""
    steps: int = 1
    start_ns: float = 0.0
    """The time of the response's first share."""

    def record(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.__annotations__} | {
            "response": np.trim_zeros(self.response.round(7), "b").tolist()
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        keys: dict[str, Any] = record | {"response": np.array(record["response"])}
        return cls(**keys)

    @cached_property
    def _widths(self) -> Array:
        """Of the bins, as fractions. The next pulse may cut the last one short."""
        return np.asarray(
            ((self.period_ns or np.inf) / self.bin_ns - np.arange(self.bins)).clip(0, 1)
        )

    @property
    def flat(self) -> Array:
        """The shares (bins,) of a background, which arrives at any time."""
        return np.asarray(self._widths / self._widths.sum())

    @cached_property
    def _convolution(self) -> tuple[Array, Array]:
        """Every time from a share to a bin's edge, and their weights (times, edges)."""
        (shares,) = self.response.nonzero()
        lags = np.arange(self.bins + 1) * self.steps - shares[:, None]
        weights = np.zeros((np.ptp(lags) + 1, self.bins + 1))
        weights[lags - lags.min(), np.arange(self.bins + 1)] = self.response[shares, None]
        return np.arange(lags.min(), lags.max() + 1) * self.bin_ns / self.steps, weights

    def decays(self, lifetimes_ns: Array, delay_ns: float = 0.0) -> Array:
        """The shares (lifetimes, bins) of each decay's counts, with the response so much later."""
        (times, weights), rates = self._convolution, 1 / np.asarray(lifetimes_ns)[:, None]
        times = times - self.start_ns - delay_ns
        if self.period_ns is None:
            arrived = -np.expm1(-times.clip(min=0) * rates)
        else:
            pulses, since = np.divmod(times, self.period_ns)
            arrived = pulses + np.expm1(-since * rates) / np.expm1(-self.period_ns * rates)
        counts = np.diff(arrived @ weights).clip(min=0) * self._widths
        return np.asarray(counts / (counts.sum(1, keepdims=True) + 1e-300))

    @cached_property
    def times_ns(self) -> Array:
        """Of the bins' middles. Those before the pulse belong to the one before, a period later."""
        times = (np.arange(self.bins) + 0.5) * self.bin_ns
        peak = self.response.argmax()
        (dark,) = np.nonzero(self.response[:peak] < 0.01 * self.response[peak])
        onset = self.start_ns + dark.max(initial=-self.steps) * self.bin_ns / self.steps
        return np.asarray(times + (self.period_ns or 0) * (times + self.bin_ns / 2 < onset))

    def lifetimes_ns(self, mean_times_ns: Array) -> Array:
        """The lifetimes whose decays have these means of ``times_ns``. NaN beyond the longest."""
        ends = SHORTEST_BINS * self.bin_ns, LONGEST_WINDOWS * self.bins * self.bin_ns
        lifetimes = np.geomspace(*ends, TABLE_STEPS)
        means = np.maximum.accumulate(self.decays(lifetimes) @ self.times_ns)
        return np.asarray(np.interp(mean_times_ns, means, lifetimes, right=np.nan))
