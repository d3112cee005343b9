"""For ``init``: which of a folder's files are frames, and what they tell of the LEDs."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from codedlight.core.errors import InputError
from codedlight.fpm.files import FpmFiles, third_party
from codedlight.fpm.files.leds import read_leds
from codedlight.fpm.files.names import implied
from codedlight.fpm.files.names.positions import extent
from codedlight.fpm.files.names.scans import NamedScan
from codedlight.fpm.files.names.surveying import named_items
from codedlight.fpm.physics.mosaic import cell_means, find_mosaic, sampled_frames
from codedlight.fpm.setup.frames import BANDS
from codedlight.io.description import Description
from codedlight.io.formats.stacks import Selection, open_stack, planes_last
from codedlight.io.survey import (
    ANY_BAND,
    AXES,
    TRUTH,
    VARIABLE,
    Item,
    Key,
    Survey,
    file_item,
    items_in,
)

TEMPLATE = {
    "optics": [
        Key("wavelength_nm", 520, "the LEDs' colour; for colour, [red, green, blue]"),
        Key("numerical_aperture", 0.1, "as printed on the objective"),
        Key("magnification", 4, "from the specimen to the camera"),
        Key("camera_pixel_um", 6.5, "the sensor's pitch, times any binning"),
        Key("defocus_um", 0, "found from the data if left out"),
    ],
    "leds": [
        Key("layout", "grid", '"grid", "rings" (with counts, radii_mm) or "file"'),
        Key("file", "leds.csv", "a table of x_mm, y_mm (and z_mm), or of na_x, na_y"),
        Key("shape", [11, 11], "of a grid: rows, columns"),
        Key("pitch_mm", 4, "between neighbouring LEDs of a grid"),
        Key("distance_mm", 80, "from the array to the specimen"),
        Key("order", "rows", '"rows", "snake" or "spiral"'),
        Key("rotation_deg", 0, "of the array, from +x towards +y"),
        Key("offset_mm", [0, 0], "of the array's centre from the optical axis"),
    ],
    "patterns": [
        Key("file", "patterns.csv", "if frames light several LEDs: a row a frame"),
        Key("family", "half-discs", "in place of file, for differential phase contrast"),
        Key("angles_deg", [90, 270, 0, 180], "of each frame's half, from +x towards +y"),
        Key("inner_na", 0.05, "if the halves are of a ring"),
        Key("outer_na", 0.1, "of the light, if it is not the objective's"),
    ],
    "frames": [
        Key("file", "frames", "a folder, a TIFF stack, OME-Zarr, .npy, .mat or .h5"),
        VARIABLE,
        Key("values", "intensity", '"amplitude" where square roots were saved'),
        Key("dark", "dark.tif", "frames with the LEDs off, or their level"),
        Key("flat", "flat.tif", "frames with no specimen"),
        Key("exposures_ms", [10, 10, 50], "one a frame, if they differ"),
        Key("bayer", "RGGB", "the filters of a colour camera whose raw mosaic was saved"),
        Key("bayer_colour", "green", "whose pixels to use, if not the wavelength's own"),
    ],
    "axes": [*AXES, Key("positions_um", [[0, 0], [750, 0]], "the stage's x and y for each of p")],
    "truth": TRUTH,
}


def survey_file(path: Path) -> Survey | None:
    """The keys that a file from PtyLab, Caltech or the Zheng laboratory gives."""
    keys = third_party.setup_keys(path)
    if keys is None:
        return None
    item = file_item(path, keys["frames"]["variable"])
    found = Survey(keys, TEMPLATE, items=[item])
    if item.variable == "imlow_HDR":
        _guess_leds(path.parent, found, item.shape[-1], list(items_in(path.parent, [])))
    elif "numerical_aperture" not in keys["optics"]:
        with suppress(InputError):
            FpmFiles().complete_optics(Description(path, keys))
            found.guesses["optics", "numerical_aperture"] = "found from the frames"
    return _with_needs(path.parent, found)


def survey(folder: Path, items: list[Item]) -> Survey | None:
    """The largest stack as the frames, with what lies beside it."""
    named = {item.name: (item, scan) for item, scan in named_items(folder)}
    stacks = [item for item in items if len(item.shape) >= 3 and item.role is None]
    stacks = [item for item, _ in named.values()] + [one for one in stacks if one.name not in named]
    # Each of a named scan's own files may be a stack too.
    parts = {path.name for _, scan in named.values() for path in scan.first_files}
    stacks = [item for item in stacks if item.name not in parts]
    if not stacks:
        return None
    frames = max(stacks, key=lambda item: math.prod(item.shape))
    found = Survey({"kind": "fpm", "leds": {}, "frames": frames.keys}, TEMPLATE)
    if colours := _one_for_each_colour([item for item in stacks if item.shape == frames.shape]):
        found.keys["frames"]["file"] = colours
    elif len(stacks) > 1:
        found.guesses["frames", "file"] = "the largest of several stacks"
    scan = named[frames.name][1] if frames.name in named else None
    count = len(scan.files) if scan else _frame_count(frames)
    _guess_mosaic(folder, found, frames, count, scan)
    for role in ("dark", "flat"):
        images = [one for one in items if one.role == role and not (one.is_table or one.variable)]
        if images:
            found.keys["frames"][role] = _one_for_each_colour(images) or images[-1].name
    for item in items:
        if item.role == "truth" and not item.is_table and item.shape[-3:-2] == (2,):
            found.keys["truth"] = item.keys
    for item in items:
        if item.is_table and item.role == "patterns" and item.shape[0] == count:
            found.keys["patterns"], count = item.keys, item.shape[1]
            break
    if scan is None or "patterns" in found.keys:
        _guess_leds(folder, found, count, items)
    else:
        _lighting_from_names(folder, found, scan, items)
    return _with_needs(folder, found)


def _one_for_each_colour(items: list[Item]) -> list[str] | None:
    """The names that say red, green and blue, in that order, if all three are there."""
    names = [next((one.name for one in items if band in one.name.lower()), "") for band in BANDS]
    return names if all(names) and len(set(names)) == len(BANDS) else None


def _frame_count(frames: Item) -> int:
    """The length of the axis that runs over frames, which an array may have first or last."""
    shape = [length for length in frames.shape if length > 1]
    if len(shape) > 3 and 3 in shape:
        shape.remove(3)
    elif len(shape) > 3 and shape[-1] == 4:
        shape.pop()
    if frames.name.lower().endswith(".mat"):
        return shape[2] if len(shape) > 2 else 1
    if len(shape) > 3:
        return max(shape[:-2], key=lambda length: (math.isqrt(length) ** 2 == length, length))
    if len(shape) != 3 or frames.is_pictures or shape[1] == shape[2]:
        return shape[-3] if len(shape) > 2 else 1
    first, last = (math.isqrt(length) ** 2 == length for length in shape[::2])
    return shape[2] if shape[0] == shape[1] or (last and not first) else shape[0]


def _guess_leds(folder: Path, found: Survey, count: int, items: list[Item]) -> None:
    """Fill in ``[leds]`` from a table, or else suppose a square grid of ``count`` LEDs."""
    leds = found.keys["leds"]
    table = next((item for item in items if _is_led_table(folder, item)), None)
    side = math.isqrt(count)
    if table is not None:
        found.keys["leds"] = {"layout": "file"} | table.keys
    elif side**2 == count:
        leds |= {"layout": "grid", "shape": [side, side]}
        found.guesses["leds", "shape"] = f"there are {count} LEDs"
        if "order" not in leds:
            leds["order"] = "rows"
            found.guesses["leds", "order"] = "the files do not tell"
    else:
        leds["layout"] = "grid"
        found.guesses["leds", "layout"] = f"{count} LEDs make no square, so they may be rings"


def _lighting_from_names(folder: Path, found: Survey, scan: NamedScan, items: list[Item]) -> None:
    """Fill in ``[leds]`` or ``[patterns]``. Which file is which frame is settled on loading."""
    table = next((item for item in items if _is_led_table(folder, item)), None)
    if table is not None:
        found.keys["leds"] = {"layout": "file"} | table.keys
    if scan.kind == "direction":
        if table is None or table.shape[0] != len(scan.files):
            found.keys["patterns"] = implied.half_discs(scan)
            names = ", ".join(path.name for path in scan.first_files)
            found.guesses["patterns", "angles_deg"] = f"from the names {names}"
    elif table is None and implied.is_grid(scan):
        found.keys["leds"] = {"layout": "grid", "shape": implied.grid_shape(scan)}
        found.guesses["leds", "shape"] = f"the names give each frame's LED, with {extent(scan)}"
    elif table is None:
        found.keys["leds"] = {"layout": "file"}
        unit = "directions" if implied.are_directions(scan) else "positions in millimetres"
        found.guesses["leds", "layout"] = f"with no file, the names give the LEDs' {unit}"
        found.needed += [("leds", "distance_mm")] * (not implied.are_directions(scan))


def _guess_mosaic(
    folder: Path, found: Survey, frames: Item, count: int, scan: NamedScan | None
) -> None:
    """Fill in ``bayer`` if the frames show a mosaic."""
    path, expected = folder / frames.name, replace(ANY_BAND, variable=frames.variable)
    if scan is not None:
        path, one_each = scan.folder, Selection(scan.first_files, [("Q", count)])
        expected = replace(expected, selections={path: one_each})
    try:
        stack = planes_last(open_stack(path, expected), path, [count])
        first = (0,) * (stack.ndim - 3)
        means = cell_means(stack, [(*first, at) for at in sampled_frames(stack.shape[-3])])
    except InputError:
        return  # Loading names what is wrong with these files.
    if (mosaic := find_mosaic(means)) is not None:
        found.keys["frames"]["bayer"] = mosaic.layout("red")
        other = f'That holds in red light. In blue, write "{mosaic.layout("blue")}"'
        other = "It serves for green light" if mosaic.in_green_light else other
        found.guesses["frames", "bayer"] = f"the gains in every 2 × 2 pixels are {mosaic}. {other}"


def _is_led_table(folder: Path, item: Item) -> bool:
    if not item.is_table or item.shape[1] < 2:
        return False
    try:
        read_leds(folder / item.name, item.variable)
    except InputError:
        return False
    return item.role == "leds" or any(item.headers)


def _with_needs(folder: Path, found: Survey) -> Survey:
    """``found`` with the keys that its kind of LED array needs."""
    leds = ["shape", "pitch_mm", "distance_mm"] * (found.keys["leds"].get("layout") == "grid")
    if "file" in found.keys["leds"]:
        table = found.keys["leds"]
        positions = read_leds(folder / table["file"], table.get("variable")).get("positions_mm")
        leds = ["distance_mm"] if positions is not None and positions.shape[1] == 2 else []
    optics = [key.name for key in TEMPLATE["optics"][:4]]
    found.needed[:0] = [("optics", key) for key in optics] + [("leds", key) for key in leds]
    return found
