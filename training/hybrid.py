"""Train the hybrid paper's recipe and a restorer for the same minutes each, to compare them.

As in the paper, tissue is seen through 6.5 µm pixels and charts through 2.4 µm pixels, with ten
patterns designed from a centre-LED image. The restorer is trained for no instrument in particular.
"""

from argparse import Namespace

import numpy as np

from codedlight.fpm.design import USUAL_PHOTONS
from codedlight.fpm.learned import specimens, three_stage_training
from codedlight.fpm.learned.adaptive import adaptive_patterns
from codedlight.fpm.learned.augmentation import augmented
from codedlight.fpm.learned.datasets import ValidationSet, simulated_dataset
from codedlight.fpm.learned.models import to_model
from codedlight.fpm.physics import simulation
from codedlight.fpm.physics.sampling import upsampling
from codedlight.fpm.setup import Patterns
from codedlight.fpm.simulation import paper_instrument
from codedlight.learning.model import Card
from codedlight.learning.optimiser import LearningRates
from training import fpm_recipe, recipe, tissue

COUNT = 10
WIDTH = 16
FRAME = (112, 112)
SPECIMENS = {
    "three-stage-tissue": (6.5, fpm_recipe.biology),
    "three-stage-targets": (2.4, lambda images: (specimens.chart, specimens.chart)),
}
"""The camera's pixel in µm, and what gives specimens to train and to validate on."""


def three_stages(
    name: str,
    kind: str,
    given: Namespace,
    width: int = WIDTH,
    rates: LearningRates = three_stage_training.RATES,
) -> None:
    """Train and store the model ``name``, for a ``kind`` of ``SPECIMENS``."""
    pixel_um, sources = SPECIMENS[kind]
    (training, held_out), setup = sources(given.images), paper_instrument(pixel_um)
    specimen = training(np.random.default_rng(0), (FRAME[0] * upsampling(setup),) * 2)
    centre = simulation.render(setup.select([setup.leds.count // 2]), specimen, FRAME)[0]
    patterns = adaptive_patterns(setup, centre, COUNT, USUAL_PHOTONS, seed=0)
    setup = setup.replace(patterns=Patterns(array=patterns))
    samplers = augmented(training, "simple"), augmented(training, "complex"), held_out
    simple, complex_set, validation = (simulated_dataset([setup], each) for each in samplers)
    model = three_stage_training.untrained(setup, width, complex_set).to(given.device)
    stages = three_stage_training.training_stages(
        model, simple, complex_set, ValidationSet(validation, 6)
    )
    records = {
        part: recipe.train(
            task,
            rates,
            recipe.changed(given, minutes=share * given.minutes, resume=False),
            f"{name}-{part}",
        )
        for part, share, task in stages
    }
    card = Card(
        name=name,
        data="The specimens of the shipped model of that kind, with the paper's augmentation.",
        credit=recipe.credit(*fpm_recipe.BIOLOGY),
        limits=f"A baseline for the paper's microscope with {pixel_um} µm pixels.",
        training={"minutes": given.minutes} | records,
    )
    recipe.store(to_model(model, card), given.out)


def main() -> None:
    line = recipe.parser(__doc__, 60, recipe.BASELINES)
    line.add_argument("network", choices=("restorer-short", *SPECIMENS))
    given = line.parse_args()
    if given.network in SPECIMENS:
        three_stages(given.network, given.network, given)
        return
    datasets = fpm_recipe.restorer_datasets(*fpm_recipe.biology(given.images), specimens.chart)
    fpm_recipe.ship(Card(name=given.network, data=tissue.DATA), datasets, given, None)


if __name__ == "__main__":
    main()
