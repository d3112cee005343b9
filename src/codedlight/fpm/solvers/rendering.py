"""From a tile's fitted spectrum O to the specimen on the output grid.

    o(r) = √(s g) F⁻¹[O](r) exp(−i (φ₀ + t · r + c π |r|² / (λ D)))

s is the tile's bright-field level, and g the bright-field frames' typical gain, so |o|² is in the
camera's units. The last factor removes the illumination's own phase: an offset, a tilt, and c times
the spherical wave of an LED at the distance D. r = (y, x) is in µm from the tile's centre.
"""

from collections.abc import Sequence
from math import pi
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from codedlight.core.arrays import Array
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import phasor, resized
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.leds import wavefront_rad_per_um2
from codedlight.fpm.solvers.slow_phase import glass_level, unwrapped
from codedlight.fpm.solvers.tile import CLEAR_OF_EDGE_PX, Tile

BACKGROUND_SAMPLES = 48
"""The background's shape is fitted on a grid this coarse."""
OUTLIER_RAD = (1.0, 0.5, 0.3, 0.2, 0.2)
"""Each round of that fit counts phases further than this from it as specimen."""
GLASS_RAD = (0.15, 0.1, 0.07, 0.05, 0.04, 0.04)
"""Further rounds find the bare glass alone, whose level does not sink as cells cover more. It is
flat, whatever curvature of the light that takes."""
GLASS_SHARES = (0.1, 0.25)
"""They count for nothing with the first share of the tile at that level, and in full from the
second. A specimen that covers everything has no such level."""
SNAP_RAD = 0.2
"""A curvature within this much, at the tile's edge, of a plane or a bare LED's is taken as that."""


class IlluminationPhase(NamedTuple):
    """φ₀, t (yx) in radians a µm, and c."""

    offset_rad: float
    slopes: Array
    curvature: float


def _synthesis(grid: TileGrid, spectrum: Tensor, axis: int, samples: int, shift: float) -> Tensor:
    """The inverse transform of the last axis, at pixel centres that tile the window's ``axis``."""
    part, whole, count = grid.unpadded[axis], grid.shape[axis], spectrum.shape[-1]
    step = (part.stop - part.start) / samples
    positions = part.start - 0.5 + (np.arange(samples) + 0.5 - shift) * step
    frequencies = np.arange(count) - count // 2

    def phasors(cycles: Array) -> Tensor:
        return phasor(grid.tensor(2 * pi * (cycles % 1)))

    length, rest = divmod(whole * samples, part.stop - part.start)
    if rest:  # The pixels do not tile the padded grid, as a fast transform's must.
        return spectrum @ phasors(np.outer(frequencies, positions / whole))
    moved = spectrum * phasors(frequencies * positions[0] / whole)
    waves: Tensor = torch.fft.ifft(moved, length, norm="forward")[..., :samples]
    return waves * phasors(frequencies[0] * np.arange(samples) / length)


def sampled(
    grid: TileGrid, spectrum: Tensor, shape: tuple[int, int], shift_px: Sequence[float] = (0, 0)
) -> Tensor:
    """The spectrum's image over the window, at any sampling, without what would alias."""
    limits = np.multiply(shape, grid.shape) / grid.unpadded_shape // 2 * 2
    spectrum = resized(spectrum, tuple(np.minimum(spectrum.shape, limits).astype(int).tolist()))
    columns = _synthesis(grid, spectrum.T, 0, shape[0], shift_px[0])
    return _synthesis(grid, columns.T, 1, shape[1], shift_px[1])


def _offsets_um(grid: TileGrid, shape: tuple[int, int]) -> tuple[Array, Array]:
    """y and x from the window's centre, along the axes of an image of the window."""
    sides = zip(shape, grid.window.shape, strict=True)
    y, x = (((np.arange(n) + 0.5) / n - 0.5) * px * grid.setup.optics.pixel_um for n, px in sides)
    return y, x


def illumination_phase(
    grid: TileGrid, estimate: Estimate, to_glass: bool = False
) -> IlluminationPhase:
    """The part of the fitted phase that is the illumination's, and not the specimen's.

    The frames give only the sum of the two. Our heuristic takes the background to be flat, as far
    as a curvature between none and that of a bare LED can make it so.
    """
    shape = (BACKGROUND_SAMPLES, BACKGROUND_SAMPLES)
    y, x = np.meshgrid(*_offsets_um(grid, shape), indexing="ij")
    spherical = (y * y + x * x) * wavefront_rad_per_um2(grid.setup)
    design = np.column_stack([np.ones(y.size), y.ravel(), x.ravel(), spherical.ravel()])
    field = sampled(grid, estimate.spectrum, shape).cpu().numpy().astype(complex)
    field *= np.exp(-1j * estimate.wavefront_curvature * spherical)
    slopes = [
        np.angle(np.vdot(field[:-1], field[1:])) / (y[1, 0] - y[0, 0]),
        np.angle(np.vdot(field[:, :-1], field[:, 1:])) / (x[0, 1] - x[0, 0]),
    ]
    fit = np.array([0.0, *slopes, 0.0])
    fit[0] = np.angle(np.vdot(np.exp(1j * design @ fit), field.ravel()))

    def left_over() -> Array:
        return np.asarray(np.angle(field.ravel() * np.exp(-1j * design @ fit)))

    def refit(free: int, rounds: Sequence[float] = OUTLIER_RAD, power: int = 1) -> None:
        for outlier_rad in rounds:
            residual = left_over()
            weights = abs(field.ravel()) ** 2 / (1 + (residual / outlier_rad) ** 2) ** power
            weighted = design[:, :free].T * weights
            fit[:free] += np.linalg.lstsq(weighted @ design[:, :free], weighted @ residual)[0]

    refit(4)
    unbound = fit.copy()
    stated = grid.setup.leds.wavefront_curvature
    plausible = np.array([0.0, 1.0] if stated is None else [stated])
    found = estimate.wavefront_curvature + fit[3]
    nearest = plausible[abs(plausible - found).argmin()]
    close = abs(nearest - found) * spherical.max() / 2 < SNAP_RAD
    limits = min(0, estimate.wavefront_curvature), 1.5 * max(1, estimate.wavefront_curvature)
    curvature = nearest if close else np.clip(found, *limits)
    fit[0] += (found - curvature) * spherical.mean()
    fit[3] = curvature - estimate.wavefront_curvature
    refit(3)
    if to_glass:
        broad, fit[:] = fit.copy(), unbound
        refit(4, GLASS_RAD, power=2)
        share = np.mean(abs(left_over()) < GLASS_RAD[-1])
        fit = broad + np.interp(share, GLASS_SHARES, (0, 1)) * (fit - broad)
    return IlluminationPhase(fit[0], fit[1:3], estimate.wavefront_curvature + fit[3])


def _mean_gain(tile: Tile, estimate: Estimate) -> float:
    """The fit can trade the specimen's brightness for that of all frames. This trades it back."""
    direct = tile.grid.direct_light(tile.initial, CLEAR_OF_EDGE_PX) * tile.usable
    if not direct.any():
        return 1.0
    return float(np.exp(np.quantile(estimate.frame_gains[direct > 0], 0.7)))


def interpolated(grid: TileGrid, images: Tensor, zoom: int) -> Tensor:
    """Smooth images (count, y, x) of the padded tile, on the grid of ``render``."""
    y, x = (
        np.linspace(part.start, part.stop, 2 * side * zoom + 1)[1::2] * 2 / whole - 1
        for part, whole, side in zip(grid.unpadded, grid.shape, grid.window.shape, strict=True)
    )
    places = torch.stack(torch.meshgrid(grid.tensor(x), grid.tensor(y), indexing="xy"), dim=-1)
    return grid_sample(images.float()[None], places[None], "bilinear", "border", False)[0]


def render_half_widths(tile: Tile, half_widths: Tensor, zoom: int) -> Array:
    """Intervals' half-widths (2, y, x) over the padded tile, on the grid of ``render``.

    They come as one complex image: the amplitude's + i × the phase's.
    """
    amplitude, phase = interpolated(tile.grid, half_widths, zoom)
    return torch.complex(amplitude * tile.bright_level**0.5, phase).cpu().numpy()


def render_slow_phase(tile: Tile, estimate: Estimate, zoom: int) -> Array:
    """The unwrapped phase over the glass's, blurred, on the grid of ``render``.

    It tells the whole turns that the complex image cannot hold.
    """
    phase = unwrapped(tile.grid, estimate).phase
    phase -= glass_level(phase[tile.grid.unpadded_on(phase.shape)])
    return interpolated(tile.grid, phase[None], zoom)[0].half().cpu().numpy()


def render(
    tile: Tile,
    estimate: Estimate,
    zoom: int,
    shift_px: Sequence[float] = (0, 0),
    to_glass: bool = False,
) -> Array:
    """o over the window, ``zoom`` times finer than the camera, moved by ``shift_px``.

    With ``to_glass`` the phase's zero is sought more narrowly, as a time-lapse needs.
    """
    grid = tile.grid
    shape = (grid.window.height * zoom, grid.window.width * zoom)
    offset, slopes, curvature = illumination_phase(grid, estimate, to_glass)
    spherical = curvature * wavefront_rad_per_um2(grid.setup)
    step_um = grid.setup.optics.pixel_um / zoom
    offsets = [a - s * step_um for a, s in zip(_offsets_um(grid, shape), shift_px, strict=True)]
    down, across = (
        np.exp(-1j * (slope * axis + spherical * axis**2 + offset / 2)).astype(np.complex64)
        for slope, axis in zip(slopes, offsets, strict=True)
    )
    image = sampled(grid, estimate.spectrum, shape, shift_px).cpu().numpy()
    image *= down[:, None] * np.float32(np.sqrt(tile.bright_level * _mean_gain(tile, estimate)))
    image *= across
    return image
