"""A model's image weighed against the one with no model, by how each predicts left-out readings.

    x = plain + w · (model − plain),    ŵ = Σ (y − p) (m − p) / Σ (m − p)²

Half of the finer patterns are left out, and then the other half. Each time the frame is solved both
ways, and m and p are what the two images predict for the readings y that they did not see. The
least-squares share ŵ is noisy, so w combines it with a Gaussian prior, and is kept between 0 and 1.
Mixing two estimates in this way is stacking: Breiman, Mach. Learn. 24, 49 (1996),
doi:10.1007/BF00117832.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from codedlight.core.settings import Quality
from codedlight.singlepixel.learned.decoder import Decoded, Decoder, Sampling, Weighed
from codedlight.singlepixel.learned.models import SinglePixelModel
from codedlight.singlepixel.physics.detector import Measurements
from codedlight.singlepixel.solvers.solver import ClassicalSolver
from codedlight.singlepixel.solvers.system import TINY

FEWEST_PATTERNS = 24
"""Fewer leave too few readings out to tell two images apart."""
ALWAYS_KEPT = 0.25
"""The share of the patterns, those with the most signal, without which no image makes sense."""
FOLDS = 2
"""Four weigh no better, and take twice as long."""
USUAL_SHARE, SHARE_SPREAD = 0.75, 0.5
"""The mean and the standard deviation of ŵ's prior."""
SHORTFALL = 1.4
"""With fewer readings any prior helps more, which flatters the model. So what ŵ lacks of 1 is
multiplied by this. All three values were chosen on training images."""


def spare_patterns(signals: Tensor) -> Tensor:
    """The numbers of those that may be left out, from the one that expects the most signal."""
    return signals.argsort(descending=True, stable=True)[int(ALWAYS_KEPT * len(signals)) :]


def noise_scales(measured: Measurements, variances: Tensor) -> Tensor:
    """Factors that put each reading's error in units of its noise. Clipped readings get 0."""
    noise = variances.sqrt().maximum(1e-4 * measured.values.abs().mean(1, keepdim=True))
    return torch.where((measured.clipped == 0) & (noise > 0), 1 / noise, 0)


def fitted_shares(errors: Tensor, changes: Tensor, usual: float = USUAL_SHARE) -> Tensor:
    """w (batch,), from y − p and m − p (batch, readings) in units of the noise."""
    size = changes.square().sum(1) + TINY
    fitted = (changes * errors).sum(1) / size
    scatter = (errors - fitted[:, None] * changes).square().mean(1) + TINY
    trust = size / (size + scatter / SHARE_SPREAD**2)
    fitted = (usual + trust * (fitted - usual)).nan_to_num(1)
    return (1 - SHORTFALL * (1 - fitted)).clamp(0, 1)


class _Fold(NamedTuple):
    kept: Tensor
    decoder: Decoder
    plain: ClassicalSolver


class Weigher:
    """For one instrument. ``signals`` (count,) ranks its patterns by the signal that they expect.

    ``decoder_for`` gives the model's decoder for a part of the patterns.
    """

    def __init__(
        self,
        plain: ClassicalSolver,
        signals: Tensor,
        decoder_for: Callable[[Sampling], Decoder],
        quality: Quality,
    ) -> None:
        self._plain, self._decoder_for, self._quality = plain, decoder_for, quality
        self._folds: dict[int, _Fold] = {}
        self.left_out = [spare_patterns(signals)[number::FOLDS] for number in range(FOLDS)]
        """The numbers of the patterns that each fold does without."""

    def prepare(self, folds: int = FOLDS) -> None:
        """Set up the first so many folds, if they are not yet."""
        setup = self._plain.setup
        self._plain.prepare("auto")
        for number in sorted(set(range(folds)) - set(self._folds)):
            left_out = self.left_out[number]
            kept = np.delete(np.arange(setup.pattern_count), left_out.cpu().numpy())
            solver = ClassicalSolver(setup.only(kept), left_out.device)
            solver.prepare("auto")
            decoder = self._decoder_for(Sampling(solver.model, setup.readings))
            self._folds[number] = _Fold(left_out.new_tensor(kept), decoder, solver)

    def __call__(self, measured: Measurements, decoded: Decoded) -> Weighed:
        """``decoded`` is what the model makes of all of ``measured``, which has its variances."""
        self.prepare()
        tried = [self._tried(number, measured, measured) for number in range(FOLDS)]
        errors, changes = (torch.cat(parts, 1) for parts in zip(*tried, strict=True))
        shares = fitted_shares(errors, changes)
        differences = decoded.images - self.plain_images(measured)
        images = decoded.images - (1 - shares)[:, None, None] * differences
        left_out_errors = (errors - shares[:, None] * changes).square().mean(1)
        return Weighed(replace(decoded, images=images), shares, left_out_errors, differences)

    def common_share(self, estimated: Measurements, read: Measurements, usual: float) -> float:
        """One share for frames whose values were ``estimated`` without the first fold's readings.

        ``read`` holds their readings, with those that they did not take marked as clipped.
        """
        self.prepare(1)
        errors, changes = self._tried(0, estimated, read)
        is_read = read.clipped[:, self.left_out[0]] == 0
        return float(fitted_shares(errors[is_read][None], changes[is_read][None], usual))

    def plain_images(self, measured: Measurements) -> Tensor:
        """Those with no model."""
        return self._plain.solve(measured, "auto", self._quality).images

    def _tried(self, fold: int, given: Measurements, read: Measurements) -> tuple[Tensor, Tensor]:
        """y − p and m − p (batch, left out) in units of the noise, where y is what was ``read``."""
        (kept, decoder, solver), forward = self._folds[fold], self._plain.model
        scales, seen = noise_scales(read, self._plain.variances(read)), given[:, kept]
        learned = forward.measure(decoder.network_images(seen, (self._quality,))[0].clamp_(min=0))
        plain = forward.measure(solver.solve(seen, "auto", "fast").images)
        errors, changes = ((each - plain) * scales for each in (read.values, learned))
        return errors[:, self.left_out[fold]], changes[:, self.left_out[fold]]


def weigher_for(
    decoder: Decoder, model: SinglePixelModel, plain: ClassicalSolver, quality: Quality = "best"
) -> Weigher | None:
    """None for the paper's networks, which stay as published, and for too few patterns."""
    signals = decoder.signals
    if signals is None or len(signals) < FEWEST_PATTERNS:
        return None
    return Weigher(plain, signals, partial(Decoder, model.network, model.prior), quality)
