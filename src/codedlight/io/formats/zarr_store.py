"""Zarr stores, among them OME-Zarr images.

Their OME metadata are read as plain JSON, since stores that stray from the specification still
hold usable frames, and yaozarrs would refuse them.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from codedlight.core.arrays import Array
from codedlight.io.arrays.chunked import Chunked
from codedlight.io.arrays.lazy import AXIS_LETTERS, Box, chunk_counts
from codedlight.io.formats.kinds import RESULT_KEY
from codedlight.io.formats.variables import Variable

EVERY_CHUNK_KEY = "every_chunk"
"""Says in a result's record that blank chunks are stored too. Release 0.1.0 left them out."""

NO_CHUNK = 2**64 - 1
"""The offset that a shard's index gives for a chunk that it lacks."""


class _ZarrArray(Chunked):
    def __init__(self, path: Path, name: str, stored: Any, axes: str) -> None:
        super().__init__(path, stored, axes)
        self.name = name

    def _array(self) -> Any:
        return zarr.open_array(self.path / self.name, mode="r")

    def _values(self, box: Box) -> Array:
        return np.asarray(self._array()[box])

    def _find_missing(self) -> str | None:
        array = self._array()
        counts = chunk_counts(array.shape, array.shards or array.chunks)
        for number in range(math.prod(counts)):
            place = tuple(map(int, np.unravel_index(number, counts)))
            key = f"{self.name}/{array.metadata.encode_chunk_key(place)}".strip("/")
            file = self.path / key
            if not file.is_file() or (array.shards and not _is_whole_shard(file, array, place)):
                what = "a chunk of the shard" if file.is_file() else "the chunk"
                return (
                    f"{what} {key} is missing. "
                    "Copy the whole store again. If that part is truly blank, its writer left it "
                    'out: save it with config={"write_empty_chunks": True}, or as TIFF or .npy.'
                )
        return None


def _is_whole_shard(path: Path, array: Any, place: tuple[int, ...]) -> bool:
    """Whether a shard's index lists every chunk that lies within the array."""
    codec = next(one for one in array.metadata.codecs if hasattr(one, "index_codecs")).to_dict()
    settings = codec["configuration"]
    checksums = sum(one["name"] == "crc32c" for one in settings["index_codecs"])
    counts = chunk_counts(array.shards, array.chunks)
    size = 16 * math.prod(counts)  # An offset and a length for each chunk.
    with path.open("rb") as file:
        if settings["index_location"] == "end":
            file.seek(-size - 4 * checksums, 2)
        offsets = np.frombuffer(file.read(size), "<u8")[::2].reshape(counts)
    totals = chunk_counts(array.shape, array.chunks)
    inside = [slice(total - at * n) for total, at, n in zip(totals, place, counts, strict=True)]
    return bool((offsets[tuple(inside)] != NO_CHUNK).all())


def multiscale(node: Any) -> dict[str, Any] | None:
    """The description of an OME-Zarr image, or None for any other group."""
    attributes = dict(node.attrs)
    scales = attributes.get("ome", attributes).get("multiscales")
    return scales[0] if scales else None


def zarr_variables(path: Path, level: int = 0) -> dict[str, Variable]:
    """Each OME-Zarr image, by default at full resolution, or else every array."""
    root, found = zarr.open(path, mode="r"), {}
    record = root.attrs.get(RESULT_KEY)

    def add(name: str, node: Any, names: Any = None) -> None:
        if isinstance(node, zarr.Array):
            names = names or getattr(node.metadata, "dimension_names", None) or ()
            letters = "".join(AXIS_LETTERS.get(str(one).lower(), "Q") for one in names)
            array = _ZarrArray(path, name, node, letters)
            array.missing_is_blank = isinstance(record, dict) and not record.get(EVERY_CHUNK_KEY)
            found[name] = Variable.of(array)
        elif image := multiscale(node):
            key = image["datasets"][level]["path"]
            names = [one["name"] if isinstance(one, dict) else one for one in image.get("axes", [])]
            add(f"{name}/{key}".strip("/"), node[key], names)
        else:
            # Zarr's own listing warns of every other file, such as a layout's OME-XML.
            for key in sorted(entry.name for entry in (path / name).iterdir() if entry.is_dir()):
                if (child := node.get(key)) is not None:
                    add(f"{name}/{key}".strip("/"), child)

    add("", root)
    return found
