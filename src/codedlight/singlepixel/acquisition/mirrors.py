"""Where an image lies on the mirror array, and the pictures that show a setup's patterns there."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.hardware.config import Hardware, ProjectorTable
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import SinglePixelSetup

GREY_MIRRORS = 6
"""A grey pixel is a share of its mirrors. With fewer a side, the share is too coarse."""

BATCH = 64
"""Patterns are formed so many at a time, as all of them may not fit in memory."""


@dataclass(frozen=True)
class Placement:
    """An image of ``shape`` pixels, each ``scale`` mirrors square, from mirror (top, left)."""

    mirrors: tuple[int, int]
    shape: tuple[int, int]
    scale: int
    top: int
    left: int

    @classmethod
    def of(
        cls, shape: tuple[int, int], mirrors: tuple[int, int], table: ProjectorTable | None
    ) -> "Placement":
        """As the table says, or else as large as fits, in the middle."""
        table = table or ProjectorTable()
        scale = table.mirrors_per_pixel or max(
            min(mirrors[0] // shape[0], mirrors[1] // shape[1]), 1
        )
        spare = [whole - scale * side for whole, side in zip(mirrors, shape, strict=True)]
        left, top = table.corner or (spare[1] // 2, spare[0] // 2)
        if not (0 <= top <= spare[0] and 0 <= left <= spare[1]):
            raise InputError(
                f"an image of {shape[0]} × {shape[1]} pixels, each {scale} mirrors wide, does "
                f"not fit on {mirrors[0]} × {mirrors[1]} mirrors. Lower [image] shape, or change "
                "[hardware.projector] mirrors_per_pixel or corner."
            )
        return cls(mirrors, shape, scale, top, left)

    @property
    def window(self) -> tuple[slice, slice]:
        """The mirrors that the image covers."""
        height, width = (self.scale * side for side in self.shape)
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    def picture(self, levels: Array) -> Array:
        """The mirrors that pass these shares of the light, on the image's grid or a coarser."""
        side = self.scale * self.shape[0] // levels.shape[0]
        picture = np.zeros(self.mirrors, bool)
        if levels.dtype == bool or not (levels % 1).any():
            picture[self.window] = (levels > 0).repeat(side, 0).repeat(side, 1)
            return picture
        if side < GREY_MIRRORS:
            raise InputError(
                f"grey patterns need at least {GREY_MIRRORS} mirrors along each of their pixels, "
                f"and these have {side}. Use coarser or binary patterns."
            )
        blocks = levels[:, None, :, None] > _thresholds(side)[:, None, :]
        picture[self.window] = blocks.reshape(levels.shape[0] * side, -1)
        return picture

    def dark(self) -> Array:
        """No mirror on."""
        return np.zeros(self.mirrors, bool)


@cache
def _thresholds(side: int) -> Array:
    """The level at which each mirror of a pixel turns on, scattered evenly over the pixel."""
    golden = (np.arange(side**2) * (5**0.5 - 1) / 2) % 1
    return (golden.argsort().argsort().reshape(side, side) + 0.5) / side**2


class Pictures:
    """What the mirrors show for each set in turn: each pattern, then its complement if paired."""

    def __init__(self, setup: SinglePixelSetup) -> None:
        self._model = model = ForwardModel.from_setup(setup.whole_cycle)
        self._paired = setup.readings.mode != "single"
        self.count = model.count * setup.readings.exposures_per_pattern
        self.cycle, self.per_frame = setup.cycle, self.count // setup.cycle
        array = setup.patterns.array
        stop = model.count if array is not None or setup.patterns.family == "fourier" else 1
        # A fringe's crest may fall between pixels, and must not be scaled up to a full mirror.
        self.peak, self.is_grey = 1.0 if setup.patterns.steps else max(-model.bias, 0.0), False
        for start in range(0, stop, BATCH):
            self.peak = max(self.peak, float(self._rows(start, stop).abs().max()))
        for start in range(0, stop, BATCH):
            self.is_grey |= bool((self._levels(start, stop) % 1).any())

    def of_frame(self, number: int) -> tuple[int, int]:
        """The start and stop of the pictures that a series' frame is read with."""
        start = number % self.cycle * self.per_frame
        return start, start + self.per_frame

    def _rows(self, start: int, stop: int) -> Tensor:
        return self._model.patterns(start, min(start + BATCH, stop))

    def _levels(self, start: int, stop: int) -> Array:
        rows = self._rows(start, stop).numpy() / self.peak
        if not self._paired:
            return np.asarray(rows.round(6))
        both = -self._model.bias / self.peak if self._model.bias < 0 else abs(rows)
        levels = np.stack([both + rows, both - rows], axis=1).reshape(-1, *rows.shape[1:]) / 2
        return np.asarray(levels.round(6))

    def levels(self, start: int, stop: int) -> Iterator[Array]:
        """The share of light that each pixel passes, in pictures ``start`` to ``stop``."""
        each = 2 if self._paired else 1
        last = -(-stop // each)
        for first in range(start // each, last, BATCH):
            yield from self._levels(first, last)[max(start - first * each, 0) : stop - first * each]


def bitmap_writer(setup: SinglePixelSetup, size: str) -> Callable[[SinglePixelSetup, Path], None]:
    """What saves a design as ``acquire`` would show it, on mirrors of a ``size`` like 1024x768."""
    match = re.fullmatch(r"([0-9]{1,4})[x×]([0-9]{1,4})", size.strip().lower())
    if not match:
        raise InputError(f"'{size}' is no size. Give the DMD's width and height, as in 1024x768.")
    projector = Hardware.of(setup.hardware or {}).projector
    placement = Placement.of(setup.image.shape, (int(match[2]), int(match[1])), projector)

    def write(designed: SinglePixelSetup, folder: Path) -> None:
        """Each pattern, followed by its complement if that is shown, set after set."""
        pictures = Pictures(designed)
        for number, levels in enumerate(pictures.levels(0, pictures.count)):
            Image.fromarray(placement.picture(levels)).save(folder / f"exposure_{number:06d}.bmp")

    return write
