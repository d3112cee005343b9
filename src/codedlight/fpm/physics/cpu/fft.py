"""A 2-D FFT for small tiles that skips the zeros around the pupil and the outputs beyond it.

Library FFTs cannot do that, and work along one row at a time. This one is a Stockham transform of
eight columns at once, which stay in the first-level cache. It does not normalise.
Every side is a multiple of eight, and a transform's length has no factor above 5.
"""

from functools import cache

import numpy as np
import torch
from numba import uintp

from codedlight.core.arrays import Array
from codedlight.fpm.physics.cpu import LANES, fast_length
from codedlight.fpm.physics.cpu.compiling import compiled
from codedlight.fpm.physics.cpu.lanes import load, store, store_transposed, times_i

_SIN_THIRD = np.sin(2 * np.pi / 3)
_COS_FIFTH, _COS_TWO_FIFTHS = np.cos(2 * np.pi / 5), np.cos(4 * np.pi / 5)
_SIN_FIFTH, _SIN_TWO_FIFTHS = np.sin(2 * np.pi / 5), np.sin(4 * np.pi / 5)


@cache
def roots_of_unity(length: int) -> Array:
    """The twiddle factors exp(2πi k / length). Their number sets a transform's length."""
    if fast_length(length) != length:
        raise ValueError(f"{length} is not a fast length; the next is {fast_length(length)}")
    return np.exp(2j * np.pi * np.arange(length) / length).astype(np.complex64)


def aligned(*shape: int, dtype: torch.dtype = torch.complex64) -> Array:
    """Scratch memory on a cache line, where PyTorch puts it, so that no vector straddles two."""
    return torch.empty(shape, dtype=dtype, device="cpu").numpy()


# Each pass reads ``work`` from ``source`` and writes it from ``target``. ``done`` is the product of
# the radices of the passes before it. Unsigned indices spare the check for negative ones.


@compiled
def _radix_2(work: Array, source: int, target: int, twiddles: Array, done: int) -> None:
    gap, run = len(twiddles) // 2 * LANES, done * LANES
    for turn in range(0, len(twiddles) // 2, done):
        w1 = twiddles[uintp(turn)]
        for k in range(done):
            i, o = source + (turn + k) * LANES, target + (2 * turn + k) * LANES
            a, b = load(work, i), load(work, i + gap)
            store(work, o, a + b)
            store(work, o + run, (a - b) * w1)


@compiled
def _radix_3(work: Array, source: int, target: int, twiddles: Array, done: int) -> None:
    gap, run = len(twiddles) // 3 * LANES, done * LANES
    for turn in range(0, len(twiddles) // 3, done):
        w1, w2 = twiddles[uintp(turn)], twiddles[uintp(2 * turn)]
        for k in range(done):
            i, o = source + (turn + k) * LANES, target + (3 * turn + k) * LANES
            a, b, c = load(work, i), load(work, i + gap), load(work, i + 2 * gap)
            pair, turned = b + c, times_i(b - c) * _SIN_THIRD
            middle = a - pair * 0.5
            store(work, o, a + pair)
            store(work, o + run, (middle + turned) * w1)
            store(work, o + 2 * run, (middle - turned) * w2)


@compiled
def _radix_4(work: Array, source: int, target: int, twiddles: Array, done: int) -> None:
    gap, run = len(twiddles) // 4 * LANES, done * LANES
    for turn in range(0, len(twiddles) // 4, done):
        w1, w2, w3 = twiddles[uintp(turn)], twiddles[uintp(2 * turn)], twiddles[uintp(3 * turn)]
        for k in range(done):
            i, o = source + (turn + k) * LANES, target + (4 * turn + k) * LANES
            a, b = load(work, i), load(work, i + gap)
            c, d = load(work, i + 2 * gap), load(work, i + 3 * gap)
            even, odd, across, turned = a + c, b + d, a - c, times_i(b - d)
            store(work, o, even + odd)
            store(work, o + run, (across + turned) * w1)
            store(work, o + 2 * run, (even - odd) * w2)
            store(work, o + 3 * run, (across - turned) * w3)


@compiled
def _radix_5(work: Array, source: int, target: int, twiddles: Array, done: int) -> None:
    gap, run = len(twiddles) // 5 * LANES, done * LANES
    for turn in range(0, len(twiddles) // 5, done):
        w1, w2 = twiddles[uintp(turn)], twiddles[uintp(2 * turn)]
        w3, w4 = twiddles[uintp(3 * turn)], twiddles[uintp(4 * turn)]
        for k in range(done):
            i, o = source + (turn + k) * LANES, target + (5 * turn + k) * LANES
            a, b, c = load(work, i), load(work, i + gap), load(work, i + 2 * gap)
            d, e = load(work, i + 3 * gap), load(work, i + 4 * gap)
            outer, inner, wide, narrow = b + e, c + d, times_i(b - e), times_i(c - d)
            near = a + outer * _COS_FIFTH + inner * _COS_TWO_FIFTHS
            far = a + outer * _COS_TWO_FIFTHS + inner * _COS_FIFTH
            near_turn = wide * _SIN_FIFTH + narrow * _SIN_TWO_FIFTHS
            far_turn = wide * _SIN_TWO_FIFTHS - narrow * _SIN_FIFTH
            store(work, o, a + outer + inner)
            store(work, o + run, (near + near_turn) * w1)
            store(work, o + 2 * run, (far + far_turn) * w2)
            store(work, o + 3 * run, (far - far_turn) * w3)
            store(work, o + 4 * run, (near - near_turn) * w4)


@compiled
def transform_columns(
    source: Array, target: Array, twiddles: Array, work: Array, inverse: bool
) -> None:
    """Transform the columns of ``source`` (given, n) into the rows of ``target`` (n, kept).

    Columns are padded with zeros to ``len(twiddles)``, and only the first ``kept`` outputs are
    written. Two calls make a 2-D transform. ``work`` holds at least 16 × ``len(twiddles)`` numbers.
    """
    given, columns = source.shape
    length, kept = len(twiddles), target.shape[1]
    for column in range(0, columns, LANES):
        here, there, done = np.intp(0), np.intp(length * LANES), np.intp(1)
        for index in range(length * LANES if given < length else 0):
            work[index] = 0
        for row in range(given):  # Reversing the input reverses the exponent's sign.
            place = row if inverse or row == 0 else length - row
            store(work, place * LANES, load(source, row * columns + column))
        while done < length:
            if length % (4 * done) == 0:
                _radix_4(work, here, there, twiddles, done)
                done *= 4
            elif length % (2 * done) == 0:
                _radix_2(work, here, there, twiddles, done)
                done *= 2
            elif length % (3 * done) == 0:
                _radix_3(work, here, there, twiddles, done)
                done *= 3
            else:
                _radix_5(work, here, there, twiddles, done)
                done *= 5
            here, there = there, here
        for row in range(0, kept, LANES):
            store_transposed(work, here + row * LANES, target, column * kept + row, kept)


def transform(source: Array, inverse: bool) -> Array:
    """The whole 2-D transform, unnormalised, with NumPy's sign convention."""
    source = np.ascontiguousarray(source, np.complex64)  # The kernels read raw memory.
    height, width = source.shape
    work = aligned(2 * LANES * max(height, width))
    halfway, target = aligned(width, height), aligned(height, width)
    transform_columns(source, halfway, roots_of_unity(height), work, inverse)
    transform_columns(halfway, target, roots_of_unity(width), work, inverse)
    return target
