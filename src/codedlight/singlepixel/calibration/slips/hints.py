"""Cheap signs of a slip, which pick the frames and the kinds that are worth a search."""

from dataclasses import replace

import numpy as np

from codedlight.core.arrays import Array
from codedlight.singlepixel.calibration.histogram import RINGING
from codedlight.singlepixel.calibration.prediction import Prediction
from codedlight.singlepixel.calibration.slips.moves import (
    Slips,
    extra_odds,
    kinds,
    own_odds,
    rarity,
)
from codedlight.singlepixel.calibration.spikes import SPIKE_SIGMAS

HINTS = 0.4, 0.6
"""A rough gain of this share of what is needed is worth a search: without sums, and with them."""
STARTS = 0.0, 0.1, 0.4
"""Without sums, a slip is tried at these shares of a frame."""
BEYOND_HELP = 6.0
"""A slip that predicts the readings worse by so much is not worth an image."""
NOISY = 3.0
"""Readings with so many times the stated variance predict each other too badly to give a hint."""


def _moved(light: Array, slips: Slips) -> Array:
    return np.take_along_axis(light, slips.sources(light.shape[1])[0], 1)


def _surprises(fit: Prediction, light: Array, by_sums: bool) -> Array:
    """Minus the log likelihood (batch, count) of each pattern's other light, given the rest."""
    changes = fit.predictor.split(light - fit.light)
    of_values, of_sums = (
        (score + change * precision) / np.sqrt(precision.clip(min=0) + 1e-300)
        for change, score, precision in zip(changes, fit.own_scores, fit.precisions, strict=True)
    )
    # A slip by half a pair spoils the image's predictions, and may put a step in the sums' level.
    steps = np.diff(of_sums, axis=1, append=of_sums[:, -1:]) ** 2 / 2
    squares = steps if by_sums else of_values**2 + of_sums**2
    return np.asarray(np.minimum(squares, SPIKE_SIGMAS**2) / 2)


def suggested(fit: Prediction, light: Array, by: int) -> tuple[Array, Array]:
    """Where (batch,) left-out predictions put a slip in the stored light, and its rough gain."""
    moved = _moved(light, Slips(np.zeros(len(light), int), np.full(len(light), by)))
    by_sums, each = by % 2 == 1 and fit.sums is not None, fit.predictor.table.per_pattern
    gains = _surprises(fit, light, by_sums) - _surprises(fit, moved, by_sums)
    gains = gains[:, ::-1].cumsum(1)[:, ::-1]
    return gains.argmax(1) * each, gains.max(1)


def _gain(fit: Prediction, slips: Slips) -> Array:
    """The rough log odds (batch,) of these slips, with no new drift and nothing in their gaps."""
    moved = _moved(fit.light, slips)
    values = fit.predictor.split(moved)[0] / fit.gains
    values[:, 0] = np.where((slips.by > 0) & (slips.at == 0), fit.values[:, -1], values[:, 0])
    gain = fit.predictor.signal.steady_fit(values, fit.noise_range).support - fit.signal.support
    frames = np.flatnonzero(gain > -BEYOND_HELP)
    if fit.sums is None and fit.predictor.is_matched and len(frames):
        seen = fit.histograms_of(fit.images_of(moved[frames, None], frames), frames)
        gain[frames] += seen[:, 0].lead_over(fit.histograms[frames])
    return np.asarray(gain)


def hints(fit: Prediction) -> Array:
    """True (batch, kinds) where a slip may lie."""
    predictor, (frames, readings), found = fit.predictor, fit.light.shape, []
    noise = fit.signal.noise if fit.sums is None else fit.sums.noise * predictor.sums_tell_noise
    is_noisy = fit.stated_noise is not None and noise > NOISY * fit.stated_noise
    for by in kinds(predictor):
        place, rough_gain = suggested(fit, fit.light, by)
        enough, steps = HINTS[fit.sums is not None] * rarity(predictor, by), np.full(frames, by)
        if fit.sums is None:
            seen, extra = fit.histograms, extra_odds(fit, fit.light)
            gains = [rough_gain, replace(seen, negative=seen.negative - RINGING / 2).negative_cost]
            places = [np.full(frames, round(share * readings)) for share in STARTS] + [place]
            for at in places + [extra.argmax(1)] * (by == -1):
                gains.append(
                    _gain(fit, Slips(at, steps)) + own_odds(extra, Slips(at, steps)).clip(0)
                )
            found.append((np.max(gains, axis=0) > enough) | is_noisy)
        elif by % 2:
            found.append((rough_gain > enough) | is_noisy)
        else:
            found.append(np.maximum(rough_gain, _gain(fit, Slips(0 * steps, steps))) > enough)
    return np.stack(found, axis=1)
