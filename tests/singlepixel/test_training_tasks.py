"""What a single-pixel network is trained on, and how its errors are measured."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from codedlight import SinglePixelSetup
from codedlight.core.metrics import psnr_db
from codedlight.learning.datasets import field_groups
from codedlight.singlepixel.learned import calibration, task
from codedlight.singlepixel.learned.batches import (
    BatchSource,
    PatternSampler,
    RecordedExamples,
    SimulatedExamples,
)
from codedlight.singlepixel.learned.datasets import TrainingData, recorded_data, simulated_data
from codedlight.singlepixel.learned.decoder import Decoder, MeanEstimator, Sampling
from codedlight.singlepixel.learned.paper import DccmNet, PatternTask, RatioUNet
from codedlight.singlepixel.learned.prior import Prior
from codedlight.singlepixel.learned.response import Response
from codedlight.singlepixel.learned.tiles import TileSplit
from codedlight.singlepixel.learned.uncertainty import Regression
from codedlight.singlepixel.learned.unrolled import UnrolledNet
from codedlight.singlepixel.physics.detector import Measurements
from codedlight.singlepixel.physics.forward import ForwardModel

CPU = torch.device("cpu")
SETUP = SinglePixelSetup(
    image={"shape": (16, 16)},
    patterns={"family": "hadamard", "order": "sequency", "shape": (8, 8), "count": 24},
    readings={"mode": "pairs", "unit": "photons"},
)
FORWARD = ForwardModel.from_setup(SETUP)
SAMPLING = Sampling(FORWARD, SETUP.readings, torch.arange(24))


def tiles(rng, count, shape, device=CPU):
    drawn = torch.from_numpy(rng.random((count, *shape), np.float32)) ** 4
    return drawn / drawn.mean((1, 2), keepdim=True)


def model(architecture):
    parts = {"prior": Prior(), "response": Response(24), "fingerprints": torch.zeros(1)}
    return SimpleNamespace(architecture=architecture, photons=500, **parts)


def truths(sources, count):
    rng = np.random.default_rng(0)
    return torch.cat([batches.examples(rng, SAMPLING, count)[1] for batches in sources])


@pytest.mark.parametrize("architecture", ["unrolled", "dccm", "u-net"])
def test_simulated_training_and_validation_data_draw_on_different_tiles(architecture):
    asked = []

    def source(name):
        return lambda *arguments: asked.append(name) or tiles(*arguments)

    data = simulated_data(model(architecture), SETUP, TileSplit(source("training"), source("held")))
    for sources, name in [
        (data.training, "training"),
        ([*data.calibration, *data.validation], "held"),
    ]:
        asked.clear()
        truths(sources, 2)
        assert set(asked) == {name}


def test_recorded_training_and_validation_data_share_no_field_of_view():
    truth = tiles(np.random.default_rng(0), 30, (16, 16)) * torch.arange(1, 31)[:, None, None]
    values = FORWARD.measure(truth)
    measured = Measurements(values, FORWARD.light(truth), None, 0 * values)
    data = recorded_data(model("unrolled"), SETUP, measured, truth, field_groups([3] * 10))
    training, held, validated = (
        {(round(float(image.mean())) - 1) // 3 for image in truths(sources, 30)}
        for sources in (data.training, data.calibration, data.validation)
    )
    assert (len(training), held, validated) == (9, set(range(10)) - training, held)


def test_a_few_long_series_are_cut_into_runs_of_neighbouring_frames():
    assert field_groups([2, 1, 1, 1, 3]) == [[0, 1], [2], [3], [4], [5, 6, 7]]
    assert field_groups([10, 5])[3:7] == [[6, 7], [8, 9], [10], [11]]


def test_simulated_examples_have_the_stated_light_and_its_shot_noise():
    torch.manual_seed(0)
    measured, truth = SimulatedExamples(tiles, 500, nominal_fraction=1)(
        np.random.default_rng(0), SAMPLING, 200
    )
    np.testing.assert_allclose(truth.sum((1, 2)), 500, rtol=1e-4)
    misses = measured.values - FORWARD.measure(truth)
    assert [misses.square().mean(), measured.variances.mean()] == pytest.approx([500] * 2, rel=0.06)


def test_recorded_examples_keep_each_reading_with_its_pattern_and_frame():
    rng = np.random.default_rng(0)
    truth = tiles(rng, 9, (16, 16))
    values, sampling = FORWARD.measure(truth), PatternSampler(SETUP, CPU).subsets(rng)
    measured, drawn = RecordedExamples(Measurements(values, None, None, 0 * values), truth)(
        rng, sampling, 4
    )
    torch.testing.assert_close(measured.values, sampling.forward.measure(drawn), atol=1e-3, rtol=0)


def test_a_fitted_response_turns_an_instruments_readings_into_ideal_ones():
    torch.manual_seed(0)
    truth = torch.rand(200, 16, 16) ** 4 * (0.2 + torch.rand(200, 1, 1))
    ideal, light = FORWARD.measure(truth), FORWARD.light(truth)
    gains, passed, offsets = 0.7 + 0.6 * torch.rand(24), 0.7 + 0.6 * torch.rand(24), torch.randn(24)
    values = ideal * gains / gains.mean() + 3 * offsets + 0.01 * torch.randn(200, 24)
    response, measured = Response(24), Measurements(values, light * passed + 9, None, 0 * values)
    response.fit(FORWARD, measured, truth)
    rows = torch.tensor([5, 0, 17])
    some = Measurements(values[:, rows], measured.light[:, rows], None, 0 * values[:, rows])
    corrected = response.correct(some, rows)
    np.testing.assert_allclose(corrected.values, ideal[:, rows], atol=0.15)
    np.testing.assert_allclose(corrected.light, light[:, rows], rtol=0.01)
    response.fit_noise(torch.full((2, 3), 3.0), torch.tensor([[1.0], [5]]))
    assert response.with_noise(some[[0]], torch.tensor([[4.0]])).variances.tolist() == [[12] * 3]


@pytest.mark.parametrize("has_sums", [False, True])
def test_a_frames_mean_pixel_is_estimated_with_or_without_sums(has_sums):
    images = 7 * tiles(np.random.default_rng(0), 2, (16, 16))
    values, light = FORWARD.measure(images), FORWARD.light(images) if has_sums else None
    np.testing.assert_allclose(
        MeanEstimator(FORWARD, Prior())(Measurements(values, light, None, 0)), 7, 1e-5
    )


@pytest.mark.parametrize("kind", [UnrolledNet, RatioUNet])
def test_the_loss_and_the_score_are_the_stated_errors_of_the_networks_images(kind):
    torch.manual_seed(0)
    network = UnrolledNet([4, 8], 2) if kind is UnrolledNet else RatioUNet(24, [4])
    measured, truth = SimulatedExamples(tiles, 500)(np.random.default_rng(0), SAMPLING, 3)
    batches = BatchSource(lambda rng: SAMPLING, lambda *_: (measured, truth))
    reconstruction = task.ReconstructionTask(
        network, Prior(), TrainingData([batches], [], [batches])
    )
    with torch.no_grad():
        images = Decoder(network, Prior(), SAMPLING).network_images(measured, ("fast", "best"))
        errors = [(image - truth) / truth.mean((1, 2), keepdim=True) for image in images]
        logs = [(error.square().mean((1, 2)) + task.EPSILON).log().mean() for error in errors]
        expected = logs[1] + task.FAST_WEIGHT * logs[0] if logs[1:] else errors[0].abs().mean()
        assert float(reconstruction.loss(np.random.default_rng(0))) == pytest.approx(
            float(expected), 1e-4
        )
        assert reconstruction.validate() == pytest.approx(
            psnr_db(images[-1], truth).mean(), rel=1e-4
        )


def test_without_its_blocks_dccm_net_is_gradient_descent_on_the_readings():
    torch.manual_seed(0)
    network, values = DccmNet(24, width=4, stages=3).requires_grad_(False), torch.randn(1, 24)
    for layer in (
        network.extraction,
        network.recovery,
        *(b.mix for s in network.stages for b in s),
    ):
        layer.weight.zero_(), layer.bias.zero_()
    network.extraction.weight[0, 0, 1, 1], network.recovery.weight[..., 1, 1] = 1, torch.eye(4)
    own, gains, offsets = network.pattern_gains, network.reading_gains, network.reading_offsets
    own.uniform_(0.5, 1), gains.uniform_(0.5, 1), offsets.normal_(0, 0.01)
    matrix = own[:, None] * FORWARD.adjoint(torch.eye(24)).flatten(1) / 16
    readings = 0.2 * values[0] / 16 * gains + offsets
    image = matrix.T @ readings
    for size in network.step_sizes:
        image = image - size * matrix.T @ (matrix @ image - readings)
    torch.testing.assert_close(network(FORWARD, torch.arange(24), values).flatten(), image / 0.2)


def test_the_papers_pattern_loss_vanishes_for_a_complete_orthogonal_set():
    patterns = PatternTask(16, (4, 4), tiles, CPU)
    assert patterns.loss(np.random.default_rng(0)) > 0.01
    whole = SinglePixelSetup(image={"shape": (4, 4)}, patterns={"family": "hadamard"})
    patterns.network.auxiliary.data = 0.3 * ForwardModel.from_setup(whole).patterns()
    assert patterns.loss(np.random.default_rng(0)) < 1e-10


def test_fitted_intervals_hold_nine_errors_in_ten_for_small_and_large_errors_alike():
    torch.manual_seed(0)
    features, spread = torch.rand(6000, 1), Regression(1, 8, 1)
    errors = torch.randn(6000) * 0.05 * 20 ** features[:, 0]
    with torch.no_grad():
        calibration._Pixels([features], [errors]).fit(spread, steps=160)
        within = (errors.abs() < spread(features)[:, 0].exp()).float()
    assert float(within.mean()) == pytest.approx(0.9, abs=0.005)
    for half in (features[:, 0] < 0.5, features[:, 0] > 0.5):
        assert float(within[half].mean()) == pytest.approx(0.9, abs=0.03)


NETWORKS = {
    "unrolled": lambda: UnrolledNet([4, 8], 3),
    "dccm": lambda: DccmNet(24, width=4, stages=2),
    "u-net": lambda: RatioUNet(24, [4]),
}


@pytest.mark.parametrize("architecture", NETWORKS)
@torch.no_grad()
def test_the_readings_unit_only_scales_a_networks_image(architecture):
    torch.manual_seed(0)
    decoder = Decoder(NETWORKS[architecture](), Prior(), SAMPLING)
    measured, _ = SimulatedExamples(tiles, 500)(np.random.default_rng(0), SAMPLING, 2)
    values, light, variances, clipped, _ = vars(measured).values()
    plain, scaled = (
        decoder(Measurements(unit * values, unit * light, unit**2 * variances, clipped), "best")
        for unit in (1, 64)
    )
    torch.testing.assert_close(scaled.images, 64 * plain.images)
    torch.testing.assert_close(scaled.conditions, plain.conditions)


@torch.no_grad()
def test_a_network_that_adds_nothing_still_ends_on_an_image_that_explains_the_readings():
    """A clipped reading is a limit, which the image may pass."""
    network = UnrolledNet([4, 8], 3)
    for weight in network.parameters():
        weight.zero_()
    truth = 100 + 100 * tiles(np.random.default_rng(0), 1, (16, 16))
    values, light = FORWARD.measure(truth), FORWARD.light(truth)
    clipped = torch.eye(24)[:1]
    measured = Measurements(
        values * (1 - 0.3 * clipped), light, torch.full((1, 24), 100.0), clipped
    )
    misses = FORWARD.measure(Decoder(network, Prior(), SAMPLING)(measured, "best").images) - values
    assert misses[0, 1:].square().mean().sqrt() < 3 * 10
    assert misses[0, 0].abs() < 0.01 * values[0, 0]


@torch.no_grad()
def test_a_frames_misfit_is_in_units_of_each_readings_own_shot_noise(monkeypatch):
    torch.manual_seed(0)
    forward = ForwardModel.from_patterns(
        torch.randn(200, 4, 4) * 10 ** torch.randn(200, 1, 1).clamp(-1, 1)
    )
    sampling, truth = Sampling(forward, SETUP.readings), torch.full((8, 4, 4), 50.0)
    variances = forward.light(truth)
    values = forward.measure(truth) + 2 * variances.sqrt() * torch.randn(8, 200)
    monkeypatch.setattr(Decoder, "network_images", lambda *_: [truth.clone()])
    decoder = Decoder(RatioUNet(200, [4]), Prior(), sampling)
    conditions = decoder(Measurements(values, variances, variances, 0 * values), "best").conditions
    assert float(conditions[:, -1].exp().mean()) == pytest.approx(4, rel=0.1)


def test_an_ideal_instrument_stays_ideal_however_noisy_its_readings():
    torch.manual_seed(0)
    truth = torch.rand(40, 16, 16) ** 4
    values, response = FORWARD.measure(truth) + 1.5 * torch.randn(40, 24), Response(24)
    response.fit(FORWARD, Measurements(values, None, None, 0 * values), truth)
    # Each pattern's own line would scatter by 0.06 in gain and 0.24 in offset.
    assert response.gains[0].std() < 0.03
    assert response.offsets[0].std() < 0.12


def test_intervals_are_fitted_to_the_errors_on_held_out_fields(monkeypatch):
    """An untrained network gives an even glow back nearly as it is, and misses sharp detail."""
    torch.manual_seed(0)
    glow = SimulatedExamples(lambda rng, count, shape, device: torch.ones(count, *shape), 1e6, 1)
    training, held = (
        BatchSource(lambda rng: SAMPLING, each) for each in (glow, SimulatedExamples(tiles, 1e6, 1))
    )
    trained, errors = model("u-net"), []
    trained.network, trained.config = RatioUNet(24, [4]), {}
    monkeypatch.setattr(calibration._Pixels, "fit", lambda own, *_: errors.extend(own.errors))
    monkeypatch.setattr(calibration._RegressionTask, "train", lambda *_, **__: None)
    calibration.calibrate(trained, TrainingData([training], [held], []), steps=1)
    assert errors[0].abs().mean() > 0.5


def test_other_laboratories_widen_the_intervals_but_do_not_raise_the_alarms_limit(monkeypatch):
    glow = SimulatedExamples(lambda rng, count, shape, device: torch.ones(count, *shape), 1e6, 1)
    own, other = (
        [BatchSource(lambda rng: SAMPLING, each)]
        for each in (glow, SimulatedExamples(tiles, 1e6, 1))
    )
    trained, errors, limited = model("u-net"), [], []
    trained.network, trained.config = RatioUNet(24, [4]), {}
    monkeypatch.setattr(calibration._Pixels, "fit", lambda own, *_: errors.extend(own.errors))
    monkeypatch.setattr(calibration._RegressionTask, "train", lambda *_, **__: None)
    monkeypatch.setattr(calibration, "_fit_quantile", lambda _, frames, *__: limited.append(frames))
    calibration.calibrate(trained, TrainingData(own, own, [], elsewhere=other), steps=1)
    familiar, foreign = errors
    assert foreign.abs().mean() > 2 * familiar.abs().mean()
    assert len(limited[0]) == 12
