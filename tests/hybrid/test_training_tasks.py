"""What an FPM network is trained on, and how its errors are measured."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import codedlight
from codedlight.fpm import training
from codedlight.fpm.diagnostics.scoring import amplitude_psnr_db
from codedlight.fpm.learned import (
    datasets,
    normalisation,
    restorer,
    restorer_training,
    three_stage,
    three_stage_training,
)
from codedlight.fpm.learned.examples import image_samplers
from codedlight.fpm.learned.solver import restored
from codedlight.fpm.physics import forward
from codedlight.fpm.physics.sampling import Window, upsampling
from codedlight.fpm.setup import Leds
from codedlight.fpm.simulation import paper_instrument
from codedlight.fpm.solvers import multiplexed, ptychography
from codedlight.fpm.solvers.ptychography import put_to_test
from codedlight.fpm.solvers.rendering import render, render_half_widths, sampled
from codedlight.fpm.specimens import cells
from codedlight.learning.replay import ReplayBuffer

LEDS = Leds(layout="grid", shape=(3, 5), pitch_mm=6, distance_mm=90, wavefront_curvature=0)
FIVE = codedlight.design(paper_instrument().replace(leds=LEDS), count=5)
FLAT = torch.tensor([1.0, 0, 1, 0])[:, None, None]


def solved(tile):
    return ptychography.finished(tile, ptychography.put_to_test(tile)[0], "fast")


def specimen(rng, shape):
    return cells(shape, 0.8, int(rng.integers(9))).astype(np.complex64)


@pytest.fixture(scope="module")
def sample():
    grid = datasets.training_grid(FIVE)
    return datasets.simulated_sample(
        grid, specimen, np.random.default_rng(0), 1e4, for_intervals=True
    )


def test_a_simulated_samples_frames_are_its_truths_with_shot_noise(sample):
    tile, grid = sample.tile, sample.tile.grid
    light = grid.system(grid.stated, grid.modes)
    clean = forward.intensities(sample.truth, light, grid.shape)[:, *grid.unpadded]
    expected = clean * 1e4 / min(grid.samples_per_pixel, 1) ** 2
    assert float(((tile.intensities - expected) ** 2 / expected).mean()) == pytest.approx(
        1, abs=0.05
    )


def test_a_truth_takes_on_the_brightness_and_slow_phase_that_frames_leave_open():
    truth = torch.from_numpy(specimen(np.random.default_rng(0), (120, 160)))
    image = 3 * truth * torch.exp(1j * (2 + torch.arange(160) / 200))
    inner = np.s_[30:-30, 30:-30]
    assert (normalisation.aligned(truth, image, inner) - image)[inner].abs().max() < 0.1


def test_errors_are_counted_after_a_gain_and_a_plane_of_phase():
    y, x = torch.meshgrid(torch.arange(40), torch.arange(60), indexing="ij")
    truth, signs = torch.exp(0.5j * torch.sin(x / 3)), 1 - 2 * ((x + y) % 2)
    image = truth * (2 + 0.02 * signs) * torch.exp(1j * (3 + y / 50 - x / 90 + 0.05 * signs))
    amplitude, phase = normalisation.absolute_errors(image, truth)
    np.testing.assert_allclose(amplitude, 0.02, atol=1e-3)
    np.testing.assert_allclose(phase, 0.05, atol=2e-3)
    assert amplitude_psnr_db(image.numpy(), truth.numpy()) == pytest.approx(40, abs=0.01)


def test_validation_scores_the_amplitude_where_it_was_measured(sample):
    shape, image = sample.truth.shape, normalisation.image_of(sample.truth)
    part = sample.tile.grid.unpadded_on(shape)
    found = torch.zeros_like(image)
    found[part] = (
        image[part] * (1 + 0.01 * torch.randn(shape, generator=torch.manual_seed(0)))[part]
    )
    solved = SimpleNamespace(spectrum=forward.spectrum_of(found))
    expected = 40 + 10 * torch.log10(
        image[part].abs().max() ** 2 / image[part].abs().square().mean()
    )
    validation, ceiling = datasets.ValidationSet(lambda rng: sample, 2), datasets.CEILING_DB
    levelled = -10 * np.log10(10 ** (-float(expected) / 10) + 10 ** (-ceiling / 10))
    assert validation.score(lambda tile: solved) == pytest.approx(levelled, abs=0.5)
    exact = SimpleNamespace(spectrum=sample.truth)
    assert validation.score(lambda tile: exact) == pytest.approx(ceiling, abs=0.01)


@pytest.mark.parametrize(("error", "turn_rad"), [(0, 0), (0.1, 0), (0, 0.2)])
def test_the_restorers_loss_weighs_the_errors_of_what_it_sees(sample, monkeypatch, error, turn_rad):
    """The input is the truth, and the network spoils it by a known amount, in any crop and turn."""
    image = normalisation.image_of(sample.truth).sgn()
    carrier, contrast = torch.full_like(image, 2j), torch.tensor(0.3)
    inputs = restorer.Inputs(torch.stack([image.real, image.imag]), torch.zeros(1), image, contrast)
    solved = restorer.Iteration(inputs, carrier, restorer.Prediction(image, None, None), None)
    monkeypatch.setattr(restorer_training, "iterations", lambda *_: [solved])
    monkeypatch.setattr(restorer_training, "NOVEL_SHARE", 0)

    class Spoiling(nn.Module):
        interval_scales, rings = torch.ones(2), None

        def parameters(self):
            yield self.interval_scales

        def forward(self, inputs):
            seen = torch.complex(*inputs.images.unbind(1))
            torch.testing.assert_close(seen, inputs.specimen, atol=2e-3, rtol=0)
            errors = torch.tensor([0.2, 0.5])[:, None, None].expand(len(seen), 2, *seen.shape[1:])
            return restorer.Prediction(inputs.specimen * factor, errors, torch.ones(seen.shape))

    factor = (1 + error) * np.exp(1j * turn_rad)
    known = sample._replace(truth=forward.spectrum_of(image))
    task = restorer_training.RestorerTask(
        Spoiling(), restorer_training.RestorerDatasets(*[lambda rng: known] * 4), 1
    )
    least, miss = (restorer_training.LEAST_ERROR * 0.3) ** 2, (factor - 1) * np.exp(-1j * turn_rad)
    amplitude, field = np.log(np.array([error, abs(miss)]) ** 2 + least) / 2
    laplace = (abs(miss.real) / 0.2 + abs(miss.imag) / 0.5 + np.log(0.2 * 0.5)) / 2
    expected = amplitude + restorer_training.PHASE_WEIGHT * (field - amplitude)
    expected += restorer_training.ERROR_WEIGHT * laplace
    expected += restorer_training.NOVELTY_WEIGHT * np.log1p(np.e)
    assert float(task.loss(np.random.default_rng(0))) == pytest.approx(expected, abs=1e-3)


def test_the_papers_loss_is_l1_on_crops_that_lie_over_each_other():
    frames = torch.rand(2, 50, 60, generator=torch.manual_seed(0))
    truth = frames.repeat_interleave(2, 1).repeat_interleave(2, 2)
    truth = torch.stack([torch.full_like(truth[0], 0.5), truth[1]])
    network = nn.Sequential(nn.Conv2d(2, 2, 1), nn.Upsample(scale_factor=2)).requires_grad_(False)
    network[0].weight[..., 0, 0] = torch.tensor([[0, 0], [0, 1]])
    network[0].bias[:] = torch.tensor([0.4, 0.6])
    task = three_stage_training.PairTask(
        network, ReplayBuffer(network, lambda *_: [(frames, truth)], 4), float
    )
    assert float(task.loss(np.random.default_rng(0))) == pytest.approx(0.1 + 0.6 * 0.5)


def test_the_papers_networks_learn_images_that_give_back_the_specimen(sample):
    images, carrier = three_stage.polar(sample.tile, 3j * sample.truth, 2)
    whole = normalisation.image_of(3j * sample.truth, carrier.shape)
    torch.testing.assert_close(torch.polar(*images) * carrier, whole)
    amplitude, phase = images[:, *sample.tile.grid.unpadded_on(carrier.shape)]
    assert [amplitude.square().mean(), phase.mean()] == pytest.approx([1, 0], abs=0.05)


def test_calibrated_intervals_hold_nine_pixels_in_ten_of_amplitude_and_of_phase(sample):
    torch.manual_seed(0)
    network, (tile, spectrum) = restorer.Restorer([4]), sample
    network.interval_scales.fill_(5)
    restorer_training.calibrate_intervals(network, lambda rng: sample, 1)
    fit, zoom = restored(network, tile, put_to_test(tile)[0], "best"), upsampling(FIVE)
    found = torch.from_numpy(render(tile, fit.estimate, zoom))
    widths = render_half_widths(tile, fit.half_widths, zoom)
    errors = normalisation.absolute_errors(found, sampled(tile.grid, spectrum, found.shape)).numpy()
    assert (errors < [widths.real, widths.imag]).mean((1, 2)) == pytest.approx([0.9] * 2, abs=0.03)


def test_held_out_images_are_not_trained_on(monkeypatch):
    monkeypatch.setattr("codedlight.fpm.learned.examples.sampler_of", lambda maps: maps)
    pictures = [abs(cells((64, 128), 0.6, seed)) ** 2 for seed in range(3)]
    training_part, held, _ = image_samplers(pictures)
    assert (len(training_part), len(held)) == (2, 1)
    assert not any(np.array_equal(held[0], each) for each in training_part)
    (left,), (right,), _ = image_samplers(pictures[:1])
    assert (left.shape[1], right.shape[1]) == (48, 16)


def test_a_recorded_samples_truth_is_the_specimen_under_its_window():
    y, x = np.indices((240, 300)) + 0.5
    truth = np.exp(1j * np.sin(y / 7) + 0.2 * np.cos(x / 5))
    recording = datasets.Recording(FIVE, np.ones((5, 80, 100)), truth)
    tile, spectrum = datasets.recorded_sample(recording, Window(14, 25, 48, 40))
    found = sampled(tile.grid, spectrum, (144, 120))
    np.testing.assert_allclose(found, truth[42:186, 75:195], atol=0.01)


def test_a_faulty_samples_instrument_stays_within_a_radian_and_a_pixel_of_its_setup(sample):
    stated = sample.tile.grid.stated
    for seed in range(10):
        faulty = datasets._perturbed(sample.tile.grid, np.random.default_rng(seed))
        assert 0 < np.linalg.norm(faulty.pupil_terms[1:]) < 1
        assert 0 < abs((faulty.na - stated.na) * sample.tile.grid.px_per_na).mean() < 1


def test_the_restorers_inputs_do_not_depend_on_the_specimens_brightness_or_phase_offset(sample):
    estimate = solved(sample.tile)
    first, earlier = (normalisation.image_of(estimate.spectrum).roll(1, axis) for axis in (0, 1))
    (plain, carrier), (other, turned) = (
        restorer._network_inputs(
            sample.tile,
            replace(estimate, spectrum=z * estimate.spectrum),
            z * first,
            z * earlier,
            None,
        )
        for z in (1, 3 * np.exp(2j))
    )
    torch.testing.assert_close(other, plain, atol=1e-3, rtol=0)
    torch.testing.assert_close(other.specimen * turned, plain.specimen * carrier * 3 * np.exp(2j))
    # Stored models read the specimen, and three times its change since each earlier image.
    seen = torch.complex(plain.images[[0, 2, 6]], plain.images[[1, 3, 7]]) * plain.contrast
    assert (seen[0] - plain.specimen).std() < 1e-5
    for change, image in zip(seen[1:], (earlier, first), strict=True):
        torch.testing.assert_close(change, 3 * (plain.specimen - image / carrier))


def test_novelty_is_twice_the_chance_of_an_unfamiliar_specimen_where_the_tile_has_detail(sample):
    busy = torch.randn(64, 64, dtype=torch.complex64, generator=torch.manual_seed(0))
    found = [
        restorer.novelty(sample.tile, restorer.Iteration(None, busy, prediction, None))
        for prediction in (
            restorer.Prediction(z, None, torch.full((64, 64), 0.5)) for z in (busy, 0 * busy)
        )
    ]
    assert found == pytest.approx([2 / (1 + np.exp(-0.5)), 0], abs=1e-3)


def test_the_papers_u_net_serves_sizes_that_do_not_halve():
    network, images = three_stage.AttentionUNet(1, [4, 4, 4]), torch.rand(1, 1, 7, 9)
    whole = network(nn.functional.pad(images, (0, 3, 0, 1), mode="replicate"))
    torch.testing.assert_close(network(images), whole[..., :7, :9])


def test_fusion_adds_its_networks_output_to_the_physics_result():
    fusion, both = three_stage.Fusion([4, 4]), torch.rand(1, 4, 6, 8)
    torch.testing.assert_close(fusion(both) - both[:, 2:], fusion.body(4 * (both - FLAT)))


def test_a_networks_specimen_reaches_the_physics_under_the_lights_curvature(sample):
    tile = replace(sample.tile, initial=replace(sample.tile.initial, wavefront_curvature=1.0))
    pipeline = three_stage.Pipeline(tile, None)
    pipeline.learned = FLAT[:2].expand(2, 128, 128)
    found = normalisation.image_of(pipeline.learned_estimate.spectrum).angle()
    torch.testing.assert_close(found, tile.grid.wavefront_rad((128, 128)))


def test_the_complex_stage_goes_on_from_the_simple_one(sample):
    model = three_stage_training.untrained(FIVE, 4, lambda rng: sample)
    training_stages = three_stage_training.training_stages(
        model, *[lambda rng: sample] * 2, datasets.ValidationSet(lambda rng: sample, 1)
    )
    next(training_stages).task.network.head.bias.data += 1
    second = next(training_stages).task.network
    assert second is model.complex
    torch.testing.assert_close(second.state_dict(), model.simple.state_dict())


def test_a_restorers_iteration_does_not_depend_on_the_specimens_phase_offset(sample):
    """The network is sure of the amplitude and not of the phase, so their directions matter."""
    network = restorer.Restorer([4]).requires_grad_(False)
    last = network.body.layers[-1]
    last.weight.zero_(), last.bias.copy_(torch.tensor([0.2, 0, -2, 1, 0]).repeat_interleave(4))
    estimate, images = solved(sample.tile), []
    for turn in (1, 1j):
        with pytest.MonkeyPatch.context() as patch:
            stray = estimate.stray._replace(values=turn * estimate.stray.values)
            turned = replace(estimate, spectrum=turn * estimate.spectrum, stray=stray)
            patch.setattr(multiplexed, "solve", lambda *_, turned=turned, **__: turned)
            images.append(
                next(restorer.iterations(network, sample.tile, "fast")).estimate.spectrum / turn
            )
    assert (images[0] - images[1]).norm() < 1e-3 * images[0].norm()


def test_crops_come_in_all_eight_orientations():
    rng, image = np.random.default_rng(0), torch.arange(4).view(2, 2)
    cuts = {
        tuple(restorer_training.random_crop(rng, (2, 2), 2)(image).flatten().tolist())
        for _ in range(80)
    }
    assert len(cuts) == 8


def test_validation_and_intervals_use_only_what_is_held_out(monkeypatch):
    for name in ("recorded_dataset", "truth_sampler"):
        monkeypatch.setattr(training, name, set)
    monkeypatch.setattr(training, "simulated_dataset", lambda _, sampler, *__, **___: sampler)
    monkeypatch.setattr(training, "image_samplers", lambda _: ({0, 1}, {2}, 0))
    recordings = [SimpleNamespace(frames=np.full((1, 1), n)) for n in range(3)]
    monkeypatch.setattr(training, "recordings_of", lambda *_: recordings)
    monkeypatch.setattr(training, "non_blank_windows", lambda some: [some[0].frames.item()])
    for images, pairs in (("given", ()), (None, ["given"])):
        request = SimpleNamespace(
            images=images, photons=1, pairs=pairs, device="cpu", progress=None
        )
        given_data = training._training_data(FIVE, request)
        held = {0, 1, 2} - given_data.specimens - (given_data.recorded or set())
        assert given_data.validation == given_data.calibration == held != set()
