"""Ordered ±1 patterns that tell the most about a specimen at a given light level.

    minimise  mean over m of  log trace(C − C Aₘᵀ (Aₘ C Aₘᵀ + σ² I)⁻¹ Aₘ C)

Aₘ holds the first m patterns, C is the covariance of ``prior``, and σ² the shot noise. The trace is
the linear estimate's squared error, so this is Bayesian A-optimal design. Averaging over every m,
so that stopping early costs little, is our own. The search starts from greedily chosen Walsh
functions. In dim light it measures coarse structure again before turning to fine.
"""

import heapq
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from codedlight.core.progress import Progress, silent
from codedlight.singlepixel.learned.prior import Covariance, Prior
from codedlight.singlepixel.physics import hadamard

REFINED_COUNTS = (160, 384)
"""Patterns are refined up to each of these in turn, so that the many late ones cannot outweigh
the early ones. The rest stay Walsh functions: refining them costs more and gains less."""
WORTH_REFINING = 0.1
"""Patterns that add less than this fraction to those already refined stay Walsh functions."""
REFINED_VALUES = 2**22
"""The most pattern pixels that are refined together, which bounds the time."""
BINARISING_RATE = 0.3
"""Grey values are pushed outwards by up to this fraction a step, so that they end as ±1."""


def design_patterns(
    prior: Prior,
    shape: tuple[int, int],
    zoom: int,
    count: int,
    photons: float,
    *,
    has_sums: bool = True,
    prefix: Tensor | None = None,
    progress: Progress = silent,
) -> Tensor:
    """int8 patterns (count, y, x) for pairs that collect ``photons`` each.

    Unless it ``has_sums`` of pairs to tell the mean, an instrument's first pattern is all on.
    Patterns given as ``prefix`` are kept, and continued if there are too few.
    """
    pixels = shape[0] * shape[1]
    problem = DesignProblem.of(prior, shape, zoom, photons)
    lead = torch.ones(0 if has_sums else 1, *shape, dtype=torch.int8)
    wanted = count - len(lead)
    if prefix is None:
        prefix = torch.zeros(0, *shape)
        for end in REFINED_COUNTS:
            more = problem.walsh(min(wanted, end, REFINED_VALUES // pixels) - len(prefix), prefix)
            if len(more) > WORTH_REFINING * len(prefix):
                more = refine(more, partial(problem.error, after=prefix), progress=progress)
            prefix = torch.cat([prefix, more])
    if len(prefix) and prefix[0].eq(1).all():
        prefix = prefix[1:]
    prefix = prefix[:wanted].to(torch.int8)
    return torch.cat([lead, prefix, problem.walsh(wanted - len(prefix), after=prefix.float())])


@torch.enable_grad()
def refine(
    patterns: Tensor,
    error: Callable[[Tensor], Tensor],
    steps: int = 80,
    rate: float = 1.0,
    progress: Progress = silent,
) -> Tensor:
    """±1 patterns with no more ``error`` than these, by descent through grey values."""
    jitter = torch.randn(patterns.shape, generator=torch.Generator().manual_seed(0))
    grey = (0.5 * patterns + 0.1 * jitter).clamp(-1, 1)
    momentum, power = torch.zeros_like(grey), torch.zeros_like(grey)
    for step in range(steps):
        (gradient,) = torch.autograd.grad(error(grey.requires_grad_()), grey)
        # Adam's step, written out because importing torch's optimisers takes seconds.
        momentum.lerp_(gradient, 1 / min(step + 1, 5))
        power.lerp_(gradient.square(), 1 / min(step + 1, 10))
        grey = grey.detach() - rate * momentum / (power.sqrt() + 1e-20)
        grey = (grey * (1 + BINARISING_RATE * (step / steps) ** 2)).clamp(-1, 1)
        progress("Designing patterns", step + 1, steps)
    return min(torch.where(grey >= 0, 1.0, -1.0), patterns.float(), key=lambda p: float(error(p)))


class DesignProblem:
    """Gaussian estimation of an image whose mean is known, from readings of variance ``noise``."""

    def __init__(self, covariance: Covariance, shape: tuple[int, int], noise: float) -> None:
        self.covariance, self.shape, self.noise = covariance, shape, noise
        flat = torch.ones(shape)
        self.total = covariance.variance * flat.numel() - covariance(flat).mean()

    @classmethod
    def of(cls, prior: Prior, shape: tuple[int, int], zoom: int, photons: float) -> Self:
        """For patterns of ``shape``, whose pairs collect ``photons`` each."""
        covariance = prior.on_grid(shape, zoom, torch.device("cpu"))
        return cls(covariance, shape, (shape[0] * shape[1]) ** 2 / photons)

    def covariances(self, patterns: Tensor) -> tuple[Tensor, Tensor]:
        """Of the noisy readings with each other (count, count), and with the pixels."""
        balanced = patterns - patterns.mean((1, 2), keepdim=True)
        spread = self.covariance(balanced)
        spread = (spread - spread.mean((1, 2), keepdim=True)).flatten(1)
        gram = (balanced.flatten(1) @ spread.T).double()
        diagonal = self.noise + 1e-5 * gram.detach().diagonal().max()
        return gram + diagonal * torch.eye(len(gram)), spread

    def explained(self, patterns: Tensor) -> Tensor:
        """For each pattern, the image (y, x) whose variance it removes after the earlier ones."""
        gram, spread = self.covariances(patterns)
        factor: Tensor = torch.linalg.cholesky(gram).float()
        parts: Tensor = torch.linalg.solve_triangular(factor, spread, upper=False)
        return parts.reshape(patterns.shape)

    def walsh(self, count: int, after: Tensor) -> Tensor:
        """The most informative Walsh functions in turn, taken as independent. Some may repeat."""
        down, across = (_walsh_rows(size) for size in self.shape)
        variances = torch.einsum(
            "ty,tx->yx",
            ((down @ self.covariance.rows) * down).sum(-1),
            ((across @ self.covariance.columns) * across).sum(-1),
        )
        variances[0, 0] = 0
        if len(after) and count:
            variances -= (down @ self.explained(after) @ across.T).square().sum(0)
        queue = [
            (-remaining, index)
            for index, remaining in enumerate(variances.clamp(min=0).ravel().tolist())
        ]
        heapq.heapify(queue)
        chosen = []
        for _ in range(count):
            remaining, index = queue[0]
            chosen.append(index)
            heapq.heapreplace(queue, (remaining * self.noise / (self.noise - remaining), index))
        row, column = torch.from_numpy(np.stack(np.divmod(np.array(chosen, int), self.shape[1])))
        return down.to(torch.int8)[row, :, None] * across.to(torch.int8)[column, None]

    def error(self, patterns: Tensor, after: Tensor) -> Tensor:
        """The logarithm of the variance left, averaged over all prefixes."""
        patterns = torch.cat([after, patterns])
        remaining = self.total - self.explained(patterns).square().sum((1, 2)).cumsum(0)
        return remaining.clamp(min=1e-6 * self.total).log().mean()


def _walsh_rows(size: int) -> Tensor:
    """Walsh functions (size, size) by sequency, squeezed if ``size`` is no power of two."""
    length = 1 << (size - 1).bit_length()
    rows = hadamard.sylvester_rows(np.argsort(hadamard.sign_changes(length))[:size], length)
    return torch.from_numpy(rows[:, (2 * np.arange(size) + 1) * length // (2 * size)]).float()
