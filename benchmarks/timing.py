"""What the benchmarks share: the public data, a stopwatch and Markdown tables."""

import subprocess
import sys
import time
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"


def timed(job, repeats=3):
    """The job's result and its shortest time in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return result, min(times)


def command(*arguments, module="codedlight"):
    """Run ``codedlight`` in a new process. Returns its seconds and peak memory in MB."""
    import psutil

    line = [sys.executable, "-m", module, *map(str, arguments)]
    start, peak = time.perf_counter(), 0
    with psutil.Popen(line, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"{line} exited with {process.returncode}")
    return time.perf_counter() - start, peak / 1e6


def table(header, rows):
    """Print a Markdown table, and the blank line that ends it."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
