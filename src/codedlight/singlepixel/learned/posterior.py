"""The Gaussian posterior of an image, with which the unrolled network starts each frame.

    mean = 1 + C Aᵀ (A C Aᵀ + σ² I)⁻¹ (y − A 1)

Images are (batch, cells) in units of their own mean, on a grid of cells ``CELL_PX`` pixels wide. A
holds the patterns, averaged onto that grid and weighted to equal noise σ², and C is the covariance
of ``prior`` plus 1, as the mean is uncertain too. A and y are rotated once into the eigenvectors of
A C Aᵀ, called components, so that any light level then costs only a division for each. The
quotients are called ``duals``. Detail finer than the cells counts as noise.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from codedlight.core.conjugate_gradients import conjugate_gradients
from codedlight.singlepixel.learned.prior import Prior, gaussian_matrix
from codedlight.singlepixel.physics.detector import Measurements
from codedlight.singlepixel.physics.forward import ForwardModel

CELL_PX = 4
"""At the paper's sampling ratios the readings resolve nothing finer. Stored models depend on it."""
CELL_MULTIPLE = 4
"""The grid is padded with unmeasured cells until a network can halve it twice."""
NOISE_RANGE = (1e-3, 1e4)
"""Of ``Observation.noise``, which is pixels per photon: for 128², ten million photons down to 2."""
CORRECTION_LENGTH_CELLS = 1.0
"""How far a network's errors are correlated."""


def grid_shape(image_shape: tuple[int, int]) -> tuple[int, int]:
    """The (y, x) number of cells that cover an image."""
    rows, columns = (-(-size // (CELL_PX * CELL_MULTIPLE)) * CELL_MULTIPLE for size in image_shape)
    return rows, columns


@dataclass(frozen=True)
class Observation:
    """Frames as a network sees them."""

    values: Tensor
    """(batch, components)."""
    noise: Tensor
    """(batch, 1): the variance of each value."""
    guess: Tensor | None = None
    """(batch, cells): an image to start from that is better than the linear estimate."""


class GaussianPosterior:
    """``has_sums`` says that pair sums are known, which measure the mean for free."""

    def __init__(self, forward: ForwardModel, prior: Prior, has_sums: bool) -> None:
        self.forward, self.shape, self.has_sums = forward, grid_shape(forward.image_shape), has_sums
        device, light = forward.device, forward.flat_light
        self.weights = torch.where(light > 1e-6 * light.max(), light.rsqrt(), 0)
        rows, subcell_energy = self._rows_on_grid()
        basis = None
        if len(rows) > rows.shape[1]:
            basis = torch.linalg.qr(rows.detach().cpu()).Q.to(device)
            rows = basis.T @ rows
        covariance = prior.on_grid(self.shape, CELL_PX, device)
        covariance_rows = covariance(rows.unflatten(1, self.shape)).flatten(1)
        # The mean is uncertain too: a constant term, kept in float64 because it dwarfs the rest.
        # Not every device has float64, so the CPU does this.
        flat = rows.sum(1).cpu().double()
        gram = (rows @ covariance_rows.T).cpu().double() + torch.outer(flat, flat)
        eigen = torch.linalg.eigh(gram.detach())
        variances, rotation = (part.float().to(device) for part in eigen)
        self.variances: Tensor = variances.clamp(min=0)
        self.rows: Tensor = rotation.T @ rows
        self._flat = self.rows.sum(1)
        self._covariance_rows: Tensor = rotation.T @ covariance_rows + self._flat[:, None]
        self._covariance_rows_squared = self._covariance_rows.detach().square()
        self._rotation = rotation if basis is None else basis @ rotation
        within_cell = max(0.0, sum(prior.variances) - covariance.variance)
        self._aliasing: Tensor = within_cell * subcell_energy.detach() @ self._rotation.square()
        """(components,) the variance that detail finer than the cells adds."""
        self._cell_variance = covariance.variance + 1
        self._blur = [gaussian_matrix(n, CORRECTION_LENGTH_CELLS, device) for n in self.shape]
        self._diagonal = (self.rows * self._blurred(self.rows)).sum(1).detach()
        self._interpolation = [
            _interpolation(cells, size, device)
            for cells, size in zip(self.shape, forward.image_shape, strict=True)
        ]

    def _rows_on_grid(self) -> tuple[Tensor, Tensor]:
        """The weighted rows (rows, cells), and the energy of each that is finer than the cells."""
        forward = self.forward
        down, across = (
            _overlaps(cells, size, forward.zoom, forward.device)
            for cells, size in zip(self.shape, forward.pattern_shape, strict=True)
        )
        areas = torch.outer(down.sum(1), across.sum(1)).clamp(min=1)
        rows, subcell_energy = [], []
        lit = torch.zeros(forward.pattern_shape, device=forward.device)
        for start, stop in forward.matrix.blocks():
            patterns, weights = (
                forward.coarse_rows(start, stop),
                self.weights[start:stop, None, None],
            )
            lit += forward.patterns(start, stop).detach().abs().sum(0)
            patterns = patterns * weights
            on_grid = down @ patterns @ across.T
            rows.append(on_grid.flatten(1))
            energy = patterns.square().sum((1, 2)) * forward.zoom**2
            subcell_energy.append((energy - (on_grid.square() / areas).sum((1, 2))).clamp(min=0))
        if self.has_sums:
            lit = torch.ones_like(lit) if forward.bias < 0 else lit
            total = forward.flat_light.sum().sqrt() / (lit.sum() * forward.zoom**2)
            rows.append((down @ (lit * total) @ across.T).flatten()[None])
            subcell_energy.append(lit.new_zeros(1))
        return torch.cat(rows), torch.cat(subcell_energy)

    @property
    def signals(self) -> Tensor:
        """(count,): each pattern's expected squared signal, for equal noise."""
        return torch.mv(self._rotation.square(), self.variances)[: self.forward.count]

    def observe(self, measured: Measurements, mean: Tensor) -> Observation:
        """Frames in units of a positive ``mean`` (batch, 1). They need their variances."""
        assert measured.variances is not None
        flat_light = self.forward.flat_light
        weighted = measured.values * self.weights
        if self.has_sums:
            assert measured.light is not None
            total = measured.light.sum(-1, keepdim=True) / flat_light.sum().sqrt()
            weighted = torch.cat([weighted, total], -1)
        noise = measured.variances.mean(-1, keepdim=True) / mean / mean
        return Observation(
            (weighted / mean) @ self._rotation, (noise / flat_light.mean()).clamp(*NOISE_RANGE)
        )

    def linear_estimate(self, observation: Observation) -> Tensor:
        """The posterior mean under the Gaussian prior."""
        noise = observation.noise + self._aliasing
        variances = self.variances + noise
        duals = (observation.values - self._flat) / variances
        if self.rows.requires_grad:
            # Eigenvectors have no safe gradient. The system's residual is zero, but has one.
            duals = duals.detach()
            predicted = (duals @ self._covariance_rows + 1) @ self.rows.T + noise * duals
            residual = observation.values - predicted
            duals = duals + (residual - residual.detach()) / variances
        return torch.matmul(duals, self._covariance_rows).add_(1)

    def uncertainty(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The linear estimate's standard error (batch, cells), and a summary (batch, 3).

        ``noise`` is an observation's. The summary holds logarithms, centred on typical values, of
        the resolved components per cell, the mean error, and the part of that error which is noise.
        None depends on the field's size.
        """
        noise, cells = noise + self._aliasing, self.rows.shape[1]
        precision = 1 / (self.variances + noise)
        explained = precision @ self._covariance_rows_squared
        errors = (self._cell_variance - explained).clamp(min=1e-4).sqrt()
        resolved = precision @ self.variances / cells
        from_noise = ((precision.square() * noise) @ self._covariance_rows_squared.mean(1)).sqrt()
        summary = torch.stack([10 * resolved, 2 * errors.mean(1), 5 * from_noise], 1)
        return errors, summary.clamp(min=1e-2).log()

    def data_consistency(
        self, images: Tensor, errors: Tensor, observation: Observation, steps: int
    ) -> Tensor:
        """The change that brings ``images`` into agreement with the readings.

        Its prior covariance is a blur, scaled by each cell's standard error. Cells known to be
        background have small errors, so the readings are spent on the specimen.
        """
        noise = observation.noise + self._aliasing
        scales = 1 / (self._diagonal * errors.detach().square().mean(1, keepdim=True) + noise)
        return posterior_update(
            observation.values - images @ self.rows.T,
            covariance_adjoint=lambda duals: errors * self._blurred(errors * (duals @ self.rows)),
            measure=lambda change: change @ self.rows.T,
            noise=noise,
            preconditioner=scales,
            steps=steps,
        )

    def upsample(self, images: Tensor) -> Tensor:
        """Cells (batch, cells) interpolated to the image's pixels (batch, y, x)."""
        return self._interpolation[0] @ (images.reshape(-1, *self.shape) @ self._interpolation[1].T)

    def _blurred(self, images: Tensor) -> Tensor:
        return (self._blur[0] @ (images.reshape(-1, *self.shape) @ self._blur[1])).flatten(1)


def posterior_update(
    residual: Tensor,
    *,
    covariance_adjoint: Callable[[Tensor], Tensor],
    measure: Callable[[Tensor], Tensor],
    noise: Tensor,
    preconditioner: Tensor | float,
    steps: int,
) -> Tensor:
    """C Aᵀ (A C Aᵀ + ``noise``)⁻¹ ``residual``, as (batch, pixels), with a diagonal preconditioner.

    ``covariance_adjoint`` applies C Aᵀ, and ``measure`` applies A.
    """

    def apply(duals: Tensor) -> tuple[Tensor, Tensor]:
        change = covariance_adjoint(duals)
        return measure(change).addcmul(noise, duals), change

    start = residual.new_zeros(())
    return conjugate_gradients(
        apply, lambda rest: rest * preconditioner, residual, start, steps, epsilon=1e-6
    )[0]


def _overlaps(cells: int, size: int, zoom: int, device: torch.device) -> Tensor:
    """How many image pixels each cell shares with each pattern pixel, along one axis."""
    pixels = torch.arange(size * zoom, device=device)
    shared = torch.bincount(pixels // CELL_PX * size + pixels // zoom, minlength=cells * size)
    return shared.view(cells, size).float()


def _interpolation(cells: int, size: int, device: torch.device) -> Tensor:
    """The (size, cells) matrix of linear interpolation along one axis."""
    identity = torch.eye(cells, device=device)[None]
    return functional.interpolate(identity, scale_factor=CELL_PX, mode="linear")[0].T[:size]
