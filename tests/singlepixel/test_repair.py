"""Spikes, slips, drift and excess noise, which each frame is freed of by its own readings."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from codedlight import SinglePixelSetup, prepare, simulate
from codedlight.core.metrics import psnr_db
from codedlight.singlepixel.calibration.drift import regress
from codedlight.singlepixel.calibration.prediction import predictor_of
from codedlight.singlepixel.calibration.slips.moves import Slips
from codedlight.singlepixel.specimens import nuclei

CELLS = nuclei(6, (64, 64), diameter_px=14)
SEQUENCY = {"family": "hadamard", "order": "sequency", "shape": (32, 32), "count": 160}
RANDOM = {"family": "random", "shape": (16, 16), "count": 300}
FOURIER = {"family": "fourier", "shape": (32, 32), "count": 161}
LARGE = {"family": "hadamard", "order": "cake-cutting", "count": 2500}


def record(patterns=SEQUENCY, mode="pairs", photons=3000, images=CELLS):
    setup = SinglePixelSetup(image={"shape": (64, 64)}, patterns=patterns, readings={"mode": mode})
    return simulate(setup, images, photons=photons)


def loss_db(capture, faulty):
    """What the faulty readings lose against the clean ones, and their result."""
    run = prepare(capture.setup, quality="fast")
    clean, result = run(capture.data), run(faulty)
    assert not result.doubts
    return (
        psnr_db(clean.image, capture.truth) - psnr_db(result.image, capture.truth)
    ).mean(), result


def slipped(readings, at, by):
    """Frames that lack ``by`` readings from ``at``, or have −``by`` of them twice."""
    order = np.arange(readings.shape[1])
    order = (
        np.delete(order, np.s_[at : at + by])
        if by > 0
        else np.insert(order, at, order[at : at - by])
    )
    return readings[:, np.resize(order, readings.shape[1] + 2)[: readings.shape[1]]]


@pytest.mark.parametrize("mode", ["pairs", "differences", "single"])
@pytest.mark.parametrize("patterns", [SEQUENCY, RANDOM, LARGE])
def test_clean_frames_need_no_repair(patterns, mode):
    capture = record(patterns, mode, 2e4)
    details = prepare(capture.setup, quality="fast")(capture.data).details
    assert not {"spikes", "slips", "drift"} & details.keys()


@pytest.mark.parametrize("at", [0, 2, 7, 100, 319])
@pytest.mark.parametrize("gain", [0, 4])
def test_a_spike_or_a_dropout_in_a_pair_is_left_out(at, gain):
    capture = record()
    faulty = capture.data.copy()
    faulty[:, at] *= gain
    loss, result = loss_db(capture, faulty)
    assert loss < 0.5
    assert result.details["spikes"] == len(CELLS)
    assert any("far from what the others predict" in note for note in result.notes)


@pytest.mark.parametrize("mode", ["differences", "single"])
@pytest.mark.parametrize("patterns", [SEQUENCY, RANDOM, LARGE])
def test_spikes_are_left_out_without_pairs_too(patterns, mode):
    capture = record(patterns, mode, 2e4)
    faulty = capture.data.copy()
    faulty[:, [70, 120, 150]] += [6e4, 3e4, 9e4]
    loss, result = loss_db(capture, faulty)
    assert loss < 0.3
    assert result.details["spikes"] == 3 * len(CELLS)


@pytest.mark.parametrize("mode", ["pairs", "differences", "single"])
def test_a_grating_that_matches_one_pattern_is_no_spike(mode):
    y, x = np.indices((64, 64))
    gratings = np.array([x // 8 % 2, (y // 8 + x // 8) % 2, (x // 8 % 2) * (0.5 + CELLS[0])], float)
    capture = record(SEQUENCY | {"count": 1024}, mode, 1e6, gratings)
    result = prepare(capture.setup, quality="fast")(capture.data)
    assert psnr_db(result.image, capture.truth).min() > 20
    assert not {"spikes", "slips"} & result.details.keys()


@pytest.mark.parametrize("at", [0, 1, 30, 101])
@pytest.mark.parametrize("by", [1, -1])
def test_a_lost_or_doubled_reading_of_a_pair_is_put_right(at, by):
    capture = record()
    loss, result = loss_db(capture, slipped(capture.data, at, by))
    assert loss < 0.7
    frames, places, steps = np.transpose(result.details["slips"])
    assert (frames.tolist(), set(steps)) == (list(range(len(CELLS))), {by})
    assert abs(np.median(places) - at) <= 3


@pytest.mark.parametrize("by", [2, -2])
def test_a_lost_or_doubled_pair_is_put_right(by):
    capture = record(RANDOM, photons=1e5)
    loss, result = loss_db(capture, slipped(capture.data, 80, by))
    assert loss < 0.3
    assert any(note.startswith("A pair was") for note in result.notes)


@pytest.mark.parametrize("at", [0, 40])
@pytest.mark.parametrize("by", [1, -1])
@pytest.mark.parametrize("mode", ["differences", "single"])
def test_a_slip_is_put_right_without_pairs_too(mode, by, at):
    capture = record(RANDOM, mode, 1e5)
    assert loss_db(capture, slipped(capture.data, at, by))[0] < 0.3


@pytest.mark.parametrize("by", [1, -1])
@pytest.mark.parametrize("mode", ["differences", "single"])
@pytest.mark.parametrize("patterns", [SEQUENCY, FOURIER])
def test_a_slip_is_found_on_a_bright_ground_where_no_light_turns_negative(patterns, mode, by):
    capture = record(patterns, mode, 1e5, CELLS + 0.5)
    _, result = loss_db(capture, slipped(capture.data, 30, by))
    _, places, steps = np.transpose(result.details["slips"])
    assert steps.tolist() == [by] * len(CELLS)
    assert np.median(abs(places - 30)) <= 2


@pytest.mark.parametrize("mode", ["differences", "single"])
@pytest.mark.parametrize("patterns", [SEQUENCY, FOURIER])
def test_a_spike_on_a_bright_ground_is_left_out_and_taken_for_no_slip(patterns, mode):
    capture = record(patterns, mode, 1e6, CELLS + 2)
    faulty = capture.data.copy()
    faulty[:, [48, 140]] += 3e5
    loss, result = loss_db(capture, faulty)
    assert loss < 0.3
    assert (result.details["spikes"], "slips" in result.details) == (2 * len(CELLS), False)


@pytest.mark.parametrize(("images", "failed"), [(CELLS, []), (1.1 - CELLS, ["unsigned"])])
def test_without_the_all_on_reading_only_a_dark_ground_vouches_for_the_sign(images, failed):
    capture = record(mode="differences", photons=1e6, images=images)
    result = prepare(capture.setup, quality="fast")(slipped(capture.data, 0, 1))
    assert result.details["failed_tests"] == failed


def test_two_slips_and_a_spike_in_one_frame_are_all_put_right():
    capture = record(photons=1e5)
    faulty = slipped(slipped(capture.data, 241, 1), 90, 1)
    faulty[:, 200] *= 4
    assert loss_db(capture, faulty)[0] < 0.2


def test_under_random_patterns_two_slips_are_put_right_or_doubted():
    capture = record(RANDOM, photons=1e5)
    faulty = slipped(slipped(capture.data, 451, 1), 90, 1)
    faulty[:, 200] *= 4
    run = prepare(capture.setup, quality="fast")
    clean, result = run(capture.data), run(faulty)
    losses = psnr_db(clean.image, capture.truth) - psnr_db(result.image, capture.truth)
    passed = result.frame_verdicts != "doubtful"
    assert losses[passed].max() < 0.5


@pytest.mark.parametrize("mode", ["pairs", "single"])
@pytest.mark.parametrize("patterns", [SEQUENCY, RANDOM])
def test_a_fading_source_is_measured_and_undone(patterns, mode):
    capture = record(patterns, mode, 2e4)
    loss, result = loss_db(capture, capture.data * np.linspace(1, 0.8, capture.data.shape[1]))
    assert loss < 0.5
    assert result.details["drift"] == pytest.approx(-0.2, abs=0.03)


def test_noise_beyond_the_shot_noise_is_found_from_the_sums():
    capture = record()
    noisy = capture.data + np.random.default_rng(0).normal(0, 60, capture.data.shape)
    result = prepare(capture.setup, quality="fast")(noisy)
    assert result.details["noise"] == pytest.approx(np.sqrt(3000 + 2 * 60**2), rel=0.1)


@pytest.mark.parametrize("mode", ["differences", "single"])
def test_noise_beyond_the_shot_noise_is_found_from_the_finest_patterns_too(mode):
    capture = record(SEQUENCY | {"count": 1024}, mode, 2000, CELLS + 0.3)
    noisy = capture.data + np.random.default_rng(0).normal(0, 60, capture.data.shape)
    told = capture.setup.replace(readings={"mode": mode, "noise": np.sqrt(2000 + 60**2)})
    found, known = (prepare(setup, quality="fast")(noisy) for setup in (capture.setup, told))
    assert (
        psnr_db(found.image, capture.truth).mean()
        > psnr_db(known.image, capture.truth).mean() - 0.3
    )


@pytest.mark.parametrize("patterns", [SEQUENCY, RANDOM, LARGE])
def test_left_out_errors_are_as_large_as_the_model_expects(patterns):
    capture = record(patterns, photons=2e4)
    fit = predictor_of(capture.setup, torch.device("cpu")).fit(capture.data.astype(float))
    for scores, precisions in zip(fit.own_scores, fit.precisions, strict=True):
        assert (scores[:, 1:] ** 2 / precisions[:, 1:]).mean() == pytest.approx(1, abs=0.25)


def test_a_left_out_reading_is_predicted_without_its_own_value():
    capture = record()
    light, missing = capture.data.astype(float)[:, None], np.zeros((len(CELLS), 1, 320), bool)
    missing[..., [5, 8, 200]] = True
    fit = predictor_of(capture.setup, torch.device("cpu")).fit(light[:, 0])
    predicted = fit.imputed(light + 1e4 * missing, missing)
    np.testing.assert_allclose(predicted, fit.imputed(light, missing), rtol=1e-4)
    assert abs(predicted - light).max() < 4 * np.sqrt(3000)


def test_regression_gives_the_evidence_and_posterior_of_a_normal_model():
    rng = np.random.default_rng(0)
    curves, data, sizes = rng.normal(size=(3, 12)), rng.normal(size=12), np.array([2, 0.5, 0])
    gain, means, _ = regress(curves @ curves.T, curves @ data, sizes)
    covariance = np.eye(12) + curves.T * sizes**2 @ curves
    duals = np.linalg.solve(covariance, data)
    assert gain == pytest.approx(
        (data @ data - data @ duals - np.linalg.slogdet(covariance)[1]) / 2
    )
    np.testing.assert_allclose(means, sizes**2 * (curves @ duals))


@given(st.integers(0, 36), st.sampled_from([1, -1, 2, -2]))
def test_undoing_a_slip_returns_every_reading_that_was_kept(at, by):
    true = np.arange(40)[None]
    sources, gaps = Slips(np.array([at]), np.array([by])).sources(40)
    assert gaps.sum() == abs(by)
    assert (np.take_along_axis(slipped(true, at, by), sources, 1) == true)[~gaps].all()


@pytest.mark.parametrize("mode", ["pairs", "differences", "single"])
def test_the_peaks_of_a_checkerboard_are_not_moved_to_coarser_patterns(mode):
    y, x = np.indices((64, 64))
    boards = np.array([0.05 + ((y + shift) // 8 + (x + shift) // 10) % 2 for shift in range(6)])
    capture = record(SEQUENCY | {"count": 341}, mode, 1e6, boards)
    assert (
        not {"spikes", "slips"}
        & prepare(capture.setup, quality="fast")(capture.data).details.keys()
    )


def test_a_dropout_on_an_even_field_is_doubted_since_a_grating_reads_the_same():
    capture = record(mode="single", photons=1e5, images=np.ones((1, 64, 64)))
    faulty = capture.data.copy()
    faulty[:, 37] = 0
    assert prepare(capture.setup, quality="fast")(faulty).details["failed_tests"] == ["shifted"]
