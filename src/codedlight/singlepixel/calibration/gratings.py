"""Whether a reading that stands out is a spike, or a grating or a bar target that is in the field.

Without sums only the image can tell. A spike adds an unrelated pattern to it, which can only spread
its histogram and add negative light. A reading that belongs to the specimen does the opposite: it
makes the ground level and the bars even. These signs are added up with the weights of a logistic
regression, on simulated micrographs, photographs, letters, lines, bars and gratings.
"""

import numpy as np

from codedlight.core.arrays import Array
from codedlight.singlepixel.calibration.components import on_host
from codedlight.singlepixel.calibration.histogram import entropies
from codedlight.singlepixel.calibration.prediction import Prediction

LOG_ODDS = -8.3
"""Of a spike, before any of the signs."""
WEIGHTS = {
    "negative light": 1.7,
    "entropy": 1.2,
    "entropy for its variance": 2.8,
    "lost skew": 1.0,
    "size": 1.4,
    "coarseness": -0.9,
    "support without it": 1.5,
    "tails of the others": -1.25,
}
MOST_WEIGHED, MOST_PUT_BACK = 8, 32
"""So many suspects are weighed, in an image of so many. If all are spikes, so are the rest."""
MODULATED = 4.0
"""A grating multiplies the detail too, so its bright parts have so many times the variance."""
NEGATIVE_CHANGE = 0.02
"""A specimen seldom adds so much to the negative share, and never twice as much."""
PEAK_SIGMAS = 15.0
"""Only a periodic specimen puts a pattern so far off."""
SPIKY_LOG_ODDS = 4.0
"""In favour of such a peak being a spike, where the frame has had one for certain."""
CLOSE, HARM = 0.7, 0.3
"""Log odds so near 0 leave a doubt, where the reading holds so much of the image's variance."""


def _patterns_of(fit: Prediction, excess: Array, places: Array) -> Array:
    """The images (batch, some, y, x) of mean 0 that would add the ``excess`` at each place."""
    system, frames = fit.predictor.solver.system, np.arange(len(excess))[:, None]
    numbers = places // fit.predictor.table.per_pattern
    values = (fit.predictor.split(excess)[0] / fit.gains)[frames, numbers]
    chosen = system.scale.new_tensor(numbers.reshape(-1, 1) == np.arange(system.count))
    patterns = on_host(system.model.adjoint(chosen)).reshape(*places.shape, *system.shape)
    patterns -= patterns.mean((2, 3), keepdims=True)
    sizes = values * (excess[frames, places] != 0) / ((patterns**2).sum((2, 3)) + 1e-9)
    return np.asarray(patterns * sizes[..., None, None])


def _modulates(patterns: Array, images: Array) -> Array:
    """Whether (batch,) each image has far more detail where its pattern adds light."""
    variances = []
    for part in (patterns > 0, patterns <= 0):
        shares = part / (part.sum((1, 2), keepdims=True) + 1e-9)
        variances.append((shares * images**2).sum((1, 2)) - (shares * images).sum((1, 2)) ** 2)
    return np.asarray(variances[0] > MODULATED * variances[1])


def _signs_in(fit: Prediction, images: Array) -> tuple[dict[str, Array], Array, Array]:
    """What a reading does to images (batch, 2, y, x) that are without it and with it.

    Also the share of the variance that it makes negative, and the share that it holds.
    """
    seen, variances = fit.histograms_of(images), images.var((2, 3)) + 1e-300
    rest = variances[:, 0] / variances[:, 1]
    negative = seen.negative[:, 1] - seen.negative[:, 0] * rest
    entropy = np.diff(entropies(images), axis=1)[:, 0]
    signs = {
        "negative light": np.arcsinh(negative / NEGATIVE_CHANGE),
        "entropy": np.arcsinh(entropy / 0.02),
        "entropy for its variance": (2 * entropy / (-np.log(rest)).clip(min=0.02)).clip(-2, 2),
        "lost skew": np.arcsinh((seen.skew[:, 0] - seen.skew[:, 1]) / 0.1),
    }
    return signs, negative, 1 - rest


def _signs_of_frames(fit: Prediction, sigmas: Array) -> dict[str, Array]:
    """A specimen that stands out at one pattern has little else, or stands out at many."""
    join = fit.predictor.join
    errors = abs(join(*fit.own_scores)) / np.sqrt(join(*fit.precisions, power=2).clip(1e-300))
    tails = np.sort(np.maximum(errors, sigmas), axis=1)[:, -(sigmas.shape[1] // 50 + 5)]
    return {
        "support without it": np.arcsinh(abs(fit.signal.support).clip(max=30) / 4),
        "tails of the others": np.log((tails + 1e-9) / (np.median(errors, axis=1) + 1e-9)),
    }


def tell_spikes(fit: Prediction, excess: Array, sigmas: Array) -> tuple[Array, Array]:
    """Which readings (batch, readings) are spikes, and in which frames (batch,) that is unsure.

    ``fit`` is of the light less its ``excess``. Those with ``sigmas`` above 0 are weighed, from the
    furthest off, each in an image that has all the readings but the spikes found so far.
    """
    predictor, frames = fit.predictor, np.arange(len(excess))
    of_frames, span = _signs_of_frames(fit, sigmas), np.ptp(fit.values, axis=1) + 1e-300
    ranked = np.lexsort((excess == 0, -sigmas))[:, : min((excess != 0).sum(1).max(), MOST_PUT_BACK)]
    patterns = _patterns_of(fit, excess, ranked)
    image, weighed = fit.images + patterns.sum(1), min((sigmas > 0).sum(1).max(), MOST_WEIGHED)
    spikes, is_unsure = np.zeros(excess.shape, bool), np.zeros(len(excess), bool)
    possible = np.zeros_like(spikes)
    for at, pattern in zip(ranked.T[:weighed], patterns.swapaxes(0, 1), strict=False):
        signs, negative, harm = _signs_in(fit, np.stack([image - pattern, image], axis=1))
        signs |= of_frames | {
            "size": np.log(abs(excess[frames, at]) / span + 1e-9),
            "coarseness": predictor.coarseness[at // predictor.table.per_pattern],
        }
        odds = LOG_ODDS + sum(weight * signs[name] for name, weight in WEIGHTS.items())
        odds += SPIKY_LOG_ODDS * ((spikes & ~possible).any(1) & (sigmas[frames, at] > PEAK_SIGMAS))
        is_grating = _modulates(pattern, fit.images) & (negative < NEGATIVE_CHANGE)
        is_far, is_impossible = sigmas[frames, at] > 0, negative > 2 * NEGATIVE_CHANGE
        odds = np.where(is_impossible, np.inf, np.where(is_grating, -np.inf, odds))
        odds = np.where(is_far, odds, -np.inf)
        spikes[frames, at], possible[frames, at] = odds > 0, negative < NEGATIVE_CHANGE
        # A dropout on an even field reads just as a perfect grating does.
        is_dark = (fit.light + excess)[frames, at] <= 0
        is_dark &= is_far & (predictor.table.mode == "single") & (odds < 0)
        is_unsure |= ((abs(odds) < CLOSE) | is_dark) & (harm > HARM)
        image = image - pattern * (odds > 0)[:, None, None]
    spikes |= (sigmas > 0) & (spikes.sum(1) == MOST_WEIGHED)[:, None]
    # A specimen with peaks of its own is periodic, and may have larger ones.
    is_periodic = ((sigmas > PEAK_SIGMAS) & ~spikes).sum(1) > 1
    return spikes & ~(possible & is_periodic[:, None]), is_unsure
