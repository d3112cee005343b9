"""The keys of a setup that its frames' names imply."""

from typing import Any

import numpy as np

from codedlight.fpm.files.names.positions import lattice_step
from codedlight.fpm.files.names.scans import NamedScan


def lacks_lighting(keys: dict[str, Any]) -> bool:
    """Whether a setup leaves out something that names could tell."""
    return _lacks_angles(keys) or _lacks_layout(keys)


def completed(keys: dict[str, Any], scan: NamedScan) -> dict[str, Any]:
    """A setup's keys, with what it leaves out taken from the names."""
    if scan.kind == "direction":
        if not _lacks_angles(keys):
            return keys
        return keys | {"patterns": half_discs(scan) | keys.get("patterns", {})}
    if not _lacks_layout(keys):
        return keys
    leds = keys.get("leds", {})
    layout = leds.get("layout", "grid" if "pitch_mm" in leds or is_grid(scan) else "file")
    if layout == "grid":
        return keys | {"leds": leds | {"layout": layout, "shape": grid_shape(scan)}}
    table = "na" if are_directions(scan) else "positions_mm"
    return keys | {"leds": leds | {"layout": layout, table: scan.labels}}


def half_discs(scan: NamedScan) -> dict[str, Any]:
    """``[patterns]`` for frames that are named by direction, in the files' order."""
    angles = [int(angle) if angle % 1 == 0 else angle for angle in scan.labels[:, 0].tolist()]
    return {"family": "half-discs", "angles_deg": angles}


def is_grid(scan: NamedScan) -> bool:
    """Whether the positions count LEDs, rather than measure where they are."""
    return scan.unit is None and not are_directions(scan) and bool(lattice_step(scan.labels))


def are_directions(scan: NamedScan) -> bool:
    """Whether the positions are sines of angles. No array is a millimetre across."""
    return scan.unit == "na" or (scan.unit is None and abs(scan.labels).max() < 1)


def grid_shape(scan: NamedScan) -> list[int]:
    """The smallest [rows, columns] that hold the positions. Signed ones count from the middle."""
    steps = scan.labels / (lattice_step(scan.labels) or 1)
    spans = np.ptp(steps, axis=0)
    # A whole square whose one axis is centred counts the other from 0, as in x03_y-2.
    is_square = spans[0] == spans[1] and np.prod(spans + 1) == len(steps)
    if steps.min() < 0 and not (is_square and (steps.min(axis=0) == -spans / 2).any()):
        spans = 2 * abs(steps).max(axis=0)
    return [round(span) + 1 for span in spans[::-1].tolist()]


def _lacks_angles(keys: dict[str, Any]) -> bool:
    patterns = keys.get("patterns")
    if patterns is None:
        return "leds" not in keys
    return isinstance(patterns, dict) and not patterns.keys() & {"angles_deg", "file", "array"}


def _lacks_layout(keys: dict[str, Any]) -> bool:
    leds = keys.get("leds", {})
    if not isinstance(leds, dict) or "patterns" in keys or leds.get("layout") == "rings":
        return False
    return not leds.keys() & {"shape", "file", "positions_mm", "na", "counts"}
