"""Any file or folder of images or arrays, opened as one lazy array."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.io import limits
from codedlight.io.arrays.chunked import Chunked
from codedlight.io.arrays.lazy import LazyArray, Loaded
from codedlight.io.arrays.views import (
    Finite,
    Stacked,
    Transposed,
    Unflattened,
    first_two_last,
    moveaxis,
    squeeze,
    take,
)
from codedlight.io.formats import containers, folders, kinds

DEEPEST_FOLDERS = 5
"""Folders within folders: a level for the frames, and one for each of four leading axes."""


class Selection(NamedTuple):
    """Files in an order that the caller knows."""

    paths: Sequence[Path]
    axes: Sequence[tuple[str, int]]
    """The letter and length of each axis that they run along, the fastest last."""


@dataclass(frozen=True)
class Expected:
    """What the caller knows of the stack, which settles what its files leave open."""

    variable: str | None = None
    counts: Collection[int] = ()
    """The numbers of images or readings that it may hold."""
    least_axes: int = 2
    """How many of its axes are longer than one."""
    from_colour: Callable[[LazyArray], LazyArray] = lambda image: image
    """What to make of an image whose axes end in (colour, y, x)."""
    ignored: Collection[Path] = ()
    """Other files that may share its folder, such as dark frames."""
    unfinished: bool = False
    """Whether a folder's last part may be short, as an interrupted acquisition leaves it."""
    on_missing_chunks: Callable[[Path], None] | None = None
    """If given, missing Zarr or HDF5 chunks are read as blank, and this is told of the file."""
    selections: Mapping[Path, Selection] = field(default_factory=dict)
    """For some folders, what to read in place of their series in natural order."""

    def suits(self, shape: tuple[int, ...]) -> bool:
        sized = not self.counts or any(length in self.counts for length in shape)
        return sized and sum(length > 1 for length in shape) >= self.least_axes


def open_stack(path: Path, expected: Expected) -> LazyArray:
    """The values in a file or folder, with the axes in the order that they were saved in."""
    stack = _open(path, expected, DEEPEST_FOLDERS)
    if stack.dtype.kind not in "biufc":
        raise InputError(f"this holds {stack.dtype} values. Save an array of numbers.", path)
    if not stack.size:
        raise InputError(f"this holds no values: it is shaped {stack.shape}. Save it again.", path)
    limits.refuse_above(limits.STACK_BYTES, stack.nbytes, f"an array shaped {stack.shape}", path)
    return stack


def real_and_finite(stack: LazyArray, path: Path) -> LazyArray:
    """``stack``, refused at once if it is complex, and when it is read if it holds NaN."""
    if stack.dtype.kind == "c":
        raise InputError("this holds complex numbers. Give the detector's real values.", path)
    return Finite(stack, path) if stack.dtype.kind == "f" else stack


def read_whole(stack: LazyArray, path: Path) -> Array:
    """All of a stack, which must be real, finite and small enough to hold."""
    limits.refuse_large_array(stack.shape, stack.dtype.itemsize, path)
    return np.asarray(real_and_finite(stack, path))


def reshaped(stack: LazyArray, shape: tuple[int, ...], path: Path) -> LazyArray:
    """A stack in another shape, which takes loading it."""
    return Loaded(read_whole(stack, path).reshape(shape))


def planes_last(stack: LazyArray, path: Path, counts: Collection[int]) -> LazyArray:
    """A stack of ``counts`` images with (y, x) last. MATLAB and some others put them first."""
    if stack.axes.startswith("YX") and stack.ndim > 2:
        return first_two_last(stack)
    if stack.ndim < 3 or "X" in stack.axes or kinds.is_folder(path):
        return stack
    fits_first, fits_last = stack.shape[-3] in counts, any(n in counts for n in stack.shape[2:])
    # (y, x, 3, frames) and (y, x, frames, 3): no image is three pixels across.
    in_colour = stack.ndim == 4 and 3 in stack.shape[2:]
    frames_last = fits_last and (in_colour or (stack.ndim == 3 and not fits_first))
    if frames_last or (kinds.is_matlab(path) and (fits_last or not fits_first)):
        return Transposed(stack, [*range(2, stack.ndim)[::-1], 0, 1])
    return stack


def _open(path: Path, expected: Expected, depth: int) -> LazyArray:
    if kinds.is_folder(path):
        return _open_folder(path, expected, depth)
    if path.is_dir() or kinds.is_container(path):
        array = containers.open_variable(path, expected.variable, expected.suits)
        if expected.on_missing_chunks and isinstance(array, Chunked) and array.missing:
            array.missing_is_blank = True
            expected.on_missing_chunks(path)
        return array
    image = _open_image(path)
    if image.axes[-3:-2] in ("S", "s") and image.shape[-3] == 2:
        # Two samples are grey and alpha.
        return take(image, -3, 0) if image.axes[-3] == "S" else image
    in_colour = image.axes.endswith("SYX") or (
        image.axes.endswith("sYX") and image.shape[-3] not in expected.counts
    )
    return expected.from_colour(image) if in_colour else image


def _open_image(path: Path) -> LazyArray:
    if path.suffix.lower() in kinds.TIFF_SUFFIXES:
        from codedlight.io.formats.tiff import open_tiff

        return open_tiff(path)
    if kinds.is_image(path):
        from codedlight.io.formats.pictures import Picture

        return Picture(path)
    known = ", ".join((*kinds.IMAGE_SUFFIXES, *kinds.CONTAINER_SUFFIXES))
    raise InputError(f"this kind of file is not read here. Use a folder or {known}.", path)


def _open_folder(folder: Path, expected: Expected, depth: int) -> LazyArray:
    if not depth:
        raise InputError("these folders nest too deeply. Name the one with the data.", folder)
    if folder in expected.selections:
        return _open_selection(expected.selections[folder], expected, depth)
    paths = folders.members(folder, expected.counts, expected.ignored)
    first = _open(paths[0], expected, depth - 1)
    if len(paths) == 1 and not expected.unfinished and first.ndim > 2:
        return first
    if paths[0].suffix.lower() in kinds.TIFF_SUFFIXES and first.ndim > 2:
        from codedlight.io.formats.tiff import files_of

        # Each file of a Micro-Manager or OME dataset opens the whole of it.
        if files_of(paths[0]) >= {path.resolve() for path in paths}:
            return first
    parts = [first, *(_open(path, expected, depth - 1) for path in paths[1:])]
    if expected.unfinished and parts[-1].shape != parts[0].shape:
        del paths[-1], parts[-1]
    if _are_one_split_stack(parts, expected.counts):
        return Stacked([take(part, 0, index) for part in parts for index in range(len(part))])
    _refuse_unlike(paths, parts)
    letters = [letter for letter, _ in folders.numbered_axes(paths)]
    is_named = len(letters) == 1 and letters[0] not in f"YX{first.axes}"
    return Stacked(parts, letters[0] if is_named else "Q")


def _open_selection(selection: Selection, expected: Expected, depth: int) -> LazyArray:
    """The selection's last axis comes just before (y, x), even if each file is a series."""
    parts = [squeeze(_open(path, expected, depth - 1), 2, 2) for path in selection.paths]
    _refuse_unlike(selection.paths, parts)
    letters, lengths = zip(*selection.axes, strict=True)
    stack: LazyArray = Stacked(parts)
    if len(lengths) > 1:
        stack = Unflattened(stack, lengths, "".join(letters) + parts[0].axes)
    return moveaxis(stack, len(lengths) - 1, -3) if stack.axes.endswith("YX") else stack


def _refuse_unlike(paths: Sequence[Path], parts: list[LazyArray]) -> None:
    shape, dtype = Counter((part.shape, part.dtype) for part in parts).most_common(1)[0][0]
    for path, part in zip(paths, parts, strict=True):
        if part.shape != shape or (part.dtype != dtype and kinds.is_image(path)):
            raise InputError(
                f"this is {part.dtype} shaped {part.shape}, but its neighbours are {dtype} "
                f"shaped {shape}. Move it out of the folder, or save it like the others.",
                path,
            )


def _are_one_split_stack(parts: list[LazyArray], counts: Collection[int]) -> bool:
    """Whether each file has some of the frames, as when a camera starts a new one every 4 GB."""
    if not all(one.ndim == 3 and one.axes.endswith("YX") and "S" not in one.axes for one in parts):
        return False
    lengths = [len(part) for part in parts]
    add_up = sum(lengths) in counts if counts else len(set(lengths)) > 1
    return add_up and len(parts) > 1 and len({part.shape[1:] for part in parts}) == 1
