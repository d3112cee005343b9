"""The training, calibration and validation data: simulated from images, or measured in pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from codedlight.learning.datasets import split_fields
from codedlight.singlepixel.learned.augmentation import with_haze, with_small_objects
from codedlight.singlepixel.learned.batches import (
    BatchSource,
    Examples,
    PatternSampler,
    RecordedExamples,
    SimulatedExamples,
    geometric_counts,
)
from codedlight.singlepixel.learned.decoder import MeanEstimator
from codedlight.singlepixel.learned.instruments import FaultyExamples, other_instruments
from codedlight.singlepixel.learned.models import SinglePixelModel
from codedlight.singlepixel.learned.tiles import Tiles, TileSplit
from codedlight.singlepixel.physics.detector import Measurements
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import SinglePixelSetup


@dataclass(frozen=True)
class TrainingData:
    """Only ``training`` draws on the fields of view that the network learns from."""

    training: Sequence[BatchSource]
    calibration: Sequence[BatchSource]
    """The same distribution on held-out fields, for fitting the uncertainty."""
    validation: Sequence[BatchSource]
    """Those fields at the counts and light that matter most. Each source is scored apart."""
    also_familiar: Tiles | None = None
    """The same kind of specimen as other instruments would show it, to count as in-distribution."""
    elsewhere: Sequence[BatchSource] = ()
    """Other laboratories' fields. The intervals allow for them, but the alarm may go off."""


def varied_examples(tiles: Tiles, photons: float, nominal_fraction: float = 0.7) -> Examples:
    """Some have small objects, haze, another light level or an instrument's faults."""
    varied = with_haze(with_small_objects(tiles))
    return FaultyExamples(SimulatedExamples(varied, photons, nominal_fraction))


def simulated_data(
    model: SinglePixelModel,
    setup: SinglePixelSetup,
    tiles: TileSplit,
    counts: Sequence[int] = (),
    other_instruments_fraction: float = 0.2,
) -> TrainingData:
    """Simulated readings of ``tiles``. ``counts`` are the numbers of patterns that matter most."""
    device, photons = model.fingerprints.device, model.photons
    own, others = PatternSampler(setup, device), other_instruments(device)

    def sources(part: Tiles) -> list[BatchSource]:
        if model.architecture != "unrolled":
            return _own_sources(model, own, SimulatedExamples(part, photons, 1), counts)
        examples = varied_examples(part, photons)
        odds = other_instruments_fraction / (1 - other_instruments_fraction)
        return [*_own_sources(model, own, examples, counts), BatchSource(others, examples, odds)]

    held_out = SimulatedExamples(tiles.validation, photons, nominal_fraction=1)
    validation = [BatchSource(own.prefixes([count]), held_out) for count in counts or [own.count]]
    return TrainingData(sources(tiles.training), sources(tiles.validation), validation)


def recorded_data(
    model: SinglePixelModel,
    setup: SinglePixelSetup,
    measured: Measurements,
    truth: Tensor,
    fields: Sequence[Sequence[int]],
) -> TrainingData:
    """Frames (frames, count) and their truth, after ``model.response`` is fitted to them.

    ``fields`` lists the frames of each field of view.
    """
    assert model.response is not None
    device = model.fingerprints.device
    forward, response = ForwardModel.from_setup(setup), model.response.cpu()
    truth = response.fit(forward, measured, truth)
    measured = response.correct(measured, torch.arange(forward.count))
    means = MeanEstimator(forward, model.prior)(measured)
    response.fit_noise(measured.values - forward.measure(truth), means)
    measured = response.with_noise(measured, means)
    response.to(device)
    parts = ([frame for field in part for frame in field] for part in split_fields(fields))
    training, held_out = (RecordedExamples(measured[frames], truth[frames]) for frames in parts)
    own = PatternSampler(setup, device)
    return TrainingData(
        _own_sources(model, own, training),
        _own_sources(model, own, held_out),
        [BatchSource(own.prefixes([own.count]), held_out)],
    )


def _own_sources(
    model: SinglePixelModel, own: PatternSampler, examples: Examples, counts: Sequence[int] = ()
) -> list[BatchSource]:
    """Batches under the instrument's own patterns. Their weights add to 1."""
    if model.architecture == "dccm":
        return [BatchSource(own.subsets, examples)]
    if model.architecture == "u-net":
        return [BatchSource(own.prefixes([own.count]), examples)]
    usual, any_count = counts or [own.count], geometric_counts(4, own.count)
    return [
        BatchSource(own.prefixes(usual), examples, 0.7),
        BatchSource(own.prefixes(any_count), examples, 0.3),
    ]
