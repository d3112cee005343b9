"""Training images: random crops of whole fields of view, with their augmentation."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.core.devices import CPU
from codedlight.core.errors import InputError, blaming
from codedlight.core.settings import Images
from codedlight.learning.datasets import field_groups, read_stacks, split_fields
from codedlight.learning.devices import to_device
from codedlight.singlepixel.learned.prior import Prior, unit_mean

BACKGROUND_PERCENTILE = 1
"""The darkest part of a field is taken for the camera's offset, which a photon counter lacks."""
SECTIONED_FRACTION = 0.8
"""This many tiles lose their own background too, as a confocal microscope rejects stray light."""
EMPTY_LEVEL = 0.05
"""A tile whose mean is below this fraction of its field's bright level holds only camera noise."""
ROTATED_FRACTION = 0.5
"""This many tiles are rotated and rescaled. The rest keep their pixels, and so their sharpness."""
PRIOR_TILES = 512
"""Enough tiles of 128 × 128 to fit a prior's ten variances steadily."""


class Tiles(Protocol):
    """A source of training images."""

    def __call__(
        self, rng: Generator, count: int, shape: tuple[int, int], device: torch.device = CPU
    ) -> Tensor:
        """Float32 tiles (count, y, x) on ``device``, each with mean 1."""


def has_contrast(field: Array) -> bool:
    """Whether a field (y, x) shows anything above its background."""
    return bool(field.max() > np.percentile(field, BACKGROUND_PERCENTILE))


class RandomCrops:
    """``Tiles`` from images (y, x), flipped, rotated and magnified within ``magnification``.

    With None they keep their own pixels, as tiles to validate on must. The CPU chooses the
    places, and the device cuts the whole batch at once from its own copy of the images.
    """

    def __init__(
        self, images: Sequence[Array], magnification: tuple[float, float] | None = (0.8, 1.25)
    ) -> None:
        shown = list(filter(has_contrast, images))
        if not shown:
            raise InputError("the images are blank. Give images that show the specimen.")
        self._shapes = np.array([image.shape for image in shown])
        self._areas = self._shapes.prod(1)
        self._starts = self._areas.cumsum() - self._areas
        pixels, self._bright = np.empty(self._areas.sum(), np.float32), np.empty(len(shown))
        for number, (image, start) in enumerate(zip(shown, self._starts, strict=True)):
            field = (image - np.percentile(image, BACKGROUND_PERCENTILE)).clip(min=0)
            field = field / field.max()
            pixels[start : start + field.size] = field.ravel()
            self._bright[number] = np.percentile(field, 99)
        self._pixels = {CPU: torch.from_numpy(pixels)}
        self._magnification = np.log(magnification or (1, 1))
        self._rotated_fraction = ROTATED_FRACTION if magnification else 0

    def __call__(
        self, rng: Generator, count: int, shape: tuple[int, int], device: torch.device = CPU
    ) -> Tensor:
        if device not in self._pixels:
            self._pixels[device] = self._pixels[CPU].to(device)
        transposed = rng.random(count) < 0.5
        extents = np.where(transposed[:, None], shape[::-1], shape)
        fields, corners = self._places(rng, extents)
        sizes = self._shapes[fields]
        centres = corners + (np.minimum(extents, sizes) - 1) / 2
        # A step down the tile and a step across it, each as y + ix in the field.
        steps = np.where(transposed[:, None], [1j, 1], [1, 1j]) * rng.choice([-1, 1], (count, 2))
        least, most = self._magnification
        rotations = np.exp(2j * np.pi * rng.random(count) - rng.uniform(least, most, count))
        rotated = (rng.random(count) < self._rotated_fraction) | (sizes < extents).any(1)
        steps[rotated] *= rotations[rotated, None]
        maps = np.stack([steps.real, steps.imag], 1)
        order = np.argsort(rotated, kind="stable")  # What a seed trains depends on this order.
        places = (part[order] for part in (self._starts[fields], sizes, centres, maps))
        tiles = _resampled(self._pixels[device], shape, *places)
        # A background is the level below which up to a tenth of the tile lies.
        ranked = tiles[:, ::4, ::4].flatten(1).sort().values
        ranks = (0.1 * rng.random((count, 1)) * ranked.shape[1]).astype(np.int64)
        sectioned = to_device(rng.random((count, 1)) < SECTIONED_FRACTION, device)
        backgrounds = ranked.gather(1, to_device(ranks, device)) * sectioned
        return unit_mean(tiles.sub_(backgrounds[..., None]).clamp_(min=0).add_(1e-9))

    def _places(self, rng: Generator, extents: Array) -> tuple[Array, Array]:
        """The field and the corner (y, x) of each tile, redrawn while a sample of it is empty."""
        fields, corners = np.zeros(len(extents), int), np.zeros_like(extents)
        empty, probes = np.arange(len(extents)), (np.arange(12) + 0.5) / 12
        for _ in range(20):
            drawn = rng.choice(len(self._areas), len(empty), p=self._areas / self._areas.sum())
            sizes = self._shapes[drawn]
            inside = np.minimum(extents[empty], sizes)
            fields[empty], corners[empty] = drawn, rng.integers(sizes - inside + 1)
            y, x = (corners[empty, :, None] + inside[..., None] * probes).astype(int).swapaxes(0, 1)
            rows = self._starts[drawn, None] + y * sizes[:, 1:]
            means = self._pixels[CPU].numpy()[rows[..., None] + x[:, None]].mean((1, 2))
            empty = empty[means <= EMPTY_LEVEL * self._bright[drawn]]
            if not len(empty):
                break
        return fields, corners


def _resampled(
    pixels: Tensor, shape: tuple[int, int], starts: Array, sizes: Array, centres: Array, maps: Array
) -> Tensor:
    """Tiles by linear interpolation in fields that lie row by row in ``pixels``, from ``starts``.

    ``sizes`` and ``centres`` are (count, yx). ``maps`` (count, yx, yx) turn offsets in a tile into
    offsets in its field, which is mirrored beyond its edges.
    """
    device = pixels.device
    numbers = np.concatenate([maps, centres[..., None], sizes[..., None]], 2)
    by_y, by_x, middle, size = to_device(numbers, device)[..., None, None].unbind(2)
    y, x = (torch.arange(side, device=device) - (side - 1) / 2 for side in shape)
    places = (middle + 0.5 + by_y * y[:, None]) + by_x * x
    places.addcmul_((places / (2 * size)).round_(), size, value=-2).abs_().sub_(0.5).clamp_(min=0)
    before = places.floor().clamp_(max=(size - 2).clamp(min=0))
    down, across = places.sub_(before).clamp_(max=1).unbind(1)
    moves = np.stack([starts, sizes[:, 1], sizes[:, 1] * (sizes[:, 0] > 1), sizes[:, 1] > 1])
    start, width, next_row, next_column = to_device(moves, device)[..., None, None]
    first = before[:, 0].long().mul_(width).add_(before[:, 1].long()).add_(start)

    def at(indices: Tensor) -> Tensor:
        return pixels.index_select(0, indices.flatten()).view(indices.shape)

    def row(left: Tensor) -> Tensor:
        return at(left).lerp_(at(left + next_column), across)

    return row(first).lerp_(row(first + next_row), down)


def textures(
    rng: Generator, count: int, shape: tuple[int, int], device: torch.device = CPU
) -> Tensor:
    """``Tiles`` of no specimen in particular: random clouds, patches, spots and networks."""
    frequencies = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1]))
    tiles = []
    for _ in range(count):
        spectrum = (1 + (frequencies * 2 ** rng.uniform(2.5, 7)) ** 2) ** -rng.uniform(0.7, 3)
        noise = np.fft.irfft2(np.fft.rfft2(rng.normal(size=shape)) * spectrum, shape)
        noise = (noise - noise.mean()) / max(noise.std(), 1e-9)
        level = np.quantile(noise[::2, ::2], rng.uniform(0.2, 0.99))
        kinds = (
            np.exp(rng.uniform(0.2, 1) * noise),
            noise >= level,
            np.maximum(noise - level, 1e-6),
            1 / (1 + (noise / rng.uniform(0.05, 0.3)) ** 2),
        )
        tiles.append(kinds[rng.integers(len(kinds))].astype(np.float32))
    return unit_mean(to_device(np.stack(tiles), device))


@dataclass(frozen=True)
class TileSplit:
    """Tiles to learn from, and tiles of other fields to validate on."""

    training: Tiles
    validation: Tiles


def prior_of(tiles: Tiles, shape: tuple[int, int]) -> Prior:
    """Their statistics, in images of this shape."""
    count = min(PRIOR_TILES, max(16, PRIOR_TILES * 128**2 // (shape[0] * shape[1])))
    return Prior.fit(tiles(np.random.default_rng(0), count, shape))


def split_images(images: Images) -> TileSplit:
    """Tiles from the user's images. Whole fields are held out, or a fifth of a lone image."""
    with blaming(images if isinstance(images, str | os.PathLike) else None):
        stacks = [list(filter(has_contrast, stack)) for stack in read_stacks(images)]
        planes = [plane for stack in stacks for plane in stack]
        if not planes:
            raise InputError("the images are blank. Give images that show the specimen.")
        if len(planes) == 1:
            tall = max(planes[0], planes[0].T, key=len)
            edge = len(tall) - max(1, len(tall) // 5)
            tall = tall if has_contrast(tall[edge:]) else tall[::-1].copy()
            if not has_contrast(tall[edge:]):
                raise InputError(
                    "a strip of this one image must be held out for validation, but both its ends "
                    "are blank. Give two images or more."
                )
            training, validation = [tall[:edge]], [tall[edge:]]
        else:
            groups = split_fields(field_groups([len(stack) for stack in stacks if stack]))
            training, validation = ([planes[n] for run in runs for n in run] for runs in groups)
        return TileSplit(RandomCrops(training), RandomCrops(validation, None))
