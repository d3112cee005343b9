"""Fine-tune the shipped ``nuclei`` model from the general one."""

from pathlib import Path

from codedlight.core.devices import CPU
from codedlight.learning.devices import to_device
from codedlight.learning.model import Card
from codedlight.singlepixel import specimens
from codedlight.singlepixel.learned.augmentation import crowded
from codedlight.singlepixel.learned.prior import unit_mean
from codedlight.singlepixel.learned.tiles import Tiles
from training import recipe, sources, spi_recipe
from training.spi_recipe import mixture

VALIDATED_ON = ("u2os nuclei", "u2os nuclei", "painted nuclei", "dim nuclei")
"""The held-out fields count as much as the two sources that are left out."""


def drawn(rng, count, shape, device=CPU):
    """``Tiles`` of the virtual instrument's nuclei."""
    images = specimens.nuclei(count, shape, diameter_px=rng.uniform(18, 55), seed=rng)
    return unit_mean(to_device(images, device))


def of_any_size(images: Path) -> Tiles:
    return mixture(
        (0.46, sources.training(images, "u2os nuclei", (0.4, 2.5))),
        (0.22, sources.training(images, "large nuclei", (0.4, 2))),
        (0.22, sources.training(images, "small nuclei", (0.8, 3.3))),
        (0.1, sources.training(images, "tissue nuclei", (0.6, 2.5))),
    )


def tiles(images: Path) -> Tiles:
    """Half are about 30 pixels wide, as the model's design expects."""
    usual, varied = sources.training(images, "u2os nuclei", (0.8, 1.25)), of_any_size(images)
    return mixture((0.5, usual), (0.36, varied), (0.12, crowded(varied)), (0.02, drawn))


def main() -> None:
    given = recipe.options(__doc__, minutes=50)
    card = Card(
        name="nuclei",
        data="Fluorescence micrographs of stained nuclei, from four sources, with drawn "
        "micronuclei.",
        limits="For nuclei about 12 to 75 pixels wide, and best at 30.",
    )
    others = "u2os actin", "painted actin", "mitochondria", "maize"
    unfamiliar = spi_recipe.unfamiliar_tiles(given.images, *others)
    spi_recipe.specialise(card, tiles(given.images), VALIDATED_ON, unfamiliar, given)


if __name__ == "__main__":
    main()
