"""What a capture's readings tell of its instrument. An independent simulator makes them."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg

from benchmarks.spi_simulator import Faults, light_of, pictures_of, readings_of
from codedlight import Capture, SinglePixelSetup, calibrate, load, reconstruct, simulate
from codedlight.core.metrics import correlation, psnr_db
from codedlight.singlepixel.physics.forward import ForwardModel
from codedlight.singlepixel.specimens import microspheres, nuclei

CELLS = nuclei(8, (64, 64), diameter_px=14)
SEQUENCY = {"family": "hadamard", "order": "sequency", "shape": (32, 32), "count": 164}
RANDOM = {"family": "random", "shape": (16, 16), "count": 400}
COMPLETE = {"family": "hadamard", "shape": (16, 16)}


def instrument(patterns=SEQUENCY, mode="pairs", unit="photons", shape=(64, 64)):
    readings = {"mode": mode, "unit": unit}
    return SinglePixelSetup(image={"shape": shape}, patterns=patterns, readings=readings)


def record(setup, images=CELLS, photons=3000, **faults):
    mode, faults = setup.readings.mode, Faults(**faults)
    pictures = pictures_of(ForwardModel.from_setup(setup).patterns().numpy(), mode, setup.zoom)
    light, truth = light_of(pictures, images, photons, mode, faults)
    return Capture(setup, readings_of(light, mode, faults, np.random.default_rng(0)), truth)


def score(capture, **options):
    result = reconstruct(capture, quality="fast", **options)
    assert result.verdict == "fits"
    return psnr_db(result.image, capture.truth).mean()


@pytest.mark.parametrize("mode", ["pairs", "differences", "single"])
@pytest.mark.parametrize("patterns", [SEQUENCY, RANDOM, COMPLETE])
@pytest.mark.parametrize("photons", [3000, 1e8])
def test_a_sound_instrument_is_left_as_stated(patterns, mode, photons):
    capture = record(instrument(patterns, mode), photons=photons)
    assert "calibration" not in reconstruct(capture, quality="fast").details


@pytest.mark.parametrize("model", [None, "nuclei"])
@pytest.mark.parametrize(
    "faults",
    [
        {"complement_gain": 0.95},
        {"swapped": True},
        {"blur_px": 0.8, "haze": 0.3, "haze_px": 5},
        {"swapped": True, "spikes": 1, "fading": 0.2},
        {"complement_gain": 0.95, "slip": 1, "haze": 0.3},
    ],
)
def test_faults_cost_little_with_a_model_and_without(faults, model):
    setup, cells = instrument(shape=(128, 128)), nuclei(8)
    clean = score(record(setup, cells), model=model)
    assert score(record(setup, cells, **faults), model=model) > clean - 1


def test_the_fitted_instrument_is_the_one_that_was_simulated():
    faults = {"complement_gain": 0.9, "swapped": True, "blur_px": 0.8, "haze": 0.4, "haze_px": 6}
    found = calibrate(record(instrument(), photons=3e4, **faults))
    table, optics = found.setup.readings, found.setup.optics
    assert (table.swapped, table.inverted) == (True, False)
    assert table.complement_gain == pytest.approx(0.9, abs=0.01)
    assert (optics.blur_px, optics.haze, optics.haze_px) == pytest.approx((0.8, 0.4, 6), rel=0.3)
    assert (
        sum("swapped" in note or "haze" in note or "Complements" in note for note in found.notes)
        == 3
    )


def test_a_trusted_setup_is_not_repaired_but_doubted():
    result = reconstruct(record(instrument(), swapped=True), calibrate=False)
    assert result.verdict == "doubtful"
    assert "calibration" not in result.details


def test_a_key_that_the_setup_states_is_not_fitted():
    capture = record(instrument(), complement_gain=0.9)
    stated = capture.setup.replace(readings=capture.setup.readings.replace(complement_gain=0.92))
    assert calibrate(Capture(stated, capture.data)).setup.readings.complement_gain == 0.92


@pytest.mark.parametrize("offset", [0, 2.5])
@pytest.mark.parametrize("mode", ["pairs", "differences", "single"])
@pytest.mark.parametrize("patterns", [SEQUENCY, RANDOM])
def test_a_detector_whose_voltage_falls_with_the_light_gives_a_positive(patterns, mode, offset):
    capture = record(instrument(patterns, mode, None), CELLS[:1], 3e4)
    volts = offset * (mode != "differences") - 2e-5 * capture.data
    result = reconstruct(Capture(capture.setup, volts), quality="fast")
    assert result.details["calibration"]["readings"]["inverted"]
    assert psnr_db(result.image / 2e-5, capture.truth)[0] > score(capture) - 1


@pytest.mark.parametrize("mode", ["pairs", "differences", "single"])
@pytest.mark.parametrize(
    ("patterns", "shown"),
    [
        *((COMPLETE, order) for order in ("sequency", "walsh", "spyrit", "paley", "zig-zag")),
        *((SEQUENCY, order) for order in ("cake-cutting", "zig-zag", "deepinv-zig-zag")),
    ],
)
def test_another_hadamard_order_is_found_and_named(patterns, shown, mode):
    capture = record(instrument(patterns | {"order": shown}, mode), CELLS[:2], 3e4)
    result = reconstruct(Capture(instrument(patterns, mode), capture.data), quality="fast")
    assert psnr_db(result.image, capture.truth).mean() > score(capture) - 0.1
    assert sum("[patterns] order" in note for note in result.notes) == 1


def test_oblong_patterns_that_were_shown_column_by_column_are_found():
    stored = np.random.default_rng(0).choice([-1, 1], (300, 12, 16))
    shown = stored.reshape(300, 16, 12).swapaxes(1, 2)
    capture = record(instrument({"array": shown}, shape=(48, 64)), CELLS[:1, :48], 3e4)
    stated = Capture(instrument({"array": stored}, shape=(48, 64)), capture.data, capture.truth)
    assert score(stated) == pytest.approx(score(capture), abs=0.1)


def test_left_out_readings_raise_the_regularisation_for_a_specimen_of_flat_regions():
    setup = instrument(RANDOM | {"shape": (32, 32)}, shape=(32, 32))
    capture = record(setup, microspheres(3, (32, 32), diameter_px=12), 2e4)
    chosen, usual = reconstruct(capture), reconstruct(capture, calibrate=False)
    assert chosen.details["calibration"] == {"image": {"regularisation": 4}}
    assert (psnr_db(chosen.image, capture.truth) > psnr_db(usual.image, capture.truth)).all()


@pytest.mark.parametrize("photons", [3e5, 1e7])
@pytest.mark.parametrize(
    ("mode", "unit"), [("pairs", None), ("differences", None), ("differences", "photons")]
)
@pytest.mark.parametrize("kind", ["lines", "specks", "grain", "cells"])
def test_a_complete_set_is_never_worse_than_its_plain_inverse(kind, mode, unit, photons):
    rng, (y, x) = np.random.default_rng(0), np.indices((32, 32))
    image = {
        "lines": 1 - 0.5 * ((y == 2 * x - 9) | ((x == 22) & (y > 4)) | (y + x == 37)),
        "specks": 1 + x / 32 + 0.3 * rng.normal(size=x.shape) * (rng.random(x.shape) < 0.1),
        "grain": rng.random(x.shape),
        "cells": CELLS[0, :32, :32],
    }[kind]
    capture = record(instrument({"family": "hadamard"}, mode, unit, (32, 32)), image[None], photons)
    values = capture.data[0, ::2] - capture.data[0, 1::2] if mode == "pairs" else capture.data[0]
    plain = (scipy.linalg.hadamard(1024) @ values / 1024).reshape(1, 32, 32)
    result = reconstruct(capture)
    assert not result.doubts
    assert psnr_db(result.image, capture.truth) > psnr_db(plain, capture.truth) - 0.1


@pytest.mark.parametrize(
    "name", ["spi_photon_counts", "spi_inverted", "spi_walsh_pairs", "spi_line_drawing"]
)
def test_other_laboratories_captures_agree_with_their_plain_inverses(shared, name):
    capture = load(shared / "captures" / name)
    values, setup = np.array(capture.data[...], float), capture.setup
    values = values[::2] - values[1::2] if setup.readings.mode == "pairs" else values
    patterns = ForwardModel.from_setup(setup).patterns().numpy()
    if name == "spi_walsh_pairs":
        patterns = np.load(shared / "captures" / name / "shown.npz")["patterns"]
    rows = np.c_[patterns.reshape(len(values), -1), np.full(len(values), name == "spi_inverted")]
    plain = np.linalg.lstsq(rows.astype(float), values)[0][:-1].reshape(setup.image.shape)
    result = reconstruct(capture)
    assert result.verdict == "fits"
    # In the plain inverse, the first column holds any offset and drift.
    found = correlation(result.image[:, 1:], plain[:, 1:] * (-1 if name == "spi_inverted" else 1))
    assert found > (0.75 if name in ("spi_photon_counts", "spi_walsh_pairs") else 0.85)


def test_readings_of_other_patterns_are_doubted(shared):
    assert reconstruct(shared / "captures" / "spi_wrong_patterns").verdict == "doubtful"


def test_a_slip_is_found_where_dim_complements_put_a_step_in_the_sums():
    setup, bright = instrument(), CELLS[:1] + CELLS.max()
    clean = score(record(setup, bright, 2e5))
    assert score(record(setup, bright, 2e5, complement_gain=0.85, slip=1, slip_at=0.4)) > clean - 1


def test_a_scrambled_frame_has_no_say_in_the_calibration():
    capture = record(instrument(), photons=2e5)
    capture.data[3] = np.random.default_rng(0).permutation(capture.data[3])
    assert "calibration" not in reconstruct(capture, quality="fast").details


def test_a_slip_among_phase_stepped_fringes_is_put_right():
    setup = instrument({"family": "fourier", "steps": 4, "shape": (32, 32), "count": 400}, "single")
    capture = simulate(setup, CELLS[:1], photons=2e6)
    lost = np.delete(capture.data, 41, axis=1)
    assert score(replace(capture, data=np.c_[lost, lost[:, -1]])) > score(capture) - 1


def test_dim_complements_are_found_in_most_lone_frames_and_in_no_sound_one():
    def gains(**faults):
        capture = record(instrument(), **faults)
        frames = [Capture(capture.setup, frame) for frame in capture.data]
        return np.array([calibrate(one).setup.readings.complement_gain for one in frames])

    assert (gains() == 1).all()
    assert (abs(gains(complement_gain=0.95) - 0.95) < 0.02).mean() >= 0.75


@pytest.mark.parametrize("sign", [1, -1])
def test_dim_complements_are_found_over_a_large_offset_of_either_sign(sign):
    capture = record(instrument(RANDOM, unit=None), CELLS[:1], 1e4, complement_gain=0.92)
    found = calibrate(replace(capture, data=3e4 + sign * capture.data)).setup.readings
    assert found.inverted == (sign < 0)
    assert found.complement_gain == pytest.approx(0.92, abs=0.01)


@pytest.mark.parametrize("mode", ["pairs", "differences", "single"])
@pytest.mark.parametrize("period", [4, 5.3, 8])
def test_a_grating_is_not_put_in_another_order_to_make_it_coarser(period, mode):
    stripes = np.sin((np.arange(32) + 0.3) * 2 * np.pi / period) > 0
    image = 0.1 + np.tile(stripes, (1, 32, 1))
    capture = record(instrument({"family": "hadamard"}, mode, shape=(32, 32)), image, 1e6)
    assert correlation(reconstruct(capture).image, capture.truth).min() > 0.95


@pytest.mark.parametrize("mode", ["differences", "single"])
@pytest.mark.parametrize(
    "family", [{"family": "hadamard", "order": "sequency"}, {"family": "fourier"}]
)
def test_a_bar_target_is_taken_neither_for_spikes_nor_for_noise(family, mode):
    image = np.zeros((1, 32, 32))
    image[0, 3:13, 4:14], image[0, 15:30, 14:29] = (
        np.arange(10) % 4 < 2,
        (np.arange(15) % 6 < 3)[:, None],
    )
    capture = record(
        instrument(family | {"count": 341}, mode, shape=(32, 32)), 1 - 0.8 * image, 2e6
    )
    result = reconstruct(capture)
    assert not result.doubts
    assert not {"spikes", "slips"} & result.details.keys()
    assert correlation(result.image, capture.truth).min() > 0.9
