"""A capture's channels as light, read a block of frames at a time, and their sum."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.capture import Capture
from codedlight.core.schema import Axes
from codedlight.io.arrays.lazy import Box, LazyArray, box_at, box_shape, indices
from codedlight.io.arrays.views import Framewise
from codedlight.singlepixel.physics.detector import as_stored, clipping, received_bins
from codedlight.singlepixel.setup import Readings, SinglePixelSetup

BLOCK_VALUES = 2**20
"""So many readings are held at once, or else one frame's."""


def is_joint(setup: SinglePixelSetup, leading: tuple[int, ...]) -> bool:
    """Whether these leading axes hold a spectrum or arrival times."""
    return any(name in setup.axes.named(len(leading)) for name in setup.axes.joint)


class Derived(LazyArray):
    """An array that a function makes, a box at a time."""

    def __init__(self, shape: tuple[int, ...], read: Callable[[Box], Array]) -> None:
        super().__init__(shape, np.float32)
        self._read = read

    def read(self, box: Box) -> Array:
        return self._read(box)


class Channels:
    """The frames of data with such axes. Their channels are flattened, with the bins last."""

    def __init__(self, setup: SinglePixelSetup, data: Sliceable) -> None:
        self.setup, self._data = setup, data
        lengths = setup.axes.lengths(tuple(data.shape[:-1]))
        self.names = tuple(lengths)
        self.joint = tuple(name for name in "ch" if name in lengths and name in setup.axes.joint)
        self.series_names = tuple(name for name in lengths if name not in self.joint)
        self.series = tuple(lengths[name] for name in self.series_names)
        self.shape = tuple(lengths[name] for name in self.joint)
        self.count, self.bins = math.prod(self.shape), lengths.get("h", 1)
        self.dark_share = setup.axes.bin_share(self.bins) if "h" in lengths else 1.0
        """Of a detector's dark counts, in one channel."""
        self.order = [self.names.index(name) for name in (*self.series_names, *self.joint)]
        """Of the data's leading axes, with the series first."""
        self.table = self._summed_table()
        """Describes the sum's readings."""

    def _summed_table(self) -> Readings:
        own = self.setup.readings
        factors = {"offset": self.count, "noise": self.count**0.5}
        factors |= {"dark_counts_per_s": self.count * self.dark_share}
        factors |= {"dead_time_ns": own.mode == "differences"}  # Otherwise it is undone first.
        # A key that the setup leaves out stays out, and so open to calibration.
        keys = {key: getattr(own, key) * by for key, by in factors.items() if getattr(own, key)}
        return own.replace(**keys, response=None, response_array=None, saturation=None)

    @property
    def summed_setup(self) -> SinglePixelSetup:
        """The instrument with one detector in place of the channels."""
        own = self.setup.axes
        kept = tuple(name for name in own.names if name not in own.joint)
        axes = Axes(names=kept, interval_s=own.interval_s, z_step_um=own.z_step_um)
        return self.setup.replace(axes=axes, readings=self.table)

    def blocks(self, box: Box | None = None, most: int | None = None) -> Iterator[Box]:
        """Runs of at ``most`` so many frames, in order, that fill a ``box`` of the series."""
        box = tuple(slice(0, length) for length in self.series) if box is None else box
        if not box:
            yield ()
            return
        step = BLOCK_VALUES // (self.count * self.setup.reading_count)
        step, last = max(min(step, step if most is None else most), 1), box[-1]
        for outer in indices(box[:-1]):
            for start in range(last.start, last.stop, step):
                yield (*box_at(outer), slice(start, min(start + step, last.stop)))

    def key(self, box: Box) -> Box:
        """The index of the capture's leading axes for a box of the series."""
        sides = dict(zip(self.series_names, box, strict=True))
        return tuple(sides.get(name, slice(None)) for name in self.names)

    def read(self, box: Box) -> tuple[Array, Array]:
        """The light (frames, channels, readings) of a block, and which of it had clipped."""
        table, count = self.setup.readings, self.setup.reading_count
        stored = np.asarray(self._data[(*self.key(box), slice(count))], float)
        stored = np.ascontiguousarray(stored.transpose(*self.order, -1)).reshape(
            -1, self.bins, count
        )
        light = received_bins(stored, table, self.dark_share).reshape(-1, self.count, count)
        # One channel's largest reading may be 255 by chance, so only a whole frame's is a limit.
        whole = torch.from_numpy(stored.reshape(len(light), -1))
        clipped = clipping(whole, table).numpy().reshape(light.shape) != 0
        return _unclipped(light, clipped) if clipped.any() else light, clipped

    def derived(self, inner: tuple[int, ...], make: Callable[[Box], Array]) -> LazyArray:
        """An array (*series, *inner), of which ``make`` gives the frames of one block."""

        def read(box: Box) -> Array:
            own = box[: len(self.series)]
            rest = (slice(None), *box[len(own) :])
            parts = [make(block)[rest] for block in self.blocks(own)]
            return np.concatenate(parts).reshape(box_shape(box))

        return Derived((*self.series, *inner), read)

    @property
    def summed(self) -> LazyArray:
        """The readings of ``summed_setup``."""
        return self.derived(
            (self.setup.reading_count,), lambda box: as_stored(self.read(box)[0].sum(1), self.table)
        )

    def summed_image(self, image: Sliceable) -> LazyArray:
        """An image with these leading axes, added up over its channels."""
        leading = tuple(range(len(self.names)))
        return Framewise(
            (*self.series, *image.shape[-2:]), lambda at: image[self.key(box_at(at))].sum(leading)
        )


def _unclipped(light: Array, clipped: Array) -> Array:
    """Clipped readings raised to what the other channels suggest, at the frame's mean profile."""
    sound = ~clipped.any(1, keepdims=True)
    profile = abs(light * sound).sum(2, keepdims=True)
    seen, share = ((part * ~clipped).sum(1, keepdims=True) for part in (light, profile))
    guess = profile * seen / np.where(share > 0, share, np.inf)
    return np.where(clipped & (abs(guess) > abs(light)), guess, light)


def summed_capture(capture: Capture[SinglePixelSetup]) -> Capture[SinglePixelSetup]:
    """The capture with its channels added up, if it has any that are solved together."""
    if not capture.has_data or not is_joint(capture.setup, capture.leading_shape):
        return capture
    channels = Channels(capture.setup, capture.data)
    return replace(capture, setup=channels.summed_setup, data=channels.summed, truth=None)
