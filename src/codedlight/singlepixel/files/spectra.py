"""A table of the dyes' emission spectra, as a spectrometer or a dye's maker gives it."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.io import limits
from codedlight.io.formats.stacks import Expected, open_stack, read_whole
from codedlight.io.tables.sheets import from_table
from codedlight.io.tables.table import ExpectedTable, NumberTable
from codedlight.singlepixel.files.readings import is_table

WAVELENGTH_HEADER = re.compile(r"(wave|lambda|λ|nm).*")
SHORTEST_NM = 200
"""An unnamed first column that rises from no less than this holds wavelengths."""


def _wavelength_column(table: NumberTable) -> int | None:
    for at, (header, values) in enumerate(zip(table.headers, table.values.T, strict=True)):
        steps = np.diff(values)
        is_ordered = len(steps) > 0 and ((steps > 0).all() or (steps < 0).all())
        is_likely = not (at or header) and is_ordered and values.min() >= SHORTEST_NM
        if is_likely or WAVELENGTH_HEADER.fullmatch(header):
            return at
    return None


def _as_written(header: str, titles: str) -> str:
    """A table's headers are in lower case, but a dye's name keeps its capitals."""
    found = re.findall(rf"(?<!\w){re.escape(header)}(?!\w)", titles, re.IGNORECASE)
    return str(found[-1]) if found else header


def read_spectra(path: Path, wavelengths_nm: Sequence[float], channels: int) -> dict[str, Array]:
    """Each dye's value in each channel, under its name. A table has a column for each dye."""
    with limits.reading(path):
        path.stat()
    if not is_table(path):
        rows = np.atleast_2d(read_whole(open_stack(path, Expected(least_axes=1)), path))
        rows = rows if rows.shape[1] == channels else rows.T
        return {f"dye {number}": row for number, row in enumerate(rows, 1)}
    table = from_table(path, None, ExpectedTable(), lambda table, _: table)
    if (at := _wavelength_column(table)) is None:
        table = table.without_index_columns(lambda rows, columns: True)
        headers, columns = table.headers, list(table.values.T)
    elif wavelengths_nm:
        values = table.values[np.argsort(table.values[:, at])]
        headers = table.headers[:at] + table.headers[at + 1 :]
        others = np.delete(values, at, 1).T
        columns = [np.interp(wavelengths_nm, values[:, at], column, 0, 0) for column in others]
    else:
        raise InputError(
            "this table has wavelengths, but the image has none. Add [axes] wavelengths_nm to its "
            "setup, or give one row for each channel and no column of wavelengths."
        )
    names = [
        _as_written(name, table.titles) if name and headers.count(name) == 1 else f"dye {number}"
        for number, name in enumerate(headers, 1)
    ]
    return dict(zip(names, columns, strict=True))
