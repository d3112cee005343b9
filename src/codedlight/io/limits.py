"""Sizes beyond which a file is refused from its header, before memory is taken."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from codedlight.core.errors import InputError
from codedlight.core.limits import GIB

SETUP_BYTES = 16 * 2**20
"""A setup with a brightness for each of thousands of LEDs takes well under 1 MiB."""

TABLE_BYTES = GIB // 2
"""Some 100 million readings as text. Longer series belong in .npy or HDF5."""

TABLE_LINES = 2**24
"""Each takes some 60 bytes while the table is read."""

SHEET_CELLS = 2**24
"""From A1 to a sheet's last filled row and column. Each takes some 70 bytes while it is read."""

MATLAB_CELLS = 2**18
"""The elements of one cell or struct array. Each is an array with a header of its own."""

ARRAY_BYTES = 4 * GIB
"""What must be held whole: patterns, a MATLAB 5 or .npz variable, one compressed chunk."""

FRAME_PIXELS = 2**29
"""23,000 pixels square, twice the largest sensors."""

PICTURES = 2**26
"""In one file of time tags. Each takes some 100 bytes while its markers are read."""

STACK_BYTES = 2**14 * GIB
"""Data that are read piece by piece."""


def refuse_above(limit: int, size: int, what: str, path: Path, unit: str = "bytes") -> None:
    """Raise if ``size`` exceeds ``limit``."""
    if size > limit:
        raise InputError(
            f"{what} has {size:,} {unit}, over the limit of {limit:,}. "
            "Check that this is the right file, or split it.",
            path,
        )


def refuse_large_array(shape: tuple[int, ...], item_bytes: int, path: Path) -> None:
    """Raise if an array of this shape is too large to hold whole."""
    refuse_above(ARRAY_BYTES, math.prod(shape) * item_bytes, f"an array shaped {shape}", path)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises into a message that names the file."""
    try:
        yield
    except InputError as error:
        error.file = error.file or path
        raise
    except FileNotFoundError:
        raise InputError("there is no such file. Check the name.", path) from None
    except PermissionError:
        raise InputError("you may not read this. Check its permissions.", path) from None
    except MemoryError:
        raise InputError("this does not fit in memory. Split it.", path) from None
    except Exception as error:
        cause = (str(error).splitlines() or [type(error).__name__])[0].rstrip(".")
        raise InputError(
            f"this is truncated, damaged or not the format that its name says ({cause}). "
            "Copy or save it again.",
            path,
        ) from error
