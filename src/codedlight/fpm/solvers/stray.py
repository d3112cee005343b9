"""The stray field S_m of each mode near the bright field, as an unknown with a Gaussian prior.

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

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d

from codedlight.core.arrays import Array
from codedlight.fpm.physics.forward import StrayField, resized, spectrum_of
from codedlight.fpm.physics.grid import Estimate, Modes
from codedlight.fpm.solvers.hessian import Hessian
from codedlight.fpm.solvers.tile import Tile

RIM_ERROR, RIM_PX = 0.06, 1.5
"""ρ, and the rim's half width in the spectrum's pixels."""
REACH = 0.45
"""S holds frequencies up to so many apertures, and only LEDs that near the bright field have one."""
CLEARLY_INSIDE = 0.2
"""LEDs this many apertures inside the edge show no slow phase, so their residuals are shading."""
SHADING_BAND = 0.2
"""In apertures. The residuals' power beyond this is the floor over which shading stands."""
PATCHES = 4
"""x_f is measured in so many patches along each side, by medians, which ignore the specimen."""
LEAST_EVIDENCE = 0.5
"""A value is left at zero if its prior variance is below this share of its noise's."""


def _broad_mismatch(residuals: Tensor) -> tuple[Tensor, Tensor]:
    """(frames,): the squares of each residual's overall level, and of its change across the tile.

    A patch counts only as far as nearly all of it is off in one direction, which cells never are.
    """
    blocks = adaptive_avg_pool2d(residuals, 4 * PATCHES).unflatten(1, (-1, 4)).unflatten(3, (-1, 4))
    levels = blocks.flatten(1).median(dim=1).values
    ordered = blocks.transpose(2, 3).flatten(3).sort(dim=3).values - levels[:, None, None, None]
    patches = ordered[..., 2].clamp(min=0) + ordered[..., -3].clamp(max=0)
    return levels**2, patches.square().mean(dim=(1, 2))


def _shading_power(residuals: Tensor, radii: Tensor, band_px: float) -> Tensor:
    """The typical excess power of padded residuals (frames, y, x), at each of ``radii`` (y, x)."""
    power = resized(spectrum_of(residuals), radii.shape).abs().square().flatten(1)
    rings = radii.round().long()
    counts = torch.bincount(rings.flatten())
    means = power.new_zeros(len(power), len(counts)).index_add_(1, rings.flatten(), power) / counts
    typical = means.median(dim=0).values
    edge = min(int(band_px) + 1, len(typical) - 1)
    excess = (typical - typical[edge : 2 * edge].mean()).clamp(min=0)
    excess[edge:] = 0
    return excess[rings]


class StraySteps:
    """Scaled steps in the values of S that a stage's frames can tell from zero.

    ``estimate`` has all of the tile's frames, and ``modes`` only the stage's ``frames``.
    """

    def __init__(
        self,
        tile: Tile,
        estimate: Estimate,
        frames: Array,
        modes: Modes,
        hessian: Hessian,
        share: float,
    ) -> None:
        grid, self._numbers = tile.grid, torch.from_numpy(modes.numbers).to(tile.grid.device)
        radius_px, distances = hessian.radius_px, grid.edge_distances_px(estimate, modes)
        near = np.flatnonzero(distances < max(REACH * radius_px, distances.min() + 1e-9))
        reaches = [max(2, int(REACH * radius)) for radius in grid.pupil_radii_px]
        y, x = (torch.arange(-n, n + 1, device=grid.device) for n in reaches)
        box, radii = (len(y), len(x)), torch.hypot(y[:, None].float(), x.float())

        rows, row = np.unique(modes.frames[near], return_inverse=True)
        measured = tile.measured(frames[rows])
        residuals = measured - tile.predicted(replace(estimate, stray=None), frames[rows])
        residuals *= measured >= 0
        levels, mismatches = _broad_mismatch(residuals)

        system = grid.system(
            replace(estimate, stray=None, frame_gains=estimate.frame_gains[frames]), modes
        )
        brightness = system.weights.new_zeros(len(frames)).index_add(
            0, system.frames, system.weights
        )
        order = np.lexsort((distances[near], row))
        leads = order[np.searchsorted(row[order], np.arange(len(rows)))]  # Each frame's innermost.
        centres, radii_px = system.centres_px[near], system.radii_px[near]
        (centre_y, centre_x), (radius_y, radius_x) = (
            v.T[..., None, None] for v in (centres, radii_px)
        )
        from_rim = torch.hypot((y[:, None] - centre_y) / radius_y, (x - centre_x) / radius_x) - 1
        from_rim *= radius_px
        depth = grid.tensor(distances[near])[:, None, None]
        strip = torch.exp(-(((from_rim - depth / 2) / (depth.abs() / 2 + RIM_PX)) ** 2))
        strip *= (depth.abs() < CLEARLY_INSIDE * radius_px) * (mismatches / brightness[rows])[
            row, None, None
        ]
        power = avg_pool2d(resized(hessian.power, box)[None], 3, 1, 1)
        variances = share * power * (RIM_ERROR**2 * torch.exp(-((from_rim / RIM_PX) ** 2)) + strip)

        ramp = (1 + radii**2) ** -2
        broad = share * mismatches[:, None, None] * ramp / ramp.sum()
        broad[:, *reaches] += levels
        direct = grid.direct_light(estimate)[frames[rows]]
        clear = (modes.sum_by_frame(abs(distances) < CLEARLY_INSIDE * radius_px)[rows] == 0) & (
            direct > 0
        )
        if clear.sum() > 1:
            relative = residuals[clear] / grid.tensor(direct[clear] ** 0.5)[:, None, None]
            relative = (relative - relative.mean(dim=0)) / (1 - 1 / len(relative)) ** 0.5
            shading = _shading_power(grid.padded(relative), radii, SHADING_BAND * radius_px)
            broad += grid.tensor(direct)[:, None, None] * shading
        own = system.weights[near][leads]
        variances[leads] += broad * (grid.tensor(direct).maximum(own) / own**2)[:, None, None]

        curvatures = grid.tensor(hessian.mode_curvatures[near])
        mode, down, across = (variances * curvatures[:, None, None] > LEAST_EVIDENCE).nonzero().T
        self.precision = 1 / variances[mode, down, across]
        self.scaling = (curvatures[mode] + self.precision).rsqrt()
        self.size = 2 * len(mode)
        shaded = torch.zeros(len(near), dtype=torch.bool, device=grid.device)
        shaded[leads[clear]] = True
        self._shading = (shaded[mode] & (radii[down, across] < SHADING_BAND * radius_px)).nonzero()[
            :, 0
        ]
        _, self._groups, counts = (down * len(x) + across)[self._shading].unique(
            return_inverse=True, return_counts=True
        )
        self._shares = 1 / counts

        dense = torch.zeros(len(distances), *box, dtype=torch.complex64, device=grid.device)
        if estimate.stray is not None:
            known = modes.share_of(estimate.stray)
            at = known.frequencies_px + known.frequencies_px.new_tensor(reaches)
            dense[known.modes, at[:, 0], at[:, 1]] = known.values
        chosen = torch.from_numpy(near).to(grid.device)[mode]
        self.start = StrayField(
            chosen, torch.stack([y[down], x[across]], 1), dense[chosen, down, across]
        )

    def _without_common(self, values: Tensor) -> Tensor:
        """Shading that all frames share is the specimen's. This projection is its own adjoint."""
        own = values[self._shading]
        means = own.new_zeros(len(self._shares)).index_add_(0, self._groups, own) * self._shares
        return values.index_put((self._shading,), own - means[self._groups])

    def moved(self, steps: Tensor) -> tuple[StrayField, float]:
        """S after the steps, and its prior's loss."""
        change = torch.view_as_complex(steps.clone().view(-1, 2)) * self.scaling
        values = self.start.values + self._without_common(change)
        loss = float((values.real**2 + values.imag**2) @ self.precision) / 2
        return self.start._replace(values=values), loss

    def gradient(self, stray: StrayField, by_values: Tensor) -> Tensor:
        """By the steps, from the misfit's gradient by the values."""
        return torch.view_as_real(
            self._without_common(by_values + stray.values * self.precision) * self.scaling
        ).flatten()

    def stored(self, stray: StrayField) -> StrayField:
        """With its modes numbered as an ``Estimate`` has them."""
        return stray._replace(modes=self._numbers[stray.modes])
