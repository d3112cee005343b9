"""A reading that was lost or doubled, which moves all those after it onto the wrong patterns.

``hints`` pick the frames and the kinds of slip that are worth a search for their ``places``. The
best few are mended in full, and one is taken if its ``odds`` then beat the stored frame's.
"""

from dataclasses import dataclass, replace

import numpy as np

from codedlight.core.arrays import Array
from codedlight.singlepixel.calibration.histogram import are_unlike
from codedlight.singlepixel.calibration.prediction import Prediction
from codedlight.singlepixel.calibration.slips.moves import CLEAR, Slips
from codedlight.singlepixel.calibration.slips.odds import Stated
from codedlight.singlepixel.calibration.slips.places import (
    BEHIND,
    PLACES,
    averaged,
    best_of,
    first_guesses,
)
from codedlight.singlepixel.calibration.spikes import SPIKE_SIGMAS, Mended, mend

FINALISTS, MOST_MOVES = 2, 3
"""So many of a frame's guesses are placed exactly, in so many looks if they keep moving."""
HOPELESS = -7.0
"""A guess with such log odds will be neither taken nor a rival, wherever it is placed."""


@dataclass(frozen=True)
class Found:
    """Each frame's best slip if it has one, and the frames then."""

    slips: Slips
    mended: Mended
    rival_odds: Array
    """(batch,) log odds of the best other way to take the readings that gives another image."""


def _without_spikes(light: Array, slips: Slips, mended: Mended, beyond: int = 0) -> Array:
    """The stored light less the spikes of ``mended``, ``beyond`` so many places from a slip."""
    sources, gaps = slips.sources(light.shape[1])
    distances = abs(np.arange(light.shape[1]) - slips.at[:, None])
    frames, places = np.nonzero(mended.spikes & ~gaps & (distances >= beyond))
    light = light.copy()
    light[frames, sources[frames, places]] = mended.light[frames, places]
    return light


def _finalists(frames: Array, leads: Array, has_sums: bool) -> Array:
    """Which guesses are among the best of their ``frames``, which are sorted."""
    order = np.lexsort((-leads, frames))
    first = order[np.arange(len(frames)) - np.searchsorted(frames, frames) < FINALISTS]
    best = best_of(frames, leads, frames[-1] + 1)
    # With sums, a misplaced slip loses far more than it can without.
    least = np.maximum(best[frames[first]] - BEHIND, -np.inf if has_sums else HOPELESS)
    return np.asarray(first[leads[first] > least])


def _rival_odds(frames: Array, leads: Array, images: Array, stated: Array) -> Array:
    """``Found.rival_odds`` from the ``leads`` and ``images`` of slips, and the stated images."""
    count = len(stated)
    frames, leads = np.r_[np.arange(count), frames], np.r_[np.zeros(count), leads]
    images, taken = np.concatenate([stated, images]), np.zeros(count, int)
    order = np.argsort(leads, kind="stable")
    taken[frames[order]] = order
    is_rival = are_unlike(images, images[taken[frames]])
    return np.asarray(best_of(frames, np.where(is_rival, leads, -np.inf), count) - leads[taken])


def find_slips(fit: Prediction, light: Array, stated: Mended) -> Found:
    """The slips in light (batch, readings), of which ``mend`` made ``stated`` and ``fit``."""
    predictor, found = fit.predictor, Slips(*np.zeros((2, len(light)), int))
    rival = Stated.of(fit, light)
    rows = first_guesses(fit, light, stated.spikes.sum(1), rival)
    none = Found(found, stated, np.full(len(light), -np.inf))
    if not len(rows):
        return none
    rival = replace(rival, evidence=stated.evidence)

    def tried(rows: Array) -> tuple[Mended, Prediction, Array]:
        frames, slips = rows[:, 0], Slips(rows[:, 1], rows[:, 2])
        mended, own = mend(predictor, *slips.undo(predictor, light[frames]))
        added = (mended.spikes.sum(1) - stated.spikes.sum(1)[frames]) * SPIKE_SIGMAS**2 / 2
        leads = rival[frames].lead(own, mended.evidence, slips)
        return mended, own, np.array([leads, rival[frames].confirmed(own, slips, leads, added)])

    def placed(
        rows: Array, mended: Mended, own: Prediction, beyond: int = 0
    ) -> tuple[Array, Array]:
        slips = Slips(rows[:, 1], rows[:, 2])
        return averaged(own, _without_spikes(light[rows[:, 0]], slips, mended, beyond), slips)

    mended, own, leads = tried(rows)
    if not len(finalists := _finalists(rows[:, 0], leads.max(0), fit.sums is not None)):
        return none
    if len(finalists) < len(rows):
        rows, mended = rows[finalists], Mended(*(part[finalists] for part in vars(mended).values()))
        own = predictor.fit(mended.light)
    for _ in range(MOST_MOVES):
        # Spikes next to a slip may only show that it is misplaced.
        is_near = abs(np.arange(light.shape[1]) - rows[:, 1, None]) < PLACES // 2
        reaches = (0, PLACES // 2)[: 1 + (mended.spikes & is_near).any()]
        places = np.array([placed(rows, mended, own, beyond)[1] for beyond in reaches])
        is_settled = (abs(places - rows[:, 1]) < PLACES // 2 - 2).all()
        rows = np.unique(
            np.concatenate([np.c_[rows[:, 0], at, rows[:, 2]] for at in places]), axis=0
        )
        mended, own, (_, leads) = tried(rows)
        if is_settled or fit.sums is not None:
            break
    (frames, at, by), mean = rows.T, placed(rows, mended, own)[0]
    best = Mended(*(part.copy() for part in vars(stated).values()))
    for each in (each for each in np.argsort(leads, kind="stable") if leads[each] > 0):
        frame = frames[each]
        found.at[frame], found.by[frame] = at[each], by[each]
        best.light[frame], best.spikes[frame] = mean[each], mended.spikes[each]
        best.is_unsure[frame] = mended.is_unsure[each]
    # An even field's images differ only in their noise.
    has_specimen = (
        np.maximum(best_of(frames, own.signal.support, len(light)), rival.support) > CLEAR / 2
    )
    odds = _rival_odds(frames, leads, own.images, fit.images)
    return Found(found, best, np.where(has_specimen, odds, -np.inf))
