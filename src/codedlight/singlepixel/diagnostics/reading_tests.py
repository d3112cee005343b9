"""The tests that need only the repaired readings. Scores are (batch,), and 1 is their limit."""

import numpy as np

from codedlight.core.arrays import Array
from codedlight.singlepixel.calibration.frames import FEWEST_PATTERNS, Repaired
from codedlight.singlepixel.calibration.histogram import skewness
from codedlight.singlepixel.calibration.noise import floor_is_normal
from codedlight.singlepixel.calibration.prediction import Prediction
from codedlight.singlepixel.calibration.slips.moves import CLEAR
from codedlight.singlepixel.calibration.sums import robust_variance
from codedlight.singlepixel.diagnostics.constraints import FLICKER
from codedlight.singlepixel.physics.noise import MAX_EXCESS_NOISE

CLOSE_LOG_ODDS = (32, 256), (3.0, 8.0)
"""A slip that gives another image must fall short by so much, from so few to so many patterns. The
longer a frame, the lower its odds were set."""
MOST_SPIKES = 0.05
"""Beyond this share of the readings, spikes are more likely a run that is out of place."""
MENDED_NEGATIVE = 0.12
"""A share of negative light that a repair which was right does not leave."""
BRIGHT_SKEW = 0.7
"""An image with so much skewness shows bright things on a dark ground, and is seldom a negative."""
LEAST_RELIABILITY = 0.55
"""Below it, the images from two halves of the light would correlate less than about 0.4."""
EVEN_SUPPORT, EVEN_CONTRAST = 2.0, 0.03
"""With less of either a field may well be even, and then its image is right whatever the noise."""


def unpaired(fit: Prediction) -> Array:
    """Of sums that scatter far more than the stated noise."""
    if fit.sums is None or fit.stated_noise is None or not fit.predictor.sums_tell_noise:
        return np.zeros(len(fit.light))
    allowed = np.hypot(MAX_EXCESS_NOISE * np.sqrt(fit.stated_noise), FLICKER * fit.sums.level)
    # Sums that scatter nearly as much as the differences have cancelled no signal.
    has_signal = fit.sums.noise > 0.5 * robust_variance(fit.values)
    return np.asarray(np.sqrt(fit.sums.noise) / (allowed + 1e-300) * has_signal)


def shifted(repaired: Repaired) -> Array:
    """Of slips that are neither put right nor ruled out."""
    fit = repaired.fit
    odds = repaired.rival_odds + np.interp(fit.gains.shape[1], *CLOSE_LOG_ODDS)
    of_spikes = repaired.spikes / (4 + MOST_SPIKES * fit.light.shape[1])
    return np.asarray((1 + odds / CLEAR + 0.01 * (odds > 0)).clip(of_spikes, 1e6))


def unsigned(repaired: Repaired) -> Array:
    """Of images that may be negatives, since the reading that tells their sign was lost."""
    table, lost = repaired.fit.predictor.table, repaired.lost_all_on
    # A lone count cannot fall as the light rises.
    if not lost.any() or (table.mode == "single" and table.unit):
        return np.zeros(len(lost))
    return np.asarray((1 + BRIGHT_SKEW - skewness(repaired.fit.images)) * lost)


def negative(repaired: Repaired) -> Array:
    """Of negative light that repairs left. Other patterns' readings can be mended to look right."""
    fit, was_mended = repaired.fit, (repaired.spikes > 0) | (repaired.slips.by != 0)
    can_tell = fit.sums is None and fit.predictor.is_ordered and fit.predictor.is_matched
    if not (can_tell and was_mended.any()):
        return np.zeros(len(was_mended))
    return np.asarray(fit.histograms.negative * was_mended / MENDED_NEGATIVE)


def noisy(fit: Prediction) -> Array:
    """Of images that are much of them noise. A long series has a few by chance, so none is far."""
    is_noisy = fit.predictor.signal.reliability(fit.signal) < LEAST_RELIABILITY
    is_noisy &= (fit.signal.support > EVEN_SUPPORT) & (fit.gains.shape[1] >= FEWEST_PATTERNS)
    if is_noisy.any():
        is_noisy &= fit.images.std((1, 2)) > EVEN_CONTRAST * abs(fit.images.mean((1, 2)))
        is_noisy &= floor_is_normal(fit)
    return 1.1 * is_noisy
