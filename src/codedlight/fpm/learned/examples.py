"""The user's images and captures, as material to train an FPM model on."""

import os
import zlib
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from skimage.restoration import unwrap_phase

from codedlight.core.arrays import Array
from codedlight.core.capture import Capture
from codedlight.core.errors import InputError, blaming
from codedlight.core.progress import Progress
from codedlight.core.settings import Images, Settings
from codedlight.fpm.calibration.capture import calibrate
from codedlight.fpm.learned import specimens
from codedlight.fpm.learned.datasets import BLANK_CONTRAST, Recording
from codedlight.fpm.physics.leds import pattern_weights
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.simulation import summed
from codedlight.io.images import image_files, read_image
from codedlight.learning.datasets import MOST_PIXELS, split_fields
from codedlight.run.reconstruction import Reconstructor

LEAST_SIDE_PX = 32
"""A smaller image would fill a training tile mostly with its own mirror images."""


def exponents(specimen: Array) -> Array:
    """(2, y, x): a complex specimen's absorption exponent and unwrapped phase."""
    absorption = specimens.densities(abs(specimen[None]) ** 2)[0]
    return np.stack([absorption, unwrap_phase(np.angle(specimen), rng=0)]).astype(np.float32)


def _maps(image: Array) -> list[Array]:
    """An image's fields: two maps for amplitude and phase, or one for each colour of a picture."""
    numeric = image.dtype.kind in "biufc" and image.ndim >= 2
    if numeric and image.ndim > 2 and image.shape[-1] == 3:
        fields = np.moveaxis(image.reshape(-1, *image.shape[-3:]), -1, 1)
    elif numeric:
        if image.ndim == 3 and len(image) == 2 and not np.iscomplexobj(image):
            image = image[0] * np.exp(1j * image[1].astype(np.float32))
        fields = image.reshape(-1, 1, *image.shape[-2:])
    if not numeric or min(fields.shape[2:]) < LEAST_SIDE_PX or not np.isfinite(fields).all():
        raise InputError(
            f"an image holds {image.dtype} values shaped {image.shape}. "
            f"Give finite values, at least {LEAST_SIDE_PX} pixels each way."
        )
    if np.iscomplexobj(fields):
        return [exponents(field[0]) for field in fields]
    if fields.min() < 0 and fields.shape[1] == 1:  # No picture is negative: this is a phase.
        return [np.concatenate([0 * field, field]).astype(np.float32) for field in fields]
    return [specimens.densities(field) for field in fields]


def sampler_of(maps: Sequence[Array]) -> specimens.Sampler:
    """Specimens from pictures' densities, or from two maps of absorption and phase."""
    measured = [each for each in maps if len(each) == 2]
    stained = [each for each in maps if len(each) != 2]
    return specimens.mixture(
        (len(measured), specimens.Measured(measured)), (len(stained), specimens.Stained(stained))
    )


def read_maps(images: Images) -> list[Array]:
    """The maps of every field that is not blank, thinned evenly to fit in memory."""
    path = images if isinstance(images, str | os.PathLike) else None
    items: Any = [images] if isinstance(images, np.ndarray) else images
    items = items if path is None else image_files(path)
    maps: list[Array] = []
    for number, item in enumerate(items):
        if sum(each.size for each in maps) > MOST_PIXELS * number / len(items):
            continue
        with blaming(None if path is None else item):
            fields = _maps(np.asarray(item) if path is None else read_image(item, colour=True))
        maps += [field for field in fields if field.std(axis=(1, 2)).max() > BLANK_CONTRAST / 2]
    if not maps:
        raise InputError("the images are blank. Give images that show the specimen.", path)
    return maps


def split_maps(maps: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    """Fields to train on, and others to validate on. A lone one gives up a strip."""
    if len(maps) > 1:
        return split_fields(maps)
    edge = maps[0].shape[1] * 3 // 4
    return [maps[0][:, :edge]], [maps[0][:, edge:]]


def image_samplers(images: Images) -> tuple[specimens.Sampler, specimens.Sampler, int]:
    """Specimens to train on, specimens from held-out fields, and a checksum of the images."""
    maps = read_maps(images)
    training, held_out = split_maps(maps)
    checksum = zlib.crc32(b"".join(each[:, ::8, ::8].astype(np.float16).tobytes() for each in maps))
    return sampler_of(training), sampler_of(held_out), checksum


def truth_sampler(windows: Sequence[tuple[Recording, Window]]) -> specimens.Sampler:
    """Specimens like the true images under the windows."""
    maps = []
    for recording, window in windows:
        part = window.scaled(len(recording.truth) // recording.frames.shape[1] or 1)
        maps.append(exponents(recording.truth[part.rows, part.columns]))
    return specimens.Measured(maps, (0.9, 1.4))


def recordings_of(
    design: FpmSetup, pairs: Sequence[Capture[Any]], device: str, progress: Progress
) -> list[Recording]:
    """Each field and colour of the pairs, as ``design``'s frames with their truth."""
    recordings: list[Recording] = []
    for capture in pairs:
        with blaming(capture.source):
            setup, frames, truth = _paired(design, capture, device, progress)
        frames = frames.reshape(-1, *frames.shape[-3:])
        truth = truth.reshape(-1, *truth.shape[-2:]).astype(np.complex64)
        if len(truth) != len(frames):
            raise InputError(
                f"there are {len(frames)} stacks of frames, but {len(truth)} true images. "
                "Give one for each stack and colour.",
                capture.source,
            )
        colours = [_one_colour(setup, channel) for channel in range(setup.channels)]
        recordings += map(Recording, cycle(colours), frames, truth)
    return recordings


def _one_colour(setup: FpmSetup, channel: int) -> FpmSetup:
    """``setup.channel``, with that colour's own dark and flat images."""
    dark, flat = setup.reference("dark", channel), setup.reference("flat", channel)
    table = setup.frames.replace(dark_array=dark, flat_array=flat)
    return setup.channel(channel).replace(frames=table)


def _paired(
    design: FpmSetup, capture: Capture[Any], device: str, progress: Progress
) -> tuple[FpmSetup, Array, Array]:
    """A multiplexed capture's setup, frames and truth. A full scan is its own truth."""
    own = capture.setup
    if not isinstance(own, FpmSetup) or own.frames.bayer:
        raise InputError("this is not an FPM capture from a grey camera. Give one that is.")
    if own.patterns is None:
        truth = capture.truth
        if truth is None:
            fitted = calibrate(capture, Settings(device=device), progress).setup
            stored = own.stored_frames(capture.data.shape[-3])
            frames = np.asarray(capture.data[...])[..., stored, :, :]
            truth = Reconstructor(fitted, Settings(device=device))(frames, progress=progress).image
        capture = summed(design, capture)
        return capture.setup, np.asarray(capture.data), np.asarray(truth[...])
    if capture.truth is None:
        raise InputError(
            "this multiplexed capture has no true image. Add a [truth] table, or give a scan with "
            "one LED a frame."
        )
    if own.cycle > 1:
        raise InputError("its patterns cycle. Train on scans, or on captures with one set.")
    wanted = pattern_weights(design)
    shown = pattern_weights(own)[: len(wanted)]
    if shown.shape != wanted.shape or not np.allclose(shown, wanted, atol=1e-3):
        raise InputError("its patterns are not the setup's. Train on captures that share them.")
    frames = np.asarray(capture.data[...])[..., : len(wanted), :, :]
    return own.first(len(wanted)), frames, np.asarray(capture.truth[...])
