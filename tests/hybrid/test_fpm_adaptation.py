"""A restorer against no model, its learned design, and its training on raw captures."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import codedlight
from codedlight import Capture, InputError
from codedlight.core.progress import silent
from codedlight.fpm.diagnostics.scoring import score
from codedlight.fpm.learned import restorer_training, specimens
from codedlight.fpm.learned.captures import capture_samplers
from codedlight.fpm.learned.models import from_model, to_model
from codedlight.fpm.learned.restorer import RING_STEP, Restorer
from codedlight.fpm.physics.leds import pattern_weights
from codedlight.fpm.physics.patterns import USUAL_SHAPE, RingShape, ring_patterns
from codedlight.fpm.simulation import paper_instrument
from codedlight.learning.model import load_model
from tests.hybrid.test_fpm_training import FIVE, SMALL, capture  # noqa: F401


def test_a_model_that_spoils_the_image_gets_little_share_in_it(capture):  # noqa: F811
    sound = load_model("tissue")
    network = from_model(sound)
    last = network.body.layers[-1]
    last.weight.data[:8] = 0.2 * torch.randn_like(last.weight[:8], generator=torch.manual_seed(0))
    models = None, sound, to_model(network, sound.card)
    runs = (codedlight.prepare(FIVE, model=model, intervals=bool(model)) for model in models)
    results = [run(capture.data) for run in runs]
    plain, helped, spoiled = (score(result.image, capture.truth).psnr_db for result in results)
    assert min(helped, spoiled) > plain - 0.2
    kept, dropped = (result.details["fit"][0]["model_share"] for result in results[1:])
    assert dropped < kept / 2
    narrow, wide = (result.interval.amplitude.mean() for result in results[1:])
    assert wide > 1.2 * narrow


def test_a_design_takes_the_shape_that_its_model_has_learned():
    network, setup = Restorer([4], rings=True), paper_instrument()
    network.rings.data[RingShape._fields.index("dark_spacing")] = np.log(3) / RING_STEP
    model = to_model(network, load_model("tissue").card)
    own, usual = (
        pattern_weights(codedlight.design(setup, count=10, model=each))
        for each in (model, "tissue")
    )
    assert np.array_equal(own[:3], usual[:3])
    assert own[3:].sum() < 0.7 * usual[3:].sum()


@pytest.mark.parametrize("seed", range(6))
def test_every_frame_is_lit_under_any_shape_that_learning_can_reach(seed):
    rng = np.random.default_rng(seed)
    shape = Restorer([4]).ring_shape(rng.uniform(-2, 2, len(USUAL_SHAPE)))
    for count in (4, 7, 10, 20):
        assert ring_patterns(paper_instrument(), count, shape=shape).any(axis=1).all()


def test_trials_of_two_designs_find_the_slope_of_the_loss(monkeypatch):
    wanted = np.array([0.1, 0, 0, -0.1, 0, 0, 0])
    monkeypatch.setattr(restorer_training, "DESIGN_SHARE", 1)
    monkeypatch.setattr(restorer_training, "_solved", lambda _, own: ([()], np.log(own) @ wanted))
    data = restorer_training.RestorerDatasets(*[None] * 4, lambda shape: lambda rng: shape)
    network, rng = Restorer([4], rings=True), np.random.default_rng(0)
    slopes = [restorer_training._examples(data, network, rng)[0][0] for _ in range(600)]
    np.testing.assert_allclose(torch.stack(slopes).mean(0), wanted, atol=0.02)


def test_dense_bodies_only_darken_and_turn_the_phase_either_way():
    draw = specimens.with_dense_bodies(lambda rng, shape: np.ones(shape, np.complex64))
    drawn = np.stack([draw(np.random.default_rng(seed), (60, 60)) for seed in range(30)])
    assert abs(drawn).min() < 0.4
    assert abs(drawn).max() < 1.001
    assert np.angle(drawn).min() < -1 < 1 < np.angle(drawn).max()
    assert np.mean(drawn == 1) > 0.8


def test_a_raw_capture_stands_for_specimens_like_its_own_but_finer(capture):  # noqa: F811
    training = capture_samplers(FIVE, [replace(capture, truth=None)], "cpu", silent)[0]
    drawn = np.stack([training(np.random.default_rng(seed), (48, 48)) for seed in range(8)])
    assert (abs(drawn).std() / abs(drawn).mean()) == pytest.approx(
        abs(capture.truth).std() / abs(capture.truth).mean(), rel=0.4
    )


def test_a_blank_capture_is_refused():
    blank = Capture(SMALL, np.zeros((25, 32, 32), np.float32))
    with pytest.raises(InputError, match="no capture gives an image"):
        codedlight.train(FIVE, captures=blank, steps=1)
