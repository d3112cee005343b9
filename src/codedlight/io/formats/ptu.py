"""PicoQuant's time-tagged files, decoded by ptufile a chunk at a time.

Each record is a photon, a marker or an overflow of the clock. A *marker* is a pulse on one of four
input lines. Time is counted in *ticks*, which in T3 mode are the laser's pulses. There a photon
also has its arrival time after the pulse, as the number of a raw bin. T2 records lack that.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.io import limits

if TYPE_CHECKING:
    from ptufile import PtuFile

CHUNK_RECORDS = 2**18
"""Decoded at once. Each takes some 80 bytes while it is counted."""
MARKER_LINES = (1, 2, 3, 4)
MOST_RAW_BINS = 2**15
T2_SYNC = 0x40
"""The top seven bits of a laser pulse's own T2 record, which ptufile reports as a photon."""


class ImageScan(NamedTuple):
    """What the header of a file in image mode says. A marker line that it omits is 0."""

    rows: int
    columns: int
    start_line: int
    stop_line: int
    frame_line: int
    pixel_ticks: int


class Markers(NamedTuple):
    """A value for each marker record, in order of time."""

    ticks: Array
    masks: Array
    """Bit 0 is set for line 1, and so on."""
    photons_before: Array
    quiet_ticks: Array
    """Since the last photon."""

    def on(self, *lines: int) -> Array:
        """The ticks at which any of these lines has a marker."""
        mask = sum(1 << (line - 1) for line in set(lines) if line)
        return np.unique(self.ticks[self.masks & mask > 0])


@dataclass(frozen=True, eq=False)
class TimeTags:
    """All that one pass over a file tells, but for the photons themselves."""

    path: Path
    tick_s: float
    bin_ns: float | None
    """The width of a raw bin. None in T2 mode."""
    markers: Markers
    decays: Array
    """The photons in each raw bin, (detectors, bins), up to the last detector with any."""
    last_tick: int
    scan: ImageScan | None
    notes: tuple[str, ...]
    chunk_bases: Array
    """The ticks that overflows have added before each chunk."""
    chunk_ends: Array

    @property
    def rough_shape(self) -> tuple[int, int]:
        """The frames and the pictures of each, if the rarest markers part the commonest."""
        found = sorted(filter(len, map(self.markers.on, MARKER_LINES)), key=len)
        if not found:
            return 0, 0
        between = np.diff(np.unique([0, *np.searchsorted(found[-1], found[0]), len(found[-1])]))
        each = int(np.median(between)) if np.median(between) > 2 else len(found[-1])
        return len(found[-1]) // each, each * (self.scan.columns if self.scan else 1)

    def photons_before(self, ticks: Array) -> Array:
        """How many photons came before the markers at these ticks."""
        found = np.searchsorted(self.markers.ticks, ticks)
        return np.asarray(np.append(self.markers.photons_before, self.decays.sum())[found])

    def count(self, start: int, stop: int) -> int:
        """How many photons came from this tick up to that."""
        chunks = self.photons(start, stop)
        return sum(int(((start <= ticks) & (ticks < stop)).sum()) for ticks, _, _ in chunks)

    def photons(self, start: int, stop: int) -> Iterator[tuple[Array, Array, Array]]:
        """The ticks, detectors and raw bins of the chunks that hold the photons of this time."""
        first, last = np.searchsorted(self.chunk_ends, (start, stop))
        with _opened(self.path) as file:
            for chunk in range(first, min(last + 1, len(self.chunk_ends))):
                records, _ = _decoded(file, chunk)
                yield _photons(records, int(self.chunk_bases[chunk]))


@contextmanager
def _opened(path: Path) -> "Iterator[PtuFile]":
    from ptufile import PtuFile

    # ptufile prints what is odd in a header. What matters becomes a note or an error here.
    logging.getLogger("ptufile").setLevel(logging.CRITICAL)
    with limits.reading(path), path.open("rb") as handle, PtuFile(handle) as file:
        file.tags.setdefault("Measurement_Mode", file.record_type >> 8 & 0xFF)
        yield file


def _decoded(file: "PtuFile", chunk: int) -> tuple[Array, int]:
    """A chunk's records, timed from its start, and the ticks that its overflows add."""
    from ptufile import PtuRecordType

    first = chunk * CHUNK_RECORDS
    # ptufile counts overflows from 0 at every call. An added record of time 0 reveals their sum.
    words = np.zeros(min(CHUNK_RECORDS, file.number_records - first) + 1, np.uint32)
    file.filehandle.seek(file.record_offset + first * words.itemsize)
    words[:-1] = np.frombuffer(file.filehandle.read(words[:-1].nbytes), "<u4")
    records = file.decode_records(words)
    if not file.is_t3 and file.record_type != PtuRecordType.PicoHarpT2:
        records["channel"][words >> 25 == T2_SYNC] = -1
    return records[:-1], int(records["time"][-1])


def _photons(records: Array, base: int) -> tuple[Array, Array, Array]:
    at = np.flatnonzero(records["channel"] >= 0)
    bins = records["dtime"][at] if "dtime" in (records.dtype.names or ()) else np.zeros_like(at)
    ticks = records["time"][at].astype(np.int64) + base
    return ticks, records["channel"][at].astype(np.intp), bins.astype(np.intp)


def read_time_tags(path: Path) -> TimeTags:
    """One pass over a file, which is remembered while the file stays the same."""
    with limits.reading(path):
        status = path.stat()
    return _read_time_tags(path.absolute(), status.st_size, status.st_mtime_ns)


@lru_cache(2)  # The readings and the instrument response.
def _read_time_tags(path: Path, size: int, modified_ns: int) -> TimeTags:
    with _opened(path) as file:
        missing = file.record_offset + 4 * file.number_records - size
        if missing > 0:
            raise InputError(f"this is truncated by {missing:,} bytes. Copy it again.")
        decays, found, bases, ends = np.zeros((1, 1), np.int64), list[Markers](), [0], [0]
        last_photon = 0
        for chunk in range(-(-file.number_records // CHUNK_RECORDS)):
            records, overflow = _decoded(file, chunk)
            ticks, detectors, bins = _photons(records, bases[-1])
            at = np.flatnonzero(records["marker"])
            before = np.cumsum(records["channel"] >= 0)[at]
            times = records["time"][at].astype(np.int64) + bases[-1]
            ticks = np.append(last_photon, ticks)
            quiet = times - ticks[before]
            found.append(Markers(times, records["marker"][at], before + decays.sum(), quiet))
            decays, last_photon = _with_photons(decays, detectors, bins), int(ticks[-1])
            bases.append(bases[-1] + overflow)
            ends.append(max(ends[-1], int(ticks.max()), int(times.max(initial=0)), bases[-1]))
        if not decays.any():
            raise InputError("this holds no photons. Check the detector, and record it again.")
        markers = Markers(*map(np.concatenate, zip(*found, strict=True)))
        if (np.diff(markers.ticks) < 0).any() or not file.global_resolution > 0:
            raise ValueError("its clock does not run forwards")
        if file.is_t3:
            empty = min(file.number_bins_in_period, MOST_RAW_BINS) - decays.shape[1]
            decays = np.pad(decays, [(0, 0), (0, max(empty, 0))])
        return TimeTags(
            path,
            file.global_resolution,
            file.tcspc_resolution * 1e9 if file.is_t3 else None,
            markers,
            decays,
            ends[-1],
            _image_scan(file),
            _complaints(file),
            np.array(bases[:-1]),
            np.array(ends[1:]),
        )


def _with_photons(decays: Array, detectors: Array, bins: Array) -> Array:
    """``decays`` with these photons added, and grown to hold them."""
    rows = max(len(decays), int(detectors.max(initial=0)) + 1)
    columns = max(decays.shape[1], int(bins.max(initial=0)) + 1)
    added = np.bincount(detectors * columns + bins, minlength=rows * columns).reshape(rows, columns)
    added[: len(decays), : decays.shape[1]] += decays
    return added


def _image_scan(file: "PtuFile") -> ImageScan | None:
    names = ("PixY", "PixX", "LineStart", "LineStop", "Frame")
    rows, columns, *lines = (int(file.tags.get(f"ImgHdr_{name}", 0)) for name in names)
    start, stop, frame = (line * (line in MARKER_LINES) for line in lines)
    if columns < 1 or not start:
        return None
    pixel_ticks = round(file.tags.get("ImgHdr_TimePerPixel", 0) * 1e-3 / file.global_resolution)
    return ImageScan(max(rows, 1), columns, start, stop, frame, pixel_ticks)


def _complaints(file: "PtuFile") -> tuple[str, ...]:
    """What the recording software itself found wrong."""
    from ptufile import PtuMeasurementWarnings, PtuStopReason

    notes = []
    if (file.measurement_warnings or 0) & PtuMeasurementWarnings.EVENTS_DROPPED:
        notes.append("The counter dropped records, so some readings are low. Dim the light.")
    if (reason := file.stop_reason) is not None and reason < PtuStopReason.UNKNOWN:
        notes.append(f"The recording was stopped by an error: {reason.name}.")
    return tuple(notes)
