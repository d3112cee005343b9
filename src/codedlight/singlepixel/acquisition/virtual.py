"""A virtual single-pixel confocal microscope: mirrors, a photon counter and a camera.

The counter sees the specimen's confocal section through the one forward model and detector, with
the setup's optics and its complements' gain. The camera sees the thick specimen through the
mirrors, slightly turned and at a slant.
"""

import math
import time
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.hardware.config import Hardware
from codedlight.hardware.devices import DeviceError, Instrument
from codedlight.hardware.virtual import ORIGIN, take_time
from codedlight.singlepixel.acquisition.mirrors import GREY_MIRRORS, Pictures, Placement
from codedlight.singlepixel.acquisition.readings import as_counted
from codedlight.singlepixel.acquisition.resolving import Split
from codedlight.singlepixel.acquisition.specimen import Specimen
from codedlight.singlepixel.physics.detector import detect, detect_bins
from codedlight.singlepixel.physics.forward import ForwardModel, unmerge
from codedlight.singlepixel.physics.optics import double_pass
from codedlight.singlepixel.setup import Readings, SinglePixelSetup

BORDER_MIRRORS = 8
"""The array is larger than the image, as a real one is."""
MEMORY_BYTES = 2**28
"""Bounds the pictures that the virtual mirrors store."""
DARK_COUNTS_PER_S = 200.0
"""Usual for a photon counter. It applies where the setup states none."""
RESPONSE_PHOTONS = 1e6
"""In the counter's measurement of its own instrument response."""

MOST_COUNTS = 2**16
"""How many counts one read gives at most."""
FASTEST_FRAMES_PER_S, FAST_STEPS_PER_S = 100, 25
"""The specimen takes a step a frame. In a faster stream it takes so many, as each is drawn anew."""

CAMERA_ZOOM, CAMERA_TURN_DEG, CAMERA_SLANT = 2.0, 2.0, 0.03
"""The camera's view of the mirrors, for registration to find."""
CAMERA_COUNTS_PER_MS, CAMERA_DARK, READ_NOISE = 8000.0, 100.0, 2.0
"""A 16-bit scientific camera, which fills in a few milliseconds."""


def _detector(stated: Readings) -> Readings:
    """What counts each picture's photons. Its ``pattern_us`` is set when that is known."""
    states_dark = "dark_counts_per_s" in stated.model_fields_set
    return as_counted(stated).replace(
        mode="single",
        complement_gain=1,
        pattern_us=stated.pattern_us or 1,
        dark_counts_per_s=stated.dark_counts_per_s if states_dark else DARK_COUNTS_PER_S,
    )


class VirtualSinglePixel:
    """A ``TimedProjector``, a ``ResolvingCounter`` and a ``Camera`` around one specimen."""

    full_scale = 2**16 - 1

    def __init__(self, setup: SinglePixelSetup, hardware: Hardware, folder: Path) -> None:
        self._setup, self._table = setup, hardware.virtual
        self._split = Split.of(setup)
        self.specimen = Specimen(setup, hardware, self._split, folder)
        self._pictures = Pictures(setup) if setup.has_patterns else None
        self._per_frame = self._pictures.per_frame if self._pictures else 1
        (height, width), table = setup.image.shape, hardware.projector
        grey = self._pictures and self._pictures.is_grey
        scale = (table and table.mirrors_per_pixel) or (
            -(-2 * GREY_MIRRORS // setup.zoom) if grey else 1
        )
        left, top = (table and table.corner) or (0, 0)
        border = min(BORDER_MIRRORS, height - 1, width - 1)
        self.shape = (top + height * scale + border, left + width * scale + border)
        self.capacity = max(min(self._table.memory, MEMORY_BYTES // (4 * height * width)), 2)
        self._placement = Placement.of((height, width), self.shape, table)
        self._photons = self._brightness()
        self._complements = self._find_complements()
        self._stored = self.showing = np.zeros((1, height, width), np.float32)
        self._stored_weights = self._weights = self._weigh(self.showing)
        self._picture_s = self._armed_s = self._started_s = 0.0
        self._pulses = self._sent = 0
        self._total = np.zeros(1, np.int64)
        self._known_of: tuple[object, object] = (None, None)
        self._known = np.empty((0, 0))
        """Each picture's light from that section and those weights, or NaN until it is needed."""
        self._exposure_ms, self._detector = 1.0, _detector(setup.readings)
        self._random = np.random.default_rng(self._table.seed)
        self._generator = torch.Generator().manual_seed(self._table.seed)
        self.camera_matrix = self._camera_view()
        """Where each image pixel falls on the camera, as in a ``Registration``."""
        self.instrument = Instrument(
            self, self, None, self, self.specimen.stage, ORIGIN, self.specimen.move
        )

    def _brightness(self) -> float:
        """The factor by which the first field gives each pattern pair the stated photons."""
        section = self.specimen.section(0.0)
        light = float(section.sum())
        if self._pictures is not None:
            model, peak = ForwardModel.from_setup(self._setup.whole_cycle), self._pictures.peak
            light = float(model.light(torch.from_numpy(section)).mean()) / peak
        return self._table.photons / max(light, 1e-30)

    def _passed(self, picture: Array) -> Array:
        """The share of each image pixel's mirrors that are on."""
        (height, width), scale = self._placement.shape, self._placement.scale
        blocks = picture[self._placement.window].reshape(height, scale, width, scale)
        return np.asarray(blocks.mean(axis=(1, 3), dtype=np.float32))

    def _find_complements(self) -> set[int]:
        """The hashes of the pictures that get the complements' gain, if there is one.

        Mirrors are not told which half of a pair they show, so it is known by its picture.
        """
        pictures = self._pictures
        if self._setup.readings.complement_gain == 1 or pictures is None:
            return set()
        shown = map(self._placement.picture, pictures.levels(0, pictures.count))
        hashes = [hash(self._passed(picture).tobytes()) for picture in shown]
        return set(hashes[1::2]) - set(hashes[::2])

    def _weigh(self, pictures: Array) -> tuple[Tensor, int]:
        """What each of (pictures, y, x) weighs the specimen by, and the zoom of those weights."""
        weights, zoom = (
            double_pass(torch.from_numpy(pictures), self._setup.optics),
            self._setup.zoom,
        )
        coarse = weights[:, ::zoom, ::zoom].contiguous()
        weights, zoom = (coarse, zoom) if unmerge(coarse, zoom).equal(weights) else (weights, 1)
        if not self._complements:
            return weights, zoom
        gain = self._setup.readings.complement_gain
        gains = [gain if hash(each.tobytes()) in self._complements else 1.0 for each in pictures]
        return weights * torch.tensor(gains)[:, None, None], zoom

    def show(self, picture: Array) -> None:
        self.showing, self._pulses = self._passed(picture)[None], 0
        self._weights = self._weigh(self.showing)

    def off(self) -> None:
        self.show(self._placement.dark())

    def load(self, pictures: Iterable[Array], count: int, picture_us: float) -> float:
        if count > self.capacity:
            raise DeviceError(f"{count} pictures do not fit in the virtual mirrors' memory.")
        self._stored = np.stack([self._passed(picture) for picture in pictures])
        self._stored_weights, self._picture_s = self._weigh(self._stored), picture_us / 1e6
        return picture_us

    def run(self, repeats: int | None) -> None:
        self.showing, self._started_s = self._stored, time.perf_counter()
        self._weights = self._stored_weights
        self._pulses, self._sent = (repeats or 0) * len(self._stored), 0

    def arm(self, picture_us: float) -> None:
        self._armed_s, self._total = time.perf_counter(), np.zeros(1, np.int64)

    def resolve(self, channels: int, bins: int, bin_ns: float | None) -> Array:
        if (channels, bins) != self.specimen.shares.shape[1:]:
            raise DeviceError("this virtual counter was made for another setup's channels or bins.")
        response = self.specimen.arrivals(np.zeros(1))[:, 0]
        return np.asarray(self._random.poisson(RESPONSE_PHOTONS * response))

    def _light(self, steps: Array, chosen: Array) -> Array:
        """Of each part of the specimen, (pictures, parts), at each of the pictures' ``steps``."""
        weights, zoom = self._weights
        light = np.empty((len(chosen), len(self.specimen.shares)))
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(steps)) + 1, len(chosen)]):
            parts = self.specimen.parts(self.specimen.stage.z_um, int(steps[start]))
            if self._known_of[0] is not parts or self._known_of[1] is not weights:
                self._known_of = parts, weights
                self._known = np.full((len(weights), len(parts)), np.nan)
            some = chosen[start:stop]
            if len(new := some[np.isnan(self._known[some, 0])]):
                span = slice(new.min(), new.max() + 1)
                model = ForwardModel.from_patterns(weights[span], zoom)
                self._known[span] = model.measure(torch.from_numpy(parts)).numpy().T
            light[start:stop] = self._known[some]
        return self._photons * light

    def _detected(self, steps: Array, seconds: float, chosen: Array) -> Array:
        """Counts (pictures, channels, bins) for the ``chosen`` pictures among those showing."""
        light = np.tensordot(self.specimen.shares, self._light(steps, chosen), (0, 1))
        if self._detector.pattern_us != seconds * 1e6:
            self._detector = self._detector.replace(pattern_us=seconds * 1e6)
        exposures, share = torch.from_numpy(light)[..., None], self._split.bin_share
        if "h" in self._split.axes.joint:
            counts = detect_bins(exposures, self._detector, share, self._generator, noise=True)
        else:
            counts = detect(exposures, self._detector, self._generator)
        return counts.numpy().transpose(2, 0, 1).astype(np.int64)

    def _steps(self, passes: Array) -> Array:
        """The specimen's step in each of a run's frames. It moves between them, not within one."""
        if self._pulses <= self._per_frame + 1:
            return np.full(len(passes), self.specimen.step)
        frame_s = self._per_frame * self._picture_s
        rate = 1 if frame_s * FASTEST_FRAMES_PER_S >= 1 else FAST_STEPS_PER_S * frame_s
        return np.asarray((self.specimen.step + passes) * rate, int)

    def read(self) -> tuple[Array, Array]:
        due = self._sent + max(MOST_COUNTS // self.specimen.shares[0].size, 1)
        if self._table.real_time:
            due = min(
                due, math.floor((time.perf_counter() - self._started_s) / self._picture_s) + 1
            )
        pulses = np.arange(self._sent, min(due, self._pulses))
        if not len(pulses):
            return np.empty(0, np.int64), np.empty(0)
        ended = np.maximum(pulses - 1, 0)  # Each pulse ends the picture before it.
        steps = self._steps(ended // self._per_frame)
        counts = self._detected(steps, self._picture_s, ended % len(self.showing))
        totals = self._total + np.cumsum(counts * (pulses > 0)[:, None, None], axis=0)
        self._sent, self._total = int(pulses[-1]) + 1, totals[-1]
        times_s = self._started_s - self._armed_s + pulses * self._picture_s
        return totals if self._split.shape else totals[:, 0, 0], times_s

    def disarm(self) -> None:
        self._pulses = 0

    def count(self, seconds: float) -> Array | float:
        began = time.perf_counter()
        (counts,) = self._detected(np.array([self.specimen.step]), seconds, np.zeros(1, int))
        take_time(self._table, began, seconds)
        return counts if self._split.shape else float(counts[0, 0])

    def _camera_view(self) -> Array:
        (height, width), error = self._placement.shape, self._table.misalignment
        turn = CAMERA_ZOOM * np.exp(1j * math.radians(CAMERA_TURN_DEG * error))
        margin = 0.2 * CAMERA_ZOOM * max(height, width)
        rows = [[turn.real, -turn.imag, margin], [turn.imag, turn.real, margin]]
        return np.array([*rows, [CAMERA_SLANT * error / width, 0, 1]])

    def expose(self, exposure_ms: float) -> float:
        self._exposure_ms = exposure_ms
        return exposure_ms

    def snap(self) -> Array:
        from skimage.transform import warp

        began, sides = time.perf_counter(), self._placement.shape
        light = self.specimen.seen(self.showing) / len(self.showing)
        shape = tuple(round(CAMERA_ZOOM * (side + 0.4 * max(sides))) for side in sides)
        light = warp(light, np.linalg.inv(self.camera_matrix), output_shape=shape, order=1)
        frame = self._random.poisson(light.clip(min=0) * CAMERA_COUNTS_PER_MS * self._exposure_ms)
        frame = frame + self._random.normal(CAMERA_DARK, READ_NOISE, shape)
        take_time(self._table, began, self._exposure_ms / 1000)
        return np.asarray(frame.round().clip(0, self.full_scale), np.uint16)
