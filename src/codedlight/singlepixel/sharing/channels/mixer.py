"""The channels of each frame, from the images of its parts."""

import numpy as np
import torch

from codedlight.core.arrays import Array
from codedlight.core.metrics import NORMAL_90
from codedlight.core.microscope import Destination, Sink
from codedlight.core.remarks import Remarks
from codedlight.core.settings import Quality, Settings
from codedlight.io.arrays.lazy import Box, box_shape
from codedlight.singlepixel.sharing.channels import verdict
from codedlight.singlepixel.sharing.channels.decays import PooledDecays
from codedlight.singlepixel.sharing.channels.frames import Frames, Reader
from codedlight.singlepixel.sharing.channels.parts import Mixing
from codedlight.singlepixel.sharing.channels.ratios import RatioSolver
from codedlight.singlepixel.sharing.channels.subspace import Subspace

BLOCK_PIXELS = 2**22
"""So many of the result's pixels are mixed at once."""
STEEPEST = 4.0
"""The most that a decay is tilted, as the change of its gain over all the bins."""


class Mixer:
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
        self._decays = PooledDecays(channels, subspace.times) if "h" in channels.joint else None
        self._doubted = np.zeros((*channels.series, mixing.parts), bool)
        if parts is not None and mixing.anchors and not verdict.model_doubts(parts):
            self._doubted = parts.frame_verdicts(self._doubted.shape) == "doubtful"

    def _completed(
        self, frames: Frames, noise: Array, solved: list[Array], quality: Quality
    ) -> tuple[Array, Array | None]:
        """All the subspace's images (frames, images, y, x), and their variances if wanted."""
        mixing, (images, *widths) = self._mixing, solved
        variances = np.square(widths[0] / NORMAL_90) if widths else None
        weights = mixing.weights[mixing.parts :]
        if not len(weights):
            return images, variances
        light = np.tensordot(mixing.profiles.sum(0)[: mixing.parts], images, (0, 1))
        values, noise = weights @ frames.values, (noise @ np.square(weights).T)[..., None]
        tensors = [torch.from_numpy(each).float() for each in (light, values, noise)]
        solver = RatioSolver(frames.predictor.solver.system, tensors[0])
        rest = solver.solve(tensors[1], tensors[2], quality, bool(widths))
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
        """Mix the channels, as many rows at a time as fill a block."""
        channels, mixing, (height, width) = self._channels, self._mixing, images.shape[2:]
        profiles, errors = mixing.profiles.astype(np.float32), mixing.errors.astype(np.float32)
        step = max(BLOCK_PIXELS // (channels.count * width), 1)

        def put(sink: Sink, block: Array, top: int) -> None:
            block = block.reshape(*box_shape(box), *channels.shape, -1, width)
            sink.write(
                block.transpose(*np.argsort(channels.order), -2, -1), channels.key(box), (top, 0)
            )

        for top in range(0, height, step):
            band = images[:, :, top : top + step].reshape(*images.shape[:2], -1)
            mixed = profiles @ band
            if self._settings.method != "linear":
                mixed = _non_negative(mixed, self._subspace.times)
            put(destination.image, mixed, top)
            if destination.interval is not None:
                spread = np.square(profiles) @ variances[:, :, top : top + step].reshape(band.shape)
                unsure = (errors @ band * band).sum(1, keepdims=True).clip(min=0)
                spread += np.square(self._subspace.sigmas[:, None], dtype=np.float32) * unsure
                put(destination.interval, NORMAL_90 * np.sqrt(spread), top)

    def remarks(self, summed: Remarks, parts: Remarks | None) -> Remarks:
        """What there is to say of the whole capture."""
        channels, found = self._channels, self._subspace.rank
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
        if "c" in channels.joint:
            profiles = self._mixing.profiles.T[: self._mixing.parts]
            spectra = profiles.reshape(-1, channels.shape[0], channels.bins).sum(2)
            spectra = spectra / (abs(spectra).sum(1, keepdims=True) + 1e-300)
            own += Remarks(details={"part_spectra": spectra.round(5).tolist()})
        if self._decays:
            own += self._decays.remarks(is_sound=not summed.doubts)
        return self._findings.remarks(summed + own, parts)


def _non_negative(mixed: Array, times: Array) -> Array:
    """(frames, channels, pixels) clipped at 0. Each decay keeps its light and its mean time.

    A short decay's tail can dip below 0, and clipping alone would lengthen its lifetime.
    """
    if not times.any():
        return np.asarray(mixed.clip(0, None, mixed))
    decays = mixed.reshape(-1, len(times), mixed.shape[2])
    powers = (times ** np.arange(3)[:, None]).astype(np.float32)
    light, first = (powers[:2] @ decays).swapaxes(0, 1)
    more, later, second = (powers @ decays.clip(0, None, decays)).swapaxes(0, 1)
    is_lit = light > 1e-3 * more
    light, more = (np.where(is_lit, each, np.inf) for each in (light, more))
    mean = later / more
    # Only a decay that is mostly noise would need a steeper tilt.
    tilt = (first / light - mean) / (second / more - mean * mean).clip(min=0.01)
    tilt = tilt.clip(-STEEPEST / len(times), STEEPEST / len(times))
    gain = np.where(is_lit, light, 0) / more
    decays *= (
        (gain * (1 - tilt * mean))[:, None] + (gain * tilt)[:, None] * powers[1, :, None]
    ).clip(min=0)
    return mixed
