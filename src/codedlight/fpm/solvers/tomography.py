"""Intensity diffraction tomography: a weak specimen's slices, linear in the bright-field frames.

    y_f(k) = Σ_j (t_fj(k) + t*_fj(−k)) a_j(k) + i (t_fj(k) − t*_fj(−k)) φ_j(k)

y_f is the spectrum of frame f's contrast, and a_j + iφ_j the logarithm of the slice at the depth
z_j. t_fj(k) is P(k − k_m) P*(−k_m), averaged over the frame's modes, for a pupil P that is out of
focus by z_j. A slice's shadow moves with the light in proportion to z_j, which tells slices apart.
This is ``physics.slices`` to first order. It starts a fit, and says where a specimen lies.

References
----------
Ling, Tahir, Lin, Lee and Tian, Biomed. Opt. Express 9, 2130 (2018), doi:10.1364/BOE.9.002130.
They solve each slice by itself. Here all are solved together, at each frequency.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce
from math import ceil, pi

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import spectrum_of
from codedlight.fpm.physics.sampling import FOCUS_RANGE_DEPTHS
from codedlight.fpm.setup.half_discs import GOLDEN
from codedlight.fpm.solvers.tile import Tile

BAND = 1.2
"""In apertures. Finer detail is faint in the bright field, or aliased."""
TELLING = (0.15, 0.9)
"""The band in which depths are looked for. Slower changes may be shading."""
MOST_FRAMES, FEWEST_FRAMES = 16, 3
"""One slice has two unknowns at each frequency, so it takes three frames to tell its depth."""
EDGE_PX = 1.5
"""A frame whose direct light is this near the aperture's edge is far from linear."""
SIGNAL_TO_ERROR = 30.0
"""The specimen's power over that of what first order leaves out."""
START_TO_ERROR = 1.0
"""The same for a fit's start. It is low, since a fit is slow to undo what frames hardly see."""
STEPS_A_DEPTH = 3
"""Depths are tried at so many steps to the depth of field."""


def without_slice(data: Tensor, transfer: Tensor, known: list[Tensor]) -> Tensor:
    """(..., frames, frequencies), less what one more slice explains. It is added to the ``known``.

    ``transfer`` is (2, ..., frames, frequencies).
    """

    def without(values: Tensor, unit: Tensor) -> Tensor:
        return values - unit * (unit.conj() * values).sum(dim=-2, keepdim=True)

    for column in transfer:
        column = reduce(without, known, column)
        power = torch.linalg.vecdot(column, column, dim=-2).real.unsqueeze(-2)
        known.append(column * (power + 1 / SIGNAL_TO_ERROR).rsqrt())
        data = without(data, known[-1])
    return data


def lowest(depths_um: Array, costs: Array) -> Array:
    """Where costs (depths, ...) are least, by a parabola through the lowest three."""
    best = costs[1:-1].argmin(axis=0)[None] + 1
    before, least, after = (np.take_along_axis(costs, best + n, 0)[0] for n in (-1, 0, 1))
    shift = (before - after) / np.maximum(2 * (before + after - 2 * least), 1e-20)
    return np.asarray(np.interp(best[0] + np.clip(shift, -1, 1), range(len(costs)), depths_um))


class Tomography:
    """For one tile under an ``estimate``'s instrument. It is of use only if ``informative``."""

    def __init__(self, tile: Tile, estimate: Estimate) -> None:
        grid = self.grid = tile.grid
        direct = grid.direct_light(estimate) * tile.usable
        clear = grid.direct_light(estimate, EDGE_PX) > direct / 2
        frames = np.flatnonzero((direct > 0) & (clear | (clear.sum() < FEWEST_FRAMES)))
        frames = np.sort(frames[np.argsort(np.arange(len(frames)) * GOLDEN % 1)[:MOST_FRAMES]])
        self.informative = len(frames) >= FEWEST_FRAMES
        limits = zip(grid.pupil_radii_px * BAND, grid.shape, strict=True)
        self.shape = tuple(
            2 * min(ceil(reach), side // grid.binning // 2) for reach, side in limits
        )
        """Of the grid on which it sees the padded tile."""
        if len(frames):
            self.spectra = self._contrast(tile, frames)
            """(frames, frequencies): y, over half of the plane."""
            self._set_up_modes(estimate, frames)
        self.frames = frames

    def _contrast(self, tile: Tile, frames: Array) -> Tensor:
        amplitudes, (height, width) = tile.amplitudes[frames], self.shape
        valid = amplitudes >= 0
        logarithms = 2 * amplitudes.clamp(min=0.05).log() * valid
        means = logarithms.sum((1, 2), keepdim=True) / valid.sum((1, 2), keepdim=True)
        spectra: Tensor = torch.fft.rfft2((logarithms - means) * valid, norm="forward")
        rows = np.r_[: height // 2, -height // 2 : 0]
        return spectra[:, rows, : width // 2 + 1].flatten(1)

    def _set_up_modes(self, estimate: Estimate, frames: Array) -> None:
        grid, modes = self.grid, self.grid.modes.of(frames)
        in_focus = np.r_[0, estimate.pupil_terms[1:]]
        level = replace(estimate, pupil_terms=in_focus, slices=None, relief=None, stray=None)
        system = grid.system(replace(level, frame_gains=estimate.frame_gains[frames]), modes)
        lit = np.flatnonzero(grid.edge_distances_px(estimate, modes) < 0)
        shares = np.equal.outer(range(len(frames)), modes.frames[lit]) * modes.weights[lit]
        self._shares = grid.tensor(shares / shares.sum(axis=1, keepdims=True).clip(min=1e-30))
        (height, width), aberration = self.shape, system.pupil_rad[0]
        axes = np.r_[: height // 2, -height // 2 : 0], np.arange(width // 2 + 1)
        k = grid.tensor(np.stack(np.meshgrid(*axes, indexing="ij")).reshape(2, -1))
        self.frequencies = (k / grid.tensor(grid.pupil_radii_px)[:, None]).norm(dim=0)
        """(frequencies,): |k|, in apertures."""
        centres, radii = system.centres_px[lit, :, None], system.radii_px[lit, :, None]
        leaving = torch.stack([k - centres, -k - centres])  # (±, modes, yx, frequencies)
        passed = (0.5 + (1 - (leaving / radii).norm(dim=2)) * radii.mean(dim=1)).clamp(0, 1)
        y, x = (
            (along.round().long() + side // 2).clamp(0, side - 1)
            for along, side in zip(leaving.unbind(2), aberration.shape, strict=True)
        )
        index = grid.setup.optics.index
        sines = (leaving / grid.tensor(index * grid.px_per_na)[:, None]).square().sum(dim=2)
        axial = 2 * pi * index / grid.wavelength_um * (1 - sines).clamp(min=0).sqrt()
        # The first frequency is zero, which leaves with the direct light.
        self._passed, self._lag = passed, axial - axial[..., :1]
        self._aberration = aberration[y, x] - aberration[y, x][..., :1]

    def transfer(
        self, depths_um: Sequence[float] | Array, picks: Tensor | slice = slice(None)
    ) -> Tensor:
        """(depths, 2, frames, frequencies): from a and φ to y, at the frequencies ``picks``."""
        lag, aberration, passed = (
            each[..., picks] for each in (self._lag, self._aberration, self._passed)
        )
        waves = self._shares.new_empty(2, len(depths_um), 2, len(self.frames), lag.shape[-1])
        for at, depth_um in enumerate(depths_um):  # One by one, as a pattern may have many modes.
            phase = torch.add(aberration, lag, alpha=float(depth_um))
            waves[:, at] = self._shares @ (torch.stack([phase.cos(), phase.sin()]) * passed)
        real, imaginary = waves
        absorbing = torch.complex(real[:, 0] + real[:, 1], imaginary[:, 0] - imaginary[:, 1])
        delaying = torch.complex(-imaginary[:, 0] - imaginary[:, 1], real[:, 0] - real[:, 1])
        return torch.stack([absorbing, delaying], dim=1)

    def slices(self, depths_um: Sequence[float] | Array) -> Tensor:
        """(depths, y, x): the centred spectra of a + iφ, with no mean. They are the least ones."""
        (height, width), count = self.shape, len(depths_um)
        if not len(self.frames):
            return torch.zeros(count, height, width, dtype=torch.cfloat, device=self.grid.device)
        inside = (self.frequencies < BAND).nonzero()[:, 0]
        matrices = self.transfer(depths_um, inside).flatten(0, 1).permute(2, 1, 0).contiguous()
        data, ridge = self.spectra[:, inside].T[..., None], count / START_TO_ERROR
        is_tall = matrices.shape[1] > matrices.shape[2]
        normal = matrices.mH @ matrices if is_tall else matrices @ matrices.mH
        normal.diagonal(dim1=1, dim2=2).add_(ridge)
        duals = torch.linalg.solve(normal.cpu(), (matrices.mH @ data if is_tall else data).cpu())
        solved = duals.to(data.device) if is_tall else matrices.mH @ duals.to(data.device)
        halves = data.new_zeros(2 * count, len(self.frequencies))
        halves[:, inside] = solved[..., 0].T * ((BAND - self.frequencies[inside]) * 4).clamp(max=1)
        parts = torch.fft.irfft2(halves.view(count, 2, height, -1), self.shape, norm="forward")
        return spectrum_of(torch.complex(*parts.unbind(1)))

    def unexplained(self, depth_um: float) -> Tensor:
        """(y, x): the power of the frames' detail that the best slice at this depth leaves over."""
        picks, left = self.telling, torch.zeros_like(self.spectra)
        detail = self.spectra[:, picks] * self.frequencies[picks]
        left[:, picks] = without_slice(detail, self.transfer([depth_um], picks)[0], [])
        images: Tensor = torch.fft.irfft2(left.view(len(left), self.shape[0], -1), self.shape)
        return images.square_().sum(dim=0)

    @cached_property
    def telling(self) -> Tensor:
        """The frequencies in which depths are looked for."""
        return torch.where((self.frequencies > TELLING[0]) & (self.frequencies < TELLING[1]))[0]

    def tried_depths_um(self) -> Array:
        """Those at which a specimen is looked for, about the stated focus."""
        optics, reach = self.grid.setup.optics, FOCUS_RANGE_DEPTHS * STEPS_A_DEPTH
        steps = np.arange(-reach, reach + 1) / STEPS_A_DEPTH
        return np.asarray(optics.defocus_um[0] + steps * optics.depth_of_field_um)
