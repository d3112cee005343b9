"""Which band, plane or file of a colour recording belongs to each wavelength."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm.physics.mosaic import cell_places
from codedlight.fpm.setup.frames import BANDS, band_of, reddest_first
from codedlight.io.arrays.lazy import Box, LazyArray, box_shape
from codedlight.io.arrays.views import Stacked, take
from codedlight.io.formats.folders import listing
from codedlight.io.formats.kinds import is_container, is_folder, is_image


def bands(image: LazyArray, wavelengths_nm: tuple[float, ...], axis: int = -3) -> LazyArray:
    """The bands of a colour image that see these wavelengths. Grey stored as RGB is any band."""
    seen = [take(image, axis, band_of(wavelength)) for wavelength in wavelengths_nm]
    return seen[0] if len(seen) == 1 else Stacked(seen, "C")


class OneMosaic(LazyArray):
    """A Bayer camera's red, green and blue scans as one, with each filter's pixels from its own.

    ``scans`` is (..., colour, frames, y, x), with the colours as in ``wavelengths_nm``.
    """

    def __init__(self, scans: LazyArray, bayer: str, wavelengths_nm: Sequence[float]) -> None:
        self._colours = [take(scans, -4, channel) for channel in reddest_first(wavelengths_nm)]
        self._bayer, one = bayer, self._colours[0]
        super().__init__(one.shape, one.dtype, one.axes, one.chunk_shape)

    def read(self, box: Box) -> Array:
        values, parts = np.empty(box_shape(box), self.dtype), [c.read(box) for c in self._colours]
        for cells, letter in zip(
            cell_places(box[-2].start, box[-1].start), self._bayer, strict=True
        ):
            values[..., *cells] = parts["RGB".index(letter)][..., *cells]
        return values


def says_band(path: Path, band: str) -> bool:
    """Whether a name has this colour as a word, or its initial."""
    return bool({band, band[0]} & set(re.findall("[a-z]+", path.stem.lower())))


def named_by_colour(path: Path, wavelengths_nm: tuple[float, ...]) -> list[Path] | None:
    """Each wavelength's entry, where a folder holds one for red, one for green and one for blue.

    They must be matched by name, since blue would come first in the usual order.
    """
    if not is_folder(path):
        return None
    entries = [one for one in listing(path) if is_image(one) or is_container(one) or one.is_dir()]
    if len(entries) != len(BANDS):
        return None
    found = [[one for one in entries if says_band(one, band)] for band in BANDS]
    if any(len(matches) != 1 for matches in found):
        return None
    return [found[band_of(wavelength)][0] for wavelength in wavelengths_nm]
