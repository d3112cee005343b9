"""Whether each channel's image explains its own readings, and the remarks on all the channels."""

import numpy as np
import torch

from codedlight.core.arrays import Array
from codedlight.core.remarks import Remarks, which_frames
from codedlight.io.arrays.lazy import Box, box_shape
from codedlight.singlepixel.diagnostics.faults import REGULARISATION_ERROR
from codedlight.singlepixel.diagnostics.verdict import UNSUPPORTED, WRONG_MODEL
from codedlight.singlepixel.physics.noise import MAX_EXCESS_NOISE
from codedlight.singlepixel.sharing.channels.frames import Frames
from codedlight.singlepixel.sharing.channels.parts import Mixing
from codedlight.singlepixel.sharing.channels.pooling import Channels

BRIGHT = 1.5
"""A part whose detail is so many times its noise is not doubted for want of light."""
MOST_CLIPPED = 0.05
"""Of a channel's readings. The other channels cannot stand in for more."""
CAUSES = {
    "clipped": (
        "Too many readings are at the detector's limit {} for the rest to stand in. Lower the "
        "light or the gain, and check [readings] saturation."
    ),
    "unexplained": (
        "The image does not explain the readings {}, although it explains their sum. Check that "
        "every channel was read at the same moments, and look for a faulty one."
    ),
}


def misfits(frames: Frames, variances: Array, images: Array, mixing: Mixing) -> Array:
    """Each channel's residual (frames, channels), over what noise and a prior may leave."""
    predicted = frames.predictor.solver.system.model.measure_finer(torch.from_numpy(images))
    errors = frames.values - mixing.profiles @ predicted.numpy()
    # A solver may have removed an offset, and guessed a black level.
    errors = frames.split_mean(errors - np.median(errors, axis=2, keepdims=True))[0]
    detail = np.square(frames.detail).mean(2)
    allowed = MAX_EXCESS_NOISE**2 * variances + REGULARISATION_ERROR**2 * detail
    return np.asarray(np.sqrt(np.square(errors).mean(2) / allowed))


def bright_parts(frames: Frames, variances: Array, mixing: Mixing) -> Array:
    """Which parts (frames, parts) have light enough to answer for themselves."""
    weights = mixing.weights[: mixing.parts]
    detail = np.square(weights @ frames.detail).mean(2)
    return np.asarray(detail > BRIGHT**2 * variances @ np.square(weights).T)


def too_clipped(clipped: Array) -> Array:
    """Which channels (frames, channels) lost too much, from (frames, channels, readings)."""
    lost = clipped.mean(1, keepdims=True) > 0.5
    return np.asarray((clipped.mean(2) > MOST_CLIPPED) | (clipped & lost).any(2))


class Findings:
    """For each cause of doubt, the frames that failed and the first channel that did."""

    def __init__(self, channels: Channels) -> None:
        self._channels, self.any_clipped = channels, False
        self._frames = {cause: np.zeros(channels.series, bool) for cause in CAUSES}
        self._first: dict[str, int] = {}

    def add(self, cause: str, box: Box, failed: Array) -> None:
        """``failed`` is (frames, channels), for a block of the series."""
        if failed.any():
            self._frames[cause][box] = failed.any(1).reshape(box_shape(box))
            self._first.setdefault(cause, int(np.argwhere(failed)[0, 1]))

    def _where(self, cause: str) -> str:
        channels, axes = self._channels, self._channels.setup.axes
        at = dict(
            zip(channels.joint, np.unravel_index(self._first[cause], channels.shape), strict=True)
        )
        words = (
            [f"at {axes.wavelengths_nm[at['c']]:g} nm"] if axes.wavelengths_nm and "c" in at else []
        )
        words += [f"in bin {at['h'] + 1}"] if "h" in at else []
        return f"{' '.join(words)} in {which_frames(self._frames[cause].ravel())}"

    def remarks(self, summed: Remarks, parts: Remarks | None) -> Remarks:
        """Those on the sum, with these findings and whatever the parts' model had to say."""
        channels, whole = self._channels, summed
        verdicts = summed.frame_verdicts(channels.series)
        if parts is not None:
            whole = _with_method(summed, parts)
            verdicts = np.where(whole.doubts != summed.doubts, "doubtful", verdicts)
        for cause, frames in self._frames.items():
            frames &= verdicts != "doubtful"
            if frames.any():
                whole += Remarks(doubts=(CAUSES[cause].format(self._where(cause)),))
                verdicts = np.where(frames, "doubtful", verdicts)
        if self.any_clipped:
            whole += Remarks(("Clipped readings were filled in from the other channels.",))
        every = verdicts.reshape(*channels.series, *(1 for _ in channels.shape))
        every = np.broadcast_to(every, (*channels.series, *channels.shape))
        return whole.for_frames(every.transpose(np.argsort(channels.order)))


def model_doubts(parts: Remarks) -> tuple[str, ...]:
    """The parts' doubts that are of the model, and not of the readings."""
    return tuple(doubt for doubt in parts.doubts if doubt in (WRONG_MODEL, UNSUPPORTED))


def _with_method(summed: Remarks, parts: Remarks) -> Remarks:
    """The sum was solved only to be judged. It is the parts that made the image."""
    judged, used = (f"method {each.details['method']}." for each in (summed, parts))
    notes = [note.replace(judged, used) for note in summed.notes]
    notes += [note for note in parts.notes if "model" in note.lower() and used not in note]
    details = {k: v for k, v in parts.details.items() if k in ("method", "architecture", "card")}
    doubts = summed.doubts or model_doubts(parts)
    return Remarks(tuple(notes), summed.details | details, doubts, summed.misfit, parts.unfamiliar)
