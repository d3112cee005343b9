"""Priors on the specimen, as terms R(O) that ``refinement`` adds to the loss.

    Wiener           Σ_k |O(k)|² / S(k)              S: the local mean of the present |O|²
    KindredWiener    Σ_k (|v(k)|² − Re ρ* v(k) v(−k)) / (1 − |ρ|²),    v = O / √S
    TotalVariation   α Σ_r √(|∇o(r)|² + ε²)
    GaussianTexture  ½ Σ_r u(r)ᵀ C(r)⁻¹ u(r)         u = F⁻¹[W O], with W whitening a power law
    Proximal         the same                        u = F⁻¹[W (O − O₀)], with W favouring low k

o is the complex specimen (y, x), O its spectrum, and O₀ the spectrum at the start of the stage.
C(r) is a 2 × 2 covariance of a pixel's real and imaginary parts. Each is a negative
log-probability, and is made anew for each stage from O₀ and the ``Hessian`` there.

References
----------
Total variation: Rudin, Osher and Fatemi, Physica D 60, 259 (1992),
doi:10.1016/0167-2789(92)90242-F. Its weight counts the unknowns that the data fix, after MacKay,
Neural Comput. 4, 415 (1992), doi:10.1162/neco.1992.4.3.415. The Gaussian priors' covariances are
our own choices.
"""

from collections.abc import Callable
from math import pi
from typing import Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from codedlight.core.arrays import Array
from codedlight.fpm.physics.forward import radial_frequency, resized
from codedlight.fpm.physics.misfit import fast_fft2
from codedlight.fpm.solvers.hessian import Hessian

LEAST_POWER = 0.02
"""Wiener's S is at least this share of the noise, so that new frequencies can still appear."""
BUMP_POWER = 0.75
"""S is moved this share of the way, in logarithm, to the least power of the rings inside it."""
ALIAS_WIDTH, ALIAS_SHARE = 0.5, 0.2
"""Within about this many apertures of the camera's own frequency, S counts by this share."""
KINSHIP_BAND, KINSHIP_FROM, KINSHIP_TRUST = (0.6, 1.6), 0.5, 0.9
"""In apertures: where ρ is measured, and from where on it is expected. Then the share of it that
is expected."""
TV_SMOOTHING = 0.5
"""ε over the mean gradient. Smaller gradients count quadratically, which keeps the loss smooth."""
EDGES_TO_TEXTURE = (0.68, 0.78)
"""The ``gradient_density`` of a specimen of edges, and that of a texture."""
FIXED_SHARE, EVIDENCE_ROUNDS = 0.25, 3
"""Total variation has its full weight where the frames fix this share of the spectrum. That share
and the weight depend on each other, and are found in so many rounds."""
LEAST_GRADIENT = 2e-3
"""The mean gradient assumed of a blank tile, as a share of the bright-field amplitude."""
POWER_LAW, CORNER_NA = 3.2, 0.2
"""A specimen's power falls as |k| to this power, beyond a corner at so many apertures."""
UNIFORM_SHARE = 0.15
"""The share of the texture's variance that is expected everywhere, blank or not."""
MOST_CORRELATION = 0.8
"""Phase and absorption are never taken to correlate more than this."""
ERROR_BAND = 2.2
"""In apertures. Beyond this a proposal's errors fall away, as the specimen's detail does."""


class Regulariser(Protocol):
    """R, for spectra on the grid of one stage."""

    curvature: Tensor
    """(y, x): its rough second derivative for each frequency, which scales the steps."""

    def __call__(self, spectrum: Tensor) -> tuple[float, Tensor]:
        """R, and its gradient by the real and imaginary parts as one complex tensor."""


RegulariserFactory: TypeAlias = Callable[[Tensor, Hessian], Regulariser]
"""Makes a stage's regulariser from O₀."""


def _without_bumps(power: Tensor, radii_px: Array) -> Tensor:
    """Coarse power (y, x), lowered where it is larger than at some lower frequency.

    A coarse camera lets slow detail pass for a fine grating, and so does a frame's stray glow.
    Such bumps fade from stage to stage. A real grating is far above its noise, and stays.
    """
    y, x = ((torch.arange(n, device=power.device) - n / 2 + 0.5) for n in power.shape)
    rings = torch.hypot(y[:, None] * float(radii_px[1] / radii_px[0]), x).long()
    largest = power.new_zeros(int(rings.max()) + 1)
    largest.scatter_reduce_(0, rings.flatten(), power.flatten(), "amax")
    envelope = largest.masked_fill(largest == 0, torch.inf).cummin(dim=0).values[rings]
    return torch.minimum(power, power ** (1 - BUMP_POWER) * envelope**BUMP_POWER)


def _away_from_aliases(shape: torch.Size, hessian: Hessian) -> Tensor | float:
    """(y, x): 1, but less around the frequency of the camera's pixels along each axis.

    A grating of that period looks the same in every pixel, so it can pass for a frame's shading.
    """
    if hessian.camera_px is None:
        return 1.0
    y, x = (
        (torch.arange(n, device=hessian.power.device) - n // 2).abs() / (ALIAS_WIDTH * radius)
        for n, radius in zip(shape, hessian.radii_px.tolist(), strict=True)
    )
    alias_y, alias_x = (hessian.camera_px / (ALIAS_WIDTH * hessian.radii_px)).tolist()
    squares = torch.minimum(
        (y[:, None] - alias_y) ** 2 + x**2, y[:, None] ** 2 + (x - alias_x) ** 2
    )
    return torch.pow(ALIAS_SHARE, torch.exp(-squares / 2))


class Wiener:
    """A Wiener filter inside the fit: it damps only what is weaker than its noise."""

    def __init__(self, start: Tensor, hessian: Hessian) -> None:
        power = start.real**2 + start.imag**2
        coarse = avg_pool2d(avg_pool2d(power[None], 8), 3, 1, 1, count_include_pad=False)
        coarse = _without_bumps(coarse[0], hessian.radii_px)[None]
        local = interpolate(coarse[None], start.shape, mode="bilinear")[0, 0]
        local *= _away_from_aliases(start.shape, hessian)
        noise = 1 / hessian.spectrum.clamp(min=float(hessian.mode_curvatures.min()))
        self.curvature = 2 / (local + LEAST_POWER * noise)

    def __call__(self, spectrum: Tensor) -> tuple[float, Tensor]:
        gradient = self._gradient(spectrum)
        left, right = (values.view(torch.float32).flatten() for values in (gradient, spectrum))
        return float(left @ right) / 2, gradient

    def _gradient(self, spectrum: Tensor) -> Tensor:
        return spectrum * self.curvature


def _opposite(spectrum: Tensor) -> Tensor:
    """The values at −k."""
    return spectrum.flip(0, 1).roll((1, 1), (0, 1))


def kinship(detail: Tensor, radii_px: Array) -> complex:
    """The ρ that is expected of a spectrum without slow phase, from where the frames fix it."""
    sides = np.minimum(detail.shape, 2 * np.ceil(KINSHIP_BAND[1] * radii_px) + 2)
    band = resized(detail, tuple(sides.astype(int).tolist()))
    frequency = radial_frequency(band.shape, radii_px, band.device)
    band = band * (frequency * (frequency > KINSHIP_BAND[0]) * (frequency < KINSHIP_BAND[1]))
    power = torch.vdot(band.flatten(), band.flatten()).real + 1e-30
    return KINSHIP_TRUST * complex((band * _opposite(band)).sum() / power)


class KindredWiener(Wiener):
    """For a specimen without its slow phase, whose fine detail is of the same stuff as the rest.

    Where one substance makes all of the absorption and the phase, O(−k) = ρ O*(k) with |ρ| = 1. So
    ρ is measured where the frames fix both, and lets opposite LEDs vouch for each other beyond.
    """

    def __init__(self, start: Tensor, hessian: Hessian) -> None:
        super().__init__(start, hessian)
        rho = kinship(start, hessian.radii_px)
        fine = radial_frequency(start.shape, hessian.radii_px, start.device) > KINSHIP_FROM
        self.curvature /= 1 - abs(rho) ** 2 * fine
        self._cross = (self.curvature * _opposite(self.curvature) * fine).sqrt() * -rho

    def _gradient(self, spectrum: Tensor) -> Tensor:
        mirrored = _opposite(spectrum).conj_physical_().mul_(self._cross)
        return mirrored.add_(spectrum * self.curvature)


def _differences(spectrum: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The specimen's differences along y and along x, and |∇o|².

    A centred spectrum's image has a chequered sign, which turns differences into sums.
    """
    image = fast_fft2(spectrum, inverse=True)
    down, across = image.roll(-1, 0).add_(image), image.roll(-1, 1).add_(image)
    squares = torch.view_as_real(down).square().addcmul_(*[torch.view_as_real(across)] * 2)
    return down, across, squares[..., 0] + squares[..., 1]


def mean_gradient(spectrum: Tensor) -> float:
    """The mean |∇o| per side of the tile, so that it is the same on any grid."""
    return float(_differences(spectrum)[2].sqrt().mean() * spectrum.numel() ** 0.5)


def gradient_density(spectrum: Tensor) -> float:
    """The mean |∇o| over its RMS, away from the pad: 0.9 for random texture, 0.6 for bars."""
    squares = _differences(spectrum)[2]
    inner = squares[tuple(slice(side // 6, -side // 6) for side in squares.shape)] + 1e-12
    return float(inner.sqrt().mean() / inner.mean().sqrt())


def share_of_edges(spectrum: Tensor) -> float:
    """From 1 for a specimen of edges, or of objects on glass, to 0 for one of texture."""
    return float(np.interp(gradient_density(spectrum), EDGES_TO_TEXTURE, (1, 0)))


class TotalVariation:
    """α is ``weight`` over the mean gradient of O₀, so that it suits any contrast.

    Smoothing lowers the gradients, which would raise α from stage to stage without end. So they
    count as at least ``least_gradient``, in the units of ``mean_gradient``.

    Only what the frames fix has had the chance to add to the gradients. With coarse pixels or
    little light that is a small share of the grid, and α is lowered in proportion.
    """

    def __init__(
        self, start: Tensor, hessian: Hessian, weight: float, least_gradient: float = 0
    ) -> None:
        squares = _differences(start)[2]
        least = max(least_gradient / squares.numel() ** 0.5, LEAST_GRADIENT)
        typical = max(float(squares.sqrt().mean()), least)
        self.weight, self.epsilon_squared = weight / typical, (TV_SMOOTHING * typical) ** 2
        scale = self.weight * float((squares + self.epsilon_squared).rsqrt().sum())
        y, x = (
            (2 * torch.cos(pi * torch.arange(n, device=squares.device) / n)) ** 2
            for n in squares.shape
        )
        curvature, factor = scale * (y[:, None] + x), 1.0
        for _ in range(EVIDENCE_ROUNDS):
            fixed = hessian.spectrum / (hessian.spectrum + factor * curvature + 1e-9)
            factor = min(float(fixed.mean()) / FIXED_SHARE, 1)
        self.weight, self.curvature = factor * self.weight, factor * curvature

    def __call__(self, spectrum: Tensor) -> tuple[float, Tensor]:
        down, across, squares = _differences(spectrum)
        lengths = squares.add_(self.epsilon_squared).sqrt_()
        factors = self.weight / lengths
        down, across = down.mul_(factors), across.mul_(factors)
        divergence = down.roll(1, 0).add_(down).add_(across.roll(1, 1)).add_(across)
        return self.weight * float(lengths.sum()), fast_fft2(divergence, inverse=False)


class _Gaussian:
    """½ Σ_r (a |u|² + Re(b u*²)), which is ½ Σ_r uᵀ C⁻¹ u in complex form.

    ``isotropic`` is a(r), ``anisotropic`` is b(r), and ``whitening`` is W(k).
    """

    def __init__(self, whitening: Tensor, isotropic: Tensor, anisotropic: Tensor) -> None:
        self.whitening, self.isotropic, self.anisotropic = whitening, isotropic, anisotropic
        self.curvature = isotropic.sum() * whitening**2

    def __call__(self, spectrum: Tensor) -> tuple[float, Tensor]:
        whitened = spectrum * self.whitening
        image = fast_fft2(whitened, inverse=True)
        mirrored = image.conj_physical().mul_(self.anisotropic)
        gradient = fast_fft2(image.mul_(self.isotropic).add_(mirrored), inverse=False)
        loss = float(torch.vdot(gradient.flatten(), whitened.flatten()).real) / 2
        return loss, gradient.mul_(self.whitening)


def _power_law_whitening(frequency: Tensor) -> Tensor:
    return (frequency**2 + CORNER_NA**2) ** (POWER_LAW / 4) * (frequency > CORNER_NA / 4)


def texture_power(spectrum: Tensor, radii_px: Array) -> float:
    """The level of the whitened spectrum, in the band that bright-field frames measure well."""
    frequency = radial_frequency(spectrum.shape, radii_px, spectrum.device)
    band = (spectrum * _power_law_whitening(frequency))[(frequency > 0.3) & (frequency < 0.9)]
    return max(float((band.abs() ** 2).mean()), LEAST_GRADIENT**2 / spectrum.numel())


class GaussianTexture(_Gaussian):
    """A power-law spectrum at the level ``power``.

    C(r) follows the detail of O₀ from place to place. So the prior learns where the specimen has
    detail, and how its phase goes with its absorption, and expects the same of finer detail.
    """

    def __init__(self, start: Tensor, hessian: Hessian, power: float) -> None:
        frequency = radial_frequency(start.shape, hessian.radii_px, start.device)
        whitening = _power_law_whitening(frequency)
        squares = fast_fft2(start * whitening, inverse=True).square_()
        moments = avg_pool2d(torch.stack([squares.abs(), squares.real, squares.imag]), 2)
        moments = avg_pool2d(moments, 3, 1, 1, count_include_pad=False)
        moments *= (1 - UNIFORM_SHARE) / (moments[0].mean() + 1e-20)
        variance, real, imaginary = interpolate(moments[None], squares.shape, mode="bilinear")[0]
        variance = variance + UNIFORM_SHARE
        pseudo_variance = torch.complex(real, imaginary) * MOST_CORRELATION
        scale = 2 / ((variance**2 - pseudo_variance.abs() ** 2) * power * squares.numel())
        super().__init__(whitening, variance * scale, -pseudo_variance * scale)


class Proximal(_Gaussian):
    """Keeps each pixel near that of O₀, such as a network's proposal.

    ``variances`` (2, y, x) are along and across ``directions`` (y, x), which are unit phasors.
    """

    def __init__(
        self,
        start: Tensor,
        hessian: Hessian,
        variances: Tensor,
        directions: Tensor,
        band: float = ERROR_BAND,
    ) -> None:
        self._start, (along, across) = start, 1 / variances
        frequency = radial_frequency(start.shape, hessian.radii_px, start.device)
        whitening = (1 + (frequency / band) ** 4).sqrt()
        super().__init__(whitening, (along + across) / 2, (along - across) / 2 * directions**2)

    def __call__(self, spectrum: Tensor) -> tuple[float, Tensor]:
        return super().__call__(spectrum - self._start)


class UniformSteps:
    """R = 0, but with the same step size at every frequency, as in plain gradient descent.

    Weakly measured frequencies then stay near where they started for many steps.
    """

    def __init__(self, start: Tensor, hessian: Hessian) -> None:
        self.curvature = hessian.spectrum.max() - hessian.spectrum

    def __call__(self, spectrum: Tensor) -> tuple[float, Tensor]:
        return 0.0, torch.zeros_like(spectrum)
