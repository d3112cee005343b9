"""How each mode's light crosses a thick specimen, slice by slice.

    U_1 = O_1,    U_j = F[o_j F⁻¹[H_j U_(j−1)]],    H_j(k) = exp(i g_j (c(k − k_m) − c(k_m)))

The slices o_j are thin, and are numbered as the light meets them. U_j is the spectrum of the field
behind one, without the mode's tilt, and the last takes the place of O in ``physics.forward``. H_j
carries the light across a gap, in which a ray along the axis would gain the phase g_j. c is the
cosine of a ray's angle in the medium. Reflected light is left out.

Two things make this quick. The modes of one LED in a frame are so alike that they cross the slices
as one *beam*, in their mean direction. And a beam's light reaches the camera through frequencies
near its direct light, near its pupil, or between the two. So it is followed only in that *band*.

References
----------
Tian and Waller, Optica 2, 104 (2015), doi:10.1364/OPTICA.2.000104. The bands are our own.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.fpm.physics.cpu import fast_length

DIRECT_REACH = 0.25
"""A band reaches so many windows beyond the direct light. In a stained section, what it then leaves
out is under half of the shot noise of 20,000 photons."""
LEAST_SQUARED_COSINE = 0.01
"""Light that grazes the slices, or is evanescent, counts as this steep. None reaches the camera."""


class Gaps(NamedTuple):
    """The medium between the slices."""

    axial_rad: tuple[float, ...]
    """g_j, from the second slice on."""
    sines_per_px: tuple[float, float]
    """The sine of a ray's angle in the medium, for one pixel of the spectrum along y and x."""
    beams: Array
    """(modes,): the number of each one's beam, ascending."""


class Bands(NamedTuple):
    """All are (beams, yx), in the spectrum's indices."""

    firsts: Array
    sides: Array
    corners: Array
    """Of the block that holds the windows of a beam's modes."""
    block: tuple[int, int]
    """The sides of every such block."""


def bands(corners: Array, window: tuple[int, ...], shape: tuple[int, ...], beams: Array) -> Bands:
    """From the ``corners`` (modes, yx) of the modes' windows, in a spectrum of this ``shape``."""
    starts = np.flatnonzero(np.diff(beams, prepend=-1))
    lows, highs = np.minimum.reduceat(corners, starts), np.maximum.reduceat(corners, starts)
    block = (highs - lows).max(axis=0) + window
    lows, middle = np.minimum(lows, shape - block), np.array(shape) // 2
    reach = (DIRECT_REACH * np.array(window)).astype(int)
    firsts = np.minimum(lows, middle - reach)
    spans = np.maximum(lows + block, middle + reach) - firsts
    wanted, places = np.unique(spans, return_inverse=True)
    sides = np.minimum(np.array([fast_length(side) for side in wanted])[places], shape)
    firsts = (firsts - (sides - spans) // 2).clip(0, shape - sides)
    return Bands(firsts, sides, lows, (int(block[0]), int(block[1])))


def beam_centres(centres_px: Tensor, beams: Array) -> Tensor:
    """(beams, yx): the mean of each one's modes."""
    numbers = torch.from_numpy(beams).to(centres_px.device)
    counts = centres_px.new_tensor(np.bincount(beams))[:, None]
    return centres_px.new_zeros(len(counts), 2).index_add(0, numbers, centres_px) / counts


def _cosines(y: Tensor, x: Tensor, gaps: Gaps) -> Tensor:
    per_y, per_x = gaps.sines_per_px
    return (1 - (y * per_y) ** 2 - (x * per_x) ** 2).clamp(min=LEAST_SQUARED_COSINE).sqrt()


def exit_windows(
    spectra: Tensor, centres_px: Tensor, corners: Tensor, window: tuple[int, ...], gaps: Gaps
) -> Tensor:
    """Each mode's window of its last U, (..., modes, y, x), from spectra (..., slices, y, x)."""
    shape, device = spectra.shape[-2:], spectra.device
    firsts, sides, *_ = bands(corners.cpu().numpy(), window, shape, gaps.beams)
    centres_px = beam_centres(centres_px, gaps.beams)
    windows = spectra.new_empty(*spectra.shape[:-3], len(corners), *window)

    def block(tops: Tensor, size: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        rows, columns = (torch.arange(side, device=device) for side in size)
        return tops[:, :1, None] + rows[:, None], tops[:, 1:, None] + columns

    for height, width in np.unique(sides, axis=0).tolist():
        alike = np.flatnonzero((sides == (height, width)).all(axis=1))
        tops = torch.from_numpy(firsts[alike]).to(device)
        rows, columns = block(tops, (height, width))
        y, x = rows - shape[0] // 2, columns - shape[1] // 2
        down, across = centres_px[alike].T[..., None, None]
        lag = _cosines(y - down, x - across, gaps) - _cosines(down, across, gaps)
        # A slice's own zero frequency goes first, so that it leaves the band in place.
        own_rows = rows[:, :1] + (y - 2 * y[:, :1]) % height
        own_columns = columns[..., :1] + (x - 2 * x[..., :1]) % width
        field = spectra[..., 0, rows, columns]
        for number, axial_rad in enumerate(gaps.axial_rad, 1):
            field = field * torch.polar(torch.ones_like(lag), axial_rad * lag)
            layer = torch.fft.ifft2(spectra[..., number, own_rows, own_columns], norm="forward")
            field = torch.fft.fft2(torch.fft.ifft2(field) * layer)
        modes = np.flatnonzero(np.isin(gaps.beams, alike))
        own = torch.from_numpy(np.searchsorted(alike, gaps.beams[modes])).to(device)
        inside = block(corners[modes] - tops[own], window)
        windows[..., modes, :, :] = field[..., own[:, None, None], *inside]
    return windows
