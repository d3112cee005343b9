"""The stray field as an unknown of a ``refinement`` stage, under the prior of ``stray_prior``.

The stray field stands in for the direct light wherever that is near the aperture's edge. So when
the LEDs or the aperture move, the direct light is held as it was, and only the specimen's detail
tells where they are. Otherwise every move would have to wait for the stray field to follow.
"""

import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.fpm.physics.estimate import Estimate, Modes
from codedlight.fpm.physics.forward import OpticalSystem, StrayField
from codedlight.fpm.physics.misfit import Misfit
from codedlight.fpm.solvers.stray_prior import StrayPrior

LEAST_EVIDENCE = 0.5
"""A value is left at zero if its prior power is below this share of its noise's."""
DIRECT_PX = 2
"""The direct light lies within so many pixels of the spectrum's centre, along each axis."""


class StraySteps:
    """Scaled steps in the values of S that a stage's frames can tell from zero.

    ``curvatures`` is the loss's for each of the ``modes``. With ``moving``, the geometry is free.
    """

    def __init__(
        self,
        start: Estimate,
        modes: Modes,
        system: OpticalSystem,
        prior: StrayPrior,
        curvatures: Array,
        moving: bool,
    ) -> None:
        variances, device = prior.variances, prior.variances.device
        self._numbers = torch.from_numpy(modes.numbers).to(device)
        near = torch.from_numpy(prior.modes).to(device)
        data = variances.new_tensor(curvatures[prior.modes])
        power = variances + prior.means.abs() ** 2
        mode, y, x = (power * data[:, None, None] > LEAST_EVIDENCE).nonzero().T
        self.means = prior.means[mode, y, x]
        self.precision = 1 / variances[mode, y, x]
        self.scaling = (data[mode] + self.precision).rsqrt()
        self.size = 2 * len(mode)

        self._shading = prior.shaded[mode, y, x].nonzero()[:, 0]
        places = (y * variances.shape[2] + x)[self._shading]
        _, self._groups, self._counts = places.unique(return_inverse=True, return_counts=True)

        middle = mode.new_tensor(variances.shape[1:]) // 2
        known = torch.zeros(
            len(curvatures), *variances.shape[1:], dtype=torch.cfloat, device=device
        )
        known[near] = prior.means
        if system.stray is not None:
            known[system.stray.modes, *(system.stray.frequencies_px + middle).T] = (
                system.stray.values
            )
        frequencies_px = torch.stack([y, x], dim=1) - middle
        self.start = StrayField(near[mode], frequencies_px, known[near[mode], y, x])

        self._direct = ((frequencies_px.abs().amax(dim=1) <= DIRECT_PX) & moving).nonzero()[:, 0]
        centre = mode.new_tensor(start.spectrum.shape) // 2
        self._direct_light = start.spectrum[*(frequencies_px[self._direct] + centre).T]
        self._passed = self._aperture(system)[0]

    def _aperture(self, system: OpticalSystem) -> tuple[Tensor, Tensor, Tensor]:
        """The model's A at the direct light, and its slopes by the centre and by the radii."""
        modes = self.start.modes[self._direct]
        radii = system.radii_px[modes]
        offsets = (self.start.frequencies_px[self._direct] - system.centres_px[modes]) / radii
        sharpness = radii.prod(dim=1).sqrt()
        aperture = (0.5 + (1 - offsets.square().sum(dim=1)) * sharpness / 2).clamp(0, 1)
        slopes = (sharpness * (aperture > 0) * (aperture < 1))[:, None] * offsets / radii
        return aperture, slopes, slopes * offsets

    def _without_common(self, values: Tensor) -> Tensor:
        """Shading that all frames share is the specimen's. This projection is its own adjoint."""
        own = values[self._shading]
        means = own.new_zeros(len(self._counts)).index_add_(0, self._groups, own) / self._counts
        return values.index_put((self._shading,), own - means[self._groups])

    def moved(self, steps: Tensor, system: OpticalSystem) -> tuple[OpticalSystem, Tensor, float]:
        """The system with S after the steps, its departure from the prior's mean, and its loss."""
        change = torch.view_as_complex(steps.clone().view(-1, 2)) * self.scaling
        values = self.start.values + self._without_common(change)
        judged = values - self.means
        if len(self._direct):
            lost = (self._passed - self._aperture(system)[0]) * self._direct_light
            values = values.index_add(0, self._direct, lost)
        loss = float((judged.real**2 + judged.imag**2) @ self.precision) / 2
        return system._replace(stray=self.start._replace(values=values)), judged, loss

    def gradient(self, system: OpticalSystem, judged: Tensor, fit: Misfit) -> Tensor:
        """By the steps. It also takes the direct light out of ``fit``'s gradients by geometry."""
        if len(self._direct):
            by_aperture = (fit.stray[self._direct] * self._direct_light.conj()).real[:, None]
            slopes, modes = self._aperture(system)[1:], self.start.modes[self._direct]
            for gradient, slope in zip((fit.centres_px, fit.radii_px), slopes, strict=True):
                gradient.index_add_(0, modes, -by_aperture * slope)
        by_values = self._without_common(fit.stray + judged * self.precision)
        return torch.view_as_real(by_values * self.scaling).flatten()

    def stored(self, system: OpticalSystem) -> StrayField | None:
        """The system's stray field, with its modes numbered as an ``Estimate`` has them."""
        return system.stray and system.stray._replace(modes=self._numbers[system.stray.modes])
