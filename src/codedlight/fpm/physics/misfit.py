"""The loss of ``physics.forward`` with its gradients, by the fastest means that a device has.

On the CPU that is the fused kernel of ``physics.cpu``. Anywhere else it is autograd.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from codedlight.fpm.physics import forward
from codedlight.fpm.physics.cpu import LANES
from codedlight.fpm.physics.cpu.fft import aligned, roots_of_unity, transform
from codedlight.fpm.physics.cpu.kernel import accumulate_frames
from codedlight.fpm.physics.forward import Measurements, OpticalSystem, StrayField

FUSED_DEVICES = {"cpu"}
"""The types of device on which the fused kernel runs."""


class Misfit(NamedTuple):
    """Each frame's loss, and the gradient of their sum by each input of the same name."""

    losses: Tensor
    spectrum: Tensor
    pupil_rad: Tensor
    centres_px: Tensor
    radii_px: Tensor
    weights: Tensor
    backgrounds: Tensor
    stray: Tensor
    """By the stray field's values."""


def misfit(spectrum: Tensor, system: OpticalSystem, measurements: Measurements) -> Misfit:
    """The loss of ``forward.frame_losses`` with its gradients."""
    if spectrum.device.type in FUSED_DEVICES:
        return _fused(spectrum, system, measurements, predicting=False)[0]
    amplitudes, backgrounds, *per_frame, binning = measurements
    inputs = (spectrum, system.pupil_rad, system.centres_px, system.radii_px, system.weights)
    # Solvers run in inference mode, whose tensors must be copied before autograd may tape them.
    with torch.inference_mode(False), torch.enable_grad():
        stray = _stray_of(system)
        leaves = [x.detach().clone().requires_grad_() for x in (*inputs, backgrounds, stray.values)]
        spectrum, pupil, centres, radii, weights, backgrounds, values = leaves
        stray = StrayField(stray.modes.clone(), stray.frequencies_px.clone(), values)
        system = OpticalSystem(centres, radii, weights, system.frames.clone(), pupil, stray)
        frame_weights, thresholds, roundings = (each.clone() for each in per_frame)
        taped = Measurements(amplitudes, backgrounds, frame_weights, thresholds, roundings)
        shape = amplitudes.shape[1], amplitudes.shape[2]
        losses = forward.frame_losses(forward.intensities(spectrum, system, shape, binning), taped)
        return Misfit(losses.detach(), *torch.autograd.grad(losses.sum(), leaves))


def predict(
    spectrum: Tensor, system: OpticalSystem, shape: tuple[int, int], binning: int = 1
) -> Tensor:
    """``forward.intensities`` for one spectrum, without gradients. Sides are fast lengths."""
    if spectrum.device.type not in FUSED_DEVICES:
        return forward.intensities(spectrum, system, shape, binning)
    unused = torch.zeros(int(system.frames[-1]) + 1)
    blank = Measurements(torch.empty(0, *shape), unused, unused, unused, unused, binning)
    return _fused(spectrum, system, blank, predicting=True)[1]


def fast_fft2(image: Tensor, *, inverse: bool) -> Tensor:
    """The unnormalised 2-D transform of one image whose sides are fast lengths."""
    if image.device.type in FUSED_DEVICES:
        return torch.from_numpy(transform(image.numpy(), inverse))
    return torch.fft.ifft2(image, norm="forward") if inverse else torch.fft.fft2(image)  # type: ignore[no-any-return]


def _stray_of(system: OpticalSystem) -> StrayField:
    """The system's stray field, which may have no values."""
    none = system.frames[:0]
    return system.stray or StrayField(none, none.view(0, 2), none.to(torch.complex64))


def _fused(
    spectrum: Tensor, system: OpticalSystem, measurements: Measurements, predicting: bool
) -> tuple[Misfit, Tensor]:
    """Run the kernel: for the misfit, or if ``predicting`` for the frames (frames, y, x)."""
    (height, width), (rows, columns) = measurements.amplitudes.shape[1:], system.pupil_rad.shape[1:]
    if rows % LANES or columns % LANES or rows > height or columns > width:
        raise ValueError(f"a {rows} × {columns} window does not suit {height} × {width} frames")
    count = len(measurements.backgrounds)
    corners, shifts = forward.window_corners(system, spectrum.shape)
    radii, phase = system.radii_px.numpy(), system.pupil_rad.numpy()
    sharpness = np.sqrt(radii[:, 0] * radii[:, 1]) / 2
    modes = np.column_stack([shifts.numpy(), 1 / radii, sharpness, system.weights.numpy()])
    starts = np.searchsorted(system.frames.numpy(), np.arange(count + 1))
    stray = _stray_of(system)
    strays = (
        np.searchsorted(stray.modes.numpy(), np.arange(len(modes) + 1)),
        forward.stray_places(system, stray).numpy(),
        np.ascontiguousarray(stray.values.numpy(), np.complex64).view(np.float32),
    )
    slots = int(np.diff(starts).max())
    window, fields = aligned(rows, columns), aligned(slots, height, width)
    scratch = (
        roots_of_unity(height),
        roots_of_unity(width),
        aligned(2 * LANES * max(height, width)),
        window,
        window.view(np.float32),
        aligned(columns, height),
        aligned(width, rows),
        fields,
        fields.reshape(slots, -1).view(np.float32),
        aligned(slots, 3, rows * columns, dtype=torch.float32),
        aligned(height * width, dtype=torch.float32),
    )
    shapes = (
        (spectrum.shape[0], 2 * spectrum.shape[1]),
        (3, rows * columns),
        (len(modes), 5),
        (count, 2),
        (count * predicting, height * width),
        (2 * len(stray.values),),
    )
    per_frame = measurements[1:-1]
    outputs = tuple(np.zeros(shape, np.float32) for shape in shapes)
    accumulate_frames(
        np.ascontiguousarray(spectrum.numpy(), np.complex64).view(np.float32),
        np.ascontiguousarray(corners.numpy()),
        np.ascontiguousarray(modes, np.float32),
        starts,
        strays,
        np.ascontiguousarray(phase, np.float32).reshape(3, -1),
        measurements.amplitudes.contiguous().numpy().reshape(-1, height * width),
        np.column_stack([column.numpy() for column in per_frame]),
        measurements.binning,
        scratch,
        outputs,
    )
    by_spectrum, by_pupil, by_mode, totals, predicted, by_stray = map(torch.from_numpy, outputs)
    by_pupil = by_pupil.view(3, rows, columns)
    gradients = by_pupil, by_mode[:, :2], by_mode[:, 2:4], by_mode[:, 4], totals[:, 1]
    by_stray = torch.view_as_complex(by_stray.view(-1, 2))
    result = Misfit(totals[:, 0], by_spectrum.view(torch.complex64), *gradients, by_stray)
    return result, predicted.view(-1, height, width)
