"""What both virtual microscopes have: a focus stage, a specimen that drifts, and a clock."""

import time
from pathlib import Path

import numpy as np

from codedlight.core.arrays import Array
from codedlight.hardware.config import VirtualTable
from codedlight.io.formats.folders import locate
from codedlight.io.images import image_files, read_image

ORIGIN = "from a virtual instrument"

DRIFT_SHARE = 1 / 12
"""A lifeless specimen drifts in a circle, with this share of the field as radius."""


class VirtualStage:
    """A ``FocusStage`` that arrives at once. The specimen is in focus at zero."""

    def __init__(self) -> None:
        self.z_um = 0.0

    def position_um(self) -> float:
        return self.z_um

    def move_to(self, z_um: float) -> None:
        self.z_um = z_um


def drifted(image: Array, distance_px: float) -> Array:
    """A still image (y, x) after drifting so far. What leaves at one edge returns at the other."""
    from scipy.ndimage import shift

    if not distance_px:
        return image
    radius = DRIFT_SHARE * min(image.shape)
    angle = distance_px / radius
    moved = radius * np.array([np.sin(angle), 1 - np.cos(angle)])
    return np.asarray(shift(image, moved, mode="grid-wrap"))


def take_time(table: VirtualTable, since_s: float, duration_s: float) -> None:
    """Wait out what remains of something that began at ``since_s``, when pacing is on."""
    if table.real_time:
        time.sleep(max(since_s + duration_s - time.perf_counter(), 0))


def users_specimen(folder: Path, name: str, number: int, shape: tuple[int, ...]) -> Array:
    """One of the images in a file or folder, scaled to fill the field and to a peak of 1."""
    from skimage.transform import resize

    files = image_files(locate(folder, name))
    images = read_image(files[number % len(files)])
    images = images.reshape(-1, *images.shape[-2:])
    image = np.abs(images[number // len(files) % len(images)]).astype(np.float32)
    image = resize(image, shape, anti_aliasing=True)
    return np.asarray(image / max(float(image.max()), 1e-30), np.float32)
