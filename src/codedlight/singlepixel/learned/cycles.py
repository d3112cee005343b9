"""Sets of ±1 patterns that each give an image alone, and that complete each other in turn.

    minimise  Σ over windows  weight · mean of  log trace(C − C Aᵀ (A C Aᵀ + σ² I)⁻¹ A C)

This is the error that ``patterns`` minimises, where A holds a window of consecutive sets: one set
for a specimen that changes at once, three for one that moves, and all for one that keeps still.
Each set's first few count as windows too.
The search starts from Walsh functions, of which every set has the coarsest and a share of the rest.
"""

from functools import partial

import torch
from torch import Tensor

from codedlight.core.progress import Progress, silent
from codedlight.singlepixel.learned.patterns import REFINED_VALUES, DesignProblem, refine
from codedlight.singlepixel.learned.prior import Prior

COMMON_SHARE = 0.7
"""So much of each set starts out the same in all of them."""
WINDOW_WEIGHTS = {1: 1.0, 3: 1.0, None: 1.0}
"""For windows of so many sets. None is the whole cycle."""
PREFIX_WEIGHT = 3.0
"""For the first so many of each set. Coarse patterns then come first, as in a lone design."""
MOST_REFINED = 1600
"""Refining so many patterns together takes about a minute. More stay Walsh functions."""


def design_cycle(
    prior: Prior,
    shape: tuple[int, int],
    zoom: int,
    count: int,
    cycle: int,
    photons: float,
    *,
    has_sums: bool = True,
    progress: Progress = silent,
) -> Tensor:
    """int8 patterns (``cycle`` × ``count``, y, x), set after set, for pairs of ``photons`` each.

    Unless it ``has_sums`` of pairs to tell the mean, each set's first pattern is all on.
    """
    problem = DesignProblem.of(prior, shape, zoom, photons)
    lead = torch.ones(cycle, 0 if has_sums else 1, *shape, dtype=torch.int8)
    wanted = count - lead.shape[1]
    common = problem.walsh(int(COMMON_SHARE * wanted), torch.zeros(0, *shape))
    rest = problem.walsh(cycle * (wanted - len(common)), common.float())
    dealt = rest.view(wanted - len(common), cycle, *shape).transpose(0, 1)
    sets = torch.cat([common.expand(cycle, -1, -1, -1), dealt], 1)
    if 0 < cycle * wanted <= MOST_REFINED and sets.numel() <= REFINED_VALUES:
        sets = refine(sets, partial(_error, problem), progress=progress).to(torch.int8)
    return torch.cat([lead, sets], 1).flatten(0, 1)


def _error(problem: DesignProblem, sets: Tensor) -> Tensor:
    """The weighted logarithm of the variance that windows of ``sets`` (sets, count, y, x) leave."""
    cycle, count = sets.shape[:2]
    gram, spread = problem.covariances(sets.flatten(0, 1))
    removed = (spread @ spread.T).double()

    def logarithm(explained: Tensor) -> Tensor:
        return (problem.total - explained).clamp(min=1e-6 * problem.total).log().mean()

    own = gram.view(cycle, count, cycle, count).diagonal(0, 0, 2).permute(2, 0, 1)
    parts = torch.linalg.solve_triangular(
        torch.linalg.cholesky(own).float(), spread.view(cycle, count, -1), upper=False
    )
    error = PREFIX_WEIGHT * logarithm(parts.square().sum(2).cumsum(1))
    for length, weight in WINDOW_WEIGHTS.items():
        length = min(length or cycle, cycle)
        starts = count * torch.arange(1 if length == cycle else cycle)
        rows = (starts[:, None] + torch.arange(length * count)) % (cycle * count)
        window = rows[:, :, None], rows[:, None]
        # A batched LU inverse can come out wrong once PyTorch's thread count has been changed.
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram[window]))
        explained = (inverse * removed[window]).sum((1, 2))
        error = error + weight * logarithm(explained)
    return error
