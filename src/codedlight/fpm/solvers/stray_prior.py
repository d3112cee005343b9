"""The Gaussian prior on the stray field S_m of each mode near the bright field.

    mean(k) = the knife-edge pattern of the direct light that a tile cannot make by itself
    variance(k) = |O(k)|² (ρ² rim(k) + x_f² strip(k)) + x_f² ramp(k) + shading(k)

Frames lit near the aperture's edge hold the slow phase, but no tile predicts them to their noise:

- A sharp edge spreads light far along the slide, so some comes from beyond the tile. All of it
  passes at the aperture's *rim*.
- Vignetting and a misplaced LED let more or less of the direct light through than the model does.
  x_f is the frame's broad mismatch. The direct light may be off by a *ramp* of that size, and so
  may the *strip* of the spectrum O between it and the edge.
- Dust out of focus and uneven light *shade* every bright-field frame in a way of its own.

Left out of the model, these become clouds of phase or false gratings. With them, a frame gives up
only the frequencies that are in doubt. x_f and the shading's spectrum are measured from the
residuals before each stage. The model is our own.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d

from codedlight.core.arrays import Array
from codedlight.fpm.physics.estimate import Estimate, Modes
from codedlight.fpm.physics.forward import OpticalSystem, resized, spectrum_of
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.knife_edge import CLEARLY_INSIDE, stray_piece
from codedlight.fpm.solvers.tile import Tile

RIM_ERROR, RIM_PX = 0.06, 1.5
"""ρ, and the rim's half width in the spectrum's pixels."""
MEAN_ERROR = 0.1
"""The relative error of the mean."""
SHADING_BAND = 0.2
"""In apertures. The residuals' power beyond this is the floor over which shading stands."""
PATCHES = 4
"""x_f is measured in so many patches along each side, each of as many blocks a side."""


class StrayPrior(NamedTuple):
    """For the modes of a stage that have a stray field."""

    modes: Array
    """(modes,): their places among the stage's."""
    means: Tensor
    variances: Tensor
    """Both (modes, y, x), over a centred piece of the spectrum, with odd sides."""
    shaded: Tensor
    """(modes, y, x): True where the variance is that of shading alone."""


def _broad_mismatch(residuals: Tensor) -> tuple[Tensor, Tensor]:
    """(frames,): the squares of each residual's overall level, and of its change across the tile.

    A patch counts only as far as nearly all of it is off in one direction, which cells never are.
    """
    blocks = adaptive_avg_pool2d(residuals, PATCHES**2)
    levels = blocks.flatten(1).median(dim=1).values
    blocks = (blocks - levels[:, None, None]).view(-1, *[PATCHES] * 4).transpose(2, 3)
    ordered = blocks.flatten(3).sort(dim=3).values
    patches = ordered[..., 2].clamp(min=0) + ordered[..., -3].clamp(max=0)
    return levels**2, patches.square().mean(dim=(1, 2))


def _shading_power(grid: TileGrid, residuals: Tensor, radii_px: Tensor) -> Tensor:
    """The typical excess power of residuals (frames, y, x), at each of ``radii_px`` (y, x).

    What they share is the specimen's, which the fit has not reached yet.
    """
    own = (residuals - residuals.mean(dim=0)) / (1 - 1 / len(residuals)) ** 0.5
    spectra = resized(spectrum_of(grid.padded(own)), radii_px.shape).flatten(1)
    rings = radii_px.round().long()
    counts = torch.bincount(rings.flatten())
    sums = own.new_zeros(len(own), len(counts))
    sums.index_add_(1, rings.flatten(), spectra.real**2 + spectra.imag**2)
    typical = (sums / counts).median(dim=0).values
    edge = min(int(SHADING_BAND * grid.pupil_radii_px.mean()) + 1, len(typical) - 1)
    excess = (typical - typical[edge : 2 * edge].mean()).clamp(min=0)
    excess[edge:] = 0
    power: Tensor = excess[rings]
    return power


def stray_prior(
    tile: Tile, estimate: Estimate, frames: Array, modes: Modes, system: OpticalSystem, share: float
) -> StrayPrior:
    """``estimate`` has all of the tile's frames, and ``modes`` and ``system`` only ``frames``.

    All of the variance but the shading's is multiplied by ``share``.
    """
    grid, radius_px = tile.grid, float(tile.grid.pupil_radii_px.mean())
    distances, piece = (
        grid.edge_distances_px(estimate, modes),
        stray_piece(grid, estimate, modes, system),
    )
    near, frequencies_px, from_rim, means = piece
    radii_px, at_edge = (
        frequencies_px.float().norm(dim=2),
        abs(distances) < CLEARLY_INSIDE * radius_px,
    )

    rows, row = np.unique(modes.frames[near], return_inverse=True)
    measured = tile.measured(frames[rows])
    residuals = measured - tile.predicted(
        replace(estimate, stray=piece.expected(modes)), frames[rows]
    )
    levels, slopes = _broad_mismatch(residuals.mul_(measured >= 0))

    weights = system.weights.cpu().numpy()
    depths = grid.tensor(distances[near] / 2)[:, None, None]
    strips = torch.exp(-(((from_rim - depths) / (depths.abs() + RIM_PX)) ** 2))
    per_mode = grid.tensor(at_edge[near] / modes.sum_by_frame(weights)[rows][row])
    strips *= (slopes[row] * per_mode)[:, None, None]
    power = avg_pool2d(resized(estimate.spectrum, radii_px.shape).abs()[None] ** 2, 3, 1, 1)
    variances = share * power * (RIM_ERROR**2 * torch.exp(-((from_rim / RIM_PX) ** 2)) + strips)

    ramp = (1 + radii_px**2) ** -2
    broad = share * slopes[:, None, None] * ramp / ramp.sum()
    broad[:, len(ramp) // 2, ramp.shape[1] // 2] += levels
    direct = grid.direct_light(estimate)[frames[rows]]
    clear = np.flatnonzero((modes.sum_by_frame(at_edge)[rows] == 0) & (direct > 0))
    if len(clear) > 1:
        relative = residuals[clear] / grid.tensor(direct[clear] ** 0.5)[:, None, None]
        broad += grid.tensor(direct)[:, None, None] * _shading_power(grid, relative, radii_px)

    # What belongs to a whole frame is given to its innermost mode.
    order = np.lexsort((distances[near], row))
    leads = order[np.searchsorted(row[order], np.arange(len(rows)))]
    own = weights[near][leads]
    variances[leads] += broad * grid.tensor(np.maximum(direct, own) / own**2)[:, None, None]
    shaded = torch.zeros_like(variances, dtype=torch.bool)
    if len(clear) > 1:
        shaded[leads[clear]] = radii_px < SHADING_BAND * radius_px
    return StrayPrior(near, means, variances + share * (MEAN_ERROR * means.abs()) ** 2, shaded)
