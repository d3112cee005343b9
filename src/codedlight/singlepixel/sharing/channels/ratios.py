"""Images of both signs, solved as fractions of the light.

    image = light · (c + r),    r = C Bᵀ (B C Bᵀ + σ² I)⁻¹ y,    B = A · light

A change of colour or lifetime can only be where there is light, and is usually the same all over an
object. So the light's image lends its outlines and its detail, and the readings need only tell a
smooth ratio r. That has a Gaussian prior C from ``patches``, whose height is matched to the
readings' energy. The constant c has no prior, so that nothing draws a whole frame's lifetime
towards any value. This model is our own.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from codedlight.core.conjugate_gradients import conjugate_gradients, dot
from codedlight.core.settings import Quality
from codedlight.singlepixel.physics.forward import bin_pixels
from codedlight.singlepixel.sharing.channels.patches import Patches
from codedlight.singlepixel.solvers.system import TINY, WhitenedSystem

LIGHT_ERROR = 0.03
"""The light's image is not exact, which adds this fraction of their RMS to the readings' noise."""
STEPS = {"fast": 15, "best": 100}
"""Of conjugate gradients, at most."""
TOLERANCE = 0.01
"""They stop when the residual's energy is this fraction of the noise's."""
DRAWS = 8
"""So many random ratios tell what the prior expects of the readings, and the estimate's error."""


@dataclass(frozen=True)
class Ratios:
    """Both are (frames, images, y, x)."""

    images: Tensor
    variances: Tensor | None


class RatioSolver:
    """For frames that were read with one set of patterns."""

    def __init__(self, system: WhitenedSystem, light: Tensor) -> None:
        """``light`` is (frames, y, x)."""
        self._system, self._light = system, light.clamp(min=0)[:, None]
        guide = bin_pixels(self._light, light.shape[-1] // system.shape[1])
        self._peak = guide.amax((2, 3), keepdim=True).clamp(min=TINY)
        self._guide = guide / self._peak
        self._patches = [Patches(each[0]) for each in self._guide]
        offset = system.scale * (system.model.mode != "pairs")
        free = system.measure(self._guide[:, 0]), offset
        self._free = torch.stack(torch.broadcast_tensors(*free), 1)
        """(frames, 2, count): the readings of the constant and of an offset. They have no prior."""
        lengths = self._free.norm(dim=2, keepdim=True).clamp(min=TINY)
        self._duals = torch.linalg.pinv(self._free / lengths, rtol=1e-3) / lengths.mT

    def _measure(self, ratios: Tensor) -> Tensor:
        return self._system.measure(self._guide * ratios)

    def _without_free(self, values: Tensor) -> Tensor:
        return values.sub(values @ self._duals @ self._free)

    def solve(self, values: Tensor, noise: Tensor, quality: Quality, errors: bool) -> Ratios:
        """From measurements (frames, images, count), and their variances (frames, images, 1)."""
        system, (frames, count) = self._system, values.shape[:2]
        unit = (noise / system.scale.pow(-2).mean()).sqrt()
        values = values * system.scale / unit
        energy = self._without_free(values).square().mean(2, keepdim=True)
        drawn = torch.stack([patches.draws(DRAWS) for patches in self._patches])
        seen = self._measure(drawn)
        expected = self._without_free(seen).square().mean((1, 2), keepdim=True)
        # An energy that cannot be told from the noise's leaves this much in doubt.
        height = (energy - 1).clamp(min=(2 / system.count) ** 0.5) / (expected + TINY)
        noise = 1 + LIGHT_ERROR**2 * energy
        ratios = self._estimate(values, noise / height, quality)
        scale = unit[..., None] / self._peak
        images = self._light * self._fine(ratios * scale)
        if not errors:
            return Ratios(images, None)
        trials = height.sqrt()[..., None] * seen[:, None]
        trials += noise.sqrt()[..., None] * system.random_signs(DRAWS, system.count)
        shrinking = (noise / height).repeat_interleave(DRAWS, 1)
        found = self._estimate(trials.flatten(1, 2), shrinking, quality)
        truth = height.sqrt()[..., None, None] * drawn[:, None]
        misses = (found.view(frames, count, DRAWS, *system.shape) - truth).square().mean(2)
        return Ratios(images, (self._light * self._fine(misses.sqrt() * scale)).square())

    def _estimate(self, values: Tensor, noise: Tensor, quality: Quality) -> Tensor:
        """c + r on the system's grid. ``noise`` is the variance over the prior's height."""
        system, shape = self._system, values.shape

        def apply(rows: Tensor) -> tuple[Tensor, Tensor]:
            duals = rows.view(shape)
            each = zip(self._patches, self._guide * system.adjoint(duals), strict=True)
            ratios = torch.stack([patches.covariance(images) for patches, images in each])
            product = self._without_free(self._measure(ratios) + noise * duals)
            return product.flatten(0, 1), ratios.view(len(rows), -1)

        target = self._without_free(values).flatten(0, 1)
        least = (LIGHT_ERROR**2 * dot(target, target)).clamp(min=system.count)
        start = target.new_zeros(len(target), system.pixels)
        found, _ = conjugate_gradients(
            apply, lambda rest: rest, target, start, STEPS[quality], tolerance=TOLERANCE * least
        )
        ratios = found.view(*shape[:2], *system.shape)
        constant = ((values - self._measure(ratios)) @ self._duals)[..., 0]
        return ratios.add(constant[..., None, None])

    def _fine(self, coarse: Tensor) -> Tensor:
        fine: Tensor = interpolate(coarse, self._light.shape[-2:], mode="bilinear")
        return fine
