"""``simulate`` for an LED-array microscope: from specimens, or by summing a real scan's frames."""

from typing import Any

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.capture import Capture
from codedlight.core.errors import InputError, blaming
from codedlight.core.limits import refuse_memory
from codedlight.fpm.physics.camera import correct_frames, record
from codedlight.fpm.physics.leds import (
    exposures,
    illumination_na,
    neighbour_distances,
    pattern_weights,
)
from codedlight.fpm.physics.sampling import Window, upsampling
from codedlight.fpm.physics.simulation import by_colour, render
from codedlight.fpm.setup import FpmSetup, Frames, Leds, Optics
from codedlight.fpm.specimens import cells, from_picture
from codedlight.fpm.workload import check_frames, check_instrument
from codedlight.io.images import middle

SAME_LED = 0.5
"""A design's LED is the scan's nearest if within this share of the way to the scan's next."""
BAND_BYTES = 2**26
"""A scan is summed in bands of rows of about this size, so that it need not fit in memory."""


def simulate(setup: FpmSetup, images: Array, photons: float | None, seed: int) -> Capture[FpmSetup]:
    """The frames of complex specimens, or of pictures that are given a phase."""
    colours = setup.channels
    if colours > 1 and images.shape[-3:-2] != (colours,):
        images = np.stack([images] * colours, axis=-3)
    inner = setup.optics.image_axes
    if images.shape[-2 - len(inner) : -2] != inner:
        raise InputError(
            f"[optics] depths_um has {inner[0]} depths, but the specimen is shaped {images.shape}. "
            "Give a stack with one picture for each."
        )
    check_instrument(setup)
    zoom = upsampling(setup)
    if images.ndim < 2 or min(images.shape[-2:]) < 16 * zoom or not np.isfinite(images).all():
        raise InputError(
            f"the specimen is shaped {images.shape}. This instrument needs finite values and at "
            f"least {16 * zoom} pixels each way, {zoom} to a camera pixel."
        )
    frame_shape = images.shape[-2] // zoom, images.shape[-1] // zoom
    images = middle(images, (frame_shape[0] * zoom, frame_shape[1] * zoom))
    leading = images.shape[: images.ndim - 2 - len(inner)]
    check_frames(setup, frame_shape)
    setup.check_references(frame_shape)
    refuse_memory(
        16 * setup.frame_count * images.size // zoom**2,
        f"{setup.frame_count:,} frames of {frame_shape[0]} × {frame_shape[1]} for each image",
        "Crop the images, or simulate fewer at once.",
    )
    truth = images.astype(np.complex64) if np.iscomplexobj(images) else from_picture(images)
    setup = setup.first(None).with_leading_axes(len(leading))
    setup = setup.replace(origin="simulated", truth=None)
    rng, captured = np.random.default_rng(seed), []
    specimens, sets = by_colour(setup, truth), setup.sets
    for number, specimen in zip(setup.set_numbers(leading).ravel(), specimens, strict=True):
        clean = [render(sets[number], part, frame_shape, c) for c, part in enumerate(specimen)]
        captured.append(record(setup, np.stack(clean), photons, rng))
    data = np.stack(captured).reshape(*leading, *captured[0].shape)
    if photons is not None and data.max() < 2**16 and (data == data.round()).all():
        data = data.astype(np.uint16)
    return Capture(setup, data, truth * np.float32(np.sqrt(photons or 1)))


def paper_instrument(camera_pixel_um: float = 6.5) -> FpmSetup:
    """The hybrid paper's microscope, whose two cameras have 2.4 and 6.5 µm pixels."""
    return FpmSetup(
        optics=Optics(
            wavelength_nm=(470,),
            numerical_aperture=0.1,
            magnification=4,
            camera_pixel_um=camera_pixel_um,
        ),
        leds=Leds(layout="grid", shape=(11, 11), pitch_mm=5, distance_mm=97),
    )


def demo() -> Capture[FpmSetup]:
    """A smear of cells under 9 × 9 LEDs: one tile, which solves in a second."""
    leds = Leds(layout="grid", shape=(9, 9), pitch_mm=6, distance_mm=90)
    setup = FpmSetup(optics=paper_instrument().optics.replace(wavelength_nm=520), leds=leds)
    zoom = upsampling(setup)
    specimen = cells((96 * zoom,) * 2, setup.optics.pixel_um / zoom)
    return simulate(setup, specimen, photons=30_000, seed=0)


def summed(design: FpmSetup, scan: Capture[Any]) -> Capture[FpmSetup]:
    """The frames that ``design`` would give. Their noise and dark levels are the scan's, added."""
    own = scan.setup
    with blaming(scan.source):
        if not isinstance(own, FpmSetup) or own.patterns is not None:
            raise InputError("frames are summed from an FPM scan with one LED a frame. Give one.")
        if own.frames.bayer:
            raise InputError("a Bayer camera's frames cannot be summed. Give a scan in one colour.")
        if own.optics.wavelength_nm != design.optics.wavelength_nm:
            raise InputError("its wavelength is not the design's. Design from this scan's setup.")
        weights = np.zeros((design.cycle, design.frame_count, own.frame_count), np.float32)
        weights[..., _same_leds(design, own)] = [pattern_weights(each) for each in design.sets]
        weights /= exposures(own)
        numbers = design.replace(axes=own.axes).set_numbers(scan.leading_shape)
        *leading, stored, height, width = scan.data.shape
        frames = np.empty((*leading, design.frame_count, height, width), np.float32)
        rows = max(16, BAND_BYTES // (4 * stored * width))
        used, picks = own.first(None), own.stored_frames(stored)
        for index in np.ndindex(*leading):
            channel = index[-1] if own.channels > 1 else 0
            shown = weights[numbers[index[: numbers.ndim]]]
            for band in np.array_split(np.arange(height), max(1, height // rows)):
                window = Window(int(band[0]), 0, len(band), width)
                saved = np.asarray(scan.data[(*index, slice(None), window.rows)])
                light = correct_frames(used, saved[picks], window, channel).intensity.numpy()
                frames[(*index, slice(None), window.rows)] = np.tensordot(shown, light, 1)
    origin = "summed from real frames" if own.origin is None else f"{own.origin}, then summed"
    setup = design.replace(frames=Frames(), axes=own.axes, truth=None, origin=origin)
    return Capture(setup, frames, scan.truth)


def _same_leds(design: FpmSetup, scan: FpmSetup) -> Array:
    """For each of the design's LEDs, its frame among those that the scan uses."""
    wanted, lit = illumination_na(design.leds), illumination_na(scan.leds)
    if design.leds.total == scan.leds.total:  # The same array, which may since be calibrated.
        numbers = design.leds.numbers, scan.leds.numbers
        if set(numbers[0]) <= set(numbers[1]):
            return np.array([numbers[1].index(led) for led in numbers[0]])
    apart = np.linalg.norm(wanted[:, None] - lit, axis=2)
    spacing = np.median(neighbour_distances(lit))
    nearest = apart.argmin(axis=1)
    if (apart.min(axis=1) > SAME_LED * spacing).any() or len(set(nearest)) < len(nearest):
        raise InputError("it lacks some of the design's LEDs. Design from this scan's setup.")
    return np.asarray(nearest)
