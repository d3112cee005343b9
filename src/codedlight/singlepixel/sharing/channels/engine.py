"""The engine for a setup with a spectrum or arrival times. It wraps the ordinary one."""

import math
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.microscope import Destination, Engine, Sink
from codedlight.core.progress import Progress
from codedlight.core.remarks import Remarks
from codedlight.core.schema import Axes
from codedlight.core.settings import Quality, Settings
from codedlight.io.arrays.lazy import Box, box_shape
from codedlight.run.threads import one_blas_thread
from codedlight.singlepixel.reconstruction import SinglePixelEngine
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.sharing.channels import verdict
from codedlight.singlepixel.sharing.channels.decays import PooledDecays
from codedlight.singlepixel.sharing.channels.frames import Frames, Reader, Sets
from codedlight.singlepixel.sharing.channels.parts import Mixing, mixing_of
from codedlight.singlepixel.sharing.channels.pooling import Channels, is_joint
from codedlight.singlepixel.sharing.channels.ratios import RatioSolver
from codedlight.singlepixel.sharing.channels.scratch import Scratch
from codedlight.singlepixel.sharing.channels.subspace import Subspace, find_subspace

BLOCK_PIXELS = 2**22
"""So many of the result's pixels are mixed at once."""
NINETY_PERCENT = 1.645
"""The standard deviations each way that a 90% interval reaches."""
REPAIRS = {"spikes", "slips", "drift"}
"""The details that tell of faults within frames."""


@dataclass(frozen=True)
class _Solvers:
    """For data with one arrangement of axes. Only a spectrum has ``parts``."""

    summed: Engine
    parts: Engine | None
    sets: Sets


class ChannelsEngine:
    """Data that lack those axes, such as one channel alone, go to the ordinary engine."""

    def __init__(self, setup: SinglePixelSetup, settings: Settings) -> None:
        self._setup, self._settings = setup, settings
        self._used = setup.first(settings.count)
        self._alone = lru_cache(1)(lambda: SinglePixelEngine(setup, settings))
        self._made: dict[tuple[tuple[str, ...], str], _Solvers] = {}
        settings.crop(setup.image.shape)
        axes = setup.axes
        likely = {"c": len(axes.wavelengths_nm or [0])}
        likely["h"] = max(round((axes.period_ns or 0) / (axes.bin_ns or 1)), 1)
        shape = (*(likely.get(name, 1) for name in axes.names), setup.reading_count)
        self._solvers(Channels(self._used, np.broadcast_to(0, shape)))

    def _solvers(self, channels: Channels) -> _Solvers:
        """The sum's offset and noise depend on how many bins there are, which the data tell."""
        key = channels.joint, repr(channels.table)
        if key not in self._made:
            setup, settings = (
                channels.summed_setup,
                replace(self._settings, count=None, region=None),
            )
            parts = None
            if "c" in channels.joint:
                parts = SinglePixelEngine(_of_parts(setup), settings)
                quick: dict[str, Any] = {"model": None, "intervals": False}
                settings = replace(settings, method="linear", quality="fast", **quick)
            self._made[key] = _Solvers(SinglePixelEngine(setup, settings), parts, Sets(setup))
        return self._made[key]

    def __call__(self, data: Sliceable, destination: Destination, progress: Progress) -> Remarks:
        if not is_joint(self._setup, tuple(data.shape[:-1])):
            return self._alone()(data, destination, progress)
        channels = Channels(self._used, data)
        solvers, sides = self._solvers(channels), self._setup.image.shape
        with ExitStack() as files, one_blas_thread(), torch.inference_mode():

            def scratches(*inner: int) -> list[Scratch]:
                shape, count = (*channels.series, *inner, *sides), 1 + self._settings.intervals
                return [
                    files.enter_context(closing(Scratch(shape, destination))) for _ in range(count)
                ]

            held = [] if solvers.parts else scratches()
            sinks: list[Any] = held or [_Nowhere()]
            summed = solvers.summed(channels.summed, Destination(*sinks), progress)
            reader = Reader(channels, solvers.sets, bool(REPAIRS & summed.details.keys()))
            subspace = find_subspace(reader, progress)
            mixing, parts = mixing_of(subspace, channels.bins), None
            if solvers.parts:
                sinks = held = scratches(mixing.parts)
                readings = _readings_of_parts(reader, mixing)
                parts = solvers.parts(readings, Destination(*sinks), progress)
            mixer = _Mixer(reader, subspace, mixing, self._settings, parts)
            blocks = list(channels.blocks(most=BLOCK_PIXELS // (channels.count * math.prod(sides))))
            for done, box in enumerate(blocks, 1):
                mixer.write(box, [each.read(box) for each in held], destination)
                progress("channels", done, len(blocks))
        return mixer.remarks(summed, parts)


class _Nowhere:
    """The sink of an image that is solved only for its verdict."""

    def write(self, *_: Any, **__: Any) -> None:
        pass


def _of_parts(summed: SinglePixelSetup) -> SinglePixelSetup:
    """The instrument that reads the parts. Where the noise is known, theirs is made 1."""
    own = summed.readings
    is_known = own.noise is not None or (own.unit and own.mode != "differences")
    keys: dict[str, Any] = {
        key: getattr(own, key) for key in ("mode", "swapped", "complement_gain")
    }
    # Pairs' sums tell the noise frame by frame, and so follow a dye that comes and goes.
    if is_known and (own.mode != "pairs" or own.noise is not None):
        keys["noise"] = 0 if own.noise == 0 else own.per_pattern**-0.5
    axes: Axes = summed.axes.replace(names=(*summed.axes.names, "c"))
    return summed.replace(readings=keys, axes=axes)


def _readings_of_parts(reader: Reader, mixing: Mixing) -> Sliceable:
    inner = mixing.parts, reader.channels.setup.reading_count

    def of_block(box: Box) -> Array:
        readings = np.empty((math.prod(box_shape(box)), *inner))
        for places, frames in reader(box):
            readings[places] = mixing.weights[: mixing.parts] @ frames.light
        return readings

    return reader.channels.derived(inner, of_block)


class _Mixer:
    """Completes each frame from its parts, tests it, and writes its channels."""

    def __init__(
        self,
        reader: Reader,
        subspace: Subspace,
        mixing: Mixing,
        settings: Settings,
        parts: Remarks | None,
    ) -> None:
        self._reader, self._subspace, self._mixing = reader, subspace, mixing
        self._channels = channels = reader.channels
        self._settings, self._crop = settings, settings.crop(channels.setup.image.shape)
        self._findings = verdict.Findings(channels)
        self._decays = PooledDecays(channels) if "h" in channels.joint else None
        self._doubted = np.zeros((*channels.series, mixing.parts), bool)
        if parts is not None and mixing.anchors and not verdict.model_doubts(parts):
            self._doubted = parts.frame_verdicts(self._doubted.shape) == "doubtful"

    def _completed(
        self, frames: Frames, noise: Array, solved: list[Array], quality: Quality
    ) -> tuple[Array, Array | None]:
        """All the subspace's images (frames, images, y, x), and their variances if wanted."""
        mixing, (images, *widths) = self._mixing, solved
        variances = np.square(widths[0] / NINETY_PERCENT) if widths else None
        weights = mixing.weights[mixing.parts :]
        if not len(weights):
            return images, variances
        light = np.tensordot(mixing.profiles.sum(0)[: mixing.parts], images, (0, 1))
        values, noise = weights @ frames.values, (noise @ np.square(weights).T)[..., None]
        tensors = [torch.from_numpy(each).float() for each in (light, values, noise)]
        solver = RatioSolver(frames.predictor.solver.system, tensors[0])
        rest = solver.solve(*tensors[1:], quality, bool(widths))
        if variances is not None and rest.variances is not None:
            variances = np.concatenate([variances, rest.variances.numpy()], 1)
        return np.concatenate([images, rest.images.numpy()], 1), variances

    def write(self, box: Box, solved: list[Array], destination: Destination) -> None:
        """``solved`` has the block's parts (images, y, x), and then any half-widths."""
        mixing, subspace, channels = self._mixing, self._subspace, self._channels
        solved = [each.reshape(-1, mixing.parts, *each.shape[1:]) for each in solved]
        images = np.empty((len(solved[0]), len(mixing.weights), *solved[0].shape[2:]), np.float32)
        variances = np.empty_like(images)
        failed = np.zeros((len(images), channels.count), bool)
        doubted = self._doubted[box].reshape(len(images), -1)
        for places, frames in self._reader(box):
            noise = subspace.excess * subspace.noise.of(frames)
            own = [each[places] for each in solved]
            images[places], spread = self._completed(frames, noise, own, self._settings.quality)
            if spread is not None:
                variances[places] = spread
            most = subspace.noise.of(frames, at_most=True)
            failed[places] = verdict.misfits(frames, most, images[places], mixing) > 1
            blamed = doubted[places] & verdict.bright_parts(frames, most, mixing)
            for part, anchor in enumerate(mixing.anchors):
                failed[places, anchor * channels.bins] |= blamed[:, part]
            if self._decays:
                self._decays.add(box, places, frames, noise, images[places], mixing.profiles)
        clipped = channels.read(box)[1]
        self._findings.any_clipped |= bool(clipped.any())
        self._findings.add("clipped", box, verdict.too_clipped(clipped))
        self._findings.add("unexplained", box, failed)
        self._deliver(box, images[..., *self._crop], variances[..., *self._crop], destination)

    def _deliver(self, box: Box, images: Array, variances: Array, destination: Destination) -> None:
        """Mix the channels, as many of the first joint axis at a time as fill a block."""
        channels, mixing, sides = self._channels, self._mixing, images.shape[2:]
        images, variances = (each.reshape(*each.shape[:2], -1) for each in (images, variances))
        inner = channels.count // channels.shape[0]
        step = max(BLOCK_PIXELS // (inner * images.shape[2]), 1)

        def put(sink: Sink, block: Array, some: slice) -> None:
            block = block.reshape(*box_shape(box), -1, *channels.shape[1:], *sides)
            sink.write(
                block.transpose(*np.argsort(channels.order), -2, -1), channels.key(box, (some,))
            )

        for start in range(0, channels.shape[0], step):
            some, rows = slice(start, start + step), slice(start * inner, (start + step) * inner)
            profiles = mixing.profiles[rows].astype(np.float32)
            mixed = profiles @ images
            put(destination.image, mixed if self._is_linear else mixed.clip(0, None, mixed), some)
            if destination.interval is not None:
                unsure = (mixing.errors.astype(np.float32) @ images * images).sum(1, keepdims=True)
                spread = np.square(profiles) @ variances
                spread += np.square(self._subspace.sigmas[rows, None], dtype=np.float32) * unsure
                put(destination.interval, NINETY_PERCENT * np.sqrt(spread.clip(min=0)), some)

    @property
    def _is_linear(self) -> bool:
        """Whether the method lets light be negative."""
        return self._settings.method == "linear"

    def remarks(self, summed: Remarks, parts: Remarks | None) -> Remarks:
        """What there is to say of the whole capture."""
        channels, found = self._channels, len(self._mixing.weights)
        words = {"c": ("channels", "spectrum", "spectra"), "h": ("bins", "decay", "decays")}
        what = " × ".join(
            f"{n} {words[a][0]}" for n, a in zip(channels.shape, channels.joint, strict=True)
        )
        one, many = (
            words[channels.joint[0]][1:] if len(channels.joint) == 1 else ("profile", "profiles")
        )
        mixture = (
            f"as mixtures of {found} {many}" if found > 1 else f"with one {one} for every pixel"
        )
        note = f"The {what} were solved together, {mixture}: the readings show no more above noise."
        own = Remarks(
            (note,) * (channels.count > 1), {"profiles": found, "dyes": self._mixing.parts}
        )
        if self._decays:
            own += self._decays.remarks(is_sound=not summed.doubts)
        return self._findings.remarks(summed + own, parts)
