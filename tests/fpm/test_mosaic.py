"""One colour from a colour camera's raw frames, and mosaics that the setup does not state."""

import numpy as np
import pytest
import tifffile
import torch

import codedlight
from codedlight.fpm.diagnostics.scoring import score
from codedlight.fpm.physics.camera import correct_frames
from codedlight.fpm.physics.sampling import Window

PASSED = {630: (1, 0.18, 0.03), 520: (0.1, 1, 0.25), 470: (0.04, 0.4, 1)}
"""What a typical sensor's red, green and blue filters pass of each LED."""


def with_gains(frames, gains):
    return frames * np.tile(np.reshape(gains, (2, 2)), np.array(frames.shape[-2:]) // 2)


def behind(frames, bayer, nm):
    return with_gains(frames, [PASSED[nm]["RGB".index(letter)] for letter in bayer])


def doubts(setup, frames):
    warnings = codedlight.check(codedlight.Capture(setup, frames)).warnings
    return [line for line in warnings if "Bayer" in line]


@pytest.mark.parametrize(("nm", "bayer"), [(630, "GBRG"), (520, "RGGB")])
def test_one_colour_is_solved_from_its_own_pixels(bench, nm, bayer):
    optics = {"wavelength_nm": nm, "camera_pixel_um": 3.2}
    frames, truth = bench.record(**optics)
    capture = codedlight.Capture(
        bench.setup(optics, frames={"bayer": bayer}), behind(frames, bayer, nm)
    )
    result = codedlight.reconstruct(capture, quality="fast", calibrate=bayer == "RGGB")
    assert (result.axes, result.verdict) == (("y", "x"), "fits")
    assert score(result.image, truth).phase_rmse_rad < 0.2


@pytest.mark.parametrize(
    ("nm", "stated", "letter"), [(630, None, "R"), (470, None, "B"), (590, "green", "G")]
)
def test_the_filter_follows_the_wavelength_unless_it_is_stated(bench, nm, stated, letter):
    setup = bench.setup({"wavelength_nm": nm}, frames={"bayer": "GRBG", "bayer_colour": stated})
    own = np.tile(np.reshape(list("GRBG"), (2, 2)), (32, 32)) == letter
    even = np.linspace(1, 2, 49)[:, None, None] * np.ones((63, 62))
    ignored = correct_frames(setup, even, Window(1, 2, 63, 62)).ignored
    np.testing.assert_array_equal(ignored[0], ~own[1:, 2:])
    simulated = codedlight.simulate(setup, np.ones((64, 64), complex))
    lit = simulated.data[24] > 0
    np.testing.assert_array_equal(lit, own[: lit.shape[0], : lit.shape[1]])
    made = codedlight.operator(setup).forward(torch.from_numpy(simulated.truth))
    np.testing.assert_array_equal(made[24] > 0, lit)


@pytest.mark.parametrize("bayer", ["RGGB", "BGGR", "GRBG", "GBRG"])
@pytest.mark.parametrize("nm", PASSED)
@pytest.mark.parametrize("used", [range(49), [23, 24, 25, 31]])
def test_check_names_the_layout_as_far_as_the_light_tells(bench, scan, bayer, nm, used):
    setup = bench.setup({"wavelength_nm": nm}, {"use": list(used)})
    frames = behind(scan.data[list(used)], bayer, nm) + 2000
    (doubt,) = doubts(setup, frames)
    assert f'"{bayer}"' in doubt
    assert ('" or "' in doubt) == (nm == 520)
    assert not doubts(setup.replace(frames={"bayer": bayer}), frames)


def test_every_way_to_solve_names_an_unstated_mosaic_first(cli, tmp_path, scan):
    capture = codedlight.Capture(scan.setup, behind(scan.data, "RGGB", 520))
    assert "Bayer" in codedlight.prepare(scan.setup, quality="fast")(capture.data).doubts[0]
    codedlight.save_capture(capture, tmp_path / "raw")
    ran = cli("reconstruct", tmp_path / "raw", "-o", tmp_path / "a.ome.tif", "--quality", "fast")
    assert ran.code == 3
    result = codedlight.open_result(tmp_path / "a.ome.tif")
    assert "Bayer" in result.doubts[0]
    assert "calibration" not in result.details


@pytest.mark.parametrize(("stated", "cause"), [("GRBG", "is not GRBG"), ("BGGR", "red pixels")])
def test_a_layout_that_the_frames_contradict_is_named(bench, scan, stated, cause):
    setup = bench.setup({"wavelength_nm": 630}, frames={"bayer": stated})
    assert cause in doubts(setup, behind(scan.data, "RGGB", 630))[0]


def test_a_specimen_that_absorbs_green_does_not_contradict_the_layout(bench, scan):
    setup = bench.setup({"wavelength_nm": [630, 520, 470]}, frames={"bayer": "RGGB"})
    assert not doubts(setup, with_gains(scan.data, [1, 0.5, 0.5, 1]))


@pytest.mark.parametrize(
    "gains", [(1, 1, 1, 1), (1.04, 1, 1, 0.96), (1, 0.95, 0.95, 1), (1, 1, 0.7, 0.7), (1, 0.7) * 2]
)
def test_a_grey_cameras_rows_and_columns_are_no_mosaic(scan, gains):
    offsets = with_gains(np.ones((64, 64)), [130, 100, 100, 70])
    assert not doubts(scan.setup, with_gains(scan.data, gains) + offsets)


@pytest.mark.parametrize("side", [16, 64])
def test_noise_and_a_patch_of_fine_checks_are_no_mosaic(scan, side):
    random = np.random.default_rng(0)
    for level in (0.05, 1, 30):
        assert not doubts(scan.setup, random.poisson(level, (49, side, side)))
    frames, half = scan.data[:, :side, :side].copy(), side // 2
    frames[:, :half] = with_gains(frames[:, :half], [1, 0.3, 0.3, 1])
    assert not doubts(scan.setup, frames)


def test_a_mosaic_that_the_flat_divides_out_raises_no_doubt(bench, scan):
    setup = bench.setup(frames={"flat_array": behind(np.full((64, 64), 2e4), "RGGB", 520)})
    assert not doubts(setup, behind(scan.data, "RGGB", 520))


def test_no_public_capture_is_taken_for_a_mosaic(shared):
    for folder in sorted((shared / "captures").glob("fpm_*")):
        capture = codedlight.load(folder)
        assert not capture.setup.microscope.screen(capture.setup, capture.data).doubts


@pytest.mark.parametrize("listed", [[630, 520, 470], [520, 470, 630]])
def test_a_scan_in_each_colour_gives_each_filter_its_own(bench, tmp_path, scan, listed):
    setup = bench.setup({"wavelength_nm": listed}, frames={"bayer": "GBRG"})
    path = codedlight.save_setup(setup, tmp_path / "scan")
    for nm in PASSED:
        tifffile.imwrite(path.with_name(f"{nm}.tif"), behind(scan.data, "GBRG", nm))
    path.write_text(path.read_text() + f"file = {[f'{nm}.tif' for nm in listed]}\n")
    np.testing.assert_array_equal(codedlight.load(path).data[:, 1:, 3:], scan.data[:, 1:, 3:])
