"""Readings that are far from what the others predict, which are replaced by that prediction.

A spike may have any size, so its likelihood is flat, and a reading is one where that beats the
prediction by more than spikes are rare. A specimen too can stand out at one pattern, as a grating
does. A pair's sum tells the two apart, since no specimen changes it. Without sums, a reading stays
if the image would be rougher or more negative without it, or if nothing else has any signal.
"""

from dataclasses import dataclass, replace

import numpy as np

from codedlight.core.arrays import Array
from codedlight.singlepixel.calibration.components import on_host
from codedlight.singlepixel.calibration.prediction import Prediction, Predictor
from codedlight.singlepixel.calibration.signal import DEGREES
from codedlight.singlepixel.calibration.sums import robust_variance
from codedlight.singlepixel.solvers.variation import gradient_magnitude

SUSPECT_SIGMAS, SPIKE_SIGMAS = 4.0, 5.0
"""A reading so far off is left out of the fit, and then stays out if it is this far off."""
SPECIMEN_SIGMAS = 9.0
"""A specimen's fine detail can put one of its own ordered patterns this far off."""
USUAL_READINGS = 256
"""In a longer frame, each one is less likely to be a spike."""
COARSE_LOG_ODDS = -4.0
"""Against a spike at a coarse pattern, which a slope or one large edge moves almost alone."""
SMOOTHER = 0.98
"""A spike adds edges. A reading that takes so many away belongs to a shape in the field."""
MODULATED = 4.0
"""A grating multiplies the detail too, so its bright parts have so many times the variance."""
BY_CHANCE = 4.0
"""Leaving out one of the specimen's own readings may gain so much from the histogram."""
NO_SUPPORT = 4.0
"""Readings whose support is this near 0 hold nothing but noise. Faint ones may have double."""
MOST_WEIGHED, LEAST_RESOLVED = 8, 20
"""So many suspects are weighed by their images, each as if it resolved at least so much."""
ROUNDS = 5
"""Large spikes hide small ones, so the fit is repeated without them."""
NEGATIVE_CHANGE = 0.02
"""A change in ``negative_share`` that shows on which side the truth lies."""


@dataclass(frozen=True)
class Mended:
    """Frames (batch, readings) with their gaps and spikes filled in."""

    light: Array
    spikes: Array
    evidence: Array
    """(batch,): the robust evidence, less what the spikes' rarity costs."""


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
        beyond = abs(mended) / level - 1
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


def _roughness(fit: Prediction, light: Array) -> Array:
    """The total variation (batch, some) of back-projections, which a spike's pattern adds to."""
    system, parts = fit.predictor.solver.system, fit.predictor.signal.components
    values = parts.detail(fit.predictor.split(light)[0] / fit.gains[:, None])
    values /= abs(values).max((1, 2), keepdims=True) + 1e-300
    images = system.adjoint(system.scale.new_tensor(np.concatenate(values)) / system.energies)
    return on_host(gradient_magnitude(images).sum(1)).reshape(light.shape[:2])


def _patterns_of(fit: Prediction, changes: Array) -> Array:
    """The images (batch, some, y, x) of mean 0 that each change one measurement as light does."""
    model, like = fit.predictor.solver.system.model, fit.predictor.solver.system.scale
    values = np.concatenate(fit.predictor.split(changes)[0] / fit.gains[:, None])
    patterns = on_host(model.adjoint(like.new_tensor(np.sign(values))))
    patterns -= patterns.mean((1, 2), keepdims=True)
    patterns *= (abs(values).sum(1) / ((patterns**2).sum((1, 2)) + 1e-9))[:, None, None]
    return patterns.reshape(*changes.shape[:2], *patterns.shape[1:])


def _student_cost(sigmas: Array | float) -> Array:
    return np.asarray((DEGREES + 1) / 2 * np.log1p(sigmas**2 / DEGREES))


def _modulate(patterns: Array, images: Array) -> Array:
    """Whether (batch, some) each image has far more detail where each pattern adds light."""
    variances = []
    for part in (patterns > 0, patterns <= 0):
        shares = part / (part.sum((2, 3), keepdims=True) + 1e-9)
        means = np.einsum("bsyx,byx->bs", shares, images)
        variances.append(np.einsum("bsyx,byx->bs", shares, images**2) - means**2)
    return np.asarray(variances[0] > MODULATED * variances[1])


def _odds_against_specimen(fit: Prediction, excess: Array, sigmas: Array) -> Array:
    """The log odds (batch, readings) that each ``excess`` is a spike, and not in the field."""
    predictor, frames = fit.predictor, np.arange(len(excess))[:, None]
    places = np.argsort(-sigmas, axis=1)[:, : min((sigmas > 0).sum(1).max(), MOST_WEIGHED)]
    is_coarse = predictor.is_coarse.repeat(predictor.table.per_pattern)
    # Each suspect is put back alone, after a first image with none.
    changes = np.zeros((len(excess), 1 + places.shape[1], excess.shape[1]))
    changes[frames, 1 + np.arange(places.shape[1]), places] = excess[frames, places]
    patterns = _patterns_of(fit, changes)
    images = fit.images[:, None] + patterns
    seen, variances = fit.histograms_of(images), images.var((2, 3)) + 1e-300
    seen = replace(seen, resolved=np.maximum(seen.resolved, LEAST_RESOLVED))
    # A spike dilutes a share of the variance, and any slope dilutes the skew.
    without = replace(
        seen,
        negative=seen.negative[:, :1] * (variances[:, :1] / variances),
        skew=np.maximum(seen.skew, seen.skew[:, :1] * ~is_coarse[np.c_[0 * frames, places]]),
    )
    roughness = _roughness(fit, fit.light[:, None] + changes)
    is_specimen = (roughness < SMOOTHER * roughness[:, :1]) | _modulate(patterns, fit.images)
    is_faint = fit.resolved < predictor.signal.freedom / 3
    is_specimen |= (abs(fit.signal.support) < NO_SUPPORT * (1 + is_faint))[:, None]
    is_specimen &= seen.negative - without.negative < NEGATIVE_CHANGE
    odds = _student_cost(sigmas) - _student_cost(SPECIMEN_SIGMAS) + COARSE_LOG_ODDS * is_coarse
    odds -= np.log(max(excess.shape[1] / USUAL_READINGS, 1))
    gains = without.lead_over(seen)
    gains -= gains.clip(0, BY_CHANCE)
    odds[frames, places] += np.where(is_specimen, -np.inf, gains)[:, 1:]
    return np.asarray(odds)


def _confirmed(fit: Prediction, given: Array, suspects: Array) -> Array:
    """The suspects that are spikes. ``fit`` is of the light without them."""
    excess = (given - fit.light) * suspects
    sigmas = spike_sigmas(fit, excess) * suspects
    is_far = sigmas > SPIKE_SIGMAS
    if fit.sums is not None or not fit.predictor.is_ordered or not is_far.any():
        return np.asarray(is_far)
    return np.asarray(is_far & (_odds_against_specimen(fit, excess, sigmas * is_far) > 0))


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
    spikes = _confirmed(fit, given, suspects)
    if (spikes != suspects).any():
        fit = without(fit, np.where(suspects & ~spikes, given, fit.light), spikes | gaps)
    return Mended(fit.light, spikes, fit.robust_evidence - spikes.sum(1) * SPIKE_SIGMAS**2 / 2), fit
