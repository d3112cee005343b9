"""The file that ``[readings] response`` names: the instrument's answer to an instant flash."""

import re
from pathlib import Path

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.io.formats import kinds
from codedlight.io.formats.stacks import Expected, open_stack, read_whole
from codedlight.io.tables.sheets import from_table
from codedlight.io.tables.table import ExpectedTable, NumberTable
from codedlight.singlepixel.files.readings import is_table
from codedlight.singlepixel.setup import SinglePixelSetup

ROUNDING = 0.05
"""A table's step in time may differ from ``bin_ns`` by this share."""


def read_response(
    path: Path, setup: SinglePixelSetup, lengths: dict[str, int], may_be_raw: bool = False
) -> Array:
    """Counts (bins,), or (channels, bins). A row or column of times is left out.

    A photon counter's file is binned as the setup says, and to any known ``lengths`` of its axes.
    A table has the setup's bins, unless it ``may_be_raw`` and have such a counter's own.
    """
    if kinds.is_photons(path):
        from codedlight.singlepixel.files.photons import read_decays

        return read_decays(path, setup, lengths)
    if is_table(path):
        expected = ExpectedTable(lambda rows, columns: min(rows, columns) <= 2)
        table = from_table(path, None, expected, lambda table, _: table)
        if setup.axes.bin_ns and not may_be_raw:
            _check_times(table, setup.axes.bin_ns, path)
        values = table.values.T if len(table.values) > table.values.shape[1] else table.values
    else:
        values = np.squeeze(read_whole(open_stack(path, Expected(least_axes=1)), path))
        if values.ndim == 2 and any(map(_is_time, values.T[[0, -1]])):
            values = values.T
    if values.ndim > 2:
        raise InputError(f"this is shaped {values.shape}. Give one count for each bin.", path)
    if not (rows := [row for row in np.atleast_2d(values) if not _is_time(row)]):
        raise InputError("these values only rise, as times do. Give each bin's count too.", path)
    return np.asarray(rows[0] if len(rows) == 1 else rows)


def _check_times(table: NumberTable, bin_ns: float, path: Path) -> None:
    """Every lifetime is in proportion to ``bin_ns``, and nothing else would show a wrong one."""
    for header, times in zip(table.headers, table.values.T, strict=True):
        unit = re.search(r"(?<![a-z])[np]s(?![a-z])", header)
        if unit and _is_time(times):
            step_ns = np.ptp(times) / (len(times) - 1) / (1000 if unit[0] == "ps" else 1)
            if abs(step_ns / bin_ns - 1) > ROUNDING:
                raise InputError(
                    f"these times rise by {step_ns:.4g} ns a bin, but [axes] bin_ns = {bin_ns:g}. "
                    "Correct one of them.",
                    path,
                )


def _is_time(values: Array) -> bool:
    """A response falls again after its peak, so what only rises is the time."""
    return len(values) > 2 and bool((values[1:] > values[:-1]).all())
