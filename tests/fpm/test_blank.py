"""Frames that hold no signal are never passed off as an image, and empty glass is no fault."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import codedlight
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.solvers import opening, ptychography, tile_solver
from codedlight.fpm.solvers.prediction import Prediction

SHAPE = (49, 32, 32)
BRIGHT_FIELD = [17, 23, 24, 25, 31]


def darkness(seed=0):
    """A real sensor's: a fixed pattern with a glow, hot pixels, row noise and a cosmic ray."""
    random = np.random.default_rng(seed)
    fixed = 100 + random.normal(0, 3, SHAPE[1:]) + np.linspace(0, 30, 32)
    fixed[5, 9] = 4000
    frames = fixed + random.normal(0, 2, SHAPE) + random.normal(0, 1, (49, 32, 1))
    frames[8, 20, 20] = 9000
    return frames.round()


DARK_NOISE = np.random.default_rng(0).normal(100, 2, SHAPE)
NO_SIGNAL = {
    "read noise": DARK_NOISE,
    "a wandering black level": DARK_NOISE + np.random.default_rng(1).normal(0, 3, (49, 1, 1)),
    "flickering room light": np.random.default_rng(2).poisson(
        np.random.default_rng(3).normal(9000, 300, (49, 1, 1)), SHAPE
    ),
    "zeros": np.zeros(SHAPE, np.uint16),
    "constant": np.full(SHAPE, 7.5),
    "saturated": np.full(SHAPE, 65535, np.uint16),
    "darkness": darkness(),
    "darkness subtracted": darkness() - darkness(1),
}
SOLVERS = [{}, {"model": "tissue", "intervals": True}]
SOLVERS += [{"method": method} for method in ("dpc", "bright-field", "dark-field")]


@pytest.fixture(scope="module")
def lit(scan):
    return scan.data[:, :32, :32]


@pytest.mark.parametrize("options", SOLVERS, ids=str)
def test_every_solver_doubts_frames_with_no_signal(scan, options):
    run = codedlight.prepare(scan.setup, **options)
    for name, frames in NO_SIGNAL.items():
        result = run(frames)
        assert np.isfinite(result.image).all(), name
        assert "no signal" in result.doubts[0], name


@pytest.mark.parametrize(("method", "saturation"), [("ptychography", 20), ("dpc", 4095)])
def test_a_method_whose_own_frames_are_saturated_is_doubted(bench, lit, method, saturation):
    run = codedlight.prepare(bench.setup(frames={"saturation": saturation}), method=method)
    assert "saturation" in run(np.minimum(lit + DARK_NOISE, saturation)).doubts[0]


def test_dark_current_under_unequal_exposures_is_no_signal(bench):
    times = np.geomspace(1, 500, 49)
    setup = bench.setup(frames={"exposures_ms": times.tolist()})
    assert codedlight.prepare(setup)(darkness() + times[:, None, None]).details["blank_count"] == 1


@pytest.mark.parametrize("verb", ["reconstruct", "calibrate"])
def test_the_commands_exit_in_doubt(cli, scan, tmp_path, verb):
    codedlight.save_capture(codedlight.Capture(scan.setup, darkness()), tmp_path / "dark")
    more = ("--report", tmp_path / "page.html") * (verb == "reconstruct")
    ran = cli(verb, tmp_path / "dark", "-o", tmp_path / "out.ome.tif", *more)
    assert ran.code == 3
    assert "no signal" in ran.out + ran.err
    if more:
        assert "Do not trust" in more[1].read_text("utf-8")
        assert np.isfinite(tifffile.imread(tmp_path / "out.ome.tif")).all()


def test_a_series_names_its_blank_images_and_calibrates_from_a_lit_one(bench, lit):
    setup = bench.setup(leds={"offset_mm": (0.8, 0)}, axes={"names": ["t", "z"]})
    series = np.stack([darkness(), lit, 0 * lit, lit]).reshape(2, 2, *SHAPE)
    result = codedlight.reconstruct(codedlight.Capture(setup, series), quality="fast", neighbours=0)
    alone = codedlight.reconstruct(codedlight.Capture(setup, lit), quality="fast")
    (doubt,) = result.doubts
    assert "t = 1, z = 1; t = 2, z = 1," in doubt
    assert result.details["blank_indices"] == [[0, 0], [1, 0]]
    assert result.details["calibrated_setup"]["leds"]["offset_mm"][0] < 0.4
    np.testing.assert_allclose(result.image[1, 1], alone.image, atol=1e-3)


@pytest.mark.parametrize("bayer", [None, "RGGB"])
def test_one_blank_colour_is_named_and_the_others_stand(bench, lit, bayer):
    setup = bench.setup({"wavelength_nm": [520] * 3}, frames={"bayer": bayer})
    frames = np.stack([lit, darkness(), lit])
    if bayer:
        frames = np.where(np.indices((32, 32)).sum(axis=0) % 2, darkness(), lit)
    result = codedlight.prepare(setup, quality="fast")(frames)
    assert result.details["blank_indices"] == [[1]]
    assert "c = 2" in result.doubts[0]
    assert np.isfinite(result.image).all()


def test_a_blank_middle_colour_does_not_lead_the_calibration(bench, lit):
    setup = bench.setup({"wavelength_nm": [520] * 2}, {"offset_mm": (0.8, 0)})
    found = codedlight.calibrate(codedlight.Capture(setup, np.stack([lit, 0 * lit])))
    assert found.setup.leds.offset_mm[0] < 0.4
    assert len(found.doubts) == 1


@pytest.mark.parametrize("photons", [5, 20_000])
def test_empty_glass_is_no_fault(bench, photons):
    frames, _ = bench.record((32, 32), specimen=np.ones, photons=photons)
    capture = codedlight.Capture(bench.setup(), frames + DARK_NOISE)
    assert not codedlight.reconstruct(capture, quality="fast").doubts


def test_empty_glass_in_bright_field_alone_needs_the_dark_level(bench):
    frames = 100 + np.random.default_rng(0).poisson(3000, (5, 32, 32))
    setup = bench.setup(leds={"use": BRIGHT_FIELD})
    assert "[frames] dark" in codedlight.prepare(setup, method="dpc")(frames).doubts[0]
    known = setup.replace(frames={"dark": 100})
    assert not codedlight.prepare(known, method="dpc")(frames).doubts


def test_a_dark_corner_is_no_fault(bench, lit):
    frames = np.concatenate([np.tile(lit, 2), np.zeros((49, 32, 448))], axis=2)
    result = codedlight.prepare(bench.setup(), method="dpc")(frames)
    assert result.details["fit"][0]["tiles"] < 3
    assert not result.doubts
    assert not result.image[:, -100:].any()
    assert np.isfinite(result.image).all()


def test_a_dark_level_above_the_frames_is_named(bench, scan):
    capture = replace(scan, setup=bench.setup(frames={"dark": 1e6}))
    with pytest.raises(codedlight.InputError, match=r"below \[frames\] dark"):
        codedlight.reconstruct(capture)
    assert "[frames] dark" in codedlight.prepare(capture.setup)(scan.data).doubts[0]


def test_a_perfect_fit_at_another_focus_is_kept(scan, lit, monkeypatch):
    tests = iter(Prediction(np.full(49, error), np.ones(49)) for error in (0.5, 1e-4))
    monkeypatch.setattr(ptychography, "put_to_test", lambda tile: (tile.initial, next(tests)))
    monkeypatch.setattr(ptychography, "finished", lambda tile, opened, _: opened)
    monkeypatch.setattr(opening, "likeliest_focus_um", lambda _: 100.0)
    solver = tile_solver.TileSolver(scan.setup, (32, 32), "ptychography", "best", "cpu", 2)
    assert solver.fit(Window(0, 0, 32, 32), lit, 0).diagnostics.defocus_um == 100


def test_a_faint_phase_object_in_bright_field_is_not_blank(bench):
    def ripples(shape):
        rough = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 6)
        return np.exp(0.015j * rough / rough.std())

    frames, _ = bench.record((48, 48), bench.spots_mm(3), specimen=ripples, photons=3000)
    assert not codedlight.prepare(bench.setup(leds={"shape": (3, 3)}), method="dpc")(frames).doubts


def test_the_report_examines_an_image_that_has_signal(scan, lit, tmp_path):
    series = codedlight.Capture(scan.setup, np.stack([darkness(), lit]))
    codedlight.reconstruct(series, quality="fast", report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "examines the image at t = 2" in page
    assert "Frames held out" in page


@pytest.mark.parametrize("wrong", [{"distance_mm": 9}, {"pitch_mm": 50}, {"offset_mm": (30, 0)}])
def test_bright_frames_where_the_setup_has_none_are_doubted(bench, lit, wrong):
    found = codedlight.calibrate(codedlight.Capture(bench.setup(leds=wrong), lit))
    assert "millimetres" in found.doubts[0]


def test_a_scan_that_is_truly_all_dark_field_is_not_doubted(bench, lit):
    outer = np.flatnonzero(abs(bench.spots_mm()) > 11).tolist()
    assert not codedlight.calibrate(
        codedlight.Capture(bench.setup(leds={"use": outer}), lit)
    ).doubts


def test_check_names_a_dark_level_above_the_frames(bench, lit):
    findings = codedlight.check(codedlight.Capture(bench.setup(frames={"dark": 1e6}), lit))
    assert "below [frames] dark" in findings.warnings[-1]
