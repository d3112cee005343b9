"""Mosaics of simulated slides: their seams, faulty stages, memory, and a run that is killed.

``python -m benchmarks.fpm_slides [--first-seed N] [--seeds N] [--cache FOLDER] [PART ...]``

Seeds below 1000 score. Tune only on those from 1000, which also take other photographs.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import codedlight
from benchmarks.fpm_simulator import optics, rig, specimens, stage
from benchmarks.fpm_simulator.camera import Camera
from benchmarks.timing import SHARED, command, table
from codedlight.fpm.diagnostics.scoring import score

PIXEL_UM, DISTANCE_MM = 6.5 / 4, 97
HOME_UM = (41_250.0, -17_800.0)
"""Stages count from their own corner."""
MISPLACED_UM = 1.0
"""A mosaic is wrong if a field that shares structure with another lies this far from its place."""
REAL = stage.Stage(turn_deg=1.5, scale=1.01, backlash_um=3, jitter_um=1)
MIRRORED, SWAPPED = ((-1, 0), (0, 1)), ((0, 1), (-1, 0))


@dataclass(frozen=True)
class Case:
    specimen: str = "tissue"
    grid: tuple = (3, 3)
    frame_px: int = 96
    leds: int = 7
    stage: "stage.Stage" = REAL
    defocus_um: float = 0.0
    """The largest, either way."""
    lamp: float = 0.0
    dimming: float = 0.0
    slip_um: float = 0.0
    """How far off the last field's position is stated."""
    shuffled: bool = False
    half_discs: bool = False


TWO = Case(grid=(2, 1), frame_px=128, leds=11, stage=stage.Stage(), slip_um=4)
CASES = {
    "Turned 1.5°, 1% long, 3 µm of backlash": Case(),
    "And mirrored": Case(stage=replace(REAL, axes=MIRRORED)),
    "And swapped, 4 × 2": Case(grid=(4, 2), stage=replace(REAL, axes=SWAPPED)),
    "Focus ±80 µm": Case(defocus_um=80),
    "Lamp ±20%, corners 30% darker": Case(lamp=0.2, dimming=0.3),
    "Half blank glass, mirrored": Case("edge", stage=replace(REAL, axes=MIRRORED)),
    "Sparse unstained cells, focus ±30 µm": Case("cells", defocus_um=30),
    "The same, swapped": Case("cells", defocus_um=30, stage=replace(REAL, axes=SWAPPED)),
    "A grid of 24 µm on part of the slide": Case("grid"),
    "Four half discs, mirrored": Case(half_discs=True, stage=replace(REAL, axes=MIRRORED)),
    "One field stated 40 µm off": Case(slip_um=40),
    "Positions in the wrong order": Case(shuffled=True),
}


def drawn(case, zoom, seed):
    """The whole slide."""
    random = np.random.default_rng(seed)
    canvas = specimens.Canvas(max(case.grid) * case.frame_px + 64, PIXEL_UM, zoom)
    side_um = canvas.frame_px * PIXEL_UM
    if case.specimen == "cells":
        count = round(side_um**2 / 70**2)
        cells = specimens.scatter_cells(side_um, count, random, (15, 35), (1, 2.5), 10)
        return canvas.slide(1, specimens.cell_phase(canvas, cells, random))
    paths = sorted(SHARED.glob(f"images/{'test' if seed < 1000 else 'train'}/tissue/*"))
    stain = specimens.photograph(canvas, paths[seed % len(paths)], 0.6, 0.47, random)
    x = (np.arange(canvas.side) - canvas.side / 2) * canvas.step_um
    if case.specimen == "edge":
        stain = stain ** ((x[:, None] - x) / 10).clip(0, 1)
    if case.specimen == "grid":
        lines = np.cos(np.pi * x / 24) ** 8
        stain = np.where(x < 0.15 * side_um, 1 - 0.6 * np.maximum(lines, lines[:, None]), stain)
    return canvas.slide(np.sqrt(stain), 2.6 * (1 - np.sqrt(stain)))


def scanned(case, seed, cache=None):
    """A capture, its slide, and where its frames' centres really lie."""
    random, zoom = np.random.default_rng(seed), 4 if case.leds > 7 else 3
    led_na = rig.directions(rig.grid_mm(case.leds, 5), DISTANCE_MM)
    tables = {"leds": {"layout": "grid", "shape": (case.leds,) * 2, "pitch_mm": 5}}
    tables["leds"]["distance_mm"], weights = DISTANCE_MM, np.eye(len(led_na))
    if case.half_discs:
        led_na, zoom = rig.directions(rig.grid_mm(8, 2.6), DISTANCE_MM), 2
        led_na = led_na[np.hypot(*led_na.T) < 0.1]
        weights = (np.array([[0, 1], [0, -1], [1, 0], [-1, 0]]) @ led_na.T > 0) * 2 / len(led_na)
        tables = {"patterns": {"family": "half-discs", "angles_deg": [90, 270, 0, 180]}}
    lens = optics.Optics(0.47, 0.1, PIXEL_UM, zernike_rad=((2, 2, 0.15), (3, 1, 0.1)))
    slide, told_um = (
        drawn(case, zoom, seed),
        stage.snake_um(*case.grid, 0.8 * case.frame_px * PIXEL_UM),
    )
    true_um = case.stage(told_um, random)
    focus, lamps = random.uniform(-1, 1, (2, len(told_um)))
    frames = stage.record(
        rig.Rig(lens, led_na, weights, Camera()),
        slide,
        (case.frame_px,) * 2,
        true_um,
        seed,
        case.defocus_um * focus,
        1 + case.lamp * lamps,
        case.dimming,
        cache,
    )
    slip = case.slip_um * np.exp(2j * np.pi * random.random())
    told_um[-1] += slip.real, slip.imag
    told_um = random.permutation(told_um) if case.shuffled else told_um
    setup = codedlight.FpmSetup(
        optics={
            "wavelength_nm": 470,
            "numerical_aperture": 0.1,
            "magnification": 4,
            "camera_pixel_um": 6.5,
        },
        axes={"names": ["p"], "positions_um": (told_um + HOME_UM).tolist()},
        **tables,
    )
    return codedlight.Capture(setup, frames), slide, true_um


def judged(result, slide, true_um):
    """The worst position's error in µm, and the scores of the whole and of its middle fifth."""
    mosaic = result.details["mosaic"]
    errors = (
        np.array([field["centre_px"] for field in mosaic["fields"]]) * result.pixel_um - true_um
    )
    blank, tied = (
        {
            n
            for seam in mosaic["seams"]
            if (seam["outcome"] == "blank") == bare
            for n in seam["fields"]
        }
        for bare in (True, False)
    )
    joined = sorted(set(range(len(errors))) - (blank - tied))
    origin_um, (height, width) = np.median(errors[joined], axis=0), result.image.shape
    middle_px = (np.array([width, height]) / 2 * result.pixel_um - origin_um) / PIXEL_UM
    assert slide.zoom == round(PIXEL_UM / result.pixel_um)
    truth, fifth = (
        stage.piece(slide, middle_px, (height, width)),
        np.s_[:, 2 * width // 5 : -2 * width // 5],
    )
    worst_um = np.hypot(*(errors[joined] - origin_um).T).max()
    return worst_um, score(result.image, truth), score(result.image[fifth], truth[fifth])


def seam(seeds, cache):
    print(
        "Two fields of 121 × 128² that overlap by a fifth, with one stated 4 µm off, under the "
        "optics of `fpm_simulated` and with calibration. The seam is the mosaic's middle fifth. "
        f"Cells give the worst of {len(seeds)} slides.\n"
    )
    rows = []
    for quality in ("best", "fast"):
        found = []
        for seed in seeds:
            capture, *truth = scanned(TWO, seed, cache)
            found.append(
                judged(codedlight.reconstruct(capture, stitch=True, quality=quality), *truth)
            )
        errors, *scores = zip(*found, strict=True)
        rows.append([quality, f"{2 * max(errors):.2f}", *map(_worst, scores)])
    table(["Quality", "Offset's error, µm", "Whole", "Seam"], rows)


def _worst(scores):
    return (
        f"{min(s.psnr_db for s in scores):.1f} dB, {max(s.phase_rmse_rad for s in scores):.3f} rad"
    )


def stages(seeds, cache):
    print(
        "3 × 3 fields of 49 × 96² that overlap by a fifth, with `--quality fast --no-calibrate`. "
        "Every stage has the first row's faults, and 1 µm of jitter. A mosaic is wrong if a field "
        f"lies over {MISPLACED_UM:g} µm from its place, unless it has overlaps and all are blank. "
        f"Figures are the worst of those of {len(seeds)} slides that are not doubted.\n"
    )
    rows = []
    for name, case in CASES.items():
        found = []
        for seed in seeds:
            capture, *truth = scanned(case, seed, cache)
            result = codedlight.reconstruct(capture, stitch=True, quality="fast", calibrate=False)
            found += [] if result.doubts else [judged(result, *truth)]
        errors, whole, _ = zip(*found, strict=True) if found else [()] * 3
        figures = [f"{max(errors):.2f}", _worst(whole)] if found else ["", ""]
        wrong = sum(error > MISPLACED_UM for error in errors)
        rows.append([name, len(seeds) - len(found), wrong, *figures])
    table(["Slide and stage", "Doubted", "Wrong, not doubted", "Position, µm", "Mosaic"], rows)


def memory(seeds, cache):
    print(
        "The command from file to OME-TIFF, with `--quality fast --no-calibrate`. Memory is the "
        "process's peak. The last rows time the stitcher alone: a stand-in for the solver writes "
        "fields of a drawn texture.\n"
    )
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for side in (3, 10):
            folder = Path(scratch) / str(side)
            case = Case(grid=(side, side), frame_px=64, leds=5)
            codedlight.save_capture(scanned(case, seeds[0], cache)[0], folder)
            line = "reconstruct", folder, "--stitch", "--quality", "fast", "--no-calibrate", "-o"
            seconds, peak_mb = command(*line, folder / "whole.ome.tif")
            whole = codedlight.open_result(folder / "whole.ome.tif")
            rows.append(
                [f"{side} × {side} of 25 × 64²", _size(whole), f"{seconds:.0f}", f"{peak_mb:.0f}"]
            )
        _kill_halfway([*line, folder / "resumed.ome.tif"], folder, side**2)
        seconds, _ = command(*line, folder / "resumed.ome.tif")
        resumed = codedlight.open_result(folder / "resumed.ome.tif")
        note = next(note for note in resumed.notes if note.startswith("Resumed"))
        same = np.array_equal(resumed.image, whole.image)
        for side in (3, 10):
            out = Path(scratch) / f"large{side}.ome.tif"
            figures = command(side, out, module="benchmarks.fpm_stand_in")
            size = _size(codedlight.open_result(out))
            rows.append(
                [f"Stand-in, {side} × {side} of 2048²", size, *(f"{n:.0f}" for n in figures)]
            )
    table(["Fields", "Mosaic, pixels", "Seconds", "Memory, MB"], rows)
    print(
        f'Killed halfway and repeated, the 10 × 10 run says "{note}" It then takes '
        f"{seconds:.0f} s, and its mosaic is {'the same to the bit' if same else 'NOT the same'}.\n"
    )


def _size(result):
    return " × ".join(f"{side:,}" for side in result.layout.shape)


def _kill_halfway(arguments, folder, count):
    line = [sys.executable, "-m", "codedlight", *map(str, arguments)]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and len(list(folder.glob("*/field-*.json"))) < count / 2:
            time.sleep(0.05)
        process.kill()


def main():
    parts = {part.__name__: part for part in (seam, stages, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the simulated frames")
    asked = parser.parse_args()
    print("## FPM: whole slides\n\nAll are simulated by independent code.\n")
    for name in asked.parts or parts:
        parts[name](range(asked.first_seed, asked.first_seed + asked.seeds), asked.cache)


if __name__ == "__main__":
    main()
