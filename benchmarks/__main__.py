"""Rewrite docs/benchmarks.md: all of it, or only the sections of the benchmarks that are named."""

import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
SECTIONS = (
    "singlepixel",
    "models",
    "trust_singlepixel",
    "spi_instruments",
    "spi_channels",
    "spi_movies",
    "fpm",
    "fpm_prediction",
    "fpm_fields",
    "colour",
    "fpm_cells",
    "fpm_timelapse",
    "fpm_dirt",
    "fpm_depth",
    "fpm_slides",
    "hybrid",
    "adaptation",
    "trust_fpm",
    "fpm_instruments",
    "acquire",
    "files",
    "time_tags",
    "batches",
    "entry_points",
    "devices",
)
NEEDS_A_GPU = "devices"
"""It is run only when it is named."""


def processor():
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return named[1] if named else platform.processor()


def head():
    return f"""# Benchmarks

`python -m benchmarks` writes this page, and `python -m benchmarks NAME` one section of it. It needs
`pip install ".[benchmark]"` and the public captures and images in `../shared`. Peers run in the
same process on the same data. The studies that train networks have their own pages:
[the confocal paper](confocal-paper.md) and [the hybrid paper](hybrid-paper.md).

Measured on {os.cpu_count()} cores of an {processor()}, with Python {platform.python_version()} and
PyTorch {version("torch")}. The section on a GPU states its own machine.

"""


def main(names):
    old = PAGE.read_text("utf-8") if PAGE.exists() else ""
    parts = re.split(r"<!-- benchmarks\.(\w+) -->\n", old)[1:]
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    for name in names or [name for name in SECTIONS if name != NEEDS_A_GPU]:
        line = [sys.executable, "-X", "utf8", "-m", f"benchmarks.{name}"]
        printed = subprocess.run(line, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout
        sections[name] = printed.strip() + "\n\n"
        body = "".join(f"<!-- benchmarks.{n} -->\n{sections[n]}" for n in SECTIONS if n in sections)
        PAGE.write_text((head() + body).rstrip() + "\n", "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
