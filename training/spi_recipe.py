"""What the single-pixel recipes share: the instrument, the data, and fine-tuning."""

from argparse import Namespace
from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from codedlight.core.devices import CPU
from codedlight.learning.model import Card, load_model
from codedlight.learning.optimiser import LearningRates
from codedlight.singlepixel.learned.batches import (
    BatchSource,
    PatternSampler,
    Sampler,
    SimulatedExamples,
    geometric_counts,
)
from codedlight.singlepixel.learned.calibration import calibrate
from codedlight.singlepixel.learned.cycles import design_cycle
from codedlight.singlepixel.learned.datasets import TrainingData, varied_examples
from codedlight.singlepixel.learned.instruments import other_instruments
from codedlight.singlepixel.learned.joint import LearnedPatterns
from codedlight.singlepixel.learned.models import SinglePixelModel
from codedlight.singlepixel.learned.patterns import design_patterns
from codedlight.singlepixel.learned.prior import Prior
from codedlight.singlepixel.learned.task import ReconstructionTask
from codedlight.singlepixel.learned.tiles import Tiles, prior_of, textures
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import SinglePixelSetup
from training import recipe, sources

GENERAL = recipe.STAGES / "cells.safetensors"
SIZES = {"widths": [32, 64], "stages": 6, "later_widths": [64, 96]}
FIRST_RATES = LearningRates(1e-3, 5e-3, decay=0.02)
LATER_RATES = LearningRates(5e-4, 2.5e-3, decay=0.02)
SHAPE = (128, 128)
PHOTONS = 3000.0
DESIGN_COUNT = 384
CYCLES = ((3, 60), (9, 60), (4, 82))
"""So many sets of so many patterns."""
SPECIALISED_SHARE = 0.7
"""Of a specialised model's batches, so many are read through its own patterns."""
SOURCES = tuple(source for source in recipe.CREDITS if source != "chula")
COMMON_LIMITS = (
    "Trained on simulated readings. Detail that the patterns did not measure comes out smooth."
)


def instrument(patterns: Tensor) -> SinglePixelSetup:
    """A photon counter that shows ``patterns`` and their complements over a 128² image."""
    return SinglePixelSetup(
        image={"shape": SHAPE},
        patterns={"array": patterns.detach().numpy()},
        readings={"mode": "pairs", "unit": "photons"},
    )


def blank_model(
    architecture: str,
    sizes: dict,
    prior: Sequence[float],
    patterns: Tensor,
    design: str = "linear",
    photons: float = PHOTONS,
    code_length: int = 0,
) -> SinglePixelModel:
    """An untrained model for ``patterns``."""
    count, *shape = patterns.shape
    model = SinglePixelModel(
        architecture,
        sizes,
        list(prior),
        shape,
        SHAPE[0] // shape[0],
        count,
        photons,
        design,
        code_length=code_length,
    )
    model.store_patterns(ForwardModel.from_setup(instrument(patterns)), patterns)
    return model


def untrained(tiles: Tiles) -> SinglePixelModel:
    """The default network, with the prior of ``tiles`` and the patterns that it gives."""
    prior = prior_of(tiles, SHAPE)
    patterns = design_patterns(prior, (32, 32), 4, DESIGN_COUNT, PHOTONS)
    return blank_model("unrolled", SIZES, prior.variances, patterns)


def stored(name: str | Path) -> SinglePixelModel:
    return SinglePixelModel.from_model(load_model(name))


def with_general_network(model: SinglePixelModel) -> SinglePixelModel:
    """``model``, whose prior, patterns and position decoder stay."""
    general = stored(GENERAL)
    model.network, model.config["options"] = general.network, general.config["options"]
    return model


def mixture(*parts: tuple[float, Tiles]) -> Tiles:
    """Tiles from several sources, each drawn in proportion to its weight."""
    chances = np.array([weight for weight, _ in parts])

    def draw(
        rng: Generator, count: int, shape: tuple[int, int], device: torch.device = CPU
    ) -> Tensor:
        counts = rng.multinomial(count, chances / chances.sum())
        each = zip(counts.tolist(), parts, strict=True)
        return torch.cat([source(rng, n, shape, device) for n, (_, source) in each if n])

    return draw


def unfamiliar_tiles(images: Path, *names: str) -> Tiles:
    """Specimens that a model should call unfamiliar: those of these sources, and textures."""
    return mixture((1, textures), *((1, sources.training(images, n, (0.6, 1.8))) for n in names))


@cache
def other_designs(images: Path, device: torch.device) -> Sampler:
    """The shipped designs, those for other specimens and light, and cycles, whole or one set."""

    @cache
    def prior(name: str | None) -> Prior:
        return prior_of(sources.training(images, name, (0.8, 1.25)), SHAPE) if name else Prior()

    def sampler(patterns: Tensor, counts: list[int], mode: str = "pairs") -> Sampler:
        setup = instrument(patterns)
        setup = setup.replace(readings=setup.readings.replace(mode=mode))
        return PatternSampler(setup, device).prefixes(counts)

    counts = [30, 60, 100, 164]
    samplers = [sampler(stored(name).patterns(), counts) for name in ("nuclei", "actin", "cells")]
    for name, photons, mode in (
        (None, PHOTONS, "pairs"),
        (None, 10 * PHOTONS, "differences"),
        ("u2os nuclei", PHOTONS / 10, "pairs"),
    ):
        patterns = design_patterns(prior(name), (32, 32), 4, 164, photons, has_sums=mode == "pairs")
        samplers.append(sampler(patterns, counts, mode))
    for (sets, count), name in zip(CYCLES, (None, "u2os nuclei", "u2os actin"), strict=True):
        patterns = design_cycle(prior(name), (32, 32), 4, count, sets, PHOTONS)
        samplers.append(sampler(patterns.roll(count, 0), [count, sets * count]))
    return lambda rng: samplers[rng.integers(len(samplers))](rng)


def under_any_patterns(
    own: LearnedPatterns | PatternSampler,
    tiles: Tiles,
    given: Namespace,
    own_share: float,
) -> list[BatchSource]:
    """Varied readings of ``tiles``, of which this share is under the model's ``own`` patterns."""
    examples, rest = varied_examples(tiles, PHOTONS, nominal_fraction=0.5), 1 - own_share
    return [
        BatchSource(own.prefixes([60, 60, 164, 164, 328]), examples, 0.7 * own_share),
        BatchSource(own.prefixes(geometric_counts(4, DESIGN_COUNT)), examples, 0.3 * own_share),
        BatchSource(other_designs(given.images, given.device), examples, 0.55 * rest),
        BatchSource(other_instruments(given.device), examples, 0.45 * rest),
    ]


def train_with_patterns(
    model: SinglePixelModel,
    tiles: Tiles,
    validated_on: Sequence[str],
    own_share: float,
    rates: LearningRates,
    given: Namespace,
    name: str,
) -> dict:
    """Train the model's network and its patterns together. Returns the record for the card."""
    start = model.to(given.device).patterns().to(given.device)
    own = LearnedPatterns(start, model.zoom)
    held_out = (sources.validation(given.images, source) for source in validated_on)
    data = TrainingData(
        under_any_patterns(own, tiles, given, own_share),
        [],
        [BatchSource(own.prefixes([60, 164]), SimulatedExamples(t, PHOTONS, 1)) for t in held_out],
    )
    task = ReconstructionTask(model.network, model.prior, data, own)
    record, signs = recipe.train(task, rates, given, name), own.signs()
    model.store_patterns(ForwardModel.from_patterns(signs.float(), model.zoom), signs)
    return record | {"mirrors_turned": round(signs.ne(start).float().mean().item(), 4)}


def specialise(
    card: Card, tiles: Tiles, validated_on: Sequence[str], unfamiliar: Tiles, given: Namespace
) -> None:
    """Fine-tune the general network, from the design of the shipped model that the card names."""
    model = with_general_network(stored(card.name))
    record = train_with_patterns(
        model, tiles, validated_on, SPECIALISED_SHARE, LATER_RATES, given, card.name
    )
    data = calibration_data(model, tiles, validated_on, given)
    ship(model, card, record | recipe.origin(GENERAL), data, unfamiliar, given)


def calibration_data(
    model: SinglePixelModel, tiles: Tiles, held_out: Sequence[str], given: Namespace
) -> TrainingData:
    """With the ``held_out`` sources at their own magnification and at others.

    Some must be wholly left out of training, or the intervals hold only for these laboratories.
    """
    own = PatternSampler(instrument(model.patterns()), given.device)

    def unseen(kind: Sequence[str]) -> Tiles:
        views = product((name for name in held_out if name in kind), (None, (0.5, 3.0)))
        return mixture(*((1, sources.validation(given.images, *view)) for view in views))

    parts = tiles, unseen(sources.WITH_HELD_OUT_FIELDS), unseen(sources.LEFT_OUT)
    seen, alike, others = (under_any_patterns(own, t, given, SPECIALISED_SHARE) for t in parts)
    return TrainingData(seen, alike, [], elsewhere=others)


def ship(
    model: SinglePixelModel,
    card: Card,
    record: dict,
    data: TrainingData,
    unfamiliar: Tiles,
    given: Namespace,
) -> None:
    """Calibrate a model that has learned from all the sources, complete its card, and store it."""
    calibrate(model.to(given.device), data, record["steps"], unfamiliar)
    limits = f"{card.limits} {COMMON_LIMITS}"
    changes = {"credit": recipe.credit(*SOURCES), "limits": limits, "training": record}
    recipe.store(model.to_model(card.model_copy(update=changes)), given.out)
