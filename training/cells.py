"""Ship the general model's last stage as ``cells``. It is calibrated, and trained no further."""

from codedlight.learning.model import Card, load_model
from codedlight.singlepixel.learned.tiles import textures
from training import general, recipe, spi_recipe
from training.spi_recipe import GENERAL


def main() -> None:
    given = recipe.options(__doc__, minutes=0)
    model, tiles = spi_recipe.stored(GENERAL), general.tiles(given.images)
    data = spi_recipe.calibration_data(model, tiles, general.VALIDATED_ON, given)
    card = Card(
        name="cells",
        data=general.DATA,
        limits="A general model. On its own specimen, a specialised one does a little better.",
    )
    spi_recipe.ship(model, card, load_model(GENERAL).card.training, data, textures, given)


if __name__ == "__main__":
    main()
