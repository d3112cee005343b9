"""The chain of ``physics.slices`` and its gradient, a beam at a time.

A *row* describes one beam: its band's first indices and sides, then its block's first indices.
As in ``kernel``, the way back carries the conjugates of gradients. It then takes each step of the
way out again as it is, and not conjugated.
"""

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm.physics.cpu import LANES
from codedlight.fpm.physics.cpu.compiling import compiled
from codedlight.fpm.physics.cpu.fft import aligned, roots_of_unity, transform_columns
from codedlight.fpm.physics.cpu.kernel import cosine_and_sine
from codedlight.fpm.physics.cpu.lanes import load, store
from codedlight.fpm.physics.forward import OpticalSystem
from codedlight.fpm.physics.slices import LEAST_SQUARED_COSINE, Gaps, bands, beam_centres

f32 = np.float32

FIELD, HALFWAY, OTHER, TRANSFER, SHARED_BUFFERS = range(5)
"""Rows of the scratch array. After these, each slice but the first has the next three."""
ARRIVING, INCIDENT, LAYER, SLICE_BUFFERS = range(4)
"""H U, its field, and the slice."""


@compiled
def _transform(
    source: Array, target: Array, row: Array, scratch: tuple[Array, ...], inverse: bool
) -> None:
    """In two dimensions, from one flat buffer to another."""
    buffers, twiddles, work = scratch[0], scratch[2], scratch[3]
    for axis in range(2):
        length, count = row[2 + axis], row[3 - axis]
        given = (buffers[HALFWAY] if axis else source)[: length * count].reshape(length, count)
        made = (target if axis else buffers[HALFWAY])[: length * count].reshape(count, length)
        transform_columns(given, made, twiddles[length // LANES, :length], work, inverse)


@compiled
def _multiply(left: Array, right: Array, product: Array, size: int) -> None:
    for i in range(0, size, LANES):
        store(product, i, load(left, i) * load(right, i))


@compiled
def _exchange(spectrum: Array, band: Array, row: Array, rolled: bool, back: bool) -> None:
    """Copy a band out of a spectrum, or add its conjugate ``back``. Both are interleaved floats.

    A ``rolled`` band begins with its zero frequency, and has the scale of an inverse transform.
    """
    top, left, height, width = row[0], 2 * row[1], row[2], 2 * row[3]
    down = len(spectrum) // 2 - top if rolled else 0
    across = spectrum.shape[1] // 2 - left if rolled else 0
    scale = f32(2 / (height * width) if rolled else 1)
    for y in range(height):
        outer, at = spectrum[top + (y + down) % height], y * width
        for part in range(2):
            own = outer[left : left + across] if part else outer[left + across : left + width]
            inner = band[at + part * (width - across) :]
            if back:
                for x in range(len(own) // 2):
                    own[2 * x] += inner[2 * x] * scale
                    own[2 * x + 1] -= inner[2 * x + 1] * scale
            else:
                for x in range(len(own)):
                    inner[x] = own[x] * scale


@compiled
def _fill_cosines(cosines: Array, row: Array, direct: Array, sines_per_px: Array) -> None:
    """c(k − k_m) over the band. ``direct`` is k_m, as an index of the spectrum."""
    height, width, per_x = row[2], row[3], sines_per_px[1]
    first = f32(row[1]) - direct[1]
    for y in range(height):
        v, own = (f32(row[0] + y) - direct[0]) * sines_per_px[0], cosines[y * width :]
        for x in range(width):
            u = (f32(np.int32(x)) + first) * per_x
            own[x] = np.sqrt(max(f32(1) - v * v - u * u, f32(LEAST_SQUARED_COSINE)))


@compiled
def _fill_transfer(transfer: Array, cosines: Array, own: float, axial_rad: float) -> None:
    for i in range(len(cosines)):
        transfer[2 * i], transfer[2 * i + 1] = cosine_and_sine(axial_rad * (cosines[i] - own))


@compiled
def _add_slopes(
    arriving: Array,
    by_arriving: Array,
    cosines: Array,
    row: Array,
    beam: Array,
    sines_per_px: Array,
    axial_rad: float,
    by_centre: Array,
) -> None:
    """Add one gap's share to the gradient by k_m, which moves the slices' shadows sideways."""
    height, width, first = row[2], row[3], f32(row[1]) - beam[1]
    total = by_y = by_x = f32(0)
    for y in range(height):
        at, v = y * width, f32(row[0] + y) - beam[0]
        field, by_field, own = arriving[2 * at :], by_arriving[2 * at :], cosines[at:]
        for x in range(width):
            by_phase = -(field[2 * x] * by_field[2 * x + 1] + field[2 * x + 1] * by_field[2 * x])
            steep = by_phase / own[x] if own[x] > f32(1.001 * LEAST_SQUARED_COSINE**0.5) else f32(0)
            total += by_phase
            by_y += steep * v
            by_x += steep * (f32(np.int32(x)) + first)
    by_centre[0] += axial_rad * sines_per_px[0] ** 2 * (by_y + total * beam[2] / beam[4])
    by_centre[1] += axial_rad * sines_per_px[1] ** 2 * (by_x + total * beam[3] / beam[4])


@compiled
def through_slices(
    spectra: Array,
    rows: Array,
    beams: Array,
    gaps: tuple[Array, Array],
    scratch: tuple[Array, ...],
    blocks: Array,
) -> None:
    """Fill each beam's block. The scratch keeps what the last beam needs for its way back.

    ``beams`` has k_m as an index of the spectrum, then as a frequency, and then c(k_m).
    """
    (buffers, floats), cosines, (axial_rad, sines_per_px) = scratch[:2], scratch[4], gaps
    for m in range(len(rows)):
        row, size = rows[m], rows[m, 2] * rows[m, 3]
        _fill_cosines(cosines, row, beams[m], sines_per_px)
        _exchange(spectra[0], floats[FIELD], row, False, False)
        for gap in range(len(axial_rad)):
            own = buffers[SHARED_BUFFERS + SLICE_BUFFERS * gap :]
            if gap == 0 or axial_rad[gap] != axial_rad[gap - 1]:
                _fill_transfer(floats[TRANSFER], cosines[:size], beams[m, 4], axial_rad[gap])
            _multiply(buffers[FIELD], buffers[TRANSFER], own[ARRIVING], size)
            _exchange(spectra[gap + 1], floats[OTHER], row, True, False)
            for step in range(3):  # As a loop, the transform is compiled once.
                if step == 2:
                    _multiply(own[INCIDENT], own[LAYER], buffers[OTHER], size)
                source = own[ARRIVING] if step == 0 else buffers[OTHER]
                target = buffers[FIELD] if step == 2 else own[INCIDENT + step]
                _transform(source, target, row, scratch, step < 2)
        for y in range(blocks.shape[1]):
            first = (row[4] - row[0] + y) * row[3] + row[5] - row[1]
            passing, block = floats[FIELD, 2 * first :], blocks[m, y]
            for x in range(len(block)):
                block[x] = passing[x]


@compiled
def back_through_slices(
    by_spectra: Array,
    row: Array,
    beam: Array,
    gaps: tuple[Array, Array],
    scratch: tuple[Array, ...],
    by_block: Array,
    by_centre: Array,
) -> None:
    """Add to the gradients the share of the beam that ``through_slices`` took last."""
    (buffers, floats), cosines, (axial_rad, sines_per_px) = scratch[:2], scratch[4], gaps
    size, field = row[2] * row[3], floats[FIELD]
    for i in range(2 * size):
        field[i] = 0
    for y in range(len(by_block)):
        first = (row[4] - row[0] + y) * row[3] + row[5] - row[1]
        passing, block = field[2 * first :], by_block[y]
        for x in range(len(block) // 2):
            passing[2 * x], passing[2 * x + 1] = block[2 * x], -block[2 * x + 1]
    for gap in range(len(axial_rad) - 1, -1, -1):
        first = SHARED_BUFFERS + SLICE_BUFFERS * gap
        own = buffers[first:]
        for step in range(3):
            if step:
                _multiply(buffers[OTHER], own[step], own[step], size)
            source = own[step] if step else buffers[FIELD]
            _transform(source, buffers[FIELD if step else OTHER], row, scratch, step > 0)
            if step == INCIDENT:
                _exchange(by_spectra[gap + 1], field, row, True, True)
        arriving = floats[first + ARRIVING]
        _add_slopes(arriving, field, cosines, row, beam, sines_per_px, axial_rad[gap], by_centre)
        if gap + 1 < len(axial_rad) and axial_rad[gap] != axial_rad[gap + 1]:
            _fill_transfer(floats[TRANSFER], cosines[:size], beam[4], axial_rad[gap])
        _multiply(buffers[FIELD], buffers[TRANSFER], buffers[FIELD], size)
    _exchange(by_spectra[0], field, row, False, True)


class SliceChain:
    """Runs those two for one specimen, frame by frame.

    ``spectra`` is (slices, y, x) as interleaved floats, and ``corners`` are the modes' windows'.
    """

    def __init__(self, spectra: Array, system: OpticalSystem, gaps: Gaps, corners: Array) -> None:
        shape, frames = (spectra.shape[1], spectra.shape[2] // 2), system.frames.numpy()
        *places, (rows, columns) = bands(corners, system.pupil_rad.shape[1:], shape, gaps.beams)
        self._spectra, self._rows = spectra, np.ascontiguousarray(np.column_stack(places))
        starts = np.r_[gaps.beams[np.diff(frames, prepend=-1) > 0], len(self._rows)]
        self._starts, self._numbers, sides = starts.tolist(), gaps.beams, self._rows[:, 2:4]
        centres = beam_centres(system.centres_px, gaps.beams).numpy()
        squares = 1 - np.square(centres * gaps.sines_per_px).sum(axis=1)
        parts = centres + np.array(shape) // 2, centres, squares.clip(LEAST_SQUARED_COSINE) ** 0.5
        self._beams = np.ascontiguousarray(np.column_stack(parts), f32)
        self._by_centres = np.zeros(centres.shape, f32)
        self._gaps = np.array(gaps.axial_rad, f32), np.array(gaps.sines_per_px, f32)
        size, longest = int(sides.prod(axis=1).max()), int(sides.max())
        buffers = aligned(SHARED_BUFFERS + SLICE_BUFFERS * len(gaps.axial_rad), size)
        twiddles = aligned(longest // LANES + 1, longest)
        for length in np.unique(sides).tolist():
            twiddles[length // LANES, :length] = roots_of_unity(length)
        work, cosines = aligned(2 * LANES * longest), np.empty(size, f32)
        self._scratch = buffers, buffers.view(f32), twiddles, work, cosines
        self._blocks, self._by_blocks = np.empty((2, np.diff(starts).max(), rows, 2 * columns), f32)
        self.tops = np.ascontiguousarray(corners - self._rows[gaps.beams, 4:])
        """(modes, yx): the corner of each one's window, in what ``exit_blocks`` gives."""
        self.tops[:, 0] += (gaps.beams - starts[frames]) * rows

    def _through(self, first: int, stop: int) -> None:
        beams = self._rows[first:stop], self._beams[first:stop]
        through_slices(self._spectra, *beams, self._gaps, self._scratch, self._blocks)

    def exit_blocks(self, frame: int) -> tuple[Array, Array]:
        """One frame's blocks, one under another, and zeros for their gradient."""
        first, stop = self._starts[frame : frame + 2]
        self._through(first, stop)
        self._by_blocks[: stop - first] = 0
        width = self._blocks.shape[2]
        return self._blocks.reshape(-1, width), self._by_blocks.reshape(-1, width)

    def add_gradient(self, frame: int, by_spectra: Array) -> None:
        """From that gradient, once it is filled. Each beam but the last is worked out again."""
        first, stop = self._starts[frame : frame + 2]
        for at in range(stop - 1, first - 1, -1):
            if at < stop - 1:
                self._through(at, at + 1)
            beam, known = (self._rows[at], self._beams[at]), (self._gaps, self._scratch)
            gradients = self._by_blocks[at - first], self._by_centres[at]
            back_through_slices(by_spectra, *beam, *known, *gradients)

    @property
    def by_centres(self) -> Array:
        """(modes, yx): the gradient by k_m that the frames so far have added."""
        return np.asarray((self._by_centres / np.bincount(self._numbers)[:, None])[self._numbers])
