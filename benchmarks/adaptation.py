"""What ``train --captures`` gains on kinds of specimen that no shipped model has seen.

It runs the command as a user would, and scores on other fields than it trained on. Each case takes
the command's default ten minutes, unless a number of minutes is given.
"""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.draw import bezier_curve

import codedlight
from benchmarks.models import INSTRUMENT, lit
from benchmarks.specimens import SIDE_PX
from benchmarks.timing import SHARED, command, table
from codedlight.api.files import save_capture
from codedlight.core.metrics import psnr_db
from codedlight.fpm.diagnostics.scoring import score
from codedlight.fpm.physics.sampling import upsampling
from codedlight.fpm.simulation import paper_instrument
from codedlight.io.images import read_image

PHOTONS = 3000
TRAINING_FRAMES, TEST_FRAMES = 60, 40
FPM_FIELDS, FPM_SIDE_PX = 3, 96
PLACES = np.indices((SIDE_PX, SIDE_PX))


def rods(rng, is_test):
    """Bacteria, 8 px wide."""
    image = np.zeros((SIDE_PX, SIDE_PX))
    for _ in range(rng.integers(4, 12)):
        y, x = PLACES - rng.uniform(0, SIDE_PX, (2, 1, 1))
        turned = (x + 1j * y) * np.exp(2j * np.pi * rng.random())
        distance = np.hypot((abs(turned.real) - rng.uniform(8, 18)).clip(0), turned.imag)
        image += rng.uniform(0.6, 1) * np.sqrt((1 - (distance / 4) ** 2).clip(0))
    return image


def rings(rng, is_test):
    """Vesicles with a stained membrane."""
    image = np.zeros((SIDE_PX, SIDE_PX))
    for _ in range(rng.integers(2, 6)):
        distance = np.hypot(*(PLACES - rng.uniform(0, SIDE_PX, (2, 1, 1))))
        image += rng.uniform(0.6, 1) * np.exp(-(((distance - rng.uniform(11, 20)) / 3) ** 2))
    return image


def apple(rng, is_test):
    """Real cell walls. Training has the picture's left half, and the test its right."""
    whole = read_image(SHARED / "images/test/plant_apple.png").astype(float)
    half = np.array_split((whole - np.percentile(whole, 10)).clip(0), 2, 1)[is_test]
    y, x = rng.integers(np.subtract(half.shape, SIDE_PX))
    return half[y : y + SIDE_PX, x : x + SIDE_PX]


def fibres(rng, side):
    ink = np.zeros((side, side))
    for points in rng.integers(side, size=(side // 6, 6)):
        ink[bezier_curve(*points, 1, ink.shape)] += rng.uniform(0.5, 1)
    return np.exp((-0.8 + 1.2j) * gaussian_filter(ink, 0.7))


def grains(rng, side):
    """Pigment, in a clear medium of uneven thickness."""
    pigment = gaussian_filter(rng.normal(size=(side, side)), 1.6)
    thickness = gaussian_filter(rng.normal(size=(side, side)), 12)
    density = gaussian_filter(1.0 * (pigment > 1.3 * pigment.std()), 0.6)
    return np.exp((-0.9 - 0.6j) * density + 0.2j * thickness / thickness.std())


def adapted(captures, folder, options):
    """The model that the command makes of the captures without their truth, and its minutes."""
    paths = [folder / f"day{number}" for number in range(len(captures))]
    for capture, path in zip(captures, paths, strict=True):
        save_capture(replace(capture, truth=None), path)
    model = folder / "mine.safetensors"
    seconds, _ = command("train", paths[0], "--captures", *paths, "-o", model, *options)
    return model, seconds / 60


def single_pixel(draw, folder, options):
    setup, rng = codedlight.design(INSTRUMENT, count=164, model="cells"), np.random.default_rng(0)
    training, test = (
        codedlight.simulate(
            setup, np.array([draw(rng, is_test) for _ in range(n)]), photons=PHOTONS, seed=is_test
        )
        for is_test, n in enumerate((TRAINING_FRAMES, TEST_FRAMES))
    )
    own, minutes = adapted([training], folder, options)
    results = [
        codedlight.reconstruct(test, model=model, intervals=bool(model))
        for model in (None, "cells", own)
    ]
    covered = (abs(results[-1].image - test.truth) <= results[-1].interval.image)[lit(test.truth)]
    scores = [psnr_db(result.image, test.truth).mean() for result in results]
    return scores, minutes, f"{covered.mean():.0%}"


def fpm(draw, folder, options):
    setup, rng = codedlight.design(paper_instrument(), count=10), np.random.default_rng(0)
    side = FPM_SIDE_PX * upsampling(setup)
    captures = [
        codedlight.simulate(setup, draw(rng, side), photons=PHOTONS, seed=seed)
        for seed in range(2 * FPM_FIELDS)
    ]
    own, minutes = adapted(captures[:FPM_FIELDS], folder, options)
    runs = (codedlight.prepare(captures[0].setup, model=model) for model in (None, "tissue", own))
    scores = [
        np.mean([score(run(each.data).image, each.truth).psnr_db for each in captures[FPM_FIELDS:]])
        for run in runs
    ]
    return scores, minutes, ""


CASES = {
    "Single-pixel: drawn rods": partial(single_pixel, rods),
    "Single-pixel: drawn rings": partial(single_pixel, rings),
    "Single-pixel: `plant_apple`": partial(single_pixel, apple),
    "FPM: drawn fibres": partial(fpm, fibres),
    "FPM: drawn pigment": partial(fpm, grains),
}


def row(name, options):
    with tempfile.TemporaryDirectory() as folder:
        scores, minutes, coverage = CASES[name](Path(folder), options)
    gain = f"{scores[2] - scores[1]:+.2f}"
    return name, *(f"{each:.2f}" for each in scores), gain, coverage, f"{minutes:.1f}"


def main(minutes=None):
    print("## Training on raw captures\n")
    print(
        f"`train --captures` on simulated captures at {PHOTONS:,} photons, without their truth. "
        f"The single-pixel microscope gives {TRAINING_FRAMES} frames of 164 patterns, and FPM "
        f"{FPM_FIELDS} fields of ten {FPM_SIDE_PX}² frames. Scores are PSNR in dB on other fields. "
        "The start is `cells` or `tissue`. Coverage is that of the adapted model's 90% intervals, "
        "in the specimen.\n"
    )
    options = ("--minutes", minutes) if minutes else ()
    header = ["Specimen", "No model", "Start", "Adapted", "Gain (target 1)", "Coverage", "Minutes"]
    table(header, (row(name, options) for name in CASES))


if __name__ == "__main__":
    main(*sys.argv[1:])
