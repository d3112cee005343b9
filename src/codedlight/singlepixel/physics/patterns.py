"""From a setup's [patterns] table to the measurement matrix that ``forward`` describes.

    A = gain × P + bias

P is a (count, pixels) matrix that is quick to apply, such as a fast transform or packed ±1 bits.
The gain and the bias turn its values into the light that the setup's reading mode measures.
"""

import numpy as np
import torch

from codedlight.core.arrays import Array
from codedlight.singlepixel.physics import fourier, hadamard
from codedlight.singlepixel.physics.matrices import (
    BLOCK_VALUES,
    DenseMatrix,
    FourierMatrix,
    HadamardMatrix,
    PatternMatrix,
    ShiftedFourierMatrix,
    SparseMatrix,
    binary_matrix,
)
from codedlight.singlepixel.setup import Patterns, SinglePixelSetup
from codedlight.singlepixel.setup.patterns import by_columns
from codedlight.singlepixel.workload import check_patterns

SPARSE_FRACTION = 0.03
"""Below this fraction of non-zero values, lists of them multiply faster than a full matrix."""


def random_bits(count: int, pixels: int, seed: int, start: int = 0) -> Array:
    """Packed random patterns. NumPy fixes PCG64's raw stream, so a seed means the same forever."""
    words = -(-pixels // 64)
    raw = np.random.PCG64(seed).advance(start * words).random_raw(count * words).astype("<u8")
    return raw.view(np.uint8).reshape(count, -1)


def _shown_numbers(setup: SinglePixelSetup) -> Array:
    """Each shown pattern's number in its family's order."""
    numbers, count = setup.patterns.numbers, setup.pattern_count
    return np.arange(count) if numbers is None else numbers[:count]


def _family_shape(setup: SinglePixelSetup) -> tuple[int, int]:
    """The shape for which a family is generated, before it is transposed."""
    height, width = setup.pattern_shape
    return (width, height) if setup.patterns.transposed else (height, width)


def _on_the_mirrors(places: Array, setup: SinglePixelSetup) -> Array:
    """Places in a flattened spectrum of ``_family_shape``, as places in one of the patterns'."""
    if not setup.patterns.transposed:
        return places
    height, width = setup.pattern_shape
    across, down = np.divmod(places, height)
    return np.asarray(down * width + across)


def hadamard_indices(setup: SinglePixelSetup) -> Array:
    """The natural index of each Hadamard pattern shown, on the setup's own pattern shape."""
    table, numbers = setup.patterns, _shown_numbers(setup)
    selected = table.selected or int(numbers.max()) + 1
    sequence = hadamard.ordered(_family_shape(setup), table.order or "natural", selected)
    return _on_the_mirrors(sequence[numbers], setup)


def _fourier_matrix(setup: SinglePixelSetup, device: torch.device) -> PatternMatrix:
    table, numbers, shape = setup.patterns, _shown_numbers(setup), setup.pattern_shape
    if not table.steps:
        frequencies, is_sine = fourier.cosines_and_sines(_family_shape(setup))
        indices = 2 * _on_the_mirrors(frequencies[numbers], setup) + is_sine[numbers]
        return FourierMatrix(indices, shape, device)
    frequencies, step = np.divmod(numbers, table.steps)
    if table.order != "natural":
        frequencies = fourier.rising(_family_shape(setup))[frequencies]
    phases = 2 * np.pi * step / table.steps
    return ShiftedFourierMatrix(_on_the_mirrors(frequencies, setup), phases, shape, device)


def _shown_random_bits(setup: SinglePixelSetup) -> Array:
    table, count, shape = setup.patterns, setup.pattern_count, setup.pattern_shape
    pixels, seed = shape[0] * shape[1], table.seed or 0
    if table.numbers is None:
        bits = random_bits(count, pixels, seed)
    else:
        bits = np.concatenate([random_bits(1, pixels, seed, int(n)) for n in _shown_numbers(setup)])
    if table.transposed:
        for block in np.array_split(bits, min(count, -(-count * pixels // BLOCK_VALUES))):
            on = by_columns(np.unpackbits(block, axis=1, count=pixels).reshape(-1, *shape))
            block[:, : -(-pixels // 8)] = np.packbits(on.reshape(-1, pixels), axis=1)
    return bits


def pattern_matrix(
    setup: SinglePixelSetup, device: torch.device
) -> tuple[PatternMatrix, float, float]:
    """(P, gain, bias), such that A = gain × P + bias is what the readings measure.

    That is the stored pattern for differences, its positive part in single mode, and the pattern
    less its complement for pairs. Phase-stepped fringes are raised by ½ instead of being clipped.
    """
    if setup.cycle > 1:
        raise ValueError("each set has a matrix of its own: take setup.of_set or setup.whole_cycle")
    check_patterns(setup)
    count, shape, mode = setup.pattern_count, setup.pattern_shape, setup.readings.mode
    table = setup.patterns
    low, high = -1.0, 1.0
    matrix: PatternMatrix
    if table.family == "hadamard":
        matrix = HadamardMatrix(hadamard_indices(setup), shape, device)
    elif table.family == "random":
        matrix = binary_matrix(_shown_random_bits(setup), shape, device)
    elif table.family == "fourier":
        matrix = _fourier_matrix(setup, device)
        if mode == "single" and not table.steps:
            fringes = torch.empty(count, matrix.pixels, device=device)
            for start, stop in matrix.blocks():
                fringes[start:stop] = matrix.rows(start, stop).clamp(min=0)
            return DenseMatrix(fringes.unflatten(1, shape)), 1.0, 0.0
    else:
        assert table.array is not None
        stored = table.stored_as_shown()
        low, high = float(table.array.min()), float(table.array.max())
        is_bitmap = stored.dtype.kind == "u" and high == np.iinfo(stored.dtype).max
        white = high if is_bitmap else 1.0  # The stored value of a mirror that is on.
        sparse = np.count_nonzero(stored) < SPARSE_FRACTION * stored.size
        on = stored == high
        two_level = np.count_nonzero(on) + np.count_nonzero(stored == low) >= stored.size
        if sparse or not two_level or low not in (0, -high, high):
            values = np.maximum(stored, 0) if mode == "single" else stored
            if sparse:
                matrix = SparseMatrix(values, device)
            else:
                matrix = DenseMatrix(torch.as_tensor(values.astype(np.float32), device=device))
            if mode == "pairs" and low >= 0:
                return matrix, 2 / white, -max(1.0, high / white)
            return matrix, 1 / white, 0.0
        matrix = binary_matrix(np.packbits(on.reshape(count, -1), axis=1), shape, device)
        high /= white
    if mode == "single" or (mode == "differences" and low >= 0):
        return matrix, high / 2, high / 2
    return matrix, high, 0.0


def coarsest(setup: SinglePixelSetup) -> SinglePixelSetup:
    """The same instrument, with patterns that are made of 2 × 2 blocks stored at half the size."""
    table = setup.patterns
    height, width = setup.pattern_shape
    if height % 2 or width % 2:
        return setup
    if table.family == "hadamard":
        down, across = np.divmod(hadamard_indices(setup), width)
        if ((down | across) & 1).any():
            return setup
        natural = down // 2 * (width // 2) + across // 2
        halved = Patterns(family="hadamard", shape=(height // 2, width // 2), index_array=natural)
    elif table.array is not None:
        array = by_columns(table.array) if table.transposed else table.array
        # The last pattern is tried alone first: it is usually the finest.
        for stack in (array[-1:], array):
            if (stack[:, ::2] != stack[:, 1::2]).any() or (
                stack[..., ::2] != stack[..., 1::2]
            ).any():
                return setup
        halved = table.replace(array=array[:, ::2, ::2], shape=None, transposed=False)
    else:
        return setup
    return coarsest(setup.replace(patterns=halved))
