"""An LED's direct light where the aperture's edge cuts it, on a slide that goes on past the tile.

    E(r) = exp(iα|r|²) erfc(exp(iπ/4) π δ(r) / √α) / 2,    δ(r) = |k_m − α r / π| − NA / λ

A curved wavefront exp(iα|r|²) has the local frequency α r / π, so the edge sweeps across the field
and leaves Fresnel's pattern of a knife edge. δ is how far outside the aperture the light falls at
r. The pattern is about √(λ D) wide for LEDs at a distance D, which is as wide as a tile. So the
periodic tile of ``physics.forward`` cannot make it, and gets the difference as a stray field.

References
----------
Born and Wolf, Principles of Optics, 7th edition, section 8.7.3, doi:10.1017/CBO9781139644181.
"""

from dataclasses import replace
from math import pi
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import erfc
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.fpm.physics.estimate import Estimate, Modes
from codedlight.fpm.physics.forward import OpticalSystem, StrayField, phasor, resized, spectrum_of
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.leds import wavefront_rad_per_um2

REACH = 0.32
"""A stray field holds frequencies up to so many apertures, for LEDs that near the bright field."""
CLEARLY_INSIDE = 0.2
"""LEDs this many apertures inside the edge are not cut by it, and show no slow phase."""
LEAST_MEAN = 1e-4
"""Smaller values of the missing light are left out."""
FLATTEST = 1e-3
"""A plane wave is taken to have this share of a bare LED's curvature, which keeps √α positive."""
TABLE = np.linspace(-12, 12, 2049)
"""Values of π δ / √α. The pattern is within 3% of its limits beyond them."""
PATTERN = np.r_[1, erfc(np.exp(1j * pi / 4) * TABLE[1:-1]) / 2, 0]


def knife_edge(outside: Array) -> Array:
    """The field at these values of π δ / √α, over that of the light without an edge."""
    return np.asarray(np.interp(outside, TABLE, PATTERN))


def _fade(grid: TileGrid, axis: int, samples: int) -> Array:
    """1 under the frames, and falling to 0 across the pad."""
    part, whole = grid.unpadded[axis], grid.shape[axis]
    places = np.arange(samples) * whole / samples
    rise = np.interp(places, (-0.5, part.start, part.stop - 1, whole - 0.5), (0, 1, 1, 0))
    return np.asarray(np.sin(pi / 2 * rise) ** 2)


def _missing_direct_light(
    grid: TileGrid, estimate: Estimate, centres_px: Array, radii_px: Array, apertures: Tensor
) -> Tensor:
    """(modes, y, x): the spectrum that the tile lacks, for a specimen's mean beyond its edges.

    ``apertures`` is the modes' A over that centred piece of the spectrum.
    """
    box = apertures.shape[1:]
    shape = tuple(min(2 * side, whole) for side, whole in zip(box, grid.shape, strict=True))
    curvature = estimate.wavefront_curvature
    wave = phasor(curvature * grid.wavefront_rad(shape))
    spectrum = resized(spectrum_of(wave), box)
    mean = (resized(estimate.spectrum, box) * spectrum.conj()).sum()
    windows = torch.fft.ifftshift(resized(spectrum * apertures, shape), dim=(1, 2))

    alpha = wavefront_rad_per_um2(grid.setup) * np.copysign(
        max(abs(curvature), FLATTEST), curvature
    )
    sides_um = grid.sample_um * grid.shape
    y, x = (
        (centres_px[:, axis, None] / sides_um[axis] - alpha / pi * along).astype(np.float32)
        for axis, along in enumerate(grid.positions_um(shape))
    )
    outside = (
        np.hypot(y[:, :, None], x[:, None]) - (radii_px / sides_um).mean(axis=1)[:, None, None]
    )
    pattern = knife_edge(pi * outside / abs(alpha) ** 0.5)
    pattern = pattern if alpha > 0 else pattern.conj()
    exact = wave * torch.from_numpy(pattern.astype(np.complex64)).to(grid.device)
    fade = grid.tensor(np.outer(*(_fade(grid, axis, side) for axis, side in enumerate(shape))))
    return mean * resized(
        spectrum_of((exact - torch.fft.ifft2(windows, norm="forward")) * fade), box
    )


class StrayPiece(NamedTuple):
    """The centred piece of the spectrum that a stray field may fill, near the bright field."""

    modes: Array
    frequencies_px: Tensor
    """(y, x, yx)"""
    from_rim_px: Tensor
    """(modes, y, x): how far outside each mode's aperture they lie."""
    means: Tensor

    def expected(self, modes: Modes) -> StrayField:
        """The means, as an ``Estimate`` holds a stray field."""
        mode, y, x = (self.means.abs() > LEAST_MEAN).nonzero().T
        numbers = torch.from_numpy(modes.numbers[self.modes]).to(mode.device)
        return StrayField(numbers[mode], self.frequencies_px[y, x], self.means[mode, y, x])


def stray_piece(
    grid: TileGrid, estimate: Estimate, modes: Modes, system: OpticalSystem
) -> StrayPiece:
    """``system`` is that of ``estimate`` for these modes."""
    distances = grid.edge_distances_px(estimate, modes) / grid.pupil_radii_px.mean()
    near = np.flatnonzero(distances <= max(REACH, distances.min()))
    reaches = (max(2, int(REACH * radius)) for radius in grid.pupil_radii_px)
    y, x = (torch.arange(-n, n + 1, device=grid.device) for n in reaches)
    centres, radii = system.centres_px[near], system.radii_px[near]
    (top, left), (tall, wide) = (pair.T[..., None, None] for pair in (centres, radii))
    from_rim = (torch.hypot((y[:, None] - top) / tall, (x - left) / wide) - 1) * (
        tall * wide
    ).sqrt()
    means = torch.zeros_like(from_rim, dtype=torch.cfloat)
    if len(cut := np.flatnonzero(abs(distances[near]) < CLEARLY_INSIDE)):
        pairs = centres[cut].cpu().numpy(), radii[cut].cpu().numpy()
        means[cut] = _missing_direct_light(
            grid, estimate, *pairs, (0.5 - from_rim[cut]).clamp(0, 1)
        )
    return StrayPiece(
        near, torch.stack(torch.meshgrid(y, x, indexing="ij"), dim=2), from_rim, means
    )


def with_expected_stray(grid: TileGrid, estimate: Estimate, frames: Array) -> Estimate:
    """With the missing direct light as its stray field, in the given, ascending frames."""
    modes = grid.modes.of(frames)
    system = grid.system(replace(estimate, frame_gains=estimate.frame_gains[frames]), modes)
    return replace(estimate, stray=stray_piece(grid, estimate, modes, system).expected(modes))
