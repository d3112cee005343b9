"""The levels of a pyramid, each half as wide and high as the one before."""

from collections.abc import Callable

import numpy as np

from codedlight.core.arrays import Array, Sliceable
from codedlight.io.arrays.lazy import Box, LazyArray


class WithLevels(LazyArray):
    """A stored image, which can open the coarser levels that lie in its file."""

    def __init__(self, full: LazyArray, coarser: Callable[[], list[LazyArray]]) -> None:
        super().__init__(full.shape, full.dtype, full.axes, full.chunk_shape)
        self._full, self.coarser = full, coarser

    def read(self, box: Box) -> Array:
        return self._full.read(box)


def levels_of(image: Sliceable) -> list[Sliceable]:
    """An image, and then any coarser levels that are stored with it."""
    return [image, *(image.coarser() if isinstance(image, WithLevels) else ())]


def level_shapes(shape: tuple[int, ...], last_side: int) -> list[tuple[int, ...]]:
    """The shape (..., y, x) of each level, down to the first that fits in ``last_side``."""
    shapes = [shape]
    while max(shapes[-1][-2:]) > last_side:
        shapes.append((*shape[:-2], *(-(-side // 2) for side in shapes[-1][-2:])))
    return shapes


def halved(block: Array, is_phase: bool) -> Array:
    """The mean of each 2 × 2 square. A phase is averaged the short way round its wrap."""
    if any(odd := [side % 2 for side in block.shape[-2:]]):
        block = np.pad(block, [(0, 0)] * (block.ndim - 2) + [(0, n) for n in odd], mode="edge")
    if block.dtype == np.uint8:
        pairs = np.add(block[..., ::2, :], block[..., 1::2, :], dtype=np.uint16)
        sums = pairs[..., ::2] + pairs[..., 1::2]
        # Ties go to the even level, or each level of the pyramid would be a little brighter.
        return np.asarray((sums + 1 + (sums >> 2 & 1)) >> 2, np.uint8)
    first = block[..., ::2, ::2]
    mean = first.copy()
    for other in (block[..., 1::2, ::2], block[..., ::2, 1::2], block[..., 1::2, 1::2]):
        step = other - first
        mean += (step - 2 * np.pi * np.round(step / (2 * np.pi)) if is_phase else step) / 4
    return mean
