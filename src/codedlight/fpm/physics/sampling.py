"""How finely the model and the output are sampled, and how the field is cut into tiles.

With camera pixels of size p at the specimen, the pupil's radius is ν = NA p / λ cycles a pixel.
The field on the camera needs 2ν samples across a pixel, and its intensity 4ν. The output holds the
synthetic aperture NA + NA_LED, and so needs 2ν (NA + NA_LED) / NA. These are Nyquist's limits.

Functions take a setup in one colour, except ``upsampling`` and those that cut tiles.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import ceil, sqrt

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm.physics.cpu import fast_length
from codedlight.fpm.physics.leds import illumination_na
from codedlight.fpm.setup import FpmSetup, Optics

LEAST_PAD = 8
"""Samples around a tile that the loss ignores, so that opposite edges need not match."""
TILE_SAMPLES = 240
"""The largest padded tile whose work stays in cache. Heavy defocus needs larger ones."""
COARSEST_CYCLES = 0.44
"""The pupil's largest radius in cycles a sample. A coarser camera is modelled with bins."""
CROP_BELOW = 0.8
"""Frames are resampled only where that leaves less than this share of each side."""
WINDOW_SPARE = 4
"""A window needs this many frequencies beside the pupil: its soft edge and sub-pixel shifts."""
LEAST_SAMPLES = 16
"""A window is never resampled to fewer along a side: its noise and shading could not be told."""
FOCUS_RANGE_DEPTHS = 7
"""The focus is looked for within so many depths of field: ±360 µm at NA 0.1 in green light."""
STEEPEST_SINE = 0.9
"""Rays that graze the specimen travel any distance, but carry too little light to allow for."""


@dataclass(frozen=True)
class Window:
    """A rectangle of pixels."""

    top: int
    left: int
    height: int
    width: int

    @classmethod
    def of(cls, rows: slice, columns: slice) -> "Window":
        return cls(rows.start, columns.start, rows.stop - rows.start, columns.stop - columns.start)

    @property
    def rows(self) -> slice:
        return slice(self.top, self.top + self.height)

    @property
    def columns(self) -> slice:
        return slice(self.left, self.left + self.width)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    def grown(self, margin: int) -> "Window":
        return Window(self.top - margin, self.left - margin, *(s + 2 * margin for s in self.shape))

    def scaled(self, zoom: int) -> "Window":
        """The same rectangle in pixels ``zoom`` times finer."""
        return Window(self.top * zoom, self.left * zoom, self.height * zoom, self.width * zoom)

    def overlap(self, other: "Window") -> "Window | None":
        """What the two have in common."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        height = min(self.rows.stop, other.rows.stop) - top
        width = min(self.columns.stop, other.columns.stop) - left
        return Window(top, left, height, width) if height > 0 and width > 0 else None

    def inside(self, outer: "Window") -> tuple[slice, slice]:
        """Where this lies in an image of ``outer``."""
        top, left = self.top - outer.top, self.left - outer.left
        return slice(top, top + self.height), slice(left, left + self.width)

    def centre_mm(self, frame_shape: tuple[int, int], pixel_um: float) -> tuple[float, float]:
        """(x, y) from the optical axis, which passes through the frame's centre."""
        x = self.left + (self.width - frame_shape[1]) / 2
        y = self.top + (self.height - frame_shape[0]) / 2
        return x * pixel_um / 1000, y * pixel_um / 1000


def pupil_cycles(setup: FpmSetup) -> float:
    """ν, at the shortest wavelength."""
    optics = setup.optics
    shortest_um = (min(optics.wavelength_nm) - optics.bandwidth_nm / 2) / 1000
    return optics.numerical_aperture * optics.pixel_um / shortest_um


def samples_per_pixel(setup: FpmSetup) -> float:
    """Model samples across a camera pixel: a whole number of bins, or a fraction that crops."""
    cycles = pupil_cycles(setup)
    needed = 4 * cycles * 1.1  # With a tenth to spare.
    return needed if needed < CROP_BELOW else float(ceil(cycles / COARSEST_CYCLES))


def synthetic_aperture(setup: FpmSetup) -> float:
    """The objective's aperture plus that of the steepest LED."""
    steepest = np.linalg.norm(illumination_na(setup.leds), axis=1).max()
    return setup.optics.numerical_aperture + float(steepest)


def upsampling(setup: FpmSetup) -> int:
    """Output pixels across a camera pixel: the fewest that hold the synthetic aperture.

    All colours share the grid of the shortest wavelength.
    """
    if setup.channels > 1:
        setup = setup.channel(int(np.argmin(setup.optics.wavelength_nm)))
    cycles = pupil_cycles(setup) * synthetic_aperture(setup) / setup.optics.numerical_aperture
    return max(1, ceil(2 * cycles))


def largest_defocus_um(optics: Optics) -> float:
    """The largest defocus that a search around the stated one tries."""
    return abs(optics.defocus_um[0]) + FOCUS_RANGE_DEPTHS * optics.depth_of_field_um


def blur_radius_um(defocus_um: float, aperture: float, index: float) -> float:
    """How far the steepest ray of an aperture moves sideways over a distance in the medium."""
    sine = min(aperture / index, STEEPEST_SINE)
    return abs(defocus_um) * sine / sqrt(1 - sine**2)


def pad_samples(setup: FpmSetup, defocus_um: float | None = None) -> int:
    """The margin around a tile, which must hold the blur of the farthest slice."""
    optics = setup.optics
    defocus_um = optics.defocus_um[0] if defocus_um is None else defocus_um
    defocus_um = max(abs(defocus_um + depth) for depth in optics.depths_um or (0,))
    blur_px = blur_radius_um(defocus_um, optics.numerical_aperture, optics.index) / optics.pixel_um
    return max(LEAST_PAD, ceil(LEAST_PAD / 2 + blur_px * samples_per_pixel(setup)))


def padded_length(samples: int, pad: int) -> int:
    """The side of the model's grid. It is never so short that the pupil's window overflows it."""
    return fast_length(max(samples + 2 * pad, (WINDOW_SPARE + 1) / (1 - 2 * COARSEST_CYCLES)))


def largest_tile_px(setup: FpmSetup) -> tuple[int, float, int]:
    """The longest side of a tile, and the most samples a pixel and pad that any colour needs."""
    colours = [setup.channel(channel) for channel in range(setup.channels)]
    density, pad = max(map(samples_per_pixel, colours)), max(map(pad_samples, colours))
    return int((max(TILE_SAMPLES, 12 * pad) - 2 * pad) / density), density, pad


def tile_windows(setup: FpmSetup, field: Window) -> list[Window]:
    """Equal, overlapping tiles that cover ``field``, row by row."""
    largest, density, pad = largest_tile_px(setup)
    overlap = ceil(2 * pad / density)

    def cuts(start: int, length: int) -> list[tuple[int, int]]:
        count = max(1, ceil((length - overlap) / (largest - overlap)))
        side = ceil((length - overlap) / count) + overlap
        room = padded_length(ceil(side * density), pad) - 2 * pad
        side = min(length, max(side, int(room / density)))  # Spare room becomes more overlap.
        return [(start + round(first), side) for first in np.linspace(0, length - side, count)]

    rows, columns = cuts(field.top, field.height), cuts(field.left, field.width)
    return [Window(y, x, height, width) for (y, height), (x, width) in product(rows, columns)]


def most_detailed_tile(setup: FpmSetup, field: Window, frame: Array) -> Window:
    """The tile of ``field`` in which a frame of it shows most structure."""

    def structure(window: Window) -> float:
        part = frame[window.inside(field)]
        return float(sum(abs(np.diff(part[::2, ::2], axis=axis)).mean() for axis in (0, 1)))

    return max(tile_windows(setup, field), key=structure)


def resampling_matrix(old: int, new: int, shift: float = 0.0) -> Array:
    """(new, old): band-limited resampling of one axis over the same field, ``shift`` new pixels on.

    Cosines mirror the image at its edges, so they do not ring there.
    """
    orders = np.arange(min(old, new))
    analysis = np.cos(np.pi * np.outer(orders, np.arange(old) + 0.5) / old)
    synthesis = np.cos(np.pi * np.outer(np.arange(new) - shift + 0.5, orders) / new)
    return np.asarray((synthesis * np.where(orders, 2, 1) / old) @ analysis, np.float32)


def resampled(image: Array, shape: tuple[int, ...], shift_px: Sequence[float] = (0, 0)) -> Array:
    """An image (y, x) on another grid over the same field, moved by ``shift_px`` new pixels."""
    down, across = map(resampling_matrix, image.shape, shape, shift_px)
    return np.asarray(down @ image @ across.T)


def tapered(image: Array) -> Array:
    """An image (y, x) less its mean, under a Hann window, so that its edges have no spectrum."""
    return np.asarray((image - image.mean()) * np.outer(*map(np.hanning, image.shape)))
