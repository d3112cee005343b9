"""What the commands share: common options, exit codes and progress bars."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from codedlight.cli.streams import one_line, screen
from codedlight.core.progress import Progress
from codedlight.core.settings import OPTIONS

EXIT_MISTAKE = 2
"""Nothing was written. Typer uses the same code for a wrong option."""
EXIT_BAD_FIT = 3
"""The result was written, but is in doubt."""

CaptureArgument = Annotated[
    Path, typer.Argument(metavar="CAPTURE", help="A capture's folder or its setup.toml.")
]
SetupArgument = Annotated[
    Path, typer.Argument(metavar="SETUP", help="A setup.toml, or the folder that holds it.")
]
ResultArgument = Annotated[
    Path, typer.Argument(metavar="RESULT", help="An .ome.tif or .ome.zarr from reconstruct.")
]
OutResult = Annotated[Path, typer.Option("--out", "-o", help="An .ome.tif or .ome.zarr to write.")]
OutFolder = Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="Folder to write.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace what codedlight wrote there before.")
]
Calibrate = Annotated[
    bool,
    typer.Option("--calibrate/--no-calibrate", help=OPTIONS["calibrate"].help),
]
Device = Annotated[str, typer.Option(help=OPTIONS["device"].help)]
Quality = Annotated[Literal["fast", "best"], typer.Option(help=OPTIONS["quality"].help)]
Seed = Annotated[int, typer.Option(min=0, help="Seed of the random numbers.")]


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A progress callback that draws one bar a stage, on a terminal only."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(file=screen())
    stages: dict[str, bars.TaskID] = {}
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as display:

        def report(stage: str, done: float, total: float) -> None:
            if stage not in stages:
                stages[stage] = display.add_task(stage)
            display.update(stages[stage], completed=done, total=total)

        yield report


def tell(notes: Iterable[str], doubts: Iterable[str] = ()) -> None:
    """Print what was found, and then what is wrong."""
    for note in notes:
        print(one_line(note))
    for doubt in doubts:
        print(f"warning: {one_line(doubt)}", file=sys.stderr)


def complain(error: Exception) -> None:
    """Print a user's mistake."""
    print(f"error: {one_line(error)}", file=sys.stderr)
