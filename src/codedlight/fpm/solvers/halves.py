"""Whether two halves of the frames agree on the slow phase.

    error(r) = (φ₁(r) − φ₂(r)) / 2

The finished estimate gives up half of its slowest phase and most of its stray field. Each half of
the frames near the bright field then fits them again by itself. Phase that all frames show comes
back to both, and phase that came from a few frames' shading does not. If the halves' errors are
independent, half their difference is as large as the error of the fit to both.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from codedlight.core.arrays import Array
from codedlight.core.metrics import NORMAL_90
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import StrayField
from codedlight.fpm.solvers import multiplexed, sequential
from codedlight.fpm.solvers.instrument import Free
from codedlight.fpm.solvers.refinement import refine
from codedlight.fpm.solvers.ripples import Ripples
from codedlight.fpm.solvers.slow_phase import slowest, unwrapped, with_ripples
from codedlight.fpm.solvers.tile import Tile

REFIT = replace(sequential.WITH_EDGE, evaluations=10, free=Free.NOTHING, stray=0.1, wiener=False)
SCALE_ERROR = 0.02
"""The share of a slow phase by which both halves may err alike, as simulated cells show."""
ERROR_SAMPLES = 24
"""One difference is a poor measure of a variance, so it is averaged over a twelfth of the tile."""
ON_EDGE_PX = 0.4
"""No calibration tells on which side of the edge an LED this near to it lies."""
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


class SlowPhase(NamedTuple):
    """Maps on the coarse grid of the padded tile, less their medians."""

    phase: Tensor
    error: Tensor

    def widened(self, half_widths: Tensor) -> Tensor:
        """90% half-widths (2, y, x) of amplitude and phase, with this error in the phase's."""
        variances = self.error**2 + (SCALE_ERROR * self.phase) ** 2
        side = 2 * (min(variances.shape) // ERROR_SAMPLES) + 1
        variances = avg_pool2d(variances[None], side, 1, side // 2, count_include_pad=False)
        slow = interpolate(variances[None], half_widths.shape[1:], mode="bilinear")[0, 0].sqrt()
        phase = torch.hypot(half_widths[1], NORMAL_90 * slow).clamp(max=torch.pi)
        return torch.stack([half_widths[0], phase])


def compare_halves(tile: Tile, estimate: Estimate) -> SlowPhase | None:
    """The slowest phase, and its error. None with too few frames."""
    halves, basis = _halves(tile, estimate), Ripples(tile.grid)
    if len(halves[1]) < 2:
        return None
    whole = unwrapped(tile.grid, estimate).ripples
    stray = estimate.stray
    if stray is not None:  # Whether an LED on the edge is lit is no part of the test.
        grid = tile.grid
        unsure = grid.tensor(abs(grid.edge_distances_px(tile.initial, grid.modes)) < ON_EDGE_PX)
        direct = (stray.frequencies_px == 0).all(dim=1) & (unsure[stray.modes] > 0)
        stray = StrayField(*(part[direct] for part in stray))
    start = replace(estimate, slow_phase=whole, stray=stray)
    start = with_ripples(tile.grid, start, -slowest(basis, whole) / 2)
    first, second = (refine(tile, start, half, REFIT).slow_phase for half in halves)
    if first is None or second is None:
        return None
    inside = tile.grid.unpadded_on(basis.coarse_shape)
    maps = (
        basis.image(slowest(basis, r), basis.coarse_shape) for r in (whole, (first - second) / 2)
    )
    return SlowPhase(*(each - each[inside].median() for each in maps))
