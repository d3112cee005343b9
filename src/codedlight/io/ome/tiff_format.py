"""The OME-TIFF form of a result: uncompressed float32 planes, with an OME image a position."""

import json
import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import tifffile

from codedlight import __version__
from codedlight.core.layout import Layout
from codedlight.io.arrays.lazy import LazyArray
from codedlight.io.arrays.raw import Raw
from codedlight.io.formats.kinds import RESULT_KEY

BIGTIFF_BYTES = 2**32 - 2**27
"""What a plain TIFF can address, less room for the description."""

PAGE_HEADER_BYTES = 512
"""More than the tags of one page take."""

STRIP_BYTES = 2**20
"""Viewers read a strip at a time, so a large plane needs many."""


def create(path: Path, layout: Layout) -> int:
    """Write a file of empty planes, and return where the first begins."""
    *leading, height, width = layout.stored_shape
    count = math.prod(leading)
    large = layout.size_bytes * 1.001 + count * PAGE_HEADER_BYTES > BIGTIFF_BYTES
    per_cm = 1e4 / layout.pixel_um if layout.pixel_um else None
    with tifffile.TiffWriter(path, bigtiff=large, byteorder="<", ome=False) as tiff:
        place = tiff.write(
            shape=(count, height, width),
            dtype="<f4",
            photometric="minisblack",
            rowsperstrip=max(STRIP_BYTES // (4 * width), 1),
            description="unfinished",
            metadata=None,
            software=f"codedlight {__version__}",
            resolution=(per_cm, per_cm) if per_cm else None,
            resolutionunit="centimeter" if per_cm else None,
            returnoffset=True,
        )
    assert place is not None
    return place[0]


def finish(path: Path, layout: Layout, record: dict[str, Any]) -> None:
    """Describe the planes. The description is the last thing in the file."""
    tifffile.tiffcomment(path, ome_xml(layout, record).encode())


def ends_as_written(path: Path) -> bool:
    """Whether nothing follows the description, as pages that were appended would."""
    with tifffile.TiffFile(path) as tiff:
        tag = tiff.pages.first.tags["ImageDescription"]
    return path.stat().st_size - (tag.valueoffset + tag.count) in (0, 1)  # It may be padded.


def ome_xml(layout: Layout, record: dict[str, Any]) -> str:
    """The OME-XML of a result."""
    positions, *shape = layout.stored_shape
    sizes = {
        "PhysicalSizeX": layout.pixel_um,
        "PhysicalSizeY": layout.pixel_um,
        "PhysicalSizeZ": layout.z_step_um if "z" in layout.axes else None,
        "TimeIncrement": layout.interval_s if "t" in layout.axes else None,
    }
    metadata: dict[str, Any] = {key: size for key, size in sizes.items() if size}
    metadata |= {f"{key}Unit": "s" if key == "TimeIncrement" else "µm" for key in metadata}
    channels: dict[str, Any] = {"Name": layout.channel_names}
    if layout.emission_nm:
        channels |= {"EmissionWavelength": list(layout.emission_nm)}
        channels |= {"EmissionWavelengthUnit": ["nm"] * len(layout.emission_nm)}
    xml = tifffile.OmeXml(Creator=f"codedlight {__version__}")
    for position in range(positions):
        annotation = {} if position else {"Description": json.dumps({RESULT_KEY: record})}
        xml.addimage(
            "float32",
            tuple(shape),
            (math.prod(shape[:-2]), 1, 1, shape[-2], shape[-1], 1),
            axes=layout.stored_axes[1:].upper() + "YX",
            Name=f"position {position}" if "p" in layout.axes else "image",
            Channel=channels,
            **metadata,
            **annotation,
        )
    return _with_bin_times(xml.tostring(declaration=True), layout)


def _with_bin_times(xml: str, layout: Layout) -> str:
    """tifffile only numbers the bins. FLIM software reads their times, in picoseconds."""
    if layout.bin_ns is None:
        return xml
    last, step = layout.length("h") - 1, round(1000 * layout.bin_ns, 9)
    # Readers count the bins from these numbers, and rounding must not add one.
    end = step * last if step.is_integer() else step * (last - 1e-9)
    times = f'TypeDescription="TCSPC" Unit="ps" Start="0" Step="{step!r}" End="{end!r}"'
    return xml.replace(f'Type="lifetime" Start="0" End="{last}"', f'Type="lifetime" {times}')


def read_record(path: Path) -> dict[str, Any] | None:
    """What ``finish`` stored, or None in any other TIFF."""
    with tifffile.TiffFile(path) as tiff:
        xml = tiff.ome_metadata
    text = ElementTree.fromstring(xml).findtext("{*}Image/{*}Description") if xml else None
    found: dict[str, Any] | None = (
        json.loads(text)[RESULT_KEY] if text and RESULT_KEY in text[:20] else None
    )
    return found


def open_planes(path: Path, layout: Layout) -> LazyArray:
    """The stored planes."""
    with tifffile.TiffFile(path) as tiff:
        return Raw(path, tiff.pages.first.dataoffsets[0], layout.stored_shape, "<f4")
