"""Where along the depth a tile's specimen may lie, if not in one level plane.

Slices of a weak specimen (``tomography``) are added one by one, each at the depth that explains
most of the bright-field frames. Any slice explains something, since it has two unknowns at each
frequency. So what is left is counted for each unknown that the frames have to spare. These are only
suggestions, which fits must put to the test.
"""

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.fpm.sections import Shape
from codedlight.fpm.setup.half_discs import GOLDEN
from codedlight.fpm.solvers.surface import block_heights
from codedlight.fpm.solvers.tile import Tile
from codedlight.fpm.solvers.tomography import Tomography, lowest, without_slice

FREQUENCIES = 300
MOST_SLICES, SWEEPS = 4, 2
"""After a slice is added, each looks for its depth again so many times."""
WORTH_A_TEST = 0.7
"""A slice or a relief must leave no more than this share of what was left without it."""


def _left_over(
    tomography: Tomography, picks: Tensor, depths_um: list[float], tried: Tensor
) -> Array:
    """The share of the frames that these slices leave, with one more at each ``tried`` transfer."""
    data = tomography.spectra[:, picks]
    total, known = torch.linalg.vecdot(data, data, dim=0).real, list[Tensor]()
    for transfer in tomography.transfer(depths_um, picks):
        data = without_slice(data, transfer, known)
    left = without_slice(data, tried.swapaxes(0, 1), known)
    shares = torch.linalg.vecdot(left, left, dim=-2).real / (total + 1e-30)
    return np.asarray(shares.mean(dim=1).cpu(), float)


def likely_depths_um(tomography: Tomography) -> list[tuple[float, ...]]:
    """The best depth of one slice, then those of two, and so on while more are worth a test."""
    picks, count = tomography.telling, len(tomography.frames)
    picks = picks[np.argsort(np.arange(len(picks)) * GOLDEN % 1)[:FREQUENCIES]]
    steps_um, found, least = tomography.tried_depths_um(), list[float](), np.inf
    tried, answers = tomography.transfer(steps_um, picks), []
    while len(found) < min(MOST_SLICES, (count - 1) // 2):
        depths_um = [0.0, *found]
        for _ in range(SWEEPS * len(depths_um) if found else 1):
            costs = _left_over(tomography, picks, depths_um[1:], tried)
            depths_um = [*depths_um[1:], float(lowest(steps_um, costs))]
        left = costs.min() / (count - 2 * len(depths_um))
        if not left < WORTH_A_TEST * least:
            break
        found, least = depths_um, left
        answers.append(tuple(sorted({round(depth, 1) + 0.0 for depth in found})))
    return answers


def suggested_shapes(tile: Tile) -> list[Shape]:
    """One plane at the likeliest focus, and then any rivals to it. None if nothing can be told."""
    tomography = Tomography(tile, tile.initial)
    if not tomography.informative:
        return []
    shapes = list(map(Shape, likely_depths_um(tomography)))
    if len(shapes) < 2:
        return shapes
    is_uneven = block_heights(tomography).left_over < WORTH_A_TEST
    return [shapes[0], *[Shape(uneven=True)] * is_uneven, shapes[-1]]
