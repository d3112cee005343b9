"""Acquiring a single-pixel microscope's readings, frame by frame or as an unbroken stream."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from codedlight.core.arrays import Array
from codedlight.hardware.devices import TRIES, DeviceError, TimedProjector, needed
from codedlight.hardware.session import Session
from codedlight.io.outputs.recording import UNVERIFIED_NAME, GrowingArray
from codedlight.singlepixel.acquisition.counting import NO_SYNC, CountReader, SyncLost
from codedlight.singlepixel.acquisition.gating import gated_projector
from codedlight.singlepixel.acquisition.mirrors import Pictures, Placement
from codedlight.singlepixel.acquisition.pulses import in_turn
from codedlight.singlepixel.acquisition.resolving import resolved, summed
from codedlight.singlepixel.setup import Readings, SinglePixelSetup

PATTERN_US = 100.0
"""For a setup that gives none. Every ViALUX array is faster than this."""

RUN_S, RUN_FRAMES = 120.0, 1_000_000
"""The longest run without a pause. Its end is what proves that its start was sound."""


def as_counted(table: Readings) -> Readings:
    """``table`` for true counts with each pattern first, however its own data were saved."""
    return table.replace(unit="photons", noise=None, offset=0.0, inverted=False, swapped=False)


def record(
    setup: SinglePixelSetup,
    session: Session,
    placement: Placement,
    truth: Callable[[], Array] | None = None,
) -> None:
    """Measure the dark rate, then record frames. ``truth`` takes an image to pair with each."""
    instrument, pictures = session.instrument, Pictures(setup)
    projector, counter = gated_projector(instrument), needed(instrument.counter, "counter")
    setup, split = resolved(setup, counter, session.note)
    table = setup.readings
    picture_us = table.pattern_us or PATTERN_US
    reader = CountReader(
        projector, counter, pictures, placement, picture_us, session.report, session.poll
    )
    dark = round(reader.dark_counts_per_s() / split.dark_weight, 1)
    session.note(f"The dark rate is {dark:g} counts a second{' a channel' * (split.channels > 1)}.")
    if table.swapped or table.inverted or table.offset:
        session.note(
            "Each pattern is shown first and its true count is stored, so [readings] swapped, "
            "inverted and offset do not apply to this capture."
        )
    table = as_counted(table).replace(pattern_us=reader.picture_us, dark_counts_per_s=dark)
    frame_s, axes = pictures.per_frame * reader.picture_us / 1e6, session.axes
    unpaused = axes.names == ("t",) and (axes.interval_s or 0) <= 1.001 * frame_s
    streaming = unpaused and truth is None and reader.can_stream
    if streaming:
        session.axes = axes.replace(interval_s=frame_s)
        reader.load_stream()
    else:
        reader.load_frame(0)
    if (
        pictures.cycle > 1
        and isinstance(projector, TimedProjector)
        and unpaused
        and not reader.can_stream
    ):
        session.note(
            f"The {pictures.cycle} sets have {pictures.count:,} pictures, and the projector holds "
            f"{projector.capacity:,}. So there is a pause between frames, while the next set loads."
        )
    files = {"readings": "readings" if len(axes.names) > 1 else "readings.npy"}
    if truth is not None:
        files["truth"] = "truth" if axes.names else "truth.tif"
    warm_up = np.random.default_rng(0).poisson(100, setup.reading_count)
    setup = setup.replace(readings=table)
    session.begin(setup, warm_up, files, live_setup=split.summed_setup(setup))

    def stored(counts: Array) -> Array:
        values = counts[..., ::2] - counts[..., 1::2] if table.mode == "differences" else counts
        return split.arranged(values.astype(np.int32))

    def rows_at(path: Path) -> GrowingArray:
        shape = (*split.shape, setup.reading_count)
        return GrowingArray(session.recording.growing(path), shape, np.int32)

    rows = rows_at(session.recording.folder / "readings.npy")
    if streaming:
        _stream(session, reader, frame_s, pictures.cycle, rows, stored)
        return
    for place in session.places():
        readings, ended_s = stored(reader.frame(session.frames)[None]), time.perf_counter()
        if truth is not None:
            session.save_image("truth", place, truth())
            if session.hardware.confocal.exposure == "single":
                reader.forget()
        if len(place) > 1 and place[-1] == 0:
            rows = rows_at(session.recording.path_of("readings", "t", place[:1], ".npy"))
        if place:
            rows.append(readings)
        else:
            session.recording.write(rows.path, readings[0])
        session.recorded(np.array([ended_s]), summed(readings))
        if session.frames < session.time_points * session.hardware.z_planes:
            reader.load_frame(session.frames)


def _stream(
    session: Session,
    reader: CountReader,
    frame_s: float,
    cycle: int,
    rows: GrowingArray,
    stored: Callable[[Array], Array],
) -> None:
    """Frames with no pause between them. Those that are lost are made up for at the end.

    Every run begins with set 0, and frames are kept only when their set is due.
    """
    seconds = session.hardware.seconds or math.inf
    wanted = min(session.time_points, max(float(np.round(seconds / frame_s)), 1))
    longest = max(min(RUN_S // frame_s, RUN_FRAMES) // cycle, 1) * cycle
    left_out = "They are left out" + ", with all until their set's next turn" * (cycle > 1)
    empty_runs = doubtful = 0
    while rows.count < wanted:
        before = rows.count
        length = int(min(before % cycle + wanted - before, longest))
        if session.instrument.before_time_point is not None:
            session.instrument.before_time_point(before, time.perf_counter() - session.started_s)
        try:
            arrived = 0
            for counts in reader.stream(length):
                arrived += len(counts.values) + counts.spoiled
                if counts.spoiled:
                    session.report(
                        f"A sync pulse was missed near frame {rows.count + 1}, and spoiled "
                        f"{counts.spoiled} frames. {left_out}: times.npy shows the gap."
                    )
                if (due := in_turn(counts.passes, rows.count, cycle)).any():
                    rows.append(readings := stored(counts.values[due]))
                    session.recorded(counts.ended_s[due], summed(readings))
                if rows.count and session.stop.is_set():
                    return
            if arrived < length:
                session.report(f"The sync pulses stopped after frame {rows.count}.")
        except SyncLost as error:
            doubtful += rows.count > before
            aside = session.recording.folder / UNVERIFIED_NAME.format(doubtful)
            kept = f" The readings may be shifted, and are in {aside.name}." * (rows.count > before)
            session.report(f"The run from frame {before + 1} was repeated: {error}{kept}")
            rows.take_back(before, session.recording.growing(aside))
            session.take_back(before)
        empty_runs = empty_runs + 1 if rows.count == before else 0
        if empty_runs == TRIES:
            raise DeviceError(f"the counter keeps missing the projector's sync pulses. {NO_SYNC}")
