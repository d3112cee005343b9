"""The folders whose entries are named after their LEDs or directions."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Literal

import numpy as np

from codedlight.core.arrays import Array
from codedlight.fpm.files.names.labels import Label, read_labels
from codedlight.io.formats import folders, kinds
from codedlight.io.formats.stacks import DEEPEST_FOLDERS

IGNORE_NAMES = "set use_names = false under [frames] to read them in their natural order"
"""Ends the remedy for names that do not fit the setup."""
MOST_STRAYS = 4
"""Beside a few named frames there may be so many other images. More are a scan of their own."""

_REFERENCE = re.compile(r"dark(?!.?field)|background|flat|blank")


@dataclass(frozen=True)
class NamedScan:
    """One folder's frames, by their labels."""

    folder: Path
    kind: Literal["position", "pair", "direction"]
    unit: Literal["mm", "na"] | None
    files: dict[Label, list[Path]]
    """Both in the files' natural order. Several files with one label are a series, or colours."""
    strays: list[Path]
    """The entries of the same sort that have no label."""
    run_length: int
    """How many files in a row have the first label."""

    @property
    def labels(self) -> Array:
        """(labels, xy) or (labels, 1)."""
        return np.array([*self.files])

    @property
    def first_files(self) -> list[Path]:
        """One for each label."""
        return [own[0] for own in self.files.values()]


def named_scan(folder: Path, ignored: Collection[Path] = ()) -> NamedScan | None:
    """A folder's own images, or else arrays, or else folders, if their names have labels."""
    entries = [entry for entry in folders.listing(folder) if entry not in ignored]
    for is_sort in (kinds.is_image, kinds.is_container, Path.is_dir):
        alike = folders.in_order([*filter(is_sort, entries)])
        # Such a word marks a dark or a flat, unless it is in every name.
        lit = [entry for entry in alike if not _REFERENCE.search(entry.name.lower())] or alike
        labels = read_labels([entry.name if entry.is_dir() else entry.stem for entry in lit])
        if labels is None:
            continue
        files: dict[Label, list[Path]] = {}
        for entry, label in zip(lit, labels.values, strict=True):
            if label is not None:
                files.setdefault(label, []).append(entry)
        named = {entry for own in files.values() for entry in own}
        if len(lit) - len(named) <= max(len(named), MOST_STRAYS):
            strays = [entry for entry in alike if entry not in named]
            run = next(groupby(filter(None, labels.values)))[1]
            return NamedScan(folder, labels.kind, labels.unit, files, strays, len([*run]))
    return None


def named_scans(
    paths: list[Path], ignored: Collection[Path] = (), depth: int = DEEPEST_FOLDERS
) -> list[NamedScan]:
    """The innermost named scans in or below these folders, if the first has any.

    A later folder without such names gives a scan with no files.
    """
    scans: list[NamedScan] = []
    for path in paths:
        found = []
        if depth and kinds.is_folder(path):
            members = folders.members(path, ignored=ignored)
            found = named_scans(members, ignored, depth - 1)
            own = None if found else named_scan(path, ignored)
            # Beside the folders of a series may lie a few pictures of something else.
            is_used = own is not None and not set(members).isdisjoint(own.first_files)
            found = [own] if own and is_used else found
        if not found and not scans:
            return []
        scans += found or [replace(scans[0], folder=path, files={})]
    return scans
