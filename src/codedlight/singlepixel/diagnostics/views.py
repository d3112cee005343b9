"""An instrument's patterns and a capture's readings, as they are shown before any solver runs."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.capture import Capture
from codedlight.core.cycle import set_numbers
from codedlight.core.microscope import RawView
from codedlight.core.settings import Settings
from codedlight.run.reconstruction import Reconstructor
from codedlight.singlepixel.setup import SinglePixelSetup

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PATTERN_CELLS = 16
"""A pattern's width in characters. Each character is two cells tall."""
SHADES = np.array(list(" .:+#"))
"""From off to on."""
KEPT_FRAMES = 3
"""A viewer takes its contrast from the first, middle and last frames, and then shows one."""


def raw_view(capture: Capture[SinglePixelSetup]) -> RawView:
    """The back-projection of each frame's readings."""
    setup, leading = capture.setup, capture.leading_shape
    sets, settings = (
        set_numbers(capture.axis_names, leading, setup.cycle),
        Settings("back-projection"),
    )
    run = cache(lambda number: Reconstructor(setup.without_axes.of_set(number), settings))
    image = lru_cache(KEPT_FRAMES)(lambda index: run(int(sets[index]))(capture.data[index]).image)

    def plane(colour: int, index: tuple[int, ...], rows: slice, columns: slice) -> Array:
        return np.asarray(image(index)[rows, columns])

    shape, first = (*leading, *setup.image.shape), (0,) * len(leading)
    return RawView("raw", shape, capture.axis_names, setup.image.pixel_um, plane, first)


@dataclass(frozen=True)
class PatternDrawing:
    """A few patterns (some, y, x), and which they are, counted from 1."""

    patterns: Array
    numbers: tuple[int, ...]

    def text(self) -> str:
        patterns, numbers = self.patterns, self.numbers
        low, high = min(patterns.min(), 0), max(patterns.max(), 1e-30)
        panels = []
        for at in sorted({*range(min(3, len(patterns))), len(patterns) - 1}):
            cells, is_corner = _thumbnail((patterns[at] - low) / (high - low))
            title = f"{numbers[at]}, top left" if is_corner else f"pattern {numbers[at]}"
            shades = SHADES[np.round(cells * (len(SHADES) - 1)).astype(int)]
            panels.append(
                [title.ljust(PATTERN_CELLS + 2), *(f"|{''.join(row)}|" for row in shades)]
            )
        return "\n".join(" ".join(line).rstrip() for line in zip(*panels, strict=True))

    def figure(self) -> "Figure":
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 4.4), layout="constrained")
        low, high = min(self.patterns.min(), 0), self.patterns.max()
        for place, pattern in enumerate(self.patterns):
            axes = figure.add_subplot(2, 4, place + 1, xticks=[], yticks=[])
            axes.imshow(pattern, cmap="gray", vmin=low, vmax=high, interpolation="nearest")
            axes.set_title(f"pattern {self.numbers[place]}", fontsize=10)
        return figure


def _thumbnail(pattern: Array) -> tuple[Array, bool]:
    """A pattern as characters' cells. One too fine for so few is shown by its corner."""
    half = PATTERN_CELLS // 2
    fine = np.abs(np.diff(pattern, axis=0)).sum() + np.abs(np.diff(pattern, axis=1)).sum()
    is_corner = bool(fine > half * sum(pattern.shape) / 2) and min(pattern.shape) > half
    shown = pattern[:half, :half] if is_corner else pattern
    rows, columns = (
        ((np.arange(cells) + 0.5) * side / cells).astype(int)
        for cells, side in zip((half, PATTERN_CELLS), shown.shape, strict=True)
    )
    return shown[rows][:, columns], is_corner
