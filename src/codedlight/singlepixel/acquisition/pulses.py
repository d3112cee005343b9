"""Which picture each sync pulse begins, and which frames continue a cycle of patterns."""

import numpy as np

from codedlight.core.arrays import Array

JITTER = 0.02
"""A true pulse comes within this share of a picture of when it is due."""


class Pulses:
    """Numbers a run's sync pulses, and cuts the counts between them into passes."""

    def __init__(self, pictures: int, picture_s: float) -> None:
        self._pictures, self._picture_s = pictures, picture_s
        self.last, self.last_s = -1, 0.0
        self._first_pass = 0
        self._totals, self._times = np.empty(0), np.empty(0)

    def _numbered(self, times_s: Array) -> Array:
        """Each pulse's picture, or −1 for one that came when none was due."""
        if self.last < 0:
            self.last_s = float(times_s[0]) - self._picture_s
        steps = np.diff(times_s, prepend=self.last_s) / self._picture_s
        if (abs(steps - 1) < JITTER).all():
            self.last, self.last_s = self.last + len(steps), float(times_s[-1])
            return np.arange(self.last - len(steps), self.last) + 1
        numbers = np.full(len(times_s), -1)
        for place, time_s in enumerate(times_s.tolist()):
            step = (time_s - self.last_s) / self._picture_s
            # Two clocks drift apart a little over a long gap.
            if step > 0.5 and abs(step - round(step)) < JITTER + 2e-4 * step:
                self.last, self.last_s = self.last + round(step), time_s
                numbers[place] = self.last
        return numbers

    def feed(self, totals: Array, times_s: Array) -> tuple[Array, Array, Array]:
        """The passes that these pulses complete: their numbers, counts and ends. NaN if missed.

        ``totals`` is (pulses, ...), and the counts are (passes, ..., pictures).
        """
        numbers = self._numbered(times_s)
        known, length = numbers >= 0, self._pictures
        start = self._first_pass * length
        gap, each = self.last + 1 - start - len(self._totals), totals.shape[1:]
        all_totals = np.concatenate(
            [self._totals.reshape(-1, *each), np.full((gap, *each), np.nan)]
        )
        all_times = np.concatenate([self._times, np.full(gap, np.nan)])
        all_totals[numbers[known] - start] = totals[known]
        all_times[numbers[known] - start] = times_s[known]
        passes = (len(all_totals) - 1) // length
        done = passes * length
        self._totals, self._times = all_totals[done:], all_times[done:]
        self._first_pass += passes
        counts = np.diff(all_totals[: done + 1], axis=0).reshape(passes, length, *each)
        ends = all_times[length : done + 1 : length]
        return (
            np.arange(self._first_pass - passes, self._first_pass),
            np.moveaxis(counts, 1, -1),
            ends,
        )


def in_turn(passes: Array, stored: int, cycle: int) -> Array:
    """Which of a run's sound ``passes`` may follow so many ``stored`` frames, as a mask.

    Pass n showed set n mod ``cycle``, and so must stored frame n. After a lost pass, those up to
    its set's next turn are left out too, which is the least that keeps the order.
    """
    kept = np.zeros(len(passes), bool)
    for place, number in enumerate(passes.tolist()):
        if (number - stored) % cycle == 0:
            kept[place], stored = True, stored + 1
    return kept
