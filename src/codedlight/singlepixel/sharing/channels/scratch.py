"""Images that wait for the rest of their frame, in memory or once they are many on disk."""

import math
from itertools import pairwise
from tempfile import SpooledTemporaryFile
from threading import Lock

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.microscope import Destination
from codedlight.io.arrays.lazy import Box

HELD_BYTES = 2**25
"""More than this goes to a file that has no name, and so cannot be left behind."""


class Scratch:
    """A ``Sink`` for whole images (*leading, y, x), which can be read back."""

    def __init__(self, shape: tuple[int, ...], near: Destination) -> None:
        """It is kept beside the result if that is a file, as the temporary folder may be small."""
        folder = str(near.resume_folder.parent) if near.resume_folder else None
        self._file = SpooledTemporaryFile(HELD_BYTES, dir=folder)  # noqa: SIM115
        if 4 * math.prod(shape) > HELD_BYTES:
            self._file.rollover()
        self._sides, self._lock = shape[-2:], Lock()
        self._numbers = np.arange(math.prod(shape[:-2])).reshape(shape[:-2])

    def _runs(self, numbers: Array) -> list[tuple[int, slice]]:
        """Where in the file each run of consecutive images begins, and which of them it holds."""
        ends = [0, *(np.flatnonzero(np.diff(numbers) != 1) + 1).tolist(), len(numbers)]
        size = 4 * math.prod(self._sides)
        return [(int(numbers[start]) * size, slice(start, stop)) for start, stop in pairwise(ends)]

    def write(
        self,
        block: Array,
        index: tuple[int | slice, ...] = (),
        origin: tuple[int, int] = (0, 0),
        phase: Array | None = None,
    ) -> None:
        images = np.ascontiguousarray(block, np.float32).reshape(-1, *self._sides)
        with self._lock:
            for offset, run in self._runs(np.ravel(self._numbers[index])):
                self._file.seek(offset)
                self._file.write(images[run].data)

    def read(self, box: Box) -> Array:
        """The images (images, y, x) in a box of the first leading axes."""
        numbers = np.ravel(self._numbers[box])
        images = np.empty((len(numbers), *self._sides), np.float32)
        for offset, run in self._runs(numbers):
            self._file.seek(offset)
            self._file.readinto(images[run].data)
        return images

    def close(self) -> None:
        self._file.close()
