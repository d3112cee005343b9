"""Training on an instrument's raw readings, with no true images.

    loss = log mean over left-out patterns of (y − A network(kept readings))² / σ²

A left-out reading's noise is independent of those that were kept, so the network can only lower
this by knowing the specimen better. Patterns are turned and flipped at random, which is the same
as turning the specimen. That, and the network being the same at every place, teaches it about
detail that these patterns never measure. The score is the left-out readings' power over that of
their error, in dB, on frames that are held out.

Splitting the readings: Yaman et al., Magn. Reson. Med. 84, 3172 (2020), doi:10.1002/mrm.28378.
Learning past the patterns from symmetry: Chen, Tachella and Davies, ICCV 2021, arXiv:2103.14756.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from codedlight.learning.devices import full_precision, to_device
from codedlight.learning.optimiser import LearningRates
from codedlight.singlepixel.learned.batches import BatchSource, PatternSampler, RecordedExamples
from codedlight.singlepixel.learned.datasets import TrainingData
from codedlight.singlepixel.learned.decoder import Decoder, Sampling
from codedlight.singlepixel.learned.models import SinglePixelModel
from codedlight.singlepixel.learned.posterior import grid_shape
from codedlight.singlepixel.learned.task import CPU_BATCH, FAST_WEIGHT
from codedlight.singlepixel.learned.tiles import RandomCrops
from codedlight.singlepixel.learned.weighing import noise_scales, spare_patterns
from codedlight.singlepixel.physics.detector import Measurements
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import SinglePixelSetup

RATES = LearningRates(2e-4, 1e-3)
"""Low, as a frame's readings say far less than its true image would."""
LEFT_OUT_SHARE = 0.2
"""Of the patterns. From 0.15 to 0.3 the gain is the same."""
SPLITS, VALIDATION_SPLITS = 64, 4
"""So many ways to split a set of patterns take turns. Validation always has the first few."""
PREPARED_VALUES = 2**25
"""Patterns times cells in all the splits that are kept at hand, which bounds their memory."""
MOST_IMAGES = 256
"""So many frames are enough to validate on, and to learn what the specimen looks like."""


@dataclass(frozen=True, eq=False)
class Frames:
    """Measurements (frames, count) with their variances, and the instrument that read them."""

    setup: SinglePixelSetup
    measured: Measurements

    def __len__(self) -> int:
        return len(self.measured.values)

    def thinned(self, step: int) -> "Frames":
        return Frames(self.setup, self.measured[::step])


def _few(parts: Sequence[Frames]) -> list[Frames]:
    step = -(-sum(map(len, parts)) // MOST_IMAGES)
    return [part.thinned(step) for part in parts]


class _Split(NamedTuple):
    kept: Tensor
    left_out: Tensor
    decoder: Decoder
    unseen: ForwardModel


class AdaptationTask:
    """The ``Task`` of the training loop."""

    def __init__(
        self, model: SinglePixelModel, training: Sequence[Frames], held_out: Sequence[Frames]
    ) -> None:
        self.network, self._prior, self._device = model.network, model.prior, model.bits.device
        self._training, self._held_out = training, _few(held_out)
        setups = {id(part.setup): part.setup for part in (*training, *held_out)}
        self._samplers = {key: PatternSampler(own, self._device) for key, own in setups.items()}
        values = max(
            own.pattern_count * math.prod(grid_shape(own.image.shape)) for own in setups.values()
        )
        at_hand = max(1, PREPARED_VALUES // values)
        # Preparing a split of very many patterns takes longer than a step, so they get fewer.
        self._splits = int(np.clip(at_hand, 2 * VALIDATION_SPLITS, SPLITS))
        self._whole = lru_cache(at_hand)(self._new_whole)
        self._split = lru_cache(max(at_hand, self._splits))(self._new_split)

    def _new_whole(self, key: int) -> Decoder:
        return Decoder(self.network, self._prior, self._samplers[key].whole)

    def _new_split(self, key: int, number: int) -> _Split:
        sampler, signals = self._samplers[key], self._whole(key).signals
        assert signals is not None
        spare = spare_patterns(signals).cpu().numpy()
        count = max(1, round(LEFT_OUT_SHARE * sampler.count))
        left_out = np.random.default_rng(number).choice(spare, count, replace=False)
        kept = np.setdiff1d(np.arange(sampler.count), left_out)
        # Validation sees the specimen as it lay.
        symmetry = number % 8 if number >= VALIDATION_SPLITS else 0
        seen, unseen = (sampler.turned(part, symmetry) for part in (kept, left_out))
        decoder = Decoder(self.network, self._prior, seen)
        return _Split(seen.indices, unseen.indices, decoder, unseen.forward)

    def _errors(self, part: Frames, frames: Tensor, number: int) -> Tensor:
        """(3, frames): the mean squared error of no image, of ``fast`` and of ``best``."""
        measured = part.measured[frames].map(lambda each: to_device(each, self._device))
        assert measured.variances is not None
        with full_precision(self._device):
            kept, left_out, decoder, unseen = self._split(id(part.setup), number)
        images = decoder.network_images(measured[:, kept], ("fast", "best"))
        with full_precision(self._device):
            wanted = measured.values[:, left_out]
            scales = noise_scales(measured, measured.variances)[:, left_out]
            errors = torch.stack([wanted, *(wanted - unseen.measure(each) for each in images)])
            powers: Tensor = (errors * scales).square().mean(2) + 1e-3
        return powers

    def loss(self, rng: Generator) -> Tensor:
        sizes = np.array([len(part) for part in self._training])
        part = self._training[rng.choice(len(sizes), p=sizes / sizes.sum())]
        frames = torch.from_numpy(rng.permutation(len(part))[:CPU_BATCH])
        errors = self._errors(part, frames, int(rng.integers(self._splits))).log().mean(1)
        return errors[2] + FAST_WEIGHT * errors[1]

    def validate(self) -> float:
        errors = [
            self._errors(part, frames, number)
            for part in self._held_out
            for frames in torch.arange(len(part)).split(CPU_BATCH)
            for number in range(VALIDATION_SPLITS)
        ]
        whole, _, best = torch.cat(errors, 1)
        return float(10 * (whole / best).log10().mean())

    @torch.no_grad()
    def as_if_true(self) -> TrainingData:
        """The frames with the network's own images of them, which show what is familiar."""

        def source(part: Frames) -> tuple[BatchSource, Tensor]:
            key = id(part.setup)
            measured = part.measured.map(lambda each: to_device(each, self._device))
            batches = torch.arange(len(part)).split(CPU_BATCH)
            images = torch.cat([self._whole(key)(measured[at], "best").images for at in batches])
            whole: Sampling = self._samplers[key].whole
            examples = RecordedExamples(part.measured, images.cpu())
            return BatchSource(lambda _: whole, examples, len(part)), images.cpu()

        training, images = zip(*map(source, _few(self._training)), strict=True)
        held_out = [source(part)[0] for part in self._held_out]
        crops = RandomCrops([image.numpy() for stack in images for image in stack])
        return TrainingData(training, held_out, [], also_familiar=crops)
