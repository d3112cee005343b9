"""The solver's written-out gradients, against autograd and finite differences."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.fft import fft2, fftshift, ifft2, ifftshift

from codedlight.fpm.physics import forward, simulation
from codedlight.fpm.physics.forward import resized
from codedlight.fpm.physics.grid import TileGrid
from codedlight.fpm.physics.leds import illumination_na
from codedlight.fpm.physics.sampling import Window
from codedlight.fpm.solvers import (
    instrument,
    multiplexed,
    refinement,
    regularisers,
    sequential,
    slow_phase,
)
from codedlight.fpm.solvers.first_guess import first_guess
from codedlight.fpm.solvers.hessian import Hessian
from codedlight.fpm.solvers.instrument import Free
from codedlight.fpm.solvers.refinement import Stage, refine
from codedlight.fpm.solvers.regularisers import GaussianTexture, TotalVariation
from codedlight.fpm.solvers.tile import make_tile
from codedlight.fpm.specimens import cells

SHAPE, RADII = (24, 40), np.array([5.0, 8.0])
HESSIAN = SimpleNamespace(radii_px=RADII, spectrum=torch.full(SHAPE, 1e6))


def noise(seed, shape=SHAPE):
    return torch.randn(shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(seed))


def image_of(spectrum):
    return ifft2(ifftshift(spectrum), norm="forward")


def assert_is(regulariser, loss_of, spectrum):
    leaf = spectrum.cdouble().requires_grad_()
    expected = loss_of(leaf)
    loss, gradient = regulariser(spectrum)
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    (exact,) = torch.autograd.grad(expected, leaf)
    assert (gradient - exact).norm() < 1e-4 * exact.norm()


def slopes(spectrum):
    image = image_of(spectrum)
    return sum((image.roll(-1, axis) - image).abs() ** 2 for axis in (0, 1))


def test_total_variation_sums_the_specimens_rounded_slopes_in_units_of_their_mean():
    origin = noise(0)
    typical = slopes(origin).sqrt().mean()
    rounding = (regularisers.TV_SMOOTHING * typical) ** 2
    regulariser = regularisers.TotalVariation(origin, HESSIAN, 1.5)
    assert_is(regulariser, lambda s: 1.5 * (slopes(s) + rounding).sqrt().sum() / typical, noise(1))


@pytest.mark.parametrize("rows", [1, 3, 12])
def test_total_variation_weakens_with_the_share_of_the_spectrum_that_the_frames_fix(rows):
    seen = HESSIAN.spectrum * (torch.arange(SHAPE[0]) < rows)[:, None]
    partly, fully = (
        TotalVariation(noise(0), hessian, 1)(noise(1))[0]
        for hessian in (SimpleNamespace(spectrum=seen), HESSIAN)
    )
    expected = min(rows / SHAPE[0] / regularisers.FIXED_SHARE, 1)
    assert partly / fully == pytest.approx(expected, rel=0.01)


def test_the_proximal_term_is_gaussian_along_and_across_each_pixels_direction():
    anchor, directions, variances = noise(0), noise(1).sgn(), 0.1 + noise(2, (2, *SHAPE)).abs()
    regulariser = regularisers.Proximal(anchor, HESSIAN, variances, directions)

    def loss(spectrum):
        change = image_of((spectrum - anchor) * regulariser.whitening) / directions
        return (change.real**2 / variances[0] + change.imag**2 / variances[1]).sum() / 2

    assert_is(regulariser, loss, noise(3))


def test_the_texture_prior_favours_the_mix_of_phase_and_absorption_that_it_has_seen():
    def spectrum(seed, direction):
        return fftshift(fft2(noise(seed).real * direction, norm="forward"))

    seen = np.exp(0.6j)
    regulariser = regularisers.GaussianTexture(spectrum(0, seen), HESSIAN, 2.0)

    def loss(spectrum):
        image = image_of(spectrum * regulariser.whitening)
        return (
            regulariser.isotropic * image.abs() ** 2
            + (regulariser.anisotropic * image.conj() ** 2).real
        ).sum() / 2

    assert_is(regulariser, loss, noise(1))
    assert regulariser(spectrum(2, 1j * seen))[0] > 3 * regulariser(spectrum(2, seen))[0]


def test_a_stage_adds_the_losses_gradients_and_curvatures_of_its_regularisers(bench):
    tile = tile_of(bench, "multiplexed")
    edges, texture = partial(TotalVariation, weight=1), partial(GaussianTexture, power=1e-6)

    def terms(*factories):
        objective = refinement._Objective(tile, tile.initial, np.arange(5), Stage(1), factories)
        loss, gradient = objective(torch.zeros(sum(objective.sizes)))
        scaling = objective.specimen._scaling
        return torch.tensor(loss), gradient / scaling, scaling**-2

    for both, none, *each in zip(
        terms(edges, texture), terms(), terms(edges), terms(texture), strict=True
    ):
        assert (both + none - sum(each)).norm() < 1e-4 * (both - none).norm()


INSTRUMENTS = {
    "single LEDs": {"optics": {"defocus_um": 15}},
    "far from focus": {
        "optics": {"defocus_um": 150, "aberrations_rad": [[2, -1, 1.5, 0, 0, 1, 1]]}
    },
    "broad colour": {"optics": {"bandwidth_nm": 60}},
    "coarse camera": {"optics": {"magnification": 2.2}},
    "wide LEDs": {"leds": {"size_mm": 4}},
    "multiplexed": {"patterns": {"array": np.random.default_rng(0).random((5, 12)) ** 4}},
}


def tile_of(bench, name, noisy_frame=None):
    tables = (INSTRUMENTS | {"thick": {"optics": {"depths_um": (-30, 0, 20)}}})[name]
    leds = {"shape": (3, 4), "pitch_mm": 6.5, "distance_mm": 80} | tables.get("leds", {})
    setup, rng = bench.setup(**tables | {"leds": leds}), np.random.default_rng(0)
    frames = rng.poisson(2e4 * simulation.render(setup, cells((72, 96), 0.8), (24, 32)) + 50)
    if noisy_frame is not None:
        frames[noisy_frame] *= rng.integers(1, 3, (24, 32))
    grid = TileGrid(
        setup, Window(0, 0, 24, 32), (24, 32), torch.device("cpu"), 8, aperture_slack=1.1
    )
    frames, ignored = (
        torch.from_numpy(part.repeat(grid.binning, 1).repeat(grid.binning, 2))
        for part in (frames.astype(np.float32), rng.random(frames.shape) < 0.05)
    )
    return multiplexed.with_frame_levels(
        make_tile(grid, frames, ignored, np.zeros(len(frames), bool))
    )


def unknowns(objective):
    """The name, place and size of each kind of unknown."""
    (fine, slow, stray, _), first = objective.sizes, 0
    blocks = [(block.parameter, block.size) for block in objective.instrument.blocks]
    blocks = [("stray", stray)] * bool(stray) + blocks
    for part, size in [("spectrum", fine), ("ripples", slow - 1), ("curvature", 1), *blocks]:
        yield part, slice(first, first + size), size
        first += size


@pytest.mark.parametrize("stray", [0, 0.2])
@pytest.mark.parametrize("name", INSTRUMENTS)
def test_a_stages_gradient_is_the_slope_of_its_loss_in_every_unknown(bench, name, stray):
    tile, rng = tile_of(bench, name), np.random.default_rng(0)
    frames = np.delete(np.arange(len(tile.amplitudes)), 1)
    start = refine(tile, tile.initial, frames, Stage(6, Free.LOW_ORDER_PUPIL | Free.FRAME_GAINS))
    start = replace(start, backgrounds=start.backgrounds * 1.2 + 1e-3)
    stage = Stage(1, ~Free.NOTHING, slow_phase=True, stray=stray, wiener=True, huber_sigmas=1.5)
    smooth = partial(regularisers.TotalVariation, weight=0.3)
    objective = refinement._Objective(tile, start, frames, stage, [smooth])
    fine, slow, *_ = objective.sizes
    point = torch.from_numpy(rng.standard_normal(sum(objective.sizes), np.float32))
    point[fine : fine + slow] *= 10
    aperture = next(own for part, own, _ in unknowns(objective) if part == "aperture")
    point[next(own for part, own, _ in unknowns(objective) if part == "widening")] = 0.2
    slopes = {}
    for place in (3, -3, 6, -6):  # One of them is far enough from its best to have a slope.
        point[aperture] = place
        slopes[place] = abs(float(objective(point)[1][aperture]))
    point[aperture] = max(slopes, key=slopes.get)
    gradient = objective(point)[1]
    assert len(list(unknowns(objective))) == 11 + bool(stray)
    for part, own, size in unknowns(objective):
        # The pupil's edge puts kinks into the loss of whatever moves it.
        allowed = 0.1 if part in ("na", "aperture", "widening") else 0.01
        length = {"curvature": 2, "na": 0.01, "aperture": 0.01, "widening": 0.01}.get(part, 0.05)
        for _ in range(3):
            step = torch.zeros_like(point)
            step[own] = torch.from_numpy(rng.standard_normal(size, np.float32))
            step *= length / step[own].square().mean().sqrt()
            rise = (objective(point + step)[0] - objective(point - step)[0]) / 2
            assert abs(rise - step @ gradient) < allowed * length * gradient[own].norm() + 0.01, (
                part
            )


@pytest.mark.parametrize("name", ["thick", "uneven"])
def test_the_gradient_is_the_slope_of_the_loss_in_depth_too(bench, name):
    tile, rng = (
        tile_of(bench, "thick" if name == "thick" else "single LEDs"),
        np.random.default_rng(0),
    )
    frames, start = np.arange(len(tile.amplitudes)), first_guess(tile)
    if name == "uneven":
        start = replace(start, relief=np.r_[2, -1, rng.normal(size=12)], tilted=False)
    start = refine(tile, start, frames, Stage(6))
    stage = Stage(1, Free.LOW_ORDER_PUPIL | Free.SHIFT, slow_phase=True, wiener=True)
    objective = refinement._Objective(tile, start, frames, stage)
    point = torch.from_numpy(rng.standard_normal(sum(objective.sizes), np.float32))
    gradient = objective(point)[1]
    assert (start.slices is not None, start.relief is not None) == (
        name == "thick",
        name != "thick",
    )
    for part, own, _ in unknowns(objective):
        step = torch.zeros_like(point)
        step[own] = gradient[own] * (0.05 / gradient[own].square().mean().sqrt())
        rise = (objective(point + step)[0] - objective(point - step)[0]) / 2
        assert rise == pytest.approx(
            float(step @ gradient), rel=0.1 if part == "na" else 0.02, abs=0.05
        ), part


def test_a_stage_reports_the_mean_squared_residuals_of_the_estimate_that_it_returns(bench):
    tile = tile_of(bench, "single LEDs")
    frames, grid = np.arange(1, 12), tile.grid
    free = Free.PUPIL | Free.FRAME_GAINS | Free.BACKGROUNDS | Free.POSE
    fitted = refine(tile, tile.initial, frames, Stage(8, free, slow_phase=True))
    spectrum = resized(fitted.spectrum, (160, 160))
    system = forward.intensities(spectrum, grid.system(fitted, grid.modes), grid.shape)
    errors = np.sqrt(system.numpy() + fitted.backgrounds[:, None, None]) - tile.amplitudes.numpy()
    expected = np.mean(errors**2, axis=(1, 2), where=tile.amplitudes.numpy() >= 0)
    np.testing.assert_allclose(fitted.residuals, [np.nan, *expected[1:]], rtol=1e-3)


def test_a_noisy_frame_gets_the_variance_of_its_own_residual(bench):
    tile, frames = tile_of(bench, "single LEDs", noisy_frame=5), np.arange(12)
    even, own = (
        refine(tile, tile.initial, frames, Stage(8, reweight=flag)) for flag in (False, True)
    )
    np.testing.assert_allclose(even.variances, np.median(even.residuals))
    assert own.variances.argmax() == 5
    assert own.variances[5] == pytest.approx(own.residuals[5])


@pytest.mark.parametrize("name", ["single LEDs", "far from focus", "coarse camera"])
def test_every_unknown_is_scaled_to_a_curvature_near_1(bench, name):
    """Those that the spectrum can stand in for may be stiffer, and those with no prior softer."""
    tile, rng = tile_of(bench, name), np.random.default_rng(0)
    frames = np.arange(len(tile.amplitudes))
    start = refine(tile, tile.initial, frames, Stage(20, Free.LOW_ORDER_PUPIL | Free.BACKGROUNDS))
    free = ~(Free.SHIFT | Free.POSE | Free.APERTURE)
    stage = Stage(1, free, slow_phase=True, wiener=True)
    objective = refinement._Objective(tile, start, frames, stage)
    ranges = {
        "na": (0.25, 1.2),
        "pupil_terms": np.divide((0.5, 4), instrument.PUPIL_CURVATURE_SHARE),
        "curvature": (0.02, 1 / slow_phase.SLOWEST_CURVATURE_SHARE),
        "ripples": (0.5, 2.5),
    }
    ranges |= {"frame_gains": (1.5, 4), "led_gains": (1.5, 4)}
    for part, own, size in unknowns(objective):
        found = []
        for _ in range(6):
            step = torch.zeros(sum(objective.sizes))
            step[own] = torch.tensor(rng.choice([-0.3, 0.3], size))
            found.append((objective(step)[1] - objective(-step)[1]) @ step / (2 * step @ step))
        low, high = ranges.get(part, (0.5, 1.3))
        assert low < np.mean(found) < high, part


def test_the_hessian_counts_the_light_that_each_modes_pupil_passes():
    centres, curvatures = torch.tensor([[3.0, -6], [-4, 2], [0, 0]]), np.array([1.0, 2, 5])
    radii, spectrum = torch.tensor([[6.0, 6.0]] * 3), noise(0)
    system = forward.OpticalSystem(
        centres, radii, torch.ones(3), torch.arange(3), torch.zeros(3, 16, 16)
    )
    hessian = Hessian(spectrum, system, curvatures)
    y, x = np.indices(SHAPE) - np.reshape([12, 20], (2, 1, 1))
    discs = np.stack([(6.5 - np.hypot(y - v, x - u)).clip(0, 1) for v, u in centres.numpy()])
    np.testing.assert_allclose(hessian.spectrum, np.tensordot(curvatures, discs, 1), atol=1e-5)
    passed = (discs * spectrum.abs().square().numpy()).sum((1, 2))
    np.testing.assert_allclose(hessian.mode_intensities(), passed, rtol=1e-5)


def test_the_instruments_prior_is_gaussian_around_the_setup(bench):
    tile, free = tile_of(bench, "single LEDs"), Free.FRAME_GAINS | Free.LED_GAINS | Free.BACKGROUNDS
    steps = refinement._Objective(tile, tile.initial, np.arange(12), Stage(1, free)).instrument
    moved, loss = steps.moved(np.random.default_rng(0).normal(size=steps.size))
    deviations = [
        (moved.frame_gains - tile.initial.frame_gains) / instrument.FRAME_GAIN_SIGMA,
        moved.led_gains / instrument.LED_GAIN_SIGMA,
        np.log(moved.backgrounds / tile.initial.backgrounds) / instrument.BACKGROUND_SIGMA,
    ]
    assert loss == pytest.approx(np.square(deviations).sum() / 2)


def test_the_poses_moves_can_turn_the_array_and_change_its_distance(bench):
    tile, stage = tile_of(bench, "single LEDs"), Stage(1, Free.POSE)
    steps = refinement._Objective(tile, tile.initial, np.arange(12), stage).instrument
    moves = np.stack([(steps.moved(unit)[0].na - tile.initial.na).ravel() for unit in np.eye(4)], 1)
    for change in ({"rotation_deg": 1e-3}, {"distance_mm": 80.001}):
        leds = tile.grid.setup.leds.replace(**change)
        wanted = (illumination_na(leds)[:, ::-1] - tile.initial.na).ravel()
        assert np.linalg.lstsq(moves, wanted)[1] < 1e-8 * wanted @ wanted


def test_a_multiplexed_frames_noise_and_contrast_are_those_of_its_amplitude(bench):
    setup = bench.setup(leds={"shape": (1, 2)}, patterns={"array": np.array([[1.0, 1], [1, 2]])})
    grid = TileGrid(setup, Window(0, 0, 128, 160), (128, 160), torch.device("cpu"), 8)
    amplitudes = (
        (1 + 0.2 * np.sin(np.arange(160) / 4)) * np.sqrt([[[2]], [[3]]]) * np.ones((128, 1))
    )
    counts = np.random.default_rng(0).poisson(1e4 * amplitudes**2).astype(np.float32)
    tile = multiplexed.with_frame_levels(make_tile(grid, torch.from_numpy(counts)))
    np.testing.assert_allclose(tile.noises, 0.5 / 100, rtol=0.15)
    np.testing.assert_allclose(tile.contrasts, amplitudes.std((1, 2)), rtol=0.03)


def test_the_fitted_curvature_is_the_share_of_a_bare_leds_that_the_spectrum_holds(bench):
    tile, stage = tile_of(bench, "single LEDs"), Stage(1, slow_phase=True)
    objective = refinement._Objective(tile, tile.initial, np.arange(12), stage)
    point = torch.zeros(sum(objective.sizes))
    point[-1] = 10
    objective(point)
    before, after = objective.start, objective.specimen.with_kept(objective.best)
    turned = (image_of(after.spectrum) / image_of(before.spectrum)).angle()
    expected = (after.wavefront_curvature - before.wavefront_curvature) * tile.grid.wavefront_rad(
        turned.shape
    )
    assert (turned - expected).norm() < 0.01 * expected.norm()


def test_a_stage_takes_the_frames_within_its_limit_and_clear_of_the_pupils_edge(bench, monkeypatch):
    """Only two bright-field frames are clear of it, which is too few, so the others join."""
    tile, taken = tile_of(bench, "single LEDs"), []
    monkeypatch.setattr(
        sequential, "refine", lambda tile, _, frames, *__: taken.append(frames) or tile.initial
    )
    sequential.solve(tile, [Stage(1, na_limit=1), Stage(1, edge_px=6)])
    na = np.hypot(*tile.initial.na.T)
    from_edge_px = abs(na - 0.1) * min(tile.grid.shape) * 6.5 / 4 / 0.52
    assert ((from_edge_px > 6) & (na < 0.1)).sum() == 2
    assert ((from_edge_px < 6) & (na > 0.1)).any()
    for frames, wanted in zip(taken, (na < 0.1, (from_edge_px > 6) | (na < 0.1)), strict=True):
        np.testing.assert_array_equal(frames, np.flatnonzero(wanted))


def test_multiplexed_bright_field_frames_start_at_their_own_exposures(bench):
    setup = bench.setup(leds={"shape": (1, 2)}, patterns={"array": np.array([[1.0, 1], [1, 2]])})
    grid = TileGrid(setup, Window(0, 0, 24, 24), (24, 24), torch.device("cpu"), 8)
    counts = torch.tensor([2 * 100.0, 3 * 150])[:, None, None].repeat(1, 24, 24)
    tile = multiplexed.with_frame_levels(make_tile(grid, counts))
    assert np.diff(tile.initial.frame_gains) == pytest.approx([np.log(1.5)])


def test_bars_get_total_variation_and_random_texture_a_gaussian_prior(bench, monkeypatch):
    tile, chosen = tile_of(bench, "multiplexed"), []
    monkeypatch.setattr(multiplexed, "run_stage", lambda *given: chosen.append(given[3]))
    bars = (torch.arange(40) % 10 < 5).float().expand(SHAPE)
    for image in (bars, noise(0)):
        start = replace(tile.initial, spectrum=forward.spectrum_of(image))
        multiplexed.solve(tile, multiplexed.OPENING, start)
    kinds = [[make.func for make in factories] for factories in chosen]
    assert kinds == [[regularisers.TotalVariation], [regularisers.GaussianTexture]]
