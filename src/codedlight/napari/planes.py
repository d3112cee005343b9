"""Arrays whose planes are made as the viewer asks for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from codedlight.core.arrays import Array
from codedlight.io.arrays.lazy import Box, LazyArray, box_shape, indices

LARGEST_PX = 4096
"""Every graphics card takes a texture of this side. A larger image is shown as a pyramid."""
LEVEL_FACTOR = 4
"""A level that is not stored is read from a finer one, so there are few."""
BAND_PIXELS = 2**22
"""Such a level is read so many pixels at a time, which keeps memory level."""

Plane = Callable[[tuple[int, ...], slice, slice], Array]
"""Gives the rows and columns of the plane at an index of the leading axes."""


@dataclass(frozen=True)
class Level:
    """An image (..., y, x) at one resolution."""

    shape: tuple[int, ...]
    plane: Plane
    is_rgb: bool = False
    """Then its planes are 8-bit, with a last axis for red, green and blue."""


class Planes(LazyArray):
    """A level as an array, keeping one pixel in ``step`` each way."""

    def __init__(self, level: Level, step: int = 1) -> None:
        self.sides = tuple(max(side // step, 1) for side in level.shape[-2:])
        shape = (*level.shape[:-2], *self.sides, *(3,) * level.is_rgb)
        super().__init__(shape, np.uint8 if level.is_rgb else np.float32)
        self._plane, self._step, self._leading = level.plane, step, len(level.shape) - 2

    def read(self, box: Box) -> Array:
        values, step = np.empty(box_shape(box), self.dtype), self._step
        leading, (y, x, *colours) = box[: self._leading], box[self._leading :]
        rows, columns = (slice(side.start * step, (side.stop - 1) * step + 1) for side in (y, x))
        height = step * max(BAND_PIXELS // ((columns.stop - columns.start) * step), 1)
        for place, index in zip(np.ndindex(box_shape(leading)), indices(leading), strict=True):
            bands = [
                slice(top, min(top + height, rows.stop))
                for top in range(rows.start, rows.stop, height)
            ]
            parts = [
                self._plane(index, band, columns)[::step, ::step, *colours].copy() for band in bands
            ]
            values[place] = np.concatenate(parts)
        return values


def pyramid(stored: Sequence[Level]) -> list[Planes]:
    """The stored levels, and then coarser ones until one fits in a texture."""
    levels, step = list(map(Planes, stored)), 1
    while max(levels[-1].sides) > LARGEST_PX:
        step *= LEVEL_FACTOR
        levels.append(Planes(stored[-1], step))
    return levels
