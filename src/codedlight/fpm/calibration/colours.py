"""The further colours of an array whose first colour is calibrated, and all of them as one."""

from dataclasses import replace

import numpy as np
import torch

from codedlight.core.errors import SetupError
from codedlight.core.remarks import Remarks
from codedlight.fpm.calibration.corrections import describe_corrections
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.calibration.depth import with_shape
from codedlight.fpm.calibration.diagnosis import likely_cause
from codedlight.fpm.calibration.fine_fit import refined
from codedlight.fpm.calibration.pose import pose_change, reoriented
from codedlight.fpm.calibration.search import search
from codedlight.fpm.calibration.selection import with_proven_changes
from codedlight.fpm.calibration.trials import GOOD_ENOUGH, probe, quick_fit
from codedlight.fpm.physics.leds import illumination_na, led_brightness
from codedlight.fpm.sections import Shape
from codedlight.fpm.setup import FpmSetup


@torch.inference_mode()
def calibrate_further_colour(data: CalibrationData, first: FpmSetup) -> tuple[FpmSetup, Remarks]:
    """Another colour of the same array. Its dies lie a little way from the first colour's."""
    data = with_shape(data, Shape(uneven=data.asked.uneven))
    stated = data.setup.replace(optics=data.setup.optics.replace(depths_um=first.optics.depths_um))
    if first.optics.depths_um:
        stated = stated.replace(optics=stated.optics.replace(defocus_um=first.optics.defocus_um))
    start = stated.replace(
        leds=first.leds.replace(brightness=stated.leds.brightness, corrections_na=()),
        optics=stated.optics.with_aperture(first.optics.numerical_aperture),
        frames=first.frames,
    )
    try:
        return (start, Remarks()) if data.blank else _further_colour(data, start)
    except SetupError:
        return start, likely_cause(data, start)


def _mistaken_colour(data: CalibrationData, start: FpmSetup) -> Remarks:
    """A doubt if the frames are far better explained by another of the capture's wavelengths."""
    own, optics = quick_fit(data, start), start.optics
    others = set(data.whole.optics.wavelength_nm) - set(optics.wavelength_nm)
    if not (others and own.error > GOOD_ENOUGH):
        return Remarks()
    rivals = (start.replace(optics=optics.replace(wavelength_nm=nm)) for nm in sorted(others))
    best = min((quick_fit(data, rival) for rival in rivals), key=lambda trial: trial.rank)
    doubt = (
        f"These frames fit light of {best.setup.optics.wavelength_nm[0]:g} nm far better. Check "
        "the order of the colours' files against [optics] wavelength_nm."
    )
    return Remarks(doubts=(doubt,) * best.overturns(own))


def _further_colour(data: CalibrationData, start: FpmSetup) -> tuple[FpmSetup, Remarks]:
    if (mistaken := _mistaken_colour(data, start)).doubts:
        return start, mistaken
    trial = search(data, start)
    if np.isnan(trial.error) or reoriented(pose_change(start, trial.setup)):
        trial = quick_fit(data, start)
    if np.isnan(trial.error):
        return start, Remarks()
    found = trial.setup.replace(
        optics=trial.setup.optics.with_aperture(start.optics.numerical_aperture)
    )
    fit = refined(data, found, held=True)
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
