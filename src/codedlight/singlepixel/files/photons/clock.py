"""Markers that were doubled or missed, which show against the mirrors' steady clock."""

from typing import NamedTuple

import numpy as np

from codedlight.core.arrays import Array

MOST_MISSED = 3
"""In a row. A longer gap is a pause."""
BOUNCE = 0.1
"""Markers within this share of a picture of each other are one pulse, counted twice."""
STEADY = 0.25
"""A clock is steady if its markers keep time to this share of a picture."""


class Clock(NamedTuple):
    """The usual ticks from one marker to the next, and by how many they may differ."""

    period: float
    tolerance: float

    @classmethod
    def of(cls, starts: Array) -> "Clock":
        intervals = np.diff(starts) if len(starts) > 1 else np.ones(1)
        intervals = intervals[intervals > BOUNCE * np.quantile(intervals, 0.75)]
        period = float(np.median(intervals))
        # Nine median deviations are six standard ones. Rounding to ticks adds up to two.
        scatter = 9 * float(np.median(abs(intervals - period)))
        return cls(period, min(max(scatter, 0.01 * period, 2), period / 2))

    @property
    def is_steady(self) -> bool:
        return self.tolerance < STEADY * self.period

    def breaks(self, starts: Array) -> Array:
        """The indices of the markers that came early or late."""
        return np.flatnonzero(self._is_off(np.diff(starts))) + 1

    def without_doubles(self, starts: Array) -> Array:
        """The markers, less bounces and any that lie between two consecutive beats."""
        close = np.flatnonzero(np.diff(starts) < BOUNCE * self.period)
        before = starts[np.maximum(close - 1, 0)]
        is_early = self._is_off(starts[close] - before) & ~self._is_off(starts[close + 1] - before)
        starts = np.delete(starts, close + ~is_early)
        if not self.is_steady:
            return starts
        kept = np.ones(len(starts), bool)
        for at in np.flatnonzero(np.diff(starts) < self.period - self.tolerance):
            beat = np.searchsorted(starts, starts[at] + self.period - self.tolerance)
            if kept[at] and beat < len(starts) and not self._is_off(starts[beat] - starts[at]):
                kept[at + 1 : beat] = False
        return np.asarray(starts[kept])

    def missed(self, starts: Array) -> Array:
        """How many beats passed with no marker, in each interval that ends on a beat."""
        intervals = np.diff(starts)
        skipped = np.round(intervals / self.period).astype(int) - 1
        on_beat = ~self._is_off(intervals - skipped * self.period)
        return np.asarray(skipped.clip(0) * (on_beat & (skipped <= MOST_MISSED) & self.is_steady))

    def _is_off(self, intervals: Array) -> Array:
        return np.asarray(abs(intervals - self.period) > self.tolerance)


def filled(starts: Array, missed: Array) -> Array:
    """The markers, with so many more spread evenly through each interval."""
    places = np.arange(len(starts)) + np.append(0, missed.cumsum())
    return np.interp(np.arange(places[-1] + 1), places, starts).round().astype(np.int64)
