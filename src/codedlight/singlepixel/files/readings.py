"""A single-pixel capture's readings, brought to (..., readings)."""

import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError, blaming, suggestion
from codedlight.io.arrays.lazy import LazyArray, Loaded
from codedlight.io.arrays.views import Grey, Sliced, moveaxis, take
from codedlight.io.formats import kinds
from codedlight.io.formats.containers import is_time_axis
from codedlight.io.formats.stacks import Expected, open_stack, read_whole, real_and_finite, reshaped
from codedlight.io.tables.sheets import from_table
from codedlight.io.tables.table import INDEX_HEADER, ExpectedTable, Fits, NumberTable
from codedlight.singlepixel.files import channels
from codedlight.singlepixel.files.runs import Repaired, Run, is_one_series, repaired
from codedlight.singlepixel.setup import SinglePixelSetup

SIGNAL_HEADER = re.compile(r"(readings?|counts?|photons?|signal|values?|intensity|voltage)\b.*")
"""What people call the column that matters, when others stand beside it."""


def is_table(path: Path) -> bool:
    """Whether a file should be read as text. Instruments use every suffix there is."""
    others = (kinds.is_container, kinds.is_image, kinds.is_photons)
    return path.is_file() and not any(is_kind(path) for is_kind in others)


class Opened(NamedTuple):
    """Readings that fit a setup, notes on what was assumed, and the setup as they bear it out."""

    data: LazyArray
    notes: list[str]
    setup: SinglePixelSetup


def open_readings(path: Path, setup: SinglePixelSetup, unfinished: bool = False) -> Opened:
    """The readings in ``path``: as saved if they fit, or else from a run that does not."""
    if kinds.is_photons(path):
        from codedlight.singlepixel.files.photons import open_photons

        return Opened(*open_photons(path, setup))
    try:
        return Opened(*open_as_saved(path, setup, unfinished), setup)
    except InputError as error:
        with blaming(path):
            found = _repaired(path, setup, unfinished)
            if found is None:
                raise error from None
    shape = (-1, setup.reading_count) if is_one_series(setup) else (-1,)
    values = Loaded(found.values.reshape(shape))
    return Opened(values, [found.note], setup.replace(readings=found.table))


def _repaired(path: Path, setup: SinglePixelSetup, unfinished: bool) -> Repaired | None:
    """Whole frames from the file's only signal, if it has one and they can be had."""
    variable, count = setup.readings.variable, setup.reading_count
    run: Run | None
    try:
        if is_table(path):
            expected = ExpectedTable(lambda _, columns: columns == 1)
            run = from_table(path, variable, expected, partial(_table_run, count=count))
        else:
            wanted = Expected(variable, {count - 1, count + 1}, 1, Grey, unfinished=unfinished)
            run = _array_run(open_stack(path, wanted), path)
    except InputError:
        return None
    return run and repaired(run, setup)


def _table_run(table: NumberTable, column: str | None, count: int) -> Run:
    """The named or only signal of a table, and the column that times it."""
    signals = table.without_index_columns(lambda _, columns: columns == 1)
    if column is not None:
        values = named_column(table, column)
    elif 1 in signals.values.shape:
        values = signals.values.ravel()
    else:
        values = _signal_column(signals, count)
    if values.ndim > 1 or len(values) < max(count - 1, 2) or _rises(values):
        raise InputError("this holds no run of readings.")
    if len(table.values) == 1:
        return Run(values)
    rising = filter(_rises, table.values.T)
    # A column that numbers the rows rises too, but only the time shows where samples were lost.
    return Run(values, max(rising, key=_unevenness, default=None))


def _rises(values: Array) -> bool:
    return bool((values[1:] > values[:-1]).all())


def _unevenness(times: Array) -> float:
    intervals = np.diff(times)
    return float(intervals.max() / intervals.mean())


def _array_run(stack: LazyArray, path: Path) -> Run | None:
    """A vector, or the one of two rows or columns that is not the time."""
    if stack.ndim > 2 or stack.size > 2 * max(stack.shape, default=0):
        return None
    rows = np.atleast_2d(read_whole(stack, path))
    rows = rows.T if len(rows) > rows.shape[1] else rows
    if len(rows) == 1:
        return Run(rows[0])
    first_rises, second_rises = map(_rises, rows)
    if first_rises == second_rises:
        return None
    return Run(rows[int(first_rises)], rows[int(second_rises)].astype(float))


def open_as_saved(
    path: Path, setup: SinglePixelSetup, unfinished: bool = False
) -> tuple[LazyArray, list[str]]:
    """The readings in ``path``, and notes on what was assumed. They must fit the setup."""
    if kinds.is_photons(path):
        return open_readings(path, setup)[:2]
    count, notes = setup.reading_count, list[str]()
    has_channels = channels.are_named(setup)

    def checked(readings: LazyArray) -> LazyArray:
        """Refuse readings that do not fit. One long run is cut into frames if an axis is named."""
        if setup.readings.is_trace and readings.ndim == 1 and readings.size != count:
            raise InputError("this is not a raw trace. Remove trace_period and trace_start.")
        if has_channels:
            readings = channels.arranged(readings, path, setup, notes)
        is_cut = is_one_series(setup) and (readings.size > count or setup.axes.names)
        if readings.ndim == 1 and is_cut and readings.size % count == 0:
            readings = reshaped(readings, (readings.size // count, count), path)
        setup.leading_shape(readings.shape)
        return readings

    def fits(rows: int, columns: int) -> bool:
        size, widest = rows * columns, 2 if setup.readings.mode == "pairs" else 1
        is_series = is_one_series(setup) and size % count == 0
        if has_channels and rows - count in (0, 1):
            return columns > 1
        return columns <= widest and (size == count or is_series)

    def from_columns(table: NumberTable, column: str | None) -> LazyArray:
        if has_channels and column is None:
            table = channels.without_labels(table, count)
            has_signal = sum(bool(SIGNAL_HEADER.fullmatch(name)) for name in table.headers) == 1
            if len(table.headers) > 1 and not (has_signal or len(table.values) % count):
                return checked(channels.from_columns(table, setup, notes))
        values = _table_readings(table, count, fits, column)
        frame_starts = tuple(range(count, len(values), count))
        if (
            values.ndim == 1
            and table.segment_starts == frame_starts != ()
            and not len(values) % count
        ):
            values = values.reshape(-1, count)
        return checked(Loaded(values))

    if is_table(path):
        expected = ExpectedTable(fits, has_labels=has_channels)
        return from_table(path, setup.readings.variable, expected, from_columns), notes
    wanted = Expected(setup.readings.variable, {count}, 1, Grey, unfinished=unfinished)
    readings = real_and_finite(open_stack(path, wanted), path)
    with blaming(path):
        return checked(_readings_last(readings, path, setup, notes)), notes


def _readings_last(
    readings: LazyArray, path: Path, setup: SinglePixelSetup, notes: list[str]
) -> LazyArray:
    """An array with its readings last. Where they fit in no arrangement, it stays as saved."""
    count, shape = setup.reading_count, readings.shape
    if len(shape) == 2 and shape[1] == 1 and count > 1:
        return take(readings, 1, 0)
    if len(shape) == 2 and shape[0] == 1 and (kinds.is_matlab(path) or shape[1] > count):
        return take(readings, 0, 0)
    if setup.readings.mode == "pairs" and shape[-2:] == (count // 2, 2) and count > 2:
        return reshaped(readings, (*shape[:-2], count), path)
    if setup.readings.mode == "pairs" and shape == (2, count // 2) and count > 4:
        notes.append(f"The array is shaped {shape}. Its second row was taken as the complements.")
        return reshaped(moveaxis(readings, 0, -1), (count,), path)
    if shape[-1] != count and shape.count(count) == 1:
        readings = moveaxis(readings, shape.index(count), -1)
    if readings.shape[1:] == (count,) and _begins_with_time(readings):
        notes.append(f"The array is shaped {shape}. The part that rises evenly was taken as time.")
        return take(readings, 0, 1) if len(readings) == 2 else Sliced(readings, 0, slice(1, None))
    if readings.shape != shape:
        notes.append(f"The array is shaped {shape}. Its axis of {count} is the readings.")
    return readings


def _begins_with_time(rows: LazyArray | Array) -> bool:
    """Whether the first of several rows of a frame's length is the readings' time or index."""
    return len(rows) > 1 and is_time_axis(rows[0]) and not is_time_axis(rows[1])


def _table_readings(table: NumberTable, count: int, fits: Fits, column: str | None) -> Array:
    """One reading a line, one pair a line, or one frame a row."""
    if column is not None:
        return named_column(table, column)
    lost = [name for name in table.empty_headers if SIGNAL_HEADER.fullmatch(name)]
    if lost and not any(map(SIGNAL_HEADER.fullmatch, table.headers)):
        raise InputError(
            f"the column '{lost[0]}' is empty. If it holds formulas, open the workbook in a "
            "spreadsheet and save it. Or name another column, as [readings] variable."
        )
    table = table.without_index_columns(lambda _, columns: columns in (1, count))
    rows, columns = table.values.shape
    only_index = columns == 1 and INDEX_HEADER.fullmatch(table.headers[0])
    if only_index and _rises(table.values):
        raise InputError(f"its only numbers are '{table.headers[0]}'. Add the readings.")
    if columns == 1 or rows == 1 or (2 * rows == count and fits(rows, columns)):
        return table.values.ravel()
    if columns != count and (rows == count or columns <= 4):
        return _signal_column(table, count)
    if columns == count and _begins_with_time(table.values):
        return table.values[1] if rows == 2 else table.values[1:]
    return table.values


def named_column(table: NumberTable, column: str) -> Array:
    """The column with this header. Its unit may be left off."""
    name = column.strip().lower()
    found = [at for at, header in enumerate(table.headers) if header == name] or [
        at for at, header in enumerate(table.headers) if re.split(r" *[(\[]", header)[0] == name
    ]
    if not found:
        hint = suggestion(column, table.headers) if any(table.headers) else "Remove variable."
        raise InputError(f"no column of numbers is called '{column}'. {hint}")
    if len(found) > 1:
        raise InputError(f"several columns are called '{column}'. Give each its own name.")
    return table.values[:, found[0]]


def _signal_column(table: NumberTable, count: int) -> Array:
    """The signal among several columns, or else many unnamed ones as a frame each."""
    rows, columns = table.values.shape
    signals = [at for at, name in enumerate(table.headers) if SIGNAL_HEADER.fullmatch(name)]
    if len(signals) == 1:
        return table.values[:, signals[0]]
    if columns > 4 and not any(table.headers):
        return table.values.T.copy()
    if any(table.headers):
        remedy = f'Name the column to read, as [readings] variable = "{table.headers[-1]}".'
    else:
        remedy = (
            "Put each frame in a row, or keep one column. If the comma marks decimals, save "
            "it with decimal points."
        )
    raise InputError(
        f"this has {rows} rows of {columns} columns, but a frame is {count} readings. {remedy}"
    )
