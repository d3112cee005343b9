"""Train one stage of the general FPM model, from the weights of the stage before.

A stage takes about two hours of one core, and leaves its weights in ``training/stages``.
"""

from pathlib import Path

from codedlight.fpm.learned import restorer_training, specimens
from codedlight.fpm.learned.models import to_model
from codedlight.learning.model import Card
from training import fpm_recipe, recipe
from training.fpm_recipe import as_stained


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
    given = recipe.stage_options(__doc__)
    start = None if given.anew else fpm_recipe.GENERAL
    network, record = fpm_recipe.trained("general", datasets(given.images), given, start)
    card = Card(
        name="general",
        data="Sections, smears, unstained cells, drawn charts, and fluorescent structures taken "
        "as stains. Some have small, dense bodies.",
        credit=recipe.credit(*fpm_recipe.SOURCES),
        limits="A stage of training. Its intervals are not calibrated.",
        training=record,
    )
    recipe.store(to_model(network, card), given.out)


if __name__ == "__main__":
    main()
