"""An engine that turns another's complex colours into 8-bit RGB.

    v_c = round(255 min(|o_c|² / exp(w_c), 1))

o is the other engine's image, once ``fringes`` has laid the colours on each other, and exp(w) the
light through blank glass, from ``white``. v is linear in the light: no gamma is applied.

The white depends on the whole series, so the intensities wait in a temporary file until it is
known. No more than a block of them is ever in memory.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from math import prod
from pathlib import Path

import numpy as np

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.errors import InputError
from codedlight.core.layout import RGB_NAMES, Layout
from codedlight.core.microscope import Destination, Engine, Sink
from codedlight.core.progress import Progress
from codedlight.core.remarks import FRAME_VERDICTS, Remarks
from codedlight.core.series import pieces
from codedlight.core.settings import Settings
from codedlight.fpm.rgb.fringes import Misregistration, find_misregistration
from codedlight.fpm.rgb.white import White, find_white
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.setup.frames import band_of, reddest_first
from codedlight.io.arrays.decoded import TemporaryArray
from codedlight.io.arrays.lazy import Box, LazyArray, box_shape
from codedlight.io.arrays.views import take

BLOCK_SHAPE = (256, 8192)
"""The most that is converted at once."""


def _check(setup: FpmSetup, settings: Settings) -> None:
    """Refuse what cannot become an RGB image."""
    wavelengths_nm = setup.optics.wavelength_nm
    if len(set(wavelengths_nm)) != 3 or len(wavelengths_nm) != 3:
        raise InputError(
            "an RGB image needs three different colours, and this has "
            f"{', '.join(f'{nm:g}' for nm in wavelengths_nm)} nm. Give a red, a green and a blue "
            "capture together, list those three in [optics] wavelength_nm, or leave out rgb."
        )
    if settings.unwrap:
        raise InputError("an RGB image has no phase to unwrap. Leave one of the two out.")
    if settings.method == "dark-field":
        raise InputError(
            "an RGB image shows transmitted light, and dark field has none. Leave one of the two "
            "out."
        )


def rgb_layout(setup: FpmSetup, settings: Settings, solved: Layout) -> Layout:
    """That of the picture, from that of the complex image."""
    _check(setup, settings)
    colours = tuple(solved.colours[channel] for channel in reddest_first(solved.wavelengths_nm))
    return replace(solved, is_complex=False, is_rgb=True, colours=colours)


class _Intensities(LazyArray):
    """A sink for complex colours in the setup's order, which reads back as |o|² in RGB's."""

    def __init__(self, solved: Layout, folder: Path | None) -> None:
        super().__init__(solved.shape, np.float32)
        remedy = "write the result to a larger disk"
        self._file = TemporaryArray(self.nbytes, "the colours' intensities", remedy, folder)
        planes = np.arange(prod(self.shape[:-2])).reshape(self.shape[:-2])
        self._planes = planes[..., np.argsort(reddest_first(solved.wavelengths_nm))]

    def write(
        self,
        block: Array,
        index: tuple[int | slice, ...] = (),
        origin: tuple[int, int] = (0, 0),
        phase: Array | None = None,
    ) -> None:
        window = [slice(at, at + n) for at, n in zip(origin, block.shape[-2:], strict=True)]
        values = np.square(abs(block), dtype=np.float32, order="C").reshape(
            -1, 1, *block.shape[-2:]
        )
        shape = (self._planes.size, *self.shape[-2:])
        for number, plane in zip(np.ravel(self._planes[index]).tolist(), values, strict=True):
            self._file.write(shape, (slice(number, number + 1), *window), plane)

    def read(self, box: Box) -> Array:
        values = np.empty(box_shape(box), self.dtype)
        self._file.read_into(self.shape, box, values)
        return values


@dataclass(frozen=True)
class RgbEngine:
    """``inner`` writes complex images, as ``inner_layout`` describes them for the data's shape."""

    setup: FpmSetup
    settings: Settings
    inner: Engine
    inner_layout: Callable[[FpmSetup, Settings, tuple[int, ...]], Layout]

    def __post_init__(self) -> None:
        _check(self.setup, self.settings)

    def __call__(self, data: Sliceable, destination: Destination, progress: Progress) -> Remarks:
        solved = self.inner_layout(self.setup, self.settings, tuple(data.shape))
        resumed = destination.resume_folder
        intensity = _Intensities(solved, resumed and resumed.parent)
        remarks = self.inner(data, replace(destination, image=intensity), progress)
        white = find_white(intensity)
        # Sections were registered as a whole, and an empty one has only noise to match.
        colours = [
            Misregistration() if solved.depths_um else find_misregistration(intensity, channel)
            for channel in range(3)
        ]
        _write(intensity, white, colours, destination.image, progress)
        if FRAME_VERDICTS in remarks.details:
            verdicts = remarks.frame_verdicts(solved.shape[:-2])
            remarks = remarks.for_frames(verdicts[..., reddest_first(solved.wavelengths_nm)])
        return remarks + _described(rgb_layout(self.setup, self.settings, solved), white, colours)


def _write(
    intensity: LazyArray,
    white: White,
    colours: list[Misregistration],
    sink: Sink,
    progress: Progress,
) -> None:
    sides = zip(intensity.shape[-2:], BLOCK_SHAPE, strict=True)
    blocks = list(product(*(pieces(0, side, most) for side, most in sides)))
    series = intensity.shape[:-3]
    for done, (index, (rows, columns)) in enumerate(product(np.ndindex(series), blocks), 1):
        image = reduce(lambda rest, at: take(rest, 0, at), index, intensity)
        values = np.stack(
            [own.undone(take(image, 0, c), rows, columns) for c, own in enumerate(colours)]
        )
        values *= 255 / white.intensity(np.r_[rows], np.r_[columns])
        levels = np.rint(values.clip(0, 255)).astype(np.uint8)
        sink.write(levels, index, (rows.start, columns.start))
        progress("colouring", done, prod(series) * len(blocks))


def _described(layout: Layout, white: White, colours: list[Misregistration]) -> Remarks:
    """A line each for the white, the colours' names where they mislead, and the fringes."""
    light = white.overview()
    levels, falls = light.mean(axis=(1, 2)), 1 - light.min(axis=(1, 2)) / light.max(axis=(1, 2))
    whole = "of the series" if prod(layout.series_shape) > 1 else "of the field"
    if white.glass_share:
        notes = [
            f"White is the blank glass, taken from the brightest even parts {whole} "
            f"({white.glass_share:.1%} of it). Its red, green and blue stood as "
            f"{' : '.join(f'{level:.2f}' for level in levels / levels.max())}, and were uneven by "
            f"{', '.join(f'{fall:.0%}' for fall in falls)}."
        ]
    else:
        notes = [
            f"No clear glass was found, so white is the palest part {whole}, and uneven light is "
            "left as it is. Stains may look too pale. Include more glass, or give [frames] flat."
        ]
    if [band_of(nm) for nm in layout.wavelengths_nm] != [0, 1, 2]:
        notes.append(f"False colour: red, green and blue show {', '.join(layout.colours)}.")
    for name, own in zip(RGB_NAMES, colours, strict=True):
        if own.moves:
            y, x = own.shift_px
            notes.append(
                f"Laid {name} on green: it was ({x:+.2f}, {y:+.2f}) pixels off, and "
                f"{own.magnification:+.2%} in size."
            )
    fringe_px = max((own.left_px for own in colours if own.left_px is not None), default=None)
    if fringe_px is not None:
        notes.append(f"Red and blue typically lie within {fringe_px:.2f} pixels of green.")
    details = {
        "white": levels.tolist(),
        "unevenness": falls.tolist(),
        "glass_share": white.glass_share,
        "fringe_px": fringe_px,
    }
    return Remarks(tuple(notes), {"rgb": details})
