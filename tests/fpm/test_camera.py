import numpy as np
import pytest

import codedlight
from codedlight.fpm.diagnostics.scoring import score
from codedlight.fpm.physics.camera import correct_frames, record
from codedlight.fpm.physics.sampling import Window


def solved(setup, frames):
    return codedlight.prepare(setup, quality="fast")(frames)


@pytest.fixture(scope="module")
def clean(scan):
    return solved(scan.setup, scan.data).image


def test_hot_and_saturated_pixels_and_a_dead_frame_are_ignored_and_told(scan, clean):
    frames = np.minimum(scan.data, np.quantile(scan.data[24], 0.97))
    frames[:, [10, 40], [20, 33]] = frames.max()
    frames[17] = 0
    result = solved(scan.setup, frames)
    found = result.details["fit"][0]
    assert (found["hot_pixels"], found["left_out_frames"]) == (2, [17])
    assert found["saturated_pixels"] > 0
    assert score(result.image, clean).psnr_db > 38


def test_dark_frames_flat_fields_and_exposure_times_are_used(bench, scan, clean):
    random = np.random.default_rng(0)
    dark, flat = random.uniform(50, 400, (64, 64)), random.uniform(0.6, 1.4, (64, 64))
    times = random.uniform(1, 30, 49)
    table = {"dark_array": dark, "flat_array": 1e4 * flat + dark, "exposures_ms": times.tolist()}
    result = solved(bench.setup(frames=table), scan.data * flat * times[:, None, None] + dark)
    assert score(result.image, scan.truth).psnr_db > score(clean, scan.truth).psnr_db - 2


def test_saved_amplitudes_give_the_same_image(bench, scan, clean):
    result = solved(bench.setup(frames={"values": "amplitude"}), np.sqrt(scan.data))
    assert score(result.image, clean).psnr_db > 60


def test_a_vignetted_frame_leaves_no_hill_of_phase(scan, clean):
    frames = scan.data.copy()
    frames[32] *= np.linspace(0.5, 1, 64)
    result = solved(scan.setup, frames)
    assert score(result.image, clean).phase_rmse_rad < 0.06


def test_a_bayer_camera_gives_three_colours(bench):
    wavelengths, optics = [630, 520, 470], {"camera_pixel_um": 3.2}
    (red, truth), (frames, _), (blue, _) = (
        bench.record(wavelength_nm=nm, **optics) for nm in wavelengths
    )
    frames[:, ::2, ::2], frames[:, 1::2, 1::2] = red[:, ::2, ::2], blue[:, 1::2, 1::2]
    setup = bench.setup(optics | {"wavelength_nm": wavelengths}, frames={"bayer": "RGGB"})
    result = solved(setup, frames)
    assert result.axes == ("c", "y", "x")
    assert max(score(colour, truth).phase_rmse_rad for colour in result.image) < 0.2


def test_colours_that_lie_apart_are_registered(bench, scan):
    frames = np.stack([scan.data[:, :56, 2:58], scan.data[:, :56, :56]])
    result = solved(bench.setup({"wavelength_nm": [520, 520]}), frames)
    assert result.details["fit"][0]["shift_px"] == pytest.approx([0, 2], abs=0.15)
    first, second = result.amplitude[:, 20:-20, 20:-20]
    assert np.corrcoef(first.ravel(), second.ravel())[0, 1] > 0.99


@pytest.mark.parametrize("frames", [range(49), [24, 25, 31]])
@pytest.mark.parametrize("stacked", [False, True])
def test_each_colour_has_its_own_dark_and_flat(bench, frames, stacked):
    random = np.random.default_rng(0)
    darks = random.uniform(50, 400, (3, 49 if stacked else 1, 20, 24))
    flats = random.uniform(0.9, 1.1, (3, 1, 20, 24))
    table = {
        "dark_array": darks if stacked else darks[:, 0],
        "flat_array": 1e5 * flats[:, 0] + darks.mean(axis=1),
    }
    whole = bench.setup({"wavelength_nm": [630, 520, 470]}, frames=table)
    light = np.ones((3, 49, 20, 24), np.float32) * np.arange(1000, 1049)[:, None, None]
    saved = light * flats / flats.mean(axis=(2, 3), keepdims=True) + darks
    np.testing.assert_allclose(record(whole, light, None, random), saved, rtol=1e-4)
    for channel in range(3):
        found = correct_frames(
            whole.select(frames), saved[channel, frames], Window(0, 0, 20, 24), channel
        )
        ratio = found.intensity.numpy() / light[channel, frames]
        assert np.ptp(ratio) < 0.01


def test_dark_amplitudes_are_averaged_as_intensities_everywhere(bench):
    darks = np.array([3.0, 9.0])[:, None, None] * np.ones((20, 24))  # A mean intensity of 45.
    setup = bench.setup(frames={"values": "amplitude", "dark_array": darks})
    light = np.ones((1, 49, 20, 24), np.float32) * np.arange(100, 149)[:, None, None]
    saved = record(setup, light, None, np.random.default_rng(0))
    np.testing.assert_allclose(saved**2, light[0] + 45, rtol=1e-5)
    found = correct_frames(setup, saved, Window(0, 0, 20, 24)).intensity
    np.testing.assert_allclose(found, light[0], rtol=1e-5)
    np.testing.assert_allclose(codedlight.design(setup, count=5).frames.dark_array ** 2, 45)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_check_names_the_frame_that_holds_no_number(scan, value):
    frames = scan.data.copy()
    frames[3, 4, 4] = value
    [warning] = codedlight.check(codedlight.Capture(scan.setup, frames)).warnings
    assert warning.startswith("Frames 4 hold NaN or infinite values")
