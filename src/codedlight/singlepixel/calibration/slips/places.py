"""Where in a frame a slip lies: a search over the whole of it, and then a close look."""

from dataclasses import replace

import numpy as np

from codedlight.core.arrays import Array
from codedlight.singlepixel.calibration.drift import posterior
from codedlight.singlepixel.calibration.histogram import RINGING
from codedlight.singlepixel.calibration.prediction import Prediction, Predictor
from codedlight.singlepixel.calibration.slips.hints import hints, suggested
from codedlight.singlepixel.calibration.slips.moves import CLEAR, Slips, extra_odds, kinds
from codedlight.singlepixel.calibration.slips.odds import Stated
from codedlight.singlepixel.calibration.spikes import SPIKE_SIGMAS

BEHIND = 30.0
"""A guess so far behind a frame's best is dropped."""
SEARCHED, REPEATS = 8, 3
"""A search starts from so many places through a frame, and so many of its repeated readings."""
PLACES, MOST_VALUES = 24, 2**22
"""So many places around the best are weighed exactly, or as many as hold so many readings."""


def best_of(frames: Array, leads: Array, count: int) -> Array:
    """The greatest of ``leads`` for each of ``count`` frames."""
    best = np.full(count, -np.inf)
    np.maximum.at(best, frames, leads)
    return best


def _search(
    predictor: Predictor, light: Array, first: Slips, stated: Stated
) -> tuple[Array, Array]:
    """The best place (batch,) for each slip and its lead, on ever finer grids of places."""
    last = light.shape[1] - 3
    grid = (last * np.linspace(0, 1, SEARCHED, endpoint=False) ** 3).astype(int)
    places = np.c_[first.at, np.tile(grid, (len(light), 1))]
    if predictor.sums is None:
        repeats = 2 * np.argsort(-stated.extra_odds[:, :last:2], axis=1, kind="stable")[:, :REPEATS]
        between = (last * np.linspace(0, 1, REPEATS + 2)[1:-1]).astype(int)
        places = np.c_[places, np.where(first.by[:, None] == -1, repeats, between)]
    places = np.sort(places, axis=1)
    at, leads, active = first.at.copy(), np.zeros(len(light)), np.arange(len(light))
    while len(active):
        each = active.repeat(places.shape[1])
        tried = Slips(places.ravel(), first.by[each])
        own = predictor.fit(tried.undo(predictor, light[each])[0])
        found = stated[each].lead(own, own.evidence, tried).reshape(places.shape)
        at[active], leads[active] = places[np.arange(len(active)), found.argmax(1)], found.max(1)
        best = at[active, None]
        low = places.max(1, keepdims=True, where=places < best, initial=0)
        high = places.min(1, keepdims=True, where=places > best, initial=last)
        steps = np.linspace(0, 1, 4)
        places = np.c_[low + (best - low) * steps[:-1], best + (high - best) * steps].astype(int)
        unsettled = ((high - low)[:, 0] > PLACES) & (leads[active] > -2 * CLEAR)
        active, places = active[unsettled], places[unsettled]
    return at, leads


def first_guesses(fit: Prediction, light: Array, spikes: Array, stated: Stated) -> Array:
    """Rows of (frame, at, by) that are worth mending. ``fit`` is of the light less ``spikes``."""
    predictor, every = fit.predictor, kinds(fit.predictor)
    # The readings after a slip may have passed for a run of spikes.
    hinted = hints(fit) | (spikes > 2)[:, None]
    # So may a doubled reading, where it stands out.
    may_repeat = (spikes > 0) & (stated.extra_odds.max(1) > CLEAR / 4)
    hinted[:, every.index(-1)] |= may_repeat
    frames, kind = np.nonzero(hinted)
    by = np.take(every, kind)
    if not len(frames):
        return np.zeros((0, 3), int)

    def start(tried: Array) -> Array:
        return np.asarray(np.array([suggested(fit, tried, by)[0] for by in every])[kind, frames])

    def search(tried: Array, which: Array) -> tuple[Array, Array]:
        first = Slips(start(tried)[which], by[which])
        return _search(predictor, tried[frames[which]], first, stated[frames[which]])

    at, leads = search(fit.light, np.arange(len(frames)))
    # The search's gaps hold only guesses, and what was taken for a spike may be the slip's doing.
    reach = CLEAR * (1.0 if fit.sums is None else 0.5) + SPIKE_SIGMAS**2 / 2 * spikes[frames]
    kept = leads > -reach
    kept &= leads > best_of(frames, leads, len(light))[frames] - BEHIND * (1 + spikes[frames])
    rows = [np.c_[frames, at, by][kept]]
    # A second slip misleads the search, but not the sums.
    is_astray = (fit.sums is not None) & (by % 2 == 1) & (fit.signal.support[frames] < CLEAR)
    rows.append(np.c_[frames, start(fit.light), by][kept & is_astray])
    is_lost = (fit.sums is None) & ((fit.signal.support < CLEAR) | may_repeat)[frames]
    if len(spiked := np.flatnonzero((kept | is_lost) & (spikes[frames] > 0))):
        rows += [
            np.c_[frames[spiked], at, by[spiked]] for at in (search(light, spiked)[0], 0 * spiked)
        ]
    return np.unique(np.concatenate(rows), axis=0)


def averaged(fit: Prediction, light: Array, slips: Slips) -> tuple[Array, Array]:
    """The posterior mean of the light over the places near ``slips``, and the likeliest of them."""
    readings, predictor = light.shape[1], fit.predictor
    count = max(min(PLACES, MOST_VALUES // readings, readings - 2), 1)
    near = (slips.at - count // 2).clip(0, readings - count - 1)[:, None] + np.arange(count)
    tried = Slips(near, slips.by[:, None] + 0 * near)
    moved = fit.imputed(*tried.undo(predictor, light[:, None].repeat(count, axis=1)))
    costs = fit.misfit(moved)
    costs -= np.take_along_axis(extra_odds(fit, light), near, 1) * (tried.by == -1)
    if predictor.is_matched:
        seen, is_guessed = fit.histograms_of(fit.images_of(moved)), tried.lose_all_on(predictor)
        seen = replace(seen, negative=np.where(is_guessed, RINGING, seen.negative))
        # Unequal complements make half a pair's slip a step in the offset, which feigns a skew.
        seen = replace(seen, skew=seen.skew * ((tried.by % 2 == 0) | (fit.sums is None)))
        costs += is_guessed * np.log(readings) - seen.lead_over(seen[:, :1]) / 2
    if predictor.solver.system.sees_mean:
        # Losing one half of the all-on pair or the other decides the sign of the mean.
        is_reversed = predictor.split(moved)[0] @ predictor.is_all_on < 0
        costs += is_reversed * (np.log(readings) + 1)
    # A trigger that is out of step from the start is as common as all other places together.
    chances, _ = posterior(np.log(readings) * (near == 0) - costs)
    return (chances[..., None] * moved).sum(1), near[np.arange(len(near)), chances.argmax(1)]
