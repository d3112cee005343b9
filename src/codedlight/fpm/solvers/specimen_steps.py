"""The specimen's unknowns in a stage of ``refinement``: one thin spectrum, or a thick one's slices.

    thin:   O = F[exp(iψ) F⁻¹[O′]]
    thick:  O_j = F[exp(F⁻¹[L_j] + iψ / N)],    L = L₀ + V S t

ψ is the slow phase, and O′ or the L_j the detail that is left. N slices are fitted as logarithms,
since frames see little more than the sum of those at low frequencies. That sum is a product of
transmissions, along which a solver would have to creep round a curve.

The steps t are taken in waves along the depth, the columns of V. Frames see a wave only at those
frequencies at which their LEDs reach its axial frequency, and S scales each by how well they do.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import pi
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import OpticalSystem, phasor, radial_frequency, resized
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.logarithms import exponentials, images_of, spectra_of, with_slices
from codedlight.fpm.physics.misfit import fast_fft2
from codedlight.fpm.solvers.hessian import Hessian
from codedlight.fpm.solvers.regularisers import Regulariser, RegulariserFactory
from codedlight.fpm.solvers.slow_phase import SlowPhaseSteps

DAMPING = 0.3
"""Added to every frequency's curvature, as a share of the weakest mode's, for those none sees."""
LEAST_SHARE = 0.1
"""No wave along the depth is taken to be seen less well than this share of one slice alone."""
RINGS, SPOKES = 48, 8
"""How well each wave is seen is worked out at so many radii of the spectrum, and directions."""


class Gradient(NamedTuple):
    """The regularisers' loss, and the whole loss's gradients by the steps and by ψ."""

    loss: float
    steps: Tensor
    phase: Tensor | None


def _diagonal(data: Tensor, hessian: Hessian, regularisers: Sequence[Regulariser]) -> Tensor:
    diagonal = data + DAMPING * float(hessian.mode_curvatures.min())
    if regularisers:
        diagonal += reduce(torch.add, (each.curvature for each in regularisers))
    return diagonal


def _regularised(regularisers: Sequence[Regulariser], detail: Tensor, gradient: Tensor) -> float:
    """Their loss. Its gradient is added to ``gradient``."""
    if not regularisers:
        return 0.0
    costs, gradients = zip(*(each(detail) for each in regularisers), strict=True)
    gradient += reduce(torch.add, gradients)
    return float(sum(costs))


class ThinSteps:
    """Scaled steps in O′. ``gradient`` and ``keep`` are of what ``moved`` gave last."""

    def __init__(
        self,
        start: Estimate,
        slow: SlowPhaseSteps | None,
        hessian: Hessian,
        factories: Sequence[RegulariserFactory],
    ) -> None:
        self._start = self._kept = start.spectrum
        if slow:
            specimen = fast_fft2(start.spectrum, inverse=True).mul_(phasor(-slow.carrier))
            self._start = fast_fft2(specimen, inverse=False) / specimen.numel()
        self.regularisers = [make(self._start, hessian) for make in factories]
        diagonal = _diagonal(hessian.spectrum, hessian, self.regularisers)
        self._scaling = diagonal.rsqrt()[..., None].expand(-1, -1, 2).flatten()
        self.size = len(self._scaling)

    def moved(self, steps: Tensor, phase: Tensor | None) -> Tensor:
        """O after the steps, under this ψ."""
        flat = torch.addcmul(torch.view_as_real(self._start).flatten(), steps, self._scaling)
        self._spectrum = self._detail = flat.view(torch.complex64).view(self._start.shape)
        self._factor = None
        if phase is not None:
            # The spectrum is not unshifted, since a chequered sign passes through the product.
            self._factor = phasor(phase).div_(phase.numel())
            self._specimen = fast_fft2(self._detail, inverse=True).mul_(self._factor)
            self._spectrum = fast_fft2(self._specimen, inverse=False)
        return self._spectrum

    def gradient(self, by_spectrum: Tensor) -> Gradient:
        by_phase = None
        if self._factor is not None:
            by_specimen, specimen = fast_fft2(by_spectrum, inverse=True), self._specimen
            by_phase = by_specimen.imag * specimen.real - by_specimen.real * specimen.imag
            by_spectrum = fast_fft2(by_specimen.mul_(self._factor.conj_physical_()), inverse=False)
        loss = _regularised(self.regularisers, self._detail, by_spectrum)
        return Gradient(loss, by_spectrum.view(torch.float32).flatten() * self._scaling, by_phase)

    def keep(self) -> None:
        self._kept = self._spectrum

    def with_kept(self, estimate: Estimate) -> Estimate:
        return replace(estimate, spectrum=self._kept)


def _waves(depths_um: Array) -> Array:
    """V, from the smoothest. For even depths they are nearly the cosines."""
    apart = abs(depths_um[:, None] - depths_um) / np.ptp(depths_um)
    return np.linalg.eigh(np.exp(-apart / 4)).eigenvectors[:, ::-1].copy()


def _shares(grid: TileGrid, system: OpticalSystem, hessian: Hessian, waves: Array) -> Tensor:
    """(waves, y, x): the curvature for each wave along the depth, over that for one slice."""
    optics, radii = grid.setup.optics, hessian.radii_px
    frequency = radial_frequency(hessian.spectrum.shape, radii, grid.device)
    rings = float(frequency.max()) * np.linspace(0, 1, RINGS) ** 2
    spots = np.outer(rings, np.exp(2j * pi * (np.arange(SPOKES) + 0.3) / SPOKES))[..., None]
    leds = system.centres_px.cpu().numpy() / radii @ [1j, 1]
    sine = optics.numerical_aperture / optics.index
    leaving, direct = (np.sqrt((1 - abs(sine * k) ** 2).clip(min=0)) for k in (spots - leds, leds))
    ring, spoke, mode = np.nonzero(abs(spots - leds) < 1)
    lags = (leaving - direct)[ring, spoke, mode] * 2 * pi * optics.index / grid.wavelength_um
    gains = abs(np.exp(1j * np.outer(lags, grid.depths_um)) @ waves) ** 2
    sums = np.full((RINGS, len(waves)), 1e-30)
    np.add.at(sums, ring, gains * hessian.mode_curvatures[mode, None])
    shares = grid.tensor((sums / sums.mean(axis=1, keepdims=True)).T.clip(min=LEAST_SHARE))
    return shares[:, ((frequency / frequency.max()).sqrt() * (RINGS - 1)).round().long()]


def _scattered(hessian: Hessian) -> Tensor:
    """(y, x): the curvature that a frequency borrows from others, as the specimen mixes them."""
    curvature, power = images_of(torch.stack([hessian.spectrum, hessian.scattered]) + 0j)
    return spectra_of((curvature * power.conj())[None])[0].real.clamp(min=0)


class ThickSteps:
    """The same for the L_j. All have the regularisers of a typical slice."""

    def __init__(
        self,
        grid: TileGrid,
        start: Estimate,
        system: OpticalSystem,
        slow: SlowPhaseSteps | None,
        hessian: Hessian,
        factories: Sequence[RegulariserFactory],
    ) -> None:
        assert start.slices is not None
        self._start = resized(start.slices, start.spectrum.shape)
        self._kept, self._count = images_of(self._start), len(self._start)
        if slow:
            self._start = self._start - spectra_of(1j * slow.carrier[None] / self._count)
        typical = self._start.sum(dim=0) / self._count**0.5
        self.regularisers = [make(typical, hessian) for make in factories]
        waves = _waves(grid.depths_um)
        data = hessian.spectrum * _shares(grid, system, hessian, waves) + _scattered(hessian)
        scaling = _diagonal(data, hessian, self.regularisers).rsqrt() * (hessian.spectrum > 0)
        self._scaling = scaling[..., None].expand(-1, -1, -1, 2).flatten(1)
        self._waves, self.size = grid.tensor(waves), self._scaling.numel()

    def moved(self, steps: Tensor, phase: Tensor | None) -> Tensor:
        """The O_j (slices, y, x) after the steps, under this ψ."""
        flat = torch.view_as_real(self._start).flatten(1)
        flat = torch.addmm(flat, self._waves, steps.view_as(flat) * self._scaling)
        self._detail = flat.view(torch.complex64).view(self._start.shape)
        self._logarithms, self._has_phase = images_of(self._detail), phase is not None
        if phase is not None:
            self._logarithms.imag.add_(phase, alpha=1 / self._count)
        self._transmissions = exponentials(self._logarithms)
        return spectra_of(self._transmissions)

    def gradient(self, by_spectra: Tensor) -> Gradient:
        by_logarithms = images_of(by_spectra).mul_(self._transmissions.conj_physical_())
        by_detail, pixels = spectra_of(by_logarithms), by_spectra[0].numel()
        by_phase = by_logarithms.imag.mean(dim=0) / pixels if self._has_phase else None
        pairs = zip(self._detail, by_detail, strict=True)
        loss = sum(_regularised(self.regularisers, *pair) for pair in pairs)
        by_steps = self._waves.T @ torch.view_as_real(by_detail).flatten(1)
        return Gradient(loss, by_steps.mul_(self._scaling).flatten(), by_phase)

    def keep(self) -> None:
        self._kept = self._logarithms

    def with_kept(self, estimate: Estimate) -> Estimate:
        return with_slices(estimate, self._kept)
