"""The pages of an OME-TIFF that is more than plain planes: RGB, a pyramid, or both.

A pyramid is tiled, with its coarser levels as SubIFDs of each page, as OME-TIFF 6 specifies. Each
level is made while the one before it is written, and waits in a scratch file.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile

from codedlight.core.arrays import Array
from codedlight.core.layout import Layout
from codedlight.io.arrays.lazy import LazyArray
from codedlight.io.arrays.raw import Raw, write_raw
from codedlight.io.arrays.views import Unflattened, moveaxis, take
from codedlight.io.formats.tiff import open_pages
from codedlight.io.ome import tiff_format
from codedlight.io.ome.pyramid import halved, level_shapes

PYRAMID_PX = 2048
"""An image with a side so long is a pyramid. A smaller one fits a screen, and stays in strips."""

TILE = 256
"""A tile's side, as in most slide scanners' files."""

LAST_SIDE = 512
"""The pyramid ends at the first level that fits in this."""

BLOCK_TILES = 32
"""So many tiles of a row are converted at once."""


def is_pyramid(layout: Layout) -> bool:
    """An image that is narrower than a tile is none, as its tiles would be mostly padding."""
    return max(layout.shape[-2:]) >= PYRAMID_PX and min(layout.shape[-2:]) >= TILE


def are_needed(layout: Layout) -> bool:
    """Whether the planes cannot simply lie in the file as they were written."""
    return layout.is_rgb or is_pyramid(layout)


def convert(planes: Path, path: Path, layout: Layout) -> None:
    """Write the file of raw ``planes`` as the pages of a TIFF. That file is used up."""
    samples, dtype = 3 if layout.is_rgb else 1, layout.stored_dtype
    shape = (math.prod(layout.stored_shape[:-2]) // samples, samples, *layout.shape[-2:])
    if not is_pyramid(layout):
        with tiff_format.new_file(path, layout.size_bytes, shape[0]) as tiff:
            pages = iter(moveaxis(Raw(planes, 0, shape, dtype), 1, -1))
            tiff.write(pages, **tiff_format.level_tags(layout, 0), **_form(shape, layout))
        planes.unlink()
        return
    shapes = level_shapes(shape, LAST_SIDE)
    tile_count = sum(shape[0] * math.prod(-(-n // TILE) for n in each[-2:]) for each in shapes)
    size_bytes = tile_count * TILE**2 * samples * dtype.itemsize
    with tiff_format.new_file(path, size_bytes, shape[0] * len(shapes)) as tiff:
        for level, own in enumerate(shapes):
            tags = tiff_format.level_tags(layout, level)
            tags |= {"subfiletype": 1} if level else {"subifds": len(shapes) - 1}
            coarser = planes.with_name(f"level-{level + 1}.raw")
            with coarser.open("wb") as file:
                tiles = _tiles(Raw(planes, 0, own, dtype), _phase_pages(layout), file)
                tiff.write(tiles, tile=(TILE, TILE), **tags, **_form(own, layout))
            planes.unlink()
            planes = coarser
    planes.unlink()


def _form(shape: tuple[int, ...], layout: Layout) -> dict[str, Any]:
    """How tifffile is to store (pages, samples, y, x). A pixel's colours lie side by side."""
    pages, samples, *sides = shape
    if layout.is_rgb:
        return {"shape": (pages, *sides, samples), "photometric": "rgb", "planarconfig": "contig"}
    return {"shape": (pages, *sides), "photometric": "minisblack"}


def _phase_pages(layout: Layout) -> set[int]:
    return set(layout.plane_numbers()[..., 1:].ravel().tolist())


def _tiles(pages: LazyArray, phase_pages: set[int], coarser: BinaryIO) -> Iterator[Array]:
    """The tiles (y, x, samples) of (pages, samples, y, x). The next level goes to ``coarser``."""
    count, _, height, width = pages.shape
    next_shape, reach = (*pages.shape[:2], -(-height // 2), -(-width // 2)), TILE * BLOCK_TILES
    for page, row, column in np.ndindex(count, -(-height // TILE), -(-width // reach)):
        top, left = row * TILE, column * reach
        block = pages[page : page + 1, :, top : top + TILE, left : left + reach]
        half = np.ascontiguousarray(halved(block, page in phase_pages))
        corner = zip((page, 0, top // 2, left // 2), half.shape, strict=True)
        write_raw(coarser, 0, next_shape, tuple(slice(at, at + n) for at, n in corner), half)
        for at in range(0, block.shape[-1], TILE):
            yield np.stack(list(block[0, :, :, at : at + TILE]), axis=-1)


def level_count(path: Path, layout: Layout) -> int:
    """With the full resolution. Release 0.1.0 wrote plain planes at any size."""
    with tifffile.TiffFile(path) as tiff:
        return 1 + len(tiff.pages.first.subifds or ())


def open_planes(path: Path, layout: Layout, level: int) -> LazyArray:
    """The stored planes at one level, whether these pages or plain ones hold them."""
    with tifffile.TiffFile(path) as tiff:
        first = tiff.pages.first
        if not (layout.is_rgb or first.is_tiled):
            return Raw(path, first.dataoffsets[0], layout.stored_shape, layout.stored_dtype)
    pages = open_pages(path, level)
    if layout.is_rgb:
        return Unflattened(pages, layout.stored_shape[:-3])
    return Unflattened(take(pages, 1, 0), layout.stored_shape[:-2])
