"""The numbers in a text table. Anything doubtful is an error that names its line."""

import math
import re
from array import array
from pathlib import Path

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.io import limits
from codedlight.io.tables.dialect import Dialect, find_dialect, numbers_at, split
from codedlight.io.tables.instruments import without_settings
from codedlight.io.tables.numerals import is_number, to_number
from codedlight.io.tables.printed import printed_lines
from codedlight.io.tables.table import ExpectedTable, NumberTable
from codedlight.io.units import CELL_UNITS, spelling

BLOCK_CHARACTERS = 2**17
"""A block of nothing but plain numbers goes to NumPy. Any other is read line by line."""

_SUMMARY = re.compile(r"\W*(total|sum|summe|mean|average|min|max|std|stdev)\b.*", re.IGNORECASE)
_MISSING_VALUE = re.compile(r"#[A-Z/0]+[!?]?|n/?a|N/?A|null|NULL|None")


def read_table(path: Path, expected: ExpectedTable | None = None) -> NumberTable:
    """The numbers in a text file."""
    with limits.reading(path):
        limits.refuse_above(limits.TABLE_BYTES, path.stat().st_size, "this table", path)
        text = path.read_text(encoding="utf-8-sig", errors="backslashreplace")
        if "\0" in text:
            raise InputError("this is UTF-16 or binary, not a plain table. Save it as CSV UTF-8.")
        limits.refuse_above(limits.TABLE_LINES, text.count("\n"), "this table", path, "lines")
        return parse_table(text, expected or ExpectedTable())


def parse_table(text: str, expected: ExpectedTable) -> NumberTable:
    """The numbers in a table's text."""
    saved = printed_lines(text, expected) or text.split("\n")
    lines, stated_decimal = without_settings(saved)
    first_number = 1 + len(saved) - len(lines)  # A header that was added is line 0.
    parser = _Parser(find_dialect(text, lines, expected, stated_decimal), expected.has_labels)
    step = max(BLOCK_CHARACTERS * len(lines) // len(text), 1)
    for start in range(0, len(lines), step):
        parser.feed(lines[start : start + step], start + first_number)
    return parser.table()


class _Parser:
    """Sorts a table's lines into titles, rows of numbers, and whatever may follow them.

    The header is the last of the titles. A line that is no row of numbers may be a harmless footer,
    so its error is deferred, and raised only if more numbers follow.
    """

    def __init__(self, dialect: Dialect, has_labels: bool) -> None:
        self._has_labels = has_labels
        self._delimiter, self._decimal, self._columns = dialect
        self._values = array("d")
        self._titles: list[list[str]] = []
        self._deferred: InputError | None = None
        self._segment_starts: list[int] = []
        self._empty_columns: set[int] | None = None

    def feed(self, lines: list[str], first_number: int) -> None:
        if self._values and not self._deferred and (block := self._by_numpy(lines)) is not None:
            self._values.frombytes(block.tobytes())
            return
        for number, line in enumerate(lines, first_number):
            if not line.strip(' \t;,|"\x1a\xa0'):
                continue
            cells = split(line, self._delimiter)
            if self._values and _SUMMARY.fullmatch(cells[0]):
                self._defer(InputError(f"line {number} is a summary. Remove it."))
                continue
            try:
                row = [to_number(cells[column], self._decimal) for column in self._columns]
            except (ValueError, IndexError):
                self._add_text(number, cells)
            else:
                self._add_row(number, cells, row)

    def _by_numpy(self, lines: list[str]) -> Array | None:
        """The values of lines that hold nothing but finite numbers, or else None."""
        text, count = "\n".join(lines), len(self._columns)
        if self._columns[-1] >= count or not text.strip() or (self._decimal == "," and "." in text):
            return None
        lines = text.replace(",", ".").split("\n") if self._decimal == "," else lines
        try:
            block = np.loadtxt(
                lines, delimiter=self._delimiter.strip(" ") or None, comments=None, ndmin=2
            )
        except ValueError:
            return None
        return block if block.shape[1] == count and np.isfinite(block).all() else None

    def _defer(self, error: InputError) -> InputError:
        self._deferred = self._deferred or error
        return self._deferred

    def _add_text(self, number: int, cells: list[str]) -> None:
        columns, numeric = self._columns, set(numbers_at(cells))
        if any(_MISSING_VALUE.fullmatch(cells[at].strip()) for at in columns if at < len(cells)):
            raise _bad_row(number, cells, columns)
        is_comment = cells[0].startswith(("# ", "%", "//"))
        is_header = not numeric and all(at < len(cells) and cells[at].strip() for at in columns)
        mostly_numbers = len(numeric.intersection(columns)) > len(columns) / 2
        if not self._values:
            like_a_row = mostly_numbers or self._is_spoiled_row(cells, numeric)
            if like_a_row and not (
                is_comment or _numbers_the_columns(cells) or self._labels(cells)
            ):
                self._defer(_bad_row(number, cells, columns))
            elif is_header and not is_comment:
                self._deferred = None  # What stands above a header is settings, and no data.
            self._titles.append(cells)
        elif cells in self._titles:
            row = len(self._values) // len(columns)
            if is_header and row not in self._segment_starts[-1:]:
                self._segment_starts.append(row)
        elif is_header and len(columns) > 1 and not is_comment:
            self._defer(
                InputError(f"line {number} begins a table with other headers. Save each apart.")
            )
        elif not is_comment:
            error = self._defer(_bad_row(number, cells, columns))
            if mostly_numbers:
                raise error

    def _labels(self, cells: list[str]) -> bool:
        """Whether a line is a corner cell, and then a rising number for each other column."""
        try:
            numbers = [to_number(cells[at], self._decimal) for at in self._columns[1:]]
        except (ValueError, IndexError):
            return False
        return self._has_labels and len(numbers) > 2 and numbers == sorted(set(numbers))

    def _is_spoiled_row(self, cells: list[str], numeric: set[int]) -> bool:
        """Whether a line such as ",4.5" or "about 3,4.5" follows a header, and so is no title."""
        return (
            all(_headers(self._titles, self._columns))
            and len(cells) > self._columns[-1]
            and all(re.search(r"\d|^\s*$", cells[at]) for at in self._columns)
            and not numeric.isdisjoint(self._columns)
        )

    def _add_row(self, number: int, cells: list[str], row: list[float]) -> None:
        if self._deferred:
            raise self._deferred
        if len(cells) > len(row) and self._has_stray_numbers(cells):
            if self._values or len(row) > 3:
                raise _bad_row(number, cells, self._columns)
            self._titles.append(cells)
        elif not math.isfinite(sum(row)):
            raise InputError(f"line {number} holds NaN or infinity. Replace it with a number.")
        elif not self._values and len(row) > 3 and _numbers_the_columns(cells):
            self._titles.append(cells)
        else:
            self._values.extend(row)
            empty = {at for at, cell in enumerate(cells) if not cell.strip()}
            self._empty_columns = (
                empty if self._empty_columns is None else self._empty_columns & empty
            )

    def _has_stray_numbers(self, cells: list[str]) -> bool:
        """Numbers outside the columns, other than a setting that stands beside its name."""
        return any(
            not at or not re.search(r"[^\W\d]", cells[at - 1]) or is_number(cells[at - 1])
            for at, cell in enumerate(cells)
            if at not in self._columns and cell and is_number(cell)
        )

    def table(self) -> NumberTable:
        if not self._values:
            raise self._deferred or InputError(
                "this has a header but no rows of numbers. Save it again."
            )
        values = np.frombuffer(self._values).reshape(-1, len(self._columns))
        titles = "\n".join(" ".join(cells) for cells in self._titles)
        segments = tuple(row for row in self._segment_starts if row < len(values))
        header = self._titles[-1] if self._titles else []
        empty = tuple(
            header[at].strip().lower() for at in self._empty_columns or () if at < len(header)
        )
        return NumberTable(values, _headers(self._titles, self._columns), titles, segments, empty)


def _numbers_the_columns(cells: list[str]) -> bool:
    """Whether a row is the 0, 1, 2, ... that pandas and spreadsheets put above unnamed columns."""
    texts = [cell.strip() for cell in cells if is_number(cell)]
    counted = [[str(first + at) for at in range(len(texts))] for first in (0, 1)]
    return len(texts) > 2 and texts in counted


def _bad_row(number: int, cells: list[str], columns: tuple[int, ...]) -> InputError:
    for column in columns:
        if column < len(cells) and not is_number(cells[column]):
            text = cells[column].strip()[:40]
            problem = f"'{text}' is not a number" if text else "the cell is empty"
            return InputError(f"line {number}, column {column + 1}: {problem}. Put a number there.")
    if len(numbers_at(cells)) == len(columns):
        return InputError(f"line {number} has another decimal mark than the rest. Use one.")
    return InputError(
        f"line {number} has {len(numbers_at(cells))} numbers, but other lines have "
        f"{len(columns)}. The file may be truncated. Complete the line, or remove it."
    )


def _headers(titles: list[list[str]], columns: tuple[int, ...]) -> tuple[str, ...]:
    """Each column's header. A row of units below the header joins it, as ``x (mm)``."""
    rows = []
    for cells in titles[-2:]:
        if len(cells) > columns[-1] + 1:
            cells = _rejoined(cells[1:] if cells[0].strip() in ("#", "%") else cells)
        names = [cells[at].strip().lower() if at < len(cells) else "" for at in columns]
        if len(cells) > columns[-1] or _are_units(names):
            rows.append([re.sub(r"^[#%]\s*(?=.)", "", name) for name in names])
    headers = [names for names in rows if sum(map(bool, names)) * 2 >= len(columns)]
    if len(rows) == 2 and rows[0] in headers and _are_units(rows[1]):
        pairs = zip(*rows, strict=True)
        return tuple(f"{name} ({unit})" if unit.strip("-[]() ") else name for name, unit in pairs)
    return tuple(headers[-1]) if headers else ("",) * len(columns)


def _rejoined(cells: list[str]) -> list[str]:
    """A header that was divided at its spaces, with each ``(mm)`` back beside its name."""
    return re.sub(r"\n(?=[(\[][^\n]*[)\]](\n|$))", " ", "\n".join(cells)).split("\n")


def _are_units(cells: list[str]) -> bool:
    """Whether each cell is a known unit, or stands in brackets as any unit may."""
    bare = [spelling(cell).strip("-#%/ ") for cell in cells]
    return any(cells) and all(not one or one in CELL_UNITS or one[0] in "([" for one in bare)
