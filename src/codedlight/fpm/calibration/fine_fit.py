"""The fine fit: pose, aperture, pupil, brightness and single LEDs, from all frames."""

from dataclasses import dataclass, replace

import numpy as np

from codedlight.fpm.calibration.brightness import find_exposures, fitted_gains, with_brightness
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.calibration.pose import fitted_pose, pose_change
from codedlight.fpm.calibration.trials import MIDDLE, MULTIPLEXED_POSING, SPECIMEN_FIRST
from codedlight.fpm.calibration.width import with_first_width, with_width
from codedlight.fpm.physics.estimate import Estimate
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.solvers import multiplexed, sequential
from codedlight.fpm.solvers.instrument import Free
from codedlight.fpm.solvers.prediction import Prediction, predict_hidden, with_patches_hidden
from codedlight.fpm.solvers.refinement import Stage
from codedlight.fpm.solvers.rendering import illumination_phase
from codedlight.fpm.solvers.sequential import INNER, WITH_EDGE
from codedlight.fpm.solvers.tile import Tile

POSING_FRAMES = 40
"""With fewer, a specimen can be found for many a wrong pose, so dark-field frames join early."""
UNSETTLED = 0.012
"""A fine fit that moved the array's distance by more than this share is run once more."""
LEAST_MOVE_PX = 0.15
"""Smaller moves of single LEDs are the fit's own error."""

_POSE = Free.LOW_ORDER_PUPIL | Free.POSE
_ALL = Free.PUPIL | Free.POSE | Free.FRAME_GAINS | Free.BACKGROUNDS


@dataclass(frozen=True)
class FineFit:
    """A corrected setup, with the fit on the main window that it came from."""

    setup: FpmSetup
    tile: Tile
    estimate: Estimate


def _fit_sequential(tile: Tile, also: Free) -> tuple[Estimate, Estimate]:
    """The fit with a rigid array, and one in which each LED may move."""
    free = Free.FRAME_GAINS | also
    inner = replace(WITH_EDGE, evaluations=18, free=_POSE | Free.FRAME_GAINS, stray=0.1)
    angles = np.sort(tile.grid.modes.mean_na(tile.initial.na)) / tile.initial.aperture
    reach = float(np.clip(angles[:POSING_FRAMES][-1], INNER, MIDDLE))
    posing = replace(inner, free=_POSE | free, na_limit=reach, most_rounds=2, settled_rad=0.1)
    whole = replace(posing, free=_ALL | free, na_limit=np.inf, most_rounds=1)
    plan = [inner, Stage(5, na_limit=reach, reweight=True), posing, Stage(5, reweight=True), whole]
    rigid = sequential.solve(tile, [*SPECIMEN_FIRST, *plan])
    loose = replace(whole, evaluations=12, free=_ALL | Free.LED_POSITIONS, na_limit=2.5)
    return rigid, sequential.solve(tile, [loose], rigid)


def _fit_multiplexed(tile: Tile, start: Estimate, also: Free) -> tuple[Estimate, Estimate]:
    """The same, with each LED's brightness in place of its position.

    The outer frames stay out. They are met by the prior, which would draw the LEDs inwards.
    """
    posing = replace(MULTIPLEXED_POSING, free=MULTIPLEXED_POSING.free | also, most_rounds=4)
    whole = replace(posing, free=posing.free | Free.PUPIL, most_rounds=1)
    rigid = multiplexed.solve(tile, [*multiplexed.OPENING, posing, whole], start)
    loose = replace(MULTIPLEXED_POSING, evaluations=14, free=posing.free | Free.LED_GAINS)
    return rigid, multiplexed.solve(tile, [loose], rigid)


def fine_fit(data: CalibrationData, setup: FpmSetup, also: Free) -> FineFit:
    """Fit the main window. ``also`` may free the aperture and the LEDs' width.

    It does not see the patches of the first fold, by which its corrections will be judged.
    """
    setup = with_first_width(setup) if Free.WIDTH in also else setup
    tile = with_patches_hidden(whole := data.tile(setup, data.main))
    if data.multiplexed:
        start = multiplexed.fit_bright_field(tile, whole if whole.one_set else None)
        rigid, freer = _fit_multiplexed(tile, start, also)
    else:
        rigid, freer = _fit_sequential(tile, also)
    estimate = replace(rigid, na=freer.na, led_gains=freer.led_gains)

    # A tilt left in the phase is a shift of the array.
    slopes = illumination_phase(tile.grid, freer).slopes
    tilt_na = slopes * tile.grid.wavelength_um / (2 * np.pi)
    point = data.point_mm(data.main)
    leds = fitted_pose(setup.leds, (rigid.na - tilt_na)[:, ::-1], point)
    moves = (estimate.na - rigid.na)[:, ::-1]
    moves *= (np.hypot(*(moves * tile.grid.px_per_na).T) > LEAST_MOVE_PX)[:, None]
    if moves.any() and not data.multiplexed:
        known = np.array(leds.corrections_na[0]) if leds.corrections_na else 0
        leds = leds.replace(corrections_na=[(known + moves).round(5).tolist()])
    optics = setup.optics.with_aperture(estimate.aperture).replace(
        defocus_um=round(estimate.pupil_terms[0], 2),
        aberrations_rad=[(estimate.pupil_terms[1:].round(3) + 0.0).tolist()],
    )
    setup = setup.replace(leds=leds, optics=optics)
    # The multiplexed solver finds each frame's exposure for itself.
    gains = np.zeros(setup.frame_count) if data.multiplexed else fitted_gains(tile, estimate)
    return FineFit(with_brightness(setup, tile, gains, estimate.led_gains), tile, estimate)


def _prediction(data: CalibrationData, fit: FineFit) -> Prediction:
    return predict_hidden(data.tile(fit.tile.grid.setup, data.main), fit.estimate)


def posed(coarse: FpmSetup, fitted: FpmSetup) -> FpmSetup:
    """The start of another fine fit, without what the last one made of single LEDs."""
    kept = ("brightness", "corrections_na", "wavefront_curvature")
    leds = fitted.leds.replace(**{key: getattr(coarse.leds, key) for key in kept})
    return fitted.replace(leds=leds)


def refined(data: CalibrationData, coarse: FpmSetup, held: bool = False) -> FineFit:
    """The aperture and the LEDs' width are fitted too, unless they are ``held``."""
    also = Free.NOTHING if held or data.multiplexed else Free.APERTURE
    also |= Free.WIDTH if not held and data.setup.leds.size_mm is None else Free.NOTHING
    start = find_exposures(data, coarse)
    fit = fine_fit(data, start, also)
    if data.multiplexed and Free.WIDTH in also and fit.setup.leds.size_mm:
        # Few frames can be fitted with any width, so that the one they start from tends to stay.
        point = fine_fit(data, with_width(start, 0), Free.NOTHING)
        if _prediction(data, point).gain_over(_prediction(data, fit)) > 0:
            fit, also = point, Free.NOTHING
    if abs(pose_change(coarse, fit.setup).scale - 1) > UNSETTLED:
        fit = fine_fit(data, find_exposures(data, posed(coarse, fit.setup)), also)
    return fit
