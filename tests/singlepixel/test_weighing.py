"""A model's image is weighed against no model's, by readings that were left out."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import codedlight
from codedlight.core.metrics import psnr_db
from codedlight.learning.model import load_model
from codedlight.singlepixel import specimens
from codedlight.singlepixel.learned.augmentation import with_small_objects
from codedlight.singlepixel.learned.batches import SimulatedExamples
from codedlight.singlepixel.learned.decoder import CONDITIONS, Decoded, Sampling, Weighed
from codedlight.singlepixel.learned.instruments import FaultyExamples
from codedlight.singlepixel.learned.models import SinglePixelModel
from codedlight.singlepixel.learned.solver import LearnedSolver
from codedlight.singlepixel.physics.forward import ForwardModel
from tests.singlepixel.test_learned import PHOTON_PAIRS, designed, prepared


def ridges(count):
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(count, 128, 128)), (0, 9, 9))
    return 1 / (1 + (noise / noise.std()) ** 2)


@pytest.mark.parametrize("quality", ["best", "fast"])
def test_a_wrong_model_gives_way_to_no_model(monkeypatch, quality):
    capture = codedlight.simulate(designed("beads", 164), ridges(8), photons=3000)
    plain = psnr_db(codedlight.prepare(capture.setup)(capture.data).image, capture.truth)
    result = prepared("beads", 164, quality=quality)(capture.data)
    monkeypatch.setattr(LearnedSolver, "weigh_against", lambda *_: None)
    alone = codedlight.prepare(capture.setup, model="beads", quality=quality)(capture.data).image
    assert (psnr_db(alone, capture.truth) - plain).mean() < -0.8
    assert (psnr_db(result.image, capture.truth) - plain).mean() > -0.25
    assert result.details["model_share"] < 0.5
    assert any("left-out readings" in note for note in result.notes)


@pytest.mark.parametrize("quality", ["best", "fast"])
def test_each_image_has_its_own_share(quality):
    spheres, setup = specimens.microspheres(1, seed=0)[0], designed("beads", 164)
    capture = codedlight.simulate(setup, np.stack([spheres, ridges(1)[0]]), photons=3000)
    run = prepared("beads", 164, quality=quality)
    suited, unsuited = (run(frame) for frame in capture.data)
    assert suited.details["model_share"] > 0.9 > 0.6 > unsuited.details["model_share"]
    assert not any("left-out readings" in note for note in suited.notes)
    both = run(capture.data).image
    np.testing.assert_allclose(both, [suited.image, unsuited.image], atol=2e-3 * both.max())


def test_images_of_few_patterns_are_not_weighed():
    capture = codedlight.simulate(designed("nuclei", 12), specimens.nuclei(2), photons=3000)
    assert "model_share" not in prepared("nuclei", 12)(capture.data).details


@pytest.mark.parametrize("quality", ["best", "fast"])
def test_a_movies_shared_images_keep_the_right_model_and_drop_the_wrong_one(quality):
    instrument = codedlight.SinglePixelSetup(image={"shape": (64, 64)}, readings=PHOTON_PAIRS)
    setup = codedlight.design(instrument, count=30, cycle=4, model="nuclei")
    movie = np.repeat(specimens.nuclei(1, (64, 64), diameter_px=24, seed=1), 12, 0)
    capture = codedlight.simulate(setup, movie, photons=3000)
    plain, right, wrong = (
        codedlight.prepare(capture.setup, model=model, quality=quality)(capture.data)
        for model in (None, "nuclei", "beads")
    )
    base = psnr_db(plain.image, capture.truth).mean()
    assert psnr_db(right.image, capture.truth).mean() > base + 0.25
    assert psnr_db(wrong.image, capture.truth).mean() > base - 0.25
    assert right.details["model_share"] > 0.5 > wrong.details["model_share"]


@pytest.mark.parametrize(
    "patterns",
    [
        {"family": "hadamard", "order": "cake-cutting", "count": 20},
        {"family": "hadamard", "indices": list(range(40, 0, -2))},
        {"family": "random", "count": 20, "seed": 3},
        {"family": "fourier", "count": 20},
        {"array": np.random.default_rng(0).choice([-1, 1], (20, 8, 8)), "transposed": True},
    ],
)
def test_a_setup_can_show_only_some_of_its_patterns(patterns):
    setup = codedlight.SinglePixelSetup(image={"shape": (8, 8)}, patterns=patterns)
    chosen = np.array([0, 3, 4, 11, 19])
    whole, part = (ForwardModel.from_setup(each).patterns() for each in (setup, setup.only(chosen)))
    torch.testing.assert_close(part, whole[chosen])


def half_lit(rng, count, shape, device=None):
    return (torch.arange(shape[1]) < shape[1] // 2).expand(count, *shape) * 2.0


def test_small_objects_join_some_training_tiles_at_the_specimens_brightness():
    tiles = with_small_objects(half_lit, 0.5)(np.random.default_rng(0), 200, (64, 64))
    torch.testing.assert_close(tiles.mean((1, 2)), torch.ones(200))
    added = tiles[..., 32:]
    has_some = added.amax((1, 2)) > 0
    assert 0.2 < has_some.float().mean() < 0.5
    assert 1 < added.amax((1, 2))[has_some].median() < 2.8
    assert (added > 0).float().mean((1, 2)).max() < 0.25


def test_faults_in_training_stay_near_the_noise_and_spare_most_frames():
    patterns = {"family": "hadamard", "count": 64}
    setup = codedlight.SinglePixelSetup(
        image={"shape": (16, 16)}, patterns=patterns, readings=PHOTON_PAIRS
    )
    sampling, examples = Sampling(ForwardModel.from_setup(setup), setup.readings), []
    for fraction in (0, 0.25):
        torch.manual_seed(0)
        faulty = FaultyExamples(SimulatedExamples(half_lit, 3000), fraction)
        examples.append(faulty(np.random.default_rng(0), sampling, 200)[0])
    clean, spoiled = examples
    sigmas = (spoiled.values - clean.values) / clean.variances.mean(1, keepdim=True).sqrt()
    changed = sigmas.abs().amax(1) > 0
    assert 0.15 < changed.float().mean() < 0.35
    assert 0.2 < sigmas[changed].std() < 1


def test_a_denoiser_given_as_the_model_is_pointed_to_prior():
    with pytest.raises(codedlight.InputError, match="as prior"):
        codedlight.prepare(designed("nuclei", 164), model=lambda images, sigma: images)


def test_a_trained_models_intervals_follow_the_left_out_error(tmp_path):
    setup = codedlight.SinglePixelSetup(
        image={"shape": (32, 32)},
        patterns={"family": "hadamard", "order": "sequency", "count": 64},
        readings=PHOTON_PAIRS,
    )
    path = tmp_path / "own.safetensors"
    codedlight.train(setup, images=list(ridges(4)), steps=45, width=4, out=path)
    model = SinglePixelModel.from_model(load_model(path))
    decoded = Decoded(torch.from_numpy(ridges(1)).float(), torch.zeros(1, CONDITIONS))
    calm, surprised = (
        model.trust.half_widths(decoded, Weighed(decoded, torch.ones(1), error, 0 * decoded.images))
        for error in torch.tensor([[1.0], [30.0]])
    )
    assert calm.isfinite().all()
    assert not torch.allclose(calm, surprised, rtol=0.01)
