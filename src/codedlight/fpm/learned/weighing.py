"""A model's specimen weighed against the one with no model, by how each predicts hidden patches.

    o = plain + w · (model − plain),    ŵ = Σ (a − p) (m − p) / Σ (m − p)²

The tile is solved both ways with a patch of each frame hidden, as in ``solvers.prediction``. a is
the hidden amplitude, and p and m are the two predictions of it, all without their means. Each frame
counts by the inverse of Σ (a − p)². w is ``MOST_SHARE`` times ŵ, once that lies between 0 and 1.

The network's intervals are then scaled by how badly the mixture predicts, and widened where the
mixture differs from the model's own result.

Mixing two estimates in this way is stacking: Breiman, Mach. Learn. 24, 49 (1996),
doi:10.1007/BF00117832.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from codedlight.fpm.learned import restorer
from codedlight.fpm.learned.normalisation import image_of
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import resized
from codedlight.fpm.solvers import ptychography
from codedlight.fpm.solvers.prediction import with_patches_hidden
from codedlight.fpm.solvers.tile import Tile

MOST_SHARE = 0.75
"""Where a frame is hidden any prior helps more, which flatters the model by about this factor."""
USUAL_RATIO, LEAST_RATIO, ERROR_POWER = 2.4, 0.25, 0.25
"""The left-out error is usually so many times the one that the network expects. Intervals grow
with only a small power of any excess, as the true errors of simulations do."""
MEAN_SIZE = (2 / np.pi) ** 0.5
"""Of a normal error, over its RMS."""


class Trial(NamedTuple):
    share: float
    """w"""
    error: float
    """The mixture's RMS error in hidden amplitudes, less the noise, with all frames added up."""


def tried(network: restorer.Restorer, tile: Tile, opened: Estimate) -> Trial:
    """From quick solves. ``opened`` is the estimate of ``ptychography.put_to_test``."""
    hidden, frames = with_patches_hidden(tile), np.flatnonzero(tile.usable)
    plain = ptychography.finished(hidden, opened, "fast")
    own = restorer.last_iteration(network, hidden, "fast", plain).estimate
    measured = tile.measured(frames)
    unseen = (measured >= 0) & (hidden.measured(frames) < 0)
    before, after = (tile.predicted(each, frames) for each in (plain, own))
    pair = torch.stack([measured - before, after - before]).mul_(unseen).flatten(2)
    unseen = unseen.flatten(1)
    counts = unseen.sum(1, True).clamp(min=1)
    errors, changes = pair - unseen * pair.sum(2, True) / counts
    weighted = changes / (errors.square().sum(1, True) + 1e-20)
    fitted = (weighted * errors).sum() / (weighted * changes).sum()
    share = MOST_SHARE * float(fitted.nan_to_num(0).clamp(0, 1))
    powers = ((errors - share * changes).square() / counts).sum(1).cpu().numpy()
    return Trial(share, float((powers - tile.noises[frames] ** 2).clip(min=0).sum() ** 0.5))


def mixed(plain: Estimate, own: Estimate, share: float) -> Estimate:
    """With this ``share`` of the model's ``own``, which must have started from the ``plain``."""
    if share == 0:
        return plain
    instrument = {
        name: (1 - share) * getattr(plain, name) + share * getattr(own, name)
        for name in ("pupil_terms", "frame_gains", "backgrounds")
    }
    spectrum = resized(plain.spectrum, own.spectrum.shape).lerp(own.spectrum, share)
    return replace(own, spectrum=spectrum, **instrument)


def mixture_errors(
    tile: Tile, last: restorer.Iteration, mixture: Estimate, left_out: float | None
) -> Tensor:
    """``restorer.expected_errors`` for the ``mixture``, given any ``Trial.error``."""
    errors = restorer.expected_errors(last)
    shape = errors.shape[1:]
    if left_out is not None:
        usual = USUAL_RATIO * float(errors[0][tile.grid.unpadded_on(shape)].square().mean().sqrt())
        errors *= max(left_out / usual, LEAST_RATIO) ** ERROR_POWER
    before, after = (image_of(each.spectrum, shape) for each in (last.estimate, mixture))
    moves = torch.stack([after.abs() - before.abs(), (after * before.conj()).angle()])
    return torch.hypot(errors, MEAN_SIZE * moves)
