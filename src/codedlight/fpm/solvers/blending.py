"""Letting the time points on both sides inform an image, place by place.

    o ← o + Σ_n w_n (o_n − o) / (1 + Σ_n w_n),    w_n = W min(1, e / d_n)²

o_n is a neighbour's specimen, moved onto o. d_n is the local mean of |o_n − o|², and e what noise
and a slight misplacement make of that. So what only one time point has gets no weight in another.
Two sets of patterns err in different ways, which cancel in the mean, and steady growth is kept as
it is, since one neighbour has as much more as the other has less. The scheme is our own.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import resized, specimen_of, spectrum_of
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.solvers.motion import blurred

WEIGHT = 0.7
"""W. With 0.5 errors that alternate would cancel wholly, and with 1 noise would fall most."""
PLACE_PX = 2.0
"""The deviation of the window of d_n, in the frames' samples."""
NOISE_ALLOWANCE, MISPLACEMENT_PX = 1.5, 0.2
"""e is so many times the median of d_n, plus what a shift by so many samples would make."""


def blended(grid: TileGrid, estimate: Estimate, neighbours: Sequence[Estimate]) -> Estimate:
    """The ``neighbours`` are moved onto the estimate already."""
    own = specimen_of(estimate.spectrum)
    inside, finer = grid.unpadded_on(own.shape), own.shape[0] / grid.shape[0]
    down, across = own.roll(1, 0) - own, own.roll(1, 1) - own
    slopes = blurred(down.abs().square() + across.abs().square(), PLACE_PX * finer)
    change, total = torch.zeros_like(own), torch.ones_like(slopes)
    for neighbour in neighbours:
        other = specimen_of(resized(neighbour.spectrum, own.shape))
        difference = other * (own[inside] * other[inside].conj()).sum().sgn() - own
        power = blurred(difference.abs().square(), PLACE_PX * finer) + torch.finfo().tiny
        expected = NOISE_ALLOWANCE * power[inside].median()
        expected = expected + (MISPLACEMENT_PX * finer) ** 2 * slopes
        weights = WEIGHT * (expected / power).clamp(max=1).square()
        change, total = change + weights * difference, total + weights
    return replace(estimate, spectrum=spectrum_of(own + change / total))
