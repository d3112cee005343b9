"""A ``setup.toml`` as it was read, before the files that it names are."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from codedlight.core.errors import InputError, blaming
from codedlight.core.schema import FILE_KEYS, FORMAT
from codedlight.io import limits
from codedlight.io.formats.folders import locate, members
from codedlight.io.outputs.ownership import outputs_among

FILL_IN = "FILL IN"
"""Marks a line that ``init`` could not fill in."""

UNFINISHED_NAME = "UNFINISHED.txt"
"""Lies in a capture while it is being acquired, and stays if the acquisition is cut short."""


@dataclass
class Description:
    """A setup file's keys, before the files that they name are read."""

    source: Path
    keys: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    """Readers add a line here for each thing that they assume."""
    unfilled: list[str] = field(default_factory=list)
    """The keys that ``init`` left to the user, and that are still switched off."""

    @property
    def folder(self) -> Path:
        return self.source.parent

    @property
    def unfinished(self) -> bool:
        return (self.folder / UNFINISHED_NAME).exists()

    def table(self, name: str) -> dict[str, Any]:
        """One of the setup's tables, or an empty one. Changing it changes the keys."""
        found = self.keys.get(name)
        return found if isinstance(found, dict) else {}

    def named(self, table: str) -> Path | None:
        """The ``file`` of a table, if it names one."""
        name = self.table(table).get("file")
        return locate(self.folder, name) if isinstance(name, str) else None

    def listed(self, table: str, *keys: str) -> list[Path]:
        """The files that these keys name, whether singly or in lists."""
        return [locate(self.folder, name) for name in self._names(table, keys)]

    def files(self) -> tuple[Path, ...]:
        """The setup and every file or folder that it names: what no output may replace."""
        found = [self.source]
        for table in self.keys.keys() - {"hardware"}:
            for name in self._names(table, FILE_KEYS):
                with suppress(InputError):
                    entry = locate(self.folder, name)
                    is_own_folder = entry.resolve() == self.folder.resolve()
                    found += _frames_beside_setup(entry) if is_own_folder else [entry]
        return tuple(sorted(found))

    def _names(self, table: str, keys: Iterable[str]) -> list[str]:
        values = [self.table(table).get(key) for key in keys]
        names = [name for one in values for name in (one if isinstance(one, list) else [one])]
        return [name for name in names if isinstance(name, str)]

    @contextmanager
    def validating(self) -> Iterator[None]:
        """Blame this file for a setup that fails, and name any keys that are still to fill in."""
        with blaming(self.source):
            version = self.keys.get("format", FORMAT)
            if isinstance(version, int) and version > FORMAT:
                raise InputError(
                    f"this is format {version}, newer than {FORMAT}. Upgrade codedlight."
                )
            try:
                yield
            except InputError as error:
                if error.file or not any(key.split()[1] in str(error) for key in self.unfilled):
                    raise
                raise InputError(
                    f"these are still switched off: {', '.join(self.unfilled)}. "
                    "Give each its value, and remove the # at the start of its line."
                ) from None


def _frames_beside_setup(folder: Path) -> list[Path]:
    """Results may be written there too, and are no inputs."""
    found = members(folder)
    outputs = outputs_among(found)
    return [entry for entry in found if entry not in outputs]


def read_toml(path: Path) -> Description:
    """The keys of a TOML file."""
    with limits.reading(path):
        limits.refuse_above(limits.SETUP_BYTES, path.stat().st_size, "this setup", path)
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError("this is UTF-16 or binary, not plain text. Save it as UTF-8.", path)
    try:
        description = Description(path, tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip()[:80] if place else ""
        raise InputError(f"{error}: {line}. {_toml_remedy(line)}", path) from None
    table = ""
    for header, key in re.findall(rf"(?m)^\[(\w+)\]|^#\s*(\w+) *=.*{FILL_IN}", text):
        table = header or table
        if key and key not in description.table(table):
            description.unfilled.append(f"[{table}] {key}")
    return description


def _toml_remedy(line: str) -> str:
    if "\\" in line:
        return "Write paths with / instead of \\."
    if re.search(r"=\s*-?\d+,\d", line):
        return "Write a decimal point, not a comma, and put lists in [ ]."
    if re.search(r"[“”„‘’]", line):
        return 'Use straight quotes, ".'
    return 'Write each key once, as key = 1.5 or key = "text", with no unit after a number.'
