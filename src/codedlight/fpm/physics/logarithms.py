"""A thick specimen's slices as ``Estimate`` keeps them: the centred spectra of their logarithms."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import resized
from codedlight.fpm.physics.misfit import fast_fft2

LARGEST_GAIN = 5.0
"""No logarithm counts as larger, so that a wild trial step does not overflow."""


@lru_cache(maxsize=8)
def _chequer(shape: tuple[int, ...], scale: float, device: torch.device) -> Tensor:
    """(y, 2 x): the signs that centre a spectrum with even sides, for interleaved floats."""
    y, x = (torch.arange(side, device=device) for side in shape)
    return (scale * (1 - 2 * ((y[:, None] + x) % 2))).repeat_interleave(2, dim=1)


def images_of(spectra: Tensor) -> Tensor:
    """``specimen_of`` for (slices, y, x) whose sides are fast lengths."""
    images = torch.empty_like(spectra, memory_format=torch.contiguous_format)
    signs = _chequer(spectra.shape[1:], 1.0, spectra.device)
    for spectrum, image in zip(spectra, images.view(torch.float32), strict=True):
        torch.mul(fast_fft2(spectrum, inverse=True).view(torch.float32), signs, out=image)
    return images


def spectra_of(images: Tensor) -> Tensor:
    """Its inverse."""
    signs = _chequer(images.shape[1:], 1 / images[0].numel(), images.device)
    signed = (images.view(torch.float32) * signs).view(torch.complex64)
    return torch.stack([fast_fft2(image, inverse=False) for image in signed])


def exponentials(logarithms: Tensor) -> Tensor:
    """exp, several times quicker than the complex one of PyTorch."""
    sizes, phases = logarithms.real.clamp(max=LARGEST_GAIN).exp_(), logarithms.imag.contiguous()
    return torch.complex(phases.cos().mul_(sizes), phases.sin_().mul_(sizes))


def with_slices(estimate: Estimate, logarithms: Tensor) -> Estimate:
    """With these logarithms (slices, y, x) as its slices, and their product as its specimen."""
    product = exponentials(logarithms.sum(dim=0, keepdim=True))
    return replace(estimate, slices=spectra_of(logarithms), spectrum=spectra_of(product)[0])


def transmissions(estimate: Estimate, shape: tuple[int, ...]) -> Tensor:
    """What the forward model takes, on this grid: the slices' spectra, or else the one spectrum."""
    if estimate.slices is None:
        return resized(estimate.spectrum, shape)
    held = tuple(np.maximum(shape, estimate.slices.shape[1:]).tolist())
    return resized(spectra_of(exponentials(images_of(resized(estimate.slices, held)))), shape)
