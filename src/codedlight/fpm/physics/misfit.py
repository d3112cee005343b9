"""The loss of ``physics.forward`` with its gradients, by the fastest means that a device has.

On the CPU that is the fused kernel of ``physics.cpu``. Anywhere else it is autograd.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from codedlight.core.arrays import Array
from codedlight.fpm.physics import forward
from codedlight.fpm.physics.cpu import LANES
from codedlight.fpm.physics.cpu.fft import aligned, roots_of_unity, transform
from codedlight.fpm.physics.cpu.kernel import accumulate_frames
from codedlight.fpm.physics.cpu.slices import SliceChain
from codedlight.fpm.physics.forward import Measurements, OpticalSystem, StrayField
from codedlight.fpm.physics.relief import Planes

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
    plane_weights: Tensor
    """By those of ``OpticalSystem.planes``, if it has them."""


def misfit(spectrum: Tensor, system: OpticalSystem, measurements: Measurements) -> Misfit:
    """The loss of ``forward.frame_losses`` with its gradients."""
    if spectrum.device.type in FUSED_DEVICES:
        return _fused(spectrum, system, measurements, predicting=False)[0]
    amplitudes, backgrounds, *per_frame, binning = measurements
    inputs = (spectrum, system.pupil_rad, system.centres_px, system.radii_px, system.weights)
    # Solvers run in inference mode, whose tensors must be copied before autograd may tape them.
    with torch.inference_mode(False), torch.enable_grad():
        stray = _stray_of(system)
        planes = system.planes and Planes(*(each.clone() for each in system.planes))
        rest = backgrounds, stray.values, planes.weights if planes else backgrounds[:0]
        leaves = [x.detach().clone().requires_grad_() for x in (*inputs, *rest)]
        spectrum, pupil, centres, radii, weights, backgrounds, values, shares = leaves
        stray = StrayField(stray.modes.clone(), stray.frequencies_px.clone(), values)
        depth = system.gaps, planes and planes._replace(weights=shares)
        system = OpticalSystem(centres, radii, weights, system.frames.clone(), pupil, stray, *depth)
        frame_weights, thresholds, roundings = (each.clone() for each in per_frame)
        taped = Measurements(amplitudes, backgrounds, frame_weights, thresholds, roundings)
        shape = amplitudes.shape[1], amplitudes.shape[2]
        losses = forward.frame_losses(forward.intensities(spectrum, system, shape, binning), taped)
        gradients = torch.autograd.grad(losses.sum(), leaves, materialize_grads=True)
        return Misfit(losses.detach(), *gradients)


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
    radii, planes = system.radii_px.numpy(), system.planes
    phases = system.pupil_rad + planes.pupils_rad if planes else system.pupil_rad[None]
    shares = planes.weights if planes else torch.empty(0, height, width)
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
    window, fields = aligned(rows, columns), aligned(slots, len(shares) + 1, height, width)
    scratch = (
        roots_of_unity(height),
        roots_of_unity(width),
        aligned(2 * LANES * max(height, width)),
        window,
        window.view(np.float32),
        aligned(columns, height),
        aligned(width, rows),
        fields,
        fields.reshape(slots, -1, height * width).view(np.float32),
        aligned(slots, len(phases), 3, rows * columns, dtype=torch.float32),
        aligned(height * width, dtype=torch.float32),
    )
    shapes = (
        (*spectrum.shape[:-1], 2 * spectrum.shape[-1]),
        (3, rows * columns),
        (len(modes), 5),
        (count, 2),
        (count * predicting, height * width),
        (2 * len(stray.values),),
        (len(shares), height * width),
    )
    per_frame = measurements[1:-1]
    outputs = tuple(np.zeros(shape, np.float32) for shape in shapes)
    floats = np.ascontiguousarray(spectrum.numpy(), np.complex64).view(np.float32)
    modes, frames = modes.astype(np.float32), np.column_stack([each.numpy() for each in per_frame])
    pupils = np.ascontiguousarray(phases.numpy(), np.float32).reshape(len(phases), 3, -1)
    plane_weights = shares.contiguous().numpy().reshape(-1, height * width)
    amplitudes = measurements.amplitudes.contiguous().numpy().reshape(-1, height * width)

    def accumulate(source: Array, tops: Array, by_source: Array, first: int, stop: int) -> None:
        """These frames, whose modes cut their windows from ``source``."""
        own, optics = slice(first, stop), (strays, pupils, plane_weights)
        sums = by_source, *outputs[1:3], outputs[3][own], outputs[4][own], *outputs[5:]
        data = amplitudes[own], frames[own], measurements.binning
        accumulate_frames(
            source, tops, modes, starts[first : stop + 1], *optics, *data, scratch, sums
        )

    if system.gaps is None:
        accumulate(floats, np.ascontiguousarray(corners.numpy()), outputs[0], 0, count)
    else:
        places = system.centres_px.numpy(), corners.numpy(), starts, (rows, columns)
        chain = SliceChain(floats, system.gaps, *places)
        for frame in range(count):
            windows, by_windows = chain.exit_windows(frame)
            accumulate(windows, chain.tops, by_windows, frame, frame + 1)
            if not predicting:
                chain.add_gradients(frame, outputs[0], outputs[2])
    by_spectrum, by_pupil, by_mode, totals, predicted, by_stray, by_shares = map(
        torch.from_numpy, outputs
    )
    by_pupil = by_pupil.view(3, rows, columns)
    gradients = by_pupil, by_mode[:, :2], by_mode[:, 2:4], by_mode[:, 4], totals[:, 1]
    by_stray = torch.view_as_complex(by_stray.view(-1, 2))
    by_spectrum, by_shares = by_spectrum.view(torch.complex64), by_shares.view(shares.shape)
    result = Misfit(totals[:, 0], by_spectrum, *gradients, by_stray, by_shares)
    return result, predicted.view(-1, height, width)
