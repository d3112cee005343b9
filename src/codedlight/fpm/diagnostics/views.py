"""An instrument's LEDs and a capture's frames, as they are shown before any reconstruction."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from codedlight.core.arrays import Array
from codedlight.core.capture import Capture
from codedlight.core.microscope import RawView
from codedlight.fpm.physics.leds import axial_frame
from codedlight.fpm.setup import FpmSetup

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS = 33
"""The LEDs are drawn in at most so many lines of a terminal."""


def raw_view(capture: Capture[FpmSetup]) -> RawView:
    """The frames, with their own axis first, so that the others line up with a result's."""
    setup, data, leading = capture.setup, capture.data, capture.leading_shape
    wavelengths_nm = setup.optics.wavelength_nm if setup.colour_scans > 1 else ()

    def plane(colour: int, index: tuple[int, ...], rows: slice, columns: slice) -> Array:
        scan = (*index[1:], colour) if wavelengths_nm else index[1:]
        return np.asarray(data[(*scan, index[0], rows, columns)])

    shape, axes = (data.shape[-3], *leading, *data.shape[-2:]), ("frame", *capture.axis_names)
    axial = (setup.stored_frames(shape[0])[axial_frame(setup.of_set(0))], *(0,) * len(leading))
    return RawView("frames", shape, axes, setup.optics.pixel_um, plane, axial, wavelengths_nm)


@dataclass(frozen=True)
class LedDrawing:
    """The LEDs' directions (leds, xy), and the mean of each one's frame if that is known."""

    led_na: Array
    aperture: float
    levels: Array | None

    def text(self) -> str:
        led_na, aperture = self.led_na, self.aperture
        radius = np.hypot(*led_na.T)
        # A flat array is evenly spaced in the tangent of the angle, not in its sine.
        spots = led_na / np.sqrt(1 - np.minimum(radius, 0.9) ** 2)[:, None]
        spots = spots - spots.min(axis=0)
        for rows in range(int(np.sqrt(len(spots))), MOST_ROWS + 1) or [MOST_ROWS]:
            exact = spots * (rows - 1) / max(spots.max(), 1e-9)
            cells = np.round(exact).astype(int)
            if len(np.unique(cells, axis=0)) == len(cells) and (
                rows > 20 or abs(exact - cells).max() < 0.25
            ):
                break
        canvas = np.full(cells.max(axis=0)[::-1] + 1, " ")
        canvas[cells[:, 1], cells[:, 0]] = np.where(radius < aperture, "O", ".")
        for number, (x, y) in list(enumerate(cells[:3], 1))[::-1]:
            canvas[y, x] = str(number)
        key = "O bright-field, . dark-field, 1 2 3 the first"
        title = f"LEDs, with x to the right and y down: {key}"
        return "\n".join([title, *("  " + " ".join(row).rstrip() for row in canvas)])

    def figure(self) -> "Figure":
        from matplotlib.figure import Figure
        from matplotlib.patches import Circle

        figure = Figure(figsize=(7, 6), layout="constrained")
        axes, (x, y) = figure.subplots(), self.led_na.T
        axes.plot(x, y, color="0.8", linewidth=0.7, zorder=0, label="firing order")
        if self.levels is None:
            axes.scatter(x, y, s=40)
        else:
            levels = np.maximum(self.levels / max(self.levels.max(), 1e-30), 1e-4)
            dots = axes.scatter(x, y, c=levels, s=40, norm="log")
            figure.colorbar(dots, label="frame's mean, relative to the brightest")
        axes.add_patch(Circle((0, 0), self.aperture, fill=False, color="C3", label="bright field"))
        for number, spot in enumerate(self.led_na[:3], 1):
            axes.annotate(str(number), spot, xytext=(4, 4), textcoords="offset points")
        axes.set(xlabel="na_x", ylabel="na_y", aspect="equal")
        axes.invert_yaxis()
        figure.legend(loc="outside upper center", ncols=2, frameon=False)
        return figure
