"""Solved fields at their places in the mosaic, and their weighted mean block by block.

    o(r) = Σ_f w_f(r) exp(g_f + i p_f) o_f(r − c_f) / Σ_f w_f(r)

c_f is a field's corner, whose fraction of a pixel is taken up by Lanczos interpolation. g_f and p_f
are those of ``levels``. The weights w_f fall to nothing across each overlap. Where no field lies,
an image is bare glass, an interval zero and a height NaN.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import pi

import numpy as np
from scipy.ndimage import correlate1d

from codedlight.core.arrays import Array
from codedlight.core.microscope import Sink
from codedlight.core.series import pieces
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.slides.placing import Pair
from codedlight.fpm.slides.store import FieldFile
from codedlight.fpm.solvers.stitching import legendre_surface, ramp

BLOCK_SHAPE = (512, 4096)
"""What is blended at once, whatever the mosaic's size."""
LOBES = 5
"""Of the Lanczos kernel. With fewer, a shift by half a pixel dulls the finest detail."""
RIM_PX = 3
"""A field's rim is continued so far. Else the mosaic would have slivers of nothing at its sides."""
GLASS_PERCENTILE = 95
"""Bare glass is taken to be as bright as this percentile of the amplitude."""


def as_complex(amplitude: Array, phase: Array) -> Array:
    """From float32 parts."""
    return np.asarray(amplitude * np.cos(phase) + 1j * (amplitude * np.sin(phase)))


@dataclass(frozen=True)
class PlacedField:
    """One plane of a field, whose ``corner`` (y, x) lies between the mosaic's pixels."""

    file: FieldFile
    plane: tuple[int, ...]
    corner: Array
    levels: Array | None = None
    """The coefficients of g_f and of p_f."""

    @property
    def window(self) -> Window:
        top, left = np.round(self.corner).astype(int).tolist()
        return Window(top, left, *self.file.layout.shape[-2:])

    def parts(self, wanted: Window, with_phase: bool = True) -> Array:
        """The stored parts under a window of the mosaic, levelled, and to the nearest pixel."""
        window = self.window
        held = wanted.grown(RIM_PX).overlap(window)
        assert held is not None
        values = self.file.read(self.plane, *(inside := held.inside(window)))
        if self.levels is not None:
            values[0] *= np.exp(legendre_surface(self.levels[0], window.shape, inside))
            if with_phase:
                values[1] += legendre_surface(self.levels[1], window.shape, inside)
        reach = held.grown(LOBES + 2 * RIM_PX)
        padded = np.pad(values, [(0, 0), *[(LOBES + 2 * RIM_PX,) * 2] * 2], "edge")
        return padded[:, *wanted.inside(reach)]

    def image(self, wanted: Window) -> tuple[Array, Array]:
        """The complex image under a window of the mosaic, and its phase to the nearest pixel."""
        amplitude, phase = self.parts(wanted.grown(LOBES))
        image, inner = as_complex(amplitude, phase), slice(LOBES, -LOBES)
        for axis, fraction in enumerate(self.corner - np.round(self.corner)):
            steps = np.arange(-LOBES, LOBES + 1) + fraction
            taps = np.sinc(steps) * np.sinc(steps / LOBES) * (abs(steps) < LOBES)
            image = correlate1d(image, taps / taps.sum(), axis)
        if not phase.any():  # An image with no phase must not get one from the kernel's lobes.
            image = abs(image).astype(np.complex64)
        return image[inner, inner], phase[inner, inner]


def feathers(corners: Array, shape: tuple[int, ...], pairs: Sequence[Pair]) -> list[Array]:
    """Along y and x, the weights of a field and its rim. They rise across the usual overlap."""
    overlaps = np.array([shape - abs(corners[i] - corners[j]) for i, j in pairs]).reshape(-1, 2)
    across, weights = (overlaps / shape).argmin(axis=1), []
    for axis, side in enumerate(shape):
        own = overlaps[across == axis, axis]
        width = int(np.clip(np.median(own) if len(own) else 1, 1, side // 2))
        rise = np.r_[ramp(width), np.ones(side - width)]
        weights.append(np.pad(np.minimum(rise, rise[::-1]), RIM_PX, constant_values=1e-9))
    return [own.astype(np.float32) for own in weights]


def blocks(shape: tuple[int, ...]) -> list[Window]:
    """Those that a mosaic of this shape is written in."""
    cuts = (pieces(0, side, most) for side, most in zip(shape, BLOCK_SHAPE, strict=True))
    return [Window.of(rows, columns) for rows, columns in product(*cuts)]


@dataclass(frozen=True)
class Blend:
    """One plane of every field, with their ``feathers``."""

    fields: Sequence[PlacedField]
    feathers: Sequence[Array]

    def _shares(self, block: Window) -> Iterator[tuple[PlacedField, Window, Array]]:
        """Each field under a block, the part that it covers, and its share of the weight there."""
        found, total = [], np.zeros(block.shape, np.float32)
        for field in self.fields:
            if part := block.overlap(reach := field.window.grown(RIM_PX)):
                rows, columns = part.inside(reach)
                found.append((field, part, (self.feathers[0][rows], self.feathers[1][columns])))
                total[part.inside(block)] += np.outer(*found[-1][2])
        for field, part, weights in found:
            yield field, part, np.outer(*weights) / total[part.inside(block)]

    def _covered(self, block: Window) -> Array:
        covered = np.zeros(block.shape, bool)
        for field in self.fields:
            if part := block.overlap(field.window.grown(RIM_PX)):
                covered[part.inside(block)] = True
        return covered

    @cached_property
    def _glass(self) -> float:
        """From the middle row of each field."""
        windows = (field.window for field in self.fields)
        middles = (Window(w.top + w.height // 2, w.left, 1, w.width) for w in windows)
        rows = [field.parts(row)[0] for field, row in zip(self.fields, middles, strict=True)]
        return float(np.percentile(rows, GLASS_PERCENTILE))

    def write_image(self, sink: Sink, block: Window) -> None:
        """The whole turns of the phase are those of the fields."""
        image, slow = np.zeros(block.shape, np.complex64), np.zeros(block.shape, np.float32)
        for field, part, share in self._shares(block):
            for total, own in zip((image, slow), field.image(part), strict=True):
                total[part.inside(block)] += share * own
        image[~self._covered(block)] = self._glass
        phase = np.angle(image)
        phase += np.float32(2 * pi) * np.round((slow - phase) / np.float32(2 * pi))
        sink.write(image, self.fields[0].plane, (block.top, block.left), phase)

    def write_map(self, sink: Sink, block: Window) -> None:
        """For the half-widths of intervals, and for heights, which are smooth."""
        plane, is_interval = self.fields[0].plane, self.fields[0].file.layout.is_complex
        total = np.zeros((1 + is_interval, *block.shape), np.float32)
        for field, part, share in self._shares(block):
            total[:, *part.inside(block)] += share * field.parts(part, with_phase=False)
        if is_interval:
            sink.write(total[0].astype(np.complex64), plane, (block.top, block.left), total[1])
        else:
            sink.write(
                np.where(self._covered(block), total[0], np.nan), plane, (block.top, block.left)
            )
