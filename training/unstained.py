"""Fine-tune a model for unstained cells from the general one."""

from pathlib import Path

import numpy as np

from codedlight.fpm.learned import specimens
from codedlight.fpm.learned.examples import read_maps
from codedlight.learning.datasets import split_fields
from codedlight.learning.model import Card
from training import fpm_recipe, recipe

THICKEST_RAD = 3.0


def as_clear(images: Path, *names: str) -> specimens.Sampler:
    """Fluorescent structures as if they only delayed the light, for organelles and other cells."""
    kinds = (
        [np.concatenate([0 * each, THICKEST_RAD * each]) for each in maps]
        for maps in (fpm_recipe.densities(images, name) for name in names)
    )
    return specimens.mixture(*((1, specimens.Measured(maps, (0.8, 3.0))) for maps in kinds))


def main() -> None:
    given = recipe.options(__doc__, minutes=30)
    images = given.images
    cells, held_out = (
        specimens.Measured(part, (0.6, 3.5)) for part in split_fields(read_maps(images / "phase"))
    )
    sections = specimens.Stained(read_maps(images / "tissue"), (1.0, 4.0), (0.6, 2.2))
    datasets = fpm_recipe.restorer_datasets(
        specimens.mixture((0.75, cells), (0.25, as_clear(images, "u2os actin", "mitochondria"))),
        specimens.mixture((0.75, held_out), (0.25, as_clear(images, "reticulum"))),
        specimens.mixture((1, specimens.chart), (1, sections)),
    )
    card = Card(
        name="unstained",
        data="Phase images of living cells, and fluorescent structures taken as phase.",
        limits="For clear specimens up to about 4 rad thick.",
    )
    fpm_recipe.ship(card, datasets, given)


if __name__ == "__main__":
    main()
