"""FPM of thick and tilted specimens: sections, all-in-focus images, and their times.

Simulations have the optics of ``fpm_simulated`` and its 121 LEDs, at 20,000 photons a pixel through
bare glass. Each layer is a stained section, whose phase follows its absorption. Even seeds have an
exact setup and plane waves. Odd ones have bare LEDs, an array that is turned, shifted and 2% off
its distance, and aberrations, none of which the setup states.

- Two layers lie at ±55 µm. A section's score is the correlation of its amplitude with its layer's,
  both band-passed by Gaussians of 1.5 and 8 px on a 512² grid, without a margin of a tenth.
- A slide rises from −100 to +100 µm across the field, in a direction that changes with the seed.
  A wavy one has hills of ±30 µm. Both are compared with the same slide when it is level.
- The algae are real. Every eighth frame is left out of the fit of each tile, but not out of the
  calibration, which is the thin model's. The error is that of ``fpm_prediction``.

Seeds below 1000 are for scoring, and draw on the test images. Tune on seeds from 1000.
"""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.ndimage import gaussian_filter

import codedlight
from benchmarks import fpm_cells
from benchmarks.fpm_simulator import depth, specimens
from benchmarks.fpm_simulator.optics import Optics
from benchmarks.fpm_simulator.rig import Rig, directions, grid_mm
from benchmarks.fpm_trials import command_line, log, shared_capture
from benchmarks.timing import SHARED, command, table, timed
from codedlight.core.settings import Settings
from codedlight.fpm.diagnostics import validation
from codedlight.fpm.diagnostics.scoring import score
from codedlight.fpm.physics.leds import radial_na
from codedlight.fpm.physics.sampling import resampled
from codedlight.fpm.reconstruction import FpmEngine
from codedlight.run.threads import on_threads

DEPTHS_UM, ZOOM, PIXEL_UM = (-55, 55), 4, 6.5 / 4
SCORING_SEEDS, PARTS = range(4), ("times", "layers", "surfaces", "algae")
ALGAE_DEPTHS = "-70:-20:10"


def instrument(seed, count=121):
    """The setup as stated, and the instrument as it is."""
    setup, led_na = fpm_cells.square_array(470, 0.1, 6.5, 11, 5, 97)
    optics, random = Optics(0.47, 0.1, PIXEL_UM), np.random.default_rng(seed)
    if seed % 2:
        spots = grid_mm(11, 5) @ [1, 1j] * np.exp(1j * random.uniform(-0.03, 0.03))
        spots += complex(*random.uniform(-0.7, 0.7, 2))
        distance_mm = 97 * random.choice([0.98, 1.02])
        led_na = directions(np.column_stack([spots.real, spots.imag]), distance_mm)
        terms = tuple((n, m, random.normal(0, 0.15)) for n, m in ((2, 2), (2, -2), (3, 1), (4, 0)))
        optics = replace(optics, wavefront_radius_um=1000 * distance_mm, zernike_rad=terms)
    rig = Rig(optics, led_na, np.eye(len(led_na)))
    if count < len(led_na):
        setup = codedlight.design(setup, count=count)
        rig = fpm_cells.under(rig, setup.patterns.array)
    return setup, rig


def stained(canvas, seed, number=0):
    """One of a seed's sections."""
    random = np.random.default_rng([seed, number])
    paths = sorted(SHARED.glob(f"images/{'test' if seed < 1000 else 'train'}/tissue/*"))
    path = paths[(2 * seed + number) % len(paths)]
    stain = specimens.photograph(canvas, path, canvas.step_um, 0.53, random)
    density = -np.log(stain)
    return canvas.slide(stain**0.5, density / np.ptp(np.percentile(density, [1, 99])))


def recorded(rig, slide, imager, seed, path):
    """The frames, from ``path`` if they were simulated before."""
    if path is not None and path.exists():
        return np.load(path)
    frames = rig.camera(rig.light(slide, imager()), np.random.default_rng(seed))
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, frames)
    return frames


def layers(seed, count=121, depths_um=DEPTHS_UM, side_px=128, cache=None):
    """A capture, and its layers (depths, y, x) over the frame."""
    (setup, rig), canvas = instrument(seed, count), specimens.Canvas(side_px, PIXEL_UM, ZOOM)
    slides = {z: stained(canvas, seed, number) for number, z in enumerate(depths_um)}
    path = cache and Path(cache) / f"layers-{seed}-{count}-{depths_um}-{side_px}.npy"
    first = slides[depths_um[0]]
    frames = recorded(rig, first, lambda: depth.Layers(rig.optics, slides), seed, path)
    truth = np.stack([slide.in_frame(slide.transmission) for slide in slides.values()])
    return codedlight.Capture(setup, frames), truth


def heights_um(shape, canvas, seed):
    """A level, tilted or wavy surface on the canvas."""
    along = (np.arange(canvas.side) - (canvas.side - 1) / 2) / (canvas.frame_px * canvas.zoom / 2)
    places = (along + 1j * along[:, None]) * np.exp(1j * np.pi / 4 * (seed // 2))
    if shape == "wavy":
        return 30 * np.cos(2.5 * places.real + seed) * np.cos(2 * places.imag)
    highest = np.sqrt(2) if seed // 2 % 2 else 1
    return places.real * 100 / highest * (shape == "tilted")


def uneven(seed, shape, side_px=256, count=121, cache=None):
    """A capture, and its specimen and heights over the frame."""
    (setup, rig), canvas = instrument(seed, count), specimens.Canvas(side_px, PIXEL_UM, ZOOM)
    slide, heights = stained(canvas, seed), heights_um(shape, canvas, seed)
    path = cache and Path(cache) / f"{shape}-{seed}-{count}-{side_px}.npy"
    frames = recorded(rig, slide, lambda: depth.Surface(rig.optics, slide, heights), seed, path)
    truth = slide.in_frame(slide.transmission), slide.in_frame(heights)
    return codedlight.Capture(setup, frames), *truth


def band_correlation(section, layer):
    """Of two real images over the same field."""
    margin = len(layer) // 10
    bands = [
        (gaussian_filter(each, 1.5) - gaussian_filter(each, 8))[margin:-margin, margin:-margin]
        for each in (resampled(section, layer.shape), layer)
    ]
    return np.corrcoef(bands[0].ravel(), bands[1].ravel())[0, 1]


def times(seeds, cache):
    print("Seconds for 128² frames, which are one tile and use one core. The command calibrates.\n")
    thick, rows = layers(seeds[0], cache=cache)[0], []
    thin = uneven(seeds[0], "level", 128, cache=cache)[0]
    with TemporaryDirectory() as folder:
        for count in (1, 2, 4, 8):
            capture, depths = (thick, np.linspace(-55, 55, count)) if count > 1 else (thin, [0])
            run, path = codedlight.prepare(capture.setup, depths=depths), Path(folder, str(count))
            codedlight.save_capture(capture, path)
            option = "--depths=" + ",".join(map(str, depths))
            solving = timed(partial(run, capture.data), repeats=2)[1]
            rows.append(
                (count, solving, command("reconstruct", path, option, "-o", f"{path}.ome.tif")[0])
            )
    header = "Slices", "Prepared", "Over N × one slice", "Command", "Over N × one slice"
    counts, seconds = np.hsplit(np.array(rows), [1])
    figures = np.stack([seconds, seconds / seconds[0] / counts], axis=2).reshape(len(rows), -1)
    table(header, [(row[0], *own) for row, own in zip(rows, figures.round(1), strict=True)])


def _two_layers(seed, count, cache):
    capture, truth = layers(seed, count, cache=cache)
    thick, thin = (codedlight.reconstruct(capture, depths=each) for each in (DEPTHS_UM, None))
    focus_um = thin.details["fit"][0]["defocus_um"]
    refocused = [thin.refocus(focus_um - z).image for z in DEPTHS_UM]
    scores = [
        ", ".join(
            f"{band_correlation(abs(a), abs(b)):.2f}" for a, b in zip(own, truth, strict=True)
        )
        for own in (thick.image, refocused)
    ]
    named = re.search(r"--depths=\S+\d", " ".join(thin.doubts))
    return (
        seed,
        count,
        scores[0],
        thick.verdict,
        scores[1],
        f"`{named[0]}`" if named else thin.verdict,
    )


def two_layers(seeds, cache):
    print("Two layers: each section's correlation with its own, with default settings.\n")
    cases = [*((seed, 121, cache) for seed in seeds), (seeds[0], 10, cache)]
    header = "Seed", "Frames", "Sections", "Verdict", "Thin, refocused", "The thin verdict"
    table(header, on_threads(_two_layers, cases))


def surfaces(seeds, cache):
    print("Uneven slides, 416 µm wide: amplitude in dB, phase in rad, and the height's error.\n")
    rows = []

    def solved(seed, shape, all_in_focus):
        capture, truth, heights = uneven(seed, shape, cache=cache)
        result = codedlight.reconstruct(capture, all_in_focus=all_in_focus)
        found = score(result.image, truth)
        log(f"seed {seed}, {shape}: {found}, {result.doubts}")
        return result, f"{found.psnr_db:.1f}, {found.phase_rmse_rad:.3f}", heights

    for seed in seeds:
        level = solved(seed, "level", False)[1]
        for shape in ("tilted", "wavy")[: 1 + (seed - seeds[0] < 2)]:
            (result, sharp, heights), (plain, blurred, _) = (
                solved(seed, shape, on) for on in (True, False)
            )
            misses = resampled(result.height_um, heights.shape) - heights
            errors = f"{np.sqrt(np.mean(misses**2)):.1f}, {abs(misses).max():.1f}"
            named = "names it" if "--all-in-focus" in " ".join(plain.doubts) else plain.verdict
            rows.append((seed, shape, level, sharp, errors, result.verdict, blurred, named))
    header = "Seed", "Shape", "Level", "`--all-in-focus`", "Height: RMS, most (µm)", "Verdict"
    table((*header, "Without the option", "Its verdict"), rows)


def _left_out_error(capture, setup, depths):
    engine, shape = FpmEngine(setup, Settings(depths=depths), None), capture.data.shape[1:]
    out = np.sort(np.argsort(radial_na(setup.leds), kind="stable")[3::8])
    solver, pairs = engine.tile_solver(shape), np.zeros((2, len(out), *shape))

    def compared(window):
        fit = solver.fit(window, capture.data[:, window.rows, window.columns], 0, out)
        found = validation.compare(fit.tile, fit.estimate, out)
        return np.stack([found.predicted, found.measured]) ** 2 * fit.tile.bright_level

    windows = engine.windows(shape)
    for window, pair in zip(windows, on_threads(compared, zip(windows)), strict=True):
        pairs[..., window.rows, window.columns] = pair
    inner = pairs[..., 12:-12, 12:-12].reshape(2, len(out), -1).swapaxes(0, 1)
    likenesses = [np.corrcoef(pair[:, np.isfinite(pair[1])])[0, 1] for pair in inner]
    return np.sqrt(1 - np.square(likenesses)).mean()


def algae(seeds, cache):
    capture = shared_capture("fpm_algae")
    setup = codedlight.calibrate(capture).setup
    thin, thick = (_left_out_error(capture, setup, depths) for depths in (None, ALGAE_DEPTHS))
    print(
        f"On the real `fpm_algae`, frames that were left out are predicted with an error of "
        f"{thick:.3f} with `--depths={ALGAE_DEPTHS}`, against {thin:.3f} by the thin model: "
        f"{1 - thick / thin:.0%} lower.\n"
    )


def main(seeds=SCORING_SEEDS, cache=None, parts=PARTS):
    print("## FPM: thick and uneven specimens\n")
    print(
        "Simulated by code that shares nothing with the solver, but for the algae. Odd seeds have "
        "a misplaced array and aberrations. `python -m benchmarks.fpm_depth --help` has the "
        "method.\n"
    )
    for name, part in zip(PARTS, (times, two_layers, surfaces, algae), strict=True):
        if name in parts:
            part(seeds, cache)


if __name__ == "__main__":
    parser = command_line(__doc__, SCORING_SEEDS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    main(**vars(parser.parse_args()))
