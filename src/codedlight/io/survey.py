"""Drafting a ``setup.toml``: what a folder holds, and the text of the keys that this suggests.

What the files tell is written as keys. What they cannot tell is left as a comment, so that the
setup does not load, and no image is made from an invented number, until the user fills it in.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from codedlight.core.errors import InputError
from codedlight.io.arrays.views import take
from codedlight.io.description import FILL_IN
from codedlight.io.formats import containers, folders, kinds
from codedlight.io.formats.containers import is_time_axis
from codedlight.io.formats.stacks import Expected, open_stack
from codedlight.io.tables.sheets import read_sheets
from codedlight.io.tables.table import ExpectedTable
from codedlight.io.tables.text import parse_table, read_table


class Key(NamedTuple):
    """A key that a draft explains."""

    name: str
    example: Any
    meaning: str


AXES = [
    Key("names", ["t", "z"], "the data's leading axes, from t, z, c, h and p"),
    Key("interval_s", 0.5, "between time points"),
    Key("z_step_um", 1.0, "between focal planes"),
]
TRUTH = [Key("file", "truth.tif", "a registered reference, for evaluate and train")]
VARIABLE = Key("variable", "data", "where the file holds several arrays")

Role = Literal["patterns", "dark", "flat", "truth", "leds"]

ROLE_HINTS: dict[Role, str] = {
    "patterns": r"pattern|mask|basis",
    "dark": r"dark(?!.?field)|background",
    "flat": r"flat|blank",
    "truth": r"truth|confocal|\bgt\b",
    "leds": r"\bleds?\b.*\.(csv|tsv|txt|xls|ods)|position",
}
"""Words in a name which say that a file is not the measured data. The first match counts.

Each microscope needs them all, so as not to take another's side files for its own data.
"""

ANY_BAND = Expected(from_colour=lambda image: take(image, -3, 0))
"""For opening images only to learn their shape."""


def _role(name: str) -> Role | None:
    words = name.lower().replace("_", " ")
    return next((role for role, hint in ROLE_HINTS.items() if re.search(hint, words)), None)


@dataclass(frozen=True)
class Item:
    """Something found in the folder: a file, a variable or sheet of one, or a folder of images."""

    name: str
    shape: tuple[int, ...]
    variable: str | None = None
    is_table: bool = False
    is_pictures: bool = False
    headers: tuple[str, ...] = ()
    is_counted: bool = False
    """Whether it is a photon counter's own file."""

    @property
    def role(self) -> Role | None:
        """What the variable's own name says, or for a sheet that says nothing, its workbook's."""
        if self.is_table and self.variable:
            return _role(f"{self.variable}.csv") or _role(self.name)
        return _role(self.variable or self.name)

    @property
    def keys(self) -> dict[str, Any]:
        """Those that name it in a setup's table."""
        return {"file": self.name} | ({"variable": self.variable} if self.variable else {})


@dataclass
class Survey:
    """The keys that a folder's files suggest, with a reason to doubt each that is a guess."""

    keys: dict[str, Any]
    template: dict[str, list[Key]]
    """Every key that the draft explains, table by table."""
    needed: list[tuple[str, str]] = field(default_factory=list)
    """The tables and keys without which the setup does not load."""
    guesses: dict[tuple[str, str], str] = field(default_factory=dict)
    items: list[Item] = field(default_factory=list)
    last_resort: bool = False
    """Whether any other microscope's reading of the folder is to be preferred."""

    @property
    def missing(self) -> list[tuple[str, str]]:
        """The needed keys that the files do not tell."""
        return [(table, key) for table, key in self.needed if key not in self.keys.get(table, {})]

    def text(self) -> str:
        """The commented ``setup.toml``."""
        missing = self.missing
        lines = [
            "# A line that starts with # is switched off, and its value is only an example.",
            f"# Set the lines marked {FILL_IN} and remove their first #. "
            "Confirm those marked GUESS.",
            "# Then run: codedlight check",
            "",
            "format = 1",
            f'kind = "{self.keys["kind"]}"',
        ]
        for table, keys in self.template.items():
            known = self.keys.get(table, {})
            used = known or any(name == table for name, _ in missing)
            lines += ["", f"[{table}]" if used else f"# [{table}]"]
            extra = [
                Key(name, None, "") for name in known if name not in (key.name for key in keys)
            ]
            for key, example, meaning in keys + extra:
                if (table, key) in self.guesses:
                    meaning = f"{meaning}. GUESS: {self.guesses[table, key]}"
                elif (table, key) in missing:
                    meaning = f"{FILL_IN}: {meaning}"
                value = json.dumps(known.get(key, example), ensure_ascii=False)
                setting = f"{'' if key in known else '# '}{key} = {value}"
                lines.append(f"{setting:<30}  # {meaning}".rstrip("# "))
        return "\n".join(lines) + "\n"


def file_item(path: Path, variable: str | None) -> Item:
    """The named array of a file, or its first."""
    found = containers.variables(path, nested=False)
    shape = next(one.shape for name, one in found.items() if variable in (None, name))
    return Item(path.name, shape, variable)


def items_in(folder: Path, problems: list[InputError]) -> Iterator[Item]:
    """The arrays, tables and series in a folder. Those that fail are added to ``problems``."""
    entries = folders.listing(folder)
    # Images in the folder itself are one scan if there are at least four, all numbered.
    is_scan = len(folders.series([*filter(kinds.is_image, entries)])) >= 4
    frames = folders.members(folder) if is_scan else []
    if frames and all(re.search(r"\d", entry.stem) for entry in frames):
        entries = [folder, *(entry for entry in entries if entry not in frames)]
    for entry in entries:
        suffix = entry.suffix.lower()
        try:
            if entry != folder and kinds.is_photons(entry):
                yield _recording(entry)
            elif entry.is_dir() or kinds.is_image(entry):
                yield _stack(entry, "." if entry == folder else entry.name)
            elif entry.is_file() and suffix in kinds.TEXT_TABLE_SUFFIXES:
                table = read_table(entry, ExpectedTable(has_labels=True))
                yield Item(entry.name, table.values.shape, is_table=True, headers=table.headers)
            elif entry.is_file() and suffix in kinds.WORKBOOK_SUFFIXES:
                yield from _sheets(entry, problems)
            elif entry.is_file() and kinds.is_container(entry):
                yield from _arrays(entry)
        except InputError as error:
            if suffix != ".txt":  # That is more often notes than a spoiled table.
                problems.append(error)


def _stack(path: Path, name: str) -> Item:
    shape = open_stack(path, ANY_BAND).shape
    if kinds.is_folder(path):
        axes = dict(folders.numbered_axes(folders.members(path)))
        if len(axes.keys() & set("TZCP")) > 1 and math.prod(axes.values()) == shape[0]:
            shape = (*axes.values(), *shape[1:])
    return Item(name, shape, is_pictures=not kinds.is_zarr(path))


def _recording(path: Path) -> Item:
    """A photon counter's file, by about how many frames and pictures it has."""
    from codedlight.io.formats import ptu, sdt

    if kinds.is_time_tags(path):
        return Item(path.name, ptu.read_time_tags(path).rough_shape, is_counted=True)
    blocks, rows, columns = sdt.read_curves(path).counts.shape[1:4]
    return Item(path.name, (blocks, rows * columns), is_counted=True)


def _sheets(path: Path, problems: list[InputError]) -> Iterator[Item]:
    sheets = read_sheets(path)
    for sheet in sheets:
        try:
            table = parse_table(sheet.text, ExpectedTable(has_labels=True))
        except InputError as error:
            problems.append(sheet.blamed(error))
        else:
            name = sheet.name if len(sheets) > 1 else None
            yield Item(path.name, table.values.shape, name, is_table=True, headers=table.headers)


def _arrays(path: Path) -> Iterator[Item]:
    found = {key: one for key, one in containers.variables(path).items() if not one.is_element}
    for key, one in found.items():
        size, is_alone = math.prod(one.shape), len(found) == 1
        # Up to three numbers are a setting. The time beside a signal must not be taken for it.
        if size > 3 and (is_alone or size not in one.shape or not is_time_axis(one.open())):
            yield Item(path.name, one.shape, None if is_alone else key)
