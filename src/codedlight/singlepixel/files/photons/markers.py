"""What each marker line of a time-tagged file means.

A *picture* is what the mirrors show for one reading. One line marks where pictures begin. Another
may mark where they end, and a rarer one where frames begin or end. In image mode the header names
the lines, and a scan line's pixels are the pictures.
"""

from typing import NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.io.formats.ptu import MARKER_LINES, ImageScan, TimeTags
from codedlight.singlepixel.setup import SinglePixelSetup

AS_MANY = 0.8
"""A line with this share of another's markers may end the pictures that the other begins."""
DIM = 0.25
"""The time between pictures holds less than this share of the pictures' photons."""
ALIKE = 0.8
"""Intervals that take turns are told apart if the shorter is under this share of the longer."""
NONE = np.zeros(0, np.int64)


class Roles(NamedTuple):
    """The ticks of each kind of marker."""

    starts: Array
    stops: Array
    frames: Array
    pictures_each: int
    """How many pictures follow each start."""
    picture_ticks: float | None
    """How long each of several lasts, if the stops do not tell."""
    words: str
    """For a note: how the pictures are marked."""


def census(tags: TimeTags) -> str:
    """How many markers each line has, for a message."""
    found = {line: len(tags.markers.on(line)) for line in MARKER_LINES}
    return ", ".join(f"{many} on line {line}" for line, many in found.items() if many)


def marker_roles(tags: TimeTags, setup: SinglePixelSetup) -> Roles:
    """The roles that the setup states, or else the header, or else the markers themselves."""
    table, on = setup.readings, tags.markers.on
    lines = sorted((at for at in MARKER_LINES if len(on(at))), key=lambda at: -len(on(at)))
    if not lines:
        raise InputError(
            "this holds no markers, so its photons cannot be given to pictures. Connect the "
            "mirrors' trigger to a marker input, enable that input, and record again."
        )
    stated = table.picture_marker or ()
    for line in {*stated, table.frame_marker or lines[0]} - set(lines):
        raise InputError(
            f"there is no marker on line {line}, but {census(tags)}. "
            "Correct [readings] picture_marker or frame_marker."
        )
    scan = tags.scan
    # A pixel clock, which has many more markers than the scan lines, marks the pictures itself.
    is_scan = scan is not None and len(on(scan.start_line)) >= AS_MANY * len(on(lines[0]))
    if scan and is_scan and stated in ((), (scan.start_line,)):
        return _scan_roles(tags, scan, setup)
    others = [line for line in lines if line not in (*stated, table.frame_marker)]
    if not (stated or others):
        raise InputError(f"its only markers are {census(tags)}. Remove [readings] frame_marker.")
    opening: tuple[int, ...] = stated or (others.pop(0),)
    partners = [line for line in others if AS_MANY <= len(on(line)) / len(on(*opening)) <= 2]
    closing = partners[0] if partners else 0
    if closing and not stated:
        opening, closing = _ordered(tags, opening[0], closing)
    starts, stops = on(*opening), on(closing)
    words = f"begun by markers on line {' and '.join(map(str, sorted(opening)))}"
    if closing:
        words += f" and ended by those on line {closing}"
    elif both := _both_edges(tags, starts, setup.reading_count):
        (starts, stops), words = both, words.replace("begun", "begun and ended")
    frame_line: int | None = table.frame_marker
    if frame_line is None:
        # A marker for every pair tells nothing of frames.
        rare = (line for line in others if len(on(line)) < 0.4 * len(starts))
        frame_line = min(rare, key=lambda line: len(on(line)), default=0)
    each = table.pictures_per_marker or 1
    words += f", {each} to a marker" * (each > 1)
    words += f", with frame markers on line {frame_line}" * bool(frame_line)
    ticks = table.pattern_us * 1e-6 / tags.tick_s if table.pattern_us and each > 1 else None
    return Roles(starts, stops, on(frame_line), each, ticks, words)


def _scan_roles(tags: TimeTags, scan: ImageScan, setup: SinglePixelSetup) -> Roles:
    """A picture to each pixel, or else to each scan line if only that fits."""
    table, count, on = setup.readings, setup.reading_count, tags.markers.on
    starts, pixels = on(scan.start_line), scan.rows * scan.columns
    by_line = count not in (pixels, scan.columns) and count in (scan.rows, len(starts))
    each = table.pictures_per_marker or (1 if by_line else scan.columns)
    # One frame's pictures may fill several of the scanner's frames.
    is_part = scan.rows * each < count and not count % (scan.rows * each)
    frame_line = scan.frame_line * (not is_part)
    frames = on(frame_line if table.frame_marker is None else table.frame_marker)
    stops = on(scan.stop_line * (scan.stop_line != scan.start_line))
    ticks = None if len(stops) else scan.pixel_ticks * scan.columns / each or None
    unit = "pixel" if each == scan.columns else "line" if each == 1 else f"1/{each} line"
    words = f"one to each {unit} of a {scan.rows} × {scan.columns} scan"
    return Roles(starts, stops, frames, each, ticks, words)


def _ordered(tags: TimeTags, one: int, other: int) -> tuple[tuple[int, ...], int]:
    """Of two lines that take turns: those that begin pictures, and the one that ends them, or 0."""
    on = tags.markers.on
    one, other = sorted((one, other), key=lambda line: on(line)[0])
    (ticks, light), (back_ticks, back_light) = (
        _until(tags, on(first), on(second)) for first, second in ((one, other), (other, one))
    )
    if back_light * DIM > light:
        return (other,), one
    # Two lit halves of equal length are a pattern and its complement, each with its own line.
    are_halves = (
        min(ticks, back_ticks) > ALIKE * max(ticks, back_ticks) and back_light > DIM * light
    )
    are_apart = ticks + back_ticks < 1.5 * np.median(np.diff(on(one), append=on(other)[-1]))
    return ((one, other), 0) if are_halves and are_apart else ((one,), other)


def _until(tags: TimeTags, starts: Array, stops: Array) -> tuple[float, float]:
    """The usual ticks, and the mean photons, from each start to the next stop."""
    following = np.searchsorted(stops, starts, side="right")
    starts, stops = starts[following < len(stops)], stops[following[following < len(stops)]]
    if not len(starts):
        return 0.0, 0.0
    light = tags.photons_before(stops) - tags.photons_before(starts)
    return float(np.median(stops - starts)), float(light.mean())


def _both_edges(tags: TimeTags, ticks: Array, count: int) -> tuple[Array, Array] | None:
    """Starts and stops, if one line marks both: then lit and dim intervals take turns."""
    if len(ticks) < max(2 * count - 1, 4):
        return None
    intervals, light = np.diff(ticks), np.diff(tags.photons_before(ticks))
    short, long = np.quantile(intervals, (0.25, 0.75))
    is_lit = intervals > (short + long) / 2 if short < ALIKE * long else light > 0
    if (is_lit[1:] != is_lit[:-1]).mean() < 0.9:
        return None
    is_lit ^= light[is_lit].sum() < light[~is_lit].sum()
    if light[~is_lit].sum() >= DIM * light[is_lit].sum():
        return None
    begins = np.append(is_lit, not is_lit[-1])
    return ticks[begins], ticks[~begins]
