"""Fine-tune the shipped ``tissue`` model from the general one."""

from codedlight.fpm.learned import specimens
from codedlight.learning.model import Card
from training import fpm_recipe, recipe

DATA = "H&E sections, blood smears and phase images of cells, given phases of every kind."


def main() -> None:
    given = recipe.options(__doc__, minutes=30)
    datasets = fpm_recipe.restorer_datasets(*fpm_recipe.biology(given.images), specimens.chart)
    fpm_recipe.ship(Card(name="tissue", data=DATA), datasets, given)


if __name__ == "__main__":
    main()
