"""The fluorescence training images, by source: one laboratory's images of one stain.

A model is validated on a tenth of the fields of its largest sources, and on the whole of those in
``LEFT_OUT``, which no single-pixel model trains on. The second tells how it will do elsewhere.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.io.images import read_image
from codedlight.learning.datasets import split_fields
from codedlight.singlepixel.learned.tiles import RandomCrops


class Source(NamedTuple):
    pattern: str
    shapes: tuple[tuple[int, int], ...] = ()
    """BBBC038 pools many laboratories, which only the sizes of their images tell apart."""
    is_dark_on_light: bool = False
    """A stain's optical density looks like fluorescence, and brings crowded tissue."""


SOURCES = {
    "u2os nuclei": Source("nuclei/bbbc039*"),
    "large nuclei": Source("nuclei/dsb2018*", ((360, 360),)),
    "small nuclei": Source("nuclei/dsb2018*", ((256, 256),)),
    "tissue nuclei": Source("nuclei/dsb2018*", ((256, 320), (603, 1272), (1040, 1388))),
    "dim nuclei": Source("nuclei/dsb2018*", ((512, 640), (260, 347))),
    "painted nuclei": Source("nuclei/cpjump1*"),
    "u2os actin": Source("actin/bbbc006*"),
    "painted actin": Source("actin/cpjump1*"),
    "fibres": Source("actin/bpae*"),
    "mitochondria": Source("mitochondria/*"),
    "reticulum": Source("reticulum/*"),
    "maize": Source("plant/maize*"),
    "arabidopsis": Source("plant/arabidopsis*"),
    "whole cells": Source("phase/*"),
    "sections": Source("tissue/*", is_dark_on_light=True),
}
LEFT_OUT = ("painted nuclei", "dim nuclei", "reticulum", "arabidopsis")
WITH_HELD_OUT_FIELDS = ("u2os nuclei", "u2os actin", "mitochondria")


@cache
def fields(images: Path, name: str) -> list[Array]:
    """Stacks give every fourth plane."""
    source = SOURCES[name]
    read = (read_image(path) for path in sorted(images.glob(source.pattern)))
    planes = [plane for image in read for plane in image.reshape(-1, *image.shape[-2:])[::4]]
    planes = [plane for plane in planes if plane.shape in source.shapes or not source.shapes]
    return [-np.log(1.0 + plane) for plane in planes] if source.is_dark_on_light else planes


def training(images: Path, name: str, magnification: tuple[float, float]) -> RandomCrops:
    assert name not in LEFT_OUT
    own = fields(images, name)
    return RandomCrops(split_fields(own)[0] if name in WITH_HELD_OUT_FIELDS else own, magnification)


def validation(
    images: Path, name: str, magnification: tuple[float, float] | None = None
) -> RandomCrops:
    assert name in LEFT_OUT + WITH_HELD_OUT_FIELDS
    own = fields(images, name)
    return RandomCrops(own if name in LEFT_OUT else split_fields(own)[1], magnification)
