"""The loss of ``physics.forward`` and its gradient, a frame at a time so that it stays in cache.

For each mode of a frame: window × pupil → inverse FFT → add |field|² to the frame. Then the Huber
loss, and for each mode the same chain backwards. ``by_x`` is the loss's derivative by x.
"""

from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from codedlight.core.arrays import Array
from codedlight.fpm.physics.cpu.compiling import compiled
from codedlight.fpm.physics.cpu.fft import transform_columns

f32 = np.float32

_PER_RAD = f32(1 / (2 * np.pi))
_COSINE, _SINE = (
    tuple(
        Chebyshev.interpolate(wave, 6, (0, 1 / 4)).convert(kind=Polynomial).coef[::-1].astype(f32)
    )
    for wave in (lambda s: np.cos(2 * np.pi * s**0.5), lambda s: 2 * np.pi * np.sinc(2 * s**0.5))
)
"""cos 2πt and (sin 2πt) / t for |t| ≤ ½, as polynomials in t² from the highest power down.

They are right to float32's rounding. A library's sine would keep the loop from being vectorised.
"""


@compiled
def cosine_and_sine(phase_rad: Any) -> tuple[Any, Any]:
    """Of one float32."""
    cycles = phase_rad * _PER_RAD
    cycles -= np.rint(cycles)
    square, cos, sin = cycles * cycles, f32(0), f32(0)
    for power in range(len(_COSINE)):
        cos, sin = cos * square + _COSINE[power], sin * square + _SINE[power]
    return cos, sin * cycles


@compiled
def _through_pupil(
    spectrum: Array, corner: Array, mode: Array, pupil: Array, mode_pupil: Array, window: Array
) -> None:
    """Fill ``window`` with the filtered spectrum, and ``mode_pupil`` with this mode's pupil.

    Complex arrays come as interleaved floats, which the compiler vectorises. ``pupil`` holds the
    phase and its two slopes, as ``OpticalSystem.pupil_rad`` does. ``mode_pupil`` gets the phase's
    cosine, its sine and the aperture.
    """
    height, width = window.shape[0], window.shape[1] // 2
    dy, dx, per_ry, per_rx, sharpness = mode[0], mode[1], mode[2], mode[3], mode[4]
    for i in range(height * width):
        phase_rad = pupil[0, i] - dy * pupil[1, i] - dx * pupil[2, i]
        mode_pupil[0, i], mode_pupil[1, i] = cosine_and_sine(phase_rad)
    for y in range(height):
        v = (f32(y - height // 2) - dy) * per_ry
        row, at = spectrum[corner[0] + y, 2 * corner[1] :], y * width
        cosines, sines, apertures = mode_pupil[0, at:], mode_pupil[1, at:], mode_pupil[2, at:]
        for x in range(width):
            u = (f32(np.int32(x - width // 2)) - dx) * per_rx
            apertures[x] = min(max(f32(0.5) + (f32(1) - v * v - u * u) * sharpness, f32(0)), f32(1))
        for x in range(width):
            re, im = row[2 * x] * apertures[x], row[2 * x + 1] * apertures[x]
            window[y, 2 * x], window[y, 2 * x + 1] = (
                re * cosines[x] - im * sines[x],
                re * sines[x] + im * cosines[x],
            )


@compiled
def _add_stray(places: Array, values: Array, mode_pupil: Array, window: Array) -> None:
    """Add one mode's stray field to its window. A negative place lies outside."""
    width = window.shape[1] // 2
    for j in range(len(places)):
        i = places[j]
        if i >= 0:
            re, im, cos, sin = values[2 * j], values[2 * j + 1], mode_pupil[0, i], mode_pupil[1, i]
            window[i // width, 2 * (i % width)] += re * cos - im * sin
            window[i // width, 2 * (i % width) + 1] += re * sin + im * cos


@compiled
def _back_through_pupil(
    spectrum: Array,
    corner: Array,
    mode: Array,
    pupil: Array,
    mode_pupil: Array,
    window: Array,
    spectrum_gradient: Array,
    pupil_gradient: Array,
    mode_gradient: Array,
    places: Array,
    stray: Array,
    stray_gradient: Array,
) -> None:
    """Add one mode's share to each gradient.

    ``window`` holds the conjugate of its own gradient, as if the mode's weight were 1. The loops
    are kept short because the compiler gives up on those that write many arrays.
    """
    height, width = window.shape[0], window.shape[1] // 2
    dy, dx, per_ry, per_rx, sharpness = mode[0], mode[1], mode[2], mode[3], mode[4]
    weight = mode[5]
    edge_y = edge_x = edge_yy = edge_xx = by_weight = by_y = by_x = f32(0)
    for y in range(height):
        v = (f32(y - height // 2) - dy) * per_ry
        row, at = spectrum[corner[0] + y, 2 * corner[1] :], y * width
        cosines, sines, apertures = mode_pupil[0, at:], mode_pupil[1, at:], mode_pupil[2, at:]
        for x in range(width):
            re, im = window[y, 2 * x], window[y, 2 * x + 1]
            window[y, 2 * x], window[y, 2 * x + 1] = (
                re * cosines[x] - im * sines[x],
                re * sines[x] + im * cosines[x],
            )
        for x in range(width):
            u = (f32(np.int32(x - width // 2)) - dx) * per_rx
            re, im, aperture = window[y, 2 * x], window[y, 2 * x + 1], apertures[x]
            by_aperture = re * row[2 * x] - im * row[2 * x + 1]
            by_edge = by_aperture if aperture * (f32(1) - aperture) > 0 else f32(0)
            by_weight += by_aperture * aperture
            edge_y += by_edge * v
            edge_x += by_edge * u
            edge_yy += by_edge * v * v
            edge_xx += by_edge * u * u
            cosines[x] = -(re * row[2 * x + 1] + im * row[2 * x]) * aperture
        row = spectrum_gradient[corner[0] + y, 2 * corner[1] :]
        for x in range(width):
            passed = weight * apertures[x]
            re, im = window[y, 2 * x] * passed, window[y, 2 * x + 1] * passed
            row[2 * x], row[2 * x + 1] = row[2 * x] + re, row[2 * x + 1] - im
    by_phase = mode_pupil[0]
    for j in range(len(places)):
        i = places[j]
        if i >= 0:
            re, im = window[i // width, 2 * (i % width)], window[i // width, 2 * (i % width) + 1]
            by_weight += re * stray[2 * j] - im * stray[2 * j + 1]
            by_phase[i] -= re * stray[2 * j + 1] + im * stray[2 * j]
            stray_gradient[2 * j] += weight * re
            stray_gradient[2 * j + 1] -= weight * im
    for i in range(height * width):
        by_y -= by_phase[i] * pupil[1, i]
        by_x -= by_phase[i] * pupil[2, i]
    for part, factor in enumerate((weight, -dy * weight, -dx * weight)):
        for i in range(height * width):
            pupil_gradient[part, i] += by_phase[i] * factor
    steep_y, steep_x = 2 * sharpness * per_ry, 2 * sharpness * per_rx
    by_y, by_x = by_y + edge_y * steep_y, by_x + edge_x * steep_x
    for part, slope in enumerate((by_y, by_x, edge_yy * steep_y, edge_xx * steep_x)):
        mode_gradient[part] += slope * weight
    mode_gradient[4] += by_weight / 2


@compiled
def _interpolate(planes: Array, weights: Array, field: Array) -> None:
    """Fill ``field`` with the weighted sum of the fields in ``planes``."""
    for i in range(len(field)):
        field[i] = 0
    for plane in range(len(weights)):
        own, shares = planes[plane], weights[plane]
        for i in range(len(shares)):
            field[2 * i] += own[2 * i] * shares[i]
            field[2 * i + 1] += own[2 * i + 1] * shares[i]


@compiled
def _back_to_planes(
    planes: Array, weights: Array, by_field: Array, weight: float, by_weights: Array
) -> None:
    """Replace each plane's field by its share of ``by_field``, and add to ``by_weights``."""
    for plane in range(len(weights)):
        own, shares, by_shares = planes[plane], weights[plane], by_weights[plane]
        for i in range(len(shares)):
            product = own[2 * i] * by_field[2 * i] - own[2 * i + 1] * by_field[2 * i + 1]
            by_shares[i] += weight * product
        for i in range(len(shares)):
            own[2 * i] = by_field[2 * i] * shares[i]
            own[2 * i + 1] = by_field[2 * i + 1] * shares[i]


@compiled
def _average_bins(image: Array, width: int, binning: int) -> None:
    """Fill each camera pixel with the mean of its samples. This is its own adjoint."""
    share = f32(1 / binning**2)
    for top in range(0, len(image), width * binning):
        first = image[top:]
        for row in range(1, binning):
            other = image[top + row * width :]
            for x in range(width):
                first[x] += other[x]
        for pixel in range(width // binning):
            cells, total = first[pixel * binning :], f32(0)
            for x in range(binning):
                total += cells[x]
            for x in range(binning):
                cells[x] = total * share
        for row in range(1, binning):
            other = image[top + row * width :]
            for x in range(width):
                other[x] = first[x]


@compiled
def _huber_loss(image: Array, amplitudes: Array, frame: Array, totals: Array) -> None:
    """Replace intensities by the loss's derivatives. ``totals`` gets the loss and their sum."""
    background, weight, threshold, rounding = frame[0], frame[1], frame[2], frame[3]
    loss = slope = f32(0)
    for i in range(len(image)):
        predicted, nearest = image[i] + background, amplitudes[i]
        if rounding > 0:
            measured = nearest * nearest
            nearest = np.sqrt(min(max(predicted, measured - rounding), measured + rounding))
        amplitude = np.sqrt(predicted)
        residual = amplitude - nearest if amplitudes[i] >= 0 else f32(0)
        influence = min(max(residual, -threshold), threshold)
        loss += influence * (f32(2) * residual - influence)
        image[i] = weight * influence / amplitude
        slope += image[i]
    totals[0], totals[1] = loss * weight, slope


@compiled
def accumulate_frames(
    spectrum: Array,
    corners: Array,
    modes: Array,
    starts: Array,
    strays: tuple[Array, Array, Array],
    pupil: Array,
    plane_weights: Array,
    amplitudes: Array,
    frames: Array,
    binning: int,
    scratch: tuple[Array, ...],
    outputs: tuple[Array, ...],
) -> None:
    """Add up the loss and gradients of the frames, whose modes begin at ``starts``.

    ``modes`` rows are (dy, dx, 1/ry, 1/rx, edge sharpness, weight), and ``frames`` rows are
    (background, weight, Huber threshold, rounding). If ``predicted`` is not empty, it is filled
    with the intensities and no loss is taken. ``strays`` holds where each mode's stray values
    begin, their places in its window, and the values. ``pupil`` has one for each plane of a relief,
    and a level tile has one plane and no ``plane_weights``. Each mode has a field for each plane,
    and with a relief one more for their sum.
    """
    twiddles_y, twiddles_x, work, window, window_floats, outward, inward = scratch[:7]
    fields, field_floats, pupils, image = scratch[7:]
    spectrum_gradient, pupil_gradient, mode_gradients, totals, predicted = outputs[:5]
    stray_gradient, plane_gradients = outputs[5:]
    stray_starts, places, stray = strays
    inverse = np.bool_(True)  # The way back carries conjugates, so it has the same sign.
    for frame in range(len(frames)):
        first, count = starts[frame], starts[frame + 1] - starts[frame]
        for i in range(len(image)):
            image[i] = 0
        for slot in range(count):
            m = first + slot
            low, high = stray_starts[m], stray_starts[m + 1]
            for plane in range(len(pupil)):
                own = pupils[slot, plane]
                _through_pupil(spectrum, corners[m], modes[m], pupil[plane], own, window_floats)
                _add_stray(places[low:high], stray[2 * low :], own, window_floats)
                transform_columns(window, outward, twiddles_y, work, inverse)
                transform_columns(outward, fields[slot, plane], twiddles_x, work, inverse)
            field, weight = field_floats[slot, -1], modes[m, 5]
            if len(plane_weights):
                _interpolate(field_floats[slot], plane_weights, field)
            for i in range(len(image)):
                re, im = field[2 * i], field[2 * i + 1]
                image[i] += weight * (re * re + im * im)
        if binning > 1:
            _average_bins(image, len(twiddles_x), binning)
        if len(predicted):
            for i in range(len(image)):
                predicted[frame, i] = image[i]
            continue
        _huber_loss(image, amplitudes[frame], frames[frame], totals[frame])
        if binning > 1:
            _average_bins(image, len(twiddles_x), binning)
        for slot in range(count):
            m = first + slot
            field = field_floats[slot, -1]
            for i in range(len(image)):
                factor = f32(2) * image[i]
                field[2 * i] *= factor
                field[2 * i + 1] *= -factor
            _back_to_planes(field_floats[slot], plane_weights, field, modes[m, 5], plane_gradients)
            low, high = stray_starts[m], stray_starts[m + 1]
            for plane in range(len(pupil)):
                transform_columns(fields[slot, plane], inward, twiddles_y, work, inverse)
                transform_columns(inward, window, twiddles_x, work, inverse)
                _back_through_pupil(
                    spectrum,
                    corners[m],
                    modes[m],
                    pupil[plane],
                    pupils[slot, plane],
                    window_floats,
                    spectrum_gradient,
                    pupil_gradient,
                    mode_gradients[m],
                    places[low:high],
                    stray[2 * low :],
                    stray_gradient[2 * low :],
                )
