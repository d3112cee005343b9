"""Fine-tune the shipped ``targets`` model from the general one, on drawn charts."""

from codedlight.fpm.learned import specimens
from codedlight.learning.model import Card
from training import fpm_recipe, recipe


def main() -> None:
    given = recipe.options(__doc__, minutes=30)
    datasets = fpm_recipe.restorer_datasets(
        specimens.chart, specimens.chart, fpm_recipe.biology(given.images)[0]
    )
    card = Card(
        name="targets",
        data="Drawn bars, digits and stars in chrome or as pure phase, with random gaps.",
        limits="It expects sharp edges, so do not measure resolution with it.",
    )
    fpm_recipe.ship(card, datasets, given)


if __name__ == "__main__":
    main()
