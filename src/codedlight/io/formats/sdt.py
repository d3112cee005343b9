"""Becker & Hickl's files of decay curves, which sdtfile reads whole.

A file is a run of *blocks*. Each holds one curve, a sequence of them, or an image with a curve for
each pixel, from one counter module, and perhaps for several routed detectors.
"""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.errors import InputError
from codedlight.io import limits
from codedlight.io.formats import folders

DECAY_CONTENTS = ("DECAY_BLOCK", "PAGE_BLOCK", "IMG_BLOCK")
"""Other blocks hold correlations, count rates or pictures with no arrival times."""
STEADY_RATE = 0.01
"""The laser's rate is believed if its least and greatest readings agree to this share."""


class Curves(NamedTuple):
    """A file's decay curves."""

    counts: Array
    """(detectors, blocks, rows, columns, bins). Detectors are modules and routing channels."""
    bin_ns: float | None
    period_ns: float | None
    notes: tuple[str, ...]


def read_curves(path: Path) -> Curves:
    """Every decay curve of a file, or of a folder's numbered files, in the order saved."""
    if not path.is_dir():
        return _file_curves(path)
    files = folders.series([one for one in folders.listing(path) if one.suffix.lower() == ".sdt"])
    if missing := folders.missing_numbers(files):
        raise InputError(f"its files lack number {missing[0]}. Copy that one too.", path)
    size = sum(file.stat().st_size for file in files)
    limits.refuse_above(limits.ARRAY_BYTES, size, "this folder", path)
    parts = [_file_curves(file) for file in files]
    for file, part in zip(files, parts, strict=True):
        if (part.counts.shape, part.bin_ns) != (parts[0].counts.shape, parts[0].bin_ns):
            raise InputError(f"this has other curves or bins than {files[0].name}. Move it.", file)
    notes = tuple({note for part in parts for note in part.notes})
    return parts[0]._replace(counts=np.concatenate([one.counts for one in parts], 1), notes=notes)


def _file_curves(path: Path) -> Curves:
    from sdtfile import BlockType, SdtFile

    logging.getLogger("sdtfile").setLevel(logging.CRITICAL)
    with limits.reading(path), path.open("rb") as handle:
        limits.refuse_above(limits.ARRAY_BYTES, path.stat().st_size, "this file", path)
        try:
            file = SdtFile(handle)
        except NotImplementedError as error:
            raise InputError(
                f"sdtfile cannot read this kind of file: {error}. Save it from SPCM as a "
                '"Setup & Data" file.'
            ) from None
        modules, widths, last = defaultdict[Any, list[Array]](list), set[float](), None
        kinds = [BlockType(header.block_type).contents for header in file.block_headers]
        # An image may be saved with the sum of its curves beside it.
        wanted = ("IMG_BLOCK",) if "IMG_BLOCK" in kinds else DECAY_CONTENTS
        blocks = zip(file.block_headers, kinds, file.data, file.times, strict=True)
        for header, kind, block, times in blocks:
            if block.nbytes < header.block_length:
                raise EOFError("it ends early")
            if kind in wanted and block.size:
                last = file.measure_info[header.meas_desc_block_no]
                # Bits 24 and 25 of a block's number are those of its module.
                modules[header.lblock_no >> 24 & 3].append(_photon_counts(block, last))
                widths.add(float(times[1]) if len(times) > 1 and last.tac_g else 0.0)
        if last is None:
            raise InputError("this holds no decay curves. Save them with it.")
        shapes = {(len(own), block.shape) for own in modules.values() for block in own}
        if len(shapes) > 1 or len(widths) > 1:
            raise InputError("its blocks differ in size or in bin width. Save one measurement.")
        counts = np.array([*modules.values()])
    rows, columns = (1, 1, *counts.shape[2:-1])[-2:]
    counts = counts.reshape(*counts.shape[:2], -1, rows, columns, counts.shape[-1]).swapaxes(1, 2)
    is_full = bool(counts.dtype == np.uint16 and counts.max() == np.iinfo(np.uint16).max)
    notes = ("Some bins are full, at 65535 counts. Shorten the pictures or dim the light.",)
    # The width is stored in single precision, so its later digits mean nothing.
    bin_ns = float(f"{widths.pop() * 1e9:.7g}") or None
    return Curves(counts.reshape(-1, *counts.shape[2:]), bin_ns, _period_ns(last), notes * is_full)


def _photon_counts(block: Array, settings: Any) -> Array:
    """The module may add more than 1 for each photon."""
    increment = int(getattr(settings, "incr", 1))
    return block // increment if increment > 1 and not (block % increment).any() else block


def _period_ns(settings: Any) -> float | None:
    if "StopInfo" not in settings.dtype.names:
        return None
    least, most = float(settings.StopInfo.min_sync_rate), float(settings.StopInfo.max_sync_rate)
    return 2e9 / (least + most) if 0 < least <= most < least * (1 + STEADY_RATE) else None
