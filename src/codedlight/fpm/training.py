"""``train`` for an LED-array microscope."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from codedlight.core.errors import InputError
from codedlight.fpm.design import without_frames
from codedlight.fpm.learned import restorer_training, specimens, three_stage_training
from codedlight.fpm.learned.augmentation import augmented
from codedlight.fpm.learned.captures import capture_samplers
from codedlight.fpm.learned.datasets import (
    Dataset,
    ValidationSet,
    non_blank_windows,
    recorded_dataset,
    simulated_dataset,
)
from codedlight.fpm.learned.examples import image_samplers, recordings_of, truth_sampler
from codedlight.fpm.learned.models import fingerprint, from_model, to_model
from codedlight.fpm.learned.restorer import Restorer
from codedlight.fpm.physics.patterns import ring_patterns
from codedlight.fpm.setup import FpmSetup, Patterns
from codedlight.fpm.workload import check_training_tiles
from codedlight.learning.datasets import split_fields
from codedlight.learning.model import Model
from codedlight.learning.request import LATER_STAGES, TrainRequest, stage_checkpoint

GENERAL_MODEL = "tissue"
"""The shipped model that training goes on from, unless it is told otherwise."""
USUAL_COUNT = 10
"""The frames of the hybrid paper, for a setup that has no patterns."""
WIDTHS = {"restorer": 48, "three-stage": 16}
"""The architectures, each with the channels of a new network's first level."""
RECORDED_SHARE = 0.5
"""Recordings are few, so the other samples are simulated from their specimens."""
STEPS_A_VALIDATION_SAMPLE = 25
"""A short training is validated on fewer samples, so that validation does not outlast it."""


class _TrainingData(NamedTuple):
    """What the user gave, split into what is trained on and what is held out."""

    specimens: specimens.Sampler
    recorded: Dataset | None
    validation: Dataset
    calibration: Dataset
    description: str
    checksum: int


def train(setup: FpmSetup, request: TrainRequest) -> Model:
    """The model that ``request`` asks for."""
    architecture, width, start = request.starting_point(setup.kind, WIDTHS, GENERAL_MODEL)
    if start and architecture != "restorer":
        raise InputError("only a restorer can be trained on from another. Pass --start none.")
    check_training_tiles(setup)
    setup = _with_patterns(setup, request)
    data = _training_data(setup, request)
    job = (architecture, width, data.checksum, request.photons, fingerprint(setup).sum())
    steps = request.budget.steps or np.inf
    validation_count = int(np.clip(steps / STEPS_A_VALIDATION_SAMPLE, 1, 8))

    def dataset(sampler: specimens.Sampler, recorded: Dataset | None = None) -> Dataset:
        simulated = simulated_dataset([setup], sampler, request.photons)
        if recorded is None:
            return simulated
        return lambda rng: (recorded if rng.random() < RECORDED_SHARE else simulated)(rng)

    if architecture == "three-stage":
        simple_set = dataset(augmented(data.specimens, "simple"))
        complex_set = dataset(augmented(data.specimens, "complex"), data.recorded)
        model = three_stage_training.untrained(setup, width, complex_set).to(request.device)
        validation = ValidationSet(data.validation, validation_count)
        stages = three_stage_training.training_stages(model, simple_set, complex_set, validation)
        record = _fit_stages(stages, request, job)
        limits = "For this instrument and these patterns only, and for specimens like those."
        return to_model(model, request.card(data.description, limits, None, record))

    network = from_model(start) if start else Restorer([width, 4 * width // 3, 2 * width])
    assert isinstance(network, Restorer)
    others = dataset(specimens.mixture((1, specimens.chart), (1, specimens.texture)))
    own = dataset(specimens.with_gaps(specimens.with_dense_bodies(data.specimens)), data.recorded)
    datasets = restorer_training.RestorerDatasets(own, others, data.validation, data.calibration)
    task = restorer_training.RestorerTask(network.to(request.device), datasets, validation_count)
    rates = restorer_training.FINE_TUNING_RATES if start else restorer_training.RATES
    record = request.fit(task, rates, *job, start and start.card.name)
    restorer_training.calibrate_intervals(network, data.calibration, 3 * validation_count - 2)
    limits = "For specimens like those. It serves any instrument, and this one best."
    return to_model(network, request.card(data.description, limits, start, record))


def _with_patterns(setup: FpmSetup, request: TrainRequest) -> FpmSetup:
    """The instrument with its own patterns, or those of the pairs, or else designed ones."""
    candidates = [setup, *(each.setup for each in (*request.pairs, *request.captures))]
    shown = [each for each in candidates if isinstance(each, FpmSetup) and each.patterns]
    if not shown:
        patterns = Patterns(array=ring_patterns(setup, request.count or USUAL_COUNT))
        return without_frames(setup).replace(patterns=patterns)
    if request.count and request.count > shown[0].frame_count:
        raise InputError(
            f"count = {request.count}, but there are {shown[0].frame_count} patterns. Lower it."
        )
    chosen = shown[0].of_set(0).first(request.count)
    return without_frames(chosen).replace(patterns=chosen.patterns)


def _training_data(setup: FpmSetup, request: TrainRequest) -> _TrainingData:
    if not request.pairs:
        if request.images is not None:
            samplers, source = image_samplers(request.images), "the user's images"
        else:
            samplers = capture_samplers(
                setup, request.captures, str(request.device), request.progress
            )
            source = "smaller copies of the images of raw captures"
        training, held_out, checksum = samplers
        validation = simulated_dataset([setup], held_out, request.photons)
        large = simulated_dataset([setup], held_out, request.photons, for_intervals=True)
        description = f"Simulated frames of {source}."
        return _TrainingData(training, None, validation, large, description, checksum)
    recordings = recordings_of(setup, request.pairs, str(request.device), request.progress)
    non_blank = [windows for each in recordings if (windows := non_blank_windows([each]))]
    if sum(map(len, non_blank)) < 2:
        raise InputError(
            "the pairs are blank, or too small to hold any tile out for validation. "
            "Give captures that show the specimen over at least 128 × 128 pixels."
        )
    fields = non_blank if len(non_blank) > 1 else [[window] for window in non_blank[0]]
    kept, held = ([tile for field in part for tile in field] for part in split_fields(fields))
    checksum = zlib.crc32(b"".join(each.frames[0].tobytes() for each in recordings))
    description = f"{len(kept)} measured tiles with their truth, and simulations of them."
    recorded, validation = recorded_dataset(kept), recorded_dataset(held)
    return _TrainingData(
        truth_sampler(kept), recorded, validation, validation, description, checksum
    )


def _fit_stages(
    stages: Iterable[three_stage_training.TrainingStage],
    request: TrainRequest,
    job: Sequence[object],
) -> dict[str, Any]:
    """Each stage gets its share of the budget, and after the first a checkpoint of its own."""
    budget, first = request.budget, request.checkpoint
    records: list[dict[str, Any]] = []
    if first and not first.resume:
        for stage in LATER_STAGES:
            stage_checkpoint(first.path, stage).unlink(missing_ok=True)
    for name, share, task in stages:
        checkpoint = first
        if first and records:
            path = stage_checkpoint(first.path, name)
            checkpoint = replace(first, path=path, resume=first.resume and path.is_file())
        part = replace(
            budget,
            minutes=budget.minutes and budget.minutes * share,
            steps=budget.steps and max(1, round(budget.steps * share)),
        )
        own = replace(request, budget=part, checkpoint=checkpoint)
        records.append(own.fit(task, three_stage_training.RATES, *job, name))
    totals = {key: round(sum(r[key] for r in records), 2) for key in ("minutes", "steps")}
    return records[-1] | totals
