"""What goes wrong within a frame, found from its own readings: spikes, slips, drift and noise."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.singlepixel.calibration.components import on_host
from codedlight.singlepixel.calibration.drift import posterior
from codedlight.singlepixel.calibration.prediction import Prediction, Predictor
from codedlight.singlepixel.calibration.slips import CLEAR, Slips, find_slips, hints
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
"""In one frame."""
FLOOR_SHARE = 0.8
"""If no more of the components stand above the noise, the rest measure it."""
EXCESS_LOG_ODDS = -1.0
"""Of any one level of noise above the stated one."""
SUPPORTED = 3.0
"""Log odds of a specimen over the null, above which a floor under its signal is taken for noise."""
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
    slip_odds: Array
    """(batch,) log odds of one more slip. Above 0, the frame could not be put right."""

    @property
    def evidence(self) -> Array:
        """(batch,), less what the faults' rarity and any negative light cost."""
        rarity = self.spikes * SPIKE_SIGMAS**2 / 2 + CLEAR * abs(self.slips.by)
        return np.asarray(self.fit.robust_evidence - rarity - self.fit.negative_cost)


def repair(predictor: Predictor, readings: Tensor) -> Repaired:
    """Stored readings (batch, readings). Only frames that look amiss cost more than one fit."""
    table = predictor.table
    light, clipped = on_host(received(readings, table)), on_host(clipping(readings, table))
    fit, spikes = predictor.fit(light), np.zeros(len(light), int)
    slips, odds = Slips(spikes.copy(), spikes.copy()), np.full(len(light), -np.inf)
    if not FEWEST_PATTERNS <= predictor.solver.system.count <= MOST_PATTERNS:
        return Repaired(fit, clipped, spikes, slips, odds)
    # A spike hardly moves the noise that sums show, so it stands out at once.
    least = SUSPECT_SIGMAS if fit.sums is None else (SUSPECT_SIGMAS + 2 * SPIKE_SIGMAS) / 3
    suspects = np.flatnonzero((spike_sigmas(fit) > least).any(1) | hints(fit).any(1))
    if not len(suspects):
        return Repaired(fit, clipped, spikes, slips, odds)
    light = light.copy()
    for frames in np.array_split(
        suspects, min(len(suspects), -(-light[suspects].size // MOST_VALUES))
    ):
        given = light[frames]
        for earlier in range(MOST_SLIPS):
            mended, own = mend(predictor, given, np.zeros(given.shape, bool))
            found, best, odds[frames] = find_slips(own, given, mended)
            sources, gaps = found.sources(given.shape[1])
            given = np.take_along_axis(given, sources, 1)
            flags = np.take_along_axis(clipped[frames], sources, 1) * ~gaps
            # A reading that clipped on its way to a larger prediction is a limit, and no spike.
            is_spike = best.spikes & ~(flags * (best.light - given) > 0)
            _fill_means(predictor, best.light, gaps)
            light[frames] = np.where(best.spikes & ~is_spike, given, best.light)
            clipped[frames] = flags * ~is_spike
            spikes[frames] = is_spike.sum(1)
            # Two slips mislead each other's search, and a misplaced one leaves a run of spikes.
            odds[frames[(spikes[frames] > 2) & (earlier > 1)]] = CLEAR
            is_first = slips.by[frames] == 0
            slips.at[frames[is_first]], slips.by[frames[is_first]] = (
                found.at[is_first],
                found.by[is_first],
            )
            again = found.by != 0
            if not again.any():
                break
            given, frames = np.where(best.spikes, given, best.light)[again], frames[again]
    return Repaired(predictor.fit(light), clipped, spikes, slips, odds)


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
        for noise in _noise(fit)
    )
    measured = replace(measured, variances=known, likely_variances=likely)
    change = fit.gains - 1
    drift = np.take_along_axis(change, abs(change).argmax(1)[:, None], 1)[:, 0]
    found = repaired.spikes, repaired.slips.at, repaired.slips.by, drift.astype(np.float32)
    return measured, Repairs(*(torch.from_numpy(part).to(like.device) for part in found))


def _noise(fit: Prediction) -> tuple[Array | None, Array | None]:
    """A measurement's variance (batch,): as the setup or the sums tell it, and as is likely."""
    stated, scale = fit.stated_noise, (fit.gains**-2.0).mean(1)
    if fit.sums is None:
        if stated is None:
            return None, fit.signal.noise * _tells_noise(fit)
        return stated * scale, _with_excess(fit, stated * scale)
    observed = fit.sums.noise * scale
    # Through real optics the sums vary with the specimen too, so they only bound the noise.
    has_optics = fit.sums.has_optics | (not fit.predictor.sums_tell_noise)
    observed = np.where(has_optics, np.minimum(observed, fit.signal.noise), observed)
    if stated is None:
        return observed, None
    error = np.sqrt(2 / fit.gains.shape[1])
    return np.where(observed > stated * scale * (1 + 2 * error), observed, stated * scale), None


def _with_excess(fit: Prediction, stated: Array) -> Array:
    """The ``stated`` variance (batch,), raised as far as the finest patterns are likely to show.

    Readings that follow no specimen would pass for noise, so they show none.
    """
    free, held = (
        fit.predictor.signal.steady_fit(fit.values, limits)
        for limits in (fit.noise_range, np.c_[stated, stated])
    )
    chances, _ = posterior(np.c_[free.evidence + EXCESS_LOG_ODDS, held.evidence])
    chance = chances[:, 0] * (free.support > SUPPORTED)
    return np.asarray(stated + chance * (free.noise - stated).clip(min=0))


def _tells_noise(fit: Prediction) -> Array:
    """Whether (batch,) a specimen's signal clearly falls to a floor, which is then the noise."""
    signal = fit.predictor.signal
    has_floor = signal.resolved(fit.signal) < FLOOR_SHARE * signal.freedom
    return np.asarray(has_floor & (fit.signal.support > SUPPORTED))
