"""Train the paper's recipe on nuclei: Eq. 1's patterns, DCCM-Net, and a U-Net for each ratio.

DCCM-Net, narrowed to suit a CPU, and its patterns share the minutes. The U-Nets, and DCCM-Net's
adaptation to the other zooms, get a fiftieth of them each. Our own network, with its patterns, gets
the same minutes as DCCM-Net, on the same images and from random weights.
"""

from argparse import Namespace
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from codedlight.learning.loop import fit
from codedlight.learning.model import Card
from codedlight.learning.optimiser import LearningRates
from codedlight.singlepixel.learned.calibration import calibrate
from codedlight.singlepixel.learned.datasets import TrainingData, simulated_data
from codedlight.singlepixel.learned.models import SinglePixelModel
from codedlight.singlepixel.learned.paper import PATTERN_RATES, PatternTask, merge_evenly
from codedlight.singlepixel.learned.task import LEARNING_RATES, ReconstructionTask
from codedlight.singlepixel.learned.tiles import TileSplit, prior_of, textures
from codedlight.singlepixel.physics.forward import merge
from training import recipe, sources, spi_recipe

SOURCE = "u2os nuclei"
COUNT = 512
WIDTH = 16
PATTERN_FRACTION = 0.06
SMALL_FRACTION = 0.02
U_NET_COUNTS = (82, 164, 328)
"""The paper's sampling ratios of 0.5, 1 and 2%."""


def nuclei(images: Path) -> TileSplit:
    """One source at about its own magnification, as the paper's networks know one specimen."""
    return TileSplit(
        sources.training(images, SOURCE, (0.8, 1.25)), sources.validation(images, SOURCE)
    )


def stored(folder: Path) -> SinglePixelModel:
    return spi_recipe.stored(folder / "dccm-nuclei.safetensors")


def train_baseline(
    name: str,
    model: SinglePixelModel,
    tiles: TileSplit,
    given: Namespace,
    fraction: float,
    rates: LearningRates | None = None,
    pattern_minutes: float | None = None,
) -> None:
    counts = [model.count] if model.architecture == "u-net" else [164, 328]
    setup = spi_recipe.instrument(model.patterns())
    data = simulated_data(model.to(given.device), setup, tiles, counts)
    shortened = recipe.changed(given, minutes=fraction * given.minutes)
    task = ReconstructionTask(model.network, model.prior, data)
    record = recipe.train(task, rates or LEARNING_RATES[model.architecture], shortened, name)
    record |= {"pattern_minutes": pattern_minutes} if pattern_minutes else {}
    store(name, model, data, record, given)


def store(
    name: str, model: SinglePixelModel, data: TrainingData, record: dict, given: Namespace
) -> None:
    calibrate(model, data, record["steps"], textures)
    card = Card(
        name=name,
        data="Fluorescence micrographs of nuclei, about 30 pixels wide.",
        credit=recipe.credit("bbbc039"),
        limits="A baseline, trained for far less than the paper's week.",
        training=record,
    )
    recipe.store(model.to_model(card), given.out)


def ours(tiles: TileSplit, given: Namespace) -> None:
    name, model = "unrolled-nuclei", spi_recipe.untrained(tiles.training)
    record = spi_recipe.train_with_patterns(
        model, tiles.training, [SOURCE], 1, spi_recipe.FIRST_RATES, given, name
    )
    setup = spi_recipe.instrument(model.patterns())
    store(name, model, simulated_data(model, setup, tiles, [60, 164]), record, given)


def patterns_and_network(tiles: TileSplit, given: Namespace, patterns_file: Path) -> None:
    minutes = PATTERN_FRACTION * given.minutes
    if not patterns_file.exists():
        task = PatternTask(COUNT, spi_recipe.SHAPE, tiles.training, given.device)
        fit(task, recipe.budget(recipe.changed(given, minutes=minutes)), PATTERN_RATES)
        patterns_file.parent.mkdir(exist_ok=True)
        save_file({"patterns": task.network().detach().cpu().to(torch.int8)}, patterns_file)
    patterns = merge(load_file(patterns_file)["patterns"], 4)
    sizes, prior = (
        {"count": COUNT, "width": WIDTH},
        prior_of(tiles.training, spi_recipe.SHAPE).variances,
    )
    model = spi_recipe.blank_model("dccm", sizes, prior, patterns, design="given")
    train_baseline(
        "dccm-nuclei", model, tiles, given, 1 - PATTERN_FRACTION, pattern_minutes=minutes
    )


def u_nets(tiles: TileSplit, given: Namespace, patterns_file: Path) -> None:
    patterns, prior = (
        load_file(patterns_file)["patterns"],
        prior_of(tiles.training, spi_recipe.SHAPE).variances,
    )
    for count in U_NET_COUNTS:
        merged = merge(patterns[:count], 4)
        model = spi_recipe.blank_model("u-net", {"count": count}, prior, merged, design="given")
        train_baseline(f"unet-nuclei-{count}", model, tiles, given, SMALL_FRACTION)


def other_zooms(tiles: TileSplit, given: Namespace, patterns_file: Path) -> None:
    base, patterns = stored(given.out), load_file(patterns_file)["patterns"]
    for zoom in (2, 1):
        sizes, merged = base.config["options"], merge_evenly(patterns, zoom)
        model = spi_recipe.blank_model("dccm", sizes, base.prior.variances, merged, design="given")
        model.network.load_state_dict(base.network.state_dict())
        train_baseline(f"dccm-nuclei-zoom{zoom}", model, tiles, given, SMALL_FRACTION)


def main() -> None:
    line = recipe.parser(__doc__, 60, recipe.BASELINES)
    line.add_argument("whose", choices=("paper", "ours"))
    given = line.parse_args()
    tiles, patterns_file = nuclei(given.images), Path("build") / "equation1.safetensors"
    if given.whose == "ours":
        ours(tiles, given)
        return
    patterns_and_network(tiles, given, patterns_file)
    given.resume = False
    u_nets(tiles, given, patterns_file)
    other_zooms(tiles, given, patterns_file)


if __name__ == "__main__":
    main()
