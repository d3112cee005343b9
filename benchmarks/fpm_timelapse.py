"""FPM time-lapse: five cycling frames a time point against ten alone, steadiness, and time.

Unstained cells, 20 to 50 µm wide and 1 to 4 rad thick, crawl under the instrument of ``fpm_cells``
for 12 time points. Each takes its own path, at half to one and a half times the stated speed, and
turns and stretches as it goes. Every third one gains 2% of its mass at each time point. Even seeds
have point LEDs and plane waves, and odd ones bare LEDs, as ``fpm_cells`` describes. The brightest
frame collects 20,000 photons a pixel, and every frame has the same exposure.

Each series is recorded with the patterns of ``design``, and solved with default settings but for
``neighbours=0`` in the rows that say "alone". Scores are means over all time points:

- Amplitude PSNR and phase RMSE are those of ``evaluate``.
- Steadiness is the deviation through time of a cell's found over its true integrated phase, as a
  share of that ratio's mean. The table has its median and its 90th percentile over the cells.
- Drift is the deviation through time of the bare glass's median phase.
- Time is that of a later time point over that of the first, without calibration.

Seeds below 1000 are for scoring. Tune on seeds from 1000.
"""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import codedlight
from benchmarks import fpm_cells, fpm_scores
from benchmarks.fpm_simulator import motion, specimens
from benchmarks.fpm_simulator.optics import zoom_for
from benchmarks.fpm_trials import command_line, log
from benchmarks.timing import table
from codedlight.fpm.diagnostics.scoring import score

SCORING_SEEDS = range(4)
SPEEDS_PX = (0, 0.25, 1, 3)
"""Camera pixels of 1.6 µm a time point."""
SIDE_PX, CELLS, TIME_POINTS = 128, 6, 12
WAYS = {
    "10 alone": (10, 1, 0),
    "10": (10, 1, None),
    "5 alone": (5, 1, 0),
    "5 in 2 sets": (5, 2, None),
}
"""Frames a time point, sets, and ``neighbours``."""


class Movie(NamedTuple):
    """A capture of living cells, with their true phase (t, y, x) over the frame."""

    capture: codedlight.Capture
    phase: np.ndarray
    lives: list[motion.Life]


class Scores(NamedTuple):
    psnr_db: float
    phase_rad: float
    ratios: np.ndarray
    """(t, cells): found over true integrated phase."""
    drift_rad: float

    @property
    def steadiness(self):
        return self.ratios.std(axis=0, ddof=1) / abs(self.ratios.mean(axis=0))


def movie(seed, speed_px, count, cycle=1, cache=None, time_points=TIME_POINTS, side_px=SIDE_PX):
    """One seed's cells at one speed, under ``cycle`` sets of ``count`` patterns."""
    random = np.random.default_rng(seed)
    setup, rig, _ = fpm_cells.instrument(seed, seed % 2 == 1, random)
    setup = codedlight.design(setup, count=count, cycle=cycle).replace(axes={"names": ["t"]})
    whole = fpm_cells.under(rig, setup.patterns.array)
    rigs = [replace(whole, weights=rows) for rows in np.split(whole.weights, cycle)]
    pixel_um = rig.optics.pixel_um
    canvas = specimens.Canvas(side_px, pixel_um, zoom_for(rig.optics, rig.led_na))
    cells = round(CELLS * (side_px / SIDE_PX) ** 2)
    lives = motion.scatter_lives(
        side_px * pixel_um, cells, time_points, speed_px * pixel_um, random
    )
    frames, phases = [], []
    for at in range(time_points):
        slide = canvas.slide(1, phase := motion.phase_at(canvas, lives, at))
        frames.append(rigs[at % cycle].record(slide, 100 * seed + at, cache))
        phases.append(slide.in_frame(phase))
    return Movie(codedlight.Capture(setup, np.stack(frames)), np.stack(phases), lives)


def scores(images, phases, truth):
    """Of complex images (t, y, x) and their unwrapped phases."""
    side_um = truth.capture.data.shape[-1] * truth.capture.setup.optics.pixel_um
    found, ratios, levels = [], [], []
    for at, (image, phase, wanted) in enumerate(zip(images, phases, truth.phase, strict=True)):
        cells = [life.cells[at] for life in truth.lives]
        found.append(score(image, np.exp(1j * wanted)))
        masses = [
            [fpm_scores.integrated_phase(each, side_um / len(each), cell) for cell in cells]
            for each in (phase, wanted)
        ]
        ratios.append(np.divide(*masses))
        levels.append(np.median(phase[fpm_scores.glass(phase.shape, side_um / len(phase), cells)]))
    psnr_db, _, phase_rad = np.mean(found, axis=0)
    return Scores(psnr_db, phase_rad, np.array(ratios), float(np.std(levels)))


def solved(truth, neighbours):
    """The result, and the CPU time of a later time point over that of the first."""
    setup = codedlight.calibrate(truth.capture).setup
    run, seconds = codedlight.prepare(setup, neighbours=neighbours), []
    for data in (truth.capture.data[:1], truth.capture.data):
        start, result = time.process_time(), run(data)
        seconds.append(time.process_time() - start)
    return result, (seconds[1] - seconds[0]) / (len(truth.phase) - 1) / seconds[0]


def _row(speed_px, way, seeds, cache):
    (count, cycle, neighbours), found, shares, fitting = WAYS[way], [], [], []
    for seed in seeds:
        truth = movie(seed, speed_px, count, cycle, cache)
        result, share = solved(truth, neighbours)
        found.append(own := scores(result.image, result.phase, truth))
        shares.append(share)
        fitting += list(result.frame_verdicts != "doubtful")
        log(
            f"seed {seed}, {speed_px} px, {way} | {own.psnr_db:.1f} dB | {own.phase_rad:.3f} rad | "
            f"time {share:.2f} | " + " ".join(f"{each:.1%}" for each in own.steadiness)
        )
    steadiness = np.concatenate([own.steadiness for own in found])
    ratios = np.concatenate([own.ratios.ravel() for own in found])
    return [
        speed_px,
        way,
        f"{np.mean([own.psnr_db for own in found]):.1f}",
        f"{np.mean([own.phase_rad for own in found]):.3f}",
        f"{np.mean(abs(ratios - 1) <= 0.1):.0%}",
        f"{np.median(steadiness):.1%}, {np.quantile(steadiness, 0.9):.1%}",
        f"{max(own.drift_rad for own in found):.3f}",
        f"{np.mean(shares):.2f}",
        f"{sum(fitting)} of {len(fitting)}",
    ]


def main(seeds=SCORING_SEEDS, cache=None, speeds=SPEEDS_PX, ways=WAYS):
    print("## FPM: time-lapse\n")
    print(
        f"Simulated cells that crawl, change shape and grow, on seeds {seeds[0]} to {seeds[-1]} of "
        f"an independent simulator: {TIME_POINTS} time points of {SIDE_PX}² pixels. "
        "`python -m benchmarks.fpm_timelapse --help` has the method.\n"
    )
    header = ["Pixels a time point", "Frames", "Amplitude, dB", "Phase, rad", "Mass within 10%"]
    header += ["Steadiness: median, 90%", "Drift, rad", "Later over first time", "Exit 0"]
    table(header, [_row(speed, way, seeds, cache) for speed in speeds for way in ways])


if __name__ == "__main__":
    parser = command_line(__doc__, SCORING_SEEDS)
    parser.add_argument("--speeds", nargs="+", type=float, default=SPEEDS_PX)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    main(**vars(parser.parse_args()))
