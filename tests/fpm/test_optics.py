"""The FPM instrument's light, sampling and camera, against closed forms."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.ndimage import center_of_mass

import codedlight
from codedlight.fpm.physics import camera, sampling, simulation
from codedlight.fpm.physics.camera import CorrectedFrames, correct_frames
from codedlight.fpm.physics.forward import resized
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.leds import illumination_na, led_positions_mm
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.setup import Leds
from codedlight.fpm.simulation import summed
from codedlight.fpm.solvers.tile import make_tile, on_model_grid
from codedlight.fpm.specimens import cells

PIXEL_UM = 6.5 / 4


def grid_of(setup, window, frame_shape=None):
    return TileGrid(setup, window, frame_shape or window.shape, torch.device("cpu"), 8)


def test_a_tile_off_the_axis_sees_each_led_from_its_own_centre(bench):
    grid = grid_of(bench.setup(), Window(100, 1500, 40, 64), (1000, 2000))
    rays = bench.spots_mm() - (1532 - 1000 + 1j * (120 - 500)) * PIXEL_UM / 1000
    na = rays / np.hypot(abs(rays), 90)
    light = grid.system(grid.stated, grid.modes)
    cycles = np.multiply(grid.shape, PIXEL_UM / 0.52)
    np.testing.assert_allclose(light.centres_px, np.stack([na.imag, na.real], 1) * cycles, 1e-5)
    np.testing.assert_allclose(light.radii_px[0], 0.1 * cycles, 1e-5)


def test_an_oblong_grid_is_centred_with_its_columns_along_x():
    leds = Leds(layout="grid", shape=(2, 3), pitch_mm=4, distance_mm=50, use=(2, 3))
    np.testing.assert_allclose(led_positions_mm(leds), [[4, -2, 50], [-4, 2, 50]])


@pytest.mark.parametrize("dome", [False, True])
def test_stated_directions_come_back_with_their_corrections(dome):
    na, corrections = np.array([[0.1, -0.5], [0.6, 0.3]]), [[[0.01, 0.02], [0, -0.03]]]
    leds = Leds(layout="file", na=na, dome=dome, slide_mm=1, corrections_na=corrections)
    np.testing.assert_allclose(illumination_na(leds), na + corrections[0])


def test_a_broad_leds_wavelengths_have_the_stated_width_at_half_maximum(bench):
    grid = grid_of(bench.setup({"bandwidth_nm": 30}), Window(0, 0, 64, 64))
    light = grid.system(grid.stated, grid.modes)
    weights, radii, centres = (
        part[light.frames == 0].numpy()
        for part in (light.weights, light.radii_px, light.centres_px)
    )
    for scaled in (radii[:, 0], centres[:, 1]):
        excess = scaled / (weights @ scaled) - 1
        assert np.sqrt(8 * np.log(2) * weights @ excess**2) == pytest.approx(30 / 520, rel=1e-3)
        assert weights @ excess**4 == pytest.approx(3 * (weights @ excess**2) ** 2, rel=1e-3)
    assert weights.sum() == pytest.approx(1)


def test_a_bare_leds_wavefront_is_a_sphere_around_it(bench):
    grid = grid_of(bench.setup(leds={"shape": (1, 1)}), Window(0, 0, 40, 72))
    rows, columns = grid.unpadded
    y, x = ((np.arange(side) - (side - 1) / 2) * PIXEL_UM for side in (40, 72))
    path_um = np.sqrt(90e3**2 + y[:, None] ** 2 + x**2) - 90e3
    found = grid.wavefront_rad(grid.shape)[rows, columns]
    np.testing.assert_allclose(found, 2 * np.pi / 0.52 * path_um, atol=1e-5)


def test_under_a_bare_led_the_bright_field_ends_where_its_rays_leave_the_aperture(bench):
    """The edge of a geometric shadow has a quarter of the light."""
    edge_um = np.array([40, -25])
    spot_mm = 5 * np.tan(np.arcsin(0.1)) * np.array([0.6, 0.8]) + edge_um / 1000
    leds = {"layout": "file", "positions_mm": spot_mm[None], "distance_mm": 5}
    setup = codedlight.FpmSetup(optics=bench.setup().optics, leds=leds)
    (frame,) = simulation.render(setup, np.ones((192, 192)), (192, 192))
    x, y = np.round(edge_um / PIXEL_UM + 95.5).astype(int)
    assert frame[y, x] == pytest.approx(0.25, abs=0.07)
    assert frame[y + 48, x + 36] > 0.7
    assert frame[y - 48, x - 36] < 0.05


def test_a_frames_light_is_its_leds_brightness_times_its_exposure(bench):
    leds = {"shape": (1, 3), "pitch_mm": 2, "brightness": [[1, 0.5, 2]], "wavefront_curvature": 0}
    setup = bench.setup(leds=leds, frames={"exposures_ms": [30, 10, 40]})
    frames = simulation.render(setup, np.full((48, 48), 0.5j), (24, 24))
    np.testing.assert_allclose(frames.mean((1, 2)), np.array([3, 0.5, 8]) / 4, rtol=1e-4)


@pytest.mark.parametrize("magnification", [1.5, 2.2, 4, 10, 40])
def test_the_output_is_the_coarsest_that_holds_the_synthetic_aperture(bench, magnification):
    setup, corner_mm = bench.setup({"magnification": magnification}), 15 * np.sqrt(2)
    nyquist_um = 0.52 / (0.1 + corner_mm / np.hypot(corner_mm, 90)) / 2
    assert sampling.upsampling(setup) == np.ceil(6.5 / magnification / nyquist_um)


@pytest.mark.parametrize(("old", "new", "shift"), [(20, 13, 0), (13, 40, 0), (16, 24, 0.7)])
def test_resampling_keeps_a_wave_in_its_place(old, new, shift):
    def wave(count, moved=0):
        return 1 + np.cos(5 * np.pi * (np.arange(count) + 0.5 - moved) / count)

    found = sampling.resampling_matrix(old, new, shift) @ wave(old)
    np.testing.assert_allclose(found, wave(new, shift), atol=1e-5)


@pytest.mark.parametrize("shape", [(4, 9), (5, 8), (10, 3), (11, 2)])
def test_a_resized_spectrum_keeps_zero_frequency_at_its_centre(shape):
    spectrum = torch.zeros(7, 6)
    spectrum[3, 3] = 1
    found = resized(spectrum, shape)
    assert (found.shape, found.nonzero().tolist()) == (shape, [[shape[0] // 2, shape[1] // 2]])


@pytest.mark.parametrize("dark", ["level", "image"])
@pytest.mark.parametrize(("values", "power"), [("intensity", 1), ("amplitude", 2)])
def test_dark_and_flat_are_in_the_units_of_the_saved_values(bench, values, power, dark):
    rng = np.random.default_rng(0)
    light = rng.uniform(500, 900, (49, 16, 24)).astype(np.float32)
    flat = np.broadcast_to(1 + 0.2 * np.cos(2 * np.pi * np.arange(24) / 4), (16, 24))
    darks = 20.0 if dark == "level" else rng.uniform(19, 21, (16, 24))
    table = {"values": values, "dark" if dark == "level" else "dark_array": darks}
    table["flat_array"] = (3000 * flat + darks**power) ** (1 / power)
    setup, saved = bench.setup(frames=table), (light * flat + darks**power) ** (1 / power)
    np.testing.assert_allclose(camera.record(setup, light[None], None, rng), saved, rtol=1e-5)
    window = Window(2, 5, 12, 16)
    found = correct_frames(setup, saved[:, window.rows, window.columns], window).intensity
    np.testing.assert_allclose(found, light[:, window.rows, window.columns], rtol=0.01)


def test_simulated_counts_are_poisson_and_stop_at_saturation(bench):
    light = np.ones((1, 49, 20, 20), np.float32)
    light[0, 0] = 9
    setup = bench.setup(frames={"saturation": 200, "dark": 10.0})
    counts = camera.record(setup, light, 50, np.random.default_rng(0))
    assert [counts[1:].mean(), counts[1:].var()] == pytest.approx([60, 50], rel=0.03)
    assert (counts[0] == 200).all()


@pytest.mark.parametrize("bayer", ["RGGB", "BGGR", "GRBG", "GBRG"])
@pytest.mark.parametrize(("corner", "listed"), [((0, 0), "RGB"), ((1, 0), "BGR"), ((2, 3), "GBR")])
def test_each_colour_keeps_the_pixels_behind_its_own_filter(bench, bayer, corner, listed):
    wavelengths_nm = [{"R": 630, "G": 520, "B": 470}[colour] for colour in listed]
    setup = bench.setup({"wavelength_nm": wavelengths_nm}, frames={"bayer": bayer})
    filters = np.tile(np.reshape(list(bayer), (2, 2)), (8, 8))
    light = np.ones((3, 49, 16, 16), np.float32) * np.reshape([1, 2, 3], (3, 1, 1, 1))
    window = Window(*corner, 10, 12)
    saved = camera.record(setup, light, None, None)[:, window.rows, window.columns]
    for channel, colour in enumerate(listed):
        corrected = correct_frames(
            setup, saved * np.linspace(1, 2, 49)[:, None, None], window, channel
        )
        own = filters[window.rows, window.columns] == colour
        np.testing.assert_array_equal(corrected.ignored[0], ~own)
        np.testing.assert_allclose(corrected.intensity[0], channel + 1, rtol=1e-5)


@pytest.mark.parametrize("magnification", [2.2, 4, 12])
def test_a_tile_holds_the_frames_amplitudes_without_the_dark_level_or_ignored_pixels(
    bench, magnification
):
    grid = grid_of(bench.setup({"magnification": magnification}), Window(0, 0, 48, 60))
    lit = np.where(abs(bench.spots_mm()) < 9, 4000, 0) + 100
    frames = torch.tensor(lit, dtype=torch.float32)[:, None, None].repeat(1, 48, 60)
    ignored = torch.zeros(frames.shape, dtype=torch.bool)
    ignored[24, :24, 30:] = True
    tile = make_tile(grid, *on_model_grid(grid, CorrectedFrames(frames, ignored)), lit < 0)
    assert (tile.bright_level, tile.dark_level) == pytest.approx((4000, 100), rel=1e-4)
    amplitudes = tile.amplitudes[:, *grid.unpadded]
    np.testing.assert_allclose(amplitudes[[0, 25]].mean((1, 2)), [0, 1], atol=1e-3)
    assert amplitudes[24, 2, -3] < 0 < amplitudes[24, -3, -3]
    assert tile.valid_counts[24] / tile.valid_counts[25] == pytest.approx(
        0.73, abs=0.03
    )  # With its rim.
    assert tile.valid_counts.tolist() == (tile.amplitudes >= 0).sum((1, 2)).tolist()


def test_phase_contrast_tells_weak_absorption_from_phase(bench):
    def gratings(shape):
        y, x = np.indices(shape) * PIXEL_UM / 3
        return np.exp(0.05 * np.sin(2 * np.pi * x / 9) + 0.08j * np.sin(2 * np.pi * y / 6))

    spots = bench.spots_mm(3)
    frames, truth = bench.record(spots_mm=spots, specimen=gratings, photons=1e6, defocus_um=10)
    setup = bench.setup({"defocus_um": 10}, {"shape": (3, 3)})
    image = codedlight.prepare(setup, method="dpc")(frames).image
    found, wanted = (
        np.log(z / z.mean())[16:-16, 16:-16]
        for z in (image[::2, ::2] + image[1::2, 1::2], truth[1::3, 1::3])
    )
    for part in (np.real, np.imag):
        assert np.std(part(found - wanted)) < 0.2 * np.std(part(wanted))


@pytest.mark.parametrize("magnification", [2.2, 4])
def test_a_specimen_is_mirrored_beyond_the_frame_and_simulated_without_seams(
    bench, magnification, monkeypatch
):
    leds = {"shape": (1, 1), "wavefront_curvature": 0}
    setup, specimen = bench.setup({"magnification": magnification}, leds), cells((96, 160), 0.8)
    whole = simulation.render(setup, np.pad(specimen, 32, mode="symmetric"), (80, 112))
    monkeypatch.setattr(simulation, "TILE_PX", 40)
    tiled = simulation.render(setup, specimen, (48, 80))
    assert abs(tiled - whole[:, 16:-16, 16:-16]).max() < 0.04 * np.ptp(whole)


def test_an_led_counts_as_three_wavelengths_once_its_width_moves_its_window_by_a_pixel(bench):
    grid = grid_of(bench.setup({"bandwidth_nm": 20}), Window(0, 0, 64, 64))
    na = abs(bench.spots_mm()) / np.hypot(abs(bench.spots_mm()), 90)
    smear_px = na * (1 / 0.51 - 1 / 0.53) * 80 * PIXEL_UM
    np.testing.assert_array_equal(np.bincount(grid.modes.leds), np.where(smear_px > 1, 3, 1))


def test_hot_and_dead_pixels_are_found_above_a_high_dark_level_and_filled_in(bench):
    light = np.where(abs(bench.spots_mm()) < 9, 300, 0)[:, None, None] + np.full((24, 32), 2000)
    frames = np.random.default_rng(0).normal(light, 3)
    frames[:, 5, 7] += 200
    frames[:, 15, 20] = 2000
    corrected = correct_frames(bench.setup(), frames, Window(0, 0, 24, 32))
    assert corrected.ignored[0].nonzero().tolist() == [[5, 7], [15, 20]]
    np.testing.assert_allclose(corrected.intensity, light, atol=15)


def test_a_spiral_steps_from_each_led_to_a_neighbour():
    leds = Leds(layout="grid", shape=(7, 7), pitch_mm=1, distance_mm=50, order="spiral")
    assert (np.linalg.norm(np.diff(led_positions_mm(leds), axis=0), axis=1) == 1).all()


def test_collimated_light_has_one_direction_over_the_whole_field(bench):
    leds = bench.setup(leds={"wavefront_curvature": 0}).leds
    np.testing.assert_allclose(illumination_na(leds, (2, -3)), illumination_na(leds))


def test_the_leds_in_use_keep_their_own_exposures_and_pattern_columns(bench):
    leds, values = {"shape": (2, 2), "use": (3, 1)}, np.array([1.0, 2, 3, 8])
    timed = bench.setup(leds=leds, frames={"exposures_ms": values.tolist()})
    mixed = bench.setup(leds=leds, patterns={"array": values[None]})
    assert grid_of(timed, Window(0, 0, 24, 24)).modes.weights.tolist() == [4, 1]
    assert grid_of(mixed, Window(0, 0, 24, 24)).modes.weights.tolist() == [8, 2]


@pytest.mark.parametrize(("magnification", "zoom"), [(2.2, 4), (2.2, 5), (4, 2), (4, 3), (12, 1)])
def test_a_simulated_spot_lies_where_the_specimen_has_it(bench, magnification, zoom):
    setup = bench.setup({"magnification": magnification}, {"shape": (1, 1)})
    y, x = (np.indices((40 * zoom, 48 * zoom)) + 0.5) / zoom - 0.5
    specimen = np.exp(-((y - 17.3) ** 2 + (x - 26.6) ** 2) / 30)
    (frame,) = simulation.render(setup, specimen, (40, 48))
    assert center_of_mass(frame) == pytest.approx((17.3, 26.6), abs=0.02)


def test_the_bright_field_image_is_per_led_and_shortest_exposure(bench):
    setup = bench.setup(leds={"shape": (1, 2)}, frames={"exposures_ms": [10, 30]})
    frames = np.random.default_rng(0).poisson(np.reshape([400, 1200], (2, 1, 1)), (2, 32, 32))
    image = codedlight.prepare(setup, method="bright-field")(frames).amplitude
    assert image.mean() == pytest.approx(20, rel=0.01)


def test_frames_summed_from_a_scan_lose_its_dark_level_and_exposure_times(bench):
    leds, weights = {"shape": (1, 3)}, np.array([[1, 0.5, 0], [0, 1, 2]])
    light = np.random.default_rng(0).uniform(100, 200, (3, 16, 16))
    setup = bench.setup(leds=leds, frames={"dark": 7.0, "exposures_ms": [20, 10, 40]})
    scan = codedlight.Capture(setup, light * np.reshape([2, 1, 4], (3, 1, 1)) + 7)
    found = summed(bench.setup(leds=leds, patterns={"array": weights}), scan).data
    np.testing.assert_allclose(found, np.tensordot(weights, light, 1), rtol=1e-5)


def test_a_table_with_heights_places_each_led_at_its_own():
    leds = Leds(layout="file", positions_mm=np.array([[3.0, 0, 4], [0, 5, -12]]), distance_mm=50)
    np.testing.assert_allclose(illumination_na(leds), [[3 / 5, 0], [0, 5 / 13]])


def test_a_pixel_at_the_stated_saturation_is_ignored(bench):
    frames = np.random.default_rng(0).integers(900, 1000, (49, 16, 16))
    frames[3, 4, 5] = 1000
    corrected = correct_frames(
        bench.setup(frames={"saturation": 1000}), frames, Window(0, 0, 16, 16)
    )
    assert corrected.ignored.nonzero().tolist() == [[3, 4, 5]]


@pytest.mark.parametrize("magnification", [8, 11, 30])
def test_a_fine_cameras_frames_keep_their_field_and_their_finest_fringes(bench, magnification):
    """Intensity reaches 2 NA / λ, at the short end of the LED's spectrum."""
    setup = bench.setup({"magnification": magnification, "bandwidth_nm": 150})
    grid, field_um = grid_of(setup, Window(0, 0, 91, 91)), 91 * 6.5 / magnification
    np.testing.assert_allclose(grid.sample_um * grid.unpadded_shape, field_um)

    def fringes(count):
        wave = np.cos(np.pi * int(2 * field_um * 0.2 / 0.445) * (np.arange(count) + 0.5) / count)
        return torch.tensor(np.outer(wave, wave)[None], dtype=torch.float32)

    found, _ = on_model_grid(grid, CorrectedFrames(fringes(91), None))
    np.testing.assert_allclose(found, fringes(grid.unpadded_shape[0]), atol=1e-4)


@pytest.mark.parametrize("defocus_um", [0, 200])
def test_tiles_cover_the_field_and_overlap_by_the_blur_of_both(bench, defocus_um):
    setup, blur_px = bench.setup({"defocus_um": defocus_um}), max(8, defocus_um * 0.1 / PIXEL_UM)
    for width in range(230, 1200, 7):
        spans = [w.columns for w in sampling.tile_windows(setup, Window(0, 5, 20, width))]
        assert (spans[0].start, spans[-1].stop) == (5, 5 + width)
        assert all(one.stop - other.start >= 2 * blur_px for one, other in pairwise(spans))


def test_the_first_guess_holds_the_stated_share_of_the_lights_curvature(bench):
    setup = bench.setup(leds={"shape": (1, 1), "wavefront_curvature": 0.8})
    grid = grid_of(setup, Window(0, 0, 48, 64))
    start = make_tile(grid, torch.ones(1, 48, 64)).initial
    phase = torch.fft.ifft2(torch.fft.ifftshift(start.spectrum)).angle()
    expected = 0.8 * grid.wavefront_rad(grid.shape)
    np.testing.assert_allclose(phase[grid.unpadded], expected[grid.unpadded], atol=0.005)
