"""The one forward model of Fourier ptychography, and its loss.

    I_f(r) = Σ_m w_m |F⁻¹[exp(iφ(k)) (A(k) O(k + k_m) + S_m(k + k_m))](r)|²
    L_f    = c_f Σ_r huber(e_f(r); δ_f),    e_f = √(I_f + b_f) − √(a_f² ± h_f)

O is the spectrum of a thin specimen, and P = A exp(iφ) the pupil. A *mode* m of the frame f is one
plane wave: an LED, or one point or wavelength of it, with the spatial frequency k_m and the
brightness w_m. Modes are mutually incoherent, so single and multiplexed LEDs are the same case.
S_m is the mode's *stray field*: light that does not come from this tile of the specimen through
this aperture. It is zero but for a few frequencies, which ``solvers.stray`` chooses.

A thick specimen is several such slices. O is then the light that leaves the last of them, which
``physics.slices`` works out for each mode. ``physics.relief`` lets the focus vary over the tile.

a_f is the measured amplitude (the square root of the intensity), b_f the frame's background, and
c_f its weight. huber(e; δ) is e² up to |e| = δ and linear beyond. Comparing amplitudes makes shot
noise the same in every pixel. An 8-bit camera rounds a faint frame to one or two values, which say
only that the intensity is within h_f of a_f². So e_f counts from the nearest point of that range.

Spectra are ``fftshift(fft2(specimen, norm="forward"))``. Frequencies are counted in its pixels,
in (y, x) order. Sample 0 of a frame lies on sample 0 of the specimen.

References
----------
The model: Zheng, Horstmeyer and Yang, Nat. Photonics 7, 739 (2013), doi:10.1038/nphoton.2013.187.
Multiplexing: Tian et al., Biomed. Opt. Express 5, 2376 (2014), doi:10.1364/BOE.5.002376.
The loss on amplitudes: Yeh et al., Opt. Express 23, 33214 (2015), doi:10.1364/OE.23.033214.
Its robust form: Huber, Ann. Math. Stat. 35, 73 (1964), doi:10.1214/aoms/1177703732.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from codedlight.core.arrays import Array
from codedlight.fpm.physics.relief import Planes
from codedlight.fpm.physics.slices import Gaps, exit_windows


class StrayField(NamedTuple):
    """The values of S that are not zero, sorted by mode."""

    modes: Tensor
    """(values,)"""
    frequencies_px: Tensor
    """(values, yx): whole pixels from the centre of the specimen's spectrum."""
    values: Tensor
    """(values,) complex."""


class OpticalSystem(NamedTuple):
    """The illumination and the pupil. Modes are sorted by frame."""

    centres_px: Tensor
    """(modes, yx): k_m, the frequency that each mode sends through the pupil's centre."""
    radii_px: Tensor
    """(modes, yx): the pupil's radius at each mode's wavelength."""
    weights: Tensor
    """(modes,): w_m."""
    frames: Tensor
    """(modes,): the frame that each mode lights."""
    pupil_rad: Tensor
    """(3, y, x): the pupil's phase over the window, then its slopes a pixel along y and x."""
    stray: StrayField | None = None
    gaps: Gaps | None = None
    """With these, a specimen's spectrum is (..., slices, y, x)."""
    planes: Planes | None = None


class Measurements(NamedTuple):
    """The frames in the form in which the loss compares them with the model."""

    amplitudes: Tensor
    """(frames, y, x): a_f, background included. Negative where a pixel is ignored."""
    backgrounds: Tensor
    """(frames,): b_f."""
    weights: Tensor
    """(frames,): c_f."""
    huber_thresholds: Tensor
    """(frames,): δ_f."""
    roundings: Tensor
    """(frames,): h_f."""
    binning: int = 1
    """Samples across one camera pixel, where the camera is too coarse to sample the field."""


def phasor(phase_rad: Tensor) -> Tensor:
    """exp(i × phase)."""
    return torch.complex(phase_rad.cos(), phase_rad.sin())


def spectrum_of(specimen: Tensor) -> Tensor:
    """The centred spectrum of a complex image (..., y, x)."""
    return torch.fft.fftshift(torch.fft.fft2(specimen, norm="forward"), dim=(-2, -1))  # type: ignore[no-any-return]


def specimen_of(spectrum: Tensor) -> Tensor:
    """The inverse of ``spectrum_of``."""
    return torch.fft.ifft2(torch.fft.ifftshift(spectrum, dim=(-2, -1)), norm="forward")  # type: ignore[no-any-return]


def resized(spectrum: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A centred spectrum, cropped or padded with zeros."""
    margins: list[int] = []
    for new, old in zip(shape[::-1], spectrum.shape[::-1], strict=False):
        margins += [new // 2 - old // 2, (new + 1) // 2 - (old + 1) // 2]
    return pad(spectrum, margins) if any(margins) else spectrum


def radial_frequency(shape: tuple[int, ...], radii_px: Array, device: torch.device) -> Tensor:
    """(y, x): |k| over a centred spectrum, in units of the pupil's radii (yx)."""
    y, x = (
        (torch.arange(side, device=device) - side // 2) / float(radius)
        for side, radius in zip(shape, radii_px, strict=True)
    )
    return torch.hypot(y[:, None], x)


def unbinned(frames: Tensor, binning: int) -> Tensor:
    """Frames (..., y, x) with each camera pixel repeated over its samples."""
    return frames.repeat_interleave(binning, -2).repeat_interleave(binning, -1)


def window_corners(system: OpticalSystem, spectrum_shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Each mode's window, (modes, yx): its first index in the spectrum, and its sub-pixel shift."""
    nearest = system.centres_px.detach().round()
    sides = zip(spectrum_shape[-2:], system.pupil_rad.shape[-2:], strict=True)
    margin = nearest.new_tensor([[whole // 2 - part // 2, whole - part] for whole, part in sides])
    corners = nearest + margin[:, 0]
    if not ((corners >= 0) & (corners <= margin[:, 1])).all():
        raise ValueError(f"an LED's window leaves the spectrum, shaped {tuple(spectrum_shape)}")
    return corners.long(), system.centres_px - nearest


def pupils(system: OpticalSystem, spectrum_shape: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """Each mode's pupil (modes, y, x), and the rows and columns of the spectrum that it covers.

    The pupil is evaluated at each mode's exact position, with an edge one pixel soft, so that the
    model is differentiable in the LEDs' positions.
    """
    aperture, turn, rows, columns = _pupil_parts(system, spectrum_shape)
    return aperture * turn, rows, columns


def _pupil_parts(
    system: OpticalSystem, spectrum_shape: tuple[int, ...]
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """``pupils``, with A and exp(iφ) apart."""
    corners, shifts = window_corners(system, spectrum_shape)
    height, width = system.pupil_rad.shape[-2:]
    rows = torch.arange(height, device=corners.device)[:, None]
    columns = torch.arange(width, device=corners.device)
    top, left = corners.T[..., None, None]
    dy, dx = shifts.T[..., None, None]
    ry, rx = system.radii_px.T[..., None, None]
    inside = 1 - ((rows - height // 2 - dy) / ry) ** 2 - ((columns - width // 2 - dx) / rx) ** 2
    aperture = (0.5 + inside * (ry * rx).sqrt().detach() / 2).clamp(0, 1)
    phase = system.pupil_rad[0] - dy * system.pupil_rad[1] - dx * system.pupil_rad[2]
    return aperture, phasor(phase), top + rows, left + columns


def stray_places(system: OpticalSystem, stray: StrayField) -> Tensor:
    """(values,): each one's index in its mode's flattened window, or -1 if it lies outside."""
    height, width = system.pupil_rad.shape[-2:]
    y, x = (stray.frequencies_px - system.centres_px.detach().round().long()[stray.modes]).T
    y, x = y + height // 2, x + width // 2
    return torch.where((y >= 0) & (y < height) & (x >= 0) & (x < width), y * width + x, -1)


def fields(spectrum: Tensor, system: OpticalSystem, shape: tuple[int, int]) -> Tensor:
    """The field that each mode makes on the camera, (..., modes, y, x), up to a phase ramp."""
    aperture, turn, rows, columns = _pupil_parts(system, spectrum.shape)
    if system.gaps is None:
        windows = spectrum[..., rows, columns] * aperture
    else:
        corners = window_corners(system, spectrum.shape)[0]
        window = turn.shape[-2:]
        windows = exit_windows(spectrum, system.centres_px, corners, window, system.gaps) * aperture
    if system.stray is not None:
        places, stray = stray_places(system, system.stray), turn.new_zeros(turn.shape).flatten(1)
        values = system.stray.values * (places >= 0)
        windows = windows + stray.index_put((system.stray.modes, places), values, True).view_as(
            turn
        )
    if system.planes is None:
        return torch.fft.ifft2(windows * turn, s=shape, norm="forward")  # type: ignore[no-any-return]
    field = windows.new_zeros(())
    for pupil_rad, weights in zip(*system.planes[:2], strict=True):
        turn = _pupil_parts(
            system._replace(pupil_rad=system.pupil_rad + pupil_rad), spectrum.shape
        )[1]
        field = field + weights * torch.fft.ifft2(windows * turn, s=shape, norm="forward")
    return field


def intensities(
    spectrum: Tensor, system: OpticalSystem, shape: tuple[int, int], binning: int = 1
) -> Tensor:
    """I_f, (..., frames, y, x). With binning, each camera pixel's mean fills its samples."""
    field = fields(spectrum, system, shape)
    by_mode = (field.real**2 + field.imag**2) * system.weights[:, None, None]
    frames = by_mode.new_zeros(*by_mode.shape[:-3], int(system.frames[-1]) + 1, *shape)
    frames = frames.index_add(-3, system.frames, by_mode)
    return unbinned(avg_pool2d(frames, binning), binning) if binning > 1 else frames


def residuals(predicted: Tensor, amplitudes: Tensor, roundings: Tensor) -> Tensor:
    """e_f, (frames, y, x), of ``predicted`` intensities that have their background."""
    measured, reach = amplitudes**2, roundings[:, None, None]
    nearest = predicted.detach().clamp(measured - reach, measured + reach)
    return (predicted.sqrt() - nearest.sqrt()) * (amplitudes >= 0)


def frame_losses(predicted: Tensor, measurements: Measurements) -> Tensor:
    """L_f, (frames,), of the ``predicted`` intensities."""
    amplitudes, backgrounds, weights, thresholds, roundings, _ = measurements
    residual = residuals(predicted + backgrounds[:, None, None], amplitudes, roundings)
    influence = residual.clamp(-thresholds[:, None, None], thresholds[:, None, None])
    return (influence * (2 * residual - influence)).sum((-2, -1)) * weights
