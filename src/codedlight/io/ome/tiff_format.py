"""The OME-TIFF form of a result: uncompressed planes, with an OME image a position.

Plain planes are float32 in strips, and are written in place. ``tiff_pages`` writes the other forms.
"""

import json
import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from codedlight import __version__
from codedlight.core.layout import Layout
from codedlight.io.formats.kinds import RESULT_KEY

BIGTIFF_BYTES = 2**32 - 2**27
"""What a plain TIFF can address, less room for the description."""

PAGE_HEADER_BYTES = 512
"""More than the tags of one page take."""

STRIP_BYTES = 2**20
"""Viewers read a strip at a time, so a large plane needs many."""


def new_file(path: Path, size_bytes: int, pages: int) -> tifffile.TiffWriter:
    """A TIFF with room for so many pages, which hold so much together."""
    large = size_bytes * 1.001 + pages * PAGE_HEADER_BYTES > BIGTIFF_BYTES
    return tifffile.TiffWriter(path, bigtiff=large, byteorder="<", ome=False)


def level_tags(layout: Layout, level: int) -> dict[str, Any]:
    """What tifffile is told of any page, at this level of a pyramid."""
    per_cm = 1e4 / layout.pixel_um / 2**level if layout.pixel_um else None
    return {
        "dtype": layout.stored_dtype,
        "description": None if level else "unfinished",
        "metadata": None,
        "software": f"codedlight {__version__}",
        "resolution": (per_cm, per_cm) if per_cm else None,
        "resolutionunit": "centimeter" if per_cm else None,
    }


def create(path: Path, layout: Layout) -> int:
    """Write a file of empty, plain planes, and return where the first begins."""
    *leading, height, width = layout.stored_shape
    count = math.prod(leading)
    with new_file(path, layout.size_bytes, count) as tiff:
        place = tiff.write(
            shape=(count, height, width),
            photometric="minisblack",
            rowsperstrip=max(STRIP_BYTES // (4 * width), 1),
            returnoffset=True,
            **level_tags(layout, 0),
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


def ome_xml(layout: Layout, record: dict[str, Any], interleaved: bool = True) -> str:
    """The OME-XML of a result. ``interleaved`` RGB is the three samples of one channel."""
    positions, *leading, height, width = layout.stored_shape
    axes = layout.stored_axes[1:].upper()
    samples: tuple[int, ...] = ()
    sizes = {
        "PhysicalSizeX": layout.pixel_um,
        "PhysicalSizeY": layout.pixel_um,
        "PhysicalSizeZ": layout.z_step_um if "z" in layout.axes else None,
        "TimeIncrement": layout.interval_s if "t" in layout.axes else None,
    }
    metadata: dict[str, Any] = {key: size for key, size in sizes.items() if size}
    metadata |= {f"{key}Unit": "s" if key == "TimeIncrement" else "µm" for key in metadata}
    colours = [int.from_bytes((*rgb, 255), signed=True) for rgb in layout.channel_colours]
    channels: dict[str, Any] = {"Name": layout.channel_names, "Color": colours}
    if layout.is_rgb and interleaved:
        axes, samples, channels = axes[:-1], (leading.pop(),), {}
    if layout.depths_um and "z" in layout.axes:
        depths_um = np.take(layout.depths_um, np.indices(leading)[axes.index("Z")].ravel()).tolist()
        metadata["Plane"] = {"PositionZ": depths_um, "PositionZUnit": ["µm"] * len(depths_um)}
    if layout.emission_nm:
        channels |= {"EmissionWavelength": list(layout.emission_nm)}
        channels |= {"EmissionWavelengthUnit": ["nm"] * len(layout.emission_nm)}
    xml = tifffile.OmeXml(Creator=f"codedlight {__version__}")
    for position in range(positions):
        annotation = {} if position else {"Description": json.dumps({RESULT_KEY: record})}
        xml.addimage(
            layout.stored_dtype,
            (*leading, height, width, *samples),
            (math.prod(leading), 1, 1, height, width, math.prod(samples)),
            axes=axes + "YX" + "S" * len(samples),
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
