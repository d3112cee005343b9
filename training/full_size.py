"""Train one of the papers' networks at full size, which takes a GPU.

DCCM-Net has the published 9 stages of 128 channels, under the patterns of the narrow baseline. The
hybrid paper states no width, so its networks get the original U-Net's 64 channels. Each file is
about 12 MB, and is not kept with the code.
"""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from codedlight.fpm.learned import three_stage_training
from codedlight.singlepixel.learned.task import LEARNING_RATES
from training import baselines, hybrid, recipe, spi_recipe

U_NET_WIDTH = 64
ADAM_RATE = 1e-3
"""Wide layers need smaller steps than the narrow baselines' do."""


def dccm(given: Namespace) -> None:
    narrow = baselines.stored(recipe.BASELINES)
    sizes = {"count": narrow.count, "width": 128, "stages": 9}
    patterns, prior = narrow.patterns(), narrow.prior.variances
    model = spi_recipe.blank_model("dccm", sizes, prior, patterns, design="given")
    rates = replace(LEARNING_RATES["dccm"], adam=ADAM_RATE)
    tiles = baselines.nuclei(given.images)
    baselines.train_baseline("dccm-nuclei-full", model, tiles, given, 1, rates)


def main() -> None:
    line = recipe.parser(__doc__, 5, Path("build"))
    line.add_argument("network", choices=("dccm", *hybrid.SPECIMENS))
    given = line.parse_args()
    if given.network == "dccm":
        dccm(given)
        return
    rates = replace(three_stage_training.RATES, adam=ADAM_RATE)
    hybrid.three_stages(f"{given.network}-full", given.network, given, U_NET_WIDTH, rates)


if __name__ == "__main__":
    main()
