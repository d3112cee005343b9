"""The stage's positions, where a TIFF of several fields states them."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from codedlight.core.schema import FARTHEST_UM
from codedlight.io import limits
from codedlight.io.formats import folders, kinds
from codedlight.io.units import MILLIMETRES, spelling

Positions = list[tuple[float, float]]


def stated_positions_um(path: Path) -> Positions:
    """(x, y) for each field, or none unless all are given and no two are the same."""
    import tifffile

    while kinds.is_folder(path):
        path = folders.members(path)[0]
    if path.suffix.lower() not in kinds.TIFF_SUFFIXES:
        return []
    # The images serve as well where their metadata are of another form.
    unusual = suppress(ElementTree.ParseError, LookupError, TypeError, ValueError)
    with limits.reading(path), unusual, tifffile.TiffFile(path) as tiff:
        summary = (tiff.micromanager_metadata or {}).get("Summary") or {}
        found = _micro_manager(summary) or _ome(tiff.ome_metadata or "")
        possible = all(abs(value) < FARTHEST_UM for pair in found for value in pair)
        return found if possible and len(set(found)) == len(found) else []
    return []


def _micro_manager(summary: dict[str, Any]) -> Positions:
    """Version 2's list of positions, each of which names its XY stage."""
    return [
        (float(x), float(y))
        for place in summary.get("StagePositions") or ()
        for device in place["DevicePositions"]
        if device["Device"] == place["DefaultXYStage"]
        for x, y in [device["Position_um"]]
    ]


def _ome(xml: str) -> Positions:
    """From the first plane of each image. Writers that name no unit mean micrometres."""
    images = ElementTree.fromstring(xml).findall("{*}Image")
    planes = [image.findall("{*}Pixels/{*}Plane")[0].attrib for image in images]

    def along(plane: dict[str, str], key: str) -> float:
        unit = spelling(plane.get(f"{key}Unit", "um"))
        return round(1000 * float(plane[key]) * MILLIMETRES[unit], 4)

    return [(along(plane, "PositionX"), along(plane, "PositionY")) for plane in planes]
