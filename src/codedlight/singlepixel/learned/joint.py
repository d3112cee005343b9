"""Learning the patterns together with the network that reads them.

    P = sign(W)

Every batch is read through mirrors that are on or off, and the loss's gradient reaches W as if
there were no sign. One batch says very little about one mirror, so W starts at ±``INERTIA``: a
mirror turns over only when many batches agree. The patterns start from a design of ``patterns``,
and the loss is taken over their prefixes, so they stay ordered.

Bengio, Léonard and Courville, arXiv:1308.3432 (2013), describe this straight-through gradient.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from codedlight.learning.blocks import straight_through_sign
from codedlight.singlepixel.learned.batches import Sampler
from codedlight.singlepixel.learned.decoder import Sampling
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.physics.matrices import DenseMatrix
from codedlight.singlepixel.setup import Readings

INERTIA = 0.03
"""About as far as the gradient's noise alone moves W in two hours, at Adam's rate of 5e-4."""


class LearnedPatterns(nn.Module):
    """±1 patterns (count, y, x), each shown with its complement to a photon counter."""

    def __init__(self, start: Tensor, zoom: int) -> None:
        super().__init__()
        self.leanings = nn.Parameter(INERTIA * start.float())
        self._zoom, self._readings = zoom, Readings(mode="pairs", unit="photons")

    def signs(self) -> Tensor:
        """The patterns as they now are, as int8."""
        return straight_through_sign(self.leanings.detach()).to(torch.int8)

    def prefixes(self, counts: Sequence[int]) -> Sampler:
        """The first patterns, as many as one of ``counts``."""

        def sampling(rng: np.random.Generator) -> Sampling:
            signs = straight_through_sign(self.leanings[: rng.choice(counts)])
            forward = ForwardModel(DenseMatrix(signs, passes_all_light=True), self._zoom)
            return Sampling(forward, self._readings, is_passing=True)

        return sampling
