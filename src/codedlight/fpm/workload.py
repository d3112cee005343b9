"""What a setup asks of the solver, which is refused if no microscope or no computer could do it."""

from math import ceil, prod

import numpy as np

from codedlight.core.errors import InputError
from codedlight.core.limits import refuse_memory
from codedlight.fpm.physics import sampling
from codedlight.fpm.physics.leds import illumination_na, pattern_weights
from codedlight.fpm.setup import FpmSetup

LEAST_FRAME_PX = 16
"""In a smaller frame, noise and shading cannot be told from the specimen."""
TRAINING_SAMPLES = 128
"""The side of the largest tile that training simulates, with its pad."""
MOST_LEDS = 8192
"""In use at once. Finding each LED's neighbours takes memory by the square of this."""
LEAST_RANGE_NA = 1e-4
"""Directions that differ by less are one to any objective."""
MOST_UPSAMPLING = 64
"""A 1.25× lens under a dome, on a camera with 13 µm pixels, needs 48."""
MOST_PLANE_PIXELS = 2**34
"""One image of the result, which is then 128 GiB."""
FRAME_BYTES, MODE_BYTES, SPECTRUM_BYTES, OUTPUT_BYTES = 24, 16, 256, 48
"""What a tile takes for each sample of a frame, of a field that is summed into one frame, of the
spectrum with the optimiser's history, and of the output."""
KEPT_BYTES = 8
"""What each colour's frames go on taking while the others are solved."""


def check_instrument(setup: FpmSetup) -> None:
    """Refuse an instrument that is past the limits whatever its frames are."""
    if setup.leds.count > MOST_LEDS:
        raise InputError(
            f"[leds] has {setup.leds.count:,} LEDs in use, and the limit is {MOST_LEDS:,}. "
            "Check its shape, or list those that were lit as use."
        )
    if setup.leds.count > 1 and np.ptp(illumination_na(setup.leds), axis=0).max() < LEAST_RANGE_NA:
        raise InputError(
            "every LED lights the specimen from the same direction. Check [leds], and that it has "
            "every length in millimetres."
        )
    if (zoom := sampling.upsampling(setup)) > MOST_UPSAMPLING:
        raise InputError(
            f"these LEDs would resolve {zoom} pixels across one of the camera's, and the limit is "
            f"{MOST_UPSAMPLING}. Check magnification and camera_pixel_um, and that [leds] has "
            "every length in millimetres."
        )


def check_frames(setup: FpmSetup, frame_shape: tuple[int, ...]) -> None:
    """Refuse frames that are too small to show anything, or whose tiles are too large to solve."""
    (height, width), optics = frame_shape, setup.optics
    if min(height, width) < LEAST_FRAME_PX:
        raise InputError(
            f"the frames are {height} × {width} pixels. Give at least {LEAST_FRAME_PX} each way."
        )
    check_instrument(setup)
    side_um = min(height, width) * optics.pixel_um
    period_um = max(optics.wavelength_nm) / 1000 / optics.numerical_aperture
    if side_um < period_um:
        raise InputError(
            f"the frames span {side_um:.3g} µm of the specimen, less than the {period_um:.3g} µm "
            "that this objective resolves. Check magnification and numerical_aperture, or record "
            "larger frames."
        )
    planes_um = np.add.outer(optics.defocus_um, optics.depths_um or (0,))
    farthest_um = max(planes_um.ravel(), key=abs)
    blur_um = sampling.blur_radius_um(farthest_um, optics.numerical_aperture, optics.index)
    if blur_um > max(height, width) * optics.pixel_um:
        what = "the depth" if optics.depths_um else "defocus_um ="
        raise InputError(
            f"{what} {farthest_um:g} spreads each point over {2 * blur_um:,.0f} µm, more "
            f"than twice the frames' {max(height, width) * optics.pixel_um:,.0f} µm. Give it in "
            f"micrometres{', or leave it out to have it found' * (not optics.depths_um)}."
        )
    refuse_memory(
        tile_bytes(setup, (height, width)),
        "one tile of these frames",
        "It grows with the number of frames and of depths, the steepest LED's angle over "
        "numerical_aperture, and defocus_um. Check those, or leave the outer LEDs out with [leds] "
        "use.",
    )


def check_training_tiles(setup: FpmSetup) -> None:
    """The same for the small tiles that training and pattern design simulate."""
    side = max(ceil(TRAINING_SAMPLES / sampling.samples_per_pixel(setup)), LEAST_FRAME_PX)
    check_frames(setup, (side, side))


def check_output(shape: tuple[int, ...]) -> None:
    """Refuse a result with images (..., y, x) that are too large to stitch and store."""
    if prod(shape[-2:]) > MOST_PLANE_PIXELS:
        raise InputError(
            f"the image would be {shape[-2]:,} × {shape[-1]:,} pixels, and the limit is "
            f"{MOST_PLANE_PIXELS:,} in all. Check magnification, or give a region."
        )


def tile_bytes(setup: FpmSetup, frame_shape: tuple[int, int]) -> int:
    """About the most memory that one tile takes, at the farthest focus that may be found."""
    sides_px = np.minimum(frame_shape, sampling.largest_tile_px(setup)[0]).astype(float)
    summed = np.count_nonzero(pattern_weights(setup.whole_cycle), axis=1).max()
    summed *= 3 if setup.optics.bandwidth_nm else 1
    slices = max(len(setup.optics.depths_um), 1)
    kept, solving = slices * OUTPUT_BYTES * sides_px.prod() * sampling.upsampling(setup) ** 2, 0.0
    for colour in map(setup.channel, range(setup.channels)):
        optics, density = colour.optics, sampling.samples_per_pixel(colour)
        grid = sides_px * density + 2 * sampling.pad_samples(
            colour, sampling.largest_defocus_um(optics)
        )
        finer = 2 * sampling.pupil_cycles(colour) / density  # Of the spectrum, over the grid.
        finer *= sampling.synthetic_aperture(colour) / optics.numerical_aperture
        frames = setup.frame_count * max(grid.prod(), sides_px.prod())
        fields = (MODE_BYTES * summed + slices * SPECTRUM_BYTES * finer**2) * grid.prod()
        kept, solving = kept + KEPT_BYTES * frames, max(solving, FRAME_BYTES * frames + fields)
    return int(kept + solving)
