"""Training batches: which patterns are shown, and what is read through them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeAlias

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.learning.devices import to_device
from codedlight.singlepixel.learned.decoder import Sampling
from codedlight.singlepixel.learned.tiles import Tiles
from codedlight.singlepixel.physics.detector import (
    Measurements,
    detect,
    linearise,
    scale_to_photons,
)
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.physics.matrices import DenseMatrix
from codedlight.singlepixel.setup import SinglePixelSetup

Sampler: TypeAlias = Callable[[Generator], Sampling]
"""Picks the patterns for a batch. Giving the same object again saves preparing them again."""
Examples: TypeAlias = Callable[[Generator, Sampling, int], tuple[Measurements, Tensor]]
"""Gives so many frames with known variances, and their true images in the readings' units."""

PHOTON_RANGE = (10.0, 1e6)
"""In a pair. Some frames get any light in this range, so that a network serves all of it."""


@dataclass(frozen=True)
class BatchSource:
    """One part of a training distribution, which is drawn in proportion to its ``weight``."""

    sampler: Sampler
    examples: Examples
    weight: float = 1.0


def choose_source(rng: Generator, sources: Sequence[BatchSource]) -> BatchSource:
    """One of ``sources``, by their weights."""
    weights = np.array([source.weight for source in sources])
    return sources[int(rng.choice(len(weights), p=weights / weights.sum()))]


def light_levels(rng: Generator, count: int, photons: float, nominal_fraction: float) -> Array:
    """Photons a pair for ``count`` frames: ``photons`` for that fraction, and else log-uniform."""
    other = PHOTON_RANGE[0] * (PHOTON_RANGE[1] / PHOTON_RANGE[0]) ** rng.random(count)
    return np.where(rng.random(count) < nominal_fraction, photons, other)


@dataclass(frozen=True)
class SimulatedExamples:
    """``Examples`` with shot noise, from tiles under the ``light_levels``."""

    tiles: Tiles
    photons: float
    nominal_fraction: float = 0.7

    def __call__(
        self, rng: Generator, sampling: Sampling, count: int
    ) -> tuple[Measurements, Tensor]:
        forward = sampling.forward
        photons = light_levels(rng, count, self.photons, self.nominal_fraction)
        tiles = self.tiles(rng, count, forward.image_shape, forward.device)
        truth = scale_to_photons(forward, tiles, to_device(photons, forward.device))
        exposures = forward.exposures(truth)
        measured = linearise(detect(exposures, sampling.readings), sampling.readings)
        if measured.variances is None:
            measured = replace(measured, variances=exposures.sum(-1))
        return measured, truth


@dataclass(frozen=True)
class RecordedExamples:
    """``Examples`` from an instrument: frames (frames, count) and their truth (frames, y, x)."""

    measured: Measurements
    truth: Tensor

    def __call__(
        self, rng: Generator, sampling: Sampling, count: int
    ) -> tuple[Measurements, Tensor]:
        frames = torch.from_numpy(rng.permutation(len(self.truth))[:count])
        measured = self.measured[frames[:, None], sampling.indices.cpu()]
        on_device = partial(to_device, device=sampling.forward.device)
        return measured.map(on_device), on_device(self.truth[frames])


def geometric_counts(first: int, last: int) -> list[int]:
    """Counts from ``first`` to ``last``, a quarter apart. A network serves those between too."""
    first = min(first, last)
    steps = 1 + round(np.log(last / first) / np.log(1.25))
    return sorted({round(count) for count in np.geomspace(first, last, steps)} | {last})


def bare_setup(sampling: Sampling) -> SinglePixelSetup:
    """An instrument with these patterns and optics, whose readings need no correction."""
    forward, table = sampling.forward, sampling.readings
    return SinglePixelSetup(
        image={"shape": forward.image_shape},
        patterns={"array": forward.patterns().cpu().numpy()},
        readings={"mode": table.mode, "unit": table.unit},
        optics=forward.optics,
    )


class PatternSampler:
    """Ways to pick among the patterns of ``setup``. Each prefix passes once through ``prepare``."""

    def __init__(
        self,
        setup: SinglePixelSetup,
        device: torch.device,
        prepare: Callable[[Sampling], Sampling] = lambda sampling: sampling,
    ) -> None:
        self.count, self._setup, self._device = setup.pattern_count, setup, device
        self._patterns = ForwardModel.from_setup(setup, device).patterns()
        self._prefix = cache(lambda n: prepare(self._sampling(torch.arange(n), self._patterns[:n])))

    def prefixes(self, counts: Sequence[int]) -> Sampler:
        """The first patterns, as many as one of ``counts``."""
        return lambda rng: self._prefix(int(rng.choice(counts)))

    @property
    def whole(self) -> Sampling:
        return self._prefix(self.count)

    def turned(self, chosen: Array, symmetry: int) -> Sampling:
        """The ``chosen`` patterns, in one of 8 flips and transpositions that keep their shape."""
        indices = to_device(chosen, self._device)
        patterns = self._patterns[indices].flip([axis for axis in (1, 2) if symmetry & axis])
        if symmetry & 4 and patterns.shape[1] == patterns.shape[2]:
            patterns = patterns.mT.contiguous()
        return self._sampling(indices, patterns)

    def subsets(self, rng: Generator) -> Sampling:
        """The paper's augmentation: any number of patterns, chosen at random."""
        chosen = rng.permutation(self.count)[: rng.integers(self.count) + 1]
        indices = to_device(chosen, self._device)
        return self._sampling(indices, self._patterns[indices])

    def _sampling(self, indices: Tensor, patterns: Tensor) -> Sampling:
        zoom, readings = self._setup.zoom, self._setup.readings
        if self._setup.optics.is_ideal:
            forward = ForwardModel(DenseMatrix(patterns), zoom, mode=readings.mode)
        else:
            chosen = self._setup.replace(patterns={"array": patterns.cpu().numpy()})
            forward = ForwardModel.from_setup(chosen, self._device)
        return Sampling(forward, readings, indices.to(self._device))
