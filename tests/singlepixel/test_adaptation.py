"""Learning with no true images, and learning the patterns."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import codedlight
from codedlight import Capture, InputError, SinglePixelSetup
from codedlight.core.devices import CPU
from codedlight.core.metrics import psnr_db
from codedlight.core.progress import silent
from codedlight.fpm.simulation import paper_instrument
from codedlight.learning.loop import Budget, fit
from codedlight.learning.model import load_model
from codedlight.learning.optimiser import LearningRates
from codedlight.singlepixel.learned.batches import BatchSource, PatternSampler, SimulatedExamples
from codedlight.singlepixel.learned.captures import split_captures
from codedlight.singlepixel.learned.datasets import TrainingData
from codedlight.singlepixel.learned.joint import LearnedPatterns
from codedlight.singlepixel.learned.posterior import GaussianPosterior, Observation
from codedlight.singlepixel.learned.prior import Prior
from codedlight.singlepixel.learned.task import ReconstructionTask
from codedlight.singlepixel.learned.tiles import textures
from codedlight.singlepixel.learned.unrolled import UnrolledNet
from codedlight.singlepixel.physics.forward import ForwardModel

SIDE_PX = 64
SETUP = SinglePixelSetup(
    image={"shape": (SIDE_PX, SIDE_PX)},
    patterns={"family": "hadamard", "order": "sequency", "shape": (16, 16), "count": 80},
    readings={"mode": "pairs", "unit": "photons"},
)


def rings(count, seed):
    y, x = np.indices(SETUP.image.shape)
    rows, columns = np.random.default_rng(seed).uniform(0, SIDE_PX, (2, count, 2, 1, 1))
    return np.exp(-(((np.hypot(y - rows, x - columns) - 11) / 3) ** 2)).sum(1) + 0.02


def raw(count=30, setup=SETUP):
    return replace(codedlight.simulate(setup, rings(count, 0), photons=3000), truth=None)


def frames_of(*captures):
    parts = split_captures(captures, load_model("cells"), None, silent)
    return [torch.cat([each.measured.values for each in part]) for part in parts]


def test_raw_captures_teach_a_model_a_new_specimen_from_the_command_line(cli, tmp_path):
    folder, out = tmp_path / "raw", tmp_path / "mine.safetensors"
    codedlight.save_capture(raw(), folder)
    assert cli("train", folder, "--captures", folder, "--steps", 80, "-o", out).code == 0
    unseen = codedlight.simulate(SETUP, rings(8, 1), photons=3000)
    before, after = (
        codedlight.prepare(SETUP, model=model, intervals=True)(unseen.data)
        for model in ("cells", out)
    )
    scores = [psnr_db(result.image, unseen.truth).mean() for result in (before, after)]
    assert scores[1] > scores[0] + 0.5
    assert after.verdict == "fits"
    lit = unseen.truth > 0.1 * unseen.truth.max()
    held = [(abs(r.image - unseen.truth) <= r.interval.image)[lit].mean() for r in (before, after)]
    assert held[1] > held[0] - 0.05


def test_a_capture_is_calibrated_first_and_its_blank_and_shuffled_frames_are_left_out():
    clean = raw()
    data = np.array(clean.data).reshape(30, -1, 2)[..., ::-1].reshape(30, -1)
    shuffled = np.random.default_rng(0).permutation(data[0].reshape(-1, 2)).ravel()
    faulty = Capture(clean.setup, np.vstack([data, 0 * data[0], shuffled]))
    for found, wanted in zip(frames_of(faulty), frames_of(clean), strict=True):
        torch.testing.assert_close(found, wanted, atol=30, rtol=0)


def test_whole_captures_are_held_out_and_those_of_one_instrument_share_a_batch():
    whole = raw(20)
    captures = [Capture(whole.setup, whole.data[at : at + 4]) for at in range(0, 20, 4)]
    (training,), (held_out,) = split_captures(captures, load_model("cells"), None, silent)
    assert (len(training), len(held_out)) == (16, 4)
    assert torch.cdist(training.measured.values, held_out.measured.values).min() > 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"captures": raw(5)}, "at least 8 frames"),
        ({"count": 10}, "at least 24 patterns"),
        ({"start": "none"}, "only adapt a trained model"),
        ({"images": rings(2, 0)}, "one of the three"),
        (
            {"captures": Capture(paper_instrument(), np.ones((121, 8, 8)))},
            "not a single-pixel capture",
        ),
    ],
)
def test_what_cannot_be_learned_from_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        codedlight.train(SETUP, **{"captures": raw(), "steps": 1} | options)


def test_turned_patterns_read_a_turned_specimen():
    sampler, image = PatternSampler(SETUP, CPU), torch.from_numpy(rings(1, 0)[0]).float()
    chosen = np.array([3, 9, 40])
    wanted = sampler.whole.forward.measure(image)[chosen]
    turns = [each.rot90(quarters) for each in (image, image.T) for quarters in range(4)]
    found = torch.stack(
        [sampler.turned(chosen, n).forward.measure(torch.stack(turns)) for n in range(8)]
    )
    alike = (found - wanted).abs().amax(2) < 1e-2
    assert alike.sum(0).eq(1).all()
    assert alike.sum(1).eq(1).all()


def test_the_linear_estimate_has_its_true_gradient_by_the_patterns():
    torch.manual_seed(0)
    patterns, move, image = torch.randn(6, 4, 4), torch.randn(6, 4, 4), torch.rand(1, 16, 16)

    def error(own):
        posterior = GaussianPosterior(ForwardModel.from_patterns(own, 4), Prior(), False)
        cells = image.view(1, 4, 4, 4, 4).mean((2, 4)).flatten(1)
        seen = Observation(cells @ posterior.rows.T, torch.ones(1, 1))
        return (posterior.linear_estimate(seen) - cells).square().sum()

    (gradient,) = torch.autograd.grad(error(patterns.requires_grad_()), patterns)
    with torch.no_grad():
        slope = (error(patterns + 0.01 * move) - error(patterns - 0.01 * move)) / 0.02
    assert float((gradient * move).sum()) == pytest.approx(float(slope), rel=0.05)


def test_patterns_that_are_trained_with_a_network_come_to_tell_more():
    torch.manual_seed(0)
    start = torch.randn(6, 4, 4).sign()
    patterns, network = LearnedPatterns(start, 4), UnrolledNet([4], 2).requires_grad_(False)
    source = BatchSource(patterns.prefixes([6]), SimulatedExamples(textures, 3000, 1))
    task = ReconstructionTask(network, Prior(), TrainingData([source], [], [source]), patterns)
    history = fit(task, Budget(steps=40), LearningRates(2e-2, None), mixed=False)
    assert history.best_score > history.scores[0][2] + 0.3
    assert patterns.signs().abs().eq(1).all()
    assert patterns.signs().ne(start).any()
