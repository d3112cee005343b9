"""An FPM capture's frames, brought to (..., frames, y, x) whatever order they were saved in."""

import math
import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from codedlight.core.errors import InputError, blaming
from codedlight.fpm.files.colours import OneMosaic, bands, named_by_colour
from codedlight.fpm.files.names.arranging import arrange
from codedlight.fpm.files.names.scans import NamedScan, named_scans
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.setup.frames import BANDS, band_of
from codedlight.io import limits
from codedlight.io.arrays.decoded import cached
from codedlight.io.arrays.lazy import LazyArray
from codedlight.io.arrays.views import Stacked, Unflattened, moveaxis, take
from codedlight.io.description import Description
from codedlight.io.formats import folders, kinds
from codedlight.io.formats.stacks import (
    Expected,
    Selection,
    open_stack,
    planes_last,
    real_and_finite,
)
from codedlight.io.outputs.ownership import outputs_among

READ_AS_COLOURS = "The frames have an axis of three, read as colours."
"""Begins the note that tells the user, and the reader of darks and flats, of that guess."""


def scans_of(description: Description) -> list[NamedScan]:
    """The folders of frames that are named after their LEDs or directions."""
    if description.table("frames").get("use_names") is False or description.unfinished:
        return []
    paths, ignored = description.listed("frames", "file"), _side_files(description)
    if description.folder in paths:
        ignored += outputs_among([*filter(kinds.is_image, folders.listing(description.folder))])
    return named_scans(paths, ignored)


def _side_files(description: Description) -> list[Path]:
    return description.listed("frames", "dark", "flat") + description.listed("truth", "file")


def _expected(description: Description, setup: FpmSetup) -> Expected:
    wavelengths = setup.optics.wavelength_nm[: setup.colour_scans]
    return Expected(
        setup.frames.variable,
        {setup.frame_count, setup.frame_count if setup.patterns else setup.leds.total},
        least_axes=3,
        from_colour=partial(bands, wavelengths_nm=wavelengths),
        ignored=_side_files(description),
        unfinished=description.unfinished,
    )


def open_frames(description: Description, setup: FpmSetup) -> tuple[FpmSetup, LazyArray, list[str]]:
    """The setup as far as its frames' names bear it out, the frames, and notes on assumptions."""
    paths, wavelengths = description.listed("frames", "file"), setup.optics.wavelength_nm
    darks_are_files = any(map(kinds.is_folder, description.listed("frames", "dark")))
    named = arrange(
        scans := scans_of(description), setup, _expected(description, setup), darks_are_files
    )
    setup, notes = named.setup, [*named.notes]
    expected = replace(_expected(description, setup), selections=named.selections)
    if len(wavelengths) == 1 < len(paths) == setup.frame_count:  # A file for each frame.
        one_each = Selection(paths, [("Q", len(paths))])
        paths = [description.folder]
        expected = replace(expected, selections={description.folder: one_each})
    if len(paths) == 1 and len(wavelengths) > 1 and 3 not in expected.counts:
        paths = named_by_colour(paths[0], wavelengths) or paths
    if len(paths) == 1:
        wavelengths = wavelengths[: setup.colour_scans]
    if len(paths) not in (1, len(wavelengths)):
        raise InputError(_wrong_file_count(len(paths), len(wavelengths)))
    each = [wavelengths] if len(paths) == 1 else [(one,) for one in wavelengths]
    parts = [
        _FrameFile(path, own, setup, expected, notes).open()
        for path, own in zip(paths, each, strict=True)
    ]
    for part, path in zip(parts, paths, strict=True):
        if part.shape != parts[0].shape:
            raise InputError(
                f"these frames are shaped {part.shape}, but those in {paths[0].name} "
                f"{parts[0].shape}. Record every colour alike.",
                path,
            )
    stack = parts[0] if len(parts) == 1 else moveaxis(Stacked(parts, "C"), 0, -4)
    if setup.frames.bayer and stack.axes[-4:-3] == "C" and stack.shape[-4] == setup.channels > 1:
        stack = OneMosaic(stack, setup.frames.bayer, setup.optics.wavelength_nm)
    notes = list(dict.fromkeys(notes))
    notes += _stray_notes(scans[0].strays) if named.selections else []
    notes += [note for path in paths for note in _folder_notes(path, expected)]
    if stack.shape[-3] not in expected.counts and not expected.unfinished:
        try:
            with blaming(paths[0]):
                setup.leading_shape(stack.shape)
        except InputError as error:
            raise InputError(" ".join([error.args[0], *notes]), error.file) from None
    return setup, cached(stack), notes


def _wrong_file_count(files: int, colours: int) -> str:
    if not files:
        return "[frames] file is an empty list. Name the frames."
    if colours > 1:
        return f"[frames] lists {files} files for {colours} wavelengths. List one for each."
    return (
        "[frames] lists several files, but there is one wavelength. Give a wavelength for "
        "each, list one for every frame, or put the files in a folder and name that."
    )


@dataclass(frozen=True)
class _FrameFile:
    """A file or folder with the frames of these wavelengths. Its guesses are added to ``notes``."""

    path: Path
    wavelengths: tuple[float, ...]
    setup: FpmSetup
    expected: Expected
    notes: list[str]

    def open(self) -> LazyArray:
        """As (..., frames, y, x), with any colours just before the frames."""
        path, in_colour = self.path, len(self.wavelengths) > 1
        own_bands = partial(bands, wavelengths_nm=self.wavelengths)
        stack = open_stack(path, replace(self.expected, from_colour=own_bands))
        if stack.ndim < 3:
            remedy = "Name the folder or stack of all frames."
            raise InputError(f"this holds one array shaped {stack.shape}. {remedy}", path)
        stack = self._frames_before_planes(self._with_numbered_axes(stack))
        if in_colour and "C" in stack.axes[:-3]:
            stack = moveaxis(stack, stack.axes.index("C"), -4)
        named_axes = len(self.setup.axes.names) + in_colour
        # Formats such as OME pad with axes of one. In a plain 4-D array, one is a short series.
        while stack.ndim - 3 > named_axes and 1 in stack.shape[:-3] and stack.axes[:-2] != "QQ":
            stack = take(stack, stack.shape.index(1), 0)
        if stack.ndim == 3 and named_axes == 1 and not in_colour:
            scans, rest = divmod(len(stack), self.setup.frame_count)
            stack = stack if rest else Unflattened(stack, (scans, self.setup.frame_count))
        pixels = math.prod(stack.shape[-2:])
        limits.refuse_above(limits.FRAME_PIXELS, pixels, "a frame", path, "pixels")
        return real_and_finite(stack, path)

    def _with_numbered_axes(self, stack: LazyArray) -> LazyArray:
        """A folder's one run of files, on the axes that their names count along, if any."""
        counts = self.expected.counts
        if len(stack) in counts or not _is_series(self.path, self.expected):
            return stack
        axes = folders.numbered_axes(folders.members(self.path, counts, self.expected.ignored))
        shape, letters = [length for _, length in axes], "".join(letter for letter, _ in axes)
        if len(axes) < 2 or math.prod(shape) != len(stack) or not set(shape) & set(counts):
            return stack
        if any(letter in "QYX" and length not in counts for letter, length in axes):
            return stack
        return Unflattened(stack, shape, re.sub("[YX]", "Q", letters) + stack.axes[1:])

    def _frames_before_planes(self, stack: LazyArray) -> LazyArray:
        """Order the axes by their lengths, and turn red, green and blue into wavelengths."""
        path, wavelengths, counts = self.path, self.wavelengths, self.expected.counts
        unnamed, matlab = "X" not in stack.axes, kinds.is_matlab(path)
        as_matlab_saves = matlab and stack.shape[2] in counts
        if stack.ndim > 3 and unnamed and stack.shape[-4] in counts and not as_matlab_saves:
            if stack.shape[-1] == 1:
                stack = take(stack, -1, 0)
            elif stack.shape[-1] in (3, 4) and stack.shape[-3] not in counts:
                stack = bands(stack, wavelengths, -1)
        bands_last = unnamed and not matlab and stack.ndim > 3 and stack.shape[-1] == 3
        stack = planes_last(stack, path, counts)
        fitting = [axis for axis in range(stack.ndim - 2) if stack.shape[axis] in counts]
        # An axis of three within each frame is its colour. One around the frames may be anything.
        within = fitting == [stack.ndim - 4] and stack.shape[-3] == 3 and stack.axes[-3] == "Q"
        around = (
            fitting == [stack.ndim - 3] and stack.shape[-4:-3] == (3,) and stack.axes[-4] == "Q"
        )
        if len(fitting) == 1:
            stack = moveaxis(stack, fitting[0], -3)
        has_spare_axis = sum(length > 1 for length in stack.shape[:-3]) > len(self.setup.axes.names)
        if has_spare_axis and len(wavelengths) != 3 and (within or (around and bands_last)):
            used = " and ".join(BANDS[band_of(wavelength)] for wavelength in wavelengths)
            self.notes.append(f"{READ_AS_COLOURS} Only {used} was used.")
            return bands(stack, wavelengths, -4)
        if has_spare_axis and around and len(wavelengths) == 1 and unnamed and stack.ndim == 4:
            self.notes.append(
                "The frames have an unnamed axis of three, read as time. If it is colour, give "
                "three wavelengths."
            )
        return stack


def _is_series(path: Path, expected: Expected) -> bool:
    """Whether this is a folder that is read in natural order."""
    return kinds.is_folder(path) and path not in expected.selections


def _stray_notes(strays: list[Path]) -> list[str]:
    more = f" and {len(strays) - 5} more" if len(strays) > 5 else ""
    names = ", ".join(stray.name for stray in strays[:5])
    return [f"Not read, as unlike the frames' names: {names}{more}."] * bool(strays)


def _folder_notes(path: Path, expected: Expected) -> list[str]:
    """Notes on gaps in a folder's numbering, and on images there that are not frames."""
    if not _is_series(path, expected):
        return []
    used = folders.members(path, expected.counts, expected.ignored)
    known = {*used, *expected.ignored}
    strays = [
        entry
        for entry in folders.listing(path)
        if entry not in known and entry.is_file() and entry.suffix == used[0].suffix
    ]
    notes = _stray_notes(strays)
    if gaps := folders.missing_numbers(used):
        notes.append(f"The frames' names skip these numbers: {', '.join(map(str, gaps))}.")
    return notes
