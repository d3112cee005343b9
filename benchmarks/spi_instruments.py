"""What each fault of a single-pixel instrument costs, and the verdict on random instruments."""

import itertools
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import torch

import codedlight
from benchmarks.specimens import tiles_of
from benchmarks.spi_population import draw
from benchmarks.spi_simulator import Faults, light_of, pictures_of, readings_of
from benchmarks.spi_targets import TARGETS, draw_target
from benchmarks.timing import table
from codedlight.core.metrics import psnr_db
from codedlight.singlepixel.physics.forward import ForwardModel

PATTERNS, PHOTONS, LONE_FRAMES, INSTRUMENTS = 164, 3000, 33, 1000
TARGET_SEEDS = range(5000, 5100)
FAULTS = {
    "One reading 4× too large": {"spikes": 1},
    "Complements 5% dim": {"complement_gain": 0.95},
    "Pairs swapped": {"swapped": True},
    "One reading lost": {"slip": 1},
    "Source falls 20%": {"fading": 0.2},
    "0.8 px of blur, 30% haze": {"blur_px": 0.8, "haze": 0.3},
}


def setups():
    """For each column: the setup, and the model."""
    readings = {"mode": "pairs", "unit": "photons"}
    empty = codedlight.SinglePixelSetup(image={"shape": (128, 128)}, readings=readings)
    keys = {"family": "hadamard", "order": "sequency", "shape": (32, 32), "count": PATTERNS}
    designed = codedlight.design(empty, count=PATTERNS, model="nuclei")
    return {
        "Hadamard": (empty.replace(patterns=keys), None),
        "Hadamard, `nuclei`": (empty.replace(patterns=keys), "nuclei"),
        "Designed": (designed, None),
        "Designed, `nuclei`": (designed, "nuclei"),
    }


def outcome(setup, model, tiles, names, alone, **options):
    """The mean PSNR with these faults, and the share of captures that are doubted."""
    faults = Faults(**{key: value for name in names for key, value in FAULTS[name].items()})
    pictures = pictures_of(ForwardModel.from_setup(setup).patterns().numpy(), "pairs", setup.zoom)
    light, truth = light_of(pictures, tiles, PHOTONS, "pairs", faults)
    readings = readings_of(light, "pairs", faults, np.random.default_rng(0))
    results = [
        codedlight.reconstruct(codedlight.Capture(setup, data), model=model, **options)
        for data in (readings if alone else [readings])
    ]
    images = np.reshape([result.image for result in results], truth.shape)
    return psnr_db(images, truth).mean(), np.mean([bool(result.doubts) for result in results])


def fault_column(setup, model, tiles, alone):
    clean, _ = outcome(setup, model, tiles, (), alone, calibrate=False)
    threes = list(itertools.combinations(FAULTS, 3))
    found = [
        outcome(setup, model, tiles, names, alone)
        for names in [(), *((name,) for name in FAULTS), *threes]
    ]
    scores, doubted = np.transpose(found[-len(threes) :])
    found[-len(threes) :] = [(scores.mean(), doubted.mean()), (scores.min(), doubted.max())]
    costs = [f"{clean - db:.2f}" + f" ({share:.0%})" * bool(share) for db, share in found]
    return [f"{clean:.2f}", *costs]


def fault_costs(pool):
    print(
        f"Simulated by independent code: the nuclei test tiles, {PATTERNS} pairs, {PHOTONS:,} "
        "photons a pair, default settings and no fault stated. Spikes and losses fall anywhere in "
        "a frame. Cells give the loss in dB, with the share of captures doubted in brackets.\n"
    )
    tiles, columns = tiles_of("nuclei"), setups()
    rows = ["No fault, `--no-calibrate`: PSNR", "No fault", *FAULTS]
    rows += ["Any three: mean", "Any three: worst"]
    for title, chosen, alone in (
        (f"A series of {len(tiles)}", tiles, False),
        (f"{LONE_FRAMES} lone frames", tiles[:: len(tiles) // LONE_FRAMES], True),
    ):
        jobs = [pool.submit(fault_column, *column, chosen, alone) for column in columns.values()]
        table([title, *columns], list(zip(rows, *(job.result() for job in jobs), strict=True)))


def judged(seed):
    """Whether an instrument's image is wrong, and its verdict."""
    instrument = draw(seed)
    result = codedlight.reconstruct(codedlight.Capture(instrument.setup, instrument.readings))
    return bool(instrument.is_wrong(result.image)), result.verdict


def random_instruments(pool):
    counts = Counter(pool.map(judged, range(INSTRUMENTS), chunksize=10))
    right = sum(count for (is_wrong, _), count in counts.items() if not is_wrong)
    passed = counts[True, "fits"] + counts[True, "unchecked"]
    print(
        f"{INSTRUMENTS:,} random instruments, one frame each (`benchmarks/spi_population.py` "
        f"draws and scores them): {passed / INSTRUMENTS:.1%} are wrong with exit 0, and "
        f"{counts[False, 'doubtful'] / right:.1%} of the right ones are doubted.\n"
    )
    verdicts = ("fits", "unchecked", "doubtful")
    rows = [
        [name, *(counts[is_wrong, verdict] for verdict in verdicts)]
        for name, is_wrong in (("Right", False), ("Wrong", True))
    ]
    table(["Image", *verdicts], rows)


def false_alarms(name, seed):
    """Whether a sound capture had a spike, a slip or an order put right, and was doubted."""
    result = codedlight.reconstruct(draw_target(name, seed))
    order = "patterns" in result.details.get("calibration", {})
    return "spikes" in result.details, "slips" in result.details, order, bool(result.doubts)


def sound_targets(pool):
    print(
        f"{len(TARGET_SEEDS)} faultless captures of each kind of test target "
        "(`benchmarks/spi_targets.py`), a third of them as pairs. Every count is a false alarm.\n"
    )
    rows = [
        [name, *np.sum(list(pool.map(partial(false_alarms, name), TARGET_SEEDS)), axis=0)]
        for name in TARGETS
    ]
    table(["Target", "Spike", "Slip", "Order", "Doubted"], rows)


def main():
    print("## Single-pixel: faulty instruments\n")
    one_thread = {"initializer": torch.set_num_threads, "initargs": (1,)}
    with ProcessPoolExecutor(mp_context=get_context("spawn"), **one_thread) as pool:
        fault_costs(pool)
        random_instruments(pool)
        sound_targets(pool)


if __name__ == "__main__":
    main()
