"""The fused CPU kernel and its FFT, against the plain forward model in double precision."""

import numpy as np
import pytest
import torch

from codedlight.fpm.physics import forward, misfit
from codedlight.fpm.physics.cpu import fast_length
from codedlight.fpm.physics.cpu.fft import aligned, roots_of_unity, transform, transform_columns
from codedlight.fpm.physics.forward import Measurements, OpticalSystem, StrayField
from codedlight.fpm.physics.relief import Planes
from codedlight.fpm.physics.slices import Gaps

LENGTHS = [8 * n for n in range(1, 513) if fast_length(8 * n) == 8 * n]


def noise(rng, *shape):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(np.complex64)


def error(found, expected):
    return float(np.linalg.norm(found.ravel() - expected.ravel()) / (np.linalg.norm(expected) or 1))


def test_fast_lengths_are_the_multiples_of_8_with_no_factor_above_5():
    smooth = {2**a * 3**b * 5**c for a in range(3, 13) for b in range(6) for c in range(4)}
    assert sorted(length for length in smooth if length <= 4096) == LENGTHS
    assert [fast_length(least) for least in (0, 8, 8.01, 49, 241)] == [8, 8, 16, 64, 256]


@pytest.mark.parametrize("inverse", [False, True])
def test_every_length_transforms_as_numpys_does_with_any_padding_and_cropping(inverse):
    rng = np.random.default_rng(0)
    for length in LENGTHS:
        for given, kept in [(length, length), 8 * rng.integers(1, length // 8 + 1, 2)]:
            source, target, work = noise(rng, given, 16), aligned(16, kept), aligned(16 * length)
            work[:] = target[:] = np.nan
            transform_columns(source, target, roots_of_unity(length), work, inverse)
            exact = source.T.astype(complex)
            exact = np.fft.ifft(exact, length) * length if inverse else np.fft.fft(exact, length)
            assert error(target, exact[:, :kept]) < 1e-6, (length, given, kept)


@pytest.mark.parametrize("kind", [np.complex128, np.float32])
def test_the_transform_takes_any_type_and_memory_order(kind):
    image = np.random.default_rng(0).random((40, 24)).astype(kind).T
    assert error(transform(image, False), np.fft.fft2(image)) < 1e-6


def drawn(seed, slope_rad):
    """A random problem, whose pupil's phase climbs by about ``slope_rad`` a pixel.

    Two windows touch opposite corners of the spectrum, half a pixel from their LEDs. Frames have up
    to four modes, of which some are dark. Some pixels are ignored, and some are far too bright.
    Most modes have a stray field, which reaches beyond their aperture and their window.
    """
    rng = np.random.default_rng(seed)
    binning = 1 + seed % 4
    shape = rng.choice([n for n in LENGTHS[1:12] if n % binning == 0], 2)
    window = 8 * rng.integers(2, shape // 8 + 1)
    whole = window + rng.integers(0, 40, 2)
    frames = np.repeat(np.arange(4), rng.integers(1, 5, 4))
    corners = rng.integers(0, whole - window + 1, (len(frames), 2))
    shifts = rng.uniform(-0.499, 0.499, corners.shape)
    corners[:2], shifts[:2] = [(0, 0), whole - window], [(-0.499, -0.499), (0.499, 0.499)]
    weights = rng.uniform(0.1, 2, len(frames))
    weights[2] *= seed % 2
    amplitudes = rng.uniform(0, 2, (4, *shape)) * rng.choice([1, 30], (4, *shape), p=[0.98, 0.02])
    amplitudes[rng.random(amplitudes.shape) < [[[0]], [[0.1]], [[0.75]], [[seed % 3 == 0]]]] = -1

    def tensors(*arrays):
        return [torch.tensor(array, dtype=torch.float32) for array in arrays]

    centres, radii, weights, pupil = tensors(
        corners + shifts + window // 2 - whole // 2,
        (window / 2 - 2) * rng.uniform(0.5, 1, corners.shape),
        weights,
        rng.normal(size=(3, *window)) * slope_rad * [[[4]], [[1]], [[1]]],
    )
    each = tensors(10 ** rng.uniform(-4, 0, 4), rng.uniform(0.5, 2, 4), [0.01, 0.3, 1, 1e6])
    each += tensors([0, 0.05, 0, 0.3])
    spectrum = torch.from_numpy(noise(rng, *whole)) / float(window.prod()) ** 0.5
    strays = rng.random((len(frames), *window + 6)) < 0.05
    strays[1] = False
    modes, *places = np.nonzero(strays)
    frequencies = np.column_stack(places) - 3 + corners[modes] - whole // 2
    values = noise(rng, len(modes)) / float(window.prod()) ** 0.5
    stray = StrayField(*map(torch.from_numpy, (modes, frequencies, values)))
    system = OpticalSystem(centres, radii, weights, torch.from_numpy(frames), pupil, stray)
    return spectrum, system, Measurements(*tensors(amplitudes), *each, binning)


def by_autograd(spectrum, system, measurements):
    inputs = (
        system.pupil_rad,
        system.centres_px,
        system.radii_px,
        system.weights,
        measurements.backgrounds,
    )
    leaves = [spectrum.cdouble(), *(x.double() for x in inputs), system.stray.values.cdouble()]
    leaves.append((system.planes.weights if system.planes else torch.ones(0)).double())
    spectrum, pupil, centres, radii, weights, backgrounds, values, shares = (
        x.requires_grad_() for x in leaves
    )
    stray = system.stray._replace(values=values)
    depth = system.gaps, system.planes and system.planes._replace(weights=shares)
    system = OpticalSystem(centres, radii, weights, system.frames, pupil, stray, *depth)
    predicted = forward.intensities(
        spectrum, system, measurements.amplitudes.shape[1:], measurements.binning
    )
    losses = forward.frame_losses(predicted, measurements._replace(backgrounds=backgrounds))
    gradients = torch.autograd.grad(losses.sum(), leaves, materialize_grads=True)
    return predicted.detach(), [losses.detach(), *gradients]


def with_depth(seed, slices, planes):
    """``drawn``, with uneven gaps between weak slices, and a relief. Some modes share a beam."""
    (spectrum, system, measurements), rng = drawn(seed, 0.3), np.random.default_rng(seed)
    if slices:
        whole = [fast_length(side) for side in spectrum.shape]
        spectrum = torch.from_numpy(noise(rng, slices, *whole)) / float(np.prod(whole)) ** 0.5
        spectrum[:, whole[0] // 2, whole[1] // 2] += 1
        is_new = (np.diff(system.frames, prepend=-1) > 0) | (rng.random(len(system.frames)) < 0.6)
        axial_rad = (40.0, 40.0, 15.0)[: slices - 1]
        system = system._replace(gaps=Gaps(axial_rad, (0.004, 0.006), is_new.cumsum() - 1))
    if planes:
        shapes = (planes, *system.pupil_rad.shape), (planes, *measurements.amplitudes.shape[1:])
        pupils, weights = (torch.from_numpy(noise(rng, *shape).real.copy()) for shape in shapes)
        system = system._replace(planes=Planes(pupils, weights / planes, weights))
    return spectrum, system, measurements


@pytest.mark.parametrize(("slices", "planes"), [(1, 0), (2, 0), (4, 0), (0, 3), (2, 2)])
@pytest.mark.parametrize("seed", range(4))
def test_the_fused_kernels_follow_the_model_through_slices_and_over_a_relief(seed, slices, planes):
    problem = with_depth(seed, slices, planes)
    fused = misfit.misfit(*problem)
    for name, found, exact in zip(fused._fields, fused, by_autograd(*problem)[1], strict=True):
        assert error(found, exact) < 1e-3, name


@pytest.mark.parametrize("slope_rad", [0.01, 0.3, 3, 30])
@pytest.mark.parametrize("seed", range(12))
def test_the_fused_frames_loss_and_gradients_are_the_forward_models(seed, slope_rad):
    spectrum, system, measurements = drawn(seed, slope_rad)
    frames, expected = by_autograd(spectrum, system, measurements)
    rounding = 1e-6 * (2 + slope_rad)
    predicted = misfit.predict(
        spectrum, system, measurements.amplitudes.shape[1:], measurements.binning
    )
    assert error(predicted, frames) < rounding
    fused = misfit.misfit(spectrum, system, measurements)
    for name, found, exact in zip(fused._fields, fused, expected, strict=True):
        assert error(found, exact) < 100 * rounding, name


@pytest.mark.parametrize(("slices", "planes"), [(0, 0), (3, 2)])
def test_the_path_of_other_devices_gives_the_same_gradients(monkeypatch, slices, planes):
    monkeypatch.setattr(misfit, "FUSED_DEVICES", set())
    with torch.inference_mode():
        taped = misfit.misfit(*with_depth(1, slices, planes))
    for found, exact in zip(taped, by_autograd(*with_depth(1, slices, planes))[1], strict=True):
        assert error(found, exact) < 3e-4


@pytest.mark.parametrize("step", [(-1, 0), (0, -1), (1, 0), (0, 1)])
def test_a_window_one_pixel_beyond_the_spectrum_is_refused(step):
    spectrum, system, measurements = drawn(0, 1)
    system.centres_px[int(sum(step) > 0)] += torch.tensor(step)
    with pytest.raises(ValueError, match="leaves the spectrum"):
        misfit.misfit(spectrum, system, measurements)


def test_the_loss_is_hubers_on_amplitudes_over_the_valid_pixels():
    predicted, amplitudes = torch.tensor([[[3.0, 24, 0, 8]]]), torch.tensor([[[1.5, 1, 4, -1]]])
    measurements = Measurements(
        amplitudes,
        backgrounds=torch.ones(1),
        weights=torch.tensor([3.0]),
        huber_thresholds=torch.ones(1),
        roundings=torch.zeros(1),
    )
    # The residuals are 0.5, 4 and −3. Beyond a threshold of 1, each costs 2|r| − 1.
    assert forward.frame_losses(predicted, measurements) == 3 * (0.25 + 7 + 5)


def test_an_intensity_that_rounds_to_the_measured_one_costs_nothing():
    predicted, amplitudes = torch.tensor([[[6.0, 12, 25, 1]]]), torch.full((1, 1, 4), 10**0.5)
    # The measurement stands for anything from 4 to 16.
    found = forward.residuals(predicted, amplitudes, torch.tensor([6.0]))
    assert found.flatten().tolist() == pytest.approx([0, 0, 5 - 4, 1 - 2])
