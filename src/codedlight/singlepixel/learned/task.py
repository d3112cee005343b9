"""The loss and the validation score of a single-pixel network.

With images (batch, y, x) in units of their truth's mean, the losses are:

    DCCM-Net and U-Net   mean |image − truth|, the confocal paper's Eq. 5
    unrolled             log(MSE(best) + ε) + 0.4 log(MSE(fast) + ε), averaged over frames

The second is our own. It is PSNR up to a constant, so dim and bright frames count alike. The score
is the mean PSNR in dB over the validation data.

Liu, Chen et al., Communications Engineering, 2024, nature.com/articles/s44172-024-00236-x.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from codedlight.core.metrics import psnr_db_from_error
from codedlight.learning.devices import full_precision, takes_large_batches
from codedlight.learning.optimiser import LearningRates
from codedlight.singlepixel.learned.batches import BatchSource, choose_source
from codedlight.singlepixel.learned.datasets import TrainingData
from codedlight.singlepixel.learned.decoder import Decoder, Network, Sampling
from codedlight.singlepixel.learned.paper import BATCH, DccmNet
from codedlight.singlepixel.learned.prior import Prior, frame_means
from codedlight.singlepixel.learned.unrolled import UnrolledNet

LEARNING_RATES = {
    "unrolled": LearningRates(),
    "dccm": LearningRates(3e-3, None, betas=(0.9, 0.999)),
    "u-net": LearningRates(2e-3, None),
}
"""The paper's rate of 2e-4 suits 1.5 million steps. A few thousand need higher ones."""
FAST_WEIGHT = 0.4
"""How much the first stage's own image counts, beside the last one's."""
EPSILON = 0.01
"""It keeps nearly perfect frames from ruling a logarithmic loss."""
CPU_BATCH, GPU_BATCH = 24, 384
"""Of the unrolled network. A GPU takes about as long over the second as over one frame."""


class ReconstructionTask:
    """The ``Task`` of the training loop. It also trains the ``patterns`` that ``data`` shows."""

    def __init__(
        self, network: Network, prior: Prior, data: TrainingData, patterns: nn.Module | None = None
    ) -> None:
        self._reader, self._prior, self._data = network, prior, data
        self.network = nn.ModuleList([network, patterns]) if patterns else network
        self._device = next(network.parameters()).device
        self._is_unrolled = isinstance(network, UnrolledNet)
        self._decoders: dict[Sampling, Decoder] = {}

    def _predict(
        self, source: BatchSource, rng: np.random.Generator, batch: int
    ) -> tuple[list[Tensor], Tensor]:
        """A batch's images, fast then best, and its truth, all in units of the truth's mean."""
        with full_precision(self._device):
            sampling = source.sampler(rng)
            if self._is_unrolled and takes_large_batches(self._device):
                # Images over 128² come in smaller batches, so that they need no more memory.
                fitting = GPU_BATCH * 128**2 // math.prod(sampling.forward.image_shape)
                batch = max(batch, min(GPU_BATCH, fitting))
            measured, truth = source.examples(rng, sampling, batch)
        decoder = self._decoders.get(sampling) or Decoder(self._reader, self._prior, sampling)
        if self._is_unrolled and not sampling.is_passing:
            self._decoders[sampling] = decoder
        images = decoder.network_images(measured, ("fast", "best"))
        mean = frame_means(truth)
        return [image / mean for image in images], truth / mean

    def loss(self, rng: np.random.Generator) -> Tensor:
        source = choose_source(rng, self._data.training)
        images, truth = self._predict(source, rng, CPU_BATCH if self._is_unrolled else BATCH)
        if not self._is_unrolled:
            return nn.functional.l1_loss(images[0], truth)
        fast, best = ((frame_errors(image, truth) + EPSILON).log().mean() for image in images)
        return best + FAST_WEIGHT * fast

    def validate(self) -> float:
        # A batch of the full-size DCCM-Net takes several seconds on a CPU.
        batches, scores = 2 if isinstance(self._reader, DccmNet) else 8, []
        for source in self._data.validation:
            rng, parts = np.random.default_rng(0), []
            for _ in range(batches):
                images, truth = self._predict(source, rng, BATCH)
                parts.append(torch.stack([frame_errors(images[-1], truth), truth.amax((1, 2))]))
            errors, peaks = torch.cat(parts, 1).cpu().numpy()
            scores.append(psnr_db_from_error(errors, peaks).mean())
        return float(np.mean(scores))


def frame_errors(images: Tensor, truth: Tensor) -> Tensor:
    """The mean squared error (batch,) of each frame."""
    return nn.functional.mse_loss(images, truth, reduction="none").mean((1, 2))
