"""``design`` for a single-pixel microscope: the patterns' grid, and where they come from.

Method "ordered" is ``learned.patterns``, for a model's prior, some images' or a general one. Method
"paper" learns the patterns by the confocal paper's Eq. 1, in ``learned.paper``.
"""

import math
from functools import partial

import torch
from torch import Tensor

from codedlight.core.devices import resolve_device
from codedlight.core.errors import InputError
from codedlight.core.progress import Progress
from codedlight.core.settings import DesignSettings, one_of
from codedlight.learning.loop import Budget, fit
from codedlight.learning.model import load_model
from codedlight.singlepixel.learned.cycles import design_cycle
from codedlight.singlepixel.learned.models import SinglePixelModel
from codedlight.singlepixel.learned.paper import PATTERN_RATES, PatternTask, merge_evenly
from codedlight.singlepixel.learned.patterns import design_patterns
from codedlight.singlepixel.learned.prior import Prior
from codedlight.singlepixel.learned.tiles import prior_of, split_images
from codedlight.singlepixel.physics.forward import unmerge
from codedlight.singlepixel.setup import Patterns, SinglePixelSetup
from codedlight.singlepixel.workload import check_design

USUAL_PHOTONS = 3000.0
"""A pair's photons when the user states none: about the paper's light level."""
PAPER_MINUTES = 2.0
"""The default budget for Eq. 1, which suits one core."""
SAME_LIGHT = 2.0
"""Patterns designed for one light level serve as well within this factor of it."""
MOST_VALUES = 2**30
"""Pattern pixels in one design: a gigabyte."""
MOST_LEARNED_VALUES = 2**27
"""Learning keeps about eight float32 copies of the patterns, which makes 4 GB."""


def design(
    setup: SinglePixelSetup, settings: DesignSettings, progress: Progress
) -> SinglePixelSetup:
    """``setup`` with the patterns that ``settings`` ask for."""
    method = one_of(settings.method, ("ordered", "paper"), "design method")
    if settings.weighted:
        raise InputError("mirrors are on or off, so only LEDs can be weighted. Leave that out.")
    zoom = stated_zoom(setup, settings.zoom)
    check_design(setup, zoom)
    if method == "paper" and settings.cycle > 1:
        raise InputError("the paper's patterns are one set. Leave out method or cycle.")
    if method == "paper":
        return with_patterns(setup, _learned_patterns(setup, settings, zoom or 1, progress))
    source: Prior | SinglePixelModel = Prior()
    if settings.model is not None:
        source = SinglePixelModel.from_model(load_model(settings.model))
    elif settings.images is not None:
        source = prior_of(split_images(settings.images).training, setup.image.shape)
    count, cycle = settings.count, settings.cycle
    patterns = ordered_patterns(setup, source, count, settings.photons, zoom, progress, cycle)
    return with_patterns(setup, patterns, count if cycle > 1 else None)


def stated_zoom(setup: SinglePixelSetup, zoom: int | None) -> int | None:
    """The zoom that was asked for, or else the one that the setup's [patterns] state."""
    if zoom is None:
        stated = setup.patterns.shape or setup.patterns.array is not None
        return setup.zoom if stated else None
    height, width = setup.image.shape
    if zoom < 1 or height % zoom or width % zoom:
        raise InputError(
            f"zoom {zoom} does not divide the image's {height} × {width} pixels. "
            "Choose one that does."
        )
    return zoom


def with_patterns(
    setup: SinglePixelSetup, patterns: Tensor, per_frame: int | None = None
) -> SinglePixelSetup:
    """The same instrument showing ``patterns``, without the old readings and truth."""
    return setup.replace(
        patterns=Patterns(array=patterns.to(torch.int8).cpu().numpy(), per_frame=per_frame),
        readings=setup.readings.replace(file=None, variable=None),
        truth=None,
        origin=None,
    )


def ordered_patterns(
    setup: SinglePixelSetup,
    source: Prior | SinglePixelModel,
    count: int,
    photons: float | None,
    zoom: int | None,
    progress: Progress,
    cycle: int = 1,
) -> Tensor:
    """Patterns (cycle × count, y, x) for a prior or a model. With no ``zoom``, one is chosen."""
    if isinstance(source, SinglePixelModel) and source.architecture != "unrolled":
        if cycle > 1:
            raise InputError(
                "this model serves only its own set of patterns. Leave out cycle, or design for "
                "another model, such as 'cells'."
            )
        return _own_patterns(setup, source, count, zoom)
    # A cycle measures the coarse structure again in each set.
    working = _working_zoom(setup.image.shape, count * (cycle + 1) // 2, zoom or 1)
    height, width = setup.image.shape
    zoom = zoom or math.gcd(working, height, width)
    _check_count(setup, cycle * count, zoom, MOST_VALUES)
    prior, prefix = source, None
    if isinstance(source, SinglePixelModel):
        prior, photons = source.prior, photons or source.photons
        same_field = setup.image.shape == source.image_shape
        ratio = photons / source.photons
        # A position code only gains from more light.
        suited = ratio >= 1 / SAME_LIGHT and (ratio <= SAME_LIGHT or source.reader is not None)
        if source.design and same_field and suited and source.zoom % working == 0:
            prefix = unmerge(source.patterns(), source.zoom // working)
    assert isinstance(prior, Prior)
    make = (
        partial(design_cycle, cycle=cycle) if cycle > 1 else partial(design_patterns, prefix=prefix)
    )
    patterns = make(
        prior,
        (math.ceil(height / working), math.ceil(width / working)),
        working,
        count,
        photons=photons or USUAL_PHOTONS,
        has_sums=setup.readings.mode == "pairs",
        progress=progress,
    )
    return unmerge(patterns, working // zoom)[:, : height // zoom, : width // zoom]


def _learned_patterns(
    setup: SinglePixelSetup, settings: DesignSettings, zoom: int, progress: Progress
) -> Tensor:
    """The paper's patterns: learned at the image's own size, then merged to the zoom."""
    if settings.images is None:
        raise InputError("the paper's patterns are learned from images. Give --images.")
    tiles, device = split_images(settings.images).training, resolve_device(settings.device)
    _check_count(setup, settings.count, 1, MOST_LEARNED_VALUES)
    task = PatternTask(settings.count, setup.image.shape, tiles, device, settings.seed)
    budget, stage = Budget(settings.minutes or PAPER_MINUTES), "Learning patterns"
    fit(task, budget, PATTERN_RATES, seed=settings.seed, progress=progress, stage=stage)
    return merge_evenly(task.network().detach().cpu(), zoom)


def _own_patterns(
    setup: SinglePixelSetup, model: SinglePixelModel, count: int, zoom: int | None
) -> Tensor:
    """The paper's networks serve only the patterns that they were trained on."""
    height, width = model.image_shape
    least = model.count if model.architecture == "u-net" else 1
    fits = setup.image.shape == (height, width) and zoom in (None, model.zoom)
    if not (model.design and fits and least <= count <= model.count):
        raise InputError(
            f"this model serves only its own {model.count} patterns, at zoom {model.zoom} on a "
            f"{height} × {width} image. Use those, or design for another model, such as 'cells'."
        )
    return model.patterns()[:count]


def _working_zoom(shape: tuple[int, int], count: int, finest: int) -> int:
    """The coarsest multiple of ``finest`` that leaves room for ``count`` patterns.

    One that divides the image is preferred, if it is more than half as coarse.
    """
    # A grid this fine holds all that the patterns can resolve, and a finer one only costs time.
    wanted = max(32 * 32, 2.5 * count)
    coarsest = max(1, int((shape[0] * shape[1] / wanted) ** 0.5 / finest)) * finest
    near = range(coarsest, coarsest // 2, -finest)
    return next((zoom for zoom in near if math.gcd(*shape) % zoom == 0), coarsest)


def _check_count(setup: SinglePixelSetup, count: int, zoom: int, most_values: int) -> None:
    height, width = (side // zoom for side in setup.image.shape)
    if count * height * width > most_values:
        raise InputError(
            f"{count} patterns of {height} × {width} are more than can be made at once: the most "
            f"is {most_values // (height * width)}. Lower the count, or use a Hadamard family."
        )
