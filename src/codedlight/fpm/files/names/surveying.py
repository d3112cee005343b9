"""For ``init``: the scans in a folder whose names say how each frame was lit."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from codedlight.core.errors import InputError
from codedlight.fpm.files.names.scans import NamedScan, named_scan, named_scans
from codedlight.fpm.setup.frames import BANDS
from codedlight.io.formats import folders, kinds
from codedlight.io.formats.stacks import open_stack
from codedlight.io.survey import ANY_BAND, Item

MOST_OBLONG = 2
"""Two bare numbers whose ranges differ more than this are likelier a time point and a frame."""


def named_items(folder: Path) -> Iterator[tuple[Item, NamedScan]]:
    """The folder itself and those in it, where their frames are named."""
    for path in (folder, *filter(kinds.is_folder, folders.listing(folder))):
        with suppress(InputError):
            scans = [*filter(None, [named_scan(path)])] if path == folder else named_scans([path])
            if not scans:
                continue
            shape = open_stack(scans[0].first_files[0], ANY_BAND).shape
            count = sum(len(own) for scan in scans for own in scan.files.values())
            item = Item("." if path == folder else path.name, (count, *shape), is_pictures=True)
            if item.role in (None, "patterns") and _are_frames(scans[0], shape):
                yield item, scans[0]


def _are_frames(scan: NamedScan, shape: tuple[int, ...]) -> bool:
    """Positions with a stack or a long run of files each are the stage's."""
    if scan.kind == "direction":
        return len(shape) >= 2
    sides = np.ptp(scan.labels, axis=0) + 1
    if scan.kind == "pair" and sides.max() > MOST_OBLONG * sides.min():
        return False
    is_one_image = sum(length > len(BANDS) + 1 for length in shape) == 2 and len(shape) <= 3
    return is_one_image and scan.run_length <= len(BANDS)
