"""Whether a time-tagged file's photons go to the right pictures, and how fast they are counted."""

import tempfile
import time
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import ptufile

import codedlight
from benchmarks.counter_files import PERIOD_S, photons, records, write_ptu
from benchmarks.timing import table, timed
from codedlight.io.arrays.lazy import batches

SEEDS = range(10_000, 12_000)
"""The reader was developed on seeds below 2,000."""
LABELS, TICKS = 127, 2000
"""A photon's arrival time is its picture's number modulo LABELS. Stray light has the next bin."""
FAULTS = ("none", "missed", "doubled", "missed and doubled", "stopped early", "began late")
SETUP = """kind = "single-pixel"
image = {{shape = [16, 16]}}
patterns = {{family = "random", count = {count}}}
readings = {{file = "scan.ptu", mode = "pairs"}}
axes = {{names = ["t", "h"], bin_ns = {bin_ns}}}
"""


def draw_markers(random, count, frames):
    """When each picture begins, how long it lasts, and the ticks of each marker line."""
    jitter = random.choice([0, 0, 0.002, 0.05])
    lengths = (TICKS * (1 + jitter * random.uniform(-1, 1, frames * count))).astype(int)
    pauses = np.zeros((frames, count), int)
    pauses[:, -1] = TICKS * random.choice([0, 0, 1, random.uniform(0.2, 30)])
    starts = 5 * TICKS + np.cumsum([0, *lengths + pauses.ravel()])[:-1]
    opening, closing, framing = random.permutation(4)[:3] + 1
    markers, ending = {opening: starts}, random.choice(["none", "last", "frame", "own line"])
    if ending == "own line":
        lengths = (lengths * random.choice([0.6, 0.9, 1])).astype(int)
        markers[closing] = starts + lengths
    elif ending != "none":
        each = count if ending == "frame" else len(starts)
        markers[opening] = np.union1d(starts, (starts + lengths)[each - 1 :: each])
    if random.random() < 0.5:
        at_ends = (starts + lengths)[count - 1 :: count]
        markers[framing] = at_ends if random.random() < 0.5 else starts[::count] - 2
    return starts, lengths, markers


def trial(seed, folder):
    """The recording's fault, and whether it was read rightly, refused, or read wrongly."""
    random = np.random.default_rng(seed)
    count, frames = int(random.choice([32, 60, 120])), int(random.choice([1, 2, 3, 5]))
    fault, total = random.choice(FAULTS), count * frames
    starts, lengths, markers = draw_markers(random, count, frames)
    counts = np.zeros((total, 1, LABELS), int)
    light = random.choice([10, 100]) * random.uniform(0.5, 1.5, total)
    counts[range(total), 0, np.arange(total) % LABELS] = random.poisson(light)
    span = starts[-1] + 6 * TICKS
    stray = random.integers(
        span, size=int(random.choice([0, 0.01, 0.5]) * light.mean() * span / TICKS)
    )
    events = photons(counts, starts, lengths, random)
    events = np.hstack([events, [stray, 0 * stray, np.full(len(stray), LABELS)]])
    line = next(iter(markers))
    if "missed" in fault:
        markers[line] = np.delete(markers[line], random.integers(total, size=random.integers(1, 3)))
    if "doubled" in fault:
        late = random.choice([3, random.integers(TICKS)])
        markers[line] = np.append(markers[line], random.choice(markers[line]) + late)
    first = random.integers(starts[0], starts[count - 1]) if fault == "began late" else 0
    last = random.integers(starts[-count], starts[-1]) if fault == "stopped early" else span
    events = events[:, (first <= events[0]) & (events[0] < last)]
    markers = {line: at[(first <= at) & (at < last)] for line, at in markers.items()}
    write_ptu(folder / "scan.ptu", records(events, markers), PERIOD_S / (LABELS + 1))
    (folder / "setup.toml").write_text(SETUP.format(count=count // 2, bin_ns=12.5 / (LABELS + 1)))
    try:
        capture = codedlight.load(folder)
    except codedlight.InputError as error:
        return fault, "refused", str(error)
    data = np.asarray(capture.data)[:, :LABELS]
    for frame in data:
        labels = (count * np.arange(frames)[:, None] + np.arange(count)) % LABELS
        own = np.pad(frame, [(0, LABELS - len(frame)), (0, 0)])[labels, range(count)]
        found = own[own.sum(1).argmax()]
        if (found < 0.8 * frame.sum(0) - 1).any():
            return fault, "wrong, with a note" if capture.notes[1:] else "wrong", capture.notes
    return fault, "right", capture.notes


def speed_row(folder, frames):
    """A series of 328 pictures a frame, each of 1,500 photons."""
    random, count, ticks = np.random.default_rng(0), 328, 8192
    starts, counts = ticks * np.arange(count), np.full((count, 1, 500), 3)
    frame = records(photons(counts, starts, ticks, random), {1: starts})
    frame = np.append(frame, np.uint32(127 << 25 | 1))
    path = write_ptu(folder / "scan.ptu", np.tile(frame, frames), PERIOD_S / 500)
    (folder / "setup.toml").write_text(SETUP.format(count=count // 2, bin_ns=0.25))

    def decode():
        with ptufile.PtuFile(path) as file:
            file.decode_records()

    floor_s = timed(decode, 1)[1]
    tracemalloc.start()
    start = time.perf_counter()
    total = sum(int(batch.sum()) for batch in batches(codedlight.load(folder).data, 2))
    seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == frames * counts.sum()
    return [frames, f"{total / 1e6:.0f}", f"{seconds:.3g}", f"{floor_s:.3g}", f"{peak / 1e6:.0f}"]


def main():
    outcomes = ("right", "refused", "wrong, with a note", "wrong")
    print("## Time tags\n")
    print(
        f"{len(SEEDS):,} simulated .ptu files of 1 to 5 frames are loaded with no key for their "
        "markers. They differ in their marker lines, closing and frame markers, pauses, jitter "
        "and stray light. A file is read wrongly if any reading has over a fifth of its photons "
        "from other pictures.\n"
    )
    with tempfile.TemporaryDirectory() as folder:
        found = Counter(trial(seed, Path(folder))[:2] for seed in SEEDS)
        rows = [[fault, *(found[fault, outcome] for outcome in outcomes)] for fault in FAULTS]
        table(["Fault of the markers", *map(str.capitalize, outcomes)], rows)
        print("A series is loaded and read once. The floor is ptufile's decoding of its records.\n")
        header = ["Frames", "Million photons", "Seconds", "Floor, s", "Peak memory, MB"]
        table(header, [speed_row(Path(folder), frames) for frames in (10, 100, 200)])


if __name__ == "__main__":
    main()
