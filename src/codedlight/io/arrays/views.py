"""Lazy arrays made from others. Each reads its sources only when it is sliced itself."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.io.arrays.lazy import Box, LazyArray, box_shape, indices


class Transposed(LazyArray):
    """``source`` with its axes in this ``order``. Any axis left out is read at index ``at``."""

    def __init__(self, source: LazyArray, order: Sequence[int], at: int = 0) -> None:
        super().__init__(
            [source.shape[axis] for axis in order],
            source.dtype,
            "".join(source.axes[axis] for axis in order),
            [source.chunk_shape[axis] for axis in order],
        )
        self._source, self._order, self._at = source, tuple(order), at
        self._dropped = [axis for axis in range(source.ndim) if axis not in order]

    def read(self, box: Box) -> Array:
        sides = [slice(self._at, self._at + 1)] * self._source.ndim
        for axis, side in zip(self._order, box, strict=True):
            sides[axis] = side
        values = self._source.read(tuple(sides)).transpose(*self._dropped, *self._order)
        return np.asarray(values[(0,) * len(self._dropped)])


def moveaxis(source: LazyArray, axis: int, to: int) -> LazyArray:
    """``source`` with one axis moved, as by ``numpy.moveaxis``."""
    order = list(range(source.ndim))
    order.insert(to % source.ndim, order.pop(axis))
    return Transposed(source, order)


def take(source: LazyArray, axis: int, index: int) -> LazyArray:
    """``source`` at one index of an axis, which is dropped."""
    others = [other for other in range(source.ndim) if other != axis % source.ndim]
    return Transposed(source, others, index)


def reverse_axes(source: LazyArray) -> LazyArray:
    """``source.T``: an array in column-major order, from the row-major one with its bytes."""
    return Transposed(source, range(source.ndim)[::-1])


def first_two_last(source: LazyArray) -> LazyArray:
    """(y, x, ...) as (..., y, x)."""
    return Transposed(source, [*range(2, source.ndim), 0, 1])


def squeeze(source: LazyArray, ndim: int, protected: int = 0) -> LazyArray:
    """Drop axes of length one until only ``ndim`` are left. The last ``protected`` axes stay."""
    while source.ndim > ndim and 1 in source.shape[: source.ndim - protected]:
        source = take(source, source.shape.index(1), 0)
    return source


class Sliced(LazyArray):
    """A slice along one axis of another lazy array, itself lazy."""

    def __init__(self, source: LazyArray, axis: int, key: slice) -> None:
        self._source, self._axis, self._along = source, axis, range(source.shape[axis])[key]
        shape = (*source.shape[:axis], len(self._along), *source.shape[axis + 1 :])
        super().__init__(shape, source.dtype, source.axes, source.chunk_shape)

    def read(self, box: Box) -> Array:
        part = self._along[box[self._axis]]
        key = (*box[: self._axis], slice(part.start, part.stop, part.step), *box[self._axis + 1 :])
        values: Array = self._source[key]
        return values


class Stacked(LazyArray):
    """Lazy arrays of one shape, along a new first axis."""

    def __init__(self, parts: Sequence[LazyArray], axis_name: str = "Q") -> None:
        dtype = np.result_type(*{part.dtype for part in parts})
        chunk = map(max, zip(*{part.chunk_shape for part in parts}, strict=True))
        shape = (len(parts), *parts[0].shape)
        super().__init__(shape, dtype, axis_name + parts[0].axes, (1, *chunk))
        self._parts = list(parts)

    def read(self, box: Box) -> Array:
        if len(self._parts[box[0]]) == 1:
            return self._parts[box[0].start].read(box[1:])[None]
        values = np.empty(box_shape(box), self.dtype)
        for place, part in enumerate(self._parts[box[0]]):
            values[place] = part.read(box[1:])
        return values


class Unflattened(LazyArray):
    """``source`` with its first axis reshaped into the axes ``leading``."""

    def __init__(self, source: LazyArray, leading: Sequence[int], axes: str = "") -> None:
        run, *rest = source.chunk_shape
        chunk_shape = (*[1] * (len(leading) - 1), min(run, leading[-1]), *rest)
        super().__init__((*leading, *source.shape[1:]), source.dtype, axes, chunk_shape)
        self._source, self._leading = source, tuple(leading)

    def read(self, box: Box) -> Array:
        last = len(self._leading) - 1
        values = np.empty(box_shape(box), self.dtype)
        runs = values.reshape(-1, *values.shape[last:])
        for run, index in zip(runs, indices(box[:last]), strict=True):
            start = int(np.ravel_multi_index((*index, box[last].start), self._leading))
            run[...] = self._source.read((slice(start, start + len(run)), *box[last + 1 :]))
        return values


class Framewise(LazyArray):
    """Float32 images (..., y, x), each of which a function makes from its index."""

    def __init__(self, shape: Sequence[int], image: Callable[[tuple[int, ...]], Array]) -> None:
        super().__init__(shape, np.float32)
        self._image = image

    def read(self, box: Box) -> Array:
        images = [self._image(index)[box[-2:]] for index in indices(box[:-2])]
        return np.array(images, self.dtype).reshape(box_shape(box))


class Finite(LazyArray):
    """Floating-point data that refuse to hand out NaN, naming the file and the place."""

    def __init__(self, source: LazyArray, path: Path) -> None:
        super().__init__(source.shape, source.dtype, source.axes, source.chunk_shape)
        self._source, self._path = source, path

    def read(self, box: Box) -> Array:
        values = self._source.read(box)
        if not (np.isfinite(values.min()) and np.isfinite(values.max())):
            first = np.unravel_index(np.argmin(np.isfinite(values)), values.shape)
            place = [int(at + side.start) for at, side in zip(first, box, strict=True)]
            raise InputError(
                f"there is a NaN or infinite value at index {place}. "
                "Replace it with a number, or record the data again.",
                self._path,
            )
        return values


class Elementwise(LazyArray):
    """A function of the elements of lazy arrays that have one shape. It must be picklable."""

    def __init__(self, function: Callable[..., Array], dtype: DTypeLike, *sources: LazyArray):
        super().__init__(sources[0].shape, dtype, sources[0].axes, sources[0].chunk_shape)
        self._function, self._sources = function, sources

    def read(self, box: Box) -> Array:
        return self._function(*(source.read(box) for source in self._sources))


def polar(amplitude: LazyArray, phase: LazyArray) -> LazyArray:
    """The complex image with this amplitude, and this phase in radians."""
    return Elementwise(_from_polar, np.complex64, amplitude, phase)


def _from_polar(amplitude: Array, phase: Array) -> Array:
    values = np.empty(phase.shape, np.complex64)
    for function, part in ((np.cos, values.real), (np.sin, values.imag)):
        function(phase, out=part)
        part *= amplitude
    return values


class Grey(LazyArray):
    """A grey image that was stored as (..., colour, y, x). One that has colour is refused."""

    def __init__(self, source: LazyArray) -> None:
        shape = (*source.shape[:-3], *source.shape[-2:])
        super().__init__(shape, source.dtype, source.axes[:-3] + "YX")
        self._source = source

    def read(self, box: Box) -> Array:
        bands = self._source.read((*box[:-2], slice(0, 3), *box[-2:]))
        if (bands != bands[..., :1, :, :]).any():
            raise InputError("this is in colour, but grey is needed. Save one channel of it.")
        return bands[..., 0, :, :]
