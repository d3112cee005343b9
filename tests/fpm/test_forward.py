import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from codedlight.fpm.physics import forward, misfit, simulation
from codedlight.fpm.physics.cpu import fast_length
from codedlight.fpm.physics.cpu.fft import transform
from codedlight.fpm.physics.pupil import pupil_basis

WINDOW = (16, 24)


def problem(seed, shape=(24, 40), binning=1):
    """Five modes in three frames, with an aberrated pupil and a few ignored pixels."""
    random = torch.Generator().manual_seed(seed)

    def uniform(*size):
        return torch.rand(*size, generator=random)

    spectrum = torch.randn(48, 64, dtype=torch.complex64, generator=random) / 20
    basis = torch.from_numpy(pupil_basis(WINDOW, (5.0, 8.0), 0.5, 0.1))
    system = forward.OpticalSystem(
        (uniform(5, 2) - 0.5) * 20,
        torch.tensor([5.0, 8.0]) + uniform(5, 2) / 4,
        uniform(5) + 0.5,
        torch.tensor([0, 0, 0, 1, 2]),
        torch.tensordot(uniform(len(basis)) / 40, basis, 1),
    )
    amplitudes = uniform(3, shape[0] // binning, shape[1] // binning) - 0.1
    amplitudes = amplitudes.repeat_interleave(binning, 1).repeat_interleave(binning, 2)
    return (
        spectrum,
        system,
        forward.Measurements(
            amplitudes, uniform(3) / 9, uniform(3), uniform(3), uniform(3) / 9, binning
        ),
    )


@given(st.integers(1, 200), st.integers(1, 200), st.booleans())
def test_the_own_fft_equals_numpys(height, width, inverse):
    shape = fast_length(height), fast_length(width)
    image = np.random.default_rng(0).normal(size=(*shape, 2)).astype(np.float32).view(np.complex64)
    expected = (
        np.fft.ifft2(image[..., 0], norm="forward") if inverse else np.fft.fft2(image[..., 0])
    )
    np.testing.assert_allclose(transform(image[..., 0], inverse), expected, atol=2e-3)


@settings(max_examples=8)
@given(st.integers(0, 99), st.sampled_from([(24, 40), (48, 24)]), st.sampled_from([1, 2]))
def test_the_fused_kernel_equals_autograd_with_no_stray_field(seed, shape, binning):
    inputs = problem(seed, shape, binning)
    fused = misfit.misfit(*inputs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(misfit, "FUSED_DEVICES", set())
        taped = misfit.misfit(*inputs)
    assert fused.stray.shape == taped.stray.shape == (0,)
    for name, ours, theirs in zip(fused._fields[:-2], fused, taped, strict=False):
        assert (ours - theirs).abs().max() < 1e-3 * theirs.abs().max(), name


@given(st.integers(0, 99))
def test_the_fields_are_linear_with_the_adjoint_that_autograd_uses(seed):
    spectrum, system, _ = problem(seed)
    fields = forward.fields(spectrum.requires_grad_(), system, (24, 40))
    probe = torch.randn(fields.shape, dtype=fields.dtype, generator=torch.manual_seed(seed))
    (back,) = torch.autograd.grad(fields, spectrum, probe)
    there, here = (probe.conj() * fields).sum(), (back.conj() * spectrum).sum()
    assert abs(there - here) < 1e-4 * fields.norm() * probe.norm()


def test_a_stray_field_is_a_plane_wave_that_no_aperture_stops():
    """Two waves of 1 and 0.5 beat. The second is 7 pixels off axis, beyond a radius of 5."""
    spectrum = torch.zeros(48, 64, dtype=torch.complex64)
    spectrum[24, 32] = 1
    stray = forward.StrayField(torch.tensor([1]), torch.tensor([[1, 9]]), torch.tensor([0.5j]))
    centres, radii = torch.tensor([[0.0, 0], [-1, 2]]), torch.full((2, 2), 5.0)
    system = forward.OpticalSystem(
        centres, radii, torch.ones(2), torch.arange(2), torch.zeros(3, *WINDOW), stray
    )
    y, x = np.indices((24, 40))
    beat = abs(1 + 0.5j * np.exp(2j * np.pi * (y / 24 + 9 * x / 40))) ** 2
    for model in (forward.intensities, misfit.predict):
        np.testing.assert_allclose(model(spectrum, system, (24, 40)), [1 + 0 * y, beat], atol=1e-4)


def test_an_empty_slide_is_bright_inside_the_aperture_and_dark_outside(bench):
    setup = bench.setup(leds={"wavefront_curvature": 0, "pitch_mm": 5.5})
    frames = simulation.render(setup, np.ones((99, 141)), (33, 47))
    spots = abs(bench.spots_mm(pitch_mm=5.5))
    inside = spots / np.hypot(spots, 90) < 0.1
    np.testing.assert_allclose(
        frames, np.broadcast_to(inside[:, None, None], frames.shape), atol=1e-4
    )


def test_an_led_at_plus_x_sees_the_spectrum_at_plus_x(bench):
    setup = bench.setup(leds={"wavefront_curvature": 0})
    na_x = 15 / np.hypot(15, 90)
    x_um = np.arange(192) * 6.5 / 4 / 3
    wave = np.broadcast_to(np.exp(2j * np.pi * na_x / 0.52 * x_um), (192, 192))
    middle = simulation.render(setup, wave, (64, 64))[:, 24:40, 24:40].mean(axis=(1, 2))
    right, left = middle.reshape(7, 7)[3, [6, 0]]
    assert right == pytest.approx(1, abs=0.05)
    assert left < 0.02


@pytest.mark.parametrize("defocus_um", [0, 40])
def test_simulated_frames_match_an_independent_simulator(bench, defocus_um):
    theirs, truth = bench.record((50, 61), defocus_um=defocus_um, photons=1e9)
    setup = bench.setup({"defocus_um": defocus_um}, {"wavefront_curvature": 0})
    ours = simulation.render(setup, truth, (50, 61))
    difference = np.sqrt(ours) - np.sqrt(theirs / 1e9)
    assert difference[:, 14:-14, 14:-14].std() < 0.015


def test_a_multiplexed_frame_is_the_weighted_sum_of_single_ones(bench, scan):
    weights = np.random.default_rng(0).random((3, 49))
    single = simulation.render(scan.setup, scan.truth, (64, 64))
    mixed = simulation.render(bench.setup(patterns={"array": weights}), scan.truth, (64, 64))
    np.testing.assert_allclose(mixed, np.tensordot(weights, single, 1), rtol=1e-3, atol=1e-4)


def test_bandwidth_smears_the_dark_field_only(bench, scan):
    narrow, broad = (
        simulation.render(bench.setup({"bandwidth_nm": width}), scan.truth, (64, 64))
        for width in (0, 40)
    )
    np.testing.assert_allclose(broad[24], narrow[24], atol=1e-4)
    assert broad[0].std() < narrow[0].std()
    assert broad[0].mean() == pytest.approx(narrow[0].mean(), rel=0.1)
