"""Single-pixel patterns, brought to (count, y, x) whatever form they were saved in."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.io.arrays.lazy import LazyArray
from codedlight.io.arrays.views import Grey, Stacked, Transposed, take
from codedlight.io.formats import folders, kinds
from codedlight.io.formats.stacks import Expected, open_stack, read_whole
from codedlight.io.tables.sheets import from_table
from codedlight.io.tables.table import ExpectedTable, NumberTable
from codedlight.singlepixel.files.bitmaps import shrink_to_patterns
from codedlight.singlepixel.files.readings import is_table
from codedlight.singlepixel.setup import SinglePixelSetup

FirstFrame = Callable[[int], Array | None]
"""Given a number of patterns, the first frame's readings, if the capture's readings fit it."""

CLEARLY_SMOOTHER = 0.1
"""The lead in correlation between neighbouring pixels that tells a picture from scrambled ones."""


def _allowed_shapes(setup: SinglePixelSetup) -> list[tuple[int, int]]:
    """Every pattern shape that the setup allows, largest first."""
    if setup.patterns.shape:
        return [setup.patterns.shape]
    height, width = setup.image.shape
    common = math.gcd(height, width)
    return [(height // n, width // n) for n in range(1, common + 1) if common % n == 0]


def read_patterns(
    path: Path, setup: SinglePixelSetup, first_frame: FirstFrame
) -> tuple[dict[str, Any], list[str]]:
    """The keys of [patterns] that a file gives, and notes on what was assumed."""
    variable, stated = setup.patterns.variable, setup.patterns.per_frame
    stack = None if is_table(path) else open_stack(path, Expected(variable, from_colour=Grey))
    sets = None if stack is None else _as_sets(stack, path, _allowed_shapes(setup))
    if sets is None:
        array, notes = _read(path, stack, setup, first_frame)
        return {"array": array}, notes
    many, each = sets.shape[:2]
    joined = Stacked([take(take(sets, 0, at), 0, one) for at, one in np.ndindex(many, each)])
    in_sets = setup.replace(patterns=setup.patterns.replace(per_frame=stated or each))
    array, notes = _read(path, joined, in_sets, first_frame)
    each = len(array) // many
    if stated and stated != each and setup.patterns.numbers is None:
        raise InputError(
            f"this holds {many} sets of {each} patterns, but [patterns] per_frame = {stated}. "
            "Correct or remove it."
        )
    notes += [f"The patterns are {many} sets of {each}, shown in turn."] * (not stated)
    return {"array": array, "per_frame": stated or each}, notes


def _as_sets(stack: LazyArray, path: Path, shapes: list[tuple[int, int]]) -> LazyArray | None:
    """Several sets of patterns as (sets, count, y, x) or (sets, count, pixels), if that is so."""
    if stack.ndim == 4 and 1 not in stack.shape:
        pixels_first = stack.shape[:2] in shapes
        if pixels_first and (kinds.is_matlab(path) or stack.shape[2:] not in shapes):
            return Transposed(stack, (3, 2, 0, 1))
        return stack
    is_flat = stack.ndim == 3 and stack.shape[2] == math.prod(shapes[0]) > stack.shape[1]
    are_planes = stack.shape[:2] in shapes or stack.shape[1:] in shapes or "X" in stack.axes
    return stack if is_flat and not are_planes else None


def _read(
    path: Path, stack: LazyArray | None, setup: SinglePixelSetup, first_frame: FirstFrame
) -> tuple[Array, list[str]]:
    """The patterns in a stack or else a table. The readings settle what the shape cannot."""
    shapes = _allowed_shapes(setup)
    sizes = {math.prod(shape) for shape in shapes}

    def from_columns(table: NumberTable, _: str | None) -> Array:
        table = table.without_index_columns(lambda _, columns: columns in sizes)
        return _arranged(table.values, path, shapes, first_frame)

    if stack is None:
        expected = ExpectedTable(is_matrix=True)
        return from_table(path, setup.patterns.variable, expected, from_columns), []
    first = path
    while kinds.is_folder(first):
        first = folders.members(first)[0]
    if kinds.is_container(first) or stack.ndim != 3 or stack.dtype.kind not in "bu":
        return _arranged(read_whole(stack, path), path, shapes, first_frame), []
    bitmaps = None if stack.shape[1:] in shapes else shrink_to_patterns(stack, shapes)
    bitmaps, suffix = read_whole(stack, path) if bitmaps is None else bitmaps, first.suffix.lower()
    if suffix in (".jpg", ".jpeg") and ((bitmaps < 64) | (bitmaps > 191)).mean() > 0.99:
        bitmaps = bitmaps > 127  # Black and white, blurred by the compression.
    return _from_bitmaps(bitmaps, suffix in kinds.PICTURE_SUFFIXES, setup, first_frame)


def _arranged(
    values: Array, path: Path, shapes: list[tuple[int, int]], first_frame: FirstFrame
) -> Array:
    """An array as (count, y, x), whichever axis counts the patterns, and flattened or not."""
    if values.ndim == 4 and 1 in values.shape:
        values = values.squeeze(values.shape.index(1))
    candidates = _arrangements(values, shapes, kinds.is_matlab(path))
    if not candidates:
        sizes = " or ".join(f"{rows} × {columns}" for rows, columns in shapes[:4])
        raise InputError(
            f"this is shaped {values.shape}, which holds no patterns of {sizes}. Give "
            "(count, y, x) or a flattened pattern in each row, or correct [image] shape."
        )
    is_clear = len(candidates) == 1 or np.array_equal(candidates[0], candidates[1])
    best = candidates[0] if is_clear else _likeliest(candidates, values.ndim == 2, first_frame)
    return np.ascontiguousarray(best)


def _arrangements(values: Array, shapes: list[tuple[int, int]], matlab: bool) -> list[Array]:
    """Each way to read an array as patterns of one of these shapes, the most usual first."""
    if values.ndim == 3:
        both = [values, np.moveaxis(values, -1, 0)][:: -1 if matlab else 1]
        return [one for one in both if one.shape[1:] in shapes] or both[:1]
    return [
        # MATLAB flattens an image column by column.
        flat.reshape(-1, *shape[::-1]).swapaxes(1, 2) if matlab else flat.reshape(-1, *shape)
        for flat in (values, values.T)
        for shape in shapes
        if flat.shape[1:] == (shape[0] * shape[1],)
    ]


def _likeliest(candidates: list[Array], are_flattened: bool, first_frame: FirstFrame) -> Array:
    """The arrangement whose count fits the readings, or else the one that gives a picture."""
    fitting = [(one, frame) for one in candidates if (frame := first_frame(len(one))) is not None]
    if len(fitting) == 1 or not are_flattened:
        return fitting[0][0] if fitting else candidates[0]
    if not fitting and candidates[0].shape != candidates[1].shape:
        return min(candidates, key=len)
    scores = [_smoothness(patterns, readings) for patterns, readings in fitting]
    if scores and abs(scores[0] - scores[1]) > CLEARLY_SMOOTHER:
        return fitting[int(np.argmax(scores))][0]
    raise InputError(
        "each row of this could be a pattern, or each column. Save it shaped (count, y, x)."
    )


def _smoothness(patterns: Array, readings: Array) -> float:
    """How much the back-projection looks like a picture: the correlation of neighbours."""
    signal = readings.astype(float)
    signal = signal[0::2] - signal[1::2] if len(signal) == 2 * len(patterns) else signal
    signal = np.clip(signal, *np.percentile(signal, [0.1, 99.9]))
    image = np.einsum("n,nyx->yx", signal - signal.mean(), patterns)
    image = np.clip(image, *np.percentile(image, [1, 99]))
    image -= image.mean()
    together = (image[1:] * image[:-1]).sum() + (image[:, 1:] * image[:, :-1]).sum()
    return float(together / max(2 * (image**2).sum(), 1e-300))


def _from_bitmaps(
    bitmaps: Array, are_pictures: bool, setup: SinglePixelSetup, first_frame: FirstFrame
) -> tuple[Array, list[str]]:
    """Patterns from what was sent to the mirrors, where white is on and nothing is negative."""
    lit = bitmaps > 0
    if (lit & (bitmaps != bitmaps.max())).any():  # They have shades of grey.
        white = np.iinfo(bitmaps.dtype).max
        return (bitmaps / np.float32(white) if are_pictures else bitmaps), []
    half = len(lit) // 2
    paired = half and len(lit) == 2 * half and (lit[0::2] != lit[1::2]).all()
    # A run of frames, or sets in turn, can fit the bitmaps both as pairs and as patterns.
    may_pair = paired and setup.readings.mode != "single"
    fits_pairs = may_pair and setup.readings.mode == "pairs" and first_frame(half) is not None
    if fits_pairs or (may_pair and (setup.patterns.per_frame or first_frame(len(lit)) is None)):
        note = "Every second bitmap is the complement of the one before: they are pairs."
        return np.where(lit[0::2], np.int8(1), np.int8(-1)), [note]
    readings = first_frame(len(lit)) if setup.readings.mode == "differences" else None
    if readings is not None and (readings < 0).mean() > 0.05:
        note = "Black in the bitmaps is read as −1, because many differences are negative."
        return np.where(lit, np.int8(1), np.int8(-1)), [note]
    return lit.astype(np.int8), []
