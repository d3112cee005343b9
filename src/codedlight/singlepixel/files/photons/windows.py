"""The time in which each reading's photons are counted, from a time-tagged file's markers."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.findings import numbered
from codedlight.io import limits
from codedlight.io.formats.ptu import TimeTags
from codedlight.singlepixel.files.photons.clock import Clock, filled
from codedlight.singlepixel.files.photons.frames import (
    SKIP_REMEDY,
    Frames,
    refuse_doubtful,
    whole_frames,
)
from codedlight.singlepixel.files.photons.markers import DIM, NONE, Roles, census, marker_roles
from codedlight.singlepixel.setup import SinglePixelSetup

MANY_PHOTONS = 20
"""A time that should hold so many is not empty by chance."""
UNEQUAL = 0.1
"""Unequal pictures are cut to one length if they add this share to the variance of shot noise."""
SHORTEST = 0.5
"""Of the usual picture. Cutting all to less would waste most of the light."""
SAME = 0.01
"""Lengths within this share of each other are one, rounded."""


class Windows(NamedTuple):
    """From which tick, and up to which, each reading is counted: (frames, readings)."""

    starts: Array
    stops: Array
    pattern_us: float
    words: str
    """How the pictures are marked."""
    notes: list[str]


def picture_windows(tags: TimeTags, setup: SinglePixelSetup) -> Windows:
    """The windows of every whole frame. Markers that could mean two things are refused."""
    roles, table, notes = marker_roles(tags, setup), setup.readings, list[str]()
    found = roles.starts[table.skip_markers or 0 :]
    if not len(found):
        raise InputError(f"there are only {len(roles.starts)} markers. Lower skip_markers.")
    total = len(found) * roles.pictures_each
    limits.refuse_above(limits.PICTURES, total, "this recording", tags.path, "pictures")
    clock = Clock.of(found)
    starts = clock.without_doubles(found)
    if len(starts) < len(found):
        doubles = numbered(np.flatnonzero(~np.isin(found, starts)))
        notes.append(f"Doubled markers, told by their timing, were passed over: {doubles}.")
    try:
        starts, frames = _best_framing(tags, roles, starts, clock, setup, notes)
    except InputError as error:
        raise InputError(f"{error.args[0]} Its markers are {census(tags)}.") from None
    begins, lengths = _pictures(tags, roles, starts, clock)
    chosen = frames.firsts[:, None] + np.arange(setup.reading_count)
    notes += frames.notes
    if _is_cut_short(tags, begins[chosen[-1, -1]], lengths[chosen[-1, -1]]):
        what = "so the last frame was left out" if len(chosen) > 1 else "whose reading is too low"
        notes.append(f"The recording ends within the last picture, {what}.")
        chosen = chosen[: max(len(chosen) - 1, 1)]
    begins, lengths = begins[chosen], _equalised(tags, lengths[chosen], roles, setup, notes)
    # Rounding must not make one window reach into the next.
    first, last = begins.round().astype(np.int64), (begins + lengths).round().astype(np.int64)
    pattern_us = float(f"{np.median(lengths) * tags.tick_s * 1e6:.7g}")
    if table.pattern_us and abs(table.pattern_us / pattern_us - 1) <= SAME:
        pattern_us = table.pattern_us
    return Windows(first, last, pattern_us, roles.words, notes)


def _best_framing(
    tags: TimeTags,
    roles: Roles,
    starts: Array,
    clock: Clock,
    setup: SinglePixelSetup,
    notes: list[str],
) -> tuple[Array, Frames]:
    """The markers, with any that were missed, and their frames. Whole frames are preferred."""
    tried: list[tuple[Array, Array, Frames | InputError, list[str]]] = []
    for missed in _ways_to_fill(starts, clock, roles, setup):
        said = list[str]()
        repaired = _opening(tags, roles, filled(starts, missed), clock, setup, said)
        try:
            tried.append((missed, repaired, _framed(tags, roles, repaired, clock, setup), said))
        except InputError as error:
            tried.append((missed, repaired, error, said))
    whole = [one for one in tried if isinstance(one[2], Frames) and not one[2].notes]
    missed, starts, frames, said = (whole or tried)[0]
    if isinstance(frames, InputError):
        raise frames
    if missed.any():
        notes.append(
            f"Missed markers, told by their timing, were put back after marker "
            f"{numbered(np.flatnonzero(missed))}. If the mirrors paused there instead, set "
            "[readings] missed_markers = false."
        )
    notes += said
    return starts, frames


def _ways_to_fill(
    starts: Array, clock: Clock, roles: Roles, setup: SinglePixelSetup
) -> list[Array]:
    """How many markers each interval may lack, the likeliest first.

    A gap of whole beats is missed markers, unless the mirrors pause so after every frame.
    """
    every, stated = clock.missed(starts), setup.readings.missed_markers
    none, count = np.zeros_like(every), max(setup.reading_count // roles.pictures_each, 1)
    if stated is False or not every.any():
        return [none]
    within, added = every.copy(), 0
    for at in np.flatnonzero(every):
        within[at] *= bool((at + 1 + added) % count)
        added += within[at]
    repaired = filled(starts, within)
    ends = np.arange(count, len(repaired) - 1, count)
    pauses = len(ends) and np.isin(ends, clock.breaks(repaired)).all()
    ways = [within, every] if pauses else [every]
    return ways if stated else [*ways, none]


def _opening(
    tags: TimeTags,
    roles: Roles,
    starts: Array,
    clock: Clock,
    setup: SinglePixelSetup,
    notes: list[str],
) -> Array:
    """The ticks at which pictures begin, if the markers turn out to end them."""
    photons, count = tags.photons_before(starts[[0, -1]]), setup.reading_count
    is_closing = not len(roles.stops) and _ends_dark(tags, starts) and photons[0]
    if (
        is_closing
        and not len(starts) * roles.pictures_each % count
        and not setup.readings.skip_markers
    ):
        notes.append("No photon follows the last marker, so each was taken to end its picture.")
        return np.append(round(starts[0] - clock.period), starts)
    return starts


def _ends_dark(tags: TimeTags, starts: Array) -> bool:
    """Whether no photon follows the last marker, although nearly every picture has many."""
    before = tags.photons_before(starts)
    if len(starts) < 2 or before[-1] < tags.decays.sum():
        return False
    light = np.diff(before)
    return bool(np.median(light) >= MANY_PHOTONS and (light > 0).mean() > 0.9)


def _framed(
    tags: TimeTags, roles: Roles, starts: Array, clock: Clock, setup: SinglePixelSetup
) -> Frames:
    """The frames that frame markers show, or else pauses, or else counting."""
    each, count = roles.pictures_each, setup.reading_count
    is_closed = not len(roles.stops) and _ends_dark(tags, starts)
    starts = starts[: len(starts) - (is_closed and setup.readings.skip_markers is None)]
    total = len(starts) * each
    if len(roles.frames):
        slack = clock.period / each / 2
        breaks = np.searchsorted(starts, roles.frames - slack) * each
        # A frame's end may be marked as its last picture begins.
        breaks += not total % count and bool((breaks % count == count - 1).all())
        frames = whole_frames(total, breaks, each, setup)
        if frames.is_confirmed or not frames.unfinished:
            refuse_doubtful(frames, total, True, setup)
            return frames
    else:
        breaks = clock.breaks(starts) * each
        with suppress(InputError):
            frames = whole_frames(total, breaks, each, setup)
            is_whole = total % count and not frames.unfinished and frames.lead_in <= each
            if len(breaks) and (frames.is_confirmed or is_whole):
                refuse_doubtful(frames, total, True, setup)
                return frames
        frames = whole_frames(total, NONE, each, setup)
    _refuse_gaps(tags, frames, starts, clock, each, setup)
    refuse_doubtful(frames, total, bool(len(roles.frames)), setup)
    return frames


def _refuse_gaps(
    tags: TimeTags, frames: Frames, starts: Array, clock: Clock, each: int, setup: SinglePixelSetup
) -> None:
    """Raise if pictures are left over, and their count may not be the whole story."""
    count, spare = setup.reading_count, (len(starts) * each - frames.lead_in) % setup.reading_count
    if not spare or setup.readings.skip_markers is not None or not clock.period > 1:
        return
    late = np.flatnonzero(np.diff(starts) > 1.5 * clock.period) + 1
    late = late[(late * each - frames.lead_in) % count > 0]
    if len(late) and frames.unfinished:
        raise InputError(
            f"{frames.unfinished} pictures are left over, and marker {late[0] + 1} comes late but "
            "out of step, so some before it may be lost. If none is, set [readings] skip_markers "
            "= 0."
        )
    light = np.diff(tags.photons_before(starts), append=tags.decays.sum())
    if spare == each == 1 and 100 * light[0] < DIM * np.median(light) < light[-1]:
        raise InputError(
            "there is one marker too many, and the first picture is dark. Either the first "
            f"marker or the last begins no picture. To say which, {SKIP_REMEDY}, 1 or 0."
        )


def _pictures(tags: TimeTags, roles: Roles, starts: Array, clock: Clock) -> tuple[Array, Array]:
    """The tick at which each picture begins, and its length in ticks."""
    each, intervals = roles.pictures_each, np.diff(starts, append=np.inf)
    spans = np.where(intervals > clock.period + clock.tolerance, clock.period, intervals)
    if len(roles.stops):
        stops = np.append(roles.stops, np.inf)
        to_stop = stops[np.searchsorted(roles.stops, starts, side="right")] - starts
        has_stop = np.isfinite(to_stop) & (to_stop <= intervals)
        usual = np.median(to_stop[has_stop]) if has_stop.any() else clock.period
        spans = np.where(has_stop, to_stop, np.minimum(usual, intervals))
    elif roles.picture_ticks:
        spans = np.minimum(roles.picture_ticks * each, intervals)
    elif len(starts) == 1:
        raise InputError("one marker cannot time the pictures. Add [readings] pattern_us.")
    begins = starts[:, None] + spans[:, None] * np.arange(each) / each
    return begins.ravel(), np.repeat(spans / each, each)


def _is_cut_short(tags: TimeTags, start: float, length: float) -> bool:
    """Whether the records end within this picture, although others have photons to their ends."""
    markers, recorded = tags.markers, tags.last_tick - start
    if recorded >= (1 - SAME) * length or np.median(markers.quiet_ticks) > 0.1 * length:
        return False
    photons = tags.decays.sum() - tags.photons_before(np.array([round(start)]))[0]
    return bool(photons * (length - recorded) > MANY_PHOTONS * max(recorded, 1))


def _equalised(
    tags: TimeTags, lengths: Array, roles: Roles, setup: SinglePixelSetup, notes: list[str]
) -> Array:
    """The lengths to count for. They are made equal, as a scaled count would not be Poisson's."""
    us, stated = tags.tick_s * 1e6, setup.readings.pattern_us
    shortest, usual, longest = np.quantile(lengths, (0, 0.5, 1)) * us
    if stated and stated < (1 - SAME) * usual and stated <= (1 + SAME) * shortest:
        notes.append(
            f"Of each picture's {usual:.4g} µs, the first {stated:g} were counted, as [readings] "
            "pattern_us says."
        )
        return np.minimum(lengths, stated / us)
    if stated and stated > (1 + SAME) * usual:
        notes.append(f"The pictures last {usual:.4g} µs, so pattern_us = {stated:g} was not used.")
    photons = tags.decays.sum() / max(lengths.size, len(roles.starts) * roles.pictures_each)
    worst = np.square(lengths / np.median(lengths) - 1)
    # One odd picture among many hardly moves the mean, but spoils its own reading.
    if np.ptp(lengths) <= 2 or photons * max(worst.mean(), worst.max() / 100) < UNEQUAL:
        return lengths
    spread = f"pictures last from {shortest:.4g} to {longest:.4g} µs"
    if shortest < SHORTEST * usual:
        raise InputError(
            f"the {spread}, and number {lengths.argmin() + 1} is the shortest. Its marker may be "
            f"false. If it is not, set [readings] pattern_us = {shortest:.4g} to count that "
            "much of each."
        )
    notes.append(f"The {spread}. So that they compare, only the first {shortest:.4g} were counted.")
    return np.full_like(lengths, lengths.min())
