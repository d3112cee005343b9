"""Cutting a series into *runs*: consecutive time points that are solved one from another.

Runs share nothing, so each window of each is a task of its own. How they are cut depends only on
the capture and the settings, so threads, clusters and a resumed job give the same result.
"""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from codedlight.core.series import pieces

Run: TypeAlias = list[tuple[int, ...]]
"""The indices of its images among the leading axes."""

LONGEST = 24
"""Time points. Each run's first is solved alone, which renews the tests and frees another core."""
RUN_BYTES = 2**27
"""A run's frames and images under one window are held at once, and take at most about this."""


def longest_run(neighbours: int | None, tile_bytes: int) -> int:
    """No image of a run of this length has more than ``neighbours`` others on either side."""
    longest = max(min(LONGEST, RUN_BYTES // tile_bytes), 1)
    return longest if neighbours is None else min(longest, neighbours + 1)


def runs(axes: Sequence[str], shape: tuple[int, ...], longest: int) -> Iterator[Run]:
    """Every image of a series once, in runs of nearly equal length along its axis t."""
    if "t" not in axes or longest == 1:
        yield from ([index] for index in np.ndindex(shape))
        return
    axis = axes.index("t")
    for piece in pieces(0, shape[axis], longest):
        for rest in np.ndindex(shape[:axis] + shape[axis + 1 :]):
            yield [(*rest[:axis], time, *rest[axis:]) for time in range(piece.start, piece.stop)]
