"""Live acquisition at the confocal paper's rate, 1,500 frames a second: fixed and cycling."""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import codedlight
from benchmarks.timing import table
from codedlight.report.live import LiveView

FRAMES_PER_S = 1500
HADAMARD = {"family": "hadamard", "order": "sequency", "shape": (32, 32), "count": 5}
SAMPLE_S = 0.5


def instrument(count, specimen):
    """One whose patterns are still to be designed, and which shows so many pairs a frame."""
    return codedlight.SinglePixelSetup(
        image={"shape": (128, 128)},
        patterns={"shape": (32, 32)},
        readings={"mode": "pairs", "pattern_us": 1e6 / FRAMES_PER_S / (2 * count)},
        hardware={"virtual": {"specimen": specimen}},
    )


def fixed(model):
    setup = instrument(5, "beads")
    if model:
        return codedlight.design(setup, count=5, model=model)
    return setup.replace(patterns=HADAMARD)


def cycling(model):
    return codedlight.design(instrument(60, "living"), count=60, cycle=9, model=model)


CASES = {"fixed": (fixed, "5", "beads"), "cycling": (cycling, "9 sets of 60", "nuclei")}
"""What makes each setup, its patterns in words, and the model that suits its specimen."""


def measure(case, with_model, seconds):
    make, patterns, model = CASES[case]
    model = model if with_model else None
    setup = make(model)
    process, samples = psutil.Process(), []

    def watch(stage, done, total):
        now = time.perf_counter()
        if stage == "Acquiring" and (not samples or now - samples[-1][0] > SAMPLE_S):
            samples.append((now, process.memory_info().rss / 1e6, time.process_time()))

    with tempfile.TemporaryDirectory() as name:
        options = {"live": LiveView(Path(name) / "live.png"), "progress": watch, "model": model}
        done = codedlight.acquire(setup, name, seconds=seconds, **options)
        stored = len(codedlight.load(name).data)
    clock, memory, busy = np.array(samples).T
    sixth, live = len(memory) // 6, done.live
    return [
        patterns,
        model or "none",
        f"{stored / done.seconds:,.0f}",
        f"{stored:,}",
        f"{live.reconstructed:,}",
        f"{live.median_latency_ms:.0f} / {live.latency_99_ms:.0f} / {live.worst_latency_ms:.0f}",
        f"{memory[sixth : 2 * sixth].max():.0f} / {memory[-sixth:].max():.0f}",
        f"{(busy[-1] - busy[0]) / (clock[-1] - clock[0]):.2f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    print(
        "## Live acquisition\n\n"
        f"Simulated: the virtual instrument gives {FRAMES_PER_S:,} frames a second for "
        f"{arguments.seconds:g} s, paced in real time. Five pattern pairs a frame are 15 kHz, and "
        "sixty are 180 kHz, which is faster than a real mirror array. It shares one process with "
        "the recorder, the 128 × 128 solver and the live view. Latency runs from a frame's last "
        "reading to its image.\n"
    )
    header = ["Patterns", "Model", "Frames a second", "Recorded", "Reconstructed"]
    header += ["Latency, ms: median / 99% / worst", "Memory, MB: early / late", "Cores busy"]
    cases = itertools.product(arguments.cases, (False, True))
    table(header, [measure(*case, arguments.seconds) for case in cases])


if __name__ == "__main__":
    main()
