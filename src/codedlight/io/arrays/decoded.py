"""A cache for stacks that are slow to read by windows, being compressed or stored by columns.

A PNG must be decoded from its top even for a few rows, and a tiled solver asks for each frame
dozens of times. So each block is decoded once, and kept uncompressed in a temporary file. A tile
of 121 LZW frames then takes 3 ms, where decoding its strips again through Zarr takes 300 ms.
"""

import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.io.arrays.lazy import Box, LazyArray, box_at, box_shape, chunks_touched, indices
from codedlight.io.arrays.raw import read_raw, row_chunks, write_raw
from codedlight.io.limits import reading

MEMORY_BYTES = 2**25
"""A cache up to this size stays in memory, so that a small capture needs no disk."""

CACHED_STACKS = 6
"""The three colours of two time points."""

LEAST_ROWS = 64
"""Fewer rows cost more to ask for than to decode."""

DECODING_BYTES = 2**27
"""The most that is being decoded at once, unless the format's own chunks are larger."""

COPIED_COLUMNS = 32
"""Transposing so many columns at a time stays in the processor's cache: up to 5 times as fast."""


class TemporaryArray:
    """Room for an uncompressed array, which any thread may use. The system removes it."""

    def __init__(
        self,
        size_bytes: int,
        content: str = "the decoded data",
        remedy: str = "save them as an uncompressed TIFF",
        folder: Path | None = None,
    ) -> None:
        self._size_bytes, self._lock = size_bytes, Lock()
        self._content, self._folder = content, str(folder or tempfile.gettempdir())
        self._remedy = (
            "point the TMPDIR variable at a larger disk, " * (not folder) + f"or {remedy}"
        )
        if size_bytes > MEMORY_BYTES and size_bytes > shutil.disk_usage(self._folder).free:
            raise self._no_room()
        self._file: Any = tempfile.SpooledTemporaryFile(MEMORY_BYTES, dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(size_bytes)
        self._file.seek(size_bytes - 1)
        self._file.write(b"\0")

    def _no_room(self) -> InputError:
        return InputError(
            f"{self._content} take {self._size_bytes:,} bytes, which do not fit here. Free some "
            f"space, {self._remedy}.",
            self._folder,
        )

    def write(self, shape: tuple[int, ...], box: Box, values: Array) -> None:
        try:
            with self._lock:
                write_raw(self._file, 0, shape, box, values)
                self._file.flush()
        except OSError:
            raise self._no_room() from None

    def read_into(self, shape: tuple[int, ...], box: Box, out: Array) -> None:
        with self._lock:
            read_raw(self._file, 0, shape, box, out)


def cached(stack: LazyArray) -> LazyArray:
    """A stack (..., frames, y, x) with a cache, unless each of its rows can be read alone."""
    return stack if stack.chunk_shape[-3:-1] == (1, 1) else _Cached(stack)


class _Cached(LazyArray):
    """A stack (..., frames, y, x) that decodes its source in blocks of whole chunks, each once."""

    def __init__(self, source: LazyArray) -> None:
        super().__init__(source.shape, source.dtype, source.axes)
        (frames, rows, columns), (height, width) = source.chunk_shape[-3:], self.shape[-2:]
        rows = min(-(-LEAST_ROWS // rows) * rows, height)
        column_bytes = frames * rows * self.dtype.itemsize
        columns = min(max(DECODING_BYTES // (column_bytes * columns), 1) * columns, width)
        self._source, self._block_shape, self._lock = source, (frames, rows, columns), Lock()
        self._threads = min(max(DECODING_BYTES // (column_bytes * columns), 1), os.cpu_count() or 1)
        size = math.prod(self.shape[-3:]) * self.dtype.itemsize
        # For each index of the leading axes: a file, and the blocks that it holds so far.
        self._cache_at = lru_cache(CACHED_STACKS)(lambda _: (TemporaryArray(size), set[Any]()))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cached, (self._source,)

    def read(self, box: Box) -> Array:
        whole_frames = self._block_shape[0] == 1 and box_shape(box)[-2:] == self.shape[-2:]
        if whole_frames and math.prod(self.shape[-3:]) > MEMORY_BYTES / 2:
            return self._source.read(box)  # Nothing is decoded in vain, so the disk is spared.
        window, values = box[-3:], np.empty(box_shape(box), self.dtype)
        stacks = values.reshape(-1, *box_shape(window))
        for out, leading in zip(stacks, indices(box[:-3]), strict=True):
            with self._lock:
                file, done = self._cache_at(leading)
                needed = chunks_touched(window, self._block_shape)
                if missing := [block for block in needed if block not in done]:
                    with ThreadPoolExecutor(self._threads) as pool:
                        done.update(pool.map(partial(self._decode, file, leading), missing))
            file.read_into(self.shape[-3:], window, out)
        return values

    def _decode(
        self, file: TemporaryArray, leading: tuple[int, ...], block: tuple[int, ...]
    ) -> tuple[int, ...]:
        box = tuple(
            slice(at * step, min((at + 1) * step, length))
            for at, step, length in zip(block, self._block_shape, self.shape[-3:], strict=True)
        )
        values = self._source.read((*box_at(leading), *box))[(0,) * len(leading)]
        file.write(self.shape[-3:], box, _row_major(values, self.dtype))
        return block


def _row_major(values: Array, dtype: np.dtype[Any]) -> Array:
    if values.strides[-1] <= 4 * values.itemsize:
        return np.ascontiguousarray(values, dtype)
    ordered = np.empty(values.shape, dtype)
    for left in range(0, values.shape[-1], COPIED_COLUMNS):
        ordered[..., left : left + COPIED_COLUMNS] = values[..., left : left + COPIED_COLUMNS]
    return ordered


class Streamed(LazyArray):
    """An array that ``path`` gives only as a stream of bytes in C order, cached when first read."""

    def __init__(
        self,
        path: Path,
        stream: Callable[[], Iterable[bytes]],
        shape: Sequence[int],
        dtype: DTypeLike,
    ) -> None:
        super().__init__(shape, dtype, chunk_shape=row_chunks(shape))
        self._path, self._stream, self._stored_dtype = path, stream, np.dtype(dtype)
        self._file: TemporaryArray | None = None
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Streamed, (self._path, self._stream, self.shape, self._stored_dtype)

    def _unpack(self) -> TemporaryArray:
        file, at = TemporaryArray(self.nbytes), 0
        with reading(self._path):
            for part in self._stream():
                values = np.frombuffer(part, np.uint8)[: self.nbytes - at]
                file.write((self.nbytes,), (slice(at, at + len(values)),), values)
                at += len(values)
            if at < self.nbytes:
                raise EOFError("it ends early")
        return file

    def read(self, box: Box) -> Array:
        with self._lock:
            self._file = self._file or self._unpack()
        values = np.empty(box_shape(box), self._stored_dtype)
        self._file.read_into(self.shape, box, values)
        return values
