"""Choosing parts of a series: runs of its frames, and frames from all through it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np


def pieces(start: int, stop: int, most: int) -> Iterator[slice]:
    """The fewest nearly equal slices of at most so many frames."""
    edges = np.linspace(start, stop, -(-(stop - start) // most) + 1).round().astype(int).tolist()
    return map(slice, edges[:-1], edges[1:])


def spread_indices(shape: Sequence[int], most: int) -> list[tuple[int, ...]]:
    """At most so many indices of these axes, evenly spaced from the first to the last."""
    numbers = np.unique(np.linspace(0, math.prod(shape) - 1, most).astype(int))
    return [tuple(map(int, np.unravel_index(number, tuple(shape)))) for number in numbers]
