"""A time-tagged file's photons, counted into readings a few frames at a time."""

from functools import lru_cache
from typing import Any

import numpy as np

from codedlight.core.arrays import Array
from codedlight.io.arrays.lazy import BUFFER_BYTES, Box, LazyArray
from codedlight.io.formats.ptu import TimeTags
from codedlight.singlepixel.files.photons.bins import Binning, Detectors
from codedlight.singlepixel.files.photons.windows import Windows

KEPT_BLOCKS = 2
"""A frame's neighbours may lie in the block before it."""


class Counted(LazyArray):
    """Photon counts (frames, channels, bins, readings). The last blocks of frames are kept."""

    def __init__(self, tags: TimeTags, windows: Windows, detectors: Detectors, bins: Binning):
        frames, readings = windows.starts.shape
        super().__init__((frames, detectors.length, bins.length, readings), np.int32)
        self._parts = tags, windows, detectors, bins
        self._block_frames = max(BUFFER_BYTES * frames // self.nbytes // 2, 1)
        self._block = lru_cache(KEPT_BLOCKS)(self._count)

    def __reduce__(self) -> tuple[Any, ...]:
        return Counted, self._parts

    def read(self, box: Box) -> Array:
        step, (start, stop) = self._block_frames, (box[0].start, box[0].stop)
        parts = [
            self._block(first)[(slice(max(start - first, 0), stop - first), *box[1:])].copy()
            for first in range(start - start % step, stop, step)
        ]
        return np.concatenate(parts)

    def _count(self, first: int) -> Array:
        tags, windows, detectors, bins = self._parts
        frames = slice(first, first + self._block_frames)
        starts, stops = windows.starts[frames].ravel(), windows.stops[frames].ravel()
        _, channels, _, readings = self.shape
        counts = np.zeros((len(starts), channels, bins.length), self.dtype)
        for ticks, inputs, raw_bins in tags.photons(starts[0], stops[-1]):
            pictures = np.searchsorted(starts, ticks, side="right") - 1
            channel, arrival = detectors.channels[inputs], bins.of_photons(raw_bins, ticks)
            kept = (pictures >= 0) & (ticks < stops[pictures]) & (channel >= 0)
            cells = ((pictures * channels + channel) * bins.length + arrival)[
                kept & (arrival < bins.length)
            ]
            if len(cells):
                found = np.bincount(cells - cells.min())
                counts.ravel()[cells.min() :][: len(found)] += found
        return np.moveaxis(counts.reshape(-1, readings, channels, bins.length), 1, -1)
