"""``design`` for an LED-array microscope."""

import os

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError, blaming
from codedlight.core.settings import DesignSettings, one_of
from codedlight.fpm.physics.patterns import USUAL_SHAPE, RingShape, ring_patterns, weighted
from codedlight.fpm.setup import FpmSetup, Patterns
from codedlight.fpm.workload import check_instrument, check_training_tiles

METHODS = ("rings", "paper")
USUAL_PHOTONS = 3000.0
"""A pixel's count under one LED, which sets the noise that the paper's design allows for."""


def design(setup: FpmSetup, settings: DesignSettings) -> FpmSetup:
    """``setup`` with the patterns that ``settings`` ask for, and without what its frames were."""
    usual = "rings" if settings.images is None else "paper"
    method = one_of(settings.method or usual, METHODS, "FPM design method")
    if settings.zoom is not None:
        raise InputError("zoom is for single-pixel patterns. Leave it out.")
    if (method == "paper") != (settings.images is not None):
        raise InputError(
            "method 'paper' designs from the centre LED's image, and 'rings' from the setup alone. "
            "Give --images with the first only."
        )
    check_instrument(setup)
    setup = without_frames(setup)
    wanted = USUAL_SHAPE if settings.model is None else _expected(setup, settings)
    patterns, shape = (None, wanted) if isinstance(wanted, RingShape) else (wanted, USUAL_SHAPE)
    if settings.cycle > 1 and (patterns is not None or method == "paper"):
        raise InputError(
            "the paper's design and its models have one set of patterns. Leave them or cycle out."
        )
    if patterns is None:
        turns = (
            [at / settings.cycle for at in range(settings.cycle)] if settings.cycle > 1 else [None]
        )
        patterns = (
            _adaptive(setup, settings)
            if method == "paper"
            else np.concatenate(
                [ring_patterns(setup, settings.count, turn, shape) for turn in turns]
            )
        )
        patterns = weighted(setup, patterns) if settings.weighted else patterns
    per_frame = settings.count if settings.cycle > 1 else None
    return setup.replace(patterns=Patterns(array=patterns, per_frame=per_frame))


def without_frames(setup: FpmSetup) -> FpmSetup:
    """The instrument alone: no files, and nothing that is given frame by frame."""
    table = setup.frames
    table = table.replace(
        file=None,
        variable=None,
        exposures_ms=table.exposures_ms if len(table.exposures_ms) == 1 else (),
        dark_array=setup.averaged_dark,
    )
    return setup.replace(patterns=None, frames=table, truth=None, origin=None)


def _expected(setup: FpmSetup, settings: DesignSettings) -> Array | RingShape:
    """The patterns that the model is bound to or, if it serves any, the shape of its best."""
    from codedlight.fpm.learned.models import from_model, trained_patterns
    from codedlight.fpm.learned.three_stage import ThreeStages
    from codedlight.learning.model import load_model

    assert settings.model is not None
    model = load_model(settings.model)
    network = from_model(model)
    if not isinstance(network, ThreeStages):
        return network.ring_shape()
    patterns = trained_patterns(network, setup.channel(setup.channels // 2), model.card.name)
    if len(patterns) != settings.count or settings.weighted:
        raise InputError(
            f"model '{model.card.name}' serves only the {len(patterns)} patterns that it was "
            "trained for. Give that count, without --weighted."
        )
    return patterns


def _adaptive(setup: FpmSetup, settings: DesignSettings) -> Array:
    from codedlight.fpm.learned.adaptive import adaptive_patterns
    from codedlight.learning.datasets import read_stacks

    assert settings.images is not None
    check_training_tiles(setup.replace(patterns=None))
    with blaming(settings.images if isinstance(settings.images, str | os.PathLike) else None):
        image = read_stacks(settings.images)[0][0]
        intensity = image**setup.frames.power
        photons = settings.photons or USUAL_PHOTONS
        return adaptive_patterns(setup, intensity, settings.count, photons, settings.seed)
