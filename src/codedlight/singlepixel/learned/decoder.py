"""From measurements to images, with one network and one set of patterns.

    x = m · network(y / m),    m = the frame's mean

Dividing by m lets one network serve any light level.

Training stops there. Reconstruction goes on, in steps of our own: it repeats the network with
clipped readings raised to what the image predicts, and then adds any detail that the readings
clearly hold and the network left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import torch
from torch import Tensor

from codedlight.core.conjugate_gradients import dot
from codedlight.core.settings import Quality
from codedlight.learning.devices import full_precision
from codedlight.singlepixel.learned.paper import DccmNet, RatioUNet
from codedlight.singlepixel.learned.position_code import PositionDecoder
from codedlight.singlepixel.learned.posterior import (
    NOISE_RANGE,
    GaussianPosterior,
    posterior_update,
)
from codedlight.singlepixel.learned.prior import (
    DARKEST_MEAN,
    Prior,
    gaussian_matrix,
)
from codedlight.singlepixel.learned.unrolled import UnrolledNet
from codedlight.singlepixel.per_frame import PerFrame
from codedlight.singlepixel.physics.detector import Measurements
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.setup import Readings

Network: TypeAlias = UnrolledNet | DccmNet | RatioUNet

CONDITIONS = 7
"""The width of ``Decoded.conditions``."""


@dataclass(frozen=True, eq=False)
class Sampling:
    """A set of patterns, and how they are read."""

    forward: ForwardModel
    readings: Readings
    indices: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))
    """Each pattern's number among those that the network is trained for, where that matters."""
    position_decoder: PositionDecoder | None = None
    """Given where the patterns begin with its code."""
    is_passing: bool = False
    """The patterns are being learned, so nothing that is prepared for them is worth keeping."""


@dataclass(frozen=True)
class Decoded(PerFrame):
    """Images (batch, y, x) in the readings' units, and what their uncertainty depends on."""

    images: Tensor
    conditions: Tensor
    """(batch, 7): the sampling ratio, quality, noise, the posterior's summary, then the misfit."""


@dataclass(frozen=True)
class Weighed:
    """What ``weighing`` makes of a batch. ``decoded`` holds the weighed images."""

    decoded: Decoded
    shares: Tensor
    """(batch,): the model's share in each."""
    left_out_errors: Tensor
    """(batch,): the mean squared error of the weighed prediction, over the noise's variance."""
    differences: Tensor
    """(batch, y, x): the model's image less the plain one."""


class MeanEstimator:
    """Estimates the mean pixel value of each frame from its measurements.

    It comes from the first of these that exists: the light that the readings add up to, the
    patterns that are nearly all of one sign, or the readings' size over what the prior expects.
    """

    def __init__(self, forward: ForwardModel, prior: Prior) -> None:
        self._forward, self._prior = forward, prior
        self._flat_values = forward.measure(torch.ones(forward.image_shape, device=forward.device))

    def __call__(self, measured: Measurements) -> Tensor:
        """The mean (batch, 1). It is zero or negative for a dark field."""
        if measured.light is not None:
            return measured.light.mean(-1, keepdim=True) / self._forward.flat_light.mean()
        values = measured.values
        flat = self._flat_values
        flat = flat * (flat.abs() > 0.8 * self._forward.flat_light)
        if flat.any():
            return values @ flat[:, None] / flat.square().sum()
        # Balanced patterns are blind to the mean, so the specimen's usual contrast stands in.
        return values.square().sum(-1, keepdim=True).sqrt() / self._usual_norm

    @cached_property
    def _usual_norm(self) -> Tensor:
        forward = self._forward
        covariance = self._prior.on_grid(forward.pattern_shape, forward.zoom, forward.device)
        blocks = (forward.patterns(*block) for block in forward.matrix.blocks())
        variance = sum((block * covariance(block)).sum() for block in blocks) * forward.zoom**4
        return (variance + self._flat_values.square().sum()).sqrt()


class Decoder:
    """Measurements (batch, count) must come with their variances."""

    def __init__(self, network: Network, prior: Prior, sampling: Sampling) -> None:
        self._network, self._sampling, self._forward = network, sampling, sampling.forward
        self._posterior = None
        with full_precision(self._forward.device):
            self.estimate_mean = MeanEstimator(self._forward, prior)
            if isinstance(network, UnrolledNet):
                has_sums = sampling.readings.mode == "pairs"
                self._posterior = GaussianPosterior(self._forward, prior, has_sums)

    @property
    def signals(self) -> Tensor | None:
        """Those of ``GaussianPosterior``. The paper's networks have none."""
        return self._posterior.signals if self._posterior else None

    def network_images(self, measured: Measurements, qualities: Sequence[Quality]) -> list[Tensor]:
        """The network's own image for each of ``qualities``. The paper's networks have only one."""
        sampling, posterior = self._sampling, self._posterior
        with full_precision(self._forward.device):
            mean = self.estimate_mean(measured)
            scale = torch.where(mean > DARKEST_MEAN, mean, 1)
            observation = posterior.observe(measured, scale) if posterior else None
            if observation and sampling.position_decoder:
                contrasts = measured.values / (scale * self._forward.flat_light)
                guess = sampling.position_decoder(contrasts, observation.noise).detach()
                observation = replace(observation, guess=guess)
        if observation is None:
            images = [self._network(self._forward, sampling.indices, measured.values / scale)]
        else:
            images = self._network(posterior, observation, qualities)
        return [image.mul_(mean.clamp(min=0)[..., None]) for image in images]

    def __call__(self, measured: Measurements, quality: Quality) -> Decoded:
        """The finished images."""
        assert measured.variances is not None
        least = 1e-4 * measured.values.abs().mean(1, keepdim=True)
        sigma = measured.variances.mean(1, keepdim=True).sqrt().maximum(least)
        sigma = sigma.clamp(min=DARKEST_MEAN)
        images = self.network_images(measured, (quality,))[0].clamp_(min=0)
        for _ in range(3 if measured.clipped.any() else 0):
            excess = self._forward.measure(images) - measured.values
            values = measured.values + excess * (excess * measured.clipped > 0)
            measured = replace(measured, values=values)
            images = self.network_images(measured, (quality,))[0].clamp_(min=0)
        residual = (measured.values - self._forward.measure(images)) * self._weights / sigma
        if self._posterior:
            self._add_missed_detail(images, residual, sigma)
        return Decoded(images, self._conditions(measured, residual, sigma, quality))

    @cached_property
    def _weights(self) -> Tensor:
        """(count,) factors that give the measurements equal shot noise."""
        light = self._forward.flat_light
        return torch.where(light > 1e-6 * light.max(), (light.mean() / light).sqrt(), 0)

    @cached_property
    def _blur(self) -> list[Tensor]:
        """Along each axis, by a little over half a pattern's pixel."""
        forward = self._forward
        return [gaussian_matrix(n, 0.6 * forward.zoom, forward.device) for n in forward.image_shape]

    def _conditions(
        self, measured: Measurements, residual: Tensor, sigma: Tensor, quality: Quality
    ) -> Tensor:
        posterior, (height, width) = self._posterior, self._forward.image_shape
        noise = (sigma / self.estimate_mean(measured).clamp(min=DARKEST_MEAN)).square()
        noise = (noise / self._forward.flat_light.mean()).clamp(*NOISE_RANGE)
        columns = [
            torch.full_like(noise, self._forward.count / (height * width)).log(),
            torch.full_like(noise, bool(posterior) and quality == "fast"),
            noise.log(),
            posterior.uncertainty(noise)[1] if posterior else noise.new_zeros(len(noise), 3),
            residual.square().mean(1, keepdim=True).clamp(0.1, 100).log(),
        ]
        return torch.cat(columns, 1)

    def _add_missed_detail(self, images: Tensor, residual: Tensor, sigma: Tensor) -> None:
        """A data-consistency step on the full grid, for frames whose residual is above the noise.

        It restores detail finer than the cells, or a specimen that the network does not know.
        """
        forward = self._forward
        # Chance alone takes the mean squared residual four standard deviations above 1 very seldom.
        excess = residual.square().mean(1, keepdim=True) - (1 + 4 * (2 / forward.count) ** 0.5)
        means = images.mean((1, 2), keepdim=True)
        (frames,) = torch.nonzero((excess[:, 0] > 0) & (means[:, 0, 0] > 0), as_tuple=True)
        if not len(frames):
            return
        residual, errors = residual[frames], (images[frames] / means[frames] + 0.3).sqrt()

        def covariance_adjoint(duals: Tensor) -> Tensor:
            weighted = errors * forward.adjoint(duals * self._weights)
            return (errors * (self._blur[0] @ weighted @ self._blur[1])).flatten(1)

        def measure(change: Tensor) -> Tensor:
            return forward.measure(change.unflatten(1, forward.image_shape)) * self._weights

        gain = dot(residual, measure(covariance_adjoint(residual))) / dot(residual, residual)
        variance = excess[frames] / gain.clamp(min=1e-20)
        change = posterior_update(
            residual,
            covariance_adjoint=lambda duals: variance * covariance_adjoint(duals),
            measure=measure,
            noise=torch.ones_like(variance),
            preconditioner=1.0,
            steps=20,
        )
        images[frames] += (change * sigma[frames]).unflatten(1, forward.image_shape)
