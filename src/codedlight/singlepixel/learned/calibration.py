"""Uncertainty calibration: fitting the heads of ``uncertainty`` once the network is trained.

The intervals and the thresholds are quantiles q of a value v, fitted on held-out fields by

    minimise  mean of  max(q (v − prediction), (q − 1) (v − prediction))

which is the pinball loss of Koenker and Bassett, Econometrica 46, 33 (1978), doi:10.2307/1913643.
The out-of-distribution head is a classifier between the training specimens and others.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from codedlight.core.arrays import Array
from codedlight.core.metrics import psnr_db_from_error
from codedlight.core.progress import Progress, silent
from codedlight.core.settings import Quality
from codedlight.learning.devices import to_device
from codedlight.learning.loop import Budget, fit
from codedlight.learning.optimiser import LearningRates
from codedlight.singlepixel.learned.batches import BatchSource, bare_setup, choose_source
from codedlight.singlepixel.learned.datasets import TrainingData
from codedlight.singlepixel.learned.decoder import Decoded, Decoder, Sampling
from codedlight.singlepixel.learned.models import SinglePixelModel
from codedlight.singlepixel.learned.prior import frame_means
from codedlight.singlepixel.learned.task import frame_errors
from codedlight.singlepixel.learned.tiles import Tiles, textures
from codedlight.singlepixel.learned.uncertainty import (
    Regression,
    Uncertainty,
    frame_features,
    measurement_features,
    pixel_features,
    tested_features,
)
from codedlight.singlepixel.learned.weighing import weigher_for
from codedlight.singlepixel.physics.detector import Measurements
from codedlight.singlepixel.solvers.solver import ClassicalSolver

COVERAGE = 0.9
"""The fraction of pixels whose truth lies within their interval."""
FALSE_ALARMS = 0.03
"""The fraction of familiar frames that may be called out of distribution."""
CLEAR_GAIN_DB = 0.5
"""A model that beats no model by less than this brings no benefit."""
MOST_ROUNDS = 160
"""The paper's networks serve one instrument at one light level, and need a fifth of this."""
STEPS_PER_ROUND = 15
"""Calibration takes a round for so many steps of training, which adds at most a quarter."""
FEATURE_JITTER = 0.15
"""Noise on the classifier's features, in standard deviations, against overfitting."""


@torch.no_grad()
def calibrate(
    model: SinglePixelModel,
    data: TrainingData,
    steps: int,
    unfamiliar_tiles: Tiles = textures,
    progress: Progress = silent,
    has_truth: bool = True,
) -> None:
    """Fit ``model.trust``, with an effort in proportion to the ``steps`` of training.

    Unless ``data`` ``has_truth``, it cannot tell the errors, and the model keeps its intervals.
    """
    most = MOST_ROUNDS if model.architecture == "unrolled" else MOST_ROUNDS // 5
    rng, rounds = np.random.default_rng(0), min(most, 2 + steps // STEPS_PER_ROUND)
    decoder = cache(lambda sampling: Decoder(model.network, model.prior, sampling))
    classical = cache(_classical_solver)
    weigher = cache(lambda sampling: weigher_for(decoder(sampling), model, classical(sampling)))
    plain_pixels, tested_pixels = _Pixels(), _Pixels()

    def decode(batch: _Batch) -> Decoded:
        return decoder(batch.sampling)(batch.measured, batch.quality)

    def put_to_test(batch: _Batch, decoded: Decoded) -> None:
        if has_truth and batch.quality == "best" and (weigh := weigher(batch.sampling)):
            weighed = weigh(batch.measured, decoded)
            tested_pixels.add(rng, tested_features(weighed), weighed.decoded.images, batch.truth)

    familiar, unfamiliar, no_benefit, held_out = [], [], [], []
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        heads = Uncertainty(tested=True).to(model.fingerprints.device)
        for done in range(rounds):
            batch = _Batch.draw(rng, data.training)
            familiar.append(frame_features(decode(batch)))
            if data.also_familiar:
                familiar.append(frame_features(decode(batch.with_tiles(data.also_familiar, rng))))

            batch = batch.with_tiles(unfamiliar_tiles, rng)
            decoded = decode(batch)
            plain = classical(batch.sampling).solve(batch.measured, "auto", "best").images
            gain_db = batch.psnr_db(decoded.images) - batch.psnr_db(plain)
            unfamiliar.append(frame_features(decoded))
            no_benefit.append(to_device(gain_db < CLEAR_GAIN_DB, plain.device))
            if done % 2 == 0:
                put_to_test(batch, decoded)

            is_elsewhere = bool(data.elsewhere) and done % 2 == 1
            batch = _Batch.draw(rng, data.elsewhere if is_elsewhere else data.calibration)
            decoded = decode(batch)
            if not is_elsewhere:
                held_out.append(frame_features(decoded))
            plain_pixels.add(rng, pixel_features(decoded), decoded.images, batch.truth)
            put_to_test(batch, decoded)
            progress("Calibrating intervals", done + 1, rounds)
        features, steps = torch.cat(held_out), 40 + 6 * rounds
        if not has_truth:
            heads.spread, heads.tested_spread = model.trust.spread, model.trust.tested_spread
        else:
            plain_pixels.fit(heads.spread, steps)
            if heads.tested_spread and tested_pixels.errors:
                tested_pixels.fit(heads.tested_spread, steps)
            else:
                heads.tested_spread = None
        model.trust, model.config["tested"] = heads, heads.tested_spread is not None
        _fit_classifier(
            heads.judge, torch.cat(familiar), torch.cat(unfamiliar), torch.cat(no_benefit), steps
        )
        odds = heads.judge(features)
        _fit_quantile(heads.limits, measurement_features(features), odds, 1 - FALSE_ALARMS, steps)


@dataclass(frozen=True)
class _Batch:
    sampling: Sampling
    quality: Quality
    measured: Measurements
    truth: Tensor

    @classmethod
    def draw(cls, rng: np.random.Generator, sources: Sequence[BatchSource]) -> "_Batch":
        source = choose_source(rng, sources)
        sampling = source.sampler(rng)
        quality: Quality = "fast" if rng.random() < 0.3 else "best"
        return cls(sampling, quality, *source.examples(rng, sampling, 12))

    def with_tiles(self, source: Tiles, rng: np.random.Generator) -> "_Batch":
        """The same noise and light, real or simulated, on other specimens."""
        forward, measured = self.sampling.forward, self.measured
        tiles = source(rng, len(self.truth), forward.image_shape, forward.device)
        truth = tiles * self.truth.mean((1, 2), keepdim=True)
        change = truth - self.truth
        light = None if measured.light is None else measured.light + forward.light(change)
        measured = replace(measured, values=measured.values + forward.measure(change), light=light)
        return replace(self, measured=measured, truth=truth)

    def psnr_db(self, images: Tensor) -> Array:
        """(batch,), at a peak of 1."""
        return psnr_db_from_error(frame_errors(images, self.truth).cpu().numpy())


def _classical_solver(sampling: Sampling) -> ClassicalSolver:
    return ClassicalSolver(bare_setup(sampling), sampling.forward.device)


@dataclass(frozen=True)
class _Pixels:
    """Pixels' features, and their errors in units of the mean, to fit intervals to."""

    features: list[Tensor] = field(default_factory=list)
    errors: list[Tensor] = field(default_factory=list)

    def add(
        self, rng: np.random.Generator, features: Tensor, images: Tensor, truth: Tensor
    ) -> None:
        """Neighbouring pixels have much the same errors, so a few of each frame will do."""
        chosen = torch.from_numpy(rng.integers(truth[0].numel(), size=96))
        self.features.append(features.flatten(1, 2)[:, chosen].flatten(0, 1))
        self.errors.append(((images - truth) / frame_means(images)).flatten(1)[:, chosen].flatten())

    def fit(self, head: Regression, steps: int) -> None:
        """Logarithms make dark and bright pixels count alike."""
        sizes = torch.cat(self.errors).abs().clamp(1e-3, 1e3).log()[:, None]
        _fit_quantile(head, torch.cat(self.features), sizes, COVERAGE, steps, batch=2048)


def _fit_classifier(
    head: Regression, familiar: Tensor, unfamiliar: Tensor, no_benefit: Tensor, steps: int
) -> None:
    labels = torch.stack([torch.ones_like(no_benefit), no_benefit], 1).float()
    labels = functional.pad(labels, (0, 0, len(familiar), 0))
    features, loss = torch.cat([familiar, unfamiliar]), functional.binary_cross_entropy_with_logits
    _RegressionTask(head, features, labels, loss, 256, FEATURE_JITTER).train(steps)


def _fit_quantile(
    head: Regression, features: Tensor, values: Tensor, q: float, steps: int, batch: int = 256
) -> None:
    """Train ``head`` to give the level below which the fraction ``q`` of the ``values`` lie."""

    def pinball(predicted: Tensor, wanted: Tensor) -> Tensor:
        excess = wanted - predicted
        return torch.maximum(q * excess, (q - 1) * excess).mean()

    _RegressionTask(head, features, values, pinball, batch).train(steps)
    head.last.bias.add_((values - head(features)).quantile(q, dim=0))


@dataclass(frozen=True)
class _RegressionTask:
    network: Regression
    features: Tensor
    targets: Tensor
    error: Callable[[Tensor, Tensor], Tensor]
    batch: int
    jitter: float = 0.0

    @torch.enable_grad()
    def train(self, steps: int) -> None:
        spreads = self.features.std(0)
        self.network.centres.copy_(self.features.mean(0))
        # A feature that never varied in calibration tells nothing.
        self.network.spreads.copy_(torch.where(spreads > 1e-4, spreads, 1e9))
        fit(self, Budget(steps=steps), LearningRates(1e-2, None), mixed=False)

    def loss(self, rng: np.random.Generator) -> Tensor:
        rows = to_device(rng.integers(len(self.features), size=self.batch), self.features.device)
        features = self.features[rows]
        if self.jitter:
            features = features + self.jitter * self.network.spreads * torch.randn_like(features)
        return self.error(self.network(features), self.targets[rows])

    def validate(self) -> float:
        return -self.error(self.network(self.features), self.targets).item()
