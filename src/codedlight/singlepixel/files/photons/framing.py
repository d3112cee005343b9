"""Which picture markers begin frames, once any that were missed are put back.

Frame markers decide, or else the pauses between frames, or else counting. The light around the
first and last markers shows whether they begin pictures at all.
"""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.findings import numbered
from codedlight.io.formats.ptu import TimeTags
from codedlight.singlepixel.files.photons.clock import Clock, filled
from codedlight.singlepixel.files.photons.frames import (
    SKIP_REMEDY,
    Frames,
    refuse_doubtful,
    whole_frames,
)
from codedlight.singlepixel.files.photons.markers import DIM, NONE, Roles
from codedlight.singlepixel.setup import SinglePixelSetup

MANY_PHOTONS = 20
"""A time that should hold so many is not empty by chance."""
DARK = 0.1
"""No picture has under this share of the light that nine in ten of them exceed."""
LATE = 1.5
"""An interval of so many pictures could hide a marker."""


@dataclass
class Framing:
    """The tick of each picture marker, the frames that those make, and what was assumed."""

    starts: Array
    frames: Frames
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Framer:
    """What a recording's markers are judged by."""

    tags: TimeTags
    roles: Roles
    clock: Clock
    setup: SinglePixelSetup

    def best(self, starts: Array) -> Framing:
        """The likeliest framing that leaves nothing out, or else the least repaired sure one."""
        tried = list[Framing | InputError]()
        for missed in self._ways_to_fill(starts):
            try:
                tried.append(framing := self._framing(filled(starts, missed)))
            except InputError as error:
                tried.append(error)
                continue
            framing.notes += [
                "Missed markers, told by their timing, were put back after marker "
                f"{numbered(np.flatnonzero(missed))}. If the mirrors paused there instead, set "
                "[readings] missed_markers = false."
            ] * bool(missed.any())
        sound = [one for one in tried if isinstance(one, Framing)]
        whole = [one for one in sound if not one.frames.notes]
        best = (whole or [one for one in sound[::-1] if one.frames.is_confirmed] or tried)[0]
        if isinstance(best, InputError):
            raise best
        if len(late := self._late(best.starts, best.frames)):
            best.notes.append(
                f"The mirrors were taken to have stalled before marker {numbered(late)}. If "
                "markers were lost there instead, later readings belong to other patterns."
            )
        return best

    @property
    def _is_trusted(self) -> bool:
        """Whether the setup says where the first frame begins."""
        return self.setup.readings.skip_markers is not None

    def _ways_to_fill(self, starts: Array) -> list[Array]:
        """How many markers each interval may lack, the likeliest first.

        A gap of whole beats is missed markers, unless the mirrors pause so after every frame.
        """
        every, stated = self.clock.missed(starts), self.setup.readings.missed_markers
        none = np.zeros_like(every)
        if stated is False or not every.any():
            return [none]
        count = max(self.setup.reading_count // self.roles.pictures_each, 1)
        within, added = every.copy(), 0
        for at in np.flatnonzero(every):
            within[at] *= bool((at + 1 + added) % count)
            added += within[at]
        repaired = filled(starts, within)
        ends = np.arange(count, len(repaired) - 1, count)
        pauses = len(ends) and np.isin(ends, self.clock.breaks(repaired)).all()
        ways = [within, every] if pauses else [every]
        return ways if stated else [*ways, none]

    def _framing(self, starts: Array) -> Framing:
        """If no picture follows the last marker, it ends one. So then may all the others."""
        each, count = self.roles.pictures_each, self.setup.reading_count
        may_close = not (self._is_trusted or len(self.roles.stops))
        is_closed = may_close and self._is_dark(starts, starts[-1])
        first = round(starts[0] - self.clock.period)
        if is_closed and not len(starts) * each % count and self._is_lit(starts, first):
            starts = np.append(first, starts)
            note = "A picture comes before the first marker and none after the last, so each "
            return Framing(starts, self._frames(starts), [note + "was taken to end its picture."])
        frames = self._frames(starts)
        if is_closed and frames.firsts[-1] + count == len(starts) * each:
            frames = self._frames(starts[:-1])
        return Framing(starts, frames)

    def _light(self, starts: Array) -> Array:
        return np.diff(self.tags.photons_before(starts), append=self.tags.decays.sum())

    def _is_dark(self, starts: Array, tick: int) -> bool:
        """Whether the beat from this tick is too dark to be a picture."""
        light = self._light(starts)[:-1]
        if not len(light) or np.median(light) < MANY_PHOTONS:
            return False
        found = self.tags.count(tick, round(tick + self.clock.period))
        return bool(found < DARK * np.quantile(light, 0.1))

    def _is_lit(self, starts: Array, tick: int) -> bool:
        """Whether the beat from this tick is as bright as a picture may be."""
        found = self.tags.count(tick, round(tick + self.clock.period))
        return bool(found > DIM * np.median(self._light(starts)))

    def _frames(self, starts: Array) -> Frames:
        each, setup = self.roles.pictures_each, self.setup
        total, has_marks = len(starts) * each, bool(len(self.roles.frames))
        if has_marks:
            frames = whole_frames(total, self._marked_breaks(starts), each, setup)
        else:
            frames = self._parted_by_pauses(starts) or whole_frames(total, NONE, each, setup)
        if not (frames.is_confirmed or self._is_trusted):
            self._refuse_spare_markers(starts, frames)
        refuse_doubtful(frames, total, has_marks, setup)
        return frames

    def _parted_by_pauses(self, starts: Array) -> Frames | None:
        """The frames, if the breaks in the clock lie between them and are no mere stalls."""
        each, breaks = self.roles.pictures_each, self.clock.breaks(starts)
        total = len(starts) * each
        with suppress(InputError):
            frames = whole_frames(total, breaks * each, each, self.setup)
            is_whole = not frames.unfinished and frames.lead_in <= each
            if frames.is_confirmed or (is_whole and total % self.setup.reading_count):
                return frames
        return None

    def _marked_breaks(self, starts: Array) -> Array:
        """The first picture after each frame marker, which may begin a frame or end one."""
        each, count, period = self.roles.pictures_each, self.setup.reading_count, self.clock.period
        marks, total = self.roles.frames, len(starts) * each
        at = np.searchsorted(starts, marks - period / each / 2)
        breaks = at * each
        is_early = abs(starts[0] - marks[0] - period) <= self.clock.tolerance
        are_last = not total % count and (breaks % count == count - 1).all()
        is_doubtful = (is_early or are_last) and not (self._is_trusted or len(self.roles.stops))
        if is_doubtful and self._is_lit(starts, round(starts[0] - period)):
            raise InputError(
                "by the frame markers and the light, the first picture has no marker. If the frame "
                "marker begins it, list both lines as [readings] picture_marker. If it has one, "
                "set skip_markers = 0."
            )
        # A frame's end may be marked with the marker that closes it, which no picture follows.
        runs = np.diff(breaks)
        has_closing = len(runs) and np.median(runs) % count == each
        are_ends = (breaks[0] and not breaks[0] % count) or breaks[-1] == total - each
        is_closing = np.isin(at + 1, self.clock.breaks(starts)) | bool(has_closing and are_ends)
        is_closing &= bool(has_closing or (not len(runs) and breaks[0]))
        return np.asarray(np.minimum(breaks + are_last + each * is_closing, total))

    def _late(self, starts: Array, frames: Frames) -> Array:
        """The indices of the markers within whole frames that another could have come before."""
        is_late = np.diff(starts) > LATE * self.clock.period
        if len(self.roles.stops):
            is_late &= np.diff(np.searchsorted(self.roles.stops, starts, side="right")) != 1
        late = np.flatnonzero(is_late) + 1
        pictures = late * self.roles.pictures_each
        into = pictures - frames.firsts[np.searchsorted(frames.firsts, pictures, side="right") - 1]
        return np.asarray(late[(into > 0) & (into < self.setup.reading_count)])

    def _refuse_spare_markers(self, starts: Array, frames: Frames) -> None:
        """Raise if markers are left over, and it is unclear which."""
        each, count = self.roles.pictures_each, self.setup.reading_count
        late = self._late(starts, frames)
        if len(late) and frames.unfinished > each:
            raise InputError(
                f"{frames.unfinished} pictures are left over, and marker {late[0] + 1} comes late "
                "but out of step, so some before it may be lost. If none is, set [readings] "
                "skip_markers = 0."
            )
        has_spare = each == 1 == len(starts) % count and not frames.lead_in
        if has_spare and self._is_dark(starts, starts[0]) and self._is_lit(starts, starts[-1]):
            raise InputError(
                "there is one marker too many, and the first picture is dark. Either the first "
                f"marker or the last begins no picture. To say which, {SKIP_REMEDY}, 1 or 0."
            )
