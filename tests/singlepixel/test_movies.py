"""Cycling patterns, and frames that inform each other. Fields are small, so that this is quick."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

import codedlight
from codedlight import Capture, InputError, SinglePixelSetup
from codedlight.core.metrics import psnr_db
from codedlight.core.settings import Settings
from codedlight.singlepixel.learned import cycles
from codedlight.singlepixel.learned.patterns import DesignProblem
from codedlight.singlepixel.learned.prior import Prior
from codedlight.singlepixel.specimens import nuclei

SHAPE, COUNT, CYCLE, FRAMES, PHOTONS = (64, 64), 32, 5, 15, 6000
INSTRUMENT = SinglePixelSetup(image={"shape": SHAPE}, patterns={"shape": (16, 16)})
FIELD = nuclei(1, (64, 128), diameter_px=18, seed=5)[0]
STILL = np.repeat(FIELD[None, :, :64], FRAMES, 0)


def drifting(speed_px):
    shifted = [ndimage.shift(FIELD, (0, -speed_px * t), order=1) for t in range(FRAMES)]
    return np.array(shifted)[..., :64]


@pytest.fixture(scope="module")
def cycling():
    return codedlight.design(INSTRUMENT, count=COUNT, cycle=CYCLE, photons=PHOTONS, zoom=4)


@pytest.fixture(scope="module")
def fixed():
    return codedlight.design(INSTRUMENT, count=COUNT, photons=PHOTONS, zoom=4)


@pytest.fixture(scope="module")
def capture(cycling):
    return codedlight.simulate(cycling, drifting(0.3), photons=PHOTONS)


@pytest.fixture(scope="module")
def result(capture):
    return codedlight.reconstruct(capture)


def decibels(capture, **options):
    return psnr_db(codedlight.reconstruct(capture, **options).image, capture.truth).mean()


def test_frame_t_is_read_with_set_t_mod_the_cycle(cycling):
    movie, patterns = drifting(1), cycling.patterns.array.repeat(4, 1).repeat(4, 2)
    assert (cycling.patterns.per_frame, len(patterns)) == (COUNT, CYCLE * COUNT)
    sets = patterns.reshape(CYCLE, COUNT, *SHAPE)[np.arange(FRAMES) % CYCLE]
    expected = np.einsum("tnyx,tyx->tn", sets > 0, movie)
    assert codedlight.simulate(cycling, movie).data[:, ::2] == pytest.approx(expected, rel=1e-4)
    operator, image = codedlight.operator(cycling), torch.from_numpy(movie).double()
    data = operator.forward(image)
    assert data[:, ::2].numpy() == pytest.approx(expected, rel=1e-4)
    assert float((operator.adjoint(data) * image).sum()) == pytest.approx(float((data**2).sum()))


def test_each_set_stands_alone_and_the_sets_complete_each_other(cycling, fixed):
    tiles = nuclei(12, SHAPE, diameter_px=18, seed=1)

    def of(setup):
        return decibels(codedlight.simulate(setup, tiles, photons=PHOTONS), calibrate=False)

    best = of(fixed)
    assert min(of(cycling.of_set(number)) for number in (0, 3)) > best - 1.5
    assert of(cycling.whole_cycle) > best + 3


@pytest.mark.parametrize(("speed_px", "gain_db"), [(0, 3.5), (1.5, 2.5)])
def test_neighbours_inform_a_specimen_that_is_still_or_can_be_followed(
    cycling, fixed, speed_px, gain_db
):
    movie = drifting(speed_px)
    shared, alone = (codedlight.simulate(one, movie, photons=PHOTONS) for one in (cycling, fixed))
    assert decibels(shared) > decibels(alone) + gain_db


def test_a_sound_movie_fits_and_says_what_was_shared(result):
    assert (result.frame_verdicts == "fits").all()
    assert result.details["sharing"]["images"] == FRAMES
    assert f"time points informed {FRAMES} of {FRAMES}" in " ".join(result.notes)


def test_a_flash_stays_in_its_own_frame_and_the_intervals_hold(cycling):
    is_bead = np.hypot(*(np.indices(SHAPE) - np.array([20, 44])[:, None, None])) < 5
    movie = STILL.copy()
    movie[7] += STILL.max() * is_bead
    capture = codedlight.simulate(cycling, movie, photons=PHOTONS)
    result = codedlight.reconstruct(capture, model="nuclei", intervals=True)
    scale = movie.sum((1, 2), keepdims=True) / PHOTONS
    added = (result.image * scale - STILL)[:, is_bead].mean(1) / STILL.max()
    added -= np.median(added)
    assert added[7] > 0.6
    assert abs(added[[6, 8]]).max() < 0.15
    assert (abs(result.image - capture.truth) <= result.interval.image).mean((1, 2)).min() > 0.8


def test_unrelated_frames_keep_their_own_images(cycling):
    tiles = nuclei(10, SHAPE, diameter_px=18, seed=2)
    capture = codedlight.simulate(cycling, tiles, photons=PHOTONS)
    assert decibels(capture) > decibels(capture, neighbours=0) - 0.1


def test_no_frame_is_informed_from_beyond_its_neighbours(capture):
    run, data = codedlight.prepare(capture.setup, neighbours=3, quality="fast"), capture.data[:8]
    before, after = run(data).image, run(np.r_[data[:7], data[2:3]]).image
    assert abs(after[:4] - before[:4]).max() < 1e-4 * before.max()
    assert abs(after[6] - before[6]).max() > 1e-3 * before.max()


def test_fixed_patterns_share_only_when_asked(fixed):
    capture = codedlight.simulate(fixed, STILL, photons=200)
    assert "sharing" not in codedlight.reconstruct(capture).details
    assert decibels(capture, neighbours=14) > decibels(capture) + 1


def test_a_bad_frame_is_named_and_does_not_spoil_the_rest(capture, result):
    data = capture.data.copy()
    data[4], data[10] = 0, np.random.default_rng(0).permutation(data[10].reshape(-1, 2)).ravel()
    spoiled = codedlight.reconstruct(replace(capture, data=data))
    assert np.flatnonzero(spoiled.frame_verdicts == "doubtful").tolist() == [4, 10]
    losses = psnr_db(result.image, capture.truth) - psnr_db(spoiled.image, capture.truth)
    # Two of the 15 frames are gone, and with them a third of two sets' light.
    assert np.delete(losses, [4, 10]).mean() < 1.5


def test_a_series_that_begins_in_mid_cycle_is_put_right(capture):
    late = Capture(capture.setup, capture.data[2:], capture.truth[2:])
    found = codedlight.reconstruct(late)
    assert (found.details["set_offsets"], found.verdict) == ([[0, 2]], "fits")
    assert psnr_db(found.image, late.truth).mean() > decibels(capture) - 0.7
    assert codedlight.reconstruct(late, neighbours=0).verdict != "fits"


@pytest.mark.parametrize("neighbours", [None, 0])
def test_mirrors_that_never_move_on_to_the_next_set_are_doubted(cycling, capture, neighbours):
    stuck = codedlight.simulate(cycling.of_set(0), drifting(0.3), photons=PHOTONS).data
    found = codedlight.reconstruct(replace(capture, data=stuck), neighbours=neighbours)
    assert "stray" in found.details["failed_tests"]
    assert (found.frame_verdicts == "doubtful").all()


def test_a_still_specimen_does_not_vouch_for_the_wrong_patterns(cycling):
    capture = codedlight.simulate(cycling, STILL, photons=PHOTONS)
    sets = cycling.patterns.array.reshape(CYCLE, COUNT, 16, 16)
    wrong = np.concatenate([np.rot90(one, turns, (1, 2)) for turns, one in enumerate(sets)])
    setup = capture.setup.replace(patterns={"array": wrong, "per_frame": COUNT})
    assert (
        "unrelated" in codedlight.reconstruct(replace(capture, setup=setup)).details["failed_tests"]
    )


def test_time_or_depth_is_chosen_by_which_neighbours_are_alike(cycling):
    planes = np.stack([STILL[:6], STILL[:6, ::-1, ::-1]], 1)
    setup = cycling.replace(axes={"names": ["t", "z"]})
    capture = codedlight.simulate(setup, planes, photons=PHOTONS)
    data = capture.data.copy()
    data[4, 0] = 0
    found = codedlight.reconstruct(replace(capture, data=data), quality="fast")
    assert found.details["sharing"]["axis"] == "t"
    assert np.argwhere(found.frame_verdicts == "doubtful").tolist() == [[4, 0]]


def test_a_long_series_is_shared_across_its_batches(cycling, monkeypatch):
    capture = codedlight.simulate(cycling, STILL, photons=PHOTONS)
    whole = decibels(capture, quality="fast")
    monkeypatch.setattr("codedlight.singlepixel.solvers.series.MOST_WINDOW_FRAMES", 8)
    assert decibels(capture, quality="fast") == pytest.approx(whole, abs=0.2)


@pytest.mark.parametrize("model", [None, "nuclei"])
def test_the_live_view_gains_from_the_past_and_never_sees_the_future(cycling, model):
    capture = codedlight.simulate(cycling, STILL, photons=PHOTONS)
    settings, numbers = Settings(model=model, quality="fast"), np.arange(FRAMES)
    whole, in_parts = (capture.setup.microscope.live_solver(capture.setup, settings) for _ in "12")
    images = whole(capture.data, numbers)
    parts = [in_parts(capture.data[part], numbers[part]) for part in (np.s_[:4], np.s_[4:])]
    assert abs(np.concatenate(parts) - images).max() < 1e-3 * images.max()
    alone = decibels(capture, model=model, neighbours=0)
    assert psnr_db(images, capture.truth)[-CYCLE:].mean() > alone + 1


def test_evaluate_and_the_report_follow_the_cycle(capture, result, tmp_path):
    (row,) = codedlight.evaluate(capture, methods=["auto"], counts=[COUNT]).rows
    assert row.psnr_db == pytest.approx(psnr_db(result.image, capture.truth).mean(), abs=0.01)
    codedlight.reconstruct(capture, quality="fast", report=tmp_path / "page.html")
    assert "their neighbours informed" in (tmp_path / "page.html").read_text("utf-8")


def test_what_cannot_cycle_or_share_is_refused(cycling, capture):
    with pytest.raises(InputError, match="does not divide the 160 patterns"):
        cycling.replace(patterns=cycling.patterns.replace(per_frame=50))
    with pytest.raises(InputError, match="Leave out neighbours"):
        codedlight.reconstruct(capture, method="back-projection", neighbours=2)
    with pytest.raises(InputError, match="whole number from 0"):
        codedlight.reconstruct(capture, neighbours=-1)
    with pytest.raises(InputError, match="one set"):
        codedlight.design(INSTRUMENT, count=8, cycle=2, method="paper", images=STILL)


def on_one_thread_and_two(function):
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            results.append(function())
    finally:
        torch.set_num_threads(before)
    return results


def test_two_threads_share_as_one_does():
    patterns = {"family": "hadamard", "order": "sequency", "shape": (32, 32), "count": 180}
    setup = INSTRUMENT.replace(patterns=patterns | {"per_frame": 60})
    capture = codedlight.simulate(setup, STILL[:6], photons=PHOTONS)
    one, two = on_one_thread_and_two(lambda: codedlight.reconstruct(capture).image)
    assert abs(one - two).max() < 0.02 * one.max()


def test_a_live_backlog_that_is_split_between_threads_gives_the_same_images(capture):
    def shown():
        settings = Settings(model="nuclei", quality="fast")
        solve = capture.setup.microscope.live_solver(capture.setup, settings)
        solve(capture.data[:CYCLE], np.arange(CYCLE))
        return solve(np.tile(capture.data[:CYCLE], (8, 1)), np.arange(CYCLE, 9 * CYCLE))

    split, whole = on_one_thread_and_two(shown)
    assert abs(split - whole).max() < 1e-3 * whole.max()


def test_a_cycles_error_does_not_depend_on_a_changed_thread_count():
    problem = DesignProblem.of(Prior(), (16, 16), 4, PHOTONS)
    sets = torch.randn(4, 60, 16, 16, generator=torch.Generator().manual_seed(0)).sign()
    one, two = on_one_thread_and_two(lambda: float(cycles._error(problem, sets)))
    assert two == pytest.approx(one, rel=1e-4)
