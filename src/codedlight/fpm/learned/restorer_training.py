"""Training the restorer on the estimates that it meets when it alternates with the physics.

    loss = (1 − p) log RMS(|z| − |o|) + p log RMS(z − o) + α mean(|z − o| / σ + log σ) + β BCE

z is the network's proposal and σ its expected error, o the true specimen (y, x), and p is
``PHASE_WEIGHT``. The third term is a Laplace likelihood, which trains σ alone. The last is the
binary cross-entropy of telling out-of-distribution specimens. The recipe is our own.

No gradient passes through the physics. Every few steps a new sample is solved with the network as
it is, and each iteration's inputs join a replay buffer from which batches are cropped. So the
network learns to mend its own mistakes, at the price of training a plain denoiser.

A design's sizes are learned alongside. No gradient reaches them either, so a scene is solved under
two designs, whose sizes are moved at random and in opposite ways. The difference of the two losses
is the slope along that move: Salimans et al., arXiv:1703.03864 (2017).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from codedlight.fpm.learned.datasets import CROP_PX, Dataset, Sample, ValidationSet
from codedlight.fpm.learned.normalisation import absolute_errors, aligned, image_of
from codedlight.fpm.learned.restorer import (
    LEAST_CONTRAST,
    RING_STEP,
    Inputs,
    Restorer,
    amplitude_directions,
    iterations,
    last_iteration,
)
from codedlight.fpm.learned.solver import restored
from codedlight.fpm.physics.patterns import USUAL_SHAPE, RingShape
from codedlight.fpm.physics.sampling import upsampling
from codedlight.fpm.solvers import ptychography
from codedlight.fpm.solvers.rendering import render, render_half_widths, sampled
from codedlight.learning.devices import full_precision
from codedlight.learning.optimiser import LearningRates
from codedlight.learning.replay import Example, ReplayBuffer

RATES = LearningRates(adam=1.5e-3, muon=1e-2)
"""For a network that starts from random weights."""
FINE_TUNING_RATES = LearningRates(adam=4e-4, muon=3e-3)
"""For going on from a trained network."""
STEPS_A_SAMPLE = 12
"""So many steps share the cost of solving one new sample."""
NOVEL_SHARE = 0.12
"""The share of samples that are out of distribution."""
PHASE_WEIGHT = 0.4
"""The share of the loss that is the complex field's. The rest is the amplitude's alone."""
LEAST_ERROR = 0.03
"""Errors below this share of the contrast are not worth more effort."""
COVERAGE = 0.9
"""The share of pixels that an interval should hold."""
ERROR_WEIGHT, NOVELTY_WEIGHT = 0.15, 0.1
"""α and β, which are small so that the side tasks do not crowd out the image."""
DESIGN_SHARE, DESIGN_SIGMA = 0.3, 0.3
"""So many scenes try two designs, with so much change in the logarithm of each size."""


@dataclass(frozen=True)
class RestorerDatasets:
    training: Dataset
    out_of_distribution: Dataset
    """Other kinds of specimen, which the network learns to tell from its own."""
    validation: Dataset
    calibration: Dataset
    """Held out too, for ``calibrate_intervals``."""
    designed: Callable[[RingShape], Dataset] | None = None
    """Samples under patterns of any shape. With them, a network that has ``rings`` learns those."""


def random_crop(rng: Generator, shape: Sequence[int], side: int) -> Callable[[Tensor], Tensor]:
    """Cuts one random square, turned or flipped at random, from the last axes of any image."""
    top, left = (int(rng.integers(whole - side + 1)) for whole in shape)
    flips, swap = [axis for axis in (-2, -1) if rng.random() < 0.5], rng.random() < 0.5

    def cut(image: Tensor) -> Tensor:
        part = image[..., top : top + side, left : left + side].flip(flips)
        return part.mT if swap else part

    return cut


def _image_loss(found: Tensor, truths: Tensor, contrasts: Tensor) -> Tensor:
    """The first two terms of the loss, for specimens (..., y, x)."""
    along = ((found.real**2 + found.imag**2 + 1e-6).sqrt() - truths.abs()).square()
    whole = torch.view_as_real(found - truths).square().sum(-1)
    least = (LEAST_ERROR * contrasts) ** 2
    amplitude, field = ((part.mean((-2, -1)) + least).log().mean() / 2 for part in (along, whole))
    return (1 - PHASE_WEIGHT) * amplitude + PHASE_WEIGHT * field


def _examples(data: RestorerDatasets, network: Restorer, rng: Generator) -> list[Example]:
    """Those of ``_solved`` for a new scene, each with the loss's slopes by the design's sizes."""
    slopes = np.zeros(len(USUAL_SHAPE), np.float32)
    if data.designed and network.rings is not None and rng.random() < DESIGN_SHARE:
        changes, seed = rng.normal(0, DESIGN_SIGMA, len(slopes)), rng.integers(2**62)
        (more, higher), (examples, lower) = (
            _solved(network, data.designed(network.ring_shape(own))(np.random.default_rng(seed)))
            for own in (changes, -changes)
        )
        # A fit that runs astray under one design would outweigh hundreds of others.
        slopes += np.clip(higher - lower, -0.3, 0.3) * changes / (2 * DESIGN_SIGMA**2)
        examples += more
    elif rng.random() < NOVEL_SHARE:
        examples = _solved(network, data.out_of_distribution(rng), is_novel=True)[0]
    else:
        examples = _solved(network, data.training(rng))[0]
    return [(*example, torch.from_numpy(slopes)) for example in examples]


def _solved(
    network: Restorer, sample: Sample, is_novel: bool = False
) -> tuple[list[Example], float]:
    """Each iteration's input images, specimen with its truth, and scalars. Then the last's loss.

    The scalars are those of the inputs, then the contrast, then 1 if it is out of distribution.
    """
    (tile, spectrum), label = sample, torch.tensor([float(is_novel)])
    examples: list[Example] = []
    for iteration in iterations(network, tile, "best"):
        inputs, carrier = iteration[:2]
        part = tile.grid.unpadded_on(carrier.shape)
        truth = aligned(image_of(spectrum, carrier.shape) / carrier, inputs.specimen, part)
        pair = torch.stack([inputs.specimen[part], truth[part]])
        scalars = torch.cat([inputs.scalars, inputs.contrast[None], label])
        examples.append((inputs.images[:, *part].half(), pair, scalars))
    found = iteration.prediction.specimen[part]
    return examples, float(_image_loss(found, truth[part], truth[part].std() + LEAST_CONTRAST))


class RestorerTask:
    """A ``learning.loop.Task``. Its buffer is not saved, so a resumed run is not exact."""

    def __init__(self, network: Restorer, data: RestorerDatasets, validation_count: int) -> None:
        self.network = network
        self._buffer = ReplayBuffer(network, partial(_examples, data), STEPS_A_SAMPLE)
        self._validation = ValidationSet(data.validation, validation_count)

    def loss(self, rng: Generator) -> Tensor:
        examples = self._buffer.draw(rng)
        side = min(CROP_PX, *(n for images, *_ in examples for n in images.shape[1:])) // 2 * 2
        rows = []
        for images, pair, *numbers in examples:
            cut = random_crop(rng, pair.shape[1:], side)
            rows.append((cut(images), cut(pair), *numbers))
        with full_precision(self.network.interval_scales.device):  # Autocast refuses float16.
            images, pairs, scalars, slopes = map(torch.stack, zip(*rows, strict=True))
        inputs = Inputs(images.float(), scalars[:, :-2], pairs[:, 0], scalars[:, -2])
        truths, labels = pairs[:, 1], scalars[:, -1]
        prediction = self.network(inputs)

        found = prediction.specimen
        residuals = (found.detach() - truths) * amplitude_directions(found.detach()).conj()
        sizes = torch.stack([residuals.real, residuals.imag], 1).abs()
        logits = prediction.novelty_logits.mean((1, 2))
        loss: Tensor = (
            _image_loss(found, truths, inputs.contrast)
            + ERROR_WEIGHT * (sizes / prediction.errors + prediction.errors.log()).mean()
            + NOVELTY_WEIGHT * binary_cross_entropy_with_logits(logits, labels)
        )
        rings = self.network.rings
        return loss if rings is None else loss + RING_STEP * (slopes.mean(0) * rings).sum()

    def validate(self) -> float:
        network = self.network
        return self._validation.score(lambda tile: last_iteration(network, tile, "best").estimate)


@torch.no_grad()
def calibrate_intervals(network: Restorer, dataset: Dataset, count: int) -> None:
    """Scale the network's errors so that they hold 90% of the pixels of held-out samples.

    The phase follows the median sample, or a few thick specimens would widen it for every other.
    """
    network.interval_scales.fill_(1)
    ratios = []
    for number in range(count):
        tile, spectrum = dataset(np.random.default_rng([1, number]))
        fit = restored(network, tile, ptychography.put_to_test(tile)[0], "best")
        assert fit.half_widths is not None
        zoom = upsampling(tile.grid.setup)
        found = torch.from_numpy(render(tile, fit.estimate, zoom))
        truth = sampled(tile.grid, spectrum, (found.shape[0], found.shape[1]))
        widths = torch.from_numpy(render_half_widths(tile, fit.half_widths, zoom))
        shares = absolute_errors(found, truth) / torch.stack([widths.real, widths.imag])
        ratios.append(shares[:, 2::5, 2::5].flatten(1))
    amplitude = torch.cat([sample[0] for sample in ratios]).quantile(COVERAGE)
    phase = torch.stack([sample[1].quantile(COVERAGE) for sample in ratios]).quantile(0.5)
    network.interval_scales.copy_(torch.stack([amplitude, phase]))
