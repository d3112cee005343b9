"""Finding an uneven slide's surface before any fit, from how its bright-field frames shift.

Each depth is tried as the one plane of a weak specimen (``tomography``). In each block of the tile,
the depth that leaves least unexplained is a measurement of the height. A smooth surface is laid
through those, and a block counts by how plainly it prefers its depth. The scheme is our own.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import adaptive_avg_pool2d

from codedlight.core.arrays import Array
from codedlight.fpm.physics.relief import ORDERS, term_maps
from codedlight.fpm.setup import Optics
from codedlight.fpm.solvers.tile import Tile
from codedlight.fpm.solvers.tomography import Tomography, lowest

BLOCK_PERIODS, FEWEST_BLOCKS = 5.0, 3
"""A block's side, in units of λ / NA, and the fewest along each side of a tile."""
OUTLIER_DEPTHS = (2.0, 1.0, 0.5, 0.25, 0.25)
"""Each round of the surface's fit discounts blocks that are so many depths of field from it."""
CHANCE = 1.2
"""On bare glass, a block's best depth leaves up to so many times less than the usual one."""
LEAST_WEIGHT = 1e-3
"""What a level surface counts for in each block. It holds where there is nothing to see, and with
nothing anywhere, so does the stated focus."""
STIFFNESS = 1e-3
"""How firmly each term stays at zero against all the blocks, times its degree to the fourth."""


class Blocks(NamedTuple):
    """The blocks (y, x) of a tile."""

    heights_um: Array
    weights: Array
    """How plainly each prefers its height."""
    left_over: float
    """What they leave unexplained at those heights, over what they leave at the best common one."""


def block_heights(tomography: Tomography) -> Blocks:
    """Each block by itself."""
    grid, depths_um = tomography.grid, tomography.tried_depths_um()
    periods = grid.pupil_radii_px * grid.unpadded_shape / grid.shape
    blocks = np.maximum(periods // BLOCK_PERIODS, FEWEST_BLOCKS).astype(int).tolist()
    inside = grid.unpadded_on(tomography.shape)
    left = torch.stack([tomography.unexplained(depth)[inside] for depth in depths_um])
    costs = adaptive_avg_pool2d(left, blocks).cpu().numpy().astype(float) + 1e-20
    least = costs.min(axis=0)
    weights = np.log(np.median(costs, axis=0) / least / CHANCE).clip(min=0) ** 2
    return Blocks(
        lowest(depths_um, costs), weights, float(least.sum() / costs.sum(axis=(1, 2)).min())
    )


def surface_through(blocks: Blocks, optics: Optics) -> Array:
    """The mean height, and then the terms of a relief."""
    heights_um, weights, _ = blocks
    maps = term_maps(*((2 * np.arange(n) + 1) / n - 1 for n in heights_um.shape))
    design = np.c_[np.ones(heights_um.size), maps.reshape(len(maps), -1).T]
    heights_um, weights = heights_um.ravel() - optics.defocus_um[0], weights.ravel() + 1e-12
    ridge = np.diag(STIFFNESS * weights.sum() * np.r_[0, ORDERS.sum(axis=1) ** 4.0])
    ridge += LEAST_WEIGHT * np.diag([1, *[len(design)] * len(ORDERS)])
    terms = np.zeros(len(ridge))
    terms[0] = np.quantile(heights_um, 0.5, weights=weights, method="inverted_cdf")
    for depths in OUTLIER_DEPTHS:
        misses = (heights_um - design @ terms) / (depths * optics.depth_of_field_um)
        weighted = design.T * weights / (1 + misses**2) ** 2
        terms = np.linalg.solve(weighted @ design + ridge, weighted @ heights_um)
    terms[0] += optics.defocus_um[0]
    return terms


def with_surface(tile: Tile) -> Tile:
    """The tile with the likeliest relief as its start, about the focus that goes with that."""
    tomography, grid, terms = Tomography(tile, tile.initial), tile.grid, tile.initial.pupil_terms
    if not tomography.informative:
        return replace(tile, initial=replace(tile.initial, relief=np.zeros(len(ORDERS))))
    found = surface_through(block_heights(tomography), grid.setup.optics)
    initial = replace(tile.initial, pupil_terms=np.r_[found[0], terms[1:]], relief=found[1:])
    return replace(tile, initial=initial)
