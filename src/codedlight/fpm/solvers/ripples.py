"""The basis in which a tile's slowly varying phase is kept, so that it never wraps.

    ψ(y, x) = Σ_jk r_jk cas(2π j y / Y) cas(2π k x / X),    cas t = cos t + sin t

This is the Hartley transform of the padded tile, Y × X, cut off at ``SLOW_BAND``. The coefficients
r are the *ripples*. Each has unit variance, and the frequency (j, k) in the spectrum's pixels.
"""

from functools import lru_cache
from math import pi

import torch
from torch import Tensor

from codedlight.fpm.physics.cpu import fast_length
from codedlight.fpm.physics.grid import TileGrid

SLOW_BAND = 0.5
"""Ripples hold frequencies up to this share of the pupil's radius."""
SAMPLES_A_PERIOD = 2.6
"""Of the finest ripple, on the coarse grid on which the slow phase is examined."""


@lru_cache(maxsize=64)
def _waves(side: int, reach: int, device: torch.device) -> Tensor:
    """(side, orders): cas, for the orders from −reach to reach."""
    cycles = torch.outer(torch.arange(side), torch.arange(-reach, reach + 1)) % side / side
    return ((2 * pi * cycles).cos() + (2 * pi * cycles).sin()).to(device)


class Ripples:
    """For one tile. ``frequencies`` is each ripple's, in units of the pupil's radius."""

    def __init__(self, grid: TileGrid) -> None:
        self.device, radii = grid.device, grid.pupil_radii_px
        self.reaches = [max(1, int(radius * SLOW_BAND)) for radius in radii]
        self.orders = [torch.arange(-n, n + 1, device=grid.device) for n in self.reaches]
        self.frequencies = torch.hypot(
            self.orders[0][:, None] / radii[0], self.orders[1] / radii[1]
        )
        y, x = (fast_length(SAMPLES_A_PERIOD * reach + 1) for reach in self.reaches)
        self.coarse_shape = y, x

    def _bases(self, shape: tuple[int, ...]) -> list[Tensor]:
        return [_waves(*axis, self.device) for axis in zip(shape, self.reaches, strict=True)]

    def image(self, ripples: Tensor, shape: tuple[int, ...]) -> Tensor:
        """ψ over the padded tile, on a grid of this shape."""
        down, across = self._bases(shape)
        return down @ ripples @ across.T

    def adjoint(self, image: Tensor) -> Tensor:
        """Of ``image``. Divided by the number of samples, it gives an image's own ripples."""
        down, across = self._bases(image.shape[-2:])
        return down.T @ image @ across
