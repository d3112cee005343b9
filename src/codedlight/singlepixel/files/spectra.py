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
from codedlight.io.tables.table import ExpectedTable
from codedlight.singlepixel.files.readings import is_table

WAVELENGTH_HEADER = re.compile(r"(wave|lambda|λ|nm).*")
SHORTEST_NM = 200
"""An unnamed first column that rises from no less than this holds wavelengths."""


def read_spectra(path: Path, wavelengths_nm: Sequence[float], channels: int) -> dict[str, Array]:
    """Each dye's value in each channel, under its name. A table has a column for each dye."""
    with limits.reading(path):
        path.stat()
    if not is_table(path):
        rows = np.atleast_2d(read_whole(open_stack(path, Expected(least_axes=1)), path))
        rows = rows if rows.shape[1] == channels else rows.T
        return {f"dye {number}": row for number, row in enumerate(rows, 1)}
    table = from_table(path, None, ExpectedTable(), lambda table, _: table)
    first = table.values[:, 0]
    steps = np.diff(first)
    is_ordered = len(first) > 1 and ((steps > 0).all() or (steps < 0).all())
    is_wavelength = is_ordered and not table.headers[0] and first.min() >= SHORTEST_NM
    if not (WAVELENGTH_HEADER.fullmatch(table.headers[0]) or is_wavelength):
        table = table.without_index_columns(lambda rows, columns: True)
        headers, columns = table.headers, list(table.values.T)
    elif wavelengths_nm:
        order, headers = np.argsort(first), table.headers[1:]
        columns = [
            np.interp(wavelengths_nm, first[order], column, 0, 0)
            for column in table.values[order, 1:].T
        ]
    else:
        raise InputError(
            "this table has wavelengths, but the image has none. Add [axes] wavelengths_nm to its "
            "setup, or give one row for each channel and no column of wavelengths."
        )
    names = [
        name if name and headers.count(name) == 1 else f"dye {number}"
        for number, name in enumerate(headers, 1)
    ]
    return dict(zip(names, columns, strict=True))
