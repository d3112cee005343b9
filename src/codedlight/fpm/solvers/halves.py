"""Whether two halves of the frames agree on the slow phase.

    error(r) = (φ₁(r) − φ₂(r)) / 2

Each half of the frames near the bright field refits the finished estimate by itself. Phase that
all frames show stays, and phase that came from a few frames' shading moves apart. If the halves'
errors are independent, half their difference is as large as the error of the fit to both.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.fpm.physics.grid import Estimate
from codedlight.fpm.solvers import multiplexed, sequential
from codedlight.fpm.solvers.instrument import Free
from codedlight.fpm.solvers.refinement import refine
from codedlight.fpm.solvers.ripples import Ripples
from codedlight.fpm.solvers.slow_phase import slowest
from codedlight.fpm.solvers.tile import Tile

REFIT = replace(sequential.WITH_EDGE, evaluations=10, free=Free.NOTHING, stray=0.2, wiener=False)
MOST_FRAMES = 24
"""Those nearest the aperture's edge, which hold most of the slow phase."""
RING_WIDTH = 0.05
"""In apertures. LEDs whose angles differ by less are dealt out as one ring."""


def _halves(tile: Tile, estimate: Estimate) -> list[Array]:
    """Opposite LEDs see the same ripples, so each half gets one of every such pair."""
    grid, modes = tile.grid, tile.grid.modes
    distances = np.full(len(tile.usable), np.inf)
    np.minimum.at(distances, modes.frames, abs(grid.edge_distances_px(estimate, modes)))
    distances /= grid.pupil_radii_px.mean()
    frames = sequential.frames_within(
        tile, estimate, multiplexed.INNER if modes.multiplexed else sequential.INNER
    )
    frames = frames[np.argsort(distances[frames], kind="stable")[:MOST_FRAMES]]
    spots = (modes.mean_by_frame(estimate.na[:, 1]) + 1j * modes.mean_by_frame(estimate.na[:, 0]))[
        frames
    ]
    rings = (abs(spots) / estimate.aperture / RING_WIDTH).round()
    dealt = frames[np.lexsort(((np.angle(spots) + 0.1) % np.pi, rings))]
    return [np.sort(dealt[0::2]), np.sort(dealt[1::2])]


def slow_phase_error(tile: Tile, estimate: Estimate) -> Tensor | None:
    """error(r) on the coarse grid of the padded tile, less its median. None with too few frames."""
    halves, basis = _halves(tile, estimate), Ripples(tile.grid)
    if len(halves[1]) < 2:
        return None
    first, second = (refine(tile, estimate, half, REFIT).slow_phase for half in halves)
    assert first is not None and second is not None
    error = slowest(basis, (first - second) / 2)
    return error - torch.median(error[tile.grid.unpadded_on(error.shape)])
