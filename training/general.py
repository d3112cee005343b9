"""Train one stage of the general single-pixel model, from the weights of the stage before.

A stage takes about two hours of one core, and leaves its weights in ``training/stages``.
"""

from functools import cache
from pathlib import Path

import torch

from codedlight.core.devices import CPU
from codedlight.learning.devices import to_device
from codedlight.learning.model import Card, load_model
from codedlight.learning.optimiser import LearningRates
from codedlight.singlepixel import specimens
from codedlight.singlepixel.learned.augmentation import crowded
from codedlight.singlepixel.learned.batches import (
    BatchSource,
    PatternSampler,
    Sampler,
    SimulatedExamples,
    geometric_counts,
)
from codedlight.singlepixel.learned.cycles import design_cycle
from codedlight.singlepixel.learned.datasets import TrainingData, varied_examples
from codedlight.singlepixel.learned.instruments import other_instruments
from codedlight.singlepixel.learned.joint import LearnedPatterns
from codedlight.singlepixel.learned.models import SinglePixelModel
from codedlight.singlepixel.learned.patterns import design_patterns
from codedlight.singlepixel.learned.prior import Prior, unit_mean
from codedlight.singlepixel.learned.task import ReconstructionTask
from codedlight.singlepixel.learned.tiles import Tiles, textures
from codedlight.singlepixel.physics.forward import ForwardModel
from training import beads, recipe, sources
from training.recipe import PHOTONS, STAGES, mixture

SIZES = {"widths": [32, 64], "stages": 6, "later_widths": [64, 96]}
FIRST_RATES = LearningRates(1e-3, 5e-3, decay=0.02)
LATER_RATES = LearningRates(5e-4, 2.5e-3, decay=0.02)
CYCLES = ((3, 60), (9, 60), (4, 82))
"""So many sets of so many patterns."""


def tiles(images: Path) -> Tiles:
    """Every kind of specimen, at a third to three times its own magnification."""

    def of(name: str, least: float = 0.4, most: float = 2.5) -> Tiles:
        return sources.training(images, name, (least, most))

    def drawn(rng, count, shape, device=CPU):
        found = specimens.nuclei(count, shape, diameter_px=rng.uniform(18, 55), seed=rng)
        return unit_mean(to_device(found, device))

    nuclei = mixture(
        (0.46, of("u2os nuclei")),
        (0.22, of("large nuclei", 0.4, 2)),
        (0.22, of("small nuclei", 0.8, 3.3)),
        (0.1, of("tissue nuclei", 0.6, 2.5)),
    )
    return mixture(
        (0.38, nuclei),
        (0.09, crowded(nuclei)),
        (0.15, of("u2os actin")),
        (0.07, of("painted actin")),
        (0.03, of("fibres", 0.33, 1.5)),
        (0.07, of("mitochondria")),
        (0.05, of("maize", 0.7, 3)),
        (0.04, of("whole cells")),
        (0.03, of("sections", 0.7, 3)),
        (0.04, beads.spheres(10, 0.2)),
        (0.01, drawn),
        (0.04, textures),
    )


def other_designs(images: Path, device: torch.device) -> Sampler:
    """What ``design`` makes for other specimens and light, and cycles, whole or one set."""

    @cache
    def prior(name: str | None) -> Prior:
        if name is None:
            return Prior()
        crops = sources.training(images, name, (0.8, 1.25))
        return recipe.TileSplit(crops, crops).prior(recipe.SHAPE)

    def sampler(patterns: torch.Tensor, counts: list[int], mode: str = "pairs") -> Sampler:
        setup = recipe.instrument(patterns)
        setup = setup.replace(readings=setup.readings.replace(mode=mode))
        return PatternSampler(setup, device).prefixes(counts)

    samplers, counts = [], [30, 60, 100, 164]
    for name, photons, mode in (
        (None, PHOTONS, "pairs"),
        (None, 10 * PHOTONS, "differences"),
        ("u2os nuclei", PHOTONS, "pairs"),
        ("u2os nuclei", PHOTONS / 10, "pairs"),
        ("u2os actin", PHOTONS, "pairs"),
    ):
        patterns = design_patterns(prior(name), (32, 32), 4, 164, photons, has_sums=mode == "pairs")
        samplers.append(sampler(patterns, counts, mode))
    for (sets, count), name in zip(CYCLES, (None, "u2os nuclei", "u2os actin"), strict=True):
        patterns = design_cycle(prior(name), (32, 32), 4, count, sets, PHOTONS)
        samplers.append(sampler(patterns.roll(count, 0), [count, sets * count]))
    return lambda rng: samplers[rng.integers(len(samplers))](rng)


def training_data(images: Path, own: LearnedPatterns, device: torch.device) -> TrainingData:
    examples = varied_examples(tiles(images), PHOTONS, nominal_fraction=0.5)
    training = [
        BatchSource(own.prefixes([60, 164, 328]), examples, 0.3),
        BatchSource(own.prefixes(geometric_counts(4, recipe.DESIGN_COUNT)), examples, 0.15),
        BatchSource(other_designs(images, device), examples, 0.3),
        BatchSource(other_instruments(device), examples, 0.25),
    ]
    validation = [
        BatchSource(
            own.prefixes([60, 164]), SimulatedExamples(sources.validation(images, name), PHOTONS, 1)
        )
        for name in sources.WITH_HELD_OUT_FIELDS + sources.LEFT_OUT
    ]
    return TrainingData(training, [], validation)


def main() -> None:
    given = recipe.stage_options(__doc__)
    if given.anew:
        prior = recipe.TileSplit(*[tiles(given.images)] * 2).prior(recipe.SHAPE)
        patterns = design_patterns(prior, (32, 32), 4, recipe.DESIGN_COUNT, PHOTONS)
        model, start = recipe.blank_model("unrolled", SIZES, prior.variances, patterns), {}
    else:
        earlier = STAGES / "cells.safetensors"
        model, start = SinglePixelModel.from_model(load_model(earlier)), recipe.origin(earlier)
    own = LearnedPatterns(model.patterns(), model.zoom).to(given.device)
    data = training_data(given.images, own, given.device)
    task = ReconstructionTask(model.to(given.device).network, model.prior, data, own)
    record = recipe.train(task, FIRST_RATES if given.anew else LATER_RATES, given, "general")
    record["mirrors_turned"] = round(
        own.signs().ne(model.patterns().to(given.device)).float().mean().item(), 4
    )
    model.store_patterns(ForwardModel.from_patterns(own.signs().float(), model.zoom), own.signs())
    card = Card(
        name="cells",
        data="Micrographs of nuclei, actin, mitochondria, plant cell walls, whole cells and "
        "stained sections, and drawn spheres and textures.",
        credit=recipe.credit(*recipe.SINGLE_PIXEL_SOURCES),
        limits="A stage of training. Its intervals and its alarm are not calibrated.",
        training=record | start,
    )
    recipe.store(model.to_model(card), given.out)


if __name__ == "__main__":
    main()
