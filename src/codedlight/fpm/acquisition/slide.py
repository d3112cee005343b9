"""The virtual instrument's slide, which is larger than a frame and not quite level."""

import numpy as np
from scipy.ndimage import shift

from codedlight.core.arrays import Array
from codedlight.fpm.setup import FpmSetup
from codedlight.hardware.config import Hardware

MARGIN_PX = 8
"""The slide is imaged so many camera pixels past the frame, whose edge its light reaches."""
LARGEST_PX = 4096
"""A slide with a longer side repeats, though never within two frames."""
UNEVEN_DEPTHS, UNEVEN_FRAMES = 0.5, (7.0, 11.0)
"""The slide undulates by so many depths of field, over periods of so many frames in x and in y."""


def slide_shape(hardware: Hardware, zoom: int) -> tuple[int, int]:
    """In pixels ``zoom`` times finer than the camera's. With no grid, it is one frame."""
    frame = np.multiply(hardware.virtual.frame_shape, zoom)
    if hardware.grid is not None:
        frames = (np.array(hardware.grid[::-1]) - 1) * (1 - hardware.overlap) + 1.5
        frame = np.minimum(frames * frame, np.maximum(LARGEST_PX, 2 * frame)).astype(int)
    return int(frame[0]), int(frame[1])


def view(slide: Array, centre_px: Array, shape: Array) -> Array:
    """The part of this shape about a point (y, x) that lies so far from the slide's middle."""
    corner = (np.array(slide.shape) - shape) / 2 + centre_px
    first, rim = np.floor(corner).astype(int), 4
    sides = zip(first, shape, slide.shape, strict=True)
    picks = (np.arange(at - rim, at + side + rim) % whole for at, side, whole in sides)
    return np.asarray(
        shift(slide[np.ix_(*picks)], first - corner, mode="nearest")[rim:-rim, rim:-rim]
    )


def height_um(setup: FpmSetup, hardware: Hardware, place_um: Array) -> float:
    """How far from the focus the slide lies, at a place (x, y) from where the stage began."""
    table, optics = hardware.virtual, setup.optics
    periods_um = np.multiply(UNEVEN_FRAMES, table.frame_shape[::-1]) * optics.pixel_um
    wave = float(np.sin(2 * np.pi * place_um / periods_um).mean())
    return table.misalignment * UNEVEN_DEPTHS * optics.depth_of_field_um * wave
