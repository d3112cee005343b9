"""The slowly varying phase ψ as an unknown of its own, with what is true of specimens.

    o ← o exp(iψ),    prior = Σ_r T s log(1 + |∇φ| / s) + G φ² / (φ² + g²) + B min(φ, 0)² / 2

Frames show slow phase only where it moves light across the aperture's edge, so plain steps in the
spectrum take hundreds of iterations over a cell's thickness. ψ lets the solver take them at full
pace. φ is the unwrapped phase at low resolution, over the level of the bare glass, and r counts
squares of the side λ / NA. The three terms say that most of a slide is flat, that glass is at one
level, and that specimens are thicker than their medium. The first two level off, so they pull on
clouds and hardly on cells. G counts only where the amplitude shows some blank glass. B counts by
the phase's skew and changes sides with it, since the setup may have the opposite sign. All yield
where the frames speak. The prior is our own.
"""

from dataclasses import replace
from math import pi
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import phasor, radial_frequency, resized, specimen_of
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.logarithms import images_of, with_slices
from codedlight.fpm.physics.misfit import fast_fft2
from codedlight.fpm.solvers.hessian import Hessian
from codedlight.fpm.solvers.ripples import SLOW_BAND, Ripples

FLATNESS, STEEP_SLOPE, LEAST_SLOPE = 30.0, 0.3, 0.017
"""T, s in radians over λ / NA, and the slope below which |∇φ| is rounded off."""
GLASS, GLASS_RAD = 15.0, 0.07
"""G and g."""
THINNER = 1000.0
"""B."""
BLANK_SHARE, STAIN_CONTRAST, STAIN_SAMPLES = 0.15, 0.008, 3
"""A tile has blank glass if in this share of it the amplitude varies by less than this contrast,
within so many samples of the coarse grid."""
PAD_WEIGHT = 0.1
"""The prior's weight in the pad, where opposite edges of the tile must meet."""
OPAQUE = 0.15
"""Where the amplitude is below this, there is too little light to have a phase."""
PRIOR_CURVATURE_SHARE = 0.3
"""About this share of a tile lies where the prior curves, and not where it has levelled off."""
SLOWEST = 0.14
"""In apertures: the phase that takes longest to settle, and decides a cell's integrated phase."""
SLOWEST_CURVATURE_SHARE = 0.1
"""The stray field takes up most of a change in that phase, which leaves this share of its cost."""
GLASS_SHARES, TEXTURE_SHARE = (0.3, 0.55), 0.35
"""A tile with the first share at one level is a texture, and with the second objects on glass. A
change in a texture's slow phase counts by the third."""
BACKGROUND_RAD = 0.3
"""Phase within about this of the glass's counts as background."""
BLUR = 0.8
"""φ is blurred by a Gaussian of this width in frequency, as a share of the ripples' band."""


def glass_level(phase: Tensor) -> float:
    """The commonest phase: the middle of the narrowest range that holds a quarter of it."""
    ordered = phase.flatten().sort().values
    quarter = max(1, len(ordered) // 4)
    first = int((ordered[quarter:] - ordered[:-quarter]).argmin())
    return float(ordered[first + quarter // 2])


def _skew(phase: Tensor) -> float:
    """From 1 if all that stands out is above zero, to −1 if it is all below."""
    cubes = phase**3
    return float(cubes.sum() / (cubes.abs().sum() + cubes.numel() * GLASS_RAD**3))


def _glassiness(phase: Tensor) -> float:
    """From 0 for a texture to 1 for objects on glass, which is at zero."""
    share = float((phase.abs() < GLASS_RAD / 2).float().mean())
    return float(np.interp(share, GLASS_SHARES, (0, 1)))


def _share_of(bowl: Tensor, phase: Tensor) -> float:
    """How much of the bowl the phase's background has. Of a shallow one, little can be told."""
    bowl, phase = (each[::2, ::2].flatten() for each in (bowl, phase))
    share, level = 0.0, glass_level(phase)
    for _ in range(3):
        weights = 1 / (1 + ((phase - level - share * bowl) / BACKGROUND_RAD) ** 2) ** 2
        weights /= weights.sum()
        centred = bowl - weights @ bowl
        share = float(weights @ (centred * phase) / (weights @ centred**2 + GLASS_RAD**2))
        level = float(weights @ (phase - share * bowl))
    return share


def _blur(frequencies: Tensor) -> Tensor:
    return torch.exp(-((frequencies / (BLUR * SLOW_BAND)) ** 2) / 2)


def _blankness(amplitude: Tensor) -> float:
    """From 1 for a tile with some blank glass, to 0 for one that is stained all over."""
    moments = torch.stack([amplitude, amplitude**2])
    mean, square = avg_pool2d(moments, min(STAIN_SAMPLES, *amplitude.shape), 1)
    variance = float((square - mean**2).quantile(BLANK_SHARE).clamp(min=0))
    return 1 / (1 + (variance / STAIN_CONTRAST**2) ** 2)


class Unwrapped(NamedTuple):
    """The specimen at low resolution."""

    phase: Tensor
    """φ before its level is removed, on the coarse grid."""
    ripples: Tensor
    """``Estimate.slow_phase``, brought up to date."""
    amplitude: Tensor


def unwrapped(grid: TileGrid, estimate: Estimate) -> Unwrapped:
    """``Estimate.slow_phase`` is within half a turn of the phase, so the rest never wraps."""
    basis, shape = Ripples(grid), estimate.spectrum.shape
    ripples = estimate.slow_phase
    ripples = torch.zeros_like(basis.frequencies) if ripples is None else ripples
    known = basis.image(ripples, shape) + estimate.wavefront_curvature * grid.wavefront_rad(shape)
    specimen = fast_fft2(estimate.spectrum, inverse=True).mul_(phasor(-known))
    spectrum = resized(fast_fft2(specimen, inverse=False), basis.coarse_shape) / specimen.numel()
    spectrum *= _blur(radial_frequency(spectrum.shape, grid.pupil_radii_px, grid.device))
    field = specimen_of(spectrum)
    light = field.abs().square()
    rest = field.angle() * light / (light + OPAQUE**2)
    phase = basis.image(ripples * _blur(basis.frequencies), basis.coarse_shape) + rest
    return Unwrapped(phase, ripples + basis.adjoint(rest) / rest.numel(), light.sqrt())


def slowest(basis: Ripples, ripples: Tensor) -> Tensor:
    """The ripples of a slow phase's broadest part."""
    return ripples * torch.exp(-((basis.frequencies / SLOWEST) ** 2))


def with_phase(estimate: Estimate, phase: Tensor) -> Estimate:
    """The estimate with a phase added, on its spectrum's grid. Slices get equal shares."""
    if estimate.slices is not None:
        return with_slices(estimate, images_of(estimate.slices) + 1j * phase / len(estimate.slices))
    specimen = fast_fft2(estimate.spectrum, inverse=True).mul_(phasor(phase) / phase.numel())
    return replace(estimate, spectrum=fast_fft2(specimen, inverse=False))


def with_ripples(grid: TileGrid, estimate: Estimate, ripples: Tensor) -> Estimate:
    """The estimate with this slow phase added to its specimen."""
    total = ripples if estimate.slow_phase is None else estimate.slow_phase + ripples
    phase = Ripples(grid).image(ripples, estimate.spectrum.shape)
    return replace(with_phase(estimate, phase), slow_phase=total)


class SlowPhaseSteps:
    """Scaled steps in ψ's ripples, and last one in the wavefront's curvature if it is unknown.

    Without ``glass``, G is zero.
    """

    def __init__(self, grid: TileGrid, start: Estimate, hessian: Hessian, glass: bool) -> None:
        self.basis, self.shape = Ripples(grid), start.spectrum.shape
        frequencies, coarse = self.basis.frequencies, self.basis.coarse_shape
        self.phase, self.start, amplitude = unwrapped(grid, start)
        self.inside = inside = grid.unpadded_on(coarse)
        known = grid.setup.leds.wavefront_curvature is not None
        self.curvature = start.wavefront_curvature
        if not known:  # A bowl in the phase is the wavefront's, and the prior must not fight it.
            bowl = grid.wavefront_rad(coarse)
            share = _share_of(bowl[inside], self.phase[inside])
            self.phase -= share * bowl
            self.start -= share * self.basis.adjoint(bowl) / bowl.numel()
            self.curvature += share
        self.phase -= glass_level(self.phase[inside])
        self.skew = _skew(self.phase[inside])
        self.blur, cells = _blur(frequencies), float(grid.pupil_radii_px.prod())
        self.glass = GLASS * glass * _blankness(amplitude[inside])
        self.weights = torch.full_like(self.phase, PAD_WEIGHT)
        self.weights[inside] = 1
        self.weights *= cells / self.weights.numel()
        self.samples_a_cell = (coarse / grid.pupil_radii_px).tolist()

        prior = FLATNESS / LEAST_SLOPE * (2 * pi * frequencies) ** 2 + 2 * self.glass / GLASS_RAD**2
        prior = PRIOR_CURVATURE_SHARE * cells * (prior + THINNER) * self.blur**2
        quick = frequencies**2 / (frequencies**2 + SLOWEST**2)
        shares = quick + (1 - quick) * SLOWEST_CURVATURE_SHARE
        self.scaling = (shares * hessian.slow_phase(*self.basis.orders) + prior).rsqrt()
        self.wavefront = grid.wavefront_rad(self.shape)
        as_ripples = self.basis.adjoint(self.wavefront) / self.wavefront.numel()
        curvature = float((as_ripples / self.scaling)[frequencies > 0].square().sum())
        self.wavefront_scaling = 0.0 if known else (SLOWEST_CURVATURE_SHARE * curvature + 1) ** -0.5
        self.size = self.scaling.numel() + 1
        self.carrier = self.basis.image(self.start, self.shape)
        self.carrier.add_(self.wavefront, alpha=self.curvature)

    def moved(self, steps: Tensor) -> tuple[Tensor, Tensor, float]:
        """ψ, the change of the ripples, and the wavefront's curvature."""
        ripples = steps[:-1].view_as(self.scaling) * self.scaling
        change = float(steps[-1]) * self.wavefront_scaling
        phase = self.basis.image(ripples, self.shape).add_(self.carrier)
        phase.add_(self.wavefront, alpha=change)
        return phase, ripples, self.curvature + change

    def prior(self, ripples: Tensor) -> tuple[float, Tensor]:
        """Its loss after this change of the ripples, and the gradient by them."""
        phase = self.phase + self.basis.image(ripples * self.blur, self.phase.shape)
        per_y, per_x = self.samples_a_cell
        down, across = (phase.roll(-1, 0) - phase) * per_y, (phase.roll(-1, 1) - phase) * per_x
        slope = (down**2 + across**2 + LEAST_SLOPE**2).sqrt()
        below = phase.clamp(max=0) if self.skew > 0 else phase.clamp(min=0)
        thinner, well = THINNER * self.skew**2, GLASS_RAD**2 / (phase**2 + GLASS_RAD**2)
        loss = FLATNESS * STEEP_SLOPE * (slope / STEEP_SLOPE).log1p()
        loss += thinner / 2 * below**2 - self.glass * well
        pull = self.weights * FLATNESS / (slope * (1 + slope / STEEP_SLOPE))
        down, across = down * pull * per_y, across * pull * per_x
        gradient = self.weights * (
            thinner * below + 2 * self.glass / GLASS_RAD**2 * phase * well**2
        )
        gradient += down.roll(1, 0) - down + across.roll(1, 1) - across
        total = (loss * self.weights).sum(dtype=torch.float32)
        return float(total), self.basis.adjoint(gradient) * self.blur

    def gradient(self, by_phase: Tensor, by_ripples: Tensor) -> Tensor:
        """By the steps, from the misfit's gradient by ψ (y, x) and the prior's by the ripples."""
        by_ripples = self.basis.adjoint(by_phase) + by_ripples
        by_wavefront = by_phase.flatten() @ self.wavefront.flatten() * self.wavefront_scaling
        return torch.cat([(by_ripples * self.scaling).flatten(), by_wavefront[None]])

    def change_rad(self, ripples: Tensor) -> float:
        """How far these differ from the start's, in the few parts of the tile that differ most.

        It counts in full for objects on glass, whose thickness is to be measured. In a texture
        the slowest phase wanders without getting better.
        """
        change, phase = (
            self.basis.image(slowest(self.basis, each), self.phase.shape)[self.inside]
            for each in (ripples - self.start, ripples)
        )
        share = max(_glassiness(phase - glass_level(phase)), TEXTURE_SHARE)
        return share * float((change - change.median()).abs().quantile(0.99))
