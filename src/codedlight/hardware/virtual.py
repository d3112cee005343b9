"""What both virtual microscopes have: stages, a specimen that drifts, and a clock."""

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

HOME_UM = (38_000.0, 12_500.0)
"""Where the XY stage begins: over the middle of a slide."""
TURN_DEG, STRETCH, BACKLASH_UM, JITTER_UM = 0.8, 0.005, 2.0, 0.5
"""The errors of a good stepper stage. ``misalignment`` multiplies them."""


class VirtualStage:
    """A ``FocusStage`` that arrives at once. The specimen is in focus at zero."""

    def __init__(self) -> None:
        self.z_um = 0.0

    def position_um(self) -> float:
        return self.z_um

    def move_to(self, z_um: float) -> None:
        self.z_um = z_um


class VirtualXyStage:
    """An ``XyStage`` that counts its steps, and so does not know where it has really gone."""

    def __init__(self, table: VirtualTable) -> None:
        self._error, self._random = table.misalignment, np.random.default_rng([table.seed, 1])
        self._told_um, self._heading = np.array(HOME_UM), np.zeros(2)
        self.place_um = np.zeros(2)
        """Where the frame's centre lies on the slide, as (x, y) from where it began."""

    def position_um(self) -> tuple[float, float]:
        return float(self._told_um[0]), float(self._told_um[1])

    def move_to(self, x_um: float, y_um: float) -> None:
        step_um, self._told_um = (x_um, y_um) - self._told_um, np.array([x_um, y_um])
        self._heading = np.where(step_um, np.sign(step_um), self._heading)
        astray_um = JITTER_UM * self._random.normal(size=2) - BACKLASH_UM / 2 * self._heading
        reached = (self._told_um - HOME_UM + self._error * astray_um) @ [1, 1j]
        reached *= np.exp(self._error * (STRETCH + 1j * np.radians(TURN_DEG)))
        self.place_um = np.array([reached.real, reached.imag])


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
