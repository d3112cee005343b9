"""Train one stage of the general FPM model, from the weights of the stage before.

A stage takes about two hours of one core, and leaves its weights in ``training/stages``.
"""

from pathlib import Path

import numpy as np

from codedlight.fpm.learned import restorer_training, specimens
from codedlight.fpm.learned.models import from_model, to_model
from codedlight.fpm.learned.restorer import Restorer
from codedlight.learning.model import Card, load_model
from codedlight.learning.optimiser import LearningRates
from training import fpm_recipe, recipe, sources
from training.recipe import STAGES

SIZES = {"widths": [64, 96, 128], "iterations": 4, "rings": True}
FIRST_RATES = LearningRates(8e-4, 4e-3, decay=0.02)
LATER_RATES = LearningRates(4e-4, 2e-3, decay=0.02)
VALIDATION_COUNT = 32
MOST_FIELDS = 30


def as_stained(images: Path, *names: str) -> specimens.Sampler:
    """Fluorescent structures as if their dye absorbed, which brings shapes that slides lack."""

    def density(field):
        low, high = np.percentile(field[::3, ::3], (1, 99.5))
        return (0.6 * (field[None] - low).clip(min=0) / (high - low)).astype(np.float32)

    kinds = ([*map(density, sources.fields(images, name)[:MOST_FIELDS])] for name in names)
    return specimens.mixture(*((1, specimens.Stained(maps, (0.8, 3.0))) for maps in kinds))


def datasets(images: Path) -> restorer_training.RestorerDatasets:
    """Validation has held-out fields, and two sources that training never sees."""
    biology, held_out = fpm_recipe.biology(images)
    others = as_stained(images, "u2os nuclei", "u2os actin", "mitochondria", "maize")
    left_out = as_stained(images, "painted nuclei", "arabidopsis")
    return fpm_recipe.restorer_datasets(
        specimens.mixture((0.68, biology), (0.2, specimens.chart), (0.12, others)),
        specimens.mixture(
            (0.55, specimens.with_dense_bodies(held_out)), (0.2, specimens.chart), (0.25, left_out)
        ),
        specimens.texture,
    )


def main() -> None:
    given, earlier = recipe.stage_options(__doc__), STAGES / "general.safetensors"
    network = Restorer(**SIZES) if given.anew else from_model(load_model(earlier))
    task = restorer_training.RestorerTask(
        network.to(given.device), datasets(given.images), VALIDATION_COUNT
    )
    record = recipe.train(task, FIRST_RATES if given.anew else LATER_RATES, given, "fpm-general")
    card = Card(
        name="general",
        data="Sections, smears, unstained cells, drawn charts, and fluorescent structures taken "
        "as stains. Some have small, dense bodies.",
        credit=recipe.credit(*fpm_recipe.SOURCES, "bbbc039", "bbbc006", "cpjump1", "plant"),
        limits="A stage of training. Its intervals are not calibrated.",
        training=record | ({} if given.anew else recipe.origin(earlier)),
    )
    recipe.store(to_model(network, card), given.out)


if __name__ == "__main__":
    main()
