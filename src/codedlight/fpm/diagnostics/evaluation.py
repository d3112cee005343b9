"""``evaluate`` for a Fourier ptychographic microscope."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter

from codedlight.core.arrays import Array
from codedlight.core.capture import Capture
from codedlight.core.errors import InputError
from codedlight.core.evaluation import Row
from codedlight.core.microscope import Calibration
from codedlight.core.progress import silent
from codedlight.core.settings import ModelLike, Settings
from codedlight.fpm.calibration.capture import calibrate
from codedlight.fpm.diagnostics.scoring import PEAK_PERCENTILE, score
from codedlight.fpm.physics.leds import bright_field_weights
from codedlight.fpm.physics.patterns import LEAST_COUNT
from codedlight.fpm.physics.sampling import resampled
from codedlight.fpm.setup import FpmSetup
from codedlight.learning.model import Model, load_model
from codedlight.run.reconstruction import Reconstructor

BRIGHT_FRAMES = {"ptychography": 0, "dpc": 3, "bright-field": 1}
"""The methods that are scored by default, and how many bright-field frames each needs."""
BLANK_PX, BLANK_RANGE = 25, 0.03
"""A pixel is blank if the truth within a square of ``BLANK_PX`` varies by less than this share."""


def variants(model: ModelLike) -> dict[str, Model]:
    """The model under the name "", or for the paper's three stages each image that it compares."""
    loaded = load_model(model)
    if loaded.architecture != "three-stage":
        return {"": loaded}
    from codedlight.fpm.learned.three_stage import Output

    return {
        output: replace(loaded, config=loaded.config | {"output": output})
        for output in get_args(Output)
    }


def blank_noise(image: Array, truth: Array) -> float:
    """The amplitude's error where the truth is bare glass, in percent. NaN if it is nowhere."""
    found, wanted = abs(resampled(image, truth.shape)), abs(truth)
    peak = np.percentile(wanted, PEAK_PERCENTILE)
    spans = (
        maximum_filter(p, BLANK_PX) - minimum_filter(p, BLANK_PX) for p in (truth.real, truth.imag)
    )
    blank = (np.hypot(*spans) < BLANK_RANGE * peak) & (wanted > peak / 2)
    if blank.sum() < BLANK_PX**2:
        return np.nan
    ratio = found[blank] / wanted[blank]
    return float(100 * ratio.std() / ratio.mean()) if ratio.any() else np.nan


class FpmScorer:
    """Scores amplitude after a fitted gain, and phase after offset and tilt."""

    notes: tuple[str, ...] = ()

    def __init__(self, capture: Capture[FpmSetup]) -> None:
        assert capture.truth is not None
        self._capture, self._truth = capture, np.asarray(capture.truth[...])
        if not self._truth.any(axis=(-2, -1)).all():
            raise InputError("the truth is black. Check its file.")
        self._calibrations: dict[int, Calibration[FpmSetup]] = {}
        bright = np.flatnonzero(bright_field_weights(capture.setup.of_set(0)))
        self.methods: Sequence[str] = [
            method for method, needs in BRIGHT_FRAMES.items() if len(bright) >= needs
        ][: 1 if capture.setup.optics.depths_um else None]
        # The first frames are worth scoring only if they hold all of the bright field.
        whole, least = capture.setup.frame_count, max([LEAST_COUNT, *bright + 1])
        self.counts: Sequence[int] = [whole, *(n for n in (whole // 2, whole // 4) if n >= least)]
        self.example: Array = self._truth.reshape(-1, *self._truth.shape[-2:])[0]

    def variants(self, model: ModelLike) -> dict[str, Model]:
        """The paper's models serve only all of their frames, so they end the default counts."""
        found = variants(model)
        self.counts = self.counts if "" in found else self.counts[:1]
        return found

    def score(self, name: str, settings: Settings) -> Row:
        capture, count, leading = self._capture, settings.count, self._truth.shape[:-2]
        assert count is not None
        chosen = replace(settings, count=None if count == self.counts[0] else count)
        if settings.calibrate and count not in self._calibrations:
            self._calibrations[count] = calibrate(capture, chosen, silent)
        result = Reconstructor(capture.setup, chosen, self._calibrations.get(count))(capture.data)
        if result.image.shape[:-2] != leading:
            raise InputError(
                f"the truth is shaped {self._truth.shape}, but the image {result.image.shape}. "
                "Give one truth for each image."
            )
        pairs = [(result.image[index], self._truth[index]) for index in np.ndindex(leading)]
        psnr_db, ssim, phase = map(float, np.mean([score(*pair) for pair in pairs], axis=0))
        noises = np.array([blank_noise(*pair) for pair in pairs])
        noise = None if np.isnan(noises).all() else float(np.nanmean(noises))
        scores = psnr_db, ssim, None, phase, noise
        return Row(name, count, *scores, flagged=bool(result.doubts), example=pairs[0][0])
