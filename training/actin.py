"""Fine-tune the shipped ``actin`` model from the general one."""

from codedlight.learning.model import Card
from training import beads, recipe, sources, spi_recipe
from training.spi_recipe import mixture

VALIDATED_ON = ("u2os actin", "u2os actin", "reticulum")
"""No source of actin can be spared, so whole cells of another stain stand for one."""


def main() -> None:
    given = recipe.options(__doc__, minutes=20)
    images = given.images
    tiles = mixture(
        (0.5, sources.training(images, "u2os actin", (0.8, 1.25))),
        (0.25, sources.training(images, "u2os actin", (0.4, 2.5))),
        (0.17, sources.training(images, "painted actin", (0.4, 2.5))),
        (0.08, sources.training(images, "fibres", (0.33, 1.5))),
    )
    others = spi_recipe.unfamiliar_tiles(images, "u2os nuclei", "small nuclei", "maize")
    unfamiliar = mixture((0.8, others), (0.2, beads.spheres(5, 0.5)))
    card = Card(
        name="actin",
        data="Fluorescence micrographs of phalloidin-stained F-actin, from three sources.",
        limits="At 1% sampling it shows the cells' outlines and bright regions, not single fibres.",
    )
    spi_recipe.specialise(card, tiles, VALIDATED_ON, unfamiliar, given)


if __name__ == "__main__":
    main()
