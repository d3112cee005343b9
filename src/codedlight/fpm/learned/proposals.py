"""The physics' half of plug-and-play: from a proposed specimen z to one that explains the frames.

    o ← argmin Σ_f L_f(o) + ½ Σ_r |W ∗ (o − z)|² / v(r)

o is the complex specimen (y, x), L_f the loss of ``physics.forward``, and v the proposal's expected
variance. W is the filter of ``Proximal``, which holds the finest detail tightest. A network or a
user's denoiser makes z from a specimen that was divided by its carrier (``normalisation``).

References
----------
Venkatakrishnan, Bouman and Wohlberg, IEEE GlobalSIP, 945 (2013),
doi:10.1109/GlobalSIP.2013.6737048.
"""

from dataclasses import replace
from functools import partial
from math import pi

import numpy as np
import torch
from torch import Tensor

from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import phasor
from codedlight.fpm.physics.misfit import fast_fft2
from codedlight.fpm.solvers import multiplexed
from codedlight.fpm.solvers.refinement import Stage, refine
from codedlight.fpm.solvers.regularisers import ERROR_BAND, Proximal
from codedlight.fpm.solvers.ripples import Ripples
from codedlight.fpm.solvers.tile import Tile

KEPT_BAND = 0.25
"""In apertures. Slower phase stays as the physics found it."""
RIM_SHARE = 0.14
"""The share of the proposal's spectrum, from its edge inwards, that is faded out."""
MOST_FRAMES = 20
"""A single-LED scan of more frames is a full scan, whose frames have their noise fitted already."""


def is_full_scan(tile: Tile) -> bool:
    """Whether the frames fix the specimen with little help from a prior."""
    return not tile.grid.modes.multiplexed and int(tile.usable.sum()) > MOST_FRAMES


def on_stage_grid(tile: Tile, estimate: Estimate) -> Estimate:
    """A finished estimate, with its spectrum on the grid that ``fitted_near`` needs."""
    return refine(tile, estimate, np.flatnonzero(tile.usable), Stage(1))


def slow_turn(tile: Tile, ratio: Tensor) -> Tensor:
    """The phasor of an image's slow part. A proposal must leave a cell's thickness alone."""
    basis = Ripples(tile.grid)
    ripples = basis.adjoint(ratio.angle() * ratio.abs().clamp(max=1)) / ratio.numel()
    return phasor(
        basis.image(ripples * torch.exp(-((basis.frequencies / KEPT_BAND) ** 4)), ratio.shape)
    )


def _roll_off(spectrum: Tensor) -> Tensor:
    """Fades out the spectrum's rim, which no LED reaches, and whose sharp edge would ring."""
    y, x = (torch.linspace(-1, 1, n + 1, device=spectrum.device)[:-1] for n in spectrum.shape)
    inside = (1 - (y[:, None] ** 4 + x**4) ** 0.25) / RIM_SHARE
    return torch.sin(pi / 2 * inside.clamp(0, 1))


def fitted_near(
    tile: Tile,
    estimate: Estimate,
    proposal: Tensor,
    variances: Tensor,
    directions: Tensor,
    stage: Stage,
    band: float = ERROR_BAND,
) -> Estimate:
    """o for the ``proposal`` z (y, x). ``variances``, ``directions`` and ``band`` are those of
    ``Proximal``."""
    spectrum = torch.fft.fftshift(fast_fft2(proposal, inverse=False))
    spectrum *= _roll_off(spectrum) / spectrum.numel()
    proximal = partial(Proximal, variances=variances, directions=directions, band=band)
    proposed = replace(estimate, spectrum=spectrum)
    if is_full_scan(tile):
        return refine(tile, proposed, np.flatnonzero(tile.usable), stage, [proximal])
    return multiplexed.run_stage(tile, proposed, stage, [proximal])
