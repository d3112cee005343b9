"""The decays of a whole capture, gathered as it is solved, and what lifetimes need to know of them.

All the readings together give the most exact decay, and so the pulse's time and the background. But
dark counts and stray light are in those and not in the image, as they follow no pattern. So the
specimen's own decay tells how much of that background is in its pixels.
"""

import math
from dataclasses import dataclass

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.remarks import Remarks
from codedlight.io.arrays.lazy import Box, indices
from codedlight.singlepixel.lifetimes.fitting import (
    Fit,
    fit_background,
    fit_instrument,
    wraps_at_its_end,
)
from codedlight.singlepixel.lifetimes.maps import RECORD, stands_out
from codedlight.singlepixel.sharing.channels.frames import Frames
from codedlight.singlepixel.sharing.channels.pooling import Channels

BIN_ERROR = 0.002
"""No timer's bins are more even than this, however many photons they count."""
SIGMAS = 3.0
"""What stands so far out of its noise is not chance."""
SMALLEST_OBJECT_PX = 25
"""A lifetime needs light that stands out over so many pixels, or the fewest that are resolved."""
UNFIT = 0.1
"""A decay is in doubt if the fit misplaces this share of its light, beyond noise."""
NO_DECAY = (
    "The arrival times do not look like a fluorescence decay, so the lifetimes mean little. Check "
    "[axes] bin_ns and period_ns, that time runs forwards from bin to bin, and [readings] response."
)
WRONG_PERIOD = (
    "The decay runs on from the last bin into the first, as if the bins filled the laser's period. "
    "By [axes] bin_ns and period_ns they do not, so the lifetimes are wrong. Correct one of them."
)
SHORTER_LIVED = 0.3
"""The pixels that decay soonest, with this share of the light, bound the background."""


@dataclass(frozen=True)
class Decay:
    """Light (bins,) and its variance."""

    light: Array
    variance: Array

    @property
    def sigmas(self) -> Array:
        return np.asarray(np.sqrt(self.variance + (BIN_ERROR * self.light) ** 2) + 1e-30)


class PooledDecays:
    """Adds up each colour's decay over the frames: that of the readings, and the specimen's."""

    def __init__(self, channels: Channels, times: Array) -> None:
        self._channels, self._times = channels, np.resize(times, channels.count)
        lengths = dict(zip(channels.series_names, channels.series, strict=True))
        colours = lengths.get("c") or channels.count // channels.bins
        self._sums = np.zeros((colours, 3, 2, channels.bins))
        """For the readings, the specimen and its shorter-lived part, the fields of a ``Decay``."""
        self._pixel_variances = np.zeros(colours)
        self._frames = math.prod(channels.series) / lengths.get("c", 1)

    def add(
        self, box: Box, places: Array, frames: Frames, noise: Array, images: Array, profiles: Array
    ) -> None:
        """The ``frames`` at these ``places`` of a block, with their noise and subspace images."""
        channels, predictor = self._channels, frames.predictor
        system, pixels = predictor.solver.system, images[0, 0].size
        energy = float(system.model.ideal.energies().mean()) * pixels / system.pixels
        area = max(pixels / system.count, SMALLEST_OBJECT_PX)
        for at, own in enumerate(images):
            lit = own[:, stands_out(np.tensordot(profiles.sum(0), own, 1))]
            light, decay = profiles.sum(0) @ lit, profiles @ lit.sum(1)
            order = np.argsort(self._times @ profiles @ lit / light)
            soonest = order[light[order].cumsum() <= SHORTER_LIVED * light.sum()]
            signal = np.square(frames.columns[at, :, :-1].sum(0)).sum()
            specimen = decay, noise[at] * decay.sum() ** 2 / (signal or 1)
            shorter = profiles @ lit[:, soonest].sum(1), SHORTER_LIVED * specimen[1]
            whole = frames.sums[at].sum(1), noise[at] * system.count
            whole = specimen if predictor.table.mode == "differences" else whole
            both = np.array([whole, specimen, shorter])
            colours = slice(None)
            if "c" in channels.series_names:
                number = list(indices(box))[places[at]][channels.series_names.index("c")]
                colours = slice(number, number + 1)
            self._sums[colours] += np.moveaxis(both.reshape(3, 2, -1, channels.bins), 2, 0)
            variances = noise[at].reshape(-1, channels.bins).sum(1) / (energy * area)
            self._pixel_variances[colours] += variances / self._frames

    def remarks(self, is_sound: bool) -> Remarks:
        """The models, the backgrounds and the least light, with notes and any doubt."""
        setup, sums = self._channels.setup, self._sums
        counts = setup.readings.response_array
        has_own = counts is not None and counts.ndim == 2
        responses = list(np.asarray(counts)) if has_own else [counts]
        sums = sums if has_own else sums.sum(0, keepdims=True)
        models, shares, said = [], [], Remarks()
        for at, (response, both) in enumerate(zip(responses, sums, strict=True)):
            whole, specimen, shorter = (Decay(*each) for each in both)
            model, notes = fit_instrument(setup.axes, response, whole.light, whole.sigmas)
            fit = fit_background(model, whole.light, whole.sigmas)
            models.append(model.record())
            shares.append(share := _background_share(fit, specimen, shorter))
            if at == sums[:, 0, 0].sum(1).argmax():
                line = f"{share:.1%} of the specimen's light arrives evenly in time."
                notes += [f"{line} The lifetimes leave it out, as background."] * (share > 0.001)
                missed = abs(whole.light - fit.curve) - SIGMAS * np.sqrt(whole.variance)
                is_unfit = missed.clip(min=0).sum() > UNFIT * abs(whole.light).sum()
                doubts = (NO_DECAY,) * bool(is_unfit)
                if wraps_at_its_end(model, whole.light, whole.sigmas):
                    doubts = (WRONG_PERIOD,)
                said = Remarks(tuple(notes), doubts=doubts * is_sound)
        least = SIGMAS * np.sqrt(self._pixel_variances)
        record = {"models": models, "backgrounds": shares, "least_light": least.tolist()}
        return said + Remarks(details={RECORD: record})


def _background_share(fit: Fit, specimen: Decay, shorter: Decay) -> float:
    """How much of the specimen's light is the background that ``fit`` found in all the readings."""
    if not fit.background or not specimen.light.sum() > 0:
        return 0.0
    fluorescence = fit.curve - fit.background * fit.model.flat
    inverse = np.linalg.pinv(
        np.c_[fluorescence / fluorescence.sum(), fit.model.flat] / specimen.sigmas[:, None]
    )
    found = inverse[1] @ (specimen.light / specimen.sigmas)
    if found < SIGMAS * np.linalg.norm(inverse[1]):
        return 0.0
    share = min(found / specimen.light.sum(), fit.background / fit.curve.sum())
    if shorter.light.sum() > 0:
        # A long lifetime somewhere looks the same, but background is in the other pixels too.
        late = np.argsort(fit.model.times_ns)[-(fit.model.bins // 4) :]
        level = shorter.light[late].sum() / fit.model.flat[late].sum()
        share = min(share, max(level / shorter.light.sum(), 0))
    return float(share)
