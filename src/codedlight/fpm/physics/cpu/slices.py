"""The chain of ``physics.slices`` and its gradient, a mode at a time.

A *row* describes one mode: its band's first indices and sides, then its window's first indices.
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
from codedlight.fpm.physics.slices import LEAST_SQUARED_COSINE, Gaps, bands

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
    mode: Array,
    sines_per_px: Array,
    axial_rad: float,
    by_centre: Array,
) -> None:
    """Add one gap's share to the gradient by k_m, which moves the slices' shadows sideways."""
    height, width, first = row[2], row[3], f32(row[1]) - mode[1]
    total = by_y = by_x = f32(0)
    for y in range(height):
        at, v = y * width, f32(row[0] + y) - mode[0]
        field, by_field, own = arriving[2 * at :], by_arriving[2 * at :], cosines[at:]
        for x in range(width):
            by_phase = -(field[2 * x] * by_field[2 * x + 1] + field[2 * x + 1] * by_field[2 * x])
            steep = by_phase / own[x] if own[x] > f32(1.001 * LEAST_SQUARED_COSINE**0.5) else f32(0)
            total += by_phase
            by_y += steep * v
            by_x += steep * (f32(np.int32(x)) + first)
    by_centre[0] += axial_rad * sines_per_px[0] ** 2 * (by_y + total * mode[2] / mode[4])
    by_centre[1] += axial_rad * sines_per_px[1] ** 2 * (by_x + total * mode[3] / mode[4])


@compiled
def through_slices(
    spectra: Array,
    rows: Array,
    modes: Array,
    gaps: tuple[Array, Array],
    scratch: tuple[Array, ...],
    windows: Array,
) -> None:
    """Fill each mode's window. The scratch keeps what the last mode needs for its way back.

    ``modes`` has k_m as an index of the spectrum, then as a frequency, and then c(k_m).
    """
    (buffers, floats), cosines, (axial_rad, sines_per_px) = scratch[:2], scratch[4], gaps
    for m in range(len(rows)):
        row, size = rows[m], rows[m, 2] * rows[m, 3]
        _fill_cosines(cosines, row, modes[m], sines_per_px)
        _exchange(spectra[0], floats[FIELD], row, False, False)
        for gap in range(len(axial_rad)):
            own = buffers[SHARED_BUFFERS + SLICE_BUFFERS * gap :]
            if gap == 0 or axial_rad[gap] != axial_rad[gap - 1]:
                _fill_transfer(floats[TRANSFER], cosines[:size], modes[m, 4], axial_rad[gap])
            _multiply(buffers[FIELD], buffers[TRANSFER], own[ARRIVING], size)
            _exchange(spectra[gap + 1], floats[OTHER], row, True, False)
            for step in range(3):  # As a loop, the transform is compiled once.
                if step == 2:
                    _multiply(own[INCIDENT], own[LAYER], buffers[OTHER], size)
                source = own[ARRIVING] if step == 0 else buffers[OTHER]
                target = buffers[FIELD] if step == 2 else own[INCIDENT + step]
                _transform(source, target, row, scratch, step < 2)
        for y in range(windows.shape[1]):
            first = (row[4] - row[0] + y) * row[3] + row[5] - row[1]
            passing, window = floats[FIELD, 2 * first :], windows[m, y]
            for x in range(len(window)):
                window[x] = passing[x]


@compiled
def back_through_slices(
    by_spectra: Array,
    row: Array,
    mode: Array,
    gaps: tuple[Array, Array],
    scratch: tuple[Array, ...],
    by_window: Array,
    by_centre: Array,
) -> None:
    """Add to the gradients the share of the mode that ``through_slices`` took last."""
    (buffers, floats), cosines, (axial_rad, sines_per_px) = scratch[:2], scratch[4], gaps
    size, field = row[2] * row[3], floats[FIELD]
    for i in range(2 * size):
        field[i] = 0
    for y in range(len(by_window)):
        first = (row[4] - row[0] + y) * row[3] + row[5] - row[1]
        passing, window = field[2 * first :], by_window[y]
        for x in range(len(window) // 2):
            passing[2 * x], passing[2 * x + 1] = window[2 * x], -window[2 * x + 1]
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
        _add_slopes(arriving, field, cosines, row, mode, sines_per_px, axial_rad[gap], by_centre)
        if gap + 1 < len(axial_rad) and axial_rad[gap] != axial_rad[gap + 1]:
            _fill_transfer(floats[TRANSFER], cosines[:size], mode[4], axial_rad[gap])
        _multiply(buffers[FIELD], buffers[TRANSFER], buffers[FIELD], size)
    _exchange(by_spectra[0], field, row, False, True)


class SliceChain:
    """Runs those two for one specimen, frame by frame. The modes of each begin at ``starts``.

    ``spectra`` is (slices, y, x) as interleaved floats, and ``corners`` are the windows' in it.
    """

    def __init__(
        self,
        spectra: Array,
        gaps: Gaps,
        centres_px: Array,
        corners: Array,
        starts: Array,
        window: tuple[int, int],
    ) -> None:
        shape, counts = (spectra.shape[1], spectra.shape[2] // 2), np.diff(starts)
        firsts, sides = bands(corners, window, shape)
        self._spectra, self._starts = spectra, starts.tolist()
        self._rows = np.ascontiguousarray(np.column_stack([firsts, sides, corners]))
        squares = 1 - np.square(centres_px * gaps.sines_per_px).sum(axis=1)
        columns = (
            centres_px + np.array(shape) // 2,
            centres_px,
            squares.clip(LEAST_SQUARED_COSINE) ** 0.5,
        )
        self._modes = np.ascontiguousarray(np.column_stack(columns), f32)
        self._gaps = np.array(gaps.axial_rad, f32), np.array(gaps.sines_per_px, f32)
        size, longest = int(sides.prod(axis=1).max()), int(sides.max())
        buffers = aligned(SHARED_BUFFERS + SLICE_BUFFERS * len(gaps.axial_rad), size)
        twiddles = aligned(longest // LANES + 1, longest)
        for length in np.unique(sides).tolist():
            twiddles[length // LANES, :length] = roots_of_unity(length)
        work, cosines = aligned(2 * LANES * longest), np.empty(size, f32)
        self._scratch = buffers, buffers.view(f32), twiddles, work, cosines
        self._windows, self._by_windows = np.empty((2, counts.max(), window[0], 2 * window[1]), f32)
        slots = np.arange(len(corners)) - starts[:-1].repeat(counts)
        self.tops = np.column_stack([slots * window[0], 0 * slots])
        """(modes, yx): the corner of each one's window, in what ``exit_windows`` gives."""

    def _through(self, first: int, stop: int) -> None:
        modes = self._rows[first:stop], self._modes[first:stop]
        through_slices(self._spectra, *modes, self._gaps, self._scratch, self._windows)

    def exit_windows(self, frame: int) -> tuple[Array, Array]:
        """One frame's windows, one under another, and zeros for their gradient."""
        first, stop = self._starts[frame : frame + 2]
        self._through(first, stop)
        self._by_windows[: stop - first] = 0
        width = self._windows.shape[2]
        return self._windows.reshape(-1, width), self._by_windows.reshape(-1, width)

    def add_gradients(self, frame: int, by_spectra: Array, by_centres: Array) -> None:
        """From that gradient, once it is filled. Each mode but the last is worked out again."""
        first, stop = self._starts[frame : frame + 2]
        for m in range(stop - 1, first - 1, -1):
            if m < stop - 1:
                self._through(m, m + 1)
            mode, by_window = (self._rows[m], self._modes[m]), self._by_windows[m - first]
            back_through_slices(
                by_spectra, *mode, self._gaps, self._scratch, by_window, by_centres[m]
            )
