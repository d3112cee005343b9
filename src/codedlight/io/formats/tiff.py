"""TIFF files of any kind that tifffile reads, opened lazily.

tifffile finds the pages and decodes their strips or tiles. This module refuses files that lack
some, which tifffile would fill with zeros, and reads only those under a window.
"""

import logging
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.io import limits
from codedlight.io.arrays.lazy import Box, LazyArray, box_shape, chunk_counts, chunks_touched
from codedlight.io.arrays.raw import Raw
from codedlight.io.arrays.views import Elementwise, Unflattened, take

# tifffile logs what is wrong with a file. Here that becomes one InputError instead.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class _Pages(LazyArray):
    """Pages of one layout, as (pages, samples, y, x). Only the strips or tiles needed are read."""

    def __init__(self, path: Path, first: Any, pages: list[Any], level: int) -> None:
        planes, _, height, width, interleaved = first.shaped
        super().__init__((len(pages), planes * interleaved, height, width), first.dtype)
        self.path, self.planes, self.level = path, planes, level
        self.decode, self.jpeg_tables = first.decode, first.jpegtables
        self.uncompressed = first.is_final and first.samplesperpixel == 1
        self.stored = np.dtype(first.parent.byteorder + first.dtype.char)
        tile = (first.tilelength, first.tilewidth)
        self.segment = tile if first.is_tiled else (min(first.rowsperstrip, height), width)
        if not self.uncompressed:
            # Even strips of one row are worth decoding only once.
            self.chunk_shape = (1, self.shape[1], max(self.segment[0], 2), self.segment[1])
        self.places = [
            (Path(page.parent.filehandle.path), page.dataoffsets, page.databytecounts)
            for page in pages
        ]
        sizes = {file: file.stat().st_size for file in {place[0] for place in self.places}}
        for file, offsets, counts in self.places:
            if not offsets or offsets[-1] + counts[-1] > sizes[file]:
                raise InputError("this is truncated. Copy it again.", file)
            if not (all(offsets) and all(counts)):
                raise InputError(
                    "part of an image is missing: it was never written, or the file is "
                    "truncated. Copy or save it again.",
                    file,
                )

    def __reduce__(self) -> tuple[Any, ...]:
        return open_pages, (self.path, self.level)

    def read(self, box: Box) -> Array:
        pages, samples, rows, columns = box
        values = np.zeros(box_shape((pages, slice(0, self.shape[1]), rows, columns)), self.dtype)
        for out, (path, offsets, counts) in zip(values, self.places[pages], strict=True):
            if self.uncompressed:
                out[0] = Raw(path, offsets[0], self.shape[2:], self.stored).read(box[2:])
                continue
            with limits.reading(path), path.open("rb") as file:
                for index in self._segments(rows, columns):
                    file.seek(offsets[index])
                    self._paste(file.read(counts[index]), index, out, rows, columns)
        return values[:, samples]

    def _segments(self, rows: slice, columns: slice) -> list[int]:
        """The number of each strip or tile that a window overlaps."""
        down, across = chunk_counts(self.shape[2:], self.segment)
        touched = chunks_touched((slice(0, self.planes), rows, columns), (1, *self.segment))
        return [(plane * down + row) * across + column for plane, row, column in touched]

    def _paste(self, encoded: bytes, index: int, out: Array, rows: slice, columns: slice) -> None:
        """Decode one strip or tile and copy its part of the window to ``out`` (samples, y, x)."""
        segment, (plane, _, y, x, _), _ = self.decode(encoded, index, jpegtables=self.jpeg_tables)
        top, left = max(rows.start - y, 0), max(columns.start - x, 0)
        part = np.moveaxis(segment[0, top : rows.stop - y, left : columns.stop - x], -1, 0)
        y, x = y + top - rows.start, x + left - columns.start
        out[plane : plane + len(part), y : y + part.shape[1], x : x + part.shape[2]] = part


def open_pages(path: Path, level: int = 0) -> LazyArray:
    """A TIFF's images as (pages, samples, y, x): at full resolution, or a level of its pyramid."""
    with limits.reading(path), tifffile.TiffFile(path) as tiff:
        return _pages(path, [one.levels[level] for one in _data_series(tiff)], level)


def _data_series(tiff: tifffile.TiffFile) -> list[Any]:
    """The series that hold the data: pages saved one by one, or positions, but no thumbnail."""
    series = [one for one in tiff.series if one.keyframe.dtype is not None]
    if not series:
        raise InputError("this holds no image, or is truncated. Copy or save it again.")
    main = max(series, key=lambda one: one.size)
    plane = main.keyframe.shape
    if any(one.shape != main.shape and one.keyframe.shape == plane for one in series):
        return [one for one in series if one.keyframe.shape == plane]
    return [one for one in series if one.shape == main.shape]


def _pages(path: Path, series: list[Any], level: int = 0) -> _Pages:
    pages = [page for one in series for page in one.pages]
    if any(page is None for page in pages):
        raise InputError(
            "this lacks some of the frames that its header lists. It is truncated, the "
            "acquisition stopped early, or a companion file is missing. Copy or save it again."
        )
    if len({one.keyframe.hash for one in series}) > 1:
        raise InputError("its pages differ in depth or compression. Save them all alike.")
    return _Pages(path, series[0].keyframe, pages, level)


def _ends_properly(tiff: tifffile.TiffFile) -> bool:
    """Whether the chain of pages ends in the zero that closes it, rather than past the file."""
    position = tiff.pages.next_page_offset
    if position is None:
        return False
    tiff.filehandle.seek(position)
    return tiff.filehandle.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)


def open_tiff(path: Path) -> LazyArray:
    """A TIFF's images, with any colour samples before (y, x)."""
    with limits.reading(path), tifffile.TiffFile(path) as tiff:
        if not (tiff.is_mmstack or tiff.is_ndtiff or _ends_properly(tiff)):
            raise InputError("this is truncated. Copy it again.")
        series = _data_series(tiff)
        first = series[0].keyframe
        height, width = first.imagelength, first.imagewidth
        limits.refuse_above(limits.FRAME_PIXELS, height * width, "a page", path, "pixels")
        if first.is_tiled:
            limits.refuse_large_array(first.chunks, first.dtype.itemsize, path)
        shape, axes = _leading_axes(series)
        # tifffile saves an array with three or four planes as colour unless it is told otherwise.
        colour = "s" if series[0].kind == "shaped" and first.shaped[0] > 1 else "S"
        offset = series[0].dataoffset if len(series) == 1 and first.parent is tiff else None
        if first.samplesperpixel == 1 and offset is not None:
            stored = np.dtype(tiff.byteorder + first.dtype.char)
            raw = Raw(path, offset, (*shape, height, width), stored, axes + "YX")
            return _as_brightness(raw, first)
        pages = _pages(path, series)
        if math.prod(shape) != len(pages):
            raise InputError("this is truncated: it lacks frames that it lists. Copy it again.")
        stack: LazyArray = Unflattened(pages, shape or (1,), (axes or "Q") + colour + "YX")
        stack = take(stack, -3, 0) if first.samplesperpixel == 1 else stack
        return _as_brightness(stack if shape else take(stack, 0, 0), first)


def _as_brightness(image: LazyArray, page: Any) -> LazyArray:
    """Undo an inverted scale or a grey palette. ImageJ's lookup tables only tint its data."""
    if page.parent.is_imagej or image.dtype.kind not in "bu" or page.bitspersample > 16:
        return image
    palette = page.colormap if page.photometric == tifffile.PHOTOMETRIC.PALETTE else None
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        shades = np.arange(2**page.bitspersample)[::-1]
    elif palette is not None and page.bitspersample <= 8 and (palette == palette[0]).all():
        shades = palette[0] >> 8 if palette.max() > 255 else palette[0]
    else:
        return image
    return Elementwise(partial(np.take, shades.astype(image.dtype)), image.dtype, image)


def _leading_axes(series: list[Any]) -> tuple[tuple[int, ...], str]:
    """The shape and letters of the axes that run over pages."""
    first = series[0]
    page_size = first.keyframe.size
    if any(one.shape != first.shape for one in series):
        return (sum(one.size // page_size for one in series),), "Q"
    count = len(first.shape)
    while count and math.prod(first.shape[count:]) < page_size:
        count -= 1
    # tifffile calls positions R, and a plain run of images I.
    shape, axes = first.shape[:count], first.axes[:count].translate(str.maketrans("RI", "PQ"))
    if len(series) > 1:
        return (len(series), *shape), ("P" if first.kind == "ome" else "Q") + axes
    return shape, axes


def files_of(path: Path) -> set[Path]:
    """Every file that opening this one reads."""
    with limits.reading(path), tifffile.TiffFile(path) as tiff:
        pages = (page for series in tiff.series for page in series.pages if page is not None)
        return {Path(name).resolve() for name in {page.parent.filehandle.path for page in pages}}
