"""Fine-tune the shipped ``beads`` model from the general one, on drawn microspheres.

Its first five patterns are a code for one sphere's position. The rest are designed as usual. They
stay as they are, since the code of a capture must be the one that the model decodes.
"""

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.core.devices import CPU
from codedlight.learning.devices import full_precision, to_device
from codedlight.learning.loop import Budget, fit
from codedlight.learning.model import SHIPPED, Card
from codedlight.learning.optimiser import LearningRates
from codedlight.singlepixel.learned.augmentation import with_haze
from codedlight.singlepixel.learned.batches import (
    BatchSource,
    PatternSampler,
    SimulatedExamples,
    geometric_counts,
    light_levels,
)
from codedlight.singlepixel.learned.datasets import TrainingData
from codedlight.singlepixel.learned.instruments import other_instruments
from codedlight.singlepixel.learned.models import SinglePixelModel
from codedlight.singlepixel.learned.patterns import design_patterns, refine
from codedlight.singlepixel.learned.position_code import PositionDecoder
from codedlight.singlepixel.learned.prior import Prior, unit_mean
from codedlight.singlepixel.learned.task import ReconstructionTask
from codedlight.singlepixel.learned.tiles import Tiles, prior_of
from codedlight.singlepixel.physics.forward import ForwardModel, bin_pixels
from training import recipe, spi_recipe
from training.spi_recipe import SHAPE

PHOTONS = 800.0
DIAMETER_PX = 36.0
CODE_LENGTH = 5
COUNT = 256
PIXELS = SHAPE[0] * SHAPE[1]
PLACING_TRIES = 20
POSITION_STEPS = 2500
POSITION_RATES = LearningRates(5e-3, 5e-2)


def centres(rng: np.random.Generator, numbers: Array, diameters: Array, shape: tuple) -> Array:
    """(tiles, most spheres) places as y + ix, wholly in the field and apart where there is room."""
    placed = np.zeros((len(numbers), numbers.max()), complex)
    for sphere in range(numbers.max()):
        tiles = np.flatnonzero(numbers > sphere)
        wide = diameters[tiles, None, None]
        tries = wide / 2 - 0.5 + rng.random((len(tiles), PLACING_TRIES, 2)) * (shape - wide)
        tries = tries.view(complex)
        apart = (abs(tries - placed[tiles, None, :sphere]) >= wide).all(2)
        placed[tiles, sphere] = tries[np.arange(len(tiles)), apart.argmax(1), 0]
    return placed


def spheres(most: int, nominal_fraction: float) -> Tiles:
    """Up to ``most`` equal spheres: ``nominal_fraction`` of the paper's size, the rest of any.

    They are those of ``specimens.microspheres``, drawn a whole batch at a time to keep a GPU busy.
    """

    def draw(rng, count, shape, device=CPU):
        others = np.exp(rng.uniform(np.log(14), np.log(52), count))
        diameters = np.where(rng.random(count) < nominal_fraction, DIAMETER_PX, others)
        numbers = ((most + 1) ** rng.random(count)).astype(int)
        tiles, each = np.nonzero(np.arange(most) < numbers[:, None])
        places = centres(rng, numbers, diameters, shape)[tiles, each]
        table = np.stack([places.real, places.imag, diameters[tiles] / 2])
        row, column, radius = to_device(table, device)[..., None, None]
        y, x = (torch.arange(side, device=device) for side in shape)
        depths = 1 - ((y[:, None] - row) / radius).square() - ((x - column) / radius).square()
        images = depths.new_zeros(count, *shape)
        return unit_mean(
            images.index_add_(0, to_device(tiles, device), depths.clamp_(min=0).sqrt_())
        )

    return draw


def cells(tiles: Tiles, count: int) -> Tensor:
    """So many tiles on the patterns' grid, each with a sum of 1."""
    rng = np.random.default_rng(0)
    parts = [bin_pixels(tiles(rng, 500, SHAPE), 4) for _ in range(count // 500)]
    return torch.cat(parts) / PIXELS


def position_code(prior: Prior) -> Tensor:
    """Patterns under whose readings a sphere is confused only with spheres that look like it."""
    atlas, asked = cells(spheres(1, 1.0), 8000), 500
    distances = torch.cdist(atlas[:asked].flatten(1), atlas.flatten(1)).square()

    def confusion(patterns: Tensor) -> Tensor:
        readings = ForwardModel.from_patterns(patterns).measure(atlas) * PHOTONS**0.5
        # A decoder's draw and the truth each lie a standard deviation from the readings.
        nearness = readings[:asked] @ readings.T / 2 - readings.square().sum(1) / 4
        chances = (nearness - nearness.detach().amax(1, keepdim=True)).clamp(min=-30).softmax(1)
        return ((chances * distances).sum(1) / distances.mean() + 2e-3).log().mean()

    start = design_patterns(prior, (32, 32), 4, CODE_LENGTH, PHOTONS)
    return refine(start, confusion, steps=200, rate=0.15)


class PositionTask:
    """Trains a position decoder, on spheres that are drawn once and read with fresh noise."""

    def __init__(self, reader: PositionDecoder, code: Tensor) -> None:
        self.network, atlas = reader, cells(spheres(1, 0.85), 30_000)
        self._contrasts = ForwardModel.from_patterns(code.float()).measure(atlas)
        self._truth = atlas.flatten(1) * atlas[0].numel()

    def loss(self, rng: np.random.Generator, count: int = 256) -> Tensor:
        chosen = torch.from_numpy(rng.integers(len(self._truth), size=count))
        photons = torch.from_numpy(light_levels(rng, count, PHOTONS, 0.7)).float()[:, None]
        contrasts = self._contrasts[chosen]
        contrasts = contrasts + torch.randn_like(contrasts) / photons.sqrt()
        with full_precision(contrasts.device):
            images = self.network(contrasts, PIXELS / photons)
        return ((images - self._truth[chosen]).square().mean(1) + 0.05).log().mean()

    def validate(self) -> float:
        return -self.loss(np.random.default_rng(0), 2048).item()


def training_data(model: SinglePixelModel) -> TrainingData:
    """Spheres are drawn afresh each time, so the training data serve for calibration too."""
    device = model.fingerprints.device
    own = PatternSampler(
        spi_recipe.instrument(model.patterns()), device, model.with_position_decoder
    )
    one, several = spheres(1, 0.85), spheres(10, 0.5)
    crowd = SimulatedExamples(with_haze(several), PHOTONS, nominal_fraction=0.5)
    training = [
        BatchSource(
            own.prefixes([CODE_LENGTH]),
            SimulatedExamples(one, PHOTONS, nominal_fraction=0.85),
            0.25,
        ),
        BatchSource(
            own.prefixes(geometric_counts(3, 33)),
            SimulatedExamples(with_haze(spheres(2, 0.7)), PHOTONS),
            0.3,
        ),
        BatchSource(own.prefixes(geometric_counts(10, COUNT)), crowd, 0.3),
        BatchSource(other_instruments(device), crowd, 0.15),
    ]
    validation = [
        BatchSource(
            own.prefixes([CODE_LENGTH]),
            SimulatedExamples(spheres(1, 1.0), PHOTONS, nominal_fraction=1),
        ),
        BatchSource(own.prefixes([60]), SimulatedExamples(several, PHOTONS, nominal_fraction=1)),
    ]
    return TrainingData(training, training, validation)


def with_new_design() -> SinglePixelModel:
    """New patterns, and a decoder for their position code."""
    prior = prior_of(spheres(3, 0.7), SHAPE)
    patterns = design_patterns(prior, (32, 32), 4, COUNT, PHOTONS, prefix=position_code(prior))
    model = spi_recipe.blank_model(
        "unrolled", spi_recipe.SIZES, prior.variances, patterns, "linear", PHOTONS, CODE_LENGTH
    )
    task = PositionTask(model.reader, patterns[:CODE_LENGTH])
    fit(task, Budget(steps=POSITION_STEPS), POSITION_RATES)
    return model


def main() -> None:
    line = recipe.parser(__doc__, 20, SHIPPED)
    line.add_argument("--new-design", action="store_true", help="with a new position code")
    given = line.parse_args()
    design = with_new_design() if given.new_design else spi_recipe.stored("beads")
    model = spi_recipe.with_general_network(design).to(given.device)
    data = training_data(model)
    task = ReconstructionTask(model.network, model.prior, data)
    record = recipe.train(task, spi_recipe.FIRST_RATES, given, "beads")
    card = Card(
        name="beads",
        data="Drawn projections of 1 to 10 solid spheres.",
        limits="For equal spheres 14 to 52 pixels wide, wholly in the field. Five patterns place "
        "one sphere only, and best one that is 36 pixels wide.",
    )
    others = "u2os nuclei", "small nuclei", "u2os actin", "mitochondria", "maize"
    unfamiliar = spi_recipe.unfamiliar_tiles(given.images, *others)
    record |= recipe.origin(spi_recipe.GENERAL)
    spi_recipe.ship(model, card, record, data, unfamiliar, given)


if __name__ == "__main__":
    main()
