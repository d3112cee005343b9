"""An FPM capture's dark and flat images, with each colour's own where the files have them."""

from pathlib import Path

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.fpm.files.colours import bands, named_by_colour
from codedlight.fpm.setup import FpmSetup
from codedlight.io.arrays.lazy import LazyArray
from codedlight.io.arrays.views import first_two_last, moveaxis
from codedlight.io.formats import containers, kinds
from codedlight.io.formats.stacks import Expected, open_stack, planes_last, read_whole


def read_dark_or_flat(key: str, paths: list[Path], setup: FpmSetup, frame_count: int) -> Array:
    """Dark or flat images in a shape that ``FpmSetup.reference`` takes.

    ``paths`` has one file or folder for all colours, or one for each.
    """
    wavelengths = setup.optics.wavelength_nm[: setup.colour_scans]
    if len(paths) == 1:
        paths = named_by_colour(paths[0], wavelengths) or paths
    if len(paths) == 1:
        return _read(key, paths[0], wavelengths, frame_count)
    if len(paths) != len(wavelengths):
        raise InputError(
            f"[frames] lists {len(paths)} dark or flat files, but the frames have "
            f"{len(wavelengths)} colours. Name one file, or list one for each wavelength."
        )
    images = [
        _read(key, path, (nm,), frame_count) for path, nm in zip(paths, wavelengths, strict=True)
    ]
    stacks = [image.reshape(-1, *image.shape[-2:]) for image in images]
    for stack, path in zip(stacks, paths, strict=True):
        if stack.shape[1:] != stacks[0].shape[1:]:
            raise InputError(
                f"this is shaped {stack.shape[1:]}, but {paths[0].name} {stacks[0].shape[1:]}. "
                "Record every colour with the same camera region.",
                path,
            )
    return by_colour(stacks, frame_count)


def by_colour(stacks: list[Array], frame_count: int) -> Array:
    """Each colour's images (count, y, x) as one array. Stacks of unequal length are averaged."""
    if len({len(stack) for stack in stacks}) > 1:
        stacks = [one if len(one) == frame_count else one.mean(0, keepdims=True) for one in stacks]
    return np.stack(np.broadcast_arrays(*stacks))


def _read(key: str, path: Path, wavelengths: tuple[float, ...], frame_count: int) -> Array:
    """One file or folder as (y, x), (images, y, x) or (colours, images, y, x)."""
    colours = len(wavelengths)

    def from_colour(image: LazyArray) -> LazyArray:
        are_planes = image.axes[-3] == "s" and image.shape[-3] in (colours, frame_count)
        return image if are_planes else bands(image, wavelengths)

    # A file of several arrays, such as the frames' own, serves if one has the key's name.
    is_container = path.is_file() and kinds.is_container(path)
    variable = key if is_container and key in containers.variables(path) else None
    stack = open_stack(path, Expected(variable, from_colour=from_colour))
    if stack.ndim < 2:
        raise InputError(f"this is shaped {stack.shape}. Give a frame or a stack of them.", path)
    matlab = kinds.is_matlab(path)
    if stack.ndim > 2 and "X" not in stack.axes and not matlab:
        if stack.shape[-1] in (3, 4):
            stack = bands(stack, wavelengths, -1)
        elif stack.ndim == 4 and stack.shape[2] == 3:
            stack = first_two_last(stack)
    stack = planes_last(stack, path, ())
    leading, plane = stack.shape[:-2], stack.shape[-2:]
    axis = _colour_axis(stack, colours, matlab)
    # Red, green and blue for fewer wavelengths, unless they could be a dark for each of 3 frames.
    ends_in_three = leading[-1:] == (3,) and frame_count != 3 and stack.axes[-3] in "QsC"
    if axis is None and ends_in_three and (matlab or len(leading) > 1) and leading != (colours,):
        stack, axis = bands(stack, wavelengths), 0
    if colours > 1 and axis is not None:
        return read_whole(moveaxis(stack, axis, 0), path).reshape(colours, -1, *plane)
    values = read_whole(stack, path)
    return values.reshape(-1, *plane) if values.ndim > 3 else values


def _colour_axis(stack: LazyArray, colours: int, matlab: bool) -> int | None:
    """The leading axis with an image for each colour: one that is named so, or one of several."""
    leading = stack.shape[:-2]
    if "C" in stack.axes and leading[stack.axes.index("C")] == colours:
        return stack.axes.index("C")
    fitting = [at for at, n in enumerate(leading) if n == colours and stack.axes[at] in "Qs"]
    # MATLAB's colour axis follows (y, x), and so has become the last leading one.
    return fitting[-1 if matlab else 0] if fitting and len(leading) > 1 else None
