"""A first guess at the slow phase, from where the specimen bends light across the aperture's edge.

    I_f(r) − I⁰_f(r) ≈ v_f · ∇φ(r) / 2π,    v_f = Σ_m w_m u_m / (|d_m| + δ)

A slope of the phase φ tilts the light, which brightens the frames of LEDs on one side and dims
those on the other. I⁰ is the frame without it. Mode m has the brightness w_m and the unit direction
u_m, and lies d_m from the edge. The guess is rough in size but right in sign, which a fit from a
flat start is not: dark-field frames of a cell look much like those of a pit. The model is our own.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate, pad

from codedlight.core.arrays import Array
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.knife_edge import with_expected_stray
from codedlight.fpm.physics.misfit import fast_fft2
from codedlight.fpm.solvers.ripples import Ripples
from codedlight.fpm.solvers.slow_phase import with_phase, with_ripples
from codedlight.fpm.solvers.tile import Tile

EDGE_WIDTH = 0.05
"""δ, in apertures: about the spread of angles that diffraction gives a cell's light."""
SLOPE_GAIN, GLOW_GAIN = 2.5, 2.0
"""Of the two guesses. A cell turns more light across the edge than it has, so both fall short."""
ABSORBING, LEAST_TRANSPARENCY = 0.1, 0.4
"""The guess counts by half in a specimen whose amplitude has this contrast. It is not made where
it would count by less than the second."""
REACH = 0.18
"""LEDs count that lie within so many apertures of the edge, beyond those nearest to it."""
WIDEST, WINDOW_BLOCKS = 24, 7
"""Changes that fill half of a window so many times λ / NA wide are vignetting, and not cells. The
window is sampled in so many blocks a side."""
CUT_FRAMES, PLAINLY = 2, 1.3
"""A wavefront is told from so many frames, if the other leaves this many times its residual."""
LEAST_SAG_RAD = 0.6
"""That takes a tile so large that a bare LED's phase reaches this much at its corner."""
BAND = (1.2, 0.25)
"""The guess leaves out waves of fewer periods a tile, which vignetting makes too, and those above
this share of the pupil's radius, which the fit finds by itself."""


def _background(images: Tensor, widths: Array) -> Tensor:
    """The running median of images (count, y, x), over a window of these sides."""
    shape = images.shape[1:]
    coarse = np.minimum(shape, np.ceil(shape / widths * WINDOW_BLOCKS)).astype(int).tolist()
    blocks = pad(adaptive_avg_pool2d(images, coarse), [WINDOW_BLOCKS // 2] * 4, mode="replicate")
    windows = blocks.unfold(1, WINDOW_BLOCKS, 1).unfold(2, WINDOW_BLOCKS, 1).flatten(3)
    return interpolate(windows.median(dim=3).values[None], shape, mode="bilinear")[0]


def shows_wavefront(grid: TileGrid) -> bool:
    """Whether the tile is large enough to tell a plane wave from a bare LED's."""
    return float(grid.wavefront_rad(grid.shape).max()) > LEAST_SAG_RAD


def with_curvature(grid: TileGrid, estimate: Estimate, curvature: float) -> Estimate:
    """The same specimen under another wavefront."""
    phase = (curvature - estimate.wavefront_curvature) * grid.wavefront_rad(estimate.spectrum.shape)
    return replace(with_phase(estimate, phase), wavefront_curvature=curvature)


def _with_likeliest_wavefront(tile: Tile, estimate: Estimate, frames: Array) -> Estimate:
    """A plane or a bare LED's wavefront, if the background of these frames plainly shows which.

    Under the second, the aperture's edge sweeps across the tile.
    """
    measured, rivals = tile.measured(frames)[:, ::3, ::3], []
    for rival in (with_curvature(tile.grid, estimate, curvature) for curvature in (0.0, 1.0)):
        predicted = tile.predicted(with_expected_stray(tile.grid, rival, frames), frames)[
            :, ::3, ::3
        ]
        residuals = (measured - predicted).masked_fill(measured < 0, torch.nan).flatten(1)
        spreads = (residuals - residuals.nanmedian(dim=1, keepdim=True).values).abs()
        rivals.append((float(spreads.nanmedian(dim=1).values.nansum()), rival))
    (least, best), (most, _) = sorted(rivals, key=lambda pair: pair[0])
    return best if most > PLAINLY * least else estimate


def _transparency(estimate: Estimate) -> float:
    """From 1 to 0. The edges of an absorber send light across the aperture's edge too."""
    deviation, mean = torch.std_mean(fast_fft2(estimate.spectrum, inverse=True).abs())
    return 1 / (1 + float(deviation / mean / ABSORBING) ** 4)


def with_refraction(tile: Tile, estimate: Estimate) -> Estimate:
    """An estimate of no phase, with the phase that the frames at the edge suggest."""
    grid, modes = tile.grid, tile.grid.modes
    radius_px = estimate.aperture * grid.px_per_na.mean()
    distances = grid.edge_distances_px(estimate, modes) / radius_px
    usable = tile.usable[modes.frames] & (abs(distances) < 0.5)
    near = usable & (abs(distances) < abs(distances)[usable].min(initial=1) + REACH)
    na = estimate.na[modes.leds]
    gains = modes.weights * np.exp(estimate.led_gains[modes.leds]) * near
    gains *= np.where(distances > 0, 0.5, 1) / (abs(distances) + EDGE_WIDTH)  # Dark on one side.
    directions = na / np.hypot(*na.T)[:, None].clip(min=1e-9)
    responses = np.column_stack([modes.sum_by_frame(gains * along) for along in directions.T])
    sizes = np.hypot(*responses.T)
    frames = np.flatnonzero(sizes > 0.3 * modes.sum_by_frame(gains))
    if len(frames) < 2:
        return estimate
    if shows_wavefront(grid) and grid.setup.leds.wavefront_curvature is None:
        closest = np.full(len(sizes), np.inf)
        np.minimum.at(closest, modes.frames, abs(distances))
        cut = frames[np.argsort(closest[frames], kind="stable")[:CUT_FRAMES]]
        estimate = _with_likeliest_wavefront(tile, estimate, np.sort(cut))
    estimate, transparency = with_expected_stray(grid, estimate, frames), _transparency(estimate)
    if transparency < LEAST_TRANSPARENCY:
        return estimate
    measured, predicted = tile.measured(frames), tile.predicted(estimate, frames)
    changes = (measured.square() - predicted.square()) * (measured >= 0)
    changes -= _background(changes, WIDEST * np.divide(grid.shape, grid.pupil_radii_px))
    inverse = np.linalg.pinv(responses[frames] / sizes[frames, None], 0.3) / sizes[frames]
    maps = changes.new_zeros(3, *grid.shape)
    maps[:2, *grid.unpadded] = torch.tensordot(grid.tensor(inverse), changes, 1)
    dark = grid.direct_light(estimate)[frames] == 0
    if dark.any():
        passed = near / (1 + distances.clip(min=0) / EDGE_WIDTH)
        brightness = modes.sum_by_frame(modes.weights * passed)[frames]
        glow = changes[dark].sum(dim=0).clamp_(min=0).div_(float(brightness[dark].sum())).sqrt_()
        maps[2, *grid.unpadded] = glow - glow.median()

    # A derivative turns the ripple of order j into that of order −j, times 2π j.
    basis, (radius_y, radius_x) = Ripples(grid), grid.pupil_radii_px.tolist()
    band = torch.exp(-((basis.frequencies / BAND[1]) ** 2))
    down, across, glow = basis.adjoint(maps) * band / maps[0].numel()
    y, x = basis.orders[0][:, None] / radius_y, basis.orders[1] / radius_x
    ripples = (y * down.flip(0) + x * across.flip(1)) / (y**2 + x**2 + (BAND[0] / radius_px) ** 2)
    agreement = float(torch.cosine_similarity(ripples.flatten(), glow.flatten(), dim=0))
    guess = SLOPE_GAIN * ripples + GLOW_GAIN * agreement * glow
    return with_ripples(grid, estimate, transparency * guess)
