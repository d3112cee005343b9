import re

import numpy as np
import pytest
import torch

import codedlight
from codedlight.fpm import charts
from codedlight.fpm.calibration.corrections import describe_corrections
from codedlight.fpm.calibration.data import CalibrationData
from codedlight.fpm.calibration.search import search
from codedlight.fpm.diagnostics.scoring import score
from codedlight.fpm.specimens import cells


def solved(setup, frames, **options):
    return codedlight.reconstruct(codedlight.Capture(setup, frames), quality="fast", **options)


def test_a_knocked_array_and_a_lost_focus_are_measured(bench):
    spots = bench.spots_mm() * np.exp(1j * np.radians(3)) + (0.6 - 0.4j)
    frames, truth = bench.record((80, 80), spots, distance_mm=93, defocus_um=120)
    frames *= np.random.default_rng(0).uniform(0.8, 1.2, (49, 1, 1))
    result = solved(bench.setup(), frames + 100)
    found = result.details["calibration"][0]
    assert found["rotation_deg"] == pytest.approx(3, abs=0.4)
    assert found["offset_mm"] == pytest.approx([0.6, -0.4], abs=0.15)
    assert found["distance_mm"] == pytest.approx(93, abs=1.5)
    assert found["defocus_um"] == pytest.approx(120, abs=6)
    assert score(result.image, truth).phase_rmse_rad < 0.12
    assert any("turned" in note for note in result.notes)


def test_a_thick_phase_specimen_is_not_blamed_on_the_leds(bench):
    def thick(shape):
        return np.exp(3j * np.angle(cells(shape, 0.54)))

    frames, _ = bench.record(specimen=thick)
    found = codedlight.calibrate(codedlight.Capture(bench.setup(), frames))
    assert found.setup.leds.distance_mm == pytest.approx(90, abs=1)
    assert max((found.setup.leds.brightness or [[1]])[0]) < 1.3


@pytest.mark.parametrize("keys", [{"mirror_x": True}, {"rotation_deg": 90}])
def test_a_wrong_orientation_is_found_and_the_sign_is_chosen_and_told(bench, scan, keys):
    result = solved(bench.setup(leds=keys), scan.data)
    assert score(result.image, scan.truth).phase_rmse_rad < 0.1
    assert any("sign was chosen" in note for note in result.notes)


def test_the_stated_sign_is_kept(bench, scan):
    result = solved(bench.setup(leds={"rotation_deg": 180}), scan.data)
    assert score(result.image.conj(), scan.truth).phase_rmse_rad < 0.1


def test_longer_dark_field_exposures_are_found_unstated(bench, scan):
    longer = np.where(abs(bench.spots_mm()) > 9, 10, 1).astype(np.float32)
    result = solved(scan.setup, scan.data * longer[:, None, None])
    assert score(result.image, scan.truth).psnr_db > 33


def test_frames_lit_by_a_table_of_single_leds_get_their_own_exposure_times(bench):
    frames, _ = bench.record((48, 48), bench.spots_mm(5))
    setup = bench.setup(leds={"shape": (5, 5)}, patterns={"array": np.eye(25)[::-1]})
    times = np.ones(25, np.float32)
    times[[1, 7]] = 1.4, 0.7
    found = codedlight.calibrate(codedlight.Capture(setup, frames[::-1] * times[:, None, None]))
    measured = np.array(found.setup.frames.exposures_ms)
    # A trend with the LEDs' angle passes for the specimen's own, so compare with equal angles.
    peers = np.median(measured[[[3, 21, 23], [11, 13, 17]]], axis=1)
    assert measured[[1, 7]] / peers == pytest.approx([1.4, 0.7], rel=0.05)


def test_shuffled_frames_are_named_as_the_cause(scan):
    result = solved(scan.setup, np.random.default_rng(0).permutation(scan.data))
    assert "shuffled" in result.doubts[0]


def test_a_snake_scan_stated_as_rows_is_put_in_order(scan):
    frames = scan.data.reshape(7, 7, 64, 64).copy()
    frames[1::2] = frames[1::2, ::-1]
    result = solved(scan.setup, frames.reshape(49, 64, 64))
    assert score(result.image, scan.truth).phase_rmse_rad < 0.1
    assert any('order = "snake"' in note for note in result.notes)


@pytest.mark.parametrize(
    ("stated", "saved"), [("intensity", "amplitude"), ("amplitude", "intensity")]
)
def test_values_of_the_other_kind_are_read_as_what_they_are_and_told(bench, scan, stated, saved):
    frames = np.sqrt(scan.data) if saved == "amplitude" else scan.data
    result = solved(bench.setup(frames={"values": stated}), frames)
    assert result.verdict == "fits"
    assert any(f'values = "{saved}"' in note for note in result.notes)
    assert score(result.image, scan.truth).phase_rmse_rad < 0.1


def test_a_wrong_pitch_is_corrected_and_the_right_one_is_told(bench, scan):
    result = codedlight.reconstruct(
        codedlight.Capture(bench.setup(leds={"pitch_mm": 3.5}), scan.data)
    )
    assert result.verdict == "fits"
    told = re.search(r"pitch_mm = ([\d.]+) would fit", " ".join(result.notes))
    assert float(told[1]) == pytest.approx(5, rel=0.03)
    assert score(result.image, scan.truth).phase_rmse_rad < 0.05


def test_a_multiplexed_capture_starts_from_a_full_scans_calibration(bench):
    frames, truth = bench.record(spots_mm=-bench.spots_mm().conj() + 0.7, defocus_um=30)
    scan = codedlight.Capture(bench.setup(), frames)
    known = codedlight.calibrate(scan).setup
    ten = codedlight.simulate(codedlight.design(known, count=10), scan)
    stated = ten.setup.replace(leds=scan.setup.leds, optics=scan.setup.optics)
    result = solved(stated, ten.data, calibration=known)
    assert score(result.image, truth).phase_rmse_rad < 0.17
    assert "calibration" not in result.details


def test_the_search_finds_a_shifted_array_from_ten_frames_of_a_chart(bench):
    def chart(shape):
        return 1.05 - abs(charts.usaf_specimen(shape, 0.54, charts.usaf(6, 7)))

    frames, _ = bench.record(spots_mm=bench.spots_mm() + (1.1 - 0.9j), specimen=chart)
    scan = codedlight.Capture(bench.setup(), frames)
    ten = codedlight.simulate(codedlight.design(scan.setup, count=10), scan)
    data = CalibrationData(ten.setup, 0, torch.device("cpu"), ten.data, (), list(range(10)))
    assert search(data, ten.setup).setup.leds.offset_mm == pytest.approx([1.1, -0.9], abs=0.5)


def test_multiplexed_frames_out_of_order_are_flagged(scan):
    ten = codedlight.simulate(codedlight.design(scan.setup, count=10), scan)
    assert solved(ten.setup, np.roll(ten.data, 1, axis=0)).verdict == "doubtful"


@pytest.mark.parametrize("count", [None, 10], ids=["scan", "multiplexed"])
def test_a_right_setup_is_left_as_it_is(scan, count):
    capture = (
        codedlight.simulate(codedlight.design(scan.setup, count=count), scan) if count else scan
    )
    found = codedlight.calibrate(capture)
    unstated = {"wavefront_curvature": None, "size_mm": None}
    assert found.setup.leds.replace(**unstated) == scan.setup.leds
    assert found.setup.optics.numerical_aperture == 0.1
    assert found.setup.frames == capture.setup.frames
    assert found.setup.optics.defocus_um[0] == pytest.approx(0, abs=5)
    assert not found.doubts


def test_the_width_of_leds_that_the_edge_cuts_is_measured(bench, light_through):
    def domes(shape):
        y, x = (np.cos(np.arange(side) / 14) ** 2 for side in shape)
        return np.exp(1.5j * (y[:, None] * x) ** 3 + 0.3j * np.angle(cells(shape, 0.54)))

    light = light_through(domes, 97, side=5, led_width_na=1.5 / 97)
    setup = bench.setup(leds={"shape": (5, 5), "distance_mm": 97, "wavefront_curvature": 0})
    draws = np.random.default_rng(0).poisson(20_000 * light, (3, *light.shape))
    found = [codedlight.calibrate(codedlight.Capture(setup, frames)).setup for frames in draws]
    assert np.median([each.leds.size_mm for each in found]) == pytest.approx(1.5, rel=0.5)


def test_bare_leds_are_told_from_plane_waves_by_the_frames_at_the_edge(bench, light_through):
    def faint(shape):
        return cells(shape, 0.54) ** 0.3

    setup, found = bench.setup(leds={"shape": (5, 5), "distance_mm": 99}), []
    for radius_um in (np.inf, 99_000):
        light = light_through(faint, 99, side=5, wavefront_radius_um=radius_um)
        draws = np.random.default_rng(0).poisson(20_000 * light, (3, *light.shape))
        fits = (codedlight.calibrate(codedlight.Capture(setup, frames)).setup for frames in draws)
        # In so small a field, one draw in four leaves the choice to the tiles.
        curvatures = (fit.leds.wavefront_curvature for fit in fits)
        found.append(next(each for each in curvatures if each is not None))
    assert found == [0, 1]


def test_frames_that_come_one_late_are_not_taken_for_a_shifted_array(bench):
    frames, _ = bench.record((48, 48), bench.spots_mm(3) * 1.3)
    setup = bench.setup(leds={"shape": (3, 3), "pitch_mm": 6.5})
    assert solved(setup, np.roll(frames, 1, axis=0)).verdict == "doubtful"


def test_an_offset_of_a_whole_pitch_is_told_as_a_possible_slip_of_the_frames(bench):
    stated = bench.setup()
    for offset_mm, told in ((1.0, False), (4.6, True)):
        notes = describe_corrections(stated, bench.setup(leds={"offset_mm": (offset_mm, 0)})).notes
        assert any("late by one" in note for note in notes) == told
