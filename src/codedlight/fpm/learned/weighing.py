"""A model's specimen weighed against the one with no model, by how each predicts hidden patches.

    o = plain + w · (model − plain),    ŵ = Σ (a − p) (m − p) / Σ (m − p)²

The tile is solved both ways with a patch of each frame hidden, as in ``solvers.prediction``. a is
the hidden amplitude, and p and m are the two predictions of it, all without their means. Each frame
counts by the inverse of Σ (a − p)². w is ``MOST_SHARE`` times ŵ, once that lies between 0 and 1.

Mixing two estimates in this way is stacking: Breiman, Mach. Learn. 24, 49 (1996),
doi:10.1007/BF00117832.
"""

from dataclasses import replace

import numpy as np
import torch

from codedlight.fpm.learned import restorer
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.forward import resized
from codedlight.fpm.solvers import ptychography
from codedlight.fpm.solvers.prediction import with_patches_hidden
from codedlight.fpm.solvers.tile import Tile

MOST_SHARE = 0.75
"""Where a frame is hidden any prior helps more, which flatters the model by about this factor."""


def model_share(network: restorer.Restorer, tile: Tile, opened: Estimate) -> float:
    """w, from quick solves. ``opened`` is the estimate of ``ptychography.put_to_test``."""
    hidden, frames = with_patches_hidden(tile), np.flatnonzero(tile.usable)
    plain = ptychography.finished(hidden, opened, "fast")
    own = restorer.last_iteration(network, hidden, "fast", plain).estimate
    measured = tile.measured(frames)
    unseen = (measured >= 0) & (hidden.measured(frames) < 0)
    before, after = (tile.predicted(each, frames) for each in (plain, own))
    pair = torch.stack([measured - before, after - before]).mul_(unseen).flatten(2)
    unseen = unseen.flatten(1)
    errors, changes = pair - unseen * pair.sum(2, True) / unseen.sum(1, True).clamp(min=1)
    weighted = changes / (errors.square().sum(1, True) + 1e-20)
    fitted = (weighted * errors).sum() / (weighted * changes).sum()
    return MOST_SHARE * float(fitted.nan_to_num(0).clamp(0, 1))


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
