"""What the FPM recipes share."""

from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from codedlight.core.arrays import Array
from codedlight.fpm.learned import restorer_training, specimens
from codedlight.fpm.learned.datasets import designed_dataset, simulated_dataset
from codedlight.fpm.learned.examples import read_maps
from codedlight.fpm.learned.models import from_model, to_model
from codedlight.fpm.learned.restorer import Restorer
from codedlight.fpm.physics.patterns import ring_patterns
from codedlight.fpm.setup import FpmSetup, Leds, Patterns
from codedlight.fpm.simulation import paper_instrument
from codedlight.learning.datasets import split_fields
from codedlight.learning.model import Card, load_model
from codedlight.learning.optimiser import LearningRates
from training import recipe, sources

GENERAL = recipe.STAGES / "general.safetensors"
SIZES = {"widths": [64, 96, 128], "iterations": 4, "rings": True}
FIRST_RATES = LearningRates(4e-4, 2e-3, decay=0.02)
LATER_RATES = LearningRates(2e-4, 1e-3, decay=0.02)
INSTRUMENTS = 150
VALIDATION_COUNT = 32
APERTURE = 0.1
"""Only ratios to the aperture matter to a tile, so one value stands for all."""
DISTANCE_MM = 90.0
COUNTS = (4, 5, 5, 6, 8, 10, 10, 10, 10, 10, 10, 14)
RANDOM_SHARE, CYCLE_SHARE, SCAN_SHARE = 0.08, 0.12, 0.03
"""So many instruments group their LEDs at random, as other software does, show one set of a cycle,
or light one LED at a time."""
BIOLOGY = ("brecahad", "chula", "vicar")
SOURCES = (*BIOLOGY, "bbbc039", "bbbc006", "cpjump1", "plant")
MOST_FIELDS = 30
LIMITS = (
    "Trained on simulated frames of thin specimens, for 4 to 14 frames and synthetic apertures of "
    "3 to 5 times the objective's."
)


def any_instrument(rng: Generator) -> FpmSetup:
    """A grid or rings of any usual pitch and reach, behind any usual camera, with patterns."""
    pitch_mm = rng.uniform(0.36, 0.66) * APERTURE * DISTANCE_MM
    steps = round(rng.uniform(1.9, 3.0) * APERTURE * DISTANCE_MM / pitch_mm)
    if rng.random() < 0.8:
        leds = Leds(
            layout="grid", shape=(2 * steps + 1,) * 2, pitch_mm=pitch_mm, distance_mm=DISTANCE_MM
        )
    else:
        counts = tuple(max(1, 6 * ring) for ring in range(steps + 1))
        radii = tuple(pitch_mm * ring for ring in range(steps + 1))
        leds = Leds(layout="rings", counts=counts, radii_mm=radii, distance_mm=DISTANCE_MM)
    setup = paper_instrument(rng.uniform(4.0, 7.4))
    setup = setup.replace(leds=leds.replace(rotation_deg=rng.normal(0, 2)))
    count = int(rng.choice(COUNTS))
    if rng.random() < SCAN_SHARE:
        return setup
    patterns = ring_patterns(setup, count, rng.random() if rng.random() < CYCLE_SHARE else None)
    if rng.random() < RANDOM_SHARE:
        patterns = 1.0 * (rng.permutation(leds.count) % count == np.arange(count)[:, None])
    return setup.replace(patterns=Patterns(array=patterns))


def biology(images: Path) -> tuple[specimens.Sampler, specimens.Sampler]:
    """Sections, smears and unstained cells: to train on, and from fields that are held out."""
    kinds = [split_fields(read_maps(images / kind)) for kind in ("tissue", "blood", "phase")]
    training, held_out = (
        specimens.mixture(
            (0.5, specimens.Stained(sections, (1.0, 4.0), (0.6, 2.2))),
            (0.36, specimens.Stained(smears, (2.0, 5.0), (1.2, 6.0), layers=4)),
            (0.14, specimens.Measured(cells, (1.0, 3.5))),
        )
        for sections, smears, cells in zip(*kinds, strict=True)
    )
    return training, held_out


def densities(images: Path, name: str) -> list[Array]:
    """Maps (1, y, x) of a fluorescence source, from 0 to about 1."""

    def scaled(field: Array) -> Array:
        low, high = np.percentile(field[::3, ::3], (1, 99.5))
        return ((field[None] - low).clip(min=0) / (high - low)).astype(np.float32)

    return [*map(scaled, sources.fields(images, name)[:MOST_FIELDS])]


def as_stained(images: Path, *names: str) -> specimens.Sampler:
    """Fluorescent structures as if their dye absorbed, which brings shapes that slides lack."""
    kinds = ([0.6 * each for each in densities(images, name)] for name in names)
    return specimens.mixture(*((1, specimens.Stained(maps, (0.8, 3.0))) for maps in kinds))


def restorer_datasets(
    training: specimens.Sampler, held_out: specimens.Sampler, others: specimens.Sampler
) -> restorer_training.RestorerDatasets:
    """Under made-up instruments of every kind."""
    rng = np.random.default_rng(0)
    instruments = [any_instrument(rng) for _ in range(INSTRUMENTS)]
    out_of_distribution = specimens.mixture((0.6, others), (0.4, specimens.texture))
    training = specimens.with_gaps(specimens.with_dense_bodies(training))
    samplers = training, out_of_distribution, held_out
    large = simulated_dataset(instruments, held_out, for_intervals=True)
    return restorer_training.RestorerDatasets(
        *(simulated_dataset(instruments, sampler) for sampler in samplers),
        large,
        partial(designed_dataset, instruments, COUNTS, training),
    )


def trained(
    name: str, datasets: restorer_training.RestorerDatasets, given: Namespace, start: Path | None
) -> tuple[Restorer, dict]:
    """A restorer, from random weights or from the model ``start``, and the record for its card."""
    network = from_model(load_model(start)) if start else Restorer(**SIZES)
    task = restorer_training.RestorerTask(network.to(given.device), datasets, VALIDATION_COUNT)
    record = recipe.train(task, LATER_RATES if start else FIRST_RATES, given, f"fpm-{name}")
    return network, record | (recipe.origin(start) if start else {})


def ship(
    card: Card,
    datasets: restorer_training.RestorerDatasets,
    given: Namespace,
    start: Path | None = GENERAL,
) -> None:
    """Train a restorer, calibrate it, complete its card and store it."""
    network, record = trained(card.name, datasets, given, start)
    restorer_training.calibrate_intervals(network, datasets.calibration, 40)
    credit, limits = recipe.credit(*SOURCES if start else BIOLOGY), f"{card.limits} {LIMITS}"
    changes = {"training": record, "credit": credit, "limits": limits.strip()}
    recipe.store(to_model(network, card.model_copy(update=changes)), given.out)
