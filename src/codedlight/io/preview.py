"""A small PNG of a result, to see at a glance whether it worked."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.errors import InputError
from codedlight.core.pictures import span, to_bytes
from codedlight.core.series import pieces, spread_indices
from codedlight.io import colouring
from codedlight.io.outputs.ownership import Kind
from codedlight.io.result import Result, open_result

LARGEST_PX, SMALLEST_PX = 1200, 384
"""A larger image is averaged down, and a smaller one is enlarged, to suit a screen."""
BLOCK_SHAPE = (1024, 2048)
"""About so much of an image is read at once."""
MOST_FRAMES = 64
"""Of a single-pixel series, this many frames are shown side by side."""
MOST_PHASES = 4
"""Of an FPM series."""
MOST_COLOURED = 9
"""Fewer of a series with a spectrum or arrival times, as each is many images, or in RGB."""
RULE = 128
"""The grey of the lines between frames."""
CAPTION_PX, GAP_PX = 22, 6
"""Above each panel, and between panels."""


def sheet(rows: list[dict[str, Array]], side_px: int | None = None) -> Image.Image:
    """Rows of captioned 8-bit panels, grey (y, x) or colour (y, x, 3)."""
    pictures = [
        [(caption, _sized(panel, side_px)) for caption, panel in row.items()] for row in rows
    ]
    width = max(sum(picture.width + GAP_PX for _, picture in row) for row in pictures) + GAP_PX
    heights = [max(picture.height for _, picture in row) + CAPTION_PX + GAP_PX for row in pictures]
    page = Image.new("RGB", (width, sum(heights)), "white")
    pen = ImageDraw.Draw(page)
    for row, top in zip(pictures, np.cumsum([0, *heights]).tolist(), strict=False):
        left = GAP_PX
        for caption, picture in row:
            caption = caption.replace("µ", "u")  # Pillow's own font lacks it.
            pen.text((left, top + 3), caption, fill="black", font_size=14)
            page.paste(picture, (left, top + CAPTION_PX))
            left += picture.width + GAP_PX
    return page


def _sized(panel: Array, side_px: int | None) -> Image.Image:
    picture = Image.fromarray(panel)
    longest = max(picture.size)
    scale = side_px / longest if side_px else max(1, SMALLEST_PX // longest)
    size = (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
    return picture.resize(size, Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BOX)


def _thinned(image: Sliceable, index: tuple[int, ...]) -> Array:
    """One plane, or one's colours, averaged down to the preview's size a block at a time."""
    height, width = image.shape[-2:]
    step = min(-(-max(height, width) // LARGEST_PX), height, width)

    def averaged(rows: slice, columns: slice) -> Array:
        block = np.asarray(image[(*index, ..., rows, columns)])
        squares = block.reshape(*block.shape[:-2], -1, step, block.shape[-1] // step, step)
        return np.asarray(squares.sum(axis=-3).sum(axis=-1) / step**2)

    down, across = (
        [slice(p.start * step, p.stop * step) for p in pieces(0, side // step, -(-most // step))]
        for side, most in zip((height, width), BLOCK_SHAPE, strict=True)
    )
    return np.block([[averaged(rows, columns) for columns in across] for rows in down])


def _across(count: int) -> int:
    return math.ceil(math.sqrt(count))


def _ruled(panel: Array, count: int) -> Array:
    """An 8-bit panel of so many ``_tiled`` pictures, with grey lines between them."""
    across, panel = _across(count), panel.copy()
    for lines, parts in ((panel, -(-count // across)), (panel.swapaxes(0, 1), across)):
        lines[np.arange(1, parts) * len(lines) // parts] = RULE
    return panel


def _tiled(pictures: list[Array]) -> Array:
    across = _across(len(pictures))
    pictures = pictures + [np.zeros_like(pictures[0])] * (-len(pictures) % across)
    return np.vstack(
        [np.hstack(pictures[at : at + across]) for at in range(0, len(pictures), across)]
    )


def _of_channels(result: Result) -> dict[str, Array]:
    """Frames in false colour and by lifetime, beside the channels or bins of a lone frame."""
    layout, maps = result.layout, colouring.lifetimes_of(result)
    joint = [axis for axis in layout.axes if axis == "h" or (axis == "c" and layout.emission_nm)]
    series = {axis: layout.length(axis) for axis in layout.axes if axis not in joint}
    shown, found = spread_indices(list(series.values()), MOST_COLOURED), {}
    step = -(-max(layout.shape[-2:]) * math.isqrt(len(shown)) // LARGEST_PX)
    spectra, lit, lifetimes = [], [], []
    for index in shown:
        at = dict(zip(series, index, strict=True))
        frame = result.image[tuple(at.get(axis, slice(None)) for axis in layout.axes)]
        frame = frame[..., ::step, ::step]
        spectrum = frame.sum(joint.index("h")) if "h" in joint else frame
        spectra.append(spectrum := spectrum.reshape(-1, *frame.shape[-2:]))
        if maps is not None:  # Of a spectrum, the brightest channel's.
            brightest = int(spectrum.sum((1, 2)).argmax())
            own = tuple(at.get(axis, brightest) for axis in maps.layout.axes)
            lit.append(spectrum[brightest])
            lifetimes.append(maps.image[own][::step, ::step])
    if len(shown) == 1:
        planes = spectrum if "c" in joint else frame
        planes = list(planes[:: -(-len(planes) // MOST_FRAMES)])
        what, every = "channels" if "c" in joint else "bins", max(math.isqrt(len(planes)) // 2, 1)
        found[f"{len(planes)} {what}"] = _ruled(
            to_bytes(_tiled(planes)[::every, ::every]), len(planes)
        )
    whole = np.stack([_tiled(list(channel)) for channel in zip(*spectra, strict=True)])
    which = f", {len(shown)} of {math.prod(series.values())} frames" * (len(shown) > 1)
    if "c" in joint:
        frames = {f"false colour{which}": colouring.by_wavelength(whole, layout.emission_nm)}
    else:
        frames = {f"all the bins{which}": to_bytes(whole[0])}
    if lifetimes:
        limits = colouring.lifetime_span(np.array(lifetimes))
        caption = "lifetime, {:.3g} (blue) to {:.3g} ns (red)".format(*limits)
        frames[caption] = colouring.by_lifetime(_tiled(lit), _tiled(lifetimes), limits)
    return found | {caption: _ruled(panel, len(shown)) for caption, panel in frames.items()}


def _levels(result: Result, index: tuple[int, ...]) -> Array:
    """One of an RGB result's images, as (y, x, 3)."""
    return np.moveaxis(np.rint(_thinned(result.image, index)).astype(np.uint8), 0, -1)


def _in_colour(result: Result) -> dict[str, Array]:
    """An RGB result's images as they are, with no change of contrast."""
    series = result.layout.series_shape
    shown, total = spread_indices(series, MOST_COLOURED), math.prod(series)
    pictures = [_levels(result, index) for index in shown]
    every = -(-_across(len(shown)) * max(pictures[0].shape) // LARGEST_PX)
    grid = _tiled([picture[::every, ::every] for picture in pictures])
    return {"colour" + f", {len(shown)} of {total} images" * (total > 1): _ruled(grid, len(shown))}


def _of_sections(result: Result) -> dict[str, Array]:
    """Those of the first image, in the middle colour and all on one scale."""
    layout, colour = result.layout, [len(result.layout.colours) // 2] * bool(result.layout.colours)
    shown = list(np.ndindex(len(layout.depths_um)))
    indices = [(*[0] * layout.axes.index("z"), *z, *colour) for z in shown]
    every = -(-_across(len(shown)) * min(max(layout.shape[-2:]), LARGEST_PX) // LARGEST_PX)
    named = [f"{depth:g}" for depth in layout.depths_um]
    depths = ", ".join(named if len(named) < 6 else [*named[:2], "...", named[-1]])
    parts = {
        f"amplitude at {depths} µm": [abs(_thinned(result.image, index)) for index in indices],
        "phase": [_phase(result, index) for index in indices],
    }
    levels = {name: to_bytes(np.stack(own)[:, ::every, ::every]) for name, own in parts.items()}
    return {name: _ruled(_tiled(list(own)), len(shown)) for name, own in levels.items()}


def panels(result: Result) -> dict[str, Array]:
    """A result's pictures, and its first map of heights if it has those."""
    return _of_image(result) | _of_heights(result)


def field_panels(result: Result) -> dict[str, Array]:
    """Those of an FPM result with no grids of images, so that a scale bar or an outline fits."""
    layout, depths = result.layout, result.layout.depths_um
    if not (depths or layout.is_rgb):
        return _plain_panels(result) | _of_heights(result)
    found, first = {}, (0,) * (len(layout.series_shape) - bool(depths))
    for z in spread_indices([len(depths)], MOST_COLOURED) if depths else [()]:
        where = f" at {depths[z[0]]:g} µm" if z else ""
        if layout.is_rgb:
            found[f"colour{where}"] = _levels(result, (*first, *z))
        else:
            plane = (*first, *z, *[len(layout.colours) // 2] * bool(layout.colours))
            found[f"amplitude{where}"] = to_bytes(abs(_thinned(result.image, plane)))
    return found | _of_heights(result)


def _of_heights(result: Result) -> dict[str, Array]:
    if result.height is None:
        return {}
    heights = _thinned(result.height.image, (0,) * len(result.height.layout.axes))
    known = np.isfinite(heights)  # A mosaic may have gaps.
    caption = "height, {:z.0f} (blue) to {:z.0f} µm (red)".format(*span(heights[known]))
    colours = np.full((*heights.shape, 3), RULE, np.uint8)
    colours[known] = colouring.rainbow(to_bytes(heights[known]) / 255)
    return {caption: colours}


def _of_image(result: Result) -> dict[str, Array]:
    """A single-pixel result's frames, or an FPM result's first image and its phase through time."""
    if result.layout.is_rgb:
        return _in_colour(result)
    if result.layout.depths_um and result.layout.is_complex:
        return _of_sections(result)
    layout, found = result.layout, _plain_panels(result)
    total = math.prod(layout.series_shape)
    if layout.emission_nm or "h" in result.axes or (layout.is_complex and total == 1):
        return found
    if not layout.is_complex:
        count = min(math.prod(layout.shape[:-2]), MOST_FRAMES)
        return {caption: _ruled(panel, count) for caption, panel in found.items()}
    shown, colour = spread_indices(layout.series_shape, MOST_PHASES), len(layout.colours) // 2
    phases = [_phase(result, (*index, colour) if layout.colours else index) for index in shown]
    grid = _tiled(phases)[:: _across(len(shown)), :: _across(len(shown))]
    first = {f"first image's {caption}": panel for caption, panel in found.items()}
    return first | {f"phase, {len(shown)} of {total} images": _ruled(to_bytes(grid), len(shown))}


def _phase(result: Result, index: tuple[int, ...]) -> Array:
    stored = result.stored_phase
    return np.angle(_thinned(result.image, index)) if stored is None else _thinned(stored, index)


def _plain_panels(result: Result) -> dict[str, Array]:
    *leading, _, _ = result.layout.shape
    if result.layout.emission_nm or "h" in result.axes:
        return _of_channels(result)
    if not result.layout.is_complex:
        total, shown = int(np.prod(leading)), spread_indices(leading, MOST_FRAMES)
        grid = np.nan_to_num(_tiled([_thinned(result.image, index) for index in shown]))
        return {"image" if total == 1 else f"{len(shown)} of {total} frames": to_bytes(grid)}
    colours = len(result.layout.colours)
    first = (0,) * len(result.layout.series_shape)
    indices = [(*first, c) for c in range(colours)] or [first]
    planes = [_thinned(result.image, index) for index in indices]
    middle = planes[len(planes) // 2]
    amplitude = to_bytes(abs(middle))
    if colours == 3:
        order = np.argsort(result.layout.wavelengths_nm)[::-1]
        amplitude = np.stack([to_bytes(abs(planes[c]), from_zero=True) for c in order], axis=-1)
    phase = _phase(result, indices[len(indices) // 2])
    low, high = span(phase)
    return {"amplitude": amplitude, f"phase, {low:.2f} to {high:.2f} rad": to_bytes(phase)}


def save_stamped(picture: Image.Image, path: Path, kind: Kind) -> None:
    """Write a PNG that says which of codedlight's outputs it is."""
    text = PngInfo()
    text.add_text("Software", kind.stamp)
    picture.save(path, "PNG", pnginfo=text, compress_level=1)


def save_preview(result: Result, path: Path) -> None:
    """Write the result's panels side by side."""
    save_stamped(sheet([panels(result)]), path, Kind.PREVIEW)


def stamp_preview(result_path: Path, path: Path) -> None:
    """Mark a preview from release 0.1.0 as one, if it is exactly the picture of that result."""
    with suppress(OSError, InputError), Image.open(path) as found:
        if not found.info:
            wrapped = replace(open_result(result_path), stored_phase=None)  # As it was drawn.
            expected = sheet([_plain_panels(wrapped)])
            if found.size == expected.size and found.tobytes() == expected.tobytes():
                save_stamped(expected, path, Kind.PREVIEW)
