"""How each mode's light crosses a thick specimen, slice by slice.

    U_1 = O_1,    U_j = F[o_j F⁻¹[H_j U_(j−1)]],    H_j(k) = exp(i g_j (c(k − k_m) − c(k_m)))

The slices o_j are thin, and are numbered as the light meets them. U_j is the spectrum of the field
behind one, without the mode's tilt, and the last takes the place of O in ``physics.forward``. H_j
carries the light across a gap, in which a ray along the axis would gain the phase g_j. c is the
cosine of a ray's angle in the medium. Reflected light is left out.

A mode's light reaches the camera through frequencies near its direct beam, near its pupil, or
between the two. So it is followed only within that *band* of the spectrum, which is much quicker.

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

BAND_MARGIN = 0.15
"""A band is wider than it must be to hold the pupil and the direct beam, by so many windows."""
LEAST_SQUARED_COSINE = 0.01
"""Light that grazes the slices, or is evanescent, counts as this steep. None reaches the camera."""


class Gaps(NamedTuple):
    """The medium between the slices."""

    axial_rad: tuple[float, ...]
    """g_j, from the second slice on."""
    sines_per_px: tuple[float, float]
    """The sine of a ray's angle in the medium, for one pixel of the spectrum along y and x."""


def bands(corners: Array, window: tuple[int, ...], shape: tuple[int, ...]) -> tuple[Array, Array]:
    """(modes, yx): each band's first index in the spectrum and its sides, from its window's."""
    central = np.subtract(shape, window) // 2
    spans = abs(corners - central) + window
    wanted, places = np.unique(spans + BAND_MARGIN * np.array(window), return_inverse=True)
    sides = np.minimum(np.array([fast_length(side) for side in wanted])[places], shape)
    firsts = np.minimum(corners, central) - (sides - spans) // 2
    return firsts.clip(0, shape - sides), sides


def _cosines(y: Tensor, x: Tensor, gaps: Gaps) -> Tensor:
    per_y, per_x = gaps.sines_per_px
    return (1 - (y * per_y) ** 2 - (x * per_x) ** 2).clamp(min=LEAST_SQUARED_COSINE).sqrt()


def exit_windows(
    spectra: Tensor, centres_px: Tensor, corners: Tensor, window: tuple[int, ...], gaps: Gaps
) -> Tensor:
    """Each mode's window of its last U, (..., modes, y, x), from spectra (..., slices, y, x)."""
    shape, device = spectra.shape[-2:], spectra.device
    firsts, sides = bands(corners.cpu().numpy(), window, shape)
    windows = spectra.new_empty(*spectra.shape[:-3], len(corners), *window)

    def block(tops: Tensor, size: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        rows, columns = (torch.arange(side, device=device) for side in size)
        return tops[:, :1, None] + rows[:, None], tops[:, 1:, None] + columns

    for height, width in np.unique(sides, axis=0).tolist():
        modes = np.flatnonzero((sides == (height, width)).all(axis=1))
        tops = torch.from_numpy(firsts[modes]).to(device)
        rows, columns = block(tops, (height, width))
        y, x = rows - shape[0] // 2, columns - shape[1] // 2
        down, across = centres_px[modes].T[..., None, None]
        lag = _cosines(y - down, x - across, gaps) - _cosines(down, across, gaps)
        # A slice's own zero frequency goes first, so that it leaves the band in place.
        own_rows = rows[:, :1] + (y - 2 * y[:, :1]) % height
        own_columns = columns[..., :1] + (x - 2 * x[..., :1]) % width
        field = spectra[..., 0, rows, columns]
        for number, axial_rad in enumerate(gaps.axial_rad, 1):
            field = field * torch.polar(torch.ones_like(lag), axial_rad * lag)
            layer = torch.fft.ifft2(spectra[..., number, own_rows, own_columns], norm="forward")
            field = torch.fft.fft2(torch.fft.ifft2(field) * layer)
        each = torch.arange(len(modes), device=device)[:, None, None]
        windows[..., modes, :, :] = field[..., each, *block(corners[modes] - tops, window)]
    return windows
