"""How each place of the specimen moved between two stacks of frames, and moving things by that.

    u(r) = argmin Σ_f Σ_s G(s − r) (b_f(s) − a_f(s + u(r)))² + λ |u(r) − ū(r)|²

a_f and b_f are the earlier and the later frame under the same light, in units of their noise, and G
is a Gaussian window. The *flow* u(r) leads from a place in the later frames to where it was. It is
found from coarse to fine, and ū is the coarser level's. All frames count at once, since each shows
other edges of a cell. A small shift of a thin specimen shifts its frames alike, whatever the light.

References
----------
Lucas and Kanade, Proc. IJCAI 2, 674 (1981).
"""

from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, interpolate

from codedlight.fpm.physics.cpu import fast_length
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import phasor, resized, specimen_of, spectrum_of
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.solvers.ripples import Ripples
from codedlight.fpm.solvers.slow_phase import unwrapped

WINDOW_PX = 4.0
"""The deviation of G, in the samples of each level."""
COARSEST_PX, MOST_LEVELS = 20, 4
"""Each level halves the frames and doubles the reach, which is about two samples at the last."""
ROUNDS = 2
"""Gauss-Newton steps at each level."""
STIFFNESS = 1.0
"""λ, over the squared slope of a frame's noise. Blank glass then keeps the flow around it."""
OVERSAMPLING = 1.4
"""A specimen is moved on a grid so much finer than its own, where interpolation blurs it little."""


@lru_cache(maxsize=64)
def _window(side: int, sigma: float, device: torch.device) -> Tensor:
    steps = torch.arange(side, device=device)
    weights = torch.exp(-(((steps[:, None] - steps) / sigma).square() / 2).clamp(max=30))
    return weights / weights.sum(dim=1, keepdim=True)


def blurred(images: Tensor, sigma: float) -> Tensor:
    """Images (..., y, x) under a Gaussian window with this deviation, in samples."""
    down, across = (_window(side, sigma, images.device) for side in images.shape[-2:])
    return down @ images @ across.T


def warped(images: Tensor, flow: Tensor, mode: str = "bicubic") -> Tensor:
    """Images (count, y, x) at r + u(r). ``flow`` (yx, y, x) is in their own samples."""
    height, width = images.shape[1:]
    y = (torch.arange(height, device=flow.device)[:, None] + flow[0] + 0.5) * (2 / height) - 1
    x = (torch.arange(width, device=flow.device) + flow[1] + 0.5) * (2 / width) - 1
    return grid_sample(images[None], torch.stack([x, y], dim=-1)[None], mode, "border", False)[0]


def rescaled(flow: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The same flow on another grid over the same field, in that grid's samples."""
    factors = flow.new_tensor(shape) / flow.new_tensor(flow.shape[1:])
    return interpolate(flow[None], shape, mode="bilinear")[0] * factors[:, None, None]


def optical_flow(earlier: Tensor, later: Tensor) -> Tensor:
    """u (yx, y, x) in samples, from frames (count, y, x) in units of their noise."""
    levels = [blurred(torch.stack([earlier, later]), 0.8)]
    while len(levels) < MOST_LEVELS and min(levels[-1].shape[2:]) >= 2 * COARSEST_PX:
        levels.append(avg_pool2d(blurred(levels[-1], 1.0), 2))
    flow = later.new_zeros(2, *levels[-1].shape[2:])
    for before, after in reversed(levels):
        flow = coarser = rescaled(flow, after.shape[1:])
        for _ in range(ROUNDS):
            shifted = warped(before, flow)
            down, across = torch.gradient((shifted + after) / 2, dim=(1, 2))
            wanted = after - shifted + down * flow[0] + across * flow[1]
            pairs = (down, down), (across, across), (down, across), (down, wanted), (across, wanted)
            sums = torch.stack([(one * other).sum(dim=0) for one, other in pairs])
            yy, xx, yx, by_y, by_x = blurred(sums, WINDOW_PX)
            yy, xx = yy + STIFFNESS, xx + STIFFNESS
            by_y, by_x = by_y + STIFFNESS * coarser[0], by_x + STIFFNESS * coarser[1]
            determinant = (yy * xx - yx**2).clamp(min=STIFFNESS**2)
            flow = torch.stack([xx * by_y - yx * by_x, yy * by_x - yx * by_y]) / determinant
    return flow


def inverted(flow: Tensor) -> Tensor:
    """The flow that leads the other way."""
    return -warped(flow, -flow, "bilinear")


def moved(grid: TileGrid, estimate: Estimate, flow: Tensor) -> Estimate:
    """The estimate with its specimen carried along a flow of the unpadded frames.

    The wavefront stays. The slow phase moves by itself, since its turns would not interpolate.
    """
    basis, (height, width) = Ripples(grid), estimate.spectrum.shape
    shape = fast_length(OVERSAMPLING * height), fast_length(OVERSAMPLING * width)
    wavefront = estimate.wavefront_curvature * grid.wavefront_rad(shape)
    slow = basis.image(unwrapped(grid, estimate).ripples, shape)
    detail = specimen_of(resized(estimate.spectrum, shape)) * phasor(-slow - wavefront)
    layers = torch.stack([detail.real, detail.imag, slow])
    real, imaginary, slow = warped(layers, rescaled(grid.padded(flow), shape))
    spectrum = spectrum_of(torch.complex(real, imaginary) * phasor(slow + wavefront))
    return replace(
        estimate,
        spectrum=resized(spectrum, (height, width)),
        slow_phase=basis.adjoint(slow) / slow.numel(),
    )
