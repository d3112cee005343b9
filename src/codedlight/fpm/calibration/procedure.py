"""Calibration from start to end: coarse search, fine fit, other causes, and further colours."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from codedlight.core.errors import SetupError
from codedlight.core.remarks import Remarks
from codedlight.fpm.calibration.brightness import find_exposures
from codedlight.fpm.calibration.corrections import describe_corrections
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.calibration.diagnosis import (
    likely_cause,
    other_orders,
    other_values,
    reinterpretations,
    unexpected_bright_field,
)
from codedlight.fpm.calibration.fine_fit import FineFit, fine_fit
from codedlight.fpm.calibration.pose import pose_change, reoriented
from codedlight.fpm.calibration.search import search
from codedlight.fpm.calibration.selection import with_proven_changes
from codedlight.fpm.calibration.sign import conjugate, is_thinner
from codedlight.fpm.calibration.trials import DECISIVE, GOOD_ENOUGH, Trial, probe, quick_fit
from codedlight.fpm.calibration.wavefront import with_light
from codedlight.fpm.diagnostics.residuals import contradicts_patterns, is_redundant
from codedlight.fpm.diagnostics.verdict import BAD_PREDICTION
from codedlight.fpm.physics.leds import illumination_na, led_brightness
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers.instrument import Free

TOO_FAR_OFF = 0.85
"""A search that leaves this prediction error is not worth a fine fit."""
LIKELY_MISREAD = 0.6
"""If the best geometry leaves this error, it is searched for again with the other values."""
UNSETTLED = 0.012
"""A fine fit that moved the array's distance by more than this share is run once more."""


class _Reading(NamedTuple):
    """One way to read the files, and the best geometry so far under it."""

    read: FpmSetup
    trial: Trial
    fit: FineFit | None = None


def _coarse(data: CalibrationData, stated: FpmSetup) -> list[_Reading]:
    """The order of the frames that predicts best, under each kind of values that may be right."""
    read, best = stated, search(data, stated)
    for reordered in other_orders(data, stated) if best.error > GOOD_ENOUGH else ():
        if (rival := search(data, reordered)).overturns(best):
            read, best = reordered, rival
    rival = quick_fit(data, other_values(best.setup))
    if np.isnan(best.error) and np.isnan(rival.error):
        return []
    if min(best.rank, rival.rank) > LIKELY_MISREAD:  # The geometry may be lost for that reason.
        rival = search(data, other_values(read))
    ruled_out = best.prediction.gain_over(rival.prediction) > np.log(DECISIVE) / 2
    return [_Reading(read, best)] + [_Reading(other_values(read), rival)] * (not ruled_out)


def _finely(data: CalibrationData, reading: _Reading) -> _Reading:
    fit = _refined(data, reading.trial.setup)
    return _Reading(reading.read, probe(data, with_light(data, fit)), fit)


def _best_reading(data: CalibrationData, readings: list[_Reading]) -> _Reading:
    """The values differ only in how contrast grows, which may take a converged fit to show."""
    best, *rivals = (_finely(data, reading) for reading in readings)
    for rival in rivals:
        clearly = rival.trial.prediction.gain_over(best.trial.prediction) > np.log(DECISIVE) / 2
        best = rival if clearly and rival.trial.beats(best.trial) else best
    return best


def _refined(data: CalibrationData, coarse: FpmSetup, first: bool = True) -> FineFit:
    """The aperture and the LEDs' width are fitted in the ``first`` colour alone."""
    also = Free.APERTURE if first and not data.multiplexed else Free.NOTHING
    also |= Free.WIDTH if first and data.setup.leds.size_mm is None else Free.NOTHING
    fit = fine_fit(data, find_exposures(data, coarse), also)
    if abs(pose_change(coarse, fit.setup).scale - 1) > UNSETTLED:
        kept = {key: getattr(coarse.leds, key) for key in ("brightness", "corrections_na")}
        posed = fit.setup.replace(leds=fit.setup.leds.replace(**kept))
        fit = fine_fit(data, find_exposures(data, posed), also)
    return fit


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
    too_little = "The frames show too little to calibrate from, so the setup was taken as stated."
    readings = _coarse(data, stated) if is_redundant(stated) else []
    if all(np.isnan(reading.trial.error) for reading in readings):
        return stated, Remarks((too_little,))
    if not (readings := [reading for reading in readings if reading.trial.error < TOO_FAR_OFF]):
        return stated, likely_cause(data, stated)
    read, trial, fit = _best_reading(data, readings)
    best = with_proven_changes(data, read, trial)
    if best.error > BAD_PREDICTION or contradicts_patterns(data.tile(best.setup, data.main)):
        return stated, likely_cause(data, stated)
    fitted = best.setup
    if fit and reoriented(pose_change(read, fitted)) and is_thinner(fit):
        fitted = conjugate(fitted)
    return fitted, reinterpretations(stated, read) + describe_corrections(read, fitted)


@torch.inference_mode()
def calibrate_further_colour(data: CalibrationData, first: FpmSetup) -> tuple[FpmSetup, Remarks]:
    """Another colour of the same array. Its dies lie a little way from the first colour's."""
    stated = data.setup
    start = stated.replace(
        leds=first.leds.replace(brightness=stated.leds.brightness, corrections_na=()),
        optics=stated.optics.with_aperture(first.optics.numerical_aperture),
        frames=first.frames,
    )
    try:
        return (start, Remarks()) if data.blank else _further_colour(data, start)
    except SetupError:
        return start, likely_cause(data, start)


def _further_colour(data: CalibrationData, start: FpmSetup) -> tuple[FpmSetup, Remarks]:
    trial = search(data, start)
    if np.isnan(trial.error) or reoriented(pose_change(start, trial.setup)):
        trial = quick_fit(data, start)
    if np.isnan(trial.error):
        return start, Remarks()
    found = trial.setup.replace(
        optics=trial.setup.optics.with_aperture(start.optics.numerical_aperture)
    )
    fit = _refined(data, found, first=False)
    fitted = with_proven_changes(data, start, probe(data, fit.setup)).setup
    return fitted, replace(describe_corrections(start, fitted), doubts=())


def joined(whole: FpmSetup, colours: list[FpmSetup], first: FpmSetup) -> FpmSetup:
    """One setup with the first colour's array, and each colour's own focus, pupil and LEDs."""
    array = first.leds.replace(corrections_na=(), brightness=())
    moves = np.round([illumination_na(own.leds) - illumination_na(array) for own in colours], 5)
    brightness = [led_brightness(own.leds).tolist() for own in colours]
    return whole.replace(
        leds=array.replace(
            corrections_na=(moves + 0.0).tolist() if moves.any() else (),
            brightness=brightness if any(own.leds.brightness for own in colours) else (),
        ),
        optics=whole.optics.with_aperture(first.optics.numerical_aperture).replace(
            defocus_um=[own.optics.defocus_um[0] for own in colours],
            aberrations_rad=[(own.optics.aberrations_rad or [()])[0] for own in colours],
        ),
        frames=first.frames.replace(bayer=whole.frames.bayer),
    )
