"""A prior that yields to a complete set of readings.

    x = x̂ + α A⁺ (y − A x̂),    1 − α = σ² (count − effective parameters) / |y − A x̂|²

x̂ is a solver's image, and A⁺ the plain inverse. What x̂ leaves of the readings should be noise, and
any more than that is detail which the prior removed. This α gives the least error in predicting
fresh readings, by Stein's unbiased estimate, so x is no worse than either x̂ or the plain inverse.

Where nothing states σ², the quietest parts of the plain inverse bound it from above, and its
negative pixels from below. A stated σ² that no sums confirm is a lower bound too. What lies between
may be noise or fine texture. The better the signal, the more of it is kept.
"""

import torch
from torch import Tensor

from codedlight.core.conjugate_gradients import dot
from codedlight.singlepixel.physics.forward import bin_pixels
from codedlight.singlepixel.physics.noise import MAX_EXCESS_NOISE
from codedlight.singlepixel.solvers.linear import SpectrumFit
from codedlight.singlepixel.solvers.system import TINY, WhitenedSystem

QUIET_SHARE = 0.2
"""So many of the steps between neighbouring pixels are taken to hold nothing but noise."""
QUIET_ERROR = 3.0
"""Two standard errors of that quantile, as a share of it, times the root of the pixels."""


def is_complete(system: WhitenedSystem) -> bool:
    """Whether the plain inverse is the patterns' sum, weighted by their readings."""
    model = system.model
    return (
        system.count == model.matrix.pixels > 16
        and model.ideal is model
        and system.has_orthogonal_rows
    )


class PlainInverse:
    """For a system that ``is_complete``. Values are whitened, and images on the solver's grid."""

    def __init__(self, system: WhitenedSystem) -> None:
        self._system = system
        noise = self._on_patterns(self._detail(system.random_signs(4, system.count)))
        self._unit_step, self._unit_variance = _quiet_step(noise).mean(), noise.square().mean()

    def _detail(self, values: Tensor) -> Tensor:
        system = self._system
        # Patterns of 0 and 1 spend part of their energy on the mean.
        energies = system.energies - system.flat_response.square() / system.pixels
        images = system.adjoint(
            system.deflate(values, 0.0) / energies.clamp(min=1e-3 * energies.mean())
        )
        return images - images.mean((1, 2), keepdim=True)

    def _on_patterns(self, images: Tensor) -> Tensor:
        return bin_pixels(images, self._system.model.zoom)

    def with_spot(self, images: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
        """An offset (batch, 1) is one pixel's light. If that is within the image's range, it stays.

        Returns the images, and where (batch, 1) it was kept.
        """
        spotted = (
            images
            + self._system.mean(offset * self._system.scale)[:, None, None]
            + self._detail(offset * self._system.scale)
        )
        peak = images.amax((1, 2))
        is_specimen = (spotted.amax((1, 2)) <= 1.5 * peak) & (
            spotted.amin((1, 2)) >= images.amin((1, 2)) - 0.1 * peak
        )
        return torch.where(is_specimen[:, None, None], spotted, images), is_specimen[:, None]

    def restore(
        self,
        images: Tensor,
        rest: Tensor,
        fit: SpectrumFit,
        stated: Tensor | None,
        likely: Tensor | None,
    ) -> Tensor:
        """``images`` with their share of the measurements less their predictions, ``rest``.

        ``stated`` and ``likely`` (batch, 1) are what ``Measurements`` tells of σ².
        """
        system, missed = self._system, self._detail(rest)
        plain = self._on_patterns(images + missed)
        quiet = _quiet_step(plain) / self._unit_step * (1 + QUIET_ERROR / system.count**0.5)
        if stated is None:
            most = fit.noise.minimum(quiet.square())
            least = 2 * plain.clamp(max=0).square().mean((1, 2))[:, None] / self._unit_variance
        else:
            least, most = stated, stated if likely is None else likely.minimum(quiet.square())
            most = most.clamp(stated, MAX_EXCESS_NOISE**2 * stated)
        signal_share = 1 - most * self._unit_variance / (plain.var((1, 2))[:, None] + TINY)
        noise = most.lerp(least.minimum(most), signal_share.clamp(min=0).square())
        rest, spare = system.deflate(rest, 0.0), system.count - fit.effective_parameters
        # Only an excess beyond chance counts, or a faint image would gain noise.
        expected = noise * spare.clamp(min=0) * (1 + 3 * (2 / system.count) ** 0.5)
        share = (1 - expected / (dot(rest, rest) + TINY)).clamp(min=0)
        return torch.addcmul(images, share[..., None], missed)


def _quiet_step(images: Tensor) -> Tensor:
    """The size (batch, 1) that ``QUIET_SHARE`` of the steps between neighbours stay within."""
    steps = torch.cat([images.diff(dim=axis).flatten(1) for axis in (1, 2)], dim=1).abs()
    quiet: Tensor = steps.kthvalue(1 + int(QUIET_SHARE * steps.shape[1]), dim=1, keepdim=True)[0]
    return quiet
