"""``evaluate`` for a spectrum or arrival times."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from codedlight.core import metrics
from codedlight.core.arrays import Array, Sliceable
from codedlight.core.capture import Capture
from codedlight.core.errors import InputError
from codedlight.core.evaluation import Row
from codedlight.core.progress import silent
from codedlight.core.settings import ModelLike, Settings
from codedlight.io.arrays.lazy import Box
from codedlight.learning.model import Model, load_model
from codedlight.run.reconstruction import reconstruct
from codedlight.singlepixel.diagnostics.evaluation import HALVINGS, SAME_UNITS, registered_truth
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.sharing.channels.calibration import calibrate
from codedlight.singlepixel.sharing.channels.frames import Reader, Sets
from codedlight.singlepixel.sharing.channels.pooling import Channels
from codedlight.singlepixel.solvers.batch import METHODS


class ChannelsScorer:
    """Scores all a frame's channels as one image, at the peak of the brightest."""

    def __init__(self, capture: Capture[SinglePixelSetup], settings: Settings) -> None:
        self._capture, self._truth = capture, registered_truth(capture)
        self.methods: Sequence[str] = METHODS
        self.counts: Sequence[int] = [
            -(-capture.setup.pattern_count >> halvings) for halvings in range(HALVINGS + 1)
        ]
        found = calibrate(capture, settings, silent) if settings.calibrate else None
        self._channels = Channels(found.setup if found else capture.setup, capture.data)
        self._gain = self._gain_of_truth()
        self.notes: tuple[str, ...] = (
            *(found.notes if found else ()),
            "Each frame's channels were scored together. The pictures show their sum.",
            *["The truth was scaled to the units of the readings."] * (self._gain != 1),
        )
        self.example: Array = next(self._lit_frames())[1].sum(0)

    def _frame(self, image: Sliceable, box: Box) -> Array:
        """(channels, y, x)."""
        frame = np.asarray(image[self._channels.key(box)], np.float32)
        return frame.transpose(*self._channels.order, -2, -1).reshape(-1, *frame.shape[-2:])

    def _gain_of_truth(self) -> float:
        reader = Reader(self._channels, Sets(self._channels.summed_setup), {})
        products = np.zeros(2)
        for box in self._channels.blocks(most=1):
            ((_, frames),), total = reader(box), self._frame(self._truth, box).sum(0)
            model = frames.predictor.solver.system.model
            predicted = model.measure_finer(torch.from_numpy(total)).double().numpy()
            products += np.c_[frames.values[0].sum(0), predicted].T @ predicted
        if not (products > 0).all():
            raise InputError(
                "the truth is black, NaN, or opposite to the readings. Check its file."
            )
        gain = float(products[0] / products[1])
        return gain if abs(gain - 1) > SAME_UNITS else 1

    def _lit_frames(self) -> Iterator[tuple[Box, Array]]:
        for box in self._channels.blocks(most=1):
            if (truth := self._frame(self._truth, box)).max() > 0:
                yield box, self._gain * truth

    def variants(self, model: ModelLike) -> dict[str, Model]:
        return {"": load_model(model)}

    def score(self, name: str, settings: Settings) -> Row:
        assert settings.count is not None
        result, scores, examples = reconstruct(self._capture, settings), [], list[Array]()
        for box, truth in self._lit_frames():
            image = self._frame(result.image, box)
            examples = examples or [image.sum(0)]
            whole = np.concatenate(image), np.concatenate(truth)
            ssim = metrics.ssim(image, truth, float(truth.max())).mean()
            scores.append([metrics.psnr_db(*whole), ssim, metrics.correlation(*whole)])
        means = np.nan_to_num(scores, posinf=np.inf).mean(0).tolist()
        return Row(name, settings.count, *means, flagged=bool(result.doubts), example=examples[0])
