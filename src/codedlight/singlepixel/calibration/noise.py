"""A frame's real noise: from the setup, the pairs' sums, or the floor under the finest patterns.

A specimen's signal falls as the patterns get finer, and noise does not. But the sharp detail of a
letter or a bar target makes a floor too. Unlike noise it is gathered in a few pixels or a few
patterns, which its kurtosis shows.
"""

import numpy as np

from codedlight.core.arrays import Array
from codedlight.singlepixel.calibration.components import on_host
from codedlight.singlepixel.calibration.drift import posterior
from codedlight.singlepixel.calibration.histogram import kurtosis
from codedlight.singlepixel.calibration.prediction import Prediction

FLOOR_SHARE = 0.8
"""If no more of the components stand above the noise, the rest measure it."""
EXCESS_LOG_ODDS = -1.0
"""Of any one level of noise above the stated one."""
SUPPORTED, WELL_SUPPORTED = 3.0, 8.0
"""Readings with less support than the first follow no specimen, and would all pass for noise."""
NORMAL_SIGMAS = 2.5
"""Noise seldom has a kurtosis so many standard errors above 3."""


def variances(fit: Prediction) -> tuple[Array | None, Array | None]:
    """A measurement's variance (batch,): as the setup or the sums tell it, and as is likely."""
    stated, scale = fit.stated_noise, (fit.gains**-2.0).mean(1)
    if fit.sums is None:
        shows_noise = (fit.signal.support > SUPPORTED) & floor_is_normal(fit)
        if stated is not None:
            return stated * scale, stated * scale + shows_noise * _excess(fit, stated * scale)
        # With nothing else to go by, even a floor of sharp detail is the best guess.
        shows_noise |= fit.signal.support > WELL_SUPPORTED
        has_floor = fit.resolved < FLOOR_SHARE * fit.predictor.signal.freedom
        return None, fit.signal.noise * (shows_noise & has_floor)
    observed = fit.sums.noise * scale
    # Through real optics the sums vary with the specimen too, so they only bound the noise.
    has_optics = fit.sums.has_optics | (not fit.predictor.sums_tell_noise)
    observed = np.where(has_optics, np.minimum(observed, fit.signal.noise), observed)
    if stated is None:
        return observed, None
    error = np.sqrt(2 / fit.gains.shape[1])
    return np.where(observed > stated * scale * (1 + 2 * error), observed, stated * scale), None


def _excess(fit: Prediction, stated: Array) -> Array:
    """How far (batch,) the floor lies above the ``stated`` variance, times the chance of that."""
    free, held = (
        fit.predictor.signal.steady_fit(fit.values, limits)
        for limits in (fit.noise_range, np.c_[stated, stated])
    )
    chances, _ = posterior(np.c_[free.evidence + EXCESS_LOG_ODDS, held.evidence])
    return np.asarray(chances[:, 0] * (free.noise - stated).clip(min=0))


def floor_is_normal(fit: Prediction) -> Array:
    """Whether (batch,) what the specimen's spectrum leaves is spread as evenly as noise is."""
    signal, scores = fit.predictor.signal, fit.own_scores[0]
    left = scores / signal.components.scale
    left /= abs(left).max(1, keepdims=True) + 1e-300
    images = on_host(signal.system.adjoint(signal.system.scale.new_tensor(left)))
    of_images = (kurtosis(images) - 3) * np.sqrt((signal.freedom - fit.resolved).clip(1) / 24)
    of_errors = (fit.error_kurtosis - 3) * np.sqrt(signal.freedom / 24)
    return np.asarray(np.maximum(of_images, of_errors) < NORMAL_SIGMAS)
