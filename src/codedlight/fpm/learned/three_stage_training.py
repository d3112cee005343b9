"""Training the paper's three stages in its order: the simple set, the complex set, then fusion.

    loss = mean |A − A*| + mean min(A*, 1) |φ − φ*|

A and φ are a network's amplitude and phase (y, x), and starred ones the truth's. The paper's loss
is the mean absolute error. The weight on the phase is ours: opaque parts have none to speak of.

References
----------
Sun, Yang, Zhang and Hao, Adv. Photonics Nexus 3, 056003 (2024), doi:10.1117/1.APN.3.5.056003.
"""

from collections.abc import Callable, Iterator
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from codedlight.fpm.learned.datasets import CROP_PX, Dataset, Sample, ValidationSet, training_grid
from codedlight.fpm.learned.models import fingerprint
from codedlight.fpm.learned.three_stage import EndToEnd, Pipeline, ThreeStages, frames_of, polar
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers.tile import Tile
from codedlight.learning.optimiser import LearningRates
from codedlight.learning.replay import Example, ReplayBuffer

RATES = LearningRates(adam=2e-3, muon=1e-2)
"""The same for all three networks, since each starts from random weights."""
NORMALISING_SAMPLES = 8
"""So many samples give each frame's mean and deviation, which scale the network's input."""
STEPS_A_SAMPLE = 4
"""So many steps share the cost of simulating one new sample."""


class PairTask:
    """A ``learning.loop.Task`` on a replay buffer of (input, amplitude and phase) pairs."""

    def __init__(
        self, network: nn.Module, buffer: ReplayBuffer[EndToEnd], score: Callable[[], float]
    ) -> None:
        self.network, self._buffer, self._score = network, buffer, score

    def loss(self, rng: Generator) -> Tensor:
        pairs = self._buffer.draw(rng)
        zoom = pairs[0][1].shape[-1] // pairs[0][0].shape[-1]
        side = min(CROP_PX // zoom, *(n for inputs, _ in pairs for n in inputs.shape[1:]))
        rows = []
        for pair in pairs:  # Not turned: each frame has its own direction of light.
            y, x = (int(rng.integers(whole - side + 1)) for whole in pair[0].shape[1:])
            rows.append([
                image[:, y * step : (y + side) * step, x * step : (x + side) * step]
                for image, step in zip(pair, (1, zoom), strict=True)
            ])  # fmt: skip
        inputs, truths = map(torch.stack, zip(*rows, strict=True))
        errors: Tensor = (self.network(inputs) - truths).abs()
        return errors[:, 0].mean() + (errors[:, 1] * truths[:, 0].clamp(max=1)).mean()

    def validate(self) -> float:
        return self._score()


class TrainingStage(NamedTuple):
    """A task, and its share of the training time."""

    name: str
    share: float
    task: PairTask


def untrained(setup: FpmSetup, width: int, dataset: Dataset) -> ThreeStages:
    """A model for ``setup``'s instrument, with its inputs scaled to ``dataset``."""
    grid = training_grid(setup)
    zoom = ceil(grid.spectrum_shape(grid.stated.na)[0] / grid.shape[0])
    marks = fingerprint(grid.setup)
    model = ThreeStages(setup.frame_count, zoom, [width, 2 * width, 4 * width], len(marks))
    model.instrument.copy_(torch.from_numpy(marks))
    tiles = (dataset(np.random.default_rng(number)).tile for number in range(NORMALISING_SAMPLES))
    frames = torch.cat([frames_of(tile).flatten(1) for tile in tiles], dim=1)
    model.simple.typical[..., 0, 0] = torch.stack([frames.mean(dim=1), frames.std(dim=1) + 1e-3])
    return model


def training_stages(
    model: ThreeStages, simple_set: Dataset, complex_set: Dataset, validation: ValidationSet
) -> Iterator[TrainingStage]:
    """The simple set, the complex set, then fusion. Train each before asking for the next.

    Fusion learns from the simple-set network, so that it does not come to rely on a good one.
    """

    def truth(sample: Sample) -> Tensor:
        images = polar(sample.tile, sample.truth, model.simple.zoom)[0]
        return images[:, *sample.tile.grid.unpadded_on(images.shape)].clone()

    def end_to_end(network: EndToEnd, dataset: Dataset) -> PairTask:
        def pair(_: EndToEnd, rng: Generator) -> list[Example]:
            sample = dataset(rng)
            return [(frames_of(sample.tile)[:, *sample.tile.grid.unpadded], truth(sample))]

        return PairTask(
            network,
            ReplayBuffer(network, pair, STEPS_A_SAMPLE),
            lambda: validation.score(lambda tile: Pipeline(tile, network).learned_estimate),
        )

    def fusion_pair(simple: EndToEnd, rng: Generator) -> list[Example]:
        sample = simple_set(rng)
        pipeline = Pipeline(sample.tile, simple)
        both = torch.cat([pipeline.learned, pipeline.physical[0]])
        return [(both[:, *sample.tile.grid.unpadded_on(both.shape)].clone(), truth(sample))]

    yield TrainingStage("simple", 0.3, end_to_end(model.simple, simple_set))
    model.complex.load_state_dict(model.simple.state_dict())
    yield TrainingStage("complex", 0.3, end_to_end(model.complex, complex_set))
    known = {id(tile): Pipeline(tile, model.complex) for tile, _ in validation.samples}

    def fused(tile: Tile) -> Estimate:
        pipeline = known[id(tile)]
        return pipeline.fused(model.fusion, pipeline.learned, pipeline.physical[0])

    buffer = ReplayBuffer(model.simple, fusion_pair, STEPS_A_SAMPLE)
    task = PairTask(model.fusion, buffer, lambda: validation.score(fused))
    yield TrainingStage("fusion", 0.4, task)
