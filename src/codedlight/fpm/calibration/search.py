"""The coarse search: which way round the array is, roughly where, and how far from focus."""

from collections.abc import Iterable, Iterator

import numpy as np

from codedlight.fpm.calibration import circles
from codedlight.fpm.calibration.bright_field import directions_by_brightness
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.calibration.pose import (
    PoseChange,
    fitted_pose,
    pose_change,
    reoriented,
    with_change,
)
from codedlight.fpm.calibration.trials import GOOD_ENOUGH, Trial, quick_fit
from codedlight.fpm.setup import FpmSetup

CLEAR_STRENGTH = 2.5
"""Circles this many standard deviations sharp are real."""
RIVAL_STRENGTH = 0.7
"""Poses within this share of the best one's strength are tried too."""
RESTART_PX = 1.2
"""Circles that move the LEDs by less than this add nothing to the stated pose."""
RESTART_APERTURE = 0.03
"""Circles tell the aperture no better than this."""


def _from_circles(data: CalibrationData, setup: FpmSetup) -> tuple[list[FpmSetup], bool]:
    """Setups that the bright-field spectra suggest, and whether they leave no doubt."""
    tile = data.tile(setup, data.main)
    poses = circles.poses(tile)
    if not poses or poses[0].strength < CLEAR_STRENGTH:
        return [], False
    found = []
    for pose in (pose for pose in poses if pose.strength > RIVAL_STRENGTH * poses[0].strength):
        inner = np.hypot(*pose.na.T) < pose.aperture
        moved_px = (abs(pose.na - tile.initial.na)[inner] * tile.grid.px_per_na).max(initial=0)
        resized = abs(pose.aperture / tile.initial.aperture - 1) > RESTART_APERTURE
        if moved_px > RESTART_PX or resized:
            leds = fitted_pose(setup.leds, pose.na[:, ::-1], data.point_mm(data.main))
            optics = setup.optics.with_aperture(pose.aperture)
            found.append(setup.replace(leds=leds, optics=optics if resized else setup.optics))
    return found, True


def _other_ways_round(setup: FpmSetup) -> Iterator[FpmSetup]:
    """Half a turn gives the conjugate specimen, so four of the eight orientations are distinct."""
    for mirrored, rotation_deg in ((True, 0), (True, 90), (False, 90)):
        yield setup.replace(leds=with_change(setup.leds, PoseChange(mirrored, rotation_deg, 1, 0)))


def search(data: CalibrationData, setup: FpmSetup) -> Trial:
    """The coarse geometry that predicts best. The stated one stands unless it is clearly beaten."""
    best = quick_fit(data, setup)
    if not best.error > GOOD_ENOUGH:
        return best

    def challenge(rivals: Iterable[FpmSetup]) -> Trial:
        winner = best
        for trial in (quick_fit(data, rival) for rival in rivals):
            turned = reoriented(pose_change(winner.setup, trial.setup))
            if trial.overturns(winner) if turned else trial.beats(winner):
                winner = trial
            if winner.rank < GOOD_ENOUGH:
                break
        return winner

    suggested, sure = _from_circles(data, setup)
    if (na := directions_by_brightness(data.tile(setup, data.main))) is not None:
        start = setup.replace(leds=fitted_pose(setup.leds, na[:, ::-1], data.point_mm(data.main)))
        suggested.insert(0, start)
    best = challenge(suggested)
    return best if sure or not best.error > GOOD_ENOUGH else challenge(_other_ways_round(setup))
