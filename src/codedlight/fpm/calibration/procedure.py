"""One colour's calibration from start to end: coarse search, fine fit, and other causes."""

from typing import NamedTuple

import numpy as np
import torch

from codedlight.core.errors import SetupError
from codedlight.core.remarks import Remarks
from codedlight.fpm.calibration.corrections import describe_corrections
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.calibration.depth import proven_shape, with_shape
from codedlight.fpm.calibration.diagnosis import (
    likely_cause,
    other_orders,
    reinterpretations,
    unexpected_bright_field,
)
from codedlight.fpm.calibration.fine_fit import FineFit, posed, refined
from codedlight.fpm.calibration.pattern_exposures import with_common_exposure, with_own_exposures
from codedlight.fpm.calibration.pose import pose_change, reoriented
from codedlight.fpm.calibration.search import search
from codedlight.fpm.calibration.selection import with_proven_changes
from codedlight.fpm.calibration.sign import conjugate, is_thinner
from codedlight.fpm.calibration.sweep import with_swept_edge
from codedlight.fpm.calibration.trials import GOOD_ENOUGH, UNSURE, Trial, probe, quick_fit
from codedlight.fpm.calibration.values import noise_law, other_values
from codedlight.fpm.calibration.wavefront import with_light
from codedlight.fpm.diagnostics.residuals import contradicts_patterns, is_redundant
from codedlight.fpm.diagnostics.verdict import BAD_PREDICTION
from codedlight.fpm.sections import sliced
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers.prediction import DECISIVE

TOO_FAR_OFF = 0.85
"""A search that leaves this prediction error is not worth a fine fit."""
LIKELY_MISREAD = 0.6
"""If the best geometry leaves this error, it is searched for again with the other values."""
CLEAR_LEAD, FAR_AHEAD = 0.17, 0.3
"""Logarithms of the ratio of two prediction errors. The first is more than fits differ by chance,
and the second more than a fit that has not converged can account for."""
COARSE_WEIGHT, NOISE_WEIGHT = 0.5, 0.5
"""On that scale, what a coarse fit's lead counts for, and noise that plainly shows its kind.
Compression and smoothing falsify the noise, so it cannot outweigh a much better prediction."""
FAR_MOVE = 0.5
"""In apertures. Frames that are out of order can pass for an array that is shifted so far."""
CONVERGED, MOST_REFITS = 2 * GOOD_ENOUGH, 2
"""A fine fit with a larger error starts again from its own result, up to so many times."""

TOO_LITTLE = Remarks(
    ("The frames show too little to calibrate from, so the setup was taken as stated.",)
)


class _Outcome(NamedTuple):
    """One way to read the files, the fine fit under it, and the test of that fit's setup."""

    read: FpmSetup
    fit: FineFit
    trial: Trial


def _coarse(data: CalibrationData, stated: FpmSetup) -> tuple[FpmSetup, Trial, Trial]:
    """The order that predicts best, and its geometry with the stated values and the other kind."""
    read, best = stated, search(data, stated)
    for reordered in other_orders(data, stated) if best.error > GOOD_ENOUGH else ():
        if (rival := search(data, reordered)).overturns(best):
            read, best = reordered, rival
    rival = quick_fit(data, other_values(best.setup))
    seen = np.isfinite([best.error, rival.error]).any()
    if seen and min(best.rank, rival.rank) > LIKELY_MISREAD:  # The values may hide the geometry.
        rival = search(data, other_values(read))
    return read, best, rival


def _outcome(data: CalibrationData, read: FpmSetup, coarse: Trial) -> _Outcome:
    """A fine fit goes on while it improves, and one that runs astray yields to the coarse geometry.

    From a poor start the aperture and the LEDs' width take the blame for the pose, so an unsure
    fit is also tried with both held.
    """

    def fitted(start: FpmSetup, held: bool = False) -> _Outcome:
        fit = refined(data, start, held)
        return _Outcome(read, fit, probe(data, with_light(data, fit)))

    best = fitted(coarse.setup)
    if best.trial.error > UNSURE:
        best = min(best, fitted(coarse.setup, held=True), key=lambda each: each.trial.error)
    for _ in range(MOST_REFITS):
        if not CONVERGED < best.trial.error < TOO_FAR_OFF:
            break
        if (again := fitted(posed(coarse.setup, best.trial.setup))).trial.error > best.trial.error:
            break
        best = again
    astray = best.trial.error > DECISIVE * max(coarse.error, CONVERGED)
    if astray and (rival := probe(data, coarse.setup)).beats(best.trial):
        return best._replace(trial=rival)
    return best


def _best_values(data: CalibrationData, read: FpmSetup, coarse: Trial, other: Trial) -> _Outcome:
    """By the sum of the evidence. Unless the stated kind is far ahead, each gets a fine fit."""
    if coarse.error >= TOO_FAR_OFF:
        return _outcome(data, other_values(read), other)
    lead = coarse.prediction.gain_over(other.prediction)
    stated = _outcome(data, read, coarse)
    noise = noise_law(data, stated.fit)
    if lead + NOISE_WEIGHT * noise.favours(read) > FAR_AHEAD:
        return stated
    rival = _outcome(data, other_values(read), other)
    noise = min(noise, noise_law(data, rival.fit), key=lambda law: law.error)
    lead = COARSE_WEIGHT * lead + stated.trial.prediction.gain_over(rival.trial.prediction)
    return rival if lead + NOISE_WEIGHT * noise.favours(read) < -CLEAR_LEAD else stated


def _otherwise_exposed(data: CalibrationData, plain: _Outcome | None) -> _Outcome | None:
    """A multiplexed capture with another exposure of its dark field, if that beats ``plain``.

    Misplaced LEDs and misread values make the dark field too bright or too dim as well. So the
    exposure is not changed before they have had their chance.
    """
    stated = data.setup
    if (start := with_common_exposure(data, stated)) is stated:
        return None
    if (coarse := search(data, with_own_exposures(data, start))).error > TOO_FAR_OFF:
        return None
    rival = _outcome(data, stated, coarse)
    if plain is None:
        return rival
    gain = rival.trial.prediction.with_levels.gain_over(plain.trial.prediction.with_levels)
    return rival if gain > (CLEAR_LEAD if plain.read is stated else 0) else None


@torch.inference_mode()
def calibrate_colour(data: CalibrationData) -> tuple[FpmSetup, Remarks]:
    """The corrected setup of one colour, and what was corrected."""
    if data.blank:
        return data.setup, Remarks()
    try:
        setup, remarks = _first_colour(data)
    except SetupError:  # The fit ran off to an instrument that cannot exist.
        return data.setup, likely_cause(data, data.setup)
    if remarks.doubts or setup.patterns:
        return setup, remarks
    return setup, remarks + unexpected_bright_field(data, setup)


def _first_colour(data: CalibrationData) -> tuple[FpmSetup, Remarks]:
    stated = data.setup
    if not is_redundant(stated):
        return stated, TOO_LITTLE
    if shape := proven_shape(data, stated):
        data = with_shape(data, shape)
    read, *trials = _coarse(data, data.setup)
    # Depths cannot be told under an array that is stated the wrong way round.
    moved = reoriented(pose_change(stated, trials[0].setup)) or read is not data.setup
    if moved and not shape and (shape := proven_shape(data, trials[0].setup)):
        data = with_shape(data, shape)
        start = sliced(trials[0].setup, shape.depths_um)
        read = data.setup if read is stated else sliced(read, shape.depths_um)
        trials = [best := search(data, start), quick_fit(data, other_values(best.setup))]
    setup, remarks = _from_coarse(data, read, *trials)
    return (stated if setup is data.setup else setup), remarks


def _from_coarse(data: CalibrationData, read: FpmSetup, *trials: Trial) -> tuple[FpmSetup, Remarks]:
    stated = data.setup
    if trials[0].prediction.bare:
        return stated, TOO_LITTLE
    hopeful = any(trial.error < TOO_FAR_OFF for trial in trials)
    outcome = _best_values(data, read, *trials) if hopeful else None
    if data.multiplexed:
        outcome = _otherwise_exposed(data, outcome) or outcome
    if outcome is None:
        unseen = all(np.isnan(trial.error) for trial in trials)
        return stated, TOO_LITTLE if unseen else likely_cause(data, stated)
    read, fit, trial = outcome
    best = with_proven_changes(data, read, trial)
    # To overrule the user on the files, or on where the array is, a fit must do better than pass.
    moved = abs(pose_change(read, best.setup).shift) > FAR_MOVE * read.optics.numerical_aperture
    limit = UNSURE if moved or read is not stated else BAD_PREDICTION
    if best.error > limit or contradicts_patterns(data.tile(best.setup, data.main)):
        return stated, likely_cause(data, stated)
    fitted = with_own_exposures(data, best.setup) if data.multiplexed else best.setup
    # Prediction ignores the direct light, which the edge shows. So it is no rival, only a check.
    if (swept := with_swept_edge(data, fitted)) and probe(data, swept).rank < BAD_PREDICTION:
        fitted = swept
    if reoriented(pose_change(read, fitted)) and is_thinner(fit):
        fitted = conjugate(fitted)
    return fitted, reinterpretations(stated, read) + describe_corrections(read, fitted)
