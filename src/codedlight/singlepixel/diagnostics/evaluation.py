"""``evaluate`` for a single-pixel microscope."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from codedlight.core import metrics
from codedlight.core.arrays import Array, Sliceable
from codedlight.core.capture import Capture
from codedlight.core.cycle import set_numbers
from codedlight.core.devices import CPU
from codedlight.core.errors import InputError
from codedlight.core.evaluation import Row
from codedlight.core.microscope import Calibration
from codedlight.core.progress import silent
from codedlight.core.settings import ModelLike, Settings
from codedlight.learning.model import Model, load_model
from codedlight.run.reconstruction import Reconstructor
from codedlight.singlepixel.calibration.capture import calibrate
from codedlight.singlepixel.calibration.frames import corrected, repair
from codedlight.singlepixel.calibration.prediction import predictor_of
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.solvers.batch import METHODS

HALVINGS = 5
"""By default the counts are all the patterns, half of them, and so on this many times."""
CHUNK_PIXELS = 2**22
"""Frames are scored so many pixels at a time, which keeps memory level."""
LEAST_CYCLES = 8
"""Of cycling patterns that are scored at a time, so that few frames lose their neighbours."""
SAME_UNITS = 0.05
"""A truth that predicts the readings to within this gain is taken to be in their units."""


def registered_truth(capture: Capture[SinglePixelSetup]) -> Sliceable:
    """The capture's truth, which is refused unless it has an image for each frame."""
    assert capture.truth is not None
    wanted = (*capture.leading_shape, *capture.setup.image.shape)
    if tuple(capture.truth.shape) != wanted:
        raise InputError(
            f"the truth is shaped {tuple(capture.truth.shape)}, but the image {wanted}. "
            "Register it to the image, with the same leading axes."
        )
    return capture.truth


class SinglePixelScorer:
    """Scores each frame at its own peak. No gain is fitted to any reconstruction."""

    def __init__(self, capture: Capture[SinglePixelSetup], settings: Settings) -> None:
        self._capture, self._truth, setup = capture, registered_truth(capture), capture.setup
        self.methods: Sequence[str] = METHODS
        self.counts: Sequence[int] = [
            -(-setup.pattern_count >> halvings) for halvings in range(HALVINGS + 1)
        ]
        found = self._calibration(settings)
        self._gains = self._gains_of_truth(found.setup if found else setup)
        self.notes: tuple[str, ...] = found.notes if found else ()
        if self._gains is not None:
            self.notes += ("Each frame's truth was scaled to the units of its readings.",)
        black_scores: list[list[Array]] = []
        dark = 0
        for _, truth, bright in self._scaled_chunks():
            if len(truth):
                if not black_scores:
                    self.example: Array = truth[0]
                black_scores.append(
                    [score(0 * truth, truth) for score in (metrics.psnr_db, metrics.ssim)]
                )
            dark += int((~bright).sum())
        if not black_scores:
            raise InputError("the truth is black, or opposite to the readings. Check its file.")
        psnr_db, ssim = np.concatenate(black_scores, axis=1).mean(1)
        self.notes += (f"A black image scores {psnr_db:.2f} dB and SSIM {ssim:.3f}.",)
        if dark:
            self.notes += (f"Frames with a black truth were left out: {dark:,}.",)

    def _calibration(self, settings: Settings) -> Calibration[SinglePixelSetup] | None:
        """What ``reconstruct`` would find. It depends on the count, and on the method or model."""
        return calibrate(self._capture, settings, silent) if settings.calibrate else None

    def _chunks(self) -> Iterator[tuple[Array, Array]]:
        """(..., readings) and (frames, y, x), a few megabytes or whole cycles at a time."""
        data, leading, setup = self._capture.data, self._capture.leading_shape, self._capture.setup
        shape, step = setup.image.shape, LEAST_CYCLES * setup.cycle if setup.cycle > 1 else 1
        step *= max(1, CHUNK_PIXELS // int(np.prod((step, *leading[1:], *shape))))
        if self._capture.axis_names[:1] in (("c",), ("h",)):  # They may be solved together.
            step = leading[0]
        parts = [slice(at, at + step) for at in range(0, leading[0], step)] if leading else [...]
        for part in parts:
            truth = np.asarray(self._truth[part], np.float32).reshape(-1, *shape)
            if not np.isfinite(truth).all():
                raise InputError("the truth holds NaN or infinite values. Replace them.")
            readings = np.asarray(data[part])
            if not np.isfinite(readings).all():
                raise InputError(
                    "the readings hold NaN or infinite values. Leave out those frames."
                )
            yield readings, truth

    def _gains_of_truth(self, setup: SinglePixelSetup) -> list[Array] | None:
        """For each chunk, what brings a camera's truth into the readings' units, if needed."""
        predictors, gains = [predictor_of(setup.of_set(n), CPU) for n in range(setup.cycle)], []
        models = [ForwardModel.from_setup(setup.of_set(n)) for n in range(setup.cycle)]
        for readings, truth in self._chunks():
            sets = set_numbers(self._capture.axis_names, readings.shape[:-1], setup.cycle).ravel()
            gains.append(np.empty(len(sets)))
            for number in np.unique(sets):
                frames = sets == number
                stored = torch.tensor(readings.reshape(len(sets), -1)[frames], dtype=torch.float32)
                measured, _ = corrected(repair(predictors[number], stored), stored)
                predicted = models[number].measure(torch.tensor(truth[frames]))
                pair = predicted * (measured.clipped == 0), measured.values
                gains[-1][frames] = metrics.fitted_gain(*(one[:, None].numpy() for one in pair))
        every = np.concatenate(gains)
        off = np.median(abs(every[every != 0] - 1)) if every.any() else 0
        # Few dim readings fix a gain poorly, so a simulation is held to a looser standard.
        return gains if off > SAME_UNITS * (5 if setup.origin else 1) else None

    def _scaled_chunks(self) -> Iterator[tuple[Array, Array, Array]]:
        """Each chunk's readings, its scaled truths that are not black, and which those are."""
        for chunk, (readings, truth) in enumerate(self._chunks()):
            if self._gains is not None:
                truth = truth * self._gains[chunk][:, None, None].astype(np.float32)
            bright = truth.max((1, 2)) > 0
            yield readings, truth[bright], bright

    def variants(self, model: ModelLike) -> dict[str, Model]:
        return {"": load_model(model)}

    def score(self, name: str, settings: Settings) -> Row:
        assert settings.count is not None
        run = Reconstructor(self._capture.setup, settings, self._calibration(settings))
        flagged = False
        scores: list[list[Array]] = []
        for readings, truth, bright in self._scaled_chunks():
            if len(truth):
                result = run(readings)
                images = result.image.reshape(-1, *truth.shape[1:])[bright]
                if not scores:
                    example = images[0].copy()
                measures = (metrics.psnr_db, metrics.ssim, metrics.correlation)
                scores.append([measure(images, truth) for measure in measures])
                flagged |= bool((result.frame_verdicts.ravel()[bright] == "doubtful").any())
        every: Array = np.concatenate(scores, axis=1)
        # A flat image has no correlation to speak of.
        psnr_db, ssim, correlation = np.nan_to_num(every, posinf=np.inf).mean(1).tolist()
        return Row(
            name, settings.count, psnr_db, ssim, correlation, flagged=flagged, example=example
        )
