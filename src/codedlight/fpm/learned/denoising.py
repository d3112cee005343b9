"""Solving a tile with a user's denoiser D, in turn with the data step of ``proposals``.

    z = c (m + s (D(½ + (o / c − m) / s, σ) − ½)),    v = mean |z − o|² / w

o is the complex specimen (y, x), at first the one with no model, and c its carrier. D sees the real
and imaginary parts as a batch of two: unlike a phase, they neither wrap nor turn to noise where the
specimen is opaque. m is the middle of each part's range, and s the wider range. A denoiser states
no errors, so the frames may move z as far as it moved o. That rule for v is our own.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from codedlight.core.prior import Prior, denoised
from codedlight.core.settings import Quality
from codedlight.fpm.diagnostics.residuals import goodness_of_fit
from codedlight.fpm.learned import proposals
from codedlight.fpm.learned.normalisation import carrier_of, image_of
from codedlight.fpm.learned.solver import LearnedFit
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.solvers import ptychography, sequential
from codedlight.fpm.solvers.instrument import Free
from codedlight.fpm.solvers.refinement import Stage
from codedlight.fpm.solvers.tile import Tile

ROUNDS: dict[Quality, int] = {"fast": 2, "best": 4}
STRENGTHS = (0.55, 0.15)
"""The first and the last σ, over the frames' noise. Chosen on training images and drawn cells."""
FEW_FRAMES_STAGE = Stage(8, Free.PUPIL | Free.FRAME_GAINS | Free.BACKGROUNDS)
"""It is short, since the next proposal will move the image again."""
SCAN_STAGE = Stage(12, huber_sigmas=sequential.HUBER_SIGMAS)
"""It weighs a real scan's outliers as the image with no model does."""
SCAN_WEIGHT, FEW_FRAMES_WEIGHT = 2.0, 0.15
"""w. Few frames count for less than their noise would allow, as ``multiplexed`` expects them to
stray from the model, so the proposal must count for less too."""
LEAST_RANGE = 0.1
"""Of s, as a share of the background, so that a blank tile's noise does not pass for a specimen."""
LEAST_ERROR = 1e-4
"""Of √v, in the same unit. It keeps the step finite where a denoiser changes nothing."""
MOST_UNEXPLAINED = 0.15
"""A denoiser may leave this share of the frames' structure over, beyond what no model leaves."""
MOST_CHANGE, FREE_CHANGE = 0.6, 0.03
"""It may move the pixels by this share of their deviation, plus this share of the background. More
is no longer noise or fine detail, although frames are blind to it beyond the LEDs' reach."""


def _is_spoiled(tile: Tile, plain: Estimate, own: Estimate) -> bool:
    """Whether the denoiser's ``own`` estimate is too far from the frames, or from the ``plain``."""
    before, after = (goodness_of_fit(tile, each).unexplained or 0 for each in (plain, own))
    first, last = image_of(plain.spectrum), image_of(own.spectrum, plain.spectrum.shape)
    unpadded = tile.grid.unpadded_on(first.shape)
    carrier = carrier_of(first, unpadded)
    deviation, change = ((each / carrier)[unpadded].std() for each in (first, last - first))
    is_near = change <= MOST_CHANGE * deviation + FREE_CHANGE
    return not (is_near and after <= before + MOST_UNEXPLAINED)


@dataclass(frozen=True)
class DenoisingSolver:
    """Serves the tiles of any colour, as ``LearnedSolver`` does those of one."""

    prior: Prior
    quality: Quality

    def __call__(self, tile: Tile, opened: Estimate) -> LearnedFit:
        """``opened`` is the estimate of ``ptychography.put_to_test``."""
        solved = ptychography.finished(tile, opened, self.quality)
        plain = estimate = proposals.on_stage_grid(tile, solved)
        noise = float(np.median(tile.noises[tile.usable]))
        for level in (noise * np.geomspace(*STRENGTHS, ROUNDS[self.quality])).tolist():
            estimate = self._round(tile, replace(estimate, variances=solved.variances), level)
        return LearnedFit(estimate, None, None, _is_spoiled(tile, plain, estimate))

    def _round(self, tile: Tile, estimate: Estimate, level: float) -> Estimate:
        image = image_of(estimate.spectrum)
        unpadded = tile.grid.unpadded_on(image.shape)
        carrier = carrier_of(image, unpadded)
        specimen = image / carrier
        cleaner = self._denoised(specimen, unpadded, level)
        cleaner = cleaner * proposals.slow_turn(tile, specimen * cleaner.conj())
        change = (cleaner - specimen)[unpadded].abs().square().mean() + LEAST_ERROR**2
        is_scan = proposals.is_full_scan(tile)
        weight, stage = (
            (SCAN_WEIGHT, SCAN_STAGE) if is_scan else (FEW_FRAMES_WEIGHT, FEW_FRAMES_STAGE)
        )
        variances = (change * carrier.abs() ** 2 / weight).expand(2, -1, -1)
        proposal, directions = cleaner * carrier, carrier.sgn()
        return proposals.fitted_near(tile, estimate, proposal, variances, directions, stage)

    def _denoised(self, specimen: Tensor, unpadded: tuple[slice, slice], level: float) -> Tensor:
        """z / c, from o / c with noise of this ``level``. Ranges are those in ``unpadded``."""
        parts = torch.stack([specimen.real, specimen.imag])
        inside = parts[:, *unpadded]
        least, most = inside.amin((1, 2), keepdim=True), inside.amax((1, 2), keepdim=True)
        span = (most - least).max().clamp(min=LEAST_RANGE)
        sigma = level / float(span)
        black = (least + most - span) / 2
        real, imaginary = black + span * denoised(self.prior, (parts - black) / span, sigma)
        return torch.complex(real, imaginary)
