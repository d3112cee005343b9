"""What goes wrong within a frame, found from its own readings: spikes, slips, drift and noise."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.singlepixel.calibration.components import on_host
from codedlight.singlepixel.calibration.noise import variances
from codedlight.singlepixel.calibration.prediction import Prediction, Predictor
from codedlight.singlepixel.calibration.slips import find_slips
from codedlight.singlepixel.calibration.slips.hints import hints
from codedlight.singlepixel.calibration.slips.moves import CLEAR, Slips
from codedlight.singlepixel.calibration.spikes import (
    SPIKE_SIGMAS,
    SUSPECT_SIGMAS,
    mend,
    spike_sigmas,
)
from codedlight.singlepixel.per_frame import PerFrame
from codedlight.singlepixel.physics.detector import Measurements, clipping, measurements, received

FEWEST_PATTERNS, MOST_PATTERNS = 32, 2**20
"""Fewer say too little of each other to be repaired, and more would take too much memory."""
MOST_SLIPS = 3
"""A frame with so many is doubted, and no more are sought."""
MOST_VALUES = 2**17
"""Suspect frames are examined so many readings at a time, as each is tried in many ways."""


@dataclass(frozen=True)
class Repairs(PerFrame):
    """What was done to each frame, (batch,)."""

    spikes: Tensor
    slip_at: Tensor
    slip_by: Tensor
    """Of its first slip, as in ``Slips``."""
    drift: Tensor
    """The source's largest change from the frame's start, as a signed share."""


@dataclass(frozen=True)
class Repaired:
    """Frames in their right places and without spikes. Drift is left in, and ``fit`` has it."""

    fit: Prediction
    clipped: Array
    spikes: Array
    """(batch,) counts."""
    slips: Slips
    rival_odds: Array
    """(batch,) log odds of another image, from other repairs. Above 0, more of them remain."""
    lost_all_on: Array
    """(batch,) true where nothing that was measured is left to tell the image's sign."""

    @cached_property
    def _evidence(self) -> Array:
        rarity = self.spikes * SPIKE_SIGMAS**2 / 2 + CLEAR * abs(self.slips.by)
        return np.asarray(self.fit.robust_evidence - rarity)

    def lead_over(self, other: "Repaired") -> Array:
        """The log odds (batch,) against another way to take the same readings."""
        histograms = self.fit.histograms.lead_over(other.fit.histograms)
        return np.asarray(self._evidence - other._evidence + histograms)


def repair(predictor: Predictor, readings: Tensor) -> Repaired:
    """Stored readings (batch, readings). Only frames that look amiss cost more than one fit."""
    table = predictor.table
    light, clipped = on_host(received(readings, table)), on_host(clipping(readings, table))
    fit, spikes = predictor.fit(light), np.zeros(len(light), int)
    slips, odds = Slips(spikes.copy(), spikes.copy()), np.full(len(light), -np.inf)
    found = Repaired(fit, clipped, spikes, slips, odds, spikes > 0)
    if not FEWEST_PATTERNS <= predictor.solver.system.count <= MOST_PATTERNS:
        return found
    # A spike hardly moves the noise that sums show, so it stands out at once.
    least = SUSPECT_SIGMAS if fit.sums is None else (SUSPECT_SIGMAS + 2 * SPIKE_SIGMAS) / 3
    suspects = np.flatnonzero((spike_sigmas(fit) > least).any(1) | hints(fit).any(1))
    if not len(suspects):
        return found
    light, pieces = light.copy(), min(len(suspects), -(-light[suspects].size // MOST_VALUES))
    for frames in np.array_split(suspects, pieces):
        _put_right(found, light, frames)
    if np.array_equal(light, fit.light):
        return found
    return replace(found, fit=predictor.fit(light))


def _put_right(found: Repaired, light: Array, frames: Array) -> None:
    """Mend these ``frames`` of ``light`` in place, a slip at a time, and fill in ``found``.

    Turns 0 and 1 find a first and a second slip, 2 places the first again, and 3 finds a third.
    """
    predictor, slips, readings = found.fit.predictor, found.slips, light.shape[1]
    given, flags = stored = light[frames], found.clipped[frames]
    for turn in range(MOST_SLIPS + 1):
        mended, own = mend(predictor, given, np.zeros(given.shape, bool))
        step = find_slips(own, given, mended)
        best, slip = step.mended, step.slips
        sources, gaps = slip.sources(readings)
        given, flags = (np.take_along_axis(part, sources, 1) for part in (given, flags))
        flags = flags * ~gaps
        # A reading that clipped on its way to a larger prediction is a limit, and no spike.
        is_spike = best.spikes & ~(flags * (best.light - given) > 0)
        _fill_means(predictor, best.light, gaps)
        light[frames] = np.where(best.spikes & ~is_spike, given, best.light)
        found.clipped[frames], found.spikes[frames] = flags * ~is_spike, is_spike.sum(1)
        found.lost_all_on[frames] |= slip.lose_all_on(predictor) | slip.hide_the_sign(predictor)
        again = slip.by != 0
        of_spikes = np.where(best.is_unsure & ~again, 0, -np.inf)
        found.rival_odds[frames] = np.max([found.rival_odds[frames], step.rival_odds, of_spikes], 0)
        # Two slips mislead each other's search, and a misplaced one leaves a run of spikes.
        found.rival_odds[frames[(is_spike.sum(1) > 2) & (turn > 2)]] = CLEAR
        if turn in (0, 2):
            slips.at[frames[again]], slips.by[frames[again]] = slip.at[again], slip.by[again]
        if not again.any():
            return
        given, frames = np.where(best.spikes, given, best.light)[again], frames[again]
        flags, stored = flags[again], (stored[0][again], stored[1][again])
        if turn == 1:
            # The second slip misled the search for the first, which is now sought again alone.
            found.rival_odds[frames] = -np.inf
            first = Slips(slips.at[frames], slips.by[frames])
            given, flags = _undo_second(
                *stored, first, Slips(slip.at[again], slip.by[again]), given
            )
    found.rival_odds[frames] = CLEAR


def _undo_second(
    stored: Array, flags: Array, first: Slips, second: Slips, mended: Array
) -> tuple[Array, Array]:
    """Stored light and its clipping with only the ``first`` slip left. ``mended`` has neither."""
    places = np.arange(stored.shape[1])
    at = (second.at - first.by * (second.at > first.at)).clip(0, places[-1])
    sources, gaps = Slips(at, second.by).sources(len(places))
    # In the gaps stand the predictions, from where they lie once the first is undone too.
    moved = (places + first.by[:, None] * (places >= first.at[:, None])).clip(0, places[-1])
    light, flags = (np.take_along_axis(part, sources, 1) for part in (stored, flags))
    return np.where(gaps, np.take_along_axis(mended, moved, 1), light), flags * ~gaps


def _fill_means(predictor: Predictor, light: Array, gaps: Array) -> None:
    """Where the all-on difference was lost, set it so that the darkest pixels are black."""
    if predictor.table.mode != "differences":
        return
    lost = gaps & predictor.is_all_on
    if lost.any():
        frames, places = np.nonzero(lost)
        images = predictor.fit(light[frames]).images
        flat = on_host(predictor.solver.system.flat_response) / predictor.signal.components.scale
        light[frames, places] -= np.percentile(images, 1, axis=(1, 2)) * flat[places]


def corrected(repaired: Repaired, like: Tensor) -> tuple[Measurements, Repairs]:
    """What the solvers take, on the device of ``like``: free of drift, and with its real noise."""
    fit, table = repaired.fit, repaired.fit.predictor.table
    light = like.new_tensor(fit.light / fit.gains.repeat(table.per_pattern, axis=1))
    measured = measurements(light, like.new_tensor(repaired.clipped), table)
    known, likely = (
        None if noise is None else like.new_tensor(noise)[:, None].expand_as(measured.values)
        for noise in variances(fit)
    )
    measured = replace(measured, variances=known, likely_variances=likely)
    change = fit.gains - 1
    drift = np.take_along_axis(change, abs(change).argmax(1)[:, None], 1)[:, 0]
    found = repaired.spikes, repaired.slips.at, repaired.slips.by, drift.astype(np.float32)
    return measured, Repairs(*(torch.from_numpy(part).to(like.device) for part in found))
