"""Readings from a photon counter's own files: PicoQuant's .ptu, and Becker & Hickl's .sdt.

Either becomes counts (frames, channels, bins, readings), of which the setup's axes are kept.

``markers``, ``clock``, ``frames``, ``framing`` and ``windows``
    Of time tags: what each marker means, and so in which time each reading is counted.
``counting``
    Their photons, counted when they are asked for.
``curves``
    Of decay curves: which belongs to which picture.
``bins``
    Of both: arrival-time bins and channels.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError, blaming
from codedlight.core.findings import AS_RECORDED
from codedlight.io.arrays.lazy import LazyArray, Loaded
from codedlight.io.arrays.views import Transposed
from codedlight.io.formats import kinds
from codedlight.io.formats.ptu import read_time_tags
from codedlight.io.formats.sdt import read_curves
from codedlight.singlepixel.files.photons.bins import Binning, binning, detectors
from codedlight.singlepixel.files.photons.counting import Counted
from codedlight.singlepixel.files.photons.curves import arranged
from codedlight.singlepixel.files.photons.frames import SERIES_AXES
from codedlight.singlepixel.files.photons.windows import picture_windows
from codedlight.singlepixel.setup import SinglePixelSetup

RECORDING_KEYS = (
    "picture_marker",
    "frame_marker",
    "pictures_per_marker",
    "skip_markers",
    "missed_markers",
    "detectors",
)
"""Those of [readings] that say how to read the file. They do not apply to what is read from it."""
LATE_SHARE = 0.02
"""A note is made if more of the photons than this fall after the last bin."""


class Recording(NamedTuple):
    """Counts (frames, channels, bins, readings), and how they were had."""

    counts: LazyArray
    bins: Binning
    decays: Array
    """(detectors, raw bins)."""
    words: str
    notes: list[str]
    pattern_us: float | None = None


def open_photons(
    path: Path, setup: SinglePixelSetup
) -> tuple[LazyArray, list[str], SinglePixelSetup]:
    """The readings, notes on them, and the setup with all that the file adds."""
    table = setup.readings
    with blaming(path):
        if table.mode == "differences":
            raise InputError('this holds counts, not differences. Set mode = "pairs" or "single".')
        found = (_time_tags if kinds.is_time_tags(path) else _decay_curves)(path, setup)
        names = _axis_names(found, setup)
    bins, (frames, channels, _, readings) = found.bins, found.counts.shape
    summary = f"{AS_RECORDED} {frames} × {readings} pictures"
    summary += f" of {found.pattern_us:.4g} µs" if found.pattern_us else ""
    summary += f", {found.words}."
    summary += f" Its {channels} detectors are the channels." * (channels > 1)
    axes: dict[str, Any] = {"names": names}
    if bins.bin_ns:
        axes |= {"bin_ns": bins.bin_ns, "period_ns": bins.period_ns}
        summary += f" Arrival times are in {bins.length} bins of {bins.bin_ns:.4g} ns"
        summary += f", each {bins.factor:.4g} of the file's" * (bins.factor > 1)
        summary += f", with a pulse every {bins.period_ns:.4g} ns." if bins.period_ns else "."
        decay = found.decays.sum(0)
        if (late := 1 - bins.of_curves(decay).sum() / decay.sum()) > LATE_SHARE:
            found.notes.append(
                f"{late:.0%} of the photons arrive after the last bin, and were left out. "
                "Check [axes] bin_ns and period_ns."
            )
    elif found.decays.shape[1] > 1:
        summary += ' Arrival times were summed: add "h" to [axes] names to keep them.'
    keys: dict[str, Any] = dict.fromkeys(RECORDING_KEYS)
    keys["pattern_us"] = found.pattern_us or table.pattern_us
    if _is_in_raw_bins(response := table.response_array, found):
        keys["response_array"] = bins.of_curves(np.asarray(response))
    setup = setup.replace(axes=setup.axes.replace(**axes), readings=table.replace(**keys))
    order = [{"c": 1, "h": 2}.get(name, 0) for name in names]
    return Transposed(found.counts, [*order, 3]), [summary, *found.notes], setup


def _is_in_raw_bins(response: Array | None, found: Recording) -> bool:
    """Whether a response has the counter's own bins, as its software exports them."""
    bins, length = found.bins, 0 if response is None else response.shape[-1]
    return length != bins.length and -1 < length / bins.factor - bins.length < bins.length / 2


def _time_tags(path: Path, setup: SinglePixelSetup) -> Recording:
    tags = read_time_tags(path)
    if tags.bin_ns is None and "h" in setup.axes.names:
        raise InputError(
            'this was recorded in T2 mode, which keeps no arrival times. Remove "h" from [axes] '
            "names for an image of intensity, or record in T3 mode."
        )
    windows, chosen = picture_windows(tags, setup), detectors(tags.decays.sum(1), setup)
    decays = tags.decays[chosen.channels[: len(tags.decays)] >= 0]
    bins = binning(decays.sum(0), tags.bin_ns, tags.tick_s * 1e9, setup.axes)
    notes = [*tags.notes, *windows.notes, *chosen.notes]
    counts = Counted(tags, windows, chosen, bins)
    return Recording(counts, bins, decays, windows.words, notes, windows.pattern_us)


def _decay_curves(path: Path, setup: SinglePixelSetup) -> Recording:
    curves = read_curves(path)
    notes = list(curves.notes)
    raw = arranged(curves.counts, setup, notes)
    decays = raw.sum((1, 2))
    chosen = detectors(decays.sum(1), setup)
    decays = decays[chosen.channels[: len(decays)] >= 0]
    bins = binning(decays.sum(0), curves.bin_ns, curves.period_ns, setup.axes)
    frames = [chosen.summed(bins.of_curves(frame)) for frame in raw.swapaxes(0, 1)]
    counts = Loaded(np.array(frames).swapaxes(2, 3))
    return Recording(counts, bins, decays, "each a decay curve", notes + chosen.notes)


def _axis_names(found: Recording, setup: SinglePixelSetup) -> tuple[str, ...]:
    """The setup's, with time added if the file has several frames and they have no name."""
    names, frames = setup.axes.names, len(found.counts)
    series = [name for name in names if name in SERIES_AXES]
    if len(series) > 1:
        raise InputError(
            f"this is one run of frames, which cannot be both {' and '.join(series)}. Keep one of "
            "them in [axes] names."
        )
    if series or frames == 1:
        return names
    if setup.cycle == 1:
        advice = ' If they are pairs, set mode = "pairs".' * (setup.readings.mode == "single")
        found.notes.append(f"The file's {frames} frames were taken as time points.{advice}")
    return ("t", *names)


def read_decays(path: Path, setup: SinglePixelSetup, lengths: dict[str, int]) -> Array:
    """All of a file's photons in the setup's bins: (bins,), or (channels, bins) if it has those.

    ``lengths`` has those of the data's axes, where they are known.
    """
    period_ns: float | None
    with blaming(path):
        if kinds.is_time_tags(path):
            tags = read_time_tags(path)
            decays, raw_ns, period_ns = tags.decays, tags.bin_ns, tags.tick_s * 1e9
            if raw_ns is None:
                raise InputError("this is in T2 mode, with no arrival times. Record it in T3 mode.")
        else:
            counts, raw_ns, period_ns, _ = read_curves(path)
            by_block = len(counts) == 1 and counts.shape[1] == lengths.get("c")
            decays = counts.sum((0, 2, 3) if by_block else (1, 2, 3))
        lit = np.flatnonzero(decays.any(1))
        is_alike = np.isin(setup.readings.detectors or -1, lit).all()
        table = setup.readings.replace(detectors=setup.readings.detectors if is_alike else None)
        decays = detectors(decays.sum(1), setup.replace(readings=table)).summed(decays)
        bins = binning(decays.sum(0), raw_ns, period_ns, setup.axes)
    found = bins._replace(length=lengths.get("h", bins.length)).of_curves(decays)
    return np.asarray(found[0] if len(found) == 1 else found)
