"""Where a tile's fit starts: with a guess at its slow phase, and at its slices if it is thick."""

import torch

from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import resized
from codedlight.fpm.physics.logarithms import images_of, with_slices
from codedlight.fpm.solvers.refraction import with_refraction
from codedlight.fpm.solvers.ripples import Ripples
from codedlight.fpm.solvers.tile import Tile
from codedlight.fpm.solvers.tomography import Tomography


def first_guess(tile: Tile, whole: Tile | None = None) -> Estimate:
    """``whole`` has no patches hidden. It lends only the slow phase, which has no detail."""
    grid, estimate = tile.grid, with_refraction(whole or tile, tile.initial)
    if not grid.is_thick:
        return estimate
    shape, depths_um = estimate.spectrum.shape, estimate.pupil_terms[0] + grid.depths_um
    logarithms = images_of(resized(Tomography(tile, estimate).slices(depths_um), shape))
    phase = estimate.wavefront_curvature * grid.wavefront_rad(shape)
    if estimate.slow_phase is not None:
        phase += Ripples(grid).image(estimate.slow_phase, shape)
    level = images_of(estimate.spectrum[None]).abs().clamp(min=0.05).log().mean()
    return with_slices(estimate, logarithms + torch.complex(level, phase) / len(depths_um))
