"""Photon counts for each picture of a sequence, never assigned to the wrong one.

The counter notes its running count and the time at each of the projector's sync pulses. The time
since the previous pulse tells which picture a pulse begins, so a missed pulse spoils the two
readings beside it and no others, and a stray one spoils nothing. Time cannot show a miss of the
very first pulse. Light that is counted before it can, where there is enough. The proof is that
every run has a known length, and its pulses are counted at the end.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from codedlight.core.arrays import Array
from codedlight.hardware.devices import (
    TRIES,
    DeviceError,
    Missed,
    PhotonCounter,
    Projector,
    TimedProjector,
)
from codedlight.singlepixel.acquisition.mirrors import Pictures, Placement
from codedlight.singlepixel.acquisition.pulses import JITTER, Pulses

POLL_S = 0.005
"""Short beside a live view's delay, and long beside the work of one poll."""

SILENCE_S = 0.5
"""With no pulse for this long, and for a few pictures, no more are coming."""

DARK_S = 0.2
"""Long enough to know a dark rate of 500 counts a second to a tenth."""

EARLY_SIGMAS = 6
"""So far above the dark rate, counts before a run's first pulse are light from the specimen."""

NO_SYNC = "Check the cable from the projector's sync output to the counter."


@dataclass(frozen=True)
class Counts:
    """Whole passes through a frame's pictures, and when each ended (perf_counter)."""

    values: Array
    """(passes, ..., pictures), with any channels and arrival-time bins between."""
    ended_s: Array
    passes: Array
    """Their numbers within the run."""
    spoiled: int
    """How many were left out, because a pulse was missed in them."""


class SyncLost(Missed):
    """A run's pulses do not add up, so all of its readings may be shifted."""


class CountReader:
    """Shows a setup's pictures and reads the counter: on the projector's clock if it has one."""

    def __init__(
        self,
        projector: Projector,
        counter: PhotonCounter,
        pictures: Pictures,
        placement: Placement,
        picture_us: float,
        report: Callable[[str], None],
        poll: Callable[[], None],
    ) -> None:
        self._projector, self._counter, self._placement = projector, counter, placement
        self._pictures, self._report, self._poll = pictures, report, poll
        self._timed = projector if isinstance(projector, TimedProjector) else None
        self._loaded: tuple[int, int, bool] | None = None
        self._dark_per_s: float | None = None
        self._early_runs = 0
        self.picture_us = picture_us
        """What was asked for until the first load, and then what the projector gives."""

    @property
    def can_stream(self) -> bool:
        """Whether frames can follow each other with no pause."""
        return self._timed is not None and self._pictures.count <= self._timed.capacity

    def dark_counts_per_s(self) -> float:
        """The whole count rate under a dark picture, with whatever leaks past the mirrors.

        This also proves the sync line before the specimen is lit.
        """
        if self._timed is None:
            self._projector.show(self._placement.dark())
            count = self._counter.count(DARK_S)
            self._projector.off()
            return float(np.sum(count)) / DARK_S
        self._load(0, 0, closed=True)
        passes = max(round(DARK_S * 1e6 / self.picture_us), 2)
        counts = self._whole_run(1, passes, passes + 1)
        dark = float(counts.sum()) / len(counts) * 1e6 / self.picture_us
        self._dark_per_s = dark
        return dark

    def frame(self, number: int) -> Array:
        """The counts (..., pictures) of the series' frame ``number``, under its own set."""
        if self._timed is None:
            shown = self._pictures.levels(*self._pictures.of_frame(number))
            counts = [self._stepped(levels) for levels in shown]
            self._projector.off()
            return np.moveaxis(np.array(counts).round(), 0, -1)
        parts = []
        for start, stop in self._parts(number):
            self._load(start, stop, closed=True)
            parts.append(self._whole_run(stop - start, 1, 1)[0])
        return np.concatenate(parts, axis=-1)

    def _parts(self, number: int) -> list[tuple[int, int]]:
        """A frame's pictures, in ranges that fit the projector's memory beside a closing one."""
        assert self._timed is not None
        (first, last), most = self._pictures.of_frame(number), self._timed.capacity - 1
        return [(start, min(start + most, last)) for start in range(first, last, most)]

    def _stepped(self, levels: Array) -> Array | float:
        self._poll()
        self._projector.show(self._placement.picture(levels))
        return self._counter.count(self.picture_us / 1e6)

    def forget(self) -> None:
        """Note that something else has used the projector's memory."""
        self._loaded = None

    def load_frame(self, number: int) -> None:
        """Store the first pictures for ``frame``, which can take seconds."""
        if self._timed is not None:
            self._load(*self._parts(number)[0], closed=True)

    def load_stream(self) -> None:
        """Store the pictures for ``stream``, which can take seconds."""
        self._load(0, self._pictures.count, closed=False)

    def stream(self, frames: int) -> Iterator[Counts]:
        """Up to so many frames with no pause, from set 0. SyncLost, at the end, takes them back."""
        self.load_stream()
        # The last picture ends only when another begins, so the sequence is played once more.
        return self._run(self._pictures.per_frame, frames, frames // self._pictures.cycle + 1)

    def _load(self, start: int, stop: int, closed: bool) -> None:
        """Store some pictures. A dark one after them, if ``closed``, gives the closing pulse."""
        assert self._timed is not None

        def pictures() -> Iterator[Array]:
            yield from map(self._placement.picture, self._pictures.levels(start, stop))
            yield from [self._placement.dark()] * closed

        if self._loaded != (start, stop, closed):
            self._loaded = None
            self.picture_us = self._timed.load(pictures(), stop - start + closed, self.picture_us)
            self._loaded = (start, stop, closed)

    def _whole_run(self, length: int, passes: int, repeats: int) -> Array:
        """Counts (passes, ..., pictures) from one run, repeated until it is sound."""
        for _ in range(TRIES):
            try:
                batches = list(self._run(length, passes, repeats))
                # A few lost passes of a long run change no average.
                if sum(len(batch.values) for batch in batches) > passes / 2:
                    return np.concatenate([batch.values for batch in batches])
            except SyncLost:
                pass
            self._report("A sync pulse was missed, so those readings were taken again.")
        raise DeviceError(f"the counter keeps missing the projector's sync pulses. {NO_SYNC}")

    def _false_start(self, totals: Array, times_s: Array) -> str | None:
        """Why a run's first two pulses show that it is shifted, if they do."""
        if abs((times_s[1] - times_s[0]) * 1e6 / self.picture_us - 1) > JITTER:
            return "the first sync pulses were not one picture apart."
        if self._dark_per_s is None:
            return None
        dark = self._dark_per_s * times_s[0] + 1
        early = totals[0] > 2 * dark + EARLY_SIGMAS * np.sqrt(dark)
        # Light before every run is a leak of the idle mirrors, and says nothing about pulses.
        self._early_runs = (self._early_runs + 1) * bool(early)
        return "light came before the first sync pulse." if self._early_runs == 1 else None

    def _run(self, length: int, passes: int, repeats: int) -> Iterator[Counts]:
        assert self._timed is not None
        assert self._loaded is not None
        picture_s = self.picture_us / 1e6
        start, stop, closed = self._loaded
        last = (stop - start + closed) * repeats - 1
        pulses, first, doubt = Pulses(length, picture_s), np.empty((2, 0)), None
        self._counter.arm(self.picture_us)
        armed_s = heard_s = time.perf_counter()
        try:
            self._timed.run(repeats)
            while True:
                self._poll()
                asked_s = time.perf_counter()
                totals, times_s = self._counter.read()
                if len(totals):
                    heard_s = time.perf_counter()
                    if first.shape[1] < 2:
                        first = np.hstack(
                            [first, [totals.reshape(len(totals), -1).sum(1), times_s]]
                        )
                        if first.shape[1] >= 2 and (doubt := self._false_start(*first)):
                            break
                    numbers, counts, ends_s = pulses.feed(totals, times_s)
                    wanted = numbers < passes
                    sound = ~np.isnan(counts).any(axis=tuple(range(1, counts.ndim)))
                    if wanted.any():
                        kept, spoiled = wanted & sound, int((wanted & ~sound).sum())
                        yield Counts(counts[kept], armed_s + ends_s[kept], numbers[kept], spoiled)
                # After the last pulse, listen a little longer: one more would mean a stray first.
                quiet_s = POLL_S if pulses.last >= last else SILENCE_S + picture_s
                if not len(totals) and asked_s - heard_s > 2 * picture_s + quiet_s:
                    break
                time.sleep(max(POLL_S - (time.perf_counter() - asked_s), 0))
        except BaseException:
            with suppress(DeviceError):
                self._counter.disarm()
            raise
        try:
            self._counter.disarm()
        except Missed as error:
            raise SyncLost(str(error)) from None
        finally:
            self._projector.off()
        if doubt:
            raise SyncLost(doubt)
        # Pulses that stopped before the run could have ended were lost at its end, not its start.
        if pulses.last != last and pulses.last_s > (last - 0.5) * picture_s:
            raise SyncLost(f"the counter saw pulses for {pulses.last + 1} of {last + 1} pictures.")
