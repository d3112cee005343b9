"""A coarse grid of cells over the field, and the patterns as that grid sees them.

An image on a grid is its lowest cosines, so grids of any two sizes convert to each other exactly.
"""

import math
from functools import cached_property, lru_cache

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from codedlight.core.devices import CPU
from codedlight.singlepixel.learned.prior import gaussian_matrix
from codedlight.singlepixel.physics.cosines import Cosines, cosine_basis

LEAST_SIDE = 2
"""A field has no gradient across fewer cells."""


def shape_for(cells: float, within: tuple[int, int]) -> tuple[int, int]:
    """About so many square cells over a field of the shape ``within``, but none finer than it."""
    scale = min(math.sqrt(cells / math.prod(within)), 1)
    down, across = (min(max(round(side * scale), LEAST_SIDE), side) for side in within)
    return down, across


def frequencies(shape: tuple[int, int], coarse: tuple[int, int]) -> Tensor:
    """Of each cosine (y, x) of a grid, over the highest of a ``coarse`` one."""
    down, across = (torch.arange(side) / own for side, own in zip(shape, coarse, strict=True))
    return torch.hypot(down[:, None], across)


@lru_cache(maxsize=64)
def _resampling(before: int, after: int) -> Tensor:
    kept = min(before, after)
    return cosine_basis(after)[:kept].T @ cosine_basis(before)[:kept] * math.sqrt(after / before)


def resampled(images: Tensor, shape: tuple[int, int]) -> Tensor:
    """Images (..., y, x) on a grid of another ``shape``, with the same mean."""
    down, across = map(_resampling, images.shape[-2:], shape)
    return down @ (images @ across.T)


def rows_on(rows: Tensor, shape: tuple[int, int]) -> Tensor:
    """Rows of a measurement matrix (..., y, x), as they measure images of another ``shape``."""
    return resampled(rows, shape) * (math.prod(rows.shape[-2:]) / math.prod(shape))


def interpolated(fields: Tensor, shape: tuple[int, int]) -> Tensor:
    """Fields (..., y, x) on a finer grid. Unlike ``resampled`` it keeps a variance positive."""
    flat = fields.reshape(1, -1, *fields.shape[-2:])
    return interpolate(flat, shape, mode="bilinear").view(*fields.shape[:-2], *shape)


def averaging(size: int, length: float) -> Tensor:
    """The (size, size) matrix of Gaussian means along a line."""
    weights = gaussian_matrix(size, length)
    return weights / weights.sum(1, keepdim=True)


class Grid(Cosines):
    """Its methods take fields shaped (..., y, x). Lengths are in cells."""

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__(shape, CPU)
        self.shape, self.cells = shape, math.prod(shape)

    def summed(self, fields: Tensor, length: float) -> Tensor:
        """Sums around each cell, weighted by a Gaussian that is 1 at its middle."""
        down, across = (gaussian_matrix(side, length) for side in self.shape)
        return down @ (fields @ across)

    def averaged(self, fields: Tensor, length: float) -> Tensor:
        """Gaussian means around each cell."""
        down, across = (averaging(side, length) for side in self.shape)
        return down @ (fields @ across.T)

    def gradient(self, images: Tensor) -> Tensor:
        """The slopes (..., 2, y, x) along y and x."""
        down, across = self._derivatives
        return torch.stack([down @ images, images @ across.T], -3)

    @cached_property
    def _derivatives(self) -> list[Tensor]:
        def along(side: int) -> Tensor:
            rates = math.pi / side * torch.arange(side)
            slopes = -rates * torch.sin(rates * (torch.arange(side)[:, None] + 0.5))
            return slopes * math.sqrt(2 / side) @ cosine_basis(side)

        return [along(side) for side in self.shape]

    def covariance(self, spectrum: Tensor) -> Tensor:
        """The (cells, cells) covariance of a field whose cosines have these variances (y, x)."""
        down, across = (cosine_basis(side) for side in self.shape)
        by_column = torch.einsum("uv,va,vb->uab", spectrum, across, across)
        pairs = torch.einsum("ui,uj,uab->iajb", down, down, by_column)
        return pairs.reshape(self.cells, self.cells)

    def smooth_modes(self, length: float, least: float) -> Tensor:
        """Columns (cells, modes) that make up a field of unit variance and this correlation length.

        Those with less than ``least`` of the first one's variance are left out.
        """
        parts = [torch.linalg.eigh(gaussian_matrix(side, length)) for side in self.shape]
        (down_sizes, down), (across_sizes, across) = parts
        sizes = torch.outer(down_sizes, across_sizes)
        rows, columns = torch.nonzero(sizes > least * sizes.max(), as_tuple=True)
        modes = down[:, None, rows] * across[:, columns] * sizes[rows, columns].sqrt()
        return torch.flatten(modes, 0, 1)
