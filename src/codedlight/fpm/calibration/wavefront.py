"""Whether the light is a plane wave, a bare LED's spherical one, or something between."""

import numpy as np

from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.calibration.pose import fitted_pose
from codedlight.fpm.calibration.trials import DECISIVE, GOOD_ENOUGH, probe, quick_fit
from codedlight.fpm.calibration.width import cut_frames
from codedlight.fpm.physics.leds import array_distance_mm, illumination_na
from codedlight.fpm.setup import FpmSetup

CURVATURE_PX = 0.8
"""Curvature is measured only between windows whose LEDs a bare array would move this much."""
CURVATURE_SNAP = 0.3
"""A curvature this near a plane wave's 0 or a bare LED's 1 is taken as that."""


def with_wavefront(data: CalibrationData, setup: FpmSetup) -> FpmSetup:
    """Measure how fast the LEDs' directions change across the field, or else within the tile.

    Lenses between the array and the specimen, and objectives that are not telecentric, make this
    differ from what bare LEDs would give.
    """
    if setup.leds.wavefront_curvature is not None:
        return setup
    distance_mm = array_distance_mm(setup.leds)
    origin = np.array(data.point_mm(data.main))
    anchor = illumination_na(setup.leds, data.point_mm(data.main))
    px_per_na = data.main.width * setup.optics.pixel_um / setup.optics.wavelength_nm[0] * 1000

    def with_curvature(curvature: float) -> FpmSetup:
        leds = setup.leds.replace(wavefront_curvature=curvature)
        return setup.replace(leds=fitted_pose(leds, anchor, data.point_mm(data.main)))

    found: list[float] = []
    for window in data.outlying():
        away = (np.array(data.point_mm(window)) - origin) / distance_mm
        if np.hypot(*away) * px_per_na < CURVATURE_PX:
            continue
        trials = []
        for start in (0.0, 1.0) if found and found[-1] < 0.5 else (1.0, 0.0):
            trials.append(quick_fit(data, with_curvature(start), window, refocus=False))
            if not trials[-1].error > 2 * GOOD_ENOUGH:
                break
        best = min(trials, key=lambda trial: trial.error)
        if np.isfinite(best.error):
            seen = illumination_na(best.setup.leds, data.point_mm(window)) - anchor
            found.append(-np.median(seen, axis=0) @ away / (away @ away))
        if len(found) == 2 and np.ptp(found) < CURVATURE_SNAP / 2:
            break
    if found:
        curvature = float(np.median(found))
        plain = min((0.0, 1.0), key=lambda value: abs(value - curvature))
        if abs(plain - curvature) < CURVATURE_SNAP:
            return with_curvature(plain)
        if len(found) > 1 and np.ptp(found) < CURVATURE_SNAP:
            return with_curvature(round(curvature, 2))
    return _plane_or_spherical(data, setup, with_curvature(0.0), with_curvature(1.0))


def _plane_or_spherical(data: CalibrationData, unknown: FpmSetup, *kinds: FpmSetup) -> FpmSetup:
    """The kind that predicts clearly better, mostly at the aperture's edge. Else tiles find it."""
    plane, spherical = (probe(data, kind) for kind in kinds)
    cut = cut_frames(unknown)
    among = cut if np.count_nonzero(cut) > 2 else True
    for one, other in ((plane, spherical), (spherical, plane)):
        clearly = one.prediction.gain_over(other.prediction, among) > np.log(DECISIVE)
        if clearly and one.prediction.beats(other.prediction, among):
            return one.setup
    return unknown
