"""What `best` must not take for the specimen: the glow of distant dirt, and brighter LEDs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter, laplace

from benchmarks.fpm_simulator import depth, optics
from codedlight.core.settings import Settings
from codedlight.fpm.diagnostics.verdict import summarise
from codedlight.fpm.reconstruction import FpmEngine
from codedlight.fpm.solvers import sequential
from codedlight.fpm.solvers.dirt import Glow, without
from codedlight.fpm.solvers.rendering import render
from tests.fpm.test_depth import FINE, LENS, MARGIN_PX, RIG, SIDE_PX, ZOOM, recorded, stained


def fitted(setup, frames):
    engine, shape = FpmEngine(setup, Settings(), None), (SIDE_PX, SIDE_PX)
    return engine.tile_solver(shape).fit(engine.windows(shape)[0], frames, 0)


def faint(seed):
    return replace(stained(seed), transmission=stained(seed).transmission ** 0.3)


@pytest.fixture(scope="module")
def scratched(bench):
    y, x = np.indices((FINE, FINE)) - FINE / 2
    groove = np.exp(-((y + 0.4 * x) ** 2) - (x / 10) ** 4)
    scratch = optics.Slide(np.exp(1j * groove).astype(np.complex64), ZOOM, MARGIN_PX)
    frames = recorded(faint(3), depth.Layers(LENS, {0: faint(3), 200: scratch}))
    return fitted(bench.setup(), frames)


@torch.inference_mode()
def test_a_scratch_on_the_glass_does_less_harm_with_its_glow_left_out(scratched):
    plain = [replace(stage, finds_dirt=False) for stage in sequential.CLOSING["best"]]
    estimates = scratched.estimate, sequential.solve(scratched.tile, plain, scratched.opening)
    truth = abs(faint(3).in_frame(faint(3).transmission))
    images = (abs(render(scratched.tile, each, ZOOM)) for each in estimates)
    found, before = (laplace(image / image.mean() - truth / truth.mean()).std() for image in images)
    assert found < 0.7 * before


@torch.inference_mode()
def test_only_dark_field_places_are_left_out_and_the_tile_keeps_them(scratched):
    tile = scratched.tile
    counts, amplitudes = tile.valid_counts.copy(), tile.amplitudes.clone()
    kept = without(tile, Glow.lasting(tile, scratched.estimate, scratched.estimate))
    lost = counts - kept.valid_counts
    assert 0 < lost.sum() < 0.2 * counts.sum()
    assert not lost[tile.grid.direct_light(tile.initial) > 0].any()
    assert np.array_equal(kept.valid_counts, (kept.amplitudes >= 0).sum((1, 2)))
    assert torch.equal(tile.amplitudes, amplitudes)
    assert np.array_equal(tile.valid_counts, counts)


@torch.inference_mode()
def test_a_clean_slide_has_nothing_left_out(bench):
    assert not fitted(bench.setup(), recorded(stained(4), None)).diagnostics.has_dirt


def test_a_note_says_that_light_was_left_out(scratched):
    assert any("dirt" in note for note in summarise([scratched.diagnostics], True, None).notes)


@pytest.mark.parametrize("period_px", [3.8, 4.3])
def test_a_small_real_grating_is_not_taken_for_dirt(bench, period_px):
    y, x = np.indices((FINE, FINE)) - FINE / 2
    patch = gaussian_filter(1.0 * (np.maximum(abs(y), abs(x)) < 13), 1)
    bars = 1 - 0.2 * patch * (1 + np.cos(2 * np.pi * x / period_px))
    slide = replace(faint(5), transmission=(faint(5).transmission * bars).astype(np.complex64))
    fit = fitted(bench.setup(), recorded(slide, None))
    assert not fit.diagnostics.has_dirt
    middle = np.s_[62:82, 62:82]
    found = laplace(abs(render(fit.tile, fit.estimate, ZOOM)) / fit.tile.bright_level**0.5)[middle]
    assert found.std() > 0.4 * laplace(abs(slide.in_frame(slide.transmission)))[middle].std()


def test_a_prior_does_not_trade_fine_detail_for_brighter_leds(bench):
    grain = gaussian_filter(np.random.default_rng(0).normal(size=(FINE, FINE)), 1)
    slide = optics.Slide(np.exp((0.1j - 0.1) * grain).astype(np.complex64), ZOOM, MARGIN_PX)
    points = replace(RIG, optics=replace(LENS, fill=0))
    estimate = fitted(bench.setup(), recorded(slide, None, points)).estimate
    assert abs(estimate.frame_gains[np.hypot(*estimate.na.T) > 0.15].mean()) < 0.05


@torch.inference_mode()
def test_a_misfit_at_the_rim_is_not_taken_for_dirt(bench):
    fit = fitted(bench.setup(), recorded(faint(4), None))
    found = []
    for top in (0, SIDE_PX // 2):
        amplitudes = fit.tile.amplitudes.clone()
        amplitudes[:, *fit.tile.grid.unpadded][:, top : top + 4, 20:26] += 0.2
        found.append(Glow.lasting(replace(fit.tile, amplitudes=amplitudes), *[fit.estimate] * 2))
    assert [glow is None for glow in found] == [True, False]
