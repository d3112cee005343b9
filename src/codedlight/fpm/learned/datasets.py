"""Data sets for training: small tiles of frames, each with the specimen that made it.

A data set is a function that draws one sample. Simulated samples carry the faults that calibration
leaves behind on real instruments, in sizes of our own choosing.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from math import pi
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.random import Generator
from scipy.ndimage import map_coordinates
from torch import Tensor
from torch.nn.functional import avg_pool2d

from codedlight.core.arrays import Array
from codedlight.core.metrics import psnr_db_from_error
from codedlight.fpm.diagnostics.scoring import amplitude_psnr_db
from codedlight.fpm.learned.normalisation import image_of
from codedlight.fpm.learned.specimens import Sampler, log_uniform, pick
from codedlight.fpm.physics import sampling
from codedlight.fpm.physics.camera import correct_frames
from codedlight.fpm.physics.cpu import fast_length
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import resized, spectrum_of, unbinned
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.patterns import RingShape, ring_patterns
from codedlight.fpm.setup import FpmSetup, Patterns
from codedlight.fpm.solvers.multiplexed import with_frame_levels
from codedlight.fpm.solvers.screening import screened_tile
from codedlight.fpm.solvers.tile import Tile, make_tile

TILE_SIDE = 48
"""The side of a training tile in model samples, which its pad brings to a fast length."""
LARGE_TILE_SIDE = 112
"""Intervals are scaled on tiles nearer those of a reconstruction, whose slow phase errs more."""
CROP_PX = 72
"""Batches are cropped to at most this many pixels of the specimen each way."""
FINER = 1.25
"""The specimens of large tiles are drawn this much finer than the LEDs reach."""
PHOTONS = (300.0, 100_000.0)
"""The range of a pixel's count under one LED, from a dim camera to a full well."""
CLEAN_SHARE = 0.5
"""This share of the samples has no fault but shot noise."""
PIXEL_BLUR = 0.08
"""A pixel's own area and its crosstalk blur a frame by up to so much, which the solver ignores."""
FADE_SHARE = 0.06
"""The specimen fades to its mean over this share of the padded tile, so that it is periodic."""
BLANK_CONTRAST, BLANK_SHARE = 0.01, 0.25
"""A recorded tile is blank below this contrast, or below this share of the most detailed tiles'."""
SPLINE_PX = 8
"""The margin that interpolating a recorded truth needs."""
CEILING_DB = 45.0
"""A validation score levels off here, or one nearly blank tile could decide between weights."""


class Sample(NamedTuple):
    """``truth`` is a spectrum on any grid over the padded tile."""

    tile: Tile
    truth: Tensor


Dataset: TypeAlias = Callable[[Generator], Sample]


class ValidationSet:
    """The same few held-out samples at every validation."""

    def __init__(self, dataset: Dataset, count: int) -> None:
        self.samples = [dataset(np.random.default_rng(number)) for number in range(count)]

    def score(self, solve: Callable[[Tile], Estimate]) -> float:
        """The amplitude's mean PSNR in decibels, with the error of ``CEILING_DB`` added to each."""
        scores = []
        for tile, truth in self.samples:
            part, spectra = tile.grid.unpadded_on(truth.shape), (solve(tile).spectrum, truth)
            found, wanted = (image_of(each, truth.shape)[part].cpu().numpy() for each in spectra)
            scores.append(amplitude_psnr_db(found, wanted))
        errors = 10 ** (-np.array(scores) / 10) + 10 ** (-CEILING_DB / 10)
        return float(np.mean(psnr_db_from_error(errors)))


def training_grid(setup: FpmSetup, samples: int = TILE_SIDE) -> TileGrid:
    """The model of a tile on the axis, in the setup's middle colour."""
    setup = setup.channel(setup.channels // 2)
    side = int(samples / sampling.samples_per_pixel(setup))
    window = sampling.Window(0, 0, side, side)
    return TileGrid(setup, window, window.shape, torch.device("cpu"), sampling.pad_samples(setup))


def _perturbed(grid: TileGrid, rng: Generator) -> Estimate:
    """The instrument as it may really be."""
    estimate = grid.stated
    off_axis = np.hypot(*estimate.na.T) / estimate.aperture
    gains = rng.normal(0, 0.25 * rng.random(), len(off_axis))
    gains -= 0.12 * rng.random() ** 2 * off_axis**2  # Steep LEDs are dimmer.
    if rng.random() < 0.4:  # Dark-field frames are often exposed differently, and not labelled so.
        gains += (off_axis > 1) * rng.normal(-0.1, 0.7)
    moves = rng.normal(0, 0.012 * rng.random(), estimate.na.shape) + rng.normal(0, 0.006, 2)
    pose = np.exp(rng.normal(0, 0.012) + 1j * rng.normal(0, 0.012)) - 1
    moves += (estimate.na @ [1, 1j] * pose)[:, None].view(float) / estimate.aperture
    terms = rng.normal(0, 0.07 * rng.random(), len(estimate.pupil_terms))
    terms[0] = rng.normal(0, 0.08) * grid.wavelength_um / estimate.aperture**2
    return replace(
        estimate,
        led_gains=estimate.led_gains + gains,
        na=estimate.na + moves * estimate.aperture,
        pupil_terms=estimate.pupil_terms + terms,
    )


def _periodic(specimen: Array) -> Tensor:
    """The specimen, faded to its mean towards the edges."""
    edges = (np.minimum(np.arange(n), np.arange(n)[::-1]) / n for n in specimen.shape)
    fade = np.outer(*(np.sin(pi / 2 * (edge / FADE_SHARE).clip(max=1)) ** 2 for edge in edges))
    rim = (specimen * (1 - fade)).sum() / (1 - fade).sum()
    return torch.from_numpy((rim + (specimen - rim) * fade).astype(np.complex64))


def _pixel_blurred(frames: Tensor, share: float) -> Tensor:
    """Frames (frames, y, x) whose pixels each pass this share of their light to a neighbour."""
    for axis in (1, 2):
        ends = frames.narrow(axis, 0, 1), frames.narrow(axis, -1, 1)
        frames = frames + share * frames.diff(2, axis, *ends)
    return frames


def simulated_sample(
    grid: TileGrid,
    sampler: Sampler,
    rng: Generator,
    photons: float | None = None,
    for_intervals: bool = False,
) -> Sample:
    """A specimen from ``sampler`` under ``grid``, at ``photons`` or else at any usual light.

    ``for_intervals``, the instrument is as stated, and the specimen has detail beyond its reach.
    """
    y, x = grid.spectrum_shape(grid.stated.na, 3)
    shape = (fast_length(FINER * y), fast_length(FINER * x)) if for_intervals else (y, x)
    truth = spectrum_of(_periodic(sampler(rng, shape)))
    clean = rng.random() < CLEAN_SHARE or for_intervals
    frames = grid.camera_frames(truth, grid.stated if clean else _perturbed(grid, rng))
    photons = photons or log_uniform(rng, *PHOTONS)
    background: Array = np.zeros(1)
    if not clean:
        # Thick specimens and broad LEDs make frames that no thin specimen quite explains.
        amplitudes = frames.sqrt()
        speckle = torch.from_numpy(rng.standard_normal(frames.shape, np.float32))
        speckle = avg_pool2d(speckle, 3, 1, 1) * 3 * 0.15 * rng.random() ** 2
        detail = amplitudes - avg_pool2d(amplitudes, 5, 1, 2, count_include_pad=False)
        frames = (amplitudes + speckle * avg_pool2d(detail**2, 5, 1, 2).sqrt()) ** 2
        frames = _pixel_blurred(
            frames, PIXEL_BLUR * rng.random() * min(grid.samples_per_pixel, 1 / grid.binning) ** 2
        )
        lit = grid.modes.sum_by_frame(grid.modes.weights)[:, None, None]
        background = log_uniform(rng, 1e-6, 5e-4) * lit ** rng.integers(2)
    photons /= min(grid.samples_per_pixel, 1) ** 2
    counts = rng.poisson((frames.numpy() + background) * photons)
    tile = make_tile(grid, unbinned(grid.tensor(counts), grid.binning))
    return Sample(with_frame_levels(tile), truth)


def simulated_dataset(
    instruments: Sequence[FpmSetup],
    sampler: Sampler,
    photons: float | None = None,
    for_intervals: bool = False,
) -> Dataset:
    """Samples of ``sampler`` under any of the instruments."""
    samples = LARGE_TILE_SIDE if for_intervals else TILE_SIDE
    grids = [training_grid(setup, samples) for setup in instruments]
    return lambda rng: simulated_sample(pick(grids, rng), sampler, rng, photons, for_intervals)


def designed_dataset(
    instruments: Sequence[FpmSetup], counts: Sequence[int], sampler: Sampler, shape: RingShape
) -> Dataset:
    """As ``simulated_dataset``, under any of these ``counts`` of patterns of this ``shape``."""

    def draw(rng: Generator) -> Sample:
        setup = pick(instruments, rng)
        patterns = Patterns(array=ring_patterns(setup, pick(counts, rng), shape=shape))
        return simulated_sample(training_grid(setup.replace(patterns=patterns)), sampler, rng)

    return draw


class Recording(NamedTuple):
    """Frames (frames, y, x) as saved in one colour, and the complex specimen over their field."""

    setup: FpmSetup
    frames: Array
    truth: Array


def recorded_sample(recording: Recording, window: sampling.Window) -> Sample:
    """One window of a recording."""
    setup, frames, truth = recording
    pad = sampling.pad_samples(setup)
    grid = TileGrid(setup, window, (frames.shape[1], frames.shape[2]), torch.device("cpu"), pad)
    corrected = correct_frames(setup, frames[:, window.rows, window.columns], window)
    zoom = truth.shape[0] / frames.shape[1]
    extent_px = grid.sample_um * grid.shape / setup.optics.pixel_um
    shape = tuple(np.ceil(extent_px * zoom).astype(int).tolist())
    middles = window.top + window.height / 2, window.left + window.width / 2
    axes = [
        (axis / setup.optics.pixel_um + middle) * zoom - 0.5
        for axis, middle in zip(grid.positions_um(shape), middles, strict=True)
    ]
    starts = [max(0, int(axis[0]) - SPLINE_PX) for axis in axes]
    near = truth[starts[0] : int(axes[0][-1]) + SPLINE_PX, starts[1] : int(axes[1][-1]) + SPLINE_PX]
    places = np.meshgrid(axes[0] - starts[0], axes[1] - starts[1], indexing="ij")
    specimen = map_coordinates(near, places, order=5, mode="reflect")
    spectrum = resized(spectrum_of(_periodic(specimen)), grid.spectrum_shape(grid.stated.na))
    return Sample(with_frame_levels(screened_tile(grid, corrected)), spectrum)


def non_blank_windows(recordings: Sequence[Recording]) -> list[tuple[Recording, sampling.Window]]:
    """Separate tiles of the recordings, without those that their contrast shows to be blank."""
    found, contrasts = [], []
    for recording in recordings:
        shape = recording.frames.shape[1:]
        side = min(training_grid(recording.setup).window.height, *shape)
        zoom = len(recording.truth) / shape[0]
        for top, left in product(*(range(0, whole - side + 1, side) for whole in shape)):
            under = (slice(int(first * zoom), int((first + side) * zoom)) for first in (top, left))
            part = recording.truth[*under]
            found.append((recording, sampling.Window(top, left, side, side)))
            contrasts.append(float(part.std() / (abs(part).mean() + 1e-30)))
    least = max(BLANK_CONTRAST, BLANK_SHARE * float(np.quantile(contrasts, 0.9)))
    return [each for each, contrast in zip(found, contrasts, strict=True) if contrast > least]


def recorded_dataset(windows: Sequence[tuple[Recording, sampling.Window]]) -> Dataset:
    """Samples from any of the windows."""
    return lambda rng: recorded_sample(*pick(windows, rng))
