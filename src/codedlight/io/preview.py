"""A small PNG of a result, to see at a glance whether it worked."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo

from codedlight.core.arrays import Array, Sliceable
from codedlight.core.errors import InputError
from codedlight.core.pictures import span, to_bytes
from codedlight.io.outputs.ownership import Kind
from codedlight.io.result import Result, open_result

LARGEST_PX, SMALLEST_PX = 1200, 384
"""A larger image is averaged down, and a smaller one is enlarged, to suit a screen."""
MOST_FRAMES = 64
"""Of a single-pixel series, this many frames are shown side by side."""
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
    """One plane, averaged down to the preview's size a band at a time."""
    height, width = image.shape[-2:]
    step = min(-(-max(height, width) // LARGEST_PX), height, width)
    parts = []
    for top in range(0, height - step + 1, 64 * step):
        band = np.asarray(image[(*index, slice(top, top + 64 * step))])
        band = band[: len(band) // step * step, : width // step * step]
        parts.append(band.reshape(-1, step, width // step, step).sum(axis=1).sum(axis=2) / step**2)
    return np.concatenate(parts)


def panels(result: Result) -> dict[str, Array]:
    """Amplitude and phase of an FPM result's first image, or a single-pixel result's frames."""
    *leading, _, _ = result.layout.shape
    if not result.layout.is_complex:
        total = int(np.prod(leading))
        shown = np.unique(np.linspace(0, total - 1, MOST_FRAMES).astype(int))
        frames = [
            _thinned(result.image, tuple(map(int, np.unravel_index(n, leading))) if leading else ())
            for n in shown
        ]
        across = int(np.ceil(np.sqrt(len(frames))))
        frames += [np.zeros_like(frames[0])] * (-len(frames) % across)
        grid = np.block([frames[at : at + across] for at in range(0, len(frames), across)])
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
    stored = result.stored_phase
    phase = np.angle(middle) if stored is None else _thinned(stored, indices[len(indices) // 2])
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
            expected = sheet([panels(wrapped)])
            if found.size == expected.size and found.tobytes() == expected.tobytes():
                save_stamped(expected, path, Kind.PREVIEW)
