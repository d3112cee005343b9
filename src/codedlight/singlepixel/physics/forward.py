"""The single-pixel forward model, which simulation, solvers, design and training all use.

    y = A x,    A = (gain × P + bias) B

x is an image (..., y, x), and y its measurements (..., count), one for each pattern. B sums x over
blocks of zoom × zoom pixels, and P is the (count, pixels) matrix of the patterns. The gain and bias
turn P's values into what the reading mode measures: for ±1 patterns, 1 and 0 when each is followed
by its complement, and ½ and ½ when it is shown alone. ``optics`` adds a confocal
instrument's blur and haze.

Duarte et al., IEEE Signal Process. Mag. 25(2), 83 (2008), doi:10.1109/MSP.2007.914730. The zoom,
merging and unmerging are from the confocal paper:
Liu, Chen et al., Communications Engineering, 2024, nature.com/articles/s44172-024-00236-x.
"""

import math
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from codedlight.core.devices import CPU
from codedlight.singlepixel.physics.matrices import DenseMatrix, PatternMatrix
from codedlight.singlepixel.physics.patterns import pattern_matrix
from codedlight.singlepixel.setup import Mode, Optics, SinglePixelSetup


def bin_pixels(images: Tensor, zoom: int) -> Tensor:
    """Sums over zoom × zoom blocks of the last two axes."""
    if zoom == 1:
        return images
    rows: Tensor = images.unflatten(-2, (-1, zoom)).sum(-2)
    # Summing along so short a last axis is several times slower than adding its slices.
    return sum((rows[..., start::zoom] for start in range(1, zoom)), rows[..., ::zoom])


def unmerge(patterns: Tensor, zoom: int) -> Tensor:
    """Each pixel of the last two axes repeated zoom × zoom times: the adjoint of binning."""
    if zoom == 1:
        return patterns
    *leading, height, width = patterns.shape
    if patterns.dtype == torch.float32 and patterns.is_cpu and not torch.is_autocast_enabled("cpu"):
        # A small exact product repeats the columns several times faster than a copy does.
        run = math.gcd(width, 8)
        rows = patterns.reshape(-1, run) @ torch.eye(run).repeat_interleave(zoom, dim=1)
    else:
        rows = patterns.repeat_interleave(zoom, dim=-1)
    rows = rows.reshape(*leading, height, width * zoom)
    return torch.cat([rows] * zoom, dim=-1).view(*leading, height * zoom, width * zoom)


def merge(patterns: Tensor, zoom: int) -> Tensor:
    """±1 patterns made coarser by pooling and taking the sign. A tie becomes +1."""
    return torch.where(bin_pixels(patterns, zoom) >= 0, 1, -1).to(patterns.dtype)


class ForwardModel:
    """The measurement matrix A, as products that never form it."""

    optics = Optics()
    """The blur and haze that A includes."""

    def __init__(
        self,
        matrix: PatternMatrix,
        zoom: int = 1,
        *,
        gain: float = 1.0,
        bias: float = 0.0,
        mode: Mode = "pairs",
    ) -> None:
        self.matrix, self.zoom, self.gain, self.bias, self.mode = matrix, zoom, gain, bias, mode
        self.count, self.pattern_shape, self.device = matrix.count, matrix.shape, matrix.device
        self.image_shape = (matrix.shape[0] * zoom, matrix.shape[1] * zoom)

    @classmethod
    def from_setup(cls, setup: SinglePixelSetup, device: torch.device = CPU) -> "ForwardModel":
        """The model of an instrument, in its reading mode and with its optics."""
        from codedlight.singlepixel.physics.optics import ConfocalModel

        matrix, gain, bias = pattern_matrix(setup, device)
        ideal = ForwardModel(matrix, setup.zoom, gain=gain, bias=bias, mode=setup.readings.mode)
        return ideal if setup.optics.is_ideal else ConfocalModel.around(ideal, setup)

    @classmethod
    def from_patterns(cls, patterns: Tensor, zoom: int = 1) -> Self:
        """Signed float patterns (count, y, x) shown in pairs. Gradients reach the patterns."""
        return cls(DenseMatrix(patterns), zoom)

    @property
    def ideal(self) -> "ForwardModel":
        """The same model without blur or haze."""
        return self

    def at_zoom(self, zoom: int) -> "ForwardModel":
        """The same patterns over another image grid. At zoom 1 it is their own."""
        return ForwardModel(self.matrix, zoom, gain=self.gain, bias=self.bias, mode=self.mode)

    def _check(self, images: Tensor) -> None:
        if images.shape[-2:] != self.image_shape:
            raise ValueError(f"images are {tuple(images.shape)}, not (..., {self.image_shape})")

    def _binned(self, images: Tensor) -> Tensor:
        self._check(images)
        return bin_pixels(images, self.zoom).reshape(-1, self.matrix.pixels)

    def _affine(self, product: Tensor, factor: Tensor) -> Tensor:
        if self.gain != 1:
            product = product * self.gain
        return product + self.bias * factor.sum(-1, keepdim=True) if self.bias else product

    def measure(self, images: Tensor) -> Tensor:
        """A x: (..., y, x) to (..., count)."""
        binned = self._binned(images)
        values = self._affine(self.matrix.matvec(binned), binned)
        return values.reshape(*images.shape[:-2], self.count)

    def measure_finer(self, images: Tensor) -> Tensor:
        """As ``measure``, for images on a grid that is a whole factor finer, on any device."""
        cells = bin_pixels(images, images.shape[-1] // self.image_shape[1])
        return self.measure(cells.to(self.device))

    def adjoint(self, values: Tensor) -> Tensor:
        """Aᵀ y: (..., count) to (..., y, x)."""
        if values.shape[-1] != self.count:
            raise ValueError(f"values are {tuple(values.shape)}, not (..., {self.count})")
        weights = values.reshape(-1, self.count)
        images = self._affine(self.matrix.rmatvec(weights), weights)
        return unmerge(images.reshape(*values.shape[:-1], *self.pattern_shape), self.zoom)

    def light(self, images: Tensor) -> Tensor:
        """All that is detected for each pattern, its complement included: (..., count).

        In photons this is also the variance of A x.
        """
        if self.mode == "single" or self.bias > 0:
            return self.measure(images)
        binned = self._binned(images)
        if self.bias < 0:
            passed = -self.bias * binned.sum(-1, keepdim=True).expand(-1, self.count)
        else:
            passed = self.gain * self.matrix.light(binned)
        return passed.reshape(*images.shape[:-2], self.count)

    @cached_property
    def flat_light(self) -> Tensor:
        """The ``light`` (count,) from an image of ones."""
        return self.light(torch.ones(self.image_shape, device=self.device))

    def light_adjoint(self, values: Tensor) -> Tensor:
        """The transpose of ``light``: (..., count) to (..., y, x)."""
        if self.mode == "single" or self.bias > 0:
            return self.adjoint(values)
        weights = values.reshape(-1, self.count)
        if self.bias < 0:
            images = -self.bias * weights.sum(-1, keepdim=True).expand(-1, self.matrix.pixels)
        else:
            images = self.gain * self.matrix.light_adjoint(weights)
        return unmerge(images.reshape(*values.shape[:-1], *self.pattern_shape), self.zoom)

    def exposures(self, images: Tensor) -> Tensor:
        """The light of each picture shown: (..., count, 2), or (..., count, 1) in single mode."""
        values = self.measure(images)
        if self.mode == "single":
            return values[..., None]
        light = self.light(images)
        return torch.stack([light + values, light - values], dim=-1) / 2

    def patterns(self, start: int = 0, stop: int | None = None) -> Tensor:
        """Rows of the ``ideal`` A on the patterns' own grid, as float32 (stop − start, y, x)."""
        rows = self.matrix.rows(start, self.count if stop is None else stop)
        return (rows * self.gain + self.bias).reshape(-1, *self.pattern_shape)

    def rows(self, start: int = 0, stop: int | None = None) -> Tensor:
        """Rows of A on the image's grid."""
        return unmerge(self.patterns(start, stop), self.zoom)

    def coarse_rows(self, start: int, stop: int) -> Tensor:
        """The means of ``rows`` over each pixel of a pattern."""
        return self.patterns(start, stop)

    def energies(self) -> Tensor:
        """Each ``ideal`` row's sum of squares on the image's grid, (count,)."""
        sums = self.matrix.matvec(torch.ones(1, self.matrix.pixels, device=self.device))[0]
        cross = self.bias * (2 * self.gain * sums + self.bias * self.matrix.pixels)
        return (self.gain**2 * self.matrix.energies() + cross) * self.zoom**2
