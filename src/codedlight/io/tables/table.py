"""A table of numbers, and what its reader's caller expects of one."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from codedlight.core.arrays import Array
from codedlight.io.formats.containers import are_even

Fits = Callable[[int, int], bool]
"""Whether the caller can use a table of so many rows and columns."""

INDEX_HEADER = re.compile(
    r"(unnamed.*|index|idx|i|n|nr|no|num|number|#|id|row|led|frame|pattern|t|time.*|elapsed.*|date.*)"
    r"([ _.]*(index|idx|number|no|nr|id|#|[mµun]?s|\(.*\)|\[.*\]))?\.?"
)
"""What people call a column that numbers or times the rows."""


@dataclass(frozen=True)
class ExpectedTable:
    """What the caller can use. It settles what the text leaves open, such as a comma's meaning."""

    fits: Fits = lambda rows, columns: False
    is_matrix: bool = False
    """Whether all the columns are used together, so that a single one can never serve."""
    has_labels: bool = False
    """Whether rising numbers, such as wavelengths, may head the columns after the first."""


@dataclass(frozen=True)
class NumberTable:
    """The numeric columns of a table, (rows, columns), and each one's header in lower case."""

    values: Array
    headers: tuple[str, ...]
    titles: str = ""
    """All the text above the numbers."""
    segment_starts: tuple[int, ...] = ()
    """The rows above which the header is repeated, as LabVIEW does for each segment."""
    empty_headers: tuple[str, ...] = ()
    """Those of the columns that hold nothing."""

    def without_index_columns(self, fits: Fits) -> "NumberTable":
        """The table less the columns that number or time its rows: three at the left, one right.

        A column that merely rises is dropped only while the table's shape does not ``fit``.
        """
        # LabVIEW and oscilloscopes may give each channel its own copy of the time.
        signals = [
            at
            for at, name in enumerate(self.headers)
            if name != "x_value" and not (name in self.headers[:at] and name.startswith("time"))
        ]
        table = self._with_columns(signals) if 0 < len(signals) < len(self.headers) else self
        for edge in (0, 0, 0, -1):
            columns = len(table.headers)
            if columns > 1 and table._is_index(edge, fits):
                table = table._with_columns(range(1, columns) if edge == 0 else range(columns - 1))
        return table

    def _is_index(self, at: int, fits: Fits) -> bool:
        """The shorter a column is, the likelier that it rises by chance, and the more is asked."""
        column, (rows, columns) = self.values[:, at], self.values.shape
        steps = np.delete(np.diff(column), [row - 1 for row in self.segment_starts])
        counts_up = column[0] in (0, 1) and bool((steps == 1).all())
        is_named = INDEX_HEADER.fullmatch(self.headers[at]) and (steps >= 0).all()
        if is_named or (counts_up and rows >= 6):
            return True
        rises = (steps > 0).all() and (rows >= 8 or (rows >= 3 and are_even(steps)))
        likely = rises or (counts_up and (rows > 1 or any(self.headers)))
        return bool(likely) and not fits(rows, columns)

    def _with_columns(self, columns: Iterable[int]) -> "NumberTable":
        kept = list(columns)
        headers = tuple(self.headers[at] for at in kept)
        return replace(self, values=self.values[:, kept], headers=headers)
