"""Solving a tile with a model."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from codedlight.core.errors import InputError
from codedlight.core.settings import Quality
from codedlight.fpm.learned import restorer, three_stage, weighing
from codedlight.fpm.learned.models import from_model, trained_patterns
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.physics.leds import pattern_weights
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers import ptychography
from codedlight.fpm.solvers.tile import Tile
from codedlight.learning.model import Model


class LearnedFit(NamedTuple):
    """``half_widths`` is (2, y, x) over the padded tile: 90% half-widths of amplitude and phase."""

    estimate: Estimate
    half_widths: Tensor | None
    novelty: float | None
    """Above 1, the specimen looks unlike the training data. None if the model cannot tell."""
    spoiled: bool = False
    """Whether a user's denoiser did what the frames speak against, or cannot bear out."""
    model_share: float | None = None
    """That of a restorer in ``estimate``. The rest is the result with no model."""


TileRestorer: TypeAlias = Callable[[Tile, Estimate], LearnedFit]
"""Finishes a tile from its opening, with a model or with a user's denoiser."""


class LearnedSolver:
    """Serves tiles ``with_frame_levels`` of one colour. Calls share nothing but the weights."""

    def __init__(
        self, model: Model, setup: FpmSetup, quality: Quality, device: torch.device | str
    ) -> None:
        self.network, self.quality = from_model(model).to(device), quality
        if isinstance(self.network, three_stage.ThreeStages):
            wanted = trained_patterns(self.network, setup, model.card.name)
            given = pattern_weights(setup)
            if wanted.shape != given.shape or not np.allclose(wanted, given, atol=1e-3):
                raise InputError(
                    f"model '{model.card.name}' was trained for other patterns. Record with those "
                    "that `codedlight design --model` gives, or use tissue or targets."
                )

    @property
    def gives_intervals(self) -> bool:
        """The paper's networks say nothing of their errors."""
        return isinstance(self.network, restorer.Restorer)

    def __call__(self, tile: Tile, opened: Estimate) -> LearnedFit:
        """``opened`` is the estimate of ``ptychography.put_to_test``."""
        if isinstance(self.network, three_stage.ThreeStages):
            return LearnedFit(three_stage.solve(self.network, tile), None, None)
        return restored(self.network, tile, opened, self.quality)


def restored(
    network: restorer.Restorer, tile: Tile, opened: Estimate, quality: Quality
) -> LearnedFit:
    """The restorer's result, mixed with that of no model."""
    plain = ptychography.finished(tile, opened, quality)
    last = restorer.last_iteration(network, tile, quality, plain)
    novelty = restorer.novelty(tile, last)
    if quality == "best":
        share, error = weighing.tried(network, tile, opened)
    else:  # Untested, it has no claim to know an unfamiliar specimen better than the physics.
        share, error = weighing.MOST_SHARE * (novelty <= 1), None
    estimate = weighing.mixed(plain, last.estimate, share)
    widths = restorer.half_widths(network, weighing.mixture_errors(tile, last, estimate, error))
    return LearnedFit(estimate, widths, novelty, model_share=share)
