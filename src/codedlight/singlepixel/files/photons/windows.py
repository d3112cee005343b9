"""The time in which each reading's photons are counted, from a time-tagged file's markers."""

from typing import NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.findings import numbered
from codedlight.io import limits
from codedlight.io.formats.ptu import TimeTags
from codedlight.singlepixel.files.photons.clock import Clock
from codedlight.singlepixel.files.photons.framing import MANY_PHOTONS, Framer
from codedlight.singlepixel.files.photons.markers import Roles, census, marker_roles
from codedlight.singlepixel.setup import SinglePixelSetup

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
        framing = Framer(tags, roles, clock, setup).best(starts)
    except InputError as error:
        said = (error.args[0], f"Its markers are {census(tags)}.", *notes)
        raise InputError(" ".join(said)) from None
    notes += framing.notes + framing.frames.notes
    chosen = framing.frames.firsts[:, None] + np.arange(setup.reading_count)
    begins, lengths = _pictures(roles, framing.starts, chosen, clock)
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


def _pictures(roles: Roles, starts: Array, chosen: Array, clock: Clock) -> tuple[Array, Array]:
    """The tick at which each picture begins, and its length in ticks."""
    each, intervals = roles.pictures_each, np.diff(starts, append=np.inf)
    if clock.is_steady:
        # The clock times a frame's last picture better than a marker that only closes it.
        used = np.unique(chosen // each)
        intervals[used] = np.diff(starts[used], append=np.inf)
    spans = np.where(intervals > clock.period + clock.tolerance, clock.period, intervals)
    if len(roles.stops):
        stops = np.append(roles.stops, np.inf)
        to_stop = stops[np.searchsorted(roles.stops, starts, side="right")] - starts
        has_stop = np.isfinite(to_stop) & (to_stop <= intervals)
        usual = np.median(to_stop[has_stop]) if has_stop.any() else clock.period
        # A start that was put back may come just before the stop of the picture before.
        has_stop &= to_stop > SHORTEST * usual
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
