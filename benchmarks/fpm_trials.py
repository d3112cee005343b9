"""What the seeded FPM benchmarks share: their command line, and one timed reconstruction."""

import argparse
import sys
from pathlib import Path

import numpy as np

import codedlight
from benchmarks.timing import SHARED, timed


def _seed_range(text):
    first, _, stop = text.partition(":")
    return range(int(first), int(stop or int(first) + 1))


def command_line(description, seeds):
    """A parser with ``--seeds`` and ``--cache``."""
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=description, formatter_class=formatter)
    parser.add_argument(
        "--seeds", type=_seed_range, default=seeds, help="N, or FIRST:STOP without STOP itself"
    )
    parser.add_argument("--cache", type=Path, help="a folder that keeps the simulated frames")
    return parser


def shared_capture(name):
    """A public capture in memory, without its truth."""
    capture = codedlight.load(SHARED / "captures" / name)
    return codedlight.Capture(capture.setup, np.asarray(capture.data[...]))


def solve(capture):
    """The result with default settings, and its seconds."""
    return timed(lambda: codedlight.reconstruct(capture), repeats=1)


def exits_0(result):
    """Only doubt changes the exit code: an ``unchecked`` image is handed over like any other."""
    return result.verdict != "doubtful"


def log(line):
    """Show one trial's line at once, apart from the Markdown."""
    print(line, file=sys.stderr, flush=True)
