"""From a tile's fit to its depth: its sections, or its heights."""

from dataclasses import replace

import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import radial_frequency, resized
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.logarithms import exponentials, images_of, spectra_of
from codedlight.fpm.solvers.motion import blurred
from codedlight.fpm.solvers.rendering import illumination_phase, interpolated
from codedlight.fpm.solvers.ripples import Ripples

CLEAREST = 0.9
"""This quantile of each slice's amplitude is taken for its clear medium."""
DETAIL_BAND = (0.5, 2.0)
"""In apertures: the frequencies whose depth is best known, and which so tell the height."""
HEIGHT_PERIODS, HEIGHT_POWER = 1.5, 3
"""A place's height is the mean of the depths, each weighted by this power of its detail's energy
within so many times λ / NA."""
GLASS_SHARE = 0.1
"""A place with less than this share of the most detail is taken for bare glass."""


def sections(grid: TileGrid, estimate: Estimate) -> list[Estimate]:
    """Each slice as a thin specimen under the whole wavefront, from the lowest depth.

    No frame tells how the mean absorption is shared. It is shared so that all are equally clear.
    """
    if estimate.slices is None:  # It is thin, or a blank tile that was not solved.
        return [estimate] * max(len(grid.depths_um), 1)
    logarithms, basis = images_of(estimate.slices).flip(0), Ripples(grid)
    shape = logarithms.shape[1:]
    inner = logarithms.real[:, *grid.unpadded_on(shape)][:, ::2, ::2].flatten(1)
    clear = inner.quantile(CLEAREST, dim=1)[:, None, None]
    curvature = float(illumination_phase(grid, estimate).curvature)
    wavefront = curvature * grid.wavefront_rad(shape)
    phases = logarithms.imag - wavefront / len(logarithms)
    lit = torch.complex(logarithms.real - clear + clear.sum(), phases + wavefront)
    ripples = basis.adjoint(phases) / wavefront.numel()
    thin = replace(estimate, slices=None, wavefront_curvature=curvature)
    return [
        replace(thin, spectrum=spectrum, slow_phase=own)
        for spectrum, own in zip(spectra_of(exponentials(lit)), ripples, strict=True)
    ]


def heights_um(grid: TileGrid, estimate: Estimate) -> Tensor:
    """(y, x) over the padded tile: the surface, or the depth at which most detail lies."""
    level = torch.full(grid.shape, float(estimate.pupil_terms[0]), device=grid.device)
    if estimate.relief is not None:
        return level + grid.relief_um(estimate.relief)
    if estimate.slices is None:
        return level
    weights = (HEIGHT_POWER * (_detail(grid, estimate.slices) + 1e-20).log()).softmax(dim=0)
    return level.add_(torch.tensordot(grid.tensor(grid.depths_um), weights, 1))


def _detail(grid: TileGrid, spectra: Tensor) -> Tensor:
    """(count, y, x): the local energy of fine detail, over the padded tile."""
    frequency = radial_frequency(grid.shape, grid.pupil_radii_px, grid.device)
    band = (frequency / DETAIL_BAND[0]).clamp(max=1) ** 2 * (frequency < DETAIL_BAND[1])
    detail = images_of(resized(spectra, grid.shape) * band).abs().square()
    return blurred(detail, HEIGHT_PERIODS * grid.shape[0] / float(grid.pupil_radii_px[0]))


def height_range_um(grid: TileGrid, estimate: Estimate) -> list[float]:
    """The lowest and the highest, where there is more than bare glass."""
    detail = _detail(grid, estimate.spectrum[None])[0][grid.unpadded]
    heights = heights_um(grid, estimate)[grid.unpadded]
    return list(map(float, heights[detail >= GLASS_SHARE * detail.max()].aminmax()))


def render_heights(grid: TileGrid, estimate: Estimate, zoom: int) -> Array:
    """``heights_um`` on the grid of ``rendering.render``."""
    return interpolated(grid, heights_um(grid, estimate)[None], zoom)[0].cpu().numpy()
