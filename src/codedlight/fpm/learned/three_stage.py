"""The hybrid paper's three stages: an end-to-end network, the physics model, and their fusion.

    DL = end_to_end(frames),    PM = argmin from DL of Σ_f ‖predicted_f − measured_f‖₁,
    result = PM + fusion(DL, PM)

DL (deep learning) and PM (physics model) are the paper's names. Both are (2, y, x): amplitude and
phase, on a grid ``zoom`` times finer than the model's. The first network takes the frames as
channels, so it serves only the instrument that it was trained for.

References
----------
Sun, Yang, Zhang and Hao, Adv. Photonics Nexus 3, 056003 (2024), doi:10.1117/1.APN.3.5.056003.
The attention gates: Oktay et al., "Attention U-Net" (2018), doi:10.48550/arXiv.1804.03999.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, pad

from codedlight.fpm.learned.normalisation import image_of, slow_phasor
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import spectrum_of
from codedlight.fpm.solvers.instrument import Free
from codedlight.fpm.solvers.refinement import Stage, refine
from codedlight.fpm.solvers.regularisers import UniformSteps
from codedlight.fpm.solvers.tile import Tile
from codedlight.learning.blocks import SubPixelUpsample, channels_last, convolution, depth_to_space
from codedlight.learning.devices import has_bfloat16, mixed_precision

Output: TypeAlias = Literal[
    "network, simple set",
    "network, complex set",
    "physics from the centre image",
    "physics from the network",
    "fusion of (DL, DL)",
    "fusion of (PM, PM)",
    "fusion of (DL, PM)",
]
"""The images that the paper compares. The last is its result."""

PHYSICS = Stage(20, Free.PUPIL | Free.LED_GAINS | Free.BACKGROUNDS, huber_sigmas=0.3)
"""The Huber threshold is far below any residual, so the loss is L1."""


def _block(inputs: int, outputs: int) -> nn.Sequential:
    first, second = convolution(inputs, outputs), convolution(outputs, outputs)
    for layer in (first, second):
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))


class AttentionGate(nn.Module):
    """Dims each pixel of a skip connection by what the coarser level makes of it."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.joint = convolution(2 * channels, channels // 2, 1)
        self.weight = convolution(channels // 2, 1, 1)

    def forward(self, skipped: Tensor, coarse: Tensor) -> Tensor:
        attention: Tensor = self.weight(self.joint(torch.cat([skipped, coarse], 1)).relu())
        return skipped * attention.sigmoid()


class AttentionUNet(nn.Module):
    """From ``inputs`` channels to amplitude and phase, for images of any size."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(_block(a, b) for a, b in pairwise([inputs, *widths]))
        self.up = nn.ModuleList(SubPixelUpsample(b, a) for a, b in pairwise(widths))
        self.gates = nn.ModuleList(AttentionGate(width) for width in widths[:-1])
        self.merge = nn.ModuleList(_block(2 * width, width) for width in widths[:-1])
        self.last = convolution(widths[0], 2, 1, gain=0.1)

    def forward(self, images: Tensor) -> Tensor:
        (rows, columns), multiple = images.shape[-2:], 2 ** len(self.up)
        features = pad(images, (0, -columns % multiple, 0, -rows % multiple), mode="replicate")
        features = features.contiguous(memory_format=torch.channels_last)
        skipped = []
        for level, block in enumerate(self.down):
            features = block(max_pool2d(features, 2) if level else features)
            skipped.append(features)
        for level in reversed(range(len(self.up))):
            coarse = self.up[level](features)
            gated = self.gates[level](skipped[level], coarse)
            features = self.merge[level](torch.cat([gated, coarse], 1))
        result: Tensor = self.last(features)[..., :rows, :columns]
        return result.float()


class EndToEnd(nn.Module):
    """Frames as channels, a 1×1 convolution and a pixel shuffle, then the attention U-Net."""

    typical: Tensor
    """(2, frames, 1, 1): the mean and standard deviation of each frame's amplitude in training."""

    def __init__(self, count: int, zoom: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.zoom = zoom
        self.head = convolution(count, widths[0] * zoom**2, 1)
        with torch.no_grad():  # Starting as a plain enlargement leaves no chequered pattern.
            for part in self.head.parameters():
                part.copy_(torch.cat([part[: widths[0]]] * zoom**2))
        self.body = AttentionUNet(widths[0], widths)
        self.register_buffer("typical", torch.ones(2, count, 1, 1))

    def forward(self, frames: Tensor) -> Tensor:
        features = self.head((frames - self.typical[0]) / self.typical[1])
        change: Tensor = self.body(depth_to_space(features, self.zoom))
        return change + change.new_tensor([1, 0])[:, None, None]


class Fusion(nn.Module):
    """From the network's and the physics' amplitude and phase, with a residual from the second."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.body = AttentionUNet(4, widths)

    def forward(self, both: Tensor) -> Tensor:
        change: Tensor = self.body(4 * (both - both.new_tensor([1, 0, 1, 0])[:, None, None]))
        return both[:, 2:] + change


class ThreeStages(nn.Module):
    """``simple`` and ``complex`` are the end-to-end network after each training set.

    ``count`` is the number of frames, and ``marks`` the length of ``instrument``.
    """

    instrument: Tensor
    """``fingerprint`` of the setup that it was trained for."""

    def __init__(
        self, count: int, zoom: int, widths: Sequence[int], marks: int, output: Output | None = None
    ) -> None:
        super().__init__()
        self.config = {"count": count, "zoom": zoom, "widths": list(widths), "marks": marks}
        self.output: Output = output or "fusion of (DL, PM)"
        self.simple, self.complex = (EndToEnd(count, zoom, widths) for _ in range(2))
        self.fusion = Fusion(widths)
        self.register_buffer("instrument", torch.zeros(marks))
        channels_last(self)


def frames_of(tile: Tile) -> Tensor:
    """The frames' amplitudes (frames, y, x) over the padded tile."""
    return tile.grid.padded((tile.intensities / tile.bright_level).clamp(min=0).sqrt())


def polar(tile: Tile, spectrum: Tensor, zoom: int) -> tuple[Tensor, Tensor]:
    """(2, y, x) amplitude and phase around 1 and 0, and the carrier that they were divided by."""
    image = image_of(spectrum, tuple(zoom * side for side in tile.grid.shape))
    level = image[tile.grid.unpadded_on(image.shape)].abs().square().mean().sqrt()
    carrier = slow_phasor(image) * level.clamp(min=1e-6)
    return torch.stack([(image / carrier).abs(), (image / carrier).angle()]), carrier


def apply(network: nn.Module, inputs: Tensor) -> Tensor:
    """A network's output for one tile."""
    device = next(network.parameters()).device
    with torch.no_grad(), mixed_precision(device, has_bfloat16(device)):
        outputs: Tensor = network(inputs[None].to(device))
    return outputs[0].to(inputs.device)


def physics(tile: Tile, start: Estimate) -> Estimate:
    """The physics model with its L1 loss, on all frames at once."""
    return refine(tile, start, np.flatnonzero(tile.usable), PHYSICS, [UniformSteps])


class Pipeline:
    """One tile's way through ``network`` and the physics, each step taken when first needed."""

    def __init__(self, tile: Tile, network: EndToEnd) -> None:
        self.tile, self.network = tile, network

    @cached_property
    def learned(self) -> Tensor:
        return apply(self.network, frames_of(self.tile))

    @cached_property
    def learned_estimate(self) -> Estimate:
        amplitude, phase = self.learned
        start, grid = self.tile.initial, self.tile.grid
        lit = torch.polar(
            amplitude, phase + start.wavefront_curvature * grid.wavefront_rad(phase.shape)
        )
        return replace(start, spectrum=spectrum_of(lit))

    @cached_property
    def physical_estimate(self) -> Estimate:
        return physics(self.tile, self.learned_estimate)

    @cached_property
    def physical(self) -> tuple[Tensor, Tensor]:
        return polar(self.tile, self.physical_estimate.spectrum, self.network.zoom)

    def fused(self, fusion: Fusion, first: Tensor, second: Tensor) -> Estimate:
        """The fusion of two images, on the physics result's carrier."""
        image = torch.polar(*apply(fusion, torch.cat([first, second]))) * self.physical[1]
        return replace(self.physical_estimate, spectrum=spectrum_of(image))


def solve(model: ThreeStages, tile: Tile) -> Estimate:
    """The image that ``model.output`` names."""
    pipeline = Pipeline(
        tile, model.simple if model.output == "network, simple set" else model.complex
    )
    if model.output.startswith("network"):
        return pipeline.learned_estimate
    if model.output == "physics from the centre image":
        return physics(tile, tile.initial)
    if model.output == "physics from the network":
        return pipeline.physical_estimate
    first = pipeline.physical[0] if "(PM" in model.output else pipeline.learned
    second = pipeline.physical[0] if "PM)" in model.output else pipeline.learned
    return pipeline.fused(model.fusion, first, second)
