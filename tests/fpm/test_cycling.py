"""Sets of patterns that the time points take in turn."""

import numpy as np
import pytest
import torch

import codedlight
from codedlight.fpm.diagnostics.slow_phase import describe_slow_phase
from codedlight.fpm.simulation import paper_instrument


@pytest.fixture(scope="module")
def cycling():
    return codedlight.design(paper_instrument(), count=5, cycle=2)


@pytest.fixture(scope="module")
def still():
    """Three time points of one random phase specimen."""
    phase = np.random.default_rng(0).normal(0, 0.2, (64, 64))
    return np.stack([np.exp(1j * phase)] * 3).astype(np.complex64)


def test_each_designed_set_shows_slow_phase_and_none_repeats_a_frame(cycling):
    assert (cycling.cycle, cycling.pattern_count) == (2, 5)
    assert all(describe_slow_phase(own).measured for own in cycling.sets)
    assert len(np.unique(cycling.patterns.array, axis=0)) == 10


def test_time_points_take_the_sets_in_turn(cycling, still):
    rows = cycling.patterns.array
    whole = codedlight.simulate(cycling.replace(patterns={"array": rows}), still[0], photons=None)
    wanted = np.stack([whole.data[:5], whole.data[5:], whole.data[:5]])
    assert np.allclose(codedlight.simulate(cycling, still, photons=None).data, wanted, atol=1e-4)
    found = codedlight.operator(cycling).forward(torch.from_numpy(still))
    assert np.allclose(found, wanted, atol=1e-3)


def test_a_count_keeps_the_first_frames_and_exposures_of_every_set(cycling):
    timed = cycling.replace(frames={"exposures_ms": list(range(1, 11))}).first(4)
    assert np.array_equal(timed.of_set(1).patterns.array, cycling.patterns.array[5:9])
    assert timed.of_set(1).frames.exposures_ms == (6, 7, 8, 9)


def test_a_cycling_capture_is_saved_loaded_and_checked(cycling, still, tmp_path):
    codedlight.save_capture(codedlight.simulate(cycling, still, photons=5000), tmp_path / "movie")
    capture = codedlight.load(tmp_path / "movie")
    assert (capture.setup.cycle, capture.data.shape[:2]) == (2, (3, 5))
    assert np.array_equal(capture.setup.patterns.array, cycling.patterns.array)
    assert "each of 2 sets" in codedlight.check(tmp_path / "movie").facts["LEDs"]


def test_patterns_that_make_no_whole_sets_are_refused(cycling):
    with pytest.raises(codedlight.InputError, match="per_frame = 4 does not divide the 10"):
        cycling.replace(patterns={"array": cycling.patterns.array, "per_frame": 4})


def test_a_design_too_small_for_two_rings_is_one_set_of_a_cycle(cycling):
    alone = codedlight.design(paper_instrument(), count=5).patterns.array
    assert np.array_equal(alone, cycling.patterns.array[:5])
