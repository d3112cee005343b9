"""The sections of a mosaic's report: a map of its fields, and a part of one field in detail."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from codedlight.core.arrays import Array
from codedlight.core.capture import Capture
from codedlight.core.microscope import Calibration
from codedlight.core.pictures import data_uri
from codedlight.core.progress import Progress
from codedlight.core.remarks import Remarks
from codedlight.core.settings import Settings
from codedlight.fpm.diagnostics.tile_report import LOOKS, MAP_DPI, MAP_INCHES, MOST_LISTED
from codedlight.fpm.physics.sampling import Window, most_detailed_tile
from codedlight.fpm.result import solved_setup
from codedlight.fpm.setup import FpmSetup
from codedlight.fpm.slides.fields import Fields, field_settings
from codedlight.fpm.slides.focus import with_focus
from codedlight.fpm.slides.verdict import DOUBTS
from codedlight.io.preview import field_panels
from codedlight.io.result import Result
from codedlight.report import parts
from codedlight.report.parts import Panel, Section
from codedlight.run.reconstruction import Reconstructor

FIELD_LOOKS = {"fits": LOOKS["passed"], "doubtful": LOOKS["fit"], "unchecked": LOOKS["untested"]}
SEAM_MARKS = {
    "matched": ("o", LOOKS["passed"]),
    "slight": (".", LOOKS["passed"]),
    "repeats": ("s", LOOKS["halves"]),
    "blank": ("_", LOOKS["untested"]),
}
"""The marker and the tile's look that stand for a seam's outcome. A doubted seam is a red cross."""
LONGEST_ARROW = 0.35
"""Of a field's side."""
KEYS = (
    "Outlines are the fields, in the order they were recorded. Green ones fit their frames, grey "
    "ones show too little to test, and red, crossed ones are in doubt.",
    "Between two fields, a green dot is an overlap that matches, and a small one rests on little "
    "detail. At an orange square the specimen repeats, at a grey dash it shows too little, and a "
    "red cross is in doubt.",
)


def mosaic_sections(
    capture: Capture[FpmSetup], result: Result, settings: Settings, progress: Progress
) -> list[Section]:
    """Everything between the verdict and the provenance. The examined part is solved again."""
    mosaic, fields = result.details["mosaic"], Fields(capture.setup, capture.data)
    number, stated = mosaic["typical_field"], fields.first_setup(capture.setup)
    fitted = fields.first_setup(solved_setup(result, capture.setup))
    fitted, scan = with_focus(fitted, mosaic["focus_change_um"]), fields.first_scan(number)
    frame = np.asarray(scan[tuple(side // 2 for side in scan.shape[:-2])], np.float32)
    tile = most_detailed_tile(fitted, Window(0, 0, *frame.shape), frame)
    settings = replace(field_settings(settings), region=(tile.left, tile.top, *tile.shape[::-1]))
    part = Reconstructor(stated, settings, Calibration(fitted, Remarks(), ""))(scan)
    # The map of fields stands for the whole, so this one tile gets no map of its own.
    part = replace(part, provenance=part.provenance | {"details": part.details | {"fit": []}})
    rest = stated.microscope.report_sections(Capture(stated, scan), part, settings, progress)
    return [_fields(capture.setup, result), *rest]


def _shifts_um(setup: FpmSetup, result: Result, centres_px: Array) -> Array:
    """(fields, xy): from the stated positions along the camera's axes to the final ones."""
    stated_um = np.array(setup.axes.positions_um) @ np.transpose(result.details["stage"]["axes"])
    shifts_um = centres_px * result.pixel_um - stated_um
    return np.asarray(shifts_um - shifts_um.mean(axis=0))


def _fields(setup: FpmSetup, result: Result) -> Section:
    mosaic = result.details["mosaic"]
    fields, centres = mosaic["fields"], np.array([own["centre_px"] for own in mosaic["fields"]])
    shifts_um = _shifts_um(setup, result, centres)
    sizes_um = np.hypot(*shifts_um.T)
    arrows = (
        shifts_um
        * LONGEST_ARROW
        * min(mosaic["field_shape"])
        / max(sizes_um.max(), setup.optics.pixel_um)
    )
    bar, pictures = parts.scale_bar(result.layout.shape[-1], result.pixel_um), field_panels(result)
    row = [parts.levels(name.capitalize(), levels, bar) for name, levels in pictures.items()]
    chart = _map(next(iter(pictures.values())), result, centres, arrows)
    doubted = {n for seam in mosaic["seams"] if seam["outcome"] in DOUBTS for n in seam["fields"]}
    order = sorted(
        range(len(fields)), key=lambda n: (not fields[n]["doubts"], n not in doubted, -sizes_um[n])
    )
    table = {
        f"Field {n + 1}": _described(fields[n], shifts_um[n], n in doubted)
        for n in sorted(order[:MOST_LISTED])
    }
    if len(fields) > MOST_LISTED:
        table[f"{len(fields) - MOST_LISTED} more"] = "The map shows them."
    finding = (
        f"The mosaic joins {len(fields)} fields. The rest of this page examines a part of field "
        f"{mosaic['typical_field'] + 1}, solved alone."
    )
    explanation = (
        "Each arrow shows how a field moved from its stated position, enlarged. The longest stands "
        f"for {sizes_um.max():.1f} µm."
    )
    rows = [("wide", [Panel("Fields and overlaps", chart, bar=bar), *row])]
    return Section("Fields", finding, explanation, rows, KEYS, table)


def _described(field: dict[str, Any], shift_um: Array, seam_doubted: bool) -> str:
    x, y = shift_um
    figures = (
        f"Moved by ({x:+z.1f}, {y:+z.1f}) µm, focus {field['defocus_um']:+z.1f} µm, "
        f"light × {field['gain']:.2f}: {field['verdict']}."
    )
    return " ".join([figures, *field["doubts"], *["An overlap is in doubt."] * seam_doubted])


def _map(levels: Array, result: Result, centres: Array, arrows: Array) -> str:
    """The fields over a picture of the mosaic in 8-bit levels, as a data URI."""
    mosaic, shape = result.details["mosaic"], np.array(result.layout.shape[-2:])
    sides = np.array(mosaic["field_shape"][::-1])
    figure = Figure(tuple(np.maximum(shape[::-1] * MAP_INCHES / shape.max(), 0.1)))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(
        levels,
        "gray",
        vmin=0,
        vmax=255,
        extent=(0, shape[1], shape[0], 0),
        aspect="auto",
        alpha=0.45,
    )
    size_pt = float(np.clip(12 * sides.min() * MAP_INCHES / shape.max(), 3, 11))
    for number, (field, centre) in enumerate(zip(mosaic["fields"], centres, strict=True), 1):
        look = FIELD_LOOKS[field["verdict"]]
        outline: dict[str, Any] = {
            "edgecolor": look.colour,
            "hatch": look.stripes[:1],
            "linewidth": size_pt / 10,
        }
        axes.add_patch(Rectangle(centre - sides / 2, *sides, fill=False, **outline))
        axes.annotate(str(number), centre - sides / 4, ha="center", va="center", fontsize=size_pt)
    for seam in mosaic["seams"]:
        marker, look = SEAM_MARKS.get(seam["outcome"], ("X", LOOKS["fit"]))
        ends = centres[seam["fields"]]
        # The two diagonal seams at a corner cross, so each is marked a little off its middle.
        place = (
            ends.mean(axis=0)
            + (ends[0] - ends[1]) * (abs(ends[0] - ends[1]) > sides / 2).all() / 12
        )
        axes.plot(*place, marker, color=look.colour, markersize=0.7 * size_pt)
    axes.quiver(*centres.T, *arrows.T, angles="xy", scale_units="xy", scale=1, width=size_pt / 2000)
    axes.set(xlim=(0, shape[1]), ylim=(shape[0], 0))
    axes.set_axis_off()
    return data_uri(figure, MAP_DPI)
