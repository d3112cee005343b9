"""Slow phase in FPM: unstained cells' integrated phase, and false ripple and swell on blank glass.

Cells are 20 to 70 µm wide and 1 to 4 rad thick, under a 4×/0.1 objective and 11 × 11 LEDs at a
pitch of 5 mm. The seeds spread the array evenly from 92 to 102 mm, which carries one ring of LEDs
across the aperture's edge. Every fourth field spans several tiles, and in every third the frame
cuts some cells, which are not scored. Each field is imaged in four series:

- ``ideal`` has point LEDs, plane waves and shot noise alone. ``bare`` has spherical waves from LEDs
  0.2 to 1 mm wide, read noise and a dark level, none of which the setup states.
- ``121`` is the scan, and ``10`` the patterns of ``design(setup, count=10)``. In both, the
  brightest frame collects 20,000 photons a pixel through bare glass, and all frames have one
  exposure unless the design states others.

Ripple is taken on the middle of the public algae and on seeded crops of them. Swell is taken on the
public nine-LED capture, and on simulated chrome charts under even grids, which have no LED on the
axis, with vignetting and dust. ``fpm_scores`` defines the figures.

Seeds below 1000 are for scoring. Tune on seeds from 1000.
"""

import csv
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import tifffile

import codedlight
from benchmarks import fpm_scores
from benchmarks.fpm_simulator import specimens
from benchmarks.fpm_simulator.camera import Camera
from benchmarks.fpm_simulator.optics import GOLDEN, Optics, zoom_for
from benchmarks.fpm_simulator.rig import Rig, directions, grid_mm
from benchmarks.fpm_simulator.shading import Shading
from benchmarks.fpm_trials import command_line, exits_0, log, shared_capture, solve
from benchmarks.timing import SHARED, table

SCORING_SEEDS = range(8)
SERIES = ("ideal-121", "ideal-10", "bare-121", "bare-10")
PARTS = (*SERIES, "shared", "ripple", "swell")
DISTANCES_MM = (92, 102)
LED_WIDTHS_MM = (0.2, 1.0)
"""From a bare chip to one under a drop of phosphor or resin."""
SIDE_PX, WIDE_SIDE_PX = 192, 320
AREA_PER_CELL_UM2 = 100**2
"""As in the public cell captures."""
OVERHANG_UM = 15.0
"""How far outside the frame a cut cell's centre may lie."""
CROP_SIDES_PX = (96, 128, 160)


class Culture(NamedTuple):
    """A capture of cells, with their true phase over the frame."""

    capture: codedlight.Capture
    phase: np.ndarray
    cells: list[specimens.Cell]
    description: str


class Weighing(NamedTuple):
    ratios: np.ndarray
    """Found over true integrated phase, for each cell that the frame holds whole."""
    background_rad: float


def square_array(wavelength_nm, na, camera_pixel_um, leds, pitch_mm, distance_mm):
    """The setup of a square array under a 4× objective, and its LEDs' true directions."""
    setup = codedlight.FpmSetup(
        optics={
            "wavelength_nm": wavelength_nm,
            "numerical_aperture": na,
            "magnification": 4,
            "camera_pixel_um": camera_pixel_um,
        },
        leds={
            "layout": "grid",
            "shape": (leds, leds),
            "pitch_mm": pitch_mm,
            "distance_mm": distance_mm,
        },
    )
    return setup, directions(grid_mm(leds, pitch_mm), distance_mm)


def instrument(seed, bare, random):
    """One seed's setup, its true instrument for a scan, and the description of that."""
    distance_mm = round(float(np.interp((seed + 1) * GOLDEN % 1, (0, 1), DISTANCES_MM)), 2)
    width_mm, description = random.uniform(*LED_WIDTHS_MM), f"{distance_mm:.1f} mm"
    setup, led_na = square_array(520, 0.1, 6.5, 11, 5, distance_mm)
    optics, camera = Optics(0.52, 0.1, 6.5 / 4), Camera()
    if bare:
        optics = Optics(0.52, 0.1, 6.5 / 4, 1000 * distance_mm, width_mm / distance_mm)
        camera = Camera(read_noise_electrons=2, dark_counts=100)
        description += f", LEDs {width_mm:.2f} mm wide"
    return setup, Rig(optics, led_na, np.eye(len(led_na)), camera), description


def under(rig, weights):
    """The rig with these patterns, of which the brightest has one LED's light through glass."""
    bright = np.hypot(*rig.led_na.T) < rig.optics.na
    return replace(rig, weights=weights / (weights @ bright).max())


def culture(seed, series="ideal-121", cache=None):
    """One seed's cells, as one of ``SERIES`` images them."""
    random, (light, count) = np.random.default_rng(seed), series.split("-")
    setup, rig, description = instrument(seed, light == "bare", random)
    optics, led_na, side_px = rig.optics, rig.led_na, WIDE_SIDE_PX if seed % 4 == 3 else SIDE_PX
    description = f"{series} seed {seed}: {side_px}², {description}"
    if int(count) < len(led_na):
        setup = codedlight.design(setup, count=int(count))
        exposures = np.reshape(setup.frames.exposures_ms or 1, (-1, 1))
        rig = under(rig, setup.patterns.array * exposures)

    canvas = specimens.Canvas(side_px, optics.pixel_um, zoom_for(optics, led_na))
    side_um, overhang_um = side_px * optics.pixel_um, OVERHANG_UM * (seed % 3 == 2)
    wanted = round((side_um + 2 * overhang_um) ** 2 / AREA_PER_CELL_UM2)
    cells = specimens.scatter_cells(side_um, wanted, random, overhang_um=overhang_um)
    phase = specimens.cell_phase(canvas, cells, random)
    slide = canvas.slide(1, phase)
    frames = rig.record(slide, seed, cache)
    return Culture(codedlight.Capture(setup, frames), slide.in_frame(phase), cells, description)


def shared_culture(name):
    """``fpm_cells`` or ``fpm_cells_edge_inside``."""
    folder = SHARED / "captures" / name
    rows = csv.DictReader((folder / "cells.csv").read_text().splitlines())
    cells = [specimens.Cell(**{key: float(value) for key, value in row.items()}) for row in rows]
    return Culture(shared_capture(name), tifffile.imread(folder / "truth.tif")[1], cells, name)


def weigh(phase, truth):
    """Score a phase, on any grid over the frame, against a ``Culture``."""
    side_um = truth.capture.data.shape[-2] * truth.capture.setup.optics.pixel_um
    found, wanted = ((p, side_um / len(p)) for p in (fpm_scores.unwrapped(phase), truth.phase))
    ratios = [
        fpm_scores.integrated_phase(*found, cell) / fpm_scores.integrated_phase(*wanted, cell)
        for cell in truth.cells
        if cell.lies_within(side_um)
    ]
    return Weighing(np.array(ratios), fpm_scores.background_rad(*found, truth.cells))


def algae_crop(seed):
    """A square piece of ``fpm_algae``, and its description."""
    whole, random = shared_capture("fpm_algae"), np.random.default_rng(seed)
    side = int(random.choice(CROP_SIDES_PX))
    top, left = random.integers(np.subtract(whole.data.shape[1:], side - 1))
    frames = whole.data[:, top : top + side, left : left + side]
    return codedlight.Capture(whole.setup, frames), f"algae seed {seed}: {side}² at {left}, {top}"


def vignetted_chart(seed, cache=None):
    """A chrome chart with no phase, under an even grid, and its description."""
    random = np.random.default_rng(seed)
    leds, pitch_mm = ((4, 7.6), (6, 6.0), (8, 4.0))[seed % 3]
    distance_mm, vignetting = round(random.uniform(70, 100), 1), random.uniform(0.25, 0.6)
    setup, led_na = square_array(630, 0.12, 5.2, leds, pitch_mm, distance_mm)
    width_na, defocus_um = random.uniform(*LED_WIDTHS_MM) / distance_mm, random.uniform(-15, 15)
    optics = Optics(0.63, 0.12, 5.2 / 4, 1000 * distance_mm, width_na, defocus_um)
    canvas = specimens.Canvas(SIDE_PX, optics.pixel_um, zoom_for(optics, led_na))
    slide = canvas.slide(1 - 0.9 * specimens.bars(canvas, 1.0, random), 0.0)
    camera = Camera(6_000, 10_000, bits=12, read_noise_electrons=3, dark_counts=20)
    rig = Rig(optics, led_na, np.eye(leds**2), camera, Shading(vignetting, 0.02, seed))
    description = f"chart seed {seed}: {leds} × {leds} LEDs, vignetting {vignetting:.0%}"
    return codedlight.Capture(setup, rig.record(slide, seed, cache)), description


def _cell_row(label, cultures):
    weighings, passed = [], []
    for truth in cultures:
        result, seconds = solve(truth.capture)
        weighings.append(weigh(result.phase, truth))
        passed.append(exits_0(result))
        ratios, background = weighings[-1]
        log(
            f"{truth.description} | background {background:.3f} rad | {result.verdict} | "
            f"{seconds:.1f} s | " + " ".join(f"{ratio:.2f}" for ratio in ratios)
        )
    ratios = np.concatenate([weighing.ratios for weighing in weighings])
    backgrounds = [weighing.background_rad for weighing in weighings]
    return [
        label,
        len(ratios),
        *(f"{np.mean(abs(ratios - 1) <= share):.0%}" for share in (0.05, 0.1)),
        int((ratios < 0).sum()),
        f"{np.median(backgrounds):.3f}, {max(backgrounds):.3f}",
        f"{sum(passed)} of {len(passed)}",
    ]


def _blank_rows(cases, figures):
    for capture, description in cases:
        result, seconds = solve(capture)
        row = [description, *(f"{x:.3f}" for x in figures(result, capture)), result.verdict]
        log(" | ".join([*row, f"{seconds:.1f} s"]))
        yield row


def main(seeds=SCORING_SEEDS, cache=None, parts=PARTS):
    print("## FPM: slow phase\n")
    print(
        f"Default settings, on seeds {seeds[0]} to {seeds[-1]} of an independent simulator and on "
        "public captures. Cells are 20 to 70 µm wide and 1 to 4 rad thick, with the array 92 to "
        "102 mm away. `ideal` has point LEDs and plane waves, and `bare` has spherical waves from "
        "LEDs 0.2 to 1 mm wide. The number is that of the frames. "
        "`python -m benchmarks.fpm_cells --help` has the method.\n"
    )
    rows = [
        _cell_row(f"`{series}`", (culture(seed, series, cache) for seed in seeds))
        for series in SERIES
        if series in parts
    ]
    if "shared" in parts:
        names = ("fpm_cells", "fpm_cells_edge_inside")
        rows += [_cell_row(f"`{name}`", [shared_culture(name)]) for name in names]
    if rows:
        header = ["Series", "Cells", "Within 5%", "Within 10%", "Negative"]
        table([*header, "Background, rad: median, worst", "Exit 0"], rows)
    if "ripple" in parts:
        cases = [(shared_capture("fpm_algae_middle"), "`fpm_algae_middle`")]
        cases += map(algae_crop, seeds)
        rows = _blank_rows(cases, lambda r, capture: fpm_scores.ripple(r.amplitude, capture.data))
        table(["Capture", "Ripple, blankest pixels", "Ripple, calmest quadrant", "Verdict"], rows)
    if "swell" in parts:
        cases = [(shared_capture("fpm_nine_leds"), "`fpm_nine_leds`")]
        cases += (vignetted_chart(seed, cache) for seed in seeds)
        rows = _blank_rows(cases, lambda r, _: [fpm_scores.swell_rad(np.asarray(r.image))])
        table(["Capture", "Swell, rad", "Verdict"], rows)


if __name__ == "__main__":
    parser = command_line(__doc__, SCORING_SEEDS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    main(**vars(parser.parse_args()))
