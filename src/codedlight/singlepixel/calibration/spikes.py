"""Readings that are far from what the others predict, which are replaced by that prediction.

A spike may have any size, so its likelihood is flat, and a reading is one where that beats the
prediction by more than spikes are rare. A specimen too can stand out at one pattern, as a grating
does. A pair's sum tells the two apart, since no specimen changes it. Without sums, ``gratings``
looks at the image.
"""

from dataclasses import dataclass

import numpy as np

from codedlight.core.arrays import Array
from codedlight.singlepixel.calibration.gratings import tell_spikes
from codedlight.singlepixel.calibration.prediction import Prediction, Predictor
from codedlight.singlepixel.calibration.sums import robust_variance

SUSPECT_SIGMAS, SPIKE_SIGMAS = 4.0, 5.0
"""A reading so far off is left out of the fit, and then stays out if it is this far off."""
ROUNDS = 5
"""Large spikes hide small ones, so the fit is repeated without them."""


@dataclass(frozen=True)
class Mended:
    """Frames (batch, readings) with their gaps and spikes filled in."""

    light: Array
    spikes: Array
    evidence: Array
    """(batch,): the robust evidence, less what the spikes' rarity costs."""
    is_unsure: Array
    """(batch,): whether a reading that matters may as well be a spike as the specimen's."""


def spike_sigmas(fit: Prediction, excess: Array | float = 0.0) -> Array:
    """How surely (batch, readings) each reading would be a spike, were it larger by ``excess``."""
    predictor, (of_values, of_sums) = fit.predictor, fit.own_scores
    curvature = predictor.join(*fit.precisions, power=2)
    squares = (predictor.join(of_values, of_sums) + excess * curvature) ** 2 / (curvature + 1e-300)
    # Where most readings are far off, the fault is not in a few of them.
    usual = predictor.join(of_values, of_sums) ** 2 / (curvature + 1e-300)
    scale = np.maximum(robust_variance(np.sqrt(usual)), 1)[:, None]
    squares /= scale
    if fit.sums is not None:
        changes = predictor.split(excess + np.zeros_like(squares))
        alone = [
            ((score + change * precision) ** 2 / (precision + 1e-300) / scale).repeat(2, axis=1)
            for score, change, precision in zip(
                fit.own_scores, changes, fit.precisions, strict=True
            )
        ]
        # The specimen may explain the difference alone, and a flash of the source the sum alone.
        squares -= (alone[0] - SUSPECT_SIGMAS**2).clip(min=0)
        squares -= (alone[1] - squares - SUSPECT_SIGMAS**2).clip(min=0)
    return np.asarray(np.sqrt(squares.clip(min=0)))


def _blamed_half(fit: Prediction, sigmas: Array) -> Array:
    """True (batch, readings) for the half of each pair that is the likelier to be wrong."""
    predictor = fit.predictor
    values, sums = predictor.split(fit.light)
    errors = predictor.join(*fit.own_scores) / (predictor.join(*fit.precisions, power=2) + 1e-300)
    signs = predictor.join(np.ones_like(values), 0.0)
    mended = values.repeat(2, axis=1) - errors * signs
    level = abs(np.median(sums, axis=1, keepdims=True)) + 1e-300
    if predictor.sums is None:
        distance = abs(sums.repeat(2, axis=1) - errors * abs(signs) - level)
    else:
        # No difference exceeds its sum, and the all-on pattern's equals it and is positive.
        level = level * (predictor.sums.shape / np.median(predictor.sums.shape)).repeat(2)
        beyond = (abs(mended) / level - 1).clip(max=1e100)  # A dark frame has no level.
        beyond = np.where(predictor.is_all_on.repeat(2), abs(beyond), beyond.clip(min=0))
        distance = (
            (beyond / 0.1) ** 2 - sigmas**2 - predictor.is_all_on.repeat(2) * 10 * np.sign(mended)
        )
    first = distance[:, ::2] <= distance[:, 1::2]
    return np.stack([first, ~first], axis=2).reshape(sigmas.shape)


def _suspects(fit: Prediction, excluded: Array) -> Array:
    """The readings that stand out most. They drag the predictions of others off with them."""
    sigmas, each = spike_sigmas(fit), fit.predictor.table.per_pattern
    sigmas[excluded.reshape(len(sigmas), -1, each).any(2).repeat(each, axis=1)] = 0
    # Without sums, spikes pass for noise and hide each other. Chance seldom goes further than this.
    least = np.sqrt(2 * np.log(sigmas.shape[1])) - 0.2 if fit.sums is None else SUSPECT_SIGMAS
    found = sigmas > np.maximum(least, 0.8 * sigmas.max(1, keepdims=True))
    if each == 2 and found.any():
        return np.asarray((found[:, ::2] | found[:, 1::2]).repeat(2, 1) & _blamed_half(fit, sigmas))
    return np.asarray(found)


def _confirmed(fit: Prediction, given: Array, suspects: Array) -> tuple[Array, Array]:
    """The suspects that are spikes, and the frames where that is unsure. ``fit`` lacks them."""
    excess = (given - fit.light) * suspects
    sigmas = spike_sigmas(fit, excess) * suspects
    is_far = sigmas > SPIKE_SIGMAS
    if fit.sums is not None or not fit.predictor.is_ordered or not is_far.any():
        return is_far, np.zeros(len(given), bool)
    return tell_spikes(fit, excess, sigmas * is_far)


def mend(predictor: Predictor, given: Array, gaps: Array) -> tuple[Mended, Prediction]:
    """Frames whose ``gaps`` hold only a rough guess, and the fit to what is made of them."""

    def without(fit: Prediction, light: Array, missing: Array) -> Prediction:
        return predictor.fit(fit.imputed(light[:, None], missing[:, None])[:, 0])

    fit, suspects = predictor.fit(given), np.zeros_like(gaps)
    if gaps.any():
        fit = without(fit, given, gaps)
    for _ in range(ROUNDS):
        found = _suspects(fit, suspects | gaps)
        if not found.any():
            break
        suspects |= found
        fit = without(fit, fit.light, suspects | gaps)
    if suspects.any():
        fit = without(fit, fit.light, suspects | gaps)
    spikes, is_unsure = _confirmed(fit, given, suspects)
    if (spikes != suspects).any():
        fit = without(fit, np.where(suspects & ~spikes, given, fit.light), spikes | gaps)
    evidence = fit.robust_evidence - spikes.sum(1) * SPIKE_SIGMAS**2 / 2
    return Mended(fit.light, spikes, evidence, is_unsure), fit
