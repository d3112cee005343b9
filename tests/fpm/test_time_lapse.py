"""Time points that start from each other, and inform each other where patterns cycle."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter, shift

import codedlight
from codedlight.core.settings import Settings
from codedlight.fpm.runs import runs
from codedlight.fpm.simulation import paper_instrument
from codedlight.fpm.solvers.motion import optical_flow

Y, X = np.indices((120, 120))
BEAD = np.hypot(Y - 95, X - 30) < 5


def cell(time):
    """It crawls a camera pixel at each time point, and gains 3% of its mass."""
    dome = (1 - (np.hypot(Y - 50, X - 55 - 3 * time) / 26) ** 2).clip(min=0) ** 1.5
    return 1.5 * 1.03**time * dome


@pytest.fixture(scope="module")
def setup():
    instrument = paper_instrument()
    instrument = instrument.replace(leds=instrument.leds.replace(wavefront_curvature=0))
    return codedlight.design(instrument, count=5, cycle=2)


def recorded(setup, phases):
    return codedlight.simulate(setup, np.exp(1j * np.array(phases)), photons=5000).data


@pytest.fixture(scope="module")
def frames(setup):
    return recorded(setup, [cell(time) for time in range(4)])


@pytest.fixture(scope="module")
def run(setup):
    return codedlight.prepare(setup, quality="fast")


@pytest.fixture(scope="module")
def movie(run, frames):
    return run(frames)


def test_the_flow_leads_from_each_place_to_where_it_was():
    earlier = 300 * gaussian_filter(np.random.default_rng(0).normal(size=(3, 48, 48)), (0, 2, 2))
    later = shift(earlier, (0, 1.5, -3), mode="nearest")
    flow = optical_flow(*(torch.from_numpy(each).float() for each in (earlier, later)))
    np.testing.assert_allclose(flow[:, 10:-10, 10:-10].mean(dim=(1, 2)), (-1.5, 3), atol=0.1)


def test_a_crawling_cells_growth_is_read_off_over_level_glass(movie):
    assert movie.details["followed_tiles"] == 4
    assert list(movie.frame_verdicts) == ["fits"] * 4
    truth = np.array([cell(time) for time in range(4)])
    ratios = (movie.phase * (truth > 0)).sum(axis=(1, 2)) / truth.sum(axis=(1, 2))
    assert abs(ratios - 1).max() < 0.1
    assert ratios.std() < 0.02
    assert abs(np.median(movie.phase[:, truth.max(axis=0) == 0], axis=1)).max() < 0.005


def test_a_bead_that_is_there_once_stays_in_its_own_time_point(setup, run, movie):
    result = run(recorded(setup, [cell(time) + 0.5 * BEAD * (time == 1) for time in range(3)]))
    before, own, after = (result.phase - movie.phase[:3])[:, BEAD].mean(axis=1) / 0.5
    assert own > 0.7
    assert max(abs(before), abs(after)) < 0.1


def test_a_blank_time_point_is_doubted_and_the_next_stands_alone(setup, run, frames):
    result = run(np.stack([frames[0], 0 * frames[1], frames[2]]))
    assert list(result.frame_verdicts) == ["fits", "doubtful", "fits"]
    np.testing.assert_array_equal(result.image[2], run(frames[2]).image)


def test_a_good_start_does_not_excuse_frames_in_the_wrong_order(run, frames):
    result = run(np.stack([frames[0], frames[1, [3, 1, 2, 0, 4]]]))
    assert list(result.frame_verdicts) == ["fits", "doubtful"]


@pytest.mark.parametrize(("kept", "slip"), [([0, 1, 3], 2), ([1, 2], 0)])
def test_a_lost_time_point_does_not_leave_the_rest_with_the_wrong_set(run, frames, kept, slip):
    result = run(frames[kept])
    assert result.details["set_slips"] == [[slip]]
    assert (result.phase[-1] - cell(kept[-1])).std() < 0.04


def test_calibration_takes_a_late_start_for_no_mirrored_array(setup, frames):
    found = codedlight.calibrate(codedlight.Capture(setup, frames[1:3]))
    assert found.remarks.details["set_offsets"] == [[0, 1]]
    assert not found.setup.leds.mirror_x


def test_neighbours_bound_the_runs_which_follow_time_alone():
    found = list(runs(("t", "p"), (5, 2), longest=3))
    assert sorted(index for run in found for index in run) == list(np.ndindex(5, 2))
    assert all(len(run) <= 3 and (np.diff(run, axis=0) == (1, 0)).all() for run in found)


def test_a_killed_time_lapse_resumes_to_the_same_images(setup, frames, tmp_path):
    def die(stage, done, total):
        if stage == "stitching":
            raise InterruptedError

    run, out = codedlight.prepare(setup, quality="fast", neighbours=1), tmp_path / "movie.ome.tif"
    repeated = np.concatenate([frames[:2]] * 2)
    with pytest.raises(InterruptedError):
        run(repeated, out=out, progress=die)
    result = run(repeated, out=out)
    assert "Resumed with 2 of 4 tiles done." in result.notes
    np.testing.assert_array_equal(result.image[:2], result.image[2:])


def test_the_live_view_takes_each_frames_own_set_when_frames_are_skipped(setup, frames):
    solve = setup.microscope.live_solver(setup, Settings(quality="fast"))
    for number in (0, 3):
        image = solve(frames[number][None], np.array([number]))[0]
        assert (np.angle(image) - cell(number)).std() < 0.05
