"""The user's raw captures as specimens to train on, with no truth.

Each capture is reconstructed, and its image is made smaller. What was well resolved then lies at
the limit of the frames' reach and beyond it, so the smaller image can stand for a true specimen.
That teaches a network what holds at every scale, such as sharp edges and how phase goes with
absorption: Scanvic, Davies, Abry and Tachella, arXiv:2312.11232 (2023).
"""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.capture import Capture
from codedlight.core.errors import InputError, blaming
from codedlight.core.progress import Progress
from codedlight.core.settings import Settings
from codedlight.fpm.calibration.capture import calibrate
from codedlight.fpm.learned import specimens
from codedlight.fpm.learned.datasets import BLANK_CONTRAST, training_grid
from codedlight.fpm.learned.examples import exponents, split_maps
from codedlight.fpm.physics.sampling import upsampling
from codedlight.fpm.setup import FpmSetup
from codedlight.run.reconstruction import Reconstructor

SHRINK = (1.2, 2.0)
"""An image is made smaller by a factor in this range."""
MOST_PIXELS = 2**20
"""So many camera pixels are solved, which takes a minute or two."""
MOST_SIDE_PX = 512
"""Of larger frames, the middle is taken."""


def capture_samplers(
    setup: FpmSetup, captures: Sequence[Capture[FpmSetup]], device: str, progress: Progress
) -> tuple[specimens.Sampler, specimens.Sampler, int]:
    """As ``examples.image_samplers``, for ``setup``. Doubtful images are left out."""
    maps, pixels_um = [], set()
    for capture in captures:
        with blaming(capture.source):
            for image, pixel_um in _images(capture, MOST_PIXELS // len(captures), device, progress):
                maps.append(exponents(image))
                pixels_um.add(pixel_um)
    maps = [each for each in maps if each.std(axis=(1, 2)).max() > BLANK_CONTRAST]
    if not maps:
        raise InputError(
            "no capture gives an image that shows a specimen and passes the verdict's tests. "
            "Reconstruct them to see why they are doubted."
        )
    grid = training_grid(setup)
    drawn_um = grid.sample_um[0] * grid.shape[0] / grid.spectrum_shape(grid.stated.na, 3)[0]
    least, most = (factor * drawn_um / np.mean(list(pixels_um)) for factor in SHRINK)
    training, held_out = (
        specimens.Measured(part, (least, most), True) for part in split_maps(maps)
    )
    return (
        training,
        held_out,
        zlib.crc32(b"".join(each[:, ::8, ::8].round(2).tobytes() for each in maps)),
    )


def _images(
    capture: Capture[FpmSetup], most_pixels: int, device: str, progress: Progress
) -> Iterator[tuple[Array, float]]:
    """Complex images (y, x) from all through the capture, with their pixels' size."""
    fitted = calibrate(capture, Settings(device=device), progress).setup
    height, width = (min(side, MOST_SIDE_PX) for side in capture.data.shape[-2:])
    top, left = (np.subtract(capture.data.shape[-2:], (height, width)) // 2).tolist()
    settings = Settings(device=device, region=(left, top, width, height))
    stored = capture.setup.stored_frames(capture.data.shape[-3])
    sets, places = fitted.set_numbers(capture.leading_shape), [*np.ndindex(capture.leading_shape)]
    count = int(np.clip(most_pixels // (height * width), 1, len(places)))
    for number in np.linspace(0, len(places) - 1, count).astype(int):
        place = places[number]
        frames = np.asarray(capture.data[place])[..., stored, :, :]
        result = Reconstructor(fitted.of_set(int(sets[place])), settings)(frames, progress=progress)
        if result.verdict != "doubtful":
            for image in result.image.reshape(-1, *result.image.shape[-2:]):
                yield image, fitted.optics.pixel_um / upsampling(fitted)
