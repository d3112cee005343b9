"""``train`` for a single-pixel microscope."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from codedlight.core.capture import Capture
from codedlight.core.errors import InputError, blaming
from codedlight.core.limits import refuse_memory
from codedlight.core.settings import Images
from codedlight.learning.datasets import field_groups
from codedlight.learning.model import Model
from codedlight.learning.request import StartingPoint, TrainRequest
from codedlight.singlepixel.design import (
    USUAL_PHOTONS,
    ordered_patterns,
    stated_zoom,
    with_patterns,
)
from codedlight.singlepixel.diagnostics.evaluation import registered_truth
from codedlight.singlepixel.learned import adaptation
from codedlight.singlepixel.learned.calibration import calibrate
from codedlight.singlepixel.learned.captures import split_captures
from codedlight.singlepixel.learned.datasets import TrainingData, recorded_data, simulated_data
from codedlight.singlepixel.learned.models import (
    GENERAL_MODEL,
    MOST_WIDTH,
    SinglePixelModel,
    fingerprints,
)
from codedlight.singlepixel.learned.paper import DccmNet
from codedlight.singlepixel.learned.prior import Prior
from codedlight.singlepixel.learned.solver import check_size
from codedlight.singlepixel.learned.task import LEARNING_RATES, ReconstructionTask
from codedlight.singlepixel.learned.tiles import PRIOR_TILES, prior_of, split_images
from codedlight.singlepixel.physics.detector import Measurements, linearise
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import SinglePixelSetup
from codedlight.singlepixel.workload import check_design

USUAL_COUNT = 256
"""Patterns to design where the setup has none: 1.6% of 128 × 128, within the paper's range."""
FEWEST_PAIRS = 8
"""With fewer frames, a gain and an offset for each pattern would only fit the noise."""
WIDTHS = {"unrolled": 32, "dccm": 128, "u-net": 16}
"""The shipped models' width, the paper's, and the baselines'. The first is the default network."""
FEATURE_BYTES = {"unrolled": 150, "dccm": 1600, "u-net": 400}
"""What a training step takes for each pixel and unit of width, as measured on a CPU."""


def train(setup: SinglePixelSetup, request: TrainRequest) -> Model:
    """The model that ``request`` asks for."""
    if request.captures:
        return _from_captures(request, request.starting_point(setup.kind, WIDTHS, GENERAL_MODEL))
    if setup.cycle > 1 and request.images is None:
        raise InputError(
            "a model learns an instrument's gains from pairs that all have the same patterns. "
            "Record them with one set, or train on --images."
        )
    if setup.cycle > 1:
        setup, request = setup.first(request.count).whole_cycle, replace(request, count=None)
    check_design(setup, stated_zoom(setup, None))
    start = request.starting_point(setup.kind, WIDTHS, GENERAL_MODEL)
    _check_memory(setup, request, start)
    if request.images is None:
        return _from_pairs(setup, request, start)
    return _from_images(setup, request, start, request.images)


def _check_memory(setup: SinglePixelSetup, request: TrainRequest, start: StartingPoint) -> None:
    height, width = setup.image.shape
    needed = FEATURE_BYTES[start.architecture] * start.width * height * width
    if start.architecture != "unrolled" and setup.has_patterns:  # The model holds its patterns.
        needed += 8 * setup.first(request.count).pattern_count * prod(setup.pattern_shape)
    refuse_memory(
        needed,
        f"training '{start.architecture}' at width {start.width} on images of {height} × {width}",
        "Lower [image] shape, --count or --width.",
    )


def _from_images(
    setup: SinglePixelSetup, request: TrainRequest, start: StartingPoint, images: Images
) -> Model:
    tiles, photons = split_images(images), request.photons or USUAL_PHOTONS
    prior, design = prior_of(tiles.training, setup.image.shape), None
    if setup.has_patterns:
        setup = setup.first(request.count)
    elif start.architecture == "unrolled":
        count, zoom, design = request.count or USUAL_COUNT, stated_zoom(setup, None), "linear"
        patterns = ordered_patterns(setup, prior, count, photons, zoom, request.progress)
        setup = with_patterns(setup, patterns)
    else:
        raise InputError(
            f"architecture '{start.architecture}' is trained for given patterns, and the setup has "
            "none. Make them first: codedlight design --method paper --images DIR."
        )
    model = _initial_model(setup, start, prior, photons, design=design).to(request.device)
    record = _fit(model, simulated_data(model, setup, tiles), request, setup.readings)
    data = f"Simulated readings of the user's images, at {photons:g} photons a pair."
    return model.to_model(request.card(data, "For specimens like those.", start.model, record))


def _from_pairs(setup: SinglePixelSetup, request: TrainRequest, start: StartingPoint) -> Model:
    if not setup.has_patterns and isinstance(request.pairs[0].setup, SinglePixelSetup):
        setup = request.pairs[0].setup
    setup = setup.first(request.count)
    measured, truth, fields = _read_pairs(setup, request.pairs)
    light = None
    if measured.light is not None and setup.readings.unit == "photons":
        light = round(measured.light.mean().item())
    prior = Prior.fit(truth[:: -(-len(truth) // PRIOR_TILES)])
    photons = request.photons or light or USUAL_PHOTONS
    model = _initial_model(setup, start, prior, photons, measured=True).to(request.device)
    with blaming(request.pairs[0].source):
        data = recorded_data(model, setup, measured, truth, fields)
    record = _fit(model, data, request, _checksum(measured))
    limits = "For this instrument, as it was aligned then, and for specimens like those."
    card = request.card(f"{len(truth)} measured pairs.", limits, start.model, record)
    return model.to_model(card)


def _from_captures(request: TrainRequest, start: StartingPoint) -> Model:
    if start.model is None or start.architecture != "unrolled":
        raise InputError(
            "raw captures can only adapt a trained model of the default architecture. Leave out "
            "--architecture, --width and --start none."
        )
    for capture in request.captures:
        _check_memory(capture.setup, request, start)
    training, held_out = split_captures(
        request.captures, start.model, request.count, request.progress
    )
    model = SinglePixelModel.from_model(start.model).to(request.device)
    task = adaptation.AdaptationTask(model, training, held_out)
    readings = [_checksum(part.measured) for part in training]
    record = request.fit(task, adaptation.RATES, start.model.card, readings)
    calibrate(model, task.as_if_true(), record["steps"], progress=request.progress, has_truth=False)
    frames = sum(map(len, (*training, *held_out)))
    limits = (
        "For specimens like those. Its validation is of left-out readings, and its intervals are "
        "those of the model that it started from."
    )
    card = request.card(f"{frames} raw frames, with no truth.", limits, start.model, record)
    return model.to_model(card)


def _checksum(measured: Measurements) -> int:
    return zlib.crc32(measured.values.contiguous().numpy().tobytes())


def _fit(
    model: SinglePixelModel, data: TrainingData, request: TrainRequest, data_identity: object
) -> dict[str, Any]:
    """Train and calibrate ``model``, and return the record for its card."""
    # These tell one training's checkpoint from another's, to the digits that rounding keeps.
    config = model.config | {"prior": [round(variance, 3) for variance in model.prior.variances]}
    patterns = None if model.design == "linear" else f"{model.fingerprints.norm():.4g}"
    task = ReconstructionTask(model.network, model.prior, data)
    rates = LEARNING_RATES[model.architecture]
    record = request.fit(task, rates, (config, patterns), data_identity)
    calibrate(model, data, record["steps"], progress=request.progress)
    return record


def _network_options(start: StartingPoint, count: int) -> dict[str, Any]:
    """The arguments of the network's constructor, as the model stores them."""
    width = start.width
    if width > MOST_WIDTH:
        raise InputError(
            f"width = {width} is not possible. Give a multiple of 4, up to {MOST_WIDTH}."
        )
    new: dict[str, dict[str, Any]] = {
        "unrolled": {"widths": [width, 2 * width], "stages": 5},
        "dccm": {"width": width, "stages": 9},
        "u-net": {"widths": [width, 2 * width, 4 * width, 4 * width]},
    }
    options = start.model.config["options"] if start.model else new[start.architecture]
    return dict(options) if start.architecture == "unrolled" else options | {"count": count}


def _initial_model(
    setup: SinglePixelSetup,
    start: StartingPoint,
    prior: Prior,
    photons: float,
    design: str | None = None,
    measured: bool = False,
) -> SinglePixelModel:
    """A model for ``setup``'s patterns, with the weights of the starting model if there is one."""
    forward, architecture = ForwardModel.from_setup(setup), start.architecture
    earlier = start.model and SinglePixelModel.from_model(start.model)
    if architecture == "unrolled":
        check_size(setup, "the unrolled network")
    elif any(side % 2 for side in setup.image.shape):
        raise InputError(f"'{architecture}' needs an image with even sides. Use 'unrolled'.")
    elif forward.patterns().abs().eq(1).all():
        design = "given"
    options = _network_options(start, forward.count)
    grid = (setup.pattern_shape, setup.zoom, forward.count)
    model = SinglePixelModel(
        architecture, options, prior.variances, *grid, photons, design, measured
    )
    model.store_patterns(forward, forward.patterns() if design else None)
    if isinstance(model.network, DccmNet):
        model.network.initialise_gains(forward)
    if earlier:
        weights = earlier.network.state_dict()
        if not torch.equal(earlier.fingerprints, model.fingerprints):
            per_pattern = ("reading_", "pattern_")
            weights = {k: v for k, v in weights.items() if not k.startswith(per_pattern)}
        model.network.load_state_dict(weights, strict=False)
    return model


def _read_pairs(
    setup: SinglePixelSetup, captures: Sequence[Capture[Any]]
) -> tuple[Measurements, Tensor, list[list[int]]]:
    """All frames that show something, their truth, and the frames of each field of view."""
    expected = fingerprints(ForwardModel.from_setup(setup))
    parts, truths = [], []
    for capture in captures:
        with blaming(capture.source):
            own = _matching(capture, setup, expected)
            truth = np.array(registered_truth(capture)[...], np.float32)
            truth = truth.reshape(-1, *setup.image.shape)
            readings = np.array(capture.data[...], np.float32).reshape(len(truth), -1)
            if not (np.isfinite(truth).all() and np.isfinite(readings).all()):
                raise InputError("the readings or truth hold NaN or infinite values. Remove them.")
            shown = (truth.sum((1, 2)) > 0) & readings.any(1)
            used = torch.from_numpy(readings[shown, : own.reading_count])
            parts.append(replace(linearise(used, own.readings), variances=None))
            truths.append(torch.from_numpy(truth[shown]))
    lengths = [len(truth) for truth in truths]
    if sum(lengths) < FEWEST_PAIRS:
        raise InputError(
            f"training needs at least {FEWEST_PAIRS} frames that show a specimen, but the pairs "
            f"have {sum(lengths)}. Add captures: a few hundred frames do well."
        )
    return Measurements.concatenate(parts), torch.cat(truths), field_groups(lengths)


def _matching(capture: Capture[Any], setup: SinglePixelSetup, expected: Tensor) -> SinglePixelSetup:
    """The capture's own setup, cut to ``setup``'s patterns, which it must have shown."""
    own = capture.setup
    if capture.truth is None:
        raise InputError("this capture has no true images. Add a [truth] table that names them.")
    if (
        isinstance(own, SinglePixelSetup)
        and own.cycle == 1
        and own.pattern_count >= setup.pattern_count
    ):
        own = own.first(setup.pattern_count)
        if (own.image.shape, own.readings.mode) == (setup.image.shape, setup.readings.mode):
            found = fingerprints(ForwardModel.from_setup(own))
            if torch.allclose(found, expected, atol=1e-4 * float(expected.abs().mean())):
                return own
    raise InputError(
        "this capture's patterns, image shape or reading mode differ from the setup's. "
        "Train on captures that share them, and give one of those as the setup."
    )
