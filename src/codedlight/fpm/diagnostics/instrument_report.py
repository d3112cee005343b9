"""The sections of an FPM report that concern the microscope: pupil, LEDs and patterns."""

import numpy as np
from matplotlib.patches import Circle
from PIL import Image, ImageDraw

from codedlight.core.arrays import Array
from codedlight.fpm.physics.leds import (
    illumination_na,
    led_brightness,
    neighbour_distances,
    pattern_weights,
)
from codedlight.fpm.physics.pupil import pupil_phase
from codedlight.fpm.setup import FpmSetup
from codedlight.report import parts
from codedlight.report.parts import Section, new_axes, plot

LEAST_LIMIT_RAD = 0.5
"""A flatter pupil is not stretched to full colour, where it would look like a bad one."""
PATTERN_PX, MOST_PATTERNS = 200, 24
"""The size and the number of the patterns' thumbnails, which keep the page small."""
UNLIT_LEVEL = 45
"""The grey of an LED that is off, so that the array's outline shows."""


def pupil(setup: FpmSetup, terms: Array) -> Section:
    """The fitted defocus and aberrations."""
    row = []
    for caption, own in (("Phase", terms), ("Without defocus", np.r_[0, terms[1:]])):
        phase = pupil_phase(setup.optics, own)
        limit = max(float(np.nanmax(abs(phase))), LEAST_LIMIT_RAD)
        row.append(parts.difference(caption, phase, None, limit, "rad"))
    return Section(
        "Pupil",
        f"Defocus is {terms[0]:+z.1f} µm, and other aberrations are "
        f"{np.linalg.norm(terms[1:]):.2f} rad (RMS).",
        "Both were fitted with the image, and are removed from it.",
        [("pictures", row)],
    )


def leds(stated: FpmSetup, calibrated: FpmSetup) -> Section:
    """Where calibration moved the LEDs, and how bright it found them."""
    old, new = illumination_na(stated.leds), illumination_na(calibrated.leds)
    brightness = led_brightness(calibrated.leds)
    places, levels = new_axes("na_x", "na_y"), new_axes("na_x", "na_y")
    size = float(np.clip(3000 / len(new), 4, 40))
    places.plot(*np.stack([old, new]).transpose(2, 0, 1), color="0.75", linewidth=0.6, zorder=0)
    (x, y), (stated_x, stated_y) = new.T, old.T
    places.scatter(
        stated_x,
        stated_y,
        size,
        facecolors="none",
        edgecolors="0.5",
        linewidths=0.7,
        label="stated",
    )
    places.scatter(x, y, size / 3, "C0", linewidths=0, label="used")
    low, high = min(brightness.min(), 0.9), max(brightness.max(), 1.1)
    dots = levels.scatter(x, y, size, brightness, vmin=low, vmax=high)
    levels.figure.colorbar(dots, ax=levels)
    for axes in (places, levels):
        axes.add_patch(Circle((0, 0), calibrated.optics.numerical_aperture, fill=False, color="C1"))
        axes.set_aspect("equal")
        axes.invert_yaxis()
    moves = np.hypot(*(new - old).T)
    moved = f"moved by {np.median(moves):.4f} NA typically, and by up to {moves.max():.4f}"
    span = f"runs from {brightness.min():.2f} to {brightness.max():.2f}"
    return Section(
        "LED corrections",
        f"The LEDs were {moved if moves.max() > 1e-9 else 'left where the setup puts them'}. "
        f"Their brightness {span if np.ptp(brightness) else 'was taken as equal'}.",
        "Calibration keeps a change only if it predicts hidden parts of the frames better. The "
        "circle is the objective's aperture: LEDs inside it give bright-field frames, and those "
        "near it show a cell's thickness.",
        [("plots", [plot("Directions", places), plot("Relative brightness", levels)])],
    )


def patterns(setup: FpmSetup) -> Section:
    """The LEDs that light each multiplexed frame."""
    count = setup.frame_count
    if setup.patterns is None:
        return Section("Patterns", f"Each of the {count} frames is lit by one LED.")
    na, weights = illumination_na(setup.leds), pattern_weights(setup.whole_cycle)
    spots = PATTERN_PX * (0.5 + 0.44 * na / (abs(na).max() or 1))
    radius = min(0.42 * float(np.median(neighbour_distances(spots))), PATTERN_PX / 20)
    row = []
    for number, lit in enumerate(weights[:MOST_PATTERNS], 1):
        pen = ImageDraw.Draw(canvas := Image.new("L", (PATTERN_PX, PATTERN_PX)))
        for (x, y), share in zip(spots, lit / lit.max(), strict=True):
            level = round(UNLIT_LEVEL + (255 - UNLIT_LEVEL) * share)
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), level)
        row.append(parts.levels(str(number), np.asarray(canvas)))
    lit = np.count_nonzero(weights, axis=1)
    finding = f"Each of the {count} frames is lit by {lit.min()} to {lit.max()} of {len(na)} LEDs."
    finding += f" The time points take {setup.cycle} such sets in turn." * (setup.cycle > 1)
    return Section("Patterns", finding, rows=[("thumbnails", row)])
