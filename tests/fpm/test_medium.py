"""Defocus and refocusing in the specimen's own medium, against closed-form optics."""

from dataclasses import replace

import numpy as np
import pytest

import codedlight
from codedlight.api.reconstruction import with_calibration
from codedlight.core.settings import Settings
from codedlight.fpm.physics import sampling, simulation
from codedlight.fpm.solvers import postprocessing

OIL = {"numerical_aperture": 1.4, "magnification": 100}
ONE_LED = {"shape": (1, 1), "wavefront_curvature": 0}
MEDIA = [({}, 1), ({"medium_index": 1.33}, 1.33), (OIL, 1.52), (OIL | {"medium_index": 1.33}, 1.33)]


def lag_rad_per_um(period_um, index):
    """How fast a grating's first order falls behind the undiffracted light, at 520 nm."""
    return 2 * np.pi * (index / 0.52 - np.sqrt((index / 0.52) ** 2 - period_um**-2))


def test_a_gaussian_beams_rayleigh_range_grows_with_the_index():
    y, x = np.indices((120, 100)) * 0.5
    beam = np.exp(-((y - 30) ** 2 + (x - 25) ** 2) / 5**2).astype(np.complex64)
    later = postprocessing.refocused(beam, np.pi * 5**2 * 1.52 / 0.5, 0.5, 0.5, 1.52)
    assert later[60, 50] == pytest.approx(1 / (1 + 1j), abs=0.01)


@pytest.mark.parametrize(("optics", "index"), MEDIA)
def test_a_simulated_grating_reverses_at_half_its_talbot_distance(bench, optics, index):
    period_um = 8 * bench.setup(optics).optics.pixel_um
    setup = bench.setup(optics | {"defocus_um": np.pi / lag_rad_per_um(period_um, index)}, ONE_LED)
    wave = 0.2 * np.cos(2 * np.pi * (np.arange(96) + 0.5) / 8) * np.ones((64, 1))
    frame = simulation.render(setup, 1 + wave + 0j, wave.shape)[0]
    np.testing.assert_allclose(frame, (1 - wave) ** 2, atol=0.03)


@pytest.mark.parametrize(("optics", "index"), MEDIA)
def test_a_result_refocuses_in_its_medium(bench, optics, index):
    setup = bench.setup(optics, ONE_LED)
    wave = 0.2 * np.cos(2 * np.pi * (np.arange(96) + 0.5) / 8) * np.ones((64, 1))
    frames, half_um = (
        (1 + wave[None]) ** 2,
        np.pi / lag_rad_per_um(8 * setup.optics.pixel_um, index),
    )
    plain = codedlight.prepare(setup, method="bright-field")(frames)
    moved = codedlight.prepare(setup, method="bright-field", refocus_um=half_um)(frames)
    mean = plain.amplitude.mean()
    for result in (plain.refocus(half_um), moved):
        np.testing.assert_allclose(result.amplitude / mean, 2 - plain.amplitude / mean, atol=0.03)
    assert ("medium_index" in plain.provenance["setup"]["optics"]) == ("medium_index" in optics)


def test_the_margin_holds_the_steepest_ray_in_the_medium(bench):
    water = {"numerical_aperture": 0.8, "magnification": 60, "medium_index": 1.33, "defocus_um": 9}
    setup = bench.setup(water)
    reach_px = 9 * np.tan(np.arcsin(0.8 / 1.33)) / (6.5 / 60) * sampling.samples_per_pixel(setup)
    assert reach_px < sampling.pad_samples(setup) < reach_px + 6
    assert setup.optics.depth_of_field_um == pytest.approx(1.33 * 0.52 / 0.8**2)


@pytest.mark.parametrize("optics", [OIL | {"medium_index": 1}, {"medium_index": 0.5}])
def test_an_impossible_medium_is_refused(bench, optics):
    with pytest.raises(codedlight.InputError, match="medium_index"):
        bench.setup(optics)


@pytest.mark.parametrize(("stated", "measured"), [(0.95, 1.01), (1.0, 0.95)])
def test_a_fitted_aperture_leaves_the_medium_as_it_was(bench, stated, measured):
    optics = bench.setup(OIL | {"numerical_aperture": stated}).optics
    assert optics.with_aperture(measured).index == optics.index


def test_a_calibration_keeps_the_specimens_own_medium(bench, scan):
    wet = replace(scan, setup=bench.setup({"medium_index": 1.33}))
    capture, _ = with_calibration(wet, Settings(), scan.setup)
    assert capture.setup.optics.index == 1.33
