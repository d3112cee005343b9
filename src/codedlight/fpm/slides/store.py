"""Solved fields on disk, where they wait to be joined and from where a killed run resumes."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.core.layout import Layout
from codedlight.core.limits import GIB
from codedlight.core.remarks import Remarks
from codedlight.io.arrays.raw import Raw, write_raw
from codedlight.io.plain import replacing


class Solved(NamedTuple):
    """What is known of a field beside its pixels."""

    remarks: Remarks
    focus_change_um: float


@dataclass(frozen=True)
class FieldFile:
    """A ``Sink`` for one field. It stores each plane as amplitude and phase, or as real values."""

    path: Path
    layout: Layout

    @property
    def _shape(self) -> tuple[int, ...]:
        return *self.layout.shape[:-2], 1 + self.layout.is_complex, *self.layout.shape[-2:]

    def create(self) -> None:
        with self.path.open("wb") as file:
            file.truncate(self.layout.size_bytes)

    def write(
        self,
        block: Array,
        index: tuple[int | slice, ...] = (),
        origin: tuple[int, int] = (0, 0),
        phase: Array | None = None,
    ) -> None:
        parts = [block]
        if self.layout.is_complex:
            parts = [abs(block), np.angle(block) if phase is None else phase]
        values = np.ascontiguousarray(np.stack(parts, axis=-3), "<f4")
        values = values.reshape(-1, *values.shape[-3:])
        planes = np.arange(np.prod(self._shape[:-3], dtype=int)).reshape(self._shape[:-3])
        shape = (planes.size, *self._shape[-3:])
        with self.path.open("r+b") as file:
            for plane, own in zip(np.ravel(planes[index]).tolist(), values[:, None], strict=True):
                starts = zip((plane, 0, *origin), own.shape, strict=True)
                write_raw(file, 0, shape, tuple(slice(at, at + n) for at, n in starts), own)

    def read(self, plane: tuple[int, ...], rows: slice, columns: slice = slice(None)) -> Array:
        """(parts, y, x)."""
        return np.asarray(Raw(self.path, 0, self._shape, "<f4")[*plane, :, rows, columns])


@dataclass(frozen=True)
class FieldStore:
    """``layouts`` are those of a field's image, and of each map that goes with it, by name."""

    folder: Path
    layouts: dict[str, Layout]

    def file(self, number: int, name: str = "image") -> FieldFile:
        return FieldFile(self.folder / f"field-{number}.{name}.raw", self.layouts[name])

    def check_room(self, count: int, mosaic_share: float) -> None:
        """Refuse a disk too small for the fields still to come, and so many fields' worth more."""
        each = sum(layout.size_bytes for layout in self.layouts.values())
        left = count - len(list(self.folder.glob("field-*.json")))
        needed, free = (left + mosaic_share) * each, shutil.disk_usage(self.folder).free
        if needed > free:
            raise InputError(
                f"the solved fields and their mosaic need {needed / GIB:,.1f} GiB, and this disk "
                f"has {free / GIB:,.1f} GiB free. Free some space, or write to another disk.",
                self.folder.parent,
            )

    def _record(self, number: int) -> Path:
        return self.folder / f"field-{number}.json"

    def solved(self, number: int, key: str) -> Solved | None:
        """A field that an earlier run finished from the same frames in the same way."""
        try:
            record = json.loads(self._record(number).read_text("utf-8"))
            files = (self.file(number, name) for name in self.layouts)
            if record["key"] != key or any(
                f.path.stat().st_size != f.layout.size_bytes for f in files
            ):
                return None
            return Solved(Remarks.from_record(record["remarks"]), record["focus_change_um"])
        except (OSError, ValueError, KeyError, TypeError):  # Missing, cut short or of another form.
            return None

    def begin(self, number: int) -> dict[str, FieldFile]:
        """Empty files for a field."""
        self._record(number).unlink(missing_ok=True)
        files = {name: self.file(number, name) for name in self.layouts}
        for file in files.values():
            file.create()
        return files

    def finish(self, number: int, key: str, solved: Solved) -> None:
        """Mark a field as whole."""
        record: dict[str, Any] = solved._asdict() | {"key": key, "remarks": solved.remarks.record()}
        with replacing(self._record(number)) as scratch:
            scratch.write_text(json.dumps(record, default=lambda value: value.tolist()), "utf-8")
