"""The single-pixel solvers' fast operators and iterations, against dense matrices."""

import numpy as np
import pytest
import torch
from scipy import fft
from scipy.linalg import hadamard as sylvester
from scipy.optimize import minimize

from codedlight import SinglePixelSetup
from codedlight.singlepixel.learned import patterns as design
from codedlight.singlepixel.learned.decoder import MeanEstimator
from codedlight.singlepixel.learned.posterior import (
    GaussianPosterior,
    Observation,
    posterior_update,
)
from codedlight.singlepixel.learned.prior import LENGTHS_PX, Prior
from codedlight.singlepixel.physics import hadamard
from codedlight.singlepixel.physics.detector import Measurements, detect, linearise
from codedlight.singlepixel.physics.forward import ForwardModel, bin_pixels, unmerge
from codedlight.singlepixel.solvers import linear, variation
from codedlight.singlepixel.solvers.bands import CosineBands, EigenBands
from codedlight.singlepixel.solvers.mean import MeanLevel
from codedlight.singlepixel.solvers.solver import ClassicalSolver
from codedlight.singlepixel.solvers.spectra import TYPICAL, Spectra
from codedlight.singlepixel.solvers.system import WhitenedSystem
from codedlight.singlepixel.solvers.upsampling import Upsampler

CPU, RNG = torch.device("cpu"), np.random.default_rng(0)
PATTERNS = {
    "hadamard": {"family": "hadamard", "shape": (4, 8), "order": "sequency", "count": 20},
    "fourier": {"family": "fourier", "shape": (4, 8)},
    "random": {"family": "random", "shape": (4, 8), "count": 20},
    "grey": {"array": RNG.random((20, 4, 8)) * RNG.uniform(0.2, 1, (20, 1, 1))},
    "signed": {"array": RNG.normal(size=(20, 4, 8)) * RNG.uniform(0.2, 1, (20, 1, 1))},
    "sparse": {"array": np.eye(48)[::2, 8:40].reshape(24, 4, 8)[4:20] * 0.5},
}
MODES = ["pairs", "differences", "single"]


def setup_of(name, zoom=1, **readings):
    image = {"shape": (4 * zoom, 8 * zoom)}
    return SinglePixelSetup(image=image, patterns=PATTERNS[name], readings=readings)


def matrix_of(model):
    """(count, pixels): the response to each pixel alone."""
    pixels = model.image_shape[0] * model.image_shape[1]
    return model.measure(torch.eye(pixels).view(-1, *model.image_shape)).T.double()


def random(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def assert_near(found, expected, share=1e-4):
    found, expected = torch.as_tensor(found).double(), torch.as_tensor(expected).double()
    assert found.shape == expected.shape
    assert (found - expected).norm() <= share * expected.norm()


@pytest.mark.parametrize("bits", range(19))
def test_the_fast_hadamard_transform_is_sylvesters_matrix_at_every_length(bits):
    values, down = random(2, 2**bits) - 0.5, bits // 2
    square = values.view(2, 2**down, -1).double().numpy()
    expected = sylvester(2**down) @ square @ sylvester(2 ** (bits - down))
    assert_near(hadamard.transform(values), expected.reshape(2, -1), 1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("width", "zoom"), [(1, 2), (7, 3), (12, 4), (24, 5)])
def test_binning_and_unmerging_are_the_two_sides_of_a_block_of_ones(width, zoom, dtype):
    coarse, fine = random(2, 3, width).to(dtype), random(2, 3 * zoom, width * zoom).to(dtype)
    assert_near(unmerge(coarse, zoom), np.kron(coarse, np.ones((zoom, zoom))), 0)
    assert_near(bin_pixels(fine, zoom), fine.view(2, 3, zoom, width, zoom).sum((2, 4)), 1e-6)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", PATTERNS)
def test_the_solvers_rows_are_the_models_scaled_to_equal_shot_noise(name, mode):
    model = ForwardModel.from_setup(setup_of(name, zoom=2, mode=mode))
    matrix, system = matrix_of(model), WhitenedSystem(model, shot_noise=True, sums_tell_mean=False)
    assert_near(model.energies(), matrix.square().sum(1))
    variances = model.exposures(torch.ones(8, 16)).sum(-1) * system.scale**2
    assert variances.max() < 1.01 * variances.min()
    rows = matrix * system.scale[:, None]
    assert_near(system.energies, rows.square().sum(1))
    assert float(system.energies.mean()) == pytest.approx(1)
    for batch in (1, 9):  # One frame takes a dense matrix, and many take the fast transform.
        images, values = random(batch, 8, 16), random(batch, model.count)
        assert_near(system.measure(images), images.flatten(1).double() @ rows.T)
        assert_near(system.adjoint(values).flatten(1), values.double() @ rows)
    unit = rows / rows.norm(dim=1, keepdim=True)
    largest = torch.linalg.matrix_norm(unit - unit.mean(1, keepdim=True), 2) ** 2
    assert 0.8 * largest < system.squared_norm() < 1.001 * largest


@pytest.mark.parametrize("shape", [(1, 5), (12, 7), (40, 270)])
def test_the_cosine_transform_is_scipys_at_any_size(shape):
    spectra, images = Spectra(shape, CPU), random(2, *shape)
    assert_near(spectra.dct(images), fft.dctn(images.numpy(), axes=(1, 2), norm="ortho"))
    assert_near(spectra.idct(spectra.dct(images)), images)


def test_the_priors_spectrum_is_round_on_an_oblong_field():
    power = Spectra((10, 30), CPU).power
    assert_near(power[:, 1:, 0], power[:, 0, 3::3])
    assert float(power[TYPICAL, 0, 3]) == pytest.approx(2**-1.5)  # At its corner frequency.


@pytest.mark.parametrize("non_negative", [False, True])
def test_upsampling_keeps_the_light_of_every_block(non_negative):
    images = random(2, 5, 7) ** 6
    large = Upsampler((5, 7), 3, CPU)(images, non_negative, keep_sums=True)
    assert_near(bin_pixels(large, 3), images)
    assert (large.min() >= 0) == non_negative


def test_a_posterior_update_is_exact_after_as_many_steps_as_readings():
    rows, spread, target = random(6, 9) - 0.5, random(9, seed=1) + 0.2, random(2, 6)
    matrix, scales = rows * spread @ rows.T + 0.05 * torch.eye(6), random(6, seed=2) + 1
    expected = torch.linalg.solve(matrix, target.T).T
    change = posterior_update(
        100 * target,
        covariance_adjoint=lambda shares: shares @ rows * spread,
        measure=lambda images: images @ rows.T,
        noise=torch.tensor(0.05),
        preconditioner=scales,
        steps=6,
    )
    assert_near(change, 100 * expected @ rows * spread, 1e-3)


@pytest.mark.parametrize("bands", [EigenBands, CosineBands])
@pytest.mark.parametrize(("name", "mode"), [("hadamard", "pairs"), ("grey", "single")])
def test_the_linear_estimate_is_the_gaussian_posteriors_mean(name, mode, bands, monkeypatch):
    monkeypatch.setattr(linear, "TOLERANCE", 1e-8)
    system = WhitenedSystem(ForwardModel.from_setup(setup_of(name, zoom=2, mode=mode)), True, False)
    estimator = linear.LinearEstimator(system, bands(system))
    image = random(1, 8, 16).cumsum(1).cumsum(2)
    values = system.measure(image) + 2 * (random(1, system.count) - 0.5)
    fit = estimator.fit(values, torch.tensor([[1 / 3]]))
    assert float(fit.noise) == pytest.approx(1 / 3, rel=0.2)
    cosines = torch.tensor(np.kron(*(fft.dct(np.eye(n), axis=0, norm="ortho") for n in (8, 16))))
    precisions = 1 / (fit.weights @ system.spectra.power.flatten(1))[0].double()
    precisions[0] = 0  # The mean is free.
    rows = matrix_of(system.model) * system.scale[:, None] @ cosines.T
    normal = rows.T @ rows + fit.noise * precisions.diag()
    expected = cosines.T @ torch.linalg.solve(normal, rows.T @ values[0].double())
    assert_near(estimator.estimate(values, fit, steps=60)[0].flatten(), expected, 1e-3)


@pytest.mark.parametrize(
    ("name", "mode", "case"),
    [
        ("random", "pairs", "plain"),
        ("random", "pairs", "clipped"),
        ("random", "pairs", "mean held"),
        ("signed", "differences", "plain"),
        ("grey", "single", "plain"),
        ("grey", "single", "mean held"),
    ],
)
def test_total_variation_reaches_the_minimum_that_it_states(name, mode, case, monkeypatch):
    """Two frames at once, of which each must come out as a general optimiser finds it alone."""
    monkeypatch.setattr(variation, "TOLERANCE", 1e-5)
    system = WhitenedSystem(ForwardModel.from_setup(setup_of(name, mode=mode)), False, False)
    rows = (matrix_of(system.model) * system.scale[:, None]).numpy()
    truth = torch.zeros(2, 4, 8)
    truth[0, 2:, 4:], truth[1, :3, :2] = 2, 5
    values = system.measure(truth) + random(2, 20) - 0.5
    variances, weights = 0.05 + random(2, 20, seed=1) / 5, torch.tensor([[1.0], [0.4]])
    clipped = (random(2, 20, seed=2) * 3 - 1.5).round() * (case == "clipped")
    held, start = case == "mean held", truth / 2 + random(2, 4, 8)
    problem = variation.Problem(
        values, lambda _: variances, clipped, weights, torch.full((2, 1), held)
    )
    found = variation.TotalVariation(system).solve(problem, start, 60).flatten(1).double().numpy()

    def loss(pixels, frame):
        image, misses = pixels.reshape(4, 8), rows @ pixels - values[frame].numpy()
        misses[misses * clipped[frame].numpy() > 0] = 0
        down, across = np.zeros((2, 4, 8))
        down[:-1], across[:, :-1] = np.diff(image, axis=0), np.diff(image, axis=1)
        edges = np.sqrt(down**2 + across**2 + 1e-9).sum()
        return (misses**2 / variances[frame].numpy()).sum() / 2 + float(weights[frame]) * edges

    for frame, first in enumerate(start.flatten(1).double().numpy()):
        mean = [{"type": "eq", "fun": lambda x, first=first: x.mean() - first.mean()}] * held
        best = minimize(loss, first, frame, "SLSQP", bounds=[(0, None)] * 32, constraints=mean)
        assert found[frame].min() >= 0
        assert loss(found[frame], frame) == pytest.approx(best.fun, rel=2e-3)


@pytest.mark.parametrize("mode", MODES)
def test_a_stated_noise_is_that_of_one_reading_and_pairs_have_two(mode):
    setup = setup_of("hadamard", mode=mode, noise=3.0)
    readings = 3 * torch.randn(500, setup.reading_count, generator=torch.manual_seed(0))
    measured = linearise(readings, setup.readings)
    stated = ClassicalSolver(setup, CPU).stated_noise(*[measured.values.numpy()] * 2)
    assert float(np.median(stated)) == pytest.approx(float(measured.values.var()), rel=0.05)


@pytest.mark.parametrize("zoom", [1, 3, 12])
def test_back_projection_of_a_complete_set_gives_each_blocks_mean(zoom):
    setup, image = setup_of("fourier", zoom, mode="differences"), random(1, 4 * zoom, 8 * zoom)
    measured = linearise(ForwardModel.from_setup(setup).measure(image), setup.readings)
    found = ClassicalSolver(setup, CPU).back_project(measured)
    assert_near(found, unmerge(bin_pixels(image, zoom), zoom) / zoom**2)


def pixel_covariance(prior, shape):
    places = torch.cartesian_prod(*map(torch.arange, shape)).double()
    apart = torch.cdist(places, places)
    return sum(
        variance * torch.exp(-((apart / length) ** 2) / 2)
        for variance, length in zip(prior.variances, LENGTHS_PX, strict=True)
    )


def test_a_prior_fitted_to_its_own_samples_has_their_differences():
    prior = Prior((0.002, 0, 0.004, 0, 0.003, 0, 0, 0, 0, 0))
    covariance = pixel_covariance(prior, (16, 24))
    draws = torch.randn(400, 384, generator=torch.manual_seed(0)).double()
    tiles = 7 * (1 + draws @ torch.linalg.cholesky(covariance).T).view(-1, 16, 24).float()
    fitted = pixel_covariance(Prior.fit(tiles), (16, 24))
    assert_near(fitted[0, 0] - fitted[0, 1:9], covariance[0, 0] - covariance[0, 1:9], 0.08)


@pytest.mark.parametrize(
    ("name", "mode"), [("random", "pairs"), ("signed", "differences"), ("grey", "single")]
)
def test_a_networks_first_image_and_errors_are_the_gaussian_posteriors(name, mode):
    """The patterns' pixels are the network's cells here, so that nothing finer acts as noise."""
    model, prior = ForwardModel.from_setup(setup_of(name, zoom=4, mode=mode)), Prior()
    spread = unmerge(torch.eye(32).view(32, 4, 8), 4).flatten(1).double()
    covariance = spread @ pixel_covariance(prior, (16, 32)) @ spread.T / 16**2 + 1
    image, brightness = random(1, 16, 32) * 0.6, 0.3
    values, light = model.measure(image), model.light(torch.ones(16, 32))
    measured = Measurements(values, model.light(image), brightness * light[None], 0 * values)
    posterior = GaussianPosterior(model, prior, has_sums=mode == "pairs")
    seen = posterior.observe(measured, torch.tensor([[brightness]]))
    rows, data, noise = matrix_of(model) @ spread.T, values[0].double(), light.double()
    if mode == "pairs":
        rows = torch.cat([rows, torch.full((1, 32), 16.0 * model.count)])
        data, noise = (
            torch.cat([data, measured.light.sum(1)]),
            torch.cat([noise, noise.sum()[None]]),
        )
    gain = (
        covariance @ rows.T @ (rows @ covariance @ rows.T + (noise / brightness).diag()).inverse()
    )
    assert_near(
        posterior.linear_estimate(seen)[0], 1 + gain @ (data / brightness - rows.sum(1)), 1e-3
    )
    errors = posterior.uncertainty(seen.noise)[0]
    assert_near(errors[0], (covariance - gain @ rows @ covariance).diag().sqrt(), 1e-3)

    wanted = 2 * random(1, 32)
    exact = Observation(wanted @ posterior.rows.T, torch.tensor([[1e-3]]))
    change = posterior.data_consistency(torch.ones(1, 32), errors, exact, steps=100)
    assert_near((1 + change).double() @ rows.T, wanted.double() @ rows.T, 1e-2)


@pytest.mark.parametrize("shape", [(6, 10), (9, 4)])
def test_fourier_patterns_rise_in_cycles_per_pixel(shape):
    setup = SinglePixelSetup(image={"shape": shape}, patterns={"family": "fourier"})
    peaks = abs(fft.fft2(ForwardModel.from_setup(setup).patterns().numpy())).reshape(
        -1, np.prod(shape)
    )
    frequencies = np.hypot(fft.fftfreq(shape[0])[:, None], fft.fftfreq(shape[1])).ravel()
    assert np.diff(frequencies[peaks.argmax(1)]).min() > -1e-12


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", PATTERNS)
def test_a_system_knows_whether_its_pairs_sum_equally_and_its_rows_are_orthogonal(name, mode):
    system = WhitenedSystem(ForwardModel.from_setup(setup_of(name, mode=mode)), False, False)
    complementary = name in ("hadamard", "fourier", "random", "grey", "sparse")
    assert system.has_equal_sums == (mode == "pairs" and complementary)
    if mode == "differences" and name != "sparse":
        assert system.has_orthogonal_rows == (name in ("hadamard", "fourier"))


@pytest.mark.parametrize("bands", [EigenBands, CosineBands])
def test_bands_foresee_their_energies_and_roughly_invert_the_readings_covariance(bands):
    patterns = {"family": "hadamard", "shape": (16, 16), "order": "sequency", "count": 100}
    setup = SinglePixelSetup(image={"shape": (16, 16)}, patterns=patterns)
    system = WhitenedSystem(ForwardModel.from_setup(setup), False, False)
    groups, power = bands(system), system.spectra.power[TYPICAL]
    cosines = system.spectra.idct(torch.diag(power.flatten().sqrt()).view(-1, 16, 16))
    signal, noise = system.deflate(system.measure(cosines)), system.deflate(torch.eye(100))
    assert_near(groups.energies(signal).sum(0), groups.signal[TYPICAL], 0.2)
    assert_near(groups.energies(noise).sum(0), groups.noise, 0.2)
    weights = torch.eye(len(system.spectra.power))[TYPICAL, None]
    inverse = groups.preconditioner(weights, torch.tensor([[0.02]]))
    product = system.deflate(inverse(signal.T @ signal + 0.02 * noise))
    gains = torch.linalg.eigvals(product).real.sort().values[2:]  # Without the mean and offset.
    assert 0.5 < gains.min() <= gains.max() < 3


def test_the_fit_finds_structure_in_an_image_and_none_in_white_noise():
    patterns = {"family": "hadamard", "shape": (16, 16), "order": "sequency"}
    setup = SinglePixelSetup(image={"shape": (16, 16)}, patterns=patterns)
    system = WhitenedSystem(ForwardModel.from_setup(setup), False, False)
    white = 100 * (random(1, 16, 16) - 0.5)
    values = system.measure(torch.cat([white, white.cumsum(1).cumsum(2)]))
    fit = linear.LinearEstimator(system, EigenBands(system)).fit(values, None)
    assert 0 <= fit.log_bayes_factor[0] < 3
    assert fit.log_bayes_factor[1] > 100


def test_the_error_that_patterns_are_designed_by_is_the_posteriors_variance():
    prior, patterns = Prior(), (random(5, 4, 6) - 0.4).sign()
    centring, rows = torch.eye(24).double() - 1 / 24, patterns.flatten(1).double()
    covariance = centring @ pixel_covariance(prior, (4, 6)) @ centring
    left = []
    for row in rows:
        seen = covariance @ row
        covariance = covariance - seen.outer(seen) / (row @ seen + 0.3)
        left.append(covariance.trace())
    problem = design.DesignProblem(prior.on_grid((4, 6), 1, CPU), (4, 6), noise=0.3)
    assert_near(
        problem.error(patterns[2:], after=patterns[:2]), torch.stack(left).log().mean(), 1e-3
    )


def test_refining_patterns_descends_to_the_signs_of_least_error():
    wanted = (random(3, 4, 6) - 0.5).sign()
    found = design.refine(
        torch.ones(3, 4, 6), lambda grey: (grey - wanted).square().sum(), steps=20
    )
    assert torch.equal(found, wanted)


def test_detail_finer_than_a_networks_cells_counts_as_the_noise_that_it_causes():
    prior, shape = Prior((0.3, *[0] * 8, 0.1)), (16, 16)
    model = ForwardModel.from_patterns((random(12, *shape) - 0.5).sign())
    cells = unmerge(torch.eye(16).view(16, 4, 4), 4).flatten(1).double()
    fine = matrix_of(model) @ (torch.eye(256) - cells.T @ cells / 16)
    variances = (fine @ pixel_covariance(prior, shape) @ fine.T).diag() / 256
    assert_near(GaussianPosterior(model, prior, False)._aliasing.mean(), variances.mean(), 0.15)


def test_the_mean_under_balanced_patterns_goes_by_the_specimens_usual_contrast():
    prior, patterns = Prior(), (random(9, 4, 4) - 0.4).sign()
    model = ForwardModel.from_patterns(patterns, zoom=2)
    rows, values = matrix_of(model), random(1, 9)
    usual = (rows @ (pixel_covariance(prior, (8, 8)) + 1) @ rows.T).trace().sqrt()
    assert_near(
        MeanEstimator(model, prior)(Measurements(values, None, None, 0))[0, 0],
        values.norm() / usual,
    )


@pytest.mark.parametrize("mode", MODES)
def test_the_solver_expects_the_shot_noise_of_light_and_dark_counts_together(mode):
    setup = setup_of("hadamard", mode=mode, unit="photons", pattern_us=100, dark_counts_per_s=2e5)
    light = ForwardModel.from_setup(setup).exposures(torch.full((400, 4, 8), 3.0))
    measured = linearise(detect(light, setup.readings, torch.manual_seed(0)), setup.readings)
    sums = measured.values if measured.light is None else measured.light
    stated = ClassicalSolver(setup, CPU).stated_noise(measured.values.numpy(), sums.numpy())
    assert float(stated.mean()) == pytest.approx(float(measured.values.var(0).mean()), rel=0.06)


def test_total_variation_trusts_a_reading_less_the_more_light_it_collects(monkeypatch):
    setup, problems, starts = setup_of("hadamard", mode="single", unit="photons"), [], []
    solver, image = ClassicalSolver(setup, CPU), torch.zeros(1, 4, 8)
    image[0, 1, 2] = 1e4

    def solve(_, problem, start, rounds):
        problems.append(problem), starts.append(start)
        return start

    monkeypatch.setattr(variation.TotalVariation, "solve", solve)
    values = solver.model.measure(image)
    solver.solve(linearise(values, setup.readings), "tv", "fast")
    variances, lit = problems[0].variances(image) / solver.system.scale**2, values > 1
    assert variances[lit].min() > 3 * variances[~lit].max()

    # The prior yields where the noise is uneven, by the mean square of its shares.
    shares = problems[0].variances(starts[0]) / problems[0].variances(starts[0]).mean()
    monkeypatch.setattr(solver, "_relative_light", lambda images: torch.ones(1, 20))
    solver.solve(linearise(values, setup.readings), "tv", "fast")
    assert_near(problems[-1].weight / problems[0].weight, shares.square().mean(1, True))


def test_the_highest_credible_image_holds_the_light_of_the_pairs_sums():
    setup, image = setup_of("hadamard", mode="pairs"), random(1, 4, 8) + 1
    model = ForwardModel.from_setup(setup)
    measured = linearise(model.exposures(image + 3).flatten(-2), setup.readings)
    level = MeanLevel(WhitenedSystem(model, False, True), measured)
    assert_near(level.upper_bound(image / level.peak, measured.values) * level.peak, image + 3)


def test_a_networks_cells_are_upsampled_about_their_own_centres():
    posterior = GaussianPosterior(
        ForwardModel.from_setup(setup_of("random", 4, mode="pairs")), Prior(), False
    )
    y, x = torch.meshgrid(4 * torch.arange(4) + 1.5, 4 * torch.arange(8) + 1.5, indexing="ij")
    expected = torch.arange(16)[:, None] + 2 * torch.arange(32)
    assert_near(posterior.upsample((y + 2 * x).view(1, -1))[0, 2:-2, 2:-2], expected[2:-2, 2:-2])


def test_patterns_are_designed_for_the_shot_noise_of_an_image_of_unit_mean():
    photons_a_unit = 500 / 32
    problem = design.DesignProblem.of(Prior(), (4, 8), 2, photons=500)
    assert problem.noise == pytest.approx(500 / photons_a_unit**2)


def test_a_solved_frames_variances_are_in_the_readings_units():
    setup = setup_of("hadamard", mode="differences", noise=30.0)
    values = ForwardModel.from_setup(setup).measure(1e3 * random(1, 4, 8))
    measured = Measurements(values, None, torch.full_like(values, 900), 0 * values)
    frames = ClassicalSolver(setup, CPU).solve(measured, "linear", "best")
    assert_near(frames.variances, torch.full((1, 20), 900), 0.2)
