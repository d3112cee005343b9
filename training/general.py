"""Train one stage of the general single-pixel model, from the weights of the stage before.

A stage takes about two hours of one core, and leaves its weights in ``training/stages``.
"""

from pathlib import Path

from codedlight.learning.model import Card
from codedlight.singlepixel.learned.augmentation import crowded
from codedlight.singlepixel.learned.tiles import Tiles, textures
from training import beads, nuclei, recipe, sources, spi_recipe
from training.spi_recipe import FIRST_RATES, GENERAL, LATER_RATES, mixture

OWN_SHARE = 0.45
"""Of the batches, so many are read through the model's own patterns."""
VALIDATED_ON = sources.WITH_HELD_OUT_FIELDS + sources.LEFT_OUT
DATA = (
    "Micrographs of nuclei, actin, mitochondria, plant cell walls, whole cells and stained "
    "sections, and drawn spheres and textures."
)


def tiles(images: Path) -> Tiles:
    """Every kind of specimen, at a third to three times its own magnification."""

    def of(name: str, least: float = 0.4, most: float = 2.5) -> Tiles:
        return sources.training(images, name, (least, most))

    any_nuclei = nuclei.of_any_size(images)
    return mixture(
        (0.38, any_nuclei),
        (0.09, crowded(any_nuclei)),
        (0.15, of("u2os actin")),
        (0.07, of("painted actin")),
        (0.03, of("fibres", 0.33, 1.5)),
        (0.07, of("mitochondria")),
        (0.05, of("maize", 0.7, 3)),
        (0.04, of("whole cells")),
        (0.03, of("sections", 0.7, 3)),
        (0.04, beads.spheres(10, 0.2)),
        (0.01, nuclei.drawn),
        (0.04, textures),
    )


def main() -> None:
    given = recipe.stage_options(__doc__)
    own = tiles(given.images)
    if given.anew:
        model, rates, start = spi_recipe.untrained(own), FIRST_RATES, {}
    else:
        model, rates, start = spi_recipe.stored(GENERAL), LATER_RATES, recipe.origin(GENERAL)
    record = spi_recipe.train_with_patterns(
        model, own, VALIDATED_ON, OWN_SHARE, rates, given, "general"
    )
    card = Card(
        name="cells",
        data=DATA,
        credit=recipe.credit(*spi_recipe.SOURCES),
        limits="A stage of training. Its intervals and its alarm are not calibrated.",
        training=record | start,
    )
    recipe.store(model.to_model(card), given.out)


if __name__ == "__main__":
    main()
