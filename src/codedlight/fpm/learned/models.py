"""FPM networks to and from model files."""

from typing import TypeAlias, cast

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.fpm.learned.restorer import Restorer
from codedlight.fpm.learned.three_stage import ThreeStages
from codedlight.fpm.physics import patterns, sampling
from codedlight.fpm.physics.leds import pattern_weights
from codedlight.fpm.setup import FpmSetup
from codedlight.learning.model import Card, Model, compact_weights

Network: TypeAlias = Restorer | ThreeStages

ARCHITECTURES: dict[str, type[Network]] = {"restorer": Restorer, "three-stage": ThreeStages}
SAME_SAMPLING = 0.06
"""Calibration changes the aperture by less than this share."""
SAME_DIRECTION = 0.25
"""In apertures. Calibration moves an instrument's LEDs by less than this."""


def to_model(network: Network, card: Card) -> Model:
    """The network as it is stored."""
    architecture = "restorer" if isinstance(network, Restorer) else "three-stage"
    return Model("fpm", architecture, network.config, card, compact_weights(network))


def from_model(model: Model) -> Network:
    """The network on the CPU. A model for anything else raises InputError."""
    if model.kind != "fpm" or model.architecture not in ARCHITECTURES:
        raise InputError(
            f"model '{model.card.name}' is a {model.kind} model of architecture "
            f"'{model.architecture}', which cannot serve FPM. Use tissue or targets."
        )
    return cast(Network, model.build(ARCHITECTURES[model.architecture]))


def fingerprint(setup: FpmSetup) -> Array:
    """The pupil's size on the model's grid, then each LED's x, its y, and its weight by frame."""
    cycles = sampling.pupil_cycles(setup) / sampling.samples_per_pixel(setup)
    spots, weights = patterns.directions(setup), pattern_weights(setup)
    return np.concatenate([[cycles], spots.real, spots.imag, weights.ravel()], dtype=np.float32)


def trained_patterns(network: ThreeStages, setup: FpmSetup, name: str) -> Array:
    """The patterns that a three-stage model expects, if ``setup`` has its optics and LEDs."""
    own, leds = network.instrument.cpu().numpy(), setup.leds.count
    stated = fingerprint(setup)[: 1 + 2 * leds]
    if (
        len(own) != len(stated) + network.simple.head.in_channels * leds
        or abs(stated[0] / own[0] - 1) > SAME_SAMPLING
        or abs(stated[1:] - own[1 : len(stated)]).max() > SAME_DIRECTION
    ):
        raise InputError(
            f"model '{name}' takes raw frames, and was trained for other optics or LEDs. "
            "Train one for this setup, or use tissue or targets."
        )
    return np.asarray(own[len(stated) :].reshape(-1, leds), float)
