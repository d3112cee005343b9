"""One run of numbers that is not a whole number of frames: a raw trace, or one that is one off."""

from typing import NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.singlepixel.setup import Readings, SinglePixelSetup

LEAST_PATTERNS = 32
"""With fewer, the solver cannot tell where a reading was lost or doubled."""
LEAST_SAMPLES = 3
"""For each reading of a trace. With two, its steps could be pairs of readings."""
UNEVEN = 1.5
"""A trace has lost samples where its times are this many usual intervals apart."""
MOST_LOST = 0.5
"""The share of a trace's samples that may be filled in. Beyond it, the times are not believed."""


class Run(NamedTuple):
    """A file's only signal, with the time of each value if it has that too."""

    values: Array
    times: Array | None = None


class Repaired(NamedTuple):
    """Readings (frames × readings,), the table that describes them, and what was done."""

    values: Array
    table: Readings
    note: str


def is_one_series(setup: SinglePixelSetup) -> bool:
    """Whether one long run is cut into frames: one axis is named, or the patterns cycle."""
    return len(setup.axes.names) == 1 or (not setup.axes.names and setup.cycle > 1)


def repaired(run: Run, setup: SinglePixelSetup) -> Repaired | None:
    """Whole frames from a run. None if its length is wrong in any other way."""
    size, count, table = len(run.values), setup.reading_count, setup.readings
    evened = None if table.is_trace else _one_off(run.values, setup)
    if size < LEAST_SAMPLES * count and not table.is_trace:
        return evened
    try:
        return _from_trace(run, setup)
    except InputError as error:
        if evened:
            return evened
        remedy = f'If it holds {size // count} frames, add [axes] names = ["t"].'
        if size % count:
            remedy = "If it holds readings, look for missing or extra ones."
        remedy = f"{setup.cycling_remedy(size)} {remedy}".lstrip()
        raise InputError(
            f"there are {size} values, where a frame is {count} readings, and {error.args[0]}"
            + f" {remedy}" * ("[axes]" not in error.args[0] and not table.is_trace)
        ) from None


def _one_off(values: Array, setup: SinglePixelSetup) -> Repaired | None:
    """Frames from one reading too few or too many. The solver finds where it belongs."""
    count, table = setup.reading_count, setup.readings
    whole = count * (max(round(len(values) / count), 1) if is_one_series(setup) else 1)
    if abs(len(values) - whole) != 1 or setup.pattern_count < LEAST_PATTERNS:
        return None
    note = f"There are {len(values)} readings, not {whole}: one was "
    if len(values) > whole:
        return Repaired(values[:-1], table, note + "probably doubled, so the last was dropped.")
    padded = np.append(values, values[-table.per_pattern])
    return Repaired(padded, table, note + "probably lost, so the end was padded with a repeat.")


def _from_trace(run: Run, setup: SinglePixelSetup) -> Repaired:
    from codedlight.singlepixel.files.trace import Pictures, find_steps

    table, count, places = setup.readings, setup.reading_count, _evenly_timed(run)
    pictures = Pictures(
        count,
        is_series=is_one_series(setup),
        are_pairs=table.mode == "pairs",
        is_inverted=table.inverted,
        first_is_brightest=_first_is_brightest(setup),
        period=table.trace_period,
        start=table.trace_start and float(np.searchsorted(places, table.trace_start)),
    )
    steps = find_steps(run.values[places], pictures)
    values, kept = steps.means(), steps.plateaus.shape[1]
    if not table.is_trace and _repeats_better(run.values, count, steps.plateaus):
        raise InputError(
            "they could be a raw trace or a series of frames. For a series, add [axes] names = "
            f'["t"] and give whole frames. For a trace, add [readings] trace_period = '
            f"{steps.period:.6g}."
        )
    if table.unit:
        # Only a sum of counts has Poisson's noise. It lasts as long as its samples do.
        values, factors = steps.plateaus.sum(1), {"offset": kept, "saturation": kept}
        factors |= {"pattern_us": kept / steps.period}
        stated = {
            key: getattr(table, key) * by for key, by in factors.items() if getattr(table, key)
        }
        table = table.replace(**stated)
    first = places[np.clip(round(steps.start), 0, len(places) - 1)]
    note = (
        f"The readings are a raw trace: {len(values)} steps of {steps.period:.4g} samples"
        f"{' with dark gaps' * steps.has_gaps}, from sample {first}. "
        f"Of each, {kept} settled {'sample was' if kept == 1 else 'samples were'} "
        f"{'summed' if table.unit else 'averaged'}."
    )
    return Repaired(values, table.replace(trace_period=None, trace_start=None), note)


def _evenly_timed(run: Run) -> Array:
    """Which sample stands for each tick of an even clock. One that was lost repeats the last."""
    every = np.arange(len(run.values))
    if run.times is None or len(every) < 2:
        return every
    intervals = np.diff(run.times)
    usual = float(np.median(intervals))
    if intervals.min() <= 0 or intervals.max() < UNEVEN * usual:
        return every
    ticks = round((run.times[-1] - run.times[0]) / usual) + 1
    if len(every) < (1 - MOST_LOST) * ticks:
        return every
    middles = run.times[0] + usual * (np.arange(ticks) + 0.5)
    return np.asarray(np.searchsorted(run.times, middles) - 1)


def _first_is_brightest(setup: SinglePixelSetup) -> bool:
    """Whether the first picture has every mirror on, as in each order of these two families."""
    table, numbers = setup.patterns, setup.patterns.numbers
    first = 0 if numbers is None else numbers[0]
    if setup.readings.swapped:
        return False
    if table.array is not None:
        return bool(table.array[first].min() == table.array.max() > 0)
    return table.family in ("hadamard", "fourier") and first == 0


def _repeats_better(values: Array, count: int, plateaus: Array) -> bool:
    """Whether values a frame apart are as alike as those of one plateau."""
    between_frames = values[count:].astype(float) - values[:-count]
    within = np.mean(np.diff(plateaus) ** 2) if plateaus.shape[1] > 1 else 0.0
    return bool(np.mean(between_frames**2) <= within)
